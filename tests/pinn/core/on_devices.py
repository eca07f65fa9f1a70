"""Trains one small run on whatever devices there are: `on_devices.py OUT [ADDRESS PROCESS]`."""

import sys

import jax

if __name__ == "__main__":
    out, *cluster = sys.argv[1:]
    if cluster:
        address, process = cluster
        jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)

import optax

from acr_optax import pinn
from tests.pinn.helpers import heat, train

FINISH = pinn.GaussNewton(steps=10, batch_size=51)


def plain_descent():
    """Unlike Adam, it shows any wrong factor in the gradient, or in the slope of `value_fn`."""

    def update(gradient, state, params, *, value_fn, **unused):
        both = jax.tree.map(lambda a, b: -0.02 * (a + b), gradient, jax.grad(value_fn)(params))
        return both, state

    return optax.GradientTransformationExtraArgs(lambda params: (), update)


def run(out, steps, polish=None):
    options = {"batch_size": 101, "sampling": "adaptive", "seeds": 2, "log_every": 10}
    return train(heat(), optimizer=plain_descent(), steps=steps, polish=polish, out=out, **options)


if __name__ == "__main__":
    if cluster:
        run(out, 20)  # so that every host restores a checkpoint
    run(out, 30, FINISH)
