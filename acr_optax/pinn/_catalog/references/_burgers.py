"""Burgers' equation by the Cole-Hopf transform."""

import math

import numpy as np
from numpy.typing import ArrayLike

from acr_optax.pinn._catalog.references._arguments import within

MIN_VISCOSITY = 1e-6  # the number of nodes grows as its inverse square root

_BLOCK = 2**16  # values of the integrand at a time, so that they stay in cache


def burgers(t: ArrayLike, x: ArrayLike, viscosity: float = 0.01 / math.pi) -> np.ndarray:
    """Solves `u_t + u u_x = viscosity u_xx` from `-sin(pi x)`, with `u = 0` at `x = -1, 1`.

    The solution is the mean of the initial values `-sin(pi y)`, each with the weight
    `exp(-(x - y)^2 / (4 viscosity t) - cos(pi y) / (2 pi viscosity))`.
    """
    if not MIN_VISCOSITY <= viscosity < math.inf:
        raise ValueError(f"viscosity must be at least {MIN_VISCOSITY:g}, got {viscosity!r}.")
    t, x = np.broadcast_arrays(within("t", t, low=0), within("x", x))
    nodes = _nodes(t.max(initial=0), viscosity)
    spread, centre = np.sqrt(4 * viscosity * t).reshape(-1, 1), x.reshape(-1, 1)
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
