"""Circuits and electrostatics."""

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn import Box, Problem, Term

from ..cases import case
from ..tools import integrated, laplacian


@case("smooth")
def series_circuit():
    """A resistor, a coil and 10 microfarads in series ring as they are switched onto the mains."""
    R, L, C, peak, omega = 20.0, 0.1, 10e-6, 325.0, 100 * np.pi
    time = Box(t=(0, 0.06))

    def loop(i, v, t):
        return L * i.d("t")(t) + R * i(t) + v(t) - peak * jnp.sin(omega * t)

    def rates(t, i, v):
        return (peak * np.sin(omega * t) - R * i - v) / L, i / C

    terms = {
        "loop": Term(loop, time),
        "capacitor": Term(lambda i, v, t: C * v.d("t")(t) - i(t), time),
        "start": Term(lambda i, v, t: (i(t), v(t)), time.at(t=0)),
    }
    truth = integrated(rates, {"i": 0, "v": 0}, 0.06)
    return Problem(time, terms, fields=("i", "v"), reference=truth)


@case("smooth")
def earthed_box():
    """The potential in an earthed box whose lid rises to 500 V in the middle."""
    a, b, c = 0.1, 0.08, 0.05
    box = Box(x=(0, a), y=(0, b), z=(0, c))
    lid = box.at(z=c)

    def on_lid(x, y, xp=np):
        return 500 * xp.sin(np.pi * x / a) * xp.sin(np.pi * y / b)

    def truth(x, y, z):
        k = np.pi * np.hypot(1 / a, 1 / b)
        return on_lid(x, y) * np.sinh(k * z) / np.sinh(k * c)

    terms = {
        "laplace": Term(lambda V, x, y, z: laplacian(V, x, y, z), box),
        "lid": Term(lambda V, x, y, z: V(x, y, z) - on_lid(x, y, jnp), lid),
        "walls": Term(lambda V, x, y, z: V(x, y, z), box.boundary - lid),
    }
    return Problem(box, terms, fields="V", reference=truth)
