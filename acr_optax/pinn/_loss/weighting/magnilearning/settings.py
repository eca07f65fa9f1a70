"""What a user asks of MagniLearning, and whether a problem allows it."""

import dataclasses
import zlib
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

import numpy as np

from acr_optax.pinn._core import checks
from acr_optax.pinn._core.checks import Choice
from acr_optax.pinn._model.data import Data, loaded, read_measurements
from acr_optax.pinn._model.problem import Problem

ESTIMATORS = ("gauss_newton", "influence", "replicas")
_MOST_GROUPS = 1024  # each costs a refit at every update
_DATA_FILES = (".csv", ".tsv", ".txt", ".dat", ".xlsx", ".xlsm", ".npz", ".mat")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Magni:
    """MagniLearning: weighs parts of the loss by what leaving each one out would do.

    With a judge, whatever the judge is better off without is turned down, so a biased judge
    does harm. Without one, the paper's rules apply: they raise the parts that are hard to
    predict, and do not find bad data.

    Attributes:
        regions: Cuts space into this many regions, each with a weight.
        time_blocks: Cuts time into this many equal blocks, each with a weight.
        knowledge: The names of terms that may be wrong. With a judge each gets a weight;
            without, they are weighed in the regions that hold no measurement.
        judge: What you trust: held-out measurements as a `Data` or a file, or the names of terms.
        estimator: `"gauss_newton"`, `"influence"` or `"replicas"`.
        every: Steps between updates of the weights.
        warmup: Steps before the first update.
        batch_size: The most points that an update refits, over all terms; and the most it scores.
        power_schedule: Without a judge, fades the weights out on measurements and in on equations.
    """

    regions: int | None = None
    time_blocks: int | None = None
    knowledge: tuple[str, ...] | list[str] | str = ()
    judge: tuple[str, ...] | list[str] | str | Data | None = None
    estimator: Choice = "gauss_newton"
    every: int = 100
    warmup: int = 200
    batch_size: int = 256
    power_schedule: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "knowledge", _as_names("knowledge", self.knowledge))
        if not isinstance(self.judge, Data | None):
            object.__setattr__(self, "judge", _as_names("judge", self.judge))
        for name in ("regions", "time_blocks"):
            if (count := getattr(self, name)) is not None:
                checks.whole(f"weighting.{name}", count, least=2, most=_MOST_GROUPS)
        checks.one_of("weighting.estimator", self.estimator, ESTIMATORS)
        checks.whole("weighting.every", self.every)
        checks.whole("weighting.warmup", self.warmup, least=0)
        checks.whole("weighting.batch_size", self.batch_size, most=4096)

        if not (self.regions or self.time_blocks or self.knowledge):
            raise ValueError(
                "weighting has nothing to weigh; set regions, time_blocks or knowledge"
            )
        if self.judge == ():
            raise ValueError("weighting.judge names no term; name one, or leave the judge out")
        if self.judge is None and self.knowledge and not self.regions:
            raise ValueError("weighting.knowledge needs a judge, or regions for the paper's rule")
        if self.judge is not None and self.power_schedule:
            raise ValueError(
                "weighting.power_schedule would give bad data its weight back; "
                "use it only without a judge"
            )


def _as_names(option: str, value: Any) -> tuple[str, ...]:
    names = (str(value),) if isinstance(value, str | PurePath) else value
    if not isinstance(names, Iterable) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"weighting.{option} takes the names of terms, got {value!r}")
    return tuple(dict.fromkeys(names))


def judge_of(settings: Magni, problem: Problem) -> Data | tuple[str, ...] | None:
    """The judge: measurements that have been read and checked, or names of the problem's terms."""
    judge = settings.judge
    if judge is None:
        return None
    if not isinstance(judge, Data):
        first, *others = judge
        if others or first in problem.terms or not first.lower().endswith(_DATA_FILES):
            for name in judge:
                checks.one_of("term in weighting.judge:", name, problem.terms)
            return tuple(judge)
        judge = Data(first)
    with checks.prefixed("weighting.judge"):
        return loaded(judge, problem)


def describe_magni(settings: Magni, problem: Problem) -> dict[str, Any]:
    """The settings as plain values, with a fingerprint in place of a judge's measurements."""
    judge = judge_of(settings, problem)
    if isinstance(judge, Data):
        table = read_measurements(judge, problem)
        rows = np.stack([table[name] for name in sorted(table)], axis=1).astype("<f4")
        described = {"rows": len(rows), "crc32": zlib.crc32(rows.tobytes())}
    else:
        described = judge and list(judge)
    return vars(settings) | {"knowledge": list(settings.knowledge), "judge": described}
