"""Products: `a * b`."""

from collections.abc import Iterable, Sequence

import numpy as np

from acr_optax.pinn._geometry.columns import Array, Columns, Draw
from acr_optax.pinn._geometry.points import PointSet
from acr_optax.pinn._geometry.shape import Shape, Split
from acr_optax.pinn._tables import MAX_ROWS


class Product(Shape):
    """Every point of one domain paired with every point of another."""

    def __init__(self, left: Shape, right: Shape) -> None:
        self.left = left
        self.right = right
        super().__init__(
            dimension=left.dimension + right.dimension,
            periodic=left.periodic + right.periodic,
            parameters=left.parameters + right.parameters,
            has_normals=left.has_normals != right.has_normals,  # two boundaries meet in a corner
            bounds={**left.bounds, **right.bounds},
            rank=left.rank + right.rank,
            measure=left.measure * right.measure,
            scales={**left.scales, **right.scales},
            cut_axes=left.cut_axes + right.cut_axes,
            operands=(left, right),
        )

    def __repr__(self) -> str:
        return f"({self.left!r} * {self.right!r})"

    def matched(self, names: Iterable[str]) -> Shape:
        names = tuple(names)
        # A column `T` is not the time if the other factor already is.
        left = self.left.matched(n for n in names if n not in self.right.coordinates)
        right = self.right.matched(n for n in names if n not in left.coordinates)
        return self if (left, right) == (self.left, self.right) else product(left, right)

    def place(self, unit: Sequence[Array]) -> Draw:
        left = self.left.place(unit)
        # A single point needs no uniform number, but takes its array's shape from one.
        right = self.right.place(unit[self.left.rank :] or unit)
        return _paired(left, right).where(left.kept).where(right.kept)

    def holds(self, points: Columns, tolerance: float) -> Array:
        return self.left.holds(points, tolerance) & self.right.holds(points, tolerance)

    def split_by(self, other: Shape) -> Split | None:
        """Splits the factor that is a mesh, if the other shape spans the other factor."""
        factors = other.operands if isinstance(other, Product) else [other]
        for mesh, along in [(self.left, self.right), (self.right, self.left)]:
            rest = [factor for factor in factors if repr(factor) != repr(along)]
            if len(rest) == 1 and (split := mesh.split_by(rest[0])):
                inside, outside = (part and self._replacing(mesh, part) for part in split)
                return inside, outside
        return None

    def _replacing(self, factor: Shape, part: Shape) -> Shape:
        return Product(part, self.right) if factor is self.left else Product(self.left, part)

    def extruded(self) -> bool:
        return self.left.extruded() and self.right.extruded()


def product(left: Shape, right: Shape) -> Shape:
    if shared := [name for name in left.coordinates if name in right.coordinates]:
        raise ValueError(
            f"Cannot multiply {left!r} and {right!r}: both have {shared[0]!r}. "
            "The factors of a product need different coordinates."
        )
    if not (isinstance(left, PointSet) and isinstance(right, PointSet)):
        return Product(left, right)
    size = left.length * right.length
    if size > MAX_ROWS:
        raise ValueError(
            f"{left!r} * {right!r} has {size:,} points, and the limit is {MAX_ROWS:,}. "
            "Use a Box for one of the factors."
        )
    outer, inner = np.divmod(np.arange(size), right.length)
    points, normals, _ = _paired(left.rows.take(outer), right.rows.take(inner))
    normals = normals if left.has_normals != right.has_normals else {}
    return PointSet(points, normals, {**left.scales, **right.scales})


def _paired(left: Draw, right: Draw) -> Draw:
    return Draw({**left.points, **right.points}, {**left.normals, **right.normals})
