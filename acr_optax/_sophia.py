"""Sophia: a clipped Newton step on the Hessian's diagonal."""

import jax
import jax.numpy as jnp
import optax

from acr_optax import _checks
from acr_optax._curvature import precondition_by_curvature
from acr_optax._numerics import Integer, Scalar, cast_like


def precondition_by_sophia(
    *,
    b1: Scalar = 0.99,
    b2: Scalar = 0.993,
    eps: Scalar = 1e-8,
    gamma: Scalar = 0.01,
    clip_threshold: Scalar = 1.0,
    update_interval: Integer = 1,
    num_probes: Integer = 1,
    seed: Integer = 0,
) -> optax.GradientTransformationExtraArgs:
    """Preconditions by Sophia. A rectifier has to come next in the chain.

    With gradient `g` and `h` an estimate of the Hessian's diagonal::

        m, v      = bias-corrected moving averages of g and h
        direction = m / max(gamma v, eps)
        update    = clip(rectified direction, -clip_threshold, clip_threshold)

    `update` needs either `value_fn=`, the loss as a function of the parameters, or a ready
    `hessian_diagonal=`, which it prefers. Other keywords reach a `value_fn` that names them.

    Args:
        b1: Decay of the momentum `m`.
        b2: Decay of the curvature `v`.
        eps: The least denominator, used where the curvature is negative too.
        gamma: Scales the curvature; the smaller it is, the more elements are clipped.
        clip_threshold: The largest update of an element, before the learning rate.
        update_interval: Calls between two samples of `h`; the first call takes one.
        num_probes: Hessian-vector products per sample.
        seed: Seeds the probes.

    Returns:
        A transformation from gradients to a `Preconditioned` record.

    Examples:
        >>> import acr_optax, jax, jax.numpy as jnp, optax
        >>> tx = optax.chain(acr_optax.precondition_by_sophia(gamma=1), acr_optax.unrectified())
        >>> loss = lambda params: jnp.sum(8 * params**2)
        >>> params = jnp.array([0.5, 7.0])
        >>> updates, _ = tx.update(jax.grad(loss)(params), tx.init(params), params, value_fn=loss)
        >>> print(updates)
        [0.5 1. ]

    References:
        Liu et al., Sophia: A Scalable Stochastic Second-order Optimizer for Language Model
        Pre-training, 2023.
    """
    _checks.check_positive(eps=eps, gamma=gamma, clip_threshold=clip_threshold)

    def direction_of(m: jax.Array, v: jax.Array) -> jax.Array:
        return m / jnp.maximum(cast_like(gamma, v) * v, cast_like(eps, v))

    def clip(step: jax.Array) -> jax.Array:
        bound = cast_like(clip_threshold, step)
        return jnp.clip(step, -bound, bound)

    return precondition_by_curvature(
        sample_of=lambda diagonal: diagonal,
        direction_of=direction_of,
        limit=clip,
        b1=b1,
        b2=b2,
        update_interval=update_interval,
        num_probes=num_probes,
        seed=seed,
    )
