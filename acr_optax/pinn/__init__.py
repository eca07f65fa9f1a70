"""Physics-informed neural networks. The names below are the whole public API."""

import importlib.util

if importlib.util.find_spec("flax") is None:
    raise ModuleNotFoundError("acr_optax.pinn needs the extra [pinn] of acr-optax")

from acr_optax.pinn.domain import Box, Disk, Domain, Points, Polygon
from acr_optax.pinn.loading import load
from acr_optax.pinn.models import MLP, PartitionOfUnity, PirateNet, ResNet
from acr_optax.pinn.polish import GaussNewton
from acr_optax.pinn.problem import Data, Problem, Term
from acr_optax.pinn.problems import builtin_problem
from acr_optax.pinn.run import Run
from acr_optax.pinn.training import train
from acr_optax.pinn.weighting import Magni

__all__ = [
    "MLP",
    "Box",
    "Data",
    "Disk",
    "Domain",
    "GaussNewton",
    "Magni",
    "PartitionOfUnity",
    "PirateNet",
    "Points",
    "Polygon",
    "Problem",
    "ResNet",
    "Run",
    "Term",
    "builtin_problem",
    "load",
    "train",
]
