"""The last method: two networks from different seeds, trained by natural SOAP.

They bend their own features to a front or a corner, and their cost hardly grows with the number of
coordinates. The answer is their mean. Each round of training is longer than the last, and weighs
the conditions more, so an error that the two have in common shows between rounds.
"""

import copy
import dataclasses
import itertools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.flatten_util
import numpy as np
import optax

import acr_optax
from acr_optax.pinn._core import precision, programs
from acr_optax.pinn._folder import checkpoints
from acr_optax.pinn._loss import blocks
from acr_optax.pinn._loss.collocation import CollocationPoints
from acr_optax.pinn._methods import units
from acr_optax.pinn._methods.gauss_newton import GaussNewton
from acr_optax.pinn._methods.linear.dense import DenseMatrix
from acr_optax.pinn._methods.outcome import Ending
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.stage import Stage
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.layout import BlockParams, Params
from acr_optax.pinn._model.models import MLP
from acr_optax.pinn._model.problem import guess_at
from acr_optax.pinn._model.terms import Term
from acr_optax.pinn._results.solution import Solution
from acr_optax.pinn._solve.method import Method
from acr_optax.pinn._solve.network_estimate import PairEstimator
from acr_optax.pinn._solve.verdict import MANY_DIGITS, Answer, Finding
from acr_optax.pinn._train.options import Options
from acr_optax.pinn._train.plan import Plan

_WIDTHS = (24, 48)  # the wider pair costs four times as much, so it comes second
_DEPTH = 3  # small enough for the finish's dense factorisation
_HARMONICS = 4  # of a periodic coordinate
_POINTS = 6  # in a step, for each unit of width
_STEPS = 300  # of the first round
_LONGER = 3  # each round than the last
_ROUNDS = 5  # the last has 81 times the steps of the first
_HEAVIER = 1.5  # the residual of a condition, in each round
_CHUNK = 100  # steps, between which the clock can stop them
_FINISH_CHUNK = 5  # iterations, each of which costs many steps
_PATIENCE = 8  # chunks of the finish, in which the loss must halve
_LOST = 0.05  # an error, after which wider networks get blocks of time and pseudo-time
_LEAST_BLOCKS = 4  # for a transient on which one block got lost
_MOST_BLOCKS = 8  # each takes a whole round of training


class Attempt(NamedTuple):
    """How far one pair of networks has come.

    Attributes:
        size: Which of the widths they have.
        is_hard: Whether the narrower pair got lost.
        steps: Of this round in each block of time, or 0 for the finish.
        losses: The larger of the two, after each chunk of the finish.
        errors: The estimate after each round.
        residuals: The weighted one of each block that is done in this round.
    """

    size: int = 0
    is_hard: bool = False
    steps: int = _STEPS
    done: int = 0
    losses: Sequence[float] = ()
    errors: Sequence[float] = ()
    residuals: Sequence[float] = ()
    is_over: bool = False


class Networks(Method):
    """For any number of coordinates."""

    def __init__(self, statement: Statement, tolerance: float, seed: int) -> None:
        problem = statement.problem
        self._statement = statement
        self._problem = copy.copy(problem)
        self._tolerance = tolerance
        self._seed = seed
        self._problem.terms = dict(problem.terms)
        for name, term in problem.terms.items():
            if isinstance(term, Term) and term.weight:  # the units weigh them
                self._problem.terms[name] = dataclasses.replace(term, weight=1)
        self._units = units.find_units(problem)
        self._last = np.zeros(0)  # the fields and unknowns after the last round
        self._answer: Answer | None = None
        self._begin(Attempt(steps=_STEPS))

    @property
    def is_over(self) -> bool:
        return self._attempt.is_over

    def advance(self) -> Answer | None:
        attempt = self._attempt
        until = attempt.done + (_CHUNK if attempt.steps else _FINISH_CHUNK)
        self._state, outcome = self._stage(self._state, self._block, attempt.done, until)
        if outcome.ending is Ending.DIVERGED:
            self._attempt = attempt._replace(is_over=True)
            return None
        by_term = jax.device_get(self._state.losses).values()
        loss = float(np.max(sum(losses.sum(1) for losses in by_term)))
        losses = [] if attempt.steps else [*attempt.losses, loss]
        self._attempt = attempt._replace(done=until, losses=losses)
        params = jax.device_get(self._state.params)
        self._blocks[len(attempt.residuals)] = BlockParams(params, self._block.frame)
        name = "natural SOAP step" if attempt.steps else "Gauss-Newton iteration"
        self.status = f"networks {_DEPTH} x {_WIDTHS[attempt.size]}, {name} {until}", loss**0.5

        is_stalled = len(losses) > _PATIENCE and 2 * loss > losses[-1 - _PATIENCE]
        is_done = until == attempt.steps or is_stalled or outcome.ending is not Ending.NONE
        if attempt.steps and not is_done:
            return None
        solution = self._solution.with_blocks(precision.cast(self._blocks, self._stage.dtype))
        answer, residual, mean = self._estimator.judged(
            solution, params, self._block, attempt.residuals, self._last, not attempt.steps
        )
        if is_done and len(attempt.residuals) + 1 < len(self._blocks):
            residuals = [*attempt.residuals, residual]
            self._begin_block(attempt._replace(done=0, losses=(), residuals=residuals))
            return None
        self._answer = answer
        if is_done:
            self._last = mean
            self._begin_round(answer.error)
        return answer

    def answer(self) -> Answer | None:
        if self._answer or not (self._attempt.done or self._attempt.residuals):
            return self._answer
        layout = self._plan.network.layout
        solution = self._solution.with_blocks(self._blocks)
        errors = dict.fromkeys([*layout.fields, *layout.guesses], 1.0)
        return Answer(lambda: solution, errors, Finding.UNFINISHED, {}, {})

    def tighten(self, best: Answer | None) -> bool:
        """Begins again with wider networks, if networks have given the best answer."""
        is_ahead = best and isinstance(best.solution.network.model, MLP) and not best.finding.voids
        if not (best and is_ahead) or self._attempt.size + 1 == len(_WIDTHS):
            return False
        self._begin(Attempt(self._attempt.size + 1, best.error > _LOST, _LONGER * _STEPS))
        return True

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        plain = {"round": self._attempt, "units": self._units.plain()}
        leaves = jax.tree.leaves([block.params for block in self._blocks])
        arrays = {f"blocks-{number}": leaf for number, leaf in enumerate(leaves)}
        state = checkpoints.named_leaves(jax.device_get(self._state))
        return plain, arrays | state | {"last-round": self._last}

    def restore(self, plain: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        if "round" not in plain:  # format 3 has another optimizer's state; its answer stands
            return
        self._units = units.Units.from_plain(plain["units"])
        self._last = np.asarray(arrays.get("last-round", ()))
        self._begin(attempt := Attempt(*plain["round"]))
        structure = jax.tree.structure([block.params for block in self._blocks])
        params = structure.unflatten(arrays[f"blocks-{n}"] for n in range(structure.num_leaves))
        self._blocks = list(map(BlockParams, params, self._plan.frames))
        self._begin_block(attempt)
        self._state = checkpoints.state_from(arrays, self._plan.state_shapes[self._stage])

    @property
    def _stage(self) -> Stage:
        return self._plan.phases[not self._attempt.steps].stage

    def _begin(self, attempt: Attempt) -> None:
        width = _WIDTHS[attempt.size]
        statement = self._statement
        with precision.on_host():
            windows = _windows(statement, _LEAST_BLOCKS if attempt.is_hard else 1)
            pseudo_time = attempt.is_hard and not statement.symbol.is_linear
        points = 10 * width**2 // len(self._problem.fields)  # about four rows a parameter
        has_finish = precision.has_float64() and self._tolerance < MANY_DIGITS and not attempt.size
        options = Options(
            steps=10**9,
            batch_size=_POINTS * width,
            seed=2 * self._seed,
            seeds=2,
            sampling="residual",
            pseudo_time=pseudo_time,
            balance_every=_CHUNK,
            march=max(len(windows), 1),
            march_weight=10,
            polish=GaussNewton(steps=10_000, batch_size=points) if has_finish else None,
        )
        # The length of a round is part of the state, so that all rounds share one program.
        optimizer = optax.inject_hyperparams(_natural_soap)(total_steps=attempt.steps or 1)
        model = MLP(width, _DEPTH, harmonics=_HARMONICS)
        with warnings.catch_warnings(action="ignore"):  # the driver has given them
            plan = Plan(self._problem, model, optimizer, options, self._units)
        if windows:
            plan.frames = [
                plan.network.layout.during(plan.frames[0], *window) for window in windows
            ]
        self._estimator = PairEstimator(statement, plan, self._units, self._tolerance)
        self._solution = Solution(plan.network)
        self._plan = plan
        params = _first_params(plan)
        self._blocks = [BlockParams(params, frame) for frame in plan.frames]
        self._begin_block(attempt)

    def _begin_round(self, error: float) -> None:
        attempt = self._attempt
        errors = [*attempt.errors, error]
        steps = 0 if self._plan.options.polish and len(errors) > 1 else _LONGER * attempt.steps
        is_stalled = len(errors) > 2 and 1.3 * error > errors[-2]
        if not attempt.steps or is_stalled or len(errors) == _ROUNDS:
            self._attempt = attempt._replace(is_over=True)
        else:
            self._begin_block(Attempt(attempt.size, attempt.is_hard, steps, errors=errors))

    def _begin_block(self, attempt: Attempt) -> None:
        """From its weights of the last round, or in the first from those of the block before."""
        plan = self._plan
        number = len(attempt.residuals)
        self._attempt = attempt
        block = plan.block(number, precision.cast(self._blocks, self._stage.dtype))
        terms = plan.objective.conditions
        weight = _HEAVIER ** min(len(attempt.errors), 3) if attempt.steps else 1
        scales = {
            name: scale * (1 if terms[name].interior or terms[name].measured else weight)
            for name, scale in block.scales.items()
        }
        self._block = block._replace(scales=scales)
        params = self._blocks[number if attempt.errors else max(number - 1, 0)].params
        draw = number + _MOST_BLOCKS * len(attempt.errors)  # other points in each round
        state = plan.phases[0].stage.start(plan.seeds, draw, self._block, params)
        if not attempt.steps:
            self._state = self._stage.start(plan.seeds, number, self._block, params, state.method)
            return
        hyperparams = state.method.optimizer.hyperparams
        hyperparams["total_steps"] = np.full_like(hyperparams["total_steps"], attempt.steps)
        self._state = state


def _natural_soap(total_steps: Any) -> optax.GradientTransformation:
    return acr_optax.natural_soap(total_steps=total_steps)


def _windows(statement: Statement, least: int) -> list[blocks.Window]:
    """Blocks of time, if the problem can march: from each switch to the next, if there are few."""
    if (axis := statement.time_axis) is None:
        return []
    start, stop = statement.layout.bounds[TIME]
    switches = statement.collocation.breakpoints.between(axis, start, stop).tolist()
    if not 0 < len(switches) < _MOST_BLOCKS:
        switches = np.linspace(start, stop, least + 1)[1:-1].tolist()
    return list(itertools.pairwise([start, *switches, stop])) * bool(switches)


def _first_params(plan: Plan) -> Params:
    """Random, but for a last layer that is fitted to the problem's guess."""
    params = plan.first_params(0)
    problem = plan.problem
    if not problem.guess:
        return params
    points = CollocationPoints(problem).probe(512).points
    columns = [list(problem.fields).index(name) for name in problem.guess]
    guesses = np.transpose([guess_at(problem, name, points) for name in problem.guess])
    layers = {name: network["output"] for name, network in params["networks"].items()}

    def with_layers(layers: Any) -> Params:
        networks = {name: params["networks"][name] | {"output": layers[name]} for name in layers}
        return params | {"networks": networks}

    def residuals(layers: Any, member: int) -> jax.Array:
        of_member = jax.tree.map(lambda leaf: leaf[member], with_layers(layers))
        block_params = BlockParams(of_member, plan.frames[0])
        fields = jax.vmap(lambda point: plan.network.fields(block_params, point))(points)
        return ((fields[:, columns] - guesses) / plan.frames[0].scales[None, columns]).ravel()

    with precision.on_host():
        vector, unravel = jax.flatten_util.ravel_pytree(precision.cast(layers, np.float64))

        def both(vector: jax.Array) -> jax.Array:
            rows = [residuals(unravel(vector), member) for member in range(len(plan.seeds))]
            return jax.numpy.concatenate(rows) / np.sqrt(len(points))

        slopes, rows = programs.Compiled(lambda at: (jax.jacfwd(both)(at), both(at)))(vector)
        step = DenseMatrix(np.asarray(slopes)).factor(1e-4)[1](np.asarray(rows)[:, None])[:, 0]
        return with_layers(jax.device_get(unravel(vector - step)))
