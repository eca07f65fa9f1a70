"""Which samples belong to which groups."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from magni._checks import one_or_each, require

Groups = ArrayLike | tuple[ArrayLike, ...]
"""Each sample's group number, or -1 for none. A tuple puts a sample in several groups."""


def membership(groups: Groups, num_groups: int, num_samples: int, name: str = "groups") -> Array:
    """A boolean ``(num_groups, num_samples)`` array: whether the group holds the sample."""
    members = jnp.zeros((num_groups, num_samples), bool)
    for numbers in groupings(groups, num_groups, num_samples, name):
        members |= numbers[None, :] == jnp.arange(num_groups)[:, None]
    return members


def groupings(
    groups: Groups, num_groups: int, num_samples: int, name: str = "groups"
) -> list[Array]:
    """The checked group numbers of the samples, for each way of grouping them."""
    checked = []
    for grouping in groups if isinstance(groups, tuple) else (groups,):
        numbers = one_or_each(name, grouping, num_samples, per="sample")
        if not jnp.issubdtype(numbers.dtype, jnp.integer):
            raise TypeError(f"{name} has dtype {numbers.dtype}; pass integer group numbers.")
        require(
            name,
            grouping,
            lambda number: (number >= -1) & (number < num_groups),
            f"with {num_groups} groups, number them 0 to {num_groups - 1}, and use -1 for none",
        )
        checked.append(numbers)
    return checked
