"""Steps through all of time on a coarse grid, and again on finer ones until they agree.

It begins with implicit steps on control volumes, which hold at any front. It turns to differences
of a high order once the grid resolves the solution, and to explicit steps where those are
cheaper.
"""

import dataclasses
import functools
import time
from typing import Any

import jax
import numpy as np

from acr_optax.pinn._core import deadline, precision
from acr_optax.pinn._methods.spectral.scaling import nonzero
from acr_optax.pinn._methods.stepping import refinement
from acr_optax.pinn._methods.stepping.box_problem import BoxProblem
from acr_optax.pinn._methods.stepping.explicit import Explicit, explicit_steps
from acr_optax.pinn._methods.stepping.mesh import TensorMesh
from acr_optax.pinn._methods.stepping.newton import Newton
from acr_optax.pinn._methods.stepping.radau import Radau
from acr_optax.pinn._methods.stepping.start import InitialState
from acr_optax.pinn._methods.stepping.system import SemiDiscrete
from acr_optax.pinn._methods.stepping.terms import UnsuitedError
from acr_optax.pinn._methods.stepping.trajectory import Trajectory
from acr_optax.pinn._model.materials import place_in_words
from acr_optax.pinn._results.solution import Solution
from acr_optax.pinn._solve import growth
from acr_optax.pinn._solve.estimate import Convergence
from acr_optax.pinn._solve.method import Budget, Method
from acr_optax.pinn._solve.verdict import MANY_DIGITS, Answer, Finding

_PROBES = 2**14  # points at which two passes are compared; enough to meet a front
_FIRST_TOLERANCE = 3e-3  # of a step, as is the next
_LEAST_TOLERANCE = 1e-13
_LEAST_WORK = 20  # that a pass may take beyond ten times the forecast, before it counts as stalled
_MOST_VALUES = 1.2e8  # of a whole solution, which then takes 1 GB
_MOST_EXPLICIT_ENTRIES = 1e6  # of the state
_MORE_STEPS = 1.3  # the least by which their number grows, from one pass to the next
_MOST_UNCHECKED = 1e-4  # of the time between two switches
_LESS_UNCHECKED = 20  # in each pass, since its error may fall as slowly as its root
_FAR = 3  # an error, over the tolerance, for which a high order pays
_FAR_IN_SPACE = 15  # where the factors of its wide stencils are dear at each step
# These are by the dimension of space.
_MOST_IMPLICIT_ENTRIES = (100_000, 100_000, 400_000, 60_000)  # or a third at a high order
_EXPLICIT_STEPS = (0, 5, 15, 30)  # that cost as much as one implicit step


@dataclasses.dataclass
class Pass:
    """The settings of the next pass, and what is known of those before.

    Attributes:
        tolerance: For an implicit step.
        resolved: The ratio of the errors of interpolation, at the high order and at the second,
            below which the high one is tried. It is infinite if only that can serve.
        longest: Of a step, as a share of all time.
        rate: The fastest that the equations have of their own.
        steps: How many implicit ones it should take.
        spreads: Of the fields in the last pass, and `indicator` its error of interpolation.
        work: That this pass is expected to take.
    """

    edges: dict[str, Any]
    tolerance: float
    resolved: float
    is_smooth: bool = False
    is_explicit: bool = False
    may_be_explicit: bool = True
    has_met_rounding: bool = False
    number: int = 0
    smooth_passes: int = 0
    failures: int = 0
    longest: float = 1 / 16
    rate: float = 0.0
    steps: float = 0
    spreads: Any = None
    indicator: float = 0.0
    work: float = 0.0
    last_work: float = 0.0


class Stepping(Method):
    """The method of lines.

    Attributes:
        most_work: That a pass may be expected to take, before another method should have its turn.
    """

    must_finish = True

    def __init__(self, problem: BoxProblem, tolerance: float, budget: Budget) -> None:
        self.problem = problem
        self.most_work = np.inf
        self.probe = problem.statement.collocation.probe(_PROBES).points
        self._tolerance = tolerance
        self._budget = budget
        self._convergence = Convergence()
        self._answer: Answer | None = None
        self._pace = 1.0  # seconds for a unit of counted work, on this machine
        self._is_late = False  # whether the next pass would not end in time
        self._discrete: tuple[SemiDiscrete, InitialState] | None = None
        self._keeps_short_waves = growth.keeps_short_waves(problem.statement.symbol)
        orders = [problem.order(name) for name in problem.space]
        is_high = problem.needs_high_order
        # Differences of a high order need a grid that resolves the start, and a line is cheap.
        self._most_failures = 4 if is_high and len(orders) == 1 else 2
        is_viscous = 1 not in orders and not any(term.diffusions for term in problem.equations)
        resolved = 0.5 if is_viscous else 0.2  # a front that nothing smears needs more evidence
        self.state = Pass(
            edges=refinement.first_edges(problem),
            tolerance=_FIRST_TOLERANCE if orders else min(10 * tolerance, _FIRST_TOLERANCE),
            resolved=1e300 if is_high else resolved,
            is_smooth=is_high,
        )

    @property
    def is_over(self) -> bool:
        return self._is_at_limit or self._is_late or self.state.work > self.most_work

    def advance(self) -> Answer | None:
        with precision.on_host():
            trajectory = self.simulate(np.zeros((1, 0)))
            return self.review(trajectory) if trajectory else self.fall_back()

    def answer(self) -> Answer | None:
        return self._answer

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        plain = jax.tree.map(lambda leaf: np.asarray(leaf).tolist(), vars(self.state))
        return plain, self._convergence.arrays()

    def restore(self, plain: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.state = Pass(**plain)
        self._convergence = Convergence.of(arrays)

    def discretise(self) -> tuple[SemiDiscrete, InitialState]:
        """On the present grid. Raises `UnsuitedError`."""
        if not self._discrete:
            mesh = self._mesh
            self._discrete = SemiDiscrete(self.problem, mesh), InitialState(self.problem, mesh)
        return self._discrete

    def simulate(self, unknowns: np.ndarray, most_work: float = np.inf) -> Trajectory | None:
        """On the present grid, for each row of `unknowns`. `None` if the steps stall."""
        state = self.state
        problem = self.problem
        span = np.ptp(problem.stops)
        most_work = min(most_work, 10 * state.work + _LEAST_WORK)
        began = time.monotonic()
        try:
            system, start = self.discretise()
            system.work = 0
            newton = Newton(system, unknowns, state.tolerance, state.spreads)
            if not problem.has_time:
                return newton.steady(start(unknowns)[0])
            if state.is_explicit:
                usual = (1 if state.is_smooth else 4) / state.steps
                steps = Explicit(system, span * min(usual, state.longest))
            else:
                steps = Radau(newton, self._unchecked, span * state.longest)
            return steps.run(start(unknowns), most_work, _MOST_VALUES)
        except UnsuitedError:
            return None
        finally:
            if work := self._discrete and self._discrete[0].work:
                self._budget.spend(work)
                self._pace = min((time.monotonic() - began) / work, 1)  # more may be compilation

    def fall_back(self) -> None:
        """After a stall: to implicit steps, to control volumes, or to a finer first grid."""
        state = self.state
        if state.is_smooth and state.resolved < 1:
            state.is_smooth = False
            state.resolved /= 3
        elif state.is_explicit:
            state.is_explicit = state.may_be_explicit = False
        else:
            may_be_coarse = self._discrete and state.edges and not state.number
            state.failures += 1 if may_be_coarse else self._most_failures
            state.edges = refinement.halved(state.edges)
        self._discrete = None

    def review(self, trajectory: Trajectory) -> Answer | None:
        """Estimates the error of a pass's first member, and sets up the next pass."""
        state = self.state
        trajectory = trajectory.first()
        fields = trajectory.fields(self.probe)[0]
        spreads = fields.std(0)
        # A field that only rounding moves is measured against the size at which it would matter.
        spreads = nonzero(np.where(spreads > 1e-12 * trajectory.sizes, spreads, trajectory.sizes))
        # Both lists have the second order, and then the high one.
        indicators = [
            refinement.interpolation_errors(trajectory, spreads, accuracy)
            for accuracy in (2, self.problem.high_order)
        ]
        sizes = list(map(refinement.size_of, indicators))
        gain = sizes[state.is_smooth] / state.indicator if state.indicator > 1e-12 else 0
        convergence = self._convergence.after(fields, spreads)
        is_unstable = convergence.has_leapt and (state.is_smooth or state.is_explicit)
        has_wiggles = state.is_smooth and gain > 0.5 and sizes[1] > 0.5 * sizes[0]
        if (is_unstable or has_wiggles) and state.resolved < 1:
            return self.fall_back()
        drift = trajectory.drift / spreads
        if state.smooth_passes > 1 and convergence.has_met_rounding(drift.max()):
            return self._stop_before(convergence.distances[-1])

        symbol = self.problem.statement.symbol
        longest = growth.longest_step(symbol, trajectory)
        errors = self._errors(trajectory, convergence, gain, drift)
        changes = abs(fields - self._convergence.last) / spreads
        if self._keeps_short_waves:
            errors = np.maximum(errors, refinement.lost_at_start(trajectory, spreads))
            errors = np.maximum(errors, refinement.lost_at_walls(self.problem, self.probe, changes))
        if np.ptp(trajectory.steps, axis=1).max() > growth.SLACK * longest:
            errors = np.ones_like(errors)
        cells = " x ".join(str(len(edges) - 1) for edges in state.edges.values())
        steps = f"{len(trajectory.steps)} steps"
        self.status = (
            f"{cells} cells, {steps}" if cells else steps,
            sizes[state.is_smooth] or state.tolerance,
        )
        far = _FAR_IN_SPACE if len(state.edges) == 3 and self.problem.has_time else _FAR
        is_far = errors.max() > far * self._tolerance
        is_smooth = state.is_smooth or bool(is_far and sizes[1] < state.resolved * sizes[0])
        # Beyond a line, a grid that is finer than it need be costs dearly.
        error = errors.max() if state.smooth_passes else sizes[1]
        wanted = 2 * error / self._tolerance if is_smooth and len(state.edges) > 1 else np.inf
        self.state = self._following(
            trajectory, is_smooth, indicators[is_smooth], sizes[is_smooth], wanted
        )
        self.state.longest = min(state.longest / _MORE_STEPS, longest / np.ptp(trajectory.steps))
        self.state.rate = max(state.rate, growth.fastest_rate(symbol, trajectory))
        self.state.spreads = spreads
        self.state.indicator = sizes[state.is_smooth]
        self._is_late = self._pace * self.state.work > deadline.seconds_left()
        self._convergence = convergence
        self._discrete = None
        self._answer = self._answer_of(trajectory, errors, self.probe[changes.max(1).argmax()])
        return self._answer

    def _errors(
        self, trajectory: Trajectory, convergence: Convergence, gain: float, drift: np.ndarray
    ) -> np.ndarray:
        """`gain` is the ratio by which the error of interpolation has fallen."""
        # At the twelfth order, the steps' error is the larger and falls the slower.
        if trajectory.mesh.accuracy > 6:
            gain = max(gain, (self.state.steps / _MORE_STEPS / len(trajectory.steps)) ** 3)
        errors = np.maximum(convergence.errors(gain), trajectory.least_error)
        if self.problem.needs_high_order:  # what rounding may have done is not extrapolated away
            errors = np.maximum(errors, np.minimum(convergence.distances[-1], drift))
        return errors

    def _stop_before(self, distances: np.ndarray) -> Answer | None:
        """Keeps the last answer, whose wider cells have at most a quarter of the rounding."""
        self.state.has_met_rounding = True
        if answer := self._answer:
            errors = np.maximum(list(answer.errors.values()), distances / 4).tolist()
            by_field = dict(zip(answer.errors, errors, strict=True))
            self._answer = dataclasses.replace(answer, errors=by_field, finding=Finding.SENSITIVE)
        return self._answer

    def _following(
        self, trajectory: Trajectory, is_smooth: bool, indicators: Any, size: float, wanted: float
    ) -> Pass:
        """The next pass. Its steps get more exact too, so that the distance shows their error."""
        assert self._discrete
        state = self.state
        system = self._discrete[0]
        is_new = is_smooth != state.is_smooth
        edges = refinement.finer_edges(
            self.problem, system.mesh, indicators, is_smooth, 1 if is_new else wanted
        )
        tolerance = size * (0.03 if is_smooth and not is_new else 0.2)
        least = state.tolerance / (10 if state.tolerance < self._tolerance else 100)
        steps = _MORE_STEPS * (state.steps if state.is_explicit else len(trajectory.steps))
        affordable = _EXPLICIT_STEPS[len(edges)] * max(steps, 2 * len(trajectory.steps))
        needs_order = is_smooth and (self._tolerance < MANY_DIGITS or len(edges) < 2)
        is_explicit = state.may_be_explicit and not needs_order
        is_explicit = is_explicit and bool(explicit_steps(system, trajectory) < affordable)
        return dataclasses.replace(
            state,
            edges=refinement.even_edges(self.problem, edges) if is_explicit else edges,
            tolerance=float(np.clip(tolerance, least, 0.7 * state.tolerance)),
            is_smooth=is_smooth,
            is_explicit=is_explicit,
            number=state.number + 1,
            smooth_passes=state.smooth_passes + state.is_smooth,
            steps=steps,
            work=system.work * float(np.clip(system.work / (state.last_work or np.inf), 2, 6)),
            last_work=system.work,
        )

    @property
    def _unchecked(self) -> float:
        """The share of time in which a step may have any error, for the sake of a jump in space."""
        state = self.state
        if state.spreads is None:  # a field that starts from rest has no scale for its error yet
            return _MOST_UNCHECKED
        # A longer step would skip a fast reaction or damp a fast swing, in every pass alike.
        resolving = 0.1 / (state.rate * np.ptp(self.problem.stops) + 1)
        most = _MOST_UNCHECKED / _LESS_UNCHECKED**state.number
        return min(state.tolerance / 30, resolving, most) if state.edges else 0

    @property
    def _mesh(self) -> TensorMesh:
        edges = {name: np.array(self.state.edges[name]) for name in self.problem.space}
        accuracy = self.problem.high_order if self.state.is_smooth else 2
        return TensorMesh(self.problem.layout, edges, accuracy)

    @property
    def _is_at_limit(self) -> bool:
        state = self.state
        most = _MOST_IMPLICIT_ENTRIES[len(state.edges)] / (3 if state.is_smooth else 1)
        most = _MOST_EXPLICIT_ENTRIES if state.is_explicit else most
        has_failed = state.failures >= self._most_failures or state.has_met_rounding
        return has_failed or state.tolerance < _LEAST_TOLERANCE or self._mesh.size > most

    def _answer_of(self, trajectory: Trajectory, errors: np.ndarray, worst: np.ndarray) -> Answer:
        problem = self.problem
        layout = self.problem.layout
        residuals = {}
        for name, term in problem.terms.items():
            squares = np.sum(trajectory.residuals(term, term.batch)[0] ** 2, axis=0)
            residuals[name] = float(np.sqrt(np.mean(np.nan_to_num(squares))))
        place = place_in_words(layout.coordinates, worst)
        details = {"term": problem.equations[0].name, "place": place}
        finding = Finding.UNRESOLVED
        if not trajectory.values.any():
            finding = Finding.ZERO
        elif self._is_at_limit and self.state.indicator < 1e-2 * self._tolerance:
            finding = Finding.SENSITIVE
        elif not self._is_at_limit and self._is_late:
            finding = Finding.OUT_OF_TIME

        @functools.cache
        def build() -> Solution:
            with precision.on_host():
                return trajectory.solution(problem.statement)

        by_field = dict(zip(layout.fields, errors.tolist(), strict=True))
        return Answer(build, by_field, finding, details, residuals, is_stepped=True)
