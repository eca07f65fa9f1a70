"""Finds a coefficient that jumps in front of a second or higher derivative in space.

`k * T''` is met by a straight line whatever `k` does, and so is the derivative of `k * T'`, since
JAX sees no jump. No residual shows the flux that this loses.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core.programs import Compiled
from acr_optax.pinn._geometry import host_sample, spatial
from acr_optax.pinn._loss.conditions import Condition, in_order
from acr_optax.pinn._loss.objective import Objective
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._model.materials import holds, place_in_words
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term

JUMP = (
    "In term {term!r} the coefficient of a derivative jumps near {place}, and no derivative sees "
    "a jump. Name the materials in pieces=, with terms for equal value and flux at the interface."
)
_SEGMENTS, _PARTS, _ZOOMS = 128, 32, 6


def find_jump(problem: Problem, objective: Objective) -> dict[str, str] | None:
    """The first such term, and the place."""
    layout = objective.network.layout
    is_space = np.isin(layout.coordinates, spatial(problem.domain))
    for name, term in problem.terms.items():
        condition = objective.conditions[name]
        may_jump = condition.interior and condition.usage.branches and _orders(condition, layout)
        if not (isinstance(term, Term) and term.weight and may_jump):
            continue
        points = in_order(term.where, layout.coordinates, *host_sample(term.where, _SEGMENTS))[0]
        ends = np.where(is_space, np.random.default_rng(0).permutation(points), points)
        found = _zoom(Compiled(jax.vmap(_coefficients(condition, layout))), points, ends)
        found = found[holds(term.where, layout.coordinates, found)]
        if problem.pieces:  # on an interface it is in order
            found = found[problem.pieces.holding(found).sum(axis=0) == 1]
        if len(found):
            return {"term": name, "place": place_in_words(layout.coordinates, found[0])}
    return None


def _orders(term: Condition, layout: Layout) -> list[int]:
    """A slope that is read elsewhere may be under the user's own `jax.grad`."""

    def in_space(request: derivatives.Request) -> int:
        return sum(layout.fields[request.field][axis] != TIME for axis in request.axes)

    orders = {*map(in_space, term.usage.here), *(in_space(r) + 1 for r in term.usage.elsewhere)}
    return sorted(orders - {0, 1})


def _coefficients(term: Condition, layout: Layout) -> Callable[[jax.Array], jax.Array]:
    """The residual's response to fields that have only their highest derivatives at the point."""
    powers = _orders(term, layout)

    def residual(point: jax.Array, amounts: jax.Array) -> jax.Array:
        values: dict[str, Any] = dict(zip(layout.coordinates, point, strict=True))

        def group(own: tuple[str, ...], at: jax.Array) -> jax.Array:
            offsets = [x - values[name] for name, x in zip(own, at, strict=True) if name != TIME]
            bump = sum(a * x**p for a, p in zip(amounts, powers, strict=True) for x in offsets)
            return 1 + bump * jnp.sqrt(2.0 + jnp.arange(list(layout.fields.values()).count(own)))

        values |= {name: guess or 1.0 for name, guess in layout.guesses.items()}
        series = derivatives.series_of(group, values)
        return derivatives.components(
            derivatives.evaluate(term.residual, layout.fields, series, values)
        )

    return lambda point: jax.jacfwd(residual, 1)(point, jnp.zeros(len(powers))).ravel()


def _zoom(
    function: Callable[[np.ndarray], Any], starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Narrows each segment to its steepest part, and keeps those across which a step remains."""
    rows, shares = np.arange(len(starts)), np.linspace(0, 1, _PARTS + 1)[None, :, None]
    size, steps = None, np.zeros((len(starts), _PARTS))
    for _ in range(_ZOOMS):
        points = starts[:, None] + (ends - starts)[:, None] * shares
        values = np.asarray(function(points.reshape(-1, starts.shape[1]))).reshape(
            *points.shape[:2], -1
        )
        size = np.quantile(np.nan_to_num(abs(values)), 0.9, axis=(0, 1)) if size is None else size
        local = np.maximum(size, abs(values[:, 1:]))
        steps = np.nan_to_num(abs(np.diff(values, axis=1)) / local).max(2)
        steepest = steps.argmax(1)
        starts, ends = points[rows, steepest], points[rows, steepest + 1]
    return starts[steps.max(1) > 1e-3]
