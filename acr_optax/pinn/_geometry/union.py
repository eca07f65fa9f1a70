"""Unions: `a | b`."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from acr_optax.pinn._geometry.box import Cuboid, place_in_boxes
from acr_optax.pinn._geometry.columns import (
    DOUBLE,
    TIME,
    Array,
    Columns,
    Draw,
    any_of,
    namespace,
    tolerance_of,
)
from acr_optax.pinn._geometry.points import PointSet
from acr_optax.pinn._geometry.shape import Shape, distinct, hull, widest_scales
from acr_optax.pinn._geometry.simplices import MeshPart

_MANY_BOXES = 12  # beyond the faces of a box in six dimensions, a table compiles faster
_MANY_PARTS = 5  # from here on it pays to skip the parts that are far from all points


class Union(Shape):
    """Parts of one dimension. Where they overlap, a point belongs to the first."""

    def __init__(self, parts: Sequence[Shape], *, overlapping: bool) -> None:
        self._overlapping = overlapping
        super().__init__(
            dimension=parts[0].dimension,
            periodic=distinct(part.periodic for part in parts),
            parameters=distinct(part.parameters for part in parts),
            has_normals=all(part.has_normals for part in parts),
            bounds=hull(parts, parts[0].coordinates),
            rank=max(part.rank for part in parts),
            measure=sum(part.measure for part in parts),
            scales=widest_scales(parts),
            cut_axes=distinct(part.cut_axes for part in parts),
            operands=tuple(parts),
        )

    def __repr__(self) -> str:
        return f"({' | '.join(map(repr, self.operands))})"

    def matched(self, names: Iterable[str]) -> Shape:
        names = tuple(names)
        parts = tuple(part.matched(names) for part in self.operands)
        return self if parts == self.operands else union(*parts)

    def place(self, unit: Sequence[Array]) -> Draw:
        boxes = [part for part in self.operands if isinstance(part, Cuboid)]
        if len(boxes) == len(self.operands) > _MANY_BOXES and not self._overlapping:
            return place_in_boxes(boxes, unit)
        # Each part maps every point and `where` chooses, so that XLA fuses it all into one loop.
        xp = namespace(*unit)
        shares = [part.measure / self.measure for part in self.operands]
        starts = [0.0, *itertools.accumulate(shares[:-1])]
        draw, *others = (
            part.place([xp.clip((unit[0] - start) / share, 0, 1), *unit[1:]])
            for part, start, share in zip(self.operands, starts, shares, strict=True)
        )
        later = [unit[0] >= start for start in starts[1:]]
        for chosen, other in zip(later, others, strict=True):
            draw = _choose(chosen, other, draw)
        if not self._overlapping:
            return draw
        taken = any_of(
            after & part.holds(draw.points, tolerance_of(draw.points))
            for part, after in zip(self.operands[:-1], later, strict=True)
        )
        return draw.where(~taken)

    def holds(self, points: Columns, tolerance: float) -> Array:
        parts = self._near(points) if tolerance <= DOUBLE else self.operands
        return any_of(part.holds(points, tolerance) for part in parts)

    def extruded(self) -> bool:
        return all(
            p.extruded() and p.bounds.get(TIME) == self.bounds.get(TIME) for p in self.operands
        )

    def _near(self, points: Columns) -> Sequence[Shape]:
        """The parts near some points, and at least one. A small cell meets few holes of a plate."""
        if len(self.operands) < _MANY_PARTS or namespace(*points.values()) is not np:
            return self.operands
        lows = {n: np.fmin.reduce(c, None, float, initial=np.inf) for n, c in points.items()}
        highs = {n: np.fmax.reduce(c, None, float, initial=-np.inf) for n, c in points.items()}
        return [part for part in self.operands if part.may_meet(lows, highs)] or self.operands[:1]


def union(*operands: Shape) -> Shape:
    """Joins domains that a user gave, after checking that they fit."""
    first = operands[0]
    for other in operands[1:]:
        if other.dimension != first.dimension:
            raise ValueError(
                f"Cannot join {first!r}, of dimension {first.dimension}, and {other!r}, of "
                f"dimension {other.dimension}: one would get no points. Give each its own term."
            )
        # Files of points may differ in case and in their spare columns.
        first = first.matched(other.coordinates)
    parts = [first, *(other.matched(first.coordinates) for other in operands[1:])]
    for other in parts[1:]:
        if set(other.coordinates) != set(first.coordinates):
            raise ValueError(
                f"Cannot join domains with the coordinates {first.coordinates} and "
                f"{other.coordinates}. Add the missing ones with a product: Box(t=(0, 1)) * disk."
            )
    return _joined(parts)


def join(pieces: Iterable[Shape | None]) -> Shape | None:
    """Joins the pieces of the highest dimension, beside which the others have no measure."""
    found = [piece for piece in pieces if piece is not None]
    if not found:
        return None
    dimension = max(piece.dimension for piece in found)
    return _joined([piece for piece in found if piece.dimension == dimension])


def _joined(pieces: Sequence[Shape]) -> Shape:
    if len(pieces) == 1:
        return pieces[0]
    if tables := [piece for piece in pieces if isinstance(piece, PointSet)]:
        return _concatenated(tables)
    meshes = [piece for piece in pieces if isinstance(piece, MeshPart)]
    if len(meshes) == len(pieces) and all(m.vertices is meshes[0].vertices for m in meshes):
        return meshes[0].joined(meshes[1:])
    parts = [part for piece in pieces for part in parts_of(piece)]
    # If no parts share more than an edge, sampling needs no filter.
    filtered = Union(parts, overlapping=True)
    plain = Union(parts, overlapping=False)
    shares = [union.acceptance.share if union.acceptance else 1 for union in (filtered, plain)]
    return filtered if shares[0] < shares[1] else plain


def parts_of(shape: Shape) -> Sequence[Shape]:
    return shape.operands if isinstance(shape, Union) else [shape]


def _concatenated(tables: Sequence[PointSet]) -> PointSet:
    fresh = [tables[0]]
    for table in tables[1:]:
        repeated = any_of(earlier.holds(table.rows.points, DOUBLE) for earlier in fresh)
        if rest := table.kept(table.rows.where(~repeated)):
            fresh.append(rest)
    names = tables[0].coordinates
    points = {name: np.concatenate([t.rows.points[name] for t in fresh]) for name in names}
    normals = {
        name: np.concatenate([t.rows.normals.get(name, np.zeros(t.length)) for t in fresh])
        for name in distinct(table.rows.normals for table in fresh)
        if all(table.has_normals for table in fresh)
    }
    return PointSet(points, normals, widest_scales(tables))


def _choose(condition: Array, chosen: Draw, otherwise: Draw) -> Draw:
    xp = namespace(condition)

    def merge(left: Columns, right: Columns) -> Columns:
        names = distinct([right, left])
        return {n: xp.where(condition, left.get(n, 0.0), right.get(n, 0.0)) for n in names}

    draw = Draw(merge(chosen.points, otherwise.points), merge(chosen.normals, otherwise.normals))
    if chosen.kept is not None:
        draw = draw.where(chosen.kept | ~condition)
    if otherwise.kept is not None:
        draw = draw.where(otherwise.kept | condition)
    return draw
