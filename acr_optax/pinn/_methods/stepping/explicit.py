"""Shu and Osher's explicit method of the third order, for equations that are not stiff.

Where a front crosses cell after cell, an implicit step can be no longer, and costs ten times as
much.
"""

import itertools
import math
from typing import Any

import numpy as np

from acr_optax.pinn._core import deadline
from acr_optax.pinn._methods.stepping.newton import factored
from acr_optax.pinn._methods.stepping.system import SemiDiscrete
from acr_optax.pinn._methods.stepping.terms import UnsuitedError
from acr_optax.pinn._methods.stepping.trajectory import Trajectory
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.grid import STAGES

_COURANT = 0.7  # a margin below 1, since the speeds change within a step
_COURANT_AT_WALLS = 0.4  # for the one-sided differences of a high order
_STORED = 5.6  # steps for each one that is stored, which then take 1, 3 and 2 to its stages
_MOST_SUBSTEPS = 1e3  # in a stored step; with more the equations are stiff
_ITERATIONS = 30  # for nonlinear conditions on the walls; linear ones take one
_NO_UNKNOWNS = np.zeros((1, 0))


def explicit_steps(system: SemiDiscrete, trajectory: Trajectory) -> float:
    """How many would be stable for a solution, if the system can take them at all."""
    problem = system.problem
    mesh = system.mesh
    is_plain = len(mesh.solids) == len(mesh.patches) and not mesh.layout.guesses
    is_plain &= all(problem.order(TIME, field) == 1 for field in mesh.layout.fields)
    is_plain &= not any(TIME in along for term in problem.conditions for along in term.along)
    is_plain &= all(
        along == [TIME] for term in problem.equations for along in term.along if TIME in along
    )
    is_plain &= 0 < max(map(problem.order, problem.space), default=0) <= 2
    if not is_plain:
        return math.inf
    rates = []
    steps = np.linspace(0, len(trajectory.steps) - 1, 6, dtype=int)
    for step, waves in itertools.product(steps, system.waves):
        state = trajectory.values[step, -1, :, 0]
        waves.freeze(trajectory.steps[step].mean(), state, _NO_UNKNOWNS[0])
        is_regular = np.isfinite(waves.inverse_masses).all()
        rates.append(waves.fastest_rates()[1] if is_regular else math.inf)
    return max(rates) * np.ptp(trajectory.steps) / _COURANT


class Explicit:
    """One pass through time. After each stage the walls are fitted to their conditions.

    Args:
        longest: For a stored step, which takes at least one to each of its three stages.
    """

    def __init__(self, system: SemiDiscrete, longest: float) -> None:
        self._system = system
        self._longest = longest
        self._cells = [waves.patch.cells.T for waves in system.waves]
        self._walls = np.setdiff1d(range(system.mesh.size), np.hstack(self._cells))
        self._jets = np.zeros((3, system.mesh.size, 1, 1))
        self._solve: Any = None
        has_walls = len(self._walls) > 1  # beside the spare entry
        self._courant = _COURANT_AT_WALLS if system.mesh.is_smooth and has_walls else _COURANT
        self._iterations = _ITERATIONS if system.conditions or has_walls else 0
        self._is_linear = all(rows.term.is_constant for rows in system.conditions)

    def run(self, state: np.ndarray, most_work: float, most_values: float) -> Trajectory:
        system = self._system
        y = state[0, :, 0]
        for waves in system.waves:
            waves.follow(system.problem.stops[0], y, _NO_UNKNOWNS[0])
            waves.sharpen()
        steps = []
        values = []
        shortest = 5 * y.size * np.ptp(system.problem.stops) / most_values  # that can be stored
        for time, stop, self._window in system.problem.stretches():
            y = self._with_walls(time, y)
            while (left := stop - time) > 0:
                deadline.check()
                if system.work > most_work or 4 * len(values) * y.size > most_values:
                    raise UnsuitedError
                length = min(_STORED * self._stable_steps(time, y)[0], self._longest)
                length = left / math.ceil(left / max(length, shortest))
                steps.append((time, stop if length == left else time + length))
                values.append([y])
                for begin, end in itertools.pairwise(time + length * STAGES):
                    values[-1].append(y := self._advanced(y, begin, end))
                time = steps[-1][1]
        sizes = np.sqrt(system.mesh.shares @ y**2)
        values = np.array(values)[..., None]
        return Trajectory(system.mesh, _NO_UNKNOWNS, np.array(steps), values, sizes, 0)

    def _advanced(self, y: np.ndarray, time: float, end: float) -> np.ndarray:
        count = 2
        while count > 1:
            count = math.ceil((end - time) / self._stable_steps(time, y)[1])
            h = (end - time) / max(count, 1)
            stage = y
            for share, begins, ends in ((1, 0, 1), (1 / 4, 1, 1 / 2), (2 / 3, 1 / 2, 1)):
                moved = stage + h * self._rates(time + begins * h, stage, is_frozen=not begins)
                stage = self._with_walls(time + ends * h, y + share * (moved - y))
            y = stage
            time = time + h
        return y

    def _stable_steps(self, time: float, y: np.ndarray) -> np.ndarray:
        """For the waves alone, and for all."""
        if not np.isfinite(y).all():
            raise UnsuitedError
        for waves in self._system.waves:
            waves.follow(np.clip(time, *self._window), y, _NO_UNKNOWNS[0])
        rates = np.max([waves.fastest_rates() for waves in self._system.waves], axis=0)
        if rates[1] * self._longest > _MOST_SUBSTEPS:
            raise UnsuitedError
        return np.minimum(self._courant / rates, [np.inf, self._longest / 2])

    def _rates(self, time: float, y: np.ndarray, is_frozen: bool) -> np.ndarray:
        rows = self._residuals(time, y, self._system.equations)
        rates = np.zeros_like(y)
        for waves, cells in zip(self._system.waves, self._cells, strict=True):
            if not (is_frozen or waves.has_constant_mass):
                waves.freeze(np.clip(time, *self._window), y, _NO_UNKNOWNS[0])
            rates[cells] = -np.einsum("ijc,jc->ic", waves.inverse_masses, rows[cells])
        return rates

    def _with_walls(self, time: float, y: np.ndarray) -> np.ndarray:
        """By Newton's method, with an old factor while that serves."""
        system = self._system
        walls = self._walls
        y = y.copy()
        for iteration in range(self._iterations):
            rows = self._residuals(time, y, system.conditions)[walls, None]
            if not self._solve or iteration > 1:
                arguments = np.clip(time, *self._window), self._jets[..., 0, 0], _NO_UNKNOWNS[0]
                matrix = system.jacobians(*arguments, system.conditions)[0][walls][:, walls]
                self._solve = factored(matrix, np.ones(len(walls)))[0]
            move = self._solve(rows)[:, 0]
            y[walls] -= move
            if self._is_linear or (abs(move) <= 1e-4 * abs(y[walls])).all():
                break
        return y

    def _residuals(self, time: float, y: np.ndarray, parts: Any) -> np.ndarray:
        self._jets[0, :, 0, 0] = y
        times = np.array([min(max(time, self._window[0]), self._window[1])])
        return self._system.residuals(times, self._jets, _NO_UNKNOWNS, parts)[:, 0, 0]
