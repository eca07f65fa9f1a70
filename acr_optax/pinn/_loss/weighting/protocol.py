"""What the trainer asks of a rule for loss weights."""

from typing import Any, NamedTuple, Protocol

import jax

from acr_optax.pinn._loss.objective import Batches
from acr_optax.pinn._model.network import Params


class Step(NamedTuple):
    """What one training step saw, before its update.

    Attributes:
        number: Steps before this one. The same for all members of an ensemble.
        batches: Weighted by the terms' own weights, and by no rule.
        squares: Each point's squared residual.
        gradients: The gradient of each term's loss, with every rule's factors.
    """

    number: jax.Array
    key: jax.Array
    params: Params
    optimizer_state: Any
    batches: Batches
    squares: dict[str, jax.Array]
    gradients: dict[str, Params]


class Weighting(Protocol):
    def init(self) -> Any: ...

    def factors(self, state: Any, batches: Batches) -> dict[str, jax.Array]:
        """For the terms that the rule weights: one factor, or one for each point."""
        ...

    def update(self, state: Any, step: Step) -> Any: ...
