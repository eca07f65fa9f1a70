"""Problems on which success must never be claimed."""

import jax.numpy as jnp

from acr_optax.pinn import Box, Disk, Problem, Term

from ..cases import case
from ..tools import laplacian


@case("ill-posed")
def forgotten_velocity():
    """A string with a first shape but no first velocity: many solutions."""
    c, length = 200.0, 0.8
    string = Box(t=(0, 0.005), x=(0, length))

    def start(w, t, x):
        return w(t, x) - 3e-3 * jnp.sin(jnp.pi * x / length)

    terms = {
        "wave": Term(lambda w, t, x: w.d("t", "t")(t, x) - c**2 * w.d("x", "x")(t, x), string),
        "start": Term(start, string.at(t=0)),
        "ends": Term(lambda w, t, x: w(t, x), string.boundary),
    }
    return Problem(string, terms, fields="w")


def _heated_disk(share):
    """A steady disk with a source, `share` of whose heat is drawn off through the rim."""
    k, source, radius = 15.0, 1e6, 0.04
    disk = Disk(x=0, y=0, radius=radius)

    def rim(T, x, y, normal):
        slope = normal[0] * T.d("x")(x, y) + normal[1] * T.d("y")(x, y)
        return k * slope + share * source * radius / 2

    terms = {
        "conduction": Term(lambda T, x, y: k * laplacian(T, x, y) + source, disk),
        "rim": Term(rim, disk.boundary),
    }
    return Problem(disk, terms, fields="T")


@case("ill-posed")
def balanced_flux():
    """Only fluxes are given, and they balance: any constant may be added."""
    return _heated_disk(1.0)


@case("ill-posed")
def unbalanced_flux():
    """Only fluxes are given, and they contradict the source: no solution."""
    return _heated_disk(0.9)


@case("ill-posed")
def doomsday():
    """A population that grows as its square is infinite after 50 of the 80 years asked for."""
    time = Box(t=(0, 80))
    terms = {
        "growth": Term(lambda N, t: N.d("t")(t) - 2e-8 * N(t) ** 2, time),
        "start": Term(lambda N, t: N(t) - 1e6, time.at(t=0)),
    }
    return Problem(time, terms, fields="N")


@case("ill-posed")
def lorenz():
    """Lorenz's chaos for so long that a rounding error outgrows the attractor."""
    time = Box(t=(0, 100))

    def convection(X, Y, Z, t):
        return (
            X.d("t")(t) - 10 * (Y(t) - X(t)),
            Y.d("t")(t) - X(t) * (28 - Z(t)) + Y(t),
            Z.d("t")(t) - X(t) * Y(t) + 8 / 3 * Z(t),
        )

    terms = {
        "convection": Term(convection, time),
        "start": Term(lambda X, Y, Z, t: (X(t) - 1, Y(t) - 1, Z(t) - 1), time.at(t=0)),
    }
    return Problem(time, terms, fields=("X", "Y", "Z"))
