"""What must stay the same for a saved training state to be continued."""

import dataclasses
import math
import zlib
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._loss.weighting import describe_magni
from acr_optax.pinn._methods.stage import Phase
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.problem import NORMAL, Data, Problem, Term, read_measurements

_FIXED_OPTIONS = ("batch_size", "seed", "seeds", "sampling", "balance", "march")


def describe(problem: Problem, phase: Phase, config: Mapping[str, Any]) -> dict[str, Any]:
    """Plain values by the name that a user would know them by. The causes come first."""
    model, options, state = phase.objective.network.model, phase.options, phase.state_shapes()
    optimizer = config.get("optimizer", {})
    terms = {f"term {name!r}": _describe(term, problem) for name, term in problem.terms.items()}
    return {
        "the domain": repr(problem.domain),
        "fields": {name: list(own) for name, own in problem.fields.items()},
        "unknowns": problem.unknowns,
        "the list of terms": list(problem.terms),
        **terms,
        "transforms": probe_transforms(problem),
        **{f"model.{name}": value for name, value in describe_model(model).items()},
        **{name: getattr(options, name) for name in _FIXED_OPTIONS},
        "weighting": options.weighting and describe_magni(options.weighting, problem),
        "causal": options.causal is not None,
        **{f"optimizer.{key}": optimizer.get(key) for key in ("name", "rectifier")},
        "the model's parameters": _shapes(state.params),
        "the optimizer": _shapes(state.method.optimizer),
    }


def describe_model(model: Any) -> dict[str, Any]:
    """The class's name and the settings that are plain values."""
    names = [f.name for f in dataclasses.fields(model)] if isinstance(model, nn.Module) else []
    settings = {name: getattr(model, name) for name in names if name not in ("name", "parent")}
    plain = {n: v for n, v in settings.items() if isinstance(v, str | int | float | None)}
    return {"name": type(model).__name__.lower(), **plain}


def probe_transforms(problem: Problem) -> dict[str, list[float]]:
    values = _probe_point(problem)
    return {
        name: _floats(jax.jit(lambda f=transform: derivatives.call_by_name(f, values, 0.7))())
        for name, transform in problem.transforms.items()
    }


def first_change(saved: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
    """Names what differs. Entries that a later release adds are not held against older runs."""
    for name, before in saved.items():
        if not same(before, now := current.get(name)):
            simple = all(isinstance(value, str | int | float | None) for value in (before, now))
            return f"{name} changed from {before!r} to {now!r}" if simple else f"{name} changed"
    return None


def same(first: Any, second: Any) -> bool:
    """Equal, but for the rounding by which another device computes a probe."""

    def close(a: Any, b: Any) -> bool:
        floats = isinstance(a, float) and isinstance(b, float)
        return math.isclose(a, b, rel_tol=1e-4) if floats else a == b

    (ours, structure), (theirs, other) = jax.tree.flatten(first), jax.tree.flatten(second)
    return structure == other and all(map(close, ours, theirs))


def _describe(term: Term | Data, problem: Problem) -> list[Any]:
    if isinstance(term, Data):
        table = read_measurements(term, problem)
        return [
            [name, len(column), float(np.abs(column).mean()), float(column.std())]
            for name, column in sorted(table.items())
        ]

    # Functions cannot be compared, but their values for made-up fields can.
    def made_up(request: derivatives.Request, elsewhere: list[Any] | None) -> jax.Array:
        return jnp.array(0.5 + zlib.crc32(repr(tuple(request)).encode()) / 2**32)

    def probe() -> Any:
        spatial = sum(name != derivatives.TIME for name in problem.domain.coordinates)
        values = _probe_point(problem) | {NORMAL: jnp.linspace(0.6, 0.8, spatial)}
        values = {name: jnp.asarray(value) for name, value in values.items()}
        return derivatives.call_with_answers(term.residual, problem.fields, values, made_up)

    return [repr(term.where), _floats(jax.jit(probe)())]


def _probe_point(problem: Problem) -> dict[str, Any]:
    """A point of no special kind, where a wrong formula is unlikely to give the right value."""
    point = {
        name: low + (high - low) * (0.37 * (axis + 1) % 1)
        for axis, (name, (low, high)) in enumerate(problem.domain.bounds.items())
    }
    return point | problem.unknowns


def _floats(tree: Any) -> list[float]:
    leaves = jax.tree.leaves(tree)
    return [float(value) for leaf in leaves for value in np.nan_to_num(np.ravel(leaf))]


def _shapes(tree: Any) -> list[list[Any]]:
    return [[*leaf.shape, str(leaf.dtype)] for leaf in jax.tree.leaves(tree)]
