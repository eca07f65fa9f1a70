"""Step 4: from per-sample losses and group weights to one loss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from magni._checks import as_vector, one_or_each, require, require_non_negative
from magni._membership import Groups, membership
from magni._numerics import shares


class ReweightInfo(NamedTuple):
    """What went into a reweighted loss.

    Attributes:
        coefficients: Shape ``(N,)``; the loss is ``sum(coefficients * losses)``.
        group_losses: Each group's unweighted mean loss; 0 for an empty group.
        group_sizes: The number of samples in each group.
    """

    coefficients: Array
    group_losses: Array
    group_sizes: Array


def reweight(
    losses: ArrayLike,
    groups: Groups,
    weights: ArrayLike,
    *,
    knowledge: ArrayLike | None = None,
    mix: ArrayLike = 0.5,
    powers: tuple[ArrayLike, ArrayLike] = (1.0, 1.0),
) -> tuple[Array, ReweightInfo]:
    """The weighted mean of the losses. No gradient flows into the weights.

    A sample's weight ``w`` is the product of its groups' weights, and the loss is
    ``sum(w losses) / sum(w)``. Given ``knowledge``, the labels and the knowledge samples each have
    such a mean, and the loss is ``(1 - mix) labels + mix knowledge`` (Definition 3.6).

    Args:
        losses: Shape ``(N,)``.
        groups: Each sample's group number; -1 for a weight of 1. A tuple puts each sample in
            several groups: ``(regions, num_regions + blocks)``.
        weights: One per group. For a tuple, the rules' weights concatenated.
        knowledge: Shape ``(N,)``: true for a knowledge sample, false for a label.
        mix: The share of knowledge, a scalar or one per sample. Unused without ``knowledge``.
        powers: Exponents of ``w`` on labels and on knowledge, from `power_schedule`.

    Examples:
        >>> losses, groups = jnp.array([1.0, 3.0, 10.0]), jnp.array([0, 0, 1])
        >>> loss, info = magni.reweight(losses, groups, jnp.array([1.5, 1.0]))
        >>> print(loss, info.group_losses)
        4.0 [ 2. 10.]
    """
    losses, members, weights = _checked(losses, groups, weights)
    label_power, knowledge_power = powers
    sample_weights = jnp.where(members, weights[:, None], 1).prod(axis=0)
    if knowledge is None:
        return _reduce(losses, members, shares(sample_weights**label_power))
    is_knowledge, mix = _checked_mix(knowledge, mix, len(losses))
    on_labels = shares(jnp.where(is_knowledge, 0, sample_weights**label_power))
    on_knowledge = shares(jnp.where(is_knowledge, sample_weights**knowledge_power, 0))
    return _reduce(losses, members, (1 - mix) * on_labels + mix * on_knowledge)


def loko_loss(
    losses: ArrayLike,
    groups: ArrayLike,
    weights: ArrayLike,
    *,
    knowledge: ArrayLike,
    mix: ArrayLike = 0.5,
    per_region: bool = False,
) -> tuple[Array, ReweightInfo]:
    """The loss that goes with `loko_weights`. No gradient flows into the weights.

    Call a region unlabelled if it holds knowledge samples but no label, and let ``kappa`` be the
    mean weight of those regions, or 0 if there are none::

        (1 - kappa) ((1 - mix) labels + mix knowledge elsewhere) + kappa unlabelled knowledge

    Each of the three parts is a mean over its samples.

    Args:
        losses: As in `reweight`, and so are ``knowledge`` and ``mix``.
        groups: Each sample's region.
        weights: One per region. Those of regions that hold a label are ignored.
        per_region: Use Equation 13 instead, which has no ``kappa``: to the bracket it adds each
            unlabelled region's mean loss, times that region's weight over their sum. Static.

    Examples:
        >>> losses, groups = jnp.array([2.0, 4.0, 7.0]), jnp.array([0, 0, 1])
        >>> knowledge = jnp.array([False, True, True])
        >>> print(magni.loko_loss(losses, groups, jnp.array([1.0, 0.25]), knowledge=knowledge)[0])
        4.0
    """
    require("weights", weights, lambda w: w <= 1, "pass the weights of loko_weights, at most 1")
    losses, members, weights = _checked(losses, groups, weights)
    is_knowledge, mix = _checked_mix(knowledge, mix, len(losses))
    unlabelled = members.any(axis=1) & ~(members & ~is_knowledge[None, :]).any(axis=1)
    far_from_labels = (members & unlabelled[:, None]).any(axis=0)

    def mean_over(mask: Array) -> Array:
        return shares(mask.astype(losses.dtype))

    near = (1 - mix) * mean_over(~is_knowledge) + mix * mean_over(is_knowledge & ~far_from_labels)
    if per_region:
        far = (shares(jnp.where(unlabelled, weights, 0))[:, None] * mean_over(members)).sum(axis=0)
        return _reduce(losses, members, near + far)
    kappa = (mean_over(unlabelled) * weights).sum()
    return _reduce(losses, members, (1 - kappa) * near + kappa * mean_over(far_from_labels))


def _reduce(losses: Array, members: Array, coefficients: Array) -> tuple[Array, ReweightInfo]:
    coefficients = jax.lax.stop_gradient(coefficients)
    sizes = members.sum(axis=1)
    group_losses = jnp.where(members, losses[None, :], 0).sum(axis=1) / jnp.maximum(sizes, 1)
    return (coefficients * losses).sum(), ReweightInfo(coefficients, group_losses, sizes)


def _checked(losses: ArrayLike, groups: Groups, weights: ArrayLike) -> tuple[Array, Array, Array]:
    require_non_negative(weights=weights)
    losses = as_vector("losses", losses, per="sample")
    weights = as_vector("weights", weights, per="group")
    return losses, membership(groups, len(weights), len(losses)), weights


def _checked_mix(knowledge: ArrayLike, mix: ArrayLike, size: int) -> tuple[Array, Array]:
    require("mix", mix, lambda share: (share >= 0) & (share <= 1), "pass a share from 0 to 1")
    is_knowledge = one_or_each("knowledge", knowledge, size, per="sample").astype(bool)
    return is_knowledge, one_or_each("mix", mix, size, per="sample")
