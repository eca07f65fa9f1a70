"""The error of the mean of two networks: from their distance, and from that to the last round."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from acr_optax.pinn._core import precision
from acr_optax.pinn._loss.conditions import Block, in_own_units
from acr_optax.pinn._methods.spectral.scaling import norm
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.units import Units
from acr_optax.pinn._model.layout import Params
from acr_optax.pinn._model.materials import place_in_words
from acr_optax.pinn._model.terms import NORMAL
from acr_optax.pinn._results import scoring
from acr_optax.pinn._results.solution import Solution
from acr_optax.pinn._solve import estimate
from acr_optax.pinn._solve.verdict import ROUGH, Answer, Finding
from acr_optax.pinn._train.plan import Plan

_PROBES = 8192  # points at which the two networks are compared
_MOVED = 0.7  # the error of a round, over its distance from the last
_MOST_GAIN = 1e3  # of distance per unit of residual; with more, the terms leave a field free


class Judgement(NamedTuple):
    """An answer, the weighted residual of its newest block, and its mean on the probe."""

    answer: Answer
    residual: float
    mean: np.ndarray


class PairEstimator:
    """For the two seeds of a plan."""

    def __init__(self, statement: Statement, plan: Plan, units: Units, tolerance: float) -> None:
        self._layout = plan.network.layout
        self._objective = plan.objective
        self._units = units
        self._tolerance = tolerance
        self._fresh = scoring.FreshPoints(plan.objective)
        self._probe = statement.collocation.probe(_PROBES).points
        box = np.transpose(list(statement.layout.bounds.values()))[None]
        with precision.on_host():
            found = {
                name: statement.collocation.breakpoints.points(name, box)
                for name in plan.problem.terms
            }
        self._at_switches = {name: batch for name, batch in found.items() if batch}

    def judged(
        self,
        solution: Solution,
        params: Params,
        block: Block,
        earlier: Sequence[float],
        last: np.ndarray,
        is_finish: bool,
    ) -> Judgement:
        """Of a solution whose newest block has these parameters.

        Args:
            earlier: The weighted residual of each block before.
            last: The `mean` of the last round, or an empty array.
            is_finish: Whether Gauss-Newton trains them, which gains so fast that the distance from
                the last round would be that round's error.
        """
        terms = self._objective.conditions
        squares = self._fresh(params, block)
        exact = {
            name: rows
            for name, rows in squares.items()
            if terms[name].weight and not terms[name].measured
        }
        residual = norm([np.sqrt(rows.mean().max()) for rows in exact.values()])
        worst = max([residual, *earlier])

        unknowns = np.reshape(list(self._layout.unknowns(solution.blocks[0]).values()), (-1, 2))
        fields = [member.ravel() for member in solution.fields(self._probe)]
        members = np.hstack([fields, unknowns.T]).astype(float)
        apart = self._distances(members[0], members[1], block)
        moved = {name: max(4 * distance, worst / 2) for name, distance in apart.items()}
        if last.size:
            moved = self._distances(members.mean(0), last, block)
        # What both networks miss alike shows only in the residual.
        missed = self._residual_at_switches(solution)
        common = 0.3 * missed if missed > 3 * worst else 1e-2 * worst
        errors = {}
        for name, distance in apart.items():
            drift = 0 if is_finish else _MOVED * moved[name]
            errors[name] = min(max(estimate.MARGIN * distance / 2**0.5, drift, common), 1)

        loosest = max(apart, key=apart.__getitem__)
        finding = Finding.UNRESOLVED
        if self._units.is_zero:
            finding = Finding.ZERO
        elif apart[loosest] > max(_MOST_GAIN * worst, ROUGH):
            finding = Finding.UNDETERMINED
        details = self._worst_place(exact) | {"name": loosest}
        summary = scoring.residual_summary(
            self._objective, [self._fresh(params, in_own_units(block))]
        )
        answer = Answer(lambda: solution, errors, finding, details, summary["residuals"])
        return Judgement(answer, residual, members.mean(0))

    def _distances(self, first: np.ndarray, second: np.ndarray, block: Block) -> dict[str, float]:
        """Between two vectors of the fields on the probe, and then the unknowns."""
        count = len(first) - len(self._layout.guesses)
        ours, theirs = (vector[:count].reshape(len(self._probe), -1) for vector in (first, second))
        comparison = estimate.Comparison.of(ours, theirs, block.frame.scales)
        return estimate.distances(
            self._layout, [comparison], first[count:], second[count:], self._tolerance
        )

    def _residual_at_switches(self, solution: Solution) -> float:
        """The weighted one at switches and peaks, which random points may never meet."""
        # In float32, the points on a short pulse would be rounded off it.
        solution = solution.with_blocks(precision.cast(solution.blocks, np.float64))
        sizes = []
        for name, (points, weights, extra) in self._at_switches.items():
            residual = solution.evaluator(self._objective.conditions[name].residual)
            parts = jax.tree.leaves(residual(points, extra.get(NORMAL)))
            rows = np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=2)
            rows = rows * self._units.scales[name]
            sizes.append(norm(rows.mean(0) * weights[:, None].clip(max=1 / _PROBES) ** 0.5))
        return norm(sizes)

    def _worst_place(self, squares: Mapping[str, scoring.Squares]) -> dict[str, str]:
        """The term with the largest weighted residual, and the point where it is largest."""
        if not squares:
            return {"term": "", "place": ""}
        term = max(squares, key=lambda name: squares[name].values[0].mean())
        point = squares[term].points[0][squares[term].values[0].argmax()]
        return {"term": term, "place": place_in_words(self._layout.coordinates, point)}
