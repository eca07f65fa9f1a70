"""Newton's method on a system: the factors that it keeps, and the norm in which it measures."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from scipy import sparse

from acr_optax.pinn._core import deadline
from acr_optax.pinn._methods.spectral.scaling import nonzero
from acr_optax.pinn._methods.stepping.system import SemiDiscrete
from acr_optax.pinn._methods.stepping.terms import UnsuitedError
from acr_optax.pinn._methods.stepping.trajectory import Trajectory
from acr_optax.pinn._model.grid import STAGES

CONVERGED = 0.03  # of the tolerance, so that the iteration adds little to the error of a step
_ITERATIONS = 50  # a steady problem or a sudden start may begin far off
_MOST_DENSE = 120  # entries, up to which LAPACK is quicker than SuperLU
_ROUNDING = 100 * np.finfo(float).eps
_SECONDS_A_FACTOR = 7e-8  # for each entry of it, as is the next
_SECONDS_A_SOLVE = 1.5e-9
_WIDE_ROW = 300  # entries in a row of a factor, beyond which each costs more

Solve = Callable[[np.ndarray], np.ndarray]


class Newton:
    """States have the axes (entry, member).

    Args:
        unknowns: By (member, unknown).
        tolerance: For a root mean square error, over how far each field has varied.
        spreads: Fields count as having varied by a tenth of these.

    Attributes:
        jacobians: By `y`, `y'` and `y''`, or none if they are to be taken anew.
        factored: The length of step that the factors are for.
        scales: How far each field has been from its first `means`.
        noise: What rounding may do to each field.
    """

    def __init__(
        self, system: SemiDiscrete, unknowns: np.ndarray, tolerance: float, spreads: Any
    ) -> None:
        self.system = system
        self.unknowns = unknowns
        self.jacobians: list[Any] = []
        self.factored = 0.0
        self._tolerance = tolerance
        self._shares = system.mesh.shares
        self.owners = self._shares.argmax(0)
        self.means = self.noise = np.zeros(self._shares.shape[0])  # pyright: ignore[reportOptionalSubscript]
        self.scales = self.means if spreads is None else 0.1 * np.array(spreads)
        self._solves: list[Solve] = []
        self._work_to_solve = 0.0

    def begin_at(self, y: np.ndarray) -> None:
        self.means = self._shares @ y[:, 0]

    def varied(self, y: np.ndarray) -> np.ndarray:
        """The `scales` with one more state."""
        return np.fmax(self.scales, self.sizes(y[:, 0] - self.means[self.owners]))

    def size(self, errors: np.ndarray, scales: np.ndarray) -> float:
        """Of the worst field, over what the tolerance allows."""
        return float(np.max(self.sizes(errors) / (self._tolerance * scales + self.noise + 1e-300)))

    def linearise(self, time: float, jets: np.ndarray) -> None:
        self.jacobians = self.system.jacobians(time, jets, self.unknowns[0])
        if self.system.mesh.size <= _MOST_DENSE:
            self.jacobians = [matrix.toarray() for matrix in self.jacobians]
        self.factored = 0.0

    def factor(self, y: np.ndarray, h: float, *eigenvalues: complex) -> None:
        """For each eigenvalue, the system with `d/dt` as that over `h`."""
        values, rates, accelerations = self.jacobians
        units = nonzero(self.scales + 1e-6 * self.sizes(y[:, 0]))[self.owners]
        self._solves = []  # they are large
        for eigenvalue in eigenvalues:
            solve, count = factored(
                values + eigenvalue / h * (rates + eigenvalue / h * accelerations), units
            )
            self._solves.append(solve)
            work = _SECONDS_A_FACTOR * count * max(count / len(y) / _WIDE_ROW, 1)
            self.system.work += work * len(eigenvalues) / 2  # one alone is real, and quicker
            self._work_to_solve = _SECONDS_A_SOLVE * count
        self.factored = h
        # A field that is zero but for rounding must not be followed to its last digit.
        signs = np.random.default_rng(0).choice([-1, 1], (len(y), 1))
        noise = abs(self.solve(0, signs * (abs(values) @ abs(y[:, :1])))) + abs(y[:, :1])
        self.noise = _ROUNDING * np.nan_to_num(self.sizes(noise[:, 0]), posinf=0)

    def solve(self, factor: int, rows: np.ndarray) -> np.ndarray:
        self.system.work += self._work_to_solve * (1 + rows.shape[1])
        return self._solves[factor](rows)

    def euler_step(self, time: float, y: np.ndarray, v: np.ndarray, h: float) -> np.ndarray:
        """`y` and `y'` after a backward step, damped by Deuflhard's natural monotonicity test."""

        def jets(changes: np.ndarray) -> np.ndarray:
            return np.stack([y + changes, changes / h, (changes / h - v) / h])

        def correction(changes: np.ndarray) -> np.ndarray:
            rows = self.system.residuals(np.array([time]), jets(changes)[..., None], self.unknowns)
            return self.solve(0, rows[..., 0])

        changes = np.zeros_like(y)
        for _ in range(_ITERATIONS):
            deadline.check()
            self.linearise(time, jets(changes)[..., 0])
            self.factor(y + changes, h, 1.0)
            self.jacobians = []
            move = correction(changes)
            for share in 0.5 ** np.arange(20):
                left = correction(changes - share * move)
                scales = self.varied(y + changes - move)
                # A field that is still at rest has no scale but that of its first move.
                scales = np.where(scales > 0, scales, 1e3 * self.varied(y + changes - left))
                size = self.size(left[:, 0], scales)
                if size <= max(self.size(move[:, 0], scales), CONVERGED):
                    break
            else:
                break
            changes = changes - share * move
            if size < CONVERGED:
                return jets(changes - left)[:2]
        raise UnsuitedError

    def trajectory(self, steps: Any, values: Any) -> Trajectory:
        values = np.array(values)
        unmet = self.system.unmet_share(values[:, -1, :, 0], self.unknowns[0])
        mesh = self.system.mesh
        return Trajectory(
            mesh, self.unknowns, np.array(steps), values, self.noise / _ROUNDING, unmet
        )

    def steady(self, guess: np.ndarray) -> Trajectory:
        """As one endless step. A singular system would have a noise as large as its fields."""
        self.begin_at(guess)
        y = self.euler_step(0, guess, 0 * guess, np.inf)[0]
        found = self.trajectory([(0.0, 1.0)], [[y] * len(STAGES)])
        return found._replace(sizes=self.sizes(y[:, 0]))

    def sizes(self, entries: np.ndarray) -> np.ndarray:
        return np.sqrt(self._shares @ entries**2)


def factored(matrix: Any, units: np.ndarray) -> tuple[Solve, int]:
    """Its solver, which gives NaN if it is singular, and the number of entries in the factors."""
    matrix = matrix * units
    factors = 1 / nonzero(abs(matrix).sum(1))[:, None]
    matrix = matrix * factors
    if isinstance(matrix, np.ndarray):
        factor, solve = scipy.linalg.get_lapack_funcs(("getrf", "getrs"), [matrix])
        lu, pivots, _ = factor(matrix)
        return lambda rows: units[:, None] * solve(lu, pivots, factors * rows)[0], 0
    # Pivots off the diagonal would fill the factors, so a constraint gets a tiny one on it.
    if (is_zero := matrix.diagonal() == 0).any():
        lengths = np.where(is_zero, nonzero(abs(matrix.tocsr()[:-1]).sum(0)), 1)
        lengths[-1] = 1
        matrix = matrix / lengths + sparse.diags_array(1e-9 * is_zero)
        units = units / lengths
    try:
        options = {"SymmetricMode": True, "DiagPivotThresh": 1e-12 if is_zero.any() else 1e-4}
        lu = sparse.linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", options=options)
    except RuntimeError:
        return lambda rows: np.nan * rows, 0
    return lambda rows: units[:, None] * lu.solve(factors * rows), lu.nnz
