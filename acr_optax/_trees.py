"""Finds the nodes of one class in a pytree, such as one stage's state in that of a chain."""

from typing import Any, TypeVar

import jax

Node = TypeVar("Node")


def nodes_of(kind: type[Node], tree: Any) -> list[Node]:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]
