"""Oscillations and waves."""

import jax.numpy as jnp
import numpy as np
from scipy import special

from acr_optax.pinn import Box, Problem, Term

from ..cases import case


@case("smooth")
def pendulum():
    """Twenty swings of a pendulum of one metre, released from the horizontal."""
    g, length, release = 9.81, 1.0, np.pi / 2
    time = Box(t=(0, 48))

    def motion(theta, t):
        return length * theta.d("t", "t")(t) + g * jnp.sin(theta(t))

    def truth(t):
        k = np.sin(release / 2)
        sn = special.ellipj(special.ellipk(k**2) - np.sqrt(g / length) * t, k**2)[0]
        return 2 * np.arcsin(k * sn)

    terms = {
        "motion": Term(motion, time),
        "start": Term(lambda theta, t: (theta(t) - release, theta.d("t")(t)), time.at(t=0)),
    }
    return Problem(time, terms, fields="theta", reference=truth)


@case("smooth")
def ring_duct():
    """A pulse of sound splits, and its halves go twice round a closed duct of 2 m."""
    rho, c, length, ambient = 1.2, 343.0, 2.0, 101325.0
    duct = Box(t=(0, 0.012), x=(0, length), periodic="x")

    def pulse(x, xp=np):
        return 50 * xp.exp(xp.cos(2 * np.pi * x / length) - 1)

    def start(p, v, t, x):
        return p(t, x) - ambient - pulse(x, jnp), v(t, x)

    def truth(t, x):
        right, left = pulse(x - c * t) / 2, pulse(x + c * t) / 2
        return {"p": ambient + right + left, "v": (right - left) / (rho * c)}

    terms = {
        "mass": Term(lambda p, v, t, x: p.d("t")(t, x) + rho * c**2 * v.d("x")(t, x), duct),
        "momentum": Term(lambda p, v, t, x: rho * v.d("t")(t, x) + p.d("x")(t, x), duct),
        "start": Term(start, duct.at(t=0)),
    }
    return Problem(duct, terms, fields=("p", "v"), reference=truth)


@case("smooth")
def pantograph():
    """The pantograph equation, whose delay is half the time gone by, from a lift of 30 mm."""
    a, b = -1.0, -2.0
    time = Box(t=(0, 8))

    def truth(t):
        n = np.arange(80)
        return np.polynomial.polynomial.polyval(t, np.cumprod([30, *((a + b / 2.0**n) / (n + 1))]))

    terms = {
        "motion": Term(lambda u, t: u.d("t")(t) - a * u(t) - b * u(t / 2), time),
        "start": Term(lambda u, t: u(t) - 30, time.at(t=0)),
    }
    return Problem(time, terms, reference=truth)
