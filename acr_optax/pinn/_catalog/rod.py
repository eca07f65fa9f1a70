"""A steel rod, fixed at one end, under an axial load that grows along it."""

from typing import Any

import jax.numpy as jnp

from acr_optax.pinn._core import checks
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term

STIFFNESS = 210e9 * 1e-3  # E A in N, for a section of 10 cm^2; the length is 1 m


def problem(load: float = 40e3, bounds: bool = False) -> Problem:
    """`load` is in N/m at the free end; `bounds` adds the prior of the DKNN baseline."""
    checks.positive("load", load)
    unit = load / STIFFNESS / 2
    line = Box(x=(0, 1))

    def out_of_bounds(u: Any, x: Any) -> Any:
        return u() / unit - jnp.clip(u() / unit, 1 - jnp.cos(x), jnp.sin(x))

    # Each residual is scaled by the peak of its derivative.
    terms = {
        "equation": Term(lambda u, x: u.d("x", "x")() / (2 * unit) + x, line),
        "fixed end": Term(lambda u: u() / (2 / 3 * unit), line.at(x=0)),
        "free end": Term(lambda u: u.d("x")() / unit, line.at(x=1)),
    }
    if bounds:
        terms["bounds"] = Term(out_of_bounds, line, weight=0.1)
    return Problem(
        line,
        terms,
        transforms={"u": lambda raw: unit * raw},
        reference=lambda x: unit * (x - x**3 / 3),
    )
