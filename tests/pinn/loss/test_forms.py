"""A term's rows and Jacobian from its pointwise form, against JAX on the exported network."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acr_optax import pinn
from acr_optax.pinn._core import precision
from acr_optax.pinn._methods.spectral import export
from acr_optax.pinn._methods.spectral.collocation import Collocation
from acr_optax.pinn._methods.spectral.quadrature import CellQuadrature
from acr_optax.pinn._methods.spectral.spaces import Expansion, Space
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.spectral.system import Linearisation
from acr_optax.pinn._results.solution import Solution

TUBE = pinn.Box(x=(1, 3), y=(0, 2), periodic="y")


def everything(u, k, x, y, c):
    """A nonlinear flux, a loop, a branch, and a point that moves with a field and an unknown."""
    flux = jax.grad(lambda s: u(s, y) * u.d("x")(s, y))(x)
    ring = jax.lax.map(lambda s: u(x, y + s), jnp.array([0.3, 1.1])).sum()
    side = jax.lax.cond(x < 2, lambda: u.d("y", "y")(x, y), lambda: k(x))
    return flux + ring + side, u(2 + c * jnp.tanh(k(x)) / 2, y)


@pytest.fixture(autouse=True)
def _on_host():
    with precision.on_host():
        yield


@pytest.fixture(scope="module")
def statement():
    problem = pinn.Problem(
        TUBE,
        {"all": pinn.Term(everything, TUBE)},
        fields={"u": ("x", "y"), "k": "x"},
        unknowns={"c": 0.7},
        transforms={"u": lambda raw, x, c: c * x * jnp.exp(raw)},
    )
    with precision.on_host():
        return Statement(problem)


@pytest.fixture(params=["modes", "cells"])
def linear(request, statement):
    if request.param == "modes":
        system = Collocation(statement).system(Space(statement.layout, (4, 4)), ())
    else:
        quadrature = CellQuadrature(statement, 4)
        tiles = [np.array([[x, y], [x + 1, y + 1]], float) for x in (1, 2) for y in (0, 1)]
        cells = [quadrature.cell(0, tile) for tile in tiles]
        system = quadrature.system(Space(statement.layout, (4, 4), None, cells, 4), ())
    noise = np.random.default_rng(0).normal(size=system.space.size)
    return Linearisation(system, system.space.zero().vector + noise * system.space.smoothness)


def test_the_residuals_are_those_of_the_network(statement, linear):
    block = Expansion(linear.system.space, linear.vector)
    network = statement.network(export.model_for([block]))
    solution = Solution(network, [export.params_of(block, network)])
    expected = solution.evaluate(everything, linear.system.terms["all"].batch.points)
    np.testing.assert_allclose(linear.terms["all"].residuals.T, np.vstack(expected), rtol=1e-9)


def test_the_jacobian_and_its_transpose_are_those_of_differences(linear):
    random = np.random.default_rng(1)
    step = random.normal(size=len(linear.vector))
    ahead, behind = (linear.residuals_at(linear.vector + h * step) for h in (1e-7, -1e-7))
    change = linear.times(step[:, None])[:, 0]
    np.testing.assert_allclose(change, (ahead - behind) / 2e-7, atol=1e-6 * abs(change).max())
    loads = random.normal(size=(len(change), 1))
    assert step @ linear.transposed(loads) == pytest.approx(change @ loads)


def test_a_factorisation_solves_for_another_right_hand_side(linear):
    matrix = linear.times(np.eye(len(linear.vector)))
    target = np.random.default_rng(2).normal(size=(len(matrix), 1))
    expected = matrix @ np.linalg.lstsq(matrix, target)[0]
    # With a transform, the moments on a face hold nearly all of a jump.
    found = matrix @ linear.factor().solve(target)
    assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected)
