"""Each reference against its equation, a finer solve, and published data."""

from pathlib import Path

import numpy as np
import pytest
import scipy.io
from scipy.integrate import solve_ivp
from scipy.special import ive

from acr_optax.pinn._catalog.allen_cahn import solution as allen_cahn
from acr_optax.pinn._catalog.allen_cahn import solve_smooth_part
from acr_optax.pinn._catalog.burgers import solution as burgers
from acr_optax.pinn._catalog.kdv import solution as kdv
from acr_optax.pinn._catalog.kdv import solve as solve_kdv
from acr_optax.pinn._catalog.references.stream_function import cavity, extrapolated

PUBLISHED = Path(__file__).parents[4] / "shared" / "data" / "published"
T, X = np.linspace(0, 1, 200)[:, None], np.linspace(-1, 1, 512)


def relative_l2(values, truth):
    return np.linalg.norm(np.subtract(values, truth)) / np.linalg.norm(truth)


def published(name):
    if not (PUBLISHED / name).exists():
        pytest.skip(f"the published solution {name} is not in {PUBLISHED}")
    return scipy.io.loadmat(PUBLISHED / name, squeeze_me=True)


def derivative(function, at, order, step):
    """By the polynomial through nine values."""
    offsets = np.arange(-4, 5)
    weights = np.linalg.inv(np.vander(offsets, increasing=True))[order]
    values = [function(at + offset * step) for offset in offsets]
    return np.tensordot(weights, values, 1) * np.prod(range(1, order + 1)) / step**order


@pytest.mark.parametrize(
    ("solution", "start", "rate"),
    [
        (burgers, -np.sin(np.pi * X), lambda u, d: 0.01 / np.pi * d(2) - u * d(1)),
        (kdv, np.cos(np.pi * X), lambda u, d: -(0.022**2) * d(3) - u * d(1)),
        (allen_cahn, X**2 * np.cos(np.pi * X), lambda u, d: 1e-4 * d(2) + 5 * u - 5 * u**3),
    ],
)
def test_it_starts_right_and_obeys_its_equation(solution, start, rate):
    np.testing.assert_allclose(solution(0, X), start, atol=1e-11, rtol=0)
    t, x = np.random.default_rng(0).uniform([0.02, -1], [0.98, 1], (2000, 2)).T
    step = 2e-3 if solution is kdv else 5e-4
    u_t = derivative(lambda t: solution(t, x), t, 1, 1e-3)
    expected = rate(solution(t, x), lambda n: derivative(lambda x: solution(t, x), x, n, step))
    assert relative_l2(u_t, expected) < 1e-5


@pytest.mark.parametrize("viscosity", [0.05, 1.0])
def test_burgers_matches_the_bessel_series(viscosity):
    # The series cancels catastrophically at the default viscosity, so it cannot judge that.
    n = np.arange(1, 60)[:, None, None]
    t, argument = 3 * T[::10], 1 / (2 * np.pi * viscosity)
    terms = (-1) ** n * ive(n, argument) * np.exp(-viscosity * (n * np.pi) ** 2 * t)
    heat = ive(0, argument) + 2 * np.sum(terms * np.cos(n * np.pi * X), axis=0)
    series = 4 * np.pi * viscosity * np.sum(n * terms * np.sin(n * np.pi * X), axis=0) / heat
    assert relative_l2(burgers(t, X, viscosity), series) < 1e-12


def test_burgers_has_converged():
    # A late time in the same call makes the quadrature four times as fine for all.
    finer = burgers(np.vstack([T[::10], [[20]]]), X)[:-1]
    assert relative_l2(burgers(T[::10], X), finer) < 1e-14


def test_burgers_matches_the_published_solution():
    data = published("burgers_shock.mat")
    assert relative_l2(burgers(data["t"], data["x"][:, None]), data["usol"]) < 1e-11


def test_kdv_has_converged():
    finer = solve_kdv(points=768, steps=15_000)(T, X)
    assert relative_l2(kdv(T, X), finer) < 3e-10


def test_kdv_matches_the_published_solution():
    data = published("KdV.mat")
    ours = solve_kdv(dispersion=0.0025)(data["tt"], data["x"][:, None])
    assert relative_l2(ours, data["uu"]) < 1e-10


def test_allen_cahn_has_converged():
    t = np.vstack([T, [[1e-5], [4e-4]]])  # the kink is sharpest within the first step
    coarse, fine = solve_smooth_part(), solve_smooth_part(6144, 1500)
    change = coarse(t, abs(X)) - fine(t, abs(X))
    assert np.linalg.norm(change) / np.linalg.norm(allen_cahn(t, X)) < 1e-9


def test_allen_cahn_matches_chebyshev_collocation():
    # By symmetry the problem is one on [0, 1] with level ends, where it has no kink to treat.
    degree = 480
    nodes = -np.cos(np.pi * np.arange(degree + 1) / degree)
    series = np.polynomial.chebyshev
    to_series = np.linalg.inv(series.chebvander(nodes, degree))
    first = 2 * series.chebvander(nodes, degree - 1) @ series.chebder(to_series)
    ends, inner = [0, degree], slice(1, degree)
    level = np.eye(degree + 1)[:, inner]
    level[ends] = -np.linalg.solve(first[np.ix_(ends, ends)], first[ends, inner])
    diffusion = 1e-4 * (first @ first @ level)[inner]
    x, t = (nodes[inner] + 1) / 2, np.array([0.005, 0.1, 0.5, 1])
    collocation = solve_ivp(
        lambda _, u: diffusion @ u + 5 * u - 5 * u**3,
        (0, 1),
        x**2 * np.cos(np.pi * x),
        method="Radau",
        t_eval=t,
        jac=lambda _, u: diffusion + np.diag(5 - 15 * u**2),
        rtol=1e-9,
        atol=1e-11,
    )
    assert relative_l2(allen_cahn(t, x[:, None]), collocation.y) < 2e-8


def test_the_cavity_obeys_its_walls_and_the_momentum_equation():
    side = np.linspace(0, 1, 11)
    u, v = cavity(side[:, None], side)
    walls = np.ones_like(u, bool)
    walls[1:-1, 1:-1] = False
    u[1:-1, -1] -= 1
    np.testing.assert_allclose([u[walls], v[walls]], 0, atol=1e-12)

    x, y = np.random.default_rng(0).uniform(0.2, 0.8, (2, 200))

    def partial(field, along, order):
        if along == "x":
            return lambda x, y: derivative(lambda x: field(x, y), x, order, 0.02)
        return lambda x, y: derivative(lambda y: field(x, y), y, order, 0.02)

    def vorticity(x, y):
        u_y = partial(lambda x, y: cavity(x, y)[0], "y", 1)
        v_x = partial(lambda x, y: cavity(x, y)[1], "x", 1)
        return v_x(x, y) - u_y(x, y)

    u, v = cavity(x, y)
    advection = u * partial(vorticity, "x", 1)(x, y) + v * partial(vorticity, "y", 1)(x, y)
    diffusion = (partial(vorticity, "x", 2)(x, y) + partial(vorticity, "y", 2)(x, y)) / 100
    assert relative_l2(advection, diffusion) < 2e-2


def test_the_cavity_has_converged():
    x, y = np.meshgrid(*[np.linspace(0, 1, 101)[1:-1]] * 2)
    assert relative_l2(cavity(x, y), extrapolated(x, y, 100, cells=128)) < 1e-3


def test_the_cavity_matches_the_published_solution():
    data = published("ldc_Re100.mat")
    x, y = np.meshgrid(data["x"], data["y"], indexing="ij")
    ours, theirs = np.array(cavity(x, y)), np.array([data["u"], data["v"]])
    assert relative_l2(ours, theirs) < 6e-3
    # The file's even grid does not resolve the ends of the lid, where the velocity jumps.
    resolved = np.hypot(np.minimum(x, 1 - x), 1 - y) > 0.05
    assert relative_l2(ours[:, resolved], theirs[:, resolved]) < 2e-3


@pytest.mark.parametrize("solution", [burgers, kdv, allen_cahn])
def test_any_points_give_the_values_of_the_grid(solution):
    t, x = np.broadcast_arrays(T[::20], X[::16])
    order = np.random.default_rng(0).permutation(t.size)
    scattered = solution(t.ravel()[order], x.ravel()[order] + 2)
    np.testing.assert_allclose(scattered, solution(t, x).ravel()[order], atol=1e-12)
    assert solution(0.5, 0.25).shape == ()
    assert solution([], []).shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: burgers(-1, 0), "t in .*got -1"),
        (lambda: kdv(1.5, 0), r"t in \[0, 1\], got 1.5"),
        (lambda: allen_cahn(1, np.nan), "finite x"),
        (lambda: cavity(0.5, 2), r"y in \[0, 1\], got 2"),
    ],
)
def test_arguments_out_of_range_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
