"""Chooses the edges of the cells along each axis: first from the data, then from a solution."""

import itertools
import math
from collections.abc import Mapping

import numpy as np
import scipy

from acr_optax.pinn._methods.spectral.scaling import rms
from acr_optax.pinn._methods.stepping.box_problem import BoxProblem
from acr_optax.pinn._methods.stepping.mesh import Axis, TensorMesh
from acr_optax.pinn._methods.stepping.trajectory import Trajectory

_FIRST_CELLS = (32, 14, 6)  # along an axis, by the dimension of space, as is the next
_GROWTH = (2.0, 2.8, 3.4)  # of the number of cells, from one pass to the next
_LEAST_REFINEMENT = (1.45, 1.25, 1.2)  # everywhere, or two grids would share an error
_MOST_GAIN = 2.3**6  # in a pass of differences; a larger one would overshoot the tolerance
_MOST_REFINEMENT = 6.0  # of one cell, since a coarse solution may misplace a front
_LEAST_IN_A_PIECE = 6  # cells along an axis, for the widest stencil
_GRADING = 0.25  # the most by which a cell is wider than its neighbour
_NARROWEST = 1e-8  # of a span
_MOST_BREAKPOINTS = 40  # along an axis; more are the knots of a table
_SMEARING = 4  # the most by which a moving jump is rougher at the start, or at a wall, than in all
_MOST_SAMPLED = 4_000_000  # values that the indicators look at

Edges = dict[str, np.ndarray]


def first_edges(problem: BoxProblem) -> Edges:
    """Cells that narrow towards walls, and that see every feature of the data."""
    edges = {}
    for name in problem.space:
        fixed = _fixed(problem, name)
        span = np.ptp(fixed)
        widest = span / _FIRST_CELLS[len(problem.space) - 1]
        limits = [(np.linspace(fixed[0], fixed[-1], 17), widest), *_features(problem, name, widest)]
        if len(fixed) > 2:
            gaps = np.diff(fixed) / 3
            limits += [(fixed[:-1], gaps), (fixed[1:], gaps)]
        if name not in problem.layout.periodic and not problem.needs_high_order:
            limits.append((fixed[[0, -1]], widest / 2))
        places, widths = np.hstack([np.broadcast_arrays(*limit) for limit in limits])
        edges[name] = _graded(problem, name, places, np.minimum(widths, widest))
    return edges


def finer_edges(
    problem: BoxProblem,
    mesh: TensorMesh,
    errors: Mapping[str, np.ndarray],
    is_smooth: bool,
    wanted: float,
) -> Edges:
    """Cells of equal error, from each old one's part of the mean square.

    Args:
        wanted: The factor by which the error should fall. No more is done than that takes.
    """
    # A steady solution is smooth but for its corners, where no order is high.
    power = 1 / (13 if is_smooth and problem.has_time else 3 if is_smooth else 5)
    smoothed = {name: scipy.ndimage.gaussian_filter1d(error, 1.5) for name, error in errors.items()}
    weights = {name: (len(error) * error + 1e-300) ** power for name, error in smoothed.items()}
    for name in filter(problem.needs_even_cells, weights):
        weights[name][:] = errors[name].sum() ** power
    largest = max((weight.max() for weight in weights.values()), default=1) + 1e-300
    least = 1.15 + 0.05 * problem.has_time if is_smooth else _LEAST_REFINEMENT[len(weights) - 1]
    most_growth = _MOST_GAIN ** (1 / problem.high_order) if is_smooth else np.inf
    growth = min(_GROWTH[len(weights) - 1], most_growth, wanted ** (len(weights) / 6))
    factors = {}
    for scale in np.geomspace(1, 1e3, 200) / largest:
        factors = {
            n: np.clip(scale * weight, least, _MOST_REFINEMENT) for n, weight in weights.items()
        }
        if math.prod(factor.mean() for factor in factors.values()) >= growth:
            break
    edges = {}
    for name, factor in factors.items():
        axis = Axis(mesh.edges[name], is_periodic=False)
        edges[name] = _graded(problem, name, axis.centres, axis.widths / factor)
    return edges


def halved(edges: Edges) -> Edges:
    return {
        name: np.interp(np.arange(2 * len(places) - 1) / 2, np.arange(len(places)), places)
        for name, places in edges.items()
    }


def even_edges(problem: BoxProblem, edges: Edges) -> Edges:
    """Without the few narrowest cells, which would set an explicit step for all."""
    even = {}
    for name, places in edges.items():
        axis = Axis(places, is_periodic=False)
        widths = axis.widths.clip(np.quantile(axis.widths, 0.4))
        even[name] = _graded(problem, name, axis.centres, widths)
    return even


def interpolation_errors(
    trajectory: Trajectory, scales: np.ndarray, accuracy: int
) -> dict[str, np.ndarray]:
    """For each cell along each axis: how far its node is from the polynomial through others.

    That is relative to the fields' `scales`, and given as its part of the mean square.
    """
    mesh = trajectory.mesh
    steps = trajectory.steps
    count = min(max(_MOST_SAMPLED // mesh.size, 16), len(steps))
    groups = np.array_split(np.arange(len(steps)), count)
    shares = np.array([np.ptp(steps[group]) for group in groups]) / np.ptp(steps)
    states = trajectory.values[[group[len(group) // 2] for group in groups], -1, :, 0]
    states = states / np.append(scales, 1)[mesh.shares.argmax(0)]
    masses = np.outer(shares, mesh.shares.sum(0) * mesh.is_cell)
    errors = {name: np.zeros(len(edges) - 1) for name, edges in mesh.edges.items()}
    for patch in mesh.patches:
        for number, (name, axis) in enumerate(patch.axes.items(), start=1):
            index, weights = axis.without_centres(accuracy + 1)
            values, mass = (
                np.moveaxis(array[:, patch.entries], number, -1) for array in (states, masses)
            )
            squares = sum(values[..., i] * w for i, w in zip(index.T, weights.T, strict=True)) ** 2
            mass = mass if axis.is_periodic else mass[..., 1:-1]
            cells = np.searchsorted(mesh.edges[name], axis.centres) - 1
            errors[name][cells] += (squares * mass).reshape(-1, len(cells)).sum(0)
    return errors


def lost_at_start(trajectory: Trajectory, scales: np.ndarray) -> float:
    """The size of the start's waves that were too short for the grid, and have been damped away.

    A grid twice as fine would lose them too. A jump stays about as rough as it began.
    """
    start = trajectory._replace(steps=trajectory.steps[:1], values=trajectory.values[:1, :1])
    at_first, later = (
        size_of(interpolation_errors(part, scales, trajectory.mesh.accuracy))
        for part in (start, trajectory)
    )
    return min(2 * (at_first - _SMEARING * later), 1)


def lost_at_walls(problem: BoxProblem, points: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The same of waves that enter through a wall. Two passes then differ only beside it.

    Args:
        changes: Between them, by (point, field).
    """
    changes = np.minimum(changes, 1)
    beside = np.zeros(changes.shape[1])
    for name in set(problem.space).difference(problem.layout.periodic):
        order = np.argsort(points[:, problem.layout.coordinates.index(name)])
        nearest, *_, farthest = np.array_split(changes[order], 100)
        beside = np.max([beside, rms(nearest), rms(farthest)], axis=0)
    # Both passes have some of the wave there, so their distance is only a part of it.
    return np.minimum(4 * (beside - _SMEARING * rms(changes)), 1)


def size_of(errors: Mapping[str, np.ndarray]) -> float:
    """The root mean square, from `interpolation_errors`."""
    return sum(map(np.sum, errors.values())) ** 0.5


def _fixed(problem: BoxProblem, name: str) -> np.ndarray:
    """The edges that every grid has: the ends of sets and pieces, and the jumps in the data."""
    layout = problem.layout
    sets = [where for where in problem.sets.values() if where.dimension > 1 or not where.size]
    sets = [where for where in sets if np.ptp(where.bounds[name])]
    ends = [where.bounds[name] for where in (*sets, *layout.materials.values())]
    breakpoints = problem.statement.collocation.breakpoints
    found = breakpoints.along[layout.coordinates.index(name)]
    low, high = layout.bounds[name]
    inner = np.unique([*np.ravel(ends), *(found if len(found) <= _MOST_BREAKPOINTS else ())])
    gap = _NARROWEST * (high - low)
    inner = inner[(np.diff(inner, prepend=low) > gap) & (inner < high - gap)]
    return np.r_[low, inner, high]


def _features(problem: BoxProblem, name: str, width: float) -> list[tuple[np.ndarray, float]]:
    """For each term with a narrow peak or spot, its places and a width of cell that will see it."""
    statement = problem.statement
    symbol = statement.symbol
    axis = symbol.coordinates.index(name)
    found = []
    for term in problem.sets:
        if not (batch := statement.collocation.breakpoints.points(term, symbol.box[None])):
            continue
        points = np.random.default_rng(0).choice(
            batch.points, 512, p=batch.weights / batch.weights.sum()
        )

        def data(shift: float, term: str = term, points: np.ndarray = points) -> np.ndarray:
            moved = (points + shift * np.eye(points.shape[1])[axis]).clip(*symbol.box)
            return symbol.terms[term].residuals(moved, symbol.state(moved))

        here = data(0)
        for narrower in width * 0.7 ** np.arange(40):
            around = np.array([data(-narrower / 2), data(narrower / 2)])
            excess = np.nan_to_num(abs(here - here.clip(around.min(0), around.max(0))))
            is_missed = (excess > 0.3 * np.ptp([here, *around], axis=(0, 1))).any(1)
            if not is_missed.any():
                break
            found.append((points[is_missed, axis], 0.7 * narrower))
    return found


def _graded(problem: BoxProblem, name: str, places: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Edges of cells that are no wider than `widths` at their `places`."""
    fixed = _fixed(problem, name)
    if name in problem.layout.periodic:
        places = np.ravel(places + np.ptp(fixed) * np.c_[[-1, 0, 1]])
        widths = np.tile(widths, 3)
    order = np.argsort(places)
    places = places[order]
    widths = np.maximum(widths[order], _NARROWEST * np.ptp(fixed))
    rise = _GRADING * places
    widths = np.minimum(
        np.minimum.accumulate(widths - rise) + rise,
        np.minimum.accumulate((widths + rise)[::-1])[::-1] - rise,
    )
    interfaces = np.unique([piece.bounds[name] for piece in problem.layout.materials.values()])
    edges = [fixed[:1]]
    for low, high in itertools.pairwise(fixed):
        x = np.r_[low, places[(low < places) & (places < high)], high]
        x = np.interp(np.arange(32 * len(x) - 31) / 32, np.arange(len(x)), x)
        densities = 1 / np.interp((x[1:] + x[:-1]) / 2, places, widths)
        counts = np.append(0.0, np.cumsum(np.diff(x) * densities))
        piece = np.searchsorted(interfaces, low, side="right")
        least = _LEAST_IN_A_PIECE / np.sum(
            np.searchsorted(interfaces, fixed[:-1], "right") == piece
        )
        count = math.ceil(max(counts[-1] - 1e-6, least, 2))
        # An even number would let a pressure zigzag unseen.
        if name in problem.layout.periodic and high == fixed[-1]:
            count += (sum(map(len, edges)) + count) % 2
        edges.append(np.interp(np.linspace(0, counts[-1], count + 1)[1:], counts, x))
    return np.concatenate(edges)
