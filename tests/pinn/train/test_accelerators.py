"""The training loop as it is lowered for devices that the tests cannot run on."""

import re

import jax
import numpy as np
import optax
import pytest
from jax.sharding import AbstractMesh

import acr_optax
from acr_optax.pinn._core import parallel
from acr_optax.pinn._core.alike import Packed
from acr_optax.pinn._train.options import Options
from acr_optax.pinn._train.plan import Plan
from tests.optimizers.test_accelerators import depths, operations
from tests.pinn.helpers import TINY, heat


@pytest.mark.parametrize(
    ("optimizer", "options", "branches"),
    [
        (optax.adam(1e-3), {"march": 2, "causal": 1.0}, 0),
        (acr_optax.soap(1e-3), {"seeds": 2}, 1),
        (acr_optax.natural_soap(total_steps=7), {}, 1),
    ],
    ids=["Adam in blocks", "an ensemble with SOAP", "natural SOAP"],
)
def test_a_step_branches_for_the_refresh_alone(optimizer, options, branches, monkeypatch):
    plan = Plan(heat(), TINY, optimizer, Options(steps=7, batch_size=32, **options))
    stage = plan.phases[0].stage
    state = Packed.of(plan.state_shapes[stage], 1)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # only "cpu" is told apart
    loop = stage.loop(7)
    for platform in "cuda", "tpu":
        found = operations(loop, platform, state, plan.block(0, []), np.int32(0), np.int32(7))
        assert found.count(("while", 0)) == 1  # over the steps, with a fixed count
        assert found.count(("case", 0)) == branches
        assert depths(found, "syevd|eigh") <= {2}  # in the first refresh
        assert not depths(found, "callback|optimization_barrier")


def test_devices_exchange_one_gradient_a_step(monkeypatch):
    plan = Plan(heat(), TINY, optax.adam(1e-3), Options(steps=1, batch_size=32))
    objective, key = plan.objective, jax.random.key(0)
    monkeypatch.setattr(jax, "device_count", lambda: 4)
    monkeypatch.setattr(parallel, "_mesh", lambda: AbstractMesh((4,), ("points",)))
    step = jax.make_jaxpr(
        lambda: objective.gradient(objective.network.init(key), objective.draw(key))
    )()
    (size,) = re.findall(r"f32\[(\d+)\] = psum", str(step))
    residuals, parameters = objective.jacobian_shape()
    assert int(size) == parameters + residuals + len(objective.conditions)
