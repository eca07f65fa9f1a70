"""Step 2 by linearising: one damped least-squares refit per group."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_factor, cho_solve

from magni._checks import Scalar, require_positive
from magni._objective import Terms
from magni._risks import Risks
from magni._trials import Trials


def risks_by_gauss_newton(
    params: Any, terms: Terms, *, num_groups: int, judge: Terms | None, damping: Scalar = 1e-5
) -> Risks:
    """Estimate leave-out risks by refitting the model linearised at ``params``.

    With residuals ``r``, their Jacobian ``J`` and the loss's coefficients ``c``::

        step[k] = argmin  sum over samples outside group k of c |r + J step|^2  +  ridge |step|^2
        ridge   = damping trace(J' diag(c) J)

    The control takes the same step with nothing left out, and the risks are those of the
    linearised model too. This is the estimator to try first: it needs no optimizer state, and it
    is exact for a linear model as the damping vanishes.

    For ``N`` residuals and ``P`` parameters it holds the ``N x P`` Jacobian and factors one matrix
    of side ``min(N, P)`` per group. On a large problem, pass a few hundred samples.

    Args:
        params: The current parameters, a pytree.
        terms: The training loss: a `Term`, or a list or dict of them, which are summed.
        num_groups: How many groups the terms' ``groups`` number. Static.
        judge: The terms whose sum is the common risk that the judged rules need; or None for
            each group's own mean loss, which the paper's rules use.
        damping: The ridge, relative to the trace. Float32 needs about 1e-6 or more.

    Examples:
        >>> readings = jnp.array([1.0, 1.0, 4.0])
        >>> misfit = lambda level, reading: level - reading
        >>> sensors = magni.Term(misfit, readings, groups=jnp.arange(3))
        >>> judge = magni.Term(misfit, jnp.array([1.0]))
        >>> risks = magni.risks_by_gauss_newton(2.0, sensors, num_groups=3, judge=judge)
        >>> print(f"{risks.control:.2f}", risks.left_out)
        1.00 [2.25 2.25 0.  ]
    """
    require_positive(damping=damping)
    trials = Trials(terms, num_groups, judge)
    _require_residuals(trials)
    flat, unravel = ravel_pytree(params)

    def flat_jacobian(function: Callable) -> Callable:
        return jax.jacrev(lambda flat, sample: function(unravel(flat), sample))

    with jax.default_matmul_precision("highest"):
        residuals = trials.training.per_sample(params)
        jacobians = trials.training.per_sample(flat, flat_jacobian)
        steps = _ridge_steps(
            jnp.vstack([jacobian.reshape(-1, flat.size) for jacobian in jacobians]),
            jnp.concatenate([residual.ravel() for residual in residuals]),
            _per_row(trials.coefficients, residuals),
            damping,
        )
        outputs, change = jax.linearize(lambda flat: trials.scored.per_sample(unravel(flat)), flat)

        def losses_after(step: Array) -> Array:
            return trials.scored.losses_of(jax.tree.map(jnp.add, outputs, change(step)))

        return trials.risks(jax.vmap(losses_after)(steps.astype(flat.dtype)))


def _ridge_steps(jacobian: Array, residuals: Array, coefficients: Array, damping: Scalar) -> Array:
    """One step per row of ``coefficients``, solved in the smaller of the Jacobian's two spaces."""
    jacobian = jacobian.astype(jnp.result_type(jacobian, residuals, coefficients))
    num_rows, num_params = jacobian.shape
    trace = coefficients[0] @ jnp.square(jacobian).sum(axis=1)
    ridge = jnp.where(trace > 0, damping * trace, 1)

    def solve(gram: Array, target: Array) -> Array:
        return _solve(gram + ridge * jnp.eye(len(gram), dtype=gram.dtype), target)

    def step(row_weights: Array) -> Array:
        weighted = row_weights[:, None] * jacobian
        return -solve(weighted.T @ jacobian, residuals @ weighted)

    if num_params <= num_rows:
        return jax.lax.map(step, coefficients)

    kernel = jacobian @ jacobian.T

    def multipliers(roots: Array) -> Array:
        return -roots * solve(jnp.outer(roots, roots) * kernel, roots * residuals)

    return jax.lax.map(multipliers, jnp.sqrt(coefficients)) @ jacobian


# One matrix at a time under `vmap`: batched LAPACK calls on two CPU devices wait on each other.
@sequential_vmap
def _solve(matrix: Array, target: Array) -> Array:
    return cho_solve(cho_factor(matrix), target)


def _per_row(coefficients: Array, residuals: list[Array]) -> Array:
    """Repeat each sample's coefficient for every component of its residual."""
    ends = list(itertools.accumulate(len(residual) for residual in residuals))
    blocks = zip(jnp.split(coefficients, ends[:-1], axis=1), residuals, strict=True)
    return jnp.hstack([block.repeat(residual.shape[1], axis=1) for block, residual in blocks])


def _require_residuals(trials: Trials) -> None:
    for name, term in (trials.training.terms | trials.scored.terms).items():
        if not term.squared:
            raise ValueError(
                f"{name}.squared is False, but a Gauss-Newton refit needs residuals; "
                "use risks_by_replicas or risks_by_influence for other losses."
            )
