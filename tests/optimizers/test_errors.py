"""Bad input gets a message that names it and says what to do."""

import jax
import jax.numpy as jnp
import optax
import pytest

import acr_optax
from tests.optimizers.helpers import PRECONDITIONERS, RECTIFIERS, bowl, build

PARAMS = {"w": jnp.ones(2)}
EVERY_ALIAS = [
    *[("b1", value) for value in (1, -0.1, float("nan"), "0.9", None)],
    *[("b2", value) for value in (0.5, 1.0)],
    ("eps", -1e-8),
    ("weight_decay", -1),
    ("rectifier", "acr"),
    ("rectifier", acr_optax.unrectified),
]
BAD_VALUES = [
    *[(alias, *case) for alias in PRECONDITIONERS for case in EVERY_ALIAS],
    ("soap", "precondition_frequency", 0),
    ("soap", "precondition_frequency", 2.5),
    ("soap", "shampoo_beta", -1),
    ("soap", "max_precond_dim", -1),
    ("sophia", "gamma", 0),
    ("sophia", "clip_threshold", 0),
    ("sophia", "update_interval", 0),
    ("adahessian", "num_probes", 0),
    ("adahessian", "hessian_power", 2),
    ("adahessian", "seed", -1),
    ("rectify_by_radam", "threshold", 3),
    ("rectify_by_acr", "b_s", 1.5),
    ("rectify_by_acr", "tau", -1),
    ("rectify_by_acr", "gain", -1),
    ("rectify_by_acr", "rho_safe", float("inf")),
    ("rectify_by_acr", "fallback", "sgd"),
    ("rectify_by_acr", "confidence", "bootstrap"),
    ("bootstrap_confidence", "replicas", 1),
]


def step(tx, params=PARAMS, **extra):
    updates, _ = tx.update(params, tx.init(params), params, **extra)
    return optax.apply_updates(params, updates)


@pytest.mark.parametrize(("function", "argument", "value"), BAD_VALUES)
def test_bad_hyperparameter(function, argument, value):
    learning_rate = (1e-3,) if function in PRECONDITIONERS else ()
    with pytest.raises(ValueError, match=f"^{argument} must be") as error:
        getattr(acr_optax, function)(*learning_rate, **{argument: value})
    assert str(value) in str(error.value)


@pytest.mark.parametrize("name", ["adam-acr", "adam-radam"])
def test_b2_too_short_to_rectify(name):
    with pytest.raises(ValueError, match=r"b2 must be above 0\.6"):
        step(build(name, b2=0.5))


@pytest.mark.parametrize("name", PRECONDITIONERS)
@pytest.mark.parametrize("dtype", ["complex64", "int32"])
def test_parameters_must_be_real(name, dtype):
    with pytest.raises(TypeError, match=rf"params\['w'\].*{dtype}"):
        build(f"{name}-none").init({"w": jnp.ones(2, dtype)})


def test_rectifier_has_to_come_next():
    alone = acr_optax.precondition_by_adam()
    with pytest.raises(TypeError, match="A rectifier has to come right after"):
        step(optax.chain(alone, optax.scale(2), acr_optax.unrectified()))
    with pytest.raises(TypeError, match="A rectifier has to come right after"):
        step(alone, jnp.ones(2))
    # Here JAX compares the two structures first, and speaks for itself.
    with pytest.raises(ValueError, match="Preconditioned"):
        step(alone)


@pytest.mark.parametrize("rectifier", RECTIFIERS.values())
def test_rectifier_refuses_plain_updates(rectifier):
    with pytest.raises(TypeError, match="precondition_by_adam"):
        step(optax.chain(optax.scale_by_adam(), rectifier()))


@pytest.mark.parametrize("name", ["sophia-acr", "adahessian-none"])
def test_missing_curvature(name):
    tx = build(name)
    for extra in {}, {"obj_fn": bowl}:
        with pytest.raises(ValueError, match=r"(?s)got neither.*value_fn=lambda.*obj_fn"):
            step(tx, **extra)
    with pytest.raises(ValueError, match="value_fn must be a function"):
        step(tx, value_fn=1.0)
    with pytest.raises(ValueError, match="value_fn needs params"):
        tx.update(PARAMS, tx.init(PARAMS), value_fn=bowl)
    with pytest.raises(ValueError, match="hessian_diagonal must be shaped like"):
        step(tx, hessian_diagonal={"w": jnp.ones((2, 1))})
    with pytest.raises(ValueError, match=r"(?s)masked parameters.*mask_compatible_extra_args"):
        step(optax.masked(tx, [True, False]), [PARAMS, PARAMS], value_fn=bowl)


def test_inject_hyperparams_advice():
    inject = optax.inject_hyperparams
    with pytest.raises(ValueError, match=r"static_args=\('max_precond_dim',\)"):
        jax.jit(inject(acr_optax.soap)(1e-3).init)(PARAMS)
    with pytest.raises(ValueError, match=r"b2.*hyperparam_dtype"):
        inject(acr_optax.adam)(1e-3, b2=0.999).init(jnp.ones(2, jnp.bfloat16))
    with pytest.raises(ValueError, match=r"b1.*inject_hyperparams"):
        acr_optax.adam(1e-3, b1=optax.constant_schedule(0.9))


def test_diagnostics_needs_one_acr_state():
    tx = build("adam-acr")
    for state, message in [
        (build("adam-none").init(PARAMS), "got 0"),
        ([tx.init(PARAMS)] * 2, "got 2"),
        (jax.vmap(tx.init)(PARAMS), "jax.vmap"),
    ]:
        with pytest.raises(ValueError, match=message):
            acr_optax.diagnostics(state)


def test_apply_gradients_needs_a_train_state():
    with pytest.raises(TypeError, match="state must be a Flax TrainState, got dict"):
        acr_optax.apply_gradients(PARAMS, PARAMS)
