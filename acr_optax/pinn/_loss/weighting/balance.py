"""Loss balancing: every term gets the same pull on the parameters (Wang et al. 2023)."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from acr_optax.pinn._core import parallel
from acr_optax.pinn._loss.objective import Batch, Batches, Objective
from acr_optax.pinn._loss.weighting.protocol import Step

BALANCES = ("grad_norm", "ntk")
_MOMENTUM = 0.9

Factors = dict[str, jax.Array]


@dataclasses.dataclass(frozen=True)
class Balance:
    """A term's factor tends to the mean of all terms' strengths over its own strength."""

    objective: Objective
    method: str
    every: int

    def init(self) -> Factors:
        return {name: jnp.ones(()) for name in self.objective.conditions}

    def factors(self, state: Factors, batches: Batches) -> Factors:
        return state

    def update(self, state: Factors, step: Step) -> Factors:
        def rebalance() -> Factors:
            if self.method == "ntk":
                strengths = self._mean_kernel_diagonals(step)
            else:
                strengths = {n: optax.tree.norm(step.gradients[n]) / state[n] for n in state}
            mean = jnp.mean(jnp.stack(list(strengths.values())))
            # The floor keeps the factor of a term that is already met from growing without bound.
            goals = {n: jnp.nan_to_num(mean / (strengths[n] + 1e-5 * mean), nan=1) for n in state}
            return {n: _MOMENTUM * state[n] + (1 - _MOMENTUM) * goals[n] for n in state}

        return jax.lax.cond(step.number % self.every == 0, rebalance, lambda: state)

    def _mean_kernel_diagonals(self, step: Step) -> Factors:
        def on_chunk(name: str, chunk: Batch, real: jax.Array) -> tuple[None, jax.Array]:
            def diagonal(row: Batch) -> jax.Array:
                jacobian = jax.jacrev(self.objective.residual, argnums=1)
                slopes = jacobian(name, step.params, row.points, row.extra)
                return row.weights * optax.tree.norm(slopes, squared=True)

            # Each point has a gradient of its own here, so far fewer fit in memory.
            return None, jnp.sum(jax.lax.map(diagonal, chunk, batch_size=64), where=real)

        return {name: total for name, (_, total) in parallel.sweep(on_chunk, step.batches).items()}
