"""Each optimizer against an independent computation, in float64."""

import json
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import acr_optax
from acr_optax._decompositions import orthonormalize_on_cpu
from tests.optimizers import reference
from tests.optimizers.helpers import TWELVE, build, random_tree, replay

pytestmark = pytest.mark.usefixtures("x64", "strict")

SHAPES = {"a": (3, 3), "b": (4,), "c": (3, 3), "d": (3, 3, 3)}
COMMON = {"b1": 0.9, "b2": 0.97, "eps": 1e-7}
SETTINGS = {
    "soap": {**COMMON, "precondition_frequency": 3},
    "adam": COMMON,
    "sophia": {**COMMON, "gamma": 0.7, "clip_threshold": 0.8, "update_interval": 2},
    "adahessian": {**COMMON, "hessian_power": 0.75, "update_interval": 2},
}
GRADIENTS = random_tree(SHAPES, 30, dtype=np.float64)
DIAGONALS = random_tree(SHAPES, 30, seed=1, dtype=np.float64)


@pytest.mark.parametrize("name", TWELVE)
def test_follows_numpy(name):
    preconditioner, rectifier = name.split("-")
    settings = SETTINGS[preconditioner]
    updates, _ = replay(build(name, 1.0, **settings), GRADIENTS, DIAGONALS)
    for leaf in SHAPES:
        steps = getattr(reference, preconditioner)(GRADIENTS[leaf], DIAGONALS[leaf], **settings)
        expected = list(getattr(reference, rectifier)(steps, settings["b2"]))
        np.testing.assert_allclose(-updates[leaf], expected, rtol=0, atol=1e-9)


def test_nesterov_follows_numpy():
    settings = {**SETTINGS["soap"], "nesterov": True}
    updates, _ = replay(build("soap-acr", 1.0, **settings), GRADIENTS["a"])
    expected = reference.acr(reference.soap(GRADIENTS["a"], None, **settings), settings["b2"])
    np.testing.assert_allclose(-updates, list(expected), rtol=0, atol=1e-9)


@pytest.mark.parametrize("case", ["matrix_4x4", "one_sided_4x9", "tensor_3x4x5", "vector_6"])
def test_soap_follows_its_authors(case):
    run = json.loads((Path(__file__).parent / "soap_trajectories" / f"{case}.json").read_text())
    tx = acr_optax.soap(**run["settings"], rectifier=acr_optax.unrectified())
    updates, _ = replay(tx, np.array(run["gradients"]))
    params = np.array(run["initial"]) + np.cumsum(np.asarray(updates), axis=0)
    np.testing.assert_allclose(params, run["params"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("size", [7, 100, 260])
def test_orthonormalize_is_qr(size):
    full = np.random.default_rng(0).standard_normal((size, size))
    graded = full * np.logspace(0, -30, size)[:, None]
    orthonormalize = jax.jit(orthonormalize_on_cpu)
    for matrix in full, graded, np.outer(full[0], full[1]), 0 * full:
        rows = np.asarray(orthonormalize(matrix))
        np.testing.assert_allclose(rows @ rows.T, np.eye(size), atol=1e-13)
        above_diagonal = np.abs(np.triu(matrix @ rows.T, 1))
        assert np.all(above_diagonal <= 1e-13 * np.linalg.norm(matrix, axis=1, keepdims=True))


@pytest.mark.parametrize(
    ("rectifier", "theirs"),
    [
        (acr_optax.unrectified(), optax.adam),
        (acr_optax.rectify_by_radam(threshold=5), optax.radam),
    ],
)
def test_adam_equals_optax(rectifier, theirs):
    ours, _ = replay(acr_optax.adam(0.1, **COMMON, rectifier=rectifier), GRADIENTS)
    with jax.numpy_dtype_promotion("standard"):
        expected, _ = replay(theirs(0.1, **COMMON), GRADIENTS)
    chex.assert_trees_all_close(ours, expected, rtol=1e-9)


def test_weight_decay_equals_adamw():
    params = {"decayed": jnp.ones(2), "kept": jnp.ones(2)}
    mask = {"decayed": True, "kept": False}
    ours = build("adam-none", 0.1, weight_decay=0.3, weight_decay_mask=mask)
    theirs = optax.adamw(0.1, weight_decay=0.3, mask=mask)
    with jax.numpy_dtype_promotion("standard"):
        got, expected = (tx.update(params, tx.init(params), params)[0] for tx in (ours, theirs))
    chex.assert_trees_all_close(got, expected)


@pytest.mark.parametrize(
    "settings",
    [{}, {"b_s": 1}, {"rho_safe": 1e6}, {"gain": 0}, {"fallback": "skip"}, {"tau": 2.0}],
    ids=str,
)
def test_ablations_and_diagnostics_follow_numpy(settings):
    tx = acr_optax.adam(1.0, **COMMON, rectifier=acr_optax.rectify_by_acr(**settings))
    updates, state = replay(optax.apply_if_finite(tx, 1), GRADIENTS)
    report = jax.jit(acr_optax.diagnostics)(state)
    for leaf in SHAPES:
        log, steps = [], reference.adam(GRADIENTS[leaf], None, **COMMON)
        expected = list(reference.acr(steps, COMMON["b2"], log=log, **settings))
        np.testing.assert_allclose(-updates[leaf], expected, rtol=1e-9, equal_nan=False)
        np.testing.assert_allclose([field[leaf] for field in report], log[-1], rtol=1e-9)


def test_bootstrap_follows_numpy():
    rectifier = acr_optax.rectify_by_acr(confidence=acr_optax.bootstrap_confidence(4, seed=3))
    tx = acr_optax.sophia(1.0, b2=0.9, update_interval=2, rectifier=rectifier)
    update = jax.jit(tx.update)
    state, replicas, counts = tx.init(np.zeros(3)), np.zeros((4, 3)), np.zeros(4)
    for call, diagonal in enumerate(np.random.default_rng(0).normal(1, 1, (200, 3))):
        _, state = update(diagonal, state, hessian_diagonal=diagonal)
        taken = np.asarray(state[1].estimator.counts) > counts
        assert call % 2 == 0 or not taken.any()
        replicas[taken] = 0.9 * replicas[taken] + 0.1 * diagonal
        counts += taken
        corrected = replicas / (1 - 0.9 ** np.maximum(counts, 1))[:, None]
        expected = corrected.std(axis=0) / (np.abs(corrected.mean(axis=0)) + 1e-8)
        variation = acr_optax.diagnostics(state).coefficient_of_variation
        np.testing.assert_allclose(variation, expected, rtol=1e-9, atol=1e-12)
    assert len(set(counts)) > 1
    assert 0.4 < counts.mean() / 100 < 0.6


@pytest.mark.parametrize("b2", [0.7, 0.999, 0.9999])
@pytest.mark.parametrize("rectifier", ["radam", "acr"])
def test_float32_factor_agrees_with_float64(rectifier, b2):
    ones = np.ones((10, 1))
    updates, _ = replay(build(f"adam-{rectifier}", 1.0, b2=b2), ones.astype(np.float32))
    steps = reference.adam(ones, None, b1=0.9, b2=b2, eps=1e-8)
    np.testing.assert_allclose(-updates, list(getattr(reference, rectifier)(steps, b2)), rtol=1e-4)


def test_probes_estimate_the_diagonal():
    root = np.random.default_rng(0).standard_normal((4, 4))
    hessian = root @ root.T

    def loss(params):
        x = jnp.concat([params["a"], params["b"]])
        return x @ hessian @ x / 2

    def estimate(seed):
        params = {"a": jnp.ones(2), "b": jnp.ones(2)}
        tx = acr_optax.sophia(1.0, num_probes=4000, seed=seed)
        _, state = tx.update(params, tx.init(params), params, value_fn=loss)
        return jnp.concat(jax.tree.leaves(state[0].nu))

    first, second = np.asarray(jax.jit(jax.vmap(estimate))(jnp.arange(2)))
    standard_error = np.sqrt((np.sum(hessian**2, axis=1) - np.diag(hessian) ** 2) / 4000)
    assert np.all(np.abs(first - np.diag(hessian)) < 4 * standard_error)
    assert np.all(first != second)


def test_adahessian_stays_put_without_curvature():
    updates, _ = replay(build("adahessian-none"), np.ones((3, 2)), np.array([[0.0, 1.0]] * 3))
    np.testing.assert_allclose(updates, [[0, -0.05]] * 3)
