"""Median errors on data with a known fault: uniform weights, Huber, MagniLearning, and by hand.

python tests/benchmarks/magni_bad_data.py [CASE ...] [--methods METHOD ...] [--seeds N]

A seed sets the initial weights, the points, the noise and which part is faulty. The members of
an ensemble share their measurements, so this maps the trainer's step over the seeds itself.
"""

import argparse
import dataclasses
import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import magni
from acr_optax import pinn
from acr_optax.pinn._loss import blocks
from acr_optax.pinn._loss.conditions import TARGET, Batch
from acr_optax.pinn._loss.weighting import MagniRule
from acr_optax.pinn._methods.descent import Descent
from acr_optax.pinn._methods.stage import State
from acr_optax.pinn._model.data import points_and_values
from acr_optax.pinn._model.layout import BlockParams, Layout
from acr_optax.pinn._model.network import Network
from acr_optax.pinn._results.scoring import Scorer
from acr_optax.pinn._results.solution import Solution
from acr_optax.pinn._train.options import Options

STEPS = 2000
NOISE, BIAS = 0.05, 0.5  # both solutions peak at 1
HUBER = 1.345 * NOISE  # the textbook threshold, given the true noise
REGIONS, BLOCKS = 9, 5
DATA = ("sensors", "held out")


def midpoints(count):
    return (np.arange(count) + 0.5) / count


def rod(cubic=0, load=1):
    line = pinn.Box(x=(0, 1))

    def exact(x):
        return (3 * x - x**3) / 2

    def equation(u, x):
        return u.d("x", "x")(x) / 3 + load * x - cubic * (u(x) ** 3 - exact(x) ** 3) / 3

    terms = {
        "equation": pinn.Term(equation, line, batch_size=24),
        "fixed end": pinn.Term(lambda u, x: u(x), line.at(x=0)),
        "free end": pinn.Term(lambda u, x: u.d("x")(x) / 1.5, line.at(x=1)),
        "sensors": pinn.Data(x=midpoints(36), u=exact(midpoints(36))),
        "held out": pinn.Data(x=midpoints(12), u=exact(midpoints(12)), weight=0),
    }
    return pinn.Problem(line, terms, reference=exact)


def heat():
    strip = pinn.Box(t=(0, 1), x=(0, 1))

    def exact(t, x):
        return np.exp(-0.1 * np.pi**2 * t) * np.sin(np.pi * x)

    def readings(times, places, weight):
        t, x = (axis.ravel() for axis in np.meshgrid(midpoints(times), midpoints(places)))
        return pinn.Data(t=t, x=x, u=exact(t, x), weight=weight)

    def equation(u, t, x):
        return u.d("t")(t, x) - 0.1 * u.d("x", "x")(t, x)

    def start(u, t, x):
        return u(t, x) - jnp.sin(jnp.pi * x)

    terms = {
        "equation": pinn.Term(equation, strip, batch_size=32),
        "start": pinn.Term(start, strip.at(t=0), batch_size=8),
        "ends": pinn.Term(lambda u, t, x: u(t, x), strip.boundary, batch_size=8),
        "sensors": readings(10, 6, weight=1),
        "held out": readings(4, 3, weight=0),
    }
    return pinn.Problem(strip, terms, reference=exact)


def in_regions(count):
    def faulty(points, random):
        places = points[:, 0]
        regions = np.asarray(magni.assign_regions(places, magni.epsilon_net(places, REGIONS)))
        return np.isin(regions, random.permutation(REGIONS)[:count])

    return faulty


def in_a_stretch(points, random):
    """As long as a region, but placed without regard to the regions."""
    return abs(points[:, 0] - random.uniform(1 / 16, 15 / 16)) < 1 / 16


def in_a_block(points, random):
    return (points[:, 0] * BLOCKS).astype(int) == random.integers(BLOCKS)


def nowhere(points, random):
    return np.zeros(len(points), bool)


ROD, NONLINEAR_ROD, OVERLOADED_ROD, HEAT = rod(), rod(cubic=1), rod(load=2), heat()
CASES = {
    "one_region": (ROD, in_regions(1), {"regions": REGIONS}),
    "clean": (ROD, nowhere, {"regions": REGIONS}),
    "any_stretch": (ROD, in_a_stretch, {"regions": REGIONS}),
    "two_regions": (NONLINEAR_ROD, in_regions(2), {"regions": REGIONS}),
    "time_block": (HEAT, in_a_block, {"time_blocks": BLOCKS}),
    "clean_heat": (HEAT, nowhere, {"time_blocks": BLOCKS}),
    "wrong_term": (OVERLOADED_ROD, nowhere, {"knowledge": "equation"}),
    "clean_term": (ROD, nowhere, {"knowledge": "equation"}),
}
METHODS = {
    "uniform": None,
    "huber": None,
    "by_hand": None,
    "judged": {"judge": "held out"},
    "physics": {},
    "influence": {"judge": "held out", "estimator": "influence"},
    "replicas": {"judge": "held out", "estimator": "replicas"},
    "paper": {},
    "paper_schedule": {"power_schedule": True},
}


class Trial(NamedTuple):
    """What differs between runs. It is traced, so that they share one compilation."""

    seed: Any = 0
    sensor_errors: Any = 0.0
    held_out_errors: Any = 0.0
    sensor_weights: Any = 1.0
    equation_weight: Any = 1.0
    huber: Any = 1e9


def trial_of(case, method, seed):
    problem, faulty, _ = CASES[case]
    random = np.random.default_rng(seed)
    sensors, held_out = (points_and_values(problem.terms[n])[0] for n in DATA)
    noise = [NOISE * random.standard_normal((len(rows), 1)) for rows in (sensors, held_out)]
    bad = faulty(sensors, random)
    kept = ~bad if method == "by_hand" else np.ones(len(bad))
    dropped = method == "by_hand" and problem is OVERLOADED_ROD
    huber = HUBER if method == "huber" else Trial().huber
    errors = noise[0] + BIAS * bad[:, None]
    return Trial(seed, errors, noise[1], kept / kept.mean(), float(not dropped), huber)


class Trainer:
    """The library's training step on a problem whose terms read the current `Trial`."""

    def __init__(self, problem, weighting):
        self.trial = Trial()
        self.network = Network(Layout.of(problem), pinn.MLP(width=20, depth=2), {})
        objective = blocks.whole(problem, self.network, Options.batch_size)
        terms = objective.conditions
        sensors = self.altered(terms["sensors"], "sensor_errors", "sensor_weights")
        terms = terms | {
            "sensors": dataclasses.replace(sensors, residual=self.robust(sensors.residual)),
            "held out": self.altered(terms["held out"], errors="held_out_errors"),
            "equation": self.altered(terms["equation"], weights="equation_weight"),
        }
        optimizer = optax.with_extra_args_support(
            optax.adam(optax.cosine_decay_schedule(1e-2, STEPS))
        )
        objective, rules = objective.of(terms), {}
        if weighting:
            rules["magni"] = MagniRule(weighting, problem, objective, optimizer, STEPS)
        self.stage = Descent(objective, rules, "uniform", STEPS, optimizer)
        self.train, self.scorer = jax.jit(jax.vmap(self.train_one)), Scorer(problem)

    def altered(self, term, errors=None, weights=None):
        def draw(*arguments):
            points, factors, extra = term.draw(*arguments)
            if errors:
                extra = {TARGET: extra[TARGET] + getattr(self.trial, errors)}
            return Batch(points, factors * (getattr(self.trial, weights) if weights else 1), extra)

        return dataclasses.replace(term, draw=draw)

    def robust(self, misfit):
        def root_of_huber_loss(**values):
            size, threshold = abs(misfit(**values)), self.trial.huber
            beyond = jnp.sqrt(threshold * (2 * jnp.maximum(size, threshold) - threshold))
            return jnp.where(size < threshold, misfit(**values), beyond)

        return root_of_huber_loss

    def train_one(self, trial):
        self.trial = trial
        init_key, key = jax.random.split(jax.random.key(trial.seed))
        params, objective = self.network.init(init_key), self.stage.objective
        method = self.stage.init(objective, params, key, None)
        zeros = dict.fromkeys(objective.conditions, 0.0), dict.fromkeys(objective.conditions, 0)
        state = State(jax.random.key_data(key), params, method, *zeros)
        return jax.lax.fori_loop(0, STEPS, lambda n, own: self.stage.step(objective, own, n), state)

    def errors(self, trials):
        self.state = self.train(jax.tree.map(lambda *members: np.stack(members), *trials))
        piece = BlockParams(jax.device_get(self.state.params), self.network.layout.frame())
        return self.scorer.error(Solution(self.network, [piece]))


def weighting_of(case, method):
    problem, _, groups = CASES[case]
    if method == "physics":
        return pinn.Magni(**groups, judge=[name for name in problem.terms if name not in DATA])
    return None if METHODS[method] is None else pinn.Magni(**groups, **METHODS[method])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--first-seed", type=int, default=0, help="tune on 100 and up")
    parser.add_argument("--seeds", type=int, default=16)
    arguments = parser.parse_args()
    seeds, trainer = arguments.first_seed + np.arange(arguments.seeds), functools.cache(Trainer)
    for case, method in itertools.product(arguments.cases, arguments.methods):
        problem, _, groups = CASES[case]
        if "knowledge" in groups and method.startswith(("physics", "paper")):
            continue  # the physics is on trial, and LOKO needs a region without readings
        trials = [trial_of(case, method, seed) for seed in seeds]
        errors = 100 * trainer(problem, weighting_of(case, method)).errors(trials)
        low, median, high = np.percentile(errors, [25, 50, 75])
        print(
            f"{case:12} {method:15} {median:6.2f}%  (quartiles {low:.2f}, {high:.2f})", flush=True
        )
