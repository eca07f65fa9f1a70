"""The Gray-Scott reaction: one spot divides into a pattern."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from acr_optax.pinn._catalog.references import spectral
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term


def equations(u: Any, v: Any) -> Any:
    def diffusion(w: Any, diffusivity: float) -> Any:
        return w.d("t")() - diffusivity * (w.d("x", "x")() + w.d("y", "y")())

    rate = 1000 * u() * v() ** 2
    return diffusion(u, 0.2) - 40 * (1 - u()) + rate, diffusion(v, 0.1) + 100 * v() - rate


def start(u: Any, v: Any, x: Any, y: Any) -> Any:
    dip = jnp.exp(-10 * ((x + 0.05) ** 2 + (y + 0.02) ** 2))
    bump = jnp.exp(-10 * ((x - 0.05) ** 2 + (y - 0.02) ** 2))
    return u() - (1 - dip), v() - bump


def problem() -> Problem:
    box = Box(t=(0, 2), x=(-1, 1), y=(-1, 1), periodic=("x", "y"))
    terms = {
        "equations": Term(equations, box, weight=1e-2),
        "start": Term(start, box.at(t=0), weight=10),
    }
    return Problem(box, terms, fields=("u", "v"), reference=solution)


def solution(t: ArrayLike, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, ...]:
    return tuple(np.moveaxis(solve()(t, x, y), -1, 0))


@functools.cache
def solve(points: int = 96, steps_per_snapshot: int = 4) -> spectral.Function:
    def fields_at_start(x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        dip = np.exp(-10 * ((x + 0.05) ** 2 + (y + 0.02) ** 2))
        return [1 - dip, np.exp(-10 * ((x - 0.05) ** 2 + (y - 0.02) ** 2))]

    def reaction(u: np.ndarray, v: np.ndarray) -> list[np.ndarray]:
        rate = 1000 * u * v * v
        return [40 * (1 - u) - rate, rate - 100 * v]

    return spectral.reaction_diffusion(
        fields_at_start,
        reaction,
        diffusivities=(0.2, 0.1),
        stretches=[(0.02, 20), (0.08, 20), (0.4, 50), (1.5, 150)],  # the start is fastest by far
        points=points,
        steps_per_snapshot=steps_per_snapshot,
    )
