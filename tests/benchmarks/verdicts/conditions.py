"""Stretches of a rim without a condition, some of which rightly have none."""

import jax.numpy as jnp
import numpy as np
from scipy.special import i0

from acr_optax.pinn import Box, Disk, Problem, Term
from tests.benchmarks.textbook.tools import laplacian

from .traps import trap


@trap("ill-posed")
def bare_bore():
    """Any multiple of `log r` may be added."""
    outer = Disk(x=0, y=0, radius=1)
    ring = outer - Disk(x=0, y=0, radius=0.5)
    terms = {
        "law": Term(lambda u, x, y: laplacian(u, x, y) + 4, ring),
        "rim": Term(lambda u, x, y: u(x, y), outer.boundary),
    }
    return Problem(ring, terms)


@trap("ill-posed")
def bare_stretch():
    """A tenth of one wall has no condition."""
    plate = Box(x=(0, 1), y=(0, 1))
    walls = plate.boundary - Box(x=(0.45, 0.55), y=(0.9, 1.1))
    terms = {
        "law": Term(lambda u, x, y: laplacian(u, x, y), plate),
        "walls": Term(lambda u, x, y: u(x, y) - x * y, walls),
    }
    return Problem(plate, terms)


@trap("ill-posed")
def bare_end():
    """Slow diffusion, with nothing said of one end."""
    rod = Box(t=(0, 1), x=(0, 1))
    terms = {
        "heat": Term(lambda u, t, x: u.d("t")(t, x) - 1e-3 * u.d("x", "x")(t, x), rod),
        "start": Term(lambda u, t, x: u(t, x) - jnp.sin(2 * x), rod.at(t=0)),
        "left": Term(lambda u, t, x: u(t, x), rod.at(x=0)),
    }
    return Problem(rod, terms)


@trap("well-posed")
def outflow():
    pipe = Box(t=(0, 1), x=(0, 1))
    terms = {
        "transport": Term(lambda u, t, x: u.d("t")(t, x) + 2 * u.d("x")(t, x), pipe),
        "start": Term(lambda u, t, x: u(t, x) - jnp.sin(3 * x), pipe.at(t=0)),
        "inlet": Term(lambda u, t, x: u(t, x) + jnp.sin(6 * t), pipe.at(x=0)),
    }
    return Problem(pipe, terms, reference=lambda t, x: np.sin(3 * (x - 2 * t)))


@trap("well-posed")
def axis():
    """A cylindrical pellet needs no condition at its centre."""
    pellet = Box(r=(0, 1))
    terms = {
        "law": Term(lambda u, r: r * u.d("r", "r")(r) + u.d("r")(r) - 9 * r * u(r), pellet),
        "skin": Term(lambda u, r: u(r) - 1, pellet.at(r=1)),
    }
    return Problem(pellet, terms, reference=lambda r: i0(3 * r) / i0(3))


@trap("well-posed")
def genetic_drift():
    """Diffusion that vanishes at both ends."""
    box = Box(t=(0, 1), x=(0, 1))
    terms = {
        "drift": Term(lambda u, t, x: u.d("t")(t, x) - x * (1 - x) * u.d("x", "x")(t, x), box),
        "start": Term(lambda u, t, x: u(t, x) - x**2, box.at(t=0)),
    }
    return Problem(box, terms, reference=lambda t, x: x - x * (1 - x) * np.exp(-2 * t))


@trap("well-posed")
def layer_with_named_ends():
    """A layer of 1e-5, whose conditions read `u(0.0)` where `u(x)` would do."""
    line = Box(x=(0, 1))
    terms = {
        "law": Term(lambda u, x: 1e-5 * u.d("x", "x")(x) + u.d("x")(x) - 1, line),
        "left": Term(lambda u: u(0.0) - 1, line.at(x=0)),
        "right": Term(lambda u: u(1.0) - 1, line.at(x=1)),
    }
    return Problem(line, terms, reference=lambda x: x + np.exp(-x / 1e-5))
