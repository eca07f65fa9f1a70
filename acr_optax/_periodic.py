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


def when_in_place(due: jax.Array, work: Callable[[Tree], Tree], tree: Tree) -> Tree:
    """`when` for a large tree, and for `work` that closes over no array.

    The idle branch of a conditional copies the tree. A loop of one round or none does not, but
    it has no reverse-mode derivative, so derivatives go through `when`.
    """

    @jax.custom_jvp
    def at_most_once(due: jax.Array, tree: Tree) -> Tree:
        start = due, tree
        return jax.lax.while_loop(lambda c: c[0], lambda c: (~c[0], work(c[1])), start)[1]

    @at_most_once.defjvp
    def _(primals: tuple[jax.Array, Tree], tangents: tuple[jax.Array, Tree]) -> tuple[Tree, Tree]:
        return jax.jvp(lambda tree: when(primals[0], work, tree), primals[1:], tangents[1:])

    return at_most_once(due, tree)
