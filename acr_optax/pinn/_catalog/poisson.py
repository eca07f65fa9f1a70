"""Poisson's equation on the unit square, with zero on the boundary."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term


def equation(u: Any, x: Any, y: Any) -> Any:
    coarse = jnp.sin(jnp.pi * x) * jnp.sin(jnp.pi * y)
    fine = jnp.sin(3 * jnp.pi * x) * jnp.sin(2 * jnp.pi * y)
    source = jnp.pi**2 * (2 * coarse + 13 / 4 * fine)
    return u.d("x", "x")() + u.d("y", "y")() + source


def zero_on_boundary(raw: Any, x: Any, y: Any) -> Any:
    return 16 * x * (1 - x) * y * (1 - y) * raw


def solution(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.sin(np.pi * x) * np.sin(np.pi * y) + np.sin(3 * np.pi * x) * np.sin(2 * np.pi * y) / 4


def problem() -> Problem:
    square = Box(x=(0, 1), y=(0, 1))
    terms = {"equation": Term(equation, square)}
    return Problem(square, terms, transforms={"u": zero_on_boundary}, reference=solution)
