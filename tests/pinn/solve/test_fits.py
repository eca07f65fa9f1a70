"""`solve` with noisy readings, against SciPy and closed forms."""

import csv
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy

from acr_optax import pinn
from tests.benchmarks import fit_cases as cases
from tests.pinn.helpers import LINE, acr_pinn, shows_data, solve, stop_at

ROD = cases.rod()
X, NOISE = ROD.places["x"], np.random.default_rng(0).normal(size=36)
CLEAN = ROD.exact() + ROD.noise * NOISE
BAD = (abs(X - 0.3) < 0.05) | (X > 0.9)


def assert_as_scipy(run, case, readings, kept=slice(None)):
    values, errors = case.by_scipy(readings, kept)
    assert run.success
    assert np.all(abs(np.array(list(run.unknowns.values())) - values) < 1e-3 * errors)
    np.testing.assert_allclose(list(run.standard_errors.values()), errors, rtol=1e-3)


@pytest.mark.parametrize(
    ("make", "guess"),
    [(cases.reactions, [100, 0.01]), (cases.pendulum, [100, 0.01, 0.01]), (cases.fin, [100, 0.01])],
)
def test_a_fit_from_far_guesses_is_that_of_scipy(make, guess):
    case = make()
    readings = case.draw(np.random.default_rng(0))
    assert_as_scipy(solve(case.problem(readings, guess)), case, readings)


def ringing(t, readings, **options):
    def law(u, t, c, k):
        return u.d("t", "t")(t) + c * u.d("t")(t) + k * u(t)

    time = pinn.Box(t=(0, 10))
    terms = {"law": pinn.Term(law, time), "log": pinn.Data(t=t, u=readings, **options)}
    return pinn.Problem(time, terms, unknowns={"c": 0.1, "k": 10})


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 7))]
)
def test_sparse_readings_of_a_ringing_give_its_frequency(seed):
    t = np.sort(np.random.default_rng(seed + 1).uniform(0, 10, 40))
    readings = np.exp(-0.1 * t) * np.cos(7 * t) + np.random.default_rng(seed).normal(0, 0.2, 40)

    def closed_form(t, k, c, size, phase):
        return size * np.exp(-c * t / 2) * np.cos(np.sqrt(k - c**2 / 4) * t + phase)

    values, covariance = scipy.optimize.curve_fit(closed_form, t, readings, [49.01, 0.2, 1, 0])
    run = solve(ringing(t, readings))
    assert run.success
    assert run.unknowns["k"] == pytest.approx(values[0], rel=1e-5)
    assert run.standard_errors["k"] == pytest.approx(covariance[0, 0] ** 0.5, rel=1e-2)


def test_a_fit_that_explains_little_is_a_success_only_if_the_noise_is_stated():
    readings = ROD.exact() + NOISE
    with pytest.warns(pinn.AccuracyWarning, match="misses the measurements .* say so with noise="):
        assert not solve(ROD.problem(readings)).success
    run = solve(ROD.problem(readings, noise=1))
    assert run.success
    assert run.unknowns["load"] == pytest.approx(ROD.by_scipy(readings)[0][0], rel=1e-5)


def test_a_missing_start_is_fitted_too_and_has_a_band_and_correlations():
    def model(t, start, tau, air):
        return air + (start - air) * np.exp(-t / tau)

    time, t = pinn.Box(t=(0, 1)), X
    noise = 0.2 + t
    readings = model(t, 360, 0.3, 293) + noise * NOISE
    terms = {
        "law": pinn.Term(lambda u, t, tau, air: u.d("t")(t) + (u(t) - air) / tau, time),
        "log": pinn.Data(t=t, u=readings, noise=noise),
    }
    run = solve(pinn.Problem(time, terms, unknowns={"tau": 30, "air": 3}))
    best, covariance = scipy.optimize.curve_fit(model, t, readings, [360, 0.3, 293], noise, True)
    errors = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose([run.predict(t=0)["u"], *run.unknowns.values()], best, rtol=1e-6)
    found = [run.uncertainty(t=0)["u"], *run.standard_errors.values()]
    np.testing.assert_allclose(found, errors, rtol=1e-4)
    assert run.correlations["tau", "air"] == pytest.approx(
        covariance[1, 2] / errors[1:].prod(), abs=1e-4
    )


def test_unknowns_that_only_count_as_a_ratio_are_named_and_get_no_number():
    law = pinn.Term(lambda u, x, E, q: E * u.d("x", "x")(x) + 3 * q * x, LINE)
    end = pinn.Term(lambda u, x, shift: u(x) - shift, LINE.at(x=0))
    terms = ROD.terms | {"equation": law, "fixed end": end, "log": pinn.Data(x=X, u=CLEAN)}
    with pytest.warns(pinn.AccuracyWarning, match="E and q can change"):
        run = solve(pinn.Problem(LINE, terms, unknowns={"E": 1, "q": 2, "shift": 1}))
    assert np.isnan([run.unknowns["E"], run.standard_errors["q"], run.correlations["E", "q"]]).all()
    line = scipy.stats.linregress(ROD.exact(), CLEAN)
    assert run.unknowns["shift"] == pytest.approx(line.intercept, abs=1e-6)
    assert run.standard_errors["shift"] == pytest.approx(line.intercept_stderr, rel=1e-4)


def test_an_unknown_field_is_smoothed_and_its_band_holds_the_truth():
    terms = {
        "law": pinn.Term(lambda u, f, x: u.d("x", "x")(x) + f(x), LINE),
        "ends": pinn.Term(lambda u, x: u(x), LINE.boundary),
        "log": pinn.Data(x=X, u=np.sin(np.pi * X) + 0.01 * NOISE),
    }
    run, x = solve(pinn.Problem(LINE, terms, fields=("u", "f"))), X[6:-6]
    assert run.success
    assert "leave f open" in run.message
    misses, band = run.predict(x=x)["f"] - np.pi**2 * np.sin(np.pi * x), run.uncertainty(x=x)["f"]
    assert np.all(abs(misses) < 3 * band)
    assert band.max() < 1.5


def test_an_unknown_source_does_not_bend_to_hide_a_layer_and_resumes_on_cells(tmp_path):
    x = 0.98 * X
    terms = {
        "law": pinn.Term(lambda u, f, x: u.d("x")(x) - 1e-4 * u.d("x", "x")(x) - f(x), LINE),
        "ends": pinn.Term(lambda u, x: u(x), LINE.boundary),
        "log": pinn.Data(x=x, u=np.sin(2 * x) + 0.01 * NOISE, noise=0.01),
    }
    problem = pinn.Problem(LINE, terms, fields=("u", "f"))
    with pytest.raises(KeyboardInterrupt):
        solve(problem, tolerance=1e-3, out=tmp_path, callback=stop_at(6))
    assert solve(problem, tolerance=1e-3, out=tmp_path).success
    run = pinn.load(tmp_path)
    band = run.uncertainty(x=X)["f"]
    assert np.all(abs(run.predict(x=X)["f"] - 2 * np.cos(2 * X)) < 3 * band)
    assert band.max() < 1


@pytest.mark.slow
def test_an_unknown_flux_into_an_l_shaped_plate_has_a_band_that_holds_the_truth():
    def truth(x, y):
        return (x * x + y * y) ** (1 / 3) * jnp.cos(2 / 3 * jnp.arctan2(x + y, y - x))

    plate = pinn.Box(x=(-1, 1), y=(-1, 1)) - pinn.Box(x=(0, 1), y=(-1, 0))
    top = plate.boundary.at(y=1)
    x, y = np.tile(np.linspace(-0.9, 0.9, 12), 3), np.repeat([0.5, 0.7, 0.9], 12)
    terms = {
        "law": pinn.Term(lambda u: pinn.laplacian(u), plate),
        "top": pinn.Term(lambda u, q, x, y: u.d("y")(x, y) - q(x), top),
        "rest": pinn.Term(lambda u, x, y: u(x, y) - truth(x, y), plate.boundary - top),
        "log": pinn.Data(x=x, y=y, u=truth(x, y) + 1e-3 * NOISE),
    }
    run = solve(pinn.Problem(plate, terms, fields={"u": ("x", "y"), "q": "x"}), tolerance=3e-3)
    flux = jax.vmap(jax.grad(truth, 1))(x, np.ones_like(x))
    band = run.uncertainty(x=x, y=1)["q"]
    assert run.success
    assert np.all(abs(run.predict(x=x, y=1)["q"] - flux) < 3 * band)
    assert band.max() < 0.05


def test_an_unknown_field_with_a_step_is_no_success():
    terms = {
        "law": pinn.Term(lambda u, f, x: u.d("x", "x")(x) + f(x), LINE),
        "ends": pinn.Term(lambda u, x: u(x), LINE.boundary),
        "log": pinn.Data(x=X, u=1.8 * X - 5 * np.maximum(X - 0.4, 0) ** 2 + 1e-3 * NOISE),
    }
    with pytest.warns(pinn.AccuracyWarning, match="suggest a step or a spike in f"):
        assert not solve(pinn.Problem(LINE, terms, fields=("u", "f")), tolerance=0.1).success


def test_noisy_readings_of_the_start_do_not_bend_the_equation():
    time, readings = pinn.Box(t=(0, 1)), 2 + 0.1 * NOISE
    terms = {
        "law": pinn.Term(lambda u, t: u.d("t")(t) + u(t), time),
        "start": pinn.Data(t=0, u=readings),
    }
    run = solve(pinn.Problem(time, terms))
    assert run.success
    assert "no error bars" in run.message
    np.testing.assert_allclose(run.predict(t=X)["u"], readings.mean() * np.exp(-X), rtol=1e-6)


def test_a_noise_that_is_stated_too_low_is_reported_and_widens_the_error_bars():
    with pytest.warns(pinn.AccuracyWarning, match="times as far from the fit as their stated"):
        run = solve(ROD.problem(CLEAN, noise=0.01))
    assert_as_scipy(run, ROD, CLEAN)


def test_clean_readings_with_gaps_all_stay():
    run = solve(ROD.problem(np.where(BAD, np.nan, CLEAN), gaps=True), robust=True)
    assert run.summary["set_aside"] == {"sensors": {"u": []}}
    assert_as_scipy(run, ROD, CLEAN, ~BAD)


def test_two_faults_are_named_or_set_aside_and_the_folder_shows_them(tmp_path):
    readings = CLEAN + 0.5 * BAD
    readings[20] = -9999
    kept = ~BAD & (readings > -1)
    with pytest.warns(pinn.AccuracyWarning, match="contradict 4 readings .* robust=True"):
        assert_as_scipy(solve(ROD.problem(CLEAN + 0.5 * BAD)), ROD, CLEAN + 0.5 * BAD)
    run = solve(ROD.problem(readings), robust=True, out=tmp_path)
    assert_as_scipy(run, ROD, readings, kept)
    assert run.summary["set_aside"]["sensors"]["u"] == np.flatnonzero(~kept).tolist()

    with (tmp_path / "weights.csv").open(encoding="utf-8") as file:
        names = [row["name"] for row in csv.DictReader(file) if row["turned_down"] == "True"]
    assert len(names) == 3
    assert all(name in run.message for name in names)
    assert shows_data(tmp_path / "readings.png")
    for again in pinn.load(tmp_path), solve(ROD.problem(readings), robust=True, out=tmp_path):
        assert (again.message, again.standard_errors) == (run.message, run.standard_errors)
        np.testing.assert_allclose(
            again.uncertainty(x=X)["u"], ROD.exact() * run.standard_errors["load"], rtol=1e-6
        )


def test_a_wrong_equation_is_not_blamed_on_the_sensors():
    wrong = dataclasses.replace(ROD, terms=cases.rod(shape=lambda x: 1 - x).terms)
    with pytest.warns(pinn.AccuracyWarning, match="'equation'.* seems wrong"):
        run = solve(wrong.problem(CLEAN), robust=True)
    assert not run.summary["set_aside"]["sensors"]["u"]


def test_a_stuck_sensor_is_named_and_set_aside():
    case = cases.reactions()
    readings = case.draw(np.random.default_rng(0))
    is_stuck = np.arange(25) > 20
    readings[is_stuck] = readings[20]
    named = rf"4 readings of B at t = 8.8 to 10 \(stuck at {readings[20]:.4g}\)"
    with pytest.warns(pinn.AccuracyWarning, match=named):
        solve(case.problem(readings))
    assert_as_scipy(solve(case.problem(readings), robust=True), case, readings, ~is_stuck)


@pytest.mark.slow
def test_a_drifting_sensor_goes_as_a_whole():
    case = cases.heat()
    is_bad, readings = case.places["x"] == 0.25, case.draw(np.random.default_rng(0))
    readings += 0.3 * case.places["t"] * is_bad
    run = solve(case.problem(readings), robust=True, tolerance=1e-5)
    assert "10 readings of u at x = 0.25" in run.message
    assert_as_scipy(run, case, readings, ~is_bad)


def test_the_command_prints_error_bars_and_a_band_outlives_the_code_of_a_transform(tmp_path):
    (tmp_path / "rod.py").write_text(f"""
from acr_optax import pinn
from tests.benchmarks.fit_cases import rod

terms = rod().terms | {{"log": pinn.Data(x={X.tolist()}, u={(CLEAN + 0.5 * BAD).tolist()})}}
transforms = {{"u": lambda raw, x: 2 * raw}}
problem = pinn.Problem(rod().domain, terms, unknowns={{"load": 2}}, transforms=transforms)
""")
    printed = acr_pinn("solve", tmp_path / "rod.py", "--robust", "--out", tmp_path / "run").stdout
    (value,), (error,) = ROD.by_scipy(CLEAN, ~BAD)
    assert f"load = {value:.6g} +- {error:.2g}" in printed
    assert pinn.load(tmp_path / "run").uncertainty(x=1)["u"] == pytest.approx(error, rel=1e-4)
