"""Burgers' equation: a sine wave steepens into a shock."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from acr_optax.pinn._catalog.references.arguments import within
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term

VISCOSITY = 0.01 / jnp.pi

_BLOCK = 2**16  # values of the reference's integrand at a time, so that they stay in cache


def equation(u: Any, viscosity: Any = VISCOSITY) -> Any:
    return u.d("t")() + u() * u.d("x")() - viscosity * u.d("x", "x")()


def with_conditions(raw: Any, t: Any, x: Any) -> Any:
    """Starts as `-sin(pi x)` and is zero at both ends, whatever the network gives."""
    return -jnp.sin(jnp.pi * x) + t * (1 - x**2) * raw


def problem() -> Problem:
    box = Box(t=(0, 1), x=(-1, 1))
    return Problem(
        box,
        {"equation": Term(equation, box)},
        transforms={"u": with_conditions},
        reference=solution,
    )


def solution(t: ArrayLike, x: ArrayLike, viscosity: float = VISCOSITY) -> np.ndarray:
    """By the Cole-Hopf transform, the mean of the initial values `-sin(pi y)`.

    Each has the weight `exp(-(x - y)^2 / (4 viscosity t) - cos(pi y) / (2 pi viscosity))`.
    """
    t, x = np.broadcast_arrays(within("t", t, low=0), within("x", x))
    nodes = _nodes(t.max(initial=0), viscosity)
    spread = np.sqrt(4 * viscosity * t).reshape(-1, 1)
    centre = x.reshape(-1, 1)
    u = np.empty(t.size)
    rows = max(1, _BLOCK // nodes.size)
    for start in range(0, t.size, rows):
        block = slice(start, start + rows)
        angle = np.pi * (centre[block] - spread[block] * nodes)
        exponent = -(nodes**2) - np.cos(angle) / (2 * np.pi * viscosity)
        weight = np.exp(exponent - exponent.max(axis=1, keepdims=True))
        u[block] = -np.vecdot(weight, np.sin(angle)) / weight.sum(axis=1)
    return u.reshape(t.shape)


def _nodes(latest: float, viscosity: float) -> np.ndarray:
    """Even nodes in `(x - y) / sqrt(4 viscosity t)`: the trapezoidal rule converges spectrally."""
    # Beyond this, the Gaussian has outweighed the cosine's whole range by a factor e^36.
    reach = math.sqrt(1 / (math.pi * viscosity) + 36)
    # Half the width of the narrowest peak of the weight, or of a wave of the sine.
    spacing = 0.5 / math.sqrt(2 + 2 * math.pi * latest * (1 + 2 * math.pi * viscosity))
    half = math.ceil(reach / spacing)
    return spacing * np.arange(-half, half + 1)
