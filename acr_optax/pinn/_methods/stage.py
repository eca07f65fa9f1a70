"""A stretch of training with one method on one block of time, for all members of an ensemble."""

import abc
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import memory, parallel
from acr_optax.pinn._loss.objective import Objective
from acr_optax.pinn._model.network import Params
from acr_optax.pinn._train.options import Options


class State(NamedTuple):
    """One member's training state. Outside a step, every array has a leading axis of members.

    Attributes:
        key: Raw key data. Each step folds in its number, so a resumed run draws the same points.
        previous: The final parameters of the block of time before, if any.
        method: What the phase's method carries from step to step.
        losses: Each term's mean squared residual on the last step.
        failed_at: For each term, the first step at which it was not finite, or 0.
    """

    key: jax.Array
    params: Params
    previous: Params | None
    method: Any
    losses: dict[str, jax.Array]
    failed_at: dict[str, jax.Array]


class Phase(abc.ABC):
    """Subclasses define one member's step; this class compiles many steps of all members."""

    name: str
    steps_option: str
    ways_to_shrink: str
    steps: int
    log_every: int
    checkpoint_every: int
    float64: bool

    def __init__(self, objective: Objective, block: int, options: Options) -> None:
        self.objective, self.block, self.options = objective, block, options

    @abc.abstractmethod
    def init(self, params: Params, key: jax.Array, previous: Params | None, before: Any) -> Any:
        """The method's state at the start. `before` is that of the block's last phase, if any."""

    @abc.abstractmethod
    def step(self, state: State, number: jax.Array) -> State:
        """One step of one member, after `number` earlier ones."""

    def reason_to_stop(self, state: State) -> str | None:
        """Why more steps would be of no use to any member, if so."""
        return None

    def working_bytes(self) -> int:
        """One member's memory for a step, beyond its state."""
        points = sum(condition.count for condition in self.objective.conditions.values())
        return 32 * points * len(self.objective.network.layout.bounds)

    @contextlib.contextmanager
    def own_traces(self) -> Iterator[None]:
        """Keeps work in float64 apart from the traces of a program in float32.

        JAX reuses a NumPy constant in the precision of any cached trace that holds it.
        """
        clear = jax.clear_caches if self.float64 != is_float64_on() else lambda: None
        clear()
        try:
            yield
        finally:
            clear()

    def start(self, params: Params | None, previous: Params | None, before: Any = None) -> State:
        """The state before the first step: from `params`, or else from each member's seed."""
        with jax.enable_x64(self.float64):
            return self._start(self._seeds(), params, previous, before)

    def state_shapes(self) -> State:
        with self.own_traces(), jax.enable_x64(self.float64):
            return self._start.eval_shape(self._seeds(), None, None, None)

    def place(self, state: State) -> State:
        """Puts a restored state where `advance` leaves it, so that the loop compiles once."""
        with jax.enable_x64(self.float64):
            return jax.jit(lambda state: state, out_shardings=parallel.replicated())(state)

    def check_memory(self) -> None:
        # The state is held twice, and gradients and updates take about as much again.
        need = 3 * memory.bytes_of(self.state_shapes()) + self.options.seeds * self.working_bytes()
        memory.require(need, self.name, self.ways_to_shrink)

    def advance(self, state: State, done: int, until: int) -> State:
        """Takes the steps after `done` up to `until`, in one compiled call."""
        with jax.enable_x64(self.float64):
            return self._advance(state, np.int32(done), np.int32(until))

    @functools.cached_property
    def _start(self) -> Any:
        def start(seed: jax.Array, params: Any, previous: Params | None, before: Any) -> State:
            key = jax.random.fold_in(jax.random.key(seed), self.block)
            init_key, method_key, key = jax.random.split(key, 3)
            if params is None:
                params = self.objective.network.init(init_key)
            if self.block and previous is None:
                previous = params  # only its shape is asked for
            params, previous, before = jax.tree.map(_in_own_precision, (params, previous, before))
            names = self.objective.conditions
            state = State(
                key=jax.random.key_data(key),
                params=params,
                previous=previous,
                method=self.init(params, method_key, previous, before),
                losses={name: jnp.zeros(()) for name in names},
                failed_at={name: jnp.zeros((), jnp.int32) for name in names},
            )
            # A weakly typed leaf would turn strong after one call, and compile the loop again.
            return jax.tree.map(lambda leaf: jnp.array(leaf, jnp.result_type(leaf)), state)

        return jax.jit(over_members(start), out_shardings=parallel.replicated())

    @functools.cached_property
    def _advance(self) -> Any:
        def advance(state: State, done: jax.Array, until: jax.Array) -> State:
            def steps(state: State) -> State:
                return jax.lax.fori_loop(done, until, lambda n, s: self.step(s, n), state)

            with jax.default_matmul_precision("highest"):
                return over_members(steps)(state)

        everywhere = parallel.replicated()
        return jax.jit(advance, in_shardings=everywhere, out_shardings=everywhere)

    def _seeds(self) -> np.ndarray:
        return self.options.seed + np.arange(self.options.seeds, dtype=np.int32)


def is_float64_on() -> bool:
    return jnp.result_type(float) == jnp.float64


def _in_own_precision(array: jax.Array) -> jax.Array:
    return array.astype(float) if jnp.issubdtype(array.dtype, jnp.floating) else array


def over_members(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.vmap`, except that a single member is not batched: its products stay plain ones."""

    def mapped(*arguments: Any) -> Any:
        if len(jax.tree.leaves(arguments)[0]) > 1:
            return jax.vmap(function)(*arguments)
        result = function(*jax.tree.map(lambda array: array[0], arguments))
        return jax.tree.map(lambda array: array[None], result)

    return mapped


def note_failures(state: State, number: jax.Array, finite: dict[str, jax.Array]) -> State:
    """Records the step for each term that is the first, or among the first, not to be finite."""
    healthy = jnp.all(jnp.stack(list(state.failed_at.values())) == 0)
    failed_at = {
        name: jnp.where(healthy & ~finite[name], number + 1, step).astype(step.dtype)
        for name, step in state.failed_at.items()
    }
    return state._replace(failed_at=failed_at)
