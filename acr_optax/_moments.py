"""The two moving averages that every preconditioner keeps."""

from typing import Any

import jax
import jax.numpy as jnp

from acr_optax._numerics import Scalar, blend, cast_like, safe_divide, safe_sqrt, sample_weight


def update_average(
    average: Any, sample: Any, decay: Scalar, count: jax.Array, fresh: bool | jax.Array = True
) -> tuple[Any, Any]:
    """Takes sample number `count` into a bias-corrected average; returns it and its change.

    The state holds the corrected average itself. The change then comes from the sample, and not
    from two nearly equal averages whose difference is mostly round-off.
    """

    def weight(leaf: jax.Array) -> jax.Array:
        return jnp.where(fresh, sample_weight(decay, count, leaf.dtype), 0)

    return (
        jax.tree.map(lambda old, new: blend(old, new, weight(old)), average, sample),
        jax.tree.map(lambda old, new: weight(old) * (new - old), average, sample),
    )


def adam_direction(mu: Any, nu: Any, eps: Scalar) -> Any:
    return jax.tree.map(lambda m, v: safe_divide(m, safe_sqrt(v) + cast_like(eps, v)), mu, nu)
