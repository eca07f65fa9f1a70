"""Loss weights that change during training."""

from acr_optax.pinn.weighting.balance import BALANCES, Balance
from acr_optax.pinn.weighting.causal import Causal
from acr_optax.pinn.weighting.magnilearning import Magni, MagniRule, describe_magni
from acr_optax.pinn.weighting.protocol import Step, Weighting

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
