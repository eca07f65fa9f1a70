"""Boxes and their faces."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from acr_optax.pinn._geometry.base import Domain
from acr_optax.pinn._geometry.columns import (
    SINGLE,
    TIME,
    Array,
    Bounds,
    Columns,
    Draw,
    all_of,
    finite_number,
    namespace,
)
from acr_optax.pinn._geometry.points import Table
from acr_optax.pinn._geometry.union import Union, join


class Cell(Domain):
    """A box in which some coordinates may be fixed, such as a face with its normal."""

    def __init__(
        self,
        bounds: Bounds,
        scales: Mapping[str, float],
        periodic: tuple[str, ...] = (),
        normal: Mapping[str, float] | None = None,
    ) -> None:
        self._free = {name: (low, high) for name, (low, high) in bounds.items() if low < high}
        self._normal = normal or {}
        super().__init__(
            dimension=len(self._free),
            periodic=periodic,
            has_normals=bool(normal),
            _bounds=bounds,
            _rank=len(self._free),
            _measure=math.prod(high - low for low, high in self._free.values()),
            _scales=scales,
        )

    def __repr__(self) -> str:
        parts = [f"{n}={self._free.get(n, low)!r}" for n, (low, _) in self._bounds.items()]
        if self.periodic:
            parts.append(f"periodic={self.periodic!r}")
        parts += [f"normal={'+' if sign > 0 else '-'}{n}" for n, sign in self._normal.items()]
        return f"Box({', '.join(parts)})"

    def _place(self, unit: Sequence[Array]) -> Draw:
        xp = namespace(*unit)
        points = {name: xp.full_like(unit[0], low) for name, (low, _) in self._bounds.items()}
        for fraction, (name, (low, high)) in zip(unit, self._free.items(), strict=False):
            points[name] = xp.minimum(low + (high - low) * fraction, high)
        return Draw(points, self._normal)

    def _holds(self, points: Columns, tolerance: float) -> Array:
        slack = {name: tolerance * scale for name, scale in self._scales.items()}
        return all_of(
            (points[name] >= low - slack[name]) & (points[name] <= high + slack[name])
            for name, (low, high) in self._bounds.items()
        )

    def _extruded(self) -> bool:
        return True

    def _rim(self) -> Domain | None:
        faces = [
            cell({**self._bounds, name: (end, end)}, self._scales, self.periodic, {name: sign})
            for name, ends in self._free.items()
            if name != TIME and name not in self.periodic
            for end, sign in zip(ends, (-1.0, 1.0), strict=True)
        ]
        return Union(faces, overlapping=False) if faces and self.dimension > 1 else join(faces)

    def _clip(self, window: Bounds) -> Domain | None:
        bounds, faces = dict(self._bounds), {}
        for name, (start, stop) in window.items():
            low, high = bounds[name]
            slack = min(SINGLE * self._scales[name], 1e-3 * (high - low) or math.inf)
            if start < stop and low < high:
                bounds[name] = (max(low, start), min(high, stop))
                if bounds[name][0] >= bounds[name][1]:
                    return None
            elif start > high + slack or stop < low - slack:
                return None
            elif low < high:
                # A value that rounding took just off an end, such as 0.1 + 0.2, is that end.
                sign = float(start >= high - slack) - float(start <= low + slack)
                value = {-1.0: low, 0.0: start, 1.0: high}[sign]
                bounds[name] = (value, value)
                if sign and name != TIME:
                    faces[name] = sign
        # Where two faces meet, neither normal is the right one.
        normal = self._normal or (faces if len(faces) == 1 else None)
        return cell(bounds, self._scales, self.periodic, normal)


def cell(
    bounds: Bounds,
    scales: Mapping[str, float],
    periodic: tuple[str, ...] = (),
    normal: Mapping[str, float] | None = None,
) -> Domain:
    """A `Cell`, or a table of one point if every coordinate is fixed."""
    if any(low < high for low, high in bounds.values()):
        return Cell(bounds, scales, periodic, normal)
    points = {name: np.array([low]) for name, (low, _) in bounds.items()}
    return Table(points, {name: np.array([sign]) for name, sign in (normal or {}).items()}, scales)


class Box(Cell):
    """A range `(low, high)` for each of any number of coordinates.

    Args:
        periodic: The coordinate, or coordinates, whose two ends are the same place.

    Example:
        >>> Box(t=(0, 1), x=(-1, 1)).at(t=0)
        Box(t=0.0, x=(-1.0, 1.0))
    """

    def __init__(self, /, *, periodic: str | Iterable[str] = (), **ranges: Sequence[float]) -> None:
        if not ranges:
            raise ValueError("Box needs at least one range, as in Box(x=(0, 1)).")
        bounds = {name: _checked_range(name, ends) for name, ends in ranges.items()}
        wrapped = (periodic,) if isinstance(periodic, str) else tuple(periodic)
        for name in wrapped:
            if name not in bounds:
                raise ValueError(f"periodic has {name!r}, but the coordinates are {tuple(bounds)}.")
        scales = {name: max(abs(low), abs(high)) for name, (low, high) in bounds.items()}
        super().__init__(bounds, scales, tuple(name for name in bounds if name in wrapped))


def _checked_range(name: str, ends: Any) -> tuple[float, float]:
    if np.shape(np.asarray(ends, dtype=object)) == (2,):
        low, high = (finite_number(end, f"Each end of {name}") for end in ends)
        if low < high:
            return low, high
    raise ValueError(
        f"Box needs {name}=(low, high) with low < high, got {ends!r}. "
        f"To fix a coordinate, use .at({name}=...)."
    )
