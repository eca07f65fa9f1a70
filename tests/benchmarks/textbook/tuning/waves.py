"""Oscillations and waves."""

import jax.numpy as jnp
import numpy as np
from scipy import special

from acr_optax.pinn import Box, Problem, Term

from ..cases import case


@case("smooth")
def oscillator():
    """Thirty-two periods of the harmonic oscillator."""
    time = Box(t=(0, 200))
    terms = {
        "motion": Term(lambda u, t: u.d("t", "t")(t) + u(t), time),
        "start": Term(lambda u, t: (u(t) - 1, u.d("t")(t)), time.at(t=0)),
    }
    return Problem(time, terms, reference=lambda t: np.cos(t))


@case("smooth")
def membrane():
    """Two periods of a rectangular membrane, released from a bulge of 2 mm."""
    tension, density, a, b = 2000.0, 0.2, 0.4, 0.3
    omega = np.pi * (tension / density * (1 / a**2 + 1 / b**2)) ** 0.5
    skin = Box(t=(0, 0.01), x=(0, a), y=(0, b))

    def bulge(x, y, xp=np):
        return 2e-3 * xp.sin(np.pi * x / a) * xp.sin(np.pi * y / b)

    def motion(w, t, x, y):
        curvature = w.d("x", "x")(t, x, y) + w.d("y", "y")(t, x, y)
        return density * w.d("t", "t")(t, x, y) - tension * curvature

    def start(w, t, x, y):
        return w(t, x, y) - bulge(x, y, jnp), w.d("t")(t, x, y)

    terms = {
        "motion": Term(motion, skin),
        "start": Term(start, skin.at(t=0)),
        "frame": Term(lambda w, t, x, y: w(t, x, y), skin.boundary),
    }
    return Problem(
        skin, terms, fields="w", reference=lambda t, x, y: bulge(x, y) * np.cos(omega * t)
    )


@case("smooth")
def shower():
    """A bather turns the tap by what was felt 5 s ago; the history is the slowest mode's."""
    gain, delay, wanted = 0.25, 5.0, 38.0
    root = complex(special.lambertw(-gain * delay)) / delay
    time = Box(t=(-delay, 60))

    def swing(t, xp=np):
        return wanted - 8 * xp.exp(root.real * t) * xp.cos(root.imag * t)

    terms = {
        "tap": Term(lambda T, t: T.d("t")(t) + gain * (T(t - delay) - wanted), time.during(0, 60)),
        "history": Term(lambda T, t: T(t) - swing(t, jnp), time.during(-delay, 0)),
    }
    return Problem(time, terms, fields="T", reference=swing)
