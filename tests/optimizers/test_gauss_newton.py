"""`gauss_newton`, against NumPy's least squares and closed forms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.training.train_state import TrainState

import acr_optax

T = np.linspace(0, 1, 20)
START = {"size": 1.0, "rate": 1.0}
GAUSS_NEWTON = acr_optax.gauss_newton()


def misfit(params, t, rate=3):
    return params["size"] * jnp.exp(-params["rate"] * t) - 2 * jnp.exp(-rate * t)


def decay(params):
    return misfit(params, jnp.asarray(T))


def descend(params, steps, tx=GAUSS_NEWTON, state=None, **keywords):
    """The parameters and the state after each update."""

    def step(carry, _):
        params, state = carry
        updates, state = tx.update(params, state, params, **keywords)
        return 2 * ((optax.apply_updates(params, updates), state),)

    params = jax.tree.map(lambda leaf: jnp.array(leaf, jnp.result_type(leaf)), params)
    return jax.lax.scan(step, (params, state or tx.init(params)), length=steps)[1]


def last(tree):
    return jax.tree.map(lambda leaf: leaf[-1], tree)


@pytest.mark.usefixtures("x64", "strict")
@pytest.mark.parametrize("by_sample", [False, True], ids=["whole", "by sample"])
@pytest.mark.parametrize(("rows", "columns"), [(11, 9), (5, 19)], ids=["tall", "wide"])
def test_a_linear_problem_gets_numpys_damped_step(rows, columns, by_sample):
    random = np.random.default_rng(0)
    matrices, targets = random.normal(size=(rows, 2, columns)), random.normal(size=(rows, 2))

    def pair(params, sample):
        matrix, target = sample
        both = matrix @ jnp.append(params["a"], params["b"]) - target
        return both[..., 0], both[..., 1]

    keywords = {"residual_fn": lambda params: pair(params, (matrices, targets))}
    if by_sample:
        keywords = {"residual_fn": pair, "samples": (matrices, targets)}
    start = {"a": np.zeros((2, columns // 2)), "b": 0.0, "empty": np.zeros(0), "none": None}
    params, state = last(descend(start, 1, acr_optax.gauss_newton(damping=0.3), **keywords))

    jacobian = matrices.reshape(-1, columns)
    ridge = 0.3 * np.sum(jacobian**2) / columns
    stacked = np.vstack([jacobian, np.sqrt(ridge) * np.eye(columns)])
    expected = np.linalg.lstsq(stacked, np.append(targets, np.zeros(columns)))[0]
    np.testing.assert_allclose(np.append(params["a"], params["b"]), expected, atol=1e-12)
    assert state.loss == pytest.approx(np.sum((jacobian @ expected - targets.ravel()) ** 2))
    assert state.damping < 0.3


@pytest.mark.usefixtures("x64")
def test_terms_with_and_without_samples_add_up():
    terms = {"data": lambda level, y: level - y, "prior": lambda level: 2 * (level - 1)}
    levels, _ = descend(0.0, 5, residual_fn=terms, samples={"data": T, "prior": None})
    assert levels[-1] == pytest.approx((T.sum() + 4) / (len(T) + 4), rel=1e-7)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-14)])
@pytest.mark.usefixtures("x64", "strict")
def test_it_follows_rosenbrocks_valley_and_never_climbs(dtype, tolerance):
    def valley(p):
        return jnp.stack([100 * (p[1] - p[0] ** 2), 1 - p[0]])

    start = np.array([-1.2, 1], dtype)
    path, states = descend(start, 60, residual_fn=valley)
    losses = np.sum(jax.vmap(valley)(np.vstack([start, path])) ** 2, axis=1)
    assert (np.diff(losses) <= 0).all()
    np.testing.assert_allclose(path[-1], 1, atol=tolerance)
    assert {leaf.dtype.name for leaf in (path, *states)} == {dtype}


def test_a_step_that_would_overshoot_is_zero_until_the_damping_has_grown():
    path, states = descend(10.0, 40, residual_fn=jnp.arctan)
    assert path[0] == 10
    assert states.damping[1] > states.damping[0]
    assert (np.diff(np.abs(path)) <= 0).all()
    assert abs(path[-1]) < 1e-4


@pytest.mark.usefixtures("x64")
def test_mixed_dtypes_are_kept_and_the_loss_is_that_of_the_rounded_parameters():
    start = {"size": jnp.bfloat16(1), "rate": jnp.float32(1)}
    path, states = descend(start, 10, residual_fn=lambda p: misfit(p, jnp.asarray(T), np.pi) + 0.01)
    params = last(path)
    assert optax.tree.dtype(params, "lowest") == jnp.bfloat16
    assert states.loss.dtype == params["rate"].dtype == jnp.float32
    loss = float(np.sum((misfit(params, jnp.asarray(T), np.pi) + 0.01) ** 2))
    assert states.loss[-1] == pytest.approx(loss, rel=1e-5)
    assert loss < 1e-3


def test_each_member_under_vmap_equals_its_own_run():
    def fit(rate, damping):
        tx = acr_optax.gauss_newton(damping=damping)
        residual = functools.partial(misfit, rate=rate)
        return descend(START, 3, tx, residual_fn=residual, samples=T)[0]["rate"]

    rates, dampings = jnp.array([1.5, 9]), jnp.array([1e-4, 1e-1])
    alone = list(map(jax.jit(fit), rates, dampings))
    np.testing.assert_allclose(jax.jit(jax.vmap(fit))(rates, dampings), alone, rtol=1e-4)
    assert alone[0][-1] == pytest.approx(1.5, rel=1e-4)


def test_it_works_in_a_chain_and_a_train_state():
    tx = optax.chain(optax.clip_by_global_norm(1.0), GAUSS_NEWTON, optax.zero_nans())
    state = TrainState.create(apply_fn=None, params=jax.tree.map(jnp.float32, START), tx=tx)
    step = jax.jit(lambda s: acr_optax.apply_gradients(s, s.params, residual_fn=decay, other=1))
    for _ in range(6):
        state = step(state)
    assert state.params == pytest.approx({"size": 2, "rate": 3}, rel=1e-5)


@pytest.mark.parametrize(
    "broken", [lambda p: decay(p) * jnp.nan, lambda p: decay(p) + jnp.sqrt(p["rate"] - 1)]
)
def test_nans_leave_the_parameters_and_are_reported_and_the_descent_can_go_on(broken):
    params, state = last(descend(START, 50, residual_fn=broken))
    assert params == START
    assert np.isnan(state.loss)
    path, _ = descend(params, 30, state=state, residual_fn=decay)
    assert path["rate"][-1] == pytest.approx(3, rel=1e-5)


def test_a_tree_without_parameters_has_no_updates():
    assert GAUSS_NEWTON.update({}, GAUSS_NEWTON.init({}), {}, residual_fn=lambda _: T)[0] == {}


def trace(tx=GAUSS_NEWTON, params=START, **keywords):
    return jax.eval_shape(lambda: tx.update(START, tx.init(START), params, **keywords))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, r"(?s)needs residual_fn, got None.*tx\.update\(grads"),
        ({"residual_fn": T}, "must be a function, got ndarray"),
        ({"residual_fn": decay, "params": None}, "needs params"),
        ({"residual_fn": lambda p: None}, "got no number"),
        ({"residual_fn": lambda p: decay(p) == 0}, "got bool. For a == b return a - b"),
        ({"residual_fn": lambda p: 1j * decay(p)}, "real and imaginary parts"),
        ({"residual_fn": (misfit, misfit), "samples": T}, "one batch for each function"),
        ({"residual_fn": misfit, "samples": (T, T[1:])}, r"got shapes \[\(20,\), \(19,\)\]"),
        (
            {"residual_fn": decay, "tx": optax.masked(GAUSS_NEWTON, {"size": True, "rate": False})},
            "close over the others",
        ),
    ],
)
def test_a_wrong_call_says_what_is_right(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        trace(**keywords)


@pytest.mark.parametrize("name", ["damping", "max_gigabytes"])
def test_a_setting_of_zero_is_refused_by_name(name):
    with pytest.raises(ValueError, match=f"{name} must be a number above 0"):
        acr_optax.gauss_newton(**{name: 0})


def test_a_loss_in_place_of_the_residuals_is_warned_of():
    with pytest.warns(UserWarning, match="If that is the loss"):
        trace(residual_fn=lambda p: jnp.sum(decay(p) ** 2))


def test_too_large_a_problem_is_refused_before_it_is_allocated():
    def update(tx):
        params = jnp.zeros(30_000)
        return tx.update(None, tx.init(params), params, residual_fn=jnp.sin)

    with pytest.raises(MemoryError, match=r"21\.6 GB for 30,000 residuals .* max_gigabytes is 4"):
        update(GAUSS_NEWTON)
    jax.eval_shape(lambda: update(acr_optax.gauss_newton(max_gigabytes=22)))


def test_products_ask_for_the_highest_precision():
    def update(params):
        state = GAUSS_NEWTON.init(params)
        return GAUSS_NEWTON.update(None, state, params, residual_fn=lambda p: p @ p)

    program = jax.jit(update).trace(jnp.eye(2)).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
