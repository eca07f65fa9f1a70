"""The Allen-Cahn equation: two phases separate, with thin walls between them."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy
from jax.scipy.special import erfc
from numpy.fft import irfft, rfft
from numpy.typing import ArrayLike

from acr_optax.pinn._catalog.references import spectral
from acr_optax.pinn._catalog.references.arguments import within, wrapped
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term

DIFFUSION = 1e-4
REACTION = 5


def equation(u: Any) -> Any:
    return u.d("t")() - DIFFUSION * u.d("x", "x")() - REACTION * (u() - u() ** 3)


def start(x: Any) -> Any:
    return x**2 * jnp.cos(jnp.pi * x)


def with_start(raw: Any, t: Any, x: Any) -> Any:
    """The start has a kink where the period closes, which a smooth network could never undo.

    So it is blended into its next period, and rounded as diffusion rounds any kink.
    """
    width = jnp.sqrt(4 * DIFFUSION * t + 1e-14)
    depth = (1 - abs(x)) / width
    blend = erfc(depth) / 2 * (start(2 - abs(x)) - start(x))
    rounding = 2 * width * jnp.exp(-(depth**2)) / jnp.pi**0.5
    return start(x) + blend + rounding + t * raw


def problem() -> Problem:
    box = Box(t=(0, 1), x=(-1, 1), periodic="x")
    terms = {"equation": Term(equation, box)}
    return Problem(box, terms, transforms={"u": with_start}, reference=solution)


def solution(t: ArrayLike, x: ArrayLike) -> np.ndarray:
    """By a spectral method that treats the initial kink in closed form.

    The kink at `x = 1` would hold a Fourier series to second order. `-x^2` has the same kink, and
    both its modes and its diffusion are known exactly, so only the smooth difference between the
    two is ever sampled on a grid.
    """
    t = within("t", t, 0, 1)
    x = abs(wrapped(x))  # the solution is even
    return solve_smooth_part()(t, x) + _diffused_kink(t, x)


@functools.cache
def solve_smooth_part(points: int = 4096, steps: int = 1000) -> spectral.Function:
    k = np.pi * np.arange(points // 2 + 1)
    x = 2 * np.fft.fftfreq(points)  # from 0 up to 1, then from -1 up to 0
    kink = points * np.concatenate([[-1 / 3], -2 * np.cos(k[1:]) / k[1:] ** 2])

    def cubic(modes: np.ndarray) -> np.ndarray:
        u = irfft(modes)
        return -REACTION * rfft(u * u * u)

    first = rfft(x**2 * (np.cos(np.pi * x) + 1)) + kink
    history = spectral.etdrk4(first, REACTION - DIFFUSION * k**2, cubic, steps)
    snapshots = np.empty((steps + 1, k.size))
    for step, modes in enumerate(history):
        snapshots[step] = irfft(modes - kink * np.exp(-DIFFUSION * k**2 * step / steps))[: k.size]
    axes = np.linspace(0, 1, steps + 1), np.linspace(0, 1, k.size)
    return spectral.interpolant(axes, snapshots)


def _diffused_kink(t: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The periodic `-x^2` after diffusion alone, for `x` in [0, 1]."""
    width = np.sqrt(4 * DIFFUSION * t)
    depth = (1 - x) / np.maximum(width, 1e-30)
    rounding = width * (np.exp(-(depth**2)) / np.sqrt(np.pi) - depth * scipy.special.erfc(depth))
    return 2 * rounding - x**2 - 2 * DIFFUSION * t
