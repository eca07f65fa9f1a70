"""Sparse least squares by multifrontal QR, for rows that each read one cell or a few.

Rows that read two cells, `|A x + B y|^2`, equal the least of `2 |A x + s|^2 + 2 |B y - s|^2` over a
slack `s`. With the slacks every cell can be eliminated alone, and what remains has the size of the
faces, not of the cells. Neighbours then merge, smallest first, and each merger eliminates the
slacks between them. Nothing forms the normal equations, so no digits are lost to them.
"""

import heapq
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy

_PANEL = 32


class Rows(NamedTuple):
    """Rows of the matrix that read the same cells.

    Attributes:
        blocks: Their columns for each of `cells`.
        tail: Their columns for the parameters that all cells share, and then the right-hand side.
    """

    cells: Sequence[int]
    blocks: Sequence[np.ndarray]
    tail: np.ndarray


class _Side(NamedTuple):
    """One cell's part of some rows, with the signs of the slacks that tie it to the others."""

    block: np.ndarray
    tail: np.ndarray | float
    signs: dict[int, float]


class Factor(NamedTuple):
    """The triangle of the QR, as the rows that each elimination left.

    Attributes:
        cells: For each cell: the columns beyond its own, and its rows.
        mergers: For each merger, and last for the shared parameters: all columns, and the rows.
        shared: The number of shared parameters. The right-hand side is the column after them.
        residual: What the least-squares solution leaves.
    """

    cells: Sequence[tuple[np.ndarray, np.ndarray]]
    mergers: Sequence[tuple[np.ndarray, np.ndarray]]
    shared: int
    residual: float

    def solve(self) -> tuple[np.ndarray, np.ndarray]:
        """The least-squares solution: each cell's parameters, and the shared ones."""
        values = np.zeros((self.mergers[-1][0][-1] + 1, 1))
        values[-1] = -1
        cells, shared = self._back([np.zeros((len(rows), 1)) for _, rows in self.cells], values)
        return cells[..., 0], shared[:, 0]

    def normal_solve(self, cells: np.ndarray, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of the normal matrix times some vectors, which lie along the last axis."""
        values, halfway = np.zeros((self.mergers[-1][0][-1] + 1, cells.shape[-1])), []
        values[-1 - self.shared : -1] = shared
        for (columns, rows), loads in zip(self.cells, cells, strict=True):
            halfway.append(_divided(rows, loads, transposed=True))
            values[columns] -= rows[:, len(rows) :].T @ halfway[-1]
        for columns, rows in self.mergers:
            own, later = np.split(columns, [len(rows)])
            values[own] = _divided(rows, values[own], transposed=True)
            values[later] -= rows[:, len(rows) :].T @ values[own]
        values[-1] = 0
        return self._back(halfway, values)

    def _back(self, cells: Sequence[np.ndarray], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        for columns, rows in reversed(self.mergers):
            own, later = np.split(columns, [len(rows)])
            values[own] = _divided(rows, values[own] - rows[:, len(rows) :] @ values[later])
        found = [
            _divided(rows, own - rows[:, len(rows) :] @ values[columns])
            for (columns, rows), own in zip(self.cells, cells, strict=True)
        ]
        return np.stack(found), values[-1 - self.shared : -1]


def factor(rows: Iterable[Rows], ridges: Sequence[Rows], shared: np.ndarray) -> Factor:
    """The QR of a matrix beside its right-hand side.

    Args:
        rows: The matrix.
        ridges: More rows, one set for each cell. Its block is a vector, which stands for a diagonal.
        shared: The diagonal of more rows, one for each shared parameter.
    """
    count, width = len(ridges), len(shared) + 1
    own, sides, sizes = _with_slacks(rows, count)
    slacks = [{slack for side in of_cell for slack in side.signs} for of_cell in sides]
    mergers, slacks, ranks = _order(slacks, sizes)
    starts = np.zeros(len(sizes), int)
    starts[ranks] = np.cumsum(sizes[ranks]) - sizes[ranks]
    last = sizes.sum() + np.arange(width)

    def columns_of(among: Iterable[int]) -> np.ndarray:
        """In the order of elimination, so that a triangle stays one in a larger front."""
        spans = [starts[slack] + np.arange(sizes[slack]) for slack in among]
        return np.sort(np.concatenate([*spans, last]))

    fronts: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    pivots = []
    for cell, ridge in enumerate(ridges):
        columns = columns_of(slacks[cell])
        front = _front_of_cell(ridge, own[cell], sides[cell], columns, starts)
        size, own[cell], sides[cell] = len(front) - len(columns), [], []
        pivots.append((columns, front[:size].copy("F")))
        fronts[cell] = columns, front[size:, size:].copy("F")
    for number, pair in enumerate(mergers, start=count):
        columns, front = _merged(*(fronts.pop(part) for part in pair))
        size = len(columns) - len(columns_of(slacks[number]))
        pivots.append((columns, front[:size].copy("F")))
        fronts[number] = columns[size:], front[size:, size:].copy("F")

    root = _folded(np.diag([*shared, 0.0]), np.vstack([front for _, front in fronts.values()]))
    residual = abs(float(root[-1, -1]))
    return Factor(pivots[:count], [*pivots[count:], (last, root[:-1])], len(shared), residual)


def _with_slacks(
    rows: Iterable[Rows], count: int
) -> tuple[list[list[np.ndarray]], list[list[_Side]], np.ndarray]:
    """Each cell's own rows, its sides of the others, and each slack's size.

    Rows that read many cells, as an integral does, get a chain of slacks: the running sums.
    """
    own, sides, sizes = [[] for _ in range(count)], [[] for _ in range(count)], []
    for cells, blocks, tail in rows:
        if len(cells) == 1:
            own[cells[0]].append(np.hstack([blocks[0], tail]))
            continue
        first, root = len(sizes), len(cells) ** 0.5
        sizes += [len(tail)] * (len(cells) - 1)
        for slack, (cell, block) in enumerate(zip(cells, blocks, strict=True), start=first):
            signs = {s: sign for s, sign in [(slack - 1, -1), (slack, 1)] if first <= s < len(sizes)}
            sides[cell].append(_Side(root * block, root * tail if slack == first else 0, signs))
    return own, sides, np.array(sizes, int)


def _order(
    slacks: list[set[int]], sizes: np.ndarray
) -> tuple[list[tuple[int, int]], list[set[int]], list[int]]:
    """The mergers, the open slacks of each cell and then of each merger, and the slacks' order."""
    ends: dict[int, set[int]] = {}
    for cell, own in enumerate(slacks):
        for slack in own:
            ends.setdefault(slack, set()).add(cell)

    def offer(a: int, b: int) -> tuple[int, int, int]:
        return sizes[list(slacks[a] ^ slacks[b])].sum() + sizes[list(slacks[a] | slacks[b])].sum(), a, b

    offers = sorted(itertools.starmap(offer, {tuple(sorted(pair)) for pair in ends.values()}))
    mergers, ranks, used = [], [], set()
    while offers:
        _, a, b = heapq.heappop(offers)
        if used & {a, b}:
            continue
        used |= {a, b}
        mergers.append((a, b))
        ranks += sorted(slacks[a] & slacks[b])
        slacks.append(slacks[a] ^ slacks[b])
        merged, neighbours = len(slacks) - 1, set()
        for slack in slacks[merged]:
            neighbours |= ends[slack] - {a, b}
            ends[slack] = ends[slack] - {a, b} | {merged}
        for other in neighbours:
            heapq.heappush(offers, offer(other, merged))
    return mergers, slacks, ranks


def _front_of_cell(
    ridge: Rows,
    own: Sequence[np.ndarray],
    sides: Sequence[_Side],
    columns: np.ndarray,
    starts: np.ndarray,
) -> np.ndarray:
    size, width = ridge.tail.shape
    alone = np.zeros((size + width, size + width), order="F")
    alone[:size, :size], alone[:size, size:] = np.diag(ridge.blocks[0]), ridge.tail
    alone = _folded(alone, np.vstack(own)) if own else alone
    if not sides:
        return alone
    total = size + len(columns)
    front, places = np.zeros((total, total), order="F"), np.r_[:size, total - width : total]
    front[np.ix_(places, places)] = alone
    ends = np.cumsum([len(side.block) for side in sides])
    below = np.zeros((ends[-1], total), order="F")
    for side, rows in zip(sides, np.split(below, ends[:-1]), strict=True):
        rows[:, :size], rows[:, total - width :] = side.block, side.tail
        for slack, sign in side.signs.items():
            np.fill_diagonal(rows[:, size + np.searchsorted(columns, starts[slack]) :], sign)
    return _folded(front, below)


def _merged(*fronts: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    (small_columns, small), (large_columns, large) = sorted(fronts, key=lambda own: len(own[0]))
    columns = np.union1d(small_columns, large_columns)
    front = np.zeros((len(columns), len(columns)), order="F")
    places = np.searchsorted(columns, large_columns)
    front.T[np.ix_(places, places)] = large.T
    below = np.zeros((len(small), len(columns)), order="F")
    below[:, np.searchsorted(columns, small_columns)] = small
    return columns, _folded(front, below)


def _folded(triangle: np.ndarray, below: np.ndarray) -> np.ndarray:
    """The triangle of the QR of both."""
    panel = min(_PANEL, len(triangle))
    return scipy.linalg.lapack.dtpqrt(0, panel, triangle, below, True, True)[0]


def _divided(rows: np.ndarray, values: np.ndarray, transposed: bool = False) -> np.ndarray:
    triangle = rows[:, : len(rows)]
    return scipy.linalg.blas.dtrsm(1.0, triangle, values, trans_a=transposed) if len(rows) else values
