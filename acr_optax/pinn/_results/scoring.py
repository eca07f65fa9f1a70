"""How good a solution is: its error against a reference, and its residuals on fresh points."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import scipy.spatial

from acr_optax.pinn._core import checks
from acr_optax.pinn._geometry import Domain
from acr_optax.pinn._loss.objective import Objective
from acr_optax.pinn._methods.stage import over_members
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.network import Params
from acr_optax.pinn._model.problem import Data, Problem, points_and_values
from acr_optax.pinn._results.solution import Solution

_FRESH_POINTS = 8192
_QUICK_POINTS = 4096
_TIME_BINS = 10


def reference_at(problem: Problem, points: np.ndarray) -> dict[str, np.ndarray]:
    """The fields of the problem's reference; for a table, those of its nearest row."""
    assert problem.reference is not None
    if isinstance(problem.reference, Data):
        rows, values = points_and_values(problem.reference, problem)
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
            self.points, self.values = points_and_values(problem.reference, problem)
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
            end = solution.networks[-1].layout.bounds[TIME][1]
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
    if dimension > 4 or domain.dimension < dimension:
        count = min(domain.size or math.inf, 100_000)
        with jax.enable_x64():
            return np.asarray(domain.sample(jax.random.key(0), int(count)).points)
    counts = dict.fromkeys(domain.coordinates, (2048, 320, 47, 18)[dimension - 1])
    if dimension == 2 and TIME in counts:
        counts = {name: 200 if name == TIME else 512 for name in counts}
    axes = [np.linspace(*domain.bounds[name], count) for name, count in counts.items()]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, dimension)
    return grid[np.asarray(domain.contains(grid))]


def fresh_residuals(objectives: Sequence[Objective], solution: Solution) -> dict[str, Any]:
    """Root mean squares, over all members: of each term, and of the equations by time."""
    squares: dict[str, list[np.ndarray]] = {}
    times: dict[str, list[np.ndarray]] = {}
    previous = None
    for objective, (network, params) in zip(objectives, solution.blocks, strict=True):
        with jax.enable_x64(solution.dtype == np.float64):
            measure = over_members(functools.partial(_on_fresh_points, objective))
            points, values = jax.device_get(jax.jit(measure)(params, previous))
        coordinates, previous = network.layout.coordinates, params
        for name, condition in objective.conditions.items():
            squares.setdefault(name, []).append(values[name].ravel().astype(float))
            if condition.interior and TIME in coordinates:
                times.setdefault(name, []).append(
                    points[name][..., coordinates.index(TIME)].ravel()
                )

    joined = {name: np.concatenate(parts) for name, parts in squares.items()}
    result: dict[str, Any] = {"residuals": {n: float(np.sqrt(joined[n].mean())) for n in joined}}
    if times:
        by_time = {name: _by_time(np.concatenate(times[name]), joined[name]) for name in times}
        result["residuals_by_time"] = by_time
    return result


def fresh_loss(objective: Objective, params: Params, previous: Params | None) -> Any:
    """One member's loss on fresh points."""
    _, squares = _on_fresh_points(objective, params, previous)
    return sum(term.weight * squares[name].mean() for name, term in objective.conditions.items())


def _on_fresh_points(
    objective: Objective, params: Params, previous: Params | None
) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
    key = jax.random.key(2**31 - 1)
    points, squares = {}, {}
    for name, condition in objective.conditions.items():
        batch = condition.draw(key, min(condition.size or _FRESH_POINTS, _FRESH_POINTS), previous)

        def square(row: Any, name: str = name) -> jax.Array:
            return (objective.residual(name, params, row.points, row.extra) ** 2).sum()

        points[name], squares[name] = batch.points, jax.lax.map(square, batch, batch_size=1024)
    return points, squares


def _by_time(times: np.ndarray, squares: np.ndarray) -> list[float]:
    totals, _ = np.histogram(times, _TIME_BINS, weights=squares)
    counts, _ = np.histogram(times, _TIME_BINS)
    return np.sqrt(totals / np.maximum(counts, 1)).tolist()
