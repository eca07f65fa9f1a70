"""Integrals of a solution, by rules of rising order."""

import inspect
import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from acr_optax.pinn._core import checks, precision
from acr_optax.pinn._geometry import Domain, host_sample
from acr_optax.pinn._geometry.columns import without_time
from acr_optax.pinn._geometry.cut_surfaces import Planes, planes
from acr_optax.pinn._geometry.host import holds_behind
from acr_optax.pinn._geometry.quadrature import ORDERS, QuadratureRule, quadrature
from acr_optax.pinn._model.cells import Cells
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.integrals import cuts_of
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._model.sides import within
from acr_optax.pinn._model.terms import NORMAL, Integral
from acr_optax.pinn._results.outline import Outline
from acr_optax.pinn._results.solution import Evaluator, Solution

_TOLERANCE = 1e-8  # of the integral of the integrand's absolute value
_FEWEST_POINTS = 1024  # two coarser rules may both miss a narrow peak, and so agree
_ENOUGH_POINTS = 2**19  # a few seconds of work; the order rises no further
_FIRST_ORDER = 32  # what a rule of this order could step over gets cuts of its own
_PROBES = 2**16  # points that test whether an integral reaches into a hole
_NARROW = 1e-2  # of a span; a rule could step over a narrower cell of the solution
_MOST_RANGES = 256, 32, 6  # of narrow cells at which a rule is split, by the dimension
_SOLVER_ERROR = 1e-3  # the most, of an integral, that is put down to the solution's own error


class _Sums(NamedTuple):
    """The integrals of a function and of its absolute value, in the shape of its result."""

    signed: Any
    absolute: Any

    def change_from(self, other: "_Sums") -> float:
        scale = np.maximum(_flat(self.absolute), _flat(other.absolute))
        change = abs(_flat(self.signed) - _flat(other.signed))
        return float(np.max(change / np.where(scale, scale, 1)))


def checked(function: Callable[..., Any], where: Domain, coordinates: Sequence[str]) -> Domain:
    if not callable(function) or not isinstance(where, Domain):
        raise TypeError("integrate takes a function and then a domain: integrate(function, box)")
    where = where.matched(coordinates)
    if set(where.coordinates) != set(coordinates):
        raise ValueError(
            f"the domain has the coordinates {where.coordinates}, and the run {coordinates}; take "
            "it from the problem's, and fix those not to integrate over, as in boundary.at(t=1)"
        )
    if not where.has_normals:
        refuse_normal(function, "this domain has none; take it from a boundary")
    return where


def refuse_normal(function: Callable[..., Any], advice: str) -> None:
    parameter = inspect.signature(function).parameters.get(NORMAL)
    if parameter and parameter.default is parameter.empty:
        raise ValueError(f"the function takes {NORMAL}: {advice}")


def share_outside(where: Domain, outline: Outline) -> float:
    points, _ = host_sample(where, _PROBES, outline.layout.coordinates)
    return float(outline.excludes(points).mean())


def not_a_number(solution: Solution, function: Callable[..., Any], where: Domain) -> Any:
    """NaN, in the shape of the function's integral."""
    points, normals = host_sample(where, 1, solution.layout.coordinates)
    rule = QuadratureRule(points, np.full(1, np.nan), normals)
    return _summed([solution.evaluator(function)], rule, np.zeros(1, int)).signed


def integrate(solution: Solution, function: Callable[..., Any], where: Domain, error: float) -> Any:
    """The integral in float64. `error` is the solution's own, or 0."""
    solution = solution.with_blocks(precision.cast(solution.blocks, np.float64))
    pieces = [*solution.layout.materials, None]
    by_side = [
        solution.evaluator(within(function, piece) if piece else function) for piece in pieces
    ]
    sums = None
    changes: list[float] = []
    count = 0
    for rule in _rules(where, solution.layout, _cuts(solution, function, where)):
        first, last = _sides(rule, solution.layout)
        count = len(rule.weights)
        coarser = sums
        sums = _summed(by_side, rule, first)
        is_on_interface = not coarser and (first != last).any()
        if is_on_interface and sums.change_from(_summed(by_side, rule, last)) > _SOLVER_ERROR:
            checks.warn(
                "the integrand differs between the two sides of an interface, and the first "
                'piece\'s is taken; name a side, as in u.within("steel")'
            )
        if not np.isfinite(_flat(sums.absolute)).all():
            checks.warn("the integrand is not finite all over the domain")
            return sums.signed
        changes += [sums.change_from(coarser)] if coarser else []
        if where.size or (changes and changes[-1] <= _TOLERANCE / 10):
            return sums.signed
    if (accuracy := _error(changes)) > np.clip(error, _TOLERANCE, _SOLVER_ERROR):
        checks.warn(
            f"the integral is good to only about {accuracy:.0e} of its size, on {count:,} points; "
            "where the integrand has a jump, a kink or a peak, integrate each side apart"
        )
    assert sums
    return sums.signed


def _error(changes: Sequence[float]) -> float:
    """Slow convergence is uneven, so then the larger of the last two changes counts."""
    is_fast = all(later < earlier / 10 for earlier, later in itertools.pairwise(changes[-3:]))
    return changes[-1] if is_fast else max(changes[-2:])


def _cuts(solution: Solution, function: Callable[..., Any], where: Domain) -> list[Planes]:
    """Where the integrand's formula jumps, kinks or peaks, and where the solution may."""
    layout = solution.layout
    stated: Any = types.SimpleNamespace(
        domain=where,
        fields=layout.fields,
        unknowns=layout.guesses,
        transforms=solution.network.transforms,
    )
    cuts, is_seen = cuts_of(Integral(function, where), stated, _FIRST_ORDER)
    if not is_seen:
        checks.warn(
            "the integrand has narrow features that the rule may step over; integrate over the "
            "part of the domain that holds them"
        )
    if len(solution.blocks) > 1:
        cuts.append(
            planes(TIME, np.ravel([layout.window(block.frame) for block in solution.blocks]))
        )
    if isinstance(solution.network.model, Cells):
        cuts += _narrow_cells(solution)
    return cuts


def _rules(where: Domain, layout: Layout, cuts: Sequence[Planes]) -> Iterator[QuadratureRule]:
    """At least two rules of rising order, with the solution's order of coordinates."""
    given = 0
    for order in ORDERS:
        rule = quadrature(where, order, list(layout.materials.values()), cuts, layout.coordinates)
        if given or where.size or len(rule.weights) >= _FEWEST_POINTS or order >= ORDERS[-4]:
            yield rule
            given += 1
        if given > 1 and len(rule.weights) >= _ENOUGH_POINTS:
            return


def _narrow_cells(solution: Solution) -> Iterator[Planes]:
    """The ends of the solution's narrow cells along each axis."""
    boxes = [
        (low + high) / 2 + params["frames"][0] * (high - low) / 2
        for block in solution.blocks
        for part, module in solution.network.modules.items()
        if "frames" in (params := block.params["networks"][module.name])  # else it has no cells
        for low, high in [solution.network.ends_of(part, block.frame)]
    ]
    by_axis = np.concatenate(boxes).transpose(2, 0, 1)
    for (name, ends), ranges in zip(solution.layout.bounds.items(), by_axis, strict=True):
        narrow = np.unique(ranges[np.ptp(ranges, axis=1) < _NARROW * np.ptp(ends)], axis=0)
        yield planes(name, narrow[:: len(narrow) // _MOST_RANGES[len(by_axis) - 1] + 1].ravel())


def _sides(rule: QuadratureRule, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last piece that holds each point, or -1. A boundary is seen from inside."""
    columns = dict(zip(layout.coordinates, rule.points.T, strict=True))
    space = without_time(layout.coordinates)
    normals = {} if rule.normals is None else dict(zip(space, rule.normals.T, strict=True))
    first = last = np.full(len(rule.weights), -1)
    for number, piece in enumerate(layout.materials.values()):
        held = holds_behind(piece, columns, normals)
        first = np.where(held & (first < 0), number, first)
        last = np.where(held, number, last)
    return first, last


def _summed(by_side: Sequence[Evaluator], rule: QuadratureRule, sides: np.ndarray) -> _Sums:
    def on_side(side: int) -> _Sums:
        points, weights, normals = jax.tree.map(lambda array: array[sides == side], rule)
        values = jax.tree.map(lambda members: members.mean(0), by_side[side](points, normals))
        if not jax.tree.leaves(values):
            raise ValueError("the function must return a number or a tuple, and returned nothing")
        both = _Sums(values, jax.tree.map(abs, values))
        return jax.tree.map(lambda array: np.tensordot(weights, array, 1), both)

    sums = jax.tree.map(lambda *parts: sum(parts), *map(on_side, np.unique(sides).tolist()))
    return jax.tree.map(lambda total: total if total.ndim else total.item(), sums)


def _flat(tree: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])
