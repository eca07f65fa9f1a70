import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import acr_optax
from acr_optax import pinn
from tests.pinn.helpers import stop_at

TIME = pinn.Box(t=(0, 2))
ROD = pinn.Box(x=(0, 1))
T = np.linspace(0.1, 2, 30)


def solve(problem, **settings):
    return pinn.solve(problem, progress=False, **settings)


def decay(first, readings, rate=lambda u, k: k * u(), **options):
    terms = {
        "law": pinn.Term(lambda u, k: u.d("t")() + rate(u, k), TIME),
        "start": pinn.Term(lambda u: u() - first, TIME.at(t=0)),
    }
    terms |= {} if readings is None else {"probe": pinn.Data(t=T, u=readings, noise=0.01)}
    return pinn.Problem(TIME, terms, **(options or {"unknowns": {"k": 3.0}}))


def noisy(values, seed=0):
    return np.random.default_rng(seed).normal(values, 0.01)


def test_experiments_share_an_unknown_as_scipy_finds_it_and_resume(tmp_path):
    readings = [noisy(np.exp(-0.7 * T)), noisy(3 * np.exp(-0.7 * T), 1)]
    problems = [decay(1, readings[0]), decay(3, readings[1]), decay(10, None)]
    with pytest.raises(KeyboardInterrupt):
        solve(problems, out=tmp_path, callback=stop_at(1))
    runs = solve(problems, out=tmp_path)

    def both(t, k):
        return np.outer([1, 3], np.exp(-k * T)).ravel()

    (k,), ((variance,),) = optimize.curve_fit(
        both,
        None,
        np.ravel(readings),
        sigma=np.full(60, 0.01),
        absolute_sigma=True,
        p0=[1],
        xtol=1e-13,
    )
    for run in (*runs, pinn.load(tmp_path / "experiment-3")):
        assert run.success
        assert run.unknowns == {"k": pytest.approx(k, rel=1e-6)}
        assert run.standard_errors["k"] == pytest.approx(variance**0.5, rel=1e-4)
    assert run.uncertainty(t=1.0)["u"] == pytest.approx(10 * np.exp(-k) * variance**0.5, rel=1e-3)
    with pytest.raises(ValueError, match="another experiment's term 'probe'"):
        solve([problems[0], decay(3, readings[1] + 0.1), problems[2]], out=tmp_path)


def test_a_law_is_found_and_its_band_widens_where_no_reading_went(tmp_path):
    readings = noisy(1 / (1 / 2 + T))
    problem = decay(2, readings, lambda u, k: k(u()), laws={"k": (0, 3)})
    solve(problem, tolerance=1e-4, out=tmp_path)
    run, u = pinn.load(tmp_path), np.array([0.6, 1, 1.5])
    assert run.unknowns == run.standard_errors == {}
    assert (abs(run.law("k", u) - u**2) < 3 * run.law_uncertainty("k", u)).all()
    assert run.law_uncertainty("k", 1.0) < 0.1
    assert run.law_uncertainty("k", 2.9) > 10 * run.law_uncertainty("k", 1.0)
    with pytest.warns(UserWarning, match="k is a law from 0 to 3"):
        assert np.isnan(run.law("k", 4.0))


def test_a_solution_that_leaves_the_range_of_its_law_says_so():
    problem = decay(
        2, noisy(1 / (1 / 2 + T)), lambda u, k: k(u()), laws={"k": (0.5, 3)}, guess={"k": np.square}
    )
    with pytest.warns(pinn.AccuracyWarning, match="reads the law k outside its range, 0.5 to 3"):
        assert not solve(problem, tolerance=1e-2).success


@pytest.mark.slow
def test_a_law_is_found_in_a_steady_problem():
    """With `k = 1 + u`, Kirchhoff's `u + u^2 / 2` is a straight line."""
    x = np.linspace(0, 1, 40)
    terms = {
        "heat": pinn.Term(lambda u, k: pinn.div(k(u()) * pinn.grad(u)), ROD),
        "cold": pinn.Term(lambda u: u(), ROD.at(x=0)),
        "flux": pinn.Term(lambda u, k: k(u()) * u.d("x")() - 4, ROD.at(x=1)),
        "probes": pinn.Data(x=x, u=noisy(np.sqrt(1 + 8 * x) - 1), noise=0.01),
    }
    run = solve(pinn.Problem(ROD, terms, laws={"k": (-0.1, 2.2)}, guess={"k": 1.0}), tolerance=1e-3)
    assert run.law("k", [0.5, 1.5]) == pytest.approx([1.5, 2.5], rel=0.03)


def test_a_bound_holds_a_constant_and_a_bad_reading_is_set_aside():
    readings = noisy(np.exp(0.005 * T)) + 0.5 * (np.arange(30) == 7)
    run = solve(decay(1, readings, unknowns={"k": 1.0}, bounds={"k": (0, None)}), robust=True)
    assert run.unknowns["k"] == 0
    assert "k ends on a bound" in run.message
    assert run.summary["set_aside"] == {"probe": {"u": [7]}}


def regulator(**options):
    terms = {
        "law": pinn.Term(lambda u, q: u.d("t")() - q(), TIME),
        "start": pinn.Term(lambda u: u() - 1, TIME.at(t=0)),
        "state": pinn.Cost(lambda u: u(), TIME),
        "effort": pinn.Cost(lambda q: q(), TIME),
    }
    return pinn.Problem(TIME, terms, fields=("u", "q"), **options)


@pytest.mark.slow
def test_a_control_is_that_of_riccatis_equation():
    run = solve(regulator())
    assert run.cost == pytest.approx(np.tanh(2) / 2, rel=1e-6)
    assert run.predict(t=T)["q"] == pytest.approx(-np.sinh(2 - T) / np.cosh(2), abs=1e-6)


@pytest.mark.slow
def test_a_bounded_control_keeps_to_its_bound():
    """It is at the bound until the free law `q = -u tanh(2 - t)` asks for less."""
    leaves = optimize.brentq(lambda t: (1 - t / 2) * np.tanh(2 - t) - 0.5, 0, 2)
    u = 1 - leaves / 2
    least = (2 * (1 - u**3) / 3 + leaves / 4 + u**2 * np.tanh(2 - leaves)) / 2
    run = solve(regulator(bounds={"q": (-0.5, None)}), tolerance=1e-2)
    assert run.cost == pytest.approx(least, rel=1e-5)
    assert run.predict(t=T)["q"].min() == pytest.approx(-0.5)


def test_a_steady_source_is_chosen():
    terms = {
        "heat": pinn.Term(lambda u, f: pinn.laplacian(u) + f(), ROD),
        "ends": pinn.Term(lambda u: u(), ROD.boundary),
        "target": pinn.Cost(lambda u, x: u() - jnp.sin(jnp.pi * x), ROD),
        "effort": pinn.Cost(lambda f: f(), ROD, weight=np.pi**-4),
    }
    run = solve(pinn.Problem(ROD, terms, fields=("u", "f")), tolerance=1e-4)
    assert run.cost == pytest.approx(0.25, rel=1e-5)
    assert run.predict(x=0.5)["f"] == pytest.approx(np.pi**2 / 2, rel=1e-4)


def with_cost(cost, **options):
    terms = {**decay(1, None).terms, "aim": pinn.Cost(cost, TIME)}
    return pinn.Problem(TIME, terms, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: regulator(bounds={"q": (1, 0)}), "the bounds of q are crossed"),
        (lambda: regulator(bounds={"u": (0, 1)}), "'u' is neither"),
        (lambda: decay(1, T, unknowns={"k": 3}, bounds={"k": (0, 1)}), "guess of k is outside"),
        (lambda: decay(1, None, unknowns={"k": 3}, bounds={"k": (0, 9)}), "either Data or a Cost"),
        (lambda: with_cost(lambda t: t, unknowns={"k": 1}), "nothing can change the cost 'aim'"),
        (
            lambda: pinn.Problem(
                ROD,
                {"law": pinn.Term(lambda u: u() - 1, ROD), "aim": pinn.Cost(lambda u: u(), ROD)},
            ),
            "nothing can change the cost 'aim': the problem has no unknown",
        ),
        (
            lambda: pinn.Problem(
                TIME,
                {**decay(1, T).terms, "aim": pinn.Cost(lambda u: u(), TIME)},
                unknowns={"k": 1},
            ),
            "either costs or Data",
        ),
        (
            lambda: [decay(1, T, lambda u, k: k(u()), laws={"k": (0, end)}) for end in (1, 2)],
            "the experiments share k, and give it the range",
        ),
    ],
)
def test_a_misuse_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        solve(make())


def test_train_refuses_costs():
    with pytest.raises(ValueError, match="train takes no costs"):
        pinn.train(regulator(), pinn.MLP(), acr_optax.adam(1e-3), steps=1)
