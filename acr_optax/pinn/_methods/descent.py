"""The training step of an Optax optimizer."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from acr_optax.pinn._loss import objective as losses
from acr_optax.pinn._loss import resampling, weighting
from acr_optax.pinn._loss.objective import Objective
from acr_optax.pinn._methods.stage import Phase, State, is_float64_on, note_failures
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.network import Params
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._train.options import Options

_RENEW_EVERY = 100


class DescentState(NamedTuple):
    optimizer: optax.OptState
    grids: dict[str, resampling.Grid]
    weights: dict[str, Any]


class Descent(Phase):
    name, steps_option = "training", "steps"
    ways_to_shrink = "the model's width or depth, the batch size or the seeds"

    def __init__(
        self,
        problem: Problem,
        objective: Objective,
        block: int,
        options: Options,
        optimizer: optax.GradientTransformation,
    ) -> None:
        super().__init__(objective, block, options)
        self.steps = options.steps
        self.log_every, self.checkpoint_every = options.log_every, options.checkpoint_every
        self.float64 = is_float64_on()
        self.optimizer = optax.with_extra_args_support(optimizer)
        self.rules = _weighting_rules(objective, options)
        self.magni = options.weighting and weighting.MagniRule(
            options.weighting, problem, objective, self.optimizer, self.steps
        )
        if self.magni:
            self.rules["magni"] = self.magni
        self._sampler = resampling.Sampler(objective, options.sampling)

    def init(self, params: Params, key: jax.Array, previous: Params | None, before: Any) -> Any:
        weights = {name: rule.init() for name, rule in self.rules.items()}
        return DescentState(self.optimizer.init(params), self._sampler.init(), weights)

    def step(self, state: State, number: jax.Array) -> State:
        objective, params = self.objective, state.params
        optimizer_state, grids, weights = state.method
        key = self._sampler.key_of_step(state.key, number)
        means, bins = self._sampler.draw(grids, key, state.previous)
        plain = objective.weighted(means)
        batches = plain
        for name, rule in self.rules.items():
            batches = losses.scaled(batches, rule.factors(weights[name], plain))

        squares, gradients = objective.gradients(params, batches)
        gradient = jax.tree.map(lambda *parts: sum(parts), *gradients.values())
        seen = weighting.Step(number, key, params, optimizer_state, plain, squares, gradients)
        weights = {name: rule.update(weights[name], seen) for name, rule in self.rules.items()}
        grids = resampling.adapt(grids, bins, means, squares, number, _RENEW_EVERY)
        updates, optimizer_state = self.optimizer.update(
            gradient,
            optimizer_state,
            params,
            value=losses.total(batches, squares),
            grad=gradient,
            value_fn=lambda params: losses.total(batches, objective.squares(params, batches)),
        )

        state = state._replace(
            params=optax.apply_updates(params, updates),
            method=DescentState(optimizer_state, grids, weights),
            losses=losses.losses(means, squares),
        )
        finite = {n: _is_finite((loss, gradients[n])) for n, loss in state.losses.items()}
        return note_failures(state, number, finite)


def _is_finite(tree: Any) -> jax.Array:
    return jnp.isfinite(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])).all()


def _weighting_rules(objective: Objective, options: Options) -> dict[str, weighting.Weighting]:
    rules: dict[str, weighting.Weighting] = {}
    if options.balance is not None:
        rules["balance"] = weighting.Balance(objective, options.balance, options.balance_every)
    if options.causal is not None:
        if TIME not in objective.network.layout.bounds:
            raise ValueError(f"causal weights need a coordinate named {TIME}")
        rules["causal"] = weighting.Causal(objective, options.causal)
    return rules
