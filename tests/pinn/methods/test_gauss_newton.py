"""The Gauss-Newton finish."""

import dataclasses
import functools
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from acr_optax import pinn
from acr_optax.pinn._core import precision
from acr_optax.pinn._loss.objective import on_all
from acr_optax.pinn._methods import dense, normal_equations
from acr_optax.pinn._methods.normal_equations import InChunks, WithJacobian
from acr_optax.pinn._model.layout import BlockParams
from acr_optax.pinn._train.options import Options
from acr_optax.pinn._train.training import Training
from tests.pinn.helpers import LINE, TINY, acr_pinn, files_of, fit, heat, objective_of, train

pytestmark = pytest.mark.usefixtures("no_pictures")
X = np.linspace(0, 1, 11)
FINISH = pinn.GaussNewton(steps=40, batch_size=64)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("form", "width"),
    [(InChunks, 8), (WithJacobian, 8), (WithJacobian, 30)],
    ids=["in chunks", "tall", "wide"],
)
def test_two_corrections_give_the_damped_step_and_its_geodesic_acceleration(
    form, width, monkeypatch
):
    monkeypatch.setattr(normal_equations, "CHUNK", 16)  # several chunks, the last one padded
    pair = pinn.Term(lambda u, x: (u.d("x")(x) - u(x) ** 2, u(x) - x), LINE, weight=3)
    problem = pinn.Problem(LINE, {"pair": pair, "data": pinn.Data(x=X, u=X**2)})
    objective = objective_of(problem, pinn.MLP(width, 1), batch_size=37)
    key, ridge = jax.random.key(0), 0.01
    params, batches = jax.jit(
        lambda: (objective.network.init(key), objective.weighted(objective.draw(key)))
    )()
    origin, unravel = ravel_pytree(params)

    @jax.jit
    def residuals(flat):
        rows = [
            jnp.sqrt(batch.weights)[:, None]
            * on_all(objective.residual(name), unravel(flat), batch)
            for name, batch in batches.items()
        ]
        return jnp.concatenate([part.ravel() for part in rows])

    @jax.jit
    def ours():
        system = form(objective, params, batches)
        solve = functools.partial(dense.solve, dense.factor(system.gram, ridge))
        _, first = system.correct(jnp.zeros_like(origin), solve, ridge)
        return first, system.correct(first, solve, ridge)[1]

    r, jacobian = np.asarray(residuals(origin)), np.asarray(jax.jacfwd(residuals)(origin))
    inverse = np.linalg.solve(jacobian.T @ jacobian + ridge * np.eye(len(origin)), jacobian.T)
    velocity = -inverse @ r
    acceleration = -inverse @ (2 * (residuals(origin + velocity) - r - jacobian @ velocity))
    np.testing.assert_allclose(ours(), [velocity, velocity + acceleration / 2], atol=1e-11)
    assert np.linalg.norm(acceleration) > 1e-2


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_the_gram_matrices_and_solves_of_an_ensemble_equal_numpys(backend, monkeypatch):
    if backend != "cpu":
        monkeypatch.setattr(jax, "default_backend", lambda: backend)
    matrices = np.random.default_rng(0).integers(-9, 9, (2, 7, 4)).astype(np.float32)
    grams = jax.vmap(dense.gram)(matrices)
    np.testing.assert_array_equal(np.triu(grams), np.triu(matrices.mT @ matrices))

    factors = jax.vmap(dense.factor)(jnp.triu(grams), jnp.zeros(2))
    solutions = jax.vmap(dense.solve)(factors, matrices[:, 0])
    expected = np.linalg.solve(matrices.mT @ matrices, matrices[:, 0, :, None])[..., 0]
    np.testing.assert_allclose(solutions, expected, atol=1e-6)


def test_ctrl_c_during_a_gram_product_is_an_interrupt_that_saves(tmp_path, monkeypatch):
    products, write_gram = [], dense._write_gram

    def interrupted(*buffers):
        products.append(None)
        if len(products) == 15:
            signal.raise_signal(signal.SIGINT)
        write_gram(*buffers)

    monkeypatch.setattr(dense, "_write_gram", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(fit(), polish=FINISH, out=tmp_path)
    assert pinn.load(tmp_path).metrics["step"][-1] == 30


def test_it_finds_an_unknown_beyond_float32_and_reloads_with_every_digit(tmp_path):
    rates = np.array([0.1, 0.2])  # a constant that float32 has seen first, and would round
    terms = {
        "growth": pinn.Term(lambda u, x, k: u.d("x")(x) - k * jnp.sum(rates) * u(x), LINE),
        "sensors": pinn.Data(x=X, u=np.exp(0.9 * X)),
    }
    problem = pinn.Problem(LINE, terms, unknowns={"k": 2})
    modes = []

    def note_mode(row):
        modes.append(jnp.zeros(()).dtype)

    finish = dataclasses.replace(FINISH, steps=100)
    run = train(problem, steps=200, polish=finish, out=tmp_path / "run", callback=note_mode)
    assert run.unknowns["k"] == pytest.approx(3, rel=1e-8)
    np.testing.assert_allclose(run.predict(x=X / 2)["u"], np.exp(0.45 * X), atol=1e-8)
    assert set(modes) == {np.dtype("float32")}
    assert (np.diff(run.metrics["loss"][2:]) <= 0).all()

    np.savetxt(tmp_path / "x.csv", X / 3, header="x", comments="")
    printed = acr_pinn("predict", tmp_path / "run", tmp_path / "x.csv")
    table = np.loadtxt(printed.stdout.splitlines()[1:], delimiter=",")
    np.testing.assert_array_equal(table[:, 1], run.predict(x=X / 3)["u"])


@pytest.mark.slow
def test_a_finish_can_be_added_later_and_resumes_bit_identical(tmp_path):
    options = {"sampling": "adaptive", "balance": "grad_norm", "seeds": 2}
    finish = pinn.GaussNewton(steps=25, batch_size=16)  # fewer residuals than parameters

    def interrupt(metrics):
        if metrics["step"] == 30:
            raise KeyboardInterrupt

    unbroken = train(heat(), polish=finish, **options)
    rough = train(heat(), out=tmp_path, **options)
    with pytest.raises(KeyboardInterrupt):
        train(heat(), out=tmp_path, polish=finish, callback=interrupt, **options)
    with pytest.raises(ValueError, match=r"polish\.batch_size changed from 16 to None"):
        train(heat(), out=tmp_path, **options)
    resumed = train(heat(), out=tmp_path, polish=finish, **options)
    np.testing.assert_equal(resumed.metrics, unbroken.metrics)
    np.testing.assert_equal(resumed.members(t=X, x=X), unbroken.members(t=X, x=X))
    assert resumed.summary["relative_l2"] < rough.summary["relative_l2"] / 20


def test_each_block_of_time_is_finished_before_the_next_starts():
    time = pinn.Box(t=(0, 2))
    terms = {
        "decay": pinn.Term(lambda u, t: u.d("t")(t) + u(t), time),
        "start": pinn.Term(lambda u, t: u(t) - 1, time.at(t=0)),
    }
    run = train(pinn.Problem(time, terms), march=2, polish=FINISH)
    np.testing.assert_allclose(run.predict(t=2 * X)["u"], np.exp(-2 * X), atol=1e-5)


def test_an_early_stop_gives_its_reason_and_keeps_the_best():
    # One point an iteration is always fitted, and the line never is.
    run = train(fit(), polish=pinn.GaussNewton(steps=1000, batch_size=1, patience=5))
    (reason,) = run.summary["early_stops"]
    assert "of 1000 steps: its loss on held-out points did not fall for 5 iterations" in reason
    assert len(run.metrics["step"]) < 50
    assert (np.diff(run.metrics["loss"][1:]) <= 0).all()


def test_what_cannot_be_finished_is_refused_before_the_first_phase(tmp_path, monkeypatch):
    with pytest.raises(MemoryError, match=r"Gauss-Newton finish needs .* polish\.batch_size"):
        train(fit(), pinn.MLP(512, 4), polish=pinn.GaussNewton(batch_size=10**6), out=tmp_path)
    assert precision.has_float64()
    monkeypatch.setattr(precision, "has_float64", lambda: False)
    with pytest.raises(ValueError, match=r"needs float64.*resume the run with it on a CPU or GPU"):
        train(fit(), polish=FINISH, out=tmp_path)
    assert files_of(tmp_path) == {}


def test_the_result_is_the_best_iterate_and_not_the_last():
    # With two points an iteration, the iterates wander.
    training = Training(
        fit(lambda x: jnp.sin(9 * x)),
        TINY,
        optax.adam(1e-2),
        Options(steps=1, polish=pinn.GaussNewton(batch_size=2), sampling="uniform"),
    )
    plan, finish = training.plan, training.plan.phases[1].stage
    block = plan.block(0, [])
    state, losses, iterates = finish.start(plan.seeds, 0, block, plan.first_params(0)), [], []
    x = np.asarray(state.method.held_out["fit"].points)[0]
    for done in range(30):
        state = finish.advance(state, block, done, done + 1)
        iterates.append(jax.device_get(state.method.iterate))
        u = training.solution.with_blocks([BlockParams(iterates[-1], block.frame)]).fields(x)[0]
        losses.append(np.mean((u - np.sin(9 * x)) ** 2))
    assert min(losses) < losses[-1]
    np.testing.assert_equal(jax.device_get(state.params), iterates[np.argmin(losses)])


@pytest.mark.parametrize(("edge", "gain"), [(1, 10), (0, 1)], ids=["in a batch", "held out"])
def test_a_finish_that_meets_a_nan_gives_its_best_and_the_reason(edge, gain):
    def cliff(x):  # which only float64 sees, and only some batches
        return jnp.where((abs(x - edge) < 2e-3) & (x.dtype == np.float64), jnp.nan, jnp.sin(x))

    run = train(fit(cliff, reference=lambda x: np.sin(x)), polish=FINISH)
    (reason,) = run.summary["early_stops"]
    assert "term 'fit' was NaN or infinite" in reason
    rough, finished = run.metrics["relative_l2"][[0, -1]]
    assert finished < 1.001 * rough / gain
    assert run.metrics["loss"][-1] != 0
