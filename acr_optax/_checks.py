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
    """Refuses a bad value. A traced one (`vmap`, `inject_hyperparams`) cannot be checked."""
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


def check_moment_dtype(dtype: Any) -> None:
    """float16 is left out: squares of gradients are beyond its range."""
    check_static(moment_dtype=dtype)
    choices = jnp.bfloat16, jnp.float32, "bfloat16", "float32"
    if dtype is not None and (isinstance(dtype, jax.Array) or dtype not in choices):
        raise ValueError(f"moment_dtype must be None, jnp.bfloat16 or jnp.float32, got {dtype!r}.")


def as_precision(precision: Any) -> jax.lax.Precision:
    try:
        return jax.lax.Precision(precision)
    except (ValueError, TypeError):
        raise ValueError(
            "precision must be 'highest', 'high', 'default' or a jax.lax.Precision, "
            f"got {precision!r}."
        ) from None


def batch_axes_by_leaf(batch_axes: Any, params: optax.Params) -> tuple[int, ...]:
    """A number for each leaf, from a prefix tree of `params` or a function that returns one."""
    # An Equinox module is a callable tree.
    is_function = callable(batch_axes) and jax.tree_util.all_leaves([batch_axes])
    prefix: Any = batch_axes(params) if is_function else batch_axes
    leaves = jax.tree.leaves_with_path(params)
    if prefix is None or not leaves:
        return (0,) * len(leaves)

    entries, structure = jax.tree.flatten(prefix, is_leaf=lambda node: node is None)
    try:
        subtrees = structure.flatten_up_to(params)
    except ValueError as error:
        raise ValueError(f"batch_axes must be a prefix tree of the parameters. {error}") from None
    pairs = zip(entries, subtrees, strict=True)
    numbers = [
        0 if entry is None else entry for entry, tree in pairs for _ in jax.tree.leaves(tree)
    ]
    for (path, leaf), number in zip(leaves, numbers, strict=True):
        check_static(batch_axes=number)
        name = f"batch_axes of params{jax.tree_util.keystr(path)}"
        allowed = range(jnp.ndim(leaf) + 1)
        wanted = f"a count of the leading axes of {jnp.shape(leaf)}, from 0 to {allowed[-1]}"
        _check(name, number, allowed.__contains__, wanted)
    return tuple(map(int, numbers))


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
