"""What every optimizer has to do with awkward trees, dtypes and gradients."""

import functools

import chex
import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import acr_optax
from tests.optimizers.helpers import (
    EACH_STAGE,
    TWELVE,
    bowl,
    build,
    descend,
    random_tree,
    replay,
)

pytestmark = pytest.mark.usefixtures("strict")
SHAPES = {"matrix": (4, 4), "vector": (3,)}
STEPS = 24


@pytest.mark.parametrize("name", EACH_STAGE)
def test_trains_leaves_of_any_rank(name):
    shapes = [(), (2,), (1, 2), (0, 2), (2, 2, 2), (2, 1, 2, 1), (2, 1, 2, 1, 2)]
    start = random_tree({str(shape): shape for shape in shapes})
    params, _ = descend(build(name), {"arrays": start, "none": None, "empty": {}}, 150)
    for shape, leaf in params["arrays"].items():
        assert bowl(leaf) <= 0.1 * bowl(start[shape]), shape


@pytest.mark.parametrize("name", TWELVE)
def test_takes_an_empty_tree(name):
    assert descend(build(name), {}, 2)[0] == {}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", EACH_STAGE)
def test_trains_mixed_dtypes(name):
    dtypes = jnp.bfloat16, jnp.float16, jnp.float32, jnp.float64
    values = random_tree(SHAPES)
    start = [values["matrix"].astype(dtype) for dtype in dtypes[:3]]
    start += [values["vector"].astype(dtype) for dtype in dtypes]
    tx = build(name)
    params, state = descend(tx, start, 150)
    updates, _ = jax.eval_shape(functools.partial(tx.update, value_fn=bowl), params, state, params)
    chex.assert_trees_all_equal_dtypes(updates, start)
    assert all(leaf.dtype.itemsize >= 4 for leaf in jax.tree.leaves(state))
    assert all(bowl(new) < 0.2 * bowl(old) for new, old in zip(params, start, strict=True))


@functools.cache
def replayer(name):
    return jax.jit(lambda *sequences: replay(build(name, 1.0), *sequences))


def awkward_sequences(noise):
    steps = np.arange(STEPS)[:, None, None]
    corner = np.zeros_like(noise)
    corner[1, 0, 0], corner[2, 1, 1], corner[3, 0, 1] = noise[0, 0, :3]
    return {
        "noise": noise,
        "zero": 0 * noise,
        "zero at first": np.where(steps < 5, 0, noise),
        "rank 1 at first": np.where(steps < 5, np.outer(noise[0, 0], noise[0, 1]), noise),
        "rank 1 repeated": np.broadcast_to(np.outer(noise[0, 0], noise[0, 1]), noise.shape),
        "repeated": np.broadcast_to(noise[0], noise.shape),
        "sparse, then zero": corner,
    }


@pytest.mark.parametrize("name", TWELVE)
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 2**16))
def test_steps_stay_bounded(name, seed):
    noise = random_tree(SHAPES, STEPS, seed=seed)["matrix"]
    for kind, sequence in awkward_sequences(noise).items():
        for scale in map(np.float32, (1e-20, 1e-12, 1, 1e3, 1e12)):
            diagonals = np.full_like(noise, scale)
            updates, state = jax.device_get(replayer(name)(scale * sequence, diagonals))
            assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((updates, state)))
            # RAdam starts with the raw momentum, for four samples.
            rectified = updates[8:] if name.endswith("radam") else updates
            assert np.abs(rectified).max() < 20, (kind, scale)
            if scale == 1:
                assert np.any(updates[-1] != 0) == (kind != "zero"), kind


@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@given(
    shape=st.lists(st.integers(1, 4), max_size=4).map(tuple),
    dtype=st.sampled_from([jnp.bfloat16, jnp.float32]),
    exponent=st.integers(0, 30),
)
def test_steps_do_not_depend_on_the_scale_of_the_gradient(shape, dtype, exponent):
    gradients = random_tree({"leaf": shape}, 8, dtype=dtype)["leaf"]
    rectifier = acr_optax.rectify_by_acr(gain=0, eps=0)
    tx = acr_optax.soap(1.0, eps=0, precondition_frequency=3, rectifier=rectifier)
    run = jax.jit(lambda gradients: replay(tx, gradients)[0])
    small, large = run(gradients), run(gradients * dtype(2.0**exponent))
    assert (small.shape[1:], small.dtype) == (shape, dtype)
    assert np.any(np.float32(small) != 0)
    np.testing.assert_allclose(np.float32(small), np.float32(large), atol=1e-2, equal_nan=False)


@pytest.mark.parametrize("name", EACH_STAGE)
def test_gradient_through_updates_is_finite(name):
    def size_of_updates(gradients):
        return jnp.sum(replay(build(name), gradients)[0])

    derivative = jax.jit(jax.grad(size_of_updates))
    noise = random_tree(SHAPES, 8)["matrix"]
    assert np.any(derivative(noise) != 0)
    assert np.isfinite([derivative(noise), derivative(0 * noise)]).all()


@pytest.mark.parametrize("name", EACH_STAGE)
def test_apply_if_finite_skips_a_nan(name):
    tx = optax.apply_if_finite(build(name), 1)
    noise = random_tree(SHAPES, 6)["matrix"]
    run, nan = jax.jit(lambda gradients: replay(tx, gradients)), np.float32("nan")
    # The first NaN falls on a call that would refresh the bases and sample the diagonal.
    (updates, state), (expected, unbroken) = (run(np.insert(noise, at, nan, 0)) for at in (4, 6))
    np.testing.assert_array_equal(np.delete(updates, 4, 0), expected[:6])
    chex.assert_trees_all_equal(state.inner_state, unbroken.inner_state)


def through_flax(tree, _folder):
    return flax.serialization.from_bytes(tree, flax.serialization.to_bytes(tree))


def through_orbax(tree, folder):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "saved", tree)
        checkpointer.wait_until_finished()
        return checkpointer.restore(folder / "saved", tree)


@pytest.mark.parametrize("name", [*EACH_STAGE, "bootstrap"])
def test_resumes_bit_for_bit_with_donation_and_one_trace(name, tmp_path):
    bootstrap = acr_optax.rectify_by_acr(confidence=acr_optax.bootstrap_confidence())
    tx = acr_optax.soap(0.05, rectifier=bootstrap) if name == "bootstrap" else build(name)
    chex.clear_trace_counter()

    def loss(params):
        return bowl(params) + jnp.sum(params["vector"]) ** 2

    @functools.partial(jax.jit, donate_argnums=0)
    @chex.assert_max_traces(n=1)
    def step(run):
        params = run["params"]
        updates, state = tx.update(jax.grad(loss)(params), run["state"], params, value_fn=loss)
        return {"params": optax.apply_updates(params, updates), "state": state}

    def train(restore):
        params = jax.tree.map(jnp.array, random_tree(SHAPES))
        run = {"params": params, "state": tx.init(params)}
        for call in range(12):
            run = step(jax.tree.map(jnp.array, restore(run, tmp_path)) if call == 3 else run)
        return run

    unbroken = train(lambda run, _: run)
    chex.assert_trees_all_equal(unbroken, train(through_flax), train(through_orbax))


def state_size(tx, *shapes):
    params = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    total = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(tx.init, params)))
    return total / sum(leaf.size for leaf in params)


@pytest.mark.parametrize("name", TWELVE)
def test_state_size(name):
    expected = (6 if name.startswith("soap") else 2) + (2 if name.endswith("acr") else 0)
    assert state_size(build(name), (256, 256), (256, 256)) == pytest.approx(expected, abs=0.001)


def test_state_size_with_bootstrap():
    rectifier = acr_optax.rectify_by_acr(confidence=acr_optax.bootstrap_confidence(5))
    assert state_size(acr_optax.adam(1, rectifier=rectifier), (10**5,)) == pytest.approx(8, 0.001)


def test_long_axes_and_vectors_stay_unrotated():
    assert state_size(build("soap-none"), (50_000, 64)) == pytest.approx(2, abs=0.01)
    assert state_size(build("soap-none"), (100,)) == pytest.approx(2, abs=0.02)
    assert state_size(build("soap-none", precondition_1d=True), (100,)) == pytest.approx(202, 0.001)
