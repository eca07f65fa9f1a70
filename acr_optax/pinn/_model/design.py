"""What a problem with costs or bounds leaves to be chosen: its unknowns and its control fields."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from acr_optax.pinn._model.controls import Control
from acr_optax.pinn._model.data import Data
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.integrals import Summed
from acr_optax.pinn._model.layout import Declarations, Layout
from acr_optax.pinn._model.materials import holds, probe_points
from acr_optax.pinn._model.notation import constants
from acr_optax.pinn._model.terms import Term
from acr_optax.pinn._model.usage import usage_of_term

Bounds = dict[str, tuple[float, float]]


class OpenDesign(Declarations, Protocol):
    """A problem that lacks only its controls."""

    guess: dict[str, Any]
    terms: dict[str, Term | Data]
    costs: dict[str, float]
    bounds: Bounds


def checked_bounds(bounds: Mapping[str, Any]) -> Bounds:
    checked = {}
    for name, ends in bounds.items():
        if not isinstance(ends, tuple | list | np.ndarray) or len(ends) != 2:
            raise ValueError(f"the bounds of {name} must be a pair (low, high), got {ends!r}")
        low = -math.inf if ends[0] is None else float(ends[0])
        high = math.inf if ends[1] is None else float(ends[1])
        if not low < high:
            raise ValueError(f"the bounds of {name} are crossed: {low:g} is not below {high:g}")
        checked[name] = low, high
    return checked


def add_controls(problem: OpenDesign) -> list[Control]:
    """Gives each control its coefficients as unknowns, and a term that ties it to them."""
    has_data = any(isinstance(term, Data) and term.weight for term in problem.terms.values())
    if problem.costs and has_data:
        raise ValueError(
            "a problem has either costs or Data, since a cost has no noise; fit first, and then "
            "state the costs with the values found"
        )
    fields = _open_fields(problem) if problem.costs else []
    if problem.costs and not (fields or problem.unknowns):
        raise ValueError(
            f"nothing can change the cost {next(iter(problem.costs))!r}: the problem has no "
            "unknown, and no control, which is a field without an equation or a derivative"
        )
    for name, (low, high) in problem.bounds.items():
        if name not in (*constants(problem.unknowns), *fields):
            raise ValueError(
                f"bounds hold for an unknown or a control field, and {name!r} is neither"
            )
        if not low <= problem.unknowns.get(name, low) <= high:
            raise ValueError(
                f"the first guess of {name} is outside its bounds, {low:g} to {high:g}"
            )

    controls = []
    for name in fields:
        ranges = {axis: problem.domain.bounds[axis] for axis in problem.fields[name]}
        controls.append(control := Control(name, ranges, name in problem.bounds))
        low, high = problem.bounds.get(name, (-math.inf, math.inf))
        level = problem.guess.get(name, 0)
        level = float(np.clip(0 if callable(level) else level, low, high))
        levels = dict.fromkeys(control.coefficients, level * control.is_bounded)
        problem.unknowns |= levels | {control.coefficients[0]: level}
        problem.terms[f"the shape of {name}"] = control.term(problem.domain)
    return controls


def _open_fields(problem: OpenDesign) -> list[str]:
    """Those that no term differentiates, beyond the number that the equations can fix.

    A field of fewer coordinates is fixed by a term that reads only such fields, or by an integral.
    """
    domain = problem.domain
    layout = Layout.of(problem)
    solids = {name for name, axes in problem.fields.items() if len(axes) == len(domain.bounds)}
    point = probe_points(domain, domain.coordinates, 1)
    missing = {True: len(solids), False: len(problem.fields) - len(solids)}
    differentiated = set()
    for name, term in problem.terms.items():
        if not (isinstance(term, Term) and term.weight):
            continue
        usage = usage_of_term(name, term, layout)
        differentiated |= {request.field for request in usage.reads if request.axes}
        read = {request.field for request in usage.reads}
        if term.where.dimension == domain.dimension and not isinstance(term, Summed):
            missing[True] -= usage.components * int(holds(term.where, domain.coordinates, point)[0])
        elif read and not solids & read and np.ptp(term.where.bounds.get(TIME, (0, 1))):
            missing[False] -= usage.components

    # The bounded come first, and then the last that were named.
    backwards = [*problem.fields][::-1]
    names = sorted(backwards, key=lambda name: name not in problem.bounds)
    names = [name for name in names if name not in differentiated]
    found = []
    for is_solid, count in missing.items():
        found += [name for name in names if (name in solids) == is_solid][: max(count, 0)]
    return found
