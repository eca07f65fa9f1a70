"""A study's YAML file, and the config of each of its runs."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from acr_optax.pinn._config import presets, schema, yaml_input
from acr_optax.pinn._config.config import Config, anchored, read_config
from acr_optax.pinn._core import checks
from acr_optax.pinn._core.checks import Choice
from acr_optax.pinn._study.descent import Burst
from acr_optax.pinn._study.probes import PROBES
from acr_optax.pinn._study.search import SEARCHES, Search

MAX_RUNS = 1000  # a larger grid is likely a mistake
ROSENBROCK = "rosenbrock"  # the one case that is no preset or file
_SEED_KEYS = ("seed", "seeds")


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudySettings:
    """The keys of a study file."""

    cases: tuple[str, ...]
    variants: dict[str, Any]
    seeds: int = 8
    seed: int = 0
    set: dict[str, Any] = dataclasses.field(default_factory=dict)
    sweep: dict[str, Any] = dataclasses.field(default_factory=dict)
    tune: dict[str, Any] = dataclasses.field(default_factory=dict)
    tuning_seeds: int = 2
    search: Choice = "grid"
    record: tuple[Choice, ...] = ()
    bursts: tuple[float, ...] = ()
    burst_at: float = 0.25

    def __post_init__(self) -> None:
        checks.whole("seeds", self.seeds)
        checks.whole("tuning_seeds", self.tuning_seeds)
        if not self.cases or not self.variants:
            raise ValueError("a study needs at least one of cases and one of variants")
        checks.one_of("search", self.search, SEARCHES)
        if self.search == "walk" and len(list(schema.flattened(self.tune))) > 1:
            raise ValueError("search: walk follows one list, and tune has several; use grid")
        for factor in self.bursts:
            checks.positive("bursts", factor)
        if not 0 <= self.burst_at < 1:
            raise ValueError(f"burst_at must be at least 0 and below 1, got {self.burst_at}")
        if self.bursts and ROSENBROCK in map(str.lower, self.cases):
            raise ValueError("bursts need a case with a network, which rosenbrock has not")
        for probe in self.record:
            checks.one_of("record", probe, PROBES)


class TunedChoice(NamedTuple):
    """One choice of the tuned keys: in words, on the reported seeds, and on the tuning seeds."""

    words: str
    config: Config
    tuning: Config


class Entry(NamedTuple):
    """One row of the results. Without `tune`, it has one candidate."""

    case: str
    variant: str
    candidates: list[TunedChoice]
    burst: Burst


class StudyPlan(NamedTuple):
    entries: list[Entry]
    record: tuple[str, ...]
    search: Search


def is_study(path: Path) -> bool:
    return not _keys_of(path).keys().isdisjoint({"variants", "like"})


def read_plan(name_or_file: str, changes: Mapping[str, Any], seeds: int | None = None) -> StudyPlan:
    """The study's runs. `changes` apply to every one of them, and outrank its `set`."""
    path = presets.locate(name_or_file)
    if not is_study(path):
        raise ValueError(f"{name_or_file!r} is not a study, since it has no variants; use train")
    overrides = {} if seeds is None else {"seeds": seeds}
    settings = schema.build(StudySettings, _read(path) | overrides)
    sweep = _choices("sweep", settings.sweep)
    tune = _choices("tune", settings.tune)
    axes = settings.cases, sweep, settings.bursts or (1.0,), settings.variants
    count = math.prod(map(len, axes)) * len(tune)
    if count > MAX_RUNS:
        raise ValueError(f"the study has {count:,} runs, and the limit is {MAX_RUNS:,}")

    def entry(case: str, swept: dict[str, Any], factor: float, variant: Any) -> Entry:
        def candidate(tuned: dict[str, Any]) -> TunedChoice:
            layers = settings.set, anchored(changes, Path.cwd()), settings.variants[variant]
            config = _config(case, path.parent, *layers, swept, tuned)
            config = dataclasses.replace(config, seed=settings.seed, seeds=settings.seeds)
            later_seeds = {"seed": settings.seed + settings.seeds, "seeds": settings.tuning_seeds}
            words = _in_words(tuned) + (" (edge)" if _is_at_edge(tuned, tune) else "")
            return TunedChoice(words, config, dataclasses.replace(config, **later_seeds))

        burst = Burst() if factor == 1 else Burst(factor, settings.burst_at)
        shown = swept | ({"burst": f"{factor:g}"} if settings.bursts else {})
        name = ", ".join(filter(None, [Path(case).stem, _in_words(shown)]))
        with checks.prefixed(f"case {name!r}, variant {variant!r}"):
            return Entry(name, str(variant), [candidate(tuned) for tuned in tune], burst)

    entries = [entry(*e) for e in itertools.product(*axes)]
    if len({(entry.case, entry.variant) for entry in entries}) < len(entries):
        raise ValueError("two cases have the same name, or sweep or bursts has a value twice")
    return StudyPlan(entries, settings.record, SEARCHES[settings.search])


def _read(path: Path) -> dict[str, Any]:
    """The file's keys, over those of the study that it is `like`."""
    values = _keys_of(path)
    if (like := values.pop("like", None)) is None:
        return values
    return _keys_of(presets.locate(_beside(str(like), path.parent))) | values


def _keys_of(path: Path) -> dict[str, Any]:
    return {str(key).lower(): value for key, value in yaml_input.read(path).items()}


def _config(case: str, folder: Path, *layers: Any) -> Config:
    changes: dict[str, Any] = {}
    for layer in layers:
        if not isinstance(layer, Mapping | None):
            raise ValueError(f"a variant must hold keys of a config, got {layer!r}")
        changes = schema.merged(changes, anchored(schema.nested(layer or {}), folder))
    if any(key.lower() in _SEED_KEYS for key in changes):
        raise ValueError("seed and seeds belong at the top of a study, so that all runs share them")
    if case.lower() == ROSENBROCK:
        return schema.build(Config, {"problem": ROSENBROCK} | changes)
    return read_config(_beside(case, folder), changes)


def _beside(name_or_file: str, folder: Path) -> str:
    return str(folder / name_or_file) if Path(name_or_file).suffix else name_or_file


def _choices(section: str, values: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Every combination of one value for each key."""
    lists = dict(schema.flattened(values))
    for key, options in lists.items():
        if not isinstance(options, list) or not options:
            raise ValueError(f"{section}.{key} must be a list such as [1, 2], got {options!r}")
    if math.prod(map(len, lists.values())) > MAX_RUNS:
        raise ValueError(f"{section} has more than the limit of {MAX_RUNS:,} combinations")
    return [dict(zip(lists, chosen, strict=True)) for chosen in itertools.product(*lists.values())]


def _is_at_edge(choice: Mapping[str, Any], choices: Sequence[Mapping[str, Any]]) -> bool:
    """Whether it has the least or the greatest of some key's numbers."""
    for key, value in choice.items():
        numbers = {other[key] for other in choices if type(other[key]) in (int, float)}
        if len(numbers) > 1 and value in (min(numbers), max(numbers)):
            return True
    return False


def _in_words(choice: Mapping[str, Any]) -> str:
    def short(key: str) -> str:
        return key if key.endswith(".name") else key.rpartition(".")[2]

    return ", ".join(f"{short(key)} {value}" for key, value in choice.items())
