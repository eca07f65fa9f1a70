"""The Kuramoto-Sivashinsky equation, up to the onset of chaos."""

from typing import Any

import jax.numpy as jnp

from acr_optax.pinn._catalog import references
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term


def equation(u: Any) -> Any:
    transport = u() * u.d("x")() / 16
    growth = u.d("x", "x")() / 16**2
    damping = u.d("x", "x", "x", "x")() / 16**4
    return u.d("t")() + 100 * (transport + growth + damping)


def start(u: Any, x: Any) -> Any:
    return u() - jnp.cos(x) * (1 + jnp.sin(x))


def problem() -> Problem:
    box = Box(t=(0, 0.35), x=(0, 2 * jnp.pi), periodic="x")
    terms = {
        "equation": Term(equation, box, weight=1e-2),
        "start": Term(start, box.at(t=0), weight=10),
    }
    return Problem(box, terms, reference=references.kuramoto_sivashinsky)
