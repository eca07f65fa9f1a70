"""How good a solution is: its error against a reference, and its residuals on fresh points."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from acr_optax.pinn._core import checks, parallel, precision
from acr_optax.pinn._core.alike import Packed
from acr_optax.pinn._core.programs import Compiled
from acr_optax.pinn._geometry import Domain, host_sample
from acr_optax.pinn._loss.conditions import Block
from acr_optax.pinn._loss.objective import Objective
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.data import Data, points_and_values
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.layout import Params
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._results.solution import Solution

_FRESH_POINTS = 8192  # of each term, for its reported residual
_FRESH_SEED = 2**31 - 1  # far from the seeds that people train with
_QUICK_POINTS = 4096  # for the error in the log, which is taken often
_TIME_BINS = 10  # enough to show where in time a residual lies
_SCORING_POINTS = 100_000  # for the final error, which is taken once
_SCORING_TICKS = 2048, 320, 47, 18  # by the dimension: about as many points, and fewer on a line


def reference_at(problem: Problem, points: np.ndarray) -> dict[str, np.ndarray]:
    """The fields of the problem's reference; for a table, those of its nearest row."""
    assert problem.reference is not None
    if isinstance(problem.reference, Data):
        rows, values = points_and_values(problem.reference)
        spans = np.array([high - low or 1 for low, high in problem.domain.bounds.values()])
        _, nearest = scipy.spatial.KDTree(rows / spans).query(points / spans)
        return {name: column[nearest] for name, column in values.items()}
    coordinates = dict(zip(problem.domain.coordinates, points.T, strict=True))
    values = derivatives.call_by_name(problem.reference, coordinates)
    if not isinstance(values, Mapping):
        parts = values if isinstance(values, tuple) else (values,)
        values = dict(zip(problem.fields, parts, strict=False))
    for name in values:
        checks.one_of("field in the reference:", name, problem.fields)
    return {n: np.broadcast_to(np.ravel(values[n]), len(points)).astype(float) for n in values}


class Scorer:
    """The relative L2 error over all fields of the reference, for each member."""

    def __init__(self, problem: Problem) -> None:
        self._coordinates = problem.domain.coordinates
        if isinstance(problem.reference, Data):
            self.points, self.values = points_and_values(problem.reference)
        else:
            self.points = _scoring_points(problem.domain)
            self.values = reference_at(problem, self.points)
        self._columns = [list(problem.fields).index(name) for name in self.values]
        self._truth = np.stack(list(self.values.values()), axis=1)
        if not np.isfinite(self._truth).all() or not self._truth.any():
            raise ValueError("the reference must be finite, and not zero everywhere")
        self._few = np.random.default_rng(0).permutation(len(self.points))[:_QUICK_POINTS]

    def error(self, solution: Solution) -> np.ndarray:
        return self._error(solution, np.arange(len(self.points)))

    def quick_error(self, solution: Solution) -> np.ndarray:
        """The error on a fixed subset of the points, as far in time as the solution reaches."""
        rows = self._few
        if TIME in self._coordinates:
            end = solution.layout.window(solution.blocks[-1].frame)[1]
            rows = rows[self.points[rows, self._coordinates.index(TIME)] <= end]
        return self._error(solution, rows)

    def _error(self, solution: Solution, rows: np.ndarray) -> np.ndarray:
        truth = self._truth[rows]
        with np.errstate(all="ignore"):
            difference = solution.fields(self.points[rows])[..., self._columns] - truth
            return np.sqrt(np.sum(difference**2, axis=(1, 2)) / np.sum(truth**2))


def _scoring_points(domain: Domain) -> np.ndarray:
    """A grid with its edges; in time and one dimension of space, the ACR paper's 200 x 512."""
    dimension = len(domain.coordinates)
    if dimension > len(_SCORING_TICKS) or domain.dimension < dimension:
        return host_sample(domain, _SCORING_POINTS)[0]
    counts = dict.fromkeys(domain.coordinates, _SCORING_TICKS[dimension - 1])
    if dimension == 2 and TIME in counts:
        counts = {name: 200 if name == TIME else 512 for name in counts}
    axes = [np.linspace(*domain.bounds[name], count) for name, count in counts.items()]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, dimension)
    return grid[np.asarray(domain.contains(grid))]


class Squares(NamedTuple):
    """One term on fresh points, with the leading axes (member, point)."""

    points: np.ndarray
    weights: np.ndarray
    values: np.ndarray

    def mean(self) -> np.ndarray:
        return (self.weights * self.values).sum(-1)


class FreshPoints:
    """The residuals of a block on points that training does not see."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective.of({
            name: dataclasses.replace(term, count=min(term.size or _FRESH_POINTS, _FRESH_POINTS))
            for name, term in objective.conditions.items()
        })  # fmt: skip

        def of_members(params: Params, block: Block) -> Any:
            def of_member(params: Params, history: Any) -> Any:
                found = self.traced(params, block._replace(history=history))
                return Packed.of(found, len(found))

            return parallel.over_members(of_member)(params, block.history)

        self._compiled = Compiled(of_members, **parallel.everywhere())

    def traced(self, params: Params, block: Block) -> dict[str, Squares]:
        objective = self._objective.at(block)
        batches = objective.draw(jax.random.key(_FRESH_SEED))
        squares: Any = objective.squares(params, batches)
        return {n: Squares(batches[n].points, batches[n].weights, squares[n]) for n in batches}

    def __call__(self, params: Params, block: Block) -> dict[str, Squares]:
        """The squared residuals of the block's terms, in the precision of `params`."""
        with precision.using(jax.tree.leaves(params)[0].dtype):
            packed = jax.device_get(self._compiled(params, block))
        found = precision.cast(packed.tree(on_host=True), float)
        return {n: found[n] for n in self._objective.conditions if block.present.get(n, True)}


def loss_of(objective: Objective, squares: Mapping[str, Squares]) -> Any:
    return sum(objective.conditions[name].weight * squares[name].mean() for name in squares)


def residual_summary(objective: Objective, blocks: Sequence[Mapping[str, Squares]]) -> Any:
    """Root mean squares, over all members: of each term, and of the equations by time."""
    layout = objective.network.layout
    summary = {"residuals": {}, "residuals_by_time": {}}
    for name, term in objective.conditions.items():
        parts = [block[name] for block in blocks if name in block]
        if not parts:
            continue
        points, weights, squares = jax.tree.map(lambda *arrays: np.concatenate(arrays, 1), *parts)
        summary["residuals"][name] = float(np.sqrt(np.average(squares, weights=weights)))
        if term.interior and TIME in layout.bounds:
            times = points[..., layout.time_axis]
            totals, _ = np.histogram(times, _TIME_BINS, weights=weights * squares)
            shares, _ = np.histogram(times, _TIME_BINS, weights=weights)
            summary["residuals_by_time"][name] = np.sqrt(totals / (shares + 1e-300)).tolist()
    return {key: value for key, value in summary.items() if value}
