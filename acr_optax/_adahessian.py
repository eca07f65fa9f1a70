"""AdaHessian: Adam with the Hessian's diagonal in the second moment."""

import jax
import jax.numpy as jnp
import optax

from acr_optax import _checks
from acr_optax._curvature import precondition_by_curvature
from acr_optax._numerics import Integer, Scalar, cast_like, safe_divide, safe_power


def precondition_by_adahessian(
    *,
    b1: Scalar = 0.99,
    b2: Scalar = 0.993,
    eps: Scalar = 1e-8,
    hessian_power: Scalar = 1.0,
    update_interval: Integer = 1,
    num_probes: Integer = 1,
    seed: Integer = 0,
) -> optax.GradientTransformationExtraArgs:
    """Preconditions by AdaHessian. A rectifier has to come next in the chain.

    With gradient `g` and `h` an estimate of the Hessian's diagonal::

        m, v      = bias-corrected moving averages of g and h^2
        direction = m / (sqrt(v)^hessian_power + eps), and 0 where v is 0

    `update` needs either `value_fn=`, the loss as a function of the parameters, or a ready
    `hessian_diagonal=`, which it prefers. Other keywords reach a `value_fn` that names them.

    Warning:
        This is a Newton step without a clip: it is long wherever the loss is steep but flat.

    Args:
        b1: Decay of the momentum `m`.
        b2: Decay of the squared curvature `v`.
        eps: Added to the denominator.
        hessian_power: From 0, gradient descent with momentum, to 1, Newton's method.
        update_interval: Calls between two samples of `h`; the first call takes one.
        num_probes: Hessian-vector products per sample.
        seed: Seeds the probes.

    Returns:
        A transformation from gradients to a `Preconditioned` record.

    Examples:
        >>> import acr_optax, jax, jax.numpy as jnp, optax
        >>> tx = optax.chain(acr_optax.precondition_by_adahessian(), acr_optax.unrectified())
        >>> loss = lambda params: jnp.sum(8 * params**2)
        >>> params = jnp.array([0.5, 7.0])
        >>> updates, _ = tx.update(jax.grad(loss)(params), tx.init(params), params, value_fn=loss)
        >>> print(jnp.allclose(updates, params))  # The way to the minimum.
        True

    References:
        Yao et al., ADAHESSIAN: An Adaptive Second Order Optimizer for Machine Learning, 2021.
    """
    _checks.check_at_least(0, eps=eps)
    _checks.check_fraction(hessian_power=hessian_power)

    def direction_of(m: jax.Array, v: jax.Array) -> jax.Array:
        denominator = safe_power(v, hessian_power / 2) + cast_like(eps, v)
        # Without any curvature so far, the step would be m / eps.
        return jnp.where(v == 0, 0, safe_divide(m, denominator))

    return precondition_by_curvature(
        sample_of=jnp.square,
        direction_of=direction_of,
        limit=lambda step: step,
        b1=b1,
        b2=b2,
        update_interval=update_interval,
        num_probes=num_probes,
        seed=seed,
    )
