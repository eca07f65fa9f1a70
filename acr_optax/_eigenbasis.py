"""Shampoo's factors and their eigenbases, for a stack of leaves of any rank.

Factors and bases come as one entry per axis of the leaf: `None` for an axis that is not rotated,
`Blocks` for one that is rotated in parts, else an array `(leaves, length, length)`. The rows of a
basis are the eigenvectors, which is the memory order that LAPACK wants, and makes sorting them a
copy of whole rows.
"""

import functools
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from acr_optax._decompositions import PRECISION, refine_bases
from acr_optax._numerics import Scalar, blend
from acr_optax._platform import barrier_on_cpu
from acr_optax._sharding import automatically, map_matrices

_LARGE_PRODUCT = 2**24  # multiplications, beside which a transposed copy is cheap


class Blocks(NamedTuple):
    """A block-diagonal matrix per leaf."""

    full: jax.Array  # (leaves, blocks, block_size, block_size)
    rest: jax.Array | None  # (leaves, rest, rest), if the block size does not divide the length


PerAxis: TypeAlias = tuple[jax.Array | Blocks | None, ...]
Tree: TypeAlias = Any


def factor_shapes(
    stack: jax.Array, max_length: int, block_size: int | None, rotate_vectors: bool
) -> PerAxis:
    """The factors of a stack, with a `jax.ShapeDtypeStruct` in place of each array."""
    leaves, *shape = stack.shape

    def square(size: int, *blocks: int) -> Any:
        return jax.ShapeDtypeStruct((leaves, *blocks, size, size), stack.dtype)

    def along(length: int) -> jax.Array | Blocks | None:
        size = min(length, block_size or length)
        if not 1 < size <= max_length:
            return None
        if size == length:
            return square(size)
        blocks, rest = divmod(length, size)
        return Blocks(square(size, blocks), square(rest) if rest else None)

    rotated = stack.size > 0 and (len(shape) > 1 or rotate_vectors)
    return tuple(along(length) if rotated else None for length in shape)


def identity_basis(factor: jax.Array) -> jax.Array:
    return jnp.broadcast_to(jnp.eye(factor.shape[-1], dtype=factor.dtype), factor.shape)


def accumulate(
    factors: PerAxis, gradient: jax.Array, weight: Scalar, precision: jax.lax.Precision
) -> PerAxis:
    """Moves each factor towards the Gram matrix of the gradient along its axis."""

    def grams(factors: PerAxis, gradient: jax.Array) -> PerAxis:
        return tuple(_gram_like(each, axis, gradient) for axis, each in enumerate(factors, start=1))

    with jax.default_matmul_precision(precision.name.lower()):
        samples = automatically(grams, factors, gradient, like=factors)
    return jax.tree.map(lambda factor, sample: blend(factor, sample, weight), factors, samples)


def rotate(
    stack: jax.Array, bases: PerAxis, precision: jax.lax.Precision = PRECISION, back: bool = False
) -> jax.Array:
    """From the parameters' coordinates to the eigenbasis, or `back`."""

    def along_each_axis(stack: jax.Array, bases: PerAxis) -> jax.Array:
        for axis, basis in enumerate(bases, start=1):
            stack = _rotate_along(axis, back, basis, stack)
        return stack

    with jax.default_matmul_precision(precision.name.lower()):
        return automatically(along_each_axis, stack, bases, like=stack)


rotate_back = functools.partial(rotate, back=True)


def refresh(factors: Tree, bases: Tree, first: jax.Array) -> Tree:
    """New bases for a tree of factors: exact the `first` time, then refined from the last ones."""
    refine = functools.partial(map_matrices, refine_bases)
    return automatically(refine, factors, bases, first, like=bases)


def _gram_like(factor: jax.Array | Blocks | None, axis: int, stack: jax.Array) -> Any:
    if factor is None:
        return None
    if not isinstance(factor, Blocks):
        return _gram(axis, stack)
    blocks, rest = _split(factor, axis, stack)
    per_block = jax.vmap(functools.partial(_gram, axis), in_axes=axis, out_axes=1)
    return Blocks(per_block(blocks), _gram_like(factor.rest, axis, rest))


def _rotate_along(
    axis: int, back: bool, basis: jax.Array | Blocks | None, stack: jax.Array
) -> jax.Array:
    if basis is None:
        return stack
    if not isinstance(basis, Blocks):
        return _multiply_along(axis, back, basis, stack)
    blocks, rest = _split(basis, axis, stack)
    per_block = jax.vmap(functools.partial(_multiply_along, axis, back), (1, axis), axis)
    joined = jax.lax.collapse(per_block(basis.full, blocks), axis, axis + 2)
    return jnp.concat([joined, _rotate_along(axis, back, basis.rest, rest)], axis=axis)


def _split(matrices: Blocks, axis: int, stack: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The part of a stack under the full blocks, with its axis folded in two, and the rest."""
    _, blocks, size, _ = matrices.full.shape
    full, rest = jnp.split(stack, [blocks * size], axis)
    return full.reshape(*stack.shape[:axis], blocks, size, *stack.shape[axis + 1 :]), rest


def _gram(axis: int, stack: jax.Array) -> jax.Array:
    if axis > 1 and _is_worth_transposing(stack, axis):
        stack = barrier_on_cpu(jnp.moveaxis(stack, axis, 1))
        axis = 1
    others = [other for other in range(1, stack.ndim) if other != axis]
    return jax.lax.dot_general(stack, stack, ((others, others), ([0], [0])))


def _multiply_along(axis: int, transpose: bool, matrices: jax.Array, stack: jax.Array) -> jax.Array:
    inner = 1 if transpose else 2
    if axis == stack.ndim - 1:
        return jax.lax.dot_general(stack, matrices, (([axis], [inner]), ([0], [0])))
    if transpose and _is_worth_transposing(stack, axis) and matrices.size <= stack.size:
        matrices = barrier_on_cpu(matrices.mT)
        inner = 2
    product = jax.lax.dot_general(matrices, stack, (([inner], [axis]), ([0], [0])))
    return jnp.moveaxis(product, 1, axis)


def _is_worth_transposing(stack: jax.Array, axis: int) -> bool:
    """XLA's fastest product on a CPU needs an untransposed left operand, so a copy can pay."""
    return stack.size * stack.shape[axis] >= _LARGE_PRODUCT
