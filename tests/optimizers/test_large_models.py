"""Block-diagonal factors, and the warning that leads to them."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import acr_optax
from tests.optimizers import reference
from tests.optimizers.helpers import build, random_tree, replay

EMBEDDING = {"embedding": jax.ShapeDtypeStruct((8192, 64), jnp.float32)}


@pytest.mark.usefixtures("x64", "strict")
def test_blocks_follow_numpy():
    shapes = {"with rests": (8, 7), "twin": (8, 7), "a middle axis": (2, 6, 3)}
    gradients = random_tree(shapes, 12, dtype=np.float64)
    settings = {"b1": 0.9, "b2": 0.97, "eps": 1e-7, "precondition_frequency": 3, "block_size": 3}
    updates, _ = replay(build("soap-acr", 1.0, **settings), gradients)
    for leaf in shapes:
        expected = reference.acr(reference.soap(gradients[leaf], None, **settings), settings["b2"])
        np.testing.assert_allclose(-updates[leaf], list(expected), rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("length", "settings", "squares"),
    [
        (8192, {"block_size": 128}, 64 * 128**2 + 64**2),
        (50_257, {"block_size": 128}, 392 * 128**2 + 81**2 + 64**2),
        (128, {"block_size": 128}, 128**2 + 64**2),
        (8192, {"block_size": 128, "max_precond_dim": 100}, 64**2),
        (8192, {"block_size": 1}, 0),
    ],
)
def test_size_of_the_factors(length, settings, squares):
    params = jax.ShapeDtypeStruct((length, 64), jnp.float32)
    state = jax.eval_shape(acr_optax.precondition_by_soap(**settings).init, params)
    assert sum(factor.size for factor in jax.tree.leaves(state.factors)) == squares


def test_factors_that_dwarf_the_model_get_a_warning():
    with pytest.warns(UserWarning, match=r"537 MB .*\['embedding'\] .* 256 times .*block_size="):
        jax.eval_shape(acr_optax.soap(1e-3).init, EMBEDDING)


def test_factors_in_proportion_get_none():
    """Warnings are errors in these tests."""
    rest = [jax.ShapeDtypeStruct((1024, 1024), jnp.float32)] * 16
    state = jax.eval_shape(acr_optax.precondition_by_soap().init, [EMBEDDING, rest])
    assert state.factors[0][0].shape == (1, 8192, 8192)


@pytest.mark.parametrize("block_size", [0, -4, 2.5, "128"])
def test_a_bad_block_size_is_refused(block_size):
    with pytest.raises(ValueError, match="block_size must be an integer"):
        acr_optax.soap(1e-3, block_size=block_size)


def test_an_injected_block_size_has_to_be_static():
    tx = optax.inject_hyperparams(acr_optax.soap, "max_precond_dim")(1e-3, block_size=128)
    with pytest.raises(ValueError, match=r"static_args=\('block_size',\)"):
        jax.eval_shape(tx.init, EMBEDDING)
