"""Fits and optimal control by shooting: every trial solves the problem for given parameters.

A pass finds the minimum at one resolution, and the next starts from it at a finer one. The
distance between passes estimates the error of the fields, the unknowns and the laws.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from acr_optax.pinn._core import deadline, precision
from acr_optax.pinn._methods.likelihood import Weighing
from acr_optax.pinn._methods.spectral.scaling import nonzero, norm, rms
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._model.controls import LEVELS
from acr_optax.pinn._results.error_bars import DEVIATIONS
from acr_optax.pinn._solve.estimate import Convergence
from acr_optax.pinn._solve.experiments import Experiments, Point, spreads_of
from acr_optax.pinn._solve.fit_report import FitReport, blame_of, in_a_list, report_of
from acr_optax.pinn._solve.verdict import Answer, Finding

_FAR = 0.35  # a misfit, over the readings' spread, for which other first guesses are tried
_ROUNDS = 4  # of setting readings aside and fitting again
_COST = "the cost"


class Shooting:
    """Of all experiments together.

    Attributes:
        answers: One for each experiment, from the last pass that had any.
    """

    def __init__(
        self,
        statements: Sequence[Statement],
        experiments: Experiments,
        tolerance: float,
        robust: bool,
    ) -> None:
        self.answers: list[Answer] = []
        self._statements = statements
        self._experiments = experiments
        self._parameters = parameters = experiments.parameters
        self._tolerance = tolerance
        self._robust = robust
        self._vector = parameters.first
        sizes = np.zeros(len(self._vector))
        np.maximum.at(sizes, parameters.groups, abs(self._vector))
        self._units = nonzero(sizes[parameters.groups])
        self._passes = 0
        self._error = 1.0
        self._is_stalled = False  # at an error that is small beside the error bars
        self._truncation = np.zeros(1)  # the errors that the controls' finest level leaves
        self._convergence = Convergence()
        readings = experiments.readings
        self._weighing = (
            Weighing.first(readings, ~(readings.is_wild & robust)) if readings else None
        )

    @property
    def is_over(self) -> bool:
        is_truncated = self._truncation.max() > self._tolerance
        is_void = any(answer.finding.voids for answer in self.answers) and self._passes > 1
        return (
            is_truncated
            or is_void
            or self._is_stalled
            or any(model.is_over for model in self._experiments.models)
        )

    @property
    def status(self) -> tuple[str, float]:
        return self._experiments.models[0].status

    def advance(self) -> None:
        experiments = self._experiments
        point = (
            experiments.at(self._vector, self._units, self._passes)
            if self._passes
            else self._first_point()
        )
        if not point:
            experiments.failed.fall_back()
            return
        readings, weighing = experiments.readings, self._weighing
        accuracy = float(np.clip(self._error / 300, self._tolerance / 10, 3e-3))
        accuracy = accuracy if weighing else self._tolerance / 100
        # A prior that went on changing would pass for an error of the grid.
        noise = min(weighing.noise / readings.spreads) if weighing and readings else 0
        adapts = (
            not (weighing and weighing.smoothing) or self._passes < 2 or 10 * self._error > noise
        )
        step = np.zeros_like(point.vector)
        for _ in range(_ROUNDS):
            point, weighing, step = experiments.minimised(
                point, weighing, self._passes, accuracy, adapts
            )
            if not (self._robust and weighing):
                break
            kept = blame_of(
                experiments.reduced(point, weighing), weighing, {}, self._floor
            ).faults.kept
            if np.array_equal(kept, weighing.kept):
                break
            weighing = weighing._replace(kept=kept)
        remaining = experiments.size_of(point, step)
        self._weighing = weighing
        self._units = experiments.units_for(point)
        self._vector = point.vector + step * (remaining < 10 * accuracy)
        self._vector = self._vector.clip(self._parameters.low, self._parameters.high)
        self._conclude(point, remaining)

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        models = [model.saved() for model in self._experiments.models]
        plain = {"passes": self._passes, "error": self._error, "models": [own for own, _ in models]}
        arrays = {"vector": self._vector, "units": self._units, "truncation": self._truncation}
        arrays |= {f"{n}-{name}": a for n, (_, own) in enumerate(models) for name, a in own.items()}
        return plain, arrays | self._convergence.arrays()

    def restore(self, plain: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        if plain["passes"] <= self._passes:  # another experiment's folder has brought as much
            return
        self._passes, self._error = plain["passes"], plain["error"]
        self._vector, self._units, self._truncation = (
            np.asarray(arrays[name]) for name in ("vector", "units", "truncation")
        )
        self._convergence = Convergence.of(arrays)
        for number, model in enumerate(self._experiments.models):
            own = {
                name.removeprefix(f"{number}-"): a
                for name, a in arrays.items()
                if name.startswith(f"{number}-")
            }
            model.restore(plain["models"][number], own)

    @property
    def _floor(self) -> float:
        """The misfit, over the readings' spread, that the numerical error may explain."""
        return 10 * max(self._tolerance, min(self._error, 0.01))

    def _first_point(self) -> Point | None:
        """Laws begin as constants of the best size. A fit that ends far off begins again."""
        experiments, parameters = self._experiments, self._parameters
        point = self._at(self._vector)
        for name in {name for own in self._statements for name in own.problem.unguessed_laws}:
            place = parameters.of_law(name)[0]
            vector = point.vector if point else self._vector
            for way in (30, 0.03):
                point = self._scanned(
                    point, vector, np.where(np.arange(len(vector)) == place, way, 1)
                )
        if not (point and experiments.readings):
            return point and self._checked(point)
        is_level = (parameters.smoothness == 1) | parameters.is_constant
        best, start = None, point.vector
        for factor in (1, 100, 0.01):
            point = point if factor == 1 else self._at(start * np.where(is_level, factor, 1))
            point = (
                point and experiments.minimised(point, self._weighing, 0, 0.03, False, is_level)[0]
            )
            best = min(best, point, key=self._misfit)
            if self._misfit(best) < _FAR or deadline.is_due():
                break
        return best

    def _scanned(self, best: Point | None, vector: np.ndarray, factors: np.ndarray) -> Point | None:
        """Applies the factors again and again, until the misfit has plainly begun to rise."""
        for power in range(1, 9):
            point = self._at(vector * factors**power)
            if (best and self._misfit(point) > 1.5 * self._misfit(best)) or self._misfit(
                best
            ) < _FAR:
                break
            best = min(best, point, key=self._misfit)
        return best

    def _at(self, vector: np.ndarray) -> Point | None:
        """With units that fit, which for a parameter at zero take a few tries."""
        experiments, parameters = self._experiments, self._parameters
        vector = vector.clip(parameters.low, parameters.high)
        sizes = np.zeros(len(vector))
        np.maximum.at(sizes, parameters.groups, abs(vector))
        point = experiments.at(vector, nonzero(sizes[parameters.groups]), 0)
        for _ in range(3):
            if (
                point
                and (abs(np.log10((units := experiments.units_for(point)) / point.units)) > 3).any()
            ):
                point = experiments.at(vector, units, 0) or point
        return point

    def _misfit(self, point: Point | None) -> float:
        readings, weighing = self._experiments.readings, self._weighing
        if not (point and readings and weighing):
            return np.inf
        return readings.misfit(point.rows[:, 0], weighing.kept)

    def _checked(self, point: Point) -> Point:
        for statement, simulation in zip(self._statements, point.simulations, strict=True):
            for name in statement.problem.costs:
                rows = simulation.rows[name]
                if rows[..., 0].any() and not rows[..., 1:].any():
                    raise ValueError(
                        f"nothing can change the cost {name!r}: no unknown or control moves it "
                        "from their first guesses; check what it reads, or give other guesses"
                    )
        return point

    def _conclude(self, point: Point, remaining: float) -> None:
        """Ends a pass with an answer for each experiment."""
        parameters = self._parameters
        answers = [simulation.answer() for simulation in point.simulations]
        if not all(answers):
            return
        answers = list(filter(None, answers))
        fields = point.fields[..., 0]
        cost = norm(point.rows[:, 0]) ** 2
        constants = [*point.vector[parameters.is_constant], *[cost] * (not self._weighing)]
        others = [
            *parameters.law_values(point.vector, len(fields)),
            *np.outer(constants, np.ones(len(fields))),
        ]
        values = np.column_stack([fields, *others])
        scales = np.r_[spreads_of(fields), nonzero(rms(values[:, fields.shape[1] :]))]
        self._convergence = self._convergence.after(values, scales)
        errors = np.maximum(self._convergence.errors(), min(remaining, 1))
        own_errors = [
            answer.errors[name]
            for answer, own in zip(answers, self._statements, strict=True)
            for name in own.layout.fields
        ]
        errors[: len(own_errors)] = np.maximum(errors[: len(own_errors)], own_errors)
        self._passes += 1
        if self._passes == LEVELS and parameters.has_controls:
            self._truncation = errors
        errors = np.maximum(errors, self._truncation)
        names = [
            *parameters.layout.fields,
            *parameters.laws,
            *itertools.compress(parameters.names, parameters.is_constant),
            _COST,
        ]
        named = dict(zip(names, errors.tolist(), strict=False))
        cost_error = named.pop(_COST, None)
        before, self._error = self._error, max(named.values())

        report, steps = self._report(point)
        self._is_stalled = bool(report and before / 3 < self._error < min(report.blur / 5, 1e-2))
        self.answers = []
        for number, answer in enumerate(answers):
            own = dict(
                zip(
                    self._statements[number].layout.fields,
                    np.split(errors, np.cumsum([len(s.layout.fields) for s in self._statements]))[
                        number
                    ].tolist(),
                    strict=True,
                )
            )
            finding, details = self._diagnosis(answer, report)
            details |= {} if self._weighing else {"cost": cost, "cost_error": cost_error}
            details["bounded"] = list(
                itertools.compress(
                    parameters.names,
                    parameters.is_constant
                    & np.isclose([parameters.low, parameters.high], point.vector, 1e-9, 0).any(0),
                )
            )
            own_report = report and self._share_of(
                report,
                number,
                steps is not None and point.simulations[number].moves(point.amounts(steps)),
            )
            self.answers.append(
                dataclasses.replace(
                    answer,
                    errors=named | own,
                    finding=finding,
                    details=details,
                    report=own_report,
                    is_stepped=True,
                )
            )

    def _report(self, point: Point) -> tuple[FitReport | None, np.ndarray | None]:
        if not (weighing := self._weighing):
            return None, None
        reduced = self._experiments.reduced(point, weighing)
        blame = blame_of(reduced, weighing, {}, self._floor)
        return report_of(
            reduced, weighing, point.vector, point.rows[:, 0], [], blame, self._robust, self._floor
        )

    def _diagnosis(
        self, answer: Answer, report: FitReport | None
    ) -> tuple[Finding, dict[str, Any]]:
        details = {**answer.details, "misfit": report.misfit if report else 0}
        if answer.finding.voids and answer.finding is not Finding.ZERO:
            return answer.finding, details
        if report and report.is_poor:
            return Finding.POOR_FIT, details
        if report and report.has_step:
            return Finding.STEP, details | {"name": in_a_list(list(self._parameters.laws))}
        if report and report.undecided:
            return Finding.MANY_SOLUTIONS, details | {"name": in_a_list(report.undecided)}
        if self._truncation.any() and self._error <= self._truncation.max():
            return Finding.COARSE_CONTROL, details
        is_noisy = report and self._error < report.blur / 5
        return (
            Finding.WITHIN_NOISE
            if is_noisy
            else Finding.UNRESOLVED
            if answer.finding.voids
            else answer.finding,
            details,
        )

    def _share_of(self, report: FitReport, number: int, deviations: Any) -> FitReport:
        """With the readings and the band of one experiment."""
        counts = [len(own.readings or ()) for own in self._statements]
        arrays = {
            name: np.split(own, np.cumsum(counts))[number] for name, own in report.arrays.items()
        }
        arrays |= {} if deviations is False else {DEVIATIONS: deviations}
        prefix = f"experiment {number + 1}: " * (len(counts) > 1)
        summary = dict(report.summary)
        for key in ("noise", "set_aside"):
            summary[key] = {
                n.removeprefix(prefix): own
                for n, own in summary[key].items()
                if n.startswith(prefix)
            }
        return dataclasses.replace(report, arrays=arrays, summary=summary)


class Experiment:
    """A `Method`: one experiment's view of the shooting, which any of them may advance."""

    def __init__(self, shooting: Shooting, number: int) -> None:
        self._shooting = shooting
        self._number = number
        self._answer: Answer | None = None
        self.saved = shooting.saved
        self.restore = shooting.restore

    @property
    def status(self) -> tuple[str, float]:
        return self._shooting.status

    @property
    def is_over(self) -> bool:
        return self._shooting.is_over and not self._news

    def advance(self) -> Answer | None:
        with precision.on_host():
            if not self._news:
                self._shooting.advance()
        news = self._news
        self._answer = news or self._answer
        return news

    def answer(self) -> Answer | None:
        return self._answer

    def tighten(self, best: Answer | None) -> bool:
        return False

    def hurry(self) -> None:
        """Every pass gives a whole answer already."""

    @property
    def _news(self) -> Answer | None:
        answers = self._shooting.answers
        return (
            answers[self._number] if answers and answers[self._number] is not self._answer else None
        )
