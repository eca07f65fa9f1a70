"""The dense solver, with SciPy's BLAS where XLA has only a slower, general routine.

Only the upper triangle of a Gram matrix counts. BLAS reads columns, so it gets transposes, and
then needs no copy.
"""

import jax
import numpy as np
import scipy
from jax.custom_batching import sequential_vmap
from jax.experimental.buffer_callback import buffer_callback
from numpy.typing import ArrayLike

from acr_optax import _cholesky

factor = _cholesky.factor


def gram(matrix: jax.Array) -> jax.Array:
    """`matrix.T @ matrix`. On a CPU, BLAS's symmetric product is far faster than XLA's dot."""
    if jax.default_backend() != "cpu":
        return matrix.T @ matrix
    square = jax.ShapeDtypeStruct((matrix.shape[1],) * 2, matrix.dtype)
    return buffer_callback(_write_gram, square, vmap_method="sequential")(matrix)


def _write_gram(context: object, out: ArrayLike, matrix: ArrayLike) -> None:
    square = np.asarray(out).T
    columns = np.asarray(matrix).T
    square.fill(0)
    (syrk,) = scipy.linalg.get_blas_funcs(["syrk"], [columns])
    syrk(1, columns, c=square, lower=True, overwrite_c=True)


@sequential_vmap
def solve(factor: jax.Array, vector: jax.Array) -> jax.Array:
    """The `x` for which `matrix @ x` is `vector`, from the matrix's Cholesky factor."""
    if jax.default_backend() != "cpu":
        return _cholesky.solve(factor, vector)
    # XLA takes the vector for a matrix, and BLAS then repacks the factor for each solve.
    solution = jax.ShapeDtypeStruct(vector.shape, vector.dtype)
    return buffer_callback(_write_solution, solution)(factor, vector)


def _write_solution(context: object, out: ArrayLike, factor: ArrayLike, vector: ArrayLike) -> None:
    lower = np.asarray(factor).T
    (trsv,) = scipy.linalg.get_blas_funcs(["trsv"], [lower])
    halfway = trsv(lower, np.asarray(vector), lower=True)
    np.asarray(out)[:] = trsv(lower, halfway, lower=True, trans=1)
