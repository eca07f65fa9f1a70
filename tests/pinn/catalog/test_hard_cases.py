"""The references of JaxPI's hard cases, against the catalog's own terms and a finer solve."""

import numpy as np
import pytest
from scipy.integrate import trapezoid

from acr_optax import pinn
from acr_optax.pinn._catalog import (
    ginzburg_landau,
    gray_scott,
    inviscid_burgers,
    kuramoto_sivashinsky,
)
from acr_optax.pinn._catalog.references.stream_function import cavity, extrapolated
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._results.scoring import reference_at
from tests.pinn.catalog.test_references import relative_l2


def inner_points(problem, count=200):
    low, high = np.array(list(problem.domain.bounds.values())).T
    return low + (high - low) * np.random.default_rng(0).uniform(0.05, 0.95, (count, len(low)))


def residuals(problem, term, points, step):
    """With the reference in the network's place, and central differences for its derivatives."""

    def difference(field, axes, points):
        if not axes:
            return reference_at(problem, points)[field]
        shift = step[axes[0]] * np.eye(len(step))[axes[0]]
        ahead, behind = (difference(field, axes[1:], points + s) for s in (shift, -shift))
        return (ahead - behind) / (2 * step[axes[0]])

    values = dict(zip(problem.domain.coordinates, points.T, strict=True))
    found = derivatives.call_with_answers(
        problem.terms[term].residual,
        problem.fields,
        values,
        lambda request, _: difference(request.field, request.axes, points),
    )
    return np.array(found), difference("u", (0,), points)


@pytest.mark.parametrize(
    "name",
    ["advection", "kuramoto_sivashinsky", "inviscid_burgers", "gray_scott", "ginzburg_landau"],
)
def test_the_reference_meets_the_terms_of_its_problem(name):
    problem = pinn.builtin_problem(name)
    points = inner_points(problem)
    step = [1e-5, *[5e-4] * (points.shape[1] - 1)]
    equation, start = problem.terms
    left, rate = residuals(problem, equation, points, step)
    assert np.median(abs(left)) < 1e-2 * np.median(abs(rate))
    points[:, 0] = 0
    assert abs(residuals(problem, start, points, [1e-7, *step[1:]])[0]).max() < 1e-3


@pytest.mark.parametrize(
    ("name", "solve", "finer", "error"),
    [
        ("kuramoto_sivashinsky", kuramoto_sivashinsky.solve, (512, 5600), 1e-8),
        ("ginzburg_landau", ginzburg_landau.solve, (192, 3), 1e-5),
        pytest.param("gray_scott", gray_scott.solve, (128, 8), 1e-4, marks=pytest.mark.slow),
    ],
)
def test_the_spectral_references_have_converged(name, solve, finer, error):
    points = inner_points(pinn.builtin_problem(name), 5000).T
    assert relative_l2(solve()(*points), solve(*finer)(*points)) < error


def test_the_shock_conserves_mass():
    x = np.linspace(-1, 1, 10_001)
    mass = trapezoid(inviscid_burgers.solution(np.array([[0.2], [0.7], [1.5]]), x), x)
    np.testing.assert_allclose(mass, np.sqrt(np.pi / 10), rtol=5e-4)


@pytest.mark.slow
def test_the_cavity_at_5000_has_converged_to_the_published_vortex():
    x, y = np.meshgrid(*[np.linspace(0, 1, 101)[1:-1]] * 2)
    assert relative_l2(cavity(x, y, 5000), extrapolated(x, y, 5000, cells=256)) < 2e-3
    # The accepted value of the least stream function is -0.1222, at x = 0.515.
    heights = np.linspace(0, 1, 2001)
    assert np.cumsum(cavity(0.515, heights, 5000)[0]).min() / 2000 == pytest.approx(-0.1222, 3e-3)
