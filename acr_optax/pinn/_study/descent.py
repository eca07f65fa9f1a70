"""The descent of a study, whose runs share a compiled program wherever they can.

A small run may compile for longer than it trains. So its learning rates and its burst are data
here, and not constants of the program. Its state is that of any other descent.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from acr_optax.pinn._config.config import Config
from acr_optax.pinn._core import precision
from acr_optax.pinn._loss.conditions import Block
from acr_optax.pinn._loss.objective import Objective
from acr_optax.pinn._methods.descent import Descent
from acr_optax.pinn._methods.stage import State

_SCHEDULE = "the rates and bursts of the descent"  # its key among a block's supplies


class Burst(NamedTuple):
    """The gradient of the step after this `share` of the steps is `factor` times too large."""

    factor: float = 1.0
    share: float = 0.0


class SharedDescent(Descent):
    def __init__(self, plain: Descent, config: Config, burst: Burst) -> None:
        super().__init__(
            plain.objective, plain.rules, config.sampling, plain.steps, plain.optimizer
        )
        self._burst = burst
        self._span = min(config.log_every, self.steps)  # no call crosses a multiple of it
        self._settings = config.optimizer

    def advance(self, state: State, block: Block, done: int, until: int) -> State:
        block = block._replace(supplies=block.supplies | {_SCHEDULE: self._schedule(done)})
        return super().advance(state, block, done, until)

    def optimizer_at(
        self, objective: Objective, number: jax.Array
    ) -> optax.GradientTransformationExtraArgs:
        rate, factor = objective.block.supplies[_SCHEDULE][number % self._span]
        optimizer = optax.with_extra_args_support(self._settings.build(self.steps, lambda _: rate))

        def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
            return optimizer.update(optax.tree.scale(factor, updates), state, params, **extra)

        return optax.GradientTransformationExtraArgs(optimizer.init, update)

    def _schedule(self, done: int) -> np.ndarray:
        """The rate and the gradient's factor, for each step of the span that `done` lies in."""
        numbers = done - done % self._span + np.arange(self._span)
        with precision.using(self.dtype):
            rates = np.asarray(self._settings.rate(self.steps)(numbers))
        is_burst = numbers == int(self._burst.share * self.steps)
        return np.stack([rates, np.where(is_burst, self._burst.factor, 1)], axis=1)
