"""Gives each term to the piece that it lies in, and cuts up a term that spans several."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from acr_optax.pinn._geometry import Domain
from acr_optax.pinn._model.derivatives import Field, call_by_name
from acr_optax.pinn._model.materials import Materials, holds, survey
from acr_optax.pinn._model.terms import Term


class Share(NamedTuple):
    """A function on the part of its set that lies in one piece, or in no piece in particular."""

    piece: str | None
    function: Callable[..., Any]
    where: Domain


def by_piece(name: str, term: Term, materials: Materials) -> dict[str, Term]:
    """Each piece then has points and a weight of its own, however thin it is."""
    found = shares(term.residual, term.where, materials)
    return {
        name if len(found) == 1 else f"{name} in {piece}": dataclasses.replace(
            term, residual=function, where=where
        )
        for piece, function, where in found
    }


def shares(function: Callable[..., Any], where: Domain, materials: Materials) -> list[Share]:
    if not materials:
        return [Share(None, function, where)]
    homes = holders(where, materials)
    if len(homes) == 1:
        return [Share(homes[0], within(function, homes[0]), where)]
    if homes or where.size:  # an interface, or points that each know their piece
        return [Share(None, function, where)]
    parts = {name: _part_in(piece, where, materials) for name, piece in materials.items()}
    return [Share(name, within(function, name), part) for name, part in parts.items() if part]


def holders(where: Domain, materials: Materials) -> list[str]:
    """The pieces that hold all of a set, rim included. An interface has two."""
    held = materials.holding(survey(where, materials.coordinates)).all(axis=1)
    return [name for name, is_held in zip(materials, held, strict=True) if is_held]


def _part_in(piece: Domain, where: Domain, materials: Materials) -> Domain | None:
    if np.all(holds(where, materials.coordinates, survey(piece, materials.coordinates))):
        return piece
    with contextlib.suppress(ValueError):  # they do not meet
        part = where & piece
        return part if part.dimension == where.dimension else None
    return None


def within(function: Callable[..., Any], piece: str) -> Callable[..., Any]:
    def in_piece(**values: Any) -> Any:
        sides = {n: field.within(piece) for n, field in values.items() if isinstance(field, Field)}
        return call_by_name(function, values | sides)

    return in_piece
