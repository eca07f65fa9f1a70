"""Optimizer states as the first release wrote them, in mid-run. Never rewrite one.

python -m tests.optimizers.test_stored_states
"""

import functools
from pathlib import Path

import chex
import flax.serialization
import jax
import optax
import pytest

import acr_optax
from tests.optimizers.helpers import (
    PRECONDITIONERS,
    SHORT_PERIODS,
    TWELVE,
    bowl,
    build,
    descend,
    random_tree,
)

STORED = Path(__file__).with_name("stored_states")
NAMES = [*TWELVE, *(f"{alias}-injected" for alias in PRECONDITIONERS), "soap-bootstrap"]
START = random_tree({"matrix": (3, 3), "vector": (3,)})


def optimizer(name):
    alias, kind = name.split("-")
    if kind == "injected":
        static = ("max_precond_dim",) if alias == "soap" else ()
        factory = optax.inject_hyperparams(getattr(acr_optax, alias), static_args=static)
        return factory(optax.linear_schedule(0.05, 0.01, 30), b1=0.9, **SHORT_PERIODS[alias])
    if kind == "bootstrap":
        rectifier = acr_optax.rectify_by_acr(confidence=acr_optax.bootstrap_confidence())
        return acr_optax.soap(0.05, rectifier=rectifier)
    return build(name)


def coupled(params):
    """Not diagonal, so that the Hessian's probes depend on the stored key."""
    return bowl(params) + 0.1 * (params["matrix"] @ params["vector"]).sum() ** 2


run = functools.partial(descend, loss=coupled)


@pytest.mark.parametrize("name", NAMES)
def test_a_stored_state_goes_on_as_in_its_own_release(name):
    tx = optimizer(name)
    template = {"params": START, "state": jax.eval_shape(tx.init, START), "later": START}
    stored = flax.serialization.from_bytes(template, (STORED / f"{name}.msgpack").read_bytes())
    chex.assert_trees_all_equal_shapes_and_dtypes(stored, template)
    params, _ = run(tx, stored["params"], 8, stored["state"])
    chex.assert_trees_all_close(params, stored["later"], rtol=0, atol=1e-5)


if __name__ == "__main__":
    STORED.mkdir(exist_ok=True)
    for name in NAMES:
        if not (path := STORED / f"{name}.msgpack").exists():
            params, state = run(optimizer(name), START, 14)
            later, _ = run(optimizer(name), params, 8, state)
            content = {"params": params, "state": state, "later": later}
            path.write_bytes(flax.serialization.to_bytes(content))
