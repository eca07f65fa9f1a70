"""Which points lie in a hole or a notch of a run's domain, where the fields mean nothing."""

import dataclasses
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from acr_optax.pinn._core import checks
from acr_optax.pinn._geometry import Domain, is_extruded, topology
from acr_optax.pinn._geometry.box import Cuboid
from acr_optax.pinn._geometry.columns import TIME, neighbours
from acr_optax.pinn._geometry.simplices import MeshPart
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._model.materials import SLACK

_CHUNK = 2**15  # points at a time, since each is tested with all its neighbours
_COARSEST_CELL = 1 / 24  # of an axis, for older folders that do not say how their cells cut corners
_SAG_SAFETY = 1.5  # an estimate of the sag may be low by this factor


@dataclasses.dataclass(frozen=True)
class Outline:
    """A domain's test of points, from the domain or from the cells in a run's folder.

    Attributes:
        axes: The coordinates on which the test depends.
        margins: For each coordinate, how far the true boundary may lie from the one that is tested.
    """

    layout: Layout
    contains: Callable[[np.ndarray], np.ndarray]
    axes: tuple[str, ...]
    margins: np.ndarray

    @classmethod
    def of(cls, domain: Domain, layout: Layout) -> "Outline | None":
        """`None` for a box, and for a boundary or points, which have no inside."""
        if isinstance(domain._shape, Cuboid) or not 0 < domain.dimension == len(layout.free):
            return None
        axes = tuple(name for name in layout.free if name != TIME or not is_extruded(domain))
        margins = _SAG_SAFETY * np.array([domain._shape.sag(name) for name in layout.coordinates])
        return cls(layout, domain.contains, axes, margins)

    @classmethod
    def read(cls, file: Path, layout: Layout) -> "Outline | None":
        """From the file of `paraview.stored_cells`."""
        try:
            with file.open("rb") as stream, np.load(stream) as arrays:
                points = arrays["points"]
                corners = arrays["corners"]
                margin = float(arrays.get("corner_loss", _COARSEST_CELL))
        except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error):
            if file.exists() or len(layout.free) > 3:
                checks.warn(
                    f"the folder has no {file.name} that can be read, so points outside the domain "
                    "get numbers too; give the problem, as in pinn.load(out, problem=...)"
                )
            return None
        columns = np.flatnonzero(np.ptp(points, axis=0))
        if not 0 < len(columns) == corners.shape[1] - 1:
            return None
        axes = tuple(layout.coordinates[column] for column in columns)
        low, high = np.array(list(layout.bounds.values())).T

        def scaled(points: np.ndarray) -> np.ndarray:
            return (points[:, columns] - low[columns]) / (high - low)[columns]

        test, sag = _test_of_cells(axes, scaled(points), corners)
        margins = max(_SAG_SAFETY * sag, margin) * (high - low)
        return cls(layout, lambda points: test(scaled(points)), axes, margins)

    def excludes(self, points: np.ndarray) -> np.ndarray:
        """Which points are within the bounds, but clear of the domain and of its boundary."""
        names = np.array(self.layout.coordinates)
        low, high = np.array(list(self.layout.bounds.values())).T
        is_axis = np.isin(names, self.axes)
        points = np.where(is_axis, points, low)
        for axis in np.flatnonzero(np.isin(names, self.layout.periodic) & is_axis):
            points[:, axis] = low[axis] + (points[:, axis] - low[axis]) % (high - low)[axis]
        slack = SLACK * (high - low)
        is_outside = ((low - slack <= points) & (points <= high + slack)).all(axis=1)
        is_outside[is_outside] = ~self._holds(points[is_outside])

        centre = dict.fromkeys(names, np.zeros(()))
        for reach in [slack, slack + self.margins] if self.margins.any() else [slack]:
            steps = dict(zip(names[is_axis], reach[is_axis], strict=True))
            moves = np.column_stack(list(neighbours(centre, steps).values()))[1:]
            held = sum(self._holds(points[is_outside] + move).astype(int) for move in moves)
            # A point with the domain on all sides is in a small hole, and not beside a boundary.
            is_outside[is_outside] = (held == 0) | (held == len(moves))
        return is_outside

    def _holds(self, points: np.ndarray) -> np.ndarray:
        chunks = (points[at : at + _CHUNK] for at in range(0, len(points), _CHUNK))
        return np.concatenate([np.zeros(0, bool), *map(self.contains, chunks)])


def _test_of_cells(
    axes: tuple[str, ...], points: np.ndarray, corners: np.ndarray
) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """Whether solid cells hold a point, and the sag of their boundary."""
    if len(axes) == 1:
        starts, stops = np.sort(np.sort(points[corners, 0], axis=1), axis=0).T
        return lambda at: starts.searchsorted(at[:, 0], "right") > stops.searchsorted(at[:, 0]), 0
    solid = MeshPart(axes, points, corners[topology.measures_of(points, corners) > 0])
    return Domain(solid).contains, solid.sag(axes[0])
