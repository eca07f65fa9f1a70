"""Simple polygons and their edges. An edge is a row `(x0, y0, x1, y1)`."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from acr_optax.pinn._geometry.base import Domain
from acr_optax.pinn._geometry.columns import (
    DOUBLE,
    TIME,
    Array,
    Bounds,
    Columns,
    Draw,
    finite_number,
    fold,
    namespace,
    pick,
    spatial_normal,
)

MAX_VERTICES = 5_000  # the test for crossings is quadratic


class Outlined(Domain):
    """What a polygon and its edges share. The edges run anticlockwise."""

    def __init__(
        self, names: Sequence[str], edges: np.ndarray, scale: float, dimension: int, measure: float
    ) -> None:
        self._edges, self._scale = edges, scale
        ends = edges.reshape(-1, 2).T.tolist()
        super().__init__(
            dimension=dimension,
            has_normals=dimension == 1,
            _bounds={name: (min(own), max(own)) for name, own in zip(names, ends, strict=True)},
            _rank=dimension,
            _measure=float(measure),
            _scales=dict.fromkeys(names, scale),
        )

    def __repr__(self) -> str:
        digest = hashlib.sha256(self._edges.astype("<f8").tobytes()).hexdigest()[:12]
        names = ", ".join(self.coordinates)
        return f"{type(self).__name__}({len(self._edges)} edges in {names}; {digest})"

    def _named(self, x: Array, y: Array) -> Columns:
        return dict(zip(self.coordinates, (x, y), strict=True))

    def _on_edges(self, points: Columns, tolerance: float) -> Array:
        x, y = (points[name] for name in self.coordinates)
        xp = namespace(x, y)

        def visit(found: Array, edge: Array) -> Array:
            return found | (_distance(x, y, *edge) <= tolerance * self._scale)

        return fold(visit, xp.zeros_like(x, bool), self._edges)


class Edges(Outlined):
    def __init__(self, names: Sequence[str], edges: np.ndarray, scale: float) -> None:
        self._lengths = np.hypot(*(edges[:, 2:] - edges[:, :2]).T)
        super().__init__(names, edges, scale, 1, self._lengths.sum())

    def _place(self, unit: Sequence[Array]) -> Draw:
        spans = self._edges[:, 2:] - self._edges[:, :2]
        table = np.column_stack([self._edges[:, :2], spans, spans / self._lengths[:, None]])
        (x, y, dx, dy, cosine, sine), along = pick(self._lengths, table, unit[0])
        normal = spatial_normal(self._named(sine, -cosine))
        return Draw(self._named(x + along * dx, y + along * dy), normal)

    def _holds(self, points: Columns, tolerance: float) -> Array:
        return self._on_edges(points, tolerance)

    def _clip(self, window: Bounds) -> Domain | None:
        # Whole edges on the line keep their normals, which a section would lose.
        (name, (low, high)), *others = window.items()
        ends = self._edges[:, self.coordinates.index(name) :: 2]
        on_line = (abs(ends - low) <= DOUBLE * self._scale).all(axis=1)
        if low == high and not others and on_line.any():
            return Edges(self.coordinates, self._edges[on_line], self._scale)
        return super()._clip(window)


class Polygon(Outlined):
    """A polygon in any two coordinates, from its vertices in either winding.

    It may be re-entrant, but must not touch or cross itself.

    Example:
        >>> Polygon(x=[0, 2, 0], y=[0, 0, 1]).bounds["x"]
        (0.0, 2.0)
    """

    def __init__(self, /, **vertices: Any) -> None:
        edges = _checked_edges(vertices)
        self._trapezoids = _trapezoids(edges)
        _, width, _, _, left, right = self._trapezoids.T
        self._areas = width * (left + right) / 2
        super().__init__(tuple(vertices), edges, float(abs(edges).max()), 2, self._areas.sum())

    def _place(self, unit: Sequence[Array]) -> Draw:
        xp = namespace(*unit)
        (x, width, floor, rise, left, right), area = pick(self._areas, self._trapezoids, unit[0])
        # The root of the quadratic for the area so far, in the form that does not cancel.
        height = xp.sqrt((1 - area) * left**2 + area * right**2)
        along = area * (left + right) / xp.where(left + height > 0, left + height, 1)
        return Draw(self._named(x + along * width, floor + along * rise + unit[1] * height), {})

    def _holds(self, points: Columns, tolerance: float) -> Array:
        x, y = (points[name] for name in self.coordinates)
        xp = namespace(x, y)

        def cross(inside: Array, edge: Array) -> Array:
            x0, y0, x1, y1 = edge
            left_of_edge = _turn(x0, y0, x1, y1, x, y) * xp.sign(y1 - y0) > 0
            return inside ^ (((y0 > y) != (y1 > y)) & left_of_edge)

        inside = fold(cross, xp.zeros_like(x, bool), self._edges)
        return inside | self._on_edges(points, tolerance)

    def _rim(self) -> Domain:
        edges = self._edges
        if TIME in self.coordinates:
            start, stop = edges[:, self.coordinates.index(TIME) :: 2].T
            edges = edges[start != stop]
        return Edges(self.coordinates, edges, self._scale)


def _turn(x0: Array, y0: Array, x1: Array, y1: Array, x: Array, y: Array) -> Array:
    """Positive where `(x, y)` is to the left of the edge."""
    return (x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)


def _distance(x: Array, y: Array, x0: Array, y0: Array, x1: Array, y1: Array) -> Array:
    xp, dx, dy = namespace(x, x0), x1 - x0, y1 - y0
    along = xp.clip(((x - x0) * dx + (y - y0) * dy) / (dx**2 + dy**2), 0, 1)
    return xp.sqrt((x - x0 - along * dx) ** 2 + (y - y0 - along * dy) ** 2)


def _trapezoids(edges: np.ndarray) -> np.ndarray:
    """Cuts a polygon upright at every vertex.

    A row is: left side, width, left end and rise of the floor, height at the left and right.
    """
    x0, y0, x1, y1 = edges.T
    rows = []
    for left, right in itertools.pairwise(np.unique(x0)):
        over = (np.minimum(x0, x1) <= left) & (np.maximum(x0, x1) >= right)
        along = (np.array([[left], [right]]) - x0[over]) / (x1 - x0)[over]
        levels = y0[over] + along * (y1 - y0)[over]
        levels = levels[:, np.argsort(levels.sum(axis=0))]
        floors, heights = levels[:, ::2], np.maximum(levels[:, 1::2] - levels[:, ::2], 0)
        columns = np.broadcast_arrays(
            left, right - left, floors[0], floors[1] - floors[0], *heights
        )
        rows.append(np.column_stack(columns)[heights.any(axis=0)])
    return np.concatenate(rows)


def _checked_edges(vertices: Mapping[str, Any]) -> np.ndarray:
    shapes = {name: np.shape(np.asarray(v, dtype=object)) for name, v in vertices.items()}
    if len(shapes) != 2 or len(set(shapes.values())) != 1 or len(min(shapes.values())) != 1:
        raise ValueError(
            "Polygon needs two lists of equal length, as in Polygon(x=[0, 1, 0], y=[0, 0, 1]); "
            f"got the shapes {shapes}."
        )
    (count,) = min(shapes.values())
    if count > MAX_VERTICES:
        raise ValueError(f"Polygon got {count:,} vertices; simplify it to {MAX_VERTICES:,}.")
    corners = np.column_stack(
        [[finite_number(v, f"Each vertex's {name}") for v in own] for name, own in vertices.items()]
    )
    slack = DOUBLE * abs(corners).max(initial=0)
    # A closed outline repeats its first vertex, exactly or as the sine of 2 pi does.
    corners = corners[abs(corners - np.roll(corners, 1, axis=0)).max(axis=1) > slack]
    if len(corners) < 3:
        raise ValueError(f"Polygon needs at least 3 distinct vertices, got {len(corners)}.")
    edges = np.hstack([corners, np.roll(corners, -1, axis=0)])
    _refuse_crossings(edges, slack)
    anticlockwise = _turn(*edges.T, *corners[0]).sum() > 0
    return edges if anticlockwise else edges[::-1, [2, 3, 0, 1]]


def _refuse_crossings(edges: np.ndarray, slack: float) -> None:
    x0, y0, x1, y1 = edges.T
    for index, edge in enumerate(edges):
        a0, b0, a1, b1 = edge
        touching = _distance(x0, y0, *edge) <= slack
        touching[[index, (index + 1) % len(edges)]] = False  # its own two ends
        # Rounding gives the turns of collinear edges any sign, so small ones count as none.
        margin = (slack * np.hypot(a1 - a0, b1 - b0)) ** 2
        straddling = _turn(a0, b0, a1, b1, x0, y0) * _turn(a0, b0, a1, b1, x1, y1) < -margin
        straddled = _turn(x0, y0, x1, y1, a0, b0) * _turn(x0, y0, x1, y1, a1, b1) < -margin
        if (faults := touching | (straddling & straddled)).any():
            first, second = (
                "{} to {}".format(*map(tuple, own.reshape(2, 2).tolist()))
                for own in (edge, edges[faults.argmax()])
            )
            raise ValueError(
                f"The polygon intersects itself: the edge from {first} meets that from {second}. "
                "List the vertices in order round the outline, and cut holes with `-`."
            )
