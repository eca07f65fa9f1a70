"""Shampoo's factors and their eigenbases, for a stack of leaves of any rank.

Factors and bases come as one entry per axis of the leaf: `None` for an axis that is not rotated,
else an array `(leaves, length, length)`. The rows of a basis are the eigenvectors, which is the
memory order that LAPACK wants, and makes sorting them a copy of whole rows.
"""

import itertools
from collections.abc import Hashable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from acr_optax._decompositions import PRECISION, eigenvectors, matmul, orthonormalize
from acr_optax._numerics import Scalar, blend, safe_divide
from acr_optax._periodic import when

PerAxis: TypeAlias = tuple[jax.Array | None, ...]
Tree: TypeAlias = Any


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


def refresh(factors: Tree, bases: Tree, first: jax.Array) -> Tree:
    """New bases for a tree of factors: exact the `first` time, then refined from the last ones."""
    # Eigenvectors have no derivative where eigenvalues repeat, as they do at zero.
    factors, structure = jax.tree.flatten(jax.lax.stop_gradient(factors))
    bases = jax.tree.leaves(jax.lax.stop_gradient(bases))
    # Compile one decomposition per size, whichever leaves and axes the factors belong to.
    batches: dict[Hashable, list[int]] = {}
    for index, factor in enumerate(factors):
        batches.setdefault((factor.shape[1:], factor.dtype), []).append(index)
    for batch in batches.values():
        factor, basis = (jnp.concat([each[index] for index in batch]) for each in (factors, bases))
        ends = list(itertools.accumulate(len(factors[index]) for index in batch))
        refreshed = jnp.split(_refresh_batch(factor, basis, first), ends[:-1])
        for index, new_basis in zip(batch, refreshed, strict=True):
            bases[index] = new_basis
    return structure.unflatten(bases)


def _refresh_batch(factor: jax.Array, basis: jax.Array, first: jax.Array) -> jax.Array:
    """One step of orthogonal iteration, which leaves each eigenvector in its row.

    QR needs the vectors by falling eigenvalue. Undoing that sort afterwards spares the second
    moment, and the state of the rectifier, from following it.
    """
    factor = _normalized(factor)
    basis = when(first, lambda _: eigenvectors(factor), basis)
    images = matmul(basis, factor)
    order = jnp.argsort(jnp.sum(images * basis, axis=-1), descending=True)
    return _take_rows(orthonormalize(_take_rows(images, order)), jnp.argsort(order))


def _normalized(factor: jax.Array) -> jax.Array:
    """The factor at unit scale: a decomposition squares entries that are squares already."""
    largest = jnp.max(jnp.diagonal(factor, axis1=1, axis2=2), axis=1)
    return safe_divide(factor, largest[:, None, None])


def _take_rows(matrices: jax.Array, rows: jax.Array) -> jax.Array:
    return jax.vmap(lambda matrix, rows: matrix[rows])(matrices, rows)


def _gram(stack: jax.Array, axis: int) -> jax.Array:
    others = [other for other in range(1, stack.ndim) if other != axis]
    return jax.lax.dot_general(stack, stack, ((others, others), ([0], [0])), PRECISION)


def _multiply_along(axis: int, matrices: jax.Array, stack: jax.Array) -> jax.Array:
    if axis == stack.ndim - 1:
        return jax.lax.dot_general(stack, matrices, (([axis], [2]), ([0], [0])), PRECISION)
    product = jax.lax.dot_general(matrices, stack, (([2], [axis]), ([0], [0])), PRECISION)
    return jnp.moveaxis(product, 1, axis)
