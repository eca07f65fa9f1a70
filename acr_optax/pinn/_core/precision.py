"""Float32 or float64: each piece of work says which, and leaves the user's own setting alone."""

import contextlib
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import programs

_home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental  # where JAX 0.7 has it


def ambient() -> np.dtype:
    return np.dtype(jnp.result_type(float))


def using(dtype: Any) -> contextlib.AbstractContextManager[Any]:
    return _home.enable_x64(np.dtype(dtype) == np.float64)


def cast(tree: Any, dtype: Any) -> Any:
    """The tree with its floating-point arrays in one precision."""

    def is_float(leaf: Any) -> bool:
        return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)

    def convert(leaf: Any) -> Any:
        return leaf.astype(dtype) if is_float(leaf) and leaf.dtype != dtype else leaf

    return jax.tree.map(convert, tree)


def has_float64() -> bool:
    """Some devices refuse float64, and others emulate it with fewer digits."""
    try:
        with using(np.float64):
            return float(programs.Compiled(jnp.divide)(np.float64(1), np.float64(3))) == 1 / 3
    except jax.errors.JaxRuntimeError:
        return False
