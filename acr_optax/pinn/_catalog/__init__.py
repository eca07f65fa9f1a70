"""The built-in problems, and the loader of a user's own."""

import contextlib
import importlib
import inspect
import pkgutil
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from acr_optax.pinn._catalog import beams
from acr_optax.pinn._core import checks
from acr_optax.pinn._model.problem import Problem

_BEAMS = beams.cantilever, beams.propped_cantilever, beams.simply_supported
# Every other module here has one `problem`, which goes by the module's name.
BUILT_IN: dict[str, Callable[..., Problem]] = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").problem
    for module in pkgutil.iter_modules(__path__)
    if module.name not in ("beams", "references")
} | {beam.__name__: beam for beam in _BEAMS}


def builtin_problem(name: str, /, **parameters: Any) -> Problem:
    """A problem that ships with the library, such as `"burgers"`, with its reference solution."""
    checks.one_of("problem", name.lower(), BUILT_IN)
    return _made(BUILT_IN[name.lower()], parameters)


def resolve(source: str, parameters: Mapping[str, Any]) -> Problem:
    """A built-in name, or `file.py:name` for a `Problem` or a function that returns one."""
    if ".py" not in source:
        return builtin_problem(source, **parameters)
    path, name = _file_and_name(source)
    with _beside(path):
        found = _defined_in(path, name)
        problem = _made(found if callable(found) else lambda: found, parameters)
    if not isinstance(problem, Problem):
        raise TypeError(f"{name!r} in {path.name!r} must be a pinn.Problem, got {problem!r}")
    return problem


def quantities(source: str) -> Mapping[str, Any]:
    """`file.py:name` for a function, which keeps that name, or for a dict of them."""
    if ".py:" not in source:
        raise ValueError(f"a quantity is given as FILE.py:NAME, got {source!r}")
    path, name = _file_and_name(source)
    with _beside(path):
        found = _defined_in(path, name)
    return found if isinstance(found, Mapping) else {name: found}


def _file_and_name(source: str) -> tuple[Path, str]:
    file, _, name = source.rpartition(".py")
    if not (path := Path(f"{file}.py")).is_file():
        raise FileNotFoundError(f"there is no problem file {str(path)!r}")
    return path.resolve(), name.lstrip(": ") or "problem"


def _defined_in(path: Path, name: str) -> Any:
    defined = runpy.run_path(str(path))
    checks.one_of(f"name in {path.name!r}:", name, [n for n in defined if n[0] != "_"])
    return defined[name]


def _made(make: Callable[..., Any], parameters: Mapping[str, Any]) -> Any:
    accepted = inspect.signature(make).parameters
    if parameters and not accepted:
        raise ValueError(
            f"this problem takes no parameters, got {', '.join(map(repr, parameters))}"
        )
    for name in parameters:
        checks.one_of("parameter", name, accepted)
    return make(**parameters)


@contextlib.contextmanager
def _beside(path: Path) -> Iterator[None]:
    """A problem file finds its data and its imports in its own folder."""
    sys.path.insert(0, str(path.parent))
    try:
        with contextlib.chdir(path.parent):
            yield
    finally:
        sys.path.remove(str(path.parent))
