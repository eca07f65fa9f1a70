"""Chooses global modes and blocks of time, as an ODE solver chooses its order and step."""

import dataclasses
import functools
import operator
from collections.abc import Sequence

import jax
import numpy as np

from acr_optax.pinn._core import deadline
from acr_optax.pinn._loss import dispersion
from acr_optax.pinn._loss.blocks import Window
from acr_optax.pinn._loss.collocation import joined
from acr_optax.pinn._methods.likelihood.pins import MOST_FREE_COST
from acr_optax.pinn._methods.spectral.collocation import Collocation
from acr_optax.pinn._methods.spectral.eigenmode import nearest_mode
from acr_optax.pinn._methods.spectral.first_guess import at_rest, first_guess
from acr_optax.pinn._methods.spectral.newton import (
    ITERATIONS,
    ROUNDING,
    Fit,
    minimise,
    sensitivity_of,
)
from acr_optax.pinn._methods.spectral.sampler import values_at
from acr_optax.pinn._methods.spectral.scaling import DATA_WEIGHT, capped, norm
from acr_optax.pinn._methods.spectral.spaces import Expansion, Space
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.spectral.system import System
from acr_optax.pinn._methods.spectral.terms import DiscreteTerm, Role
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._solve import continuation, controller, flaws
from acr_optax.pinn._solve.controller import GROWTH, Aim, Candidate, Controller, Goals
from acr_optax.pinn._solve.verdict import ROUGH, Finding

MOST_COORDINATES = 4  # with more, a dense fit has room for too few degrees
_FIRST_DEGREES = (20, 14, 10, 6)  # by the number of coordinates, as are the next three
_DEGREES_IN_TIME = (24, 12, 12, 8)
_BREAK_EVEN = (400, 1200, 1500)  # modes, beyond which cells are quicker
_BREAK_EVEN_WHILE_GAINING = (400, 1200, 5000)  # for equations up to the second order
_MOST_MODES = 5000  # a dense factorisation then takes about half a minute
_MOST_MODES_IN_A_BLOCK = 3500  # fewer, since there are many blocks
_MOST_MODES_WHEN_ROUGH = 1000  # in a block, once the tolerance is lost
_MOST_MODES_FOR_HOMOTOPY = 700  # with more it takes longer than cells would
_MOST_DEGREE = 1000  # beyond it, rounding spoils the derivatives
_KEPT_POINTS = 16  # of those at which the validation finds a large residual
_FAR_WORSE = 10  # than the rest, if a residual is to call for more points
_MOST_GAIN = 1e6  # of error per unit of residual
_MOST_STEADY_GAIN = 1e9  # a ridge alone allows over 1e10


class ModeController(Controller):
    """Its `memory` has the residuals of the tries that missed.

    Attributes:
        has_successor: Whether cells can take over, so that it may give up early.
    """

    def __init__(self, statement: Statement, tolerance: float, has_successor: bool) -> None:
        layout = statement.layout
        time = statement.time_axis
        self.has_successor = has_successor
        self.memory: list[float] = []
        # A pass through time is costly to repeat, where one more try on the whole is not.
        first = min(tolerance * (100 if time is None else 1), ROUGH)
        self.goals = Goals(first, ROUGH, (0, 0.5 if time is None else 0.1))
        self.is_space = np.arange(len(layout.bounds)) != time
        self._statement = statement
        self._collocation = Collocation(statement)
        self._breakpoints = statement.collocation.breakpoints
        self._is_periodic = np.isin(layout.coordinates, layout.periodic)
        self._length = 0.0  # that the last block was meant to have

    def first(self, last_pass: Sequence[Expansion] = ()) -> Space:
        """A later pass starts with the modes that the last has come to."""
        count = len(self.is_space)
        degrees = np.where(self.is_space, _FIRST_DEGREES[count - 1], _DEGREES_IN_TIME[count - 1])
        space = Space(self._statement.layout, ()).with_degrees(degrees)
        if self._statement.time_axis is None:
            return space
        start, stop = (last_pass[0].space if last_pass else space).bounds[TIME]
        return self.block(last_pass[-1].space if last_pass else space, start, stop - start)

    def block(self, guide: Space, start: float, length: float) -> Space:
        self.memory = []
        return self._during(guide, start, length)

    def rough(self, guide: Space, window: Window) -> Space:
        return dataclasses.replace(self._few_modes(guide), window=window)

    def system(self, space: Space, earlier: Sequence[Expansion]) -> System:
        return self._collocation.system(space, earlier)

    def probe(self, system: System) -> DiscreteTerm:
        return self._collocation.probe(system.space)

    def start(
        self, system: System, last: Expansion | None, earlier: Sequence[Expansion]
    ) -> np.ndarray | Space:
        space = system.space
        if last or earlier:
            return (last or earlier[-1].frozen(1)).on(space).vector
        if self._statement.problem.guess or (mode := nearest_mode(system)) is None:
            return first_guess(self._statement, system, space.zero().vector)
        # An eigenproblem starts once the basis resolves the mode that is meant.
        sizes = abs(mode) * (space.owners >= 0)
        is_short = _tails(space, sizes / norm(sizes)) > 10 * ROUGH
        return (not deadline.is_due() and self.grown(space, is_short)) or mode

    def solve(
        self, system: System, vector: np.ndarray, goal: float, precision: float | None
    ) -> Fit:
        space = system.space
        fit = minimise(system, vector, 8 if space.window else ITERATIONS, precision)
        is_astray = self.is_stalled(fit.residual, max(goal, ROUGH)) and len(self.memory) < 3
        is_small = not self.has_successor or space.size < _MOST_MODES_FOR_HOMOTOPY
        may_help = is_astray and is_small and not (space.window or fit.misfit)
        if not may_help or continuation.is_linear(fit):
            return fit
        zero = space.zero().vector
        has_guess = self._statement.problem.guess
        start = first_guess(self._statement, system, zero) if has_guess else at_rest(system, zero)
        other = continuation.homotopy(system, start)
        return other if other.residual < fit.residual / 2 else fit

    def is_stalled(self, residual: float, goal: float) -> bool:
        return bool(self.memory) and residual > max(goal, self.memory[-1] / 2)

    def validated(
        self, candidate: Candidate, earlier: Sequence[Expansion], aim: Aim, is_final: bool
    ) -> Candidate:
        if candidate.validation or not (is_final or candidate.residual <= aim.goal):
            return candidate
        terms = self._collocation.validation(candidate.space, earlier)
        return controller.validated(candidate, terms, 3)

    def with_more_points(self, candidate: Candidate, aim: Aim) -> System | None:
        """A third as many again, drawn by the size of their residual."""
        system = candidate.fit.system
        is_worse = candidate.residual > max(aim.goal, _FAR_WORSE * candidate.fit.residual)
        if not (candidate.validation and is_worse):
            return None
        batches = {}
        for name, term in candidate.validation.system.without(Role.DATA).terms.items():
            rows = candidate.validation.rows[name]
            sizes = np.linalg.norm(rows, axis=1) * np.sqrt(len(rows))
            worst = np.argsort(-sizes)[:_KEPT_POINTS]
            worst = worst[sizes[worst] > _FAR_WORSE * candidate.residual]
            if name in self._statement.conditions:
                kept = jax.tree.map(operator.itemgetter(worst), term.batch)
                self._statement.collocation.keep(name, kept)
            batch = system.terms[name].batch
            mass = np.cumsum(np.nan_to_num(sizes, nan=0, posinf=0))
            marks = np.linspace(0, mass[-1], len(batch.points) // 3, endpoint=False)
            added = operator.itemgetter(np.unique(np.searchsorted(mass, marks)))
            both = joined([batch, jax.tree.map(added, term.batch)])
            batches[name] = both._replace(weights=np.ones(len(both.points)))
        return system.on(batches)

    def refine(self, candidate: Candidate, aim: Aim) -> Space | Finding:
        space = candidate.space
        window = candidate.space.window
        has_room = aim.blocks + 1 < self._most_blocks
        if window and has_room and len(self._breakpoints.between(space.layout.time_axis, *window)):
            return self.block(space, window[0], np.ptp(window) / 5)
        is_smooth = self._note(candidate, aim.goal)
        if not window and not np.isfinite(candidate.fit.residual):
            return Finding.NOT_FINITE
        if candidate.residual < ROUNDING:
            return Finding.SENSITIVE
        # A missing wave leaves no trace in the others, so fields that lack it look smooth.
        if is_smooth and (finer := self.grown(space, self._is_periodic, aim.is_rough, 2)):
            return finer
        if window:
            return self._refine_block(candidate, aim, is_smooth, has_room)
        if is_smooth and len(self.memory) > 1:
            return Finding.NO_SOLUTION
        if self._is_level and flaws.unmet_point(self._statement, candidate.fit):
            return Finding.POINT
        has_breakpoints = any(map(len, self._breakpoints.along))  # at which cells are cut
        # With an unknown field, a residual this large hides which changes the terms leave open.
        is_astray = candidate.fit.truncation > 0 and candidate.fit.residual > MOST_FREE_COST
        suits_cells = self.has_successor and (has_breakpoints or is_astray)
        is_lost = self._is_slow and (suits_cells or (has_breakpoints and candidate.residual > 1))
        return (not is_lost and self._grown_for(candidate, aim)) or Finding.UNRESOLVED

    def for_resonance(self, candidate: Candidate, aim: Aim) -> Space | None:
        """A natural mode that nothing excites is free, which shows only if the basis holds it."""
        fields = functools.partial(values_at, candidate.fit.expansion)
        numbers = dispersion.wave_numbers(self._statement.symbol, fields)
        for_polynomials = numbers / 2 + 5 * np.cbrt(numbers)
        needed = np.where(self._is_periodic, numbers / np.pi + 2, for_polynomials)
        return self.grown(candidate.space, np.less(candidate.space.degrees, needed), aim.is_rough)

    def is_loose(self, candidate: Candidate, coarse: Fit) -> bool:
        gain = norm(candidate.sensitivity.gains)
        coarse_gain = norm(sensitivity_of(coarse).gains)
        data_weight = candidate.fit.system.weights.data
        # A gain that the modes do not change is that of a weak condition, not of a missing one.
        most = _MOST_STEADY_GAIN if abs(gain - coarse_gain) < 0.3 * gain else _MOST_GAIN
        is_open = max(gain, coarse_gain) * min(data_weight, 1) > most
        # Where a condition is missing, each further mode finds a better way round the others.
        is_growing = gain > max(2.5 * coarse_gain, 30) and data_weight == DATA_WEIGHT
        return is_open or bool(is_growing and self.is_space.any())

    def look_closer(self, candidate: Candidate, aim: Aim, doubts: int) -> Space | None:
        """Too few modes can look like a missing condition, and so can a block that is too long."""
        if self.is_space.any():
            return self.grown(candidate.space, self.is_space, aim.is_rough) if doubts < 2 else None
        start, stop = candidate.space.bounds[TIME]
        return self._during(candidate.space, start, (stop - start) / 5) if doubts < 4 else None

    def next_block(
        self, candidate: Candidate, aim: Aim, finding: Finding | None, longest: float
    ) -> Space | None:
        space = candidate.space
        shares = _shares(candidate)
        if finding is Finding.UNRESOLVED and self.has_successor:
            # Modes that have earned more than their share go on after a near miss.
            has_earned = space.size > _BREAK_EVEN_WHILE_GAINING[len(space.degrees) - 1]
            if aim.is_rough or not has_earned:
                return None
        start, stop = space.bounds[TIME]
        stretch = self._stretch(candidate, aim.goal)
        length = (stop - start) * np.clip(stretch, 0.7, 3)
        if stretch > 1.5 and stop in self._breakpoints.along[space.layout.time_axis]:
            length = max(length, 1.1 * self._length)  # a block that was cut short says little
        space = space.scaled(np.where(self.is_space & (shares < 1e-4 * aim.goal), 0.85, 1))
        space = self._few_modes(space) if aim.is_rough else space
        space = self.block(space, stop, min(length, longest, np.ptp(space.layout.bounds[TIME])))
        if aim.blocks + 2 < self._most_blocks:
            return space
        return dataclasses.replace(space, window=(stop, space.layout.bounds[TIME][1]))

    def grown(
        self, space: Space, axes: np.ndarray, is_rough: bool = False, factor: float = GROWTH
    ) -> Space | None:
        """With some degrees raised, by less than `factor` if the modes would be too many."""
        for smaller in (factor, 1.25, 1.12):
            finer = space.scaled(np.where(axes & self.is_space, smaller, 1))
            is_new = finer.degrees != space.degrees and max(finer.degrees) <= _MOST_DEGREE
            if is_new and finer.size <= self._most_modes(space, is_rough):
                return finer
        return None

    def _few_modes(self, space: Space) -> Space:
        while space.size > _MOST_MODES_WHEN_ROUGH:
            smaller = space.scaled(np.where(self.is_space, 0.8, 1))
            if smaller.degrees == space.degrees:
                break
            space = smaller
        return space

    def _most_modes(self, space: Space, is_rough: bool) -> float:
        most = _MOST_MODES_IN_A_BLOCK if space.window else _MOST_MODES
        if is_rough:
            return _MOST_MODES_WHEN_ROUGH if space.window else 0
        if not self.has_successor:
            return most
        if self._is_slow:
            return _BREAK_EVEN[len(space.degrees) - 1]
        if self._statement.readings:  # a fit takes many factorisations on cells
            return most
        # A cell's faces carry a jump for each order, and its work goes as their square.
        order = max(self._statement.order, 2)
        return min(_BREAK_EVEN_WHILE_GAINING[len(space.degrees) - 1] * (order // 2) ** 2, most)

    def _grown_for(self, candidate: Candidate, aim: Aim) -> Space | None:
        shares = _shares(candidate)
        factor = 1.25 if shares.max() < 30 * aim.goal else GROWTH
        return self.grown(candidate.space, shares >= 0.1 * shares.max(), aim.is_rough, factor)

    def _refine_block(
        self, candidate: Candidate, aim: Aim, is_smooth: bool, may_shorten: bool
    ) -> Space | Finding:
        fit = candidate.fit
        space = candidate.space
        shares = _shares(candidate)
        start, stop = space.bounds[TIME]
        is_lost = is_smooth or not fit.converged
        is_ode = len(shares) == 1
        finer = None if is_lost else self._grown_for(candidate, aim)
        in_time = shares[~self.is_space].item()
        is_too_long = is_lost or in_time >= shares.max() * (0.1 if finer else 1)
        lacks_modes = not finer and shares[self.is_space].max(initial=0) > aim.goal
        may_shorten &= not (self.has_successor and lacks_modes and len(self.memory) > 3)
        if is_too_long and may_shorten and space.share > (1e-11 if is_ode else 1e-5):
            factor = 0.2 if is_lost else np.clip(self._stretch(candidate, aim.goal), 0.15, 0.7)
            return self._during(finer or space, start, factor * (stop - start))
        if finer:
            return finer
        if not aim.blocks and (is_smooth or not np.isfinite(fit.residual)):
            return Finding.NO_SOLUTION if is_smooth else Finding.NOT_FINITE
        is_hopeless = fit.residual > ROUGH and (is_ode or (is_lost and not self.has_successor))
        return Finding.ENDS_EARLY if is_hopeless else Finding.UNRESOLVED

    def _during(self, space: Space, start: float, length: float) -> Space:
        self._length = length
        window = controller.window_from(self._breakpoints, start, float(length))
        return dataclasses.replace(space, window=window)

    def _note(self, candidate: Candidate, goal: float) -> bool:
        """Records a miss, and tells whether the fields are too smooth to lack modes."""
        fit = candidate.fit
        residual = max(fit.residual, fit.truncation)
        self.memory = tried = [*self.memory, capped(residual)]
        tails = _tails(candidate.space, abs(fit.vector) * candidate.lengths)
        is_smooth = norm(tails) < (0.2 if self._is_level else 1e-3) * residual
        has_readings = self._statement.readings and not candidate.space.window
        is_final = fit.converged and not ((fit.misfit or has_readings) and len(tried) < 3)
        return bool(is_smooth and is_final and residual > max(goal, controller.LEAST_CONTRADICTION))

    def _stretch(self, candidate: Candidate, goal: float) -> float:
        """The factor on a block's length after which time would add little to its residual."""
        shares = _shares(candidate)
        axis = candidate.space.layout.time_axis
        allowed = 0.1 * max(goal, 3 * shares[self.is_space].max(initial=0))
        return float((allowed / shares[axis]) ** (1 / (candidate.space.degrees[axis] - 1)))

    @property
    def _is_level(self) -> bool:
        return len(self.memory) > 2 and bool(np.ptp(self.memory[-3:]) < 0.02 * self.memory[-1])

    @property
    def _is_slow(self) -> bool:
        return len(self.memory) > 1 and self.memory[-1] > self.memory[-2] / 5

    @property
    def _most_blocks(self) -> int:
        axis = self._statement.time_axis
        return controller.MOST_BLOCKS + (0 if axis is None else len(self._breakpoints.along[axis]))


def _tails(space: Space, loads: np.ndarray) -> np.ndarray:
    """For each axis, the part of the columns' `loads` that its last degrees account for."""
    squares = np.zeros(len(space.degrees))
    for element in space.elements:
        axes = space.axes_of(element.coordinates)
        degrees = element.basis.degrees
        coarser = np.take(space.coarser().degrees, axes)
        is_apart = np.equal(element.coordinates, TIME) & bool(space.window)
        is_last = (degrees / coarser) ** 2 @ ~is_apart > 1
        parts = (degrees / np.take(space.degrees, axes)) ** 2 * ~is_apart
        parts *= is_last[:, None] / np.maximum(parts.sum(1, keepdims=True), 1e-9)
        by_mode = np.sum(loads[element.columns].reshape(len(degrees), -1) ** 2, axis=1)
        squares[axes] += by_mode @ np.where(is_apart, degrees > coarser, parts)
    return np.sqrt(squares)


def _shares(candidate: Candidate) -> np.ndarray:
    """The last degrees say how the axes share the residual, but overstate it."""
    tails = _tails(candidate.space, abs(candidate.fit.vector) * candidate.lengths)
    residual = capped(candidate.residual)
    return np.nan_to_num(tails / norm(tails) * residual, nan=residual) + 1e-300
