"""Adam's preconditioner."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from acr_optax import _checks
from acr_optax._handoff import Preconditioned, as_transformation
from acr_optax._moments import adam_direction, update_average
from acr_optax._numerics import Scalar, cast_like, zero_statistics


class AdamState(NamedTuple):
    """The moments are bias-corrected."""

    count: jax.Array  # pyright: ignore[reportIncompatibleMethodOverride]
    mu: optax.Updates
    nu: optax.Updates


def precondition_by_adam(
    *, b1: Scalar = 0.99, b2: Scalar = 0.993, eps: Scalar = 1e-8
) -> optax.GradientTransformationExtraArgs:
    """Preconditions by Adam. A rectifier has to come next in the chain.

    With gradient `g`::

        m, v      = bias-corrected moving averages of g and g^2
        direction = m / (sqrt(v) + eps)

    Args:
        b1: Decay of the momentum `m`. The default is SOAP's; `optax.adam` has 0.9.
        b2: Decay of the second moment `v`. The default is SOAP's; `optax.adam` has 0.999.
        eps: Added to the denominator.

    Returns:
        A transformation from gradients to a `Preconditioned` record.

    Examples:
        >>> import acr_optax, jax.numpy as jnp, optax
        >>> tx = optax.chain(acr_optax.precondition_by_adam(), acr_optax.unrectified())
        >>> gradient = jnp.array([100.0, -0.5])
        >>> updates, _ = tx.update(gradient, tx.init(gradient))
        >>> print(updates)
        [ 1. -1.]

    References:
        Kingma and Ba, Adam: A Method for Stochastic Optimization, 2015.
    """
    _checks.check_decay(b1=b1, b2=b2)
    _checks.check_at_least(0, eps=eps)

    def init(params: optax.Params) -> AdamState:
        _checks.check_real(params)
        return AdamState(jnp.zeros([], jnp.int32), zero_statistics(params), zero_statistics(params))

    def update(
        updates: optax.Updates, state: AdamState, params: optax.Params | None = None, **_: Any
    ) -> tuple[Preconditioned, AdamState]:
        del params
        count = jnp.asarray(optax.safe_increment(state.count))
        gradients = cast_like(updates, state.mu)
        sample = jax.tree.map(jnp.square, gradients)
        mu, _unused = update_average(state.mu, gradients, b1, count)
        nu, change = update_average(state.nu, sample, b2, count)
        record = Preconditioned(
            direction=adam_direction(mu, nu, eps),
            momentum=mu,
            second_moment=nu,
            second_moment_change=change,
            sample=sample,
            count=count,
            b2=b2,
            finish=lambda direction: cast_like(direction, updates),
        )
        return record, AdamState(count, mu, nu)

    return as_transformation(init, update)
