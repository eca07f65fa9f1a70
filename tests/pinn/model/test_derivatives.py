import functools
import itertools
import math
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acr_optax import _taylor, pinn
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.layout import BlockParams, Layout
from acr_optax.pinn._model.network import Network
from tests.pinn.helpers import series_of

pytestmark = pytest.mark.usefixtures("x64")

POINT = np.array([0.3, -0.4])
LAYOUT = Layout({"t": (0, 2), "x": (-1, 3)}, ("x",), {"u": ("t", "x"), "v": ("t", "x")}, {})


def nested(function, index):
    """The independent answer: one `jax.grad` for each differentiation."""
    for axis in index:
        function = functools.partial(lambda f, axis, p: jax.grad(f)(p)[axis], function, axis)
    return function


def piece(params):
    return BlockParams(params, LAYOUT.frame())


def up_to(order):
    return [i for n in range(order + 1) for i in itertools.combinations_with_replacement((0, 1), n)]


def test_every_derivative_to_sixth_order_matches_the_closed_form():
    series = jax.jit(
        lambda p: _taylor.derivatives(lambda p: jnp.sin(2 * p[0]) * jnp.exp(p[1] / 2), p, up_to(6))
    )(POINT)
    for index, value in series.items():
        n, m = index.count(0), index.count(1)
        expected = 2.0 ** (n - m) * np.sin(2 * POINT[0] + n * np.pi / 2) * np.exp(POINT[1] / 2)
        np.testing.assert_allclose(value, expected, rtol=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda p: jnp.tanh(p[0] * p[1]) / jnp.cos(p[1]) + p[0] ** 3 / 2,
        lambda p: jnp.where(p[0] > 0, jax.nn.softplus(p[1] * p[0]), 0) * jnp.sqrt(2 + p[1]),
        lambda p: jax.lax.scan(lambda c, _: (jnp.sin(c * p[1]), None), p[0], length=2)[0],
        lambda p: jax.lax.cond(p[0] > 0, lambda: p[0] ** p[1], lambda: p[0]),
        lambda p: p[jnp.argmax(p)] * jnp.max(p) * (p @ p),
    ],
)
def test_any_operation_matches_nested_grad(function):
    wanted = [(), (0,), (0, 1), (1, 1), (0, 1, 1)]
    series = jax.jit(lambda p: _taylor.derivatives(function, p, wanted))(POINT)
    expected = jax.jit(lambda p: {index: nested(function, index)(p) for index in wanted})(POINT)
    for index in wanted:
        np.testing.assert_allclose(series[index], expected[index], rtol=1e-10, atol=1e-12)


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x):
        shift = self.variable("constants", "shift", lambda: jnp.linspace(0, 1, 4))
        return nn.Dense(2)(nn.gelu(nn.LayerNorm()(nn.Dense(4)(x)) + shift.value))


def nnx_model():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    rngs = nnx.Rngs(0)
    return nnx.Sequential(nnx.Linear(3, 4, rngs=rngs), nnx.swish, nnx.Linear(4, 2, rngs=rngs))


@pytest.mark.parametrize(
    ("make_model", "names"),
    [
        (lambda: pinn.MLP(width=4, depth=2), "txxx"),
        (lambda: pinn.MLP(4, 1, "sin", fourier_scale=1.0, harmonics=2, factorize=True), "txx"),
        (lambda: pinn.ResNet(width=4, depth=1), "tx"),
        (lambda: pinn.PirateNet(width=4, depth=1), "xx"),
        (lambda: pinn.PartitionOfUnity(width=4, depth=1, regions=3), "xx"),
        (Normalised, "tx"),
        (nnx_model, "xx"),
    ],
)
def test_a_model_and_its_parameter_gradient_match_nested_grad(make_model, names):
    network = Network(LAYOUT, make_model(), {"v": lambda raw, t, x: jnp.sin(x) + t * raw})
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(network.init, jax.random.key(0))
    params = jax.tree.map(lambda leaf: random.normal(size=leaf.shape) / 2, shapes)

    def ours(params):
        return network.evaluate(lambda v, t, x: v.d(*names)(t, x), piece(params), jnp.array(POINT))

    def theirs(params):
        index = ["tx".index(name) for name in names]
        return nested(lambda point: network.fields(piece(params), point)[1], index)(
            jnp.array(POINT)
        )

    results = [jax.tree.leaves(jax.jit(jax.value_and_grad(f))(params)) for f in (ours, theirs)]
    assert abs(results[1][0]) > 1e-6
    for result, expected in zip(*results, strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-8, atol=1e-11)


def evaluate(residual, passes=None):
    def group(coordinates, point):
        (passes if passes is not None else []).append(coordinates)
        return jnp.stack([point[0] ** 2 * point[1] ** 3, point[0] * point[1]])

    values = {"t": jnp.array(2.0), "x": jnp.array(3.0)}
    return derivatives.evaluate(residual, LAYOUT.fields, series_of(group, values), values)


def test_all_derivatives_of_all_fields_come_from_one_pass():
    def residual(u, v, t, x):
        return u(t, x), u.d("x").d("t")(t, x), u.d("x", "x", "x")(x=x, t=t), v.d("t")(t, x)

    passes = []
    assert evaluate(residual, passes) == (108, 108, 24, 3)
    assert len(passes) == 1


def test_a_field_can_be_read_at_other_points_and_under_grad():
    def residual(u, t, x):
        return u.d("x")(t, 1), u(t - 1, x), jax.grad(lambda y: u(t, y))(x)

    assert evaluate(residual) == (12, 27, 108)


@pytest.mark.parametrize(
    ("residual", "message"),
    [
        (lambda u, t, x: u(x, t), r"u\(t, x\), in that order"),
        (lambda u, x: u(x), r"u\(t, x\)"),
        (lambda u, t, x: u.d("y")(t, x), "unknown coordinate of u: 'y'"),
        (lambda u, t, x: u.d(x)(t, x), "takes names"),
        (lambda u, t, xx: u(t, xx), "unknown argument 'xx'; did you mean 'x'"),
    ],
)
def test_a_wrong_call_says_what_is_right(residual, message):
    with pytest.raises((TypeError, ValueError), match=message):
        evaluate(residual)


def test_products_ask_for_the_highest_precision():
    network = Network(LAYOUT, pinn.MLP(), {})
    params = jax.eval_shape(network.init, jax.random.key(0))
    slope = jax.jit(
        lambda p: network.evaluate(lambda u, t, x: u.d("x")(t, x), piece(p), jnp.ones(2))
    )
    products = [line for line in slope.lower(params).as_text().splitlines() if "dot_gen" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


def laplacian_in(dimensions, width, transforms):
    names = tuple(f"x{axis}" for axis in range(dimensions))
    layout = Layout(dict.fromkeys(names, (-1, 1)), (), {"u": names}, {})
    network = Network(layout, pinn.MLP(width=width, depth=2), transforms)

    def residual(u, **point):
        return sum(u.d(name, name)(*map(point.get, names)) for name in names)

    shapes = jax.eval_shape(network.init, jax.random.key(0))
    program = jax.jit(functools.partial(network.evaluate, residual))
    return program.lower(BlockParams(shapes, layout.frame()), np.zeros(dimensions)).as_text()


@pytest.mark.parametrize(
    ("transforms", "operations"),
    [({}, 101), ({"u": lambda raw, **point: raw * math.prod(point.values())}, 3)],
)
def test_a_laplacian_in_50_dimensions_takes_few_products(transforms, operations):
    width = 7
    operands = re.findall(
        r"dot_general.*: \(tensor<(.*)xf64>, tensor<(.*)xf64>\)",
        laplacian_in(50, width, transforms),
    )
    hidden = [left for left, right in operands if right == f"{width}x{width}"]
    vectors = sum(math.prod(map(int, shape.split("x"))) for shape in hidden) / width
    assert 50 < vectors <= 2 * (50 + 2)  # the forward Laplacian takes d + 2
    assert len(hidden) <= operations  # a long program is stacked, to compile in good time


def test_stacked_derivatives_match_the_closed_form(monkeypatch):
    monkeypatch.setattr(_taylor, "_MANY_COPIES", 0)
    rates = np.linspace(0.5, 1.5, 20)
    point = np.linspace(-0.2, 0.3, 20)
    wanted = [(), (0, 1), (1, 1), (2,), (19, 19, 19), *((a,) * (2 + a // 11) for a in range(3, 20))]

    def function(p):
        return jnp.sin(rates @ p)

    series = jax.jit(lambda p: _taylor.derivatives(function, p, wanted))(point)
    assert set(series) == set(wanted)
    for index, value in series.items():
        expected = rates[list(index)].prod() * np.sin(rates @ point + len(index) * np.pi / 2)
        np.testing.assert_allclose(value, expected, rtol=1e-12)
