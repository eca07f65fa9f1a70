"""The complex Ginzburg-Landau equation: `A = u + i v` winds up into a spiral."""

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
    def linear(w: Any) -> Any:
        return w.d("t")() - 0.004 * (w.d("x", "x")() + w.d("y", "y")()) - 10 * w()

    square = u() ** 2 + v() ** 2
    real = linear(u) + 10 * square * (u() - 1.5 * v())
    imaginary = linear(v) + 10 * square * (v() + 1.5 * u())
    return real, imaginary


def start(u: Any, v: Any, x: Any, y: Any) -> Any:
    size = 10 * jnp.exp(-25 * (x**2 + y**2))
    return u() - size * y, v() - size * x


def problem() -> Problem:
    box = Box(t=(0, 0.8), x=(-1, 1), y=(-1, 1), periodic=("x", "y"))
    terms = {
        "equations": Term(equations, box, weight=1e-1),
        "start": Term(start, box.at(t=0), weight=10),
    }
    return Problem(box, terms, fields=("u", "v"), reference=solution)


def solution(t: ArrayLike, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, ...]:
    return tuple(np.moveaxis(solve()(t, x, y), -1, 0))


@functools.cache
def solve(points: int = 144, steps_per_snapshot: int = 2) -> spectral.Function:
    def reaction(u: np.ndarray, v: np.ndarray) -> list[np.ndarray]:
        square = u * u + v * v
        return [10 * (u - square * (u - 1.5 * v)), 10 * (v - square * (v + 1.5 * u))]

    return spectral.reaction_diffusion(
        lambda x, y: 10 * np.stack([y, x]) * np.exp(-25 * (x**2 + y**2)),
        reaction,
        diffusivities=(0.004, 0.004),
        stretches=[(0.8, 80)],
        points=points,
        steps_per_snapshot=steps_per_snapshot,
    )
