"""Orthogonal iteration for batches of symmetric matrices, with the vectors in rows.

Accelerators get JAX's own routines. The CPU's LAPACK needs care on two counts:

- A batched call can deadlock (see `unbatched_on_cpu`), so it gets one matrix at a time.
- A call of some size wakes OpenBLAS's threads, which then spin on the cores that the next steps
  need. Medium-sized matrices are factored in panels too small to wake them.
"""

import functools
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap

from acr_optax._numerics import safe_divide, take_rows
from acr_optax._periodic import when
from acr_optax._platform import by_platform, unbatched_on_cpu

# The default on accelerators keeps three digits, which loses the small eigenvalues.
PRECISION = jax.lax.Precision.HIGHEST
matmul = functools.partial(jnp.matmul, precision=PRECISION)
_slice = functools.partial(jax.lax.dynamic_slice_in_dim, allow_negative_indices=False)
_put = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=0, allow_negative_indices=False)

_SINGLE_THREAD_ELEMENTS = 8192  # a larger call wakes OpenBLAS's threads
# Rows that are reflected at once, and how many of them LAPACK gets at a time.
_PANELS_AND_STRIPS = (32, 32), (64, 16)

Pair: TypeAlias = tuple[jax.Array, jax.Array]


@jax.custom_jvp
@jax.jit
def refine_bases(factors: jax.Array, bases: jax.Array, first: jax.Array) -> jax.Array:
    """Moves each basis towards the eigenvectors of its factor; all the way the `first` time."""
    at_once = jax.vmap(functools.partial(_refine, _orthonormalize), (0, 0, None))
    return by_platform(cpu=_refine_in_turn, default=at_once)(factors, bases, first)


@refine_bases.defjvp
def _refine_bases_jvp(primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]) -> Pair:
    factors, bases, first = primals
    refined = refine_bases(factors, bases, first)
    of_each = jax.vmap(functools.partial(_tangent, first))
    return refined, of_each(factors, bases, refined, tangents[0], tangents[1])


def _tangent(
    first: jax.Array,
    factor: jax.Array,
    basis: jax.Array,
    refined: jax.Array,
    factor_dot: jax.Array,
    basis_dot: jax.Array,
) -> jax.Array:
    """The tangent of `_refine`: `(C - C^T) Q`, with `C` strictly upper triangular, `Q` sorted.

    For eigenvectors, `C_ij = (Q dF Q^T)_ij / (l_i - l_j)`. For the images `B F = L Q`, `C` is the
    upper part of `L^-1 d(B F) Q^T`. Eigenvalues that are equal to rounding get `C_ij = 0`, where
    JAX's own rules would divide by zero.
    """
    scale = safe_divide(1.0, jnp.max(factor))
    factor = scale * factor
    factor_dot = scale * factor_dot
    rounding = 4 * len(factor) * jnp.finfo(factor.dtype).eps
    basis = jnp.where(first, refined, basis)
    images = matmul(basis, factor)
    values = jnp.sum(images * basis, axis=1)
    order = jnp.argsort(-values)
    q = refined[order]

    gaps = values[order, None] - values[None, order]
    of_eigenvectors = matmul(matmul(q, factor_dot), q.T) / jnp.where(gaps > rounding, gaps, jnp.inf)

    lower = matmul(images[order], q.T)
    has_pivot = abs(jnp.diagonal(lower))[:, None] > rounding
    images_dot = matmul(basis_dot, factor) + matmul(basis, factor_dot)
    inverse = _inverse_of_lower(jnp.where(has_pivot, lower, jnp.eye(len(q), dtype=q.dtype)))
    of_images = matmul(inverse, jnp.where(has_pivot, matmul(images_dot[order], q.T), 0))

    upper = jnp.triu(jnp.where(first, of_eigenvectors, of_images), 1)
    return matmul(upper - upper.T, q)[jnp.argsort(order)]


@unbatched_on_cpu
def _inverse_of_lower(lower: jax.Array) -> jax.Array:
    identity = jnp.eye(len(lower), dtype=lower.dtype)
    return jax.scipy.linalg.solve_triangular(lower, identity, lower=True)


@sequential_vmap
def _refine_in_turn(factors: jax.Array, bases: jax.Array, first: jax.Array) -> jax.Array:
    def refine_one(index: jax.Array, bases: jax.Array) -> jax.Array:
        factor, basis = (_slice(batch, index, 1)[0] for batch in (factors, bases))
        return _put(bases, _refine(orthonormalize_on_cpu, factor, basis, first)[None], index)

    return jax.lax.fori_loop(0, len(bases), refine_one, bases)


def _refine(
    orthonormalize: Callable[[jax.Array], jax.Array],
    factor: jax.Array,
    basis: jax.Array,
    first: jax.Array,
) -> jax.Array:
    """One step of orthogonal iteration, which leaves each eigenvector in its row.

    QR needs the vectors by falling eigenvalue. The sort is undone afterwards, so that the second
    moment and the rectifier's state need no permutation.
    """
    # Scaled to 1: the entries are squared gradients, and QR squares them again.
    factor = safe_divide(factor, jnp.max(factor))
    basis = when(first, lambda _: _eigenvectors(factor), basis)
    images = matmul(basis, factor)
    order = jnp.argsort(-jnp.sum(images * basis, axis=1))
    return take_rows(orthonormalize(take_rows(images, order)), jnp.argsort(order))


def _eigenvectors(matrix: jax.Array) -> jax.Array:
    return jnp.linalg.eigh(matrix, symmetrize_input=False).eigenvectors.T


def _orthonormalize(rows: jax.Array) -> jax.Array:
    """Gram-Schmidt on the rows, first to last, completed to a basis where the rank falls short."""
    return jnp.linalg.qr(rows.T).Q.T


def orthonormalize_on_cpu(rows: jax.Array) -> jax.Array:
    if rows.size > _SINGLE_THREAD_ELEMENTS:
        for panel, strip in _PANELS_AND_STRIPS:
            if strip * len(rows) <= _SINGLE_THREAD_ELEMENTS:
                return _orthonormalize_by_panels(rows, panel, strip)
    return _orthonormalize(rows)


def _orthonormalize_by_panels(rows: jax.Array, panel: int, strip: int) -> jax.Array:
    """Householder QR, with the reflections of a panel of rows applied as matrix products."""
    size = len(rows)
    rows = jnp.pad(rows, (0, -size % panel))

    def add_panel(index: jax.Array, q: jax.Array) -> jax.Array:
        start = index * panel
        return _reflect(q, *_reflections(matmul(_slice(rows, start, panel), q), start, strip))

    # Made from `rows`, so that it varies as they do inside `shard_map`.
    identity = jnp.zeros_like(rows) + np.eye(len(rows), dtype=rows.dtype)
    q = jax.lax.fori_loop(0, len(rows) // panel, add_panel, identity)
    return q[:size, :size].T


def _reflect(rows: jax.Array, v: jax.Array, w: jax.Array) -> jax.Array:
    return rows - matmul(matmul(rows, v.T), w)


def _reflections(rows: jax.Array, start: jax.Array, strip: int) -> Pair:
    """The `V` and `W` for which `I - V^T W` triangulates the rows from column `start` on."""
    if len(rows) == strip:
        v, scales = _reflectors(_shift_left(rows, start))
        v = _shift_left(v, -start)
        return v, matmul(_coupling(v, scales), v)

    def add_strip(index: jax.Array, earlier: Pair) -> Pair:
        at = index * strip
        v, w = _reflections(_reflect(_slice(rows, at, strip), *earlier), start + at, strip)
        return _put(earlier[0], v, at), _put(_reflect(earlier[1], v, w), w, at)

    return jax.lax.fori_loop(0, len(rows) // strip, add_strip, (jnp.zeros_like(rows),) * 2)


def _shift_left(rows: jax.Array, distance: jax.Array) -> jax.Array:
    """Zeros take the place of the columns that drop out."""
    width = rows.shape[1]
    widened = jnp.pad(rows, ((0, 0), (width, width)))
    return _slice(widened, width + distance, width, axis=1)


def _reflectors(strip: jax.Array) -> Pair:
    """The `v` (rows) and `scale` of the reflections `I - scale v v^T` that triangulate a strip."""
    packed, scales = jnp.linalg.qr(strip.T, mode="raw")
    above = ~np.tri(*packed.shape, dtype=bool)
    return jnp.where(above, packed, np.eye(*packed.shape, dtype=packed.dtype)), scales


def _coupling(reflectors: jax.Array, scales: jax.Array) -> jax.Array:
    """The triangle `T` for which the product of the reflections is `I - V^T T V`.

    Runs of 1, 2, 4, ... reflections are joined in pairs, all pairs at once.
    """
    overlaps = matmul(reflectors, reflectors.T)
    triangle = scales[None] * np.eye(len(scales), dtype=scales.dtype)
    for level in range(len(scales).bit_length() - 1):
        run = np.arange(len(scales)) >> level
        joins = (run[:, None] % 2 == 0) & (run[:, None] + 1 == run[None])
        triangle -= matmul(matmul(triangle, jnp.where(joins, overlaps, 0)), triangle)
    return triangle
