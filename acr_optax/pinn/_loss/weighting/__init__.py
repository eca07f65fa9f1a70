"""Loss weights that change during training."""

from acr_optax.pinn._loss.weighting.balance import BALANCES, Balance
from acr_optax.pinn._loss.weighting.causal import Causal
from acr_optax.pinn._loss.weighting.magnilearning import Magni, MagniRule, describe_magni
from acr_optax.pinn._loss.weighting.protocol import Step, Weighting

__all__ = [
    "BALANCES",
    "Balance",
    "Causal",
    "Magni",
    "MagniRule",
    "Step",
    "Weighting",
    "describe_magni",
]
