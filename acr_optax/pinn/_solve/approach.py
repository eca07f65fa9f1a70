"""Brings a fit near its readings, from first guesses that may be far off.

The readings may at first bend the equations. The fields then follow them whatever the unknowns are,
and the unknowns follow the fields. An attempt that ends far from the readings is made again: with
more modes while that helps, and then from other guesses.
"""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from acr_optax.pinn._loss.readings import Readings
from acr_optax.pinn._methods.least_squares import Fit, LeastSquares, norm
from acr_optax.pinn._methods.scaling import Space
from acr_optax.pinn._model.layout import Params

_ROWS = 1000
_TRUSTS, _NEAR_THE_TERMS = (1, 0.1, 0.01, 0.001), 3e-3
_FAR = 0.35  # a misfit, over the readings' spread
_LOST = 0.55  # one that says nothing of whether the modes suffice
_MOST_ATTEMPTS, _MOST_WORK = 12, 1200  # the second is in modes, summed over the attempts


class Attempt(NamedTuple):
    misfit: float
    residual: float
    params: Params
    degrees: tuple[int, ...]
    guess: int


class Approach:
    """The attempts so far.

    Attributes:
        needs_modes: Whether the next should have more modes than `degrees`, or else other guesses.
    """

    def __init__(self, readings: Readings, kept: np.ndarray) -> None:
        self._readings, self._kept = readings, kept
        self.attempts: list[Attempt] = []
        self.needs_modes, self.degrees = True, ()
        self._work = self._other_guesses = 0

    @property
    def best(self) -> Attempt:
        """The first of those that came about the nearest."""
        least = min(attempt.misfit for attempt in self.attempts)
        return next(attempt for attempt in self.attempts if attempt.misfit <= 1.02 * least)

    def softened(self, system: LeastSquares) -> LeastSquares:
        """With readings as terms like any other, and no more of them than a start needs."""
        batches, most = dict(system.batches), max(_ROWS, len(system.space.columns))
        for name, rows in self._readings.whole_rows(self._kept).items():
            rows = np.sort(np.random.default_rng(0).permutation(rows)[:most])
            batches[name] = jax.tree.map(lambda array, rows=rows: array[rows], batches[name])
        system = dataclasses.replace(system, batches=batches, keeps_signs=True)
        is_moved = ~np.isin(system.space.columns, _common_factors(system))
        return dataclasses.replace(system, space=Space(*(part[is_moved] for part in system.space)))

    @staticmethod
    def stiffened(system: LeastSquares, fit: Fit) -> Fit:
        """The readings count less and less, until the exact terms are nearly met."""
        best = fit
        for trust in _TRUSTS:
            if best.residual < _NEAR_THE_TERMS:
                break
            fit = dataclasses.replace(system, trust=trust).fit(fit.vector, 40, 1e-2)
            if fit.residual < best.residual / 2:
                best = fit
            elif trust < 1:  # what is left is for lack of modes, and would only shrink the fields
                break
        return best

    def factors(self, count: int) -> np.ndarray:
        """On the first guesses: none, then one common to all, and then one for each."""
        if (number := self._other_guesses) < 3:
            return np.full(count, (1, 100, 0.01)[number])
        return 100 ** np.random.default_rng(number).uniform(-1.2, 1.2, count)

    def goes_on(self, system: LeastSquares, fit: Fit, degrees: tuple[int, ...]) -> bool:
        """Notes an attempt, and tells whether to make another. `system` has all the readings."""
        readings, before = self._readings, self.best.misfit if self.attempts else np.inf
        misses = readings.listed(system.residuals(fit.vector)) / readings.spreads[readings.owners]
        misses = np.clip(np.nan_to_num(misses, nan=1), -1, 1)  # so that faults count for little
        misfit = float(np.sqrt(np.mean(misses[self._kept] ** 2))) + min(fit.residual, 1)
        params = system.kernels.unravel(fit.vector)
        self.attempts.append(Attempt(misfit, fit.residual, params, degrees, self._other_guesses))
        self._work += len(fit.lengths)
        is_noise = len(misses) >= 20 and abs(readings.likeness(misses, self._kept)) < 0.3
        if misfit < _FAR or (is_noise and misfit < _LOST):
            return False

        # Two readings show a wave, and it takes more than pi modes.
        has_room = len(fit.lengths) < 2 * len(readings) * len(fit.scales)
        is_lost = misfit > _LOST and has_room and self._work < _MOST_WORK / 4
        self.needs_modes = misfit < 0.98 * before or (is_lost and not self._other_guesses)
        self._other_guesses += not self.needs_modes
        self.degrees = degrees if self.needs_modes or misfit > _LOST else self.best.degrees
        has_options = self.needs_modes or (system.space.owners < 0).any()
        has_time = len(self.attempts) < _MOST_ATTEMPTS and self._work < _MOST_WORK
        agreeing = {own.guess for own in self.attempts if own.misfit < 1.02 * self.best.misfit}
        is_confirmed = len(agreeing) > 2 and self.best.misfit < _LOST
        return bool(has_options and has_time and not (is_confirmed or system.is_late()))


def _common_factors(system: LeastSquares) -> list[int]:
    """One of each set of unknowns that only scales a term, as in `m u'' + k u`.

    It must be held, or Newton's method would meet the term by making all of them zero.
    """
    space, terms = system.space, system.kernels.objective.conditions
    if not (is_unknown := space.owners < 0).any():
        return []
    sizes = np.random.default_rng(0).uniform(0.5, 1, len(is_unknown))
    vector = system.moved(np.zeros(system.kernels.size), sizes * (space.smoothness**2 + is_unknown))
    few = {name: jax.tree.map(lambda a: a[:64], batch) for name, batch in system.batches.items()}
    system, places = dataclasses.replace(system, batches=few), space.columns[is_unknown]
    residuals, jacobians = system.residuals(vector), system.jacobians(vector)
    parts = [
        (terms[name], own, jacobians[name][:, component][:, is_unknown] * vector[places])
        for name, rows in residuals.items()
        for component, own in enumerate(rows.T)
    ]
    if not all(np.isfinite(own).all() and np.isfinite(slopes).all() for _, own, slopes in parts):
        return []

    def is_factor(chosen: np.ndarray) -> bool:
        """By Euler's theorem: it scales each exact term or leaves it alone, as it does readings."""
        return bool(chosen.any()) and all(
            min(norm(slopes @ chosen), norm(slopes @ chosen - own * (not term.measured)))
            <= 1e-12 * norm(own)
            for term, own, slopes in parts
        )

    sets = [np.linalg.lstsq(slopes, own)[0] > 0.5 for term, own, slopes in parts if term.interior]
    return [places[chosen][0] for chosen in sets if is_factor(chosen)]
