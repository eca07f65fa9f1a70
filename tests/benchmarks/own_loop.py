"""What `derivatives` and `samples=` save in a plain Flax loop on Burgers' equation, in CPU time.

python -m tests.benchmarks.own_loop
"""

import functools
import statistics
import time

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import acr_optax


class MLP(nn.Module):
    width: int
    depth: int

    @nn.compact
    def __call__(self, z):
        for _ in range(self.depth):
            z = nn.tanh(nn.Dense(self.width, param_dtype=float)(z))
        return nn.Dense(1, param_dtype=float)(z)[0]


def by_taylor(model, params, point):
    u = functools.partial(model.apply, params)
    value, u_t, u_x, u_xx = acr_optax.derivatives(u, point, [(), (0,), (1,), (1, 1)])
    return u_t + value * u_x - 0.1 * u_xx


def by_nested_grad(model, params, point):
    def u(t, x):
        return model.apply(params, jnp.stack([t, x]))

    u_t, u_x = jax.grad(u, 0), jax.grad(u, 1)
    return u_t(*point) + u(*point) * u_x(*point) - 0.1 * jax.grad(u_x, 1)(*point)


def on_all(residual, points):
    return lambda params: jax.vmap(residual, (None, 0))(params, points)


def compare(model, count, repeats, contenders):
    """Takes turns, so that a busy machine slows all alike."""
    points = jnp.asarray(np.random.default_rng(0).uniform(size=(count, 2)))
    params = jax.jit(model.init)(jax.random.key(0), points[0])
    compiled = {name: jax.jit(f).lower(params, points).compile() for name, f in contenders.items()}
    times = {name: [] for name in compiled}
    for _ in range(repeats):
        for name, function in compiled.items():
            began = time.process_time()
            jax.block_until_ready(function(params, points))
            times[name].append(time.process_time() - began)
    print(f"{optax.tree.size(params)} parameters, {count} points, {points.dtype}")
    for name, seconds in times.items():
        print(f"  {name}: {1e3 * statistics.median(seconds):.1f} ms", flush=True)


def gradients():
    def gradient(way, params, points):
        residuals = on_all(functools.partial(way, model), points)
        return jax.grad(lambda params: jnp.mean(residuals(params) ** 2))(params)

    model, ways = MLP(64, 4), (by_nested_grad, by_taylor)
    compare(model, 1024, 30, {way.__name__: functools.partial(gradient, way) for way in ways})


def gauss_newton_updates():
    model, tx = MLP(12, 3), acr_optax.gauss_newton()
    residual = functools.partial(by_taylor, model)

    def whole(params, points):
        return tx.update(None, tx.init(params), params, residual_fn=on_all(residual, points))

    def by_sample(params, points):
        return tx.update(None, tx.init(params), params, residual_fn=residual, samples=points)

    compare(model, 1024, 5, {"an update": whole, "an update with samples=": by_sample})


if __name__ == "__main__":
    gradients()
    jax.config.update("jax_enable_x64", True)
    gauss_newton_updates()
