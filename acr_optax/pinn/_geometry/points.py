"""Finite sets. Every domain of dimension 0 is a `Table`, however it came about."""

import functools
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial import KDTree

from acr_optax.pinn._geometry.base import Domain
from acr_optax.pinn._geometry.columns import (
    SINGLE,
    Array,
    Bounds,
    Columns,
    Draw,
    all_of,
    fold,
    namespace,
)
from acr_optax.pinn._geometry.lattice import golden_stride
from acr_optax.pinn._tables import Source, match_names, read_table


class Table(Domain):
    """Rows of points, perhaps with normals."""

    def __init__(self, points: Columns, normals: Columns, scales: Mapping[str, float]) -> None:
        self._rows = Draw(dict(points), dict(normals))
        self._length = len(next(iter(points.values())))
        super().__init__(
            dimension=0,
            has_normals=bool(normals),
            size=self._length,
            _bounds={n: (float(c.min()), float(c.max())) for n, c in points.items()},
            _rank=int(self._length > 1),
            _measure=self._length,
            _scales={name: scales[name] for name in points},
        )

    def __repr__(self) -> str:
        if self._length == 1:
            return f"Points({', '.join(f'{n}={low!r}' for n, (low, _) in self._bounds.items())})"
        content = np.array([*self._rows.points.values(), *self._rows.normals.values()], "<f8")
        digest = hashlib.sha256(content.tobytes()).hexdigest()[:12]
        return f"Points({self._length} in {', '.join(self._bounds)}; {digest})"

    def matched(self, names: Iterable[str]) -> Domain:
        names = tuple(names)
        found = match_names(names, self.coordinates)
        renamed = {self.coordinates[position]: name for name, position in found.items()}
        if not renamed:
            raise ValueError(
                f"The points have the columns {self.coordinates}, and none of {names}. "
                "Name the columns after the coordinates."
            )
        if all(renamed.get(own) == own for own in self._bounds):
            return self

        def rename(columns: Columns) -> Columns:
            return {renamed[own]: column for own, column in columns.items() if own in renamed}

        return Table(rename(self._rows.points), rename(self._rows.normals), rename(self._scales))

    def _take(self, index: Array) -> Draw:
        xp = namespace(index)
        points, normals = (
            {name: xp.asarray(column)[index] for name, column in columns.items()}
            for columns in (self._rows.points, self._rows.normals)
        )
        return Draw(points, normals)

    def _kept(self, rows: Draw) -> "Table | None":
        """What a filter leaves of this table's rows."""
        if not np.any(rows.kept):
            return None
        whole = Table(rows.points, rows.normals, self._scales)
        points, normals, _ = whole._take(rows.kept)
        return Table(points, normals, self._scales)

    def _draw(self, key: jax.Array, count: int) -> Draw:
        if count == self._length:
            return self._rows
        # A plain stride would fall on one column of a table that came from a grid.
        walk = np.arange(count) * golden_stride(self._length) % self._length
        start = jax.random.randint(key, (), 0, self._length)
        return self._take((start + jnp.asarray(walk)) % self._length)

    def _place(self, unit: Sequence[Array]) -> Draw:
        index = (unit[0] * self._length).astype(int)
        return self._take(namespace(index).minimum(index, self._length - 1))

    def _holds(self, points: Columns, tolerance: float) -> Array:
        xp = namespace(*points.values())
        queries = self._normalised(points)
        if xp is np:
            finite = np.nan_to_num(queries, nan=2.0, posinf=2.0, neginf=2.0)  # rows are within 1
            return self._tree.query(finite, p=np.inf)[0] <= tolerance

        def visit(found: Array, row: Array) -> Array:
            return found | (abs(queries - xp.broadcast_to(row, queries.shape)) <= tolerance).all(-1)

        return fold(visit, xp.zeros(queries.shape[:-1], bool), self._tree.data)

    def _clip(self, window: Bounds) -> Domain | None:
        points = self._rows.points
        slack = {name: SINGLE * scale for name, scale in self._scales.items()}
        within = all_of(
            (points[name] >= start - slack[name]) & (points[name] <= stop + slack[name])
            for name, (start, stop) in window.items()
        )
        return self._kept(self._rows.where(within))

    def _normalised(self, points: Columns) -> Array:
        columns = [points[name] / scale for name, scale in self._scales.items()]
        return namespace(*columns).stack(columns, axis=-1)

    @functools.cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._normalised(self._rows.points))


class Points(Table):
    """A finite set, such as the nodes of a mesh or the places of sensors.

    Args:
        source: A CSV, `.npz` or `.mat` file, or a mapping of arrays. Or pass arrays by name.
        coordinates: The columns to take, in order. By default, all that hold numbers.
        decimal: The decimal mark of a text file, where the file leaves it ambiguous.

    Example:
        >>> Points(x=[0.1, 0.5, 0.9], y=0).size
        3
    """

    def __init__(
        self,
        source: Source | None = None,
        /,
        *,
        coordinates: str | Iterable[str] | None = None,
        decimal: str | None = None,
        **arrays: Any,
    ) -> None:
        if (source is None) == (not arrays):
            raise ValueError(
                "Points needs either a file or arrays: Points('mesh.csv') or Points(x=..., y=...)."
            )
        points = read_table(arrays if source is None else source, coordinates, decimal=decimal)
        scales = {name: float(abs(column).max()) or 1.0 for name, column in points.items()}
        super().__init__(points, {}, scales)
