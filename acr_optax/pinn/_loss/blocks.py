"""Time marching: a network for each block of time, which starts where the one before ends."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from acr_optax.pinn._loss.objective import TARGET, Batch, Condition, Objective, condition_of
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.derivatives import TIME, Request
from acr_optax.pinn._model.network import Layout, Network, Params
from acr_optax.pinn._model.problem import Data, Problem, Term, read_measurements
from acr_optax.pinn._train.options import Options

HANDOVER = "previous block"


def block_layouts(layout: Layout, blocks: int) -> list[Layout]:
    if blocks == 1:
        return [layout]
    if TIME not in layout.bounds or TIME in layout.periodic:
        raise ValueError(f"march needs a coordinate named {TIME} that is not periodic")
    windows = itertools.pairwise(np.linspace(*layout.bounds[TIME], blocks + 1).tolist())
    return [dataclasses.replace(layout, bounds={**layout.bounds, TIME: w}) for w in windows]


def objectives(problem: Problem, model: Any, options: Options) -> list[Objective]:
    """What to minimise in each block of time. Every residual is checked on the way."""
    layouts = block_layouts(Layout.of(problem), options.march)
    networks = [Network(layout, model, problem.transforms) for layout in layouts]

    def objective(network: Network, terms: Mapping[str, Term | Data]) -> Objective:
        batch_size = options.batch_size
        return Objective(network, {n: condition_of(terms[n], problem, batch_size) for n in terms})

    whole = objective(networks[0], problem.terms)
    requests = [request for name in problem.terms for request in whole.requests(name)]
    if any(len(request.axes) > 1 for request in requests):
        networks[0].warn_if_piecewise_linear()
    if options.march == 1:
        return [whole]

    state = _state_of_system(requests, problem.fields)
    blocks = [objective(n, _terms_during(problem, *n.layout.bounds[TIME])) for n in networks]
    for before, block in itertools.pairwise(blocks):
        block.conditions[HANDOVER] = _handover(problem, before.network, state, options)
    return blocks


def _terms_during(problem: Problem, start: float, stop: float) -> dict[str, Term | Data]:
    terms: dict[str, Term | Data] = {}
    for name, term in problem.terms.items():
        if isinstance(term, Term):
            where = term.where.during(start, stop)
            if where is not None and where.dimension == term.where.dimension:
                terms[name] = dataclasses.replace(term, where=where)
            continue
        table = read_measurements(term, problem)
        timeless = not any(TIME in own for field, own in problem.fields.items() if field in table)
        if (rows := timeless | ((start <= table[TIME]) & (table[TIME] <= stop))).any():
            part = {column: values[rows] for column, values in table.items()}
            terms[name] = Data(part, weight=term.weight, batch_size=term.batch_size)
    return terms


def _state_of_system(requests: list[Request], fields: derivatives.Fields) -> list[Request]:
    """What fixes the future: each field's time derivatives below the highest in any residual."""
    state = []
    for field, own in fields.items():
        if TIME in own:
            axis = own.index(TIME)
            order = max((r.axes.count(axis) for r in requests if r.field == field), default=0)
            state += [Request(field, (axis,) * lower) for lower in range(order)]
    if not state:
        raise ValueError("march needs an equation with a time derivative")
    return state


def _handover(
    problem: Problem, before: Network, state: list[Request], options: Options
) -> Condition:
    def read_state(**values: Any) -> jax.Array:
        return derivatives.read(state, problem.fields, values)

    seam = problem.domain.at(**{TIME: before.layout.bounds[TIME][1]})
    term = Term(lambda **named: read_state(**named) - named[TARGET], seam, options.march_weight)
    condition = condition_of(term, problem, options.batch_size)

    def draw(key: jax.Array, count: int, previous: Params | None) -> Batch:
        assert previous is not None
        batch = condition.draw(key, count, None)
        targets = jax.vmap(lambda point: before.evaluate(read_state, previous, point))(batch.points)
        return batch._replace(extra={TARGET: targets})

    return dataclasses.replace(condition, draw=draw)
