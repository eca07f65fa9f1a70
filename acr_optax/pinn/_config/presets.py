"""Finds the YAML files that ship with the package."""

from pathlib import Path

from acr_optax.pinn._core import checks

_PACKAGE = Path(__file__).parents[1]
# A wheel carries them inside the package; a checkout has them at its top.
FOLDER = (
    _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1] / "configs"
)


def files() -> dict[str, Path]:
    paths = sorted(FOLDER.rglob("*.yaml"), key=lambda path: (path.parent, path.name))
    return {path.relative_to(FOLDER).with_suffix("").as_posix(): path for path in paths}


def description(path: Path) -> str:
    """The comment on a preset's first line."""
    return path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")


def locate(name_or_file: str) -> Path:
    presets = files()
    if name_or_file.lower() in presets:
        return presets[name_or_file.lower()]
    path = Path(name_or_file).expanduser()
    if path.is_file():
        return path
    if path.suffix:
        raise FileNotFoundError(f"there is no file {name_or_file!r}")
    raise ValueError(f"unknown preset {name_or_file!r}; {checks.suggestion(name_or_file, presets)}")
