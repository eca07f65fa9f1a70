"""A square membrane, held at its boundary and released from rest."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._catalog.poisson import zero_on_boundary
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term


def equation(u: Any) -> Any:
    return u.d("t", "t")() - u.d("x", "x")() - u.d("y", "y")()


def start(u: Any, x: Any, y: Any) -> Any:
    return u() - jnp.sin(jnp.pi * x) * jnp.sin(2 * jnp.pi * y), u.d("t")() / 5


def solution(t: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.sin(np.pi * x) * np.sin(2 * np.pi * y) * np.cos(np.sqrt(5) * np.pi * t)


def problem() -> Problem:
    box = Box(t=(0, 1), x=(0, 1), y=(0, 1))
    terms = {"equation": Term(equation, box), "start": Term(start, box.at(t=0), weight=1000)}
    return Problem(box, terms, transforms={"u": zero_on_boundary}, reference=solution)
