"""What MagniLearning's default estimator adds to a training step, in time and in memory.

python -m tests.benchmarks.magni_cost
"""

import statistics

import jax
import optax

import acr_optax
from acr_optax import pinn
from acr_optax.pinn._train.options import Options
from acr_optax.pinn._train.plan import Plan
from tests.benchmarks import magni_bad_data
from tests.benchmarks.step import compiled_steps, ratios

STEPS = 500  # five updates of the weights


def with_sensors(count):
    problem = pinn.builtin_problem("burgers_inverse", samples=count)
    return problem, pinn.MLP(), acr_optax.soap(1e-3), {"regions": 9, "judge": "equation"}


def compiled(problem, model, optimizer, weighting):
    options = Options(steps=1, weighting=weighting and pinn.Magni(**weighting))
    return compiled_steps(Plan(problem, model, optimizer, options), 200, 200 + STEPS)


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
