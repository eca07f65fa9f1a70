"""Solutions by classical methods, in float64, to score the networks against."""

from acr_optax.pinn._catalog.references._allen_cahn import allen_cahn
from acr_optax.pinn._catalog.references._burgers import burgers
from acr_optax.pinn._catalog.references._cavity import cavity
from acr_optax.pinn._catalog.references._kdv import kdv

__all__ = ["allen_cahn", "burgers", "cavity", "kdv"]
