"""A domain from a file of a mesh, with its named parts."""

import os

import numpy as np

from acr_optax.pinn._core import checks
from acr_optax.pinn._geometry import topology
from acr_optax.pinn._geometry.columns import SINGLE
from acr_optax.pinn._geometry.domain import Domain
from acr_optax.pinn._geometry.enclosed import Enclosed, middle_of, misoriented_wall
from acr_optax.pinn._geometry.points import PointSet
from acr_optax.pinn._geometry.shape import Shape, thick_enough
from acr_optax.pinn._geometry.simplices import MeshPart, Simplices
from acr_optax.pinn._meshes import Bends, Drawing, check_count, curved, read_mesh


class Mesh(Domain):
    """A solid in `x`, `y` and `z`, or in the two of them that a flat one spans.

    It needs the extra `[mesh]`.

    Args:
        path: A file of Gmsh (`.msh`) or VTK (`.vtu`, `.vtk`), or a closed surface (`.stl`).
        scale: A factor on its coordinates, such as 1e-3 for a drawing in millimetres.
    """

    def __init__(self, path: str | os.PathLike[str], /, *, scale: float = 1.0) -> None:
        checks.positive("scale", scale)
        with checks.existing_file(path) as file:
            names, drawing = _placed(read_mesh(file), scale)
            drawing = _straightened(_tidied(drawing))
            solid, self._surface = _solid(names, drawing)
        self._groups = drawing.groups
        super().__init__(thick_enough(solid))

    @property
    def parts(self) -> tuple[str, ...]:
        """The names that `part` takes."""
        return tuple(self._groups)

    def part(self, name: str) -> Domain:
        """A physical group of Gmsh, or a named solid of an STL file.

        A face has outward normals if all of it lies on the boundary.
        """
        if not self._groups:
            raise ValueError(
                f"The mesh has no part {name!r}, nor any other. Parts are Gmsh's physical groups, "
                "which format 2.2 loses with Mesh.SaveAll. Or pick one with .where() or &."
            )
        if name not in self._groups:
            raise ValueError(f"The mesh has no part {name!r}. Its parts are {self.parts}.")
        cells = self._groups[name]
        surface = self._surface
        if cells.shape[1] == 1:
            points = zip(self.coordinates, surface.vertices[cells[:, 0]].T, strict=True)
            return Domain(PointSet(dict(points), {}, surface.scales))
        cells = cells[topology.measures_of(surface.vertices, cells) > 0]
        if cells.shape[1] == surface.cells.shape[1]:
            outer = surface.cells[topology.find(surface.cells, cells)]
            if len(outer) == len(cells):
                return Domain(surface.like(outer, wound=True))
        return Domain(surface.like(cells))


def _placed(drawing: Drawing, scale: float) -> tuple[tuple[str, ...], Drawing]:
    """The coordinates that it spans, and the drawing in just those."""
    extents = np.ptp(drawing.points[np.unique(drawing.cells)], axis=0)
    flat = np.flatnonzero((extents <= SINGLE * extents.max()) & (not drawing.is_stl))
    axes = np.delete(np.arange(3), flat[-1:])
    bends = drawing.bends and drawing.bends._replace(bulges=scale * drawing.bends.bulges[:, axes])
    names = tuple("xyz"[axis] for axis in axes)
    return names, drawing._replace(points=scale * drawing.points[:, axes], bends=bends)


def _tidied(drawing: Drawing) -> Drawing:
    """The same mesh, however the file numbered and repeated it."""
    is_used = np.zeros(len(drawing.points), bool)
    for cells in (drawing.cells, *drawing.groups.values()):
        is_used[cells] = True
    index = np.zeros(len(is_used), int)
    vertices, index[is_used] = topology.merged(drawing.points[is_used])
    cells = topology.tidied(index[drawing.cells], in_pairs=drawing.is_stl)
    groups = {name: topology.tidied(index[group]) for name, group in drawing.groups.items()}
    if bends := drawing.bends:
        is_listed = is_used[bends.edges].all(axis=1)
        bends = Bends(index[bends.edges[is_listed]], bends.bulges[is_listed])
    return drawing._replace(points=vertices, cells=cells, groups=groups, bends=bends)


def _straightened(drawing: Drawing) -> Drawing:
    """Cuts curved cells into straight ones. All are cut alike, so that they still fit."""
    points, cells, groups, bends, _ = drawing
    if not bends or (parts := curved.parts_per_edge(points, cells, bends)) == 1:
        return drawing
    check_count(len(cells) * parts ** (cells.shape[1] - 1))
    if cells.shape[1] > points.shape[1]:
        bends = curved.unfolded(points, cells, bends, parts)
    blocks = [curved.subdivided(points, part, bends, parts) for part in (cells, *groups.values())]
    starts = np.cumsum([0, *(len(nodes) for nodes, _ in blocks)])
    cells, *named = (part + start for (_, part), start in zip(blocks, starts, strict=False))
    points = np.vstack([nodes for nodes, _ in blocks])
    return _tidied(Drawing(points, cells, dict(zip(groups, named, strict=True))))


def _solid(names: tuple[str, ...], drawing: Drawing) -> tuple[Shape, Simplices]:
    """The solid and its boundary."""
    vertices, cells, *_ = drawing
    if cells.shape[1] == len(names):
        enclosed = Enclosed(names, vertices, cells)
        return enclosed, enclosed.skin
    if cells.shape[1] < len(names):
        raise ValueError(
            "It has only points or lines. Mesh the solid, and in Gmsh put it in a physical group."
        )
    solid = MeshPart(names, vertices, cells)
    if len(flat := cells[solid.measures == 0]):
        place = middle_of(vertices[flat[0]])
        raise ValueError(f"{len(flat):,} of its cells are flat, one near {place}. Mesh it anew.")
    assert solid.skin
    if place := misoriented_wall(solid.skin):
        raise ValueError(
            f"Near {place}, its cells overlap, or touch without sharing their nodes. In Gmsh, "
            "join the parts with BooleanFragments or Coherence before meshing."
        )
    return solid, solid.skin
