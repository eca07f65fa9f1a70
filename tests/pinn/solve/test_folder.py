"""`solve` with a folder, and from the command line."""

import json
import math

import jax.numpy as jnp
import numpy as np
import pytest

from acr_optax import pinn
from acr_optax.pinn._solve import networks
from acr_optax.pinn._solve.driver import Solving
from acr_optax.pinn._solve.methods import Methods
from acr_optax.pinn._solve.recheck import still_holds
from tests.benchmarks.textbook import CASES
from tests.pinn.helpers import (
    SPAN,
    acr_pinn,
    decay,
    files_of,
    fit,
    shows_data,
    solve,
    stop_at,
    train,
)

T = np.linspace(0, 200, 41)
FILE = """
from acr_optax import pinn

rod = pinn.Box(x=(0, 2))
law = pinn.Term(lambda T, x: 45 * T.d("x", "x")(x) + 900, rod)
ends = pinn.Term(lambda T, x: T(x) - 293, rod.boundary)
problem = pinn.Problem(rod, {"law": law, "ends": ends}, fields="T")
loose = pinn.Problem(rod, {"law": law}, fields="T")
"""


def test_an_interrupted_run_opens_as_far_as_it_got_and_resumes_to_the_same_answer(tmp_path):
    make, rows = CASES["oscillator"].make, []
    with pytest.raises(KeyboardInterrupt):
        solve(make(), out=tmp_path, callback=stop_at(6))
    with pytest.warns(UserWarning, match="got only as far as"):
        early, late = pinn.load(tmp_path).predict(t=[1, 200])["u"]
    assert (early, np.isnan(late)) == (pytest.approx(np.cos(1)), True)

    resumed = solve(make(), out=tmp_path, callback=rows.append)
    assert rows[0]["step"] == 7
    assert rows[-1]["error_estimate"] == resumed.error_estimate["u"]
    np.testing.assert_allclose(
        resumed.predict(t=T)["u"], solve(make()).predict(t=T)["u"], atol=1e-13
    )
    loaded = pinn.load(tmp_path, problem=make())
    assert (loaded.success, loaded.message) == (True, resumed.message)
    slopes = loaded.evaluate(lambda u, t: u.d("t")(t), t=T)
    np.testing.assert_allclose(slopes, -np.sin(T), atol=1e-5)
    assert shows_data(tmp_path / "solution.png")


def test_a_transient_that_runs_out_of_time_is_finite_to_its_end_and_resumes(tmp_path, monkeypatch):
    def time_is_up(row):
        if row["step"] == 6:
            monkeypatch.setattr(Solving, "_seconds_left", lambda self: -1)

    make = CASES["oscillator"].make
    monkeypatch.setattr(Methods, "relief", lambda *_: None)  # as if it could not be stepped
    with pytest.warns(pinn.AccuracyWarning, match="later values are rough"):
        run = solve(make(), out=tmp_path, callback=time_is_up)
    assert run.error_estimate == {"u": 1}
    np.testing.assert_allclose(pinn.load(tmp_path).predict(t=T)["u"], np.cos(T), atol=0.1)

    monkeypatch.undo()
    np.testing.assert_allclose(solve(make(), out=tmp_path).predict(t=T)["u"], np.cos(T), atol=1e-5)


def test_more_time_or_a_lower_tolerance_goes_on_and_another_problem_is_refused(tmp_path):
    problem = fit(lambda x: 1 / (1.02 - x))
    with pytest.warns(pinn.AccuracyWarning, match="raise max_seconds"):
        solve(problem, out=tmp_path, max_seconds=1e-3)
    rough, fine = (solve(problem, out=tmp_path, tolerance=t) for t in (1e-3, 1e-9))
    assert fine.error_estimate["u"] < 1e-9 < rough.error_estimate["u"] < 1e-3
    assert solve(problem, out=tmp_path).summary["steps"] == fine.summary["steps"]

    before = files_of(tmp_path)
    with pytest.raises(ValueError, match="term 'fit' changed"):
        solve(fit(lambda x: 1 / (1.03 - x)), out=tmp_path)
    with pytest.raises(ValueError, match="guess changed"):
        solve(fit(lambda x: 1 / (1.02 - x), guess={"u": 1}), out=tmp_path)
    with pytest.raises(ValueError, match="driver changed from 'solve' to 'train'"):
        train(problem, out=tmp_path)
    assert files_of(tmp_path) == before


def test_a_folder_that_knows_seven_digits_has_its_answer_checked(tmp_path):
    start = 1.7e9
    hour = pinn.Box(t=(start, start + 3600))

    def burst(delay):
        peak = start + delay
        terms = {
            "heat": pinn.Term(lambda u, t: u.d("t")(t) - jnp.exp(-(((t - peak) / 400) ** 2)), hour),
            "start": pinn.Term(lambda u, t: u(t), hour.at(t=start)),
        }
        return pinn.Problem(hour, terms)

    steps = solve(burst(1000), out=tmp_path).summary["steps"]
    with pytest.raises(ValueError, match="term 'heat' changed"):
        solve(burst(1600), out=tmp_path)
    manifest = json.loads((tmp_path / "run.json").read_bytes())
    del manifest["digits"]
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"format_version": 3}))

    assert solve(burst(1000), out=tmp_path).summary["steps"] == steps
    exact = 200 * math.sqrt(math.pi) * (math.erf(-300 / 400) + math.erf(4))
    for run in solve(burst(1600), out=tmp_path), pinn.load(tmp_path):
        assert run.success
        assert run.predict(t=start + 1300)["u"] == pytest.approx(exact, rel=1e-5)


def test_a_stored_answer_that_missed_a_pulse_does_not_hold():
    def pulse(u, t):
        return u.d("t")(t) + u(t) - jnp.where((t > 1) & (t < 1 + 1e-9), 1e9, 0)

    run = solve(decay())
    stored = run._solution, run.summary["residuals"]
    assert still_holds(decay(), *stored)
    assert not still_holds(decay(decay=pinn.Term(pulse, SPAN)), *stored)


def test_a_folder_takes_a_whole_number_beyond_32_bits(tmp_path):
    problem = fit(lambda x: 210 * 10**9 * x)
    solve(problem, out=tmp_path)
    assert pinn.load(tmp_path, problem=problem).predict(x=0.5)["u"] == pytest.approx(105e9)


def test_deep_networks_take_many_coordinates_and_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(networks, "_WIDTHS", (6,))
    monkeypatch.setattr(networks, "_DEPTH", 1)
    monkeypatch.setattr(networks, "_STEPS", 500)
    box = pinn.Box(**dict.fromkeys("abcde", (0, 1e-3)))

    def law(p, a, b, c, d, e):
        return p(a, b, c, d, e) - 1e5 - 1e7 * (a + b) * (a + b)

    problem = pinn.Problem(box, {"law": pinn.Term(law, box)}, fields="p", guess={"p": 1e5})
    with pytest.raises(KeyboardInterrupt):
        solve(problem, tolerance=3e-3, out=tmp_path, callback=stop_at(1))
    run = solve(problem, tolerance=3e-3, out=tmp_path)
    assert run.success
    at = dict.fromkeys("abcde", 5e-4)
    assert pinn.load(tmp_path).predict(**at)["p"] == pytest.approx(1e5 + 10, abs=0.2)


def test_the_command_solves_a_file_and_exits_with_3_on_a_miss(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rod.py").write_text(FILE)
    (tmp_path / "x.csv").write_text("x\n1\n")
    solved, missed = acr_pinn("solve", "rod.py:problem"), acr_pinn("solve", "rod.py:loose")
    assert (solved.exit_code, missed.exit_code) == (0, 3)
    assert "estimated error" in solved.stderr
    assert "many solutions" in missed.stdout
    middle = acr_pinn("predict", "runs/rod", "x.csv").stdout.split(",")[-1]
    assert float(middle) == pytest.approx(303)
    assert acr_pinn("solve", "rod.py", "--tolerance", "-1").exit_code == 1
