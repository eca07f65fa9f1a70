"""Work on a batch of points: shared among devices, and in chunks that bound the memory."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_AXIS = "points"

ChunkFunction = Callable[[Any, jax.Array], tuple[Any, Any]]
"""Maps a chunk of a batch and a mask of its real rows to (rows, a sum)."""


def chunk_size() -> int:
    """On a CPU a chunk's activations should stay in cache; elsewhere it only bounds memory."""
    return 256 if jax.default_backend() == "cpu" else 16_384


def everywhere() -> dict[str, Any]:
    """Options of `jit` that keep a whole copy of each array on every device of every host."""
    return dict.fromkeys(("in_shardings", "out_shardings"), NamedSharding(_mesh(), PartitionSpec()))


def divided(batch: Any) -> Any:
    """Asks the compiler to give each device a share of the rows, in work that is not a sweep."""
    if jax.device_count() == 1:
        return batch
    return jax.lax.with_sharding_constraint(batch, NamedSharding(_mesh(), PartitionSpec(_AXIS)))


def over_members(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.vmap`, except that a single member is not batched: its products stay plain ones."""

    def mapped(*arguments: Any) -> Any:
        if len(jax.tree.leaves(arguments)[0]) > 1:
            return jax.vmap(function)(*arguments)
        result = function(*jax.tree.map(lambda array: array[0], arguments))
        return jax.tree.map(lambda array: array[None], result)

    return mapped


def either(is_first: jax.Array, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """`lax.cond` for light work. An accelerator does both sooner than it tells the host which."""
    if jax.default_backend() == "cpu":
        return jax.lax.cond(is_first, first, second)
    return jax.tree.map(lambda *both: jnp.where(is_first, *both), first(), second())


def sum_over_devices(share: Callable[[Any, Any], Any], batches: Any) -> Any:
    """The sum of `share(batches, device)`, whose results must be floating-point."""
    if jax.device_count() == 1:
        return share(batches, 0)

    def on_device(batches: Any) -> Any:
        # One exchange for everything: on small networks each costs as much as a layer.
        packed, unpack = ravel_pytree(share(batches, jax.lax.axis_index(_AXIS)))
        return unpack(jax.lax.psum(packed, _AXIS))

    whole = PartitionSpec()
    shared = jax.shard_map(
        on_device, mesh=_mesh(), in_specs=whole, out_specs=whole, check_vma=False
    )
    return shared(batches)


def sweep(function: ChunkFunction, batch: Any, device: Any, chunk: int) -> tuple[Any, Any]:
    """Applies `function` to one device's chunks of a batch; joins its rows and adds up its sums.

    A batch is a pytree of arrays with one row a point. Other devices' rows come back as zeros.
    """
    rows = len(jax.tree.leaves(batch)[0])
    devices = jax.device_count()
    chunks = math.ceil(rows / devices / chunk)
    size = math.ceil(rows / devices / chunks)
    padding = devices * chunks * size - rows

    def cut(array: jax.Array) -> jax.Array:
        # Padding repeats a real point, since a residual may be undefined at any other.
        padded = jnp.pad(array, [(0, padding)] + [(0, 0)] * (array.ndim - 1), mode="edge")
        return padded.reshape(devices, chunks, size, *array.shape[1:])[device]

    def join(array: jax.Array) -> jax.Array:
        everywhere = jnp.zeros((devices, *array.shape), array.dtype).at[device].set(array)
        return everywhere.reshape(devices * chunks * size, *array.shape[2:])[:rows]

    numbers = (device * chunks * size + jnp.arange(chunks * size)).reshape(chunks, size)
    real = numbers < rows if padding else jnp.full(numbers.shape, True)  # which XLA can fold
    share = jax.tree.map(cut, batch), real
    # Under jit the trace that finds the shape of the sum also serves the loop.
    on_chunk = jax.jit(lambda *chunk: function(*chunk))
    first = jax.tree.map(lambda array: array[0], share)
    if chunks == 1:
        results, total = on_chunk(*first)
        return jax.tree.map(lambda array: join(array[None]), results), total

    def add_chunk(total: Any, chunk: tuple[Any, jax.Array]) -> tuple[Any, Any]:
        results, part = on_chunk(*chunk)
        return jax.tree.map(jnp.add, total, part), results

    zero = jax.tree.map(jnp.zeros_like, on_chunk.eval_shape(*first)[1])
    total, results = jax.lax.scan(add_chunk, zero, share)
    return jax.tree.map(join, results), total


def _mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), _AXIS)
