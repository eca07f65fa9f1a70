"""Causal weights: later times count only once earlier ones are solved (Wang et al. 2023)."""

import jax
import jax.numpy as jnp

from acr_optax.pinn._core import checks
from acr_optax.pinn._loss.conditions import Batch, Batches
from acr_optax.pinn._loss.objective import Objective
from acr_optax.pinn._loss.weighting.protocol import Step, Weighting
from acr_optax.pinn._model.derivatives import TIME

_BLOCKS = 32


class Causal(Weighting):
    """Block `i` of time has the factor `exp(-tolerance * sum of the earlier blocks' losses)`.

    The state holds the blocks' losses on the step before, which saves a pass through the network.
    """

    lasts = False  # a finish wants all times alike

    def __init__(self, objective: Objective, tolerance: float) -> None:
        if TIME not in objective.network.layout.bounds:
            raise ValueError(f"causal weights need a coordinate named {TIME}")
        self._equations = [name for name, term in objective.conditions.items() if term.interior]
        if not self._equations:
            checks.warn(
                "causal does nothing here: it weighs terms that fill the domain, not Points"
            )
        self._tolerance, self.settings = tolerance, {"causal": True}

    def init(self) -> jax.Array:
        return jnp.zeros(_BLOCKS)

    def factors(
        self, state: jax.Array, objective: Objective, batches: Batches
    ) -> dict[str, jax.Array]:
        by_block = jnp.exp(-self._tolerance * (jnp.cumsum(state) - state))
        return {name: by_block[_blocks(objective, batches[name])] for name in self._equations}

    def update(self, state: jax.Array, step: Step) -> jax.Array:
        total = jnp.zeros_like(state)
        for name in self._equations:
            batch = step.batches[name]
            total = total.at[_blocks(step.objective, batch)].add(batch.weights * step.squares[name])
        return _BLOCKS * total


def _blocks(objective: Objective, batch: Batch) -> jax.Array:
    layout = objective.network.layout
    (start, stop), times = layout.window(objective.block.frame), batch.points[:, layout.time_axis]
    return jnp.clip(((times - start) / (stop - start) * _BLOCKS).astype(int), 0, _BLOCKS - 1)
