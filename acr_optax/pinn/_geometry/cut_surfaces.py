"""Cut surfaces: where a shape may begin or end, so that rules and cells are split there.

A surface extends along every coordinate that it does not name. A spare one only costs points.
A `tangent` one is the silhouette of a curved surface, near which chords shrink like a square root.
"""

import abc
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from acr_optax.pinn._geometry import topology
from acr_optax.pinn._geometry.cells_split import Triangulation, split_by_plane
from acr_optax.pinn._geometry.columns import DOUBLE, Columns, ranges

_HALVINGS = 44  # to 6e-14 of the first bracket
_GRAZING = 1e-9  # of a facet; a line that misses by less crosses it, so none slips between two
_ON_CIRCLE = 1e-6  # a double root, where two ellipses touch, has only half the digits

Crossings: TypeAlias = tuple[np.ndarray, np.ndarray]  # the line of each, and its coordinate


class CutSurface(abc.ABC):
    names: tuple[str, ...]
    tangent: bool = False

    @abc.abstractmethod
    def crossings(self, name: str, known: Columns, low: np.ndarray, high: np.ndarray) -> Crossings:
        """Where lines along `name` cross it. Their other coordinates are `known`."""

    @abc.abstractmethod
    def within(self, box: Columns) -> "CutSurface | None":
        """What of it may pass through a box, which has two ends for each coordinate."""

    def section(self, name: str, value: float) -> list["CutSurface"]:
        """What is left of it where one of its coordinates is fixed."""
        return []

    def silhouette(self, name: str) -> list["CutSurface"]:
        """Its outline, seen along one of its coordinates."""
        return []

    def levels(self, name: str) -> np.ndarray:
        """The values of one of its coordinates at which it runs flat across that."""
        return np.zeros(0)


@dataclasses.dataclass(frozen=True)
class Planes(CutSurface):
    names: tuple[str, ...]
    values: tuple[float, ...]
    tangent: bool = False

    def crossings(self, name: str, known: Columns, low: np.ndarray, high: np.ndarray) -> Crossings:
        values = np.unique(self.values)
        rows, index = ranges(np.searchsorted(values, low), np.searchsorted(values, high))
        return rows, values[index]

    def within(self, box: Columns) -> CutSurface | None:
        low, high = box[self.names[0]]
        values = [value for value in self.values if low <= value <= high]
        return planes(self.names[0], values, self.tangent) if values else None

    def levels(self, name: str) -> np.ndarray:
        return np.array(self.values)


@dataclasses.dataclass(frozen=True, eq=False)
class _Faceted(CutSurface):
    """Segments in a plane or triangles in space, with the axes (corner, facet, coordinate)."""

    names: tuple[str, ...]
    corners: np.ndarray

    def ends(self, name: str) -> np.ndarray:
        return self.corners[..., self.names.index(name)]

    def crossings(self, name: str, known: Columns, low: np.ndarray, high: np.ndarray) -> Crossings:
        across = [other for other in self.names if other != name]
        by_size = np.argsort(known[across[0]])
        lines = known[across[0]][by_size]
        ends = self.ends(across[0])
        facet, index = ranges(
            lines.searchsorted(ends.min(0)), lines.searchsorted(ends.max(0), "right")
        )
        rows = by_size[index]
        shares = _barycentric(
            *(self.ends(other)[:, facet] - known[other][rows] for other in across)
        )
        is_hit = abs(shares.sum(0)) > (1 - _GRAZING) * abs(shares).sum(0)
        shares = shares[:, is_hit]
        heights = self.ends(name)[:, facet[is_hit]]
        return rows[is_hit], heights[0] + (shares * (heights - heights[0])).sum(0) / shares.sum(0)

    def levels(self, name: str) -> np.ndarray:
        heights = self.ends(name)
        return np.unique(heights[0, np.ptp(heights, axis=0) <= DOUBLE * abs(heights).max()])

    def _reaching(self, box: Columns) -> np.ndarray:
        """The corners of the facets whose bounds reach a box."""
        low, high = np.transpose([box[name] for name in self.names])
        return self.corners[
            :, ((self.corners.min(0) <= high) & (low <= self.corners.max(0))).all(1)
        ]


class Segments(_Faceted):
    def within(self, box: Columns) -> CutSurface | None:
        corners = self._reaching(box)
        return Segments(self.names, corners) if corners.size else None

    def section(self, name: str, value: float) -> list[CutSurface]:
        other = _other(self.names, name)
        line = np.array([value])
        return [planes(other, self.crossings(other, {name: line}, line, line)[1])]

    def silhouette(self, name: str) -> list[CutSurface]:
        other = _other(self.names, name)
        return [planes(other, self.ends(other).ravel())]


class Triangles(_Faceted):
    def within(self, box: Columns) -> "Triangles | None":
        """They are cut to the box, and keep their winding."""
        points = self._reaching(box).swapaxes(0, 1).reshape(-1, 3)
        grid = Triangulation.of(points, np.arange(len(points)).reshape(-1, 3))
        low, high = np.transpose([box[name] for name in self.names])
        for normal, level in zip([*-np.eye(3), *np.eye(3)], [*-low, *high], strict=True):
            grid = split_by_plane(grid, normal, level, 0)
            is_inside = grid.points[grid.cells].mean(1) @ normal <= level
            grid = grid._replace(cells=grid.cells[is_inside])
        cells = grid.cells[topology.measures_of(grid.points, grid.cells) > 0]
        return Triangles(self.names, grid.points[cells.T]) if len(cells) else None

    def silhouette(self, name: str) -> list[CutSurface]:
        """Only the flat walls and a box around all, since every crease would cost too many points.

        So a rule has a few digits where the triangles lie askew.
        """
        columns = zip(self.names, self.corners.T, strict=True)
        return [planes(n, [c.min(), c.max(), *self.levels(n)]) for n, c in columns if n != name]


@dataclasses.dataclass(frozen=True)
class Ellipsoid(CutSurface):
    names: tuple[str, ...]
    centre: tuple[float, ...]
    radii: tuple[float, ...]
    tangent: bool = False

    def axis(self, name: str) -> tuple[float, float]:
        return self.centre[self.names.index(name)], self.radii[self.names.index(name)]

    def scaled(self, name: str, values: np.ndarray | float) -> np.ndarray:
        middle, radius = self.axis(name)
        return (np.asarray(values) - middle) / radius

    def half_chord_squared(self, name: str, known: Columns) -> np.ndarray | int:
        """The squared half chord along `name`, in radii. It is negative if the line misses."""
        return 1 - sum(self.scaled(n, known[n]) ** 2 for n in self.names if n != name)

    def crossings(self, name: str, known: Columns, low: np.ndarray, high: np.ndarray) -> Crossings:
        squares = np.broadcast_to(self.half_chord_squared(name, known), low.shape)
        rows = np.flatnonzero(squares > 0)
        middle, radius = self.axis(name)
        half = radius * np.sqrt(squares[rows])
        return np.tile(rows, 2), np.concatenate([middle - half, middle + half])

    def within(self, box: Columns) -> CutSurface | None:
        ends = np.array([self.scaled(name, box[name]) for name in self.names])
        nearest = np.clip(0, *ends.T)
        farthest = abs(ends).max(1)
        return self if nearest @ nearest <= 1 <= farthest @ farthest else None

    def section(self, name: str, value: float) -> list[CutSurface]:
        square = 1 - float(self.scaled(name, value)) ** 2
        if abs(square) <= DOUBLE:  # the plane touches it in a point
            return [planes(other, self.axis(other)[:1]) for other in self.names if other != name]
        return self._without(name, square**0.5, self.tangent) if square > 0 else []

    def silhouette(self, name: str) -> list[CutSurface]:
        return self._without(name, 1, tangent=True)

    def _without(self, name: str, factor: float, tangent: bool) -> list[CutSurface]:
        if not (names := tuple(other for other in self.names if other != name)):
            return []
        centre, radii = zip(*map(self.axis, names), strict=True)
        return [Ellipsoid(names, centre, tuple(factor * radius for radius in radii), tangent)]


def planes(name: str, values: Iterable[float], tangent: bool = False) -> Planes:
    return Planes((name,), tuple(sorted(set(map(float, values)))), tangent)


def sliced(surfaces: Iterable[CutSurface], name: str, value: float) -> list[CutSurface]:
    """What is left of them where a coordinate is fixed."""
    return [
        part
        for surface in surfaces
        for part in (surface.section(name, value) if name in surface.names else [surface])
    ]


def projected(surfaces: Sequence[CutSurface], name: str) -> list[CutSurface]:
    """The surfaces of an integral along `name`, as a function of the other coordinates.

    These are silhouettes and intersections. Two curved surfaces are intersected only in a plane: in
    space that leaves a kink, and slower convergence.
    """
    crossed = [surface for surface in surfaces if name in surface.names]
    cuts = {value for surface in crossed if isinstance(surface, Planes) for value in surface.values}
    found = [surface for surface in surfaces if name not in surface.names]
    for surface in crossed:
        found += surface.silhouette(name)
        found += (part for level in sorted(cuts) for part in surface.section(name, level))
    curves = [s for s in crossed if isinstance(s, Segments | Ellipsoid) and len(s.names) == 2]
    for first, second in itertools.combinations(curves, 2):
        if set(first.names) == set(second.names):
            other = _other(first.names, name)
            places = _meetings(first, second, other, name)
            found.append(planes(other, places, first.tangent or second.tangent))
    return list(dict.fromkeys(found))


def changes_along(
    test: Callable[[np.ndarray, np.ndarray], np.ndarray], stops: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Finds by bisection where `test(lines, values)` changes. `stops` has a row for each line.

    Returns:
        The answers at the stops, and the line and the value of each change, in order.
    """
    count, width = stops.shape
    answers = test(np.repeat(np.arange(count), width), stops.ravel()).reshape(stops.shape)
    lines, stop = np.nonzero(answers[:, 1:] != answers[:, :-1])
    before = stops[lines, stop]
    after = stops[lines, stop + 1]
    for _ in range(_HALVINGS if len(lines) else 0):
        middle = (before + after) / 2
        is_unchanged = test(lines, middle) == answers[lines, stop]
        before = np.where(is_unchanged, middle, before)
        after = np.where(is_unchanged, after, middle)
    return answers, lines, before


def _meetings(
    first: Segments | Ellipsoid, second: Segments | Ellipsoid, x: str, y: str
) -> np.ndarray:
    """The `x` of the points that two plane curves share."""
    match first, second:
        case Segments(), Segments():
            import shapely

            lines = (np.stack([c.ends(x).T, c.ends(y).T], axis=-1) for c in (first, second))
            ours, theirs = map(shapely.multilinestrings, lines)
            return shapely.get_coordinates(shapely.intersection(ours, theirs))[:, 0]
        case Segments(), Ellipsoid():
            start, stop = np.stack([second.scaled(n, first.ends(n)) for n in (x, y)], axis=1)
            step = stop - start
            squared = (step**2).sum(0)
            nearest = -(start * step).sum(0) / squared
            clearance = 1 - ((start + nearest * step) ** 2).sum(0)
            along = nearest + np.outer([-1, 1], np.sqrt(clearance.clip(0) / squared))
            x0, x1 = first.ends(x)
            return (x0[None] + along * (x1 - x0))[(clearance > -DOUBLE) & (abs(along - 0.5) <= 0.5)]
        case Ellipsoid(), Ellipsoid():
            # On the first, with z = exp(i angle), the second's equation is a quartic in z.
            x0, width = first.axis(x)
            y0, height = first.axis(y)
            a = width / second.axis(x)[1] / 2
            b = height / second.axis(y)[1] / 2
            across = np.array([a, second.scaled(x, x0), a])
            up = np.array([-1j * b, second.scaled(y, y0), 1j * b])
            z = np.roots(np.convolve(across, across) + np.convolve(up, up) - [0, 0, 1, 0, 0])
            return x0 + width * np.cos(np.angle(z[abs(abs(z) - 1) < _ON_CIRCLE]))
    return _meetings(second, first, x, y)


def _barycentric(x: np.ndarray, y: np.ndarray | None = None) -> np.ndarray:
    """The origin's coordinates in each segment or triangle, times its signed size."""
    if y is None:
        return np.stack([x[1], -x[0]])
    return np.roll(x, 1, 0) * np.roll(y, 2, 0) - np.roll(x, 2, 0) * np.roll(y, 1, 0)


def _other(names: Sequence[str], name: str) -> str:
    return names[1 - names.index(name)]
