"""Points and weights for integrals over any domain, on the host and in float64."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from acr_optax.pinn._geometry.box import Cuboid
from acr_optax.pinn._geometry.cells_split import Triangulation, split_by_plane
from acr_optax.pinn._geometry.columns import (
    DOUBLE,
    Bounds,
    Columns,
    Draw,
    any_of,
    normal_without,
    stacked,
    without_time,
)
from acr_optax.pinn._geometry.cut_surfaces import CutSurface, Planes, Segments, Triangles
from acr_optax.pinn._geometry.cuts import Filtered
from acr_optax.pinn._geometry.domain import Domain
from acr_optax.pinn._geometry.enclosed import Enclosed
from acr_optax.pinn._geometry.points import PointSet
from acr_optax.pinn._geometry.polygon import Edges, Filled
from acr_optax.pinn._geometry.product import Product
from acr_optax.pinn._geometry.quadrature_sweep import (
    ORDER_STEP,
    Chart,
    Nodes,
    SweepStep,
    check_size,
    gauss,
    sweep,
)
from acr_optax.pinn._geometry.round import Spheroid
from acr_optax.pinn._geometry.shape import Shape
from acr_optax.pinn._geometry.simplices import Simplices
from acr_optax.pinn._geometry.union import Union

ORDERS = tuple(ORDER_STEP * n for n in (1, 2, 3, 4, 6, 9, 14, 21, 32, 48, 72, 108, 162, 243))
BY_WALLS = (
    0  # in place of an order: a mesh is swept too, as the polygon or polyhedron that it fills
)
_MOST_GAUSS_DIMENSIONS = 6  # beyond, the second of the `ORDERS` would pass the limit on points
_LEAST_LATTICE = 64  # points for each unit of the order, since a lattice converges slowly


class QuadratureRule(NamedTuple):
    """Points, their weights, and normals as in `Sample`."""

    points: np.ndarray
    weights: np.ndarray
    normals: np.ndarray | None

    @classmethod
    def of(cls, parts: Sequence[Nodes], names: Sequence[str], normals: bool) -> "QuadratureRule":
        points = np.vstack([stacked(part.points, names, len(part.weights)) for part in parts])
        weights = np.concatenate([part.weights for part in parts])
        vectors = (stacked(p.normals, without_time(names), len(p.weights)) for p in parts)
        return cls(points, weights, np.vstack(list(vectors)) if normals else None)


def quadrature(
    where: Domain,
    order: int,
    split_by: Sequence[Domain] = (),
    cuts: Sequence[CutSurface] = (),
    coordinates: Sequence[str] = (),
) -> QuadratureRule:
    """A rule whose weights are positive and sum to the measure; an isolated point weighs 1.

    Args:
        where: Any domain or boundary.
        order: The number of Gauss points along each axis of a box. Other shapes have a few times
            as many. Where no Gauss rule is known, there is a lattice of up to `order**3` points.
        split_by: Domains at whose boundaries the integrand may have kinks or jumps.
        cuts: More such surfaces.
        coordinates: The order of the columns, if it is not the domain's.

    Raises:
        MemoryError: If the rule would have more than 16,777,216 points.
    """
    shape = where._shape
    splits = [*(s for domain in split_by for s in domain._shape.surfaces() if s), *cuts]
    has_gauss = shape.dimension <= _MOST_GAUSS_DIMENSIONS
    charts = charts_of(shape, order, splits) if has_gauss else [_lattice(shape, order)]
    parts = [sweep(chart.cut_by(splits), order, shape.bounds) for chart in charts]
    return QuadratureRule.of(parts, coordinates or shape.coordinates, shape.has_normals)


def charts_of(shape: Shape, order: int, cuts: Sequence[CutSurface | None]) -> Iterator[Chart]:
    """The charts that cover a shape. A mesh needs the caller's `cuts` now, to split its cells."""
    has_walls = shape.dimension >= len(shape.bounds) - 1
    match shape:
        case Simplices() if isinstance(shape, Edges | Filled) or (order == BY_WALLS and has_walls):
            yield from _by_its_walls(shape)
        case Enclosed() if order == BY_WALLS:
            yield _inside(shape, shape.skin.outline())
        case Simplices():
            # Each cell gets `order / ORDER_STEP` points across, or more if there are few cells.
            cells_across = min(len(shape.cells) ** (1 / shape.dimension), ORDER_STEP)
            across = math.ceil(max(order, 1) / cells_across)
            check_size(len(shape.cells) * across**shape.dimension, order)
            yield Chart(_in_cells(_split(shape, cuts), across))
        case PointSet():
            yield Chart(Nodes(np.ones(shape.length), shape.rows.points, shape.rows.normals))
        case Cuboid():
            yield _box(shape.bounds, {n: np.array([sign]) for n, sign in shape.normal.items()})
        case Spheroid():
            yield _sphere(shape) if shape.has_normals else _inside(shape, shape.ellipsoid)
        case Product():
            lefts, rights = (charts_of(factor, order, cuts) for factor in shape.operands)
            yield from (_product(a, b, order) for a, b in itertools.product(lefts, rights))
        case Union():
            for number, part in enumerate(shape.operands):
                # An overlap too small for sampling to notice still counts in an integral.
                earlier = [other for other in shape.operands[:number] if _may_overlap(part, other)]
                surfaces = [s for each in (part, *earlier) if earlier for s in each.surfaces()]
                for chart in charts_of(part, order, [*cuts, *surfaces]):
                    yield chart.cut_by(surfaces, _outside(earlier)) if earlier else chart
        case Filtered():
            surfaces = shape.surfaces()
            for chart in charts_of(shape.envelope, order, [*cuts, *surfaces]):
                yield chart.cut_by(surfaces, shape.filter)
        case _:
            yield _lattice(shape, order or 1)


def on_triangles(triangles: Triangles, order: int) -> Nodes:
    """Gauss points on triangles, at least as dense as `order` points across all of them."""
    cells = np.arange(triangles.corners.size // 3).reshape(3, -1).T
    mesh = Simplices(triangles.names, triangles.corners.reshape(-1, 3), cells, wound=True)
    return _in_cells(mesh, math.ceil(order * (mesh.measures.max() / mesh.measure) ** 0.5))


def _may_overlap(first: Shape, second: Shape) -> bool:
    """Bounds that only touch leave a plane to share, which counts only if both may lie in it."""

    def meet(name: str) -> bool:
        lows, highs = zip(first.bounds[name], second.bounds[name], strict=True)
        if any(name not in shape.fixed and shape.is_flat for shape in (first, second)):
            return max(lows) < min(highs)
        return max(lows) <= min(highs) + DOUBLE * first.scales[name]

    return all(map(meet, first.bounds))


def _inside(solid: Shape, boundary: CutSurface) -> Chart:
    box = _box(solid.bounds, {})
    return box.cut_by([boundary], lambda draw: draw.where(solid.holds(draw.points, DOUBLE)))


def _outside(shapes: Sequence[Shape]) -> Callable[[Draw], Draw]:
    return lambda draw: draw.where(~any_of(shape.holds(draw.points, DOUBLE) for shape in shapes))


def _box(bounds: Bounds, normals: Columns) -> Chart:
    ends = {name: (np.array([low]), np.array([high])) for name, (low, high) in bounds.items()}
    spans = {name: (low, high) for name, (low, high) in ends.items() if low < high}
    fixed = {name: low for name, (low, _) in ends.items() if name not in spans}
    return Chart(Nodes(np.ones(1), fixed, normals, spans), [SweepStep(name) for name in spans])


def _sphere(shape: Spheroid) -> Chart:
    """A sphere's two halves, each as a height above the other coordinates."""
    surface = shape.ellipsoid
    free = [name for name in surface.names if name not in shape.fixed]
    up = free[-1]

    def lift(nodes: Nodes) -> Nodes:
        height = np.sqrt(np.clip(surface.half_chord_squared(up, nodes.points), 0, None))
        unit = {n: surface.scaled(n, nodes.points[n]) for n in surface.names if n != up}
        unit[up] = nodes.branches[up] * height
        gradient = {name: unit[name] / shape.radii[name] for name in unit}
        size = np.linalg.norm(list(gradient.values()), axis=0)
        normals = normal_without({name: part / size for name, part in gradient.items()})
        slope = np.linalg.norm([gradient[name] for name in free], axis=0) * shape.radii[up]
        stretch = np.divide(slope, height, out=np.zeros_like(size), where=height > 0)
        nodes = nodes.placed(up, shape.centre[up] + shape.radii[up] * unit[up], stretch)
        return nodes._replace(normals={**nodes.normals, **normals})

    base = _box({name: ends for name, ends in shape.bounds.items() if name != up}, {})
    start = base.start.take(np.zeros(2, int))._replace(branches={up: np.array([-1.0, 1.0])})
    return Chart(start, [*base.steps, SweepStep(up, lift, surface)], [surface])


def _edges(surface: Segments) -> Iterator[Chart]:
    """Each edge as a height above the coordinate along which it runs further."""

    def lift(x: str, y: str, nodes: Nodes) -> Nodes:
        x0, y0, slope = nodes.branches[y]
        return nodes.placed(y, y0 + slope * (nodes.points[x] - x0), np.hypot(1, slope))

    first, second = surface.names
    dx, dy = (np.diff(surface.ends(name), axis=0)[0] for name in surface.names)
    normals = normal_without({first: dy / np.hypot(dx, dy), second: -dx / np.hypot(dx, dy)})
    for x, y, chosen in (first, second, abs(dx) >= abs(dy)), (second, first, abs(dx) < abs(dy)):
        (x0, x1), (y0, y1) = (surface.ends(name)[:, chosen] for name in (x, y))
        outward = {name: part[chosen] for name, part in normals.items()}
        spans = {x: (np.minimum(x0, x1), np.maximum(x0, x1))}
        start = Nodes(np.ones(len(x0)), {}, outward, spans, {y: (x0, y0, (y1 - y0) / (x1 - x0))})
        if chosen.any():
            yield Chart(start, [SweepStep(x), SweepStep(y, functools.partial(lift, x, y))])


def _by_its_walls(shape: Simplices) -> Iterator[Chart]:
    surface = shape.outline()
    if shape.skin:
        yield _inside(shape, surface)
    elif isinstance(surface, Segments):
        yield from _edges(surface)
    else:
        yield Chart(Nodes(np.zeros(0), dict.fromkeys(shape.bounds, np.zeros(0))), facets=surface)


def _in_cells(mesh: Simplices, across: int) -> Nodes:
    """The conical product rule: a simplex is a cone over the one before it."""
    shares = np.ones((1, 1))  # of each corner in each point
    weights = np.ones(1)
    for power in range(mesh.dimension):
        reach, factors = gauss(across, power)
        apex = np.repeat(1 - reach, len(shares))
        shares = np.column_stack([np.kron(reach[:, None], shares), apex])
        weights = np.kron(factors, weights)
    points = mesh.named((column[mesh.cells] @ shares.T).ravel() for column in mesh.vertices.T)
    normals = () if mesh.normals is None else np.repeat(mesh.normals, len(weights), axis=0).T
    return Nodes(np.outer(mesh.measures, weights).ravel(), points, mesh.named(normals))


def _split(mesh: Simplices, cuts: Sequence[CutSurface | None]) -> Simplices:
    """Splits cells along the flat cuts. They keep their winding, and so their normals."""
    grid = Triangulation.of(mesh.vertices, mesh.cells)
    for axis, (name, (low, high)) in enumerate(mesh.bounds.items()):
        across = [cut for cut in cuts if isinstance(cut, Planes) and cut.names == (name,)]
        normal = np.eye(len(mesh.bounds))[axis]
        for level in sorted({at for cut in across for at in cut.values if low < at < high}):
            grid = split_by_plane(grid, normal, level, DOUBLE * mesh.scales[name])
    if len(grid.cells) == len(mesh.cells):
        return mesh
    return Simplices(mesh.coordinates, grid.points, grid.cells, wound=mesh.has_normals)


def _product(left: Chart, right: Chart, order: int) -> Chart:
    # A curved factor goes first, so that the last lines are straight and end on known surfaces.
    if any(step.lift for step in right.steps):
        left, right = right, left
    counts = len(left.start.weights), len(right.start.weights)
    check_size(counts[0] * counts[1], order)
    outer, inner = np.indices(counts).reshape(2, -1)
    first = left.start.take(outer)
    second = right.start.take(inner)
    merged = ({**ours, **theirs} for ours, theirs in zip(first[1:], second[1:], strict=True))

    def test(draw: Draw) -> Draw:
        for factor in (left, right):
            names = factor.names
            points, normals = ({n: c for n, c in part.items() if n in names} for part in draw[:2])
            tested = factor.test(Draw(points, normals, draw.kept))
            others = {name: part for name, part in draw.normals.items() if name not in names}
            draw = Draw(draw.points, {**others, **tested.normals}, tested.kept)
        return draw

    start = Nodes(first.weights * second.weights, *merged)
    is_known = left.has_known_surfaces and right.has_known_surfaces
    surfaces = [*left.surfaces, *right.surfaces]
    return Chart(start, [*left.steps, *right.steps], surfaces, test, is_known)


def _lattice(shape: Shape, order: int) -> Chart:
    count = max(order ** min(shape.dimension, 3), _LEAST_LATTICE * order)
    check_size(count, order)
    draw = shape.on_lattice(count)
    rows = np.arange(count) if draw.kept is None else np.flatnonzero(draw.kept)
    weight = shape.measure / count
    if isinstance(shape, Enclosed) and len(rows):
        weight = shape.volume() / len(rows)
    return Chart(Nodes(np.full(len(rows), weight), *draw.take(rows)[:2]))
