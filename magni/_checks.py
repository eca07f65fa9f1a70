"""Argument checks. Shapes are always checked; values whenever they are not being traced."""

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import Tracer
from jax.typing import ArrayLike

Scalar = float | Array
"""A setting, which may be traced."""


def require(name: str, value: Any, holds: Callable[[Any], Any], advice: str) -> None:
    """Raise unless ``holds`` is true of every entry of ``value``, quoting the first that fails."""
    if any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(value)):
        return
    # Constants that a jitted function closes over can still be checked.
    with jax.ensure_compile_time_eval():
        array = jax.device_get(jnp.asarray(value))
    passed = holds(array)
    if not passed.all():
        index = [int(axis[0]) for axis in (~passed).nonzero()] if array.ndim else []
        raise ValueError(f"{name}{index or ''} is {array[tuple(index)].item():g}; {advice}.")


def require_positive(**values: ArrayLike) -> None:
    for name, value in values.items():
        require(name, value, lambda x: x > 0, "pass a number above 0")


def require_non_negative(**values: ArrayLike) -> None:
    for name, value in values.items():
        require(name, value, lambda x: x >= 0, "pass 0 or more")


def require_finite(name: str, value: Any) -> None:
    require(name, value, lambda x: abs(x) < math.inf, "drop or replace values that are not finite")


def as_count(name: str, value: int) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(
            f"{name} is {value!r}; pass a Python integer, and mark it static under jit."
        ) from None
    if count < 1:
        raise ValueError(f"{name} is {count}; pass 1 or more.")
    return count


def as_floats(value: ArrayLike) -> Array:
    """At least float32: half precision rounds the rules' 1e-8 to zero."""
    array = jnp.asarray(value)
    dtype = array.dtype if jnp.issubdtype(array.dtype, jnp.floating) else jnp.result_type(float)
    return array.astype(dtype if jnp.finfo(dtype).bits >= 32 else jnp.float32)


def as_vector(name: str, value: ArrayLike, *, per: str) -> Array:
    vector = as_floats(value)
    if vector.ndim != 1 or vector.size == 0:
        raise ValueError(
            f"{name} has shape {vector.shape}; pass a 1-D array with one number per {per}."
        )
    return vector


def one_or_each(name: str, value: ArrayLike, size: int, *, per: str) -> Array:
    """Broadcast a scalar to ``(size,)``, and refuse every other kind of broadcast."""
    array = jnp.asarray(value)
    if array.shape not in ((), (size,)):
        raise ValueError(
            f"{name} has shape {array.shape}; pass a scalar or one value per {per}, "
            f"shape ({size},)."
        )
    return jnp.broadcast_to(array, (size,))
