"""The last method: two networks from different seeds, trained by natural SOAP.

They bend their own features to a front or a corner, and their cost hardly grows with the number of
coordinates. The answer is their mean. Each round of training is longer than the last, and weighs
the conditions more, so an error that the two have in common shows between rounds.
"""

import copy
import dataclasses
import itertools
import warnings
from collections.abc import Mapping, Sequence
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
from acr_optax.pinn._loss.conditions import in_own_units
from acr_optax.pinn._methods import units
from acr_optax.pinn._methods.gauss_newton import GaussNewton
from acr_optax.pinn._methods.linear.dense import Dense
from acr_optax.pinn._methods.outcome import Ending
from acr_optax.pinn._methods.spectral.scaling import norm
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.stage import Stage
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.layout import BlockParams, Params
from acr_optax.pinn._model.materials import place_in_words
from acr_optax.pinn._model.models import MLP
from acr_optax.pinn._model.problem import guess_at
from acr_optax.pinn._model.terms import NORMAL, Term
from acr_optax.pinn._results import scoring
from acr_optax.pinn._results.solution import Solution
from acr_optax.pinn._solve import estimate
from acr_optax.pinn._solve.verdict import Answer, Finding
from acr_optax.pinn._train.options import Options
from acr_optax.pinn._train.plan import Plan

_WIDTHS = (24, 48)
_DEPTH = 3
_HARMONICS = 4
_POINTS = 6  # in a step, for each unit of width
_STEPS = 300  # of the first round
_LONGER = 3  # each round than the last
_ROUNDS = 5
_HEAVIER = 1.5  # the residual of a condition, in each round
_MOVED = 0.7  # the error of a round, over its distance from the last
_CHUNK = 100  # steps, between which the clock can stop them
_FINISH_BELOW = 1e-4  # a tolerance, for which Gauss-Newton follows the second round
_FINISH_CHUNK = 5
_PATIENCE = 8  # chunks of the finish, in which the loss must halve
_LOST = 0.05  # an error, after which wider networks get blocks of time and pseudo-time
_LEAST_BLOCKS = 4
_MOST_BLOCKS = 8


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


class Networks:
    """A `Method`, for any number of coordinates."""

    def __init__(self, statement: Statement, tolerance: float, seed: int) -> None:
        problem = statement.problem
        self._statement = statement
        self._problem = copy.copy(problem)
        self._tolerance = tolerance
        self._seed = seed
        self._problem.terms = {  # the units weigh them
            name: dataclasses.replace(term, weight=1)
            if isinstance(term, Term) and term.weight
            else term
            for name, term in problem.terms.items()
        }
        self._units = units.find_units(problem)
        self._probe = statement.collocation.probe(8192).points
        with precision.on_host():
            breakpoints, domain = statement.collocation.breakpoints, problem.domain
            box = np.transpose([domain.bounds[name] for name in domain.coordinates])
            found = {name: breakpoints.points(name, box[None]) for name in problem.terms}
        self._at_switches = {name: batch for name, batch in found.items() if batch}
        self._last = np.zeros(0)  # the fields and unknowns after the last round
        self._answer: Answer | None = None
        self.status = "", np.inf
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
        loss = float(np.max(sum(own.sum(1) for own in jax.device_get(self._state.losses).values())))
        losses = [] if attempt.steps else [*attempt.losses, loss]
        self._attempt = attempt._replace(done=until, losses=losses)
        self._blocks[len(attempt.residuals)] = self._params()
        name = "natural SOAP step" if attempt.steps else "Gauss-Newton iteration"
        self.status = f"networks {_DEPTH} x {_WIDTHS[attempt.size]}, {name} {until}", loss**0.5

        is_stalled = len(losses) > _PATIENCE and 2 * loss > losses[-1 - _PATIENCE]
        is_done = until == attempt.steps or is_stalled or outcome.ending is not Ending.NONE
        if attempt.steps and not is_done:
            return None
        answer, residual, found = self._judged()
        if is_done and len(attempt.residuals) + 1 < len(self._blocks):
            self._begin_block(
                attempt._replace(done=0, losses=(), residuals=[*attempt.residuals, residual])
            )
            return None
        self._answer = answer
        if is_done:
            self._last = found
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

    def hurry(self) -> None:
        """Every round gives an answer already."""

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        plain = {"round": self._attempt, "units": self._units.plain()}
        leaves = jax.tree.leaves([own.params for own in self._blocks])
        arrays = {f"blocks-{number}": leaf for number, leaf in enumerate(leaves)}
        state = checkpoints.named_leaves(jax.device_get(self._state))
        return plain, arrays | state | {"last-round": self._last}

    def restore(self, plain: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        if "round" not in plain:  # format 3 has another optimizer's state; its answer stands
            return
        self._units = units.Units.from_plain(plain["units"])
        self._last = np.asarray(arrays.get("last-round", ()))
        self._begin(attempt := Attempt(*plain["round"]))
        structure = jax.tree.structure([own.params for own in self._blocks])
        params = structure.unflatten(arrays[f"blocks-{n}"] for n in range(structure.num_leaves))
        self._blocks = list(map(BlockParams, params, self._plan.frames))
        self._begin_block(attempt)
        self._state = checkpoints.state_from(arrays, self._plan.state_shapes[self._stage])

    @property
    def _stage(self) -> Stage:
        return self._plan.phases[not self._attempt.steps].stage

    def _params(self) -> BlockParams:
        return BlockParams(jax.device_get(self._state.params), self._block.frame)

    def _judged(self) -> tuple[Answer, float, np.ndarray]:
        """Also this block's weighted residual, and the mean's fields and unknowns as one vector."""
        plan, block = self._plan, self._block
        layout, terms = plan.network.layout, plan.objective.conditions
        solution = self._solution.with_blocks(precision.cast(self._blocks, self._stage.dtype))
        unknowns = np.reshape(list(layout.unknowns(solution.blocks[0]).values()), (-1, 2))
        members = [*map(np.ravel, solution.fields(self._probe))]
        members = np.hstack([members, unknowns.T]).astype(float)

        def distances(first: np.ndarray, second: np.ndarray) -> dict[str, float]:
            fields, others = zip(
                *(np.split(own, [len(own) - len(unknowns)]) for own in (first, second)), strict=True
            )
            ours, theirs = (own.reshape(len(self._probe), -1) for own in fields)
            comparison = estimate.Comparison.of(ours, theirs, block.frame.scales)
            return estimate.distances(layout, [comparison], others[0], others[1], self._tolerance)

        params = self._params().params
        squares = self._fresh(params, block)
        exact = {n: squares[n] for n in squares if terms[n].weight and not terms[n].measured}
        residual = norm([np.sqrt(rows.mean().max()) for rows in exact.values()])
        worst = max([residual, *self._attempt.residuals])
        apart = distances(*members)
        moved = (
            distances(members.mean(0), self._last)
            if self._last.size
            else {n: max(4 * own, worst / 2) for n, own in apart.items()}
        )
        common = 0.3 * missed if (missed := self._missed(solution)) > 3 * worst else 1e-2 * worst
        errors = {
            name: min(
                max(
                    estimate.MARGIN * own / 2**0.5,
                    _MOVED * moved[name] * bool(self._attempt.steps),
                    common,
                ),
                1,
            )
            for name, own in apart.items()
        }

        points = {name: rows.points[0] for name, rows in exact.items()}
        sizes = {name: np.sqrt(rows.values[0]) for name, rows in exact.items()}
        loosest = max(apart, key=apart.__getitem__)
        details = _worst_place(layout.coordinates, points, sizes) | {"name": loosest}
        finding = (
            Finding.UNDETERMINED if apart[loosest] > max(1e3 * worst, 1e-3) else Finding.UNRESOLVED
        )
        finding = Finding.ZERO if self._units.is_zero else finding
        summary = scoring.residual_summary(
            plan.objective, [self._fresh(params, in_own_units(block))]
        )
        answer = Answer(lambda: solution, errors, finding, details, summary["residuals"])
        return answer, residual, members.mean(0)

    def _missed(self, solution: Solution) -> float:
        """The weighted residual at switches and peaks, which random points may never meet."""
        sizes = []
        for name, (points, weights, extra) in self._at_switches.items():
            found = solution.evaluator(self._plan.objective.conditions[name].residual)
            parts = jax.tree.leaves(found(points, extra.get(NORMAL)))
            rows = np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=2)
            rows = rows * self._units.scales[name]
            sizes.append(norm(rows.mean(0) * weights[:, None].clip(max=1 / 8192) ** 0.5))
        return norm(sizes)

    def _begin(self, attempt: Attempt) -> None:
        width, statement = _WIDTHS[attempt.size], self._statement
        with precision.on_host():
            windows = _windows(statement, _LEAST_BLOCKS if attempt.is_hard else 1)
            pseudo_time = attempt.is_hard and not statement.symbol.is_linear
        points = 10 * width**2 // len(self._problem.fields)  # about four rows a parameter
        has_finish = (
            precision.has_float64() and self._tolerance < _FINISH_BELOW and not attempt.size
        )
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
        with warnings.catch_warnings(action="ignore"):  # the driver has given them
            plan = Plan(
                self._problem,
                MLP(width, _DEPTH, harmonics=_HARMONICS),
                optimizer,
                options,
                self._units,
            )
        if windows:
            plan.frames = [plan.network.layout.during(plan.frames[0], *own) for own in windows]
        self._fresh = scoring.FreshPoints(plan.objective)
        self._solution = Solution(plan.network)
        self._plan = plan
        self._blocks = [BlockParams(_first_params(plan), frame) for frame in plan.frames[:1]]
        self._blocks += [self._blocks[0]._replace(frame=frame) for frame in plan.frames[1:]]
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
        plan, number = self._plan, len(attempt.residuals)
        self._attempt = attempt
        block = plan.block(number, precision.cast(self._blocks, self._stage.dtype))
        terms = plan.objective.conditions
        weight = _HEAVIER ** min(len(attempt.errors), 3) if attempt.steps else 1
        scales = {
            n: own * (1 if terms[n].interior or terms[n].measured else weight)
            for n, own in block.scales.items()
        }
        self._block = block._replace(scales=scales)
        params = self._blocks[number if attempt.errors else max(number - 1, 0)].params
        state = plan.phases[0].stage.start(
            plan.seeds, number + _MOST_BLOCKS * len(attempt.errors), self._block, params
        )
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
    params, problem = plan.first_params(0), plan.problem
    if not problem.guess:
        return params
    points = CollocationPoints(problem).probe(512).points
    columns = [list(problem.fields).index(name) for name in problem.guess]
    guesses = np.transpose([guess_at(problem, name, points) for name in problem.guess])
    layers = {name: network["output"] for name, network in params["networks"].items()}

    def with_layers(layers: Any) -> Params:
        networks = {n: own | {"output": layers[n]} for n, own in params["networks"].items()}
        return params | {"networks": networks}

    def misses(layers: Any, member: int) -> jax.Array:
        block_params = BlockParams(
            jax.tree.map(lambda a: a[member], with_layers(layers)), plan.frames[0]
        )
        fields = jax.vmap(lambda point: plan.network.fields(block_params, point))(points)
        return ((fields[:, columns] - guesses) / plan.frames[0].scales[None, columns]).ravel()

    with precision.on_host():
        vector, unravel = jax.flatten_util.ravel_pytree(precision.cast(layers, np.float64))

        def both(vector: jax.Array) -> jax.Array:
            rows = [misses(unravel(vector), member) for member in range(len(plan.seeds))]
            return jax.numpy.concatenate(rows) / np.sqrt(len(points))

        slopes, rows = programs.Compiled(lambda own: (jax.jacfwd(both)(own), both(own)))(vector)
        step = Dense(np.asarray(slopes)).factor(1e-4)[1](np.asarray(rows)[:, None])[:, 0]
        return with_layers(jax.device_get(unravel(vector - step)))


def _worst_place(
    coordinates: Sequence[str], points: Mapping[str, np.ndarray], sizes: Mapping[str, np.ndarray]
) -> dict[str, str]:
    """The term with the largest weighted residual, and the point where it is largest."""
    if not sizes:
        return {"term": "", "place": ""}
    term = max(sizes, key=lambda name: np.mean(sizes[name] ** 2))
    return {"term": term, "place": place_in_words(coordinates, points[term][sizes[term].argmax()])}
