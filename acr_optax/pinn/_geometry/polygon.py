"""Simple polygons, as triangles, and their edges."""

from collections.abc import Sequence

import numpy as np

from acr_optax.pinn._geometry.columns import (
    DOUBLE,
    TIME,
    Array,
    Draw,
    namespace,
    normal_without,
    pick,
)
from acr_optax.pinn._geometry.shape import Shape, digest_of
from acr_optax.pinn._geometry.simplices import Simplices


class Edges(Simplices):
    """Some edges of a polygon. They run anticlockwise."""

    flatness = DOUBLE

    def __repr__(self) -> str:
        return f"Edges({_described(self)})"

    def place(self, unit: Sequence[Array]) -> Draw:
        """From the start of each edge to its end. One of the coordinates may be time."""
        starts, stops = self.vertices[self.cells.T]
        table = np.column_stack([starts, stops - starts, np.asarray(self.normals)])
        edge, along = pick(self.measures, unit[0])
        x, y, dx, dy, *normal = namespace(edge).asarray(table)[edge].T
        points = self.named([x + along * dx, y + along * dy])
        return Draw(points, normal_without(self.named(normal)))


class Filled(Simplices):
    """The inside of an outline."""

    def __init__(self, names: Sequence[str], corners: np.ndarray) -> None:
        import shapely

        outline = shapely.Polygon(corners)
        if not outline.is_valid:
            raise ValueError(
                f"The polygon intersects itself: {shapely.is_valid_reason(outline)}. "
                "List the vertices in order round the outline, and cut holes with `-`."
            )
        edges = np.column_stack([np.arange(len(corners)), np.roll(np.arange(len(corners)), -1)])
        edges = edges if outline.exterior.is_ccw else edges[::-1, ::-1]
        self.skin = self._edges = Edges(names, corners, edges, wound=True)
        triangles = shapely.get_parts(shapely.constrained_delaunay_triangles(outline))
        rings = shapely.get_coordinates(triangles)  # four points each, as the first repeats
        super().__init__(names, rings, np.arange(len(rings)).reshape(-1, 4)[:, 2::-1])

    def __repr__(self) -> str:
        return f"Polygon({_described(self._edges)})"

    def near(self, other: Shape) -> Shape:
        return self

    def walls(self) -> Sequence[Shape]:
        """An edge that lies at one time is a start or an end, and no wall."""
        if TIME not in self.bounds:
            return [self._edges]
        start, stop = self.outline().ends(TIME)
        return [self._edges.like(self._edges.cells[start != stop], wound=True)]


def _described(edges: Edges) -> str:
    digest = digest_of(edges.vertices[edges.cells].astype("<f8"))
    return f"{len(edges.cells)} edges in {', '.join(edges.coordinates)}; {digest}"
