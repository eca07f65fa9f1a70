"""Step 2 to first order: how each group's gradient moves the risk."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from magni._checks import Scalar, require_positive
from magni._objective import Terms
from magni._risks import Risks
from magni._trials import Trials


def risks_by_influence(
    params: Any,
    terms: Terms,
    *,
    num_groups: int,
    judge: Terms | None,
    step_size: Scalar,
    second_moment: Any = None,
    eps: Scalar = 1e-8,
) -> Risks:
    """Estimate leave-out risks to first order in one gradient step.

    With ``g[k]`` the gradient of group ``k``'s part of the loss::

        control     = risk(params)
        left_out[k] = control + step_size <grad risk, g[k] / (sqrt(second_moment) + eps)>

    Under a judge this costs one gradient and one forward derivative, however many groups there
    are. It ignores curvature: it ranks a grossly wrong group, but not good groups among
    themselves, and a large ``step_size`` can predict a negative risk.

    `risks_by_gauss_newton` describes the first four arguments.

    Args:
        step_size: How far to look ahead: the learning rate times a number of steps.
        second_moment: Adam's second moment, shaped like ``params``. None for plain descent.
        eps: Adam's ``eps``.

    Examples:
        >>> misfit = lambda level, reading: level - reading
        >>> sensors = magni.Term(misfit, jnp.array([1.0, 3.0]), groups=jnp.arange(2))
        >>> judge = magni.Term(misfit, jnp.array([1.0]))
        >>> risks = magni.risks_by_influence(2.0, sensors, num_groups=2, judge=judge, step_size=0.1)
        >>> print(risks.control, risks.left_out)
        1.0 [1.2 0.8]
    """
    require_positive(step_size=step_size, eps=eps)
    if second_moment is not None and _shapes(second_moment) != _shapes(params):
        raise ValueError(
            f"second_moment has shapes {_shapes(second_moment)} but params has {_shapes(params)}; "
            "pass the `nu` of Adam's state, or None."
        )
    trials = Trials(terms, num_groups, judge)

    def scale(gradient: Array, moment: Array) -> Array:
        return (gradient / (jnp.sqrt(moment) + eps)).astype(gradient.dtype)

    def slopes_along_risk(scoring: Array) -> Array:
        """The inner product above for every sample at once, without per-sample gradients."""
        (direction,) = pull_back(scoring.astype(losses.dtype))
        if second_moment is not None:
            direction = jax.tree.map(scale, direction, second_moment)
        return jax.jvp(trials.training.losses, (params,), (direction,))[1]

    with jax.default_matmul_precision("highest"):
        losses, pull_back = jax.vjp(trials.scored.losses, params)
        slopes = jax.vmap(slopes_along_risk)(jnp.atleast_2d(trials.scoring))
        control = trials.scoring @ losses
    return Risks(control, control + step_size * (trials.omitted * slopes).sum(axis=1))


def _shapes(tree: Any) -> Any:
    return jax.tree.map(jnp.shape, tree)
