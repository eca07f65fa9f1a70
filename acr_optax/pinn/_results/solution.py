"""Trained networks, evaluated at any number of points."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import parallel
from acr_optax.pinn._methods.stage import over_members
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.network import Network, Params

AtPoint = Callable[[Network, Params, jax.Array], Any]


class Solution:
    """A network for each block of time, with the parameters of all members on the host."""

    def __init__(self, networks: Sequence[Network], params: Sequence[Params]) -> None:
        self.networks, self.params = networks[: len(params)], params
        self.blocks = list(zip(self.networks, params, strict=True))
        leaf = jax.tree.leaves(params[-1])[0]
        self.members, self.dtype = len(leaf), np.dtype(leaf.dtype)

    def fields(self, points: np.ndarray) -> np.ndarray:
        """Every field, with the axes (member, point, field)."""
        return self._evaluate(_compiled_fields, points)

    def evaluate(self, function: Callable[..., Any], points: np.ndarray) -> Any:
        """A function written like a residual, with the leading axes (member, point)."""

        def at_point(network: Network, params: Params, point: jax.Array) -> Any:
            return network.evaluate(function, params, point)

        return self._evaluate(
            jax.jit(functools.partial(_batched, at_point), static_argnums=0), points
        )

    def traced_fields(self, points: jax.Array) -> jax.Array:
        """`fields` as a JAX function, in the precision of `points`."""
        values = [
            _batched(Network.fields, network, _cast(params, points.dtype), points)
            for network, params in self.blocks
        ]
        block = self._block_of(points, jnp)[None, :, None]
        return jnp.select([block == number for number in range(len(values))], values)

    def _evaluate(self, compiled: Callable[..., Any], points: np.ndarray) -> Any:
        block = self._block_of(points, np)
        with jax.enable_x64(self.dtype == np.float64):
            parts = [
                in_chunks(
                    functools.partial(compiled, network, _cast(params, self.dtype)),
                    points[block == number].astype(self.dtype),
                )
                for number, (network, params) in enumerate(self.blocks)
            ]
        original_order = np.argsort(np.argsort(block, kind="stable"), kind="stable")
        return jax.tree.map(lambda *arrays: np.concatenate(arrays, 1)[:, original_order], *parts)

    def _block_of(self, points: Any, xp: Any) -> Any:
        block = xp.zeros(points.shape[0], int)
        for network in self.networks[1:]:
            layout = network.layout
            block += points[:, layout.coordinates.index(TIME)] > layout.bounds[TIME][0]
        return block


def in_chunks(function: Callable[[np.ndarray], Any], points: np.ndarray) -> Any:
    """Calls a compiled function on chunks of one size, so that it compiles once."""
    size = 8 * parallel.chunk_size()
    padded = np.resize(points, (max(-(-len(points) // size), 1) * size, points.shape[1]))
    chunks = [
        jax.device_get(function(padded[at : at + size])) for at in range(0, len(padded), size)
    ]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, 1)[:, : len(points)], *chunks)


def _batched(at_point: AtPoint, network: Network, params: Params, points: jax.Array) -> Any:
    return over_members(lambda own: jax.vmap(lambda p: at_point(network, own, p))(points))(params)


_compiled_fields = jax.jit(functools.partial(_batched, Network.fields), static_argnums=0)


def _cast(params: Params, dtype: Any) -> Params:
    return jax.tree.map(lambda array: array.astype(dtype), params)
