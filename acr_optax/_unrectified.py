"""The rectifier that changes nothing."""

from typing import Any

import optax

from acr_optax._handoff import expect_preconditioned


def unrectified() -> optax.GradientTransformationExtraArgs:
    """Finishes a preconditioned direction as it is: plain SOAP, Adam, Sophia or AdaHessian.

    Returns:
        A transformation from a `Preconditioned` record to updates.

    Examples:
        >>> import acr_optax, jax.numpy as jnp
        >>> tx = acr_optax.adam(0.1, rectifier=acr_optax.unrectified())
        >>> params = jnp.array([3.0, -4.0])
        >>> updates, _ = tx.update(params, tx.init(params), params)
        >>> print(updates)
        [-0.1  0.1]
    """

    def finish(updates: Any, _params: Any) -> optax.Updates:
        step = expect_preconditioned(updates, "unrectified")
        return step.finish(step.direction)

    return optax.with_extra_args_support(optax.stateless(finish))
