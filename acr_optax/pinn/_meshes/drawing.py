"""What a file of a mesh holds, with its cells of every kind cut into simplices."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from acr_optax.pinn._meshes.curved import Bends

MAX_CELLS = 10_000_000  # more would take gigabytes
UNLISTED = "Some of its cells have nodes that it does not list."

_SIMPLICES = {"vertex": 1, "line": 2, "triangle": 3, "tetra": 4}
# Each face lists its corners in order round it.
_FACES = {
    "hexahedron": [
        (0, 1, 2, 3), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7),
    ],
    "wedge": [(0, 1, 2), (3, 4, 5), (0, 1, 4, 3), (1, 2, 5, 4), (2, 0, 3, 5)],
    "pyramid": [(0, 1, 2, 3), (0, 1, 4), (1, 2, 4), (2, 3, 4), (3, 0, 4)],
}  # fmt: skip
# The ends of the edge that each mid-side node lies on, in VTK's order.
_EDGES = {
    "line": "01",
    "triangle": "01 12 20",
    "quad": "01 12 23 30",
    "tetra": "01 12 20 03 13 23",
    "hexahedron": "01 12 23 30 45 56 67 74 04 15 26 37",
    "wedge": "01 12 20 34 45 53 03 14 25",
    "pyramid": "01 12 23 30 04 14 24 34",
}
_SECOND_ORDER = {
    "line3", "triangle6", "triangle7", "quad8", "quad9", "tetra10",
    "hexahedron20", "hexahedron24", "hexahedron27", "wedge18", "pyramid14",
}  # fmt: skip
_UNSUPPORTED = {
    "parametric nodes": "It has parametric nodes. In Gmsh, save it with Mesh.SaveParametric = 0.",
    "'wedge15'": "It has prisms of 15 nodes. In Gmsh, set Mesh.SecondOrderIncomplete = 0.",
    "'pyramid13'": "It has pyramids of 13 nodes. In Gmsh, set Mesh.SecondOrderIncomplete = 0.",
}


class Drawing(NamedTuple):
    """Points in three coordinates, and simplices as rows of indices into them.

    Attributes:
        cells: Those of the highest dimension in the file.
        groups: The cells of each named part.
        bends: The edges of those simplices that come from cells of second order.
        is_stl: If so, it is never flat, and a repeated wall lies between two bodies.
    """

    points: np.ndarray
    cells: np.ndarray
    groups: Mapping[str, np.ndarray]
    bends: Bends | None = None
    is_stl: bool = False


@contextlib.contextmanager
def explained(kind: str) -> Iterator[None]:
    """The libraries fail on a damaged file with errors of every type."""
    try:
        yield
    except Exception as error:
        causes = (advice for sign, advice in _UNSUPPORTED.items() if sign in repr(error))
        unknown = f"It is cut short, damaged, or not {kind} ({error!r})."
        raise ValueError(next(causes, unknown)) from None


def drawing_of(mesh: Any, groups: Mapping[str, np.ndarray]) -> Drawing:
    """From one of meshio's meshes."""
    cells = highest(simplices_of(block.type, block.data) for block in mesh.cells)
    curved = [block for block in mesh.cells if block.type in _SECOND_ORDER]
    bends = [bend for block in curved for bend in _bends(mesh.points, block.type, block.data)]
    joined = Bends(*map(np.vstack, zip(*bends, strict=True))) if bends else None
    return Drawing(mesh.points, cells, groups, joined)


def highest(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """The cells of the highest dimension among some blocks."""
    blocks = [block for block in blocks if len(block)]
    if not blocks:
        raise ValueError("It has no cells. Mesh the geometry before saving it.")
    corners = max(block.shape[1] for block in blocks)
    cells = np.vstack([block for block in blocks if block.shape[1] == corners])
    check_count(len(cells))
    return cells


def check_count(count: int) -> None:
    if count > MAX_CELLS:
        raise ValueError(f"It gives {count:,} straight cells, and the limit is {MAX_CELLS:,}.")


def simplices_of(kind: str, cells: np.ndarray) -> np.ndarray:
    """Cuts cells of one of meshio's kinds, by their corners."""
    linear = kind.rstrip("0123456789")
    cells = cells.astype(np.int64)
    if kind != linear and kind not in _SECOND_ORDER:
        raise ValueError(f"It has cells of the kind {kind!r}. Save it in first or second order.")
    if linear in _SIMPLICES:
        return cells[:, : _SIMPLICES[linear]]
    if linear == "quad":
        return _fan(cells[:, :4])
    if linear not in _FACES:
        raise ValueError(f"It has cells of the kind {kind!r}. Save it in triangles or tetrahedra.")
    # Each face is cut from its lowest node, so that two neighbours cut it alike. The cell is
    # then the cones over its faces from its own lowest node.
    apex = cells[:, : np.max(sum(_FACES[linear], ())) + 1].min(axis=1)
    cones = []
    for face in _FACES[linear]:
        bases = _fan(cells[:, face])
        cone = np.column_stack([bases, np.resize(apex, len(bases))])
        cones.append(cone[cone[:, 0] != cone[:, -1]])
    return np.vstack(cones)


def _bends(points: np.ndarray, kind: str, cells: np.ndarray) -> Iterator[Bends]:
    """The bulges of the cells' edges, and of each diagonal along which they may be cut."""
    linear = kind.rstrip("0123456789")
    edges = np.array([list(map(int, ends)) for ends in _EDGES[linear].split()])
    cells = cells.astype(np.int64)
    if cells.min(initial=0) < 0 or cells.max(initial=0) >= len(points):
        raise ValueError(UNLISTED)
    middles = cells[:, edges.max() + 1 :][:, : len(edges)]
    bulges = points[middles] - points[cells[:, edges]].astype(float).mean(axis=2)
    yield Bends(cells[:, edges].reshape(-1, 2), bulges.reshape(-1, points.shape[1]))

    def diagonals(ends: Sequence[tuple[int, int]], share: float) -> Iterator[Bends]:
        """The serendipity map moves a centre by a share of the bulges around it."""
        centre = share * bulges[:, np.isin(edges, ends).all(axis=1)].sum(axis=1)
        return (Bends(cells[:, pair], centre) for pair in ends)

    for face in [(0, 1, 2, 3)] if linear == "quad" else _FACES.get(linear, []):
        if len(face) == 4:
            yield from diagonals([(face[0], face[2]), (face[1], face[3])], 1 / 2)
    if linear == "hexahedron":
        yield from diagonals([(0, 6), (1, 7), (2, 4), (3, 5)], 1 / 4)


def _fan(polygons: np.ndarray) -> np.ndarray:
    """Triangles that spread from each polygon's lowest node."""
    count = polygons.shape[1]
    turn = (polygons.argmin(axis=1)[:, None] + np.arange(count)) % count
    polygons = np.take_along_axis(polygons, turn, axis=1)
    return np.vstack([polygons[:, [0, i, i + 1]] for i in range(1, count - 1)])
