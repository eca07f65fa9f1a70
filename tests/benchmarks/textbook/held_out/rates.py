"""Rates of reaction, of infection and of interest."""

import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from scipy import special

from acr_optax.pinn import Box, Data, Problem, Term

from ..cases import case
from ..tools import integrated


@case("smooth")
def enzyme():
    """An enzyme binds its substrate in milliseconds and uses it up in seconds, in micromolar."""
    bind, release, turnover, total = 1.0, 50.0, 10.0, 1.0
    time = Box(t=(0, 30))

    def rates(t, s, c):
        binding = bind * (total - c) * s - release * c
        return -binding, binding - turnover * c

    def reactions(s, c, t):
        ds, dc = rates(t, s(t), c(t))
        return s.d("t")(t) - ds, c.d("t")(t) - dc

    terms = {
        "reactions": Term(reactions, time),
        "start": Term(lambda s, c, t: (s(t) - 100, c(t)), time.at(t=0)),
    }
    truth = integrated(rates, {"s": 100, "c": 0}, 30, stiff=True)
    return Problem(time, terms, fields=("s", "c"), reference=truth)


@case("smooth", k1=4e-3, k2=1e-3)
def chain_fit():
    """Two rate constants of a chain, from readings of its middle species, both guessed as 0.1."""
    time, times = Box(t=(0, 3600)), np.arange(120.0, 3601, 120)

    def chain(a, b, t, k1, k2):
        return a.d("t")(t) + k1 * a(t), b.d("t")(t) - k1 * a(t) + k2 * b(t)

    def truth(t):
        first, second = np.exp(-4e-3 * t), np.exp(-1e-3 * t)
        return {"a": 0.05 * first, "b": 0.05 * 4 / 3 * (second - first)}

    terms = {
        "chain": Term(chain, time),
        "start": Term(lambda a, b, t: (a(t) - 0.05, b(t)), time.at(t=0)),
        "readings": Data(t=times, b=truth(times)["b"]),
    }
    return Problem(time, terms, fields=("a", "b"), unknowns={"k1": 0.1, "k2": 0.1}, reference=truth)


@case("smooth")
def seir():
    """An epidemic with a latent stage runs through five million people in 200 days."""
    N, contact, onset, recovery = 5e6, 0.45, 0.2, 1 / 7
    time = Box(t=(0, 200))

    def rates(t, s, e, i):
        infections = contact * s * i / N
        return -infections, infections - onset * e, onset * e - recovery * i

    def epidemic(s, e, i, t):
        ds, de, di = rates(t, s(t), e(t), i(t))
        return s.d("t")(t) - ds, e.d("t")(t) - de, i.d("t")(t) - di

    terms = {
        "epidemic": Term(epidemic, time),
        "start": Term(lambda s, e, i, t: (s(t) - (N - 500), e(t), i(t) - 500), time.at(t=0)),
    }
    truth = integrated(rates, {"s": N - 500, "e": 0, "i": 500}, 200)
    return Problem(time, terms, fields=("s", "e", "i"), reference=truth)


@case("smooth")
def call_option():
    """Black and Scholes's call, in dollars, a year back from its value a quarter before expiry."""
    strike, r, sigma, expiry = 100.0, 0.05, 0.3, 1.25
    market = Box(t=(0, 1), S=(40, 200))

    def value(t, S, xp=np, normal_cdf=special.ndtr):
        spread = sigma * xp.sqrt(expiry - t)
        discounted = strike * xp.exp(-r * (expiry - t))
        d = xp.log(S / discounted) / spread + spread / 2
        return S * normal_cdf(d) - discounted * normal_cdf(d - spread)

    def pricing(V, t, S):
        diffusion = sigma**2 * S**2 / 2 * V.d("S", "S")(t, S)
        return V.d("t")(t, S) + diffusion + r * S * V.d("S")(t, S) - r * V(t, S)

    def quoted(V, t, S):
        return V(t, S) - value(t, S, jnp, jax.scipy.special.ndtr)

    terms = {
        "pricing": Term(pricing, market),
        "final": Term(quoted, market.at(t=1)),
        "edges": Term(quoted, market.boundary),
    }
    return Problem(market, terms, fields="V", reference=value)
