"""The rule of a damped Gauss-Newton step, which `gauss_newton` and the PINN finish both follow."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

FIRST_DAMPING = 1e-4
MOST_CORRECTIONS = 12
_WORTH_A_CORRECTION = 0.97  # the share of the loss that the last one may have left
_AFTER_SUCCESS, _AFTER_FAILURE = 0.6, 4.0
# Above its range a step is lost in rounding, so it fails, and the damping would never come down.
_DAMPING_RANGE = {"float32": (1e-8, 1e4), "float64": (1e-16, 1e8)}

Solve = Callable[[jax.Array], jax.Array]
"""Applies the inverse of the damped Gram matrix."""


class Trial(NamedTuple):
    """The loss after a step, a better step, and whatever else the caller wants to keep."""

    loss: jax.Array
    corrected: jax.Array
    details: Any = None


class Search(NamedTuple):
    """The next step to try, the best one so far, each trial's loss, and the details at no step."""

    trials: jax.Array
    step: jax.Array
    best: jax.Array
    losses: jax.Array
    details: Any


def ridge_of(damping: jax.Array, gram: jax.Array, parameters: int) -> jax.Array:
    """The damping counts in mean squared norms of the Jacobian's columns, so it has no unit."""
    return damping * jnp.diagonal(gram).sum() / parameters


def next_damping(damping: jax.Array, search: Search) -> jax.Array:
    factor = jnp.where(search.best.any(), _AFTER_SUCCESS, _AFTER_FAILURE)
    return jnp.clip(damping * factor, *_DAMPING_RANGE[damping.dtype.name])


def is_wide(jacobian: jax.Array) -> bool:
    """Whether the Gram matrix is `J J^T`. It is the smaller of that and `J^T J`."""
    residuals, parameters = jacobian.shape
    return residuals < parameters


def corrected(
    step: jax.Array, residuals: jax.Array, jacobian: jax.Array, solve: Solve, ridge: jax.Array
) -> jax.Array:
    """The `s` that minimises `|r + J (s - step)|^2 + ridge |s|^2`, with `r` taken after `step`.

    From zero it is the Gauss-Newton step `v`, and from `v` it is `v + a / 2`, with the geodesic
    acceleration `a` by finite differences.
    """
    if is_wide(jacobian):
        return solve(jacobian @ step - residuals) @ jacobian
    return step - solve(residuals @ jacobian + ridge * step)


def search(
    attempt: Callable[[jax.Array], Trial],
    zero: jax.Array,
    details: Any = None,
    most: jax.Array | int = MOST_CORRECTIONS,
) -> Search:
    """Corrects the step again and again with one factorisation, while the loss falls.

    The first trial is the step `zero`, so the best one never raises the loss. `details` has the
    shapes of a trial's.
    """

    def goes_on(so_far: Search) -> jax.Array:
        last, before = so_far.losses[so_far.trials - 1], so_far.losses[so_far.trials - 2]
        # The plain step may overshoot where the accelerated one does not.
        promising = (so_far.trials < 3) | (last < _WORTH_A_CORRECTION * before)
        return promising & (so_far.trials <= most)

    def try_next(so_far: Search) -> Search:
        trial = attempt(so_far.step)
        loss = jnp.nan_to_num(trial.loss, nan=jnp.inf, posinf=jnp.inf)
        return Search(
            trials=so_far.trials + 1,
            step=trial.corrected,
            best=jnp.where(loss < so_far.losses.min(), so_far.step, so_far.best),
            losses=so_far.losses.at[so_far.trials].set(loss),
            details=optax.tree.where(so_far.trials == 0, trial.details, so_far.details),
        )

    untried = jnp.full(MOST_CORRECTIONS + 1, jnp.inf, zero.dtype)
    return jax.lax.while_loop(goes_on, try_next, Search(jnp.int32(0), zero, zero, untried, details))
