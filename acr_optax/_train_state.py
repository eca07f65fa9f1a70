"""Keywords for `update`, through Flax's `TrainState`."""

import functools
from typing import Any

import optax


def apply_gradients(state: Any, grads: optax.Updates, **extra: Any) -> Any:
    """`state.apply_gradients(grads=grads)`, with keywords that reach the optimizer.

    Flax's own method treats keywords as fields to replace, so it cannot pass on the `value_fn`
    that Sophia and AdaHessian need.

    Args:
        state: A `flax.training.train_state.TrainState`, or a subclass.
        grads: The gradients of `state.params`.
        **extra: Keywords for `state.tx.update`.

    Returns:
        The state after the step.

    Examples:
        >>> import acr_optax, jax, jax.numpy as jnp
        >>> from flax.training.train_state import TrainState
        >>> loss = lambda params: params["w"] ** 2
        >>> tx = acr_optax.sophia(0.5)
        >>> state = TrainState.create(apply_fn=None, params={"w": jnp.array(2.0)}, tx=tx)
        >>> state = acr_optax.apply_gradients(state, jax.grad(loss)(state.params), value_fn=loss)
        >>> print(state.step, state.params["w"])
        1 1.5
    """
    if not all(hasattr(state, name) for name in ("tx", "replace", "apply_gradients")):
        raise TypeError(
            f"state must be a Flax TrainState, got {type(state).__name__}. "
            "tx.update and nnx.Optimizer.update take the keywords themselves."
        )
    tx = optax.with_extra_args_support(state.tx)
    bound = optax.GradientTransformation(tx.init, functools.partial(tx.update, **extra))
    return state.replace(tx=bound).apply_gradients(grads=grads).replace(tx=state.tx)
