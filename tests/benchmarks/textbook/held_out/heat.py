"""Conduction of heat."""

import jax.numpy as jnp
import numpy as np
from scipy import special
from scipy.optimize import brentq

from acr_optax.pinn import Box, Data, Disk, Problem, Term

from ..cases import case
from ..tools import shot


@case("smooth")
def radiating_fin():
    """A steel pin loses heat by convection and radiation, from an insulated tip to a 700 K base."""
    k, diameter, length, h, emissivity, air = 50.0, 0.01, 0.15, 15.0, 0.8, 300.0
    area, perimeter = np.pi * diameter**2 / 4, np.pi * diameter
    fin = Box(x=(0, length))

    def loss(T):
        return perimeter * (h * (T - air) + emissivity * 5.67e-8 * (T**4 - air**4))

    terms = {
        "balance": Term(lambda T, x: k * area * T.d("x", "x")(x) - loss(T(x)), fin),
        "tip": Term(lambda T, x: T.d("x")(x), fin.at(x=0)),
        "base": Term(lambda T, x: T(x) - 700, fin.at(x=length)),
    }
    truth = shot(
        lambda x, T, slope: (slope, loss(T) / (k * area)),
        start=lambda tip: (tip, 0),
        miss=lambda T, slope: T - 700,
        bracket=(350, 450),
        end=length,
    )
    return Problem(fin, terms, fields="T", reference=truth)


@case("smooth")
def cooling_billet():
    """A round steel billet cools in oil for five minutes, from the shape of its slowest mode."""
    k, capacity, h, radius, oil = 40.0, 3.6e6, 800.0, 0.05, 330.0
    root = brentq(lambda z: z * special.j1(z) - h * radius / k * special.j0(z), 0, 2.4, xtol=1e-15)
    m = root / radius
    billet = Box(t=(0, 300)) * Disk(x=0, y=0, radius=radius)

    def heat(T, t, x, y):
        return capacity * T.d("t")(t, x, y) - k * (T.d("x", "x")(t, x, y) + T.d("y", "y")(t, x, y))

    def start(T, t, x, y):
        z = -(m**2) * (x**2 + y**2) / 4
        bessel = sum(z**n / float(special.factorial(n)) ** 2 for n in range(12))
        return T(t, x, y) - oil - 700 * bessel

    def surface(T, t, x, y, normal):
        slope = normal[0] * T.d("x")(t, x, y) + normal[1] * T.d("y")(t, x, y)
        return k * slope + h * (T(t, x, y) - oil)

    def truth(t, x, y):
        return oil + 700 * special.j0(m * np.hypot(x, y)) * np.exp(-k / capacity * m**2 * t)

    terms = {
        "heat": Term(heat, billet),
        "start": Term(start, billet.at(t=0)),
        "surface": Term(surface, billet.boundary),
    }
    return Problem(billet, terms, fields="T", reference=truth)


@case("smooth", alpha=1.2e-5)
def diffusivity_fit():
    """A rod's diffusivity from two thermocouples, guessed twelve times too low."""
    k = np.pi / 0.2
    rod = Box(t=(0, 600), x=(0, 0.2))

    def cooling(t, x, xp=np):
        fade = xp.exp(-1.2e-5 * k**2 * t)
        return 293 + 60 * fade * xp.sin(k * x) + 20 * fade**4 * xp.sin(2 * k * x)

    times, places = np.tile(np.arange(60.0, 601, 60), 2), np.repeat([0.05, 0.12], 10)
    terms = {
        "heat": Term(lambda T, t, x, alpha: T.d("t")(t, x) - alpha * T.d("x", "x")(t, x), rod),
        "start": Term(lambda T, t, x: T(t, x) - cooling(0, x, jnp), rod.at(t=0)),
        "ends": Term(lambda T, t, x: T(t, x) - 293, rod.boundary),
        "readings": Data(t=times, x=places, T=cooling(times, places)),
    }
    return Problem(rod, terms, fields="T", unknowns={"alpha": 1e-6}, reference=cooling)


@case("rough")
def suddenly_heated_rod():
    """One end of a copper rod at 20 C is suddenly brought to 100 C."""
    alpha, length = 1.1e-4, 0.5
    rod = Box(t=(0, 600), x=(0, length))

    def truth(t, x):
        spread = np.sqrt(4 * alpha * np.maximum(t, 1e-100))
        return 20 + 80 * sum(
            special.erfc((n * length + x) / spread) - special.erfc(((n + 2) * length - x) / spread)
            for n in range(0, 10, 2)
        )

    terms = {
        "heat": Term(lambda T, t, x: T.d("t")(t, x) - alpha * T.d("x", "x")(t, x), rod),
        "start": Term(lambda T, t, x: T(t, x) - 20, rod.at(t=0)),
        "hot": Term(lambda T, t, x: T(t, x) - 100, rod.at(x=0)),
        "cold": Term(lambda T, t, x: T(t, x) - 20, rod.at(x=length)),
    }
    return Problem(rod, terms, fields="T", reference=truth)
