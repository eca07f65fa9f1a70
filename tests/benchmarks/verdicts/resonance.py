"""Forcing at a natural frequency, beside one, and far faster than the points."""

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn import Box, Problem, Term
from tests.benchmarks.textbook.tools import integrated

from .traps import between, in_time, trap


@trap("ill-posed")
def string_at_resonance():
    """The load excites the second mode by 1e-7 of its size, which nothing can balance."""

    def law(u, x):
        return u.d("x", "x")(x) + 4 * jnp.pi**2 * u(x) - jnp.sin(jnp.pi * x) - 1e-7 * x

    return between(law, (0, 0))


@trap("ill-posed")
def silent_high_mode():
    """The 25th mode may be added. A few polynomials meet every term, and cannot show it."""
    k = 25 * np.pi
    return between(lambda u, x: u.d("x", "x")(x) + k**2 * (u(x) - x), (0, 1))


@trap("ill-posed")
def string_between_two_photographs():
    """Shapes at two times leave open every mode that is flat at both."""
    string = Box(t=(0, 0.25), x=(0, 1))

    def shape(u, t, x):
        return u(t, x) - jnp.sin(jnp.pi * x) * jnp.cos(jnp.pi * t)

    terms = {
        "wave": Term(lambda u, t, x: u.d("t", "t")(t, x) - u.d("x", "x")(t, x), string),
        "first": Term(shape, string.at(t=0)),
        "last": Term(shape, string.at(t=0.25)),
        "ends": Term(lambda u, t, x: u(t, x), string.boundary),
    }
    return Problem(string, terms)


@trap("well-posed")
def string_near_resonance():
    k = np.pi * (1 + 1e-6)
    return between(
        lambda u, x: u.d("x", "x")(x) + k**2 * u(x),
        (0, 1e-3),
        reference=lambda x: 1e-3 * np.sin(k * x) / np.sin(k),
    )


@trap("well-posed")
def pushed_swing():
    return in_time(
        lambda u, t: u.d("t", "t")(t) + u(t) - jnp.cos(t),
        [0, 0],
        200,
        reference=lambda t: t * np.sin(t) / 2,
    )


@trap("well-posed")
def mains_hum():
    """A slow lag with 256 periods of a ripple, which moves it by 1e-4."""
    w = 2 * np.pi * 256

    def truth(t):
        return np.exp(-t) + 0.1 * (np.sin(w * t) - w * np.cos(w * t) + w * np.exp(-t)) / (1 + w**2)

    return in_time(lambda u, t: u.d("t")(t) + u(t) - 0.1 * jnp.sin(w * t), [1], 1, reference=truth)


@trap("well-posed")
def knurled_ring():
    """The 64th harmonic looks like a constant on 8, 16, 32 or 64 even points."""
    ring = Box(x=(0, 2 * np.pi), periodic="x")

    def law(u, x):
        return u(x) - 1e-3 * u.d("x", "x")(x) - jnp.sin(x) - 1e-3 * jnp.cos(64 * x)

    def truth(x):
        return np.sin(x) / 1.001 + 1e-3 * np.cos(64 * x) / 5.096

    return Problem(ring, {"law": Term(law, ring)}, reference=truth)


@trap("well-posed")
def laminate():
    """Forty smooth layers conduct by their harmonic mean."""
    path = integrated(lambda x, _: [1 / (2 + np.sin(80 * np.pi * x))], {"u": 0}, 1)

    def law(u, x):
        return jax.grad(lambda s: (2 + jnp.sin(80 * jnp.pi * s)) * u.d("x")(s))(x)

    return between(law, (0, 1), reference=lambda x: np.sqrt(3) * path(x)["u"])
