"""Physics-informed neural networks. The names below are the whole public API."""

import importlib.util

if importlib.util.find_spec("flax") is None:
    raise ModuleNotFoundError("acr_optax.pinn needs the extra [pinn] of acr-optax")

from acr_optax.pinn._catalog import builtin_problem
from acr_optax.pinn._config.loading import load
from acr_optax.pinn._geometry import Ball, Box, Disk, Domain, Mesh, Points, Polygon
from acr_optax.pinn._loss.weighting import Magni
from acr_optax.pinn._methods.gauss_newton import GaussNewton
from acr_optax.pinn._model.calculus import div, grad, laplacian
from acr_optax.pinn._model.data import Data
from acr_optax.pinn._model.models import MLP, ModifiedMLP, PartitionOfUnity, PirateNet, ResNet
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Cost, Integral, Term
from acr_optax.pinn._results.run import Run
from acr_optax.pinn._solve import solve
from acr_optax.pinn._solve.verdict import AccuracyWarning
from acr_optax.pinn._train import train

__all__ = [
    "MLP",
    "AccuracyWarning",
    "Ball",
    "Box",
    "Cost",
    "Data",
    "Disk",
    "Domain",
    "GaussNewton",
    "Integral",
    "Magni",
    "Mesh",
    "ModifiedMLP",
    "PartitionOfUnity",
    "PirateNet",
    "Points",
    "Polygon",
    "Problem",
    "ResNet",
    "Run",
    "Term",
    "builtin_problem",
    "div",
    "grad",
    "laplacian",
    "load",
    "solve",
    "train",
]
