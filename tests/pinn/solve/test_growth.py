"""A solution that grows from a tiny value is found, or is no success."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from acr_optax import pinn
from tests.pinn.helpers import solve, solve_by


def in_time(law, start, end):
    time = pinn.Box(t=(0, end))
    terms = {"law": pinn.Term(law, time), "start": pinn.Term(start, time.at(t=0))}
    return pinn.Problem(time, terms)


@pytest.mark.parametrize("method", ["modes", "cells"])
def test_what_decays_to_1e_13_grows_back(method):
    problem = in_time(
        lambda u, t: u.d("t")(t) - 3 * (t - 40) / 80 * u(t), lambda u, t: u(t) - 1, 80
    )
    run = solve_by(method, problem, tolerance=1e-4)
    assert run.success
    assert run.predict(t=80)["u"] == pytest.approx(1, abs=1e-4)


def test_a_pendulum_falls_from_just_off_its_top():
    tilt = (np.pi + 1e-9) - np.pi
    problem = in_time(
        lambda u, t: u.d("t", "t")(t) + jnp.sin(u(t)),
        lambda u, t: (u(t) - (np.pi + tilt), u.d("t")(t)),
        30,
    )
    run, t = solve(problem, tolerance=1e-3), np.linspace(0, 30, 200)
    fall = solve_ivp(
        lambda t, y: (y[1], np.sin(y[0])), (0, 30), (tilt, 0), "DOP853", t, rtol=1e-12, atol=1e-24
    )
    assert run.success
    np.testing.assert_allclose(run.predict(t=t)["u"] - np.pi, fall.y[0], atol=1e-3)


def test_a_field_in_space_grows_back():
    rod = pinn.Box(t=(0, 80), x=(0, 1))

    def law(u, t, x):
        return u.d("t")(t, x) - 1e-3 * u.d("x", "x")(t, x) - 3 * (t - 40) / 80 * u(t, x)

    terms = {
        "law": pinn.Term(law, rod),
        "start": pinn.Term(lambda u, t, x: u(t, x) - jnp.cos(jnp.pi * x), rod.at(t=0)),
        "ends": pinn.Term(lambda u, t, x: u.d("x")(t, x), rod.boundary),
    }
    run = solve(pinn.Problem(rod, terms), tolerance=1e-3)
    assert run.success
    assert run.predict(t=80, x=0)["u"] == pytest.approx(np.exp(-0.08 * np.pi**2), abs=1e-3)


@pytest.mark.parametrize(("tolerance", "method"), [(0.1, "steps"), (1e-2, "modes")])
def test_a_swing_that_grows_out_of_a_slow_drift_is_not_damped_away(tolerance, method):
    rod = pinn.Box(t=(0, 1), x=(0, 1))

    def swing(u, t):
        spring = (250**2 + 16**2 - np.pi**2) * (u() - t) - u.d("x", "x")()
        return u.d("t", "t")() - 32 * (u.d("t")() - 1) + spring

    terms = {
        "swing": pinn.Term(swing, rod),
        "start": pinn.Term(
            lambda u, x: (u(), u.d("t")() - 1 - 25e-6 * jnp.sin(jnp.pi * x)), rod.at(t=0)
        ),
        "ends": pinn.Term(lambda u, t: u() - t, rod.boundary),
    }
    run = solve_by(method, pinn.Problem(rod, terms), tolerance=tolerance)
    t, x = np.random.default_rng(0).random((2, 4000))
    truth = t + 1e-7 * np.exp(16 * t) * np.sin(250 * t) * np.sin(np.pi * x)
    assert np.sqrt(np.mean((run.predict(t=t, x=x)["u"] - truth) ** 2)) < tolerance * truth.std()
