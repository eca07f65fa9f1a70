"""The record that an estimator hands to a rule."""

from typing import NamedTuple

from jax import Array
from jax.typing import ArrayLike

from magni._checks import Scalar, as_floats, as_vector, one_or_each, require_positive


class Risks(NamedTuple):
    """The risk after training with everything, and with each group left out.

    Every rule takes the two fields first: ``magni.loro_weights(*risks)``.

    Attributes:
        control: With every group. A scalar under a judge; otherwise one risk per group.
        left_out: Shape ``(num_groups,)``; entry ``k`` is the risk without group ``k``.
    """

    control: Array
    left_out: Array


def as_risks(control: ArrayLike, left_out: ArrayLike) -> Risks:
    left_out = as_vector("left_out", left_out, per="group")
    return Risks(as_floats(one_or_each("control", control, len(left_out), per="group")), left_out)


def usefulness(control: ArrayLike, left_out: ArrayLike, eps: Scalar) -> Array:
    """The relative rise in risk when each group is left out: negative if the group does harm."""
    require_positive(eps=eps)
    control, left_out = as_risks(control, left_out)
    return (left_out - control) / (abs(control) + eps)
