import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import acr_optax
from acr_optax import pinn
from acr_optax.pinn._geometry import unit_map
from acr_optax.pinn._loss import resampling
from acr_optax.pinn._loss.objective import on_all
from acr_optax.pinn._loss.weighting import Balance, Causal, Step
from acr_optax.pinn._methods.descent import Descent
from tests.pinn.helpers import LINE, STRIP, TINY, annealed, fit, heat, objective_of, train

X = np.linspace(0, 1, 11)


def test_soap_solves_the_heat_equation_with_one_compilation_and_reports_as_it_goes(monkeypatch):
    chex.clear_trace_counter()
    monkeypatch.setattr(Descent, "step", chex.assert_max_traces(Descent.step, n=1))
    rows = []
    soap = acr_optax.soap(optax.cosine_decay_schedule(1e-2, 1550))
    run = pinn.train(
        heat(), pinn.MLP(12, 2), soap, steps=1550, batch_size=128, callback=rows.append
    )

    exact = np.exp(-0.1 * np.pi**2 * 0.5) * np.sin(np.pi * X)
    np.testing.assert_allclose(run.predict(t=0.5, x=X)["u"], exact, atol=5e-3)
    assert 0 < run.summary["relative_l2"] < 5e-3
    assert [row["step"] for row in rows] == [*range(100, 1600, 100), 1550]
    assert [row["loss/heat"] for row in rows] == list(run.metrics["loss/heat"])

    slopes = run.evaluate(lambda u, t, x: u.d("x")(t, x), t=0.5, x=X)
    np.testing.assert_allclose(slopes, np.pi * exact[5] * np.cos(np.pi * X), atol=3e-2)
    slope = jax.jit(jax.vmap(jax.grad(lambda x: run.function(0.5, x)["u"])))
    np.testing.assert_allclose(slope(X), slopes, atol=1e-4)
    assert run.predict(t=X[:3, None], x=X)["u"].shape == (3, 11)
    assert run.predict(t=0, x=[])["u"].shape == (0,)
    with pytest.raises(ValueError, match="limit is 100,000,000"):
        run.predict(t=np.zeros((20_000, 1)), x=np.zeros(20_000))
    with pytest.raises(ValueError, match="coordinate 't'"):
        run.predict(x=X)


@pytest.mark.parametrize(
    ("optimizer", "sampling"),
    [(optax.lbfgs(), "fixed"), (acr_optax.sophia(1e-2), "uniform")],
    ids=["lbfgs", "sophia"],
)
def test_optimizers_that_need_the_loss_function_get_it(optimizer, sampling):
    losses = train(fit(), TINY, optimizer, steps=200, log_every=1, sampling=sampling).metrics[
        "loss"
    ]
    assert losses[-1] < losses[0] / 20


def test_the_chunked_gradient_equals_the_plain_one():
    objective = objective_of(heat(), batch_size=601)  # three chunks, the last one padded

    def plain(params, batch):
        return jnp.mean(on_all(objective.residual("heat"), params, batch) ** 2)

    @jax.jit
    def both(key):
        params, batch = objective.network.init(key), objective.draw(key)["heat"]
        residuals, gradient, _ = objective.gradient(params, {"heat": batch})
        chunked = jnp.mean(residuals["heat"] ** 2), gradient
        return chunked, jax.value_and_grad(plain)(params, batch)

    chex.assert_trees_all_close(*both(jax.random.key(0)), rtol=1e-4, atol=1e-6)


def test_resampling_crowds_a_peak_and_integrates_it_better_without_bias():
    cube = unit_map(STRIP, ("t", "x"))

    def peak(batch):
        return jnp.exp(-(((batch.points[:, 1] - 0.3) / 2e-3) ** 2))

    def step(grid, key):
        batch, bins = resampling.draw(grid, cube, key, 64)
        near = jnp.mean(jnp.abs(batch.points[:, 1] - 0.3) < 0.02)
        return resampling.observe(grid, bins, batch, peak(batch)), (
            batch.weights @ peak(batch),
            near,
        )

    def round_of_steps(grid, keys):
        grid, results = jax.lax.scan(step, grid, keys)
        return resampling.renew(grid), results

    keys = jax.random.split(jax.random.key(0), (4, 400))
    _, (integrals, near) = jax.lax.scan(round_of_steps, resampling.even_grid(2), keys)
    assert near[0].mean() < 0.05 < 0.4 < near[-1].mean()
    assert integrals[-1].mean() == pytest.approx(2e-3 * np.sqrt(np.pi), rel=1e-2)
    assert integrals[-1].std() < integrals[0].std() / 10


def test_each_member_of_an_ensemble_equals_its_own_run():
    problem = fit(reference=lambda x: np.sin(x))
    ensemble, alone = train(problem, seed=3, seeds=2), train(problem, seed=4)
    members = ensemble.members(x=X)["u"]
    np.testing.assert_allclose(members[1], alone.predict(x=X)["u"], atol=1e-5)
    np.testing.assert_allclose(ensemble.predict(x=X)["u"], members.mean(0))
    errors = ensemble.summary["ensemble"]["relative_l2"]
    assert errors["all"][1] == pytest.approx(alone.summary["relative_l2"], rel=1e-3)
    assert errors["std"] == pytest.approx(abs(np.diff(errors["all"])[0]) / np.sqrt(2))
    assert errors["std"] > 0


def first_step(objective):
    key = jax.random.key(0)
    params, batches = objective.network.init(key), objective.draw(key)
    squares = objective.squares(params, batches)
    return Step(objective, jnp.array(0), key, params, None, batches, batches, squares)


@pytest.mark.parametrize("method", ["grad_norm", "ntk"])
def test_balancing_moves_a_tenth_of_the_way_to_equal_strengths(method):
    # Tripling a residual multiplies both its gradient and its kernel by nine.
    one = pinn.Term(lambda u, x: (u(x) - 1, 3 * (u(x) - 1)), LINE.at(x=1))
    three = pinn.Term(lambda u, x: 3 * (u(x) - 1), LINE.at(x=1))
    objective = objective_of(pinn.Problem(LINE, {"one": one, "three": three}))
    rule = Balance(objective, method, every=10)
    update = jax.jit(
        lambda n: rule.update(rule.init(None), first_step(objective)._replace(number=n))
    )
    weak, strong = 0.9 + 0.1 * (19 / 3) / np.array([1, 9])
    np.testing.assert_allclose(update(0)["one"], [weak, strong], rtol=1e-4)
    np.testing.assert_allclose(update(0)["three"], [strong], rtol=1e-4)
    chex.assert_trees_all_equal(update(1), rule.init(None))


def test_causal_weights_put_early_times_first():
    problem = pinn.Problem(STRIP, {"constant": pinn.Term(lambda u, t, x: 0 * u(t, x) + 2, STRIP)})
    objective = objective_of(problem, batch_size=64)
    rule = Causal(objective, tolerance=0.01, blocks=8)

    @jax.jit
    def factors_and_times():
        step = first_step(objective)
        factors = rule.factors(rule.update(rule.init(None), step), objective, step.batches)
        return factors["constant"], step.batches["constant"].points[:, 0]

    factors, times = factors_and_times()
    earlier_blocks = np.floor(times * 8)
    np.testing.assert_allclose(factors, np.exp(-0.01 * 4 * earlier_blocks), rtol=1e-5)


def oscillator():
    time = pinn.Box(t=(0, 12))
    terms = {
        "swing": pinn.Term(lambda u, t: u.d("t", "t")(t) + u(t), time),
        "start": pinn.Term(lambda u, t: (u(t), u.d("t")(t) - 1), time.at(t=0), weight=10),
    }
    return pinn.Problem(time, terms, reference=lambda t: np.sin(t))


def test_marching_hands_over_the_velocity_too_and_reloads(tmp_path, no_pictures):
    run = train(
        oscillator(), TINY, annealed(4000), steps=4000, march=3, march_weight=10, out=tmp_path
    )
    times = np.array([11.0, 1.0, 4.0, 6.0])
    np.testing.assert_allclose(run.predict(t=times)["u"], np.sin(times), atol=0.1)
    np.testing.assert_allclose(run.function(times)["u"], run.predict(t=times)["u"], atol=1e-5)
    np.testing.assert_array_equal(
        pinn.load(tmp_path).predict(t=times)["u"], run.predict(t=times)["u"]
    )
    assert run.summary["steps"] == 12_000
    with pytest.raises(ValueError, match="steps is 5000, and 4000 have been taken"):
        train(oscillator(), TINY, annealed(4000), steps=5000, march=3, out=tmp_path)


def test_without_a_reference_the_summary_shows_where_in_time_the_residual_is():
    problem = pinn.Problem(STRIP, {"late": pinn.Term(lambda u, t, x: 0 * u(t, x) + t, STRIP)})
    summary = train(problem, steps=1).summary
    assert summary["relative_l2"] is None
    assert summary["residuals"]["late"] == pytest.approx(np.sqrt(1 / 3), rel=1e-3)
    np.testing.assert_allclose(summary["residuals_by_time"]["late"], X[1:] - 0.05, atol=1e-2)


def test_a_model_too_large_for_memory_is_refused_with_the_limit(tmp_path):
    with pytest.raises(MemoryError, match=r"the limit is [\d.,]+ GB"):
        train(fit(), pinn.MLP(width=1_000_000), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
