"""Work that is done on some steps only, and stays so under `vmap`."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from acr_optax._numerics import Integer

Tree = TypeVar("Tree")


@jax.custom_batching.custom_vmap
def _for_any_member(due: jax.Array) -> jax.Array:
    return due


@_for_any_member.def_vmap
def _reduce_members(_size: int, _batched: list[bool], due: jax.Array) -> tuple[jax.Array, bool]:
    return _for_any_member(jnp.any(due)), False


def is_multiple(count: jax.Array, period: Integer) -> jax.Array:
    return count % jnp.asarray(period, count.dtype) == 0


def when(due: jax.Array, work: Callable[[Tree], Tree], tree: Tree) -> Tree:
    """`work(tree)` if `due`, else `tree`.

    Given a batched predicate, `lax.cond` runs both branches on every step. This runs `work` only
    if some member of the batch is due, and keeps its result for those members.
    """

    def work_where_due(tree: Tree) -> Tree:
        return jax.tree.map(lambda new, old: jnp.where(due, new, old), work(tree), tree)

    return jax.lax.cond(_for_any_member(due), work_where_due, lambda tree: tree, tree)
