"""A domain from a file of a mesh, with its named parts."""

import os
from pathlib import Path

import numpy as np

from acr_optax.pinn._core import checks
from acr_optax.pinn._geometry import topology
from acr_optax.pinn._geometry.columns import SINGLE
from acr_optax.pinn._geometry.domain import Domain
from acr_optax.pinn._geometry.points import Table
from acr_optax.pinn._geometry.shape import Shape, thick_enough
from acr_optax.pinn._geometry.simplices import Simplices
from acr_optax.pinn._geometry.surfaces import Enclosed, hidden_wall, middle_of
from acr_optax.pinn._meshes import Drawing, read_mesh


class Mesh(Domain):
    """A solid in `x`, `y` and, unless it is flat, `z`. It needs the extra `[mesh]`.

    Args:
        path: A file of Gmsh (`.msh`) or VTK (`.vtu`, `.vtk`), or a closed surface (`.stl`).
        scale: A factor on its coordinates, such as 1e-3 for a drawing in millimetres.
    """

    def __init__(self, path: str | os.PathLike[str], /, *, scale: float = 1.0) -> None:
        checks.positive("scale", scale)
        try:
            drawing = _tidied(read_mesh(Path(path).expanduser()), scale)
            solid, self._surface = _solid(drawing)
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)!r}: {error}") from None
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
        cells, surface = self._groups[name], self._surface
        if cells.shape[1] == 1:
            points = zip(self.coordinates, surface.vertices[cells[:, 0]].T, strict=True)
            return Domain(Table(dict(points), {}, surface.scales))
        cells = cells[topology.measures_of(surface.vertices, cells) > 0]
        if cells.shape[1] == surface.cells.shape[1]:
            outer = surface.cells[topology.find(surface.cells, cells)]
            if len(outer) == len(cells):
                return Domain(surface.like(outer, wound=True))
        return Domain(surface.like(cells))


def _tidied(drawing: Drawing, scale: float) -> Drawing:
    """The same mesh, however the file numbered and repeated it."""
    is_used = np.zeros(len(drawing.points), bool)
    for cells in (drawing.cells, *drawing.groups.values()):
        is_used[cells] = True
    points = scale * drawing.points[is_used]
    if np.ptp(points[:, 2]) <= SINGLE * np.ptp(points, axis=0).max() and not drawing.is_stl:
        points = points[:, :2]
    index = np.zeros(len(is_used), int)
    vertices, index[is_used] = topology.merged(points)
    cells = topology.tidied(index[drawing.cells], in_pairs=drawing.is_stl)
    groups = {name: topology.tidied(index[own]) for name, own in drawing.groups.items()}
    return drawing._replace(points=vertices, cells=cells, groups=groups)


def _solid(drawing: Drawing) -> tuple[Shape, Simplices]:
    """The solid and its rim."""
    vertices, cells = drawing.points, drawing.cells
    names = ("x", "y", "z")[: vertices.shape[1]]
    if cells.shape[1] == len(names):
        enclosed = Enclosed(names, vertices, cells)
        return enclosed, enclosed.surface
    if cells.shape[1] < len(names):
        raise ValueError(
            "It has only points or lines. Mesh the solid, and in Gmsh put it in a physical group."
        )
    solid = Simplices(names, vertices, cells)
    if len(flat := cells[solid.measures == 0]):
        place = middle_of(vertices[flat[0]])
        raise ValueError(f"{len(flat):,} of its cells are flat, one near {place}. Mesh it anew.")
    assert solid.skin
    if place := hidden_wall(solid.skin, solid.skin.facets):
        raise ValueError(
            f"Near {place}, its cells overlap, or touch without sharing their nodes. In Gmsh, "
            "join the parts with BooleanFragments or Coherence before meshing."
        )
    return solid, solid.skin
