"""Natural SOAP: each batch's Gauss-Newton step, as short as it can be in SOAP's metric."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.core import Tracer

from acr_optax import _checks, _eigenbasis, _least_norm
from acr_optax._handoff import Preconditioned, as_transformation
from acr_optax._jacobian import pull, push
from acr_optax._moments import update_average
from acr_optax._numerics import Integer, Scalar, cast_like, statistics_dtype, zero_statistics
from acr_optax._random import new_key_data, split_key_data
from acr_optax._residuals import Residuals
from acr_optax._sharding import automatically
from acr_optax._soap import precondition_by_soap
from acr_optax._stacks import Stacking

RIDGE = 3e-6  # about the smallest with which a Cholesky factorisation succeeds in float32

# In the second half of a run the ridge rises, until the solve no longer reweights the rows.
_RIDGE_RISE = 1e6
_RISE_FRACTION = 0.7  # of that half

# The ridge starts high, since the first statistics are poor, and grows after a failed step.
_INITIAL_RIDGE_FACTOR = 30.0
_MAX_RIDGE_FACTOR = 1e12
_AFTER_FAILURE = 4.0
_AFTER_SUCCESS = 0.95

_FULL_BATCH = 384  # residuals; fewer give a noisy step, which is shortened in proportion
_MIN_BATCH_FRACTION = 0.25  # or a tiny batch would hardly move
_LOSS_DECAY = 0.9  # of the mean loss, which sets the damping
_ROUND_OFF = 1e-6  # of a second moment, relative to its mean
_MAX_LOSS_GROWTH = 4.0  # a direction that raises the batch's loss more is shortened


class NaturalSOAPState(NamedTuple):
    """SOAP's statistics of the Jacobian, and what the solve carries from step to step.

    Attributes:
        velocity: The last solution, in the parameters' own coordinates.
        loss: The loss of the last batch, before its update. NaN if a residual or a derivative was
            not finite.
        mean_loss: Its moving average.
        ridge_factor: Multiplies the ridge. It grows after a failed step.
    """

    soap: Any
    velocity: optax.Updates
    loss: jax.Array
    mean_loss: jax.Array
    ridge_factor: jax.Array
    key_data: jax.Array


class _Solved(NamedTuple):
    """The state with its new velocity, the direction, and the probe for SOAP's statistics."""

    state: NaturalSOAPState
    direction: optax.Updates
    probe: optax.Updates


def precondition_by_natural_soap(
    *,
    b1: Scalar = 0.7,
    b2: Scalar = 0.97,
    damping: Scalar = 0.3,
    ridge: optax.ScalarOrSchedule = RIDGE,
    radius: Scalar = 2.0,
    sketch_size: int = 384,
    precondition_frequency: Integer = 20,
    max_precond_dim: int = 1024,
    batch_axes: Any = None,
    max_gigabytes: float = 4.0,
    seed: Integer = 0,
) -> optax.GradientTransformationExtraArgs:
    """Solves each batch's Gauss-Newton equations in SOAP's metric. A rectifier has to come next.

    `update` takes `residual_fn=` and `samples=` as `gauss_newton` does, and ignores the gradients.
    For residuals `r` with the Jacobian `J`, and random signs `z`::

        v, Q      = SOAP's second moment and eigenbases, with J^T z in the gradient's place
        P         = Q 1 / (v + damping * loss) Q^T, with v as a product of one factor an axis
        K         = J P J^T
        velocity  = b1 velocity + P J^T (K + ridge mean(diag K))^-1 (r - b1 J velocity)
        direction = Q^T velocity, once that is clipped to the norm `radius`

    A learning rate of 1 solves the linearised equations, so rates are between 0.2 and 1. The first
    two calls only start the statistics. A step that is not finite is skipped, and raises the ridge.
    Under 384 residuals, and fewer than parameters, the direction and `1 - b1` shrink with their
    number, down to a quarter, and `damping` with its square.

    Args:
        b1: Decay of the velocity.
        b2: Decay of SOAP's factors and second moment.
        damping: Limits the step in directions that the residuals hardly depend on.
        ridge: A number or a schedule. A higher one makes steps shorter and less noisy.
        radius: The longest direction, in the parameters' units.
        sketch_size: More residuals are added up, with the signs `z`, to this many rows, wherever
            that makes `K` cheaper. The time of a step then grows linearly with the batch.
        precondition_frequency: Steps between two refreshes of the eigenvectors.
        max_precond_dim: Longer axes are not rotated.
        batch_axes: The leading axes that count layers, as for `precondition_by_soap`.
        max_gigabytes: An update that needs more, for one member under `vmap`, is refused as it
            is traced.
        seed: Seeds the signs.

    Returns:
        A transformation from residuals to a `Preconditioned` record.

    Examples:
        >>> import acr_optax, jax, jax.numpy as jnp, optax
        >>> tx = optax.chain(
        ...     acr_optax.precondition_by_natural_soap(),
        ...     acr_optax.unrectified(),
        ...     optax.scale_by_learning_rate(1.0),
        ... )
        >>> x = jnp.linspace(0, 1, 9)
        >>> misfit = lambda line, x: line[0] + line[1] * x - (1 + 2 * x)
        >>> @jax.jit
        ... def step(line, state):
        ...     updates, state = tx.update(None, state, line, residual_fn=misfit, samples=x)
        ...     return optax.apply_updates(line, updates), state
        >>> line, state = jnp.zeros(2), tx.init(jnp.zeros(2))
        >>> for _ in range(8):
        ...     line, state = step(line, state)
        >>> print(line.round(3))
        [1. 2.]

    References:
        Goldshlager, Abrahamsen and Lin, "A Kaczmarz-inspired approach to accelerate the
        optimization of neural network wavefunctions", 2024: SPRING, this step with `P = 1`.
    """
    _checks.check_static(sketch_size=sketch_size, max_gigabytes=max_gigabytes)
    _checks.check_decay(b1=b1)
    _checks.check_positive(damping=damping, radius=radius, max_gigabytes=max_gigabytes)
    _checks.check_integer(1, sketch_size=sketch_size)
    _checks.check_seed(seed)
    if not callable(ridge):
        _checks.check_positive(ridge=ridge)
    soap: Any = precondition_by_soap(
        b1=0.0,
        b2=b2,
        precondition_frequency=precondition_frequency,
        max_precond_dim=max_precond_dim,
        precondition_1d=True,
        batch_axes=batch_axes,
    )

    def init(params: optax.Params) -> NaturalSOAPState:
        dtype = statistics_dtype(*jax.tree.leaves(params))
        return NaturalSOAPState(
            soap=soap.init(params),
            velocity=zero_statistics(params),
            loss=jnp.array(jnp.inf, dtype),
            mean_loss=jnp.zeros([], dtype),
            ridge_factor=jnp.array(_INITIAL_RIDGE_FACTOR, dtype),
            key_data=new_key_data(seed),
        )

    def update(
        updates: Any,
        state: NaturalSOAPState,
        params: Any = None,
        *,
        residual_fn: Any = None,
        samples: Any = None,
        **_: Any,
    ) -> tuple[Preconditioned, NaturalSOAPState]:
        del updates
        like = _Solved(state, state.velocity, state.velocity)

        def take_step(state: NaturalSOAPState, params: optax.Params, samples: Any) -> _Solved:
            # Accelerators would otherwise round products to 10 bits or fewer.
            with jax.default_matmul_precision("highest"):
                residuals = Residuals(residual_fn, samples, params)
                if not optax.tree.size(params):
                    return like
                return cast_like(step(residuals, params, state), like)

        if not isinstance(state.loss, Tracer):
            jax.eval_shape(take_step, state, params, samples)  # checks the size before allocating
        state, direction, probe = automatically(take_step, state, params, samples, like=like)

        record, statistics = soap.update(probe, state.soap)
        rotate_back = record.finish
        stacking = Stacking(probe, record.batch_axes)
        bases = stacking.load(statistics.bases)
        rotated = stacking.view(map(_eigenbasis.rotate, stacking.stack(direction), bases))
        record = dataclasses.replace(
            record,
            direction=rotated,
            momentum=rotated,
            finish=lambda rectified: cast_like(rotate_back(rectified), params),
        )
        return record, state._replace(soap=statistics)

    def step(residuals: Residuals, params: optax.Params, state: NaturalSOAPState) -> _Solved:
        values, jacobian = residuals.linearized(params)
        numbers = _least_norm.numbers_held(jacobian, int(sketch_size))
        residuals.check_size("natural SOAP", numbers, max_gigabytes)
        count = state.soap.count
        structure = jax.tree.structure(params)
        key, key_data = split_key_data(state.key_data)
        signs = jax.random.rademacher(key, values.shape, values.dtype)
        cast = functools.partial(jnp.asarray, dtype=values.dtype)

        loss = values @ values
        probe = [pull(part, signs) for part in jacobian]
        is_finite = jnp.isfinite(loss + optax.tree.norm(probe))
        probe = structure.unflatten(jnp.where(is_finite, leaf, 0) for leaf in probe)
        mean_loss = cast(state.mean_loss)
        sample = jnp.where(is_finite, loss, mean_loss)
        mean_loss, _ = update_average(mean_loss, sample, _LOSS_DECAY, count + 1)

        fraction = _batch_fraction(residuals)
        decay = 1 - fraction * (1 - cast(b1))
        momentum = [decay * cast(leaf) for leaf in jax.tree.leaves(state.velocity)]
        nu, bases = jax.tree.map(cast, (state.soap.nu, state.soap.bases))
        floor = fraction**2 * cast(damping) * mean_loss
        roots = map(functools.partial(_metric_roots, floor), nu, bases)
        scheduled = ridge(count) if callable(ridge) else ridge
        stacking = Stacking(params, _checks.batch_axes_by_leaf(batch_axes, params))
        change = _least_norm.solve(
            jacobian,
            values - sum(map(push, jacobian, momentum)),
            stacking.by_leaf(roots),
            ridge=cast(state.ridge_factor) * cast(scheduled),
            signs=signs,
            sketch_size=int(sketch_size),
            batch_axes=stacking.batch_axes,
        )
        velocity = structure.unflatten(map(jnp.add, momentum, change))
        length = _step_length(residuals, params, velocity, loss, cast(radius))

        has_statistics = count > 1
        succeeded = is_finite & jnp.isfinite(length)
        factor = jnp.where(has_statistics & is_finite & ~succeeded, _AFTER_FAILURE, _AFTER_SUCCESS)
        moves = has_statistics & succeeded
        velocity = jax.tree.map(lambda leaf: jnp.where(moves, length * leaf, 0), velocity)
        after = state._replace(
            velocity=velocity,
            loss=jnp.where(is_finite, loss, jnp.nan),
            mean_loss=mean_loss,
            ridge_factor=jnp.clip(state.ridge_factor * factor, 1, _MAX_RIDGE_FACTOR),
            key_data=key_data,
        )
        return _Solved(after, optax.tree.scale(fraction, velocity), probe)

    return as_transformation(init, update)


def decay_progress(count: Any, total_steps: Integer) -> jax.Array:
    """0 in the first half of a run, then rising linearly to 1 at its end."""
    return jnp.clip(2 * jnp.float32(count) / jnp.float32(total_steps) - 1, 0, 1)


def rising_ridge(total_steps: Integer, ridge: Scalar = RIDGE) -> optax.Schedule:
    """The ridge peaks while the learning rate is still large enough to reach the weighted fit."""

    def schedule(count: Any) -> jax.Array:
        exponent = jnp.minimum(decay_progress(count, total_steps) / _RISE_FRACTION, 1)
        return jnp.float32(ridge) * _RIDGE_RISE**exponent

    return schedule


def _batch_fraction(residuals: Residuals) -> float:
    """A small batch gives a noisy step, so this factor shortens it and lengthens the momentum."""
    full = min(residuals.parameters, _FULL_BATCH)
    return min(max(residuals.count / full, _MIN_BATCH_FRACTION), 1.0)


def _metric_roots(damping: jax.Array, nu: jax.Array, bases: Any) -> tuple[jax.Array, ...]:
    """For each axis of a stack, its factor of `(nu + damping) ** -0.5`, times its basis."""
    if nu.ndim == 1:
        nu = nu[:, None]
        bases = (None,)
    axes = range(1, nu.ndim)
    mean = jax.lax.collapse(nu, 1).mean(axis=1, keepdims=True) + jnp.finfo(nu.dtype).tiny

    def along(axis: int, basis: jax.Array | None) -> jax.Array:
        relative = nu.mean([other for other in axes if other != axis]) / mean + _ROUND_OFF
        root = jax.lax.rsqrt(relative * mean ** (1 / len(axes)) + damping ** (1 / len(axes)))
        return root if basis is None else root[:, :, None] * basis

    return tuple(map(along, axes, bases))


def _step_length(
    residuals: Residuals, params: optax.Params, velocity: Any, loss: jax.Array, radius: jax.Array
) -> jax.Array:
    """The fraction of the velocity to take, or NaN if the residuals after it are not finite."""
    length = jnp.minimum(1, radius / optax.tree.norm(velocity))
    change = cast_like(optax.tree.scale(-length, velocity), params)
    after = residuals(optax.apply_updates(params, change))
    new_loss = after @ after
    # The linearisation error is quadratic in the step, so its share of the loss is quartic.
    allowed = _MAX_LOSS_GROWTH * loss
    shorter = jnp.where(new_loss > allowed, allowed / new_loss, 1) ** 0.25
    return jnp.where(jnp.isfinite(new_loss), length * shorter, jnp.nan)
