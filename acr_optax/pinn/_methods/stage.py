"""A stage: one method's steps, for all members of an ensemble and for any block of time."""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import memory, parallel, precision
from acr_optax.pinn._core.alike import Packed
from acr_optax.pinn._core.programs import Compiled
from acr_optax.pinn._loss import resampling
from acr_optax.pinn._loss.conditions import Batches, Block
from acr_optax.pinn._loss.objective import Objective, scaled
from acr_optax.pinn._loss.weighting import Weighting
from acr_optax.pinn._methods.outcome import Ending, Outcome
from acr_optax.pinn._model.layout import Params
from acr_optax.pinn._model.network import Network


class State(NamedTuple):
    """One member's training state. Outside a step, every array has a leading axis of members.

    Attributes:
        key: Raw key data. Each step folds in its number, so a resumed run draws the same points.
        method: What the stage's method carries from step to step.
        losses: The mean square of each component of each term, on the last step.
        failed_at: For each term, the first step at which it was not finite, or 0.
    """

    key: jax.Array
    params: Params
    method: Any
    losses: dict[str, jax.Array]
    failed_at: dict[str, jax.Array]


class Stage(abc.ABC):
    """A function from a state to a state and an outcome. Subclasses define one member's step."""

    purpose: memory.Purpose

    def __init__(
        self,
        objective: Objective,
        rules: Mapping[str, Weighting],
        sampling: str,
        steps: int,
        dtype: np.dtype,
    ) -> None:
        self.objective = objective
        self.rules = rules
        self.steps = steps
        self.dtype = dtype
        self.sampler = resampling.Resampler(objective, sampling)
        self._compiled_start = Compiled(self._start, **parallel.everywhere())
        self._compiled_loop = functools.cache(
            lambda length: Compiled(self.loop(length), self.purpose, **parallel.everywhere())
        )

    @abc.abstractmethod
    def init(self, objective: Objective, params: Params, key: jax.Array, before: Any) -> Any:
        """The method's state at the start. `before` is that of the block's last stage, if any."""

    @abc.abstractmethod
    def step(self, objective: Objective, state: State, number: jax.Array) -> State:
        """One step of one member, after `number` earlier ones."""

    @abc.abstractmethod
    def outcome(self, state: State, block: Block, done: int) -> Outcome: ...

    def __call__(self, state: State, block: Block, done: int, until: int) -> tuple[State, Outcome]:
        """Takes the steps after `done` up to `until`, in one compiled call."""
        state = self.advance(state, block, done, until)
        return state, self.outcome(state, block, until)

    def advance(self, state: State, block: Block, done: int, until: int) -> State:
        # An accelerator would ask the host after every step whether a traced bound is reached.
        length = None if jax.default_backend() == "cpu" else until - done
        with precision.using(self.dtype):
            block = precision.cast(block, self.dtype)  # the first block's history may differ
            packed = Packed.of(state, len(state.losses), on_host=True)
            packed = self._compiled_loop(length)(packed, block, np.int32(done), np.int32(until))
            return packed.tree(on_host=True)

    def start(
        self, seeds: np.ndarray, number: int, block: Block, params: Params, before: Any = None
    ) -> State:
        """The state before the first step in the block with this `number`."""
        with precision.using(self.dtype):
            block, params = precision.cast((block, params), self.dtype)
            return self._compiled_start(seeds, np.int32(number), block, params, before)

    def state_shapes(self, seeds: np.ndarray, block: Block, params: Params) -> State:
        with precision.using(self.dtype):
            shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, self.dtype), params)
            block = jax.tree.map(np.array, block)
            return jax.eval_shape(lambda *given: self._start(*given), seeds, 0, block, shapes, None)

    def working_bytes(self) -> int:
        """One member's memory for a step, beyond its state. XLA's own count follows later."""
        points = sum(condition.count for condition in self.objective.conditions.values())
        return 32 * points * len(self.objective.network.layout.bounds)

    def weighted(self, objective: Objective, means: Batches, states: Mapping[str, Any]) -> Batches:
        """The batches with the terms' own weights, and those of every rule."""
        plain = objective.weighted(means)
        factors = [
            rule.factors(states[name], objective, plain) for name, rule in self.rules.items()
        ]
        return functools.reduce(scaled, factors, plain)

    def adjusted(self, objective: Objective, states: Mapping[str, Any]) -> Objective:
        """The objective with the residuals that every rule asks for."""
        for name, rule in self.rules.items():
            objective = rule.adjusted(states[name], objective)
        return objective

    def result(self, state: State) -> Params:
        """The parameters to predict with, on the host."""
        return jax.device_get(state.params)

    def columns(self, state: State, done: int) -> dict[str, np.ndarray]:
        """The method's own metrics after `done` steps, for each member."""
        weights = jax.device_get(state.method.weights)
        return {c: v for n, rule in self.rules.items() for c, v in rule.columns(weights[n]).items()}

    def _start(self, seeds: Any, number: Any, block: Block, *given: Any) -> State:
        def start(seed: jax.Array, history: Any, params: Params, before: Any) -> State:
            _, method_key, key = _keys(seed, number)
            objective = self.objective.at(block._replace(history=history))
            state = State(
                key=jax.random.key_data(key),
                params=params,
                method=self.init(objective, params, method_key, precision.cast(before, self.dtype)),
                losses={n: jnp.zeros(t.usage.components) for n, t in objective.conditions.items()},
                failed_at={name: jnp.zeros((), jnp.int32) for name in objective.conditions},
            )
            # A weakly typed leaf would turn strong after one call, and compile the loop again.
            return jax.tree.map(lambda leaf: jnp.array(leaf, jnp.result_type(leaf)), state)

        return parallel.over_members(start)(seeds, block.history, *given)

    def loop(self, length: int | None) -> Callable[..., Packed]:
        """The function that takes the steps from `done` to `until`, which may be a fixed number."""

        def advance(state: Packed, block: Block, done: jax.Array, until: jax.Array) -> Packed:
            def steps(state: Packed, history: Any) -> Packed:
                objective = self.objective.at(block._replace(history=history))

                def step(number: jax.Array, packed: Packed) -> Packed:
                    after = self.step(objective, packed.tree(), done + number)
                    return Packed.of(after, len(after.losses))

                count = until - done if length is None else length
                return jax.lax.fori_loop(np.int32(0), count, step, state)

            with jax.default_matmul_precision("highest"):
                return parallel.over_members(steps)(state, block.history)

        return advance


def first_params(network: Network, seeds: Any, number: Any) -> Params:
    """Each member's random weights for the block with this `number`."""
    return parallel.over_members(lambda seed: network.init(_keys(seed, number)[0]))(seeds)


def _keys(seed: jax.Array, number: jax.Array) -> jax.Array:
    return jax.random.split(jax.random.fold_in(jax.random.key(seed), number), 3)


def note_failures(state: State, number: jax.Array, finite: dict[str, jax.Array]) -> State:
    """Records the step for each term that is the first, or among the first, not to be finite."""
    names = list(state.failed_at)
    steps, sound = (jnp.stack([part[name] for name in names]) for part in (state.failed_at, finite))
    steps = jnp.where(~steps.any() & ~sound, number + 1, steps).astype(steps.dtype)
    return state._replace(failed_at=dict(zip(names, steps, strict=True)))


def first_failure(failed_at: Mapping[str, np.ndarray]) -> Outcome:
    name = next(name for name, steps in failed_at.items() if steps.any())
    member = int(np.flatnonzero(failed_at[name])[0])
    return Outcome(Ending.DIVERGED, int(failed_at[name][member]), name, member)
