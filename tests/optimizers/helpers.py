"""The twelve optimizers, and loops to run them in."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax

import acr_optax

PRECONDITIONERS = ("soap", "adam", "sophia", "adahessian")
RECTIFIERS = {
    "acr": acr_optax.rectify_by_acr,
    "radam": acr_optax.rectify_by_radam,
    "none": acr_optax.unrectified,
}
TWELVE = [f"{p}-{r}" for p, r in itertools.product(PRECONDITIONERS, RECTIFIERS)]
# Every stage at least once, for the checks that do not depend on how stages are paired.
EACH_STAGE = ["soap-acr", "adam-none", "sophia-radam", "adahessian-acr"]

SHORT_PERIODS = {
    "soap": {"precondition_frequency": 3},
    "adam": {},
    "sophia": {"update_interval": 2},
    "adahessian": {"update_interval": 2},
}


def build(name, learning_rate=0.05, **settings):
    preconditioner, rectifier = name.split("-")
    settings = {"b1": 0.9, **SHORT_PERIODS[preconditioner], **settings}
    alias = getattr(acr_optax, preconditioner)
    return alias(learning_rate, rectifier=RECTIFIERS[rectifier](), **settings)


def random_tree(shapes, *leading, seed=0, dtype=np.float32):
    rng = np.random.default_rng(seed)
    return {
        name: np.asarray(rng.standard_normal((*leading, *shape))).astype(dtype)
        for name, shape in shapes.items()
    }


def bowl(params):
    """Convex, with a diagonal Hessian and its minimum at zero."""
    leaves = [jnp.asarray(leaf, jnp.float32) for leaf in jax.tree.leaves(params)]
    return sum((jnp.sum(leaf**2 + 0.1 * leaf**4) for leaf in leaves), jnp.float32(0))


def layer(params, sample):
    """A residual that is linear in a dense layer's parameters."""
    inputs, outputs, target = sample
    return inputs @ params["w"] @ outputs + params["b"] @ outputs - target


def descend(tx, params, steps, state=None, loss=bowl):
    """The parameters and the state after `steps` steps inside `lax.scan`."""

    def step(carry, _):
        params, state = carry
        updates, state = tx.update(jax.grad(loss)(params), state, params, value_fn=loss, unused=1)
        return (optax.apply_updates(params, updates), state), None

    def run(params, state):
        start = params, tx.init(params) if state is None else state
        return jax.lax.scan(step, start, length=steps)[0]

    return jax.jit(run)(params, state)


def replay(tx, gradients, diagonals=None):
    """The updates for a given sequence of gradients, and the last state."""
    params = jax.tree.map(lambda leaf: np.zeros(leaf.shape[1:], leaf.dtype), gradients)

    def step(state, inputs):
        updates, state = tx.update(inputs[0], state, params, hessian_diagonal=inputs[1])
        return state, updates

    diagonals = jax.tree.map(jnp.abs, gradients) if diagonals is None else diagonals
    run = jax.jit(lambda *sequences: jax.lax.scan(step, tx.init(params), sequences))
    state, updates = run(gradients, diagonals)
    return updates, state
