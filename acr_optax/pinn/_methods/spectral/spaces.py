"""The functions that the fields are made of, and fields as vectors of their coefficients."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from acr_optax.pinn._core import deadline
from acr_optax.pinn._loss.blocks import Window
from acr_optax.pinn._loss.forms import ABOVE, BELOW, Site
from acr_optax.pinn._methods.spectral.bases import Basis, Modes, ellipsoid, total_degree
from acr_optax.pinn._methods.spectral.tiling import Cell, Tiles, grouped
from acr_optax.pinn._model.derivatives import TIME, Request
from acr_optax.pinn._model.layout import Layout

_CHUNK = 2048  # points, whose tables fit the processor's cache
_MOST_KEPT = 2**14  # points of one patch whose tables are kept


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
        """Its coefficients, with an axis for each coordinate and one for the fields."""
        return self.basis.tensor(vector[self.columns].reshape(len(self.basis), -1))


@dataclasses.dataclass(frozen=True, eq=False)
class Space:
    """The columns are those of the cells, then of the global modes, and then the unknowns.

    Attributes:
        degrees: Of the global modes, along each coordinate.
        window: The block of time, if the problem is solved block by block.
        cells: If there are any, they carry the fields that have all coordinates, each up to a
            total `degree`.
    """

    layout: Layout
    degrees: tuple[int, ...]
    window: Window | None = None
    cells: Sequence[Cell] = ()
    degree: int = 0

    @functools.cached_property
    def elements(self) -> list[Element]:
        layout = self.layout
        found: list[Element] = []

        def add(key: Hashable, names: tuple[str, ...], piece: int, *shape: Any) -> None:
            fields = [number for number, has in enumerate(layout.fields.values()) if has == names]
            start = found[-1].columns.stop if found else 0
            found.append(Element(key, names, piece, fields, *shape, start))  # pyright: ignore

        for cell in self.cells:
            basis = total_degree(len(layout.bounds), self.degree)
            add(cell.key, layout.coordinates, cell.piece, cell.frame, basis)
        for names in dict.fromkeys(layout.fields.values()):
            if self.is_on_cells(names):
                continue
            for piece, name in enumerate(layout.materials.of_field(names)):
                inner = layout.materials[name].bounds if name else layout.bounds
                inner = {n: inner[n] for n in names if inner[n] != layout.bounds[n]}
                frame = np.transpose([inner.get(n, self.bounds[n]) for n in names])
                periodic = tuple(n in layout.periodic and n not in inner for n in names)
                add((names, piece), names, piece, frame, self.global_basis(names, periodic))
        return found

    def global_basis(self, names: tuple[str, ...], periodic: tuple[bool, ...]) -> Basis:
        degrees = tuple(self.degrees[axis] for axis in self.axes_of(names))
        return ellipsoid(degrees, periodic, names.index(TIME) if self.window else None)

    def is_on_cells(self, names: tuple[str, ...]) -> bool:
        return bool(self.cells) and names == self.layout.coordinates

    def axes_of(self, names: Sequence[str]) -> list[int]:
        return [self.layout.coordinates.index(name) for name in names]

    @property
    def global_elements(self) -> list[Element]:
        return self.elements[len(self.cells) :]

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
        return self.with_degrees(
            2 * np.maximum(np.round(np.multiply(self.degrees, factors) / 2), 3)
        )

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
                vector[element.columns] = element.basis.coefficients(
                    old.tensor(self.vector)
                ).ravel()
        return Expansion(space, vector)

    def frozen(self, end: int) -> "Expansion":
        """Global modes that stay for all time as they are at their end, or for -1 their start."""
        vector = self.vector.copy()
        for element in self.space.global_elements:
            axis = element.coordinates.index(TIME)
            still = np.polynomial.chebyshev.chebval(
                end, np.moveaxis(element.tensor(vector), axis, 0)
            )
            vector[element.columns] = element.basis.coefficients(
                np.expand_dims(still, axis)
            ).ravel()
        return Expansion(self.space, vector)

    def at(self, points: np.ndarray, piece: str | None = None) -> np.ndarray:
        """By (point, field)."""
        fields = self.space.layout.fields
        values = np.empty((len(points), len(fields)))
        for names in set(fields.values()):
            is_own = [has == names for has in fields.values()]
            reads = [Request(name, ()) for name in fields if fields[name] == names]
            sample = Sampler(self.space, Site(names, piece, reads), points)
            values[:, is_own] = sample.reads(self.vector)
        return values


class Group(NamedTuple):
    """Some rows of a `Sampler` that belong to one patch and lie in one element."""

    element: int
    rows: np.ndarray
    modes: Modes


class Sampler:
    """The linear map from a space's coefficients to the reads of a site.

    Args:
        points: With all the problem's coordinates.
        patches: The number of each point's patch, and `homes` the cells of each patch. Those
            answer for its own points, which may lie on their faces.
        earlier: The blocks of time before, which answer for their own times.

    Attributes:
        groups: For each patch.
        sizes: By (point, read), for a smooth function of size 1 on the point's element.
    """

    def __init__(
        self,
        space: Space,
        site: Site,
        points: np.ndarray,
        patches: np.ndarray | None = None,
        homes: Sequence[tuple[int, ...]] = ((),),
        earlier: Sequence[Expansion] = (),
    ) -> None:
        self._space = space
        self._site = site
        names = [name for name, has in space.layout.fields.items() if has == site.coordinates]
        self.fields = np.array([names.index(read.field) for read in site.reads])
        self.derivatives = list(dict.fromkeys(read.axes for read in site.reads))
        self.kinds = np.array([self.derivatives.index(read.axes) for read in site.reads])
        self.groups: list[list[Group]] = [[] for _ in homes]
        self.sizes = np.zeros((len(points), len(site.reads)))
        self._known = np.zeros_like(self.sizes)

        points = points if site.is_own else self._wrapped(points)
        patches = np.zeros(len(points), int) if patches is None else patches
        rows = self._read_earlier(points, earlier if not site.is_own else ())
        elements = self._elements_of(points[rows], patches[rows], homes)
        for label, chosen in grouped(patches[rows] * len(space.elements) + elements):
            patch, element = divmod(label, len(space.elements))
            for start in range(0, len(chosen), _CHUNK):
                chunk = rows[chosen[start : start + _CHUNK]]
                self.groups[patch].append(self._group(element, chunk, points[chunk]))
        self._keeps_tables = np.bincount(patches).max() <= _MOST_KEPT

    def reads(self, vector: np.ndarray) -> np.ndarray:
        """By (point, read)."""
        return self._known + self.times(vector[:, None])[..., 0]

    def times(self, steps: np.ndarray) -> np.ndarray:
        """From columns of steps to the changes by (point, read, step)."""
        found = np.zeros((*self.sizes.shape, steps.shape[1]))
        for element, rows, modes in self._all_groups() if steps.size else ():
            coefficients = steps[element.columns].reshape(len(element.basis), -1)
            values = modes.values(coefficients, self.derivatives)
            values = values.reshape(len(rows), len(self.derivatives), len(element.fields), -1)
            found[rows] = values[:, self.kinds, self.fields]
        return found

    def add_transposed(self, loads: np.ndarray, total: np.ndarray) -> None:
        """Adds the transpose of `times`, applied to some loads, to a `total`."""
        for element, rows, modes in self._all_groups():
            part = total[element.columns].reshape(len(element.basis), len(element.fields), -1)
            matrices = [modes.matrix(axes).T for axes in self.derivatives]
            for read, (kind, field) in enumerate(zip(self.kinds, self.fields, strict=True)):
                part[:, field] += matrices[kind] @ loads[rows, read]

    def _all_groups(self) -> Any:
        for groups in self.groups:
            for element, rows, modes in groups:
                deadline.check()
                yield self._space.elements[element], rows, modes
                if not self._keeps_tables:
                    modes.forget()

    def _group(self, number: int, rows: np.ndarray, points: np.ndarray) -> Group:
        space = self._space
        element = space.elements[number]
        points = points[:, space.axes_of(element.coordinates)]
        if number >= len(space.cells):  # a high degree grows wildly outside its frame
            points = points.clip(*element.frame)
        elif self._site.piece == BELOW and space.layout.periodic:
            periods = np.ptp(list(space.layout.bounds.values()), axis=1)
            points = points + periods * (points < element.frame[0] - periods / 8)
        modes = element.basis.at(element.frame, points)
        self.sizes[rows] = [
            element.basis.size_of(read.axes) * np.prod(modes.stretch[list(read.axes)])
            for read in self._site.reads
        ]
        return Group(number, rows, modes)

    def _wrapped(self, points: np.ndarray) -> np.ndarray:
        layout = self._space.layout
        low, high = np.transpose(list(layout.bounds.values()))
        is_outside = np.isin(layout.coordinates, layout.periodic) & (
            (points < low) | (points > high)
        )
        return np.where(is_outside, low + (points - low) % (high - low), points)

    def _read_earlier(self, points: np.ndarray, earlier: Sequence[Expansion]) -> np.ndarray:
        """Gives the rows that are left."""
        if not earlier:
            return np.arange(len(points))
        stops = [block.space.bounds[TIME][1] for block in earlier]
        blocks = np.searchsorted(stops, points[:, self._space.layout.time_axis], side="right")
        for number, rows in grouped(blocks):
            if number < len(earlier):
                space, vector = earlier[number]
                self._known[rows] = Sampler(space, self._site, points[rows]).reads(vector)
        return np.flatnonzero(blocks == len(earlier))

    def _elements_of(
        self, points: np.ndarray, patches: np.ndarray, homes: Sequence[tuple[int, ...]]
    ) -> np.ndarray:
        space, site = self._space, self._site
        if not space.is_on_cells(site.coordinates):
            first = [element.coordinates for element in space.elements].index(site.coordinates)
            return first + self._pieces_of(points)
        found = np.array([self._home(cells) for cells in homes])[patches]
        lost = np.flatnonzero(found < 0)
        for piece, rows in grouped(self._pieces_of(points[lost])):
            found[lost[rows]] = space.tiles.owners(piece, np.nan_to_num(points[lost[rows]]))
        return found

    def _home(self, cells: tuple[int, ...]) -> int:
        """Which of a patch's cells the site reads, or -1 if that takes a search."""
        piece = self._site.piece
        if not (cells and self._site.is_own):
            return -1
        if piece in (None, BELOW, ABOVE):
            return cells[-1] if piece == ABOVE else cells[0]
        number = list(self._space.layout.materials).index(piece)
        return next((cell for cell in cells if self._space.cells[cell].piece == number), -1)

    def _pieces_of(self, points: np.ndarray) -> np.ndarray:
        materials, site = self._space.layout.materials, self._site
        if not len(points) or materials.of_field(site.coordinates) == (None,):
            return np.zeros(len(points), int)
        if site.is_own and site.piece and site.piece in materials:
            return np.full(len(points), list(materials).index(site.piece))
        return materials.owners(points, site.piece)
