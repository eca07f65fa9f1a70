"""A problem, traced once for every method that solves it."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from acr_optax.pinn._loss import blocks, forms, review
from acr_optax.pinn._loss.blocks import HANDOVER
from acr_optax.pinn._loss.collocation import CollocationPoints
from acr_optax.pinn._loss.conditions import TARGET, Batch, measured_rows
from acr_optax.pinn._loss.forms import SHIFT, Forms, Selection, TracedForm
from acr_optax.pinn._loss.readings import Readings
from acr_optax.pinn._loss.symbol import Symbol
from acr_optax.pinn._methods.spectral.spaces import Expansion, Space
from acr_optax.pinn._methods.spectral.terms import DiscreteTerm, Patch, Role
from acr_optax.pinn._model.data import Data
from acr_optax.pinn._model.derivatives import TIME, Request
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._model.models import MLP
from acr_optax.pinn._model.network import Network
from acr_optax.pinn._model.problem import Problem

_ROUNDINGS = 4  # by which a transform is read on its own side of a switch


class Statement:
    """Make and use it inside `precision.on_host()`.

    Attributes:
        conditions: The terms whose weight is not 0.
        holds_unknowns: Whether they stay at their first guesses.
        objective: All terms on a stand-in for a network, for the checks of `_loss`.
    """

    def __init__(self, problem: Problem, seed: int = 0, holds_unknowns: bool = False) -> None:
        self.holds_unknowns = holds_unknowns
        self.problem = problem
        self.layout = Layout.of(problem)
        self.collocation = CollocationPoints(problem, seed)
        self.objective = blocks.whole(problem, self.network(MLP(1, 1)), 1)
        self.conditions = {n: term for n, term in self.objective.conditions.items() if term.weight}
        self._forms = Forms(problem)

    @functools.cached_property
    def symbol(self) -> Symbol:
        return Symbol(self.problem, self.objective.conditions, self._forms)

    @functools.cached_property
    def readings(self) -> Readings | None:
        return Readings.of(self.problem)

    @functools.cached_property
    def time_axis(self) -> int | None:
        """`None` unless the start decides all that follows, so that blocks can follow in turn."""
        layout = self.layout
        is_timed = all(TIME in names for names in layout.fields.values())
        if not is_timed or TIME in layout.periodic or layout.guesses or not self._state:
            return None
        for term in self.problem.terms.values():
            if isinstance(term, Data):
                last = measured_rows(term)[0][:, layout.time_axis].max()
                is_instant = True
            else:
                first, last = term.where.bounds[TIME]
                is_instant = first == last or term.where.size
            if is_instant and last > layout.bounds[TIME][0]:
                return None
        return None if review.reading_ahead(self.objective) else layout.time_axis

    @property
    def order(self) -> int:
        """Of the highest derivative that an equation takes along one axis."""
        return max(self._orders.values(), default=0)

    def network(self, model: Any) -> Network:
        return Network(self.layout, model, self.problem.transforms)

    def form(self, name: str, batch: Batch) -> TracedForm:
        return self._forms.of(self.objective.conditions[name].residual, batch)

    def measurements(self, space: Space) -> dict[str, DiscreteTerm]:
        """Each with all its rows, in their order."""
        names = [name for name, condition in self.conditions.items() if condition.measured]
        batches = {name: self.collocation.of_term(name, 1, None, crowded=False) for name in names}
        patches = {name: [Patch((), batch)] for name, batch in batches.items() if batch}
        return self.terms(space, patches, ())

    def terms(
        self, space: Space, patches: Mapping[str, Sequence[Patch]], earlier: Sequence[Expansion]
    ) -> dict[str, DiscreteTerm]:
        """Of the user's, and the `HANDOVER` from the last of the `earlier` blocks."""
        terms = {}
        for name, placed in patches.items():
            if placed and name == HANDOVER:
                terms[name] = self._handover(space, placed, earlier[-1])
            elif placed:
                condition = self.objective.conditions[name]
                role = Role.EQUATION if condition.interior else Role.CONDITION
                role = Role.DATA if condition.measured else role
                form = self.form(name, placed[0].batch)
                terms[name] = DiscreteTerm(form, role, space, placed, earlier, condition.weight)
        return terms

    def probe(self, space: Space, patches: Sequence[Patch]) -> DiscreteTerm:
        """The fields before their transforms."""
        form = Selection(self.layout.fields, self._values)
        return DiscreteTerm(form, Role.CONDITION, space, patches)

    def fields_at(self, probe: DiscreteTerm) -> DiscreteTerm:
        """The fields as users see them."""
        if not self.problem.transforms:
            return probe
        return self._selected(self._values, Role.CONDITION, probe.space, probe.patches)

    def continuity(self, space: Space, axis: int, faces: Sequence[Patch]) -> DiscreteTerm:
        faces = [face._replace(batch=self._shifted(face.batch, axis)) for face in faces]
        return self._selected(self.continuous(space, axis), Role.CONTINUITY, space, faces)

    def continuous(self, space: Space, axis: int) -> list[Request]:
        """What may not jump along an axis: the derivatives below the highest in the equations."""
        names = [list(self.layout.fields)[field] for field in space.cell_fields]
        return [
            Request(name, (axis,) * order)
            for name in names
            for order in range(self._orders.get((name, axis), 0))
        ]

    @functools.cached_property
    def _orders(self) -> dict[tuple[str, int], int]:
        orders: dict[tuple[str, int], int] = {}
        for name, condition in self.conditions.items():
            if condition.interior and (batch := self.collocation.of_term(name, 1, None, False)):
                sites = self.form(name, batch).sites
                for field, axes, _ in (read for site in sites for read in site.reads):
                    for axis in axes:
                        orders[field, axis] = max(orders.get((field, axis), 0), axes.count(axis))
        return orders

    @functools.cached_property
    def _state(self) -> list[Request]:
        return blocks.state_of_system(self.objective)

    @property
    def _values(self) -> list[Request]:
        return [Request(name, ()) for name in self.layout.fields]

    def _handover(self, space: Space, patches: Sequence[Patch], last: Expansion) -> DiscreteTerm:
        """The fields go on unbroken where a transform jumps, so each block reads its own side."""
        axis = self.layout.time_axis
        before = [Patch((), self._shifted(patch.batch, axis, -1)) for patch in patches]
        source = self._selected(self._state, Role.CONDITION, last.space, before)
        targets = np.split(source.at(last.vector).residuals, source.starts[1:])
        after = []
        for patch, target in zip(patches, targets, strict=True):
            batch = self._shifted(patch.batch, axis)
            after.append(patch._replace(batch=batch._replace(extra=batch.extra | {TARGET: target})))
        return self._selected(self._state, Role.CONDITION, space, after)

    def _shifted(self, batch: Batch, axis: int, sign: int = 1) -> Batch:
        if not self.problem.transforms:
            return batch
        place = batch.points[0, axis]
        shifts = np.zeros_like(batch.points)
        if place in self.collocation.breakpoints.along[axis]:
            shifts[:, axis] = sign * _ROUNDINGS * np.spacing(abs(place))
        return batch._replace(extra={SHIFT: shifts})

    def _selected(
        self, reads: list[Request], role: Role, space: Space, patches: Sequence[Patch]
    ) -> DiscreteTerm:
        is_jump = role is Role.CONTINUITY
        if any(read.field in self.problem.transforms for read in reads):
            function = forms.selection(self.problem, reads, is_jump)
            form = self._forms.of(function, patches[0].batch, key=(is_jump, *reads))
        else:
            form = Selection(self.layout.fields, reads, is_jump)
        return DiscreteTerm(form, role, space, patches)
