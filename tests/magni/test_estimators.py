"""Each estimator against retraining: in closed form for a linear model, by Adam for a network."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import magni
from tests.helpers import HIGHEST, precisions_of_products

RNG = np.random.default_rng(0)
GROUPS = np.arange(12) % 3
FEATURES, HELD_OUT = RNG.normal(size=(12, 2)), RNG.normal(size=(6, 2))
TRUTH = np.array([1.0, -2.0])
LABELS = FEATURES @ TRUTH + 0.1 * RNG.normal(size=12) + 2.0 * (GROUPS == 1) * FEATURES[:, 0]
WEIGHTS = RNG.uniform(0.5, 1.5, 12)


def misfit(params, sample):
    features, label = sample
    return features @ params - label


DATA = magni.Term(misfit, (FEATURES, LABELS), GROUPS, WEIGHTS)
JUDGE = magni.Term(misfit, (HELD_OUT, HELD_OUT @ TRUTH))
DESCENT = {"optimizer": optax.sgd(0.2), "opt_state": optax.sgd(0.2).init(TRUTH)}
ESTIMATORS = {
    "gauss_newton": functools.partial(magni.risks_by_gauss_newton, damping=1e-6),
    "replicas": functools.partial(magni.risks_by_replicas, steps=200, **DESCENT),
    "influence": functools.partial(magni.risks_by_influence, step_size=0.2),
}
every_estimator = pytest.mark.parametrize("estimate", ESTIMATORS.values(), ids=list(ESTIMATORS))
with_and_without_judge = pytest.mark.parametrize("judge", [JUDGE, None], ids=["judge", "own"])


def jitted(estimate, params, terms, num_groups, judge):
    return jax.jit(functools.partial(estimate, num_groups=num_groups))(params, terms, judge=judge)


def least_squares(weights):
    roots = np.sqrt(weights)
    return np.linalg.lstsq(roots[:, None] * FEATURES, roots * LABELS)[0]


def retrained_risks(train, judge):
    def risk(params, group):
        if judge is not None:
            return np.mean(misfit(params, judge.samples) ** 2)
        return np.average(misfit(params, DATA.samples) ** 2, weights=WEIGHTS * (group == GROUPS))

    control = [risk(train(WEIGHTS), group) for group in range(3)]
    left_out = [risk(train(WEIGHTS * (group != GROUPS)), group) for group in range(3)]
    return np.array(control), np.array(left_out)


@with_and_without_judge
@pytest.mark.parametrize("name", ["gauss_newton", "replicas"])
def test_a_linear_model_matches_retraining_from_any_start(name, judge):
    risks = jitted(ESTIMATORS[name], np.zeros(2), DATA, 3, judge)
    control, left_out = retrained_risks(least_squares, judge)
    assert risks.control.shape == (() if judge else (3,))
    assert_allclose(risks.control, control[0] if judge else control, 1e-3)
    assert_allclose(risks.left_out, left_out, 1e-3)


@every_estimator
@with_and_without_judge
def test_products_ask_for_the_highest_precision(estimate, judge):
    risks = functools.partial(estimate, terms=DATA, num_groups=3, judge=judge)
    assert precisions_of_products(risks, np.zeros(2)) == {HIGHEST}


@with_and_without_judge
@pytest.mark.parametrize("moment", [None, np.array([4.0, 0.25])], ids=["descent", "adam"])
def test_influence_matches_one_small_step_of_retraining(x64, judge, moment):
    start, rate = np.array([0.5, 0.5]), 1e-6

    def one_step(weights):
        gradient = 2 * (weights * misfit(start, DATA.samples)) @ FEATURES / 12
        return start - rate * gradient / (1 if moment is None else np.sqrt(moment))

    estimate = functools.partial(magni.risks_by_influence, step_size=rate, second_moment=moment)
    risks = jitted(estimate, start, DATA, 3, judge)
    control, left_out = retrained_risks(one_step, judge)
    assert_allclose(risks.left_out - risks.control, left_out - control, 1e-4)


@pytest.mark.parametrize("num_params", [3, 20], ids=["tall", "wide"])
def test_gauss_newton_is_ridge_regression_over_mixed_terms_and_groupings(x64, num_params):
    rng = np.random.default_rng(1)
    single, double, test = (rng.normal(size=(*s, num_params)) for s in [(4,), (3, 2), (5,)])
    terms = {
        "data": magni.Term(lambda p, a: a @ p["w"] - 1, single, (np.arange(4) % 2, 2), 2.0),
        "law": magni.Term(lambda p, a: tuple(a @ p["w"] - 1), double, np.array([0, 3, -1])),
    }
    judge = [magni.Term(lambda p, a: a @ p["w"], test, weights=3.0)]
    estimate = functools.partial(magni.risks_by_gauss_newton, damping=0.01)
    risks = jitted(estimate, {"w": np.zeros(num_params)}, terms, 4, judge)

    rows = np.vstack([single, *double])
    coefficients = np.repeat([2 / 4, 1 / 3], [4, 6])
    ridge = 0.01 * coefficients @ (rows**2).sum(axis=1) * np.eye(num_params)
    expected = []
    for dropped in [[], [0, 2, 4, 5], [1, 3], [0, 1, 2, 3], [6, 7]]:
        kept = np.where(np.isin(np.arange(10), dropped), 0, coefficients)
        fit = np.linalg.solve(rows.T * kept @ rows + ridge, kept @ rows)
        expected.append(3 * np.mean((test @ fit) ** 2))
    assert_allclose([risks.control, *risks.left_out], expected, 1e-9)


@pytest.fixture(scope="module")
def network():
    """A curve with one biased region, fitted from scratch with everything and without each."""

    def residual(params, sample):
        x, y = sample
        return jnp.tanh(params[0] * x + params[1]) @ params[2] - y

    x, held_out = np.linspace(-1, 1, 30), np.linspace(-0.95, 0.95, 11)
    regions = np.arange(30) % 5
    data = magni.Term(residual, (x, np.sin(2 * x) + np.array([0, 0.2, 1, -0.2, 0.5])[regions]))
    judge = magni.Term(residual, (held_out, np.sin(2 * held_out)))
    optimizer = optax.adam(1e-2)

    def loss(params, term, keep=1.0):
        return jnp.mean(keep * jax.vmap(residual, (None, 0))(params, term.samples) ** 2)

    def train(dropped):
        def step(_, carry):
            gradient = jax.grad(loss)(carry[0], data, regions != dropped)
            updates, state = optimizer.update(gradient, carry[1])
            return carry[0] + updates, state

        params = jax.random.normal(jax.random.key(0), (3, 16)) / 2
        params, state = jax.lax.fori_loop(0, 600, step, (params, optimizer.init(params)))
        return params, state, loss(params, judge)

    params, states, risks = jax.jit(jax.vmap(train))(jnp.arange(-1, 5))
    state = jax.tree.map(lambda leaf: leaf[0], states)
    return params[0], state, dataclasses.replace(data, groups=regions), judge, risks


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_network_ranks_the_groups_as_retraining_from_scratch_does(network, name):
    params, state, data, judge, retrained = network
    options = {
        "gauss_newton": {"damping": 1e-5},
        "replicas": {"optimizer": optax.adam(1e-2), "opt_state": state},
        "influence": {"second_moment": state[0].nu, "step_size": 1e-3},
    }
    risks = jitted(functools.partial(ESTIMATORS[name], **options[name]), params, data, 5, judge)
    assert np.argsort(risks.left_out).tolist() == np.argsort(retrained[1:]).tolist()
    assert_allclose(risks.control, retrained[0], 0.1)
    if name != "influence":
        assert_allclose(risks.left_out, retrained[1:], 0.1)


@every_estimator
@with_and_without_judge
def test_an_empty_group_changes_nothing_and_a_group_of_everything_is_finite(estimate, judge):
    risks = jitted(estimate, TRUTH, dataclasses.replace(DATA, groups=0), 2, judge)
    assert np.isfinite(risks.left_out).all()
    assert_allclose(risks.left_out[1], risks.control if judge else 0, 1e-6)


@every_estimator
def test_a_model_with_no_gradient_and_no_loss_has_zero_risks(estimate):
    term = magni.Term(misfit, (0 * FEATURES, 0 * LABELS), GROUPS)
    assert_allclose(jitted(estimate, TRUTH, term, 3, term).left_out, 0)


@every_estimator
def test_training_under_cond_scan_and_vmap_finds_each_members_bad_group(estimate):
    def train(groups):
        def step(carry, index):
            params, weights, logs = carry

            def reweigh():
                data = magni.Term(misfit, DATA.samples, groups)
                risks = estimate(params, data, num_groups=3, judge=JUDGE)
                return magni.judged_group_weights(*risks, logs)

            def loss(params):
                return magni.reweight(misfit(params, DATA.samples) ** 2, groups, weights)[0]

            weights, logs = jax.lax.cond(index % 20 == 19, reweigh, lambda: (weights, logs))
            return (params - 0.1 * jax.grad(loss)(params), weights, logs), None

        return jax.lax.scan(step, (jnp.zeros(2), jnp.ones(3), jnp.zeros(3)), jnp.arange(100))[0]

    params, weights, _ = jax.jit(jax.vmap(train))(np.stack([GROUPS, (GROUPS + 1) % 3]))
    assert weights.argmin(axis=1).tolist() == [1, 2]
    assert_allclose(params[0], params[1], 1e-4)
    uniform_error = np.linalg.norm(least_squares(np.ones(12)) - TRUTH)
    assert np.linalg.norm(params[0] - TRUTH) < 0.7 * uniform_error


@every_estimator
def test_memory_is_linear_in_the_samples(estimate):
    def temporary_bytes(size):
        term = magni.Term(misfit, (np.ones((size, 2)), np.ones(size)), np.arange(size) % 3)
        function = jax.jit(lambda params, term: estimate(params, term, num_groups=3, judge=term))
        return function.lower(TRUTH, term).compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(20_000) < 20 * temporary_bytes(2_000)


@pytest.mark.parametrize("name", ["replicas", "influence"])
def test_a_term_may_return_its_own_loss(name):
    as_loss = dataclasses.replace(DATA, function=lambda *a: misfit(*a) ** 2, squared=False)
    expected = jitted(ESTIMATORS[name], TRUTH, DATA, 3, None)
    assert_allclose(jitted(ESTIMATORS[name], TRUTH, as_loss, 3, None), expected, 1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"samples": (FEATURES, LABELS[:5])}, r"samples has arrays of shapes \[\(12, 2\), \(5,\)"),
        ({"samples": (FEATURES[:0], LABELS[:0])}, "samples has .* at least one row"),
        ({"samples": (FEATURES, np.where(GROUPS == 2, np.nan, 1))}, r"samples\[1\]\[2\] is nan"),
        ({"groups": GROUPS[:, None]}, r"groups has shape \(12, 1\)"),
        ({"groups": GROUPS + 1}, r"groups\[2\] is 3; with 3 groups"),
        ({"weights": np.ones(3)}, r"weights has shape \(3,\)"),
        ({"weights": -1.0}, "weights is -1"),
        ({"squared": False}, "squared is False"),
    ],
)
def test_a_bad_term_is_named(change, message):
    terms = {"sensors": dataclasses.replace(DATA, **change)}
    with pytest.raises(ValueError, match=r"terms\['sensors'\]\." + message):
        magni.risks_by_gauss_newton(TRUTH, terms, num_groups=3, judge=JUDGE)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gauss_newton", {"judge": []}, r"judge is \[\]"),
        ("gauss_newton", {"judge": misfit}, "judge is of type function"),
        ("gauss_newton", {"damping": 0.0}, "damping is 0"),
        ("replicas", {"optimizer": "adam"}, "optimizer is 'adam'"),
        ("replicas", {"steps": 0}, "steps is 0"),
        ("influence", {"second_moment": np.ones(3)}, r"second_moment has shapes \(3,\)"),
    ],
)
def test_a_bad_option_is_named(name, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ESTIMATORS[name](TRUTH, DATA, **{"num_groups": 3, "judge": JUDGE} | options)
