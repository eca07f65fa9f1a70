"""Burgers' equation: a sine wave steepens into a shock."""

from typing import Any

import jax.numpy as jnp

from acr_optax.pinn._catalog import references
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term

VISCOSITY = 0.01 / jnp.pi


def equation(u: Any, viscosity: Any = VISCOSITY) -> Any:
    return u.d("t")() + u() * u.d("x")() - viscosity * u.d("x", "x")()


def with_conditions(raw: Any, t: Any, x: Any) -> Any:
    """Starts as `-sin(pi x)` and is zero at both ends, whatever the network gives."""
    return -jnp.sin(jnp.pi * x) + t * (1 - x**2) * raw


def problem() -> Problem:
    box = Box(t=(0, 1), x=(-1, 1))
    return Problem(
        box,
        {"equation": Term(equation, box)},
        transforms={"u": with_conditions},
        reference=references.burgers,
    )
