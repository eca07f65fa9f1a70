"""Cholesky's factor of a Gram matrix, of which only the upper triangle counts.

LAPACK reads columns, so it gets transposes, and then needs no copy. It takes one member of an
ensemble at a time: the CPU's batched LAPACK calls can wait on each other.
"""

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap


def factor(gram: jax.Array, ridge: jax.Array) -> jax.Array:
    """NaN if rounding has outweighed the ridge."""
    return cholesky(gram + ridge * jnp.eye(len(gram), dtype=gram.dtype))


@sequential_vmap
def cholesky(matrix: jax.Array) -> jax.Array:
    """The upper triangular `factor` for which `factor.T @ factor` is `matrix`."""
    return jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False).T


@sequential_vmap
def solve(factor: jax.Array, vector: jax.Array) -> jax.Array:
    """The `x` for which `matrix @ x` is `vector`, from the matrix's Cholesky factor."""
    return jax.scipy.linalg.cho_solve((factor.T, True), vector)
