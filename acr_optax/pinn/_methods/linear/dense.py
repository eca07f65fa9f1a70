"""Damped least squares for a dense matrix: `min |J x - b|^2 + ridge |x|^2`, for many `b`."""

from collections.abc import Callable

import numpy as np
import scipy

_PANEL = 64  # columns that LAPACK reflects at once
_LEAST_RIDGE = 1e-25  # its root is a few thousand roundings
_LEAST_RIDGE_WHEN_SQUARED = 1e-14  # above the rounding of the Gram matrix
_MOST_CONDITION_WHEN_SQUARED = 1e7  # with more, iterative refinement would not converge

Solve = Callable[[np.ndarray], np.ndarray]
"""Takes and gives columns."""


class DenseMatrix:
    """A matrix whose columns have lengths of about 1, ready for any ridge.

    Args:
        may_square: Whether to try the normal equations, which take less work than QR. They are
            used where they lose no digits that matter.
    """

    def __init__(self, matrix: np.ndarray, may_square: bool = False) -> None:
        self.matrix = matrix
        self._gram = scipy.linalg.blas.dsyrk(1, matrix.T) if may_square else None
        self._undamped = None if self._gram is None else self._cholesky(_LEAST_RIDGE_WHEN_SQUARED)
        if self._undamped is not None:
            inverse_condition = scipy.linalg.lapack.dtrcon(self._undamped)[0]
            if inverse_condition * _MOST_CONDITION_WHEN_SQUARED > 1:
                return
        self._gram = None
        tall = np.zeros((max(matrix.shape), matrix.shape[1]), order="F")
        tall[: len(matrix)] = matrix
        *self._q, _ = scipy.linalg.lapack.dgeqrt(min(_PANEL, tall.shape[1]), tall, overwrite_a=True)

    def factor(self, ridge: float = 0) -> tuple[np.ndarray, Solve]:
        """An upper triangle with `R^T R = J^T J + ridge I`, and the map from `b` to `x`."""
        if self._gram is not None:
            triangle = self._cholesky(ridge) if ridge else self._undamped
            assert triangle is not None
            return triangle, lambda b: normal_solve(triangle, self.matrix.T @ b)
        lapack = scipy.linalg.lapack
        rows, side = self._q[0].shape
        below = np.sqrt(max(ridge, _LEAST_RIDGE)) * np.eye(side, order="F")
        triangle, *q, _ = lapack.dtpqrt(side, min(_PANEL, side), np.triu(self._q[0][:side]), below)

        def solve(b: np.ndarray) -> np.ndarray:
            b = np.vstack([b, np.zeros((rows - len(b), b.shape[1]))])
            top = lapack.dgemqrt(*self._q, b, trans="T")[0][:side]
            top = lapack.dtpmqrt(side, *q, top, np.zeros_like(top), trans="T")[0]
            return scipy.linalg.blas.dtrsm(1.0, triangle, top)

        return triangle, solve

    def _cholesky(self, ridge: float) -> np.ndarray | None:
        assert self._gram is not None
        damped = self._gram.copy(order="F")
        damped[np.diag_indices(len(damped))] += ridge
        triangle, failed = scipy.linalg.lapack.dpotrf(damped, overwrite_a=True)
        return None if failed else triangle


def normal_solve(triangle: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return scipy.linalg.cho_solve((triangle, False), columns, check_finite=False)


def triangle_of(matrix: np.ndarray) -> np.ndarray:
    """No more rows than columns, with the same Gram matrix."""
    return np.asarray(np.linalg.qr(matrix, "r"))
