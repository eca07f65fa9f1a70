"""Products: `a * b`."""

from collections.abc import Iterable, Sequence

import numpy as np

from acr_optax.pinn._geometry.base import Domain
from acr_optax.pinn._geometry.columns import Array, Bounds, Columns, Draw
from acr_optax.pinn._geometry.points import Table
from acr_optax.pinn._geometry.union import join
from acr_optax.pinn._tables import MAX_ROWS


class Product(Domain):
    """Every point of one domain paired with every point of another."""

    def __init__(self, left: Domain, right: Domain) -> None:
        self._left, self._right = left, right
        super().__init__(
            dimension=left.dimension + right.dimension,
            periodic=left.periodic + right.periodic,
            has_normals=left.has_normals != right.has_normals,  # two rims meet in a corner
            _bounds={**left._bounds, **right._bounds},
            _rank=left._rank + right._rank,
            _measure=left._measure * right._measure,
            _scales={**left._scales, **right._scales},
            _cut_axes=left._cut_axes + right._cut_axes,
        )

    def __repr__(self) -> str:
        return f"({self._left!r} * {self._right!r})"

    def matched(self, names: Iterable[str]) -> Domain:
        names = tuple(names)
        # A column `T` is not the time if the other factor already is.
        left = self._left.matched(n for n in names if n not in self._right.coordinates)
        right = self._right.matched(n for n in names if n not in left.coordinates)
        return self if (left, right) == (self._left, self._right) else product(left, right)

    def _place(self, unit: Sequence[Array]) -> Draw:
        spent = self._left._rank
        # A single point spends no column, but needs one for its shape.
        left, right = self._left._place(unit), self._right._place(unit[spent:] or unit)
        points, normals = {**left.points, **right.points}, {**left.normals, **right.normals}
        return Draw(points, normals, left.kept).where(right.kept)

    def _holds(self, points: Columns, tolerance: float) -> Array:
        return self._left._holds(points, tolerance) & self._right._holds(points, tolerance)

    def _extruded(self) -> bool:
        return self._left._extruded() and self._right._extruded()

    def _rim(self) -> Domain | None:
        left, right = self._left._rim(), self._right._rim()
        return join([left and product(left, self._right), right and product(self._left, right)])

    def _clip(self, window: Bounds) -> Domain | None:
        def clipped(factor: Domain) -> Domain | None:
            own = {name: ends for name, ends in window.items() if name in factor.coordinates}
            return factor._clip(own) if own else factor

        left, right = clipped(self._left), clipped(self._right)
        return left and right and product(left, right)


def product(left: Domain, right: Domain) -> Domain:
    if shared := [name for name in left.coordinates if name in right.coordinates]:
        raise ValueError(
            f"Cannot multiply {left!r} and {right!r}: both have {shared[0]!r}. "
            "The factors of a product need different coordinates."
        )
    if not (isinstance(left, Table) and isinstance(right, Table)):
        return Product(left, right)
    size = left._length * right._length
    if size > MAX_ROWS:
        raise ValueError(
            f"{left!r} * {right!r} has {size:,} points, and the limit is {MAX_ROWS:,}. "
            "Use a Box for one of the factors."
        )
    outer, inner = np.divmod(np.arange(size), right._length)
    first, second = left._take(outer), right._take(inner)
    normals = {**first.normals, **second.normals} if left.has_normals != right.has_normals else {}
    return Table({**first.points, **second.points}, normals, {**left._scales, **right._scales})
