"""Unknown constants: far from their guesses, or not decided at all."""

import jax.numpy as jnp
import numpy as np
from scipy.optimize import curve_fit
from scipy.special import gammaln

from acr_optax.pinn import Box, Data, Integral, Problem, Term

from .traps import trap

TIMES = np.sort(np.random.default_rng(1).uniform(0, 10, 40))
RINGING = np.exp(-0.1 * TIMES) * np.cos(7 * TIMES) + np.random.default_rng(0).normal(0, 0.2, 40)


def _damped(t, c, k, a, b):
    phase = np.sqrt(k - c**2 / 4) * t
    return np.exp(-c * t / 2) * (a * np.cos(phase) + b * np.sin(phase))


BEST = curve_fit(
    _damped,
    TIMES,
    RINGING,
    (0.2, 49, 1, 0),
    method="trf",
    jac="cs",
    ftol=None,
    xtol=1e-15,
    gtol=1e-15,
)[0]


@trap("well-posed", tolerance=1e-4, c=BEST[0], k=BEST[1])
def ringing():
    """A noisy oscillation, with a first guess of less than half its frequency."""
    time = Box(t=(0, 10))
    terms = {
        "law": Term(lambda u, t, c, k: u.d("t", "t")(t) + c * u.d("t")(t) + k * u(t), time),
        "log": Data(t=TIMES, u=RINGING),
    }
    return Problem(time, terms, unknowns={"c": 0.1, "k": 10}, reference=lambda t: _damped(t, *BEST))


@trap("well-posed", E=24.75)
def morse_well():
    """A ground state with no guess of its shape."""
    bond, depth = Box(x=(-1, 2)), 25

    def law(u, x, E):
        return -u.d("x", "x")(x) + (depth**2 * (1 - jnp.exp(-x)) ** 2 - E) * u(x)

    def truth(x):
        z = 2 * depth * np.exp(-x)
        return np.exp((2 * depth - 1) * np.log(z) - z - gammaln(2 * depth - 1))

    terms = {
        "law": Term(law, bond),
        "ends": Term(lambda u, x: u(x), bond.boundary),
        "norm": Integral(lambda u, x: u(x) ** 2, bond, equals=1),
        "density": Term(lambda u, rho, x: rho(x) - u(x) ** 2, bond),  # the sign of u is open
    }
    return Problem(
        bond, terms, fields=("u", "rho"), unknowns={"E": 17}, reference=lambda x: {"rho": truth(x)}
    )


def _decay(rate, times, unknowns, **keywords):
    time = Box(t=(0, 2))
    terms = {
        "decay": Term(lambda u, t, a, b: u.d("t")(t) + rate(t, a, b) * u(t), time),
        "start": Term(lambda u, t: u(t) - 1, time.at(t=0)),
        "log": Data(t=times, u=np.exp(-times)),
    }
    return Problem(time, terms, unknowns=unknowns, **keywords)


@trap("ill-posed")
def parallel_reactions():
    """The readings see only the sum of two rates."""
    return _decay(lambda t, a, b: a + b, np.linspace(0.1, 2, 20), {"a": 0.3, "b": 2})


@trap("ill-posed")
def rate_after_the_last_reading():
    def rate(t, a, b):
        return a + b * jnp.maximum(t - 1, 0) ** 4

    return _decay(rate, np.linspace(0.05, 1, 20), {"a": 0.3, "b": 2})


@trap("ill-posed")
def one_reading_many_times():
    """Two unknowns, and ten readings that are all of the same moment."""
    return _decay(lambda t, a, b: a + b * t, np.full(10, 1.0), {"a": 0.3, "b": 2})


@trap("well-posed", a=1, b=1)
def constant_at_an_inflection():
    """The readings depend on `b` by the cube of its error."""
    return _decay(
        lambda t, a, b: a + (b - 1) ** 3 * t,
        np.linspace(0.1, 2, 20),
        {"a": 0.3, "b": 2},
        reference=lambda t: np.exp(-t),
    )
