"""What a file of a mesh holds, with its cells of every kind cut into simplices."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

MAX_CELLS = 10_000_000

_SIMPLICES = {"vertex": 1, "line": 2, "triangle": 3, "tetra": 4}
# Each face lists its corners in order round it.
_FACES = {
    "hexahedron": [
        (0, 1, 2, 3), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7),
    ],
    "wedge": [(0, 1, 2), (3, 4, 5), (0, 1, 4, 3), (1, 2, 5, 4), (2, 0, 3, 5)],
    "pyramid": [(0, 1, 2, 3), (0, 1, 4), (1, 2, 4), (2, 3, 4), (3, 0, 4)],
}  # fmt: skip


class Drawing(NamedTuple):
    """Points in three coordinates, and simplices as rows of indices into them.

    Attributes:
        cells: Those of the highest dimension in the file.
        groups: The cells of each named part.
        is_stl: If so, it is never flat, and a repeated wall lies between two bodies.
    """

    points: np.ndarray
    cells: np.ndarray
    groups: Mapping[str, np.ndarray]
    is_stl: bool = False


@contextlib.contextmanager
def explained(kind: str) -> Iterator[None]:
    """The libraries fail on a damaged file with errors of every type."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"It is cut short, damaged, or not {kind} ({error!r}).") from None


def highest(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """The cells of the highest dimension among some blocks."""
    blocks = [block for block in blocks if len(block)]
    if not blocks:
        raise ValueError("It has no cells. Mesh the geometry before saving it.")
    corners = max(block.shape[1] for block in blocks)
    cells = np.vstack([block for block in blocks if block.shape[1] == corners])
    if len(cells) > MAX_CELLS:
        raise ValueError(f"It has {len(cells):,} cells, and the limit is {MAX_CELLS:,}.")
    return cells


def simplices_of(kind: str, cells: np.ndarray) -> np.ndarray:
    """Cuts cells of one of meshio's kinds. Those of a higher order count by their corners."""
    linear, cells = kind.rstrip("0123456789"), cells.astype(np.int64)
    if linear in _SIMPLICES:
        return cells[:, : _SIMPLICES[linear]]
    if linear == "quad":
        return _fan(cells[:, :4])
    if linear not in _FACES:
        raise ValueError(f"It has cells of the kind {kind!r}. Save it in triangles or tetrahedra.")
    # Cones from the lowest node, over faces cut from their own, fit those of the neighbours.
    apex, cones = cells[:, : np.max(sum(_FACES[linear], ())) + 1].min(axis=1), []
    for face in _FACES[linear]:
        bases = _fan(cells[:, face])
        cone = np.column_stack([bases, np.resize(apex, len(bases))])
        cones.append(cone[cone[:, 0] != cone[:, -1]])
    return np.vstack(cones)


def _fan(polygons: np.ndarray) -> np.ndarray:
    """Triangles that spread from each polygon's lowest node."""
    count = polygons.shape[1]
    turn = (polygons.argmin(axis=1)[:, None] + np.arange(count)) % count
    polygons = np.take_along_axis(polygons, turn, axis=1)
    return np.vstack([polygons[:, [0, i, i + 1]] for i in range(1, count - 1)])
