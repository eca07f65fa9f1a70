"""Steps 2 and 3 without a judge: leaving a group out of a least-squares fit is a test."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from magni._checks import (
    Scalar,
    as_count,
    as_floats,
    as_vector,
    one_or_each,
    require,
    require_finite,
    require_positive,
)
from magni._membership import Groups, groupings
from magni._risks import Risks, as_risks

_NEAR_MEAN = 0.1  # standard deviations, within which the saddlepoint's correction cancels badly
_ROUNDINGS = 100  # a singular value of unit columns that is fewer roundings counts as zero


def risks_by_leverage(
    residuals: ArrayLike,
    jacobian: ArrayLike,
    groups: Groups,
    *,
    num_groups: int,
    spans: tuple[ArrayLike, ArrayLike] | None = None,
    pattern: ArrayLike | None = None,
) -> Risks:
    """The sum of squares that a linearised fit leaves, with all readings and without each group.

    It is exact for a linear model, and refits nothing. With ``H`` the hat matrix::

        control - left_out[k] = r[k]' (I - H[k, k])^-1 r[k]

    Time goes as ``N P^2``, so it is for models with few parameters.

    Args:
        residuals: Shape ``(N,)``, each over its noise, up to one factor common to all. To ignore
            a reading, make this and its row of the Jacobian zero.
        jacobian: Shape ``(N, P)``: their slopes.
        groups: Each reading's group number, or -1 for none; a tuple puts it in several.
        num_groups: Static.
        spans: Two arrays, ``first`` and ``last``. Result ``k`` is then without all the groups from
            ``first[k]`` to ``last[k]``, which must share no reading. This tries every stretch of
            time at no further pass over the readings.
        pattern: How a fault would show in the residuals: 1 for an offset. A group then stays in,
            and may take any multiple of it. That is the keener test for a small, steady bias.

    Examples:
        >>> residuals, mean = jnp.array([1.0, -1.0, 6.0]), jnp.ones((3, 1))
        >>> risks = magni.risks_by_leverage(residuals, mean, jnp.arange(3), num_groups=3)
        >>> print(risks.control - risks.left_out)
        [ 1.5 13.5 24. ]
    """
    residuals = as_vector("residuals", residuals, per="reading")
    jacobian = as_floats(jacobian)
    if jacobian.ndim != 2 or len(jacobian) != len(residuals) or not jacobian.size:
        raise ValueError(
            f"jacobian has shape {jacobian.shape}; pass a row for each of the {len(residuals)} "
            "residuals, and a column for each parameter."
        )
    require_finite("residuals", residuals)
    require_finite("jacobian", jacobian)
    num_groups = as_count("num_groups", num_groups)
    numbers = groupings(groups, num_groups, len(residuals))
    for ends in spans or ():
        require("spans", ends, lambda n: (n >= 0) & (n < num_groups), "pass numbers of groups")

    def summed(rows: Array) -> Array:
        by_group = functools.partial(jax.ops.segment_sum, rows, num_segments=num_groups)
        totals = jax.lax.map(by_group, jnp.stack(numbers)).sum(0)
        if spans is None:
            return totals
        running = jnp.cumsum(jnp.concatenate([jnp.zeros_like(totals[:1]), totals]), axis=0)
        return running[jnp.asarray(spans[1]) + 1] - running[jnp.asarray(spans[0])]

    with jax.default_matmul_precision("highest"):
        basis = _orthonormal(jacobian)
        residuals -= basis @ (residuals @ basis)
    # A group that alone decides a parameter has nothing to be tested against there.
    ridge = jnp.finfo(basis.dtype).eps ** (2 / 3)
    if pattern is None:
        pulls = summed(basis * residuals[:, None])
        grams = jax.lax.map(lambda column: summed(basis * column[:, None]), basis.T)
        rest = (1 + ridge) * jnp.eye(basis.shape[1])[None] - grams.swapaxes(0, 1)
        moves = jnp.linalg.solve(rest, pulls[..., None])[..., 0]
        gains = summed(residuals**2) + jnp.sum(pulls * moves, axis=1)
    else:
        pattern = one_or_each("pattern", as_floats(pattern), len(residuals), per="reading")
        size = summed(pattern**2)
        absorbed = jnp.sum(summed(basis * pattern[:, None]) ** 2, axis=1)
        gains = summed(pattern * residuals) ** 2 / (jnp.maximum(size - absorbed, ridge * size))
        gains = jnp.where(size > 0, gains, 0)
    control = jnp.sum(residuals**2)
    return Risks(control, jnp.maximum(control - gains, 0))


def leave_out_scores(
    control: ArrayLike,
    left_out: ArrayLike,
    sizes: ArrayLike,
    *,
    noise: Scalar | None = None,
    freedom: Scalar | None = None,
) -> Array:
    """By how many standard deviations each group is worse than noise: standard normal if it is not.

    With a known ``noise``, ``(control - left_out) / noise^2`` is chi-squared. With ``freedom``,
    the noise is that of the other readings, and it is an F test. The tails are by the saddlepoint
    approximation, which still ranks two groups whose probabilities would both round to zero.

    Args:
        control: Of the `Risks` from `risks_by_leverage`.
        left_out: Of the same.
        sizes: The number of readings in each group, or 1 with a ``pattern``.
        noise: The standard deviation of a residual, if it is known.
        freedom: Otherwise, the number of readings less that of the parameters.

    Returns:
        A score for each group. It is ``-inf`` for an empty one, or one that leaves no freedom.

    Examples:
        >>> print(magni.leave_out_scores(30.0, jnp.array([26.0, 5.0]), 4, noise=1.0))
        [0.24 3.89]
    """
    if (noise is None) == (freedom is None):
        raise TypeError("pass either noise, if it is known, or freedom, to have it estimated.")
    control, left_out = as_risks(control, left_out)
    # Half the degrees of freedom: the shape parameters of the gamma and the beta distribution.
    a = as_floats(one_or_each("sizes", sizes, len(left_out), per="group")) / 2
    tiny = jnp.finfo(left_out.dtype).tiny ** 0.5
    if noise is not None:
        require_positive(noise=noise)
        ratio = jnp.maximum((control - left_out) / (2 * a * jnp.square(noise)), tiny)
        deviance = a * (ratio - 1 - jnp.log(ratio))
        score = _saddlepoint(deviance, (ratio - 1) * jnp.sqrt(a), a**-0.5 / 3)
        return jnp.where(a > 0, score, -jnp.inf)
    total = jnp.asarray(freedom) / 2
    b = total - a
    stays = jnp.clip(left_out / jnp.maximum(control, tiny), tiny, 1)
    goes = jnp.maximum(1 - stays, tiny)
    deviance = a * jnp.log(a / (total * goes)) + b * jnp.log(b / (total * stays))
    linear = (goes - a / total) * total * jnp.sqrt(total / (a * b))
    score = _saddlepoint(deviance, linear, (b - a) / (3 * jnp.sqrt(a * b * total)))
    return jnp.where((a > 0) & (b > 0) & (control > 0), score, -jnp.inf)


def _saddlepoint(deviance: Array, linear: Array, at_mean: Array) -> Array:
    """Barndorff-Nielsen's corrected root. At the mean the correction is 0 / 0, so it is given."""
    root = jnp.sign(linear) * jnp.sqrt(2 * jnp.maximum(deviance, 0))
    return root + jnp.where(abs(root) > _NEAR_MEAN, jnp.log(linear / root) / root, at_mean)


def _orthonormal(jacobian: Array) -> Array:
    """Columns that span the same, and columns of zeros for what the Jacobian repeats."""
    lengths = jnp.linalg.norm(jacobian, axis=0, keepdims=True)
    basis, sizes, _ = jnp.linalg.svd(jacobian / jnp.where(lengths > 0, lengths, 1), False)
    return basis * (sizes > _ROUNDINGS * jnp.finfo(sizes.dtype).eps)[None, :]
