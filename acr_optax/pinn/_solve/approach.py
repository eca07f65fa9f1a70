"""Brings a fit near its readings, from first guesses that may be far off.

The readings may at first bend the equations. The fields then follow them whatever the unknowns are,
and the unknowns follow the fields. An attempt that ends far from the readings is made again: with
more modes while that helps, and then from other guesses.
"""

import dataclasses
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from acr_optax.pinn._core import deadline
from acr_optax.pinn._methods.spectral.first_guess import first_guess, smoothly
from acr_optax.pinn._methods.spectral.newton import ITERATIONS, Fit, minimise
from acr_optax.pinn._methods.spectral.scaling import nonzero, norm
from acr_optax.pinn._methods.spectral.spaces import Expansion, Space
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.spectral.system import System
from acr_optax.pinn._methods.spectral.terms import Role
from acr_optax.pinn._solve.mode_controller import ModeController

_ROWS = 1000  # of readings, which suffice for a start
_DATA_WEIGHTS = (1, 0.1, 0.01, 0.001)  # in turn, each fit starting from the last
_NEAR_THE_TERMS = 3e-3  # a weighted residual, from which the exact fit converges
_ALIKE = 1.02  # the ratio of two misfits that are taken for one minimum
FAR = 0.35  # a misfit, over the readings' spread
_LOST = 0.55  # one that says nothing of whether the modes suffice
_MOST_STARTS = 12  # after which the best must do
_MOST_WORK = 1200  # in modes, summed over the starts


class Restart(NamedTuple):
    """Where one attempt ended, and the number of its first guesses."""

    misfit: float
    residual: float
    expansion: Expansion
    guess: int


class Approach:
    """`kept` tells for each reading whether it counts."""

    def __init__(self, statement: Statement, controller: ModeController, kept: np.ndarray) -> None:
        assert statement.readings
        self._statement = statement
        self._readings = statement.readings
        self._controller = controller
        self._kept = kept
        self._starts: list[Restart] = []
        self._guess = 0

    @property
    def best(self) -> Restart:
        """The first of those that came about the nearest."""
        least = min(start.misfit for start in self._starts)
        return next(start for start in self._starts if start.misfit <= _ALIKE * least)

    def advance(
        self,
        system: System,
        last: Expansion | None,
        goal: float,
        are_conditions: Callable[[Fit], bool],
    ) -> Fit | Space | Expansion:
        """A soft fit to judge like any other, a space to start again in, or the best of all."""
        soft = self._softened(system)
        vector = last.on(system.space).vector if last else self._first_vector(soft)
        if 0 < system.equations(vector) < len(system.space.layout.fields):
            self._starts.append(Restart(0, 0, Expansion(system.space, vector), 0))
            return Expansion(system.space, vector if last else smoothly(soft, vector))

        fit = minimise(soft, vector, ITERATIONS)
        is_gaining = goal < fit.residual < np.inf and not self._starts
        if is_gaining and not self._controller.is_stalled(fit.residual, goal):
            return fit
        # Readings without noise may well serve as a condition, and then need no smoothing.
        if max(fit.residual, fit.misfit) <= goal and are_conditions(fit):
            return fit
        self._controller.memory = []
        return self._next(system, _stiffened(fit)) or self.best.expansion

    def _softened(self, system: System) -> System:
        """With readings as terms like any other, and no more of them than a start needs."""
        batches = {}
        for name, rows in self._readings.whole_rows(self._kept).items():
            rows = np.random.default_rng(0).permutation(rows)[: max(_ROWS, system.space.size)]
            batch = jax.tree.map(operator.itemgetter(np.sort(rows)), system.terms[name].batch)
            batches[name] = batch._replace(weights=np.full(len(rows), 1 / len(rows)))
        system = system.on(batches)
        return dataclasses.replace(system, keeps_signs=True, held=_common_factors(system))

    def _first_vector(self, system: System) -> np.ndarray:
        """The first guesses, then with one factor on all, and then with one on each."""
        vector = system.space.zero().vector
        unknowns = vector[system.space.unknowns]
        if self._guess < 3:
            unknowns *= (1, 100, 0.01)[self._guess]
        else:
            unknowns *= 100 ** np.random.default_rng(self._guess).uniform(-1.2, 1.2, len(unknowns))
        return first_guess(self._statement, dataclasses.replace(system, held=()), vector)

    def _next(self, system: System, fit: Fit) -> Space | None:
        """Notes an attempt, and gives the space for another. `system` has all the readings."""
        readings = self._readings
        space = system.space
        before = self.best.misfit if self._starts else np.inf
        residuals = readings.listed(system.residuals(fit.vector))
        residuals = np.nan_to_num(residuals / readings.spreads[readings.owners], nan=1)
        residuals = residuals.clip(-1, 1)  # so that faults count for little
        misfit = float(np.sqrt(np.mean(residuals[self._kept] ** 2))) + min(fit.residual, 1)
        self._starts.append(Restart(misfit, fit.residual, fit.expansion, self._guess))
        is_noise = len(residuals) >= 20 and abs(readings.likeness(residuals, self._kept)) < 0.3
        if misfit < FAR or (is_noise and misfit < _LOST):
            return None

        work = sum(start.expansion.space.size for start in self._starts)
        # Two readings show a wave, and it takes more than pi modes.
        has_room = space.size < 2 * len(readings) * len(space.layout.fields)
        is_lost = misfit > _LOST and has_room and work < _MOST_WORK / 4
        needs_modes = misfit < 0.98 * before or (is_lost and not self._guess)
        self._guess += not needs_modes
        agreeing = {
            start.guess for start in self._starts if start.misfit < _ALIKE * self.best.misfit
        }
        is_confirmed = len(agreeing) > 2 and self.best.misfit < _LOST
        is_spent = len(self._starts) >= _MOST_STARTS or work >= _MOST_WORK or deadline.is_due()
        if is_confirmed or is_spent or not (needs_modes or space.layout.guesses):
            return None
        if needs_modes:
            return self._controller.grown(space, self._controller.is_space) or space
        return space if misfit > _LOST else self.best.expansion.space


def _stiffened(fit: Fit) -> Fit:
    """The readings count less and less, until the exact terms are nearly met."""
    best = fit
    for weight in _DATA_WEIGHTS:
        if best.residual < _NEAR_THE_TERMS:
            break
        fit = minimise(fit.system.with_data_weight(weight), fit.vector, ITERATIONS, 1e-2)
        if fit.residual < best.residual / 2:
            best = fit
        elif weight < 1:  # what is left is for lack of modes, and would only shrink the fields
            break
    return best


def _common_factors(system: System) -> list[int]:
    """One of each set of unknowns that only scales a term, as in `m u'' + k u`.

    It must be held, or Newton's method would meet the term by making all of them zero.
    """
    space = system.space
    sizes = space.smoothness**2
    sizes[space.unknowns] = nonzero(abs(space.zero().unknowns))
    vector = sizes * np.random.default_rng(0).uniform(0.5, 1, space.size)
    terms = [term.at(vector) for term in system.terms.values() if space.layout.guesses]
    if not all(term.is_finite() for term in terms):
        return []
    parts = [
        (term.term.role, residuals, term.by_unknowns[:, component] * vector[space.unknowns])
        for term in terms
        for component, residuals in enumerate(term.residuals.T)
    ]

    def is_factor(chosen: np.ndarray) -> bool:
        """By Euler's theorem: it scales each exact term or leaves it alone, as it does readings."""
        return bool(chosen.any()) and all(
            min(norm(slopes @ chosen), norm(slopes @ chosen - rows * (role is not Role.DATA)))
            <= 1e-12 * norm(rows)
            for role, rows, slopes in parts
        )

    equations = [(rows, slopes) for role, rows, slopes in parts if role is Role.EQUATION]
    sets = [np.linalg.lstsq(slopes, rows)[0] > 0.5 for rows, slopes in equations]
    return [space.unknowns.start + chosen.argmax() for chosen in sets if is_factor(chosen)]
