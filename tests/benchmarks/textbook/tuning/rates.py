"""Rates of reaction, of infection and of interest."""

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn import Box, Data, Problem, Term

from ..cases import case
from ..tools import integrated, shot


@case("smooth")
def robertson():
    """Robertson's stiff reactions, which reach 0.7158271, 9.185535e-6 and 0.2841637."""
    k1, k2, k3 = 0.04, 3e7, 1e4
    time = Box(t=(0, 40))

    def rates(t, a, b, c):
        return -k1 * a + k3 * b * c, k1 * a - k3 * b * c - k2 * b**2, k2 * b**2

    def reactions(a, b, c, t):
        da, db, dc = rates(t, a(t), b(t), c(t))
        return a.d("t")(t) - da, b.d("t")(t) - db, c.d("t")(t) - dc

    terms = {
        "reactions": Term(reactions, time),
        "start": Term(lambda a, b, c, t: (a(t) - 1, b(t), c(t)), time.at(t=0)),
    }
    truth = integrated(rates, {"a": 1, "b": 0, "c": 0}, 40, stiff=True)
    return Problem(time, terms, fields=("a", "b", "c"), reference=truth)


@case("smooth")
def catalyst():
    """A reactant, in mol/m3, diffuses into a slab of catalyst and reacts at second order."""
    D, k, half, outside = 1e-9, 1e-3, 1e-3, 20.0
    slab = Box(x=(0, half))
    terms = {
        "balance": Term(lambda c, x: D * c.d("x", "x")(x) - k * c(x) ** 2, slab),
        "centre": Term(lambda c, x: c.d("x")(x), slab.at(x=0)),
        "surface": Term(lambda c, x: c(x) - outside, slab.at(x=half)),
    }
    truth = shot(
        lambda x, c, slope: (slope, k * c**2 / D),
        start=lambda centre: (centre, 0),
        miss=lambda c, slope: c - outside,
        bracket=(1, 6),
        end=half,
    )
    return Problem(slab, terms, fields="c", reference=truth)


@case("smooth", b=0.3, g=0.1)
def sir_fit():
    """An epidemic's rates of contact and of recovery, from 120 daily counts of the infected."""
    N = 1e6
    time, days = Box(t=(0, 120)), np.arange(1.0, 121)

    def epidemic(S, I, t, b, g):  # noqa: E741
        infections = b * S(t) * I(t) / N
        return S.d("t")(t) + infections, I.d("t")(t) - infections + g * I(t)

    def start(S, I, t):  # noqa: E741
        return S(t) - (N - 100), I(t) - 100

    def rates(t, s, i):
        return -0.3 * s * i / N, 0.3 * s * i / N - 0.1 * i

    truth = integrated(rates, {"S": N - 100, "I": 100}, 120)
    terms = {
        "epidemic": Term(epidemic, time),
        "start": Term(start, time.at(t=0)),
        "counts": Data(t=days, I=truth(days)["I"]),
    }
    return Problem(time, terms, fields=("S", "I"), unknowns={"b": 1, "g": 1}, reference=truth)


@case("smooth")
def bond():
    """Vasicek's price of a bond that pays 1000 dollars in ten years, against the short rate."""
    a, mean, sigma, years = 0.3, 0.05, 0.02, 10.0
    market = Box(t=(0, years), r=(0, 0.12))

    def price(t, r, xp=np):
        B = (1 - xp.exp(-a * (years - t))) / a
        A = (mean - sigma**2 / (2 * a**2)) * (B - years + t) - sigma**2 * B**2 / (4 * a)
        return 1000 * xp.exp(A - B * r)

    def pricing(P, t, r):
        drift = a * (mean - r) * P.d("r")(t, r)
        return P.d("t")(t, r) + drift + sigma**2 / 2 * P.d("r", "r")(t, r) - r * P(t, r)

    terms = {
        "pricing": Term(pricing, market),
        "maturity": Term(lambda P, t, r: P(t, r) - 1000, market.at(t=years)),
        "edges": Term(lambda P, t, r: P(t, r) - price(t, r, jnp), market.boundary),
    }
    return Problem(market, terms, fields="P", reference=price)
