"""Gives each term to the piece that it lies in, and each side of an interface its coefficients."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax._jaxprs import bind, interpret
from acr_optax.pinn._geometry import Domain, host_sample
from acr_optax.pinn._model.derivatives import (
    TIME,
    call_by_name,
    components,
    fields_among,
    seen_from,
)
from acr_optax.pinn._model.materials import NEAR, Materials, holds, probe_points, well_inside
from acr_optax.pinn._model.terms import NORMAL, Term

_ROUNDINGS = 16  # by which a point of an interface moves into each side


class _Sided(NamedTuple):
    """A value at the point on each side of an interface, and the sides whose fields it needs."""

    values: tuple[Any, Any]
    sides: frozenset[int] = frozenset()


def by_piece(name: str, term: Term, materials: Materials) -> dict[str, Term]:
    """Each piece then has points and a weight of its own, however thin it is."""
    if not materials:
        return {name: term}
    homes = holders(term.where, materials)
    if len(homes) == 1:
        parts = {homes[0]: term.where}
    elif homes or term.where.size:  # an interface, or points that each know their piece
        return {name: term}
    else:
        found = {piece: _part_in(materials[piece], term.where, materials) for piece in materials}
        parts = {piece: part for piece, part in found.items() if part}
    return {
        name if len(parts) == 1 else f"{name} in {piece}": dataclasses.replace(
            term, residual=within(term.residual, piece), where=part
        )
        for piece, part in parts.items()
    }


def holders(where: Domain, materials: Materials) -> list[str]:
    """The pieces that hold all of a set, boundary included. An interface has two."""
    coordinates = materials.coordinates
    points = [probe_points(where, coordinates)]
    if where.dimension == len(coordinates):  # its own points may all miss a small piece
        samples = np.vstack([probe_points(piece, coordinates, 64) for piece in materials.values()])
        points.append(well_inside(where, coordinates, samples))
    held = materials.holding(np.vstack(points)).all(axis=1)
    return [name for name, is_held in zip(materials, held, strict=True) if is_held]


def _part_in(piece: Domain, where: Domain, materials: Materials) -> Domain | None:
    if np.all(holds(where, materials.coordinates, probe_points(piece, materials.coordinates))):
        return piece
    with contextlib.suppress(ValueError):  # they do not meet
        part = where & piece
        return part if part.dimension == where.dimension else None
    return None


def within(function: Callable[..., Any], piece: str) -> Callable[..., Any]:
    def in_piece(**values: Any) -> Any:
        sides = {name: field.within(piece) for name, field in fields_among(values).items()}
        return call_by_name(function, values | sides)

    return in_piece


def from_both(term: object, materials: Materials) -> Callable[..., Any] | None:
    """For a term on an interface, its residual with the point just inside each of the two pieces.

    In both, what is computed with the fields of one piece alone sees the point inside that piece.
    So in `k(x) * A.d("x")(x) - k(x) * B.d("x")(x)` each flux has its own `k`.
    """
    if not materials or type(term) is not Term or len(homes := holders(term.where, materials)) != 2:
        return None
    coordinates = materials.coordinates
    where = term.where
    points, normals = with_normals(where, coordinates)
    sizes = np.abs([materials[home].bounds[n] for home in homes for n in coordinates]).max(1)
    sizes = sizes.reshape(2, -1).max(0)
    is_behind = holds(materials[homes[0]], coordinates, points - NEAR * sizes * normals)
    behind, ahead = homes if is_behind.mean() > 0.5 else homes[::-1]

    def residuals(**values: Any) -> list[jax.Array]:
        def traced(marks: list[jax.Array], places: list[jax.Array]) -> jax.Array:
            moved = values | dict(zip(coordinates, places, strict=True))
            factors = dict(zip((behind, ahead), marks, strict=True))
            fields = {n: seen_from(f, moved, factors) for n, f in fields_among(values).items()}
            return components(call_by_name(term.residual, moved | fields))

        places = [jnp.asarray(values[name], float) for name in coordinates]
        normal = jnp.asarray(normals[0])
        if where.has_normals:
            normal = normal.at[np.flatnonzero(np.array(coordinates) != TIME)].set(values[NORMAL])
        steps = _ROUNDINGS * jnp.finfo(float).eps * sizes * normal
        inputs = [_Sided((1.0, 1.0), frozenset({side})) for side in (0, 1)]
        inputs += [_Sided((x - step, x + step)) for x, step in zip(places, steps, strict=True)]
        program = jax.make_jaxpr(traced)([1.0, 1.0], places)
        (result,) = interpret(program, inputs, lambda value: _Sided((value, value)), _by_side)
        return list(result.values)

    return residuals


def with_own_coefficients(term: Term, materials: Materials) -> Callable[..., Any]:
    """The residual, with each side of an interface seeing the coefficients of that side."""
    both = from_both(term, materials)
    return (lambda **values: sum(both(**values)) / 2) if both else term.residual


def with_normals(where: Domain, coordinates: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Points of an interface and its normals, both with a column for each of `coordinates`."""
    points, found = host_sample(where, 64, coordinates)
    is_fixed = [name != TIME and np.ptp(where.bounds[name]) == 0 for name in coordinates]
    normals = np.ones_like(points) * is_fixed
    if found is not None:
        normals[:, np.array(coordinates) != TIME] = found
    return points, normals


def _by_side(equation: Any, operands: list[_Sided]) -> list[_Sided]:
    """What depends on the fields of one side alone is computed at that side's point only."""
    sides = frozenset().union(*(operand.sides for operand in operands))
    results = [
        bind(equation, *(operand.values[side] for operand in operands))
        for side in sorted(sides or (0, 1))
    ]
    return [_Sided(pair, sides) for pair in zip(results[0], results[-1], strict=True)]
