"""Sets of segments, triangles or tetrahedra, and the parts of a mesh that are such sets."""

import functools
from collections.abc import Sequence
from typing import Self

import numpy as np

from acr_optax.pinn._geometry import topology
from acr_optax.pinn._geometry.columns import SINGLE, Array, Bounds, Columns, Draw, namespace, pick
from acr_optax.pinn._geometry.cut_surfaces import CutSurface, Segments, Triangles
from acr_optax.pinn._geometry.facets import Facets, unit_normals
from acr_optax.pinn._geometry.shape import Shape, Split, digest_of

_KINDS = {1: "segments", 2: "triangles", 3: "tetrahedra"}
_SHARP = np.radians(50)  # facets that meet at more than this form a corner, and not a curve


class Simplices(Shape):
    """Cells of one dimension, as rows of indices into `vertices`.

    Args:
        wound: Whether the cells are walls, whose winding gives their outward normals.
    """

    flatness = SINGLE  # of the scale; a file may have rounded a flat wall's vertices by this much

    def __init__(
        self, names: Sequence[str], vertices: np.ndarray, cells: np.ndarray, *, wound: bool = False
    ) -> None:
        self.vertices = vertices
        self.cells = cells.astype(np.int32)
        self.measures = topology.measures_of(vertices, cells)
        self.normals = unit_normals(vertices[self.cells.T]) if wound else None
        used = vertices[np.bincount(self.cells.ravel(), minlength=len(vertices)) > 0]
        ends = zip(used.min(axis=0).tolist(), used.max(axis=0).tolist(), strict=True)
        self._scale = float(abs(vertices).max())
        super().__init__(
            dimension=cells.shape[1] - 1,
            has_normals=wound,
            bounds=dict(zip(names, ends, strict=True)),
            rank=cells.shape[1] - 1,
            measure=float(self.measures.sum()),
            scales=dict.fromkeys(names, self._scale),
        )

    def like(self, cells: np.ndarray, *, wound: bool = False) -> Self:
        """Other cells on the same vertices."""
        return type(self)(self.coordinates, self.vertices, cells, wound=wound)

    def place(self, unit: Sequence[Array]) -> Draw:
        xp = namespace(*unit)
        index, remainder = pick(self.measures, unit[0])
        vertices = xp.asarray(self.vertices)
        point, *apexes = (vertices[corner] for corner in xp.asarray(self.cells)[index].T)
        # A simplex is a cone over the one before it.
        for order, share in enumerate((*unit[1 : self.rank], remainder)):
            point = apexes[order] + share[:, None] ** (1 / (order + 1)) * (point - apexes[order])
        normal = () if self.normals is None else xp.asarray(self.normals)[index].T
        return Draw(self.named(point.T), self.named(normal))

    def holds(self, points: Columns, tolerance: float) -> Array:
        if self.skin:
            return self.skin.encloses(points) | self.skin.holds(points, tolerance)
        return self.facets.touch([points[name] for name in self.coordinates], tolerance)

    def encloses(self, points: Columns) -> Array:
        """Whether it surrounds points, as closed walls. A point on a wall may fall either way."""
        return self.facets.enclose([points[name] for name in self.coordinates])

    def walls(self) -> Sequence[Shape]:
        return [self.skin] if self.skin else []

    def surfaces(self) -> list[CutSurface | None]:
        return [self.outline()] if len(self.bounds) == 2 else [None]

    def outline(self) -> Segments | Triangles:
        """Its boundary if it is solid, and else its cells."""
        walls = self.skin or self
        kind = Segments if len(self.bounds) == 2 else Triangles
        return kind(self.coordinates, walls.vertices[walls.cells.T])

    def near(self, other: Shape) -> Shape | None:
        corners = self.vertices[self.cells.T]
        return self.subset(
            other.may_meet(self.named(corners.min(0).T), self.named(corners.max(0).T))
        )

    def on_plane(self, window: Bounds) -> Shape | None:
        """The whole walls in a plane. They keep their normals, which a section would lose."""
        (name, (low, high)), *others = window.items()
        heights = abs(self.vertices[:, self.coordinates.index(name)] - low)
        is_level = (heights <= self.flatness * self._scale)[self.cells].all(axis=1)
        return self.subset(is_level) if low == high and not others else None

    def subset(self, chosen: Array) -> "Simplices | None":
        if not chosen.any():
            return None
        return self if chosen.all() else self.like(self.cells[chosen], wound=self.has_normals)

    @functools.cached_property
    def skin(self) -> "Simplices | None":
        """The boundary, if the cells are solid."""
        if self.dimension < len(self.coordinates):
            return None
        return self.like(topology.skin_of(self.vertices, self.cells), wound=True)

    @functools.cached_property
    def facets(self) -> Facets:
        return Facets(self.vertices, self.cells, self._scale)

    @functools.cached_property
    def largest_sag(self) -> float:
        """The walls' largest sagitta: `length * angle / 8`, for the angle between two facets."""
        assert self.normals is not None
        joints = topology.faces_of(self.cells)
        keys = topology.keys_of(joints)
        order = np.argsort(keys)
        pairs = np.flatnonzero(np.diff(keys[order]) == 0)
        facets = order[[pairs, pairs + 1]] % len(self.cells)
        angles = np.arccos(np.prod(self.normals[facets], axis=0).sum(axis=1).clip(-1, 1))
        lengths = self.measures[facets].min(axis=0)
        if self.dimension == 2:  # twice a triangle's height, since it sags in two directions
            lengths = 4 * lengths / topology.measures_of(self.vertices, joints[order[pairs]])
        return float(np.max(lengths * angles / 8, where=angles < _SHARP, initial=0))

    def named(self, columns: Array) -> Columns:
        return dict(zip(self.coordinates, columns, strict=False))


class MeshPart(Simplices):
    """All parts of a mesh share one array of vertices, so they combine cell by cell."""

    def __repr__(self) -> str:
        kind = f"{len(self.cells)} {'oriented ' * self.has_normals}{_KINDS[self.dimension]}"
        return f"Mesh({kind} in {', '.join(self.coordinates)}; {self._digest})"

    def sag(self, name: str) -> float:
        return self.skin.largest_sag if self.skin else 0

    def split_by(self, other: Shape) -> Split | None:
        if not (isinstance(other, MeshPart) and other.vertices is self.vertices):
            return None
        covering = other.cells
        while covering.shape[1] > self.cells.shape[1]:
            covering = topology.faces_of(covering)
        if covering.shape[1] < self.cells.shape[1]:
            return None
        shared = topology.find(self.cells, covering)
        return self.subset(shared), self.subset(~shared)

    def joined(self, others: Sequence["MeshPart"]) -> "MeshPart":
        """The union with other parts of the mesh. A repeated wall keeps its first normal."""
        cells = np.vstack([part.cells for part in (self, *others)])
        first = np.unique(topology.keys_of(cells), return_index=True)[1]
        return self.like(cells[first], wound=all(part.has_normals for part in (self, *others)))

    @functools.cached_property
    def _digest(self) -> str:
        # In float32, so that the text and the binary form of a file agree. Adding 0 turns -0 to 0.
        return digest_of((self.vertices.astype("<f4") + 0)[self.cells])
