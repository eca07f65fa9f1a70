"""Finds the viscosity in Burgers' equation from noisy measurements of the solution."""

import numpy as np

from acr_optax.pinn._catalog import burgers
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.data import Data
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term


def problem(samples: int = 500, noise: float = 0.01, data_seed: int = 0) -> Problem:
    """Sensors at random places; `noise` is relative to the solution's standard deviation."""
    random = np.random.default_rng(data_seed)
    t = random.uniform(0, 1, samples)
    x = random.uniform(-1, 1, samples)
    u = burgers.solution(t, x)
    measured = u + noise * u.std() * random.standard_normal(samples)

    box = Box(t=(0, 1), x=(-1, 1))
    # The equation is exact and the sensors are not, so it must not bend to fit their noise.
    sensors = Data(t=t, x=x, u=measured, weight=0.01)
    return Problem(
        box,
        {"equation": Term(burgers.equation, box), "sensors": sensors},
        unknowns={"viscosity": 0.02},
        transforms={"u": burgers.with_conditions},
        reference=burgers.solution,
    )
