"""The values and derivatives of a space's functions at points."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from acr_optax.pinn._core import deadline
from acr_optax.pinn._loss.forms import ABOVE, BELOW, Site
from acr_optax.pinn._methods.spectral.bases import Modes
from acr_optax.pinn._methods.spectral.spaces import Element, Expansion, Space
from acr_optax.pinn._methods.spectral.tiling import grouped
from acr_optax.pinn._model.derivatives import TIME, Request

_CHUNK = 2048  # points, whose tables fit the processor's cache
_MOST_KEPT = 2**14  # points of one patch whose tables are kept


class Group(NamedTuple):
    """Some rows of a `Sampler` that belong to one patch, and the reads that an element answers."""

    element: int
    rows: np.ndarray
    reads: np.ndarray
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
        fields: For each read, the place of its field among those of an element.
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
        numbers = [list(space.layout.fields).index(read.field) for read in site.reads]
        elements = space.elements[:1] + space.global_elements
        places = {field: place for e in elements for place, field in enumerate(e.fields)}
        self.fields = np.array([places[number] for number in numbers])
        self.derivatives = list(dict.fromkeys(read.axes for read in site.reads))
        self.kinds = np.array([self.derivatives.index(read.axes) for read in site.reads])
        self.groups: list[list[Group]] = [[] for _ in homes]
        self.sizes = np.zeros((len(points), len(site.reads)))
        self._known = np.zeros_like(self.sizes)

        points = points if site.is_own else self._wrapped(points)
        patches = np.zeros(len(points), int) if patches is None else patches
        rows = self._read_earlier(points, earlier if not site.is_own else ())
        for on_cells, reads in grouped(np.array([n in space.cell_fields for n in numbers])):
            if on_cells:
                owners = self._cells_of(points[rows], patches[rows], homes)
            else:
                first = [e.key for e in space.elements].index((site.coordinates, 0))
                owners = first + self._pieces_of(points[rows])
            for label, chosen in grouped(patches[rows] * len(space.elements) + owners):
                patch, element = divmod(label, len(space.elements))
                for start in range(0, len(chosen), _CHUNK):
                    chunk = rows[chosen[start : start + _CHUNK]]
                    self.groups[patch].append(self._group(element, chunk, reads, points[chunk]))
        self._keeps_tables = np.bincount(patches).max() <= _MOST_KEPT

    def reads(self, vector: np.ndarray) -> np.ndarray:
        """By (point, read)."""
        return self._known + self.times(vector[:, None])[..., 0]

    def times(self, steps: np.ndarray) -> np.ndarray:
        """From columns of steps to the changes by (point, read, step)."""
        found = np.zeros((*self.sizes.shape, steps.shape[1]))
        for element, rows, reads, modes in self._all_groups() if steps.size else ():
            coefficients = steps[element.columns].reshape(len(element.basis), -1)
            values = modes.values(coefficients, self.derivatives)
            values = values.reshape(len(rows), len(self.derivatives), len(element.fields), -1)
            found[rows[:, None], reads] = values[:, self.kinds[reads], self.fields[reads]]
        return found

    def add_transposed(self, loads: np.ndarray, total: np.ndarray) -> None:
        """Adds the transpose of `times`, applied to some loads, to a `total`."""
        for element, rows, reads, modes in self._all_groups():
            part = total[element.columns].reshape(len(element.basis), len(element.fields), -1)
            matrices = [modes.matrix(axes).T for axes in self.derivatives]
            for read in reads:
                part[:, self.fields[read]] += matrices[self.kinds[read]] @ loads[rows, read]

    def _all_groups(self) -> Iterator[tuple[Element, np.ndarray, np.ndarray, Modes]]:
        for groups in self.groups:
            for element, rows, reads, modes in groups:
                deadline.check()
                yield self._space.elements[element], rows, reads, modes
                if not self._keeps_tables:
                    modes.forget()

    def _group(self, number: int, rows: np.ndarray, reads: np.ndarray, points: np.ndarray) -> Group:
        space = self._space
        element = space.elements[number]
        points = points[:, space.axes_of(element.coordinates)]
        if number >= len(space.cells):  # a high degree grows wildly outside its frame
            points = points.clip(*element.frame)
        elif self._site.piece == BELOW and space.layout.periodic:
            periods = np.ptp(list(space.layout.bounds.values()), axis=1)
            points = points + periods * (points < element.frame[0] - periods / 8)
        modes = element.basis.at(element.frame, points)
        wanted = [self._site.reads[read].axes for read in reads]
        self.sizes[rows[:, None], reads] = [
            element.basis.size_of(axes) * np.prod(modes.stretch[list(axes)]) for axes in wanted
        ]
        return Group(number, rows, reads, modes)

    def _wrapped(self, points: np.ndarray) -> np.ndarray:
        layout = self._space.layout
        low, high = np.transpose(list(layout.bounds.values()))
        wraps = ((points < low) | (points > high)) & np.isin(layout.coordinates, layout.periodic)
        return np.where(wraps, low + (points - low) % (high - low), points)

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

    def _cells_of(
        self, points: np.ndarray, patches: np.ndarray, homes: Sequence[tuple[int, ...]]
    ) -> np.ndarray:
        found = np.array([self._home(cells) for cells in homes])[patches]
        lost = np.flatnonzero(found < 0)
        for piece, rows in grouped(self._pieces_of(points[lost])):
            found[lost[rows]] = self._space.tiles.owners(piece, np.nan_to_num(points[lost[rows]]))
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
        materials = self._space.layout.materials
        site = self._site
        if not len(points) or materials.of_field(site.coordinates) == (None,):
            return np.zeros(len(points), int)
        if site.is_own and site.piece and site.piece in materials:
            return np.full(len(points), list(materials).index(site.piece))
        return materials.owners(points, site.piece)


def values_at(expansion: Expansion, points: np.ndarray, piece: str | None = None) -> np.ndarray:
    """By (point, field)."""
    fields = expansion.space.layout.fields
    values = np.empty((len(points), len(fields)))
    for coordinates in set(fields.values()):
        reads = [Request(name, ()) for name in fields if fields[name] == coordinates]
        sampler = Sampler(expansion.space, Site(coordinates, piece, reads), points)
        values[:, [has == coordinates for has in fields.values()]] = sampler.reads(expansion.vector)
    return values
