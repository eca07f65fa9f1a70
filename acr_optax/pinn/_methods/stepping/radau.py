"""Radau IIA of the fifth order, for implicit equations of up to the second order in time.

It is stable however stiff they are, and as a one-step method loses nothing at a switch. SciPy's
takes neither algebraic rows nor a mass that depends on the state. The sensitivities share the steps
and the factors of the solution, so they are the derivatives of just what is computed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from acr_optax.pinn._core import deadline
from acr_optax.pinn._methods.spectral.scaling import nonzero
from acr_optax.pinn._methods.stepping.newton import CONVERGED, Newton
from acr_optax.pinn._methods.stepping.terms import UnsuitedError
from acr_optax.pinn._methods.stepping.trajectory import Trajectory, cubic_weights
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.grid import STAGES

_POINTS = np.append(STAGES[1:], 0.4)  # the stages, and where the defect estimates the error
_VALUES, _RATES = (cubic_weights(_POINTS, order)[:, 1:].T for order in (0, 1))
_QUADRATIC = np.vander(_POINTS[3:], 3)[0] @ np.linalg.inv(np.vander(_POINTS[:3]))
_EIGENVALUES, _VECTORS = np.linalg.eig(_RATES[:, :3].T)
_REAL = int(abs(np.imag(_EIGENVALUES)).argmin())
_COMPLEX = int(np.imag(_EIGENVALUES).argmax())
_INVERSE = np.linalg.inv(_VECTORS)

_LARGE = 4000  # entries, beyond which a factorisation is worth a few more steps and iterations
_ITERATIONS = 8  # of Newton's method, beyond which a shorter step is cheaper
# A field that has faded far below its scale may grow again, with whatever relative error it has by
# then. So it gets a few more iterations, in which its scale is at most so many times its size.
_FAINT = 100
_FAINT_ITERATIONS = 3
_LOOSER = 100  # the tolerance for a sensitivity, which only steers a fit
_MOST_LEAP = 40  # of a field's variation, in one step
_UNSEEN = 30  # the error of two Euler steps, over their difference, for a source up to `t^-0.9`
_SHORTEST = 1e-13  # of the time between two switches; a shorter step is lost to rounding


class Radau:
    """One pass through time.

    Args:
        unchecked: The share of the time between two switches up to which a step may have any error.
            After a jump in the data, the first ones have a large one however short they are.
        longest: A longer step might damp an instability before its error shows.
    """

    def __init__(self, newton: Newton, unchecked: float, longest: float) -> None:
        self._newton = newton
        self._system = system = newton.system
        self._unchecked = unchecked
        self._longest = longest
        orders = np.array([system.problem.order(TIME, name) for name in system.mesh.layout.fields])
        self._has_inertia = (orders == 2)[newton.owners] if orders.max() == 2 else None
        self._has_rate = (orders > 0)[newton.owners] & system.mesh.is_cell
        self._skipped = np.zeros(len(orders))  # of each field, by the steps that settle it
        self._is_large = system.mesh.size > _LARGE
        self._slopes: Any = 0  # the largest that any sensitivity of each field has been
        self._is_fresh = False  # whether the Jacobians are of this step

    def run(self, state: np.ndarray, most_work: float, most_values: float) -> Trajectory:
        """From `y` and `y'` by (order, entry, member)."""
        self._y, self._v = state
        newton = self._newton
        stops = self._system.problem.stops
        newton.begin_at(self._y)
        steps = []
        values = []
        # It follows the longest, or two passes would begin with the same steps and the same error.
        length = self._longest / 60 * (stops[1] - stops[0]) / np.ptp(stops)
        for start, stop, window in self._system.problem.stretches():
            self._time = start
            self._window = window
            shortest = max(_SHORTEST * (stop - start), 4 * (window[0] - start))
            unchecked = max(self._unchecked * (stop - start), 100 * shortest)
            if start == stops[0]:
                self._settle(stop - start)
                newton.begin_at(self._y)
            guess = None
            while (left := stop - self._time) > 0:
                deadline.check()
                if self._system.work > most_work or 4 * len(values) * self._y.size > most_values:
                    raise UnsuitedError
                h = left / np.ceil(left / min(length, self._longest) / 1.05)
                jets, error = self._try(h, guess(h) if guess else 0)
                if jets is not None and (error <= 1 or (h < unchecked and self._unchecked)):
                    steps.append((self._time, stop if h == left else self._time + h))
                    values.append(np.concatenate([self._y[None], jets[0].transpose(2, 0, 1)[:3]]))
                    guess = _extrapolation(values[-1], h)
                    self._accept(steps[-1][1], jets[:2, ..., 2])
                    length = max(self._next_length(h, error, length), 2.3 * h * (h < unchecked))
                elif self._time == start:  # the data may have jumped
                    self._settle(stop - start)
                elif h < shortest:
                    raise UnsuitedError
                elif jets is None:
                    length = 0.4 * h
                    guess = None
                else:
                    length = max(h * max(0.8 * error**-0.25, 0.05), 0.9 * unchecked)
        found = newton.trajectory(steps, values)
        skipped = _UNSEEN * np.max(self._skipped / nonzero(newton.scales))
        return found._replace(least_error=max(found.least_error, min(skipped, 1)))

    def _accept(self, time: float, state: np.ndarray) -> None:
        self._time = time
        self._y, self._v = state
        self._newton.scales = self._newton.varied(self._y)
        self._is_fresh = False

    def _next_length(self, h: float, error: float, meant: float) -> float:
        """A small change is not worth new factors. A step that a stop cut short says little."""
        factor = np.clip(0.85 * (error + 1e-9) ** -0.25, 0.8, 6)
        is_kept = 0.9 < factor < (2.5 if self._is_large else 1.5)
        return max(h if is_kept else h * factor, meant * (error < 0.5))

    def _settle(self, span: float) -> None:
        """Two tiny steps of Euler's, after which the algebraic entries fit the others."""
        h = span * (1e-8 if self._system.has_multiplier else _SHORTEST)
        states = [self._y[:, 0]]
        for _ in range(2):
            self._time = max(self._time + h, np.nextafter(self._time, np.inf))
            time = max(self._time, self._window[0])
            self._y, self._v = self._newton.euler_step(time, self._y, self._v, h)
            states.append(self._y[:, 0])
        # A source like `1 / sqrt(t)` adds more in them than they see, and does so in every pass.
        first, second = np.diff(states, axis=0) * self._has_rate
        self._skipped += self._system.mesh.shares @ np.minimum(abs(second - first), abs(second))

    def _try(self, h: float, guess: Any) -> tuple[np.ndarray | None, float]:
        """The jets at the points, and the error over the tolerance. `None` if Newton fails."""
        newton = self._newton
        for waves in self._system.waves:
            if waves.upwindings:
                waves.follow(self._time, self._y[:, 0], newton.unknowns[0])
        changes = np.zeros((*self._y.shape, 3)) + guess
        times = np.clip(self._time + h * _POINTS, *self._window)
        jets = self._jets(changes, h)
        if not newton.jacobians:
            newton.linearise(times[1], jets[..., 0, 1])
            self._is_fresh = True
        if abs(h - newton.factored) > 0.1 * h:
            newton.factor(self._y, h, _EIGENVALUES[_REAL].real, _EIGENVALUES[_COMPLEX])

        last = None
        for iteration in range(_ITERATIONS):
            moves, errors = self._corrections(self._system.residuals(times, jets, newton.unknowns))
            changes -= moves
            jets = self._jets(changes, h)
            scales = newton.varied(jets[0, ..., 2])
            move = abs(moves[:, 0]).max(1)
            size = newton.size(move, scales)
            rate = 0.5 if last is None else size / (newton.size(last, scales) + 1e-300)
            if not np.isfinite(size) or (size > 1e-3 and rate > (0.9 if iteration > 1 else 2)):
                break
            left = size * max(rate / max(1 - rate, 0.01), 0.1)
            is_met = size < 1e-3 or left < CONVERGED
            if is_met and iteration < _FAINT_ITERATIONS:
                faint = np.fmin(scales, _FAINT * newton.sizes(jets[0, :, 0, 2]))
                is_met = newton.size(move, faint) <= max(size, 1)
            # The sensitivities must converge too, which one iteration does not show.
            if is_met and (iteration or len(newton.unknowns) == 1):
                if iteration > (4 if self._is_large else 2):
                    newton.jacobians = []
                return jets, self._error(errors, jets, h, scales)
            last = move
        newton.jacobians = []
        is_hopeless = self._is_fresh and (newton.factored == h or np.ndim(guess) == 0)
        return (None, np.inf) if is_hopeless else self._try(h, guess)

    def _corrections(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the stages, which decouple in the method's eigenvectors, and for the defect."""
        defect = rows[..., 3] - rows[..., :3] @ _QUADRATIC  # what the corrections will leave
        real = np.hstack([rows[..., :3] @ _INVERSE[_REAL].real, defect])
        real, errors = np.split(self._newton.solve(0, real), 2, axis=1)
        other = self._newton.solve(1, rows[..., :3] @ _INVERSE[_COMPLEX])
        moves = real[..., None] * np.real(_VECTORS[:, _REAL])
        return moves + 2 * np.real(other[..., None] * _VECTORS[:, _COMPLEX]), errors

    def _error(self, errors: np.ndarray, jets: np.ndarray, h: float, scales: np.ndarray) -> float:
        newton = self._newton
        if self._has_inertia is not None:
            speeds = jets[1, :, 0] - self._v[:, :1]
            lags = self._has_inertia * abs(speeds[:, 3] - speeds[:, :3] @ _VALUES[:, 3]) * h / 4
            errors[:, 0] = abs(errors[:, 0]) + lags
        # Far from its range an equation may go flat, and seem to be met.
        leap = np.max(scales / newton.scales, where=newton.scales > newton.noise, initial=0)
        error = max(newton.size(errors[:, 0], scales), leap / _MOST_LEAP)
        if errors.shape[1] == 1:
            return error
        self._slopes = np.fmax(self._slopes, newton.sizes(abs(jets[0, :, 1:, 2]).max(1)))
        return max(error, newton.size(abs(errors).max(1), _LOOSER * np.fmax(self._slopes, scales)))

    def _jets(self, changes: np.ndarray, h: float) -> np.ndarray:
        """From the changes at the stages, by (order, entry, member, point)."""
        jets = np.zeros((3, *self._y.shape, len(_POINTS)))
        flat = changes.reshape(-1, 3)
        jets[0] = self._y[..., None] + (flat @ _VALUES).reshape(jets.shape[1:])
        jets[1] = (flat @ (_RATES / h)).reshape(jets.shape[1:])
        if self._has_inertia is not None:
            jets[2] = (jets[1, ..., :3] - self._v[..., None]) @ (_RATES / h)
        return jets


def _extrapolation(stages: np.ndarray, length: float) -> Callable[[float], np.ndarray]:
    """From the next step's length to the changes at its stages, by the last step's cubic."""
    changes = np.moveaxis(stages - stages[-1], 0, -1)
    return lambda h: changes @ cubic_weights(1 + min(h / length, 2.5) * STAGES[1:], 0).T
