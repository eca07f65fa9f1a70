"""What the solvers ask of a domain, beyond what users do."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._geometry.columns import DOUBLE, TIME, Columns, stacked, without_time
from acr_optax.pinn._geometry.cuts import Boundary
from acr_optax.pinn._geometry.domain import Domain
from acr_optax.pinn._geometry.lattice import golden_walk, shifted_lattice
from acr_optax.pinn._geometry.points import PointSet
from acr_optax.pinn._geometry.product import Product
from acr_optax.pinn._geometry.shape import Shape
from acr_optax.pinn._geometry.union import Union

_BOUNDARY_POINTS = 4096  # shared evenly among the walls
_LEAST_WALL_POINTS = 64  # however many walls there are
_LEAST_UNIT_SHARE = 0.5  # below it, most of a batch from the unit cube would be wasted


class UnitMap(NamedTuple):
    """A domain as the image of the unit cube, for samplers that choose their own density there.

    `place` takes rows of `rank` uniform numbers to uniform points, and says which are inside.
    """

    rank: int
    place: Callable[[jax.Array], tuple[jax.Array, jax.Array]]

    def lattice(self, key: jax.Array, count: int) -> jax.Array:
        shift = jax.random.bits(key, (self.rank,), jnp.uint32)
        return jnp.stack(shifted_lattice(shift, count), axis=1)


def unit_map(domain: Domain, coordinates: Sequence[str]) -> UnitMap | None:
    """`None` for finite sets and boundaries, and where most of the cube would be cut away."""
    acceptance = domain._shape.acceptance
    if domain.size or domain.has_normals or (acceptance and acceptance.share < _LEAST_UNIT_SHARE):
        return None

    def place(unit: jax.Array) -> tuple[jax.Array, jax.Array]:
        points, _, kept = domain._shape.place(list(unit.T))
        if acceptance and kept is not None:
            # A residual may be undefined in a hole, so a point inside stands in.
            points = {n: jnp.where(kept, points[n], acceptance.witness.points[n]) for n in points}
        is_inside = jnp.full(len(unit), True if kept is None else kept)
        return stacked(points, coordinates, len(unit), jnp), is_inside

    return UnitMap(domain._shape.rank, place)


def is_extruded(domain: Domain) -> bool:
    """Whether it is a range of `t`, or one `t`, times a set in space. False if unsure or no `t`."""
    return TIME in domain.coordinates and domain._shape.extruded()


def spatial(domain: Domain) -> list[str]:
    """The coordinates other than time and parameters."""
    return [name for name in domain.coordinates if name not in (TIME, *domain._shape.parameters)]


def holds_exactly(domain: Domain, points: np.ndarray, coordinates: Sequence[str]) -> np.ndarray:
    """`contains` without its margin for float32, on points whose columns are `coordinates`."""
    columns = dict(zip(coordinates, points.T, strict=True))
    return np.asarray(domain._shape.closure_holds(columns, DOUBLE))


def holds_behind(domain: Domain, points: Columns, normals: Columns) -> np.ndarray:
    """Whether a domain holds the points just behind some on a boundary, to the last digits."""
    steps = domain._shape.steps(normals, 10 * DOUBLE)  # farther than a closure reaches
    behind = {name: points[name] - step * normals[name] for name, step in steps.items()}
    return domain._shape.closure_holds({**points, **behind}, DOUBLE)


def host_sample(
    domain: Domain, count: int, coordinates: Sequence[str] = ()
) -> tuple[np.ndarray, np.ndarray | None]:
    """From 1 to `count` uniform points and their normals, in float64, the same on each call.

    The columns are in the order of `coordinates`, or else in the domain's.
    """
    shape = domain._shape
    names = coordinates or domain.coordinates
    if isinstance(shape, PointSet):
        size = min(count, shape.length)
        draw = shape.rows.take(np.sort(golden_walk(size, shape.length)))
    else:
        size = math.ceil(count / shape.acceptance.share) if shape.acceptance else count
        draw = shape.on_lattice(size)
    if shape.acceptance and not np.any(draw.kept):
        draw = shape.acceptance.witness._replace(kept=np.arange(size) == 0)
    rows = np.arange(size) if draw.kept is None else np.flatnonzero(draw.kept)
    rows = rows[np.linspace(0, rows.size, min(count, rows.size), endpoint=False, dtype=int)]
    normals = stacked(draw.normals, without_time(names), size)[rows] if shape.has_normals else None
    return stacked(draw.points, names, size)[rows], normals


def wall_samples(domain: Domain, coordinates: Sequence[str]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Points and outward normals on each wall, so that a tiny hole gets as many as a long side.

    Both have a column for each coordinate. The list is empty if no boundary is known.
    """
    try:
        walls = _walls(domain.boundary._shape)
    except ValueError:
        return []
    samples = []
    for wall in walls:
        count = wall.size or max(_BOUNDARY_POINTS // len(walls), _LEAST_WALL_POINTS)
        points, normals, kept = wall.rows if isinstance(wall, PointSet) else wall.on_lattice(count)
        rows = slice(None) if kept is None else kept
        both = points, {**normals, TIME: 0}
        samples.append(tuple(stacked(columns, coordinates, count)[rows] for columns in both))
    return [(points, normals) for points, normals in samples if len(points)]


def _walls(shape: Shape) -> list[Shape]:
    match shape:
        case Union():
            return [wall for part in shape.operands for wall in _walls(part)]
        case Boundary():
            return [Boundary(wall, shape.solid) for wall in _walls(shape.envelope)]
        case Product() if shape.left.has_normals:
            return [Product(wall, shape.right) for wall in _walls(shape.left)]
        case Product():
            return [Product(shape.left, wall) for wall in _walls(shape.right)]
    return [shape]
