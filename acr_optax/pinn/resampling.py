"""Points drawn where the residual is large, and weighted so that the loss stays the same mean.

Each step's lattice is stretched along each axis, as in Lepage's VEGAS integrator. It stays a
lattice, with far less noise than points picked from a pool, and the residuals that training
computes anyway say where to stretch it.
"""

import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn.domain import UnitMap
from acr_optax.pinn.losses import Batch

RENEW_EVERY = 100
_BINS = 256


class Grid(NamedTuple):
    """For each axis of the unit cube, bins that get equally many points.

    Attributes:
        edges: The bins' edges, from 0 to 1.
        mass: The integral of the residual's size over each bin, summed since the last renewal.
    """

    edges: jax.Array
    mass: jax.Array


def even_grid(rank: int) -> Grid:
    return Grid(jnp.tile(jnp.linspace(0, 1, _BINS + 1), (rank, 1)), jnp.zeros((rank, _BINS)))


def draw(grid: Grid, cube: UnitMap, key: jax.Array, count: int) -> tuple[Batch, jax.Array]:
    """A batch weighted by the inverse of its density, and each point's bin along each axis."""
    unit = cube.lattice(key, count)
    if os.environ.get("TENT"): unit = jnp.minimum(1 - jnp.abs(2 * unit - 1), 1 - 1e-7)
    position = unit * _BINS
    bins, axes = position.astype(jnp.int32), np.arange(cube.rank)[None, :]
    left, right = grid.edges[axes, bins], grid.edges[axes, bins + 1]
    points, inside = cube.place(left + (right - left) * (position - bins))
    weights = jnp.where(inside, jnp.prod((right - left) * _BINS, axis=1), 0)
    return Batch(points, weights / jnp.maximum(weights.sum(), 1e-30), {}), bins


def observe(grid: Grid, bins: jax.Array, batch: Batch, squares: jax.Array) -> Grid:
    axes = np.arange(len(grid.mass))[None, :]
    sizes = jnp.broadcast_to((batch.weights * squares ** float(os.environ.get("PW", .5)))[:, None], bins.shape)
    return grid._replace(mass=grid.mass.at[axes, bins].add(sizes))


@jax.vmap
def renew(grid: Grid) -> Grid:
    """New bins: half of the points go by the residual, and half stay uniform."""
    widths = jnp.diff(grid.edges)
    padded = jnp.pad(grid.mass / widths, 2, mode="edge")
    # Jumps in the density would cost the lattice its accuracy.
    mass = widths * jnp.convolve(padded, jnp.array([1.0, 4, 6, 4, 1]), "valid")
    cumulative = jnp.cumulative_sum(jnp.nan_to_num(mass / mass.sum()) + widths * float(os.environ.get("MIX", 1)), include_initial=True)
    edges = jnp.interp(jnp.linspace(0, 1, _BINS + 1), cumulative / cumulative[-1], grid.edges)
    return Grid(edges, jnp.zeros_like(grid.mass))
