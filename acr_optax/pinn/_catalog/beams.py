"""A steel beam under a uniform load, with three kinds of support."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Polynomial

from acr_optax.pinn._core import checks
from acr_optax.pinn._geometry import Box
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term

LENGTH = 4.0  # m
RIGIDITY = 210e9 * 8.356e-5  # E I in N m^2, for an IPE 300 section

# The orders of the derivatives that vanish at a support.
CLAMPED, PINNED, FREE = (0, 1), (0, 2), (2, 3)


def simply_supported(load: float = 40e3, bounds: bool = False) -> Problem:
    return _beam(PINNED, PINNED, (0, -1, 0, 2, -1), load, bounds)


def cantilever(load: float = 40e3, bounds: bool = False) -> Problem:
    return _beam(CLAMPED, FREE, (0, 0, -6, 4, -1), load, bounds)


def propped_cantilever(load: float = 40e3, bounds: bool = False) -> Problem:
    return _beam(CLAMPED, PINNED, (0, 0, -1.5, 2.5, -1), load, bounds)


def _beam(
    left: Sequence[int], right: Sequence[int], shape: Sequence[float], load: float, bounds: bool
) -> Problem:
    """`load` is in N/m; `bounds` adds the prior of the DKNN baseline.

    `shape` holds the deflection's coefficients in `x / LENGTH`. Besides the score it sets the
    units: each residual is scaled by the peak of its derivative.
    """
    checks.positive("load", load)
    deflection = Polynomial(shape, (0, LENGTH), (0, 1)) * (load * LENGTH**4 / (24 * RIGIDITY))
    peaks = [float(np.abs(deflection.deriv(n).linspace()[1]).max()) for n in range(5)]
    line = Box(x=(0, LENGTH))

    def scaled(y: Any, order: int) -> Any:
        return y.d(*"x" * order)() / peaks[order]

    def out_of_bounds(y: Any) -> Any:
        return scaled(y, 0) - jnp.clip(scaled(y, 0), -1.2, 0.2)

    terms = {
        "equation": Term(lambda y: scaled(y, 4) + 1, line),
        "left end": Term(lambda y: [scaled(y, n) for n in left], line.at(x=0)),
        "right end": Term(lambda y: [scaled(y, n) for n in right], line.at(x=LENGTH)),
    }
    if bounds:
        terms["bounds"] = Term(out_of_bounds, line, weight=0.1)
    transforms = {"y": lambda raw: peaks[0] * raw}
    return Problem(
        line, terms, fields="y", transforms=transforms, reference=lambda x: deflection(x)
    )
