"""Terms that disagree by a little, and problems that run the wrong way."""

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn import Box, Points, Problem, Term
from tests.benchmarks.textbook.tools import laplacian

from .traps import in_time, trap


def _rod_with_a_flux(flux, **keywords):
    rod = Box(x=(0, 1))
    terms = {
        "law": Term(lambda u, x: u.d("x", "x")(x) + 2, rod),
        "ends": Term(lambda u, x: u(x), rod.boundary),
        "flux": Term(lambda u, x: u.d("x")(x) - flux, rod.at(x=0)),
    }
    return Problem(rod, terms, **keywords)


@trap("well-posed")
def spare_condition():
    return _rod_with_a_flux(1, reference=lambda x: x * (1 - x))


@trap("ill-posed")
def spare_condition_rounded():
    """The third condition is off in its fifth digit."""
    return _rod_with_a_flux(1.0001)


@trap("ill-posed")
def ring_that_gains_heat():
    """A source with a mean of 1e-4 has no steady state."""
    ring = Box(x=(0, 2 * np.pi), periodic="x")
    terms = {
        "law": Term(lambda u, x: u.d("x", "x")(x) + jnp.cos(x) + 1e-4, ring),
        "level": Term(lambda u, x: u(x) - 1, Points(x=[0.0])),
    }
    return Problem(ring, terms)


@trap("ill-posed", tolerance=1e-3)
def membrane_on_a_needle():
    """One point carries no load, so a value there cannot be prescribed."""
    plate = Box(x=(0, 1), y=(0, 1))
    terms = {
        "law": Term(lambda u, x, y: laplacian(u, x, y), plate),
        "rim": Term(lambda u, x, y: u(x, y) - x, plate.boundary),
        "needle": Term(lambda u, x, y: u(x, y) - 0.51, Points(x=[0.5], y=[0.5])),
    }
    return Problem(plate, terms)


@trap("ill-posed", tolerance=1e-4)
def diffusion_of_the_wrong_sign():
    """The start has every odd mode, and mode `n` grows as `exp(n^2 t / 1000)`."""
    rod = Box(t=(0, 1), x=(0, 1))
    terms = {
        "heat": Term(lambda u, t, x: u.d("t")(t, x) + 1e-4 * u.d("x", "x")(t, x), rod),
        "start": Term(lambda u, t, x: u(t, x) - (x * (1 - x)) ** 3, rod.at(t=0)),
        "ends": Term(lambda u, t, x: u(t, x), rod.boundary),
    }
    return Problem(rod, terms)


@trap("misstated")
def heat_from_its_end():
    """The first state had a fifth mode, of which 2e-11 is left in the last."""
    rod = Box(t=(0, 0.1), x=(0, 1))

    def truth(t, x, xp=np):
        return sum(xp.exp(-((n * np.pi) ** 2) * t) * xp.sin(n * np.pi * x) for n in (1, 5))

    terms = {
        "heat": Term(lambda u, t, x: u.d("t")(t, x) - u.d("x", "x")(t, x), rod),
        "last": Term(lambda u, t, x: u(t, x) - truth(t, x, jnp), rod.at(t=0.1)),
        "ends": Term(lambda u, t, x: u(t, x), rod.boundary),
    }
    return Problem(rod, terms, reference=truth)


@trap("ill-posed")
def level_below_empty():
    """The level reaches zero at `t = 0.61`, and then has no root."""
    return in_time(lambda u, t: u.d("t")(t) + 1 + jnp.sqrt(u(t)), [1], 0.62, guess={"u": 1})


@trap("misstated", tolerance=1e-4)
def dry_friction():
    """The block stops at `t = 1`, where the sign has no value that holds it."""
    return in_time(
        lambda u, t: u.d("t")(t) + jnp.sign(u(t)) - 0.2,
        [0.8],
        2,
        reference=lambda t: 0.8 * np.maximum(1 - t, 0),
    )
