"""Rank-1 lattices: point `i` of `count` is `frac(i * generator / count + shift)`.

A resumed run must draw the points that it would have, so no number here may change.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

_WORD = 2**32


def shifted_lattice(shift: jax.Array, count: int) -> list[jax.Array]:
    """A lattice in [0, 1), one column for each uint32 in `shift`.

    The arithmetic is 32-bit fixed point, whose overflow takes the fractional part exactly. In
    float32, `i * generator / count` would have no fractional digits left at millions of points.
    """
    index = jnp.arange(count, dtype=jnp.uint32)
    dtype = jnp.result_type(float)
    digits = min(32, jnp.finfo(dtype).nmant + 1)
    columns = []
    for axis, multiplier in enumerate(generator(count, len(shift))):
        whole, rest = divmod(multiplier % count * _WORD, count)
        carry = (index.astype(dtype) * (rest / count)).astype(jnp.uint32)
        word = index * np.uint32(whole) + carry + shift[axis]
        columns.append((word >> (32 - digits)).astype(dtype) * 2.0**-digits)
    return columns


def fixed_lattice(count: int, rank: int) -> list[np.ndarray]:
    """A lattice on the host, shifted by irrationals so that no point falls on an edge."""
    index = np.arange(count)
    return [
        (index * multiplier % count / count + math.log(axis + 2)) % 1
        for axis, multiplier in enumerate(generator(count, rank))
    ]


@functools.cache
def generator(count: int, rank: int) -> tuple[int, ...]:
    """Chooses each multiplier in turn to minimise the worst-case integration error.

    This is the component-by-component construction of Sloan and Reztsov (2002), over a shortlist.
    """
    if rank == 1 or count < 3:
        return (1,) * rank
    index = np.arange(count)
    bernoulli = 1 + 6 * (index / count) * (index / count - 1)
    kernel = 1 + bernoulli / math.sqrt(rank - 1)  # damped, to favour the pairs of axes
    chosen = [1]
    product = kernel
    for axis in range(1, rank):
        options = _shortlist(count, seed=axis)
        best = min(options, key=lambda option: product @ kernel[index * option % count])
        chosen.append(best)
        product = product * kernel[index * best % count]
    return tuple(chosen)


def _shortlist(count: int, seed: int) -> list[int]:
    """Multipliers that pair well with the first axis; fewer where each is costly to score."""
    drawn = np.random.default_rng(seed).choice(count, min(count, 2048), replace=False)
    coprime = [option for option in drawn.tolist() if math.gcd(option, count) == 1]
    coprime.sort(key=lambda option: _partial_quotient_sum(option, count))
    return coprime[: min(128, max(4, 2**21 // count))]


def _partial_quotient_sum(numerator: int, denominator: int) -> int:
    """Bounds the discrepancy of a plane lattice; the golden ratio has the smallest."""
    total = 0
    while numerator:
        total += denominator // numerator
        numerator, denominator = denominator % numerator, numerator
    return total


def golden_walk(count: int, length: int) -> np.ndarray:
    """The first `count` steps of a walk that visits each of `length` rows once, evenly spread.

    A plain stride would fall on one column of a table that came from a grid.
    """
    stride = round(length * (math.sqrt(5) - 1) / 2)
    while math.gcd(stride, length) != 1:
        stride += 1
    return np.arange(count) * stride % length
