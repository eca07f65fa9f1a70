"""Natural SOAP: its step against NumPy's, what it reaches, and the optimizers' contract."""

import functools
from pathlib import Path

import chex
import flax.linen as nn
import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.linalg
from flax.training.train_state import TrainState

import acr_optax
from tests.helpers import HIGHEST, precisions_of_products, primitives
from tests.optimizers.helpers import RECTIFIERS, layer, random_tree
from tests.optimizers.test_contract import through_flax, through_orbax

STORED = Path(__file__).with_name("stored_states") / "natural_soap.msgpack"
T = np.linspace(0, 1, 20, dtype=np.float32)
START = {"size": np.float32(1), "rate": np.float32(1)}


def decay(params, t, rate=3):
    return params["size"] * jnp.exp(-params["rate"] * t) - 2 * jnp.exp(-rate * t)


def descent(tx, residual_fn, samples=None):
    """One program for any number of steps. `samples` may be a function of the step's number."""

    def step(number, carry):
        params, state = carry
        batch = samples(number) if callable(samples) else samples
        updates, state = tx.update(None, state, params, residual_fn=residual_fn, samples=batch)
        return optax.apply_updates(params, updates), state

    @jax.jit
    def run(params, state, steps):
        return jax.lax.fori_loop(0, steps, step, (params, state or tx.init(params)))

    return run


def descend(tx, params, steps, residual_fn, samples=None, state=None):
    """The last parameters and state."""
    return descent(tx, residual_fn, samples)(params, state, steps)


def plain(**settings):
    stage = acr_optax.precondition_by_natural_soap(**settings)
    return optax.chain(stage, acr_optax.unrectified(), optax.scale_by_learning_rate(1.0))


@pytest.mark.usefixtures("x64", "strict")
@pytest.mark.parametrize(
    ("rows", "width"), [(6, 3), (6, 24), (30, 3)], ids=["written out", "factored", "tall"]
)
def test_a_step_follows_its_formula(rows, width):
    shapes = {"inputs": (width,), "outputs": (width,), "target": ()}
    inputs, outputs, targets = samples = tuple(random_tree(shapes, rows, dtype=float).values())
    start = {"b": np.zeros(width), "w": np.zeros((width, width))}
    tx = plain(ridge=1e-2, radius=1e3, precondition_frequency=2)
    run = descent(tx, layer, samples)
    params, state = run(start, jax.jit(tx.init)(start), 5)
    after, (new, *_) = run(params, state, 1)
    old = jax.device_get(state[0])

    jacobian = np.hstack([outputs, np.einsum("ni,no->nio", inputs, outputs).reshape(rows, -1)])
    origin, velocity = (np.append(tree["b"], tree["w"]) for tree in (params, old.velocity))
    pace = np.clip(rows / min(jacobian.shape[1], 384), 0.25, 1)
    floor, ahead = pace**2 * 0.3 * float(new.mean_loss), (1 - pace * 0.3) * velocity
    (of_b,), (of_w,) = old.soap.nu
    ((q,),), ((q_left,), (q_right,)) = old.soap.bases

    def inverse(basis, moments, mean, power):
        return basis.T / ((moments / mean + 1e-6) * mean**power + floor**power) @ basis

    left, right = (
        inverse(basis, of_w.mean(axis), of_w.mean(), 0.5)
        for basis, axis in ((q_left, 1), (q_right, 0))
    )
    metric = scipy.linalg.block_diag(inverse(q, of_b, of_b.mean(), 1), np.kron(left, right))
    kernel = jacobian @ metric @ jacobian.T
    ridge = old.ridge_factor * 1e-2 * np.trace(kernel) / min(jacobian.shape)
    target = jacobian @ (origin - ahead) - targets
    change = metric @ jacobian.T @ np.linalg.solve(kernel + ridge * np.eye(rows), target)
    step = origin - np.append(after["b"], after["w"])
    assert np.abs(change).max() > 1e-3
    np.testing.assert_allclose(step, pace * (ahead + change), atol=1e-9)


@pytest.mark.parametrize(
    ("sketch_size", "fresh", "within"),
    [(384, False, 0.01), (24, False, 0.5), (384, True, 0.5)],
    ids=["whole", "sketched", "minibatches"],
)
def test_it_finds_the_weighted_least_squares_fit_of_noisy_readings(sketch_size, fresh, within):
    random = np.random.default_rng(0)
    matrix, noise = random.normal(size=(200, 30)), random.choice([0.01, 0.1], 200)
    readings = matrix @ random.normal(size=30) / 5 + noise * random.normal(size=200)
    weighted = matrix / noise[:, None]
    best = np.linalg.lstsq(weighted, readings / noise)[0]
    table = jnp.float32(np.c_[weighted, readings / noise])

    def samples(number):
        return jax.random.choice(jax.random.key(number), table, (24,)) if fresh else table

    tx = acr_optax.natural_soap(total_steps=2000, sketch_size=sketch_size)
    found, _ = descend(tx, jnp.zeros(30), 2000, lambda x, row: row[:-1] @ x - row[-1], samples)

    def standard_errors_off(fit):
        return np.linalg.norm(weighted @ (fit - best)) / 30**0.5

    assert standard_errors_off(np.linalg.lstsq(matrix, readings)[0]) > 3
    assert standard_errors_off(found) < within


def test_a_flax_pinn_reaches_five_digits_in_float32():
    model = nn.Sequential([nn.Dense(24), nn.tanh, nn.Dense(24), nn.tanh, nn.Dense(1)])

    def u(params, x):
        return x * (1 - x) * model.apply(params, 2 * x - 1)

    def equation(params, x):
        (u_xx,) = acr_optax.derivatives(lambda x: u(params, x), x, [(0, 0)])
        return u_xx + (3 * np.pi) ** 2 * jnp.sin(3 * np.pi * x)

    @jax.jit
    def step(state):
        points = jax.random.uniform(jax.random.key(state.step), (512, 1))
        return acr_optax.apply_gradients(state, state.params, residual_fn=equation, samples=points)

    tx = acr_optax.natural_soap(total_steps=150, sketch_size=64)
    params = jax.jit(model.init)(jax.random.key(0), jnp.zeros(1))
    state = jax.jit(lambda: TrainState.create(apply_fn=None, params=params, tx=tx))()
    for _ in range(150):
        state = step(state)
    assert np.abs(u(state.params, T[:, None])[:, 0] - np.sin(3 * np.pi * T)).max() < 2e-5


def test_nnx_passes_the_residuals_on():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # it can lag behind JAX
    model = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, acr_optax.natural_soap(total_steps=60), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer):
        graph, params = nnx.split(model)

        def misfit(params, t):
            return nnx.merge(graph, params)(t) - (3 * t + 1)

        optimizer.update(model, params, residual_fn=misfit, samples=T[:, None])

    for _ in range(60):
        step(model, optimizer)
    np.testing.assert_allclose([model.kernel[0, 0], model.bias[0]], [3, 1], atol=1e-4)


@pytest.mark.usefixtures("x64", "strict")
def test_it_trains_leaves_of_any_rank_and_dtype():
    shapes = [(), (2,), (1, 2), (0, 2), (2, 2, 2)]
    start = random_tree({str(shape): shape for shape in shapes})
    start |= {"half": jnp.ones(3, jnp.bfloat16), "double": jnp.ones((2, 2)), "none": None}
    params, state = descend(acr_optax.natural_soap(total_steps=60), start, 60, lambda p: p)
    chex.assert_trees_all_equal_dtypes(params, start)
    assert all(leaf.dtype.itemsize >= 4 for leaf in jax.tree.leaves(state))
    assert all(np.all(np.abs(np.float32(leaf)) < 1e-3) for leaf in jax.tree.leaves(params))


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_updates_under_the_rounding_of_a_parameter_add_up(dtype):
    gap = float(jnp.finfo(dtype).eps)
    tx = acr_optax.natural_soap(total_steps=10**6, learning_rate=gap / 40)
    found, _ = descend(tx, jnp.ones(1, dtype), 1000, lambda x: jnp.float32(x) - 100)
    # Each direction is clipped to 2.
    assert (float(found[0]) - 1) / gap == pytest.approx(1000 * 2 / 40, rel=0.1)


def test_it_takes_an_empty_tree():
    assert descend(acr_optax.natural_soap(total_steps=2), {}, 2, lambda _: jnp.ones(2))[0] == {}


@pytest.mark.parametrize("rectifier", RECTIFIERS)
def test_any_rectifier_follows_it(rectifier):
    stage = acr_optax.precondition_by_natural_soap()
    tx = optax.chain(stage, RECTIFIERS[rectifier](), optax.scale_by_learning_rate(0.25))
    params, _ = descend(tx, START, 200, decay, T)
    np.testing.assert_allclose([params["size"], params["rate"]], [2, 3], rtol=1e-4)


def test_members_of_a_vmap_equal_their_own_runs_at_any_scale_of_the_residuals():
    def run(rate, seed, scale):
        tx = acr_optax.natural_soap(total_steps=20, seed=seed)
        return descend(tx, START, 12, lambda p, t: scale * decay(p, t, rate), T)[0]["rate"]

    rates, seeds = np.float32([2, 5]), np.uint32([0, 1])
    alone = list(map(jax.jit(run), rates, seeds, np.float32([1, 1])))
    together = jax.vmap(run)(rates, seeds, np.float32([2**-20, 2**20]))
    assert 1.1 < alone[0] < alone[1]
    np.testing.assert_allclose(together, alone, rtol=1e-3)


def test_settings_can_be_injected():
    static = "sketch_size", "max_precond_dim", "max_gigabytes"
    tx = optax.inject_hyperparams(acr_optax.natural_soap, static_args=static)(total_steps=80)
    assert descend(tx, START, 80, decay, T)[0]["rate"] == pytest.approx(3, rel=1e-4)


def test_a_batch_that_is_not_finite_costs_one_step():
    def samples(number):
        return jnp.where(number == 9, np.nan, T)

    tx = acr_optax.natural_soap(total_steps=100)
    run = descent(tx, decay, samples)
    before, _ = run(START, None, 9)
    after, state = run(START, None, 10)
    chex.assert_trees_all_equal(before, after)
    assert np.isnan(state[0].loss)
    assert descend(tx, after, 90, decay, T, state)[0]["rate"] == pytest.approx(3, rel=1e-4)


def test_it_does_not_step_to_where_the_residuals_are_not_finite():
    # The whole Gauss-Newton step from 1 ends at -3.6.
    found, _ = descend(plain(), np.float32([1]), 200, lambda x: jnp.log(100 * x))
    assert found == pytest.approx(0.01, rel=1e-4)


def test_failed_factorisations_raise_the_ridge_until_it_holds():
    samples = jax.tree.map(np.float32, (np.ones((8, 3)), np.ones((8, 3)), np.ones(8)))
    start = {"b": np.zeros(3, np.float32), "w": np.zeros((3, 3), np.float32)}
    _, (state, *_) = descend(plain(ridge=1e-15), start, 150, layer, samples)
    assert state.ridge_factor > 1e4
    assert state.loss < 1e-8


def test_it_resumes_bit_for_bit_with_donation_and_one_trace(tmp_path):
    tx = acr_optax.natural_soap(total_steps=12)
    chex.clear_trace_counter()

    @functools.partial(jax.jit, donate_argnums=0)
    @chex.assert_max_traces(n=1)
    def step(run):
        updates, state = tx.update(None, run["state"], run["params"], residual_fn=decay, samples=T)
        return {"params": optax.apply_updates(run["params"], updates), "state": state}

    def train(restore):
        run = jax.tree.map(jnp.array, {"params": START, "state": tx.init(START)})
        for call in range(12):
            run = step(jax.tree.map(jnp.array, restore(run, tmp_path)) if call == 7 else run)
        return run

    unbroken = train(lambda run, _: run)
    chex.assert_trees_all_equal(unbroken, train(through_flax), train(through_orbax))


def stored_run(params=None, state=None, steps=8):
    samples = tuple(random_tree({"inputs": (3,), "outputs": (3,), "target": ()}, 30).values())
    params = params or random_tree({"b": (3,), "w": (3, 3)})
    return descend(acr_optax.natural_soap(total_steps=30), params, steps, layer, samples, state)


def test_a_stored_state_goes_on_as_in_its_own_release():
    params, state = jax.eval_shape(stored_run)
    template = {"params": params, "state": state, "later": params}
    stored = flax.serialization.from_bytes(template, STORED.read_bytes())
    later, _ = stored_run(stored["params"], stored["state"])
    chex.assert_trees_all_close(later, stored["later"], rtol=0, atol=1e-4)


def wide_update(rows, **settings):
    """The update of a layer of 256 x 256, and the shapes of its arguments."""
    tx = acr_optax.natural_soap(total_steps=10, **settings)
    params = {"b": jnp.zeros(256), "w": jnp.zeros((256, 256))}
    samples = [jax.ShapeDtypeStruct(s, np.float32) for s in ((rows, 256), (rows, 256), (rows,))]

    def update(params, state, samples):
        return tx.update(None, state, params, residual_fn=layer, samples=samples)

    return update, params, jax.eval_shape(tx.init, params), samples


def test_a_wide_layer_needs_no_jacobian_and_lowers_for_accelerators():
    update, *arguments = wide_update(100)
    for platform in "tpu", "cuda":
        module = jax.export.export(jax.jit(update), platforms=[platform])(*arguments).mlir_module()
        assert "100x1x256xf32" in module
        for absent in "callback", "lapack", "f64", "256x256x100", "100x256x256", "100x1x256x256":
            assert absent not in module
    assert precisions_of_products(update, *arguments) == {HIGHEST}


def test_the_kernel_of_a_large_batch_is_that_of_its_sketch():
    update, *arguments = wide_update(20_000)
    equations = primitives(jax.make_jaxpr(update)(*arguments))
    sides = {e.invars[0].aval.shape for e in equations if e.primitive.name == "cholesky"}
    assert sides == {(384, 384)}


def test_too_large_a_batch_is_refused_as_it_is_traced():
    with pytest.raises(MemoryError, match=r"natural SOAP needs about .* GB for 10,000,000 resid"):
        jax.eval_shape(*wide_update(10**7))


@pytest.mark.parametrize(
    "setting",
    [{"total_steps": 0}, {"b1": 1}, {"ridge": 0}, {"damping": -1}, {"sketch_size": 1.5}],
    ids=str,
)
def test_a_bad_setting_is_refused_by_name(setting):
    with pytest.raises(ValueError, match=f"^{next(iter(setting))} must be"):
        acr_optax.natural_soap(**{"total_steps": 10} | setting)


def test_a_call_with_gradients_alone_says_what_is_right():
    tx = acr_optax.natural_soap(total_steps=10)
    with pytest.raises(ValueError, match=r"(?s)needs residual_fn.*tx\.update\(grads"):
        tx.update(START, tx.init(START), START)


if __name__ == "__main__" and not STORED.exists():  # Never rewrite it.
    params, state = stored_run()
    content = {"params": params, "state": state, "later": stored_run(params, state)[0]}
    STORED.write_bytes(flax.serialization.to_bytes(content))
