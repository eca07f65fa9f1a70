"""Every feature on global modes and on cells, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.polynomial import Chebyshev

from acr_optax import pinn
from acr_optax.pinn import Box, Data, Integral, Problem, Term
from acr_optax.pinn._methods.likelihood import smoothing
from tests.benchmarks.solve import true_error
from tests.benchmarks.textbook import Case
from tests.pinn.helpers import LINE, SPAN, STRIP, solve_by

ROD = Term(lambda u, x: u.d("x", "x")(x) - u(x), LINE)
LEFT = Term(lambda u, x: u(x) - 1, LINE.at(x=0))
RIGHT = Term(lambda u, x: u(x) - np.e, LINE.at(x=1))
X = np.linspace(0, 1, 12)


def on_a_line(terms, **keywords):
    return Problem(LINE, terms, reference=lambda x: np.exp(x), **keywords)


def transform():
    return on_a_line({"rod": ROD, "right": RIGHT}, transforms={"u": lambda raw, x: 1 + x * raw})


def read_at_another_point():
    law = Term(lambda u, x: u.d("x")(x) - u(x / 2) ** 2, LINE)
    return on_a_line({"law": law, "left": Term(lambda u: u(0.0) - 1, LINE.at(x=0))}, guess={"u": 1})


def flux_under_grad():
    def law(u, x):
        return jax.grad(lambda s: (1 + s) * u.d("x")(s))(x) - (2 + x) * jnp.exp(x)

    return on_a_line({"law": Term(law, LINE), "left": LEFT, "right": RIGHT})


def point_that_moves():
    gauge = Term(lambda u, s: u(s) - 2, LINE.at(x=0))
    return on_a_line(
        {"rod": ROD, "left": LEFT, "right": RIGHT, "gauge": gauge}, unknowns={"s": 0.5}
    )


def delay():
    law = Term(lambda u, t: u.d("t")(t) + jnp.where(t < 1, 1, u(jnp.maximum(t - 1, 0))), SPAN)
    terms = {"law": law, "start": Term(lambda u, t: u(t) - 1, SPAN.at(t=0))}
    return Problem(SPAN, terms, reference=lambda t: 1 - t + np.maximum(t - 1, 0) ** 2 / 2)


def integral():
    total = Integral(lambda u, x: u(x) ** 2, LINE, equals=np.expm1(2) / 2)
    return on_a_line({"rod": ROD, "left": LEFT, "total": total}, guess={"u": lambda x: 1 + x})


def field_of_fewer_coordinates_and_integral_at_each_time():
    terms = {
        "law": Term(lambda u, k, t, x: u.d("x")(t, x) - k(t), STRIP),
        "left": Term(lambda u, t, x: u(t, x), STRIP.at(x=0)),
        "total": Integral(lambda u, t, x: u(t, x), LINE, equals=lambda t: 1 / (3 - 2 * t)),
    }

    def truth(t, x):
        return {"u": x / (1.5 - t), "k": 1 / (1.5 - t)}

    return Problem(STRIP, terms, fields={"u": ("t", "x"), "k": "t"}, reference=truth)


def pieces():
    left, right = Box(x=(0, 0.5)), Box(x=(0.5, 1))

    def joint(u, x):
        a, b = u.within("left"), u.within("right")
        return a(x) - b(x), a.d("x")(x) - 3 * b.d("x")(x)

    terms = {
        "law": Term(lambda u, x: u.d("x", "x")(x), LINE),
        "joint": Term(joint, left.boundary & right.boundary),
        "ends": Term(lambda u, x: u(x) - 2 * x, LINE.boundary),
    }
    halves = {"left": left, "right": right}
    return Problem(LINE, terms, pieces=halves, reference=lambda x: np.minimum(3 * x, 1 + x))


@pytest.mark.parametrize(
    "make",
    [
        transform,
        read_at_another_point,
        flux_under_grad,
        point_that_moves,
        delay,
        integral,
        field_of_fewer_coordinates_and_integral_at_each_time,
        pieces,
    ],
)
@pytest.mark.parametrize("method", ["modes", "cells"])
def test_a_feature_works_with_both_methods(make, method):
    run = solve_by(method, problem := make(), tolerance=1e-5)
    assert run.success
    unknowns = dict.fromkeys(problem.unknowns, np.log(2))
    assert true_error(Case(make, "smooth", False, unknowns), problem, run) < 1e-5


@pytest.mark.parametrize("method", ["modes", "cells"])
def test_a_fit_has_the_error_bars_of_a_linear_regression_with_both_methods(method):
    """The missing condition is fitted too."""
    readings = 2 * np.cosh(X) + np.sinh(X) + 0.1 * np.sin(40 * X)
    left = Term(lambda u, x, level: u(x) - level, LINE.at(x=0))
    terms = {"rod": ROD, "left": left, "log": Data(x=X, u=readings, noise=0.1)}
    run = solve_by(method, Problem(LINE, terms, unknowns={"level": 1}))
    shapes = np.column_stack([np.cosh(X), np.sinh(X)])
    covariance = 0.1**2 * np.linalg.inv(shapes.T @ shapes)
    assert run.success
    assert run.unknowns["level"] == pytest.approx(np.linalg.lstsq(shapes, readings)[0][0], rel=1e-6)
    assert run.standard_errors["level"] == pytest.approx(covariance[0, 0] ** 0.5, rel=1e-5)
    band = np.sqrt(np.sum(shapes @ covariance * shapes, axis=1))
    np.testing.assert_allclose(run.uncertainty(x=X)["u"], band, rtol=1e-5)


@pytest.mark.parametrize("has_condition", [False, True], ids=["free", "zero at one end"])
@pytest.mark.parametrize("method", ["modes", "cells"])
def test_an_unknown_field_has_the_band_of_a_gaussian_posterior_with_both_methods(
    method, has_condition, monkeypatch
):
    prior = smoothing.Smoothing(amplitudes=np.array([0, 5]), decay=0.5)
    monkeypatch.setattr(smoothing, "candidates", lambda *_: [(0, prior)])
    readings = np.sin(np.pi * X) + 0.01 * np.sin(40 * X)
    terms = {
        "law": Term(lambda u, f, x: u.d("x", "x")(x) + f(x), LINE),
        "ends": Term(lambda u, x: u(x), LINE.boundary),
        "log": Data(x=X, u=readings, noise=0.01),
    }
    if has_condition:
        terms["none"] = Term(lambda f, x: f(x), LINE.at(x=0))
    run = solve_by(method, Problem(LINE, terms, fields=("u", "f")), tolerance=1e-5)

    degrees = np.arange(21)
    sources = [Chebyshev.basis(degree, (0, 1)) for degree in degrees]
    twice = [source.integ(2, lbnd=0) for source in sources]
    shapes = {
        "f": np.transpose([source(X) for source in sources]),
        "u": np.transpose([X * integral(1) - integral(X) for integral in twice]),
    }
    rows = [shapes["u"] / 0.01, np.diag((degrees > 0) / (5 * 0.5**degrees))]
    factor = np.linalg.pinv(np.vstack([*rows, 1e8 * has_condition * shapes["f"][0]]))
    assert run.success
    for name, shape in shapes.items():
        mean = shape @ factor[:, : len(X)] @ readings / 0.01
        band = np.linalg.norm(shape @ factor, axis=1)
        np.testing.assert_allclose(run.predict(x=X)[name], mean, atol=1e-3 * band.max())
        np.testing.assert_allclose(run.uncertainty(x=X)[name], band, atol=1e-3 * band.max())


def test_they_combine_in_a_layer_that_needs_cells_and_a_folder_keeps_them(tmp_path):
    x = np.linspace(0, 3e-5, 20)
    shape = np.exp(-1e5 * x)
    readings = 2 * shape + 0.02 * np.sin(1e7 * x)
    terms = {
        "law": Term(lambda u, x: 1e-10 * u.d("x", "x")(x) - u(x), LINE),
        "wall": Term(lambda u, level: u(0.0) - level, LINE.at(x=0)),
        "readings": Data(x=x, u=readings, noise=0.02),
    }
    transforms = {"u": lambda raw, x: (1 - x) * raw}
    problem = Problem(LINE, terms, unknowns={"level": 1}, transforms=transforms)
    assert solve_by("cells", problem, out=tmp_path).success
    run = pinn.load(tmp_path)
    assert run.unknowns["level"] == pytest.approx(shape @ readings / (shape @ shape), rel=1e-6)
    error = 0.02 / np.linalg.norm(shape)
    np.testing.assert_allclose(run.uncertainty(x=x)["u"], error * shape, rtol=1e-4)
