"""What must stay the same for a saved run to be continued, by the names that users know."""

import dataclasses
import functools
import math
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import precision
from acr_optax.pinn._folder import fingerprint
from acr_optax.pinn._geometry import Domain, host_sample
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.cells import Cells
from acr_optax.pinn._model.data import Data, read_measurements
from acr_optax.pinn._model.grid import Grid
from acr_optax.pinn._model.models import MODELS
from acr_optax.pinn._model.modules import PureModule
from acr_optax.pinn._model.network import Network
from acr_optax.pinn._model.problem import Problem, guess_at
from acr_optax.pinn._model.spectral import Spectral
from acr_optax.pinn._model.terms import NORMAL

DOMAIN = "the domain"
PIECES = "the pieces"
BOUNDS = "bounds"
COSTS = "the weights of the costs"

# Stored fingerprints hold a function's values on so many inputs.
_INPUTS = 4096
_MODEL_INPUTS = 16


def of_problem(problem: Problem) -> dict[str, Any]:
    """The domain and the fields come before the terms, so that an error names the cause."""
    sets = {}
    for name, term in problem.terms.items():
        if isinstance(term, Data):
            sets[f"term {name!r}"] = fingerprint.of_table(read_measurements(term, problem))
        else:
            sets[f"the set of term {name!r}"] = repr(term.where)
    try:
        functions = fingerprint.of_functions(_functions_of(problem))
    except OverflowError:  # a whole number such as 210 * 10**9, which `solve` has the bits for
        with precision.in_float64():
            functions = fingerprint.of_functions(_functions_of(problem))
    described = {
        DOMAIN: repr(problem.domain),
        PIECES: repr(dict(problem.pieces)) if problem.pieces else None,
        "fields": {name: list(axes) for name, axes in problem.fields.items()},
        "unknowns": problem.unknowns,
        BOUNDS: {name: repr(ends) for name, ends in problem.bounds.items()} or None,
        COSTS: problem.costs or None,
        "the list of terms": list(problem.terms),
        "transforms": sorted(problem.transforms),
    }
    return {name: part for name, part in described.items() if part is not None} | sets | functions


def digits_of(problem: Problem) -> dict[str, Any]:
    """What an answer in float64 depends on beyond the seven digits that `of_problem` knows."""
    functions = _functions_of(problem)
    return {name: fingerprint.digits_of_function(*functions[name]) for name in functions} | {
        f"term {name!r}": fingerprint.digits_of_table(read_measurements(term, problem))
        for name, term in problem.terms.items()
        if isinstance(term, Data)
    }


def of_guess(problem: Problem) -> dict[str, Any]:
    """By its values, since it may be NumPy's, and only picks among solutions."""
    points = host_sample(problem.domain, _INPUTS)[0]
    return {name: fingerprint.sketch(guess_at(problem, name, points)) for name in problem.guess}


def transform_of(field: str) -> str:
    return f"the transform of {field}"


def of_model(network: Network) -> dict[str, Any]:
    described = {f"model.{name}": value for name, value in settings_of(network.model).items()}
    modules = [] if is_built_in(network.model) else network.modules.values()
    functions = {
        f"the model of {module.name}, or its activation,": (
            functools.partial(_with_made_up_weights, module),
            2 * fingerprint.uniform(_MODEL_INPUTS, module.inputs) - 1,
        )
        for module in modules
    }
    return described | (fingerprint.of_functions(functions) if functions else {})


def settings_of(model: Any) -> dict[str, Any]:
    """The class's name and the settings that are plain values."""
    names = [f.name for f in dataclasses.fields(model)] if isinstance(model, nn.Module) else []
    settings = {name: getattr(model, name) for name in names if name not in ("name", "parent")}
    plain = {n: v for n, v in settings.items() if isinstance(v, str | int | float | None)}
    plain |= {"sizes": model.sizes} if isinstance(model, Spectral | Grid) else {}
    return {"name": type(model).__name__.lower(), **plain}


def model_from(settings: Mapping[str, Any]) -> Any:
    kind = {**MODELS, "spectral": Spectral, "cells": Cells, "grid": Grid}[settings["name"]]
    return kind(**{n: tuple(v) if n == "sizes" else v for n, v in settings.items() if n != "name"})


def is_built_in(model: Any) -> bool:
    """Whether its settings say all about it."""
    return isinstance(model, Spectral | Cells | Grid) or (
        type(model) in MODELS.values() and isinstance(model.activation, str)
    )


def shapes(tree: Any) -> list[list[Any]]:
    return [[*leaf.shape, str(leaf.dtype)] for leaf in jax.tree.leaves(tree)]


def first_change(saved: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
    """Names what differs. Entries that a later release adds are not held against older runs."""
    for name, before in saved.items():
        if not _same(before, now := current.get(name)):
            simple = all(isinstance(value, str | int | float | None) for value in (before, now))
            return f"{name} changed from {before!r} to {now!r}" if simple else f"{name} changed"
    return None


def compare_digits(
    manifest: Mapping[str, Any], digits: Mapping[str, Any]
) -> tuple[str | None, bool]:
    """The first change from a folder's `digits_of`, and whether it holds them all."""
    saved = manifest["identity"] | manifest.get("digits", {})
    known = [
        name
        for name, now in digits.items()
        if isinstance(saved.get(name), dict) and saved[name]["tracer"] == now["tracer"]
    ]
    changed = (
        name for name in known if not fingerprint.match_in_float64(saved[name], digits[name])
    )
    return next((f"{name} changed" for name in changed), None), len(known) == len(digits)


def _same(first: Any, second: Any) -> bool:
    def is_fingerprint(value: Any) -> bool:
        return isinstance(value, dict) and {"tracer", "constants"} < set(value)

    def close(a: Any, b: Any) -> bool:
        floats = isinstance(a, float) and isinstance(b, float)
        return math.isclose(a, b, rel_tol=fingerprint.VALUES) if floats else a == b

    if is_fingerprint(first) and is_fingerprint(second):
        return fingerprint.match(first, second)
    is_alike = jax.tree.structure(first) == jax.tree.structure(second)
    return is_alike and jax.tree.all(jax.tree.map(close, first, second))


def _functions_of(problem: Problem) -> dict[str, tuple[Callable[..., Any], np.ndarray]]:
    functions = {}
    for name, term in problem.terms.items():
        if not isinstance(term, Data):
            functions[f"term {name!r}"] = _on_stand_ins(term.residual, term.where, problem)
            continue
        for column, measure in term.table.measures.items():
            label = f"the measure {column!r} of term {name!r}"
            functions[label] = _on_stand_ins(measure, problem.domain, problem)
    for name, transform in problem.transforms.items():
        functions[transform_of(name)] = _on_stand_ins(transform, problem.domain, problem, raw=True)
    return functions


def _on_stand_ins(
    function: Callable[..., Any], where: Domain, problem: Problem, raw: bool = False
) -> tuple[Callable[[jax.Array], jax.Array], np.ndarray]:
    """A residual or a transform as a function of rows of numbers, which stand in for the fields.

    Stored fingerprints hold this arithmetic too, so a change to it needs a new format.
    """
    coordinates = problem.domain.coordinates
    low, high = np.array([where.bounds[name] for name in coordinates]).T
    unit = fingerprint.uniform(_INPUTS, len(coordinates) + 3)
    sizes = 10 ** (12 * unit[:, 0] - 6)
    phases = 6 * unit[:, 1]
    rows = np.column_stack([sizes, phases, 0.5 + unit[:, 2], low + (high - low) * unit[:, 3:]])

    def call(row: jax.Array) -> jax.Array:
        size, phase, factor, *point = row
        values = dict(zip(coordinates, point, strict=True))
        values |= {name: factor * (guess or 1) for name, guess in problem.unknowns.items()}
        if raw:
            return derivatives.call_by_name(function, values, size * jnp.sin(phase))
        spatial = sum(name != derivatives.TIME for name in coordinates)
        values[NORMAL] = jnp.cos(phase + jnp.arange(spatial))

        def answer(request: derivatives.Request, at: list[Any] | None) -> jax.Array:
            place = sum(i * jnp.arcsinh(jnp.sum(x)) for i, x in enumerate(at or [], start=1))
            named = request[:2] if request.piece is None else request[:]
            tag = zlib.crc32(repr(named).encode()) / 2**29
            return size * (1.2 + jnp.sin(tag + phase * (1 + tag) + place)) * jnp.sign(phase - 1)

        result = derivatives.call_with_answers(function, problem.fields, values, answer)
        return derivatives.components(result)

    return call, rows


def _with_made_up_weights(module: PureModule, features: jax.Array) -> jax.Array:
    def made_up(leaf: Any) -> jax.Array:
        weights = jnp.sin(1.0 + jnp.arange(leaf.size) % 1009).reshape(leaf.shape)
        return (weights / math.sqrt(math.prod(leaf.shape[:-1]))).astype(leaf.dtype)

    return module.apply(jax.tree.map(made_up, module.shapes), features)
