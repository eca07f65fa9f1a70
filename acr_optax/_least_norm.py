"""The shortest change of the parameters that solves a batch's linearised equations."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax import _cholesky, _jacobian
from acr_optax._jacobian import Part


def solve(
    jacobian: Sequence[Part],
    target: jax.Array,
    roots: Sequence[Sequence[jax.Array]],
    *,
    ridge: jax.Array,
    signs: jax.Array,
    sketch_size: int,
) -> list[jax.Array]:
    """The `x = M.T @ w` that minimises `|J x - target|^2 + ridge * mean(diag K) |w|^2`.

    `M` has a factor in `roots` for each axis of each leaf, and `K` is the Gram matrix of `J M.T`.
    The result is NaN if rounding has outweighed the ridge.
    """
    shapes = [part.shape[1:] for part in jacobian]
    parts = [
        _jacobian.transformed(part if shape else jnp.expand_dims(part, 1), matrices)  # pyright: ignore[reportArgumentType]
        for part, shape, matrices in zip(jacobian, shapes, roots, strict=True)
    ]
    if _is_tall(jacobian, sketch_size):
        whitened = _by_normal_equations(parts, target, ridge)
    else:
        if _is_worth_a_sketch(jacobian, sketch_size):
            parts = [_jacobian.sketched(part, signs, sketch_size) for part in parts]
            target = _jacobian.sketched(target, signs, sketch_size)
        multipliers = _damped_solve(_jacobian.kernel(parts), target, ridge)
        whitened = [_jacobian.pull(part, multipliers) for part in parts]
    return [
        jnp.reshape(_jacobian.transformed(leaf[None], [m.T for m in matrices]), shape)  # pyright: ignore[reportArgumentType]
        for leaf, shape, matrices in zip(whitened, shapes, roots, strict=True)
    ]


def numbers_held(jacobian: Sequence[Part], sketch_size: int) -> int:
    """About how many numbers `solve` holds at once."""
    rows, columns = _shape(jacobian)
    given = sum(array.size for array in jax.tree.leaves(jacobian))
    if _is_tall(jacobian, sketch_size):
        return 3 * given + 2 * rows * columns
    if _is_worth_a_sketch(jacobian, sketch_size):
        return 3 * given + 3 * sketch_size * (columns + sketch_size)
    written_out = [part for part in jacobian if not _jacobian.stays_factored(part)]
    return 3 * given + 3 * sum(math.prod(part.shape) for part in written_out) + 4 * rows**2


def _shape(jacobian: Sequence[Part]) -> tuple[int, int]:
    return jacobian[0].shape[0], sum(math.prod(part.shape[1:]) for part in jacobian)


def _is_tall(jacobian: Sequence[Part], sketch_size: int) -> bool:
    rows, columns = _shape(jacobian)
    return columns <= min(rows, sketch_size)


def _is_worth_a_sketch(jacobian: Sequence[Part], sketch_size: int) -> bool:
    """A sketch is never factored, so wide layers can be cheaper with all their rows."""
    rows, columns = _shape(jacobian)
    whole = sum(map(_jacobian.kernel_cost, jacobian))
    return rows > sketch_size and _jacobian.gram_cost(sketch_size, columns) < whole


def _by_normal_equations(
    parts: Sequence[Part], target: jax.Array, ridge: jax.Array
) -> list[jax.Array]:
    matrix, shapes = _jacobian.as_matrix(parts), [part.shape[1:] for part in parts]
    solution = _damped_solve(matrix.T @ matrix, target @ matrix, ridge)
    ends = np.cumsum(list(map(math.prod, shapes)))
    return list(map(jnp.reshape, jnp.split(solution, ends[:-1]), shapes))


def _damped_solve(gram: jax.Array, vector: jax.Array, ridge: jax.Array) -> jax.Array:
    return _cholesky.solve(_cholesky.factor(gram, ridge * jnp.diag(gram).mean()), vector)
