"""Leaves of equal shape, stacked so that one kernel serves them all."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec, reshard

from acr_optax._numerics import statistics_dtype


class Stacking:
    """Turns trees shaped like `tree` into one array per leaf shape, and back.

    Stacks come in the order in which their shapes first occur. XLA removes an `unstack` that is
    followed by a `stack`, so two stages can exchange ordinary trees at no cost.
    """

    def __init__(self, tree: Any) -> None:
        leaves, self._structure = jax.tree.flatten(tree)
        positions: dict[tuple[int, ...], list[int]] = {}
        for position, leaf in enumerate(leaves):
            positions.setdefault(jnp.shape(leaf), []).append(position)
        self._groups = list(positions.values())
        self._leaves = leaves

    def stack(self, tree: Any) -> tuple[jax.Array, ...]:
        """The stacks, in float32 or wider."""
        leaves = self._structure.flatten_up_to(tree)
        return tuple(_stack([leaves[position] for position in group]) for group in self._groups)

    def unstack(self, stacks: Iterable[jax.Array]) -> Any:
        leaves = {}
        for group, stack in zip(self._groups, stacks, strict=True):
            leaves.update(zip(group, jnp.unstack(stack), strict=True))
        return self._structure.unflatten(
            _sharded_like(leaves[position], like) for position, like in enumerate(self._leaves)
        )

    def zeros(self, tree: Any) -> tuple[jax.Array, ...]:
        """Stacks of zeros, on the devices of `tree`."""
        return tuple(jnp.zeros_like(stack) for stack in self.stack(tree))

    def store(self, stacked: Any) -> Any:
        """The form in which a state holds something that has an entry per stack.

        `optax.tree_map_params` calls `init` on a tree without leaves, and needs that state to be
        a prefix of the real one. An empty tuple is not; a single leaf is.
        """
        return stacked if self._groups else jnp.zeros([], jnp.int32)

    def load(self, stored: Any) -> Any:
        """Undoes `store`."""
        return stored if self._groups else ()


def _stack(leaves: Sequence[jax.Array]) -> jax.Array:
    dtype = statistics_dtype(*leaves)
    return jnp.stack([_replicated(jnp.asarray(leaf, dtype)) for leaf in leaves])


# On a mesh with explicit axes, sharding is part of an array's type, and a stack can have only one.
# On any other mesh these two do nothing, and the compiler chooses.
def _replicated(leaf: jax.Array) -> jax.Array:
    sharding = jax.typeof(leaf).sharding
    return reshard(leaf, sharding.update(spec=PartitionSpec())) if any(sharding.spec) else leaf


def _sharded_like(leaf: jax.Array, like: jax.Array) -> jax.Array:
    sharding = jax.typeof(like).sharding
    return reshard(leaf, sharding) if any(sharding.spec) else leaf
