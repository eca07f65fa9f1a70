"""The lid-driven cavity: steady Navier-Stokes."""

import functools
from typing import Any

import jax.numpy as jnp
from jax.numpy import pi

from acr_optax.pinn._catalog.references import stream_function
from acr_optax.pinn._core import checks
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term


def navier_stokes(reynolds: float, u: Any, v: Any, p: Any, x: Any, y: Any) -> Any:
    def momentum(w: Any, direction: str) -> Any:
        transport = u() * w.d("x")() + v() * w.d("y")()
        friction = (w.d("x", "x")() + w.d("y", "y")()) / reynolds
        return transport + p.d(direction)() - friction

    # Inertia grows without bound at the lid's ends, and would outweigh the rest of the flow.
    left = x**2 + (1 - y) ** 2
    right = (1 - x) ** 2 + (1 - y) ** 2
    fade = left / (left + 0.01) * right / (right + 0.01)
    return fade * momentum(u, "x"), fade * momentum(v, "y"), u.d("x")() + v.d("y")()


def corner_flow(reynolds: float, along: Any, depth: Any) -> dict[str, Any]:
    """Taylor's Stokes flow in the corner where a lid slides away from a wall."""
    depth = depth + 1e-6  # the corner itself belongs to the wall
    angle = jnp.arctan2(depth, along)
    square = along**2 + depth**2
    u = pi / 2 * (pi / 2 - angle) - along * (pi / 2 * depth + along) / square
    v = depth * (pi / 2 * depth + along) / square - angle
    p = -(pi * depth + 2 * along) / square / reynolds
    return {name: value / (pi**2 / 4 - 1) for name, value in {"u": u, "v": v, "p": p}.items()}


def with_corners(reynolds: float, field: str, raw: Any, x: Any, y: Any) -> Any:
    """The velocity jumps at the lid's ends, which no smooth network can follow."""
    left = corner_flow(reynolds, x, 1 - y)[field]
    right = corner_flow(reynolds, 1 - x, 1 - y)[field]
    return raw + left + (right if field == "u" else -right)


def problem(reynolds: float = 100) -> Problem:
    checks.between("reynolds", reynolds, 1, stream_function.MOST_REYNOLDS)
    square = Box(x=(0, 1), y=(0, 1))
    fields = ("u", "v", "p")
    walls = square.at(x=0) | square.at(x=1) | square.at(y=0)
    terms = {
        "equations": Term(functools.partial(navier_stokes, reynolds), square),
        "lid": Term(lambda u, v: (u() - 1, v()), square.at(y=1), weight=10),
        "walls": Term(lambda u, v: (u(), v()), walls, weight=30),
    }
    transforms = {field: functools.partial(with_corners, reynolds, field) for field in fields}
    reference = functools.partial(stream_function.cavity, reynolds=reynolds)
    return Problem(square, terms, fields=fields, transforms=transforms, reference=reference)
