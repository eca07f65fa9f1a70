"""Boxes that tile the domain, each with a Chebyshev basis, as a Flax module."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._model.spectral import Spectral, differentiation


class Cells(nn.Module):
    """`count` boxes, each with the products of polynomials up to a total `degree`.

    A box of `tiles` owns its points. The polynomials see its box of `frames`, which is smaller
    where the domain fills only a part of the tile, as -1 to 1. Fields that lack some of the
    `dimension` coordinates have `global_size` modes along each of theirs instead.
    """

    count: int
    degree: int
    periodic: tuple[bool, ...] = ()
    outputs: int | None = None
    dimension: int = 0
    global_size: int = 0
    harmonics = 0  # it takes a periodic coordinate as it is

    @nn.nowrap
    def along(self, axes: list[int], periodic: list[bool]) -> "Cells | Spectral":
        if self.global_size and axes != list(range(self.dimension)):
            return Spectral((self.global_size,) * len(axes), tuple(periodic))
        return self.clone(periodic=tuple(periodic))

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def stored(name: str, *shape: Any) -> jax.Array:
            return jnp.asarray(self.param(name, nn.initializers.zeros, (self.count, *shape), float))

        degrees = degrees_of(len(x), self.degree)
        tiles = stored("tiles", 2, len(x))
        frames = stored("frames", 2, len(x))
        modes = stored("modes", len(degrees), self.outputs)
        place = jax.lax.stop_gradient(x)
        periods = 2 * jnp.round(place / 2) * np.array(self.periodic)
        place = (place - periods)[None]
        cell = jnp.maximum(tiles[:, 0] - place, place - tiles[:, 1]).max(1).argmin()
        low, high = frames[cell]
        local = (x - periods - (low + high) / 2) * (2 / (high - low))
        factors = [_chebyshev(self.degree, 0, local[i])[degrees[:, i]] for i in range(len(x))]
        return functools.reduce(jnp.multiply, factors) @ modes[cell]


@functools.cache
def degrees_of(dimension: int, degree: int) -> np.ndarray:
    """Of each mode along each axis. Those of a lower total degree come first."""
    degrees = np.indices([degree + 1] * dimension).reshape(dimension, -1).T
    degrees = degrees[np.argsort(degrees.sum(1), kind="stable")]
    return degrees[degrees.sum(1) <= degree]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _chebyshev(degree: int, order: int, x: jax.Array) -> jax.Array:
    """By the recurrence, which also holds a little outside the frame."""
    values = jnp.stack([jnp.ones_like(x), x])
    while len(values) <= degree:  # T(n + k) = 2 T(n) T(k) - T(n - k)
        values = jnp.concatenate([values, 2 * values[-1] * values[1:] - values[-2::-1]])
    return values[: degree + 1] @ differentiation(degree, order)


@_chebyshev.defjvp
def _chebyshev_jvp(
    degree: int, order: int, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    (x,) = primals
    return _chebyshev(degree, order, x), _chebyshev(degree, order + 1, x) * tangents[0]
