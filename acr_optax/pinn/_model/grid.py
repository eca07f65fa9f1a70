"""Values on a grid in space and at the stages of steps in time, as a Flax module."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

STAGES = np.array([0, 0.4 - 6**0.5 / 10, 0.4 + 6**0.5 / 10, 1])  # a step's start, then Radau's
UNUSED = 1e9  # in place of a node, where a piece has fewer than another


class Grid(nn.Module):
    """Interpolates by a cubic in each step, and through `width` nodes along each axis in space.

    `sizes` counts the steps along the axis `time`, and the nodes along the others.
    """

    sizes: tuple[int, ...]
    time: int
    width: int
    periodic: tuple[bool, ...] = ()
    outputs: int | None = None
    harmonics = 0  # it takes a periodic coordinate as it is

    @nn.nowrap
    def along(self, axes: list[int], periodic: list[bool]) -> "Grid":
        sizes = tuple(self.sizes[axis] for axis in axes)
        return self.clone(sizes=sizes, time=axes.index(self.time), periodic=tuple(periodic))

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def stored(name: str, *shape: Any) -> jax.Array:
            return jnp.asarray(self.param(name, nn.initializers.zeros, shape, float))

        space = [axis for axis in range(len(x)) if axis != self.time]
        sizes = [self.sizes[axis] for axis in space]
        steps = stored("steps", self.sizes[self.time], 2)
        step = jnp.searchsorted(steps[:-1, 1], jax.lax.stop_gradient(x[self.time]))
        start, stop = steps[step]
        share = (x[self.time] - start) / (stop - start)
        firsts = []
        factors = [_lagrange(jnp.asarray(STAGES), _clipped(share, 0, 1))]
        for number, axis in enumerate(space):
            nodes = stored(f"nodes_{number}", sizes[number])
            place = x[axis] - 2 * jnp.round(x[axis] / 2) * self.periodic[axis]
            first = jnp.searchsorted(nodes, jax.lax.stop_gradient(place)) - self.width // 2
            firsts.append(first.clip(0, jnp.sum(nodes < UNUSED, dtype=first.dtype) - self.width))
            factors.append(_lagrange(nodes[firsts[-1] + np.arange(self.width)], place))

        values = stored("values", len(steps), len(STAGES), *sizes, self.outputs)
        corner = [step, 0 * step, *firsts, 0 * step]
        shape = 1, *map(len, factors), values.shape[-1]
        values = jax.lax.dynamic_slice(values, corner, shape)[0]
        for weights in factors:
            found = jnp.tensordot(weights, values, 1)
            # At a front a cubic would overshoot, perhaps to a negative density. At a peak it may.
            room = abs(jnp.diff(values, axis=0)).sum(0) - abs(values[-1] - values[0])
            limited = _clipped(found, values.min(0) - room, values.max(0) + room)
            values = limited if self.width == len(STAGES) else found
        return values


def _lagrange(nodes: jax.Array, x: jax.Array) -> jax.Array:
    """The weight of each node in the polynomial through them all."""
    weights = jnp.ones_like(nodes)
    for shift in range(1, len(nodes)):
        others = jnp.roll(nodes, shift)
        weights *= (x - others) / (nodes - others)
    return weights


def _clipped(x: jax.Array, low: Any, high: Any) -> jax.Array:
    """With the derivatives of `x`."""
    return x + jax.lax.stop_gradient(jnp.clip(x, low, high) - x)
