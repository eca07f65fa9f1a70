"""The rule of a damped Gauss-Newton step, which `gauss_newton` and the PINN finish both follow."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

FIRST_DAMPING = 1e-4  # over the mean squared column, so that the first steps are cautious
MOST_CORRECTIONS = 12  # of a step; each costs a pass over the points, but no factorisation
_MAX_LOSS_RATIO = 0.97  # corrections stop once one lowers the loss by less than 3%
_AFTER_SUCCESS = 0.6  # the damping falls slowly, and after a failed step rises fast
_AFTER_FAILURE = 4.0
# With more damping, a step would be below rounding and fail, so the damping could never fall.
_DAMPING_RANGE = {"float32": (1e-8, 1e4), "float64": (1e-16, 1e8)}

Solve = Callable[[jax.Array], jax.Array]
"""Applies the inverse of the damped Gram matrix."""


class Trial(NamedTuple):
    """The loss after a step, a better step, and whatever else the caller wants to keep."""

    loss: jax.Array
    corrected: jax.Array
    details: Any = None


class Search(NamedTuple):
    """The next step to try, the best one so far, each trial's loss, and the first's details."""

    trials: jax.Array
    step: jax.Array
    best: jax.Array
    losses: jax.Array
    details: Any


def ridge_of(damping: jax.Array, gram: jax.Array, parameters: int) -> jax.Array:
    """The damping is relative to the mean squared norm of the Jacobian's columns."""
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
    max_corrections: jax.Array | int = MOST_CORRECTIONS,
) -> Search:
    """Corrects the step with one factorisation for as long as the loss falls.

    The first trial is the step `zero`, so the best one never raises the loss. `details` has the
    shapes of a trial's.
    """

    def continues(state: Search) -> jax.Array:
        last = state.losses[state.trials - 1]
        before = state.losses[state.trials - 2]
        # The plain step may overshoot where the accelerated one does not.
        promising = (state.trials < 3) | (last < _MAX_LOSS_RATIO * before)
        return promising & (state.trials <= max_corrections)

    def try_next(state: Search) -> Search:
        trial = attempt(state.step)
        loss = jnp.nan_to_num(trial.loss, nan=jnp.inf, posinf=jnp.inf)
        return Search(
            trials=state.trials + 1,
            step=trial.corrected,
            best=jnp.where(loss < state.losses.min(), state.step, state.best),
            losses=state.losses.at[state.trials].set(loss),
            details=optax.tree.where(state.trials == 0, trial.details, state.details),
        )

    untried = jnp.full(MOST_CORRECTIONS + 1, jnp.inf, zero.dtype)
    start = Search(jnp.int32(0), zero, zero, untried, details)
    return jax.lax.while_loop(continues, try_next, start)
