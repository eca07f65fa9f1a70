"""A folder knows its problem, however small the region in which that changes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acr_optax import pinn
from acr_optax.pinn._catalog import BUILT_IN
from tests.pinn.helpers import LINE, acr_pinn, files_of, fit, solve, train

X = np.linspace(0, 1, 1000)
MATERIAL = {"conductivity": 2.0}

pytestmark = pytest.mark.usefixtures("no_pictures")


def rod(source=1.0, joint=0.9, melts=1e9, bump=0.0, tip=0.95, table=0.0, wave=jnp.sin):
    profile = X + table * (X[700] == X)

    def equation(u, x):
        conductivity = jnp.where(x < joint, MATERIAL["conductivity"], 1.0)
        heating = source * jnp.exp(-(((x - 0.8) / 1e-7) ** 2)) + jnp.interp(x, X, profile)
        return conductivity * u.d("x")(x) + heating + jnp.where(u(x) > melts, 1.0, wave(x))

    terms = {"rod": pinn.Term(equation, LINE), "log": pinn.Data(x=X, u=X + bump * (X[700] == X))}
    return pinn.Problem(LINE, terms, transforms={"u": lambda raw, x: raw * jnp.minimum(x, tip)})


def model(ceiling=50.0):
    return pinn.MLP(8, 1, lambda z: jnp.tanh(jnp.minimum(z, ceiling)))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    out = tmp_path_factory.mktemp("rod")
    train(rod(), model(), out=out)
    return out


def assert_refused(out, problem, network, message):
    before = files_of(out)
    with pytest.raises(ValueError, match=message):
        train(problem, network, out=out)
    with pytest.raises(ValueError, match=message):
        pinn.load(out, problem=problem, model=network)
    assert files_of(out) == before


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"source": 1.001}, "term 'rod'"),
        ({"joint": 0.90001}, "term 'rod'"),
        ({"melts": 2e9}, "term 'rod'"),
        ({"table": 1e-3}, "term 'rod'"),
        ({"wave": jnp.cos}, "term 'rod'"),
        ({"bump": 1e-3}, "term 'log'"),
        ({"tip": 0.96}, "the transform of u"),
    ],
)
def test_a_small_change_is_refused_by_name(saved, change, name):
    assert_refused(saved, rod(**change), model(), f"{name} changed")


def test_a_changed_global_is_refused(saved, monkeypatch):
    problem = rod()
    monkeypatch.setitem(MATERIAL, "conductivity", 2.5)
    assert_refused(saved, problem, model(), "term 'rod' changed")


def test_a_change_inside_a_callback_is_refused(tmp_path):
    def through(function):
        return fit(lambda x: jax.pure_callback(function, x, x, vmap_method="expand_dims"))

    train(through(np.sin), out=tmp_path)
    assert train(through(np.sin), out=tmp_path, steps=30).summary["steps"] == 30
    with pytest.raises(ValueError, match="term 'fit' changed"):
        train(through(np.cos), out=tmp_path, steps=40)


@pytest.mark.parametrize(
    ("change", "name"), [({"rate": 2 + 1e-9}, "decay"), ({"delay": 1e-9}, "log")]
)
def test_an_answer_in_float64_knows_its_constants_to_more_digits(change, name, tmp_path):
    def problem(rate=2.0, delay=0.0):
        x = X[1::100]
        terms = {
            "decay": pinn.Term(lambda u, x: u.d("x")(x) + rate * u(x), LINE),
            "log": pinn.Data(x=x + delay, u=np.exp(-2 * x)),
        }
        return pinn.Problem(LINE, terms)

    steps = solve(problem(), out=tmp_path).summary["steps"]
    assert solve(problem(), out=tmp_path).summary["steps"] == steps
    with pytest.raises(ValueError, match=f"term '{name}' changed"):
        solve(problem(**change), out=tmp_path)
    with pytest.raises(ValueError, match=f"term '{name}' changed"):
        pinn.load(tmp_path, problem=problem(**change))


def fitted(gain=1.0, **keywords):
    x = X[::100]
    readings = -2 * np.exp(-2 * x) + 0.01 * np.sin(40 * x)
    terms = {
        "decay": pinn.Term(lambda u, x, k: u.d("x")(x) + k * u(x), LINE),
        "start": pinn.Term(lambda u, x: u(x) - 1, LINE.at(x=0)),
        "log": pinn.Data(x=x, q=readings, measures={"q": lambda u, x: gain * u.d("x")(x)}),
    }
    return pinn.Problem(LINE, terms, unknowns={"k": 1}, **keywords)


def test_a_fit_with_new_bounds_or_another_measure_is_refused(tmp_path):
    steps = solve(fitted(), out=tmp_path).summary["steps"]
    assert solve(fitted(), out=tmp_path).summary["steps"] == steps
    with pytest.raises(ValueError, match="bounds changed"):
        solve(fitted(bounds={"k": (0, 1.5)}), out=tmp_path)
    with pytest.raises(ValueError, match="the measure 'q' of term 'log' changed"):
        solve(fitted(gain=1.1), out=tmp_path)


def test_a_changed_activation_is_refused(saved):
    assert_refused(saved, rod(), model(60.0), "its activation, changed")


def test_the_same_problem_in_other_words_resumes_in_a_new_process(saved, tmp_path):
    out, source = shutil.copytree(saved, tmp_path / "run"), Path(__file__).read_text()
    for old, new in {"heating": "q", "equation": "balance", "profile": "p"}.items():
        source = "\n" + source.replace(old, new)
    source += "train(rod(), model(), out=sys.argv[1], steps=30, callback=lambda row: sys.exit(7))"
    script = subprocess.run([sys.executable, "-c", source, out], cwd=Path(__file__).parents[3])
    assert script.returncode == 7
    assert list(pinn.load(out).metrics["step"]) == [20, 30]


def test_under_another_jax_the_values_decide(saved, tmp_path):
    out = shutil.copytree(saved, tmp_path / "run")
    manifest = json.loads((out / "run.json").read_bytes())
    for entry in manifest["identity"].values():
        if isinstance(entry, dict) and entry.get("tracer"):
            entry |= {"tracer": "another", "program": "another", "constants": []}
    (out / "run.json").write_text(json.dumps(manifest))
    pinn.load(out, problem=rod(), model=model())
    assert_refused(out, rod(joint=0.91), model(), "term 'rod' changed")


def test_a_built_in_problem_whose_transform_has_changed_is_refused(tmp_path, monkeypatch):
    keys = ["steps=2", "model.width=4", "model.depth=1", "batch_size=8", "optimizer.name=adam"]
    command = ["train", "burgers", "--out", tmp_path, *(f"--set={key}" for key in keys)]
    assert acr_pinn(*command).exit_code == 0
    changed = pinn.builtin_problem("burgers")
    changed.transforms["u"] = lambda raw, t: t * raw
    monkeypatch.setitem(BUILT_IN, "burgers", lambda: changed)
    assert "the transform of u changed" in acr_pinn(*command).stderr
    with pytest.raises(ValueError, match="the transform of u changed"):
        pinn.load(tmp_path)
