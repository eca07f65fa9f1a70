"""Trained networks, evaluated at any number of points."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import memory, parallel, precision
from acr_optax.pinn._core.programs import Compiled
from acr_optax.pinn._model.layout import BlockParams
from acr_optax.pinn._model.network import Network
from acr_optax.pinn._model.terms import NORMAL

_LEAST_CHUNK = 2048  # points; all smaller calls share this one compilation
_EVALUATION = memory.Purpose("this function", "the number of points that it reads")

Evaluator = Callable[[np.ndarray, np.ndarray | None], Any]
"""From points and their normals, if any, a function's values."""


class Solution:
    """The blocks of time so far, with the parameters of all members on the host.

    Attributes:
        dtype: The precision of the newest block, in which all are evaluated.
    """

    def __init__(self, network: Network, blocks: Sequence[BlockParams] = ()) -> None:
        self.network = network
        self.layout = network.layout
        self.blocks = list(blocks)
        self._fields = Compiled(functools.partial(_batched, network.fields))

    @property
    def dtype(self) -> np.dtype:
        return jax.tree.leaves(self.blocks[-1].params)[0].dtype

    def with_blocks(self, blocks: Sequence[BlockParams]) -> "Solution":
        """Keeps what has been traced."""
        other = copy.copy(self)
        other.blocks = list(blocks)
        return other

    def fields(self, points: np.ndarray) -> np.ndarray:
        """Every field, with the axes (member, point, field)."""
        return self._evaluate(self._fields, points)

    def evaluate(self, function: Callable[..., Any], points: np.ndarray) -> Any:
        """A function written like a residual, with the leading axes (member, point)."""
        return self.evaluator(function)(points, None)

    def evaluator(self, function: Callable[..., Any]) -> Evaluator:
        """`evaluate` for many sets of points, with one compilation."""
        width = len(self.layout.coordinates)

        def on_rows(block: BlockParams, rows: jax.Array, others: BlockParams | None) -> Any:
            def at_row(block: BlockParams, row: jax.Array, params: Any = None) -> Any:
                stack = others and others._replace(params=params)
                extra = {NORMAL: row[width:]} if len(row) > width else {}
                return self.network.evaluate(function, block, row[:width], extra, stack)

            return _batched(at_row, block, rows, others and others.params)

        def evaluate(points: np.ndarray, normals: np.ndarray | None) -> Any:
            rows = points if normals is None else np.hstack([points, normals])
            return self._evaluate(compiled, rows, others)

        compiled = Compiled(on_rows)
        others = None  # all blocks, for a function that reads the fields at other times
        if len(self.blocks) > 1:
            params, frames = _stack(precision.cast(self.blocks, self.dtype))
            others = BlockParams(jax.tree.map(lambda array: array.swapaxes(0, 1), params), frames)
        return evaluate

    def traced_fields(self, points: jax.Array) -> jax.Array:
        """`fields` as a JAX function, with results in the precision of `points`."""
        if points.dtype.itemsize < self.dtype.itemsize and precision.has_float64():
            # Its weights may be large and cancel, which float32 would not survive.
            at_point = precision.widened(lambda point: self.traced_fields(point[None])[:, 0])
            return jax.vmap(at_point, out_axes=1)(points)
        first, *later = jax.tree.map(np.array, precision.cast(self.blocks, points.dtype))

        def overlay(values: jax.Array, block: BlockParams) -> tuple[jax.Array, None]:
            begun = points[:, self.layout.time_axis] > self.layout.window(block.frame)[0]
            here = _batched(self.network.fields, block, points)
            return jnp.where(begun[None, :, None], here, values), None

        values = _batched(self.network.fields, first, points)
        return jax.lax.scan(overlay, values, _stack(later))[0] if later else values

    def _evaluate(self, compiled: Compiled, points: np.ndarray, *more: Any) -> Any:
        owners = np.zeros(len(points), int)
        for block in self.blocks[1:]:
            owners += points[:, self.layout.time_axis] > self.layout.window(block.frame)[0]

        def in_block(number: int) -> Any:
            block = precision.cast(self.blocks[number], self.dtype)
            block = jax.device_put(block)  # once, and not for each chunk
            inside = points[owners == number].astype(self.dtype)
            most = None
            if compiled is not self._fields:
                chunk = np.zeros((_LEAST_CHUNK, inside.shape[1]), self.dtype)
                most = compiled.rows_that_fit(_LEAST_CHUNK, _EVALUATION, block, chunk, *more)
            return in_chunks(lambda chunk: compiled(block, chunk, *more), inside, most)

        with precision.in_float64() if self.dtype == np.float64 else precision.using(self.dtype):
            parts = [in_block(number) for number in np.unique(owners).tolist() or [0]]
        original_order = np.argsort(np.argsort(owners, kind="stable"), kind="stable")
        return jax.tree.map(lambda *arrays: np.concatenate(arrays, 1)[:, original_order], *parts)


def in_chunks(
    function: Callable[[np.ndarray], Any], points: np.ndarray, most: int | None = None
) -> Any:
    """Calls a compiled function on chunks of one size, or of two on an accelerator."""
    size = _LEAST_CHUNK if len(points) <= parallel.chunk_size() else 8 * parallel.chunk_size()
    size = most if most and most < _LEAST_CHUNK else size
    padded = np.resize(points, (max(-(-len(points) // size), 1) * size, points.shape[1]))
    chunks = [
        jax.device_get(function(padded[at : at + size])) for at in range(0, len(padded), size)
    ]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, 1)[:, : len(points)], *chunks)


def _batched(
    at_point: Callable[..., Any], block: BlockParams, points: jax.Array, *more: Any
) -> Any:
    """Maps over points, and over the members of the block and of `more`."""

    def of_member(params: Any, *more: Any) -> Any:
        return jax.vmap(lambda point: at_point(block._replace(params=params), point, *more))(points)

    return parallel.over_members(of_member)(block.params, *more)


def _stack(blocks: Sequence[BlockParams]) -> BlockParams:
    return jax.tree.map(lambda *arrays: np.stack(arrays), *blocks)
