"""The Taylor-Green vortex: incompressible Navier-Stokes, periodic in both directions."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term

VISCOSITY = 0.01


def navier_stokes(u: Any, v: Any, p: Any) -> Any:
    def momentum(w: Any, direction: str) -> Any:
        transport = w.d("t")() + u() * w.d("x")() + v() * w.d("y")()
        friction = VISCOSITY * (w.d("x", "x")() + w.d("y", "y")())
        return transport + p.d(direction)() - friction

    return momentum(u, "x"), momentum(v, "y"), u.d("x")() + v.d("y")()


def start(u: Any, v: Any, x: Any, y: Any) -> Any:
    return u() - jnp.cos(x) * jnp.sin(y), v() + jnp.sin(x) * jnp.cos(y)


def solution(t: np.ndarray, x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    decay = np.exp(-2 * VISCOSITY * t)
    return {
        "u": np.cos(x) * np.sin(y) * decay,
        "v": -np.sin(x) * np.cos(y) * decay,
        "p": -(np.cos(2 * x) + np.cos(2 * y)) * decay**2 / 4,
    }


def problem() -> Problem:
    box = Box(t=(0, 1), x=(0, 2 * np.pi), y=(0, 2 * np.pi), periodic=("x", "y"))
    terms = {
        "equations": Term(navier_stokes, box),
        "start": Term(start, box.at(t=0), weight=10),
        # The equations leave a function of time free in the pressure; one point fixes it.
        "gauge": Term(lambda p: p(), box.at(x=np.pi / 2, y=0), batch_size=16),
    }
    return Problem(box, terms, fields=("u", "v", "p"), reference=solution)
