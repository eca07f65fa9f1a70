"""Well-posed problems whose answer rests on a term far smaller than the others."""

import jax.numpy as jnp
import numpy as np
from scipy.special import erfi

from acr_optax.pinn import Box, Problem, Term
from tests.benchmarks.textbook.tools import laplacian

from .traps import between, trap


@trap("well-posed")
def fast_equilibrium():
    """Two isomers exchange 1e8 times faster than one of them decays."""
    time, k = Box(t=(0, 4)), 1e8
    slow = -k / (k + 0.5 + np.sqrt(k**2 + 0.25))
    ratio = 1 + slow / k

    def rates(A, B, t):
        exchange = k * (A(t) - B(t))
        return A.d("t")(t) + exchange, B.d("t")(t) - exchange + B(t)

    def truth(t):
        return {"A": np.exp(slow * t), "B": ratio * np.exp(slow * t)}

    terms = {
        "rates": Term(rates, time),
        "start": Term(lambda A, B, t: (A(t) - 1, B(t) - ratio), time.at(t=0)),
    }
    return Problem(time, terms, fields=("A", "B"), reference=truth)


@trap("well-posed")
def foil():
    """An insulated strip 10,000 times as long as it is thick."""
    strip = Box(x=(0, 1), y=(0, 1e-4))
    ends = strip.at(x=0) | strip.at(x=1)
    terms = {
        "law": Term(lambda u, x, y: laplacian(u, x, y) + jnp.exp(3 * x), strip),
        "ends": Term(lambda u, x, y: u(x, y), ends),
        "faces": Term(lambda u, x, y: u.d("y")(x, y), strip.boundary - ends),
    }
    return Problem(strip, terms, reference=lambda x, y: (x * np.expm1(3) - np.expm1(3 * x)) / 9)


@trap("well-posed")
def vacuum_flask():
    """Only a loss at a Biot number of 1e-6 fixes the level."""
    rod = Box(x=(0, 1))
    terms = {
        "law": Term(lambda u, x: u.d("x", "x")(x) + np.pi**2 * jnp.cos(np.pi * x), rod),
        "left": Term(lambda u, x: u.d("x")(x), rod.at(x=0)),
        "right": Term(lambda u, x: u.d("x")(x) + 1e-6 * (u(x) - 20), rod.at(x=1)),
    }
    return Problem(rod, terms, reference=lambda x: 21 + np.cos(np.pi * x))


def _escape(noise):
    width = np.sqrt(2 * noise)
    return between(
        lambda u, x: noise * u.d("x", "x")(x) - x * u.d("x")(x),
        (0, 1),
        (-1, 1),
        reference=lambda x: 0.5 + erfi(x / width) / erfi(1 / width) / 2,
    )


@trap("well-posed")
def escape_from_a_well():
    """The chance to leave on the right. Its plateau rests on terms of `exp(-12)`."""
    return _escape(1 / 24)


@trap("well-posed")
def escape_from_a_deep_well():
    """The same with `exp(-50)`, which float64 cannot see."""
    return _escape(1 / 100)


@trap("well-posed")
def wandering_front():
    """The walls hold a front in the middle by forces of `exp(-28)`. The guess is off centre."""
    wall = np.tanh(10 / np.sqrt(2))
    return between(
        lambda u, x: u.d("x", "x")(x) + u(x) - u(x) ** 3,
        (-wall, wall),
        (-10, 10),
        guess={"u": lambda x: jnp.tanh(x - 0.5)},
        reference=lambda x: np.tanh(x / np.sqrt(2)),
    )
