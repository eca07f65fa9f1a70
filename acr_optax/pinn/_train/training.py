"""`train`: runs the phases in turn, and keeps the record of them."""

import contextlib
import dataclasses
import importlib.metadata
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import optax

from acr_optax.pinn._core import progress
from acr_optax.pinn._folder.record import Record
from acr_optax.pinn._folder.storage import Progress
from acr_optax.pinn._loss import blocks as marching
from acr_optax.pinn._loss.weighting import Magni, MagniRule
from acr_optax.pinn._methods.descent import Descent
from acr_optax.pinn._methods.gauss_newton import Polish
from acr_optax.pinn._methods.polish import GaussNewton
from acr_optax.pinn._methods.stage import Phase, State
from acr_optax.pinn._model.network import Layout, Params
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._results import scoring
from acr_optax.pinn._results.run import Run
from acr_optax.pinn._results.solution import Solution
from acr_optax.pinn._train.options import Options

Callback = Callable[[dict[str, float]], object]


def train(
    problem: Problem,
    model: Any,
    optimizer: optax.GradientTransformation,
    *,
    steps: int,
    batch_size: int = Options.batch_size,
    seed: int = Options.seed,
    out: str | os.PathLike[str] | None = None,
    seeds: int = Options.seeds,
    sampling: str = Options.sampling,
    balance: str | None = Options.balance,
    balance_every: int = Options.balance_every,
    causal: float | None = Options.causal,
    weighting: Magni | None = Options.weighting,
    march: int = Options.march,
    march_weight: float = Options.march_weight,
    polish: GaussNewton | None = Options.polish,
    log_every: int = Options.log_every,
    checkpoint_every: int = Options.checkpoint_every,
    callback: Callback | None = None,
    progress: bool = True,
) -> Run:
    """Trains a network to solve a problem, on all devices.

    Args:
        problem: The equations, conditions and measurements.
        model: A Flax module, linen or NNX, from one point's features to its fields.
        optimizer: Any Optax transformation. Its `update` gets `value`, `grad` and `value_fn`.
        steps: Optimizer steps, for each block of time.
        batch_size: Points a step inside the domain; see `Term`.
        seed: Fixes the initial weights and all points.
        out: A folder to save the run in. Called again with it, `train` resumes.
        seeds: Trains an ensemble of this many members under `vmap`, from `seed` upwards.
        sampling: `"adaptive"` draws more points where the residual is large, `"uniform"` does
            not, and `"fixed"` keeps one uniform batch throughout, as L-BFGS needs.
        balance: `"grad_norm"` or `"ntk"` evens out the terms' pull on the parameters.
        balance_every: Steps between updates of that balance.
        causal: The tolerance of causal weights, which hold later times back; 1 is usual.
        weighting: MagniLearning, which turns down regions, times and terms that do harm.
        march: Cuts time into this many blocks, and trains a network for each in turn.
        march_weight: The weight of the term that ties a block to the one before.
        polish: A finish by Gauss-Newton in float64, after the optimizer, in each block of time.
        log_every: Steps between rows of metrics, and in one compiled call.
        checkpoint_every: Steps between checkpoints.
        callback: Gets each row of metrics as a dict, with the `seconds` so far.
        progress: Whether to show the progress on standard error.

    Raises:
        FloatingPointError: If a term stops being finite. The last good checkpoint is kept.
        MemoryError: Before training, if the run cannot fit.
    """
    arguments = locals()
    options = Options(**{f.name: arguments[f.name] for f in dataclasses.fields(Options)})
    return Training(problem, model, optimizer, options, out).run(callback, progress)


class Training:
    """A run that has passed every check. Nothing is trained or written before `run`."""

    def __init__(
        self,
        problem: Problem,
        model: Any,
        optimizer: optax.GradientTransformation,
        options: Options,
        out: str | os.PathLike[str] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self._began = time.monotonic()
        if not isinstance(problem, Problem):
            raise TypeError(f"problem must be a pinn.Problem, got {problem!r}")
        if not hasattr(optimizer, "update"):
            raise TypeError("optimizer must be an Optax transformation: acr_optax.soap(3e-3)")
        self.problem, self.options = problem, options
        self.objectives = marching.objectives(problem, model, options)
        descents = [
            Descent(problem, objective, block, options, optimizer)
            for block, objective in enumerate(self.objectives)
        ]
        self._magni_rule = descents[0].magni
        self.phases = _with_finishes(descents, problem, model, options)
        for phase in self.phases:
            phase.check_memory()
        self.record = None if out is None else Record(out, problem, self.phases, config)
        saved = self.record and self.record.resume()
        self.progress, self.blocks, self.state = saved or (Progress(), list[Params](), None)
        self._began -= self.progress.seconds
        self._saved_step = self.progress.step
        self.scorer = None if problem.reference is None else scoring.Scorer(problem)

    def run(self, callback: Callback | None = None, show_progress: bool = True) -> Run:
        self._train(callback, show_progress)
        with self.phases[-1].own_traces():
            summary = self._summary()
            run = Run(Layout.of(self.problem), self._solution(), summary, self.progress.metrics)
            if self.record:
                self.record.finish(run, self.progress, self._magni())
        return run

    def _train(self, callback: Callback | None, show_progress: bool) -> None:
        if self.record:
            self.record.begin()
        total = sum(phase.steps for phase in self.phases)
        display = contextlib.nullcontext(lambda row: None)
        if show_progress and jax.process_index() == 0:
            display = progress.display(self.progress.step, total)
        with display as show:
            try:
                for row in self._rows():
                    show(row)
                    if callback:
                        callback(row | {"seconds": self._seconds()})
            except (KeyboardInterrupt, FloatingPointError):
                if jax.process_count() == 1:  # other hosts might never join the save
                    self._save()
                raise

    def _rows(self) -> Iterator[dict[str, float]]:
        """Trains, and yields the metrics as they come."""
        for number in range(max(len(self.progress.phase_steps) - 1, 0), len(self.phases)):
            with self.phases[number].own_traces():
                yield from self._rows_of_phase(number)

    def _rows_of_phase(self, number: int) -> Iterator[dict[str, float]]:
        phase, earlier = self.phases[number], self.progress.phase_steps[:number]
        done = sum(self.progress.phase_steps[number:])
        state = self.state if done and self.state else self._start(phase)
        while done < phase.steps:
            stop = _next_stop(phase, done)
            state = phase.advance(state, done, stop)
            self._raise_if_diverged(state, sum(earlier))
            blocks = [*self.blocks[: phase.block], jax.device_get(state.params)]
            logged = stop % phase.log_every == 0 or stop == phase.steps
            rows = [self._row(phase, state, blocks, sum(earlier) + stop)] if logged else []
            metrics, early_stops = self.progress.metrics + rows, self.progress.early_stops
            if stop < phase.steps and (reason := phase.reason_to_stop(state)):
                note = f"{phase.name} stopped after {stop} of {phase.steps} steps: {reason}"
                early_stops, stop = [*early_stops, note], phase.steps
            reached = Progress([*earlier, stop], self._seconds(), metrics, early_stops)
            # One statement, so that Ctrl-C never finds these out of step with each other.
            self.progress, self.blocks, self.state, done = reached, blocks, state, stop
            if stop % phase.checkpoint_every == 0 or stop == phase.steps:
                self._save()
            yield from rows

    def _start(self, phase: Phase) -> State:
        previous = self.blocks[phase.block - 1] if phase.block else None
        if self.state and len(self.blocks) > phase.block:
            return phase.start(self.blocks[-1], previous, self.state.method)
        # A finish leaves large weights that cancel, which are a poor start for the next block.
        return phase.start(None if self.options.polish else previous, previous)

    def _raise_if_diverged(self, state: State, earlier_steps: int) -> None:
        for name, steps in jax.device_get(state.failed_at).items():
            if steps.any():
                member = np.flatnonzero(steps)[0]
                raise FloatingPointError(
                    f"term {name!r} became NaN or infinite at step {earlier_steps + steps[member]} "
                    f"(seed {self.options.seed + member}); check it, or lower the learning rate"
                )

    def _row(
        self, phase: Phase, state: State, blocks: Sequence[Params], step: int
    ) -> dict[str, float]:
        columns = self._columns(phase, state, blocks)
        return {"step": step} | {name: float(np.mean(values)) for name, values in columns.items()}

    def _columns(self, phase: Phase, state: State, blocks: Sequence[Params]) -> dict[str, Any]:
        """Each metric of every member."""
        conditions, losses = phase.objective.conditions, jax.device_get(state.losses)
        columns = {
            "loss": sum(term.weight * losses[name] for name, term in conditions.items()),
            **{f"loss/{name}": losses[name] for name in conditions},
            **{f"unknown/{n}": v for n, v in Layout.of(self.problem).unknowns(blocks[-1]).items()},
        }
        if self.scorer:
            columns["relative_l2"] = self.scorer.quick_error(self._solution(blocks))
        return columns

    def _is_sound(self) -> bool:
        return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(self.blocks))

    def _save(self) -> None:
        is_new = self.progress.step > self._saved_step
        if self.record and self.state and is_new and self._is_sound():
            self.record.checkpoint(self.progress, self._solution(), self.state)
            self._saved_step = self.progress.step

    def _solution(self, blocks: Sequence[Params] | None = None) -> Solution:
        return Solution([objective.network for objective in self.objectives], blocks or self.blocks)

    def _magni(self) -> tuple[MagniRule, Any] | None:
        """The rule and its last state, if the run has MagniLearning."""
        rule = self._magni_rule
        return rule and self.state and (rule, jax.device_get(self.state.method.weights["magni"]))

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _summary(self) -> dict[str, Any]:
        solution, options = self._solution(), self.options
        errors = self.scorer.error(solution) if self.scorer else None
        unknowns = Layout.of(self.problem).unknowns(self.blocks[-1])
        summary = {
            "relative_l2": None if errors is None else float(errors.mean()),
            "unknowns": {name: float(values.mean()) for name, values in unknowns.items()},
            **scoring.fresh_residuals(self.objectives, solution),
        }
        if magni := self._magni():
            rule, state = magni
            summary["weights"] = rule.table(state)
        if options.seeds > 1:
            summary["ensemble"] = {
                "seeds": list(range(options.seed, options.seed + options.seeds)),
                "relative_l2": None if errors is None else _spread(errors),
                "unknowns": {name: _spread(values) for name, values in unknowns.items()},
            }
        packages = ("acr-optax", "jax", "optax", "flax", "orbax-checkpoint")
        return summary | {
            "steps": self.progress.step,
            "early_stops": self.progress.early_stops,
            "seconds": round(self._seconds(), 2),
            "device": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
            "versions": {name: importlib.metadata.version(name) for name in packages},
        }


def _with_finishes(
    descents: Sequence[Descent], problem: Problem, model: Any, options: Options
) -> list[Phase]:
    if options.polish is None:
        return list(descents)
    larger = dataclasses.replace(options, batch_size=options.polish.batch_size)
    blocks = zip(descents, marching.objectives(problem, model, larger), strict=True)
    return [
        phase
        for descent, objective in blocks
        for phase in (descent, Polish(objective, descent, options.polish))
    ]


def _next_stop(phase: Phase, done: int) -> int:
    """The step at which the next compiled call ends: for a row of metrics or a checkpoint."""
    intervals = (phase.log_every, phase.checkpoint_every, phase.steps)
    return min((done // interval + 1) * interval for interval in intervals)


def _spread(values: np.ndarray) -> dict[str, Any]:
    return {"mean": float(values.mean()), "std": float(values.std(ddof=1)), "all": values.tolist()}
