"""Coefficients that jump where no derivative sees it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acr_optax.pinn import Box, Problem, Term, div, grad
from acr_optax.pinn._core import precision
from acr_optax.pinn._loss.jumps import find_jump
from tests.pinn.helpers import LINE, STRIP, symbol_of

LEFT, RIGHT = Box(x=(0, 0.3)), Box(x=(0.3, 1))


def place_of(problem, values=None):
    with precision.on_host():
        return (find_jump(symbol_of(problem), values) or {}).get("place")


def law(residual, domain=LINE):
    return Problem(domain, {"law": Term(residual, domain)})


def divergence(flux):
    return lambda u, x: jax.grad(lambda s: flux(u, s))(x)


def conduction(k):
    return divergence(lambda u, s: k(s) * u.d("x")(s))


def searching(u, x):
    front = jax.lax.while_loop(lambda s: (u(s) > 0) & (s < 1), lambda s: s + 0.1, x)
    return u.d("x", "x")(x) - jax.lax.stop_gradient(front)


def step(x):
    return jnp.where(x < 0.3, 1.0, 10.0)


@pytest.mark.parametrize(
    "residual",
    [
        conduction(step),
        conduction(lambda x: jnp.interp(x, np.array([0, 0.3, 0.300001]), np.array([50, 50, 1.0]))),
        conduction(lambda x: 2 + jnp.tanh(1e7 * (x - 0.3))),
        lambda u, x: jnp.where(abs(x - 0.3) < 1e-6, 1.1, 1) * u.d(*"xxxx")(x),
        divergence(lambda u, s: step(s) * u(s)),
        divergence(lambda u, s: u.d("x")(s) - step(s)),  # a thermal strain
        lambda u, x: div(step(x) * u() - grad(u)),
    ],
)
def test_a_jump_under_a_derivative_is_found(residual):
    assert place_of(law(residual)) == "x = 0.3"


@pytest.mark.parametrize(
    "problem",
    [
        law(lambda u, x: (2 + jnp.tanh(1e3 * (x - 0.3))) * u.d("x", "x")(x)),
        law(lambda u, x: u.d("x", "x")(x) + jnp.sign(x - 0.3) * (1 + u(x) + u.d("x")(x))),
        law(searching),
        law(conduction(lambda x: 1 + abs(x - 0.3))),
        law(lambda u, x: u.d("x", "x")(x) / x + step(x)),
        law(lambda u, t, x: jax.grad(lambda s: step(t) * u.d("x")(t, s))(x), STRIP),
        law(lambda u, t, x: jax.grad(lambda s: step(x) * u(s, x))(t), STRIP),
        law(lambda u, x, k: step(k) * u.d("x", "x")(x, k), Box(x=(0, 1), k=(0, 1), parameters="k")),
    ],
)
def test_any_other_is_in_order(problem):
    assert place_of(problem) is None


@pytest.mark.parametrize(("k", "place"), [(50, "x = 0.3"), (1, None)])
def test_two_terms_must_agree_on_the_coefficient(k, place):
    left = Term(lambda u, x: k * u.d("x", "x")(x), LEFT)
    right = Term(lambda u, x: u.d("x", "x")(x) + 7, RIGHT)
    assert place_of(Problem(LINE, {"left": left, "right": right})) == place


@pytest.mark.parametrize(
    ("residual", "place"),
    [
        (divergence(lambda u, s: step(u(s)) * u.d("x")(s)), "x = 0.6"),
        (divergence(lambda u, s: u(s) + step(u(s))), "x = 0.6"),  # a latent heat
        (lambda u, x: step(u(x)) * u.d("x", "x")(x), "x = 0.6"),
        (divergence(lambda u, s: jnp.maximum(u(s), 0.3)), None),
        (lambda u, x: u.d("x", "x")(x) - step(u(x)), None),
    ],
)
def test_a_jump_with_the_field_is_found_along_the_solution(residual, place):
    assert place_of(law(residual), lambda points: points / 2) == place


def test_a_coefficient_of_both_sides_of_a_joint_is_one():
    def joint(u, x):
        return step(x) * (u.within("a").d("x")(x) - u.within("b").d("x")(x))

    terms = {"joint": Term(joint, LEFT.boundary & RIGHT.boundary)}
    assert place_of(Problem(LINE, terms, pieces={"a": LEFT, "b": RIGHT})) == "x = 0.3"
