"""An `Integral` as a `Term`: a residual at one place, which reads the fields at a rule's points."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import precision
from acr_optax.pinn._core.bisection import ends_of_narrow
from acr_optax.pinn._geometry import Box, Domain
from acr_optax.pinn._geometry.columns import without_time
from acr_optax.pinn._geometry.cut_surfaces import Planes, planes
from acr_optax.pinn._geometry.quadrature import QuadratureRule, quadrature
from acr_optax.pinn._geometry.quadrature_sweep import ORDER_STEP
from acr_optax.pinn._model.derivatives import call_by_name, components
from acr_optax.pinn._model.layout import Declarations
from acr_optax.pinn._model.sides import holders, within
from acr_optax.pinn._model.switches import Switches, distinct
from acr_optax.pinn._model.terms import MAX_NODES, NORMAL, Integral, Term

_POINTS = (128, 128, 1024, 8000)  # by the dimension
_POINTS_WHEN_CUT = 20_000  # the order falls until a rule with cuts has no more
_LEAST_ORDER_WHEN_CUT = 16  # whatever that costs, or the rule would be too rough
_MOST_SPOTS = 64  # along an axis; more are a thin line that runs across the axes
_PLACES = 16  # a step, where the integral holds at every time

RULE = "another rule"  # an extra whose rows are a weight, a point and any normal


@dataclasses.dataclass(frozen=True, kw_only=True)
class Summed(Term):
    """`doubt` is written like a residual, and gives the relative error of the `integral`'s rule.

    The rule is split at the `cuts`, where the integrand jumps, kinks or peaks.
    """

    integral: Integral
    doubt: Callable[..., jax.Array]
    cuts: Sequence[Planes]


def summed(integral: Integral, problem: Declarations) -> Summed:
    where = integral.where
    integrand = integral.integrand
    domain = problem.domain
    materials = problem.pieces
    middle = {name: sum(ends) / 2 for name, ends in where.bounds.items()}
    ranges = {n: (low, high if low < high else low + 1) for n, (low, high) in domain.bounds.items()}
    fixed = {name: low for name, (low, high) in domain.bounds.items() if low == high}
    places = Box(periodic=(), **ranges).at(**fixed | middle)
    if materials:
        rest = {name: ranges[name] for name in ranges if name not in middle}
        homes = holders(where * Box(periodic=(), **rest) if rest else where, materials)
        integrand = within(integrand, homes[0]) if homes else integrand

    def rule_of(order: int, cuts: Sequence[Planes] = ()) -> QuadratureRule:
        rule = quadrature(where, order, list(materials.values()), cuts)
        if rule.normals is None:
            return rule
        is_same = np.equal.outer(without_time(where.coordinates), without_time(domain.coordinates))
        return rule._replace(normals=rule.normals @ is_same)

    order = highest_order(rule_of, integral.points or _POINTS[min(where.dimension, 3)])
    cuts, is_seen = cuts_of(integral, problem, order)
    rule = rule_of(order, cuts)
    most = integral.points or _POINTS_WHEN_CUT
    while cuts and len(rule.weights) > most and order > _LEAST_ORDER_WHEN_CUT:
        order = 3 * order // 4
        rule = rule_of(order, cuts)

    def residual(**values: Any) -> jax.Array:
        equals = integral.equals
        target = call_by_name(equals, values) if callable(equals) else equals
        used = rule
        if RULE in values:
            parts: Any = jnp.split(values[RULE], [1, 1 + len(ranges)], axis=1)
            weights, points, normals = parts
            points = points[:, np.array([list(ranges).index(name) for name in where.coordinates])]
            used = QuadratureRule(points, weights[:, 0], normals if normals.size else None)
        return jnp.dot(used.weights, _at_nodes(integrand, where, used, values)) - target

    def doubt(**values: Any) -> jax.Array:
        finer = rule_of(order + max(order // 3 + 1, ORDER_STEP * bool(cuts)), cuts)
        ours = _at_nodes(integrand, where, rule, values)
        theirs = _at_nodes(integrand, where, finer, values)
        size = finer.weights @ abs(theirs)
        change = jnp.abs(rule.weights @ ours - finer.weights @ theirs)
        return change / jnp.where(size > 0, size, 1) + (not is_seen)

    return Summed(
        residual, places, integral.weight, _PLACES, integral=integral, doubt=doubt, cuts=cuts
    )


def cuts_of(integral: Integral, problem: Declarations, order: int) -> tuple[list[Planes], bool]:
    """And whether a rule of this order, split there, sees all that the integrand has."""
    where = integral.where
    bounds = {**problem.domain.bounds, **where.bounds}
    try:
        switches = Switches(
            integral.integrand, bounds, problem.fields, problem.unknowns, problem.transforms
        )
    except (TypeError, ValueError, IndexError):  # the review of the term says what is wrong
        return [], True
    if switches.is_smooth or where.size:
        return [], True
    with precision.on_host():
        parts = switches.parts(switches.box[None])
        leaves, _, last = switches.traced.across(parts)
    is_narrow = np.ptp(last, axis=1) < np.ptp(switches.box, axis=0) / (4 * order)
    found = ends_of_narrow(last[is_narrow.any(1)], switches.box)
    if where.dimension == 1:  # on a line, the rule can afford to be graded towards a peak
        found = [
            leaves.boxes[..., axis].ravel() if len(ends) else ends
            for axis, ends in enumerate(found)
        ]
    columns = zip(bounds, found, switches.breakpoints, strict=True)
    values = {n: distinct(groups, bounds[n]) for n, *groups in columns if n in where.coordinates}
    count = math.prod(2 * len(places) + 2 for places in values.values())
    if count > MAX_NODES or (where.dimension > 1 and max(map(len, found)) > _MOST_SPOTS):
        return [], False
    return [planes(name, places) for name, places in values.items() if len(places)], True


def highest_order(rule_of: Callable[[int], QuadratureRule], most: int) -> int:
    order = 2
    count = len(rule_of(order).weights)
    while True:
        higher = order + order // 4 + 1
        more = len(rule_of(higher).weights)
        if not count < more <= most:
            return order
        order = higher
        count = more


def _at_nodes(
    integrand: Callable[..., Any], where: Domain, rule: QuadratureRule, values: Mapping[str, Any]
) -> jax.Array:
    """With the axes (node, component)."""

    def at_node(point: Any, normal: Any) -> jax.Array:
        named = {**values, **dict(zip(where.coordinates, point, strict=True))}
        named |= {} if normal is None else {NORMAL: normal}
        result = call_by_name(integrand, named)
        parts = jax.tree.leaves(result)
        # A complex integral is split only after it is compared with what it should equal.
        return jnp.hstack(parts) if any(map(jnp.iscomplexobj, parts)) else components(result)

    return jax.vmap(at_node)(rule.points, rule.normals)
