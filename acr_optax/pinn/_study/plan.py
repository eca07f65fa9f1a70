"""A study's YAML file, and the config of each of its runs."""

import dataclasses
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from acr_optax.pinn._config import presets, schema, yaml_input
from acr_optax.pinn._config.config import Config, anchored, read_config
from acr_optax.pinn._core import checks
from acr_optax.pinn._core.checks import Choice
from acr_optax.pinn._study.probes import PROBES

MAX_RUNS = 1000
ROSENBROCK = "rosenbrock"  # the one case that is no preset or file
_SEED_KEYS = ("seed", "seeds")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The keys of a study file."""

    cases: tuple[str, ...]
    variants: dict[str, Any]
    seeds: int = 8
    seed: int = 0
    set: dict[str, Any] = dataclasses.field(default_factory=dict)
    sweep: dict[str, Any] = dataclasses.field(default_factory=dict)
    tune: dict[str, Any] = dataclasses.field(default_factory=dict)
    tuning_seeds: int = 2
    record: tuple[Choice, ...] = ()

    def __post_init__(self) -> None:
        checks.whole("seeds", self.seeds)
        checks.whole("tuning_seeds", self.tuning_seeds)
        if not self.cases or not self.variants:
            raise ValueError("a study needs at least one of cases and one of variants")
        for probe in self.record:
            checks.one_of("record", probe, PROBES)


class Entry(NamedTuple):
    """One row of the results.

    Attributes:
        candidates: For each choice of the tuned keys: that choice in words, the config that is
            reported if it wins, and the config on the tuning seeds. Without `tune` there is one.
    """

    case: str
    variant: str
    candidates: list[tuple[str, Config, Config]]


class Plan(NamedTuple):
    entries: list[Entry]
    record: tuple[str, ...]


def is_study(path: Path) -> bool:
    return any(str(key).lower() in ("variants", "like") for key in yaml_input.read(path))


def read_plan(name_or_file: str, changes: Mapping[str, Any], seeds: int | None = None) -> Plan:
    """The study's runs. `changes` apply to every one of them, and outrank its `set`."""
    path = presets.locate(name_or_file)
    if not is_study(path):
        raise ValueError(f"{name_or_file!r} is not a study, since it has no variants; use train")
    settings = schema.build(Settings, _read(path) | ({} if seeds is None else {"seeds": seeds}))
    sweep, tune = _choices("sweep", settings.sweep), _choices("tune", settings.tune)
    count = len(settings.cases) * len(sweep) * len(settings.variants) * len(tune)
    if count > MAX_RUNS:
        raise ValueError(f"the study has {count:,} runs, and the limit is {MAX_RUNS:,}")

    def entry(case: str, swept: dict[str, Any], variant: Any) -> Entry:
        def candidate(tuned: dict[str, Any]) -> tuple[str, Config, Config]:
            layers = settings.set, anchored(changes, Path.cwd()), settings.variants[variant]
            config = _config(case, path.parent, *layers, swept, tuned)
            config = dataclasses.replace(config, seed=settings.seed, seeds=settings.seeds)
            later_seeds = {"seed": settings.seed + settings.seeds, "seeds": settings.tuning_seeds}
            return _in_words(tuned), config, dataclasses.replace(config, **later_seeds)

        name = ", ".join(filter(None, [Path(case).stem, _in_words(swept)]))
        try:
            return Entry(name, str(variant), [candidate(tuned) for tuned in tune])
        except ValueError as error:
            raise ValueError(f"case {name!r}, variant {variant!r}: {error}") from error

    entries = [entry(*e) for e in itertools.product(settings.cases, sweep, settings.variants)]
    if len({(entry.case, entry.variant) for entry in entries}) < len(entries):
        raise ValueError("two cases have the same name, or sweep has a value twice")
    return Plan(entries, settings.record)


def _read(path: Path) -> dict[str, Any]:
    """The file's keys, over those of the study that it is `like`."""
    values = {str(key).lower(): value for key, value in yaml_input.read(path).items()}
    if (like := values.pop("like", None)) is None:
        return values
    inherited = yaml_input.read(presets.locate(_beside(str(like), path.parent)))
    return {str(key).lower(): value for key, value in inherited.items()} | values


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
    count = 1
    for key, options in lists.items():
        if not isinstance(options, list) or not options:
            raise ValueError(f"{section}.{key} must be a list such as [1, 2], got {options!r}")
        if (count := count * len(options)) > MAX_RUNS:
            raise ValueError(f"{section} has more than the limit of {MAX_RUNS:,} combinations")
    return [dict(zip(lists, chosen, strict=True)) for chosen in itertools.product(*lists.values())]


def _in_words(choice: Mapping[str, Any]) -> str:
    def short(key: str) -> str:
        return key if key.endswith(".name") else key.rpartition(".")[2]

    return ", ".join(f"{short(key)} {value}" for key, value in choice.items())
