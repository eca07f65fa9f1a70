"""Step 3 with a judge: turn down whatever makes a trusted risk worse."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from magni._checks import Scalar, one_or_each, require, require_non_negative
from magni._numerics import with_unit_mean
from magni._risks import usefulness


def judged_group_weights(
    control: ArrayLike,
    left_out: ArrayLike,
    log_weights: ArrayLike = 0.0,
    *,
    gain: Scalar | None = None,
    tolerance: Scalar = 0.0,
    min_log: Scalar = -5.0,
    eps: Scalar = 1e-8,
) -> tuple[Array, Array]:
    """Turn down the regions or time blocks whose data the judge is better off without.

    With ``K`` groups, and ``R`` and ``L`` the judge's risk::

        s = (L - R) / (R + eps);  l = clip(l / 2 + gain (s + tolerance) / 2, min_log, 0)
        w = exp(l) / mean(exp(l))

    Estimate the risks with the groups at uniform weights. At its current weight, a group that has
    been turned down would look harmless and come back.

    Args:
        control: Of the `Risks` under a judge.
        left_out: Of the same.
        log_weights: ``l`` from the last call; zeros at first.
        gain: How fast a weight falls with the harm; ``K`` by default.
        tolerance: The share of the judge's risk that a group may cause and keep its weight.
            With a noisy judge, try ``0.12 / sqrt(K)`` and a gain of ``60 sqrt(K)``.
        min_log: The floor of ``l``.
        eps: Keeps a risk of zero from dividing. Lower it if your risks are that small.

    Returns:
        The weights, whose mean is 1, and the new ``log_weights``.

    Examples:
        >>> weights, log_weights = magni.judged_group_weights(1.0, jnp.array([2.25, 2.25, 0.0]))
        >>> print(weights, log_weights)
        [1.35 1.35 0.3 ] [ 0.   0.  -1.5]
    """
    scores = usefulness(control, left_out, eps)
    previous = _checked(log_weights, len(scores), min_log)
    gain = len(scores) if gain is None else gain
    require_non_negative(gain=gain, tolerance=tolerance)
    log_weights = jnp.clip((previous + gain * (scores + tolerance)) / 2, min_log, 0)
    return with_unit_mean(log_weights), log_weights


def judged_knowledge_weights(
    control: ArrayLike,
    left_out: ArrayLike,
    log_weights: ArrayLike = 0.0,
    *,
    min_log: Scalar = -7.0,
    eps: Scalar = 1e-8,
) -> tuple[Array, Array]:
    """Turn down the knowledge terms, such as an equation, that the judge is better off without.

    ::

        s = (L - R) / (R + eps);  l = clip(l + 2 clip(s, -1, 1), min_log, 0);  w = exp(l)

    Estimate the risks with the terms at their current weights: a weight then falls until its term
    does no more harm. The arguments are as in `judged_group_weights`.

    Returns:
        The weights, at most 1, to multiply the terms by, and the new ``log_weights``.

    Examples:
        >>> weights, log_weights = magni.judged_knowledge_weights(1.0, jnp.array([3.0, 0.5]))
        >>> print(weights, log_weights)
        [1.   0.37] [ 0. -1.]
    """
    scores = usefulness(control, left_out, eps)
    previous = _checked(log_weights, len(scores), min_log)
    log_weights = jnp.clip(previous + 2 * jnp.clip(scores, -1, 1), min_log, 0)
    return jnp.exp(log_weights), log_weights


def _checked(log_weights: ArrayLike, num_groups: int, min_log: Scalar) -> Array:
    require("min_log", min_log, lambda floor: floor <= 0, "pass a logarithm of 0 or less")
    require(
        "log_weights",
        log_weights,
        lambda logs: logs <= 0,
        "pass zeros at first, and then the second result of the last call",
    )
    return one_or_each("log_weights", log_weights, num_groups, per="group")
