"""Loss balancing: each component of each term gets the same pull (Wang et al. 2023)."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax

from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._loss.objective import Objective, Residual, on_all
from acr_optax.pinn._loss.weighting.protocol import Step, Weighting, by_component
from acr_optax.pinn._model.layout import Params

BALANCES = ("grad_norm", "ntk")
_MOMENTUM = 0.9  # since one batch gives noisy norms

Factors = dict[str, jax.Array]


class Balance(Weighting):
    """A component's factor tends to the mean of all components' strengths over its own."""

    def __init__(self, objective: Objective, method: str, every: int) -> None:
        self._terms = objective.conditions
        self._strengths = _mean_kernel_diagonals if method == "ntk" else _gradient_norms
        self._every = every
        self.settings = {"balance": method}

    def init(self, params: Params) -> Factors:
        return {name: jnp.ones(term.usage.components) for name, term in self._terms.items()}

    def adjusted(self, state: Factors, objective: Objective) -> Objective:
        return dataclasses.replace(objective, balance=state)

    def update(self, state: Factors, step: Step) -> Factors:
        def rebalance() -> Factors:
            strengths = self._strengths(step)
            present = sum(step.objective.block.present.get(n, 1) * len(state[n]) for n in state)
            mean = jnp.sum(jnp.concatenate(list(strengths.values()))) / present
            # The floor keeps the factor of a term that is already met from growing without bound.
            goals = {n: jnp.nan_to_num(mean / (strengths[n] + 1e-5 * mean), nan=1) for n in state}
            return {n: _MOMENTUM * state[n] + (1 - _MOMENTUM) * goals[n] for n in state}

        return jax.lax.cond(step.number % self._every == 0, rebalance, lambda: state)

    def columns(self, state: Factors) -> dict[str, np.ndarray]:
        columns = {}
        for name, term in self._terms.items():
            columns |= by_component(f"weight/{name}", term.weight * np.asarray(state[name]))
        return columns


def _gradient_norms(step: Step) -> Factors:
    def on_chunk(residual: Residual, chunk: Batch, real: jax.Array) -> tuple[None, Params]:
        def losses(params: Params) -> jax.Array:
            return jnp.where(real, chunk.weights, 0) @ on_all(residual, params, chunk) ** 2

        return None, jax.jacrev(losses)(step.params)

    _, gradients = step.objective.sweep(on_chunk, step.weighted)
    return {name: jax.vmap(optax.tree.norm)(gradients[name]) for name in gradients}


def _mean_kernel_diagonals(step: Step) -> Factors:
    def on_chunk(residual: Residual, chunk: Batch, real: jax.Array) -> tuple[None, jax.Array]:
        def diagonal(row: Batch) -> jax.Array:
            slopes = jax.jacrev(residual)(step.params, row.points, row.extra)
            return row.weights * jax.vmap(optax.tree.norm)(slopes) ** 2

        # Each point has a gradient of its own here, so far fewer fit in memory.
        diagonals = jax.lax.map(diagonal, chunk, batch_size=64)
        return None, jnp.sum(diagonals, axis=0, where=real[:, None])

    return step.objective.sweep(on_chunk, step.batches)[1]
