"""Shampoo's factors and their eigenbases, for a stack of leaves of any rank.

Factors and bases come as one entry per axis of the leaf: `None` for an axis that is not rotated,
else an array `(leaves, length, length)`. The rows of a basis are the eigenvectors, which is the
memory order that LAPACK wants, and makes sorting them a copy of whole rows.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp

from acr_optax._numerics import Scalar, blend, safe_divide

PerAxis: TypeAlias = tuple[jax.Array | None, ...]

# The default on accelerators keeps three digits, which drowns the small eigenvalues.
_PRECISION = jax.lax.Precision.HIGHEST


def zero_factors(stack: jax.Array, max_length: int, rotate_vectors: bool) -> PerAxis:
    leaves, *shape = stack.shape
    rotated = stack.size > 0 and (len(shape) > 1 or rotate_vectors)
    return tuple(
        jnp.zeros((leaves, length, length), stack.dtype)
        if rotated and 1 < length <= max_length
        else None
        for length in shape
    )


def identity_basis(factor: jax.Array) -> jax.Array:
    return jnp.broadcast_to(jnp.eye(factor.shape[-1], dtype=factor.dtype), factor.shape)


def accumulate(factors: PerAxis, gradient: jax.Array, decay: Scalar) -> PerAxis:
    """Moves each factor towards the Gram matrix of the gradient along its axis."""
    return tuple(
        None if factor is None else blend(factor, _gram(gradient, axis), 1 - decay)
        for axis, factor in enumerate(factors, start=1)
    )


def rotate(stack: jax.Array, bases: PerAxis) -> jax.Array:
    """From the parameters' coordinates to the eigenbasis."""
    for axis, basis in enumerate(bases, start=1):
        if basis is not None:
            stack = _multiply_along(axis, basis, stack)
    return stack


def rotate_back(stack: jax.Array, bases: PerAxis) -> jax.Array:
    return rotate(stack, jax.tree.map(jnp.matrix_transpose, bases))


def exact_basis(factor: jax.Array) -> jax.Array:
    return _each_matrix(lambda matrix: jnp.linalg.eigh(matrix)[1].T, _normalized(factor))


def refined_basis(factor: jax.Array, basis: jax.Array) -> jax.Array:
    """One step of orthogonal iteration, which leaves each eigenvector in its row.

    QR needs the vectors by falling eigenvalue. Undoing that sort afterwards spares the second
    moment, and the state of the rectifier, from following it.
    """
    images = jnp.matmul(basis, _normalized(factor), precision=_PRECISION)
    order = jnp.argsort(jnp.sum(images * basis, axis=-1), descending=True)
    orthonormal = _each_matrix(lambda rows: jnp.linalg.qr(rows.T).Q.T, _take_rows(images, order))
    return _take_rows(orthonormal, jnp.argsort(order))


def _each_matrix(decompose: Callable[[jax.Array], jax.Array], matrices: jax.Array) -> jax.Array:
    """Decomposes the matrices as a batch on accelerators, and one by one on CPU.

    A batched LAPACK call waits for XLA's thread pool from inside that pool. As many such calls at
    once as there are cores can hang for ever, so not even an outer `vmap` may batch them.
    """
    in_turn = jax.custom_batching.sequential_vmap(decompose)
    return jax.lax.platform_dependent(matrices, cpu=jax.vmap(in_turn), default=jax.vmap(decompose))


def _normalized(factor: jax.Array) -> jax.Array:
    """The factor at unit scale: a decomposition squares entries that are squares already."""
    largest = jnp.max(jnp.diagonal(factor, axis1=1, axis2=2), axis=1)
    return safe_divide(factor, largest[:, None, None])


def _take_rows(matrices: jax.Array, rows: jax.Array) -> jax.Array:
    return jax.vmap(lambda matrix, rows: matrix[rows])(matrices, rows)


def _gram(stack: jax.Array, axis: int) -> jax.Array:
    others = [other for other in range(1, stack.ndim) if other != axis]
    return jax.lax.dot_general(stack, stack, ((others, others), ([0], [0])), _PRECISION)


def _multiply_along(axis: int, matrices: jax.Array, stack: jax.Array) -> jax.Array:
    if axis == stack.ndim - 1:
        return jax.lax.dot_general(stack, matrices, (([axis], [2]), ([0], [0])), _PRECISION)
    product = jax.lax.dot_general(matrices, stack, (([2], [axis]), ([0], [0])), _PRECISION)
    return jnp.moveaxis(product, 1, axis)
