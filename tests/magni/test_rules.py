import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import array, exp
from numpy.testing import assert_allclose

import magni

RULES = {
    "loro": magni.loro_weights,
    "loko": magni.loko_weights,
    "loto": magni.loto_weights,
    "judged_group": lambda *risks: magni.judged_group_weights(*risks)[0],
    "judged_knowledge": lambda *risks: magni.judged_knowledge_weights(*risks)[0],
}
every_rule = pytest.mark.parametrize("name", RULES)


def unit_mean(weights):
    return weights / weights.mean()


def test_loro_by_hand():
    # (L - R) / R is 1, -1/2 and 99; a quarter of the last is clipped to 2.
    weights = magni.loro_weights(array([1.0, 2.0, 1.0]), array([2.0, 1.0, 100.0]))
    assert_allclose(weights, unit_mean(exp([0.25, -0.125, 2])), 1e-6)
    weights = magni.loro_weights(1.0, array([0.0, 1.1]), beta=2.0, power=3.0, max_log=1.0)
    assert_allclose(weights, unit_mean(exp([-1, 0.6])), 1e-6)


def test_loko_by_hand():
    # sigmoid(log 3) = 3/4. The limits themselves are inside the range.
    left_out = array([0.5, 1.0, 2.0, 3.0, 3.5])
    weights = magni.loko_weights(2.0, left_out, alpha=np.log(3), power=2, min_risk=1, max_risk=3)
    assert_allclose(weights, [0, 1 / 16, 1 / 4, 9 / 16, 0], 1e-6)


def test_loto_by_hand():
    # (R - L) / R is 1/2, 0 and -1/2, whose sample deviation is 1/2.
    left_out = array([1.0, 2.0, 3.0])
    assert_allclose(magni.loto_weights(2.0, left_out), unit_mean(exp([-0.5, 0, 0.5])), 1e-6)
    cold = magni.loto_weights(2.0, left_out + 5, temperature=0.25, power=1.0)
    assert_allclose(cold, unit_mean(exp([-4, 0, 4])), 1e-5)
    assert_allclose(magni.loto_weights(2.0, left_out, temperature=1e-6), [0, 0, 3], 1e-6)


def test_judged_groups_by_hand():
    # s is 1/2, -1/4, -1 and 0, and K = 4.
    weights, logs = magni.judged_group_weights(4.0, array([6, 3, 0, 4]), array([-1, -1, -8, -2]))
    assert_allclose(logs, [0, -1, -5, -1], 1e-6)
    assert_allclose(weights, unit_mean(exp([0, -1, -5, -1])), 1e-6)


def test_harm_within_the_tolerance_costs_no_weight():
    # s is -1/10, -1/4 and -1/2.
    _, logs = magni.judged_group_weights(4.0, array([3.6, 3, 2]), gain=10, tolerance=0.15)
    assert_allclose(logs, [0, -0.5, -1.75], 1e-6)


def test_judged_knowledge_by_hand():
    # s is 9 (clipped to 1), -1/4, -1 and 1/2.
    left_out, previous = array([40, 3, 0, 6]), array([-3, -1, -6, 0])
    weights, logs = magni.judged_knowledge_weights(4.0, left_out, previous)
    assert_allclose(logs, [-1, -1.5, -7, 0], 1e-6)
    assert_allclose(weights, exp([-1, -1.5, -7, 0]), 1e-6)


def test_under_scan_a_harmful_group_settles_at_k_times_its_score():
    def update(logs, _):
        return magni.judged_group_weights(1.0, array([1.5, 1.0, 0.2]), logs)[::-1]

    logs, _ = jax.lax.scan(update, jnp.zeros(3), length=30)
    assert_allclose(logs, [0, 0, -2.4], 1e-6)


def test_the_power_schedule_runs_from_labels_to_knowledge_and_stays():
    labels, knowledge = jax.jit(magni.power_schedule)(array([0, 25, 100, 150]), 100)
    assert_allclose(labels, [1, 0.75, 0, 0])
    assert_allclose(knowledge, [0, 0.25, 1, 1])


@every_rule
@pytest.mark.parametrize("num_groups", [1, 3])
@pytest.mark.parametrize("risk", [0.0, 0.7, 1e30])
def test_equal_risks_are_neutral(name, num_groups, risk):
    weights = RULES[name](risk, np.full(num_groups, risk))
    assert_allclose(weights, np.full(num_groups, 0.5 if name == "loko" else 1.0), 1e-6)


@every_rule
@pytest.mark.parametrize("dtype", [jnp.float16, jnp.float32])
def test_a_zero_control_gives_finite_ordered_weights(name, dtype):
    weights = RULES[name](jnp.zeros(3, dtype), jnp.array([0.0, 1e-3, 1e4], dtype))
    assert np.isfinite(weights).all()
    assert (np.diff(weights) >= 0).all()


def test_loto_survives_scores_whose_squares_overflow():
    weights = magni.loto_weights(0.0, array([0.0, 1e12, 2e12]))
    assert_allclose(weights, unit_mean(exp([-0.5, 0, 0.5])), 1e-6)


@every_rule
def test_jit_and_vmap_agree_with_single_calls(name):
    control, left_out = array([1.0, 2.0]), array([[0.5, 1.0, 3.0], [4.0, 1.0, 2.0]])
    expected = [RULES[name](*risks) for risks in zip(control, left_out, strict=True)]
    assert_allclose(jax.jit(jax.vmap(RULES[name]))(control, left_out), expected, 1e-5)


@every_rule
def test_mismatched_risks_are_refused(name):
    with pytest.raises(ValueError, match=r"control has shape \(2,\).*shape \(3,\)"):
        RULES[name](np.ones(2), np.ones(3))
    with pytest.raises(ValueError, match=r"left_out has shape \(3, 1\)"):
        RULES[name](1.0, np.ones((3, 1)))


@pytest.mark.parametrize(
    ("rule", "options", "message"),
    [
        (magni.loro_weights, {"beta": -1.0}, "beta is -1"),
        (magni.loro_weights, {"eps": 0.0}, "eps is 0"),
        (magni.loko_weights, {"min_risk": 2.0, "max_risk": 1.0}, "max_risk - min_risk is -1"),
        (magni.loto_weights, {"temperature": 0.0}, "temperature is 0"),
        (magni.judged_group_weights, {"log_weights": np.ones(3)}, r"log_weights\[0\] is 1"),
        (magni.judged_group_weights, {"log_weights": np.zeros(2)}, "log_weights has shape"),
        (magni.judged_group_weights, {"gain": -1.0}, "gain is -1"),
        (magni.judged_knowledge_weights, {"min_log": 7.0}, "min_log is 7"),
    ],
)
def test_bad_options_are_named_even_under_jit(rule, options, message):
    with pytest.raises(ValueError, match=message):
        jax.jit(lambda left_out: rule(1.0, left_out, **options))(np.ones(3))
