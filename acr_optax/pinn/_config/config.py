"""Configs: a YAML file and `--set` changes become a problem, a model and an optimizer."""

import dataclasses
import inspect
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import optax

import acr_optax
from acr_optax._compensation import compensate_rounding
from acr_optax._natural_soap import rising_ridge
from acr_optax.pinn import _catalog
from acr_optax.pinn._config import presets, schema, yaml_input
from acr_optax.pinn._core import checks
from acr_optax.pinn._core.checks import Choice
from acr_optax.pinn._model.models import MODELS, Model, PartitionOfUnity
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._train.options import Options

NATURAL = "natural_soap"
PRECONDITIONERS = {
    NATURAL: acr_optax.precondition_by_natural_soap,
    "soap": acr_optax.precondition_by_soap,
    "adam": acr_optax.precondition_by_adam,
    "sophia": acr_optax.precondition_by_sophia,
    "adahessian": acr_optax.precondition_by_adahessian,
}
RECTIFIERS = ("acr", "radam", "none")
SCHEDULES = ("quadratic", "cosine", "exponential", "constant")
# With these, a config builds what `acr_optax.natural_soap` does.
_NATURAL_DEFAULTS = {
    "learning_rate": 0.8,
    "warmup": 0,
    "hold": 0.5,
    "b1": 0.7,
    "b2": 0.97,
    "precondition_frequency": 20,
    "acr": {"gain": 0.0, "eps": 0.0, "fallback": "skip"},
}
_LEAST_NATURAL_RATE = 0.05  # a lower rate was most likely meant for another optimizer
_FILE_KEYS = {
    "problem": r"\.py(:|$)",
    "init": r"^(?!none$)",
    "judge": r"\.(csv|tsv|txt|dat|npz|mat)$",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    name: Choice = "mlp"
    width: int = Model.width
    depth: int = Model.depth
    activation: Choice = "tanh"
    fourier_scale: float | None = None
    harmonics: int = 1
    factorize: bool = False
    regions: int = PartitionOfUnity.regions

    def build(self) -> Model:
        settings = dataclasses.asdict(self)
        checks.one_of("model.name", name := settings.pop("name"), MODELS)
        if MODELS[name] is not PartitionOfUnity:
            del settings["regions"]
        return MODELS[name](**settings)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AcrConfig:
    b_s: float = 0.99
    tau: float = 0.1
    gain: float = 0.1
    rho_safe: float = 10.0
    eps: float = 1e-8
    fallback: Choice = "unrectified"
    bootstrap: bool = False

    def build(self) -> optax.GradientTransformation:
        settings = dataclasses.asdict(self)
        confidence = acr_optax.bootstrap_confidence() if settings.pop("bootstrap") else None
        return acr_optax.rectify_by_acr(**settings, confidence=confidence)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    name: Choice = "soap"
    rectifier: Choice = "acr"
    learning_rate: float = 3e-3
    schedule: Choice = "quadratic"
    warmup: int = 200
    hold: float = 0.3
    final_fraction: float = 0.0
    b1: float = 0.99
    b2: float = 0.993
    eps: float = 1e-8
    weight_decay: float = 0.0
    clip_norm: float | None = None
    precondition_frequency: int = 10
    precondition_1d: bool = False
    sketch_size: int = 384
    acr: AcrConfig = AcrConfig()

    def __post_init__(self) -> None:
        checks.one_of("optimizer.name", self.name, PRECONDITIONERS)
        checks.one_of("optimizer.rectifier", self.rectifier, RECTIFIERS)
        checks.one_of("optimizer.schedule", self.schedule, SCHEDULES)
        checks.positive("optimizer.learning_rate", self.learning_rate)
        checks.whole("optimizer.warmup", self.warmup, least=0)
        checks.between("optimizer.hold", self.hold, 0, 1)
        checks.between("optimizer.final_fraction", self.final_fraction, 0, 1)
        checks.between("optimizer.weight_decay", self.weight_decay, 0)
        if self.schedule == "exponential":
            checks.positive("optimizer.final_fraction", self.final_fraction)
        if self.clip_norm is not None:
            checks.positive("optimizer.clip_norm", self.clip_norm)
        if self.clip_norm is not None and self.name == NATURAL:
            raise ValueError(f"optimizer.clip_norm clips gradients, and {NATURAL} takes none")

    def build(self, steps: int, rate: optax.Schedule | None = None) -> optax.GradientTransformation:
        """`rate` takes the place of the config's schedule."""
        precondition = PRECONDITIONERS[self.name]
        offered = vars(self) | {"ridge": rising_ridge(steps)}
        accepted = inspect.signature(precondition).parameters
        settings = {name: value for name, value in offered.items() if name in accepted}
        rectifiers = {
            "acr": self.acr.build,
            "radam": acr_optax.rectify_by_radam,
            "none": acr_optax.unrectified,
        }
        return optax.chain(
            optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity(),
            precondition(**settings),
            rectifiers[self.rectifier](),
            optax.add_decayed_weights(self.weight_decay) if self.weight_decay else optax.identity(),
            optax.scale_by_learning_rate(rate or self.rate(steps)),
            *([compensate_rounding()] if self.name == NATURAL else []),
        )

    def rate(self, steps: int) -> optax.Schedule:
        """A linear warm-up, the peak until `hold` of the steps, then the decay."""
        peak = self.learning_rate
        final = self.final_fraction
        decay_from = max(round(self.hold * steps), self.warmup)
        length = max(steps - decay_from, 1)
        decays = {
            "quadratic": lambda: optax.polynomial_schedule(peak, final * peak, 2, length),
            "cosine": lambda: optax.cosine_decay_schedule(peak, length, final),
            "exponential": lambda: optax.exponential_decay(peak, length, final),
            "constant": lambda: optax.constant_schedule(peak),
        }
        rise = optax.linear_schedule(0 if self.warmup else peak, peak, max(self.warmup, 1))
        return optax.join_schedules([rise, decays[self.schedule]()], [decay_from])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(Options):
    """The options of `train`, and what to train.

    Attributes:
        curriculum: Changes by dotted key, one set for each run that comes before this one.
    """

    problem: str
    parameters: dict[str, Any] = dataclasses.field(default_factory=dict)
    init: str | None = None
    curriculum: tuple[dict[str, Any], ...] | None = None
    model: ModelConfig = ModelConfig()
    optimizer: OptimizerConfig = OptimizerConfig()

    def build(self) -> tuple[Problem, Model, optax.GradientTransformation]:
        if self.optimizer.name == NATURAL and self.optimizer.learning_rate < _LEAST_NATURAL_RATE:
            checks.warn(
                f"optimizer.learning_rate is {self.optimizer.learning_rate:g}, and {NATURAL} takes "
                "that share of each Gauss-Newton step; use 0.2 to 1, or optimizer.name=soap"
            )
        model = self.model.build()
        optimizer = self.optimizer.build(self.steps)
        return _catalog.resolve(self.problem, self.parameters), model, optimizer

    def as_dict(self) -> dict[str, Any]:
        values = {"problem": self.problem} | dataclasses.asdict(self)
        return values | {"curriculum": list(self.curriculum) if self.curriculum else None}

    def stages(self) -> list["Config"]:
        """The runs of the curriculum, and last this one."""
        return [*map(self.changed, self.curriculum or ()), self]

    def changed(self, changes: Mapping[str, Any]) -> "Config":
        """Without a curriculum. Another optimizer starts from its own defaults."""
        changes = schema.nested(changes)
        values = self.as_dict() | {"curriculum": None}
        if _optimizer_named(changes) not in (None, self.optimizer.name):
            del values["optimizer"]
        return _built(schema.merged(values, changes))


def read_config(name_or_file: str, changes: Mapping[str, Any]) -> Config:
    """A preset or a YAML file, with changes by dotted key."""
    path = presets.locate(name_or_file)
    values = anchored(schema.nested(yaml_input.read(path)), path.parent)
    return _built(schema.merged(values, anchored(changes, Path.cwd())))


def _built(values: Mapping[str, Any]) -> Config:
    if _optimizer_named(values) == NATURAL:
        values = schema.merged({"optimizer": _NATURAL_DEFAULTS}, values)
    return schema.build(Config, values)


def _optimizer_named(values: Mapping[str, Any]) -> str | None:
    by_key = {key.lower(): str(value).lower() for key, value in schema.flattened(values)}
    return by_key.get("optimizer.name")


def config_for(name_or_file: str, changes: Mapping[str, Any], out: Path) -> Config:
    """`read_config`, but a folder from before its preset took natural SOAP keeps its config."""
    config = read_config(name_or_file, changes)
    saved = out / "config.yaml"
    if name_or_file.lower() not in presets.files() or not saved.is_file():
        return config
    values = yaml_input.read(saved)
    is_older = "optimizer" in values and "sketch_size" not in values["optimizer"]
    has_changed = read_config(name_or_file, {}).optimizer.name == NATURAL
    if is_older and has_changed and values.get("problem") == config.problem:
        return read_config(str(saved), changes)
    return config


def parse_changes(assignments: Iterable[str]) -> dict[str, Any]:
    changes = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise ValueError(f"--set takes key=value, got {assignment!r}")
        changes[key.strip()] = yaml_input.parse(value, f"--set {assignment!r}")
    return changes


def anchored(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Makes the names of files absolute, so that the saved config works from anywhere."""

    def anchor(key: str, value: Any) -> Any:
        if isinstance(value, dict) and key.lower() != "parameters":
            return anchored(value, folder)
        if isinstance(value, list):
            return [anchor("", item) for item in value]
        pattern = _FILE_KEYS.get(key.lower())
        if pattern and isinstance(value, str) and re.search(pattern, value, re.IGNORECASE):
            return str(folder.resolve() / Path(value).expanduser())
        return value

    return {key: anchor(key, value) for key, value in schema.merged({}, values).items()}
