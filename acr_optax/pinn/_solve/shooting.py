"""Fits and optimal control by shooting: every trial solves the problem for given parameters.

A pass finds the minimum at one resolution, and the next starts from it at a finer one. The
distance between passes estimates the error of the fields, the unknowns and the laws.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from acr_optax.pinn._core import precision
from acr_optax.pinn._methods.likelihood.reduced import Weighing
from acr_optax.pinn._methods.spectral.scaling import nonzero, rms
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._model.controls import LEVELS
from acr_optax.pinn._results.error_bars import DEVIATIONS
from acr_optax.pinn._solve.estimate import Convergence
from acr_optax.pinn._solve.experiments import SHORT_STEP, Experiments, Point, observed, spreads_of
from acr_optax.pinn._solve.first_point import first_point
from acr_optax.pinn._solve.fit_report import (
    ROBUST_ROUNDS,
    USEFUL_FIT,
    FitReport,
    blame_of,
    in_a_list,
    report_of,
)
from acr_optax.pinn._solve.forward import forward_of
from acr_optax.pinn._solve.method import Budget, Method
from acr_optax.pinn._solve.parameters import Parameters
from acr_optax.pinn._solve.verdict import Answer, Finding

_COST = "the cost"  # no unknown can have this name


def shooting_of(
    statements: Sequence[Statement], tolerance: float, budget: Budget, robust: bool
) -> list[Method]:
    """A view for each experiment. Call it inside `precision.on_host()`."""
    problems = [statement.problem for statement in statements]
    has_costs = any(problem.costs for problem in problems)
    if has_costs == any(statement.readings for statement in statements):
        raise ValueError(
            "laws, bounds and several experiments need something to decide the unknowns: either "
            "Data or a Cost, and not both"
        )
    if not any(problem.unknowns for problem in problems):
        raise ValueError("the experiments have no unknown or law to share; solve each on its own")
    parameters = Parameters(problems)
    models = [forward_of(each, observed(each), tolerance, budget) for each in statements]
    shooting = Shooting(Experiments(statements, models, parameters), tolerance, robust)
    return [Experiment(shooting, number) for number in range(len(statements))]


class Shooting:
    """Of all experiments together.

    Attributes:
        answers: One for each experiment, from the last pass that had any.
    """

    def __init__(self, experiments: Experiments, tolerance: float, robust: bool) -> None:
        self.answers: list[Answer] = []
        self._experiments = experiments
        self._parameters = experiments.parameters
        self._tolerance = tolerance
        self._robust = robust
        self._vector = self._units = experiments.parameters.first
        self._passes = 0
        self._error = 1.0
        self._is_stalled = False  # at an error that is small beside the error bars
        self._truncation = np.zeros(1)  # the errors that the controls' finest level leaves
        self._convergence = Convergence()
        self._weighing = None
        if readings := experiments.readings:
            self._weighing = Weighing.first(readings, ~(readings.is_wild & robust))

    @property
    def is_over(self) -> bool:
        is_truncated = self._truncation.max() > self._tolerance
        is_void = any(answer.finding.voids for answer in self.answers) and self._passes > 1
        is_at_limit = any(model.is_over for model in self._experiments.models)
        return is_truncated or is_void or is_at_limit or self._is_stalled

    @property
    def status(self) -> tuple[str, float]:
        return self._experiments.models[0].status

    def advance(self) -> None:
        experiments = self._experiments
        if self._passes:
            point = experiments.at(self._vector, self._units, self._passes)
        else:
            point = first_point(experiments, self._weighing)
        if not point:
            experiments.failed.fall_back()
            return
        accuracy = self._tolerance / 100
        if self._weighing:  # a coarse pass need not be fitted to the last digit
            accuracy = float(np.clip(self._error / 300, self._tolerance / 10, SHORT_STEP))
        point, step = self._minimised(point, accuracy)
        remaining = experiments.size_of(point, step)
        self._units = experiments.units_for(point)
        self._vector = self._parameters.clipped(point.vector + step * (remaining < 10 * accuracy))
        answers = [simulation.answer() for simulation in point.simulations]
        if all(answers):
            self._conclude(point, list(filter(None, answers)), remaining)

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        plain = {"passes": self._passes, "error": self._error, "models": []}
        arrays = {"vector": self._vector, "units": self._units, "truncation": self._truncation}
        for number, model in enumerate(self._experiments.models):
            settings, state = model.saved()
            plain["models"].append(settings)
            arrays |= {f"{number}-{name}": array for name, array in state.items()}
        return plain, arrays | self._convergence.arrays()

    def restore(self, plain: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        if plain["passes"] <= self._passes:  # another experiment's folder has brought as much
            return
        self._passes = plain["passes"]
        self._error = plain["error"]
        self._vector = np.asarray(arrays["vector"])
        self._units = np.asarray(arrays["units"])
        self._truncation = np.asarray(arrays["truncation"])
        self._convergence = Convergence.of(arrays)
        for number, model in enumerate(self._experiments.models):
            model.restore(plain["models"][number], _under(f"{number}-", arrays))

    @property
    def _floor(self) -> float:
        """The misfit, over the readings' spread, that the numerical error may explain."""
        return 10 * max(self._tolerance, min(self._error, 0.01))

    def _minimised(self, point: Point, accuracy: float) -> tuple[Point, np.ndarray]:
        """With the step that is left. It settles the noise, the prior and what is set aside."""
        experiments = self._experiments
        weighing = self._weighing
        adapts = True
        # A prior that went on changing would pass for an error of the grid.
        if experiments.readings and weighing and weighing.smoothing and self._passes > 1:
            adapts = 10 * self._error > min(weighing.noise / experiments.readings.spreads)
        step = np.zeros_like(point.vector)
        for _ in range(ROBUST_ROUNDS):
            point, weighing, step = experiments.minimised(
                point, weighing, self._passes, accuracy, adapts
            )
            if not (self._robust and weighing):
                break
            blame = blame_of(experiments.reduced(point, weighing), weighing, {}, self._floor)
            if np.array_equal(blame.faults.kept, weighing.kept):
                break
            weighing = weighing._replace(kept=blame.faults.kept)
        self._weighing = weighing
        return point, step

    def _conclude(self, point: Point, answers: list[Answer], remaining: float) -> None:
        """Ends a pass, from the answer of each experiment's own simulation."""
        parameters = self._parameters
        errors = self._errors(point, answers, remaining)
        shared: dict[str, Any] = {"bounded": parameters.on_bounds(point.vector)}
        if not self._weighing:
            shared |= {"cost": point.cost, "cost_error": errors.pop(_COST)}
        before = self._error
        self._error = max(errors.values())
        report, steps = self._report(point)
        is_hidden = report and report.hides(self._error)
        self._is_stalled = bool(is_hidden and before / 3 < self._error < USEFUL_FIT)

        self.answers = []
        for number, answer in enumerate(answers):
            finding, details = self._diagnosis(answer, report)
            self.answers.append(
                dataclasses.replace(
                    answer,
                    errors=errors | _under(parameters.prefixes[number], errors),
                    finding=finding,
                    details={**answer.details, **details, **shared},
                    report=report and self._share_of(report, number, point, steps),
                    is_stepped=True,
                )
            )

    def _errors(self, point: Point, answers: list[Answer], remaining: float) -> dict[str, float]:
        """Of all fields, laws and constants, and of a cost. It counts the pass as done."""
        parameters = self._parameters
        fields = point.fields[..., 0]
        constants = parameters.constants(point.vector) | (
            {} if self._weighing else {_COST: point.cost}
        )
        laws = parameters.law_values(point.vector, len(fields))
        others = np.column_stack([*laws, np.tile(list(constants.values()), (len(fields), 1))])
        scales = np.r_[spreads_of(fields), nonzero(rms(others))]
        self._convergence = self._convergence.after(np.hstack([fields, others]), scales)

        errors = np.maximum(self._convergence.errors(), min(remaining, 1))
        pairs = zip(answers, self._experiments.statements, strict=True)
        of_grids = [
            answer.errors[name] for answer, statement in pairs for name in statement.layout.fields
        ]
        errors[: len(of_grids)] = np.maximum(errors[: len(of_grids)], of_grids)
        self._passes += 1
        if self._passes == LEVELS and parameters.has_controls:
            self._truncation = errors
        names = itertools.chain(parameters.layout.fields, parameters.laws, constants)
        return dict(zip(names, np.maximum(errors, self._truncation).tolist(), strict=True))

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
        details = {"misfit": report.misfit if report else 0}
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
        if report and report.hides(self._error):
            return Finding.WITHIN_NOISE, details
        return Finding.UNRESOLVED if answer.finding.voids else answer.finding, details

    def _share_of(
        self, report: FitReport, number: int, point: Point, steps: np.ndarray | None
    ) -> FitReport:
        """With the readings and the band of one experiment."""
        ends = np.cumsum(
            [len(statement.readings or ()) for statement in self._experiments.statements]
        )
        arrays = {name: np.split(array, ends)[number] for name, array in report.arrays.items()}
        if steps is not None:
            arrays[DEVIATIONS] = point.simulations[number].moves(point.amounts(steps))
        prefix = self._parameters.prefixes[number]
        summary = {key: _under(prefix, report.summary[key]) for key in ("noise", "set_aside")}
        return dataclasses.replace(report, arrays=arrays, summary={**report.summary, **summary})


class Experiment(Method):
    """One experiment's view of the shooting, which any of them may advance."""

    must_finish = True

    def __init__(self, shooting: Shooting, number: int) -> None:
        self._shooting = shooting
        self._number = number
        self._answer: Answer | None = None
        self.saved = shooting.saved
        self.restore = shooting.restore

    @property
    def is_over(self) -> bool:
        return self._shooting.is_over and not self._news

    def advance(self) -> Answer | None:
        if not self._news:
            with precision.on_host():
                self._shooting.advance()
        self.status = self._shooting.status
        news = self._news
        self._answer = news or self._answer
        return news

    def answer(self) -> Answer | None:
        return self._answer

    @property
    def _news(self) -> Answer | None:
        newest = self._shooting.answers[self._number] if self._shooting.answers else None
        return None if newest is self._answer else newest


def _under(prefix: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    """Those whose names have a prefix, without it."""
    return {name.removeprefix(prefix): entries[name] for name in entries if name.startswith(prefix)}
