"""MagniLearning in the trainer: the `magni` package, applied to the terms of a problem."""

from acr_optax.pinn._loss.weighting.magnilearning.rule import MagniRule
from acr_optax.pinn._loss.weighting.magnilearning.settings import Magni

__all__ = ["Magni", "MagniRule"]
