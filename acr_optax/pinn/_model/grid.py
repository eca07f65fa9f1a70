"""Values on a grid in space and at the stages of steps in time, as a Flax module."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

STAGES = np.array([0, 0.4 - 6**0.5 / 10, 0.4 + 6**0.5 / 10, 1])  # a step's start, then Radau's
CUBICS = np.linalg.inv(np.vander(STAGES, increasing=True))  # by (power, stage)
UNUSED = 1e9  # in place of a node, where a piece has fewer than another


class Grid(nn.Module):
    """Interpolates by a cubic in each step, and through `width` nodes along each axis in space.

    `sizes` counts the steps along the axis `time`, and the nodes along the others. A steady
    solution is one step. For the stencil that begins at each node, `polynomials` has the weights
    by (power, node). The powers are of the distance from its node with the number `origin`.
    """

    sizes: tuple[int, ...]
    time: int | None
    width: int
    origin: int = 0
    periodic: tuple[bool, ...] = ()
    outputs: int | None = None
    harmonics = 0  # it takes a periodic coordinate as it is

    @nn.nowrap
    def along(self, axes: list[int], periodic: list[bool]) -> "Grid":
        sizes = tuple(self.sizes[axis] for axis in axes)
        return self.clone(
            sizes=sizes,
            time=None if self.time is None else axes.index(self.time),
            periodic=tuple(periodic),
        )

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def stored(name: str, *shape: Any) -> jax.Array:
            return jnp.asarray(self.param(name, nn.initializers.zeros, shape, float))

        space = [axis for axis in range(len(x)) if axis != self.time]
        sizes = [self.sizes[axis] for axis in space]
        steps = stored("steps", 1 if self.time is None else self.sizes[self.time], 2)
        time = jnp.zeros(()) if self.time is None else x[self.time]
        fixed = jax.lax.stop_gradient(x)
        step = jnp.searchsorted(steps[:-1, 1], jax.lax.stop_gradient(time))
        start, stop = steps[step]
        share = (time - start) / (stop - start)
        share += jax.lax.stop_gradient(share.clip(0, 1) - share)
        firsts = []
        factors = [_powers(share, len(STAGES)) @ CUBICS]
        for number, axis in enumerate(space):
            nodes = stored(f"nodes_{number}", sizes[number])
            polynomials = stored(f"polynomials_{number}", sizes[number], self.width, self.width)
            turns = 2 * jnp.round(fixed[axis] / 2) * self.periodic[axis]
            after = jnp.searchsorted(nodes, fixed[axis] - turns)
            last = jnp.sum(nodes < UNUSED, dtype=after.dtype) - self.width
            firsts.append(first := (after - self.width // 2).clip(0, last))
            distance = x[axis] - turns - nodes[first + self.origin]
            factors.append(_powers(distance, self.width) @ polynomials[first])

        values = stored("values", len(steps), len(STAGES), *sizes, self.outputs)
        shape = 1, *map(len, factors), values.shape[-1]
        near = jax.lax.dynamic_slice(values, [step, 0 * step, *firsts, 0 * step], shape)[0]
        found = functools.reduce(lambda rest, row: jnp.tensordot(row, rest, 1), factors, near)
        if self.width > len(STAGES):
            return found
        # At a front a cubic would overshoot, perhaps to a negative density. At a peak it may.
        for weights in jax.lax.stop_gradient(factors):
            room = abs(near[1:] - near[:-1]).sum(0) - abs(near[-1] - near[0])
            near = jnp.tensordot(weights, near, 1).clip(near.min(0) - room, near.max(0) + room)
        return found + (near - jax.lax.stop_gradient(found))


def _powers(x: jax.Array, count: int) -> jax.Array:
    return jnp.stack([x**power for power in range(count)])
