"""A problem's terms in the form that training needs: a residual, and batches of points."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import programs
from acr_optax.pinn._geometry import Domain, UnitMap, unit_map
from acr_optax.pinn._geometry.columns import without_time
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.data import Data, Table
from acr_optax.pinn._model.derivatives import Request
from acr_optax.pinn._model.layout import BlockParams, Frame, Layout
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.sides import with_own_coefficients
from acr_optax.pinn._model.terms import NORMAL, Term
from acr_optax.pinn._model.usage import Usage, usage_of, usage_of_term

TARGET = "target values"  # no identifier, so it cannot clash with a name of the user's
FACTORS = "factors on readings"


class Batch(NamedTuple):
    """Points, each one's factor in the loss, and what else their residual takes."""

    points: Any
    weights: Any
    extra: dict[str, Any]

    @classmethod
    def evenly_weighted(cls, points: jax.Array, extra: dict[str, jax.Array]) -> "Batch":
        return cls(points, jnp.full(len(points), 1 / len(points), points.dtype), extra)


Batches = dict[str, Batch]


class Block(NamedTuple):
    """What differs from one block of time to the next. It is an argument of the compiled step.

    Attributes:
        history: The stacked parameters of the latest blocks before it, if there can be any.
        supplies: What some conditions draw their points from.
        present: For each condition that some blocks lack, whether this one has it.
        scales: For some conditions, a factor on each component of the residual.
    """

    frame: Frame
    history: BlockParams | None = None
    supplies: dict[str, Any] = {}  # noqa: RUF012
    present: dict[str, Any] = {}  # noqa: RUF012
    scales: dict[str, Any] = {}  # noqa: RUF012


def in_own_units(block: Block) -> Block:
    """The block with unscaled residuals, in a form that needs no new compilation."""
    return block._replace(scales=jax.tree.map(np.ones_like, block.scales))


@dataclasses.dataclass(frozen=True)
class Condition:
    """One term of the loss.

    Attributes:
        residual: The function of one point, with arguments by name.
        draw: Maps a key, a count and the block's supply for the term to a batch.
        weight: The factor on the mean square.
        count: Points a step.
        size: The number of points that there are, if finite.
        interior: Whether the term has the dimension of the whole domain.
        measured: Whether it is a `Data`.
        cube: For a term whose points can follow its residual, their map from the unit cube.
        settle: Moves a batch from `draw` or `cube` into a block.
        supply: If some blocks lack the term: maps a window of time to the term's supply, and to
            whether it is present.
    """

    residual: Callable[..., Any]
    usage: Usage
    draw: Callable[[jax.Array, int, Any], Batch]
    weight: float
    count: int
    size: int | None
    interior: bool = False
    measured: bool = False
    cube: UnitMap | None = None
    settle: Callable[[Batch, Block], Batch] = lambda batch, block: batch
    supply: Callable[[float, float], tuple[Any, bool]] | None = None


def condition_of(
    name: str, term: Term | Data, problem: Problem, batch_size: int, targets: int = 0
) -> Condition:
    """A term for training. `targets` counts the target values that its residual takes."""
    if isinstance(term, Data):
        return _measurements(name, term, problem, batch_size)
    where = term.where
    coordinates = problem.domain.coordinates

    def draw(key: jax.Array, count: int, supply: None) -> Batch:
        sample = programs.detached(lambda: where.sample(key, count))
        return Batch.evenly_weighted(*in_order(where, coordinates, *sample))

    extra = {TARGET: (targets,)} if targets else {}
    usage = usage_of_term(name, term, Layout.of(problem), **extra)
    interior = where.dimension == problem.domain.dimension
    usual = batch_size if interior or where.size else max(batch_size // 4, 1)
    count = term.batch_size or usual
    count = min(count, where.size or count)
    cube = unit_map(where, coordinates) if interior else None
    may_switch = usage.branches and not interior
    residual = with_own_coefficients(term, problem.pieces) if may_switch else term.residual
    return Condition(residual, usage, draw, term.weight, count, where.size, interior, cube=cube)


def in_order(
    where: Domain, coordinates: tuple[str, ...], points: Any, normals: Any
) -> tuple[Any, dict[str, Any]]:
    """A set's sample with its columns in the problem's order, and its normals as an extra."""
    order = np.array([where.coordinates.index(name) for name in coordinates])
    space = without_time(where.coordinates)
    normal_order = np.array([space.index(name) for name in without_time(coordinates)], int)
    return points[:, order], {} if normals is None else {NORMAL: normals[:, normal_order]}


def measured_rows(data: Data) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The points, and what the misfit takes beside them: a column for each quantity."""
    table = data.table
    values = np.stack(list(table.values.values()), axis=1)
    factors = np.stack([precisions(table, name)[0] for name in table.values], axis=1)
    extra = {TARGET: np.nan_to_num(values)}
    return table.points, extra if (factors == 1).all() else extra | {FACTORS: factors}


def precisions(table: Table, quantity: str) -> tuple[np.ndarray, float]:
    """The factor on each reading's misfit, and the noise of the product, or NaN if none is stated.

    A gap has the factor 0, and the others have a mean square of 1.
    """
    is_there = ~np.isnan(table.values[quantity])
    if quantity not in table.noise:
        return is_there * 1.0, np.nan
    least = np.nanmin(table.noise[quantity])
    factors = np.where(is_there, least / table.noise[quantity], 0)
    size = np.sqrt(np.mean(factors[is_there] ** 2))
    return factors / size, least / size


def _measurements(name: str, data: Data, problem: Problem, batch_size: int) -> Condition:
    rows = measured_rows(data)
    table = data.table
    size = len(table.points)

    def draw(key: jax.Array, count: int, supply: None) -> Batch:
        index = slice(None) if count == size else jax.random.randint(key, (count,), 0, size)
        return Batch.evenly_weighted(*jax.tree.map(lambda a: jnp.array(a.view())[index], rows))

    def predicted(quantity: str, values: dict[str, Any]) -> jax.Array:
        if quantity not in table.measures:
            return derivatives.read([Request(quantity, ())], problem.fields, values)
        named = {key: value for key, value in values.items() if key not in rows[1]}
        result = derivatives.components(derivatives.call_by_name(table.measures[quantity], named))
        if len(result) != 1:
            raise ValueError(f"measures[{quantity!r}] must return one number, got {len(result)}")
        return result

    def misfit(**values: Any) -> jax.Array:
        errors = jnp.concatenate([predicted(q, values) for q in table.values]) - values[TARGET]
        return errors * values[FACTORS] if FACTORS in values else errors

    shapes = {key: array.shape[1:] for key, array in rows[1].items()}
    usage = usage_of(f"term {name!r}", misfit, Layout.of(problem), shapes)
    count = min(data.batch_size or batch_size, size)
    return Condition(misfit, usage, draw, data.weight, count, size, measured=True)
