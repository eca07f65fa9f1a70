"""The Korteweg-de Vries equation: a cosine breaks up into solitons."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from acr_optax.pinn._catalog.references import spectral
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term

DISPERSION = 0.022**2


def equation(u: Any) -> Any:
    return u.d("t")() + u() * u.d("x")() + DISPERSION * u.d("x", "x", "x")()


def with_start(raw: Any, t: Any, x: Any) -> Any:
    return jnp.cos(jnp.pi * x) + t * raw


def problem() -> Problem:
    box = Box(t=(0, 1), x=(-1, 1), periodic="x")
    terms = {"equation": Term(equation, box)}
    return Problem(box, terms, transforms={"u": with_start}, reference=solution)


def solution(t: ArrayLike, x: ArrayLike) -> np.ndarray:
    return solve()(t, x)


@functools.cache
def solve(
    points: int = 512, steps: int = 10_000, dispersion: float = DISPERSION
) -> spectral.Function:
    return spectral.convection(
        lambda x: np.cos(np.pi * x),
        lambda k: 1j * dispersion * k**3,
        speed=1,
        period=(-1, 1),
        duration=1,
        points=points,
        steps=steps,
        steps_per_snapshot=10,
    )
