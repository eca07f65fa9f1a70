"""Leaves of equal shape, stacked so that one kernel serves them all."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from acr_optax._numerics import statistics_dtype
from acr_optax._sharding import divide, sharded_like


class Stacking:
    """Turns trees shaped like `tree` into one array per leaf shape, and back.

    Stacks come in the order in which their shapes first occur. On a mesh with explicit axes, a
    stack is sharded like the first leaf of that shape in `tree`.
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
        return tuple(
            _stack([leaves[position] for position in group], like=self._leaves[group[0]])
            for group in self._groups
        )

    def view(self, stacks: Iterable[jax.Array]) -> Any:
        """The tree, for another stage to `stack` again: XLA removes such a pair."""
        return self._tree(map(jnp.unstack, stacks))

    def unstack(self, stacks: Iterable[jax.Array], count: jax.Array | None = None) -> Any:
        """The tree, sharded like the one that this was made from.

        XLA compiles a kernel for each leaf if it knows the leaf's place in its stack, and else
        one for each shape. A `count` of steps, whose value it cannot know, hides the places.
        """
        if count is None:
            tree = self.view(stacks)
        else:
            places = _hidden_range(max(map(len, self._groups), default=0), count)
            tree = self._tree([_take(stack, at) for at in places[: len(stack)]] for stack in stacks)
        return sharded_like(tree, self._structure.unflatten(self._leaves))

    def by_leaf(self, stacked: Iterable[Any]) -> list[Any]:
        """From a tree of stacked arrays for each stack, to a tree of arrays for each leaf."""
        trees = {
            position: jax.tree.map(operator.itemgetter(place), tree)
            for group, tree in zip(self._groups, stacked, strict=True)
            for place, position in enumerate(group)
        }
        return [trees[position] for position in range(len(trees))]

    def zeros(self, params: Any) -> tuple[jax.Array, ...]:
        """Stacks of zeros, divided among the devices of `params`, but never between leaves."""
        zeros = map(jnp.zeros_like, self.stack(params))
        return tuple(divide(stack, params, first_axis=1) for stack in zeros)

    def store(self, stacked: Any) -> Any:
        """The form in which a state holds something that has an entry per stack.

        `optax.tree_map_params` calls `init` on a tree without leaves, and needs that state to be
        a prefix of the real one. An empty tuple is not; a single leaf is.
        """
        return stacked if self._groups else jnp.zeros([], jnp.int32)

    def load(self, stored: Any) -> Any:
        """Undoes `store`."""
        return stored if self._groups else ()

    def _tree(self, stacks: Iterable[Sequence[jax.Array]]) -> Any:
        leaves = {}
        for group, stack in zip(self._groups, stacks, strict=True):
            leaves.update(zip(group, stack, strict=True))
        return self._structure.unflatten(leaves[position] for position in range(len(leaves)))


def _stack(leaves: Sequence[jax.Array], like: jax.Array) -> jax.Array:
    dtype = statistics_dtype(*leaves)
    return jnp.stack([sharded_like(jnp.asarray(leaf, dtype), like) for leaf in leaves])


def _take(stack: jax.Array, place: jax.Array) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(stack, place, keepdims=False, allow_negative_indices=False)


def _hidden_range(length: int, count: jax.Array) -> list[jax.Array]:
    """0 to `length - 1`, as remainders: XLA does not copy a division into what uses its result."""
    modulus = jnp.maximum(length, -jnp.asarray(count, jnp.int32))
    places = [modulus - 1]
    for _ in range(length):
        places.append(jax.lax.rem(places[-1] + 1, modulus))
    return places[1:]
