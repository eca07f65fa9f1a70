"""Leaves of equal shape, stacked so that one kernel serves them all."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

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

    def stack(self, tree: Any) -> tuple[jax.Array, ...]:
        """The stacks, in float32 or wider."""
        leaves = self._structure.flatten_up_to(tree)
        return tuple(_stack([leaves[position] for position in group]) for group in self._groups)

    def unstack(self, stacks: Iterable[jax.Array]) -> Any:
        leaves = {}
        for group, stack in zip(self._groups, stacks, strict=True):
            leaves.update(zip(group, jnp.unstack(stack), strict=True))
        return self._structure.unflatten(leaves[position] for position in range(len(leaves)))

    def zeros(self, tree: Any) -> tuple[jax.Array, ...]:
        """Stacks of zeros, sharded as the leaves of `tree` are."""
        return tuple(jnp.zeros_like(stack) for stack in self.stack(tree))

    def store(self, stacked: Any) -> Any:
        """The form in which a state holds something that has an entry per stack.

        `optax.tree_map_params` calls `init` on a tree without leaves, and needs that state to be
        a prefix of the real one. An empty tuple is not; a single leaf is.
        """
        return stacked if self._groups else jnp.zeros([], jnp.int32)

    def load(self, stored: Any, empty: Any = ()) -> Any:
        """Undoes `store`."""
        return stored if self._groups else empty


def _stack(leaves: Sequence[jax.Array]) -> jax.Array:
    dtype = statistics_dtype(*leaves)
    return jnp.stack([jnp.asarray(leaf, dtype) for leaf in leaves])
