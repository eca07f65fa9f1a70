"""Where Gauss-Newton starts: the problem's guess, or the smoothest fields that fit its edges."""

from collections.abc import Mapping

import numpy as np

from acr_optax.pinn._methods.linear.dense import DenseMatrix
from acr_optax.pinn._methods.spectral.scaling import nonzero, norm, rms
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.spectral.system import Linearisation, System
from acr_optax.pinn._methods.spectral.terms import DiscreteTerm, Role
from acr_optax.pinn._model.problem import guess_at

_IMPLAUSIBLE = 100  # a weighted residual that no change of the fields within their spread explains
_NEGLIGIBLE = 1e-9  # modes that count for less play no part in a start
_SMOOTH_STEPS = 5  # for the terms that are nonlinear
_SMOOTH_RIDGE = 1e-4  # the more that is left to choose, the larger a ridge
_RIDGE_AT_EDGES = 1e-9
_RIDGE = 1e-12


def first_guess(statement: Statement, system: System, vector: np.ndarray) -> np.ndarray:
    """On global modes, from a `vector` whose fields are zero."""
    problem = statement.problem
    smoothness = system.space.smoothness
    vector = at_rest(system, vector)
    if conditions := system.without(Role.EQUATION).terms:
        targets = dict.fromkeys(conditions.values(), 0)
        vector = _nearest(system, targets, vector, _RIDGE_AT_EDGES, smoothness**2)
    if problem.guess:
        fields = statement.fields_at(system.probe)
        values = fields.at(vector).residuals.copy()
        for name in problem.guess:
            column = list(problem.fields).index(name)
            values[:, column] = guess_at(problem, name, fields.batch.points)
        vector = _nearest(system, {fields: values}, vector, _RIDGE, smoothness)
    return _with_plausible_unknowns(system, vector) if problem.unknowns else vector


def smoothly(system: System, vector: np.ndarray) -> np.ndarray:
    """Smooth fields near all terms, where an undamped fit would follow the readings' noise."""
    targets = dict.fromkeys(system.terms.values(), 0)
    for _ in range(_SMOOTH_STEPS):
        vector = _nearest(system, targets, vector, _SMOOTH_RIDGE, system.space.smoothness)
    return vector


def at_rest(system: System, zero: np.ndarray) -> np.ndarray:
    """Fields of 0, or of 1 where a term divides by them or takes their logarithm."""
    if all(np.isfinite(rows).all() for rows in system.residuals(zero).values()):
        return zero
    return _nearest(system, {system.probe: 1}, zero, _RIDGE, system.space.smoothness)


def smooth_weights(jacobian: np.ndarray, smoothness: np.ndarray) -> np.ndarray:
    """By (component, 1): factors that give each a response of 1 to a smooth change."""
    strengths = np.sqrt(np.einsum("cpk,cpk,k->c", jacobian, jacobian, smoothness**2))
    return 1 / nonzero(strengths)[:, None]


def _nearest(
    system: System,
    targets: Mapping[DiscreteTerm, np.ndarray | float],
    vector: np.ndarray,
    ridge: float,
    smoothness: np.ndarray,
) -> np.ndarray:
    """One damped step of the fields alone, which prefers smooth changes."""
    is_moved = smoothness > _NEGLIGIBLE
    rows = []
    for term, target in targets.items():
        linear = term.at(vector)
        jacobian = linear.jacobian()[..., is_moved]
        both = np.dstack([jacobian * smoothness[is_moved], (linear.residuals - target).T])
        rows.extend(both * smooth_weights(jacobian, smoothness[is_moved])[..., None])
    rows = np.concatenate(rows)
    if not np.isfinite(rows).all():
        return vector
    step = np.zeros_like(vector)
    step[is_moved] = DenseMatrix(rows[:, :-1]).factor(ridge)[1](rows[:, -1:])[:, 0]
    return vector - smoothness * step


def _with_plausible_unknowns(system: System, vector: np.ndarray) -> np.ndarray:
    """A guess that is far too small grows until its part of the terms is as large as the rest."""
    places = np.setdiff1d(np.flatnonzero(system.space.owners < 0), system.held)
    steps = 1.0 * np.equal.outer(range(len(vector)), places)
    linear = Linearisation(system, vector)
    while len(places) and linear.is_finite() and (before := norm(linear.residuals)) > _IMPLAUSIBLE:
        columns = linear.times(steps)
        lengths = nonzero(rms(columns))
        step = -np.linalg.lstsq(columns / lengths, linear.residuals, 1e-8)[0] / lengths
        # The fields have no shape yet, so only the step's direction and the guess's sign are kept.
        found = vector[places] + step * before / norm(columns @ step)
        moved = vector.copy()
        moved[places] = np.where(vector[places], np.copysign(found, vector[places]), found)
        linear = Linearisation(system, moved)
        if not norm(linear.residuals) < before / 2:
            break
        vector = moved
    return vector
