"""Circuits and electrostatics."""

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn import Box, Polygon, Problem, Term

from ..cases import case
from ..tools import integrated, laplacian


@case("smooth")
def diode_detector():
    """A germanium diode charges one microfarad from three cycles of half a volt at 1 kHz."""
    R, C, leak, thermal, omega = 1e4, 1e-6, 1e-6, 0.04, 2000 * np.pi
    time = Box(t=(0, 3e-3))

    def current(t, v, xp=np):
        return leak * (xp.exp((0.5 * xp.sin(omega * t) - v) / thermal) - 1) - v / R

    terms = {
        "node": Term(lambda v, t: C * v.d("t")(t) - current(t, v(t), jnp), time),
        "start": Term(lambda v, t: v(t), time.at(t=0)),
    }
    truth = integrated(lambda t, v: [current(t, v) / C], {"v": 0}, 3e-3, stiff=True)
    return Problem(time, terms, fields="v", reference=truth)


@case("smooth")
def double_layer():
    """Gouy and Chapman's potential in 30 nm of brine, beside an electrode at 75 mV."""
    permittivity, charge, ions, thermal = 6.95e-10, 1.602e-19, 6.022e24, 0.0257
    kappa = (2 * charge * ions / (permittivity * thermal)) ** 0.5
    brine = Box(x=(0, 30e-9))

    def poisson(V, x):
        return permittivity * V.d("x", "x")(x) - 2 * charge * ions * jnp.sinh(V(x) / thermal)

    def truth(x):
        return 4 * thermal * np.arctanh(np.tanh(0.075 / (4 * thermal)) * np.exp(-kappa * x))

    far = float(truth(30e-9))
    terms = {
        "poisson": Term(poisson, brine),
        "electrode": Term(lambda V, x: V(x) - 0.075, brine.at(x=0)),
        "bulk": Term(lambda V, x: V(x) - far, brine.at(x=30e-9)),
    }
    return Problem(brine, terms, fields="V", reference=truth)


@case("smooth")
def charge_cloud():
    """Plummer's cloud of one nanocoulomb in a cube of air, with its potential on the faces."""
    permittivity, Q, a = 8.854e-12, 1e-9, 0.08
    cube = Box(x=(-0.1, 0.1), y=(-0.1, 0.1), z=(-0.1, 0.1))

    def potential(x, y, z):
        return Q / (4 * np.pi * permittivity * (x**2 + y**2 + z**2 + a**2) ** 0.5)

    def poisson(V, x, y, z):
        density = 3 * Q * a**2 / (4 * np.pi * (x**2 + y**2 + z**2 + a**2) ** 2.5)
        return permittivity * laplacian(V, x, y, z) + density

    terms = {
        "poisson": Term(poisson, cube),
        "faces": Term(lambda V, x, y, z: V(x, y, z) - potential(x, y, z), cube.boundary),
    }
    return Problem(cube, terms, fields="V", reference=potential)


@case("rough")
def inner_corner():
    """The potential in an L-shaped gap round the corner of an earthed conductor."""
    a = 0.01
    gap = Polygon(x=[0, a, a, -a, -a, 0], y=[0, 0, a, a, -a, -a])

    def potential(x, y, xp=np):
        angle = xp.arctan2(-x - y, y - x)  # from the bisector, so the cut is in the conductor
        return 100 * (xp.hypot(x, y) / a) ** (2 / 3) * xp.cos(2 * angle / 3)

    terms = {
        "laplace": Term(lambda V, x, y: laplacian(V, x, y), gap),
        "rim": Term(lambda V, x, y: V(x, y) - potential(x, y, jnp), gap.boundary),
    }
    return Problem(gap, terms, fields="V", reference=potential)
