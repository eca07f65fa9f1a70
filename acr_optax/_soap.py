"""SOAP: Adam in the eigenbasis of Shampoo's factors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from acr_optax import _checks, _eigenbasis
from acr_optax._eigenbasis import PerAxis
from acr_optax._handoff import Preconditioned, as_transformation
from acr_optax._moments import adam_direction, update_average
from acr_optax._numerics import Integer, Scalar, cast_like, complement
from acr_optax._periodic import is_multiple, when
from acr_optax._stacks import Stacking


class SOAPState(NamedTuple):
    """Every field but `count` has one entry per leaf shape; the moments are in the eigenbasis."""

    count: jax.Array  # pyright: ignore[reportIncompatibleMethodOverride]
    mu: tuple[jax.Array, ...]
    nu: tuple[jax.Array, ...]
    factors: tuple[PerAxis, ...]
    bases: tuple[PerAxis, ...]


def precondition_by_soap(
    *,
    b1: Scalar = 0.99,
    b2: Scalar = 0.993,
    eps: Scalar = 1e-8,
    shampoo_beta: Scalar | None = None,
    precondition_frequency: Integer = 10,
    max_precond_dim: int = 10000,
    precondition_1d: bool = False,
) -> optax.GradientTransformationExtraArgs:
    """Preconditions by SOAP. A rectifier has to come next in the chain.

    For a matrix with gradient `G`, and likewise along each axis of a leaf of any rank::

        L, R      = moving averages of G G^T and G^T G, with eigenvectors Q_L and Q_R
        m, v      = bias-corrected moving averages of Q_L^T G Q_R and of its square
        direction = m / (sqrt(v) + eps), clipped to 1 / sqrt(1 - b2)
        update    = Q_L (rectified direction) Q_R^T

    The first call only starts the factors `L` and `R`: its update is zero.

    Args:
        b1: Decay of the momentum `m`.
        b2: Decay of the second moment `v`.
        eps: Added to the denominator.
        shampoo_beta: Decay of the factors; `b2` by default.
        precondition_frequency: Steps between two refreshes of the eigenvectors.
        max_precond_dim: Longer axes are not rotated.
        precondition_1d: Whether to rotate vectors too.

    Returns:
        A transformation from gradients to a `Preconditioned` record.

    Examples:
        >>> import acr_optax, jax.numpy as jnp, optax
        >>> tx = optax.chain(acr_optax.precondition_by_soap(), acr_optax.unrectified())
        >>> gradient = jnp.diag(jnp.array([100.0, 0.1]))
        >>> _, state = tx.update(gradient, tx.init(gradient))
        >>> updates, state = tx.update(gradient, state)
        >>> print(jnp.diag(updates).round(3))
        [1. 1.]

    References:
        Vyas et al., SOAP: Improving and Stabilizing Shampoo using Adam, 2024.
    """
    factor_decay = b2 if shampoo_beta is None else shampoo_beta
    _checks.check_decay(b1=b1, b2=b2, shampoo_beta=factor_decay)
    _checks.check_at_least(0, eps=eps)
    _checks.check_integer(1, precondition_frequency=precondition_frequency)
    _checks.check_integer(0, max_precond_dim=max_precond_dim)

    def init(params: optax.Params) -> SOAPState:
        _checks.check_real(params)
        _checks.check_static(max_precond_dim=max_precond_dim, precondition_1d=precondition_1d)
        stacking = Stacking(params)
        mu, nu = stacking.zeros(params), stacking.zeros(params)
        factors = tuple(
            _eigenbasis.zero_factors(stack, int(max_precond_dim), precondition_1d) for stack in mu
        )
        bases = jax.tree.map(_eigenbasis.identity_basis, factors)
        return SOAPState(jnp.zeros([], jnp.int32), *map(stacking.store, (mu, nu, factors, bases)))

    def update(
        updates: optax.Updates, state: SOAPState, params: optax.Params | None = None, **_: Any
    ) -> tuple[Preconditioned, SOAPState]:
        del params
        stacking = Stacking(updates)
        step = state.count  # The first call is step 0.
        mu, nu, factors, bases = map(stacking.load, state[1:])
        gradients = cast_like(stacking.stack(updates), mu)

        # The refresh that follows a step opens the next call, when nothing needs the old bases.
        due = (step > 0) & is_multiple(step - 1, precondition_frequency)
        bases, mu = when(due, lambda old: _refresh(factors, *old, first=step == 1), (bases, mu))

        rotated = tuple(map(_eigenbasis.rotate, gradients, bases))
        sample = tuple(map(jnp.square, rotated))
        mu, _unused = update_average(mu, rotated, b1, step)
        nu, change = update_average(nu, sample, b2, step)
        direction = tuple(
            _bounded(stack, b2) if jax.tree.leaves(per_axis) else stack
            for stack, per_axis in zip(adam_direction(mu, nu, eps), bases, strict=True)
        )
        factors = tuple(
            _eigenbasis.accumulate(per_axis, gradient, factor_decay)
            for per_axis, gradient in zip(factors, gradients, strict=True)
        )

        def finish(rectified: optax.Updates) -> optax.Updates:
            stacks = cast_like(stacking.stack(rectified), mu)
            return cast_like(stacking.unstack(map(_eigenbasis.rotate_back, stacks, bases)), updates)

        record = Preconditioned(
            direction=stacking.unstack(direction),
            momentum=stacking.unstack(mu),
            second_moment=stacking.unstack(nu),
            second_moment_change=stacking.unstack(change),
            sample=stacking.unstack(sample),
            count=step,
            b2=b2,
            fresh=step > 0,
            finish=finish,
        )
        count = jnp.asarray(optax.safe_increment(step))
        return record, SOAPState(count, *map(stacking.store, (mu, nu, factors, bases)))

    return as_transformation(init, update)


def _bounded(direction: jax.Array, b2: Scalar) -> jax.Array:
    """Clips to a size that Adam cannot exceed in a fixed basis, given `b1 <= b2`.

    A refresh rotates the momentum but not the second moment. With gradients of low rank, it can
    move momentum to an element whose second moment is zero or round-off.
    """
    bound = jax.lax.rsqrt(complement(b2, direction.dtype))
    return jnp.clip(direction, -bound, bound)


def _refresh(
    factors: tuple[PerAxis, ...],
    bases: tuple[PerAxis, ...],
    mu: tuple[jax.Array, ...],
    *,
    first: jax.Array,
) -> tuple[tuple[PerAxis, ...], tuple[jax.Array, ...]]:
    """New bases, and the momentum expressed in them."""
    new_bases = _eigenbasis.refresh(factors, bases, first)
    unrotated = map(_eigenbasis.rotate_back, mu, bases)
    return new_bases, tuple(map(_eigenbasis.rotate, unrotated, new_bases))
