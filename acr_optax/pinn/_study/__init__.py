"""Studies: variants of a config, trained on the same seeds and compared."""

from acr_optax.pinn._study.plan import is_study, read_plan
from acr_optax.pinn._study.runner import Study

__all__ = ["Study", "is_study", "read_plan"]
