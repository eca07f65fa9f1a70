"""The factored Jacobian and its products, against `jax.jacobian`."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import acr_optax
from acr_optax import _jacobian
from acr_optax._residuals import Residuals

pytestmark = pytest.mark.usefixtures("x64")
POINTS = np.random.default_rng(0).random((7, 2))


def linen():
    layers = [nn.Dense(width, param_dtype=float) for width in (5, 4, 1)]
    model = nn.Sequential([layers[0], nn.tanh, layers[1], nn.gelu, layers[2]])
    return jax.jit(model.init)(jax.random.key(0), POINTS[0]), lambda p, z: model.apply(p, z)[0]


def equinox():
    model = eqx.nn.MLP(2, "scalar", 4, 2, jnp.sin, key=jax.random.key(0))
    params, static = eqx.partition(model, eqx.is_inexact_array)
    return params, jax.jit(lambda p, z: eqx.combine(p, static)(z))


def by_taylor(u, z):
    value, u_t, u_xx = acr_optax.derivatives(u, z, [(), (0,), (1, 1)])
    return u_t - value * u_xx, u_xx


def by_nesting(u, z):
    return jax.grad(u)(z)[0] - u(z) * jax.hessian(u)(z)[1, 1], u(z)


@pytest.mark.parametrize(("model", "equation"), [(linen, by_taylor), (equinox, by_nesting)])
def test_dense_layers_are_factored_and_give_the_jacobians_products(model, equation):
    params, field = model()
    terms = [field, lambda p, z: jnp.stack(equation(lambda z: field(p, z), z))]
    samples = [POINTS[:3], POINTS]

    def all_rows(params):
        # The term with more derivatives comes first.
        rows = [jax.vmap(f, (None, 0))(params, z) for f, z in zip(terms, samples, strict=True)]
        return jnp.concatenate([rows[1].ravel(), rows[0]])

    random = np.random.default_rng(1)
    signs = jnp.asarray(random.choice([-1.0, 1.0], 17))
    changes = [random.normal(size=leaf.shape) for leaf in jax.tree.leaves(params)]

    @jax.jit
    def products(params):
        values, parts = Residuals(terms, samples, params).linearized(params)
        factored = [part for part in parts if isinstance(part, _jacobian.Factored)]
        assert len(factored) == 3
        return {
            "values": values,
            "matrix": _jacobian.as_matrix(parts),
            "push": sum(map(_jacobian.push, parts, changes)),
            "pull": jnp.concatenate([_jacobian.pull(part, signs).ravel() for part in parts]),
            "sketch": _jacobian.as_matrix([_jacobian.sketched(part, signs, 5) for part in parts]),
            "kernel": sum(map(_jacobian._factored_kernel, factored)),
        }

    leaves = jax.tree.leaves(jax.jit(jax.jacobian(all_rows))(params))
    matrix = np.hstack([leaf.reshape(17, -1) for leaf in leaves])
    weights = np.hstack([leaf.reshape(17, -1) for leaf in leaves if leaf.ndim == 3])
    expected = {
        "values": jax.jit(all_rows)(params),
        "matrix": matrix,
        "push": matrix @ np.concatenate([change.ravel() for change in changes]),
        "pull": signs @ matrix,
        "sketch": (np.eye(5)[np.arange(17) % 5].T * np.asarray(signs)) @ matrix,
        "kernel": weights @ weights.T,
    }
    for name, found in products(params).items():
        np.testing.assert_allclose(found, expected[name], atol=1e-12, err_msg=name)


def test_a_matrix_with_another_use_too_is_written_out():
    def residual(w, z):
        return jnp.sum(jnp.tanh(z @ w)) + w[0, 0] ** 2

    w = np.float64([[1, 2], [3, 4]]) / 5
    _, (part,) = jax.jit(Residuals(residual, POINTS, w).linearized)(w)
    np.testing.assert_allclose(part, jax.jit(jax.vmap(jax.grad(residual), (None, 0)))(w, POINTS))


def test_the_blocks_of_a_gram_matrix_fill_its_upper_triangle():
    matrix = np.random.default_rng(0).normal(size=(203, 3))
    found = jax.jit(_jacobian.upper_gram)(matrix)
    np.testing.assert_allclose(np.triu(found), np.triu(matrix @ matrix.T), atol=1e-12)
