"""Unions: `a | b`."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from acr_optax.pinn._geometry.base import SURVEY_POINTS, Domain, distinct, widest_scales
from acr_optax.pinn._geometry.columns import (
    DOUBLE,
    TIME,
    Array,
    Bounds,
    Columns,
    Draw,
    any_of,
    namespace,
    tolerance_of,
)
from acr_optax.pinn._geometry.lattice import fixed_lattice
from acr_optax.pinn._geometry.points import Table


class Union(Domain):
    """Parts of one dimension. Where they overlap, a point belongs to the first."""

    def __init__(self, parts: Sequence[Domain], *, overlapping: bool) -> None:
        self._parts = tuple(parts)
        self._overlapping = overlapping
        super().__init__(
            dimension=parts[0].dimension,
            periodic=distinct(part.periodic for part in parts),
            has_normals=all(part.has_normals for part in parts),
            _bounds={
                name: (
                    min(p._bounds[name][0] for p in parts),
                    max(p._bounds[name][1] for p in parts),
                )
                for name in parts[0].coordinates
            },
            _rank=max(part._rank for part in parts),
            _measure=sum(part._measure for part in parts),
            _scales=widest_scales(parts),
            _cut_axes=distinct(part._cut_axes for part in parts),
        )

    def __repr__(self) -> str:
        return f"({' | '.join(map(repr, self._parts))})"

    def matched(self, names: Iterable[str]) -> Domain:
        names = tuple(names)
        parts = tuple(part.matched(names) for part in self._parts)
        return self if parts == self._parts else union(*parts)

    def _place(self, unit: Sequence[Array]) -> Draw:
        # Each part maps every point and `where` chooses, so that XLA fuses it all into one loop.
        xp = namespace(*unit)
        shares = [part._measure / self._measure for part in self._parts]
        starts = [0.0, *itertools.accumulate(shares[:-1])]
        draw, *others = (
            part._place([xp.clip((unit[0] - start) / share, 0, 1), *unit[1:]])
            for part, start, share in zip(self._parts, starts, shares, strict=True)
        )
        later = [unit[0] >= start for start in starts[1:]]
        for chosen, other in zip(later, others, strict=True):
            draw = _choose(chosen, other, draw)
        if not self._overlapping:
            return draw
        taken = any_of(
            after & part._holds(draw.points, tolerance_of(draw.points))
            for part, after in zip(self._parts[:-1], later, strict=True)
        )
        return draw.where(~taken)

    def _holds(self, points: Columns, tolerance: float) -> Array:
        return any_of(part._holds(points, tolerance) for part in self._parts)

    def _extruded(self) -> bool:
        return all(
            p._extruded() and p._bounds.get(TIME) == self._bounds.get(TIME) for p in self._parts
        )

    def _rim(self) -> Domain | None:
        from acr_optax.pinn._geometry.cuts import rim

        return rim(self, [part._rim() for part in self._parts])

    def _clip(self, window: Bounds) -> Domain | None:
        solid = self.dimension == sum(low < high for low, high in self._bounds.values())
        if solid and not self.has_normals and any(low == high for low, high in window.values()):
            # The face of one part may lie inside another, where its normal would be wrong.
            return super()._clip(window)
        return join([part._clip(window) for part in self._parts])


def union(*operands: Domain) -> Domain:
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


def join(pieces: Iterable[Domain | None]) -> Domain | None:
    """Joins the pieces of the highest dimension, beside which the others have no measure."""
    found = [piece for piece in pieces if piece is not None]
    if not found:
        return None
    dimension = max(piece.dimension for piece in found)
    return _joined([piece for piece in found if piece.dimension == dimension])


def _joined(pieces: Sequence[Domain]) -> Domain:
    if len(pieces) == 1:
        return pieces[0]
    if tables := [piece for piece in pieces if isinstance(piece, Table)]:
        return _concatenated(tables)
    parts = [p for piece in pieces for p in (piece._parts if isinstance(piece, Union) else [piece])]
    return Union(parts, overlapping=_overlap(parts))


def _overlap(parts: Sequence[Domain]) -> bool:
    """Whether any parts share more than an edge. If none do, sampling needs no filter."""
    unit = fixed_lattice(SURVEY_POINTS, max(part._rank for part in parts))

    def count_kept(union: Union) -> int:
        kept = union._place(unit).kept
        return SURVEY_POINTS if kept is None else kept.sum()

    return count_kept(Union(parts, overlapping=True)) < count_kept(Union(parts, overlapping=False))


def _concatenated(tables: Sequence[Table]) -> Table:
    fresh = [tables[0]]
    for table in tables[1:]:
        repeated = any_of(earlier._holds(table._rows.points, DOUBLE) for earlier in fresh)
        if rest := table._kept(table._rows.where(~repeated)):
            fresh.append(rest)
    names = tables[0].coordinates
    points = {name: np.concatenate([t._rows.points[name] for t in fresh]) for name in names}
    normals = {
        name: np.concatenate([t._rows.normals.get(name, np.zeros(t._length)) for t in fresh])
        for name in distinct(table._rows.normals for table in fresh)
        if all(table.has_normals for table in fresh)
    }
    return Table(points, normals, widest_scales(tables))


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
