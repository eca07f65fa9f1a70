"""Where an eigenproblem starts if it has no guess: at the mode nearest its eigenvalue's guess."""

import dataclasses

import numpy as np

from acr_optax.pinn._methods.host_solvers import QR
from acr_optax.pinn._methods.kernels import OUTPUTS
from acr_optax.pinn._methods.least_squares import LeastSquares, norm, stacked
from acr_optax.pinn._methods.scaling import nonzero, rms

_ITERATIONS = 40
_CONDITION_WEIGHT = 1e4  # or a high mode would rather miss its conditions than its equation
_SMALL = 1e-6  # of the fields, at which nonlinear terms play no part


def nearest_mode(system: LeastSquares, zero: np.ndarray) -> np.ndarray | None:
    """By inverse iteration. `None` unless zero fields meet all but one number, the mode's size."""
    space, terms = system.space, system.kernels.objective.conditions
    is_field = space.owners >= 0
    if is_field.all() or any(terms[name].measured for name in system.batches):
        return None
    misses = system.residuals(zero)
    unmet = [name for name in misses if misses[name].any()]
    if len(unmet) != 1 or terms[unmet[0]].interior or np.count_nonzero(misses[unmet[0]]) != 1:
        return None
    if not np.isfinite(misses[unmet[0]]).all():
        return None
    is_met = {name: ~rows.any(0) for name, rows in misses.items()}
    batches = {name: system.batches[name] for name in misses if is_met[name].any()}
    homogeneous = dataclasses.replace(system, batches=batches)
    weights, jacobians = {}, homogeneous.jacobians(zero)
    for name, rows in jacobians.items():
        strengths = nonzero(rms(np.linalg.norm(rows * space.smoothness, axis=2)))
        weights[name] = (
            is_met[name] * (1 if terms[name].interior else _CONDITION_WEIGHT) / strengths
        )
    if not batches or not np.isfinite(matrix := stacked(jacobians, weights)[:, is_field]).all():
        return None
    lengths = nonzero(np.linalg.norm(matrix, axis=0))
    solve = QR(matrix / lengths).factor(QR.least_ridge).solve

    def with_fields(modes: np.ndarray) -> np.ndarray:
        vector = zero.copy()
        vector[space.columns[is_field]] = modes
        return vector

    shift = 1e-3 * ~is_field
    modes = np.random.default_rng(0).normal(size=len(lengths)) * space.smoothness[is_field] ** 0.1
    for _ in range(_ITERATIONS):
        vector = with_fields(_SMALL * modes)
        shifted = homogeneous.weighted(homogeneous.moved(vector, shift), weights)
        modes = solve(shifted - homogeneous.weighted(vector, weights)) / lengths
        if not 0 < norm(modes) < np.inf:
            return None
        modes /= norm(modes)
    values = system.kernels.residuals(OUTPUTS, with_fields(modes), system.block, system.probe)
    modes *= np.sign(values.flat[abs(values).argmax()])

    # The term that fixes the size is a power of it.
    sizing = dataclasses.replace(system, batches={unmet[0]: system.batches[unmet[0]]})
    wanted = -misses[unmet[0]].sum()
    for size in 1e5 ** np.arange(8):
        once, twice = (
            sizing.residuals(with_fields(times * size * modes))[unmet[0]][
                :, ~is_met[unmet[0]]
            ].sum()
            / wanted
            + 1
            for times in (1, 2)
        )
        if abs(once) > 1e-8:
            factor = np.sign(once) * abs(once) ** (-1 / np.log2(twice / once))
            return with_fields(factor * size * modes) if np.isfinite(factor) else None
    return None
