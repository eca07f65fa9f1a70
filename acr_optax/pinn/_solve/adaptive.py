"""The loop of both spectral methods: solve, estimate, and let a controller mark and refine.

A pass goes through the blocks of time, and holds each one's residual to a goal. If the estimated
error is then too large, another pass follows with a lower goal.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from acr_optax.pinn._core import deadline, precision
from acr_optax.pinn._methods.spectral import export
from acr_optax.pinn._methods.spectral.newton import Fit, minimise
from acr_optax.pinn._methods.spectral.scaling import DATA_WEIGHT, capped
from acr_optax.pinn._methods.spectral.spaces import Expansion, Space
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.spectral.system import Linearisation, System
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._results.solution import Solution
from acr_optax.pinn._solve import completion, continuation, growth
from acr_optax.pinn._solve.block_review import BlockReview
from acr_optax.pinn._solve.controller import MOST_BLOCKS, Aim, Candidate, Controller
from acr_optax.pinn._solve.fit_report import FitReport
from acr_optax.pinn._solve.fitting import Fitting
from acr_optax.pinn._solve.method import Budget, Method
from acr_optax.pinn._solve.state import LoopState
from acr_optax.pinn._solve.verdict import Answer, Finding

_LEAST_GOAL = 1e-13  # a few hundred roundings
_NEXT_TRY = 4  # with its coarse solution it takes about so many times as long as this one
_PATIENCE = 3  # seconds of counted work, as is the next
_SECONDS_A_TRY = 0.03  # beside its factorisations
_LOST = 30  # a goal so many times the one wanted has lost the tolerance
_FATAL = Finding.ENDS_EARLY, Finding.NOT_FINITE


class Adaptive(Method):
    """All that it must remember is its `state`."""

    def __init__(
        self,
        statement: Statement,
        controller: Controller,
        fitting: Fitting | None,
        tolerance: float,
        budget: Budget,
    ) -> None:
        self._statement = statement
        self._controller = controller
        self._fitting = fitting
        self._tolerance = tolerance
        self._budget = budget
        self.state = LoopState(controller.first(()), controller.goals.first)
        self._report: FitReport | None = None
        self._accepted: Candidate | None = None  # a steady one, which a lower goal would refine
        self._last_residual = self._last_error = np.inf
        self._is_hurried = self._was_paced = self._is_full = False
        self._doubts = 0
        self._work = 0.0

    @property
    def is_over(self) -> bool:
        return self.state.space is None

    @property
    def is_lagging(self) -> bool:
        """Whether, at its pace so far, it would take long to reach the end of time."""
        share = sum(block.space.share for block in self.state.blocks.fine)
        return self._work > max(_PATIENCE, 10 * _PATIENCE * share)

    def advance(self) -> Answer | None:
        with precision.on_host():
            # An answer costs as much as its blocks, so a long pass gives one ever more rarely.
            for _ in range(len(self.state.blocks.records) // 32 + 1):
                try:
                    self._try()
                except MemoryError:
                    if self._is_full or not self.state.start:
                        raise
                    self._is_full = True
                    self.state.space = self.state.start.space
                if self.is_over or deadline.is_due():
                    break
        answer = self.answer() if self.is_over else None
        return answer if answer and (answer.finding.voids or self._is_whole) else None

    def answer(self) -> Answer | None:
        blocks = self.state.blocks
        start = self.state.start
        if blocks.records:
            with precision.on_host():
                errors = blocks.errors(self._statement.symbol, self._tolerance)
            build = functools.cache(functools.partial(solution_of, self._statement, blocks.fine))
            finding, details = blocks.finding()
            residuals = blocks.residuals_by_term()
            complete = None if self._is_whole else self._completed
            return Answer(build, errors, finding, details, residuals, self._report, False, complete)
        if not start:
            return None
        if window := start.space.window:  # the start alone is known
            start = start.frozen(-1)
            start = start._replace(space=dataclasses.replace(start.space, window=(window[0],) * 2))
        layout = self._statement.layout
        errors = dict.fromkeys([*layout.fields, *layout.guesses], 1.0)
        build = functools.partial(solution_of, self._statement, [start])
        complete = self._completed if window else None
        return Answer(build, errors, Finding.UNFINISHED, {}, {}, complete=complete)

    def tighten(self, best: Answer | None) -> bool:
        state = self.state
        goals = self._controller.goals
        answer = self.answer()
        findings = {record.finding for record in state.blocks.records} - {None}
        if not answer or answer.finding.voids or findings - {Finding.OUT_OF_TIME.name}:
            return False
        if self._is_hurried or self._was_paced or state.goal <= _LEAST_GOAL:
            return False
        if best and best.is_within_noise and answer.error > self._last_error / 3:
            return False
        self._last_error = answer.error
        factor = np.clip(0.3 * self._tolerance / answer.error, *goals.factors)
        goal = goals.first if findings else min(state.goal, state.blocks.residual) * factor
        goal = max(float(goal), _LEAST_GOAL)
        start = state.blocks.fine[0]
        with precision.on_host():
            if start.space.window:
                self.state = LoopState(self._controller.first(state.blocks.fine), goal)
                return True
            self._controller.memory = self._controller.memory if start.space.cells else []
            candidate = self._accepted
            self._accepted = None
            is_coarse = candidate and candidate.residual > goal
            finer = candidate and is_coarse and self._controller.refine(candidate, Aim(goal))
        space = finer if isinstance(finer, Space) else start.space
        self.state = LoopState(space, goal, start, data_weight=state.data_weight)
        return True

    def last_system(self) -> tuple[System, np.ndarray]:
        """Of a problem that is one block, with its solution."""
        space, vector = self.state.start or self.state.blocks.fine[0]
        return self._system(space), vector

    def hurry(self) -> None:
        self._is_hurried = True

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return self.state.saved(self._controller.memory)

    def restore(self, plain: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        with precision.on_host():
            self.state = LoopState.restored(self._controller, plain, arrays)

    @property
    def _is_whole(self) -> bool:
        space = self.state.blocks.fine[-1].space
        return not space.window or space.window[1] == space.layout.bounds[TIME][1]

    @property
    def _aim(self) -> Aim:
        """Later blocks need not be far better than one that missed."""
        state = self.state
        rough = self._controller.goals.rough
        is_rushed = self._is_hurried and self._statement.time_axis is not None
        goal = max(state.goal, rough if is_rushed else min(state.blocks.worst_unresolved, rough))
        return Aim(goal, self._is_hurried or goal > _LOST * state.goal, len(state.blocks.records))

    def _completed(self) -> Solution:
        with precision.on_host():
            blocks = completion.completed(self.state.blocks.fine, self._controller, self._system)
        return solution_of(self._statement, blocks)

    def _try(self) -> None:
        """Either adds a block, or sets up another try."""
        state = self.state
        controller = self._controller
        aim = self._aim
        assert state.space
        if isinstance(fit := self._solved(self._system(state.space, state.blocks.fine)), Space):
            state.space = fit
            state.start = None
            return
        candidate = controller.validated(self._candidate_of(fit), state.blocks.fine, aim, False)
        del fit  # its factor is large
        for _ in range(2):
            if deadline.is_due() or not (system := controller.with_more_points(candidate, aim)):
                break
            candidate = self._candidate_of(self._solved_again(system, candidate.fit.vector))
            candidate = controller.validated(candidate, state.blocks.fine, aim, True)

        space = candidate.space
        state.space = space
        state.start = candidate.fit.expansion
        state.data_weight = candidate.fit.system.weights.data
        self._last_residual = candidate.fit.residual
        place = "t = {:.4g} to {:.4g}, ".format(*space.window) if space.window else ""
        size = f"{len(space.cells)} cells" if space.cells else f"{space.size} modes"
        self.status = place + size, capped(candidate.residual)

        outcome = self._refined(candidate, aim) if candidate.residual > aim.goal else None
        if not isinstance(outcome, Space):
            outcome = self._accept(candidate, aim, outcome)
        if outcome:
            state.space = outcome
            state.start = state.start if outcome.window == space.window else None

    def _system(self, space: Space, earlier: Sequence[Expansion] = ()) -> System:
        return dataclasses.replace(
            self._controller.system(space, earlier).with_data_weight(self.state.data_weight),
            held=np.flatnonzero(space.owners < 0) if self._statement.holds_unknowns else (),
            least_scales=0.1 * self.state.blocks.scales if self.state.blocks.records else 0,
            least_spread=min(_LEAST_GOAL / self._aim.goal, 0.1),  # or rounding exceeds the goal
        )

    def _solved(self, system: System) -> Fit | Space:
        state = self.state
        goal = self._aim.goal
        if self._fitting:
            return self._fitting.solve(system, state.start, goal, self._system)
        vector = self._controller.start(system, state.start, state.blocks.fine)
        if isinstance(vector, Space):
            return vector
        fit = self._controller.solve(system, vector, goal, self._precision(system))
        is_stalled = fit.residual > max(goal, self._last_residual / 2)
        if fit.misfit and (is_stalled or state.data_weight < DATA_WEIGHT):
            return continuation.lighter_data(fit, goal, self._tolerance / 100)
        return fit

    def _solved_again(self, system: System, vector: np.ndarray) -> Fit:
        if self._fitting and self._fitting.is_exact:
            return self._fitting.fit(system, vector, self._aim.goal)
        return minimise(system, vector, 8, self._precision(system))

    def _precision(self, system: System) -> float | None:
        return self._tolerance / 100 if system.weights.data < DATA_WEIGHT else None

    def _candidate_of(self, fit: Fit) -> Candidate:
        self._budget.spend(fit.work)
        self._work += fit.work + _SECONDS_A_TRY
        if self._is_hurried:  # time is running out, whatever the count says
            self._budget.left = min(self._budget.left, deadline.seconds_left() / 3)
        return Candidate.of(fit)

    def _refined(self, candidate: Candidate, aim: Aim) -> Space | Finding:
        """Here alone the clock is read: it ends the refinement."""
        if candidate.space.window and deadline.is_due():
            return candidate.space  # the next call goes on with it
        if not candidate.space.window and np.isfinite(candidate.residual):
            self._is_hurried |= deadline.is_due() or not deadline.allows(_NEXT_TRY)
            if self._is_hurried:
                return Finding.OUT_OF_TIME
        outcome = Finding.UNRESOLVED if self._is_full else self._controller.refine(candidate, aim)
        self._was_paced |= outcome is Finding.OUT_OF_TIME
        is_cut_short = outcome is Finding.UNRESOLVED and self._is_hurried
        return Finding.OUT_OF_TIME if is_cut_short else outcome

    def _accept(self, candidate: Candidate, aim: Aim, finding: Finding | None) -> Space | None:
        """Adds the block, unless a last look at it asks for another try."""
        state = self.state
        controller = self._controller
        space = candidate.space
        if self._fitting and self._fitting.goes_on(finding):
            return space
        start, stop = space.window or (0, 0)
        longest = np.inf
        if space.window and not (finding and finding.voids):
            longest = growth.longest_block(self._statement.symbol, candidate.fit.expansion)
        hides_growth = stop - start > growth.SLACK * longest
        if hides_growth and finding is not Finding.OUT_OF_TIME and aim.blocks < MOST_BLOCKS:
            return controller.block(space, start, longest)
        is_plain = not (space.window or finding or self._fitting)
        if is_plain and (finer := controller.for_resonance(candidate, aim)):
            return finer

        self._report = self._fitting.report() if self._fitting else None
        coarse = self._coarse(candidate.fit)
        review = BlockReview(self._statement, controller, candidate, coarse)
        finding, details = review.diagnosis(finding, self._report)
        last = state.blocks.records[-1].finding if state.blocks.records else None
        if finding and finding.leaves_open and last != finding.name:
            self._doubts += 1
            if closer := controller.look_closer(candidate, aim, self._doubts):
                return closer

        candidate = controller.validated(candidate, state.blocks.fine, aim, True)
        if not finding and self._is_hurried and candidate.residual > state.goal:
            finding = Finding.OUT_OF_TIME
        # Influences are those of one set of branches, and say nothing of a wrong set.
        hidden = candidate.fit.residual * self._statement.symbol.has_free_boundary
        if not finding and hidden > max(10 * candidate.residual, controller.goals.rough):
            finding = Finding.UNRESOLVED
        record = review._replace(candidate=candidate).record(finding, details)
        least_error = 1 if hides_growth else max(record.least_error, min(hidden, 1))
        record = record._replace(least_error=least_error)
        theirs = growth.perturbed(coarse.expansion, record.perturbation, aim.blocks)
        blocks = state.blocks.extended(candidate.fit.expansion, theirs, record)
        following = None
        if space.window and stop < space.layout.bounds[TIME][1] and finding not in _FATAL:
            goal = max(aim.goal, min(blocks.worst_unresolved, controller.goals.rough))
            aim = aim._replace(goal=goal, is_rough=aim.is_rough or goal > _LOST * state.goal)
            following = controller.next_block(candidate, aim, finding, longest)
        self.state = LoopState(following, state.goal, None, blocks, state.data_weight)
        self._accepted = None if space.window else candidate._replace(validation=None)
        self._doubts = 0
        self._last_residual = np.inf
        return None

    def _coarse(self, fit: Fit) -> Fit:
        """Of a lower degree, on other points and with other weights, from its own last block."""
        space = fit.system.space.coarser()
        plain = self._system(space, self.state.blocks.coarse)
        plain = dataclasses.replace(plain, least_scales=fit.linear.scales.whole)
        weights = plain.weights._replace(data=2 * plain.weights.data)
        if space.cells:  # leaks at a corner would otherwise be the same in both
            weights = weights._replace(conditions=3 * weights.conditions)
        system = dataclasses.replace(plain, weights=weights)
        vector = fit.expansion.on(space).vector
        if self._fitting and self._fitting.is_exact:
            coarse = self._fitting.coarse(system, vector)
        else:
            enough = self._aim.goal / 10 * bool(space.cells)
            iterations = 4 if space.cells else 12
            coarse = minimise(system, vector, iterations, self._precision(fit.system), enough)
        self._budget.spend(coarse.work)
        if space.cells:
            return coarse._replace(linear=Linearisation(plain, coarse.vector), factor=None)
        return coarse


def solution_of(statement: Statement, blocks: Sequence[Expansion]) -> Solution:
    with precision.on_host():
        network = statement.network(export.model_for(blocks))
    return Solution(network, [export.params_of(block, network) for block in blocks])
