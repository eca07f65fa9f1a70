"""Fast advection: a sine wave goes round nearly ten times."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term

SPEED = 30


def equation(u: Any) -> Any:
    return u.d("t")() + SPEED * u.d("x")()


def problem() -> Problem:
    box = Box(t=(0, 2), x=(0, 2 * np.pi), periodic="x")
    terms = {
        "equation": Term(equation, box, weight=1e-2),
        "start": Term(lambda u, x: u() - jnp.sin(x), box.at(t=0), weight=10),
    }
    return Problem(box, terms, reference=lambda t, x: np.sin(x - SPEED * t))
