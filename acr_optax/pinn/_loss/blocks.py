"""Blocks of time. Each has a network that starts where the one before ends.

Every block has the same conditions, of the same shapes. A term that a block lacks is marked as
absent, and a term's points are moved into the block's window, or come from a table that is data.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._geometry import Domain, host_sample, is_extruded
from acr_optax.pinn._loss.conditions import (
    TARGET,
    Batch,
    Block,
    Condition,
    condition_of,
    in_order,
    measured_rows,
)
from acr_optax.pinn._loss.objective import Objective
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.data import Data
from acr_optax.pinn._model.derivatives import TIME, Request
from acr_optax.pinn._model.layout import BlockParams, Frame, Layout
from acr_optax.pinn._model.network import Network
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term

HANDOVER = "previous block"
TIME_SLACK = 1e-6  # of a range of time, by which float32 may miss its end
_POOL = 2**16  # points that stand for a set whose shape changes with time

Window = tuple[float, float]
Rows = tuple[np.ndarray, dict[str, np.ndarray]]


def whole(problem: Problem, network: Network, batch_size: int) -> Objective:
    """The loss over all of the domain."""
    terms = problem.terms
    conditions = {name: condition_of(name, terms[name], problem, batch_size) for name in terms}
    return Objective(network, conditions, Block(network.layout.frame()))


def equal_frames(layout: Layout, blocks: int) -> list[Frame]:
    if blocks == 1:
        return [layout.frame()]
    if TIME not in layout.bounds or TIME in layout.periodic:
        raise ValueError(f"march needs a coordinate named {TIME} that is not periodic")
    windows = itertools.pairwise(np.linspace(*layout.bounds[TIME], blocks + 1))
    return [layout.during(layout.frame(), *window) for window in windows]


def marched(
    problem: Problem, objective: Objective, windows: Sequence[Window], weight: float, batch: int
) -> Objective:
    """The loss over any part of one of `windows`, tied to the block before with `weight`."""
    conditions = {
        name: _in_window(condition, problem.terms[name], problem, windows)
        for name, condition in objective.conditions.items()
    }
    return objective.of(conditions | {HANDOVER: _handover(problem, objective, weight, batch)})


def block_of(
    objective: Objective, frame: Frame, earlier: Sequence[BlockParams], depth: int
) -> Block:
    """The block in `frame`, which remembers `depth` of the `earlier` ones.

    These have a leading axis of members, and so has the block's history. The first block
    is its own history.
    """
    if HANDOVER not in objective.conditions:
        return objective.block._replace(frame=frame)
    suppliers = {name: term.supply for name, term in objective.conditions.items() if term.supply}
    start, stop = map(float, objective.network.layout.window(frame))
    found = {name: supply(start, stop) for name, supply in suppliers.items()}
    recent = ([earlier[0]] * depth + list(earlier))[-depth:]
    params, frames = jax.tree.map(lambda *arrays: np.stack(arrays), *recent)
    members = jax.tree.leaves(params)[0].shape[1]
    history = BlockParams(
        jax.tree.map(lambda array: array.swapaxes(0, 1), params),
        jax.tree.map(lambda array: np.stack([array] * members), frames),
    )
    supplies = {n: found[n][0] for n in found}
    present = {n: np.bool(found[n][1]) for n in found}
    return Block(frame, history, supplies, present, objective.block.scales)


def reads_other_times(objective: Objective) -> bool:
    return any(term.usage.reads_other_times for term in objective.conditions.values())


def state_of_system(objective: Objective) -> list[Request]:
    """What fixes the future: each field's time derivatives below the highest in any residual."""
    requests = [request for term in objective.conditions.values() for request in term.usage.reads]
    state = []
    for field, coordinates in objective.network.layout.fields.items():
        if TIME in coordinates:
            axis = coordinates.index(TIME)
            order = max((r.axes.count(axis) for r in requests if r.field == field), default=0)
            state += [Request(field, (axis,) * lower) for lower in range(order)]
    return state


def part_during(where: Domain, start: float, stop: float) -> Domain | None:
    """`None` if the set only touches the window."""
    part = where.during(start, stop)
    return part if part and part.dimension == where.dimension else None


def _in_window(
    condition: Condition, term: Term | Data, problem: Problem, windows: Sequence[Window]
) -> Condition:
    layout = Layout.of(problem)
    coordinates = problem.domain.coordinates
    if isinstance(term, Data):
        if not any(TIME in layout.fields[request.field] for request in condition.usage.reads):
            return condition
        return _from_table(condition, measured_rows(term), layout, windows)
    where = term.where
    if is_extruded(where):
        return _sliding(condition, where.bounds[TIME], layout)
    if where.size:
        rows = in_order(where, coordinates, *host_sample(where, where.size))
        return _from_table(condition, rows, layout, windows)

    return _from_pool(condition, functools.partial(part_during, where), where, coordinates)


def _sliding(condition: Condition, span: Window, layout: Layout) -> Condition:
    """A set that is the same at all its times, so that only the times of a sample change."""
    first, last = np.clip(span, *layout.bounds[TIME]).tolist()

    def supply(start: float, stop: float) -> tuple[None, bool]:
        overlap = min(stop, last) - max(start, first)
        slack = TIME_SLACK * (stop - start)
        return None, overlap > slack if first < last else overlap >= -slack

    def settle(batch: Batch, block: Block) -> Batch:
        start, stop = jnp.clip(jnp.stack(layout.window(block.frame)), first, last)
        share = (batch.points[:, layout.time_axis] - span[0]) / (span[1] - span[0])
        return _at_times(batch, layout, start + (stop - start) * share)

    condition = dataclasses.replace(condition, settle=settle) if first < last else condition
    lasts = (first, last) == tuple(layout.bounds[TIME])
    return condition if lasts else dataclasses.replace(condition, supply=supply)


def _from_table(
    condition: Condition, rows: Rows, layout: Layout, windows: Sequence[Window]
) -> Condition:
    times = np.clip(rows[0][:, layout.time_axis], *layout.bounds[TIME])

    def within(start: float, stop: float) -> np.ndarray:
        return np.flatnonzero((start <= times) & (times <= stop))

    size = max(len(within(*window)) for window in windows)

    def supply(start: float, stop: float) -> tuple[Any, bool]:
        chosen = within(start, stop)
        return _padded(rows, chosen, size), len(chosen) > 0

    count = min(condition.count, size)
    return dataclasses.replace(condition, draw=_draw_rows, count=count, size=size, supply=supply)


def _from_pool(
    condition: Condition,
    part: Callable[[float, float], Domain | None],
    spare: Domain,
    coordinates: tuple[str, ...],
) -> Condition:
    def supply(start: float, stop: float) -> tuple[Any, bool]:
        where = part(start, stop)
        rows = in_order(where or spare, coordinates, *host_sample(where or spare, _POOL))
        extra = {name: rows[1][name] for name in rows[1] if spare.has_normals}
        return _padded((rows[0], extra), np.arange(len(rows[0])), _POOL), where is not None

    return dataclasses.replace(condition, draw=_draw_rows, cube=None, supply=supply)


def _padded(rows: Rows, chosen: np.ndarray, size: int) -> tuple[Rows, np.int32]:
    return jax.tree.map(lambda array: array[np.resize(chosen, size)], rows), np.int32(len(chosen))


def _draw_rows(key: jax.Array, count: int, supply: tuple[Rows, jax.Array]) -> Batch:
    """All real rows if they fit, beside padding of no weight, and else some at random."""
    rows, size = supply
    index = jnp.where(size <= count, jnp.arange(count), jax.random.randint(key, (count,), 0, size))
    points, extra = jax.tree.map(lambda array: jnp.asarray(array)[index], rows)
    return Batch(points, (index < size) / jnp.clip(size, 1, count).astype(points.dtype), extra)


def _handover(problem: Problem, objective: Objective, weight: float, batch_size: int) -> Condition:
    network = objective.network
    layout = network.layout
    domain = problem.domain
    if not (state := state_of_system(objective)):
        raise ValueError("march needs an equation with a time derivative")
    first, last = layout.bounds[TIME]

    def read_state(**values: Any) -> jax.Array:
        return derivatives.read(state, problem.fields, values)

    def jump(**values: Any) -> jax.Array:
        return read_state(**values) - values[TARGET]

    def settle(batch: Batch, block: Block) -> Batch:
        batch = _at_times(batch, layout, layout.window(block.frame)[0])
        before = jax.tree.map(lambda stack: stack[-1], block.history)
        targets = jax.vmap(lambda point: network.evaluate(read_state, before, point))(batch.points)
        return batch._replace(extra={**batch.extra, TARGET: targets})

    def interface(start: float, stop: float) -> Domain | None:
        return domain.at(**{TIME: start}) if start > first else None

    middle = domain.at(**{TIME: (first + last) / 2})
    condition = condition_of(
        HANDOVER, Term(jump, middle, weight), problem, batch_size, targets=len(state)
    )
    if is_extruded(domain):
        condition = dataclasses.replace(condition, supply=lambda start, _: (None, start > first))
    else:
        condition = _from_pool(condition, interface, middle, domain.coordinates)
    return dataclasses.replace(condition, settle=settle)


def _at_times(batch: Batch, layout: Layout, times: Any) -> Batch:
    is_time = np.arange(len(layout.bounds))[None, :] == layout.time_axis
    return batch._replace(points=jnp.where(is_time, jnp.reshape(times, (-1, 1)), batch.points))
