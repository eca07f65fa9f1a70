"""Run folders: saving, resuming, refusing and reopening."""

import json
import shutil

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import acr_optax
from acr_optax import pinn
from tests.pinn.helpers import LINE, TINY, files_of, fit, heat, shows_data, train

X = np.linspace(0, 1, 11)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    train(heat(), out=out, log_every=10)
    return out


def test_a_run_folder_holds_its_record_and_pictures(finished):
    summary = json.loads((finished / "summary.json").read_text())
    assert {"relative_l2", "steps", "seconds", "versions", "device"} <= set(summary)
    assert summary["format_version"] == 4
    header, *rows = (finished / "metrics.csv").read_text().splitlines()
    assert header == "step,loss,loss/heat,loss/start,loss/ends,relative_l2,learning_rate"
    assert len(rows) == 2
    assert "width: 8" in (finished / "config.yaml").read_text()
    for name in ("solution", "reference", "error", "loss"):
        assert shows_data(finished / f"{name}.png")
    assert pinn.load(finished).summary == summary


def test_ctrl_c_then_the_same_call_ends_bit_identical(tmp_path, no_pictures):
    options = {"steps": 240, "log_every": 15, "sampling": "adaptive", "causal": 1.0}
    options |= {"balance": "grad_norm", "balance_every": 20, "optimizer": acr_optax.soap(1e-2)}

    def interrupt(metrics):
        if metrics["step"] == 135:  # between two refreshes of SOAP and two of the points
            raise KeyboardInterrupt

    unbroken = train(heat(), **options)
    with pytest.raises(KeyboardInterrupt):
        train(heat(), out=tmp_path, callback=interrupt, **options)
    assert pinn.load(tmp_path).metrics["step"][-1] == 135
    resumed = train(heat(), out=tmp_path, **options)
    np.testing.assert_equal(resumed.metrics, unbroken.metrics)
    np.testing.assert_equal(resumed.predict(t=X, x=X), unbroken.predict(t=X, x=X))


def test_more_steps_continue(finished, tmp_path, no_pictures):
    out, rows = shutil.copytree(finished, tmp_path / "moved"), []
    run = train(heat(), out=out, steps=30, log_every=10, callback=rows.append)
    assert [row["step"] for row in rows] == [30]
    assert list(run.metrics["step"]) == [10, 20, 30]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": pinn.MLP(width=9, depth=1)}, "model.width changed from 8 to 9"),
        ({"model": pinn.MLP(8, 1, "sin")}, "model.activation changed"),
        ({"problem": heat(nu=0.2)}, "term 'heat' changed"),
        ({"optimizer": optax.sgd(0.1)}, "the optimizer changed"),
        ({"seed": 1}, "seed changed from 0 to 1"),
        ({"steps": 10}, "steps is 10, and 20 have been taken"),
    ],
)
def test_a_change_that_voids_the_state_is_refused_by_name(finished, change, message):
    before = files_of(finished)
    with pytest.raises(ValueError, match=message):
        train(**{"problem": heat(), "out": finished} | change)
    assert files_of(finished) == before


def test_a_folder_of_other_files_and_a_newer_format_are_refused(finished, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(FileExistsError, match="not a run folder"):
        train(heat(), out=tmp_path)
    with pytest.raises(FileNotFoundError, match="holds no run"):
        pinn.load(tmp_path)
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(ValueError, match="upgrade"):
        pinn.load(tmp_path)


def test_a_nan_stops_the_run_names_the_term_and_keeps_the_last_good_checkpoint(tmp_path):
    terms = {
        "fine": pinn.Term(lambda u, x: u(x), LINE),
        # Adam takes `a` down by about 0.01 a step, until its root is no longer real.
        "root $_$": pinn.Term(lambda u, x, a: jnp.sqrt(a) + 1, LINE),
    }
    problem = pinn.Problem(LINE, terms, unknowns={"a": 1})
    with pytest.raises(FloatingPointError, match=r"term 'root \$_\$' became NaN.* at step 9\d "):
        train(problem, out=tmp_path, steps=10**6, log_every=30, checkpoint_every=60)
    run = pinn.load(tmp_path)
    assert run.metrics["step"][-1] == 90
    assert 0 < run.unknowns["a"] < 0.2
    assert run.summary == {}
    train(problem, out=tmp_path, steps=90)  # the name is no formula to the pictures either


def test_a_run_with_the_users_own_code_predicts_without_it(tmp_path, no_pictures):
    model = nn.Sequential([nn.Dense(4), nn.tanh, nn.Dense(1)])
    problem = fit(transforms={"u": lambda raw, x: x * raw})
    run = train(problem, model, out=tmp_path)

    loaded = pinn.load(tmp_path)
    np.testing.assert_allclose(loaded.predict(x=X)["u"], run.predict(x=X)["u"], atol=1e-7)
    with pytest.raises(ValueError, match=r"pinn.load\(out, problem="):
        loaded.evaluate(lambda u, x: u.d("x")(x), x=X)
    with pytest.raises(ValueError, match="transforms are not those"):
        pinn.load(tmp_path, problem=fit(), model=model)
    whole = pinn.load(tmp_path, problem=problem, model=model)
    np.testing.assert_equal(*(r.evaluate(lambda u, x: u.d("x")(x), x=X) for r in (whole, run)))


@pytest.mark.usefixtures("x64")
def test_a_float64_run_keeps_its_digits(tmp_path, no_pictures):
    run = train(fit(), TINY, out=tmp_path)
    assert run.predict(x=X)["u"].dtype == np.float64
    np.testing.assert_equal(pinn.load(tmp_path).predict(x=X), run.predict(x=X))
