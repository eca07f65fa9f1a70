"""The training step of an Optax optimizer."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from acr_optax._natural_soap import NaturalSOAPState
from acr_optax._trees import nodes_of
from acr_optax.pinn._core import alike, memory, precision
from acr_optax.pinn._loss import resampling
from acr_optax.pinn._loss.conditions import Block
from acr_optax.pinn._loss.objective import Objective, by_point, is_finite, losses, total
from acr_optax.pinn._loss.weighting import Step, Weighting
from acr_optax.pinn._methods import optax_states
from acr_optax.pinn._methods.outcome import Outcome
from acr_optax.pinn._methods.stage import Stage, State, first_failure, note_failures
from acr_optax.pinn._model.layout import Params

_RENEW_EVERY = 100  # steps between two adaptations of the sampling grid


class DescentState(NamedTuple):
    optimizer: optax.OptState
    grids: dict[str, resampling.VegasGrid]
    weights: dict[str, Any]


class Descent(Stage):
    purpose = memory.Purpose("training", "the model's width or depth, the batch size or the seeds")

    def __init__(
        self,
        objective: Objective,
        rules: Mapping[str, Weighting],
        sampling: str,
        steps: int,
        optimizer: optax.GradientTransformation,
    ) -> None:
        super().__init__(objective, rules, sampling, steps, precision.ambient())
        self.optimizer = optax.with_extra_args_support(optimizer)

    def init(self, objective: Objective, params: Params, key: jax.Array, before: Any) -> Any:
        weights = {name: rule.init(params) for name, rule in self.rules.items()}
        return DescentState(self.optimizer.init(params), self.sampler.init(), weights)

    def step(self, objective: Objective, state: State, number: jax.Array) -> State:
        params = state.params
        optimizer_state, grids, weights = state.method
        key = self.sampler.key_of_step(state.key, number)
        means, bins = self.sampler.draw(objective, params, grids, key)
        batches = self.weighted(objective, means, weights)
        natural = nodes_of(NaturalSOAPState, optimizer_state)
        adjusted = self.adjusted(objective, weights)

        balanced, gradient, marks = adjusted.gradient(params, batches)
        residuals = adjusted.unbalanced(balanced)
        squares = by_point(residuals)
        plain = objective.weighted(means)
        seen = Step(objective, number, key, params, optimizer_state, plain, batches, squares)
        weights = {name: rule.update(weights[name], seen) for name, rule in self.rules.items()}
        grids = resampling.adapt(grids, bins, means, squares, number, _RENEW_EVERY)
        updates, optimizer_state = self.optimizer_at(objective, number).update(
            gradient,
            optimizer_state,
            params,
            value=total(batches, by_point(balanced)),
            grad=gradient,
            value_fn=lambda params: total(batches, adjusted.squares(params, batches)),
            **(adjusted.least_squares(batches) if natural else {}),
        )

        state = state._replace(
            params=optax.apply_updates(params, updates),
            method=DescentState(optimizer_state, grids, weights),
            losses=losses(means, residuals),
        )
        if natural:  # it has seen the Jacobian, so XLA can leave the gradient out
            loss = nodes_of(NaturalSOAPState, optimizer_state)[0].loss
            marks = dict.fromkeys(marks, jnp.where(is_finite(state.losses), loss, 0))
        finite = alike.each(lambda n: is_finite((state.losses[n], marks[n])), state.losses)
        return note_failures(state, number, finite)

    def result(self, state: State) -> Params:
        return optax_states.averaged(super().result(state), state.method.optimizer)

    def columns(self, state: State, done: int) -> dict[str, np.ndarray]:
        rate = optax_states.learning_rate(self.optimizer, state.method.optimizer, done - 1)
        rates = {} if rate is None else {"learning_rate": np.broadcast_to(rate, len(state.key))}
        return super().columns(state, done) | rates

    def optimizer_at(
        self, objective: Objective, number: jax.Array
    ) -> optax.GradientTransformationExtraArgs:
        """The same at every step, except in a study."""
        return self.optimizer

    def outcome(self, state: State, block: Block, done: int) -> Outcome:
        failed_at = jax.device_get(state.failed_at)
        if done == self.steps and not np.any(list(failed_at.values())):
            # A step sees the loss before its update, so only one more can judge the last.
            after = jax.device_get(self.advance(state, block, done, done + 1).losses)
            failed_at = {
                name: done * ~np.isfinite(loss).all(axis=1) for name, loss in after.items()
            }
        return first_failure(failed_at) if np.any(list(failed_at.values())) else Outcome()
