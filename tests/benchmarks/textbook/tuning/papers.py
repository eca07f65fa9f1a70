"""Benchmarks of the literature, with their conditions as plain terms."""

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn import Box, Problem, Term, builtin_problem

from ..cases import case


@case("paper")
def burgers():
    """A sine wave steepens into a shock."""
    viscosity = 0.01 / np.pi
    box = Box(t=(0, 1), x=(-1, 1))

    def equation(u, t, x):
        return u.d("t")(t, x) + u(t, x) * u.d("x")(t, x) - viscosity * u.d("x", "x")(t, x)

    terms = {
        "equation": Term(equation, box),
        "start": Term(lambda u, t, x: u(t, x) + jnp.sin(jnp.pi * x), box.at(t=0)),
        "ends": Term(lambda u, t, x: u(t, x), box.boundary),
    }
    return Problem(box, terms, reference=builtin_problem("burgers").reference)


@case("paper")
def kdv():
    """A cosine breaks up into solitons."""
    box = Box(t=(0, 1), x=(-1, 1), periodic="x")

    def equation(u, t, x):
        return u.d("t")(t, x) + u(t, x) * u.d("x")(t, x) + 0.022**2 * u.d("x", "x", "x")(t, x)

    terms = {
        "equation": Term(equation, box),
        "start": Term(lambda u, t, x: u(t, x) - jnp.cos(jnp.pi * x), box.at(t=0)),
    }
    return Problem(box, terms, reference=builtin_problem("kdv").reference)
