"""One run, for a given CPU time."""

import functools
import time

import jax
import jax.numpy as jnp
import optax

from tests.benchmarks.race.problems import PROBLEMS, Pinn

PARTS = 40


@functools.cache
def pinn_of(problem, width):
    return Pinn(PROBLEMS[problem](), width)


@functools.cache
def loop_of(pinn, build, takes_gradients, batch):
    """The settings and the number of steps are arguments, so that tuning compiles nothing."""

    @jax.jit
    def loop(carry, key, start, stop, steps, settings):
        tx = optax.with_extra_args_support(build(steps, **settings))

        def step(number, carry):
            params, state = carry
            functions, samples = pinn.batch(params, jax.random.fold_in(key, number), batch)

            def loss(params):
                terms = zip(functions, samples, strict=True)
                return sum(jnp.sum(jax.vmap(f, (None, 0))(params, z) ** 2) for f, z in terms)

            gradient = jax.grad(loss)(params) if takes_gradients else None
            updates, state = tx.update(
                gradient, state, params, residual_fn=functions, samples=samples
            )
            return optax.apply_updates(params, updates), state

        return jax.lax.fori_loop(start, stop, step, carry)

    return loop


def run(problem, entrant, settings, seconds, seed, width=32):
    """(seconds, steps, error) as it goes. The schedule's length follows the measured speed."""
    pinn, key = pinn_of(problem, width), jax.random.key(seed)
    loop = loop_of(pinn, entrant.build, entrant.takes_gradients, settings["batch"])
    settings = {name: jnp.float32(value) for name, value in settings.items() if name != "batch"}
    params = pinn.init(seed)
    carry, steps = (params, entrant.build(1, **settings).init(params)), 10**6
    jax.block_until_ready(loop(carry, key, 0, 1, steps, settings))
    curve, done, spent, stop = [], 0, 0.0, 10
    while stop > done:
        began = time.process_time()
        carry = jax.block_until_ready(loop(carry, key, done, stop, steps, settings))
        done, spent = stop, spent + time.process_time() - began
        curve.append((spent, done, pinn.error(carry[0])))
        steps = round(seconds * done / spent)
        stop = min(done + max(steps // PARTS, 1), steps)
    return curve
