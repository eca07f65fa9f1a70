"""A batch's Jacobian, leaf by leaf, and its products.

A leaf's part is an array with a leading row for each residual, or else `Factored`.
"""

import collections
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax._numerics import take_rows
from acr_optax._outer_products import Outer
from acr_optax._platform import by_platform

# A Gram matrix is cut into blocks, since those under the diagonal need no product.
_BLOCK_ROWS = 64
_MAX_BLOCKS = 4
_UPPER_SHARE = 0.7  # of a whole product's cost, for the blocks on and above the diagonal
_ELEMENTWISE_COST = 128  # of a pass over the kernel, in multiplications of a matrix product


class Factored(NamedTuple):
    """Each row of the Jacobian is a sum of outer products of a row of `left` and one of `right`.

    Attributes:
        ranks: How many products each residual has. They follow each other in its order.
    """

    left: jax.Array
    right: jax.Array
    ranks: np.ndarray

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.ranks), self.left.shape[1], self.right.shape[1]

    @property
    def residuals(self) -> np.ndarray:
        """The residual that each product belongs to."""
        return np.repeat(np.arange(len(self.ranks)), self.ranks)


Part: TypeAlias = jax.Array | Factored


def joined(terms: Sequence[jax.Array | Outer]) -> Part:
    """One leaf's part, from those of the terms."""
    outers = [term for term in terms if isinstance(term, Outer)]
    if len(outers) < len(terms):
        arrays = [term.left.mT @ term.right if isinstance(term, Outer) else term for term in terms]
        return jnp.concatenate(arrays)
    left = jnp.concatenate([jax.lax.collapse(term.left, 0, 2) for term in outers])
    right = jnp.concatenate([jax.lax.collapse(term.right, 0, 2) for term in outers])
    ranks = np.concatenate([np.full(len(term.left), term.left.shape[1]) for term in outers])
    return Factored(left, right, ranks)


def push(part: Part, change: jax.Array) -> jax.Array:
    """`J @ change`."""
    if not isinstance(part, Factored):
        return jnp.tensordot(part, change, change.ndim)
    products = jnp.sum(part.left @ change * part.right, axis=1)
    return _grouped(products, part.residuals, len(part.ranks)).sum(axis=1)


def pull(part: Part, rows: jax.Array) -> jax.Array:
    """`J.T @ rows`, shaped like the leaf."""
    if not isinstance(part, Factored):
        return jnp.tensordot(rows, part, 1)
    return part.left.T @ (part.right * take_rows(rows, part.residuals)[:, None])


def transformed(part: Part, matrices: Sequence[jax.Array]) -> Part:
    """Each row, with a matrix applied along each of its axes. A vector is a diagonal matrix."""

    def along(axis: int, matrix: jax.Array, rows: jax.Array) -> jax.Array:
        moved = jnp.moveaxis(rows, axis, -1)
        if matrix.ndim == 1:
            return jnp.moveaxis(moved * jnp.broadcast_to(matrix, moved.shape), -1, axis)
        return jnp.moveaxis(jnp.inner(moved, matrix), -1, axis)

    if isinstance(part, Factored):
        left = along(1, matrices[0], part.left)
        return Factored(left, along(1, matrices[1], part.right), part.ranks)
    for axis, matrix in enumerate(matrices, start=1):
        part = along(axis, matrix, part)
    return part


def sketched(part: Part, signs: jax.Array, count: int) -> jax.Array:
    """A CountSketch of `count` rows: row `n` is added to row `n % count`, with its sign."""
    if not isinstance(part, Factored):
        signed = part * jnp.expand_dims(signs, range(1, part.ndim))
        return _grouped(signed, np.arange(len(part)) % count, count).sum(axis=1)
    groups = part.residuals % count
    signed = part.right * take_rows(signs, part.residuals)[:, None]
    return _grouped(part.left, groups, count).mT @ _grouped(signed, groups, count)


def as_array(part: Part) -> jax.Array:
    if not isinstance(part, Factored):
        return part
    count = len(part.ranks)
    return sketched(part, jnp.ones(count, part.left.dtype), count)


def as_matrix(parts: Sequence[Part]) -> jax.Array:
    return jnp.hstack([jax.lax.collapse(as_array(part)[..., None], 1) for part in parts])


def kernel(parts: Sequence[Part]) -> jax.Array:
    """`J @ J.T`, of which only the upper triangle is valid."""
    kernels = [_factored_kernel(part) for part in parts if stays_factored(part)]
    if rest := [part for part in parts if not stays_factored(part)]:
        gram = by_platform(cpu=upper_gram, default=lambda matrix: matrix @ matrix.T)
        kernels.append(gram(as_matrix(rest)))
    return functools.reduce(operator.add, kernels)


def kernel_cost(part: Part) -> float:
    """The multiplications for a part's share of the kernel."""
    return _factored_cost(part) if stays_factored(part) else gram_cost(*_rows_and_columns(part))


def gram_cost(rows: int, columns: int) -> float:
    return _UPPER_SHARE * rows**2 * columns


def stays_factored(part: Part) -> TypeGuard[Factored]:
    """Whether its share of the kernel is cheaper from the factors than from the Jacobian."""
    return isinstance(part, Factored) and _factored_cost(part) < gram_cost(*_rows_and_columns(part))


def upper_gram(matrix: jax.Array) -> jax.Array:
    """`matrix @ matrix.T`, with zeros in the blocks under the diagonal."""
    count = max(1, min(len(matrix) // _BLOCK_ROWS, _MAX_BLOCKS))
    blocks = jnp.array_split(matrix, count)

    def block(row: int, column: int) -> jax.Array:
        product = jnp.inner(blocks[row], blocks[column])
        return product if row <= column else jnp.zeros_like(product)

    return jnp.block([[block(row, column) for column in range(count)] for row in range(count)])


def _rows_and_columns(part: Part) -> tuple[int, int]:
    return part.shape[0], math.prod(part.shape[1:])


def _lengths(part: Factored) -> list[int]:
    """For the first, second, ... product of a residual, the rows up to the last that has one."""
    return [int(np.flatnonzero(part.ranks > rank)[-1]) + 1 for rank in range(part.ranks.max())]


def _factored_cost(part: Factored) -> float:
    pairs = itertools.combinations_with_replacement(_lengths(part), 2)
    return sum(map(math.prod, pairs)) * (sum(part.shape[1:]) + _ELEMENTWISE_COST)


def _factored_kernel(part: Factored) -> jax.Array:
    """`<a g^T, b h^T> = <a, b> <g, h>`. Swapping two products transposes their share."""
    count = len(part.ranks)
    lengths = _lengths(part)
    sides = [_grouped(side, part.residuals, count).swapaxes(0, 1) for side in part[:2]]

    def add_pair(total: jax.Array, pair: jax.Array) -> tuple[jax.Array, None]:
        first, second = pair
        rows, columns = total.shape
        inputs, cotangents = (jnp.inner(s[first, :rows], s[second, :columns]) for s in sides)
        return total + inputs * cotangents * jnp.where(first == second, 0.5, 1), None

    def add_pairs(unroll: bool, total: jax.Array, pairs: jax.Array) -> jax.Array:
        return jax.lax.scan(add_pair, total, pairs, unroll=unroll)[0]

    # On a CPU, XLA's fused kernel for the unrolled sum takes longer than all the products.
    add = by_platform(
        cpu=functools.partial(add_pairs, False), default=functools.partial(add_pairs, True)
    )
    pairs = collections.defaultdict(list)
    for first, second in itertools.combinations_with_replacement(range(len(lengths)), 2):
        pairs[lengths[first], lengths[second]].append((first, second))
    half = jnp.zeros((count, count), part.left.dtype)
    for (rows, columns), alike in pairs.items():
        total = add(half[:rows, :columns], jnp.array(alike, jnp.int32))
        half = half.at[:rows, :columns].set(total)
    return half + half.T


def _grouped(rows: jax.Array, groups: np.ndarray, count: int) -> jax.Array:
    """The rows of each of `count` groups along a second axis, filled up with zeros."""
    sizes = np.bincount(groups, minlength=count)
    table = np.full((count, sizes.max()), len(rows))
    table[np.arange(sizes.max()) < sizes[:, None]] = np.argsort(groups, kind="stable")
    if np.array_equal(table.ravel(), np.arange(len(rows))):
        return rows.reshape(*table.shape, *rows.shape[1:])
    return take_rows(jnp.pad(rows, [(0, 1)] + [(0, 0)] * (rows.ndim - 1)), table)
