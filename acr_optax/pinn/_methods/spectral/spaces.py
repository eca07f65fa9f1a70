"""The functions that the fields are made of, and fields as vectors of their coefficients."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from acr_optax.pinn._loss.blocks import Window
from acr_optax.pinn._methods.spectral.bases import Basis, ellipsoid, total_degree
from acr_optax.pinn._methods.spectral.tiling import Cell, Tiles
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.layout import Layout


class Element(NamedTuple):
    """One basis on one box, for the fields that have just some coordinates.

    Attributes:
        key: The same in every space that has such an element.
        fields: Their numbers in the layout.
        start: Its first column. Its columns are in the order (mode, field).
    """

    key: Hashable
    coordinates: tuple[str, ...]
    piece: int
    fields: list[int]
    frame: np.ndarray
    basis: Basis
    start: int

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + len(self.basis) * len(self.fields))

    def tensor(self, vector: np.ndarray) -> np.ndarray:
        """Its coefficients, by (degree along each coordinate, field, any column of `vector`)."""
        shape = len(self.basis), len(self.fields), *vector.shape[1:]
        return self.basis.tensor(vector[self.columns].reshape(shape))


@dataclasses.dataclass(frozen=True, eq=False)
class Space:
    """The columns are those of the cells, then of the global modes, and then the unknowns.

    Attributes:
        degrees: Of the global modes, along each coordinate.
        window: The block of time, if the problem is solved block by block.
        cells: If there are any, they carry the fields that have all coordinates, each up to a
            total `degree`.
        open_fields: The numbers of those that the readings decide, whose prior is on global modes.
            They keep those beside cells.
    """

    layout: Layout
    degrees: tuple[int, ...]
    window: Window | None = None
    cells: Sequence[Cell] = ()
    degree: int = 0
    open_fields: tuple[int, ...] = ()

    @functools.cached_property
    def cell_fields(self) -> list[int]:
        fields = self._fields_with(self.layout.coordinates) if self.cells else []
        return [field for field in fields if field not in self.open_fields]

    @functools.cached_property
    def elements(self) -> list[Element]:
        layout = self.layout
        found: list[Element] = []

        def add(*attributes: Any) -> None:
            found.append(Element._make([*attributes, found[-1].columns.stop if found else 0]))

        for cell in self.cells:
            basis = total_degree(len(layout.bounds), self.degree)
            add(cell.key, layout.coordinates, cell.piece, self.cell_fields, cell.frame, basis)
        for names in dict.fromkeys(layout.fields.values()):
            fields = [field for field in self._fields_with(names) if field not in self.cell_fields]
            for piece, name in enumerate(layout.materials.of_field(names) if fields else ()):
                inner = layout.materials[name].bounds if name else layout.bounds
                inner = {n: inner[n] for n in names if inner[n] != layout.bounds[n]}
                frame = np.transpose([inner.get(n, self.bounds[n]) for n in names])
                periodic = tuple(n in layout.periodic and n not in inner for n in names)
                add((names, piece), names, piece, fields, frame, self.global_basis(names, periodic))
        return found

    def global_basis(self, names: tuple[str, ...], periodic: tuple[bool, ...]) -> Basis:
        degrees = tuple(self.degrees[axis] for axis in self.axes_of(names))
        return ellipsoid(degrees, periodic, names.index(TIME) if self.window else None)

    def axes_of(self, names: Sequence[str]) -> list[int]:
        return [self.layout.coordinates.index(name) for name in names]

    @property
    def global_elements(self) -> list[Element]:
        return self.elements[len(self.cells) :]

    @property
    def first_global(self) -> int:
        """The first column that is no cell's."""
        return len(self.cells) * self.elements[0].columns.stop

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        return {**self.layout.bounds, **({TIME: self.window} if self.window else {})}

    @property
    def share(self) -> float:
        """Of all time."""
        return float(np.ptp(self.window) / np.ptp(self.layout.bounds[TIME])) if self.window else 1.0

    @property
    def unknowns(self) -> slice:
        start = self.elements[-1].columns.stop
        return slice(start, start + len(self.layout.guesses))

    @property
    def size(self) -> int:
        return self.unknowns.stop

    @functools.cached_property
    def tiles(self) -> Tiles:
        return Tiles(self.cells)

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """The number of each column's field, or -1 for an unknown."""
        parts = [np.tile(element.fields, len(element.basis)) for element in self.elements]
        return np.concatenate([*parts, np.full(len(self.layout.guesses), -1)])

    @functools.cached_property
    def smoothness(self) -> np.ndarray:
        """Each column's size in a smooth function of size 1, and 0 for an unknown."""
        parts = [np.repeat(e.basis.smoothness, len(e.fields)) for e in self.elements]
        return np.concatenate([*parts, np.zeros(len(self.layout.guesses))])

    def with_degrees(self, degrees: Any) -> "Space":
        return dataclasses.replace(self, degrees=tuple(np.asarray(degrees, int).tolist()))

    def scaled(self, factors: Any) -> "Space":
        """With about so many times the degrees. They stay even, so that no sine is left single."""
        halves = np.round(np.multiply(self.degrees, factors) / 2)
        return self.with_degrees(2 * np.maximum(halves, 3))

    def coarser(self) -> "Space":
        """By two degrees at least, since a symmetric field has only every other one."""
        degrees = tuple(degree - 2 * max(degree // 20, 1) for degree in self.degrees)
        return dataclasses.replace(self, degrees=degrees, degree=max(self.degree - 2, 0))

    @functools.cached_property
    def is_last(self) -> np.ndarray:
        """Whether the coarser space lacks each column."""
        coarser = self.coarser()
        return Expansion(coarser, np.ones(coarser.size)).on(self).vector == 0

    def zero(self) -> "Expansion":
        """No fields, and the unknowns at their first guesses."""
        vector = np.zeros(self.size)
        vector[self.unknowns] = list(self.layout.guesses.values())
        return Expansion(self, vector)

    def _fields_with(self, names: tuple[str, ...]) -> list[int]:
        return [number for number, has in enumerate(self.layout.fields.values()) if has == names]


class Expansion(NamedTuple):
    """The fields before their transforms, and the unknowns."""

    space: Space
    vector: np.ndarray

    @property
    def unknowns(self) -> np.ndarray:
        return self.vector[self.space.unknowns]

    def on(self, space: Space) -> "Expansion":
        """With the coefficients that both spaces have, and zero for the others."""
        known = {element.key: element for element in self.space.elements}
        vector = np.zeros(space.size)
        vector[space.unknowns] = self.unknowns
        for element in space.elements:
            if old := known.get(element.key):
                tensor = old.tensor(self.vector)[..., np.searchsorted(old.fields, element.fields)]
                vector[element.columns] = element.basis.coefficients(tensor).ravel()
        return Expansion(space, vector)

    def frozen(self, end: int) -> "Expansion":
        """Global modes that stay for all time as they are at their end, or for -1 their start."""
        vector = self.vector.copy()
        for element in self.space.global_elements:
            axis = element.coordinates.index(TIME)
            series = np.moveaxis(element.tensor(vector), axis, 0)
            still = np.expand_dims(np.polynomial.chebyshev.chebval(end, series), axis)
            vector[element.columns] = element.basis.coefficients(still).ravel()
        return Expansion(self.space, vector)
