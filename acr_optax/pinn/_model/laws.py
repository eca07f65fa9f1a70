"""An unknown law: a Chebyshev series on its range, whose coefficients are unknowns.

The series is one JAX primitive, whose derivative is another series. Spelt out, the nested
derivatives of a flux would take ten times as long to compile.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from numpy.polynomial import chebyshev

LAW_SIZE = 16  # coefficients
SLACK = 0.01  # of a law's range, by which a solution may pass its ends


def law_basis(ends: Sequence[float], x: np.ndarray) -> np.ndarray:
    """With a last axis for the coefficients."""
    shares = (x - np.mean(ends)) / (np.ptp(ends) / 2)
    return chebyshev.chebvander(shares.ravel(), LAW_SIZE - 1).reshape(*x.shape, -1)


def law_at(
    ends: Sequence[float], coefficients: Sequence[Any], is_strict: bool, x: Any
) -> jax.Array:
    """Beyond the slack it stays level, so that a trial solution may stray there, or is NaN."""
    if callable(x):
        raise TypeError("a law takes a value and not a field: k(T()), with the inner parentheses")
    share = (jnp.asarray(x, float) - sum(ends) / 2) * (2 / (ends[1] - ends[0]))
    limit = 1 + 2 * SLACK
    factors = jnp.expand_dims(jnp.asarray(coefficients, float) @ _monomials(), range(share.ndim))
    value = _SERIES.bind(factors, jnp.clip(share, -limit, limit), order=0)
    return value * jnp.where(abs(share) > limit, jnp.nan, 1) if is_strict else value


@functools.cache
def _monomials() -> np.ndarray:
    rows = map(chebyshev.cheb2poly, np.eye(LAW_SIZE))
    return np.array([np.pad(row, (0, LAW_SIZE - len(row))) for row in rows])


def _horner(factors: jax.Array, x: jax.Array, order: int) -> jax.Array:
    """A derivative of the polynomial. The last axis of its `factors` is that of the powers."""
    total = jnp.zeros_like(x)
    for power in reversed(range(order, LAW_SIZE)):
        total = total * x + math.perm(power, order) * factors[..., power]
    return total


def _shape(factors: Any, x: Any, order: int) -> Any:
    return x.update(shape=np.broadcast_shapes(factors.shape[:-1], x.shape), weak_type=False)


def _batched(operands: Sequence[Any], axes: Sequence[Any], order: int) -> tuple[Any, int]:
    pairs = zip(operands, axes, strict=True)
    leading = [jnp.expand_dims(x, 0) if a is None else jnp.moveaxis(x, a, 0) for x, a in pairs]
    return _SERIES.bind(*leading, order=order), 0


def _transposed(load: Any, factors: Any, x: Any, order: int) -> list[Any]:
    zero = jnp.zeros(factors.aval.shape, factors.aval.dtype)
    _, pullback = jax.vjp(functools.partial(_horner, x=x, order=order), zero)
    return [pullback(ad.instantiate_zeros(load))[0], None]


_SERIES = Primitive("series")
_SERIES.def_impl(_horner)
_SERIES.def_abstract_eval(_shape)
mlir.register_lowering(_SERIES, mlir.lower_fun(_horner, multiple_results=False))
ad.defjvp(
    _SERIES,
    lambda change, factors, x, order: _SERIES.bind(change, x, order=order),
    lambda change, factors, x, order: change * _SERIES.bind(factors, x, order=order + 1),
)
ad.primitive_transposes[_SERIES] = _transposed
batching.primitive_batchers[_SERIES] = _batched
