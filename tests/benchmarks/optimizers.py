"""Times the optimizers: `python -m tests.benchmarks.optimizers [update] [compile] [vmap]`."""

import itertools
import statistics
import sys
import time

import jax
import numpy as np
import optax

import acr_optax
from tests.benchmarks.leafwise_soap import leafwise_soap

PERIOD = 10  # Steps per timed call: one refresh at the default frequency.
ROUNDS = 15


def plain_soap():
    return acr_optax.soap(1e-3, rectifier=acr_optax.unrectified())


def random_tree(shapes, *leading):
    rng = np.random.default_rng(0)
    return [jax.device_put(rng.standard_normal((*leading, *s), np.float32)) for s in shapes]


def mlp_shapes(depth, width):
    widths = [2, *[width] * depth, 1]
    return [shape for pair in itertools.pairwise(widths) for shape in (pair, pair[1:])]


def stepper(tx, shapes, seeds=None):
    """A function that takes `PERIOD` more steps, of one run or of `seeds` under `vmap`."""

    def step(carry, grads):
        params, state = carry
        updates, state = tx.update(grads, state, params)
        return (optax.apply_updates(params, updates), state), None

    def run(carry, grads):
        return jax.lax.scan(step, carry, grads)[0]

    batch, lift = ((), lambda f: f) if seeds is None else ((seeds,), jax.vmap)
    params, grads = random_tree(shapes, *batch), random_tree(shapes, *batch, PERIOD)
    carry = params, jax.jit(lift(tx.init))(params)
    run = jax.jit(lift(run), donate_argnums=0)

    def advance():
        nonlocal carry
        carry = jax.block_until_ready(run(carry, grads))

    advance()
    return advance


def median_seconds(functions, rounds=ROUNDS):
    """The functions take turns, so that a drift in the machine's speed hits all alike."""
    seconds = [[] for _ in functions]
    for _ in range(rounds):
        for function, times in zip(functions, seconds, strict=True):
            start = time.perf_counter()
            function()
            times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in seconds]


def time_update():
    for depth, width in (4, 256), (12, 64), (4, 32):
        optimizers = leafwise_soap(1e-3), plain_soap(), acr_optax.soap(1e-3)
        seconds = median_seconds([stepper(tx, mlp_shapes(depth, width)) for tx in optimizers])
        leafwise, plain, with_acr = (1e3 * s / PERIOD for s in seconds)
        print(
            f"{depth}x{width}: leaf by leaf {leafwise:.3f} ms, plain SOAP {plain:.3f} ms "
            f"({leafwise / plain:.2f}x faster), with ACR {with_acr:.3f} ms"
        )


def time_compile():
    def compiler(make, leaves):
        params = random_tree([(64, 64)] * leaves)
        state = jax.eval_shape(make().init, params)

        def compile_update():
            jax.clear_caches()
            jax.jit(make().update).lower(params, state, params).compile()

        return compile_update

    for name, make in ("plain SOAP", plain_soap), ("SOAP + ACR", lambda: acr_optax.soap(1e-3)):
        few, many = median_seconds([compiler(make, 10), compiler(make, 100)], rounds=3)
        print(f"{name}: 10 leaves {few:.2f} s, 100 leaves {many:.2f} s ({many / few:.2f}x)")


def time_vmap():
    for depth, width in (4, 32), (12, 64), (4, 256):
        tx, shapes = acr_optax.soap(1e-3), mlp_shapes(depth, width)
        one, eight = median_seconds([stepper(tx, shapes), stepper(tx, shapes, seeds=8)], rounds=7)
        print(
            f"{depth}x{width}: 8 seeds under vmap take {eight / (8 * one):.2f}x of 8 runs in turn"
        )


if __name__ == "__main__":
    benchmarks = {"update": time_update, "compile": time_compile, "vmap": time_vmap}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
