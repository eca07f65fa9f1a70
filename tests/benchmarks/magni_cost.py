"""What MagniLearning's default estimator adds to a training step, in time and in memory.

python -m tests.benchmarks.magni_cost
"""

import statistics

import jax
import numpy as np
import optax

import acr_optax
from acr_optax import pinn
from acr_optax.pinn._train.options import Options
from acr_optax.pinn._train.training import Training
from tests.benchmarks import magni_bad_data
from tests.benchmarks.step import ratios

STEPS = 500  # five updates of the weights


def with_sensors(count):
    problem = pinn.builtin_problem("burgers_inverse", samples=count)
    return problem, pinn.MLP(), acr_optax.soap(1e-3), {"regions": 9, "judge": "equation"}


def compiled(problem, model, optimizer, weighting):
    options = Options(steps=1, weighting=weighting and pinn.Magni(**weighting))
    (phase,) = Training(problem, model, optimizer, options).phases
    state, span = phase.start(None, None), np.int32([200, 200 + STEPS])
    program = phase._advance.lower(state, *span).compile()
    memory = program.memory_analysis()
    return lambda: program(state, *span), memory.temp_size_in_bytes


if __name__ == "__main__":
    judged = {"regions": 9, "judge": "held out"}
    cases = {
        "the rod, MLP 2x20, Adam": (magni_bad_data.ROD, pinn.MLP(20, 2), optax.adam(1e-3), judged),
        "Burgers with 500 sensors, MLP 4x32, SOAP": with_sensors(500),
    }
    for name, (*plain, weighting) in cases.items():
        (first, _), (second, memory) = compiled(*plain, None), compiled(*plain, weighting)
        jax.block_until_ready((first(), second()))
        print(f"{name}: {statistics.median(ratios(first, second, 5)):.2f} times plain training")
    _, tenfold = compiled(*with_sensors(5000))
    print(f"working memory: {memory / 1e6:.1f} MB, and {tenfold / 1e6:.1f} MB with 5,000 sensors")
