"""The Gauss-Newton finish: its settings, and its step."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from acr_optax import _step_rule
from acr_optax.pinn._core import checks, memory, precision
from acr_optax.pinn._loss import resampling
from acr_optax.pinn._loss.conditions import Batches, Block
from acr_optax.pinn._loss.objective import Objective, by_point, losses, total
from acr_optax.pinn._loss.weighting import Weighting
from acr_optax.pinn._methods import dense
from acr_optax.pinn._methods.normal_equations import CHUNK, InChunks, WithJacobian
from acr_optax.pinn._methods.outcome import Ending, Outcome
from acr_optax.pinn._methods.stage import Stage, State, first_failure, note_failures
from acr_optax.pinn._model.layout import Params

MAX_BATCH = 2**24  # points, in any stage
_RENEW_EVERY = 10  # iterations between two adaptations of the sampling grid
_TALLEST_HELD = 4  # rows a column: such a Jacobian is about as large as the square matrices


@dataclasses.dataclass(frozen=True, kw_only=True)
class GaussNewton:
    """A finish by damped Gauss-Newton in float64, for networks of a few thousand parameters.

    The result is the best iterate on one fixed batch, so it is no worse than its start there. That
    batch has points of its own inside the domain; the rows of a `Data` are those trained on.

    Attributes:
        steps: Iterations, for each block of time.
        batch_size: Points an iteration inside the domain; see `Term`. Twice the number of
            parameters is a good choice.
        patience: Stops early after this many iterations without a new best.
    """

    steps: int = 200
    batch_size: int = 4096
    patience: int = 100

    def __post_init__(self) -> None:
        checks.whole("polish.steps", self.steps)
        checks.whole("polish.batch_size", self.batch_size, most=MAX_BATCH)
        checks.whole("polish.patience", self.patience)


class FinishState(NamedTuple):
    """The stage's `params` are the best so far, and these go on from there.

    Attributes:
        damping: The ridge over the mean squared norm of the Jacobian's columns.
        held_out: The fixed batches that say which iterate is the best.
        least: The best iterate's loss on them.
        stalled: Iterations since the best.
        weights: The states of the weighting rules, as the descent left them.
    """

    iterate: Params
    damping: jax.Array
    held_out: Batches
    least: jax.Array
    stalled: jax.Array
    grids: dict[str, resampling.VegasGrid]
    weights: dict[str, Any]


class Finish(Stage):
    purpose = memory.Purpose(
        "the Gauss-Newton finish", "the model's width or depth, polish.batch_size or the seeds"
    )

    def __init__(
        self,
        objective: Objective,
        rules: Mapping[str, Weighting],
        sampling: str,
        settings: GaussNewton,
    ) -> None:
        if not precision.has_float64():
            raise ValueError(
                f"polish needs float64, which {jax.devices()[0].device_kind} lacks; leave polish "
                "out here, then resume the run with it on a CPU or GPU"
            )
        lasting = {name: rule for name, rule in rules.items() if rule.lasts}
        super().__init__(objective, lasting, sampling, settings.steps, np.dtype(np.float64))
        self._patience = settings.patience
        self._residuals, self._parameters = objective.jacobian_shape()
        self._holds_jacobian = self._residuals <= _TALLEST_HELD * self._parameters

    def working_bytes(self) -> int:
        side = min(self._residuals, self._parameters)
        rows = self._residuals if self._holds_jacobian else CHUNK
        return super().working_bytes() + 8 * (5 * side**2 + 4 * rows * self._parameters)

    def init(self, objective: Objective, params: Params, key: jax.Array, before: Any) -> Any:
        grids = self.sampler.init()
        weights = {name: rule.init(params) for name, rule in self.rules.items()}
        if before is not None:
            grids = before.grids
            weights = {name: before.weights[name] for name in weights}
        held_out, _ = self.sampler.draw(objective, params, grids, key)
        damping = jnp.array(_step_rule.FIRST_DAMPING)
        least = jnp.array(jnp.inf)
        return FinishState(params, damping, held_out, least, jnp.int32(0), grids, weights)

    def step(self, objective: Objective, state: State, number: jax.Array) -> State:
        method: FinishState = state.method
        key = self.sampler.key_of_step(state.key, number)
        means, bins = self.sampler.draw(objective, state.params, method.grids, key)
        batches = self.weighted(objective, means, method.weights)
        objective = self.adjusted(objective, method.weights)
        form = WithJacobian if self._holds_jacobian else InChunks
        system = form(objective, method.iterate, batches)
        ridge = _step_rule.ridge_of(method.damping, system.gram, self._parameters)
        solve = functools.partial(dense.solve, dense.factor(system.gram, ridge))

        def attempt(step: jax.Array) -> _step_rule.Trial:
            squares, corrected = system.correct(step, solve, ridge)
            return _step_rule.Trial(total(batches, squares), corrected, squares)

        # The first iteration stays where it is, so that the start is scored too.
        most = jnp.where(number == 0, 0, _step_rule.MOST_CORRECTIONS)
        no_squares = {name: jnp.zeros_like(batch.weights) for name, batch in batches.items()}
        search = _step_rule.search(attempt, jnp.zeros_like(system.origin), no_squares, most)
        iterate = system.unravel(system.origin + search.best)

        residuals = objective.residuals(iterate, method.held_out)
        loss = total(self.weighted(objective, method.held_out, method.weights), by_point(residuals))
        is_best = (loss < method.least) | (number == 0)
        params, by_term, least = optax.tree.where(
            is_best,
            (iterate, losses(method.held_out, objective.unbalanced(residuals)), loss),
            (state.params, state.losses, method.least),
        )
        method = method._replace(
            iterate=iterate,
            damping=_step_rule.next_damping(method.damping, search),
            least=least,
            stalled=jnp.where(is_best, 0, method.stalled + 1),
            grids=resampling.adapt(method.grids, bins, means, search.details, number, _RENEW_EVERY),
        )
        state = state._replace(params=params, method=method, losses=by_term)
        finite = {
            name: jnp.isfinite(rows).all() & jnp.isfinite(by_term[name]).all()
            for name, rows in search.details.items()
        }
        return note_failures(state, number, finite)

    def __call__(self, state: State, block: Block, done: int, until: int) -> tuple[State, Outcome]:
        try:
            return super().__call__(state, block, done, until)
        except (ValueError, jax.errors.JaxRuntimeError) as error:
            # Ctrl-C can land in a callback of `dense`, and XLA keeps only its text.
            if "KeyboardInterrupt" in str(error):
                raise KeyboardInterrupt from None
            raise

    def outcome(self, state: State, block: Block, done: int) -> Outcome:
        failed_at, stalled = jax.device_get((state.failed_at, state.method.stalled))
        failed = np.any(list(failed_at.values()), axis=0)
        is_over = np.all(failed | (stalled >= self._patience))
        if failed.any() and (is_over or done == self.steps):
            return first_failure(failed_at)._replace(ending=Ending.MET_NAN)
        is_early = is_over and done < self.steps
        return Outcome(Ending.STALLED, self._patience) if is_early else Outcome()
