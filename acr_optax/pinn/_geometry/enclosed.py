"""Solids that are known by their closed surface alone, as in an STL file."""

from collections.abc import Sequence

import numpy as np

from acr_optax.pinn._geometry import topology
from acr_optax.pinn._geometry.box import box_like
from acr_optax.pinn._geometry.columns import SINGLE, Array, Columns, Draw, pick
from acr_optax.pinn._geometry.facets import unit_normals
from acr_optax.pinn._geometry.shape import Shape
from acr_optax.pinn._geometry.simplices import MeshPart, Simplices

_PROBES = 4096  # walls whose orientation is tested; a body that crosses another has many


class Enclosed(Shape):
    """The inside of closed walls, whatever their winding. A shell in a shell is a cavity."""

    def __init__(self, names: Sequence[str], vertices: np.ndarray, walls: np.ndarray) -> None:
        walls, sheets, loose = topology.wound_alike(walls)
        if len(loose) or not len(walls):
            place = f", one of them near {middle_of(vertices[loose[0]])}" if len(loose) else ""
            raise ValueError(
                f"It has no solid cells, and its surface is open at {len(loose):,} edges{place}. "
                "Close the surface, or draw a flat part in the plane of two axes. Gmsh saves the "
                "cells of a solid only if it is in a physical group, or if there are no groups."
            )
        measures = topology.measures_of(vertices, walls)
        walls, sheets, measures = (array[measures > 0] for array in (walls, sheets, measures))
        unturned = MeshPart(names, vertices, walls)

        # The largest wall of each sheet says which way it faces, and others must agree.
        by_size = np.argsort(-measures)
        largest = by_size[np.unique(sheets[by_size], return_index=True)[1]]
        is_inward, _ = _facing(unturned, walls[largest])
        walls = topology.turned(walls, np.isin(sheets, sheets[largest[is_inward]]))
        self.skin = MeshPart(names, vertices, walls, wound=True)
        self.skin.facets = unturned.facets  # dear to build, and the same in any winding
        if place := misoriented_wall(self.skin):
            raise ValueError(
                f"Its surfaces cross or touch each other near {place}. Merge the bodies into one, "
                "or save each in a file of its own and join them with |."
            )
        self._box = box_like(self.skin.bounds, self.skin)
        super().__init__(
            dimension=len(names),
            bounds=self.skin.bounds,
            rank=len(names),
            measure=self._box.measure,
            scales=self.skin.scales,
        )

    def __repr__(self) -> str:
        return f"(the inside of {self.skin!r})"

    def place(self, unit: Sequence[Array]) -> Draw:
        draw = self._box.place(unit)
        return draw.where(self.skin.encloses(draw.points))

    def holds(self, points: Columns, tolerance: float) -> Array:
        return self.skin.encloses(points) | self.skin.holds(points, tolerance)

    def volume(self) -> float:
        """By the divergence theorem."""
        arms = self.skin.vertices[self.skin.cells[:, 0]] - self.skin.vertices[:1]
        return float(self.skin.measures @ (arms * self.skin.normals).sum(axis=1)) / self.dimension

    def sag(self, name: str) -> float:
        return self.skin.largest_sag

    def walls(self) -> Sequence[Shape]:
        return [self.skin]


def misoriented_wall(surface: Simplices) -> str | None:
    """A place where the normals do not point out of the solid, if one is found."""
    spaced, _ = pick(surface.measures, np.linspace(0, 1, _PROBES, endpoint=False))
    walls = surface.cells[np.unique(spaced)]
    ahead, behind = _facing(surface, walls)
    wrong = walls[ahead | ~behind]
    return middle_of(surface.vertices[wrong[0]]) if len(wrong) else None


def _facing(surface: Simplices, walls: np.ndarray) -> np.ndarray:
    """Whether the solid is just ahead of each wall, and whether it is just behind."""
    corners = surface.vertices[walls.T]
    step = SINGLE * np.ptp(surface.vertices, axis=0).max() * unit_normals(corners)
    probes = corners.mean(axis=0) + np.stack([step, -step])
    return surface.encloses(surface.named(probes.transpose(2, 0, 1)))


def middle_of(corners: np.ndarray) -> str:
    return f"({', '.join(f'{value:.6g}' for value in corners.mean(axis=0))})"
