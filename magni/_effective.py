"""A region's best constant prediction under squared loss, and its risk (Section 3)."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from magni._checks import as_count, as_floats, one_or_each, require_finite, require_non_negative
from magni._membership import Groups, membership
from magni._numerics import shares


def effective_label(
    labels: ArrayLike, groups: Groups, *, num_groups: int, weights: ArrayLike | None = None
) -> Array:
    """Each group's weighted mean label: the constant ``y`` that minimises its `effective_risk`.

    Args:
        labels: Shape ``(N, ...)``: measured labels, and the values that knowledge predicts.
        groups: Each sample's group number, or -1 for none.
        num_groups: Static.
        weights: Each sample's coefficient in the loss; ``1 / N`` by default.

    Returns:
        Shape ``(num_groups, ...)``; 0 for an empty group.

    Examples:
        >>> labels, groups = jnp.array([1.0, 3.0, 5.0, 5.0]), jnp.array([0, 0, 1, 1])
        >>> print(magni.effective_label(labels, groups, num_groups=2))
        [2. 5.]
    """
    return _means(*_checked(labels, groups, num_groups, weights))


def effective_risk(
    labels: ArrayLike, groups: Groups, *, num_groups: int, weights: ArrayLike | None = None
) -> Array:
    """Each group's ``sum(weights |y - labels|^2)`` at its `effective_label` ``y``.

    It measures how far the group's labels and knowledge disagree among themselves. The arguments
    are those of `effective_label`.

    Examples:
        >>> labels, groups = jnp.array([1.0, 3.0, 5.0, 5.0]), jnp.array([0, 0, 1, 1])
        >>> print(magni.effective_risk(labels, groups, num_groups=2))
        [0.5 0. ]
    """
    labels, coefficients = _checked(labels, groups, num_groups, weights)
    labels = labels.reshape(len(labels), -1)
    errors = _means(labels, coefficients)[:, None, :] - labels[None, :, :]
    return (coefficients * jnp.square(errors).sum(axis=2)).sum(axis=1)


def _means(labels: Array, coefficients: Array) -> Array:
    return jnp.tensordot(shares(coefficients), labels, axes=1, precision="highest")


def _checked(
    labels: ArrayLike, groups: Groups, num_groups: int, weights: ArrayLike | None
) -> tuple[Array, Array]:
    """The labels, and each sample's coefficient in each group: shape ``(num_groups, N)``."""
    require_finite("labels", labels)
    labels = as_floats(labels)
    if labels.ndim == 0 or labels.size == 0:
        raise ValueError(f"labels has shape {labels.shape}; pass one row per sample.")
    weights = 1 / len(labels) if weights is None else weights
    require_non_negative(weights=weights)
    weights = one_or_each("weights", weights, len(labels), per="sample")
    members = membership(groups, as_count("num_groups", num_groups), len(labels))
    return labels, jnp.where(members, weights[None, :], 0)
