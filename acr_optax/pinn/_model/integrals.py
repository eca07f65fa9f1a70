"""An `Integral` as a `Term`: a residual at one place, which reads the fields at a rule's points."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._geometry import Box, Domain
from acr_optax.pinn._geometry.quadrature import Rule, quadrature
from acr_optax.pinn._model.derivatives import TIME, call_by_name, components
from acr_optax.pinn._model.materials import Materials
from acr_optax.pinn._model.sides import holders, within
from acr_optax.pinn._model.terms import NORMAL, Integral, Term

_POINTS = (128, 128, 1024, 8000)  # by the dimension
_PLACES = 16  # a step, where the integral holds at every time


@dataclasses.dataclass(frozen=True, kw_only=True)
class Summed(Term):
    """`doubt` is written like a residual, and gives the relative error of the `integral`'s rule."""

    integral: Integral
    doubt: Callable[..., jax.Array]


def summed(integral: Integral, domain: Domain, materials: Materials) -> Summed:
    where, integrand = integral.where, integral.integrand
    middle = {name: sum(ends) / 2 for name, ends in where.bounds.items()}
    ranges = {n: (low, high if low < high else low + 1) for n, (low, high) in domain.bounds.items()}
    fixed = {name: low for name, (low, high) in domain.bounds.items() if low == high}
    places = Box(periodic=(), **ranges).at(**fixed | middle)
    if materials:
        rest = {name: ranges[name] for name in ranges if name not in middle}
        homes = holders(where * Box(periodic=(), **rest) if rest else where, materials)
        integrand = within(integrand, homes[0]) if homes else integrand

    def rule_of(order: int) -> Rule:
        rule = quadrature(where, order, list(materials.values()))
        if rule.normals is None:
            return rule
        own, space = ([n for n in d.coordinates if n != TIME] for d in (where, domain))
        return rule._replace(normals=rule.normals @ np.equal.outer(own, space))

    order = _highest_order(rule_of, integral.points or _POINTS[min(where.dimension, 3)])
    rule = rule_of(order)

    def residual(**values: Any) -> jax.Array:
        equals = integral.equals
        target = call_by_name(equals, values) if callable(equals) else equals
        return jnp.dot(rule.weights, _at_nodes(integrand, where, rule, values)) - target

    def doubt(**values: Any) -> jax.Array:
        finer = rule_of(order + order // 3 + 1)
        ours, theirs = (_at_nodes(integrand, where, own, values) for own in (rule, finer))
        size = finer.weights @ abs(theirs)
        return jnp.abs(rule.weights @ ours - finer.weights @ theirs) / jnp.where(size > 0, size, 1)

    return Summed(residual, places, integral.weight, _PLACES, integral=integral, doubt=doubt)


def _highest_order(rule_of: Callable[[int], Rule], most: int) -> int:
    order, count = 2, len(rule_of(2).weights)
    while count < (more := len(rule_of(higher := order + order // 4 + 1).weights)) <= most:
        order, count = higher, more
    return order


def _at_nodes(
    integrand: Callable[..., Any], where: Domain, rule: Rule, values: Mapping[str, Any]
) -> jax.Array:
    """With the axes (node, component)."""

    def at_node(point: Any, normal: Any) -> jax.Array:
        own = {**values, **dict(zip(where.coordinates, point, strict=True))}
        own |= {} if normal is None else {NORMAL: normal}
        return components(call_by_name(integrand, own))

    return jax.vmap(at_node)(rule.points, rule.normals)
