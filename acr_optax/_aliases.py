"""Whole optimizers: a preconditioner, a rectifier, weight decay and a learning rate."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax.core import Tracer
from jax.typing import DTypeLike

from acr_optax import _checks
from acr_optax._acr import rectify_by_acr
from acr_optax._adahessian import precondition_by_adahessian
from acr_optax._adam import precondition_by_adam
from acr_optax._compensation import compensate_rounding
from acr_optax._natural_soap import (
    RIDGE,
    decay_progress,
    precondition_by_natural_soap,
    rising_ridge,
)
from acr_optax._numerics import Integer, Scalar
from acr_optax._soap import precondition_by_soap
from acr_optax._sophia import precondition_by_sophia

Mask: TypeAlias = Any | Callable[[optax.Params], Any] | None


def natural_soap(
    *,
    total_steps: Integer,
    learning_rate: optax.ScalarOrSchedule = 0.8,
    b1: Scalar = 0.7,
    b2: Scalar = 0.97,
    damping: Scalar = 0.3,
    ridge: Scalar = RIDGE,
    radius: Scalar = 2.0,
    sketch_size: int = 384,
    precondition_frequency: Integer = 20,
    max_precond_dim: int = 1024,
    batch_axes: Any = None,
    max_gigabytes: float = 4.0,
    seed: Integer = 0,
    rectifier: optax.GradientTransformation | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Natural SOAP with ACR: the optimizer for PINNs and other sums of squares.

    `update` needs `residual_fn=`, and is quickest with `samples=` too; see `gauss_newton`. ACR
    takes the place of a warm-up. Over the second half of `total_steps` the rate falls quadratically
    to 0 and the ridge rises a millionfold, which averages out the batches' noise. So the last
    parameters are the result, and later updates are zero. Each update's rounding error is added to
    the next, so no stage should follow.

    `precondition_by_natural_soap` has the step, the other arguments and the reference.

    Args:
        total_steps: How many updates the run will have. A few hundred to a few thousand are usual.
        learning_rate: A number or a schedule: the fraction of each Gauss-Newton step to take.
        rectifier: By default `rectify_by_acr(gain=0, eps=0, fallback="skip")`, which does not
            depend on the scale of the residuals.

    Examples:
        >>> import acr_optax, jax, jax.numpy as jnp, optax
        >>> t = jnp.linspace(0, 1, 20)
        >>> misfit = lambda p, t: p["size"] * jnp.exp(-p["rate"] * t) - 2 * jnp.exp(-3 * t)
        >>> tx = acr_optax.natural_soap(total_steps=100)
        >>> @jax.jit
        ... def step(params, state):
        ...     updates, state = tx.update(None, state, params, residual_fn=misfit, samples=t)
        ...     return optax.apply_updates(params, updates), state
        >>> params = {"size": jnp.float32(1), "rate": jnp.float32(1)}
        >>> state = tx.init(params)
        >>> for _ in range(100):
        ...     params, state = step(params, state)
        >>> print(f"{params['size']:.4f} {params['rate']:.4f}")
        2.0000 3.0000
    """
    _checks.check_integer(1, total_steps=total_steps)
    _checks.check_positive(ridge=ridge)
    if not callable(learning_rate):
        _checks.check_at_least(0, learning_rate=learning_rate)

    def rate(count: Any) -> jax.Array:
        peak = learning_rate(count) if callable(learning_rate) else learning_rate
        return jnp.float32(peak) * (1 - decay_progress(count, total_steps)) ** 2

    preconditioner = precondition_by_natural_soap(
        b1=b1,
        b2=b2,
        damping=damping,
        ridge=rising_ridge(total_steps, ridge),
        radius=radius,
        sketch_size=sketch_size,
        precondition_frequency=precondition_frequency,
        max_precond_dim=max_precond_dim,
        batch_axes=batch_axes,
        max_gigabytes=max_gigabytes,
        seed=seed,
    )
    if rectifier is None:
        rectifier = rectify_by_acr(gain=0.0, eps=0.0, fallback="skip")
    return _chain(preconditioner, rectifier, b2, 0.0, None, rate, compensate_rounding())


def soap(
    learning_rate: optax.ScalarOrSchedule,
    *,
    b1: Scalar = 0.99,
    b2: Scalar = 0.993,
    eps: Scalar = 1e-8,
    shampoo_beta: Scalar | None = None,
    precondition_frequency: Integer = 10,
    max_precond_dim: int = 10000,
    precondition_1d: bool = False,
    block_size: int | None = None,
    nesterov: bool = False,
    batch_axes: Any = None,
    factor_frequency: Integer | None = None,
    moment_dtype: DTypeLike | None = None,
    precision: str | jax.lax.Precision = "highest",
    weight_decay: optax.ScalarOrSchedule = 0.0,
    weight_decay_mask: Mask = None,
    rectifier: optax.GradientTransformation | None = None,
) -> optax.GradientTransformationExtraArgs:
    """SOAP with ACR: Adam in the eigenbasis of Shampoo's factors.

    With `factor` from the rectifier::

        step   = rotate_back(factor * m / (sqrt(v) + eps))
        update = -learning_rate * (step + weight_decay * params)

    `precondition_by_soap` has the other arguments and the reference.

    Args:
        learning_rate: A number or a schedule.
        weight_decay: Decoupled, as in AdamW. Unless it is 0, `update` needs `params`.
        weight_decay_mask: A tree of booleans, or a function that returns one: the leaves to decay.
        rectifier: `rectify_by_acr()` by default; `unrectified()` gives plain SOAP.

    Examples:
        >>> import acr_optax, jax.numpy as jnp
        >>> tx = acr_optax.soap(0.1, b1=0.9)
        >>> params = jnp.array([[1.0, 2.0], [3.0, 5.0]])
        >>> state = tx.init(params)
        >>> for _ in range(2):  # The first update is zero.
        ...     updates, state = tx.update(params, state)
        >>> print(jnp.vdot(updates, params) < 0)
        True
    """
    preconditioner = precondition_by_soap(
        b1=b1,
        b2=b2,
        eps=eps,
        shampoo_beta=shampoo_beta,
        precondition_frequency=precondition_frequency,
        max_precond_dim=max_precond_dim,
        precondition_1d=precondition_1d,
        block_size=block_size,
        nesterov=nesterov,
        batch_axes=batch_axes,
        factor_frequency=factor_frequency,
        moment_dtype=moment_dtype,
        precision=precision,
    )
    return _chain(preconditioner, rectifier, b2, weight_decay, weight_decay_mask, learning_rate)


def adam(
    learning_rate: optax.ScalarOrSchedule,
    *,
    b1: Scalar = 0.99,
    b2: Scalar = 0.993,
    eps: Scalar = 1e-8,
    weight_decay: optax.ScalarOrSchedule = 0.0,
    weight_decay_mask: Mask = None,
    rectifier: optax.GradientTransformation | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Adam with ACR: steps scaled by the size of recent gradients.

    With `factor` from the rectifier::

        step   = factor * m / (sqrt(v) + eps)
        update = -learning_rate * (step + weight_decay * params)

    `precondition_by_adam` has the other arguments and the reference.
    `soap` describes the rate, the weight decay and the rectifier.

    Examples:
        >>> import acr_optax, jax.numpy as jnp, optax
        >>> tx = acr_optax.adam(optax.cosine_decay_schedule(0.5, 1000), weight_decay=0.25)
        >>> params = jnp.array([4.0, -8.0])
        >>> updates, _ = tx.update(params, tx.init(params), params)
        >>> print(optax.apply_updates(params, updates))
        [ 3.  -6.5]
    """
    preconditioner = precondition_by_adam(b1=b1, b2=b2, eps=eps)
    return _chain(preconditioner, rectifier, b2, weight_decay, weight_decay_mask, learning_rate)


def sophia(
    learning_rate: optax.ScalarOrSchedule,
    *,
    b1: Scalar = 0.99,
    b2: Scalar = 0.993,
    eps: Scalar = 1e-8,
    gamma: Scalar = 0.01,
    clip_threshold: Scalar = 1.0,
    update_interval: Integer = 1,
    num_probes: Integer = 1,
    seed: Integer = 0,
    weight_decay: optax.ScalarOrSchedule = 0.0,
    weight_decay_mask: Mask = None,
    rectifier: optax.GradientTransformation | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Sophia with ACR: a clipped Newton step on the Hessian's diagonal.

    With `factor` from the rectifier::

        step   = clip(factor * m / max(gamma v, eps))
        update = -learning_rate * (step + weight_decay * params)

    `precondition_by_sophia` has the other arguments and the reference. `update` needs
    `value_fn=` or `hessian_diagonal=`.
    `soap` describes the rate, the weight decay and the rectifier.

    Examples:
        >>> import acr_optax, jax.numpy as jnp
        >>> tx, params = acr_optax.sophia(0.25), jnp.array([1.0, -2.0])
        >>> updates, _ = tx.update(params, tx.init(params), hessian_diagonal=jnp.ones(2))
        >>> print(updates)
        [-0.25  0.25]
    """
    preconditioner = precondition_by_sophia(
        b1=b1,
        b2=b2,
        eps=eps,
        gamma=gamma,
        clip_threshold=clip_threshold,
        update_interval=update_interval,
        num_probes=num_probes,
        seed=seed,
    )
    return _chain(preconditioner, rectifier, b2, weight_decay, weight_decay_mask, learning_rate)


def adahessian(
    learning_rate: optax.ScalarOrSchedule,
    *,
    b1: Scalar = 0.99,
    b2: Scalar = 0.993,
    eps: Scalar = 1e-8,
    hessian_power: Scalar = 1.0,
    update_interval: Integer = 1,
    num_probes: Integer = 1,
    seed: Integer = 0,
    weight_decay: optax.ScalarOrSchedule = 0.0,
    weight_decay_mask: Mask = None,
    rectifier: optax.GradientTransformation | None = None,
) -> optax.GradientTransformationExtraArgs:
    """AdaHessian with ACR: a Newton step on the size of the Hessian's diagonal.

    With `factor` from the rectifier::

        step   = factor * m / (sqrt(v)^hessian_power + eps)
        update = -learning_rate * (step + weight_decay * params)

    `precondition_by_adahessian` has the other arguments and the reference. `update` needs
    `value_fn=` or `hessian_diagonal=`.
    `soap` describes the rate, the weight decay and the rectifier.

    Examples:
        >>> import acr_optax, jax.numpy as jnp
        >>> tx, params = acr_optax.adahessian(0.25), jnp.array([1.0, -2.0])
        >>> updates, _ = tx.update(params, tx.init(params), hessian_diagonal=jnp.ones(2))
        >>> print(updates)
        [-0.25  0.5 ]
    """
    preconditioner = precondition_by_adahessian(
        b1=b1,
        b2=b2,
        eps=eps,
        hessian_power=hessian_power,
        update_interval=update_interval,
        num_probes=num_probes,
        seed=seed,
    )
    return _chain(preconditioner, rectifier, b2, weight_decay, weight_decay_mask, learning_rate)


def _chain(
    preconditioner: optax.GradientTransformation,
    rectifier: optax.GradientTransformation | None,
    b2: Scalar,
    weight_decay: optax.ScalarOrSchedule,
    weight_decay_mask: Mask,
    learning_rate: optax.ScalarOrSchedule,
    *last: optax.GradientTransformation,
) -> optax.GradientTransformationExtraArgs:
    if rectifier is None:
        _checks.check_rectifiable(b2)
        rectifier = rectify_by_acr()
    elif not isinstance(rectifier, optax.GradientTransformation):
        raise ValueError(
            "rectifier must be a stage such as acr_optax.rectify_by_radam() or "
            f"acr_optax.unrectified(), with the parentheses, got {rectifier!r}."
        )
    rates = {"learning_rate": learning_rate, "weight_decay": weight_decay}
    _checks.check_at_least(0, **{name: rate for name, rate in rates.items() if not callable(rate)})
    decay = _decay(weight_decay, weight_decay_mask)
    return optax.chain(
        preconditioner, rectifier, decay, optax.scale_by_learning_rate(learning_rate), *last
    )


def _decay(rate: optax.ScalarOrSchedule, mask: Mask) -> optax.GradientTransformation:
    """`optax.add_decayed_weights`, which at a rate of 0 needs no `params`."""
    decay = optax.add_decayed_weights(rate, mask)

    def update(updates: Any, state: Any, params: optax.Params | None = None) -> tuple[Any, Any]:
        if params is None and isinstance(rate, Tracer):
            # An injected rate is traced, so missing `params` cannot raise an error here.
            return jax.tree.map(lambda leaf: jnp.where(rate == 0, leaf, jnp.nan), updates), state
        is_known = isinstance(rate, int | float) or (params is None and not callable(rate))
        if is_known and rate == 0:
            return updates, state
        return decay.update(updates, state, params)

    return optax.GradientTransformation(decay.init, update)
