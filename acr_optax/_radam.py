"""RAdam's rectifier: one factor, from the number of samples alone."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from acr_optax import _checks
from acr_optax._handoff import expect_preconditioned
from acr_optax._numerics import Scalar, cast_like, statistics_dtype
from acr_optax._rectification import average_length, limit_length, rectification


def rectify_by_radam(*, threshold: Scalar = 4.0) -> optax.GradientTransformationExtraArgs:
    """Shortens the steps while the second moment rests on few samples, as RAdam does.

    After `n` samples::

        rho_inf = 2 / (1 - b2) - 1
        rho_n   = rho_inf - 2 n b2^n / (1 - b2^n)
        r(rho)  = sqrt((rho - 4)(rho - 2) rho_inf / ((rho_inf - 4)(rho_inf - 2) rho))
        update  = r(rho_n) * direction if rho_n > threshold, else the momentum

    Warning:
        The first four steps or so are the raw momentum, so they grow with the gradient. If that
        can be large, clip it or warm up the learning rate.

    Args:
        threshold: The length `rho_n` above which the direction is used; `optax.radam` has 5.

    Returns:
        A transformation from a `Preconditioned` record to updates.

    Examples:
        >>> import acr_optax, jax.numpy as jnp
        >>> tx = acr_optax.adam(0.5, rectifier=acr_optax.rectify_by_radam())
        >>> params = jnp.array([3.0, -4.0])
        >>> updates, _ = tx.update(params, tx.init(params), params)
        >>> print(updates)
        [-1.5  2. ]

    References:
        Liu et al., On the Variance of the Adaptive Learning Rate and Beyond, 2020.
    """
    _checks.check_at_least(4, threshold=threshold)

    def finish(updates: Any, _params: Any) -> optax.Updates:
        step = expect_preconditioned(updates, "rectify_by_radam")
        _checks.check_rectifiable(step.b2)
        dtype = statistics_dtype(*jax.tree.leaves(step.direction))
        length = average_length(step.b2, step.count, dtype)
        factor = rectification(length, limit_length(step.b2, dtype))
        long_enough = length > cast_like(threshold, length)

        def rectify(direction: jax.Array, momentum: jax.Array) -> jax.Array:
            return jnp.where(long_enough, cast_like(factor, direction) * direction, momentum)

        return step.finish(jax.tree.map(rectify, step.direction, step.momentum))

    return optax.with_extra_args_support(optax.stateless(finish))
