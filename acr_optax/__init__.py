"""SOAP, Sophia, AdaHessian and Adam with adaptive confidence rectification, as Optax stages."""

from acr_optax._acr import rectify_by_acr
from acr_optax._adam import precondition_by_adam
from acr_optax._aliases import soap
from acr_optax._confidence import bootstrap_confidence
from acr_optax._handoff import Preconditioned
from acr_optax._radam import rectify_by_radam
from acr_optax._soap import precondition_by_soap
from acr_optax._unrectified import unrectified

__all__ = [
    "Preconditioned",
    "bootstrap_confidence",
    "precondition_by_adam",
    "precondition_by_soap",
    "rectify_by_acr",
    "rectify_by_radam",
    "soap",
    "unrectified",
]
