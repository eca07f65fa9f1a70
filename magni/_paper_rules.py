"""Step 3 as the paper has it: leave one region, knowledge region or time block out."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from magni._checks import Scalar, as_floats, require, require_non_negative, require_positive
from magni._numerics import norm, with_unit_mean
from magni._risks import as_risks, usefulness


def loro_weights(
    control: ArrayLike,
    left_out: ArrayLike,
    *,
    beta: Scalar = 0.5,
    power: Scalar = 0.5,
    eps: Scalar = 1e-8,
    max_log: Scalar = 2.0,
) -> Array:
    """Leave one region out: raise the regions that the rest of the data cannot predict.

    With ``R`` and ``L`` each region's own risk, trained with it and without it::

        w = exp(clip(beta power (L - R) / (|R| + eps), -max_log, max_log));  w / mean(w)

    A region with wrong labels is hard to predict too, so this rule does not find bad data;
    `judged_group_weights` does.

    Examples:
        >>> print(magni.loro_weights(jnp.array([1.0, 1.0]), jnp.array([1.0, 5.0])))
        [0.54 1.46]
    """
    require_non_negative(beta=beta, power=power, max_log=max_log)
    log_weights = beta * power * usefulness(control, left_out, eps)
    return with_unit_mean(jnp.clip(log_weights, -max_log, max_log))


def loko_weights(
    control: ArrayLike,
    left_out: ArrayLike,
    *,
    alpha: Scalar = 1.0,
    power: Scalar = 1.0,
    min_risk: Scalar = 0.0,
    max_risk: Scalar = math.inf,
) -> Array:
    """Leave one knowledge region out: how far to trust knowledge where there is no label.

    ``w = sigmoid(alpha (L - R))^power`` where ``min_risk <= L <= max_risk``, and 0 elsewhere.

    The difference has the risk's units, so set ``alpha`` near one over a typical risk. The
    weights go to `loko_loss`.

    Examples:
        >>> print(magni.loko_weights(1.0, jnp.array([1.0, 2.0, 9.0]), max_risk=5.0))
        [0.5  0.73 0.  ]
    """
    require_non_negative(alpha=alpha, power=power)
    require("max_risk - min_risk", max_risk - min_risk, lambda gap: gap >= 0, "swap the two")
    control, left_out = as_risks(control, left_out)
    weights = jax.nn.sigmoid(alpha * (left_out - control)) ** power
    return jnp.where((left_out < min_risk) | (left_out > max_risk), 0, weights)


def loto_weights(
    control: ArrayLike,
    left_out: ArrayLike,
    *,
    temperature: Scalar = 1.0,
    power: Scalar = 0.5,
    eps: Scalar = 1e-8,
) -> Array:
    """Leave one time block out: weigh the blocks by their standardised usefulness.

    ::

        s = (L - R) / (|R| + eps);  z = (s - mean(s)) / (std(s, ddof=1) + eps)
        w = exp(power z / temperature);  w / mean(w)

    Standardising discards the size of the effect: blocks that barely differ are spread as widely
    as blocks that differ a lot.

    Examples:
        >>> print(magni.loto_weights(2.0, jnp.array([1.0, 2.0, 3.0])))
        [0.56 0.92 1.52]
    """
    require_positive(temperature=temperature)
    require_non_negative(power=power)
    scores = usefulness(control, left_out, eps)
    deviations = scores - scores.mean()
    spread = norm(deviations) / math.sqrt(max(len(scores) - 1, 1))
    return with_unit_mean(power / temperature * deviations / (spread + eps))


def power_schedule(step: Scalar, total_steps: Scalar) -> tuple[Array, Array]:
    """The exponents of the weights on labels and on knowledge: ``1 - n/N`` and ``n/N``.

    Pass the pair to `reweight` as ``powers``. As the first falls to 0 the labels' weights return
    to 1, those of corrupted labels included, so use it only with labels that you trust.

    Examples:
        >>> print(*magni.power_schedule(250, 1000))
        0.75 0.25
    """
    require_positive(total_steps=total_steps)
    progress = jnp.clip(as_floats(step) / total_steps, 0, 1)
    return 1 - progress, progress
