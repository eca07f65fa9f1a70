"""The Gray-Scott reaction: one spot divides into a pattern."""

from typing import Any

import jax.numpy as jnp

from acr_optax.pinn._catalog import references
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term


def equations(u: Any, v: Any) -> Any:
    def diffusion(w: Any, diffusivity: float) -> Any:
        return w.d("t")() - diffusivity * (w.d("x", "x")() + w.d("y", "y")())

    rate = 1000 * u() * v() ** 2
    return diffusion(u, 0.2) - 40 * (1 - u()) + rate, diffusion(v, 0.1) + 100 * v() - rate


def start(u: Any, v: Any, x: Any, y: Any) -> Any:
    dip = jnp.exp(-10 * ((x + 0.05) ** 2 + (y + 0.02) ** 2))
    bump = jnp.exp(-10 * ((x - 0.05) ** 2 + (y - 0.02) ** 2))
    return u() - (1 - dip), v() - bump


def problem() -> Problem:
    box = Box(t=(0, 2), x=(-1, 1), y=(-1, 1), periodic=("x", "y"))
    terms = {
        "equations": Term(equations, box, weight=1e-2),
        "start": Term(start, box.at(t=0), weight=10),
    }
    return Problem(box, terms, fields=("u", "v"), reference=references.gray_scott)
