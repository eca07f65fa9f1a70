"""Products of Chebyshev polynomials, or of waves along periodic axes, in NumPy."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from acr_optax.pinn._model.cells import degrees_of
from acr_optax.pinn._model.spectral import differentiation

DECAY = 0.35  # of a smooth function's modes, from one degree to the next
_FEW_SERIES = 24  # for more, one product with the whole matrix beats a sum along each axis
_MOST_DEGREE = 100  # that counts for a mode's smoothness, which must not underflow

Axes = tuple[int, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Basis:
    """Some of the products of one function along each axis, on the cube from -1 to 1.

    Attributes:
        indices: By (mode, axis). The waves are numbered 1, sin, cos, sin 2x, and so on.
    """

    indices: np.ndarray
    periodic: tuple[bool, ...]

    def __len__(self) -> int:
        return len(self.indices)

    @functools.cached_property
    def degrees(self) -> np.ndarray:
        """By (mode, axis). A sine and its cosine count alike."""
        return self.indices + self.indices % 2 * np.array(self.periodic)

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple((self.indices.max(0) + 1).tolist())

    @functools.cached_property
    def smoothness(self) -> np.ndarray:
        """Each mode's size in a smooth function of size 1."""
        return DECAY ** np.minimum(self.degrees.sum(1), _MOST_DEGREE)

    def size_of(self, axes: Axes) -> float:
        """Of a derivative of such a function."""
        return math.factorial(len(axes))

    def tensor(self, coefficients: np.ndarray) -> np.ndarray:
        """With an axis for each coordinate in place of the first, which is that of the modes."""
        tensor = np.zeros((*self.shape, *coefficients.shape[1:]))
        tensor[*self.indices.T] = coefficients
        return tensor

    def coefficients(self, tensor: np.ndarray) -> np.ndarray:
        """The inverse of `tensor`, for one of any shape."""
        is_there = (self.indices < tensor.shape[: len(self.shape)]).all(1)
        coefficients = np.zeros((len(self), *tensor.shape[len(self.shape) :]))
        coefficients[is_there] = tensor[*self.indices[is_there].T]
        return coefficients

    def at(self, frame: np.ndarray, points: np.ndarray) -> "Modes":
        return Modes(self, frame, points)


class Modes:
    """A basis on a `frame` with the axes (end, coordinate), at some points."""

    def __init__(self, basis: Basis, frame: np.ndarray, points: np.ndarray) -> None:
        widths = frame[1] - frame[0]
        self.basis = basis
        self.stretch = 2 / np.where(widths > 0, widths, 2)
        self._local = (points - (frame[0] + frame[1]) / 2) * self.stretch
        self._tables: dict[tuple[int, int], np.ndarray] = {}

    def matrix(self, axes: Axes = ()) -> np.ndarray:
        """A derivative, by (point, mode)."""
        factors = [
            self._table(axis, axes.count(axis)).take(indices, axis=1)
            for axis, indices in enumerate(self.basis.indices.T)
        ]
        return functools.reduce(np.multiply, factors)

    def values(self, coefficients: np.ndarray, wanted: Sequence[Axes]) -> np.ndarray:
        """From coefficients by (mode, series), some derivatives by (point, derivative, series)."""
        if coefficients.shape[1] > _FEW_SERIES:
            return self._by_matrices(coefficients, wanted)
        tensor = self.basis.tensor(coefficients)
        found = np.empty((len(self._local), len(wanted), coefficients.shape[1]))
        for number, axes in enumerate(wanted):
            sums = self._table(0, axes.count(0)) @ tensor.reshape(len(tensor), -1)
            for axis, size in enumerate(self.basis.shape[1:], start=1):
                table = self._table(axis, axes.count(axis))
                sums = np.einsum("pi,pij->pj", table, sums.reshape(len(sums), size, -1))
            found[:, number] = sums
        return found

    def forget(self) -> None:
        self._tables.clear()

    def _by_matrices(self, coefficients: np.ndarray, wanted: Sequence[Axes]) -> np.ndarray:
        return np.stack([self.matrix(axes) @ coefficients for axes in wanted], axis=1)

    def _table(self, axis: int, order: int) -> np.ndarray:
        if (axis, order) not in self._tables:
            self._tables[axis, order] = self._new_table(axis, order)
        return self._tables[axis, order]

    def _new_table(self, axis: int, order: int) -> np.ndarray:
        size = self.basis.shape[axis]
        factor = self.stretch[axis] ** order
        if self.basis.periodic[axis]:
            numbers = np.arange(size)
            rates = np.pi * ((numbers + 1) // 2)
            phases = np.outer(self._local[:, axis], rates) + np.pi / 2 * (order - numbers % 2)
            return np.cos(phases) * (factor * rates**order)
        if order:
            return self._table(axis, 0) @ (factor * differentiation(size - 1, order))
        return np.polynomial.chebyshev.chebvander(self._local[:, axis], size - 1)


@functools.cache
def total_degree(dimension: int, degree: int) -> Basis:
    """The polynomials of a cell. Those of a lower degree come first."""
    return Basis(degrees_of(dimension, degree), (False,) * dimension)


@functools.lru_cache(64)
def ellipsoid(degrees: tuple[int, ...], periodic: tuple[bool, ...], apart: int | None) -> Basis:
    """The modes within an ellipsoid with these half-axes.

    Args:
        apart: An axis that has all its degrees beside every other mode. That is time in a block,
            since short waves are also the fast ones.
    """
    box = Basis(np.indices(np.add(degrees, 1).tolist()).reshape(len(degrees), -1).T, periodic)
    squares = (box.degrees / np.maximum(degrees, 1)) ** 2
    is_inside = squares @ (np.arange(len(degrees)) != apart) <= 1 + 1e-9
    return Basis(box.indices[is_inside], periodic)
