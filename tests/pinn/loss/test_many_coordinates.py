"""Adaptive sampling, compiled as users compile it, with many coordinates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acr_optax.pinn._geometry import Box, unit_map
from acr_optax.pinn._loss import resampling


@pytest.fixture
def optimised():
    """The overflow at 16 axes comes from a rewrite by the compiler."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("rank", [16, 50])
def test_stretched_points_keep_the_mean_and_most_of_their_weight(rank):
    box = Box(**{f"x{axis}": (0, 1) for axis in range(rank)})
    cube = unit_map(box, box.coordinates)

    @jax.jit
    def cycle(grid, key):
        def step(grid, key):
            batch, bins = resampling.draw(grid, cube, key, 256)
            squares = batch.points[:, 0] ** 8
            figures = batch.weights @ squares, 1 / jnp.sum(batch.weights**2), squares.mean()
            return resampling.observe(grid, bins, batch, squares), jnp.stack(figures)

        grid, figures = jax.lax.scan(step, grid, jax.random.split(key, 100))
        return resampling.renew(grid), figures.mean(axis=0)

    grid = resampling.even_grid(rank)
    for number in range(4):
        grid, (mean, effective, unweighted) = cycle(grid, jax.random.key(number))
    np.testing.assert_allclose(mean, 1 / 9, rtol=0.01)
    assert unweighted > 2 / 9
    assert effective > 100
