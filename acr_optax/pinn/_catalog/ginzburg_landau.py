"""The complex Ginzburg-Landau equation: `A = u + i v` winds up into a spiral."""

from typing import Any

import jax.numpy as jnp

from acr_optax.pinn._catalog import references
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term


def equations(u: Any, v: Any) -> Any:
    def linear(w: Any) -> Any:
        return w.d("t")() - 0.004 * (w.d("x", "x")() + w.d("y", "y")()) - 10 * w()

    square = u() ** 2 + v() ** 2
    real = linear(u) + 10 * square * (u() - 1.5 * v())
    imaginary = linear(v) + 10 * square * (v() + 1.5 * u())
    return real, imaginary


def start(u: Any, v: Any, x: Any, y: Any) -> Any:
    size = 10 * jnp.exp(-25 * (x**2 + y**2))
    return u() - size * y, v() - size * x


def problem() -> Problem:
    box = Box(t=(0, 0.8), x=(-1, 1), y=(-1, 1), periodic=("x", "y"))
    terms = {
        "equations": Term(equations, box, weight=1e-1),
        "start": Term(start, box.at(t=0), weight=10),
    }
    return Problem(box, terms, fields=("u", "v"), reference=references.ginzburg_landau)
