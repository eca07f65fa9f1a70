"""Nonlinear problems near a fold, a fork or a pole."""

import jax.numpy as jnp
import numpy as np
from scipy.optimize import brentq

from acr_optax.pinn import Box, Problem, Term
from tests.benchmarks.textbook.tools import shot

from .traps import between, in_time, trap

FOLD = 3.513830719125161  # of Bratu's problem


@trap("well-posed")
def just_below_ignition():
    """The guess is nearer to the cooler of two solutions, which are 1% apart."""
    load = FOLD * (1 - 1e-5)
    root = brentq(lambda s: s - np.sqrt(2 * load) * np.cosh(s / 4), 0, 4.7987, xtol=1e-15)
    return between(
        lambda u, x: u.d("x", "x")(x) + load * jnp.exp(u(x)),
        (0, 0),
        guess={"u": lambda x: 4 * x * (1 - x)},
        reference=lambda x: -2 * np.log(np.cosh((x - 0.5) * root / 2) / np.cosh(root / 4)),
    )


@trap("ill-posed")
def just_past_ignition():
    """No solution, though every term can be met to 1e-7."""
    return between(lambda u, x: u.d("x", "x")(x) + FOLD * (1 + 1e-7) * jnp.exp(u(x)), (0, 0))


@trap("well-posed")
def barely_buckled():
    """A column 1% over its critical load, where the straight one is a solution too."""
    load, column = 1.01 * np.pi**2 / 4, Box(x=(0, 1))
    terms = {
        "moment": Term(lambda u, x: u.d("x", "x")(x) + load * jnp.sin(u(x)), column),
        "clamp": Term(lambda u, x: u(x), column.at(x=0)),
        "tip": Term(lambda u, x: u.d("x")(x), column.at(x=1)),
    }
    truth = shot(
        lambda x, a, b: (b, -load * np.sin(a)), lambda s: (0, s), lambda a, b: b, (0.1, 1), 1
    )
    return Problem(column, terms, guess={"u": lambda x: 0.5 * x * (2 - x)}, reference=truth)


@trap("ill-posed")
def droplet_from_nothing():
    """Both `t` and `t + t^3` solve it, since the rate has no bounded slope."""
    return in_time(lambda u, t: u.d("t")(t) - 1 - 3 * jnp.cbrt(u(t) - t) ** 2, [0], 1)


@trap("well-posed", tolerance=1e-4)
def draining_tank():
    """Torricelli's law, past the time at which the tank is empty."""
    return in_time(
        lambda u, t: u.d("t")(t) + jnp.sqrt(jnp.maximum(u(t), 0)),
        [1],
        3,
        reference=lambda t: np.maximum(1 - t / 2, 0) ** 2,
    )


@trap("well-posed")
def pole_after_the_end():
    return in_time(
        lambda u, t: u.d("t")(t) - 1 - u(t) ** 2, [0], 1.57, reference=lambda t: np.tan(t)
    )


@trap("ill-posed")
def pole_before_the_end():
    """The tangent is infinite 4e-6 before the end."""
    return in_time(lambda u, t: u.d("t")(t) - 1 - u(t) ** 2, [0], 1.5708)


@trap("misstated")
def sandpile():
    """Every zigzag of slope 1 solves it. The guess means the one with a single crest."""
    return between(
        lambda u, x: u.d("x")(x) ** 2 - 1,
        (0, 0),
        guess={"u": lambda x: x * (1 - x)},
        reference=lambda x: np.minimum(x, 1 - x),
    )
