"""Runs the phases of a plan in turn, and keeps the record of them."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from acr_optax.pinn._core import precision, progress
from acr_optax.pinn._folder import checkpoints, format_1, identity, signals
from acr_optax.pinn._folder.checkpoints import Progress
from acr_optax.pinn._folder.record import Record
from acr_optax.pinn._folder.storage import RunFolder
from acr_optax.pinn._loss.conditions import Block, in_own_units
from acr_optax.pinn._loss.weighting import by_component
from acr_optax.pinn._methods.outcome import Ending, Outcome
from acr_optax.pinn._methods.stage import Stage, State
from acr_optax.pinn._methods.units import Units
from acr_optax.pinn._model.layout import BlockParams
from acr_optax.pinn._model.modules import is_nnx
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._results import scoring, summary
from acr_optax.pinn._results.run import Run
from acr_optax.pinn._results.solution import Solution
from acr_optax.pinn._train import diagnosis
from acr_optax.pinn._train.options import Options
from acr_optax.pinn._train.plan import Phase, Plan

Row = dict[str, float]
Callback = Callable[[Row], object]


class LogEntry(NamedTuple):
    """A moment of training. `columns` has each metric of every member."""

    step: int
    stage: Stage
    block: Block
    state: State
    columns: dict[str, np.ndarray]

    def means(self) -> Row:
        return {"step": self.step} | {n: float(np.mean(v)) for n, v in self.columns.items()}


class Training:
    """A run that has passed every check. Nothing is trained or written before `run` or `train`."""

    def __init__(
        self,
        problem: Problem,
        model: Any,
        optimizer: optax.GradientTransformation,
        options: Options,
        out: str | os.PathLike[str] | None = None,
        config: Mapping[str, Any] | None = None,
        init: Any = None,
    ) -> None:
        self._began = time.monotonic()
        units = _saved_units(out, problem, options)
        self.plan = Plan(problem, model, optimizer, options, units, init)
        self.progress = Progress()
        self.solution = Solution(self.plan.network)
        self.state: State | None = None
        self.fresh = scoring.FreshPoints(self.plan.objective)
        self.record = None if out is None else Record(out, problem, *self.plan.manifest(config))
        self._resume()
        self.scorer = None if problem.reference is None else scoring.Scorer(problem)

    def run(self, callback: Callback | None = None, show_progress: bool = True) -> Run:
        with self._working():
            stops = self._train(LogEntry.means, callback, show_progress, may_diverge=False)
            assert self.state is not None
            weights = jax.device_get(self.state.method.weights)
            reports = [self.plan.rules[name].report(weights[name]) for name in weights]
            reports = [report for report in reports if report]
            found = summary.of_solution(self.solution, self.scorer, self.plan.seeds)
            found |= scoring.residual_summary(self.plan.objective, self.fresh_squares())
            found |= {"weights": [row for r in reports for row in r.table]} if reports else {}
            found |= {"steps": self.progress.step, "early_stops": self.progress.early_stops + stops}
            found |= summary.of_work(self._seconds())
            run = Run(self.solution, found, self.progress.metrics, self.plan.problem.domain)
            if self.record:
                self.record.finish(run, self.progress, reports)
        diagnosis.warn_if_members_disagree(found)
        if show_progress and is_nnx(self.plan.network.model):
            progress.say("the trained module is run.model; the one given to train is unchanged")
        return run

    def train(self, row_of: Callable[[LogEntry], Row], show_progress: bool) -> None:
        """For a study: the rows are the caller's own, and members go on if one diverges."""
        with self._working():
            self._train(row_of, None, show_progress, may_diverge=True)

    def fresh_squares(self) -> list[dict[str, scoring.Squares]]:
        trained = self.solution.blocks
        return [
            self.fresh(params, in_own_units(self.plan.block(number, trained)))
            for number, (params, _) in enumerate(trained)
        ]

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        with self.record.working() if self.record else contextlib.nullcontext():
            if self.record:
                if self.record.has_moved_on():  # another job had the folder since the checks
                    self._resume()
                self.record.begin()
            yield

    def _resume(self) -> None:
        if not self.record or not (saved := self.record.resume()):
            return
        plan = self.plan
        taken = saved.progress.phase_steps
        if len(taken) > 1:  # until then, a finish can still be added, changed or removed
            self.record.refuse(self.record.change_in("polish"))
        for number, (phase, steps) in enumerate(zip(plan.phases, taken, strict=False), start=1):
            # Only the stage under way can be made longer, and none shorter than it has been.
            if phase.stage.steps < steps or (phase.stage.steps > steps and number < len(taken)):
                self.record.refuse(
                    f"{phase.option} is {phase.stage.steps}, and {steps} have been taken"
                )

        phase = plan.phases[len(taken) - 1]
        trained = list(map(BlockParams, saved.params, plan.frames))
        if saved.frames is None and plan.options.march > 1:
            block = plan.block(phase.block, trained)
            fresh = phase.stage.start(plan.seeds, phase.block, block, saved.params[-1])
            absent = [name for name, is_present in block.present.items() if not is_present]
            self.state = format_1.state_from(saved.state, jax.device_get(fresh), absent)
        else:
            self.state = checkpoints.state_from(saved.state, plan.state_shapes[phase.stage])
        self._began -= saved.progress.seconds - self.progress.seconds
        self.progress = saved.progress
        self.solution = self.solution.with_blocks(trained)

    def _train(
        self,
        row_of: Callable[[LogEntry], Row],
        callback: Callback | None,
        show_progress: bool,
        may_diverge: bool,
    ) -> list[str]:
        """Returns a note if the callback ended the run, which can still be resumed."""
        phases = self.plan.phases
        total = sum(phase.stage.steps for phase in phases)
        shown = show_progress and not jax.process_index()
        with progress.display(self.progress.step, total, shown) as show:
            try:
                for number in range(max(len(self.progress.phase_steps) - 1, 0), len(phases)):
                    for row in self._rows(number, row_of, may_diverge):
                        show(row)
                        if callback:
                            callback(row | {"seconds": self._seconds()})
            except StopIteration:
                self._save(may_diverge)
                return [f"the callback stopped the run after {self.progress.step} of {total} steps"]
            except (KeyboardInterrupt, SystemExit, FloatingPointError):
                if jax.process_count() == 1:  # other hosts might never join the save
                    self._save(may_diverge)
                raise
        return []

    def _rows(
        self, number: int, row_of: Callable[[LogEntry], Row], may_diverge: bool
    ) -> Iterator[Row]:
        """Trains one phase, and yields the metrics as they come."""
        phase = self.plan.phases[number]
        stage = phase.stage
        earlier = self.progress.phase_steps[:number]
        done = sum(self.progress.phase_steps[number:])
        block = self.plan.block(phase.block, self.solution.blocks)
        state = self.state if done and self.state else self._start(phase, block)
        while done < stage.steps:
            if self.record:
                self.record.exit_if_terminated()
            stop = phase.next_stop(done)
            state, outcome = stage(state, block, done, stop)
            if outcome.ending is Ending.DIVERGED and not may_diverge:
                outcome = outcome._replace(steps=sum(earlier) + outcome.steps)
                raise self._divergence(outcome, phase, block)
            if not self.progress.step and not may_diverge and not self.plan.units:
                self._review_scales(block)
            latest = BlockParams(stage.result(state), block.frame)
            solution = self.solution.with_blocks([*self.solution.blocks[: phase.block], latest])
            rows = []
            if stop % phase.log_every == 0 or stop == stage.steps:
                columns = self._columns(state, block, solution) | stage.columns(state, stop)
                rows.append(row_of(LogEntry(sum(earlier) + stop, stage, block, state, columns)))
            notes = []
            if outcome.ending in (Ending.STALLED, Ending.MET_NAN):
                name = stage.purpose.name
                notes.append(f"{name} stopped after {stop} of {stage.steps} steps: {outcome}")
                stop = stage.steps
            reached = dataclasses.replace(
                self.progress,
                phase_steps=[*earlier, stop],
                seconds=self._seconds(),
                metrics=self.progress.metrics + rows,
                early_stops=self.progress.early_stops + notes,
            )
            # One statement, so that Ctrl-C never finds these out of step with each other.
            self.progress, self.solution, self.state, done = reached, solution, state, stop
            if stop % phase.checkpoint_every == 0 or stop == stage.steps:
                self._save(may_diverge)
            yield from rows

    def _start(self, phase: Phase, block: Block) -> State:
        trained = self.solution.blocks
        where = (self.plan.seeds, phase.block, block)
        if self.state and len(trained) > phase.block:
            return phase.stage.start(*where, trained[-1].params, self.state.method)
        return phase.stage.start(*where, self.plan.starting_params(phase.block, trained))

    def _review_scales(self, block: Block) -> None:
        random = precision.cast(self.plan.first_params(0), self.plan.phases[-1].stage.dtype)
        zero = random | {"networks": jax.tree.map(np.zeros_like, random["networks"])}
        diagnosis.warn_if_badly_scaled(
            self.plan.objective, self.fresh(zero, block), self.fresh(random, block)
        )

    def _divergence(self, outcome: Outcome, phase: Phase, block: Block) -> FloatingPointError:
        advice = diagnosis.cause_of_nan(self.fresh(self.plan.first_params(phase.block), block))
        return FloatingPointError(f"{outcome} (seed {self.plan.seeds[outcome.member]}); {advice}")

    def _columns(self, state: State, block: Block, solution: Solution) -> dict[str, Any]:
        losses = jax.device_get(state.losses)
        columns: dict[str, Any] = {"loss": 0}
        for name, term in self.plan.objective.conditions.items():
            if block.present.get(name, True):
                columns[f"loss/{name}"] = losses[name].sum(axis=1)
                columns |= by_component(f"loss/{name}", losses[name])
                columns["loss"] += term.weight * columns[f"loss/{name}"]
        for name, values in solution.layout.unknowns(solution.blocks[-1]).items():
            columns[f"unknown/{name}"] = values
        if self.scorer:
            columns["relative_l2"] = self.scorer.quick_error(solution)
        return columns

    @signals.uninterrupted()
    def _save(self, may_diverge: bool) -> None:
        is_sound = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(self.solution.blocks))
        if self.record and self.state and (is_sound or may_diverge):
            arrays = checkpoints.named_leaves(jax.device_get(self.state))
            self.record.checkpoint(self.progress, self.solution, arrays)

    def _seconds(self) -> float:
        return time.monotonic() - self._began


def _saved_units(out: Any, problem: Problem, options: Options) -> Units | None:
    """Another processor would find slightly different ones, which the weights would not suit."""
    manifest = options.units and out is not None and RunFolder(out).manifest()
    if not manifest or not manifest.get("units"):
        return None
    current = identity.of_problem(problem)
    if identity.first_change({name: manifest["identity"].get(name) for name in current}, current):
        return None
    return Units.from_plain(manifest["units"])
