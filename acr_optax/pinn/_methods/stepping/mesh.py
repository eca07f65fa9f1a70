"""A tensor grid of cells, and the stencils by which its nodes give derivatives at any point.

Each cell has a node at its centre, and each wall has nodes of its own for its conditions.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from acr_optax.pinn._model.derivatives import TIME, Request
from acr_optax.pinn._model.layout import Layout

GHOSTS = 9  # nodes that repeat beyond each end of a periodic axis
_HERMITE = np.array([[1, 0, 0, 0], [0, 0, 1, 0], [-3, 3, -2, -1], [2, -2, 1, 1]])

Stencil = tuple[np.ndarray, np.ndarray]
"""The numbers of some nodes and their weights, by (point, entry)."""


class Axis:
    """`padded` has the nodes and then the ghosts around them, and `numbers` says which each is."""

    def __init__(self, edges: np.ndarray, is_periodic: bool) -> None:
        self.edges = edges
        self.is_periodic = is_periodic
        self.widths = np.diff(edges)
        self.centres = edges[:-1] + self.widths / 2
        self.nodes = self.centres if is_periodic else np.r_[edges[0], self.centres, edges[-1]]
        ghosts = GHOSTS * is_periodic
        turns, self.numbers = np.divmod(range(-ghosts, len(self.nodes) + ghosts), len(self.nodes))
        self.padded = self.nodes[self.numbers] + turns * np.ptp(edges)
        self.faces = edges[: len(edges) - is_periodic].copy()
        if edges[0] == 0 and not is_periodic:  # on an axis of symmetry, a term may divide by it
            self.faces[0] = 1e-12 * self.widths[0]
        self.gaps = self.between_nodes(1) - self.between_nodes(0)

    def between_nodes(self, share: float) -> np.ndarray:
        """For each face, so far from the node before it to the next. On a wall, the wall."""
        nodes = self.padded[GHOSTS - 1 : -GHOSTS] if self.is_periodic else self.centres
        places = nodes[:-1] + share * np.diff(nodes)
        return places if self.is_periodic else np.r_[self.edges[0], places, self.edges[-1]]

    def polynomial(self, x: np.ndarray, order: int, width: int) -> Stencil:
        """A derivative of the polynomial through the nearest nodes."""
        place = np.interp(x, self.padded, np.arange(len(self.padded)))
        first = np.round(place - (width - 1) / 2).astype(int).clip(0, len(self.padded) - width)
        index = first[:, None] + np.arange(width)
        offsets = self.padded[index] - x[:, None]
        scales = np.ptp(offsets, axis=1, keepdims=True)
        powers = (offsets / scales)[:, None] ** np.arange(width)[:, None]
        weights = np.linalg.inv(powers)[..., order] * math.factorial(order) / scales**order
        return self.numbers[index], weights

    def without_centres(self, width: int) -> Stencil:
        """For each cell, its node's value less that of the polynomial through the others."""
        centres = np.searchsorted(self.padded, self.centres)
        index = (centres - width // 2).clip(0, len(self.padded) - width)[:, None] + np.arange(width)
        nodes = self.padded[index] / self.widths[:, None]
        weights = 1 / (nodes[..., None] - nodes[:, None] + np.eye(width)).prod(2)
        return self.numbers[index], weights / weights[index == centres[:, None]][:, None]

    def spline(self, x: np.ndarray, order: int) -> Stencil:
        """A derivative of the cubic that has the straight line's value and slope on each face.

        At a centre it is the derivative's mean over the cell, or the node's own value.
        """
        cells = (np.searchsorted(self.edges, x) - 1).clip(0, len(self.widths) - 1)
        index = cells[:, None] + np.arange(3) + (GHOSTS - 1) * self.is_periodic
        nodes = self.padded[index]
        widths = self.widths[cells, None]
        slopes = np.diff(np.eye(3), axis=0) / np.diff(nodes)[..., None]
        values = np.eye(3)[1] + slopes * (widths * [-0.5, 0.5])[..., None]
        cubics = _HERMITE @ np.concatenate([values, slopes * widths[..., None]], axis=1)
        shares = (x[:, None] - self.edges[cells, None]) / widths
        derivative = np.polynomial.polynomial.polyder(cubics, order, axis=1)
        weights = np.einsum("pk,pkn->pn", shares ** np.arange(4 - order), derivative)
        means = np.eye(3)[1], *(np.diff(ends, axis=1)[:, 0] / widths for ends in (values, slopes))
        is_centre = (x == self.centres[cells])[:, None]
        return self.numbers[index], np.where(is_centre, means[order], weights / widths**order)


class MeshPatch(NamedTuple):
    """The nodes of the fields that share their coordinates, in one piece.

    Attributes:
        start: Its first entry in the state. Its entries are in the order (node, field).
    """

    coordinates: tuple[str, ...]
    piece: str | None
    fields: list[str]
    axes: dict[str, Axis]
    start: int

    @property
    def entries(self) -> np.ndarray:
        """With an axis for each of its own, and one for the fields."""
        shape = *(len(axis.nodes) for axis in self.axes.values()), len(self.fields)
        return self.start + np.arange(math.prod(shape)).reshape(shape)

    @property
    def cells(self) -> np.ndarray:
        """The entries of the nodes that lie on no wall, by (node, field)."""
        return self.entries.reshape(-1, len(self.fields))[self.walls == 0]

    @property
    def walls(self) -> np.ndarray:
        """For each node, the number of walls that it lies on."""
        ends = [np.isin(axis.nodes, axis.edges[[0, -1]]) for axis in self.axes.values()]
        return np.ravel(sum(np.ix_(*(1 * is_end for is_end in ends))))


@dataclasses.dataclass(frozen=True, eq=False)
class TensorMesh:
    """Control volumes of the second order, or differences of a higher one.

    Attributes:
        edges: Of the cells, along each coordinate but time. They include the ends of the pieces.
        accuracy: The order of its error.
    """

    layout: Layout
    edges: Mapping[str, np.ndarray]
    accuracy: int

    @property
    def is_smooth(self) -> bool:
        return self.accuracy > 2

    @functools.cached_property
    def patches(self) -> list[MeshPatch]:
        layout = self.layout
        found: list[MeshPatch] = []
        for coordinates in dict.fromkeys(layout.fields.values()):
            fields = [name for name, has in layout.fields.items() if has == coordinates]
            for piece in layout.materials.of_field(coordinates):
                bounds = layout.materials[piece].bounds if piece else layout.bounds
                axes = {
                    name: self._axis(name, *bounds[name]) for name in coordinates if name != TIME
                }
                start = found[-1].entries.max() + 1 if found else 0
                found.append(MeshPatch(coordinates, piece, fields, axes, int(start)))
        return found

    @property
    def solids(self) -> list[MeshPatch]:
        """The patches that have all coordinates."""
        return [patch for patch in self.patches if len(patch.axes) == len(self.edges)]

    @functools.cached_property
    def size(self) -> int:
        """Of the state, with one spare entry at its end."""
        return sum(patch.entries.size for patch in self.patches) + 1

    @functools.cached_property
    def is_cell(self) -> np.ndarray:
        """For each entry of the state, whether its node lies on no wall."""
        return np.isin(range(self.size), np.hstack([patch.cells.ravel() for patch in self.patches]))

    @property
    def width(self) -> int:
        """Of the polynomials by which a solution is read."""
        return 4 if self.edges and not self.is_smooth else max(self.accuracy, 6)

    @functools.cached_property
    def shares(self) -> sparse.csr_array:
        """By (field, entry): the weights of each field's mean."""
        shares = np.zeros((len(self.layout.fields), self.size))
        for patch in self.patches:
            widths = [np.gradient(axis.nodes) for axis in patch.axes.values()]
            for field, entries in zip(patch.fields, np.moveaxis(patch.entries, -1, 0), strict=True):
                shares[list(self.layout.fields).index(field), entries] = math.prod(np.ix_(*widths))
        return sparse.csr_array(shares / shares.sum(1, keepdims=True))

    def points(self, places: Mapping[str, Any]) -> np.ndarray:
        """The product of some places along each axis. Other coordinates are at their middle."""
        grids = dict(zip(places, np.meshgrid(*places.values(), indexing="ij"), strict=True))
        columns = [grids.get(name, np.mean(ends)) for name, ends in self.layout.bounds.items()]
        return np.stack(np.broadcast_arrays(*columns), axis=-1).reshape(-1, len(columns))

    def nodes(self, patch: MeshPatch) -> np.ndarray:
        return self.points({name: axis.nodes for name, axis in patch.axes.items()})

    def sample(self, read: Request, points: np.ndarray, width: int = 0) -> sparse.csr_array:
        """From the state to a read without its derivatives in time, by (point, entry).

        Args:
            width: Of the polynomials, in place of the scheme's own stencils.
        """
        parts = [sparse.csr_array((len(points), self.size))]
        for patch, rows in self._owners(read, points):
            index = np.zeros((len(rows), 1), int)
            weights = np.ones((len(rows), 1))
            for name, axis in patch.axes.items():
                x = points[rows, self.layout.coordinates.index(name)]
                order = read.axes.count(patch.coordinates.index(name))
                nodes, factors = self._stencil(axis, x, order, width)
                index = (len(axis.nodes) * index[..., None] + nodes[:, None]).reshape(len(x), -1)
                weights = (weights[..., None] * factors[:, None]).reshape(len(x), -1)
            entries = patch.start + len(patch.fields) * index + patch.fields.index(read.field)
            places = np.repeat(rows, index.shape[1]), entries.ravel()
            parts.append(sparse.csr_array((weights.ravel(), places), parts[0].shape))
        return sum(parts[1:], parts[0])

    def _stencil(self, axis: Axis, x: np.ndarray, order: int, width: int) -> Stencil:
        x, inverse = np.unique(x, return_inverse=True)
        low, high = axis.edges[[0, -1]]
        if axis.is_periodic:
            x = x - (high - low) * np.floor((x - low) / (high - low))
        if width or self.is_smooth:
            centred = self.accuracy - 1 + 2 * max((order + 1) // 2, 1)
            nodes, weights = axis.polynomial(x, order, width or centred)
        else:
            nodes, weights = axis.spline(x, order)
        weights *= abs(weights) > 1e-11 * abs(weights).max(1, keepdims=True)
        # What rounding leaves of their sum would act as a source, of the size of 1 / h^order.
        weights[np.arange(len(x)), abs(weights).argmax(1)] -= weights.sum(1) - (order == 0)
        kept = np.argsort(weights == 0, axis=1)[:, : np.count_nonzero(weights, axis=1).max()]
        nodes, weights = (np.take_along_axis(part, kept, 1) for part in (nodes, weights))
        return nodes[inverse], weights[inverse]

    def _owners(self, read: Request, points: np.ndarray) -> Iterator[tuple[MeshPatch, np.ndarray]]:
        patches: Sequence[MeshPatch] = [
            patch for patch in self.patches if read.field in patch.fields
        ]
        owners = np.zeros(len(points), int)
        if len(patches) > 1:
            owners = self.layout.materials.owners(points, read.piece)
        for number in np.unique(owners).tolist():
            yield patches[number], np.flatnonzero(owners == number)

    def _axis(self, name: str, low: float, high: float) -> Axis:
        edges = self.edges[name]
        first, last = (abs(edges - end).argmin() for end in (low, high))
        is_whole = last - first == len(edges) - 1
        return Axis(edges[first : last + 1], is_whole and name in self.layout.periodic)
