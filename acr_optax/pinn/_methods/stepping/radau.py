"""Radau IIA of the fifth order, for implicit equations of up to the second order in time.

It is stable however stiff they are, and as a one-step method loses nothing at a switch. SciPy's
takes neither algebraic rows nor a mass that depends on the state. The sensitivities share the steps
and the factors of the solution, so they are the derivatives of just what is computed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from scipy import sparse

from acr_optax.pinn._core import deadline
from acr_optax.pinn._methods.spectral.scaling import nonzero
from acr_optax.pinn._methods.stepping.system import System
from acr_optax.pinn._methods.stepping.terms import UnsuitedError
from acr_optax.pinn._methods.stepping.trajectory import Trajectory, cubic_weights
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.grid import STAGES

_POINTS = np.append(STAGES[1:], 0.4)  # the stages, and where the defect estimates the error
_VALUES, _RATES = (cubic_weights(_POINTS, order)[:, 1:].T for order in (0, 1))
_EIGENVALUES, _VECTORS = np.linalg.eig(_RATES[:, :3].T)
_REAL, _COMPLEX = abs(_EIGENVALUES.imag).argmin(), _EIGENVALUES.imag.argmax()
_INVERSE = np.linalg.inv(_VECTORS)

_MOST_DENSE = 120  # entries, up to which LAPACK is quicker than SuperLU
_LARGE = 4000  # entries, beyond which a factorisation is worth a few more steps and iterations
_ITERATIONS = 8
_NEWTON_SHARE = 0.03  # of the tolerance
_MOST_LEAP = 40  # of a field's variation, in one step
_ROUNDING = 100 * np.finfo(float).eps
_SHORTEST = 1e-13  # of the time between two switches
_SECONDS_A_FACTOR = 7e-8  # for each entry of it, as is the next
_SECONDS_A_SOLVE = 1.5e-9

Solve = Callable[[np.ndarray], np.ndarray]


class Radau:
    """One pass through time.

    Args:
        unknowns: By (member, unknown).
        tolerance: For a step's root mean square error, over how far each field has varied.
        scales: Fields count as having varied by a tenth of these. Without them, a field that
            starts from rest has no scale, so that the first steps after a switch go unchecked.
        longest: A longer step might damp an instability before its error shows.
    """

    def __init__(
        self,
        system: System,
        unknowns: np.ndarray,
        tolerance: float,
        scales: np.ndarray | None,
        longest: float,
    ) -> None:
        self._system = system
        self._unknowns = unknowns
        self._tolerance = tolerance
        self._longest = longest
        self._shares = system.mesh.shares
        self._owners = self._shares.argmax(0)
        self._unchecked = (
            1e-4
            if scales is None
            else min(tolerance / 30, 1e-4)
            if system.mesh.edges
            else 30 * _SHORTEST
        )
        self._scales = np.zeros(self._shares.shape[0]) if scales is None else 0.1 * np.array(scales)
        self._noise = 0 * self._scales
        fields = system.mesh.layout.fields
        orders = np.array([system.transient.order(TIME, field) for field in fields])
        self._has_inertia = (orders == 2)[self._owners] if orders.max() == 2 else None
        self._growth = 1.5 if system.mesh.size < _LARGE else 2.5
        self._jacobians: list[Any] = []
        self._solves: list[Solve] = []
        self._factored = self._solve_work = 0.0
        self._is_fresh = False

    def run(self, state: np.ndarray, most_work: float, most_values: float) -> Trajectory:
        """From `y` and `y'` by (order, entry, member)."""
        self._y, self._v = state
        self._means = self._shares @ self._y[:, 0]
        stops = self._system.transient.stops
        steps, values = [], []
        length = 1e-3 * (stops[1] - stops[0])
        for start, stop, self._window in self._system.transient.stretches():
            margin = self._window[0] - start
            self._time, span = start, stop - start
            is_settled = start == stops[0] and self._settle(span)
            self._means = self._shares @ self._y[:, 0] if is_settled else self._means
            guess = None
            while (left := stop - self._time) > 0:
                deadline.check()
                if self._system.work > most_work or 4 * len(values) * self._y.size > most_values:
                    raise UnsuitedError
                h = left / np.ceil(left / min(length, self._longest) / 1.05)
                jets, error = self._try(h, guess(h) if guess else 0)
                is_short = h < max(self._unchecked * span, 400 * margin)
                if jets is None or (error > 1 and not is_short):
                    if self._time == start and not is_settled:  # the data may have jumped
                        is_settled = self._settle(span)
                        continue
                    if h < max(_SHORTEST * span, 4 * margin):
                        raise UnsuitedError
                    guess = None if jets is None else guess
                    length = h * (
                        0.4
                        if jets is None
                        else max(0.8 * error**-0.25, 0.05, 0.9 * self._unchecked * span / h)
                    )
                    continue
                stages = np.concatenate([self._y[None], np.moveaxis(jets[0, ..., :3], -1, 0)])
                end = stop if h == left else self._time + h
                steps.append((self._time, end))
                values.append(stages)
                guess = _extrapolation(stages, h)
                self._accept(end, jets[:2, ..., 2])
                factor = np.clip(0.85 * (error + 1e-9) ** -0.25, 0.8 + 1.5 * is_short, 6)
                is_kept = 0.9 < factor < self._growth and not is_short
                length = (
                    max(h, length * (error < 0.5))
                    if is_kept
                    else max(h * factor, length * (factor > 1))
                )
        mesh = self._system.mesh
        sizes = self._noise / _ROUNDING
        unmet = self._system.unmet_share(
            np.array([own[-1, :, 0] for own in values]), self._unknowns[0]
        )
        return Trajectory(mesh, self._unknowns, np.array(steps), np.array(values), sizes, unmet)

    def _accept(self, time: float, state: np.ndarray) -> None:
        self._time = time
        self._y, self._v = state
        self._scales = self._varied(self._y[:, 0])
        self._is_fresh = False

    def _try(self, h: float, guess: Any) -> tuple[np.ndarray | None, float]:
        """The jets at the points, and the error over the tolerance. `None` if Newton fails."""
        system = self._system
        for waves in system.waves:
            if waves.upwindings:
                waves.follow(self._time, self._y[:, 0], self._unknowns[0])
        changes = np.zeros((*self._y.shape, 3)) + guess
        times = np.clip(self._time + h * _POINTS, *self._window)
        jets = self._jets(changes, h)
        if not self._jacobians:
            self._linearise(times[1], jets[..., 0, 1])
        if abs(h - self._factored) > 0.1 * h:
            self._factor(h, _EIGENVALUES[_REAL].real, _EIGENVALUES[_COMPLEX])

        last = None
        for iteration in range(_ITERATIONS):
            rows = system.residuals(times, jets, self._unknowns)
            real = rows[..., :3] @ _INVERSE[_REAL].real
            real = self._solves[0](np.column_stack([real, rows[:, 0, 3]]))
            other = self._solves[1](rows[..., :3] @ _INVERSE[_COMPLEX])
            move = real[:, :-1, None] * _VECTORS[:, _REAL].real
            move += 2 * (other[..., None] * _VECTORS[:, _COMPLEX]).real
            system.work += self._solve_work * (2 + len(self._unknowns))
            changes -= move
            jets = self._jets(changes, h)
            scales = self._varied(jets[0, :, 0, 2])
            move = abs(move[:, 0]).max(1)
            size = self._size(move, scales)
            rate = 0.5 if last is None else size / (self._size(last, scales) + 1e-300)
            if not np.isfinite(size) or (size > 1e-3 and rate > (0.9 if iteration > 1 else 2)):
                break
            # The sensitivities must converge too, which one iteration does not show.
            is_checked = iteration or len(self._unknowns) == 1
            if is_checked and (
                size < 1e-3 or size * max(rate / abs(1 - rate), 0.1) < _NEWTON_SHARE
            ):
                errors = abs(real[:, -1])
                if self._has_inertia is not None:
                    speeds = jets[1, :, 0] - self._v[:, :1]
                    errors += (
                        self._has_inertia
                        * abs(speeds[:, 3] - speeds[:, :3] @ _VALUES[:, 3])
                        * h
                        / 4
                    )
                if iteration > (2 if self._growth < 2 else 4):
                    self._jacobians = []
                # Far from its range an equation may go flat, and seem to be met.
                leap = np.max(
                    scales / (_MOST_LEAP * self._scales),
                    where=self._scales > self._noise,
                    initial=0,
                )
                return jets, max(self._size(errors, scales), leap)
            last = move
        if self._is_fresh and (self._factored == h or np.ndim(guess) == 0):
            self._jacobians = []
            return None, np.inf
        self._jacobians = []
        return self._try(h, guess)

    def _settle(self, span: float) -> bool:
        """Two tiny steps of Euler's, after which the algebraic entries fit the others."""
        system = self._system
        h = span * (1e-8 if system.has_multiplier else _SHORTEST)
        for _ in range(2):
            time = np.clip([self._time + h], *self._window)

            def jets_of(changes: np.ndarray) -> np.ndarray:
                return np.stack([self._y + changes, changes / h, (changes / h - self._v) / h])

            def newton(changes: np.ndarray, time: np.ndarray = time) -> np.ndarray:
                rows = system.residuals(time, jets_of(changes)[..., None], self._unknowns)
                return self._solves[0](rows[..., 0])

            changes = 0 * self._y
            for _ in range(50):
                self._linearise(time[0], jets_of(changes)[..., 0])
                self._factor(h, 1.0)
                move = newton(changes)
                scales = self._varied((self._y + changes - move)[:, 0])
                size = self._size(move[:, 0], scales)
                for share in 0.5 ** np.arange(20):  # Deuflhard's test of natural monotonicity
                    left = newton(changes - share * move)
                    if (remaining := self._size(left[:, 0], scales)) <= max(size, _NEWTON_SHARE):
                        break
                changes -= share * move
                if remaining < _NEWTON_SHARE:
                    changes -= left
                    break
            else:
                raise UnsuitedError
            self._time += h
            self._y, self._v = jets_of(changes)[:2]
        self._jacobians = []
        return True

    def _jets(self, changes: np.ndarray, h: float) -> np.ndarray:
        """From the changes at the stages, by (order, entry, member, point)."""
        jets = np.zeros((3, *self._y.shape, len(_POINTS)))
        flat = changes.reshape(-1, 3)
        jets[0] = self._y[..., None] + (flat @ _VALUES).reshape(jets.shape[1:])
        jets[1] = (flat @ (_RATES / h)).reshape(jets.shape[1:])
        if self._has_inertia is not None:
            jets[2] = (jets[1, ..., :3] - self._v[..., None]) @ (_RATES / h)
        return jets

    def _varied(self, state: np.ndarray) -> np.ndarray:
        """How far each field has been from its first mean, with one more state."""
        squares = self._shares @ (state - self._means[self._owners]) ** 2
        return np.fmax(self._scales, np.sqrt(squares))

    def _size(self, errors: np.ndarray, scales: np.ndarray) -> float:
        allowed = self._tolerance * scales + self._noise + 1e-300
        return float(np.max(np.sqrt(self._shares @ errors**2) / allowed))

    def _linearise(self, time: float, jets: np.ndarray) -> None:
        self._jacobians = self._system.jacobians(time, jets, self._unknowns[0])
        if len(self._y) <= _MOST_DENSE:
            self._jacobians = [own.toarray() for own in self._jacobians]
        self._factored = 0.0
        self._is_fresh = True

    def _factor(self, h: float, *eigenvalues: complex) -> None:
        values, rates, accelerations = self._jacobians
        sizes = self._scales + 1e-6 * np.sqrt(self._shares @ self._y[:, 0] ** 2)
        self._solves = []  # they are large
        for own in eigenvalues:
            matrix = values + own / h * rates
            if self._has_inertia is not None:
                matrix += (own / h) ** 2 * accelerations
            solve, count = factored(matrix, nonzero(sizes)[self._owners])
            self._solves.append(solve)
            self._system.work += _SECONDS_A_FACTOR * count * max(count / len(self._y) / 300, 1)
            self._solve_work = _SECONDS_A_SOLVE * count
        self._factored = h
        # A field that is zero but for rounding must not be followed to its last digit.
        signs = np.random.default_rng(0).choice([-1, 1], len(self._y))
        noise = abs(self._solves[0]((signs * (abs(values) @ abs(self._y[:, 0])))[:, None])[:, 0])
        noise = np.sqrt(self._shares @ (noise + abs(self._y[:, 0])) ** 2)
        self._noise = _ROUNDING * np.nan_to_num(noise, posinf=0)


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
        options = {"SymmetricMode": True, "DiagPivotThresh": 1e-12}
        lu = sparse.linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", options=options)
    except RuntimeError:
        return lambda rows: np.nan * rows, 0
    return lambda rows: units[:, None] * lu.solve(factors * rows), lu.nnz


def _extrapolation(stages: np.ndarray, length: float) -> Callable[[float], np.ndarray]:
    """From the next step's length to the changes at its stages, by the last step's cubic."""
    changes = np.moveaxis(stages - stages[-1], 0, -1)
    return lambda h: changes @ cubic_weights(1 + min(h / length, 2.5) * STAGES[1:], 0).T
