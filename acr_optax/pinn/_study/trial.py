"""One variant on all its seeds: a run in which divergence is a result."""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from acr_optax.pinn._config.config import Config
from acr_optax.pinn._methods.descent import Descent
from acr_optax.pinn._methods.stage import Phase, State, over_members
from acr_optax.pinn._model.network import Params
from acr_optax.pinn._results import scoring
from acr_optax.pinn._study.probes import PROBES
from acr_optax.pinn._train.training import Training

STEP_SECONDS = "seconds_per_step"


@dataclasses.dataclass(frozen=True)
class Outcome:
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


class Trial(Training):
    """Saves and resumes as any run does. Its members go on when one of them diverges."""

    def __init__(self, config: Config, out: Path, record: Sequence[str]) -> None:
        if "confidence" in record and config.optimizer.rectifier != "acr":
            record = [name for name in record if name != "confidence"]
        super().__init__(*config.build(), config, out, config.as_dict())
        self._probes = [PROBES[name] for name in record]
        self._clock: tuple[Phase, int, float] | None = None

    def outcome(self, show_progress: bool) -> Outcome:
        self._train(None, show_progress)
        assert self.state is not None
        with self.phases[-1].own_traces():
            scores = self.scorer.error(self._solution()) if self.scorer else self._fresh_losses()
            failed = np.any(jax.tree.leaves(jax.device_get(self.state.failed_at)), axis=0)
            scores = np.where(failed | np.isnan(scores), np.inf, scores)
            measure = "relative L2" if self.scorer else "loss"
            return Outcome(measure, scores, self.progress.metrics, *self._profile())

    def _raise_if_diverged(self, state: State, earlier_steps: int) -> None:
        pass

    def _is_sound(self) -> bool:
        return True

    def _row(
        self, phase: Phase, state: State, blocks: Sequence[Params], step: int
    ) -> dict[str, float]:
        now, row = time.perf_counter(), dict[str, float](step=step)
        if self._clock and self._clock[0] is phase:  # a phase's first call compiles
            row[STEP_SECONDS] = (now - self._clock[2]) / (step - self._clock[1])
        columns = self._columns(phase, state, blocks)
        if self._probes and isinstance(phase, Descent):
            columns |= jax.device_get(self._probe(phase)(state))
        row |= {name: _finite_mean(values) for name, values in columns.items()}
        self._clock = phase, step, time.perf_counter()
        return row

    @functools.cached_property
    def _probe(self) -> Callable[[Phase], Any]:
        def measure(phase: Phase, state: State) -> dict[str, jax.Array]:
            return {n: v for p in self._probes for n, v in p(phase.objective, state).items()}

        return functools.cache(lambda p: jax.jit(over_members(functools.partial(measure, p))))

    def _fresh_losses(self) -> np.ndarray:
        with jax.enable_x64(self.phases[-1].float64):
            by_block = [
                jax.jit(over_members(functools.partial(scoring.fresh_loss, objective)))(*params)
                for objective, *params in zip(
                    self.objectives, self.blocks, [None, *self.blocks], strict=False
                )
            ]
        return np.mean(jax.device_get(by_block), axis=0)

    def _profile(self) -> tuple[np.ndarray | None, np.ndarray | None]:
        (low, high), *others = self.problem.domain.bounds.values()
        if others:
            return None, None
        places = np.linspace(low, high, 101)[:, None]
        profile = np.vstack([places.T, self._solution().fields(places)[..., 0]])
        truth = scoring.reference_at(self.problem, places) if self.scorer else {}
        return profile, truth.get(next(iter(self.problem.fields)))


def _finite_mean(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)].astype(float)
    return float(finite.mean()) if finite.size else np.nan
