"""One variant on all its seeds: a run in which divergence is a result."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from acr_optax.pinn._config.config import NATURAL, Config
from acr_optax.pinn._core.parallel import over_members
from acr_optax.pinn._core.programs import Compiled
from acr_optax.pinn._loss.conditions import Block
from acr_optax.pinn._methods.descent import Descent
from acr_optax.pinn._methods.stage import Stage, State
from acr_optax.pinn._results import scoring
from acr_optax.pinn._study.descent import Burst, SharedDescent
from acr_optax.pinn._study.probes import PROBES
from acr_optax.pinn._train.plan import Plan
from acr_optax.pinn._train.training import LogEntry, Training

STEP_SECONDS = "seconds_per_step"
_BLOWN_UP = 10.0  # a relative error; zero everywhere has 1


@dataclasses.dataclass(frozen=True)
class TrialResult:
    """What a variant came to.

    Attributes:
        measure: What `scores` are: `"relative L2"`, or `"loss"` where there is no reference.
        scores: One for each seed; infinite for a seed that diverged.
        metrics: Rows of means over the seeds that had not diverged by then.
        profile: For a problem in one dimension, the coordinate and then each seed's first field.
        reference: That field of the reference, at the same places.
    """

    measure: str
    scores: np.ndarray
    metrics: list[dict[str, float]]
    profile: np.ndarray | None = None
    reference: np.ndarray | None = None


class StudyTrial:
    """Saves and resumes as any run does. Its members go on when one of them diverges."""

    def __init__(self, config: Config, out: Path, record: Sequence[str], burst: Burst) -> None:
        if "confidence" in record and config.optimizer.rectifier != "acr":
            record = [name for name in record if name != "confidence"]
        if burst != Burst() and config.optimizer.name == NATURAL:
            raise ValueError(f"bursts scale a gradient, and {NATURAL} takes none")
        if config.curriculum:
            raise ValueError("a study cannot have a curriculum; train that first, and set init")
        self._training = Training(*config.build(), config, out, config.as_dict(), config.init)
        _share_descent(self._training.plan, config, burst)
        self._probes = [PROBES[name] for name in record]
        self._probe = Compiled(self._measure)
        self._clock: tuple[Stage, int, float] | None = None

    def outcome(self, show_progress: bool) -> TrialResult:
        training = self._training
        scorer = training.scorer
        training.train(self._row, show_progress)
        assert training.state is not None
        with np.errstate(all="ignore"):
            scores = scorer.error(training.solution) if scorer else self._fresh_losses()
        failed = np.any(jax.tree.leaves(jax.device_get(training.state.failed_at)), axis=0)
        scores = np.where(~failed & (scores < (_BLOWN_UP if scorer else np.inf)), scores, np.inf)
        measure = "relative L2" if scorer else "loss"
        return TrialResult(measure, scores, training.progress.metrics, *self._profile())

    def _row(self, entry: LogEntry) -> dict[str, float]:
        step, stage, block, state, columns = entry
        row = dict[str, float](step=step)
        if self._clock and self._clock[0] is stage:  # a stage's first call compiles
            row[STEP_SECONDS] = (time.perf_counter() - self._clock[2]) / (step - self._clock[1])
        if self._probes and isinstance(stage, Descent):
            columns |= jax.device_get(self._probe(state, block))
        row |= {name: _finite_mean(values) for name, values in columns.items()}
        self._clock = stage, step, time.perf_counter()
        return row

    def _measure(self, state: State, block: Block) -> dict[str, jax.Array]:
        def of_member(state: State, history: Any) -> dict[str, jax.Array]:
            objective = self._training.plan.objective.at(block._replace(history=history))
            return {n: v for probe in self._probes for n, v in probe(objective, state).items()}

        return over_members(of_member)(state, block.history)

    def _fresh_losses(self) -> np.ndarray:
        loss = functools.partial(scoring.loss_of, self._training.plan.objective)
        return np.mean(list(map(loss, self._training.fresh_squares())), axis=0)

    def _profile(self) -> tuple[np.ndarray | None, np.ndarray | None]:
        problem = self._training.plan.problem
        (low, high), *others = problem.domain.bounds.values()
        if others:
            return None, None
        places = np.linspace(low, high, 101)[:, None]
        profile = np.vstack([places.T, self._training.solution.fields(places)[..., 0]])
        truth = scoring.reference_at(problem, places) if self._training.scorer else {}
        return profile, truth.get(next(iter(problem.fields)))


def _share_descent(plan: Plan, config: Config, burst: Burst) -> None:
    plain = plan.phases[0].stage
    assert isinstance(plain, Descent)
    shared = SharedDescent(plain, config, burst)
    plan.phases = [
        phase._replace(stage=shared) if phase.stage is plain else phase for phase in plan.phases
    ]
    plan.state_shapes[shared] = plan.state_shapes.pop(plain)


def _finite_mean(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)].astype(float)
    return float(finite.mean()) if finite.size else np.nan
