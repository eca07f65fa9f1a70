"""Benchmarks of the literature, with their conditions as plain terms."""

import jax.numpy as jnp

from acr_optax.pinn import Box, Problem, Term, builtin_problem

from ..cases import case


@case("paper")
def wave():
    """A string with two modes, one four times as fast as the other."""
    box = Box(t=(0, 1), x=(0, 1))

    def start(u, t, x):
        return u(t, x) - jnp.sin(jnp.pi * x) - jnp.sin(4 * jnp.pi * x) / 2, u.d("t")(t, x)

    terms = {
        "equation": Term(lambda u, t, x: u.d("t", "t")(t, x) - 4 * u.d("x", "x")(t, x), box),
        "start": Term(start, box.at(t=0)),
        "ends": Term(lambda u, t, x: u(t, x), box.boundary),
    }
    return Problem(box, terms, reference=builtin_problem("wave").reference)


@case("paper")
def allen_cahn():
    """Two phases separate, from a start that has a kink where the period closes."""
    box = Box(t=(0, 1), x=(-1, 1), periodic="x")

    def equation(u, t, x):
        return u.d("t")(t, x) - 1e-4 * u.d("x", "x")(t, x) - 5 * (u(t, x) - u(t, x) ** 3)

    terms = {
        "equation": Term(equation, box),
        "start": Term(lambda u, t, x: u(t, x) - x**2 * jnp.cos(jnp.pi * x), box.at(t=0)),
    }
    return Problem(box, terms, reference=builtin_problem("allen_cahn").reference)
