"""Data that points pass by: short pulses, narrow sources, long tables."""

import jax.numpy as jnp
import numpy as np
from scipy.special import erf

from acr_optax.pinn import Box, Integral, Problem, Term

from .traps import between, in_time, trap


def _lag(t, rises, falls):
    """The solution of `u' + u = 1` between each rise and its fall, and `u' + u = 0` elsewhere."""
    t = np.ravel(t)
    return sum(
        np.exp(-np.maximum(t - fall, 0)) * -np.expm1(-np.clip(t - rise, 0, fall - rise))
        for rise, fall in zip(rises, falls, strict=True)
    )


@trap("well-posed")
def surges():
    """A transistor on a load of 5 W takes 5 kW for 2 ms, once a minute."""

    def heat(u, t):
        return 4 * u.d("t")(t) + 0.2 * (u(t) - 300) - 5 - jnp.where((t - 30) % 60 < 2e-3, 5e3, 0)

    def truth(t):
        rises = np.arange(30, 300, 60)
        return 325 - 25 * np.exp(-t / 20) + 25e3 * _lag(t / 20, rises / 20, (rises + 2e-3) / 20)

    return in_time(heat, [300], 300, reference=truth)


@trap("well-posed")
def nanosecond():
    """A pulse of 1e-9 of the span."""
    rise, fall = 0.3, 0.3 + 1e-9
    return in_time(
        lambda u, t: u.d("t")(t) + u(t) - jnp.where((t > rise) & (t < fall), 1e9, 0),
        [1],
        1,
        reference=lambda t: np.exp(-t) + 1e9 * _lag(t, [rise], [fall]),
    )


@trap("well-posed")
def chopper():
    """A thousand periods of a square wave."""
    rises = np.arange(1000) / 100
    return in_time(
        lambda u, t: u.d("t")(t) + u(t) - jnp.where(t % 0.01 < 0.003, 1, 0),
        [0],
        10,
        reference=lambda t: _lag(t, rises, rises + 0.003),
    )


@trap("well-posed")
def rain_gauge():
    """A table of 10,000 rows, of which three are not zero."""
    times, rain = np.arange(10_000.0), np.zeros(10_000)
    rain[[1234, 5000, 8765]] = 3, 1, 2

    def truth(t):
        ages = np.clip(np.ravel(t)[:, None] - times[rain > 0], -1, 1)
        return 1e-4 * t + (0.5 + ages - ages * abs(ages) / 2) @ rain[rain > 0]

    return in_time(
        lambda u, t: u.d("t")(t) - 1e-4 - jnp.interp(t, times, rain), [0], 9999, reference=truth
    )


@trap("well-posed")
def hot_wire():
    """A smooth source of 1e-6 of the length."""
    width, place = 1e-6, 0.37

    def ramp(x):
        z = (x - place) / width
        return width * (z * erf(z) + np.exp(-(z**2)) / np.sqrt(np.pi)) / 2

    def law(u, x):
        return u.d("x", "x")(x) + jnp.exp(-(((x - place) / width) ** 2)) / width / np.sqrt(np.pi)

    return between(law, (0, 1), reference=lambda x: x + ramp(0) * (1 - x) + ramp(1) * x - ramp(x))


@trap("well-posed", tolerance=1e-3)
def flash():
    """A slab takes a flash of 5 ms in 100 s on one face."""
    slab = Box(t=(0, 100), x=(0, 1))

    def face(u, t, x):
        return 0.01 * u.d("x")(t, x) + jnp.where((t > 10) & (t < 10.005), 2000, 0)

    def truth(t, x):
        def heated(age):
            spread = np.sqrt(0.04 * np.maximum(age, 1e-30))
            images = (abs(x - 2 * n) / spread for n in range(-6, 7))
            return spread * sum(np.exp(-z * z) / np.sqrt(np.pi) - z * (1 - erf(z)) for z in images)

        return 300 + 2e5 * (heated(t - 10) - heated(t - 10.005))

    terms = {
        "heat": Term(lambda u, t, x: u.d("t")(t, x) - 0.01 * u.d("x", "x")(t, x), slab),
        "start": Term(lambda u, t, x: u(t, x) - 300, slab.at(t=0)),
        "face": Term(face, slab.at(x=0)),
        "back": Term(lambda u, t, x: u.d("x")(t, x), slab.at(x=1)),
    }
    return Problem(slab, terms, reference=truth)


@trap("well-posed")
def narrow_weight():
    """Half of an integral's weight is on 1/500 of the line."""
    line = Box(x=(0, 1))

    def weighted(u, x):
        return u(x) * (1 + jnp.where(abs(x - 0.3) < 0.001, 500, 0))

    terms = {
        "slope": Term(lambda u, x: u.d("x")(x) - 1, line),
        "total": Integral(weighted, line, equals=2),
    }
    return Problem(line, terms, reference=lambda x: x + 0.6)


@trap("well-posed", tolerance=1e-3)
def wall_switched_on():
    """A field rests at zero until its wall is switched on."""
    slab = Box(t=(0, 2), x=(0, 1))

    def truth(t, x):
        spread = np.sqrt(4 * np.maximum(t - 1, 1e-30))
        depths = [((-1) ** n, 2 * n + side) for n in range(8) for side in (x, 2 - x)]
        return sum(sign * (1 - erf(depth / spread)) for sign, depth in depths)

    terms = {
        "heat": Term(lambda u, t, x: u.d("t")(t, x) - u.d("x", "x")(t, x), slab),
        "start": Term(lambda u, t, x: u(t, x), slab.at(t=0)),
        "wall": Term(lambda u, t, x: u(t, x) - jnp.where(t < 1, 0, 1), slab.at(x=0)),
        "back": Term(lambda u, t, x: u.d("x")(t, x), slab.at(x=1)),
    }
    return Problem(slab, terms, reference=truth)
