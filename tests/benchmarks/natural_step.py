"""A step of natural SOAP on KdV: against its own matrix products, and as the network grows.

taskset -c 0 python -m tests.benchmarks.natural_step
"""

import math
import time

import jax
import numpy as np
import optax
from jax.interpreters.partial_eval import dce_jaxpr

import acr_optax
from tests.benchmarks.race.problems import Pinn, kdv

BATCH, STEPS = 384, 20  # one refresh of the bases


def seconds(function, *arguments, repeats=2):
    jax.block_until_ready(function(*arguments))
    began = time.process_time()
    for _ in range(repeats):
        jax.block_until_ready(function(*arguments))
    return (time.process_time() - began) / repeats


def multiplications(jaxpr):
    """Those of every step's products. The refresh of the bases, in its loop, does not count."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("jit", "scan"):
            inner = equation.params["jaxpr"].jaxpr
            total += equation.params.get("length", 1) * multiplications(inner)
        elif equation.primitive.name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
            total += depth * equation.outvars[0].aval.size
    return total


def measure(width):
    pinn, tx = Pinn(kdv(), width), acr_optax.natural_soap(total_steps=1000)

    def step(number, carry):
        params, state = carry
        functions, samples = pinn.batch(params, jax.random.key(number), BATCH)
        updates, state = tx.update(None, state, params, residual_fn=functions, samples=samples)
        return optax.apply_updates(params, updates), state

    params = pinn.init(0)
    carry = params, tx.init(params)
    loop = jax.jit(lambda carry: jax.lax.fori_loop(0, STEPS, step, carry)).lower(carry).compile()
    memory = loop.memory_analysis()
    each = seconds(loop, loop(carry), repeats=1) / STEPS
    square = np.ones((1024, 1024), np.float32)
    rate = 1024**3 / seconds(
        jax.jit(jax.numpy.matmul), *jax.device_put((square, square)), repeats=20
    )
    traced = jax.make_jaxpr(step)(0, carry).jaxpr
    products = multiplications(dce_jaxpr(traced, [True] * len(traced.outvars))[0]) / rate
    held = memory.temp_size_in_bytes + memory.argument_size_in_bytes
    print(
        f"4 x {width}, {optax.tree.size(params):,} parameters: {1e3 * each:.0f} ms, "
        f"{each / products:.2f} times its products, {held / 1e6:.0f} MB"
    )
    return np.array([each, held])


if __name__ == "__main__":
    small, large = measure(80), measure(256)
    print("time and memory grow {:.1f} and {:.1f} times".format(*large / small))
