"""Damped linear least squares on the host: `min |J x - b|^2 + ridge |x|^2` for many `b`."""

import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import scipy

from acr_optax.pinn._core import deadline

_PANEL = 64
_LARGE, _SLOWEST = 1e10, 1e9  # multiplications, and those in a second


class Factor(NamedTuple):
    """An upper triangle with `R^T R = J^T J + ridge I`, and the map from `b` to `x`."""

    triangle: np.ndarray
    solve: Callable[[np.ndarray], np.ndarray]


class Solver(Protocol):
    least_ridge: float

    def factor(self, ridge: float) -> Factor: ...


class Cholesky:
    """Less work than `QR`, and blind below the square root of rounding."""

    least_ridge = 1e-14

    def __init__(self, jacobian: np.ndarray) -> None:
        self._jacobian, self._gram = jacobian, scipy.linalg.blas.dsyrk(1, jacobian.T)
        self._last: tuple[float, np.ndarray] | None = None

    def factor(self, ridge: float) -> Factor:
        if self._last and self._last[0] == ridge:
            triangle = self._last[1]
        else:
            damped = self._gram.copy(order="F")
            damped[np.diag_indices(len(damped))] += ridge
            triangle, failed = scipy.linalg.lapack.dpotrf(damped, overwrite_a=True)
            triangle = self.factor(30 * ridge).triangle if failed else triangle
            self._last = ridge, triangle
        return Factor(triangle, lambda b: normal_solve(triangle, b @ self._jacobian))


class QR:
    least_ridge = 1e-25

    def __init__(self, jacobian: np.ndarray) -> None:
        self._rows, self._side = max(jacobian.shape), jacobian.shape[1]
        tall = np.zeros((self._rows, self._side), order="F")
        tall[: len(jacobian)] = jacobian
        *self._q, _ = scipy.linalg.lapack.dgeqrt(min(_PANEL, self._side), tall, overwrite_a=True)

    def factor(self, ridge: float) -> Factor:
        lapack, side = scipy.linalg.lapack, self._side
        below = np.sqrt(ridge) * np.eye(side, order="F")
        triangle, *q, _ = lapack.dtpqrt(side, min(_PANEL, side), np.triu(self._q[0][:side]), below)

        def solve(b: np.ndarray) -> np.ndarray:
            b = np.pad(b, (0, self._rows - len(b)))[:, None]
            top = lapack.dgemqrt(*self._q, b, trans="T")[0][:side]
            top = lapack.dtpmqrt(side, *q, top, np.zeros_like(top), trans="T")[0]
            return scipy.linalg.blas.dtrsv(triangle, top[:, 0])

        return Factor(triangle, solve)


def normal_solve(triangle: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return scipy.linalg.blas.dtrsv(triangle, scipy.linalg.blas.dtrsv(triangle, vector, trans=1))


def in_time(solver: Callable[[np.ndarray], Solver], jacobian: np.ndarray) -> Solver:
    """LAPACK cannot be interrupted, so a large factorisation is first timed on a part."""
    work = len(jacobian) * jacobian.shape[1] ** 2
    if work > _LARGE and deadline.seconds_left() < work / _SLOWEST:
        began = time.monotonic()
        solver(jacobian[::4, ::4].copy())
        deadline.check(4**3 / 2 * (time.monotonic() - began))  # a large one is more efficient
    return solver(jacobian)


def triangle_of(matrix: np.ndarray) -> np.ndarray:
    """No more rows than columns, with the same Gram matrix."""
    return np.asarray(np.linalg.qr(matrix, "r"))


def quickest(jacobian: np.ndarray) -> Solver:
    """`Cholesky` where that loses no digits that matter."""
    cholesky = Cholesky(jacobian)
    inverse_condition, _ = scipy.linalg.lapack.dtrcon(
        cholesky.factor(cholesky.least_ridge).triangle
    )
    return cholesky if inverse_condition > 1e-7 else QR(jacobian)
