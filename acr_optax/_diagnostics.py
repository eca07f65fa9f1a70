"""What ACR did on the last step, read from an optimizer's state."""

from typing import NamedTuple

import jax
import optax

from acr_optax._acr import ACRState, Rule
from acr_optax._stacks import Stacking
from acr_optax._trees import nodes_of


class Diagnostics(NamedTuple):
    """Trees shaped like the parameters, in the preconditioner's basis."""

    confidence: optax.Updates
    coefficient_of_variation: optax.Updates
    target_length: optax.Updates
    rectification_factor: optax.Updates


def diagnostics(opt_state: optax.OptState) -> Diagnostics:
    """Reports, per element, what `rectify_by_acr` did on the last update. It is jittable.

    Args:
        opt_state: A state with exactly one ACR stage in it, at any depth. For a batch of states,
            use `jax.vmap(diagnostics)`.

    Returns:
        A named tuple of `confidence`, `coefficient_of_variation`, `target_length` and
        `rectification_factor`, each shaped like the parameters. For SOAP the elements are
        directions of the eigenbasis. Before the first update the length and the factor are 0.
        With `batch_axes`, the factor has the mean `gamma` of a leaf's layers.

    Examples:
        >>> import acr_optax, jax.numpy as jnp
        >>> tx = acr_optax.adam(1e-3)
        >>> params = {"w": jnp.ones(2)}
        >>> _, state = tx.update(params, tx.init(params), params)
        >>> print(f"{acr_optax.diagnostics(state).confidence['w'].mean():.2f}")
        0.91
    """
    state = _find_acr_state(opt_state)
    stacking = Stacking(state.variation)
    # Taking the leaves also unwraps the variables in which Flax NNX keeps a state's arrays.
    rule = Rule(*jax.tree.leaves(state.rule))
    boosts = jax.tree.leaves(state.boosts)
    per_stack = map(rule.apply, stacking.stack(state.variation), boosts)
    columns = list(zip(*per_stack, strict=True)) or [(), (), ()]
    confidence, target, factor = map(stacking.unstack, columns)
    return Diagnostics(confidence, state.variation, target, factor)


def _find_acr_state(opt_state: optax.OptState) -> ACRState:
    found = nodes_of(ACRState, opt_state)
    if len(found) != 1:
        advice = "Pass the part that holds one." if found else "Use rectify_by_acr() in the chain."
        raise ValueError(f"opt_state must hold one ACR stage, got {len(found)}. {advice}")
    if found[0].rule.rho_n.ndim:
        raise ValueError(
            f"opt_state must be one state, got a batch of shape {found[0].rule.rho_n.shape}. "
            "Use jax.vmap(acr_optax.diagnostics)."
        )
    return found[0]
