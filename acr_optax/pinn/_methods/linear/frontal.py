"""Sparse least squares by a multifrontal method, for rows that each read one cell or a few.

Rows that read two cells, `|A x + B y|^2`, equal the least of `2 |A x + s|^2 + 2 |B y - s|^2` over a
slack `s`. With the slacks every cell can be eliminated alone, and what remains has the size of the
faces, not of the cells. Neighbours then merge, and each merger eliminates the slacks between them.
"""

import contextlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from acr_optax.pinn._core import deadline
from acr_optax.pinn._methods.linear import fronts
from acr_optax.pinn._methods.linear.fronts import Front
from acr_optax.pinn._methods.linear.ordering import Order

MOST_BYTES = 3.5e9  # of a factorisation, so that a solve fits a laptop


class Rows(NamedTuple):
    """Rows of the matrix that read the same cells.

    Attributes:
        blocks: Their columns for each of `cells`.
        tail: Their columns for the parameters that all cells share, and then the right-hand side.
    """

    cells: Sequence[int]
    blocks: Sequence[np.ndarray]
    tail: np.ndarray


class Triangle(NamedTuple):
    """The matrix's triangle, as the rows that each elimination left.

    Attributes:
        cells: For each cell, its rows and the columns beyond its own.
        mergers: For each merger, and last for the shared parameters, its rows and their columns.
        shared: The number of shared parameters. The right-hand side is the column after them.
        residual: What the least-squares solution leaves.
    """

    cells: Sequence[Front]
    mergers: Sequence[Front]
    shared: int
    residual: float

    @property
    def products(self) -> float:
        """About how many multiplications the elimination took."""
        return float(sum(2 * rows.size * rows.shape[1] for _, rows in [*self.cells, *self.mergers]))

    def solve(self) -> tuple[np.ndarray, np.ndarray]:
        """For the right-hand side that was eliminated with the matrix, which costs no digits."""
        values = self._zeros(1)
        values[-1] = -1
        return self._back([np.zeros((len(rows), 1)) for _, rows in self.cells], values)

    def normal_solve(self, cells: np.ndarray, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of the normal matrix times some vectors, which lie along the last axis."""
        values = self._zeros(cells.shape[-1])
        halfway = []
        values[-1 - self.shared : -1] = shared
        for (columns, rows), loads in zip(self.cells, cells, strict=True):
            halfway.append(_divided(rows, loads, transposed=True))
            values[columns] -= rows[:, len(rows) :].T @ halfway[-1]
        for columns, rows in self.mergers:
            pivots, later = np.split(columns, [len(rows)])
            values[pivots] = _divided(rows, values[pivots], transposed=True)
            values[later] -= rows[:, len(rows) :].T @ values[pivots]
        values[-1] = 0
        return self._back(halfway, values)

    def _zeros(self, count: int) -> np.ndarray:
        return np.zeros((self.mergers[-1].columns[-1] + 1, count))

    def _back(
        self, cells: Sequence[np.ndarray], values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        for columns, rows in reversed(self.mergers):
            pivots, later = np.split(columns, [len(rows)])
            values[pivots] = _divided(rows, values[pivots] - rows[:, len(rows) :] @ values[later])
        found = [
            _divided(rows, loads - rows[:, len(rows) :] @ values[columns])
            for (columns, rows), loads in zip(self.cells, cells, strict=True)
        ]
        return np.stack(found), values[-1 - self.shared : -1]


class _Side(NamedTuple):
    """One cell's part of some rows, with the signs of the slacks that tie it to the others."""

    rows: np.ndarray
    signs: dict[int, int]


def factor(
    rows: Iterable[Rows], ridges: np.ndarray, pulls: np.ndarray, shared: np.ndarray
) -> Triangle:
    """Of a matrix beside its right-hand side.

    Args:
        ridges: For each cell the diagonal of more rows, and `pulls` their right-hand side.
        shared: The diagonal of more rows, one for each shared parameter.
    """
    triangles = []
    for diagonal, pull in zip(ridges, pulls, strict=True):
        triangles.append(np.zeros([len(pull) + len(shared) + 1] * 2, order="F"))
        np.fill_diagonal(triangles[-1][: len(pull)], diagonal)
        triangles[-1][: len(pull), -1] = pull
    sides, sizes = _by_cell(rows, triangles)
    slacks = [{slack for side in group for slack in side.signs} for group in sides]
    order = Order(slacks, sizes, len(shared) + 1)
    if order.bytes > MOST_BYTES:
        raise MemoryError(f"the factorisation would take {order.bytes / 1e9:.0f} GB")
    with contextlib.suppress(np.linalg.LinAlgError):
        return _eliminated(fronts.ByCholesky, order, triangles, sides, shared)
    return _eliminated(fronts.ByQR, order, triangles, sides, shared)


def _by_cell(
    rows: Iterable[Rows], triangles: list[np.ndarray]
) -> tuple[list[list[_Side]], np.ndarray]:
    """Folds each cell's own rows into its triangle. Gives its sides of the others, and the size
    of each slack.

    Rows that read many cells, as an integral does, get a chain of slacks: the running sums.
    """
    sides: list[list[_Side]] = [[] for _ in triangles]
    sizes = []
    for cells, blocks, tail in rows:
        deadline.check()
        if len(cells) == 1:
            triangles[cells[0]] = fronts.folded(triangles[cells[0]], np.hstack([*blocks, tail]))[0]
            continue
        first = len(sizes)
        sizes += [len(tail)] * (len(cells) - 1)
        for slack, (cell, block) in enumerate(zip(cells, blocks, strict=True), start=first):
            ties = (slack - 1, -1), (slack, 1)
            signs = {tie: sign for tie, sign in ties if first <= tie < len(sizes)}
            part = np.hstack([block, tail * (slack == first)]) * len(cells) ** 0.5
            sides[cell].append(_Side(part, signs))
    return sides, np.array(sizes, int)


def _eliminated(
    method: type[fronts.ByQR | fronts.ByCholesky],
    order: Order,
    triangles: Sequence[np.ndarray],
    sides: Sequence[Sequence[_Side]],
    shared: np.ndarray,
) -> Triangle:
    cells = {}
    mergers = []
    waiting = dict[int, Front]()

    def front_of(part: int) -> Front:
        if part in waiting:
            return waiting.pop(part)
        columns = order.columns(part)
        group = sides[part]
        rows = np.vstack([0 * triangles[part][:1], *(side.rows for side in group)])
        ends = 1 + np.cumsum([0, *(len(side.rows) for side in group)])
        ties = np.zeros((len(rows), len(columns) - len(shared) - 1), order="F")
        for side, start, stop in zip(group, ends, ends[1:], strict=False):
            for slack, sign in side.signs.items():
                first = np.searchsorted(columns, order.starts[slack])
                np.fill_diagonal(ties[start:stop, first:], sign)
        pivot, rest = method.of_cell(triangles[part], rows, ties, len(shared) + 1)
        cells[part] = Front(columns, pivot)
        return Front(columns, rest)

    for number, (first, second) in order.mergers:
        deadline.check()
        columns = np.union1d(order.columns(first), order.columns(second))
        size = len(columns) - len(order.columns(number))
        pivot, rest = method.merged(columns, size, front_of(first), front_of(second))
        mergers.append(Front(columns, pivot))
        waiting[number] = Front(columns[size:], rest)
    roots = [front_of(part) for part in order.roots]
    pivot, residual = method.of_shared(shared, [root.matrix for root in roots])
    mergers.append(Front(roots[0].columns, pivot))
    return Triangle([cells[cell] for cell in sorted(cells)], mergers, len(shared), residual)


def _divided(rows: np.ndarray, values: np.ndarray, transposed: bool = False) -> np.ndarray:
    if not len(rows):
        return values
    return scipy.linalg.blas.dtrsm(1.0, rows[:, : len(rows)], values, trans_a=transposed)
