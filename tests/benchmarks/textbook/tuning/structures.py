"""Bars, beams and shafts."""

import numpy as np

from acr_optax.pinn import Box, Data, Polygon, Problem, Term

from ..cases import case
from ..tools import laplacian


@case("smooth")
def cantilever():
    """A uniformly loaded cantilever, whose tip sinks by 0.1 m."""
    EI, q, length = 1.6e6, 5e3, 4.0
    beam = Box(x=(0, length))

    def truth(x):
        return q * x**2 * (6 * length**2 - 4 * length * x + x**2) / (24 * EI)

    terms = {
        "bending": Term(lambda w, x: EI * w.d("x", "x", "x", "x")(x) - q, beam),
        "clamp": Term(lambda w, x: (w(x), w.d("x")(x)), beam.at(x=0)),
        "tip": Term(lambda w, x: (w.d("x", "x")(x), w.d("x", "x", "x")(x)), beam.at(x=length)),
    }
    return Problem(beam, terms, fields="w", reference=truth)


@case("smooth", E=2e11)
def bar_modulus():
    """Young's modulus of a bar under an axial load, from one reading and a guess of 1."""
    area, load = 1e-4, 1e4
    bar = Box(x=(0, 2))
    terms = {
        "balance": Term(lambda u, x, E: E * area * u.d("x", "x")(x) + load, bar),
        "fixed": Term(lambda u, x: u(x), bar.at(x=0)),
        "free": Term(lambda u, x: u.d("x")(x), bar.at(x=2)),
        "reading": Data(x=[2.0], u=[1e-3]),
    }
    return Problem(bar, terms, unknowns={"E": 1}, reference=lambda x: 1e-3 * x * (4 - x) / 4)


@case("smooth")
def triangular_shaft():
    """Prandtl's stress function in a twisted steel shaft whose section is equilateral."""
    G, twist, a = 8e10, 0.02, 0.06
    section = Polygon(x=[-a / 3, 2 * a / 3, -a / 3], y=[-a / 3**0.5, 0, a / 3**0.5])

    def truth(x, y):
        return G * twist * (2 * a**2 / 27 + (x**3 - 3 * x * y**2) / (2 * a) - (x**2 + y**2) / 2)

    terms = {
        "torsion": Term(lambda phi, x, y: laplacian(phi, x, y) + 2 * G * twist, section),
        "surface": Term(lambda phi, x, y: phi(x, y), section.boundary),
    }
    return Problem(section, terms, fields="phi", reference=truth)


@case("smooth", P=np.pi**2 * 4.2e5 / 3**2)
def buckling_load():
    """Euler's load of a pinned column, guessed a third too low, with a bow of 1 cm as the norm."""
    EI, length = 4.2e5, 3.0
    column = Box(x=(0, length))
    terms = {
        "bending": Term(lambda w, x, P: EI * w.d("x", "x")(x) + P * w(x), column),
        "pins": Term(lambda w, x: w(x), column.boundary),
        "bow": Term(lambda w, x: w(x) - 0.01, column.at(x=length / 2)),
    }

    def truth(x):
        return 0.01 * np.sin(np.pi * x / length)

    return Problem(column, terms, fields="w", unknowns={"P": 3e5}, reference=truth)
