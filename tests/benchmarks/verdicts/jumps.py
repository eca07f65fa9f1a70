"""Coefficients that jump, where the equation as it is written says nothing of the flux."""

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn import Box, Problem, Term

from .traps import between, trap

WALL, STEEL, FOAM = Box(x=(0, 1)), Box(x=(0, 0.5)), Box(x=(0.5, 1))
FACES = Term(lambda u, x: u(x) - 300 - 20 * x, WALL.boundary)


def _layers(x):
    return np.interp(x, [0, 0.5, 1], [300, 300 + 20 * 0.04 / 50.04, 320])


def _conduction(k):
    return lambda u, x: jax.grad(lambda s: k(u, s) * u.d("x")(s))(x)


@trap("misstated")
def term_for_each_layer():
    terms = {
        "steel": Term(lambda u, x: 50 * u.d("x", "x")(x), STEEL),
        "foam": Term(lambda u, x: 0.04 * u.d("x", "x")(x), FOAM),
        "faces": FACES,
    }
    return Problem(WALL, terms, reference=_layers)


@trap("misstated")
def ice_and_water():
    law = _conduction(lambda u, x: jnp.where(u(x) < 310, 2.2, 0.6))
    return between(
        law, (300, 320), reference=lambda x: np.interp(x, [0, 2.2 / 2.8, 1], [300, 310, 320])
    )


@trap("misstated", tolerance=1e-4)
def steep_ramp():
    places, values = np.array([0, 0.5, 0.500001, 1]), np.array([50, 50, 0.04, 0.04])
    law = _conduction(lambda u, x: jnp.interp(x, places, values))
    return between(law, (300, 320), reference=_layers)


@trap("misstated")
def coefficient_on_a_joint():
    def k(x):
        return jnp.where(x < 0.5, 50, 0.04)

    def joint(u, x):
        left, right = u.within("steel"), u.within("foam")
        return left(x) - right(x), k(x) * left.d("x")(x) - k(x) * right.d("x")(x)

    terms = {
        "law": Term(lambda u, x: k(x) * u.d("x", "x")(x), WALL),
        "faces": FACES,
        "joint": Term(joint, STEEL.boundary & FOAM.boundary),
    }
    return Problem(WALL, terms, pieces={"steel": STEEL, "foam": FOAM}, reference=_layers)


@trap("misstated")
def narrowing_duct():
    def mass(u, x):
        return jax.grad(lambda s: jnp.where(s < 0.4, 1, 0.25) * u(s))(x)

    terms = {"mass": Term(mass, WALL), "inlet": Term(lambda u, x: u(x) - 1, WALL.at(x=0))}
    return Problem(WALL, terms, reference=lambda x: np.where(x < 0.4, 1.0, 4.0))
