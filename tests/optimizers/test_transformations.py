"""The optimizers inside Optax's wrappers, `vmap`, a mesh and `jax.export`."""

import os
import subprocess
import sys
from pathlib import Path

import chex
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import acr_optax
from tests.helpers import HIGHEST, enable_x64, precisions_of_products, primitives
from tests.optimizers.helpers import (
    EACH_STAGE,
    bowl,
    build,
    descend,
    random_tree,
    replay,
)

SHAPES = {"matrix": (3, 3), "vector": (2,)}
GRADIENTS = random_tree(SHAPES, 12)


@pytest.mark.parametrize("name", EACH_STAGE)
def test_wrappers_leave_the_optimizer_as_it_is(name):
    tx = build(name)
    expected, _ = replay(tx, GRADIENTS["matrix"])
    masked = optax.masked(tx, {"matrix": True, "vector": False}, mask_compatible_extra_args=True)
    partition = optax.partition(
        {"ours": masked, "frozen": optax.set_to_zero()},
        {"matrix": "ours", "vector": "frozen"},
        mask_compatible_extra_args=True,
    )
    wrapped = optax.MultiSteps(optax.chain(optax.clip_by_global_norm(1e3), partition), 2)
    updates, _ = replay(wrapped, jax.tree.map(lambda leaf: np.repeat(leaf, 2, axis=0), GRADIENTS))
    np.testing.assert_allclose(updates["matrix"][1::2], expected, atol=1e-4)


@pytest.mark.parametrize("alias", ["soap", "adam", "sophia", "adahessian"])
def test_inject_hyperparams_and_schedules(alias):
    make = getattr(acr_optax, alias)
    static = ("max_precond_dim",) if alias == "soap" else ()
    schedule = optax.cosine_decay_schedule(0.05, 20)
    injected, _ = replay(optax.inject_hyperparams(make, static)(schedule), GRADIENTS["matrix"])
    np.testing.assert_allclose(injected, replay(make(schedule), GRADIENTS["matrix"])[0], atol=1e-4)


@pytest.mark.parametrize("alias", ["soap", "adam", "sophia", "adahessian"])
def test_an_injected_decay_that_rounds_to_1_still_trains(alias):
    make, start = getattr(acr_optax, alias), jnp.array([1.0, -2.0, 0.5], jnp.bfloat16)
    static = ("max_precond_dim",) if alias == "soap" else ()
    settings = {"learning_rate": 2**-5, "b1": 0.875, "b2": 0.999}
    injected, state = descend(optax.inject_hyperparams(make, static)(**settings), start, 30)
    plain, _ = descend(make(**settings), start, 30)
    assert state.hyperparams["b2"] == 1
    assert bowl(injected) < 0.9 * bowl(start)
    np.testing.assert_allclose(np.float32(injected), np.float32(plain), atol=0.03)


def test_an_injected_decay_needs_params_unless_it_is_zero():
    gradient, make = jnp.array([2.0, -3.0]), optax.inject_hyperparams(acr_optax.adam)
    tx = make(0.5)
    for update in tx.update, jax.jit(tx.update):
        np.testing.assert_allclose(update(gradient, tx.init(gradient))[0], [-0.5, 0.5], rtol=1e-6)
    tx = make(0.5, weight_decay=0.1)
    with pytest.raises(ValueError, match="params"):
        tx.update(gradient, tx.init(gradient))
    assert np.isnan(jax.jit(tx.update)(gradient, tx.init(gradient))[0]).all()


@pytest.mark.parametrize("alias", ["sophia", "adahessian"])
def test_keywords_reach_the_loss(alias):
    def loss(params, batch, *, factor=1.0):
        return factor * jnp.sum(batch * params**2)

    params, batch = jnp.array([1e-3, -2e-3]), jnp.array([3.0, 5.0])
    tx = getattr(acr_optax, alias)(1.0)
    arguments = jax.grad(loss)(params, batch, factor=4.0), tx.init(params), params
    found, _ = tx.update(*arguments, value_fn=loss, batch=batch, factor=4.0, value=0.0)
    np.testing.assert_allclose(found, tx.update(*arguments, hessian_diagonal=8 * batch)[0], 1e-6)


def test_complex_parameters_train_as_the_error_advises():
    params = jnp.array([[1 + 2j, 3j], [-1, 2 - 1j]])
    with pytest.raises(TypeError, match=r"optax\.contrib\.split_real_and_imaginary"):
        build("soap-acr").init(params)
    tx = optax.contrib.split_real_and_imaginary(build("soap-acr"))

    def step(carry, _):
        updates, state = tx.update(*carry)  # the bowl's gradient is its point
        return (carry[0] + updates, state), None

    end = jax.lax.scan(step, (params, tx.init(params)), length=300)[0][0]
    assert abs(end).max() < 0.05


def trained_loss(shape, **settings):
    """The loss of a small network after some steps of SOAP, by its start and the rate."""
    start = random_tree({"w": shape[:2], "v": shape[1:]}, dtype=float)
    x, y = random_tree({"x": shape[:1], "y": shape[2:]}, 16, seed=1, dtype=float).values()

    def loss(params):
        return jnp.mean((jnp.tanh(x @ params["w"]) @ params["v"] - y) ** 2)

    def outer(move, rate):
        params = jax.tree.map(lambda leaf: leaf + move * np.cos(7 * leaf), start)
        return loss(descend(build("soap-acr", rate, **settings), params, 12, loss=loss)[0])

    return outer


def test_the_gradient_through_soap_is_that_of_differences(x64):
    both, h = jax.jit(jax.value_and_grad(trained_loss((3, 3, 3)), (0, 1))), 1e-6
    by_start = (both(h, 0.02)[0] - both(-h, 0.02)[0]) / (2 * h)
    by_rate = (both(0.0, 0.02 + h)[0] - both(0.0, 0.02 - h)[0]) / (2 * h)
    np.testing.assert_allclose(both(0.0, 0.02)[1], [by_start, by_rate], rtol=1e-4)


def test_soap_refuses_a_gradient_by_the_start_where_there_is_none(x64):
    outer, h = trained_loss((3, 3, 1)), 1e-6
    with pytest.raises(ValueError, match=r"no derivative .* shape \(3, 1\)"):
        jax.grad(jax.jit(outer))(0.0, 0.02)
    by_rate = jax.jit(jax.value_and_grad(lambda rate: outer(0.0, rate)))
    differences = (by_rate(0.02 + h)[0] - by_rate(0.02 - h)[0]) / (2 * h)
    np.testing.assert_allclose(by_rate(0.02)[1], differences, rtol=1e-4)


@pytest.mark.parametrize("name", EACH_STAGE)
def test_schedule_free(name):
    tx = build(name, b1=0.0)
    if name.startswith(("sophia", "adahessian")):
        # Optax's wrapper passes no keywords on, so the loss is bound beforehand.
        tx = optax.GradientTransformation(
            tx.init, lambda *arguments, update=tx.update: update(*arguments, value_fn=bowl)
        )
    params = random_tree(SHAPES)
    wrapped = optax.with_extra_args_support(optax.contrib.schedule_free(tx, 0.05))
    assert bowl(descend(wrapped, params, 200)[0]) < 0.1 * bowl(params)


@pytest.mark.parametrize("name", EACH_STAGE)
def test_tree_map_params(name):
    tx = build(name)
    state = tx.init(random_tree(SHAPES))
    mapped = optax.tree_map_params(tx, lambda leaf, other: leaf + other[0], state, GRADIENTS)
    chex.assert_trees_all_equal_shapes(mapped, state)


@pytest.mark.parametrize("name", EACH_STAGE)
def test_members_of_a_vmap_equal_their_own_runs(name):
    period = {"soap": "precondition_frequency", "adam": None}.get(
        name.split("-")[0], "update_interval"
    )

    def run(gradients, learning_rate, b2, every):
        tx = build(name, learning_rate, b2=b2, **({period: every} if period else {}))
        return replay(tx, gradients)[0]

    gradients = random_tree(SHAPES, 2, 12)["matrix"]
    members = gradients, np.float32([0.1, 0.3]), np.float32([0.9, 0.99]), np.int32([2, 3])
    alone = list(map(jax.jit(run), *members))
    np.testing.assert_allclose(jax.jit(jax.vmap(run))(*members), alone, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "work"), [("soap-acr", {"qr", "eigh"}), ("sophia-acr", {"random_bits"})]
)
def test_periodic_work_stays_conditional_under_vmap(name, work):
    tx, params = build(name), random_tree(SHAPES, 4)
    update = jax.vmap(lambda params, state: tx.update(params, state, params, value_fn=bowl))
    program = jax.make_jaxpr(update)(params, jax.eval_shape(jax.vmap(tx.init), params))
    bodies = [
        each.params.get("body_jaxpr") or each.params["branches"][1]
        for each in primitives(program)
        if each.primitive.name in ("cond", "while") and not each.params.get("branches_platforms")
    ]
    guarded = {id(each) for body in bodies for each in primitives(body)}
    found = [each for each in primitives(program) if each.primitive.name in work]
    assert {each.primitive.name for each in found} == work
    assert guarded.issuperset(map(id, found))


def test_lapack_never_gets_a_batch():
    """Two batched calls at once can deadlock XLA's thread pool."""
    tx, params = build("soap-none"), random_tree({"a": (100, 8), "b": (100, 8)}, 3)
    state = jax.eval_shape(jax.vmap(tx.init), params)
    lowered = jax.jit(jax.vmap(tx.update)).trace(params, state).lower(lowering_platforms=("cpu",))
    calls = [line for line in lowered.as_text().splitlines() if "@lapack" in line]
    assert calls
    assert all('num_batch_dims = "0"' in call for call in calls)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", EACH_STAGE)
def test_lowers_for_accelerators(name):
    tx, params = build(name), random_tree(SHAPES)
    update = jax.jit(lambda params, state: tx.update(params, state, params, value_fn=bowl))
    for platform in "tpu", "cuda":
        with enable_x64(False):
            exported = jax.export.export(update, platforms=[platform])
            module = exported(params, jax.eval_shape(tx.init, params)).mlir_module()
        assert "callback" not in module
        assert "f64" not in module
        assert "lapack" not in module
    state = jax.eval_shape(tx.init, params)
    assert all(leaf.dtype != jnp.float64 for leaf in jax.tree.leaves(state))


@pytest.mark.parametrize("name", ["soap-acr", "sophia-acr", "adahessian-acr"])
def test_products_ask_for_the_highest_precision(name):
    tx, params = build(name), random_tree({"a": (100, 2, 3)})

    def update(params, state):
        return tx.update(params, state, params, value_fn=lambda p: bowl(p["a"] @ p["a"].mT))

    assert precisions_of_products(update, params, jax.eval_shape(tx.init, params)) == {HIGHEST}


def test_sharded_runs_divide_the_state_and_equal_one_device():
    result = subprocess.run(
        [sys.executable, "-W", "error", "-m", "tests.optimizers.on_eight_devices"],
        env={**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
