"""Burgers' equation without viscosity: a bump breaks into a shock."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy
from numpy.typing import ArrayLike

from acr_optax.pinn._catalog.references.arguments import within, wrapped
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
    return Problem(box, terms, reference=solution)


def solution(t: ArrayLike, x: ArrayLike) -> np.ndarray:
    """The entropy solution, by the Lax-Oleinik formula."""
    t, x = np.broadcast_arrays(within("t", t, 0, 1.5), wrapped(x))

    def action(u: np.ndarray | float) -> np.ndarray:
        return np.sqrt(np.pi / 40) * scipy.special.erf(np.sqrt(10) * (x - t * u)) + t * u**2 / 2

    # Of the characteristics through a point, the one of least action counts.
    u = np.zeros(x.shape)
    least = action(0.0)
    for speed in np.linspace(0, 1, 257):
        now = action(speed)
        u = np.where(now < least, speed, u)
        least = np.minimum(now, least)
    for _ in range(8):  # Newton's method on u = u0(x - t u)
        foot = x - t * u
        start = np.exp(-10 * foot**2)
        u = u - (u - start) / (1 - 20 * t * foot * start)
    return u
