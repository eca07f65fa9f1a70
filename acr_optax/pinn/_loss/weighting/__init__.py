"""Loss weights that change during training."""

from acr_optax.pinn._loss.weighting.balance import BALANCES, Balance
from acr_optax.pinn._loss.weighting.causal import Causal
from acr_optax.pinn._loss.weighting.magnilearning import Magni, MagniRule
from acr_optax.pinn._loss.weighting.protocol import Report, Step, Weighting

__all__ = [
    "BALANCES",
    "Balance",
    "Causal",
    "Magni",
    "MagniRule",
    "Report",
    "Step",
    "Weighting",
]
