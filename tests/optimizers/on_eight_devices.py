"""Compares sharded runs with one device. A test starts it with eight host devices."""

import collections

import chex
import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import acr_optax
from tests.helpers import primitives
from tests.optimizers.helpers import bowl, build, layer, random_tree

SPECS = {"a": PartitionSpec("x", "y"), "b": PartitionSpec("y"), "c": PartitionSpec("x")}


def train(tx, params):
    """Noisy steps, so that the eigenbases are well defined."""

    @jax.jit
    def step(params, state, offset):
        def loss(params):
            return bowl(jax.tree.map(lambda leaf, shift: leaf - 3 * shift, params, offset))

        updates, state = tx.update(jax.grad(loss)(params), state, params, value_fn=loss)
        return jax.tree.map(lambda leaf, update: leaf + update, params, updates), state

    shapes = jax.tree.map(np.shape, params)
    state = jax.jit(tx.init)(params)
    for seed in range(1, 9):
        params, state = step(params, state, random_tree(shapes, seed=seed))
    return params, state


def largest_share(state):
    held = collections.Counter()
    for leaf in jax.tree.leaves(state):
        for shard in leaf.addressable_shards:
            held[shard.device] += shard.data.nbytes
    return max(held.values()) / sum(leaf.nbytes for leaf in jax.tree.leaves(state))


def matrices_per_device(tx, params, state):
    """The shapes of the factors that one device gets to refresh."""
    equations = primitives(jax.make_jaxpr(tx.update)(params, state, params))
    shares = (each.params["jaxpr"] for each in equations if each.primitive.name == "shard_map")
    return {share.outvars[0].aval.shape for share in shares}


def check(name, shapes, axis_types, **settings):
    tx, start = build(name, **settings), random_tree(shapes)
    expected, _ = train(tx, start)
    for axis_type in axis_types:
        mesh = jax.make_mesh((4, 2), ("x", "y"), (axis_type,) * 2)
        shardings = {leaf: NamedSharding(mesh, SPECS[leaf]) for leaf in shapes}
        with jax.set_mesh(mesh):
            sharded = jax.device_put(start, shardings)
            params, state = train(tx, sharded)
            if name.startswith("soap") and "batch_axes" not in settings:
                assert largest_share(state) < 1.5 / 8
                assert largest_share(tx.init(sharded)) < 1.5 / 8
                assert matrices_per_device(tx, params, state) == {(1, 16, 16)}
                assert largest_share(tx.init(jax.device_put(start, PartitionSpec()))) == 1
        assert all(len(leaf.devices()) == 8 for leaf in params.values())
        chex.assert_trees_all_close(jax.device_get(params), expected, atol=1e-3)


def check_natural_soap(axis_types):
    """The batch is divided, and sketched."""
    tx = acr_optax.natural_soap(total_steps=30, sketch_size=16)
    start = random_tree({"b": (8,), "w": (8, 8)})
    samples = tuple(random_tree({"inputs": (8,), "outputs": (8,), "target": ()}, 64).values())

    @jax.jit
    def step(params, state, samples):
        updates, state = tx.update(None, state, params, residual_fn=layer, samples=samples)
        return jax.tree.map(lambda leaf, update: leaf + update, params, updates), state

    def run(samples, params, state, steps):
        for _ in range(steps):
            params, state = step(params, state, samples)
        return jax.device_get((params, state))

    # From statistics of full rank, whose eigenbases rounding cannot turn.
    midway = run(samples, start, jax.jit(tx.init)(start), 12)
    expected, _ = run(samples, *midway, 3)
    assert np.abs(expected["w"] - midway[0]["w"]).max() > 0.01
    for axis_type in axis_types:
        with jax.set_mesh(jax.make_mesh((8,), ("x",), (axis_type,))):
            found, _ = run(jax.device_put(samples, PartitionSpec("x")), *midway, 3)
        chex.assert_trees_all_close(found, expected, atol=1e-4)


if __name__ == "__main__":
    jax.config.update("jax_disable_most_optimizations", True)
    both = AxisType.Auto, AxisType.Explicit
    check("soap-acr", {"a": (32, 16), "b": (32, 16), "c": (16,)}, both, block_size=16)
    stacked = {"a": (4, 32, 16), "b": (32, 16), "c": (4, 16)}
    check(
        "soap-acr", stacked, [AxisType.Explicit], batch_axes={"a": 1, "b": 0, "c": 1}, block_size=16
    )
    check_natural_soap(both)
    # Automatic axes ask nothing of these.
    for name in "adam-none", "sophia-radam", "adahessian-none":
        check(name, {"a": (8, 8), "b": (8, 8), "c": (8,)}, [AxisType.Explicit])
