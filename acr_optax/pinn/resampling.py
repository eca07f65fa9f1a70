"""Points drawn where the residual is large, and weighted so that the loss stays the same mean.

Without the inverse-density weights the loss changes with every renewal, and the error rises.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn.losses import Batch, Objective
from acr_optax.pinn.network import Params

POOL_FACTOR = 32
RENEW_EVERY = 200


def adaptive_terms(objective: Objective) -> list[str]:
    conditions = objective.conditions.items()
    return [name for name, term in conditions if term.interior and term.size is None]


def empty_pool(objective: Objective, name: str) -> Batch:
    condition = objective.conditions[name]
    size = POOL_FACTOR * condition.count
    shapes = jax.eval_shape(lambda key: condition.draw(key, size, None), jax.random.key(0))
    return jax.tree.map(jnp.zeros_like, shapes)


def renew(objective: Objective, name: str, params: Params, key: jax.Array) -> Batch:
    """A pool of `POOL_FACTOR` batches in which neighbours in the list are neighbours in space."""
    condition = objective.conditions[name]
    size = POOL_FACTOR * condition.count
    pool = condition.draw(key, size, None)
    pool = _rows(pool, _along_curve(pool.points))
    magnitude = objective.squares(params, {name: pool})[name] ** float(os.environ.get("PW", 0.5))
    # Half of the points stay uniform, which bounds every weight by twice the usual one.
    density = 1 + jnp.nan_to_num(magnitude / magnitude.mean())
    cumulative = jnp.cumsum(density)
    rows = jnp.searchsorted(cumulative, (jnp.arange(size) + 0.5) / size * cumulative[-1])
    return _rows(pool._replace(weights=1 / density), jnp.minimum(rows, size - 1))


def draw(pool: Batch, key: jax.Array) -> Batch:
    """One point from each stretch of the pool: a stratified sample."""
    count = len(pool.points) // POOL_FACTOR
    offsets = jax.random.randint(key, (count,), 0, POOL_FACTOR)
    batch = _rows(pool, POOL_FACTOR * jnp.arange(count) + offsets)
    return batch._replace(weights=batch.weights / batch.weights.sum())


def _rows(batch: Batch, rows: jax.Array) -> Batch:
    return jax.tree.map(lambda array: array[rows], batch)


def _along_curve(points: jax.Array) -> jax.Array:
    """The order in which a Z-shaped space-filling curve visits the points."""
    points = points[:, :30]
    dimension = points.shape[1]
    bits = min(30 // dimension, 20)
    low, span = points.min(0, keepdims=True), jnp.ptp(points, 0, keepdims=True)
    cells = ((points - low) / jnp.where(span > 0, span, 1) * (2**bits - 1)).astype(jnp.int32)
    axes = np.arange(dimension, dtype=np.int32)[None, :]
    digits = (((cells >> bit) & 1) << (bit * dimension + axes) for bit in range(bits))
    return jnp.argsort(jnp.sum(sum(digits, jnp.zeros_like(cells)), axis=1))
