"""Boxes and their faces."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from acr_optax.pinn._geometry.columns import (
    DOUBLE,
    SINGLE,
    TIME,
    Array,
    Bounds,
    Columns,
    Draw,
    namespace,
    pick,
)
from acr_optax.pinn._geometry.points import PointSet
from acr_optax.pinn._geometry.shape import Shape, distinct

_MOST_SLACK = 1e-3  # of a range, so that a short one far from the origin keeps its inside


class Cuboid(Shape):
    """A box in which some coordinates may be fixed, such as a face with its normal."""

    def __init__(
        self,
        bounds: Bounds,
        scales: Mapping[str, float],
        periodic: tuple[str, ...] = (),
        parameters: tuple[str, ...] = (),
        normal: Mapping[str, float] | None = None,
    ) -> None:
        self._free = {name: (low, high) for name, (low, high) in bounds.items() if low < high}
        self.normal = normal or {}
        super().__init__(
            dimension=len(self._free),
            periodic=periodic,
            parameters=parameters,
            has_normals=bool(normal),
            bounds=bounds,
            rank=len(self._free),
            measure=math.prod(high - low for low, high in self._free.values()),
            scales=scales,
        )

    def __repr__(self) -> str:
        parts = [f"{n}={self._free.get(n, low)!r}" for n, (low, _) in self.bounds.items()]
        if self.periodic:
            parts.append(f"periodic={self.periodic!r}")
        if self.parameters:
            parts.append(f"parameters={self.parameters!r}")
        parts += [f"normal={'+' if sign > 0 else '-'}{n}" for n, sign in self.normal.items()]
        return f"Box({', '.join(parts)})"

    def place(self, unit: Sequence[Array]) -> Draw:
        xp = namespace(*unit)
        points = {name: xp.full_like(unit[0], low) for name, (low, _) in self.bounds.items()}
        for fraction, (name, (low, high)) in zip(unit, self._free.items(), strict=False):
            points[name] = xp.minimum(low + (high - low) * fraction, high)
        return Draw(points, self.normal)

    def holds(self, points: Columns, tolerance: float) -> Array:
        return self.may_meet(points, points, tolerance)

    def extruded(self) -> bool:
        return True

    surfaces = Shape.sides

    def walls(self) -> Sequence[Shape]:
        return [
            box_like({**self.bounds, name: (end, end)}, self, {name: sign})
            for name in self.across
            for end, sign in zip(self.bounds[name], (-1.0, 1.0), strict=True)
        ]

    def near(self, other: Shape) -> Shape | None:
        part = self.clip({n: ends for n, ends in other.bounds.items() if n in self.bounds})
        if part is None or part.dimension < self.dimension:
            return None
        widths = {name: high - low for name, (low, high) in part.bounds.items()}
        if any(widths[name] <= DOUBLE * self.scales[name] for name in self._free):
            return None  # they only touch, and the overlap is rounding
        periodic = distinct(shape.periodic_within(part.bounds) for shape in (self, other))
        parameters = distinct([self.parameters, other.parameters])
        return Cuboid(part.bounds, self.scales, periodic, parameters, self.normal)

    def clip(self, window: Bounds) -> Shape | None:
        bounds = dict(self.bounds)
        faces = {}
        for name, (start, stop) in window.items():
            low, high = bounds[name]
            slack = min(SINGLE * self.scales[name], _MOST_SLACK * (high - low) or math.inf)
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
                if sign and name not in (TIME, *self.parameters):
                    faces[name] = sign
        # Where two faces meet, neither normal is the right one.
        normal = self.normal or (faces if len(faces) == 1 else None)
        return box_like(bounds, self, normal)


def place_in_boxes(boxes: Sequence[Cuboid], unit: Sequence[Array]) -> Draw:
    """Looks each point's box up in a table, so that the program does not grow with the boxes."""
    xp = namespace(*unit)
    names = boxes[0].coordinates

    def describe(box: Cuboid, name: str) -> tuple[float, ...]:
        column = list(box._free).index(name) if name in box._free else 0
        return *box.bounds[name], column, box.normal.get(name, 0.0)

    table = np.array([[describe(box, name) for name in names] for box in boxes])
    chosen, first = pick(np.array([box.measure for box in boxes]), unit[0])
    low, high, column, normal = xp.asarray(table)[chosen].T
    fraction = xp.take_along_axis(xp.stack([first, *unit[1:]]), column.astype(int), axis=0)
    points = xp.minimum(low + (high - low) * fraction, high)
    return Draw(dict(zip(names, points, strict=True)), dict(zip(names, normal, strict=True)))


def box_like(
    bounds: Bounds, within: Shape, normal: Mapping[str, float] | None = None, *, wraps: bool = True
) -> Shape:
    """A box in some coordinates of another shape, or one point if all of them are fixed."""
    scales = {name: within.scales[name] for name in bounds}
    if any(low < high for low, high in bounds.values()):
        parameters = tuple(name for name in within.parameters if name in bounds)
        return Cuboid(bounds, scales, within.periodic if wraps else (), parameters, normal)
    points = {name: np.array([low]) for name, (low, _) in bounds.items()}
    return PointSet(
        points, {name: np.array([sign]) for name, sign in (normal or {}).items()}, scales
    )
