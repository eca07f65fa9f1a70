"""Products of Chebyshev polynomials, or of waves on periodic axes, as a Flax module."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from acr_optax._trigonometry import sine_and_cosine


class Spectral(nn.Module):
    """`sizes` has the number of modes along each coordinate of the problem."""

    sizes: tuple[int, ...]
    periodic: tuple[bool, ...] = ()
    outputs: int | None = None
    harmonics = 0  # it takes a periodic coordinate as it is

    @nn.nowrap
    def along(self, axes: list[int], periodic: list[bool]) -> "Spectral":
        return self.clone(sizes=tuple(self.sizes[axis] for axis in axes), periodic=tuple(periodic))

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        values = self.param("modes", nn.initializers.zeros, (*self.sizes, self.outputs), float)
        for place, size, periodic in zip(x, self.sizes, self.periodic, strict=True):
            values = jnp.tensordot(_modes(size, periodic, 0, place), values, 1)
        return values


@functools.cache
def differentiation(degree: int, order: int) -> np.ndarray:
    """From the values of Chebyshev's polynomials, on its left, to those of a derivative."""
    factors = np.polynomial.chebyshev.chebder(np.eye(degree + 1), order)
    return np.pad(factors, [(0, degree + 1 - len(factors)), (0, 0)])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _modes(size: int, periodic: bool, order: int, x: jax.Array) -> jax.Array:
    """A derivative of each mode at `x`. That of `arccos` would be infinite at the ends."""
    # Even when idle, the products keep XLA from taking a cosine for each entry of a Jacobian.
    if periodic:
        rates = np.pi * np.arange(size // 2 + 1)
        turn = np.linalg.matrix_power([[0.0, -1.0], [1.0, 0.0]], order)
        pairs = jnp.stack(sine_and_cosine(jnp.asarray(rates * x)), axis=1) @ turn
        return (pairs * rates[:, None] ** order).ravel()[1 : size + 1]
    factors = differentiation(size - 1, order)  # all orders share cosines
    return sine_and_cosine(jnp.arccos(jnp.clip(x, -1, 1)) * np.arange(size))[1] @ factors


@_modes.defjvp
def _modes_jvp(
    size: int, periodic: bool, order: int, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    (x,) = primals
    return _modes(size, periodic, order, x), _modes(size, periodic, order + 1, x) * tangents[0]
