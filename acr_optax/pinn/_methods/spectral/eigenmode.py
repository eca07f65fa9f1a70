"""Where an eigenproblem starts if it has no guess: at the mode nearest its eigenvalue's guess."""

import numpy as np

from acr_optax.pinn._methods.linear.dense import DenseMatrix
from acr_optax.pinn._methods.spectral.first_guess import smooth_weights
from acr_optax.pinn._methods.spectral.newton import ITERATIONS
from acr_optax.pinn._methods.spectral.scaling import nonzero, norm
from acr_optax.pinn._methods.spectral.system import System
from acr_optax.pinn._methods.spectral.terms import Role

_CONDITION_WEIGHT = 1e4  # or a high mode would rather miss its conditions than its equation
_SMALL = 1e-6  # of the fields, at which nonlinear terms play no part


def nearest_mode(system: System) -> np.ndarray | None:
    """By inverse iteration. `None` unless zero fields meet all but one number, the mode's size."""
    space = system.space
    zero = system.space.zero().vector
    is_field = space.owners >= 0
    has_data = any(term.role is Role.DATA for term in system.terms.values())
    if is_field.all() or len(system.held) or has_data:
        return None
    at_zero = system.residuals(zero)
    unmet = [name for name in at_zero if at_zero[name].any()]
    if len(unmet) != 1 or system.terms[unmet[0]].role is Role.EQUATION:
        return None
    unmet_rows = at_zero[unmet[0]]
    if np.count_nonzero(unmet_rows) != 1 or not np.isfinite(unmet_rows).all():
        return None

    weights = {}
    rows = []
    for name, term in system.terms.items():
        if (is_met := ~at_zero[name].any(0)).any():
            jacobian = term.at(zero).jacobian()
            factors = np.where(is_met, 1 if term.role is Role.EQUATION else _CONDITION_WEIGHT, 0)
            weights[term] = factors[:, None] * smooth_weights(jacobian, space.smoothness)
            rows.extend(jacobian[..., is_field] * weights[term][..., None])
    if not rows or not np.isfinite(matrix := np.concatenate(rows)).all():
        return None
    lengths = nonzero(np.linalg.norm(matrix, axis=0))
    solve = DenseMatrix(matrix / lengths).factor()[1]

    def with_fields(modes: np.ndarray, shift: float = 0) -> np.ndarray:
        unknowns = zero[~is_field]
        return np.append(modes, unknowns + shift * nonzero(abs(unknowns)))

    def weighted(vector: np.ndarray) -> np.ndarray:
        parts = [(term.at(vector).residuals.T * weights[term]).ravel() for term in weights]
        return np.concatenate(parts)[:, None]

    modes = np.random.default_rng(0).normal(size=len(lengths)) * space.smoothness[is_field] ** 0.1
    for _ in range(ITERATIONS):
        shifted, plain = (weighted(with_fields(_SMALL * modes, shift)) for shift in (1e-3, 0))
        modes = solve(shifted - plain)[:, 0] / lengths
        if not 0 < norm(modes) < np.inf:
            return None
        modes /= norm(modes)
    values = system.probe.at(with_fields(modes)).residuals
    modes *= np.sign(values.flat[abs(values).argmax()])

    def reached(size: float) -> float:
        """The share of its target, for the term that fixes the size. That is a power of it."""
        residuals = system.terms[unmet[0]].at(with_fields(size * modes)).residuals
        return 1 - residuals[:, unmet_rows.any(0)].sum() / unmet_rows.sum()

    for size in 1e5 ** np.arange(8):
        if abs(once := reached(size)) > 1e-8:
            factor = np.sign(once) * abs(once) ** (-1 / np.log2(reached(2 * size) / once))
            return with_fields(factor * size * modes) if np.isfinite(factor) else None
    return None
