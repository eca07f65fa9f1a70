"""The Korteweg-de Vries equation: a cosine breaks up into solitons."""

from typing import Any

import jax.numpy as jnp

from acr_optax.pinn._catalog import references
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term


def equation(u: Any) -> Any:
    return u.d("t")() + u() * u.d("x")() + 0.022**2 * u.d("x", "x", "x")()


def with_start(raw: Any, t: Any, x: Any) -> Any:
    return jnp.cos(jnp.pi * x) + t * raw


def problem() -> Problem:
    box = Box(t=(0, 1), x=(-1, 1), periodic="x")
    terms = {"equation": Term(equation, box)}
    return Problem(box, terms, transforms={"u": with_start}, reference=references.kdv)
