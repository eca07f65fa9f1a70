"""The Kuramoto-Sivashinsky equation, up to the onset of chaos."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from acr_optax.pinn._catalog.references import spectral
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term

END = 0.35


def equation(u: Any) -> Any:
    transport = u() * u.d("x")() / 16
    growth = u.d("x", "x")() / 16**2
    damping = u.d("x", "x", "x", "x")() / 16**4
    return u.d("t")() + 100 * (transport + growth + damping)


def start(u: Any, x: Any) -> Any:
    return u() - jnp.cos(x) * (1 + jnp.sin(x))


def problem() -> Problem:
    box = Box(t=(0, END), x=(0, 2 * jnp.pi), periodic="x")
    terms = {
        "equation": Term(equation, box, weight=1e-2),
        "start": Term(start, box.at(t=0), weight=10),
    }
    return Problem(box, terms, reference=solution)


def solution(t: ArrayLike, x: ArrayLike) -> np.ndarray:
    return solve()(t, x)


@functools.cache
def solve(points: int = 256, steps: int = 2800) -> spectral.Function:
    return spectral.convection(
        lambda x: np.cos(x) * (1 + np.sin(x)),
        lambda k: 100 * ((k / 16) ** 2 - (k / 16) ** 4),
        speed=100 / 16,
        period=(0, 2 * np.pi),
        duration=END,
        points=points,
        steps=steps,
        steps_per_snapshot=8,
    )
