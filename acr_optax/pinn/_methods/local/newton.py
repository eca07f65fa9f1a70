"""Gauss-Newton for the polynomials of all cells, and how far each cell's residual reaches."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from acr_optax.pinn._methods.local import frontal
from acr_optax.pinn._methods.local.assembly import Assembly
from acr_optax.pinn._methods.local.parts import Part
from acr_optax.pinn._methods.local.rows import rows_of
from acr_optax.pinn._methods.local.tiling import Patchwork
from acr_optax.pinn._methods.local.weights import (
    Weights,
    measured_sizes,
    sizes_of,
    stresses_of,
    weights_of,
)

_RIDGE, _FIRST_DAMPING, _MOST_DAMPING = 1e-13, 1e-3, 1e2
_ROUNDING, _LOADS = 1e-13, 3


class Point(NamedTuple):
    """A state, and its rows."""

    state: Patchwork
    parts: Sequence[Part]
    weights: Weights


class Outcome(NamedTuple):
    """Where the iterations ended.

    Attributes:
        reaches: The relative error of the whole that a weighted residual of 1 in each cell causes.
        gains: The same of each field and unknown, for a residual of 1 in all.
    """

    point: Point
    reaches: np.ndarray
    gains: np.ndarray
    converged: bool
    iterations: int


@dataclasses.dataclass(frozen=True)
class Newton:
    """NaN is an answer here, so call it `on_host`.

    Attributes:
        trust: The weight of measurements.
        tilt: The weight of conditions and faces, which should not change the answer.
        holds_balances: Whether the weights have `stresses`.
        least_scales: Fields count as no smaller than this.
        is_late: Asked after each iteration, to end the fit.
    """

    assembly: Assembly
    trust: float = 1.0
    tilt: float = 1.0
    holds_balances: bool = False
    least_scales: np.ndarray | float = 0.0
    is_late: Callable[[], bool] = lambda: False

    def fit(
        self, state: Patchwork, iterations: int, enough: float, is_twin: bool = False
    ) -> Outcome:
        """It stops once the linear model was off by less than `enough`, or than the residual."""
        point, factor = self.weighed(state, self.assembly.parts(state)), None
        linear, damping, converged, done = point, 0.0, False, 0
        while not converged and done < iterations and damping <= _MOST_DAMPING:
            before = point.weights.size_of(point.parts)
            if not np.isfinite(before) or (done and self.is_late()):
                break
            del factor  # it is large
            linear, factor, done = point, factorised(point, damping), done + 1
            step, is_flat = (
                _as_fields(point.state, *factor.solve()),
                factor.residual > 0.99 * before,
            )
            for share in (1, 0.5, 0.2, 0.05):
                parts = self.assembly.parts(moved := linear.state.moved(step, share))
                if (after := linear.weights.size_of(parts)) < before + _ROUNDING:
                    point = self.weighed(moved, parts)
                    break
            else:
                converged, damping = is_flat, max(10 * damping, _FIRST_DAMPING)
                continue
            # The weights were right only if the fields' sizes have stayed.
            is_steady = np.all(abs(np.log(point.weights.scales / linear.weights.scales)) < 1.1)
            is_exact = after**2 < 1.1 * factor.residual**2 + max(enough, _ROUNDING) ** 2
            converged = bool(is_steady and (is_flat or (is_exact and not damping)))
            damping = 0 if damping <= _FIRST_DAMPING else damping / (10 if share == 1 else 1)
        if is_twin or not factor:
            return Outcome(point, np.ones(len(state.cells)), np.zeros(1), converged, done)
        return Outcome(point, *self._reaches(factor, linear), converged, done)

    def weighed(self, state: Patchwork, parts: Sequence[Part]) -> Point:
        sizes = np.maximum(sizes_of(self.assembly, state), self.least_scales)
        # Or equations that coarse cells cannot meet would shrink the fields, and so gain weight.
        sizes = np.maximum(sizes, 0.1 * measured_sizes(self.assembly, parts, state))
        weights = weights_of(self.assembly, parts, state, sizes, self.trust, self.tilt)
        stresses = stresses_of(parts, state) if self.holds_balances else None
        return Point(state, parts, weights._replace(stresses=stresses))

    def _reaches(self, factor: frontal.Factor, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """From adjoint solutions for a few loads of white noise, as Hutchinson finds a trace."""
        (state, parts, weights), random, loads = point, np.random.default_rng(0), []
        for cell, shares in zip(state.cells, self.assembly.shares, strict=True):
            noise = random.normal(size=(len(weights.scales), len(shares), _LOADS))
            noise *= np.outer(1 / weights.scales, shares**0.5)[..., None]
            modes = self.assembly.survey.inside(cell)[1](state.degree)
            loads.append((modes.T @ noise).reshape(-1, _LOADS))
        shared = random.choice([-1, 1], (len(state.unknowns), _LOADS))
        modes, unknowns = factor.normal_solve(np.array(loads), shared)
        by_field = (modes * loads).reshape(*state.modes.shape[:2], -1).sum((0, 2))
        gains = abs(np.append(by_field, (unknowns * shared).sum(1)))
        squares = np.zeros(len(state.cells))
        for load in range(_LOADS):
            step = _as_fields(state, modes[..., load], unknowns[:, load])
            for part, own in zip(parts, weights.factors, strict=True):
                cells = list(part.site.cells)
                squares[cells] += np.sum(
                    weights.stressed(part, own * part.change(step)) ** 2
                ) / len(cells)
        return np.sqrt(squares / _LOADS), np.sqrt(gains / _LOADS)


def factorised(point: Point, damping: float) -> frontal.Factor:
    (state, parts, weights), ridges = point, []
    size, count, unknowns = math.hypot(_RIDGE, damping), state.modes.shape[2], len(state.unknowns)
    for cell, (modes, scales) in enumerate(zip(state.modes, weights.local, strict=True)):
        # The ridge is on the modes, not on their step, or a cut cell's would drift without bound.
        pulls = -(_RIDGE**2) / size * modes * (np.arange(count) > 0) / scales[:, None]
        tail = np.column_stack([np.zeros((pulls.size, unknowns)), pulls.ravel()])
        ridges.append(frontal.Rows([cell], [np.repeat(size / scales, count)], tail))
    return frontal.factor(rows_of(parts, weights, state), ridges, np.full(unknowns, size))


def _as_fields(like: Patchwork, modes: np.ndarray, unknowns: np.ndarray) -> Patchwork:
    modes, unknowns = modes.reshape(like.modes.shape), unknowns * like.units
    return dataclasses.replace(like, modes=modes, unknowns=unknowns)
