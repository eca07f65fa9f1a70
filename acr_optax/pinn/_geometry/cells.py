"""Cells that fill a domain, for viewers: a grid of simplices, split along the domain's surfaces."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from acr_optax.pinn._geometry.cells_split import Triangulation, split, split_by_plane, times
from acr_optax.pinn._geometry.columns import DOUBLE, SINGLE, Bounds, any_of
from acr_optax.pinn._geometry.cut_surfaces import (
    CutSurface,
    Ellipsoid,
    Planes,
    Segments,
    changes_along,
    sliced,
)
from acr_optax.pinn._geometry.domain import Domain
from acr_optax.pinn._geometry.points import PointSet
from acr_optax.pinn._geometry.product import Product
from acr_optax.pinn._geometry.quadrature import quadrature
from acr_optax.pinn._geometry.shape import Shape, hull, widest_scales
from acr_optax.pinn._geometry.simplices import MeshPart

MAX_CELLS = 20_000_000  # more would take gigabytes
_USUAL_RESOLUTION = {0: 1, 1: 512, 2: 128, 3: 24}  # by the dimension
_MOST_EDGES = 256  # of a polygon whose corners are kept sharp; each costs a pass over the grid
_ROUND_EDGE = 8  # radii, over the resolution: the longest edge on an ellipsoid
_GRADING = 1.5  # an edge near an ellipsoid may be this many times as long as it is far away
_LEAST_IN_LAYER = 4  # cells, so that a thin layer shows its profile
_INWARD_STEPS = (1e-5, 1e-4, 1e-3)  # of a coordinate's size; a sharp corner needs the longer ones


class ViewMesh(NamedTuple):
    """Vertices, segments, triangles or tetrahedra. No point is shared between two pieces.

    Attributes:
        points: A row for each.
        corners: For each cell, the numbers of its points.
        pieces: For each cell, the number of its piece.
        inner: The `points`, with those on an interface moved just into their own piece.
    """

    points: np.ndarray
    corners: np.ndarray
    pieces: np.ndarray
    inner: np.ndarray


def cells(
    pieces: Sequence[Domain], names: Sequence[str], resolution: int | None = None
) -> ViewMesh:
    """Meshes disjoint domains of up to three free coordinates. A boundary gets only points.

    Args:
        names: The coordinates, in the order wanted.
        resolution: About how many cells span each axis. A mesh keeps its own.
    """
    shapes = [piece._shape for piece in pieces]
    points = []
    corners = []
    for part in _grids(shapes, names, resolution):
        used, numbers = np.unique(part.cells, return_inverse=True)
        corners.append(sum(map(len, points)) + numbers.reshape(part.cells.shape))
        points.append(part.points[used])
    owners = np.repeat(range(len(corners)), list(map(len, corners)))
    whole = Triangulation.of(np.vstack(points), np.vstack(corners))
    inner = _inner(whole, owners, shapes, names) if len(shapes) > 1 else whole.points
    return ViewMesh(whole.points, whole.cells, owners, inner)


def corner_loss(domain: Domain) -> float:
    """The share of each axis by which the usual cells may cut the domain's corners."""
    shape = domain._shape
    if _has_cells(shape) or all(map(_is_followed, shape.surfaces())):
        return 0
    return 1 / _USUAL_RESOLUTION[min(shape.dimension, 3)]


def _grids(
    shapes: Sequence[Shape], names: Sequence[str], resolution: int | None
) -> list[Triangulation]:
    bounds = hull(shapes, names)
    free = [name for name, (low, high) in bounds.items() if low < high]
    resolution = resolution or _USUAL_RESOLUTION[min(len(free), 3)]
    if all(map(_has_cells, shapes)) or shapes[0].dimension < len(free):
        return [_given_cells(shape, names, resolution) for shape in shapes]

    found = dict.fromkeys(surface for shape in shapes for surface in shape.surfaces())
    surfaces = [surface for surface in found if surface and _is_followed(surface)]
    all_followed = len(surfaces) == len(found)
    for name in set(names) - set(free):
        surfaces = sliced(surfaces, name, bounds[name][0])
    grid = _box(bounds, surfaces, resolution)
    ellipsoids = [s for s in surfaces if isinstance(s, Ellipsoid) and len(s.names) > 1]
    for surface in ellipsoids:
        grid = _refined(grid, names, surface, _ROUND_EDGE / resolution)
    for surface in surfaces:
        if isinstance(surface, Segments):
            grid = _split_by_edges(grid, names, surface)
    for surface in ellipsoids:
        grid = _split_where_changed(grid, functools.partial(_in_ellipsoid, surface, names))
    if not all_followed:
        for shape in shapes:
            grid = _split_where_changed(grid, functools.partial(_holds, shape, names))
    probes = grid.probes()
    return [grid._replace(cells=grid.cells[_holds(shape, names, probes)]) for shape in shapes]


def _has_cells(shape: Shape) -> bool:
    if isinstance(shape, Product):
        return any(map(_has_cells, shape.operands))
    return isinstance(shape, MeshPart) or (isinstance(shape, PointSet) and shape.length > 1)


def _given_cells(shape: Shape, names: Sequence[str], resolution: int) -> Triangulation:
    if isinstance(shape, Product):
        factors = (_grids([factor], factor.coordinates, resolution) for factor in shape.operands)
        grid = times(*itertools.chain(*factors))
    elif isinstance(shape, MeshPart):
        grid = Triangulation.of(shape.vertices, shape.cells)
    else:
        points = quadrature(Domain(shape), resolution).points
        grid = Triangulation.of(points, np.arange(len(points))[:, None])
    return grid._replace(points=grid.points[:, [shape.coordinates.index(name) for name in names]])


def _is_followed(surface: CutSurface | None) -> bool:
    """Whether the cells are split along it exactly, and not where bisection finds it."""
    is_long = isinstance(surface, Segments) and surface.corners.shape[1] > _MOST_EDGES
    return surface is not None and not is_long


def _box(bounds: Bounds, surfaces: Sequence[CutSurface], resolution: int) -> Triangulation:
    def refuse_too_many(steps: Sequence[int]) -> None:
        if (count := math.prod(steps) * math.factorial(len(steps))) > MAX_CELLS:
            raise MemoryError(
                f"a resolution of {resolution} gives {count:,} cells, and the limit is "
                f"{MAX_CELLS:,}"
            )

    refuse_too_many([resolution for low, high in bounds.values() if low < high])
    axes = [_ticks(name, ends, surfaces, resolution) for name, ends in bounds.items()]
    refuse_too_many([len(ticks) - 1 for ticks in axes if len(ticks) > 1])  # surfaces add some

    def line(ticks: np.ndarray) -> Triangulation:
        numbers = np.arange(len(ticks))
        pairs = np.column_stack([numbers[:-1], numbers[1:]])
        return Triangulation.of(ticks[:, None], pairs if len(pairs) else numbers[:, None])

    return functools.reduce(times, map(line, axes))


def _ticks(
    name: str, ends: tuple[float, float], surfaces: Iterable[CutSurface], resolution: int
) -> np.ndarray:
    """Evenly spaced between the flat surfaces."""
    low, high = ends
    across = (s for s in surfaces if isinstance(s, Planes | Ellipsoid) and s.names == (name,))
    found = [surface.crossings(name, {}, *np.array([ends]).T)[1] for surface in across]
    levels = np.unique(np.concatenate([ends, *found]).clip(low, high))
    levels = levels[np.diff(levels, prepend=-np.inf) > DOUBLE * abs(levels).max()]
    least = _LEAST_IN_LAYER if _LEAST_IN_LAYER * len(levels) <= resolution else 1
    stretches = [
        np.linspace(start, stop, max(round(resolution * (stop - start) / (high - low)), least) + 1)
        for start, stop in itertools.pairwise(levels)
    ]
    return np.unique(np.concatenate([levels, *stretches]))


def _in_radii(points: np.ndarray, names: Sequence[str], surface: Ellipsoid) -> np.ndarray:
    return np.stack([surface.scaled(name, points[:, names.index(name)]) for name in surface.names])


def _refined(
    grid: Triangulation, names: Sequence[str], surface: Ellipsoid, longest: float
) -> Triangulation:
    """Halves the edges near an ellipsoid down to `longest` radii, so that a small hole is round."""

    def places(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        start, stop = (_in_radii(end, names, surface) for end in (start, stop))
        length = np.linalg.norm(stop - start, axis=0)
        distance = abs(np.linalg.norm(start + stop, axis=0) / 2 - 1)
        is_near = ((np.minimum(start, stop) < 2) & (np.maximum(start, stop) > -2)).all(axis=0)
        return np.where(is_near & (length > np.maximum(longest, _GRADING * distance)), 0.5, np.nan)

    while True:
        axes = _in_radii(grid.points, names, surface)
        near = np.all([grid.any_corner(a < 2) & grid.any_corner(a > -2) for a in axes], axis=0)
        before = len(grid.points)
        grid = split(grid, near, places)
        if len(grid.points) == before:
            return grid


def _in_ellipsoid(surface: Ellipsoid, names: Sequence[str], points: np.ndarray) -> np.ndarray:
    return np.linalg.norm(_in_radii(points, names, surface), axis=0) < 1


def _split_where_changed(
    grid: Triangulation, test: Callable[[np.ndarray], np.ndarray]
) -> Triangulation:
    def places(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        def on_edges(edges: np.ndarray, fractions: np.ndarray) -> np.ndarray:
            shares = fractions[:, None]
            return test((1 - shares) * start[edges] + shares * stop[edges])

        _, edges, found = changes_along(on_edges, np.tile([0.0, 1.0], (len(start), 1)))
        fractions = np.full(len(start), np.nan)
        fractions[edges] = found
        return fractions

    passes = test(grid.points)
    return split(grid, grid.any_corner(passes) & grid.any_corner(~passes), places, curved=True)


def _split_by_edges(grid: Triangulation, names: Sequence[str], surface: Segments) -> Triangulation:
    """Splits along a polygon's edges. Each cut overshoots, so two cross at every corner."""
    plane = np.eye(len(names))[[names.index(name) for name in surface.names]]
    spans = abs(np.diff(grid.points[grid.cells], axis=1)).max(axis=(0, 1))
    margin = np.where(plane.any(axis=0), 2 * spans, np.inf)
    for start, stop in surface.corners.swapaxes(0, 1):
        normal = (stop - start)[::-1] * [1, -1]
        ends = np.stack([start, stop]) @ plane
        rounding = DOUBLE * abs(normal) @ np.maximum(abs(start), abs(stop))
        within = ends.min(axis=0) - margin, ends.max(axis=0) + margin
        grid = split_by_plane(grid, normal @ plane, normal @ start, rounding, within)
    return grid


def _holds(shape: Shape, names: Sequence[str], points: np.ndarray) -> np.ndarray:
    return shape.holds(dict(zip(names, points.T, strict=True)), DOUBLE)


def _inner(
    grid: Triangulation, owners: np.ndarray, shapes: Sequence[Shape], names: Sequence[str]
) -> np.ndarray:
    """Moves the points that another piece holds too towards the middle of their own cells."""
    scales = np.array([widest_scales(shapes)[name] for name in names])
    corners = grid.points[grid.cells]
    inward = np.zeros_like(grid.points)
    np.add.at(inward, grid.cells, (corners.mean(axis=1, keepdims=True) - corners) / scales)
    length = np.linalg.norm(inward, axis=1, keepdims=True)
    owner = np.zeros(len(inward), int)
    owner[grid.cells] = owners[:, None]

    def is_shared(rows: np.ndarray) -> np.ndarray:
        columns = dict(zip(names, inner[rows].T, strict=True))
        held = (s.closure_holds(columns, SINGLE) & (owner[rows] != n) for n, s in enumerate(shapes))
        return any_of(held)

    inner = grid.points.copy()
    rows = np.flatnonzero(length)
    for step in _INWARD_STEPS:
        rows = rows[is_shared(rows)]
        inner[rows] = grid.points[rows] + step * scales * inward[rows] / length[rows]
    return inner
