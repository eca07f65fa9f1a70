"""Weights out and in, the metrics, and the callback."""

import csv

import chex
import jax
import numpy as np
import optax
import pytest
from flax import nnx

import acr_optax
from acr_optax import pinn
from acr_optax.pinn._methods.optax_states import learning_rate
from tests.pinn.helpers import LINE, STRIP, TINY, acr_pinn, decay, fit, train

pytestmark = pytest.mark.usefixtures("no_pictures")
X = np.linspace(0, 1, 5)
STILL = optax.sgd(0.0)


def by_hand(apply, x=X):
    """The model sees each coordinate mapped to [-1, 1]."""
    return np.array([apply(np.array([2 * each - 1])) for each in x])


def pair():
    term = pinn.Term(lambda u, v, x: (u(x) - 1, 3 * (v(x) + x)), LINE, weight=2)
    return pinn.Problem(LINE, {"pair": term}, fields=("u", "v"))


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    return train(fit(), out=folder), folder


def test_the_params_are_what_the_model_applies(earlier):
    run, folder = earlier
    values = by_hand(lambda x: TINY.apply(run.params, x))
    np.testing.assert_allclose(values[:, 0], run.predict(x=X)["u"], atol=1e-6)
    chex.assert_trees_all_equal(pinn.load(folder).params, run.params)


@pytest.mark.parametrize("form", ["run", "folder", "params", "bare params"])
def test_a_run_of_another_problem_starts_where_an_earlier_one_ended(earlier, form):
    run, folder = earlier
    forms = {"run": run, "folder": folder, "params": run.params}
    init = forms.get(form, run.params["params"])
    later = train(fit(lambda x: x**2), optimizer=STILL, steps=1, init=init)
    np.testing.assert_array_equal(later.predict(x=X)["u"], run.predict(x=X)["u"])


def test_a_start_keeps_the_scales_and_the_unknowns_of_its_run():
    def problem(guess):
        terms = {
            "fit": pinn.Term(lambda u, x: u(x) - 300 - 40 * x, LINE),
            "slope": pinn.Term(lambda u, x, k: u.d("x")(x) - k, LINE),
        }
        return pinn.Problem(LINE, terms, unknowns={"k": guess})

    run = train(problem(10.0), units="auto")
    later = train(problem(-3.0), optimizer=STILL, steps=1, init=run)
    np.testing.assert_allclose(later.predict(x=X)["u"], run.predict(x=X)["u"], rtol=1e-6)
    assert later.unknowns == pytest.approx(run.unknowns)


def test_an_ensemble_of_several_networks_hands_on_every_member():
    term = pinn.Term(lambda u, k, t, x: (u(t, x) - t, k(x) - x), STRIP)
    problem = pinn.Problem(STRIP, {"fit": term}, fields={"u": ("t", "x"), "k": ("x",)})
    run = train(problem, optimizer=STILL, steps=1, seeds=2)
    second = jax.tree.map(lambda leaf: leaf[1], run.params["k"])
    values = by_hand(lambda x: run.model["k"].apply(second, x))
    np.testing.assert_allclose(values[:, 0], run.members(x=X)["k"][1], atol=1e-6)
    again = train(problem, optimizer=STILL, steps=1, seeds=2, seed=7, init=run.params)
    chex.assert_trees_all_equal(again.params, run.params)
    with pytest.raises(ValueError, match="init is an ensemble of 2, so it needs seeds=2"):
        train(problem, init=run)


def test_a_start_that_does_not_fit_is_refused_by_name(earlier, tmp_path):
    run, folder = earlier
    with pytest.raises(ValueError, match=r"bias has the shape \(9,\), and init's has \(8,\)"):
        train(fit(), pinn.MLP(9, 1), init=run)
    with pytest.raises(ValueError, match="init has 4 arrays of weights and the model has 6"):
        train(fit(), pinn.MLP(8, 2), init=run)
    with pytest.raises(ValueError, match=r"init has the fields \['u'\]"):
        train(pair(), init=run)
    with pytest.raises(ValueError, match="not finite"):
        train(fit(), init=jax.tree.map(lambda leaf: leaf * np.nan, run.params))
    with pytest.raises(FileNotFoundError, match="holds no run"):
        train(fit(), init=tmp_path)
    with pytest.raises(ValueError, match="init changed"):
        train(fit(), init=run, out=folder)


def test_an_nnx_run_gives_a_trained_copy_of_the_module(capsys):
    model = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
    before = by_hand(model)
    run = train(fit(), model, progress=True)
    np.testing.assert_allclose(by_hand(run.model)[:, 0], run.predict(x=X)["u"], atol=1e-6)
    np.testing.assert_array_equal(by_hand(model), before)
    assert "run.model" in capsys.readouterr().err
    for init in run.model, run.params:
        again = train(fit(), model, STILL, steps=1, init=init)
        np.testing.assert_array_equal(by_hand(again.model), by_hand(run.model))


def test_blocks_start_from_the_last_one_or_from_their_own_counterpart():
    warm, cold = (
        train(decay(), optimizer=STILL, steps=1, march=2, warm_start=flag).params
        for flag in (True, False)
    )
    chex.assert_trees_all_equal(*warm)
    assert optax.tree.norm(optax.tree.sub(*cold)) > 0.1
    again = train(decay(), optimizer=STILL, steps=1, march=2, seed=1, init=cold)
    chex.assert_trees_all_equal(again.params, cold)


def test_the_metrics_have_each_component_its_weight_and_the_rate(tmp_path):
    rows = []
    optimizer = optax.adam(optax.linear_schedule(1e-2, 0, 20))
    options = {"balance": "grad_norm", "log_every": 10, "callback": rows.append, "out": tmp_path}
    run = train(pair(), optimizer=optimizer, sampling="fixed", **options)
    assert [row["learning_rate"] for row in rows] == pytest.approx([5.5e-3, 5e-4], rel=1e-4)
    u, v = by_hand(lambda x: run.model.apply(run.params, x), np.arange(0.01, 1, 0.02)).T
    truth = np.mean((u - 1) ** 2), 9 * np.mean((v + np.arange(0.01, 1, 0.02)) ** 2)
    last = rows[-1]
    assert (last["loss/pair/0"], last["loss/pair/1"]) == pytest.approx(truth, rel=0.1)
    assert last["loss"] == pytest.approx(2 * (last["loss/pair/0"] + last["loss/pair/1"]))
    assert last["weight/pair/0"] != last["weight/pair/1"]
    with (tmp_path / "metrics.csv").open() as file:
        assert set(csv.DictReader(file).fieldnames) == set(last) - {"seconds"}


@pytest.mark.parametrize(
    ("optimizer", "rate"),
    [
        (optax.adamw(3e-3), 3e-3),
        (optax.sgd(0.0), 0),
        (optax.chain(optax.scale(9), optax.adam(0.5), optax.scale(0.5)), 0.25),
        (optax.sgd(np.ones(2)), None),
        (optax.chain(optax.clip(1), acr_optax.soap(lambda step: step / 100)), 0.75),
        (acr_optax.natural_soap(total_steps=100), 0.2),
        (optax.inject_hyperparams(optax.adam)(0.125), 0.125),
        (optax.contrib.schedule_free_adamw(0.5), 0.5),
        (optax.partition({"a": optax.sgd(1.0), "b": optax.sgd(2.0)}, ("a", "b")), None),
    ],
)
def test_the_learning_rate_is_found_in_any_chain(optimizer, rate):
    state = optimizer.init((np.ones(2, "f"), np.ones(2, "f")))
    found = learning_rate(optax.with_extra_args_support(optimizer), state, 75)
    assert found is None if rate is None else found == pytest.approx(rate)


@pytest.mark.parametrize("march", [1, 2])
def test_a_callback_stops_the_run_in_order_and_it_resumes(tmp_path, march):
    def enough(row):
        raise StopIteration

    options = {"log_every": 10, "march": march}
    run = train(decay(), out=tmp_path, callback=enough, **options)
    assert run.summary["early_stops"] == [
        f"the callback stopped the run after 10 of {20 * march} steps"
    ]
    assert pinn.load(tmp_path).summary["steps"] == 10
    resumed = train(decay(), out=tmp_path, **options)
    chex.assert_trees_all_equal(resumed.params, train(decay(), **options).params)
    assert not resumed.summary["early_stops"]


def test_a_schedule_free_run_gives_its_averaged_weights(tmp_path):
    point = pinn.Problem(LINE, {"end": pinn.Term(lambda u, x: u(x) - 1, LINE.at(x=1))})
    optimizer = optax.contrib.schedule_free_sgd(0.05)
    start = train(point, optimizer=STILL, steps=1).params
    train(point, optimizer=optimizer, steps=3, out=tmp_path)
    run = train(point, optimizer=optimizer, steps=6, out=tmp_path)

    slope = jax.jit(jax.grad(lambda params: (TINY.apply(params, np.ones(1))[0] - 1) ** 2))
    params, state = start, optimizer.init(start)
    for _ in range(6):
        updates, state = optimizer.update(slope(params), state, params)
        params = optax.apply_updates(params, updates)
    averaged = optax.contrib.schedule_free_eval_params(state, params)
    assert optax.tree.norm(optax.tree.sub(averaged, params)) > 1e-3
    chex.assert_trees_all_close(run.params, averaged, atol=1e-5)


def test_a_curriculum_in_a_config_is_a_chain_of_runs(tmp_path):
    (tmp_path / "line.py").write_text(
        "from tests.pinn.helpers import fit\ndef problem(slope): return fit(lambda x: slope * x)\n"
    )
    (tmp_path / "line.yaml").write_text(
        "problem: line.py\nparameters: {slope: 2}\nsteps: 1\nbatch_size: 32\nsampling: uniform\n"
        "model: {width: 8, depth: 1}\noptimizer: {name: adam, learning_rate: 1e-12}\n"
        "curriculum:\n  - {parameters.slope: 1, steps: 9, optimizer.learning_rate: 1}\n"
    )
    out = tmp_path / "run"
    assert acr_pinn("train", tmp_path / "line.yaml", "--out", out).exit_code == 0
    first = pinn.load(out / "curriculum" / "1")
    assert first.summary["steps"] == 9
    chex.assert_trees_all_close(pinn.load(out).params, first.params, atol=1e-9)
    again = acr_pinn("train", out / "config.yaml", "--out", out)
    assert again.stderr.count("already trained") == 2
