"""Simple polygons and their edges. An edge is a row `(x0, y0, x1, y1)`."""

import functools
import hashlib
from collections.abc import Sequence

import numpy as np

from acr_optax.pinn._geometry.columns import (
    DOUBLE,
    TIME,
    Array,
    Bounds,
    Columns,
    Draw,
    namespace,
    pick,
    spatial_normal,
)
from acr_optax.pinn._geometry.facets import Facets
from acr_optax.pinn._geometry.shape import Shape


class Outlined(Shape):
    """What a polygon and its edges share. The edges run anticlockwise."""

    def __init__(
        self, names: Sequence[str], edges: np.ndarray, scale: float, dimension: int, measure: float
    ) -> None:
        self._edges, self._scale = edges, scale
        ends = edges.reshape(-1, 2).T.tolist()
        super().__init__(
            dimension=dimension,
            has_normals=dimension == 1,
            bounds={name: (min(own), max(own)) for name, own in zip(names, ends, strict=True)},
            rank=dimension,
            measure=float(measure),
            scales=dict.fromkeys(names, scale),
        )

    def __repr__(self) -> str:
        digest = hashlib.sha256(self._edges.astype("<f8").tobytes()).hexdigest()[:12]
        kind, names = "Edges" if self.has_normals else "Polygon", ", ".join(self.coordinates)
        return f"{kind}({len(self._edges)} edges in {names}; {digest})"

    def _named(self, x: Array, y: Array) -> Columns:
        return dict(zip(self.coordinates, (x, y), strict=True))

    def _on_edges(self, points: Columns, tolerance: float) -> Array:
        return self._facets.touch([points[name] for name in self.coordinates], tolerance)

    @functools.cached_property
    def _facets(self) -> Facets:
        ends = self._edges.reshape(-1, 2)
        return Facets(ends, np.arange(len(ends)).reshape(-1, 2), self._scale)


class Edges(Outlined):
    def __init__(self, names: Sequence[str], edges: np.ndarray, scale: float) -> None:
        self._lengths = np.hypot(*(edges[:, 2:] - edges[:, :2]).T)
        super().__init__(names, edges, scale, 1, self._lengths.sum())

    def place(self, unit: Sequence[Array]) -> Draw:
        spans = self._edges[:, 2:] - self._edges[:, :2]
        table = np.column_stack([self._edges[:, :2], spans, spans / self._lengths[:, None]])
        edge, along = pick(self._lengths, unit[0])
        x, y, dx, dy, cosine, sine = namespace(edge).asarray(table)[edge].T
        normal = spatial_normal(self._named(sine, -cosine))
        return Draw(self._named(x + along * dx, y + along * dy), normal)

    def holds(self, points: Columns, tolerance: float) -> Array:
        return self._on_edges(points, tolerance)

    def near(self, other: Shape) -> Shape | None:
        corners = self._edges.reshape(-1, 2, 2)
        close = other.may_meet(
            self._named(*corners.min(axis=1).T), self._named(*corners.max(axis=1).T)
        )
        return Edges(self.coordinates, self._edges[close], self._scale) if close.any() else None

    def on_plane(self, window: Bounds) -> Shape | None:
        """The whole edges on a line. They keep their normals, which a section would lose."""
        (name, (low, high)), *others = window.items()
        ends = self._edges[:, self.coordinates.index(name) :: 2]
        on_line = (abs(ends - low) <= DOUBLE * self._scale).all(axis=1)
        if low == high and not others and on_line.any():
            return Edges(self.coordinates, self._edges[on_line], self._scale)
        return None


class Filled(Outlined):
    """The inside of an outline, cut into triangles."""

    def __init__(self, names: Sequence[str], corners: np.ndarray) -> None:
        import shapely

        outline = shapely.Polygon(corners)
        if not outline.is_valid:
            raise ValueError(
                f"The polygon intersects itself: {shapely.is_valid_reason(outline)}. "
                "List the vertices in order round the outline, and cut holes with `-`."
            )
        edges = np.hstack([corners, np.roll(corners, -1, axis=0)])
        if not outline.exterior.is_ccw:
            edges = edges[::-1, [2, 3, 0, 1]]
        triangles = shapely.get_parts(shapely.constrained_delaunay_triangles(outline))
        triangles = triangles[shapely.area(triangles) > 0]
        self._areas = shapely.area(triangles)
        # A row is a corner, the step to the second, and the step from there to the third.
        rings = shapely.get_coordinates(triangles).reshape(-1, 4, 2)
        self._triangles = np.diff(rings[:, :3], axis=1, prepend=0).reshape(-1, 6)
        super().__init__(names, edges, float(abs(edges).max()), 2, self._areas.sum())

    def place(self, unit: Sequence[Array]) -> Draw:
        triangle, area = pick(self._areas, unit[0])
        x, y, out_x, out_y, over_x, over_y = namespace(area).asarray(self._triangles)[triangle].T
        reach, over = namespace(area).sqrt(area), unit[1]
        points = x + reach * (out_x + over * over_x), y + reach * (out_y + over * over_y)
        return Draw(self._named(*points), {})

    def holds(self, points: Columns, tolerance: float) -> Array:
        inside = self._facets.enclose([points[name] for name in self.coordinates])
        return inside | self._on_edges(points, tolerance)

    def walls(self) -> Sequence[Shape]:
        edges = self._edges
        if TIME in self.coordinates:
            start, stop = edges[:, self.coordinates.index(TIME) :: 2].T
            edges = edges[start != stop]
        return [Edges(self.coordinates, edges, self._scale)]
