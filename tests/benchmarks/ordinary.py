"""SOAP against AdamW and Muon: `python -m tests.benchmarks.ordinary [TASK ...]`.

Each optimizer gets the same number of trials on a tuning seed. On each other seed, the goal is the
loss with which tuned AdamW ends; `inf` steps means that a run of full length misses it. A shorter
run has the whole schedule, compressed.
Seconds are of CPU time, without compilation, so pin the process to one core.
"""

import functools
import sys
import time

import jax
import numpy as np
import optax

import acr_optax
from tests.benchmarks import small_networks

TUNING_SEED, RATE_TRIALS = 100, 5
MOMENTA = 0.7, 0.8, 0.9, 0.95
SHARES = 0.2, 0.3, 0.45, 0.6, 0.8, 1.0
DECAY = 0.01


def hidden_matrices(params):
    """Muon leaves vectors, and the first and last layers, to Adam."""

    def axes(path, leaf):
        if leaf.ndim > 1 and "outer" not in jax.tree_util.keystr(path):
            return optax.contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), leaf.ndim - 1)
        return None

    return jax.tree.map_with_path(axes, params)


def adamw(rate, momentum):
    return optax.adamw(rate, momentum, b2=0.99, weight_decay=DECAY)


def muon(rate, momentum):
    return optax.contrib.muon(
        rate,
        beta=momentum,
        weight_decay=DECAY,
        adam_b2=0.99,
        adam_weight_decay=DECAY,
        muon_weight_dimension_numbers=hidden_matrices,
        consistent_rms=0.2,
    )


def soap(rate, momentum):
    return acr_optax.soap(rate, b1=momentum, nesterov=True, weight_decay=DECAY)


def default_soap(rate, _momentum):
    return acr_optax.soap(rate)


class Trainer:
    """One compiled step for all rates, momenta, lengths and seeds."""

    def __init__(self, task, optimizer):
        def loss(params, batch):
            logits = task.model.apply(params, batch[0])
            return optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]).mean()

        def start(seed):
            params = task.model.init(jax.random.key(seed), task.scored[0][:1])
            return params, optimizer(1.0, 0.9).init(params)

        def step(carry, batch, rate, momentum):
            params, state = carry
            grads, _ = optax.clip_by_global_norm(1.0).update(jax.grad(loss)(params, batch), ())
            updates, state = optimizer(rate, momentum).update(grads, state, params)
            return optax.apply_updates(params, updates), state

        self.task, self.loss, self.start = task, jax.jit(loss), jax.jit(start)
        self.step = jax.jit(step, donate_argnums=0)
        self.final_loss, self.step_seconds = functools.cache(self.train), []

    def train(self, rate, momentum, seed, share):
        steps, rng = round(share * self.task.steps), np.random.default_rng(seed)
        carry, start = self.start(seed), time.process_time()
        for factor in np.interp((np.arange(steps) + 0.5) / steps, [0, 0.1, 1], [0, 1, 0]):
            carry = self.step(carry, self.task.draw(rng), float(rate * factor), momentum)
        jax.block_until_ready(carry)
        self.step_seconds.append((time.process_time() - start) / steps)
        return float(np.nan_to_num(self.loss(carry[0], self.task.scored), nan=np.inf))

    def tune(self):
        """Widens a ladder of rates at the end nearer to its best; then tries the momenta."""
        rates = [0.01, 0.02]
        while True:
            rate = min(rates, key=lambda rate: self.final_loss(rate, 0.9, TUNING_SEED, 1.0))
            if len(rates) == RATE_TRIALS:
                break
            low = 2 * rates.index(rate) < len(rates) - 1
            rates = [rates[0] / 2, *rates] if low else [*rates, 2 * rates[-1]]
        print(f"tried the rates {rates}")
        return rate, min(
            MOMENTA, key=lambda momentum: self.final_loss(rate, momentum, TUNING_SEED, 1.0)
        )

    def share_of_steps(self, goal, *settings):
        """Interpolated between the shortest run that reaches the goal and the one before it."""
        above = None
        for share in reversed(SHARES):
            loss = self.final_loss(*settings, share)
            if loss > goal:
                return np.interp(goal, *zip(above, (loss, share), strict=True)) if above else np.inf
            above = loss, share
        return SHARES[0]


def spread(values):
    return f"{np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def compare(task):
    goals = None
    for optimizer in adamw, muon, soap, default_soap:
        trainer = Trainer(task, optimizer)
        settings = (3e-3, 0.99) if optimizer is default_soap else trainer.tune()
        losses = [trainer.final_loss(*settings, seed, 1.0) for seed in range(task.seeds)]
        if goals is None:
            goals, shares = losses, [1.0]
        else:
            shares = [trainer.share_of_steps(goal, *settings, i) for i, goal in enumerate(goals)]
        seconds = np.mean(shares) * task.steps * np.median(trainer.step_seconds)
        print(
            f"{optimizer.__name__}, rate and momentum {settings}: loss {spread(losses)}; "
            f"to AdamW's, {spread(shares)} of the steps and {seconds:.2f} s",
            flush=True,
        )


if __name__ == "__main__":
    names = sys.argv[1:] or ["text", "images", "images_seen"]
    for name, task in [(name, getattr(small_networks, name)()) for name in names]:
        print(name)
        compare(task)
