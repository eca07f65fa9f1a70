"""Times SOAP + ACR: `python -m tests.benchmarks.optimizers [peer] [leaves] [vmap] [blocks]`.

`peer` compares it with SOAP_JAX, whose package `soap_jax` has to be importable.
"""

import importlib
import inspect
import itertools
import statistics
import sys
import time
import warnings

import jax
import numpy as np
import optax

import acr_optax

PERIOD = 10  # Steps per timed call: one refresh at the default frequency.


def mlp(depth, width):
    widths = [2, *[width] * depth, 1]
    return [shape for pair in itertools.pairwise(widths) for shape in (pair, pair[1:])]


def transformer(depth, width, vocabulary=256, context=128):
    norm = [(width,), (width,)]
    attention = [(width, 3 * width), (3 * width,), (width, width), (width,)]
    feedforward = [(width, 4 * width), (4 * width,), (4 * width, width), (width,)]
    layers = (norm + attention + norm + feedforward) * depth
    return [(vocabulary, width), (context, width), *layers, *norm, (width, vocabulary)]


MODELS = {
    "MLP 4 x 32": mlp(4, 32),
    "MLP 4 x 256": mlp(4, 256),
    "transformer 4 x 128": transformer(4, 128),
}


def random_tree(shapes, *leading, seed=0):
    rng = np.random.default_rng(seed)
    return [jax.device_put(rng.standard_normal((*leading, *s), np.float32)) for s in shapes]


class Loop:
    """A user's loop around one jitted step, of one run or of `seeds` under `vmap`."""

    def __init__(self, tx, shapes, seeds=None):
        def step(carry, grads):
            params, state = carry
            updates, state = tx.update(grads, state, params)
            return optax.apply_updates(params, updates), state

        batch, lift = ((), lambda f: f) if seeds is None else ((seeds,), jax.vmap)
        params = random_tree(shapes, *batch)
        self.grads = [random_tree(shapes, *batch, seed=seed) for seed in range(PERIOD)]
        self.carry = params, jax.jit(lift(tx.init))(params)
        self.state_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(self.carry[1]))
        jax.clear_caches()
        start = time.perf_counter()
        lowered = jax.jit(lift(step), donate_argnums=0).lower(self.carry, self.grads[0])
        self.step = lowered.compile()
        self.compile_seconds = time.perf_counter() - start
        self.advance()

    def advance(self):
        for grads in self.grads:
            self.carry = self.step(self.carry, grads)
        jax.block_until_ready(self.carry)


def milliseconds_per_update(loops, rounds=5):
    """The loops take turns, so that a drift in the machine's speed hits all alike."""
    medians = [[] for _ in loops]
    for _ in range(rounds):
        for loop, times in zip(loops, medians, strict=True):
            time.sleep(0.2)  # The BLAS threads that the last loop woke go back to sleep.
            start, calls = time.perf_counter(), 0
            while (seconds := time.perf_counter() - start) < 0.4:
                loop.advance()
                calls += 1
            times.append(1e3 * seconds / calls / PERIOD)
    return [statistics.median(times) for times in medians]


def against_peer():
    peer = importlib.import_module("soap_jax").soap
    # Its release 0.1.0 always rotates vectors; later ones do not by default.
    alike = {"precondition_1d": "precondition_1d" not in inspect.signature(peer).parameters}
    optimizers = peer(1e-3), acr_optax.soap(1e-3, b1=0.95, b2=0.95, **alike)
    for name, shapes in MODELS.items():
        loops = [Loop(tx, shapes) for tx in optimizers]
        theirs, ours = milliseconds_per_update(loops)
        compile_theirs, compile_ours = (loop.compile_seconds for loop in loops)
        print(
            f"{name}: SOAP_JAX {theirs:.3g} ms, ours {ours:.3g} ms ({theirs / ours:.2f}x faster); "
            f"compiling {compile_theirs:.2f} s and {compile_ours:.2f} s"
        )


def with_many_leaves():
    few, many = (Loop(acr_optax.soap(1e-3), [(64, 64)] * n).compile_seconds for n in (10, 100))
    print(f"compiling 10 leaves {few:.2f} s, 100 leaves {many:.2f} s ({many / few:.2f}x)")


def under_vmap():
    for name in "MLP 4 x 32", "MLP 4 x 256":
        loops = [Loop(acr_optax.soap(1e-3), MODELS[name], seeds) for seeds in (None, 8)]
        one, eight = milliseconds_per_update(loops, rounds=3)
        print(f"{name}: 8 seeds under vmap take {eight / (8 * one):.2f}x of 8 runs in turn")


def in_blocks():
    for rows, block_size in (2048, None), (2048, 128), (8192, 128):
        with warnings.catch_warnings(action="ignore"):
            loop = Loop(acr_optax.soap(1e-3, block_size=block_size), [(rows, 64)])
        (update,) = milliseconds_per_update([loop], rounds=3)
        print(f"{rows} x 64, {block_size=}: {loop.state_bytes / 1e6:.1f} MB, {update:.3g} ms")


if __name__ == "__main__":
    benchmarks = {
        "peer": against_peer,
        "leaves": with_many_leaves,
        "vmap": under_vmap,
        "blocks": in_blocks,
    }
    Loop(acr_optax.soap(1e-3), [(3, 3)])  # The first compilation also loads libraries.
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
