"""The Allen-Cahn equation: two phases separate, with thin walls between them."""

from typing import Any

import jax.numpy as jnp
from jax.scipy.special import erfc

from acr_optax.pinn._catalog import references
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term

DIFFUSION = 1e-4


def equation(u: Any) -> Any:
    return u.d("t")() - DIFFUSION * u.d("x", "x")() - 5 * (u() - u() ** 3)


def start(x: Any) -> Any:
    return x**2 * jnp.cos(jnp.pi * x)


def with_start(raw: Any, t: Any, x: Any) -> Any:
    """The start has a kink where the period closes, which a smooth network could never undo.

    So it is blended into its next period, and rounded as diffusion rounds any kink.
    """
    width = jnp.sqrt(4 * DIFFUSION * t + 1e-14)
    depth = (1 - abs(x)) / width
    blend = erfc(depth) / 2 * (start(2 - abs(x)) - start(x))
    rounding = 2 * width * jnp.exp(-(depth**2)) / jnp.pi**0.5
    return start(x) + blend + rounding + t * raw


def problem() -> Problem:
    box = Box(t=(0, 1), x=(-1, 1), periodic="x")
    terms = {"equation": Term(equation, box)}
    return Problem(box, terms, transforms={"u": with_start}, reference=references.allen_cahn)
