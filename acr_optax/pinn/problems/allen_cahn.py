"""The Allen-Cahn equation: two phases separate, with thin walls between them."""

from typing import Any

import jax.numpy as jnp

from acr_optax.pinn import references
from acr_optax.pinn.domain import Box
from acr_optax.pinn.problem import Problem, Term


def equation(u: Any, t: Any, x: Any) -> Any:
    return u.d("t")(t, x) - 1e-4 * u.d("x", "x")(t, x) - 5 * (u(t, x) - u(t, x) ** 3)


def start(u: Any, t: Any, x: Any) -> Any:
    return u(t, x) - x**2 * jnp.cos(jnp.pi * x)


def problem() -> Problem:
    box = Box(t=(0, 1), x=(-1, 1), periodic="x")
    terms = {"equation": Term(equation, box), "start": Term(start, box.at(t=0), weight=100)}
    return Problem(box, terms, reference=references.allen_cahn)
