"""Damped Gauss-Newton in any space, and what its factorisation says about sensitivity."""

from typing import NamedTuple

import numpy as np

from acr_optax.pinn._core import deadline
from acr_optax.pinn._methods.spectral.scaling import NO_SIZE, norm
from acr_optax.pinn._methods.spectral.spaces import Expansion
from acr_optax.pinn._methods.spectral.system import Factor, Linearisation, System
from acr_optax.pinn._methods.spectral.terms import DiscreteTerm, Role

ROUNDING = 1e-11  # a weighted residual below this may be no more than rounding
ITERATIONS = 40  # from a start that may be far off
SHORTER_STEPS = 0.5, 0.2, 0.05  # tried in turn where a whole one goes uphill
_FIRST_DAMPING = 1e-8  # after an undamped step has failed
_MOST_DAMPING = 1e3  # beside columns of length 1, so that steps are all but zero
_LEAST_GAIN = 1e-3  # of the residual, for another iteration to be worth its factorisation
_MOST_CORRECTIONS = 12  # of a step, with the same factor
_STEPS_TO_COME = 4  # near a double root, a step with the last factor is a quarter of the error
_LOADS = 3  # random ones, whose mean is good to a factor of about 2


class Fit(NamedTuple):
    """Where the iterations ended.

    Attributes:
        linear: The system there.
        factor: Of the last iteration. It is large, and `None` if no iteration was finite.
        converged: Whether more iterations would not help.
        remaining: The relative error that further iterations would remove. Where the Jacobian is
            nearly singular, the residual hides it.
        truncation: The size of the last modes of an unknown field, which no residual shows.
    """

    linear: Linearisation
    factor: Factor | None
    converged: bool
    remaining: float = 0.0
    iterations: int = 0
    work: float = 0.0
    truncation: float = 0.0

    @property
    def vector(self) -> np.ndarray:
        return self.linear.vector

    @property
    def system(self) -> System:
        return self.linear.system

    @property
    def expansion(self) -> Expansion:
        return Expansion(self.system.space, self.vector)

    @property
    def residual(self) -> float:
        """The weighted root mean square of all terms but measurements."""
        exact = self.linear.size_of(Role.EQUATION, Role.CONDITION, Role.CONTINUITY)
        return exact if self.factor or self.iterations else np.inf

    @property
    def misfit(self) -> float:
        """That of the measurements, over their own spread."""
        return self.linear.size_of(Role.DATA) / self.system.weights.data


class Sensitivity(NamedTuple):
    """The relative errors that a weighted residual of 1 can cause.

    Attributes:
        gains: In each field and unknown, for the residual that moves them the most.
        influences: In the whole, for a residual in each cell.
    """

    gains: np.ndarray
    influences: np.ndarray


def minimise(
    system: System,
    vector: np.ndarray,
    iterations: int,
    precision: float | None = None,
    enough: float = 0,
    least_damping: float = 0,
) -> Fit:
    """Goes on until the linear model holds.

    Args:
        precision: The relative move at which to stop instead, as a fit to noisy data needs.
        enough: A residual by which the linear model may be off.
    """
    linear = Linearisation(system, vector)
    damping = work = 0.0
    iteration = 0
    while True:
        iteration += 1
        if not linear.is_finite():
            return Fit(linear, None, False, work=work)
        before = norm(linear.residuals)
        while True:
            fit = factor = None  # they are large
            factor = linear.factor(max(damping, least_damping))
            work += factor.work
            vector, left = _search(linear, factor, enough)
            is_stuck = vector is linear.vector
            is_flat = factor.predicted > (1 - (1e-12 if precision else _LEAST_GAIN)) * before
            if not is_stuck or is_flat or before < ROUNDING or damping > _MOST_DAMPING:
                break
            damping = max(100 * damping, _FIRST_DAMPING)

        stride = float(np.max(abs(vector - linear.vector) / linear.units))
        after = Linearisation(system, _without_rounding(linear, vector))
        # The weights were right only if the fields' sizes have stayed.
        is_steady = np.all(abs(np.log(after.scales.whole / linear.scales.whole)) < np.log(3))
        if precision:
            is_exact = stride < precision
        else:
            is_exact = norm(left) < 1.1 * factor.predicted + max(enough, ROUNDING / 100)
        converged = bool(is_stuck or (is_steady and not damping and (is_exact or is_flat)))
        fit = Fit(after, factor, converged, 0.0, iteration, work)
        if converged or iteration == iterations or deadline.is_due():
            break
        linear = after
        damping = 0 if damping <= _FIRST_DAMPING else damping / 30

    if system.space.cells:  # where another solve would cost a third of an iteration
        return fit._replace(remaining=0 if converged else min(fit.residual, 1))
    remaining = _STEPS_TO_COME * linear.relative_size(factor.solve(left[:, None])[:, 0])
    remaining = max(remaining, stride if precision and not converged else 0)
    return fit._replace(factor=linear.factor() if damping else factor, remaining=min(remaining, 1))


def sensitivity_of(fit: Fit) -> Sensitivity:
    """From adjoint solutions for a few loads of white noise, as Hutchinson finds a trace.

    With global modes, where solves are cheap, the power method then sharpens the gains.
    """
    linear = fit.linear
    factor = fit.factor
    space = fit.system.space
    units = linear.units[space.unknowns, None]
    influences = np.ones(max(len(space.cells), 1))
    if not factor:
        return Sensitivity(np.zeros(len(space.layout.fields) + len(units)), influences)
    random = np.random.default_rng(0)
    points = len(fit.system.probe.shares)
    fields = random.normal(size=(points, len(space.layout.fields), _LOADS))
    unknowns = random.choice([-1.0, 1.0], (len(units), _LOADS))
    for _ in range(1 if space.cells else 4):
        pulls = linear.outputs_transposed(fields)
        pulls[space.unknowns] = unknowns / units
        steps = factor.normal_solve(pulls)
        if space.cells:
            # Another Jacobian would magnify the steps along which this one is nearly singular.
            changes = factor.linear.changes(steps).items()
            squares = [by_cell(fit.system.terms[name], rows**2) for name, rows in changes]
            influences = np.sqrt(np.sum(squares, axis=0) / _LOADS)
        steps /= np.sqrt(abs(np.sum(steps * pulls, axis=0)))
        fields = linear.outputs(steps)
        unknowns = steps[space.unknowns] / units
    gains = np.vstack([np.linalg.norm(fields, axis=0), abs(unknowns)]).max(1)
    return Sensitivity(gains, influences)


def by_cell(term: DiscreteTerm, rows: np.ndarray) -> np.ndarray:
    """The sum of all entries in each cell. A face gives half to each side."""
    sums = term.by_patch(rows.reshape(len(rows), -1).sum(1))
    count = max(len(term.space.cells), 1)
    return np.bincount(term.cells.ravel() + 1, np.repeat(sums / 2, 2), count + 1)[1:]


def _search(linear: Linearisation, factor: Factor, enough: float) -> tuple[np.ndarray, np.ndarray]:
    """The best vector with one factorisation, and its weighted residuals."""
    best = linear.vector
    least = linear.residuals

    def attempt(step: np.ndarray) -> np.ndarray:
        nonlocal best, least
        vector = linear.system.moved(linear.vector, step)
        residuals = linear.residuals_at(vector)
        if norm(residuals) < norm(least):
            best = vector
            least = residuals
        return residuals

    step = factor.step
    last = np.inf
    allowed = max(enough, 0.05 * factor.predicted) if enough else 0
    for _ in range(_MOST_CORRECTIONS):
        residuals = attempt(step)
        excess = norm(residuals) - factor.predicted
        if not max(allowed, 1e-14 * norm(residuals)) < excess < 0.7 * last:
            break
        step = step - factor.solve(residuals[:, None])[:, 0]
        last = excess
    for share in SHORTER_STEPS:
        if best is linear.vector:
            attempt(share * factor.step)
    return best, least


def _without_rounding(linear: Linearisation, vector: np.ndarray) -> np.ndarray:
    """Rounding is no size to measure a field by, so what is left of a zero one is cleared."""
    is_zero = linear.system.sizes(vector) < NO_SIZE * linear.scales.whole
    if not is_zero.any():
        return vector
    return np.where(np.append(is_zero, False)[linear.system.space.owners], 0, vector)
