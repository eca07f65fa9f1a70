"""A vibrating string with two modes, one four times as fast as the other."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term


def equation(u: Any) -> Any:
    return u.d("t", "t")() - 4 * u.d("x", "x")()


def start(u: Any, x: Any) -> Any:
    shape = jnp.sin(jnp.pi * x) + jnp.sin(4 * jnp.pi * x) / 2
    return u() - shape, u.d("t")() / 10


def solution(t: np.ndarray, x: np.ndarray) -> np.ndarray:
    slow = np.sin(np.pi * x) * np.cos(2 * np.pi * t)
    return slow + np.sin(4 * np.pi * x) * np.cos(8 * np.pi * t) / 2


def problem() -> Problem:
    box = Box(t=(0, 1), x=(0, 1))
    terms = {
        # Each derivative is about ten times the one before; the weights put all on one scale.
        "equation": Term(equation, box, weight=1e-2),
        "start": Term(start, box.at(t=0), weight=100),
        "ends": Term(lambda u: u(), box.boundary, weight=100),
    }
    return Problem(box, terms, reference=solution)
