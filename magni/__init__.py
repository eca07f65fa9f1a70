"""MagniLearning: weigh groups of samples by what happens when each is left out of training.

Four steps, each a pure function that works under ``jit``, ``vmap`` and ``scan``:

1. group the samples: `epsilon_net`, `assign_regions`, `assign_time_blocks`;
2. estimate the risk without each group: `risks_by_gauss_newton` and its two alternatives;
3. weigh the groups: the judged rules, or the paper's LORO, LOKO and LOTO;
4. reduce the samples' losses to one number: `reweight`.

Where the model is exact and has few parameters, `risks_by_leverage` and `leave_out_scores` make
steps 2 and 3 a significance test, which needs no judge.

The examples in the docstrings assume ``import jax, magni`` and ``import jax.numpy as jnp``, and
are printed to two decimals.
"""

from magni._effective import effective_label, effective_risk
from magni._gauss_newton import risks_by_gauss_newton
from magni._grouping import assign_regions, assign_time_blocks, epsilon_net, partition_of_unity
from magni._influence import risks_by_influence
from magni._judged_rules import judged_group_weights, judged_knowledge_weights
from magni._objective import Term
from magni._paper_rules import loko_weights, loro_weights, loto_weights, power_schedule
from magni._reduce import ReweightInfo, loko_loss, reweight
from magni._replicas import risks_by_replicas
from magni._risks import Risks
from magni._significance import leave_out_scores, risks_by_leverage

__all__ = [
    "ReweightInfo",
    "Risks",
    "Term",
    "assign_regions",
    "assign_time_blocks",
    "effective_label",
    "effective_risk",
    "epsilon_net",
    "judged_group_weights",
    "judged_knowledge_weights",
    "leave_out_scores",
    "loko_loss",
    "loko_weights",
    "loro_weights",
    "loto_weights",
    "partition_of_unity",
    "power_schedule",
    "reweight",
    "risks_by_gauss_newton",
    "risks_by_influence",
    "risks_by_leverage",
    "risks_by_replicas",
]
