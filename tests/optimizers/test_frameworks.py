"""Real training loops in Flax linen, Flax NNX and Equinox."""

import equinox as eqx
import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax.training.train_state import TrainState

import acr_optax
from tests.optimizers.helpers import build

LEARNING_RATES = {"soap-acr": 0.03, "adam-radam": 0.05, "sophia-acr": 0.03, "adahessian-acr": 0.2}
STEPS = 150

IMAGES = np.random.default_rng(0).standard_normal((32, 4, 4, 1), np.float32)
LABELS = (IMAGES.mean(axis=(1, 2, 3)) > 0).astype(np.int32)
ROWS = IMAGES[..., 0]


def cross_entropy(logits):
    return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS).mean()


class ConvNet(nn.Module):
    @nn.compact
    def __call__(self, images):
        return nn.Dense(2)(nn.tanh(nn.Conv(2, (2, 2))(images)).mean(axis=(1, 2)))


@pytest.mark.parametrize("name", LEARNING_RATES)
def test_linen_convolution(name):
    model = ConvNet()
    params = jax.jit(model.init)(jax.random.key(0), IMAGES)
    tx = build(name, LEARNING_RATES[name])
    state = jax.jit(lambda: TrainState.create(apply_fn=model.apply, params=params, tx=tx))()

    def loss(params):
        return cross_entropy(model.apply(params, IMAGES))

    @jax.jit
    def step(state):
        value, grads = jax.value_and_grad(loss)(state.params)
        return acr_optax.apply_gradients(state, grads, value_fn=loss), value

    values = []
    for _ in range(STEPS):
        state, value = step(state)
        values.append(value)
    assert state.step == STEPS
    assert values[-1] < 0.5 * values[0]


@pytest.mark.parametrize("name", ["soap-acr", "sophia-acr"])
def test_nnx_attention(name):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # it can lag behind JAX

    class AttentionNet(nnx.Module):
        def __init__(self, rngs):
            self.attend = nnx.MultiHeadAttention(1, 4, decode=False, use_bias=False, rngs=rngs)
            self.head = nnx.Linear(4, 2, rngs=rngs)

        def __call__(self, rows):
            return self.head((rows + self.attend(rows)).mean(axis=1))

    model = AttentionNet(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, build(name, LEARNING_RATES[name]), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer):
        graph, params = nnx.split(model)

        def loss(params):
            return cross_entropy(nnx.merge(graph, params)(ROWS))

        value, grads = jax.value_and_grad(loss)(params)
        optimizer.update(model, grads, value_fn=loss)
        return value

    values = [step(model, optimizer) for _ in range(STEPS)]
    assert values[-1] < 0.5 * values[0]
    confidence = acr_optax.diagnostics(optimizer.opt_state).confidence["head"]["kernel"][...]
    assert confidence.shape == (4, 2)
    assert 0 < confidence.min() < confidence.max() <= 1


@pytest.mark.parametrize("name", ["soap-acr", "adahessian-acr"])
def test_equinox_mlp(name):
    model = eqx.nn.MLP(4, 2, 4, 1, jax.nn.tanh, key=jax.random.key(0))
    params, static = eqx.partition(model, eqx.is_inexact_array)
    tx = build(name, LEARNING_RATES[name])

    def loss(params):
        return cross_entropy(jax.vmap(eqx.combine(params, static))(ROWS.mean(axis=1)))

    @eqx.filter_jit
    def step(params, state):
        value, grads = jax.value_and_grad(loss)(params)
        updates, state = tx.update(grads, state, params, value_fn=loss)
        return eqx.apply_updates(params, updates), state, value

    state, values = jax.jit(tx.init)(params), []
    for _ in range(STEPS):
        with jax.numpy_rank_promotion("allow"):
            params, state, value = step(params, state)
        values.append(value)
    assert values[-1] < 0.5 * values[0]
