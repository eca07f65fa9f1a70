import jax
import numpy as np
import pytest

from acr_optax.pinn._config import presets
from acr_optax.pinn._config.config import read_config
from acr_optax.pinn._study.plan import is_study
from acr_optax.pinn._train.plan import Plan
from acr_optax.pinn._train.training import Training
from tests.helpers import slow_among

NAMES = [name for name, path in presets.files().items() if not is_study(path)]
# These only resize other presets, and the tests of the studies build them.
NAMES = [name for name in NAMES if not name.startswith("medium/")]
VARIANTS = [name for name in NAMES if "/" in name or name.endswith("_precise")]
VARIANTS += ["cavity_5000", "ginzburg_landau", "gray_scott", "kuramoto_sivashinsky"]
# .ci/run trains burgers in full, and the last test here trains burgers_inverse.
SLOW = {*VARIANTS, "burgers", "burgers_inverse"} - {"magni/rod"}
SHALLOW = {"model.depth": 1}  # more layers repeat the same code, and take long to compile


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_of_a_preset_makes_a_plan(name):
    config = read_config(name, {})
    assert Plan(*config.build(), config).phases[0].stage.steps == config.steps


@pytest.mark.parametrize("name", slow_among(NAMES, SLOW))
def test_a_few_steps_of_every_preset_lower_its_loss(name):
    few = {"steps": 12, "batch_size": 64, "seeds": 1, "sampling": "fixed", "optimizer.warmup": 0}
    # Strong causal weights would let the loss at later times rise.
    preset = read_config(name, {})
    rate = 0.1 if preset.optimizer.name == "natural_soap" else 1e-5
    few |= {"optimizer.learning_rate": rate, "causal": preset.causal and 1e-6}
    config = read_config(name, few | SHALLOW)
    plan = Plan(*config.build(), config)
    stage, block = plan.phases[0].stage, plan.block(0, [])

    def loss(state):
        losses = jax.device_get(state.losses)
        return sum(
            term.weight * losses[name].sum() for name, term in plan.objective.conditions.items()
        )

    first = stage.advance(stage.start(plan.seeds, 0, block, plan.first_params(0)), block, 0, 1)
    assert np.isfinite(loss(first))
    assert loss(stage.advance(first, block, 1, stage.steps)) < loss(first)


@pytest.mark.parametrize(
    "name", slow_among(["burgers_inverse", "kdv_precise", "wave_precise"], VARIANTS)
)
def test_the_finish_takes_over_from_a_few_steps(name):
    few = {"steps": 5, "batch_size": 64, "march": 1, "polish.steps": 20, "polish.batch_size": 128}
    config = read_config(name, few | SHALLOW)
    losses = Training(*config.build(), config).run(None, show_progress=False).metrics["loss"]
    assert losses[-1] < losses[0]
