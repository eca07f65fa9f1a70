"""Where Gauss-Newton starts: the problem's guess, or the smoothest fields that fit its edges."""

import dataclasses

import numpy as np

from acr_optax.pinn._methods.host_solvers import QR
from acr_optax.pinn._methods.kernels import FIELDS, OUTPUTS
from acr_optax.pinn._methods.least_squares import LeastSquares, norm, stacked
from acr_optax.pinn._methods.scaling import Space, nonzero, rms
from acr_optax.pinn._model.problem import Problem, guess_at

_IMPLAUSIBLE = 100  # a weighted residual that no change of the fields within their spread explains
_SMOOTH = 1e-9  # modes that count for less play no part in a start
_SMOOTH_STEPS, _SMOOTH_RIDGE = 5, 1e-4


def first_guess(system: LeastSquares, vector: np.ndarray, problem: Problem) -> np.ndarray:
    """From a `vector` whose fields are zero."""
    terms = system.kernels.objective.conditions
    vector = at_rest(system, vector)
    if conditions := {n: batch for n, batch in system.batches.items() if not terms[n].interior}:
        lowest_first = system.space._replace(smoothness=system.space.smoothness**2)
        vector = _nearest(
            dataclasses.replace(system, batches=conditions, space=lowest_first), vector, 1e-9
        )
    if problem.guess:
        vector = towards(system, vector, FIELDS, guessed(system, vector, problem))
    return _with_plausible_unknowns(system, vector) if problem.unknowns else vector


def smoothly(system: LeastSquares, vector: np.ndarray) -> np.ndarray:
    """Smooth fields near all terms, where an undamped fit would follow the readings' noise."""
    for _ in range(_SMOOTH_STEPS):
        vector = _nearest(system, vector, _SMOOTH_RIDGE)
    return vector


def at_rest(system: LeastSquares, zero: np.ndarray) -> np.ndarray:
    """Fields of 0, or of 1 where a term divides by them or takes their logarithm."""
    is_finite = all(np.isfinite(rows).all() for rows in system.residuals(zero).values())
    return zero if is_finite else towards(system, zero, OUTPUTS, np.ones(1))


def guessed(system: LeastSquares, vector: np.ndarray, problem: Problem) -> np.ndarray:
    """The fields at the probe, with the problem's guesses in their places."""
    fields = system.kernels.residuals(FIELDS, vector, system.block, system.probe)
    for name in problem.guess:
        fields[:, list(problem.fields).index(name)] = guess_at(problem, name, system.probe.points)
    return fields


def towards(
    system: LeastSquares, vector: np.ndarray, what: str, values: np.ndarray, ridge: float = 1e-12
) -> np.ndarray:
    """Fits the fields or the outputs to values at the probe."""
    system = dataclasses.replace(system, batches={what: system.probe}, targets={what: values})
    return _nearest(system, vector, ridge)


def _nearest(system: LeastSquares, vector: np.ndarray, ridge: float) -> np.ndarray:
    """One damped step of the fields alone, which prefers smooth changes."""
    space = Space(*(part[system.space.smoothness > _SMOOTH] for part in system.space))
    system = dataclasses.replace(system, space=space)
    jacobians = {name: rows * space.smoothness for name, rows in system.jacobians(vector).items()}
    weights = {n: 1 / nonzero(rms(np.linalg.norm(rows, axis=2))) for n, rows in jacobians.items()}
    matrix, residuals = stacked(jacobians, weights), stacked(system.residuals(vector), weights)
    if not (np.isfinite(matrix).all() and np.isfinite(residuals).all()):
        return vector
    return system.moved(vector, -space.smoothness * QR(matrix).factor(ridge).solve(residuals))


def _with_plausible_unknowns(system: LeastSquares, vector: np.ndarray) -> np.ndarray:
    """A guess that is far too small grows until its part of the terms is as large as the rest."""
    is_unknown, linear = system.space.owners < 0, system.linearised(vector)
    places = system.space.columns[is_unknown]
    while linear.is_finite() and (before := norm(linear.residuals)) > _IMPLAUSIBLE:
        columns = linear.matrix[:, is_unknown]
        lengths = nonzero(rms(columns))
        step = -np.linalg.lstsq(columns / lengths, linear.residuals, 1e-8)[0] / lengths
        # The fields have no shape yet, so only the step's direction and the guess's sign are kept.
        found = vector[places] + step * before / norm(columns @ step) / linear.lengths[is_unknown]
        moved = vector.copy()
        moved[places] = np.where(vector[places], np.copysign(found, vector[places]), found)
        if not norm((linear := system.linearised(moved)).residuals) < before / 2:
            break
        vector = moved
    return vector
