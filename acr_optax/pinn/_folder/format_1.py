"""Reads what is particular to run folders of format 1."""

import zlib
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import programs
from acr_optax.pinn._folder import checkpoints
from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.data import Data, read_measurements
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import NORMAL, Term


def identity(problem: Problem) -> dict[str, Any]:
    """It knew each function by its value at one point."""
    point = {
        name: low + (high - low) * (0.37 * (axis + 1) % 1)
        for axis, (name, (low, high)) in enumerate(problem.domain.bounds.items())
    } | problem.unknowns

    def made_up(request: derivatives.Request, elsewhere: list[Any] | None) -> jax.Array:
        return jnp.array(0.5 + zlib.crc32(repr(request[:2]).encode()) / 2**32)

    def residual(term: Term) -> Any:
        spatial = sum(name != derivatives.TIME for name in problem.domain.coordinates)
        values = point | {NORMAL: jnp.linspace(0.6, 0.8, spatial)}
        values = {name: jnp.asarray(value) for name, value in values.items()}
        return derivatives.call_with_answers(term.residual, problem.fields, values, made_up)

    def describe(term: Term | Data) -> list[Any]:
        if isinstance(term, Term):
            return [repr(term.where), _floats(residual, term)]
        columns = sorted(read_measurements(term, problem).items())
        return [[name, len(c), float(np.abs(c).mean()), float(c.std())] for name, c in columns]

    transforms = problem.transforms.items()
    return {f"term {name!r}": describe(term) for name, term in problem.terms.items()} | {
        "transforms": {n: _floats(derivatives.call_by_name, f, point, 0.7) for n, f in transforms}
    }


def state_from(saved: dict[str, np.ndarray], fresh: Any, absent: Collection[str]) -> Any:
    """Its states lack the terms that their block lacks, and have no padding in their batches."""

    def by_term(state: Any, change: Callable[..., Any], *others: Any) -> Any:
        def parts(state: Any) -> list[dict[str, Any]]:
            method = state.method
            held_out = getattr(method, "held_out", {})
            balance = method.weights.get("balance", {})
            return [state.losses, state.failed_at, method.grids, held_out, balance]

        state = jax.tree.map(lambda leaf: leaf, state)  # new containers
        for part, *other_parts in zip(*map(parts, (state, *others)), strict=True):
            change(part, *other_parts)
        return state

    def drop(part: dict[str, Any]) -> None:
        for name in absent:
            part.pop(name, None)

    def complete(part: dict[str, Any], whole: dict[str, Any]) -> None:
        for name, value in whole.items():
            if isinstance(batch := part.setdefault(name, value), Batch):
                rows = np.arange(value.weights.shape[1])
                padded = jax.tree.map(lambda a, rows=rows: a.take(rows, axis=1, mode="clip"), batch)
                is_real = rows < batch.weights.shape[1]
                part[name] = padded._replace(weights=padded.weights * is_real)

    return by_term(checkpoints.state_from(saved, by_term(fresh, drop)), complete, fresh)


def _floats(function: Callable[..., Any], *arguments: Any) -> list[float]:
    result = programs.Compiled(lambda: programs.detached(lambda: function(*arguments)))()
    return [float(v) for leaf in jax.tree.leaves(result) for v in np.nan_to_num(np.ravel(leaf))]
