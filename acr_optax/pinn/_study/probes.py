"""What a study can record beside the usual metrics. Each probe looks at one member's state."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import acr_optax
from acr_optax.pinn._loss.objective import Objective, total
from acr_optax.pinn._methods.stage import State
from acr_optax.pinn._results import scoring

PERCENTILES = (10, 50, 90)
LOG_GRADIENT_EDGES = np.arange(-8, 3.1, 0.25)

Probe = Callable[[Objective, State], dict[str, jax.Array]]


def confidence(objective: Objective, state: State) -> dict[str, jax.Array]:
    """Percentiles of ACR's diagnostics over all elements."""
    report = acr_optax.diagnostics(state.method.optimizer)
    return {
        f"{name}/{percent}": jnp.percentile(ravel_pytree(tree)[0], percent)
        for name, tree in report._asdict().items()
        for percent in PERCENTILES
    }


def gradients(objective: Objective, state: State) -> dict[str, jax.Array]:
    """The share of the gradient's elements in each bin of `log10 |g|`."""
    batches = objective.weighted(objective.draw(jax.random.key(0)))

    def loss(params: jax.Array) -> jax.Array:
        return total(batches, objective.squares(unravel(params), batches))

    params, unravel = ravel_pytree(state.params)
    sizes = jnp.clip(jnp.log10(abs(jax.grad(loss)(params))), *LOG_GRADIENT_EDGES[[0, -1]])
    shares = jnp.histogram(sizes, LOG_GRADIENT_EDGES)[0] / len(params)
    return {f"gradients/{edge:g}": shares[i] for i, edge in enumerate(LOG_GRADIENT_EDGES[:-1])}


def fresh_loss(objective: Objective, state: State) -> dict[str, jax.Array]:
    """The loss on points that training does not see."""
    squares = scoring.FreshPoints(objective).traced(state.params, objective.block)
    return {"fresh_loss": scoring.loss_of(objective, squares)}


PROBES: dict[str, Probe] = {probe.__name__: probe for probe in (confidence, gradients, fresh_loss)}
