"""The `Integral` term, against closed forms."""

import jax.numpy as jnp
import numpy as np
import pytest

from acr_optax import pinn
from tests.pinn.helpers import LINE, STRIP, annealed, solve, train

X = np.linspace(0, 1, 11)


def sloped(integral):
    slope = pinn.Term(lambda u, x: u.d("x")(x) - jnp.cos(x), LINE)
    return pinn.Problem(LINE, {"slope": slope, "total": integral})


def test_a_total_fixes_the_constant_in_training():
    problem = sloped(pinn.Integral(lambda u, x: u(x), LINE, equals=2 - np.cos(1)))
    run = train(problem, optimizer=annealed(1000), steps=1000)
    np.testing.assert_allclose(run.predict(x=X)["u"], 1 + np.sin(X), atol=1e-2)


def test_an_integral_over_space_holds_at_every_time():
    terms = {
        "slope": pinn.Term(lambda u, t, x: u.d("x")(t, x) - t, STRIP),
        "mean": pinn.Integral(lambda u, t, x: u(t, x), LINE, equals=lambda t: jnp.sin(t)),
    }
    run = solve(pinn.Problem(STRIP, terms))
    assert run.success
    expected = np.sin(X[::-1]) + X[::-1] * (X - 0.5)
    np.testing.assert_allclose(run.predict(t=X[::-1], x=X)["u"], expected, atol=1e-7)


def test_a_rule_that_is_too_coarse_is_no_success():
    problem = sloped(pinn.Integral(lambda u, x: u(x) * jnp.exp(5 * x), LINE, equals=1, points=2))
    with pytest.warns(pinn.AccuracyWarning, match="integral in term 'total'"):
        run = solve(problem)
    assert not run.success


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: pinn.Integral(LINE, jnp.sin), "a function and then a domain"),
        (lambda: pinn.Integral(jnp.sin, LINE, equals="1"), "equals must be a finite number"),
        (lambda: pinn.Integral(jnp.sin, LINE, points=10**6), "points must be from 1 to 100,000"),
        (lambda: sloped(pinn.Integral(jnp.sin, STRIP)), "its set has the coordinates"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()
