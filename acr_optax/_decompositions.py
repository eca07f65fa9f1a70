"""Eigenvectors and QR for batches of square matrices, with the vectors in rows.

Accelerators get JAX's own routines. The CPU's LAPACK needs care on two counts:

- A batched call waits for XLA's thread pool from inside that pool, so as many calls at once as
  there are cores can hang for ever. It gets one matrix at a time, under `vmap` too.
- A call of some size wakes OpenBLAS's threads, which then spin on the cores that the next steps
  need. Matrices of middling size are factored in panels too small to wake them.
"""

import functools

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

# The default on accelerators keeps three digits, which drowns the small eigenvalues.
PRECISION = jax.lax.Precision.HIGHEST
matmul = functools.partial(jnp.matmul, precision=PRECISION)

_SINGLE_THREAD_ELEMENTS = 8192
_WIDEST_PANEL = 32
_NARROWEST_PANEL = 16


def eigenvectors(matrices: jax.Array) -> jax.Array:
    def of_one(matrix: jax.Array) -> jax.Array:
        return jnp.linalg.eigh(matrix, symmetrize_input=False).eigenvectors.T

    return jax.lax.platform_dependent(
        matrices, cpu=jax.vmap(sequential_vmap(of_one)), default=jax.vmap(of_one)
    )


def orthonormalize(matrices: jax.Array) -> jax.Array:
    """Gram-Schmidt on the rows, first to last, completed to a basis where the rank falls short."""
    size = matrices.shape[-1]
    width = min(_SINGLE_THREAD_ELEMENTS // size, _WIDEST_PANEL)
    if size**2 > _SINGLE_THREAD_ELEMENTS and width >= _NARROWEST_PANEL:
        on_cpu = functools.partial(_orthonormalize_by_panels, width=width)
    else:
        on_cpu = sequential_vmap(_orthonormalize_at_once)
    return jax.lax.platform_dependent(
        matrices, cpu=jax.vmap(on_cpu), default=jax.vmap(_orthonormalize_at_once)
    )


def _orthonormalize_at_once(rows: jax.Array) -> jax.Array:
    return jnp.linalg.qr(rows.T).Q.T


def _orthonormalize_by_panels(rows: jax.Array, width: int) -> jax.Array:
    """Householder QR, with the reflections of `width` rows at a time applied as matrix products."""
    size = len(rows)
    rows = jnp.pad(rows, (0, -size % width))
    padded = len(rows)

    def add_panel(index: jax.Array, q: jax.Array) -> jax.Array:
        start = index * width
        panel = matmul(jax.lax.dynamic_slice_in_dim(rows, start, width), q)
        # Earlier panels have settled the coordinates before `start`.
        unsettled = jnp.where(jnp.arange(padded)[None] >= start, panel, 0)
        reflectors, scales = _reflectors(jnp.roll(unsettled, -start, axis=1))
        reflectors = jnp.roll(reflectors, start, axis=1)
        return q - matmul(
            matmul(q, reflectors.T), matmul(_coupling(reflectors, scales), reflectors)
        )

    q = jax.lax.fori_loop(0, padded // width, add_panel, jnp.eye(padded, dtype=rows.dtype))
    return q[:size, :size].T


@sequential_vmap
def _reflectors(panel: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The `v` (rows) and `scale` of the reflections `I - scale v v^T` that triangulate a panel."""
    packed, scales = jnp.linalg.qr(panel.T, mode="raw")
    return jnp.triu(packed, 1) + jnp.eye(*packed.shape, dtype=packed.dtype), scales


def _coupling(reflectors: jax.Array, scales: jax.Array) -> jax.Array:
    """The triangle `T` for which the product of the reflections is `I - V^T T V`."""
    overlaps = scales[:, None] * jnp.tril(matmul(reflectors, reflectors.T), -1)

    def add_column(index: jax.Array, triangle: jax.Array) -> jax.Array:
        return triangle.at[:, index].subtract(matmul(triangle, overlaps[index]))

    return jax.lax.fori_loop(1, len(scales), add_column, jnp.diag(scales))
