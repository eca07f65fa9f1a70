"""Normalisations that stay finite."""

import jax.numpy as jnp
from jax import Array


def shares(weights: Array) -> Array:
    """Weights scaled to sum to 1 along the last axis. An empty set keeps its zeros."""
    total = weights.sum(axis=-1, keepdims=True)
    return weights / jnp.where(total > 0, total, 1)


def with_unit_mean(log_weights: Array) -> Array:
    """``exp(log_weights)`` over its mean, without overflow."""
    weights = jnp.exp(log_weights - log_weights.max())
    return weights / weights.mean()


def norm(vector: Array) -> Array:
    """The Euclidean norm, even where the squares would overflow."""
    scale = jnp.maximum(jnp.abs(vector).max(), 1)
    return scale * jnp.linalg.norm(vector / scale)
