"""Boxes that cover each piece of a domain."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


class Cell(NamedTuple):
    """Boxes have the axes (end, coordinate).

    Attributes:
        piece: The number of its piece of the domain.
        tile: Its box of those that cover the piece.
        frame: A box around what the piece has of the tile. It owns the points in that.
        volume: Of that, as a share of the box around the domain.
        is_cut: Whether the piece fills less than the frame.
    """

    piece: int
    tile: np.ndarray
    frame: np.ndarray
    volume: float
    is_cut: bool

    @property
    def key(self) -> tuple[int, bytes]:
        return self.piece, self.tile.tobytes()

    @property
    def widths(self) -> np.ndarray:
        return self.frame[1] - self.frame[0]


class Tiles:
    """Searches among cells."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self.pieces = np.array([cell.piece for cell in cells])
        self.boxes = np.array([cell.tile for cell in cells])
        self.frames = np.array([cell.frame for cell in cells])
        self._spans = np.ptp(self.boxes, axis=(0, 1))

    def owners(self, piece: int, points: np.ndarray) -> np.ndarray:
        """The cell of a piece that holds each point, or else the nearest."""
        cells = np.flatnonzero(self.pieces == piece)
        found = []
        for chunk in np.array_split(points, len(points) // 512 + 1):
            # Points that come cell by cell have few cells near them.
            margin = np.outer([-1e-6, 1e-6], self._spans)
            near = cells[meet(self.boxes[cells], margin + np.array([chunk.min(0), chunk.max(0)]))]
            near = near if len(near) else cells
            low = self.frames[near, 0]
            high = self.frames[near, 1]
            gaps = np.maximum(low - chunk[:, None], chunk[:, None] - high) / self._spans
            found.append(near[gaps.max(2).argmin(1)])
        return np.concatenate(found)

    def faces(self, cell: int, axis: int, period: np.ndarray | None) -> Iterator[int]:
        """The cells of its piece that lie against its upper face, or across a period from it."""
        tile = self.boxes[cell]
        low = self.boxes[:, 0]
        high = self.boxes[:, 1]
        wall = period[0] if period is not None and tile[1, axis] == period[1] else tile[1, axis]
        overlaps = (low < tile[1]) & (tile[0] < high)
        overlaps[:, axis] = low[:, axis] == wall
        yield from np.flatnonzero(overlaps.all(1) & (self.pieces == self.pieces[cell])).tolist()


def meet(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Whether each one overlaps or touches it."""
    return ((boxes[:, 0] <= box[1]) & (box[0] <= boxes[:, 1])).all(1)


def shared_box(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.array([np.maximum(first[0], second[0]), np.minimum(first[1], second[1])])


def grouped(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each label, and the rows that have it."""
    order = np.argsort(labels, kind="stable")
    values, starts = np.unique(labels[order], return_index=True)
    return zip(values.tolist(), np.split(order, starts[1:]), strict=False)
