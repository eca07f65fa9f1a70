"""The step of the Gauss-Newton finish."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from acr_optax.pinn._loss import objective as losses
from acr_optax.pinn._loss import resampling
from acr_optax.pinn._loss.objective import Batches, Objective
from acr_optax.pinn._methods import normal_equations
from acr_optax.pinn._methods.descent import Descent
from acr_optax.pinn._methods.normal_equations import InChunks, NormalEquations, WithJacobian
from acr_optax.pinn._methods.polish import GaussNewton
from acr_optax.pinn._methods.stage import Phase, State, note_failures
from acr_optax.pinn._model.network import Params

_RENEW_EVERY = 10
_MOST_CORRECTIONS = 12
_WORTH_A_CORRECTION = 0.97  # the share of the loss that the last one may have left
_FIRST_DAMPING, _DAMPING_RANGE = 1e-4, (1e-16, 1e8)
_AFTER_SUCCESS, _AFTER_FAILURE = 0.6, 4.0


class PolishState(NamedTuple):
    """The phase's `params` are the best so far, and these go on from there.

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
    grids: dict[str, resampling.Grid]
    weights: dict[str, Any]


class _Search(NamedTuple):
    """The next step to try, the best one so far, each trial's loss, and the squares at no step."""

    trials: jax.Array
    step: jax.Array
    best: jax.Array
    losses: jax.Array
    squares: dict[str, jax.Array]


class Polish(Phase):
    name, steps_option = "the Gauss-Newton finish", "polish.steps"
    log_every, checkpoint_every, float64 = 10, 100, True
    ways_to_shrink = "the model's width or depth, polish.batch_size or the seeds"

    def __init__(self, objective: Objective, descent: Descent, settings: GaussNewton) -> None:
        super().__init__(objective, descent.block, descent.options)
        if not has_float64():
            raise ValueError(
                f"polish needs float64, which {jax.devices()[0].device_kind} lacks; leave polish "
                "out here, then resume the run with it on a CPU or GPU"
            )
        self.steps, self._patience = settings.steps, settings.patience
        # Causal weights hold later times back; a finish wants all times alike.
        self._rules = {name: rule for name, rule in descent.rules.items() if name != "causal"}
        self._sampler = resampling.Sampler(objective, self.options.sampling)
        self._residuals, self._parameters = objective.jacobian_shape()
        self._holds_jacobian = normal_equations.holds_jacobian(self._residuals, self._parameters)

    def working_bytes(self) -> int:
        side = min(self._residuals, self._parameters)
        rows = self._residuals if self._holds_jacobian else normal_equations.CHUNK
        return super().working_bytes() + 8 * (5 * side**2 + 4 * rows * self._parameters)

    def init(self, params: Params, key: jax.Array, previous: Params | None, before: Any) -> Any:
        grids, weights = self._sampler.init(), {n: rule.init() for n, rule in self._rules.items()}
        if before is not None:
            grids, weights = before.grids, {name: before.weights[name] for name in weights}
        held_out, _ = self._sampler.draw(grids, key, previous)
        damping, least = jnp.array(_FIRST_DAMPING), jnp.array(jnp.inf)
        return PolishState(params, damping, held_out, least, jnp.int32(0), grids, weights)

    def step(self, state: State, number: jax.Array) -> State:
        method: PolishState = state.method
        key = self._sampler.key_of_step(state.key, number)
        means, bins = self._sampler.draw(method.grids, key, state.previous)
        batches = self._weighted(means, method.weights)
        form = WithJacobian if self._holds_jacobian else InChunks
        system = form(self.objective, method.iterate, batches)
        ridge = method.damping * jnp.diagonal(system.gram).sum() / self._parameters
        # The first iteration stays where it is, so that the start is scored too.
        search = _search(system, batches, ridge, jnp.where(number == 0, 0, _MOST_CORRECTIONS))
        iterate = system.unravel(system.origin + search.best)

        squares = self.objective.squares(iterate, method.held_out)
        loss = losses.total(self._weighted(method.held_out, method.weights), squares)
        is_best = loss < method.least
        params, by_term, least = optax.tree.where(
            is_best,
            (iterate, losses.losses(method.held_out, squares), loss),
            (state.params, state.losses, method.least),
        )
        damping = method.damping * jnp.where(search.best.any(), _AFTER_SUCCESS, _AFTER_FAILURE)
        method = method._replace(
            iterate=iterate,
            damping=jnp.clip(damping, *_DAMPING_RANGE),
            least=least,
            stalled=jnp.where(is_best, 0, method.stalled + 1),
            grids=resampling.adapt(method.grids, bins, means, search.squares, number, _RENEW_EVERY),
        )
        state = state._replace(params=params, method=method, losses=by_term)
        finite = {name: jnp.isfinite(rows).all() for name, rows in search.squares.items()}
        return note_failures(state, number, finite)

    def advance(self, state: State, done: int, until: int) -> State:
        try:
            return jax.block_until_ready(super().advance(state, done, until))
        except (ValueError, jax.errors.JaxRuntimeError) as error:
            # Ctrl-C can land in a callback of `dense`, and XLA keeps only its text.
            if "KeyboardInterrupt" in str(error):
                raise KeyboardInterrupt from None
            raise

    def reason_to_stop(self, state: State) -> str | None:
        if np.min(jax.device_get(state.method.stalled)) < self._patience:
            return None
        return f"its loss on held-out points did not fall for {self._patience} iterations"

    def _weighted(self, means: Batches, weights: dict[str, Any]) -> Batches:
        plain = self.objective.weighted(means)
        factors = [rule.factors(weights[name], plain) for name, rule in self._rules.items()]
        return functools.reduce(losses.scaled, factors, plain)


def _search(system: NormalEquations, batches: Batches, ridge: jax.Array, most: Any) -> _Search:
    """Corrects the step again and again with one factorisation, while the loss falls."""
    factor = system.factor(ridge)

    def goes_on(search: _Search) -> jax.Array:
        last, before = search.losses[search.trials - 1], search.losses[search.trials - 2]
        # The plain step may overshoot where the accelerated one does not.
        promising = (search.trials < 3) | (last < _WORTH_A_CORRECTION * before)
        return promising & (search.trials <= most)

    def try_next(search: _Search) -> _Search:
        squares, corrected = system.correct(search.step, factor, ridge)
        loss = jnp.nan_to_num(losses.total(batches, squares), nan=jnp.inf, posinf=jnp.inf)
        return _Search(
            trials=search.trials + 1,
            step=corrected,
            best=jnp.where(loss < search.losses.min(), search.step, search.best),
            losses=search.losses.at[search.trials].set(loss),
            squares=optax.tree.where(search.trials == 0, squares, search.squares),
        )

    zero, untried = jnp.zeros_like(system.origin), jnp.full(_MOST_CORRECTIONS + 1, jnp.inf)
    squares = {name: jnp.zeros_like(batch.weights) for name, batch in batches.items()}
    return jax.lax.while_loop(
        goes_on, try_next, _Search(jnp.int32(0), zero, zero, untried, squares)
    )


def has_float64() -> bool:
    """Some devices refuse float64, and others emulate it with fewer digits."""
    try:
        with jax.enable_x64():
            return float(jax.jit(jnp.divide)(np.float64(1), np.float64(3))) == 1 / 3
    except jax.errors.JaxRuntimeError:
        return False
