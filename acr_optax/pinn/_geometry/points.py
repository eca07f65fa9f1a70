"""Finite sets. Every domain of dimension 0 is a `PointSet`, however it came about."""

import functools
from collections.abc import Iterable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from acr_optax.pinn._geometry.columns import SINGLE, Array, Bounds, Columns, Draw, all_of, namespace
from acr_optax.pinn._geometry.lattice import golden_walk
from acr_optax.pinn._geometry.shape import Shape, digest_of
from acr_optax.pinn._tables import match_names


class PointSet(Shape):
    """Rows of points, perhaps with normals."""

    def __init__(self, points: Columns, normals: Columns, scales: Mapping[str, float]) -> None:
        self.rows = Draw(dict(points), dict(normals))
        self.length = len(next(iter(points.values())))
        super().__init__(
            dimension=0,
            has_normals=bool(normals),
            size=self.length,
            bounds={n: (float(c.min()), float(c.max())) for n, c in points.items()},
            rank=int(self.length > 1),
            measure=self.length,
            scales={name: scales[name] for name in points},
        )

    def __repr__(self) -> str:
        if self.length == 1:
            return f"Points({', '.join(f'{n}={low!r}' for n, (low, _) in self.bounds.items())})"
        content = np.array([*self.rows.points.values(), *self.rows.normals.values()], "<f8")
        return f"Points({self.length} in {', '.join(self.bounds)}; {digest_of(content)})"

    def matched(self, names: Iterable[str]) -> Shape:
        names = tuple(names)
        found = match_names(names, self.coordinates)
        renamed = {self.coordinates[position]: name for name, position in found.items()}
        if not renamed:
            raise ValueError(
                f"The points have the columns {self.coordinates}, and none of {names}. "
                "Name the columns after the coordinates."
            )
        if all(renamed.get(name) == name for name in self.bounds):
            return self

        def rename(columns: Columns) -> Columns:
            return {renamed[name]: column for name, column in columns.items() if name in renamed}

        return PointSet(rename(self.rows.points), rename(self.rows.normals), rename(self.scales))

    def surfaces(self) -> list:
        return []

    def kept(self, rows: Draw) -> "PointSet | None":
        """The rows that a filter kept, or `None` if there are none."""
        if not np.any(rows.kept):
            return None
        points, normals, _ = rows.take(rows.kept)
        return PointSet(points, normals, self.scales)

    def draw(self, key: jax.Array, count: int) -> Draw:
        if count == self.length:
            return self.rows
        start = jax.random.randint(key, (), 0, self.length)
        return self.rows.take((start + jnp.asarray(golden_walk(count, self.length))) % self.length)

    def place(self, unit: Sequence[Array]) -> Draw:
        index = (unit[0] * self.length).astype(int)
        return self.rows.take(namespace(index).minimum(index, self.length - 1))

    def holds(self, points: Columns, tolerance: float) -> Array:
        queries = self._normalised(points)
        if (xp := namespace(queries)) is np:
            finite = np.nan_to_num(queries, nan=2.0, posinf=2.0, neginf=2.0)  # rows are within 1
            return self._tree.query(finite, p=np.inf)[0] <= tolerance

        def visit(found: Array, row: Array) -> tuple[Array, None]:
            distances = abs(queries - xp.broadcast_to(row, queries.shape))
            return found | (distances <= tolerance).all(-1), None

        rows = jnp.asarray(self._tree.data)
        return jax.lax.scan(visit, xp.zeros(queries.shape[:-1], bool), rows)[0]

    def clip(self, window: Bounds) -> Shape | None:
        points = self.rows.points
        slack = {name: SINGLE * scale for name, scale in self.scales.items()}
        within = all_of(
            (points[name] >= start - slack[name]) & (points[name] <= stop + slack[name])
            for name, (start, stop) in window.items()
        )
        return self.kept(self.rows.where(within))

    def _normalised(self, points: Columns) -> Array:
        columns = [points[name] / scale for name, scale in self.scales.items()]
        return namespace(*columns).stack(columns, axis=-1)

    @functools.cached_property
    def _tree(self) -> "scipy.spatial.KDTree":
        return scipy.spatial.KDTree(self._normalised(self.rows.points))
