"""The maximum-likelihood fit to readings, among the fields that meet the exact terms."""

from acr_optax.pinn._methods.likelihood.elimination import Pins, pins_for
from acr_optax.pinn._methods.likelihood.iteration import Estimate, Likelihood
from acr_optax.pinn._methods.likelihood.reduced import Weighing

__all__ = ["Estimate", "Likelihood", "Pins", "Weighing", "pins_for"]
