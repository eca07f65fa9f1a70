"""Points drawn where the residual is large.

"adaptive" stretches each step's lattice along each axis, as Lepage's VEGAS integrator does, and
weights the points so that the loss stays the same mean. A lattice has far less noise than points
picked from a pool, and the residuals that training computes anyway say where to stretch it.

"residual" does pick from a pool, so it follows features in any direction. It does not weight the
points back: the loss itself leans towards large residuals.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import alike, parallel, programs
from acr_optax.pinn._geometry import UnitMap
from acr_optax.pinn._loss.conditions import Batch, Batches
from acr_optax.pinn._loss.objective import Objective
from acr_optax.pinn._model.layout import Params

_BINS = 256  # along each axis
_UNIFORM_SHARE = 0.375  # of the points, so that no region is left without any
_CANDIDATES = 4  # for each point that is picked
_LEAST_ODDS = 0.1  # as a share of the mean residual


class VegasGrid(NamedTuple):
    """For each axis of the unit cube, bins that get equally many points.

    Attributes:
        edges: The bins' edges, from 0 to 1.
        mass: The integral of the residual's size over each bin, summed since the last renewal.
    """

    edges: jax.Array
    mass: jax.Array


Grids = dict[str, VegasGrid]


class Resampler:
    """Draws each step's batches in one of the ways that `sampling` names."""

    def __init__(self, objective: Objective, sampling: str) -> None:
        self._fixed = sampling == "fixed"
        adaptive = objective.conditions if sampling == "adaptive" else {}
        self._cubes = {name: term.cube for name, term in adaptive.items() if term.cube}
        picked = objective.conditions if sampling == "residual" else {}
        self._picked = [name for name, term in picked.items() if term.cube]

    def init(self) -> Grids:
        return {name: even_grid(cube.rank) for name, cube in self._cubes.items()}

    def key_of_step(self, key_data: jax.Array, number: jax.Array) -> jax.Array:
        return jax.random.fold_in(jax.random.wrap_key_data(key_data), 0 if self._fixed else number)

    def draw(
        self, objective: Objective, params: Params, grids: Grids, key: jax.Array
    ) -> tuple[Batches, dict[str, jax.Array]]:
        """Batches whose weights take each term's mean, and the bins of the adaptive ones."""
        means = objective.draw(key)
        if self._picked:
            means |= _by_residual(objective, params, self._picked, key)

        def stretched(name: str) -> tuple[Batch, jax.Array]:
            batch, bins = draw(grids[name], self._cubes[name], key, len(means[name].points))
            return objective.settled(name, batch), bins

        drawn = alike.each(stretched, self._cubes)
        return means | {n: drawn[n][0] for n in drawn}, {n: drawn[n][1] for n in drawn}


def _by_residual(objective: Objective, params: Params, names: list[str], key: jax.Array) -> Batches:
    """One of every few candidates, with odds that follow the size of its residual."""
    terms = {name: objective.conditions[name] for name in names}
    larger = {n: dataclasses.replace(t, count=_CANDIDATES * t.count) for n, t in terms.items()}
    pool_key, choice_key = jax.random.split(key)
    pools = objective.of(larger).draw(pool_key)
    squares = objective.squares(params, pools)

    def picked(name: str) -> Batch:
        # Neighbours in a lattice's order may be neighbours in space.
        groups = np.random.default_rng(0).permutation(len(squares[name])).reshape(-1, _CANDIDATES)
        weights = pools[name].weights[groups]
        sizes = jnp.sqrt(squares[name])[groups]
        odds = sizes + _LEAST_ODDS * jnp.sum(weights * sizes) + jnp.finfo(sizes.dtype).tiny
        choices = jax.random.categorical(choice_key, jnp.log(odds) + jnp.log(weights))
        rows = jnp.asarray(groups)[np.arange(len(groups)), choices]
        batch = jax.tree.map(lambda array: array[rows], pools[name])
        return batch._replace(weights=weights.sum(axis=1))

    return alike.each(picked, names)


def adapt(
    grids: Grids,
    bins: dict[str, jax.Array],
    means: Batches,
    squares: dict[str, jax.Array],
    number: jax.Array,
    every: int,
) -> Grids:
    """Takes in the residuals of step `number`, and renews the bins on every `every`-th."""
    due = (number + 1) % every == 0

    def adapted(name: str) -> VegasGrid:
        grid = observe(grids[name], bins[name], means[name], squares[name])
        return parallel.either(due, lambda: renew(grid), lambda: grid)

    return alike.each(adapted, grids)


def even_grid(rank: int) -> VegasGrid:
    return VegasGrid(jnp.tile(jnp.linspace(0, 1, _BINS + 1), (rank, 1)), jnp.zeros((rank, _BINS)))


def draw(grid: VegasGrid, cube: UnitMap, key: jax.Array, count: int) -> tuple[Batch, jax.Array]:
    """A batch weighted by the inverse of its density, and each point's bin along each axis."""
    unit = cube.lattice(key, count)
    position = unit * _BINS
    bins = position.astype(jnp.int32)
    axes = np.arange(cube.rank)[None, :]
    left = grid.edges[axes, bins]
    right = grid.edges[axes, bins + 1]
    points, inside = programs.detached(
        lambda: cube.place(left + (right - left) * (position - bins))
    )
    # In logarithms: XLA takes `_BINS ** rank` out of a product, and at 16 axes that overflows.
    stretch = jnp.log(jnp.abs(right - left) * _BINS).sum(axis=1)
    return Batch(points, jax.nn.softmax(stretch, where=inside), {}), bins


def observe(grid: VegasGrid, bins: jax.Array, batch: Batch, squares: jax.Array) -> VegasGrid:
    axes = np.arange(len(grid.mass))[None, :]
    sizes = jnp.broadcast_to((batch.weights * jnp.sqrt(squares))[:, None], bins.shape)
    return grid._replace(mass=grid.mass.at[axes, bins].add(sizes))


@jax.vmap
def renew(grid: VegasGrid) -> VegasGrid:
    """New bins: along each axis most points go by the residual, and the rest stay uniform."""
    widths = jnp.diff(grid.edges)
    padded = jnp.pad(grid.mass / widths, 2, mode="edge")
    # Jumps in the density would cost the lattice its accuracy.
    mass = widths * jnp.convolve(padded, jnp.array([1.0, 4, 6, 4, 1]), "valid")
    shares = (1 - _UNIFORM_SHARE) * jnp.nan_to_num(mass / mass.sum()) + _UNIFORM_SHARE * widths
    cumulative = jnp.cumulative_sum(shares, include_initial=True)
    # Linear interpolation as a sum over the bins, since `jnp.interp` searches in a loop.
    passed = jnp.linspace(0, cumulative[-1], _BINS + 1)[:, None] - cumulative[None, :-1]
    edges = jnp.sum(jnp.clip(passed / shares[None, :], 0, 1) * widths[None, :], axis=1)
    edges = edges / edges[-1]
    return VegasGrid(edges, jnp.zeros_like(grid.mass))
