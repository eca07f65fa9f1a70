"""A problem's terms in the form that training needs: batches of points, residuals, gradients."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from acr_optax.pinn._core import parallel
from acr_optax.pinn._geometry import UnitMap, unit_map
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.derivatives import TIME, Request
from acr_optax.pinn._model.network import Network, Params
from acr_optax.pinn._model.problem import NORMAL, Data, Problem, Term, points_and_values

TARGET = "target values"  # no identifier, so it cannot clash with a name of the user's


class Batch(NamedTuple):
    """Points, each one's factor in the loss, and what else their residual takes."""

    points: jax.Array
    weights: jax.Array
    extra: dict[str, jax.Array]

    @classmethod
    def evenly_weighted(cls, points: jax.Array, extra: dict[str, jax.Array]) -> "Batch":
        return cls(points, jnp.full(len(points), 1 / len(points), points.dtype), extra)


Batches = dict[str, Batch]


@dataclasses.dataclass(frozen=True)
class Condition:
    """One term of the loss.

    Attributes:
        residual: The function of one point, with arguments by name.
        draw: Maps a key, a count and the parameters of the previous time block to a batch.
        weight: The factor on the mean square.
        count: Points a step.
        size: The number of points that there are, if finite.
        interior: Whether the term has the dimension of the whole domain.
        measured: Whether it is a `Data`.
        cube: For a term whose points can follow its residual, their map from the unit cube.
    """

    residual: Callable[..., Any]
    draw: Callable[[jax.Array, int, Params | None], Batch]
    weight: float
    count: int
    size: int | None
    interior: bool = False
    measured: bool = False
    cube: UnitMap | None = None


def condition_of(term: Term | Data, problem: Problem, batch_size: int) -> Condition:
    if isinstance(term, Data):
        return _measurements(term, problem, batch_size)
    where, coordinates = term.where, problem.domain.coordinates
    order = np.array([where.coordinates.index(name) for name in coordinates])
    spatial = [name for name in where.coordinates if name != TIME]
    normal_order = np.array([spatial.index(name) for name in coordinates if name != TIME], int)

    def draw(key: jax.Array, count: int, previous: Params | None) -> Batch:
        points, normals = where.sample(key, count)
        extra = {} if normals is None else {NORMAL: normals[:, normal_order]}
        return Batch.evenly_weighted(points[:, order], extra)

    interior = where.dimension == problem.domain.dimension
    usual = batch_size if interior or where.size else max(batch_size // 4, 1)
    count = term.batch_size or usual
    count = min(count, where.size or count)
    cube = unit_map(where, coordinates) if interior else None
    return Condition(term.residual, draw, term.weight, count, where.size, interior, cube=cube)


def _measurements(data: Data, problem: Problem, batch_size: int) -> Condition:
    points, fields = points_and_values(data, problem)
    targets = np.stack(list(fields.values()), axis=1)
    size = len(points)

    def draw(key: jax.Array, count: int, previous: Params | None) -> Batch:
        rows = slice(None) if count == size else jax.random.randint(key, (count,), 0, size)
        return Batch.evenly_weighted(jnp.array(points)[rows], {TARGET: jnp.array(targets)[rows]})

    def misfit(**values: Any) -> jax.Array:
        wanted = [Request(name, ()) for name in fields]
        return derivatives.read(wanted, problem.fields, values) - values[TARGET]

    count = min(data.batch_size or batch_size, size)
    return Condition(misfit, draw, data.weight, count, size, measured=True)


class Objective:
    """The sum over conditions of each point's weight times its squared residual."""

    def __init__(self, network: Network, conditions: Mapping[str, Condition]) -> None:
        self.network, self.conditions = network, dict(conditions)

    def requests(self, name: str) -> list[Request]:
        """The derivatives that a condition asks for. Raises if its residual cannot be called."""
        found: list[Request] = []
        condition, layout = self.conditions[name], self.network.layout

        def trace(key: jax.Array) -> None:
            params = self.network.init(key)
            point, _, extra = jax.tree.map(lambda rows: rows[0], condition.draw(key, 1, params))
            values = self.network.arguments(params, point) | extra
            found.extend(
                r for r, _ in derivatives.requests(condition.residual, layout.fields, values)
            )
            self.residual(name, params, point, extra)

        try:
            jax.eval_shape(trace, jax.random.key(0))
        except (ValueError, TypeError) as error:
            raise ValueError(f"term {name!r}: {error}") from error
        return found

    def draw(self, key: jax.Array, previous: Params | None) -> Batches:
        """Uniform points for every condition, with weights that take their mean."""
        return {
            name: condition.draw(jax.random.fold_in(key, number), condition.count, previous)
            for number, (name, condition) in enumerate(self.conditions.items())
        }

    def weighted(self, means: Batches) -> Batches:
        """The batches with each condition's own weight."""
        return scaled(means, {name: self.conditions[name].weight for name in means})

    def jacobian_shape(self) -> tuple[int, int]:
        """The numbers of residual components in a step's batches, and of parameters."""

        def trace(key: jax.Array) -> list[jax.Array]:
            params = self.network.init(key)
            residuals = [self.residuals(n, params, b) for n, b in self.draw(key, params).items()]
            return [ravel_pytree(tree)[0] for tree in (residuals, params)]

        residuals, params = jax.eval_shape(trace, jax.random.key(0))
        return residuals.size, params.size

    def residual(
        self, name: str, params: Params, point: jax.Array, extra: Mapping[str, jax.Array]
    ) -> jax.Array:
        """The components of one condition's residual at one point."""
        result = self.network.evaluate(self.conditions[name].residual, params, point, **extra)
        if not (components := jax.tree.leaves(result)):
            raise ValueError(f"a residual must return a number or a tuple, got {result!r}")
        if any(jnp.iscomplexobj(part) for part in components):
            raise ValueError("a residual must be real; return its real and imaginary parts")
        return jnp.concatenate([jnp.ravel(part).astype(point.dtype) for part in components])

    def residuals(self, name: str, params: Params, batch: Batch) -> jax.Array:
        """One row of residual components for each point, all at once."""
        return jax.vmap(lambda point, extra: self.residual(name, params, point, extra))(
            batch.points, batch.extra
        )

    def squares(self, params: Params, batches: Batches) -> dict[str, jax.Array]:
        """The squared residual of every point."""

        def on_chunk(name: str, chunk: Batch, real: jax.Array) -> tuple[jax.Array, None]:
            # Whoever differentiates this, as Sophia does, then holds one chunk at a time.
            residuals = jax.checkpoint(lambda params: self.residuals(name, params, chunk))(params)
            return jnp.sum(residuals**2, axis=1), None

        return {name: rows for name, (rows, _) in parallel.sweep(on_chunk, batches).items()}

    def gradients(
        self, params: Params, batches: Batches
    ) -> tuple[dict[str, jax.Array], dict[str, Params]]:
        """The squared residual of every point, and the gradient of each condition's loss."""

        def on_chunk(name: str, chunk: Batch, real: jax.Array) -> tuple[jax.Array, Params]:
            def loss(params: Params) -> tuple[jax.Array, jax.Array]:
                squares = jnp.sum(self.residuals(name, params, chunk) ** 2, axis=1)
                return jnp.sum(jnp.where(real, chunk.weights, 0) * squares), squares

            gradient, squares = jax.grad(loss, has_aux=True)(params)
            return squares, gradient

        swept = parallel.sweep(on_chunk, batches)
        return {name: swept[name][0] for name in swept}, {name: swept[name][1] for name in swept}


def losses(batches: Batches, squares: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
    return {name: jnp.sum(batch.weights * squares[name]) for name, batch in batches.items()}


def total(batches: Batches, squares: Mapping[str, jax.Array]) -> Any:
    return sum(losses(batches, squares).values())


def scaled(batches: Batches, factors: Mapping[str, Any]) -> Batches:
    """The batches with their weights multiplied by a number, or by a number for each point."""
    return {
        name: batch._replace(weights=batch.weights * factors.get(name, 1))
        for name, batch in batches.items()
    }
