"""Whole optimizers: a preconditioner, a rectifier, weight decay and a learning rate."""

import optax

from acr_optax._acr import rectify_by_acr
from acr_optax._soap import precondition_by_soap


def soap(learning_rate, *, weight_decay=0.0, weight_decay_mask=None, rectifier=None, **settings):
    return optax.chain(
        precondition_by_soap(**settings),
        rectify_by_acr() if rectifier is None else rectifier,
        optax.add_decayed_weights(weight_decay, weight_decay_mask),
        optax.scale_by_learning_rate(learning_rate),
    )
