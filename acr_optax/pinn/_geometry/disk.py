"""Disks and their circles."""

import math
from collections.abc import Mapping, Sequence

from acr_optax.pinn._geometry.base import Domain
from acr_optax.pinn._geometry.columns import (
    Array,
    Columns,
    Draw,
    finite_number,
    namespace,
    spatial_normal,
)


class Round(Domain):
    """What a disk and its circle share."""

    def __init__(self, centre: Mapping[str, float], radius: float, *, filled: bool) -> None:
        self._centre, self._radius = centre, radius
        self._scale = radius + max(map(abs, centre.values()))
        super().__init__(
            dimension=2 if filled else 1,
            has_normals=not filled,
            _bounds={name: (middle - radius, middle + radius) for name, middle in centre.items()},
            _rank=2 if filled else 1,
            _measure=math.pi * radius * (radius if filled else 2),
            _scales=dict.fromkeys(centre, self._scale),
        )

    def __repr__(self) -> str:
        centre = ", ".join(f"{name}={middle!r}" for name, middle in self._centre.items())
        return f"{type(self).__name__}({centre}, radius={self._radius!r})"

    def _direction(self, turns: Array) -> Columns:
        xp, angle = namespace(turns), 2 * math.pi * turns
        return dict(zip(self._centre, (xp.cos(angle), xp.sin(angle)), strict=True))

    def _along(self, direction: Columns, distance: Array) -> Columns:
        return {name: middle + distance * direction[name] for name, middle in self._centre.items()}

    def _beyond(self, points: Columns) -> Array:
        """The signed distance from the circle, relative to the magnitude of the coordinates."""
        offsets = [points[name] - middle for name, middle in self._centre.items()]
        return (namespace(*offsets).hypot(*offsets) - self._radius) / self._scale


class Circle(Round):
    def _place(self, unit: Sequence[Array]) -> Draw:
        direction = self._direction(unit[0])
        return Draw(self._along(direction, self._radius), spatial_normal(direction))

    def _holds(self, points: Columns, tolerance: float) -> Array:
        return abs(self._beyond(points)) <= tolerance


class Disk(Round):
    """A disk in any two coordinates, whose values are its centre.

    Example:
        >>> Disk(x=0, y=0, radius=1).boundary.has_normals
        True
    """

    def __init__(self, /, *, radius: float = 1.0, **centre: float) -> None:
        if len(centre) != 2:
            raise ValueError(
                f"Disk needs a centre in two coordinates, as in Disk(x=0, y=0, radius=1); "
                f"got {tuple(centre)}."
            )
        if finite_number(radius, "radius") <= 0:
            raise ValueError(f"radius must be positive, got {radius!r}.")
        centre = {n: finite_number(value, f"The centre's {n}") for n, value in centre.items()}
        super().__init__(centre, float(radius), filled=True)

    def _place(self, unit: Sequence[Array]) -> Draw:
        distance = self._radius * namespace(*unit).sqrt(unit[0])
        return Draw(self._along(self._direction(unit[1]), distance), {})

    def _holds(self, points: Columns, tolerance: float) -> Array:
        return self._beyond(points) <= tolerance

    def _rim(self) -> Domain:
        return Circle(self._centre, self._radius, filled=False)
