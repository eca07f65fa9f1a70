"""Where a state lives on a mesh of devices, and who works on it. On one device, all is a no-op.

`init` chooses the layout, and `update` keeps the one that it is given. With explicit axes that
takes `sharded_like`, since sharding is part of an array's type; with automatic axes the compiler
sees to it.
"""

import itertools
import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.core import Tracer
from jax.sharding import NamedSharding, PartitionSpec, auto_axes, reshard, use_abstract_mesh

Tree = TypeVar("Tree")


def divide(tree: Tree, params: Any, first_axis: int = 0) -> Tree:
    """Spreads new arrays over all devices that hold a shard of `params`, as far as lengths divide.

    An array keeps the sharding that it has. The mesh axes that this leaves unused go together, or
    else one by one, to the first axis from `first_axis` on that can take them.
    """
    shardings = filter(None, map(_known_sharding, jax.tree.leaves(params)))
    mesh = next((each.mesh for each in shardings if _may_be_divided(each)), None)
    if mesh is None:
        return tree

    def divide_array(array: jax.Array) -> jax.Array:
        known = _known_sharding(array)
        given = [_names(entry) for entry in (known.spec if known else ())]
        spec = given + [()] * (array.ndim - len(given))
        taken = {*mesh.manual_axes, *itertools.chain(*spec)}
        unused = tuple(name for name in mesh.axis_names if name not in taken)
        for names in unused, *zip(unused):
            for axis in range(first_axis, array.ndim):
                fits = array.shape[axis] % _devices(mesh, spec[axis] + names) == 0
                if fits and taken.isdisjoint(names):
                    spec[axis] += names
                    taken.update(names)
        return _place(array, mesh, spec)

    return jax.tree.map(divide_array, tree)


def sharded_like(tree: Tree, like: Any) -> Tree:
    def match(array: jax.Array, other: jax.Array) -> jax.Array:
        has = jax.typeof(array).sharding
        wanted = jax.typeof(other).sharding
        if has.spec == wanted.spec:
            return array
        return reshard(array, has.update(spec=wanted.spec) if wanted.mesh.empty else wanted)

    return jax.tree.map(match, tree, like)


def replicate_leading(array: jax.Array, axes: int) -> jax.Array:
    """Undoes any explicit sharding of the first `axes` axes."""
    sharding = jax.typeof(array).sharding
    if not any(sharding.spec[:axes]):
        return array
    return reshard(
        array, sharding.update(spec=PartitionSpec(*[None] * axes, *sharding.spec[axes:]))
    )


def automatically(function: Callable[..., Tree], *arguments: Any, like: Tree) -> Tree:
    """Calls a function of arrays with every mesh axis automatic; the result is sharded `like`."""
    meshes = (jax.typeof(array).sharding.mesh for array in jax.tree.leaves((like, arguments)))
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return function(*arguments)
    specs = jax.tree.map(lambda array: jax.typeof(array).sharding.spec, like)
    with use_abstract_mesh(mesh):
        automatic: Any = auto_axes(function, axes=mesh.explicit_axes, out_sharding=specs)
        return automatic(*arguments)


def map_matrices(function: Callable[..., jax.Array], left: Tree, right: Tree, common: Any) -> Tree:
    """Maps `function(left, right, common)`, which takes batches of square matrices, over two trees.

    On a mesh with automatic axes, the matrices of each size are distributed among the devices.
    """
    rights, structure = jax.tree.flatten(right)
    pairs = list(zip(jax.tree.leaves(left), rights, strict=True))
    groups: dict[Hashable, list[int]] = {}
    for index, matrices in enumerate(rights):
        mesh = jax.typeof(matrices).sharding.mesh
        distributed = _devices(mesh, mesh.auto_axes) > 1
        key = (matrices.shape[-1], matrices.dtype) if distributed else index
        groups.setdefault(key, []).append(index)
    for group in groups.values():
        batches = (
            jnp.concat([jax.lax.collapse(matrices, 0, -2) for matrices in side])
            for side in zip(*(pairs[index] for index in group), strict=True)
        )
        results = _distributed(function, *batches, common=common)
        ends = list(itertools.accumulate(math.prod(rights[index].shape[:-2]) for index in group))
        for index, result in zip(group, jnp.split(results, ends[:-1]), strict=True):
            rights[index] = result.reshape(rights[index].shape)
    return structure.unflatten(rights)


def _distributed(function: Callable[..., jax.Array], *batches: jax.Array, common: Any) -> jax.Array:
    mesh = jax.typeof(batches[0]).sharding.mesh
    size = len(batches[0])
    devices = _devices(mesh, mesh.auto_axes)
    if devices == 1:
        return function(*batches, common)
    shard = PartitionSpec(mesh.auto_axes)

    def by_rows(batch: jax.Array) -> jax.Array:
        """Without this intermediate sharding, XLA gathers the whole batch on a 2-D mesh."""
        rows = NamedSharding(mesh, PartitionSpec(None, mesh.auto_axes))
        return jax.lax.with_sharding_constraint(batch, rows)

    padding = (0, -size % devices), (0, 0), (0, 0)
    padded = (by_rows(jnp.pad(by_rows(batch), padding)) for batch in batches)
    on_each_device = jax.shard_map(
        function,
        mesh=mesh,
        axis_names=set(mesh.auto_axes),
        in_specs=(*[shard] * len(batches), PartitionSpec()),
        out_specs=shard,
        check_vma=False,
    )
    return by_rows(by_rows(on_each_device(*padded, common))[:size])


def _known_sharding(array: Any) -> NamedSharding | None:
    traced = isinstance(array, Tracer)
    sharding = getattr(jax.typeof(array) if traced else array, "sharding", None)
    return sharding if isinstance(sharding, NamedSharding) else None


def _may_be_divided(sharding: NamedSharding) -> bool:
    """Under `jit` the mesh is abstract, and does not tell what its automatic axes hold."""
    mesh = sharding.mesh
    unknown = mesh.auto_axes if isinstance(mesh, jax.sharding.AbstractMesh) else ()
    used = [name for entry in sharding.spec for name in _names(entry)]
    return _devices(mesh, (*used, *unknown)) > 1


def _place(array: jax.Array, mesh: Any, spec: list[tuple[str, ...]]) -> jax.Array:
    def over(axes: tuple[str, ...]) -> NamedSharding:
        entries = (tuple(name for name in names if name in axes) or None for names in spec)
        return NamedSharding(mesh, PartitionSpec(*entries))

    if not isinstance(array, Tracer):
        return jax.device_put(array, over(mesh.axis_names))
    if mesh.explicit_axes:
        return reshard(array, over(mesh.explicit_axes))
    return jax.lax.with_sharding_constraint(array, over(mesh.auto_axes))


def _names(entry: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (entry,) if isinstance(entry, str) else entry or ()


def _devices(mesh: Any, names: tuple[str, ...]) -> int:
    return math.prod(mesh.shape[name] for name in names)
