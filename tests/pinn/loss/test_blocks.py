"""Marching in blocks of time."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from acr_optax import pinn
from acr_optax.pinn._loss.blocks import HANDOVER, state_of_system
from acr_optax.pinn._train.options import Options
from acr_optax.pinn._train.plan import Plan
from tests.pinn.helpers import SPAN, STRIP, TINY, decay, objective_of, stop_at, train

T = np.linspace(0, 2, 21)
FINISH = pinn.GaussNewton(steps=30, batch_size=48)


def plan_of(problem, march):
    return Plan(problem, TINY, optax.sgd(0), Options(steps=1, march=march, batch_size=64))


def batches_of(problem, march):
    plan = plan_of(problem, march)

    @jax.jit
    def draw(block):
        history = jax.tree.map(lambda members: members[0], block.history)
        return plan.objective.at(block._replace(history=history)).draw(jax.random.key(0))

    return [jax.device_get(draw(plan.block(number, []))) for number in range(march)]


def test_earlier_blocks_answer_for_a_delay():
    def delayed(u, t):
        return u.d("t")(t) + jnp.where(t > 1, u(jnp.maximum(t - 1, 0)), 1)

    run = train(decay(decay=pinn.Term(delayed, SPAN)), steps=200, march=4, polish=FINISH)
    exact = 1 - T + np.maximum(T - 1, 0) ** 2 / 2
    np.testing.assert_allclose(run.predict(t=T)["u"], exact, atol=1e-4)
    past = run.evaluate(lambda u, t: u(t - 1.5), t=1.75)
    assert past == pytest.approx(0.75, abs=1e-4)


def test_earlier_blocks_answer_for_a_volterra_integral():
    nodes, weights = np.polynomial.legendre.leggauss(6)

    def memory(u, t):
        return u.d("t")(t) + t / 2 * weights @ jax.vmap(u)(t * (nodes + 1) / 2)

    run = train(decay(decay=pinn.Term(memory, SPAN)), steps=200, march=3, polish=FINISH)
    np.testing.assert_allclose(run.predict(t=T)["u"], np.cos(T), atol=1e-4)


def test_a_block_hands_on_the_speed_under_a_derivative_by_jax_grad():
    swing = pinn.Term(lambda u, t: jax.grad(u.d("t"))(t) + u(t), SPAN)
    state = state_of_system(objective_of(decay(decay=swing)))
    assert [request.axes for request in state] == [(), (0,)]


def test_a_term_that_reads_later_blocks_gets_a_warning():
    with pytest.warns(UserWarning, match="'cycle' reads times beyond its own block"):
        plan_of(decay(cycle=pinn.Term(lambda u, t: u(t) - u(2.0), SPAN.at(t=0))), 2)


def test_a_domain_that_grows_is_sampled_within_each_block():
    wedge = pinn.Polygon(t=[0, 2, 2, 0], x=[0, 0, 3, 1])  # x < 1 + t
    terms = {
        "flow": pinn.Term(lambda u, t, x: u.d("t")(t, x) - x, wedge),
        "start": pinn.Term(lambda u, t, x: u(t, x), wedge.at(t=0)),
    }
    problem = pinn.Problem(wedge, terms)
    for start, batches in enumerate(batches_of(problem, 2)):
        t, x = batches["flow"].points.T
        assert start <= t.min() < t.max() <= start + 1
        assert (x <= 1 + t + 1e-6).all()
        assert x.max() > start + 1.2
        assert batches["start"].weights.sum() == pytest.approx(1 - start)
        assert batches[HANDOVER].weights.sum() == pytest.approx(start)
    t, x = batches[HANDOVER].points.T
    assert (t == 1).all()
    assert 1.5 < x.max() <= 2


def test_each_block_gets_its_own_points_and_rows():
    t = np.array([0.1, 0.2, 0.3, 1.9])
    pins = pinn.Term(lambda u, t: u(t), pinn.Points(t=t))
    by_block = batches_of(decay(pins=pins, log=pinn.Data(t=t, u=t)), 3)
    for batches, times in zip(by_block, [t[:3], t[:0], t[3:]], strict=True):
        for points, weights, _ in batches["pins"], batches["log"]:
            np.testing.assert_allclose(points[weights > 0, 0], times)
            np.testing.assert_allclose(weights[weights > 0] * len(times), 1)


def test_it_solves_on_points_alone():
    equation = pinn.Term(lambda u, t: u.d("t")(t) + u(t), pinn.Points(t=np.linspace(0, 2, 40)))
    run = train(decay(decay=equation), march=2, polish=FINISH)
    np.testing.assert_allclose(run.predict(t=T)["u"], np.exp(-T), atol=1e-4)


def test_unknowns_get_a_warning_and_a_block_without_data_a_refusal():
    def measured_at(t):
        terms = {
            "decay": pinn.Term(lambda u, t, x, k: u.d("t")(t, x) + k * u(t, x), STRIP),
            "log": pinn.Data(t=t, x=0.5, u=np.exp(-np.array(t))),
        }
        return pinn.Problem(STRIP, terms, unknowns={"k": 2})

    with pytest.raises(ValueError, match=r"no data from t = 0\.5 to 1"):
        plan_of(measured_at([0.1, 0.2]), 2)
    with pytest.warns(UserWarning, match="fits k anew in each block"):
        run = train(measured_at([0.1, 0.9]), march=2)
    first, last = run.summary["unknowns_by_block"]
    assert first != last == run.unknowns


def test_an_unfinished_march_says_how_far_it_got(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(decay(), march=4, out=tmp_path, callback=stop_at(40))
    run = pinn.load(tmp_path)
    assert np.isfinite(run.predict(t=[0, 1])["u"]).all()
    with pytest.warns(UserWarning, match="only as far as t = 1;"):
        np.testing.assert_array_equal(np.isnan(run.predict(t=[0.9, 1.1])["u"]), [False, True])
    assert np.isnan(run.function(1.1)["u"])
