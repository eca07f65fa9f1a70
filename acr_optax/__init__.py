"""Natural SOAP, SOAP, Sophia, AdaHessian and Adam with confidence rectification, for Optax."""

from acr_optax._acr import rectify_by_acr
from acr_optax._adahessian import precondition_by_adahessian
from acr_optax._adam import precondition_by_adam
from acr_optax._aliases import adahessian, adam, natural_soap, soap, sophia
from acr_optax._confidence import bootstrap_confidence
from acr_optax._derivatives import derivatives
from acr_optax._diagnostics import diagnostics
from acr_optax._gauss_newton import gauss_newton
from acr_optax._handoff import Preconditioned
from acr_optax._natural_soap import precondition_by_natural_soap
from acr_optax._radam import rectify_by_radam
from acr_optax._soap import precondition_by_soap
from acr_optax._sophia import precondition_by_sophia
from acr_optax._train_state import apply_gradients
from acr_optax._unrectified import unrectified

__all__ = [
    "Preconditioned",
    "adahessian",
    "adam",
    "apply_gradients",
    "bootstrap_confidence",
    "derivatives",
    "diagnostics",
    "gauss_newton",
    "natural_soap",
    "precondition_by_adahessian",
    "precondition_by_adam",
    "precondition_by_natural_soap",
    "precondition_by_soap",
    "precondition_by_sophia",
    "rectify_by_acr",
    "rectify_by_radam",
    "soap",
    "sophia",
    "unrectified",
]
