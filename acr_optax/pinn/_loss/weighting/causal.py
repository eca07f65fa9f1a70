"""Causal weights: later times count only once earlier ones are solved (Wang et al. 2023)."""

import dataclasses

import jax
import jax.numpy as jnp

from acr_optax.pinn._loss.objective import Batch, Batches, Objective
from acr_optax.pinn._loss.weighting.protocol import Step
from acr_optax.pinn._model.derivatives import TIME

_BLOCKS = 32


@dataclasses.dataclass(frozen=True)
class Causal:
    """Block `i` of time has the factor `exp(-tolerance * sum of the earlier blocks' losses)`.

    The state holds the blocks' losses on the step before, which saves a pass through the network.
    """

    objective: Objective
    tolerance: float

    def init(self) -> jax.Array:
        return jnp.zeros(_BLOCKS)

    def factors(self, state: jax.Array, batches: Batches) -> dict[str, jax.Array]:
        by_block = jnp.exp(-self.tolerance * (jnp.cumsum(state) - state))
        return {name: by_block[self._blocks(batches[name])] for name in self._equations()}

    def update(self, state: jax.Array, step: Step) -> jax.Array:
        total = jnp.zeros_like(state)
        for name in self._equations():
            batch = step.batches[name]
            total = total.at[self._blocks(batch)].add(batch.weights * step.squares[name])
        return _BLOCKS * total

    def _equations(self) -> list[str]:
        return [name for name, term in self.objective.conditions.items() if term.interior]

    def _blocks(self, batch: Batch) -> jax.Array:
        layout = self.objective.network.layout
        start, stop = layout.bounds[TIME]
        times = batch.points[:, layout.coordinates.index(TIME)]
        return jnp.clip(((times - start) / (stop - start) * _BLOCKS).astype(int), 0, _BLOCKS - 1)
