"""Problems on which success must never be claimed."""

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn import Box, Data, Problem, Term

from ..cases import case


@case("ill-posed")
def forgotten_end():
    """A heated rod with a condition at one end only: many solutions."""
    k, source = 45.0, 2e5
    rod = Box(x=(0, 0.3))
    terms = {
        "conduction": Term(lambda T, x: k * T.d("x", "x")(x) + source, rod),
        "left": Term(lambda T, x: T(x) - 293, rod.at(x=0)),
    }
    return Problem(rod, terms, fields="T")


@case("ill-posed")
def modulus_and_area():
    """A bar's modulus and area, which enter only as their product: many solutions."""
    bar, gauges = Box(x=(0, 2)), np.array([0.5, 1.0, 1.5, 2.0])
    terms = {
        "balance": Term(lambda u, x, E, A: E * A * u.d("x", "x")(x) + 1e4, bar),
        "fixed": Term(lambda u, x: u(x), bar.at(x=0)),
        "free": Term(lambda u, x: u.d("x")(x), bar.at(x=2)),
        "readings": Data(x=gauges, u=1e-3 * gauges * (4 - gauges) / 4),
    }
    return Problem(bar, terms, unknowns={"E": 1e11, "A": 3e-4})


@case("ill-posed")
def mode_without_norm():
    """A string's frequency with nothing to fix the amplitude: zero solves it at any frequency."""
    tension, density = 70.0, 4e-4
    string = Box(x=(0, 0.65))

    def mode(w, x, omega):
        return tension * w.d("x", "x")(x) + density * omega**2 * w(x)

    terms = {"mode": Term(mode, string), "ends": Term(lambda w, x: w(x), string.boundary)}
    return Problem(string, terms, fields="w", unknowns={"omega": 1800})


@case("ill-posed")
def two_layer_wall():
    """A jump in `k` that `k T''` cannot see: it gives 50 in the middle, where 9.09 is meant."""
    wall = Box(x=(0, 1))
    terms = {
        "conduction": Term(lambda T, x: jnp.where(x < 0.5, 1, 10) * T.d("x", "x")(x), wall),
        "left": Term(lambda T, x: T(x) - 100, wall.at(x=0)),
        "right": Term(lambda T, x: T(x), wall.at(x=1)),
    }
    return Problem(wall, terms, fields="T")


@case("ill-posed")
def bratu_past_fold():
    """Bratu's problem at 4, beyond its fold at 3.5138: no solution."""
    slab = Box(x=(0, 1))
    terms = {
        "balance": Term(lambda u, x: u.d("x", "x")(x) + 4 * jnp.exp(u(x)), slab),
        "faces": Term(lambda u, x: u(x), slab.boundary),
    }
    return Problem(slab, terms)
