"""Mistakes where pieces meet. Nothing joins their networks but the terms that the user states."""

import itertools
from collections.abc import Mapping

import numpy as np

from acr_optax.pinn._core import checks
from acr_optax.pinn._loss.conditions import Condition
from acr_optax.pinn._model.derivatives import Request
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._model.materials import holds, place_in_words, probe_points
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.sides import holders
from acr_optax.pinn._model.terms import Term

_CONTACT = 2e-3  # of a boundary; less may be two pieces that touch at a corner


def review(problem: Problem, conditions: Mapping[str, Condition]) -> None:
    if not (materials := problem.pieces):
        return
    layout = Layout.of(problem)
    terms = {n: t for n, t in problem.terms.items() if isinstance(t, Term) and t.weight}
    for name, term in terms.items():
        _check_sides(name, term, _divided(conditions[name].usage.here, layout), layout)
    _warn_of_unused(layout, [term for term in conditions.values() if term.weight])

    equations = [conditions[name] for name in terms if conditions[name].interior]
    requests = [r for term in equations for r in _divided(term.usage.reads, layout)]
    if not (needed := max((_order_across(request, layout) for request in requests), default=0)):
        return
    boundaries = {name: term for name, term in terms.items() if not conditions[name].interior}
    for first, second in itertools.permutations(materials, 2):
        boundary = probe_points(materials[first].boundary, layout.coordinates)
        shared = boundary[holds(materials[second], layout.coordinates, boundary)]
        counts = np.zeros(len(shared))
        for name, term in boundaries.items():
            is_there = holds(term.where, layout.coordinates, shared)
            counts += is_there * conditions[name].usage.components
        if np.sum(counts < needed) <= _CONTACT * len(boundary):
            continue
        place = place_in_words(layout.coordinates, shared[counts.argmin()])
        meeting = f"pieces {first!r} and {second!r} meet at {place}"
        if np.sum(counts == 0) > _CONTACT * len(boundary):
            field = requests[0].field
            raise ValueError(
                f"{meeting}, and no term holds there; state what is equal on both sides, such as "
                f"{field}.within({first!r}) and {field}.within({second!r}), and their fluxes"
            )
        if first < second:
            checks.warn(
                f"{meeting} with {counts.min():.0f} condition(s), and equations of order {needed} "
                f"need {needed}; is the flux missing?"
            )


def _check_sides(name: str, term: Term, requests: list[Request], layout: Layout) -> None:
    """Raises if a term reads a field outside its piece, or on an interface without a side."""
    homes = holders(term.where, layout.materials)
    for field, _, piece in requests:
        if piece is None and len(homes) > 1:
            raise ValueError(
                f"term {name!r} lies between {homes[0]!r} and {homes[1]!r}; name the side, as in "
                f"{field}.within({homes[0]!r})"
            )
        if piece is not None and piece not in homes:
            points = probe_points(term.where, layout.coordinates)
            inside = holds(layout.materials[piece], layout.coordinates, points)
            raise ValueError(
                f"term {name!r} reads {field} within {piece!r} at "
                f"{place_in_words(layout.coordinates, points[inside.argmin()])}, outside that "
                "piece; the interface of two pieces is a.boundary & b.boundary"
            )


def _warn_of_unused(layout: Layout, conditions: list[Condition]) -> None:
    read = [r for term in conditions for r in term.usage.reads]
    for field, axes in layout.fields.items():
        sides = {request.piece for request in read if request.field == field}
        for piece in layout.materials.of_field(axes) if sides and None not in sides else ():
            if piece is not None and piece not in sides:
                checks.warn(f"no term uses {field!r} in {piece!r}, so it will mean nothing there")


def _divided(requests: frozenset[Request], layout: Layout) -> list[Request]:
    """The requests for fields that have a network in each piece."""
    chosen = [r for r in requests if None not in layout.materials.of_field(layout.fields[r.field])]
    return sorted(chosen, key=repr)


def _order_across(request: Request, layout: Layout) -> int:
    axes = layout.fields[request.field]
    return sum(axes[axis] in layout.materials.dividing for axis in request.axes)
