"""Homotopy and penalty continuation, for what one Gauss-Newton fit cannot reach."""

import dataclasses

import numpy as np

from acr_optax.pinn._methods.spectral.newton import ITERATIONS, Fit, minimise
from acr_optax.pinn._methods.spectral.scaling import norm
from acr_optax.pinn._methods.spectral.system import System

_LOADS = (0.01, 0.03, 0.07, 0.15, 0.3, 0.5, 0.75)  # shares, closer where a flow changes the most


def is_linear(fit: Fit) -> bool:
    none, half, whole = (fit.linear.residuals_at(share * fit.vector) for share in (0, 0.5, 1))
    return norm(none + whole - 2 * half) < 1e-8


def homotopy(system: System, start: np.ndarray) -> Fit:
    """Takes the start's residual away a part at a time. From rest, that turns up the loads."""
    first = system.residuals(start)
    vector = start
    for load in _LOADS:
        targets = {name: (1 - load) * rows for name, rows in first.items()}
        vector = minimise(dataclasses.replace(system, targets=targets), vector, 4).vector
    return minimise(system, vector, ITERATIONS)


def lighter_data(fit: Fit, goal: float, precision: float) -> Fit:
    """Noisy measurements bend the equations, so they count less and less until they do not."""
    for _ in range(8):
        weight = fit.system.weights.data
        # The bend goes as the square of their weight.
        if fit.residual < goal / 10 or weight**2 * fit.misfit < 1e-3 * fit.residual:
            break
        system = fit.system.with_data_weight(weight / 10)
        fit = minimise(system, fit.vector, ITERATIONS, max(precision, 1e-5 * weight**2))
    return minimise(fit.system, fit.vector, ITERATIONS, precision)
