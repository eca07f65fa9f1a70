"""Large offsets, and small fields beside large ones."""

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn import Box, Problem, Term

from .traps import between, in_time, trap


@trap("well-posed")
def whisper():
    """A millipascal on the atmosphere's pressure."""
    return between(
        lambda u, x: u.d("x", "x")(x) + 1e-3 * (7 * np.pi) ** 2 * jnp.sin(7 * np.pi * x),
        (101325, 101325),
        reference=lambda x: 101325 + 1e-3 * np.sin(7 * np.pi * x),
    )


@trap("well-posed", tolerance=1e-3)
def drifting_clock():
    """A frequency of 9 GHz moves by 1e-12 of itself."""
    return in_time(
        lambda u, t: u.d("t")(t) - 0.1 * jnp.cos(10 * t),
        [9192631770],
        5,
        reference=lambda t: 9192631770 + 0.01 * np.sin(10 * t),
    )


@trap("well-posed")
def tide_in_unix_time():
    start, w = 1.7e9, 2 * np.pi / 44712
    return in_time(
        lambda u, t: u.d("t", "t")(t) + w**2 * u(t),
        [1, 0],
        start + 86400,
        start,
        reference=lambda t: np.cos(w * (t - start)),
    )


@trap("well-posed")
def trace_species():
    """A product of 1e-21 of the bulk, with a faster rhythm of its own."""
    time = Box(t=(0, 5))

    def rates(A, B, t):
        return A.d("t")(t) + A(t), B.d("t")(t) - 1e-20 * A(t) * jnp.cos(12 * t)

    def truth(t):
        rate = 12j - 1
        return {"A": 1e3 * np.exp(-t), "B": 1e-17 * np.real(np.expm1(rate * t) / rate)}

    terms = {
        "rates": Term(rates, time),
        "start": Term(lambda A, B, t: (A(t) - 1e3, B(t)), time.at(t=0)),
    }
    return Problem(time, terms, fields=("A", "B"), reference=truth)


@trap("well-posed")
def thinning_air():
    """Each side of the law has the density as a factor, which falls by `exp(-30)`."""

    def law(u, t):
        density = jnp.exp(-30 * t)
        return density * u.d("t")(t) - density * (1 + 1 / (1 + (30 * (t - 0.9)) ** 2))

    def truth(t):
        return t + (np.arctan(30 * (t - 0.9)) + np.arctan(27)) / 30

    return in_time(law, [0], 1, reference=truth)


@trap("well-posed")
def tapered_rod():
    """The same in space, where no block of time is weighted by itself."""

    def law(u, x):
        area = jnp.exp(-30 * x)
        return area * u.d("x", "x")(x) - area * 30 / jnp.cosh(30 * (x - 0.9)) ** 2

    def truth(x):
        return np.log(np.cosh(30 * (x - 0.9))) / 30

    return between(law, (truth(0), truth(1)), reference=truth)


@trap("misstated")
def float32_table():
    """`jnp.array` rounds Unix times to 128 s."""
    start = 1.7e9
    times, values = jnp.array([start, start + 600]), jnp.array([0.0, 60.0])
    return in_time(
        lambda u, t: u.d("t")(t) + (u(t) - jnp.interp(t, times, values)) / 100,
        [0],
        start + 600,
        start,
        reference=lambda t: (t - start) / 10 + 10 * np.expm1((start - t) / 100),
    )
