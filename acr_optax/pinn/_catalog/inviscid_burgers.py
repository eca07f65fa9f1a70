"""Burgers' equation without viscosity: a bump breaks into a shock."""

from typing import Any

import jax.numpy as jnp

from acr_optax.pinn._catalog import references
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term


def equation(u: Any) -> Any:
    return u.d("t")() + u() * u.d("x")()


def problem() -> Problem:
    box = Box(t=(0, 1.5), x=(-1, 1), periodic="x")
    terms = {
        "equation": Term(equation, box),
        "start": Term(lambda u, x: u() - jnp.exp(-10 * x**2), box.at(t=0), weight=100),
    }
    return Problem(box, terms, reference=references.inviscid_burgers)
