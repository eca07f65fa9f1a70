"""Adaptive pseudo-time stepping (arXiv 2604.23528).

Component `k` of the equations becomes `R_k + w_k (u_k - u_k of the step before)`: an implicit step
towards a stable steady state. A false solution with a small residual is not one.
"""

import copy
import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import precision
from acr_optax.pinn._geometry import host_sample
from acr_optax.pinn._loss.forms import Forms
from acr_optax.pinn._loss.frozen import FrozenTerm
from acr_optax.pinn._loss.objective import Objective, on_all, total
from acr_optax.pinn._loss.weighting.protocol import Step, Weighting, by_component
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.derivatives import TIME, Request
from acr_optax.pinn._model.layout import BlockParams, Params
from acr_optax.pinn._model.problem import Problem

_MOMENTUM = 0.9  # since one batch gives a noisy goal
_WEIGHTS = (0.01, 100.0)  # the least and the most
_DECADES = (2, 6)  # of the loss's fall, over which the weights are lowered
_LAST_SHARE = 0.1  # of a weight, after that fall
_PROBE = 0.5  # every field and derivative, where an equation's coefficients are taken


class PseudoTimeState(NamedTuple):
    """`weights` has the inverse step of each component of each equation."""

    previous: Params
    weights: dict[str, jax.Array]
    first_loss: jax.Array


class PseudoTime(Weighting):
    lasts = False  # a finish starts near the solution

    def __init__(self, problem: Problem, objective: Objective, every: int) -> None:
        self._pairs = paired_fields(problem, objective)
        if not self._pairs:
            raise ValueError("pseudo_time needs an equation: a Term that fills the domain")
        self._every = every
        self.settings = {"pseudo_time": True}

    def init(self, params: Params) -> PseudoTimeState:
        weights = {name: jnp.ones(len(pairs)) for name, pairs in self._pairs.items()}
        return PseudoTimeState(params, weights, jnp.ones(()))

    def adjusted(self, state: PseudoTimeState, objective: Objective) -> Objective:
        layout = objective.network.layout
        every_field = [Request(name, ()) for name in layout.fields]

        def damped(name: str, /, **values: Any) -> jax.Array:
            residual = derivatives.call_by_name(objective.conditions[name].residual, values)
            point = jnp.stack([values[axis] for axis in layout.coordinates])
            fields = derivatives.read(every_field, layout.fields, values)
            change = self._change(objective, name, fields, state.previous, point)
            weights = state.weights[name] / objective.block.scales.get(name, 1)
            return derivatives.components(residual) + weights * change

        terms = dict(objective.conditions)
        for name in self._pairs:
            terms[name] = dataclasses.replace(terms[name], residual=functools.partial(damped, name))
        return objective.of(terms)

    def update(self, state: PseudoTimeState, step: Step) -> PseudoTimeState:
        loss = total(step.batches, step.squares)
        first_loss = jnp.where(step.number == 0, loss, state.first_loss)

        def adapted() -> dict[str, jax.Array]:
            share = _share(first_loss / loss)
            weights = {}
            for name, weight in state.weights.items():
                goal = jnp.clip(share * self._stiffness(step, name, state.previous), *_WEIGHTS)
                moved = _MOMENTUM * weight + (1 - _MOMENTUM) * goal
                weights[name] = jnp.where(jnp.isnan(goal), weight, moved)
            return weights

        due = (step.number + 1) % self._every == 0
        weights = jax.lax.cond(due, adapted, lambda: state.weights)
        return PseudoTimeState(step.params, weights, first_loss)

    def columns(self, state: PseudoTimeState) -> dict[str, np.ndarray]:
        columns = {}
        for name in self._pairs:
            columns |= by_component(f"pseudo_time/{name}", np.asarray(state.weights[name]))
        return columns

    def _change(
        self, objective: Objective, name: str, fields: jax.Array, before: Params, point: jax.Array
    ) -> jax.Array:
        """Of each component's field since `before`, over that field's scale."""
        frame = objective.block.frame
        change = fields - objective.network.fields(BlockParams(before, frame), point)
        return self._pairs[name] @ (change / frame.scales)

    def _stiffness(self, step: Step, name: str, before: Params) -> jax.Array:
        """How far each component moved in the last step, over how far its field did."""
        objective = step.objective
        batch = step.batches[name]

        def change(point: jax.Array) -> jax.Array:
            fields = objective.network.fields(
                BlockParams(step.params, objective.block.frame), point
            )
            return self._change(objective, name, fields, before, point)

        now, then = (on_all(objective.residual(name), p, batch) for p in (step.params, before))
        moved = batch.weights @ jax.vmap(change)(batch.points) ** 2
        return jnp.sqrt(batch.weights @ (now - then) ** 2 / moved)


def _share(fall: jax.Array) -> jax.Array:
    progress = jnp.clip((jnp.log10(fall) - _DECADES[0]) / (_DECADES[1] - _DECADES[0]), 0, 1)
    return _LAST_SHARE + (1 - _LAST_SHARE) * (1 + jnp.cos(jnp.pi * progress)) / 2


def paired_fields(problem: Problem, objective: Objective) -> dict[str, np.ndarray]:
    """For each equation, a matrix (component, field) with the sign under which pseudo-time damps.

    A component goes with the field of its derivative in time, or else of its diffusion. One that
    has neither, such as continuity, takes a field that no other has, such as the pressure.
    """
    terms = objective.conditions
    names = [n for n in problem.terms if terms[n].interior and terms[n].usage.reads]
    leading = {name: _leading_terms(problem, objective, name) for name in names}
    taken = {term.field for terms in leading.values() for term in terms if term.evolves}
    free = (field for field in problem.fields if field not in taken)

    def row(term: _LeadingTerm) -> np.ndarray:
        field = term.field if term.evolves else next(free, term.field)
        return term.sign * (np.array(list(problem.fields)) == field)

    return {name: np.stack(list(map(row, leading[name]))) for name in names}


class _LeadingTerm(NamedTuple):
    field: str
    sign: float
    evolves: bool


def _leading_terms(problem: Problem, objective: Objective, name: str) -> list[_LeadingTerm]:
    where = problem.terms[name].where  # pyright: ignore[reportAttributeAccessIssue]
    coordinates = problem.domain.coordinates
    untransformed = copy.copy(problem)  # pseudo-time moves the fields that the residual sees
    untransformed.transforms = {}
    term = FrozenTerm(Forms(untransformed), objective.conditions[name].residual, False, _PROBE)
    state = np.full((1, len(problem.fields), len(coordinates) + 1), _PROBE)
    with precision.on_host():
        (slopes,) = term.slopes(host_sample(where, 1, coordinates)[0], state)

    def leading(slopes: np.ndarray) -> _LeadingTerm:
        def rank(number: int) -> tuple[Any, ...]:
            axes = term.jets[number].axes
            in_time = sum(coordinates[axis] == TIME for axis in axes)
            diffuses = len(set(axes)) == 1 and len(axes) % 2 == 0
            return slopes[number] != 0, in_time, diffuses, len(axes), abs(slopes[number])

        best = max(range(len(term.jets)), key=rank)
        _, in_time, diffuses, order, _ = rank(best)
        flips = order // 2 if diffuses and not in_time else 0  # -u_xx and +u_xxxx both damp
        sign = float(np.sign(slopes[best])) * (-1) ** flips
        return _LeadingTerm(term.jets[best].field, sign, bool(in_time or diffuses))

    return [leading(row) for row in np.nan_to_num(slopes)]
