"""The dense solver: Cholesky's factor of a Gram matrix, of which only the upper triangle counts.

BLAS and LAPACK read columns, so they get transposes, and then need no copy. They take one member
of an ensemble at a time: the CPU's batched LAPACK calls can wait on each other.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.custom_batching import sequential_vmap
from jax.experimental.buffer_callback import buffer_callback
from numpy.typing import ArrayLike


def gram(matrix: jax.Array) -> jax.Array:
    """`matrix.T @ matrix`. On a CPU, BLAS's symmetric product is far faster than XLA's dot."""
    if jax.default_backend() != "cpu":
        return matrix.T @ matrix
    square = jax.ShapeDtypeStruct((matrix.shape[1],) * 2, matrix.dtype)
    return buffer_callback(_write_gram, square, vmap_method="sequential")(matrix)


def _write_gram(context: object, out: ArrayLike, matrix: ArrayLike) -> None:
    square, columns = np.asarray(out).T, np.asarray(matrix).T
    square.fill(0)
    (syrk,) = scipy.linalg.get_blas_funcs(["syrk"], [columns])
    syrk(1, columns, c=square, lower=True, overwrite_c=True)


def factor(gram: jax.Array, ridge: jax.Array) -> jax.Array:
    """NaN if rounding has outweighed the ridge."""
    return cholesky(gram + ridge * jnp.eye(len(gram)))


@sequential_vmap
def cholesky(matrix: jax.Array) -> jax.Array:
    """The upper triangular `factor` for which `factor.T @ factor` is `matrix`."""
    return jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False).T


@sequential_vmap
def solve(factor: jax.Array, vector: jax.Array) -> jax.Array:
    """The `x` for which `matrix @ x` is `vector`, from the matrix's Cholesky factor."""
    if jax.default_backend() != "cpu":
        return jax.scipy.linalg.cho_solve((factor.T, True), vector)
    # XLA takes the vector for a matrix, and BLAS then repacks the factor for each solve.
    solution = jax.ShapeDtypeStruct(vector.shape, vector.dtype)
    return buffer_callback(_write_solution, solution)(factor, vector)


def _write_solution(context: object, out: ArrayLike, factor: ArrayLike, vector: ArrayLike) -> None:
    lower = np.asarray(factor).T
    (trsv,) = scipy.linalg.get_blas_funcs(["trsv"], [lower])
    halfway = trsv(lower, np.asarray(vector), lower=True)
    np.asarray(out)[:] = trsv(lower, halfway, lower=True, trans=1)
