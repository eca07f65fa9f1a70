"""Ways round what one Gauss-Newton fit cannot do: by a series of easier ones."""

import dataclasses

import jax
import numpy as np

from acr_optax.pinn._loss.conditions import Batches
from acr_optax.pinn._methods.least_squares import Fit, LeastSquares, norm
from acr_optax.pinn._methods.scaling import Arrays, rms

_ITERATIONS = 40
_HOMOTOPY = (0.01, 0.03, 0.07, 0.15, 0.3, 0.5, 0.75)


def is_linear(system: LeastSquares, fit: Fit) -> bool:
    none, half, whole = (system.residuals(share * fit.vector) for share in (0, 0.5, 1))
    bends = [rms(fit.weights[name] * (none[name] + whole[name] - 2 * half[name])) for name in none]
    return norm(np.concatenate(bends)) < 1e-8


def gradually(system: LeastSquares, start: np.ndarray) -> Fit:
    """Takes the start's residual away a part at a time. From rest, that turns up the loads."""
    first, vector = system.residuals(start), start
    for share in _HOMOTOPY:
        targets = {name: (1 - share) * rows for name, rows in first.items()}
        vector = dataclasses.replace(system, targets=targets).fit(vector, 4).vector
    return system.fit(vector, _ITERATIONS)


def stiffened(
    system: LeastSquares, fit: Fit, goal: float, precision: float
) -> tuple[LeastSquares, Fit]:
    """Noisy measurements bend the equations, so they count less and less until they do not."""
    for _ in range(8):
        # The bend goes as the square of their weight.
        if fit.residual < goal / 10 or system.trust**2 * fit.misfit < 1e-3 * fit.residual:
            break
        system = dataclasses.replace(system, trust=system.trust / 10)
        fit = system.fit(fit.vector, _ITERATIONS, max(precision, 1e-3 * system.trust**2))
    return system, system.fit(fit.vector, _ITERATIONS, precision)


def with_points_of(system: LeastSquares, many: Batches, sizes: Arrays) -> LeastSquares:
    """Adds a third as many points again, drawn by the size of their residual."""
    batches = dict(system.batches)
    for name, rows in sizes.items():
        mass = np.cumsum(np.nan_to_num(rows, nan=0, posinf=0))
        marks = np.linspace(0, mass[-1], len(batches[name].points) // 3, endpoint=False)
        chosen = np.unique(np.searchsorted(mass, marks))
        added = jax.tree.map(lambda array, chosen=chosen: array[chosen], many[name])
        batches[name] = jax.tree.map(lambda *parts: np.concatenate(parts), batches[name], added)
    return dataclasses.replace(system, batches=batches)
