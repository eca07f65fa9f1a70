"""Loss balancing: every term gets the same pull on the parameters (Wang et al. 2023)."""

import jax
import jax.numpy as jnp
import optax

from acr_optax.pinn._loss.conditions import Batch, Batches
from acr_optax.pinn._loss.objective import Objective, Residual
from acr_optax.pinn._loss.weighting.protocol import Step, Weighting

BALANCES = ("grad_norm", "ntk")
_MOMENTUM = 0.9

Factors = dict[str, jax.Array]


class Balance(Weighting):
    """A term's factor tends to the mean of all terms' strengths over its own strength."""

    def __init__(self, objective: Objective, method: str, every: int) -> None:
        self._names, self._method, self._every = list(objective.conditions), method, every
        self.settings = {"balance": method}

    def init(self) -> Factors:
        return {name: jnp.ones(()) for name in self._names}

    def factors(self, state: Factors, objective: Objective, batches: Batches) -> Factors:
        return state

    def update(self, state: Factors, step: Step) -> Factors:
        def rebalance() -> Factors:
            if self._method == "ntk":
                strengths = _mean_kernel_diagonals(step)
            else:
                strengths = {n: optax.tree.norm(step.gradients[n]) / state[n] for n in state}
            present = sum(step.objective.block.present.get(name, 1) for name in state)
            mean = jnp.sum(jnp.stack(list(strengths.values()))) / present
            # The floor keeps the factor of a term that is already met from growing without bound.
            goals = {n: jnp.nan_to_num(mean / (strengths[n] + 1e-5 * mean), nan=1) for n in state}
            return {n: _MOMENTUM * state[n] + (1 - _MOMENTUM) * goals[n] for n in state}

        return jax.lax.cond(step.number % self._every == 0, rebalance, lambda: state)


def _mean_kernel_diagonals(step: Step) -> Factors:
    def on_chunk(residual: Residual, chunk: Batch, real: jax.Array) -> tuple[None, jax.Array]:
        def diagonal(row: Batch) -> jax.Array:
            slopes = jax.jacrev(residual)(step.params, row.points, row.extra)
            return row.weights * optax.tree.norm(slopes, squared=True)

        # Each point has a gradient of its own here, so far fewer fit in memory.
        return None, jnp.sum(jax.lax.map(diagonal, chunk, batch_size=64), where=real)

    return {
        name: total for name, (_, total) in step.objective.sweep(on_chunk, step.batches).items()
    }
