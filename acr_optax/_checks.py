"""Checks of hyperparameters and parameters, with messages that say what to do."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.core import Tracer


def _check(name: str, value: Any, holds: Callable[[float], bool], wanted: str) -> None:
    """Refuses a bad value. A traced one (`vmap`, `inject_hyperparams`) is unknown: it passes."""
    if isinstance(value, Tracer):
        return
    is_number = isinstance(value, int | float | np.number | np.ndarray | jax.Array)
    if not is_number or np.ndim(value) != 0:
        advice = " To schedule it, use optax.inject_hyperparams." if callable(value) else ""
        raise ValueError(f"{name} must be {wanted}, got {value!r}.{advice}")
    if not holds(float(value)):
        rounded = isinstance(value, jax.Array) and value.dtype.itemsize < 4
        advice = " Give optax.inject_hyperparams hyperparam_dtype=jnp.float32." if rounded else ""
        raise ValueError(f"{name} must be {wanted}, got {value}.{advice}")


def check_decay(**values: Any) -> None:
    for name, value in values.items():
        _check(name, value, lambda x: 0 <= x < 1, "a number in [0, 1)")


def check_fraction(**values: Any) -> None:
    for name, value in values.items():
        _check(name, value, lambda x: 0 <= x <= 1, "a number in [0, 1]")


def check_positive(**values: Any) -> None:
    for name, value in values.items():
        _check(name, value, lambda x: x > 0, "a number above 0")


def check_at_least(low: float, /, **values: Any) -> None:
    for name, value in values.items():
        _check(name, value, lambda x: low <= x < math.inf, f"a finite number, {low} or more")


def check_integer(low: int, /, **values: Any) -> None:
    for name, value in values.items():
        _check(name, value, lambda x: x >= low and x.is_integer(), f"an integer, {low} or more")


def check_seed(seed: Any) -> None:
    _check("seed", seed, lambda x: 0 <= x < 2**32 and x.is_integer(), "an integer in [0, 2**32)")


def check_rectifiable(b2: Any) -> None:
    """Refuses a `b2` whose average never gets longer than 4, where the factor is not real."""
    _check("b2", b2, lambda x: x > 0.6, "above 0.6 to be rectified (or use unrectified())")


def check_static(**values: Any) -> None:
    for name, value in values.items():
        if isinstance(value, Tracer):
            raise ValueError(
                f"{name} sets the shape of the state, so it cannot be traced, got {value}. "
                f"With optax.inject_hyperparams, pass static_args=({name!r},)."
            )


def check_real(params: optax.Params) -> None:
    for path, leaf in jax.tree.leaves_with_path(params):
        dtype = jnp.result_type(leaf)
        if not jnp.issubdtype(dtype, jnp.floating):
            raise TypeError(
                f"params{jax.tree_util.keystr(path)} must be real floating point, got {dtype}. "
                "For complex parameters, wrap the optimizer in "
                "optax.contrib.split_real_and_imaginary; leave other leaves out of the tree."
            )


def check_not_differentiated(tree: Any, message: str) -> None:
    def refuse(*_: Any) -> NoReturn:
        raise ValueError(message)

    guard = jax.custom_jvp(lambda tree: tree)
    guard.defjvp(refuse)
    guard(tree)
