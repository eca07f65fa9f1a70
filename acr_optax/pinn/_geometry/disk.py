"""Disks and their circles."""

import math
from collections.abc import Mapping, Sequence

from acr_optax.pinn._geometry.columns import Array, Columns, Draw, namespace, spatial_normal
from acr_optax.pinn._geometry.shape import Shape


class Round(Shape):
    """A disk, or its circle."""

    def __init__(self, centre: Mapping[str, float], radius: float, *, filled: bool) -> None:
        self._centre, self._radius = centre, radius
        self._scale = radius + max(map(abs, centre.values()))
        super().__init__(
            dimension=2 if filled else 1,
            has_normals=not filled,
            bounds={name: (middle - radius, middle + radius) for name, middle in centre.items()},
            rank=2 if filled else 1,
            measure=math.pi * radius * (radius if filled else 2),
            scales=dict.fromkeys(centre, self._scale),
        )

    def __repr__(self) -> str:
        centre = ", ".join(f"{name}={middle!r}" for name, middle in self._centre.items())
        return f"{'Circle' if self.has_normals else 'Disk'}({centre}, radius={self._radius!r})"

    def place(self, unit: Sequence[Array]) -> Draw:
        xp, angle = namespace(*unit), 2 * math.pi * unit[self.rank - 1]
        direction = dict(zip(self._centre, (xp.cos(angle), xp.sin(angle)), strict=True))
        distance = self._radius if self.has_normals else self._radius * xp.sqrt(unit[0])
        points = {
            name: middle + distance * direction[name] for name, middle in self._centre.items()
        }
        return Draw(points, spatial_normal(direction) if self.has_normals else {})

    def holds(self, points: Columns, tolerance: float) -> Array:
        offsets = [points[name] - middle for name, middle in self._centre.items()]
        beyond = (namespace(*offsets).hypot(*offsets) - self._radius) / self._scale
        return (abs(beyond) if self.has_normals else beyond) <= tolerance

    def walls(self) -> Sequence[Shape]:
        return () if self.has_normals else [Round(self._centre, self._radius, filled=False)]
