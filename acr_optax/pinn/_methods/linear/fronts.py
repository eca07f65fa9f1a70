"""The dense work of a multifrontal elimination, in two ways.

Each step gives the rows of the triangle that it has finished, and what is left of the front. A
cell's own columns always go by QR, since the polynomials of a cut cell are nearly dependent.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

_PANEL = 32  # columns that LAPACK reflects at once; fronts are small
_LEAST_PIVOT = 1e-5  # where columns have a length near 1; less would leave too few digits


class Front(NamedTuple):
    columns: np.ndarray
    matrix: np.ndarray


class ByQR:
    """What is left is a triangle. No digits are lost to the normal equations."""

    @staticmethod
    def of_cell(
        triangle: np.ndarray, rows: np.ndarray, ties: np.ndarray, tail: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """`triangle` and `rows` have the cell's columns and the tail; `ties` the slacks'."""
        size = len(triangle) - tail
        total = len(triangle) + ties.shape[1]
        places = np.r_[:size, total - tail : total]
        front = np.zeros((total, total), order="F")
        front[np.ix_(places, places)] = triangle
        return _split(folded(front, np.hstack([rows[:, :size], ties, rows[:, size:]]))[0], size)

    @staticmethod
    def merged(columns: np.ndarray, size: int, *parts: Front) -> tuple[np.ndarray, np.ndarray]:
        small, large = sorted(parts, key=lambda part: len(part.columns))
        below = np.zeros((len(small.columns), len(columns)), order="F")
        below[:, np.searchsorted(columns, small.columns)] = small.matrix
        return _split(folded(_summed(columns, [large]), below)[0], size)

    @staticmethod
    def of_shared(ridge: np.ndarray, rests: Sequence[np.ndarray]) -> tuple[np.ndarray, float]:
        """The last rows, and the residual."""
        root = folded(np.diag([*ridge, 0.0]), np.vstack(rests))[0]
        return root[:-1], abs(float(root[-1, -1]))


class ByCholesky:
    """What is left is the upper half of a normal matrix. It raises if that would cost digits."""

    @staticmethod
    def of_cell(
        triangle: np.ndarray, rows: np.ndarray, ties: np.ndarray, tail: int
    ) -> tuple[np.ndarray, np.ndarray]:
        size = len(triangle) - tail
        top, *reflectors = folded(triangle.copy("F"), rows.copy("F"))
        identity = np.eye(len(top), size), np.zeros((len(rows), size))
        basis = scipy.linalg.lapack.dtpmqrt(0, *reflectors, *identity)[1]
        sparse = scipy.sparse.csr_array(ties.T)
        coupled = (sparse @ basis).T
        gram = np.hstack([(sparse @ sparse.T).toarray(), sparse @ rows[:, size:]])
        rest = np.zeros([gram.shape[1]] * 2, order="F")
        rest[:-tail] = gram - coupled.T @ np.hstack([coupled, top[:size, size:]])
        rest[-tail:, -tail:] = top[size:, size:].T @ top[size:, size:]
        return np.hstack([top[:size, :size], coupled, top[:size, size:]]), rest

    @staticmethod
    def merged(columns: np.ndarray, size: int, *parts: Front) -> tuple[np.ndarray, np.ndarray]:
        return _cholesky(_summed(columns, parts), size)

    @staticmethod
    def of_shared(ridge: np.ndarray, rests: Sequence[np.ndarray]) -> tuple[np.ndarray, float]:
        root = np.diag([*ridge**2, 0.0]) + sum(rests)
        if not len(ridge):
            return root[:0], float(abs(root.item()) ** 0.5)
        pivot, rest = _cholesky(root, len(ridge))
        return pivot, float(abs(rest.item()) ** 0.5)


def folded(triangle: np.ndarray, below: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The triangle of the QR of both, and its reflectors. It may overwrite both."""
    panel = min(_PANEL, len(triangle))
    return scipy.linalg.lapack.dtpqrt(0, panel, triangle, below, True, True)[:3]


def _cholesky(front: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    head, failed = scipy.linalg.lapack.dpotrf(front[:size, :size])
    if failed or np.any(head.diagonal() < _LEAST_PIVOT):
        raise np.linalg.LinAlgError("a pivot is too small")
    beside = scipy.linalg.blas.dtrsm(1.0, head, front[:size, size:], trans_a=True)
    rest = scipy.linalg.blas.dsyrk(-1.0, beside, 1.0, front[size:, size:], trans=True)
    return np.hstack([head, beside]), rest


def _summed(columns: np.ndarray, parts: Sequence[Front]) -> np.ndarray:
    """Their upper halves, among more columns. Slices are far quicker than lists of places."""
    front = np.zeros((len(columns), len(columns)), order="F")
    for part in parts:
        places = np.searchsorted(columns, part.columns)
        cuts = [0, *(1 + np.flatnonzero(np.diff(places) > 1)).tolist(), len(places)]
        ends = itertools.pairwise(cuts)
        runs = [(slice(a, b), slice(places[a], places[b - 1] + 1)) for a, b in ends]
        for (rows, to_rows), (run, to_columns) in itertools.combinations_with_replacement(runs, 2):
            front[to_rows, to_columns] += part.matrix[rows, run]
    return front


def _split(front: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    return front[:size].copy("F"), front[size:, size:].copy("F")
