"""Compares sharded runs with one device. A test starts it with eight host devices."""

import chex
import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from tests.optimizers.helpers import bowl, build, random_tree

SPECS = {"a": PartitionSpec("x", "y"), "b": PartitionSpec("y"), "c": PartitionSpec("x")}
PARAMS = random_tree({"a": (8, 8), "b": (8, 8), "c": (8,)})
OFFSETS = random_tree({"a": (8, 8), "b": (8, 8), "c": (8,)}, 8, seed=1)


def train(tx, params):
    """Noisy steps, so that the eigenbases are well defined."""

    @jax.jit
    def step(params, state, offset):
        def loss(params):
            return bowl(jax.tree.map(lambda leaf, shift: leaf - 3 * shift, params, offset))

        updates, state = tx.update(jax.grad(loss)(params), state, params, value_fn=loss)
        return jax.tree.map(lambda leaf, update: leaf + update, params, updates), state

    state = tx.init(params)
    for index in range(8):
        params, state = step(params, state, {name: o[index] for name, o in OFFSETS.items()})
    return params


if __name__ == "__main__":
    for name in "soap-acr", "adam-none", "sophia-radam", "adahessian-none":
        expected = train(build(name), PARAMS)
        for axis_type in AxisType.Auto, AxisType.Explicit:
            mesh = jax.make_mesh((4, 2), ("x", "y"), (axis_type,) * 2)
            shardings = {leaf: NamedSharding(mesh, spec) for leaf, spec in SPECS.items()}
            with jax.set_mesh(mesh):
                params = train(build(name), jax.device_put(PARAMS, shardings))
            assert all(len(leaf.devices()) == 8 for leaf in params.values())
            chex.assert_trees_all_close(jax.device_get(params), expected, atol=1e-3)
