"""What Sophia and AdaHessian share: a momentum, and an average of the Hessian's diagonal."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from acr_optax import _checks
from acr_optax._handoff import Preconditioned, as_transformation
from acr_optax._hutchinson import ValueFn, estimate_diagonal
from acr_optax._moments import update_average
from acr_optax._numerics import Integer, Scalar, cast_like, zero_statistics
from acr_optax._periodic import is_multiple, when
from acr_optax._random import new_key_data, split_key_data
from acr_optax._trees import nodes_of

_HOW_TO_CALL = """\
Call one of
    tx.update(grads, opt_state, params, value_fn=lambda params: loss(params, batch))
    tx.update(grads, opt_state, params, hessian_diagonal=diagonal)
- With a Flax TrainState, call acr_optax.apply_gradients(state, grads, value_fn=...).
- value_fn is the keyword that optax.contrib.sophia calls obj_fn.
- Under optax.masked and optax.partition, set mask_compatible_extra_args=True and pass \
hessian_diagonal.
- optax.MultiSteps inside optax.chain drops keywords: put it around the whole chain."""


class CurvatureState(NamedTuple):
    """`count` counts calls, `samples` those that took a diagonal. Moments are bias-corrected."""

    count: jax.Array  # pyright: ignore[reportIncompatibleMethodOverride]
    samples: jax.Array
    mu: optax.Updates
    nu: optax.Updates
    key_data: jax.Array


def precondition_by_curvature(
    *,
    sample_of: Callable[[jax.Array], jax.Array],
    direction_of: Callable[[jax.Array, jax.Array], jax.Array],
    limit: Callable[[jax.Array], jax.Array],
    b1: Scalar,
    b2: Scalar,
    update_interval: Integer,
    num_probes: Integer,
    seed: Integer,
) -> optax.GradientTransformationExtraArgs:
    """Averages `sample_of(diagonal)` in `v`, hands over `direction_of(m, v)`, ends with `limit`."""
    _checks.check_decay(b1=b1, b2=b2)
    _checks.check_integer(1, update_interval=update_interval, num_probes=num_probes)
    _checks.check_seed(seed)

    def init(params: optax.Params) -> CurvatureState:
        _checks.check_real(params)
        return CurvatureState(
            count=jnp.zeros([], jnp.int32),
            samples=jnp.zeros([], jnp.int32),
            mu=zero_statistics(params),
            nu=zero_statistics(params),
            key_data=new_key_data(seed),
        )

    def update(
        updates: optax.Updates,
        state: CurvatureState,
        params: optax.Params | None = None,
        *,
        value_fn: ValueFn | None = None,
        hessian_diagonal: optax.Updates | None = None,
        **extra: Any,
    ) -> tuple[Preconditioned, CurvatureState]:
        key, key_data = split_key_data(state.key_data)
        fresh = is_multiple(state.count, update_interval)
        if hessian_diagonal is not None or not jax.tree.leaves(updates):
            diagonal = updates if hessian_diagonal is None else hessian_diagonal
            _check_diagonal(diagonal, updates)
        else:
            loss, at = _require_loss(value_fn, params)
            loss = _with_keywords(loss, extra)
            diagonal = when(
                fresh, lambda _: estimate_diagonal(loss, at, key, num_probes), zero_statistics(at)
            )
        sample = jax.tree.map(sample_of, cast_like(diagonal, state.nu))

        count = jnp.asarray(optax.safe_increment(state.count))
        samples = jnp.where(fresh, optax.safe_increment(state.samples), state.samples)
        mu, _unused = update_average(state.mu, cast_like(updates, state.mu), b1, count)
        nu, change = update_average(state.nu, sample, b2, samples, fresh)
        record = Preconditioned(
            direction=jax.tree.map(direction_of, mu, nu),
            momentum=mu,
            second_moment=nu,
            second_moment_change=change,
            sample=sample,
            count=samples,
            b2=b2,
            fresh=fresh,
            finish=lambda direction: cast_like(jax.tree.map(limit, direction), updates),
        )
        return record, CurvatureState(count, samples, mu, nu, key_data)

    return as_transformation(init, update)


def _require_loss(
    value_fn: ValueFn | None, params: optax.Params | None
) -> tuple[ValueFn, optax.Params]:
    if value_fn is None:
        fault = "Sophia and AdaHessian need value_fn or hessian_diagonal, and got neither."
    elif not callable(value_fn):
        fault = f"value_fn must be a function of the parameters, got {value_fn!r}."
    elif params is None:
        fault = "value_fn needs params, got None."
    elif nodes_of(optax.MaskedNode, params):
        fault = "value_fn cannot be evaluated on masked parameters."
    else:
        return value_fn, params
    raise ValueError(f"{fault} {_HOW_TO_CALL}")


def _with_keywords(value_fn: ValueFn, extra: dict[str, Any]) -> ValueFn:
    """Binds the keywords that it names after the parameters, as Optax's line searches do."""
    names = list(inspect.signature(value_fn).parameters)[1:] if extra else []
    return functools.partial(value_fn, **{name: extra[name] for name in names if name in extra})


def _check_diagonal(diagonal: optax.Updates, gradients: optax.Updates) -> None:
    got, wanted = (jax.tree.map(jnp.shape, tree) for tree in (diagonal, gradients))
    if got != wanted:
        raise ValueError(
            f"hessian_diagonal must be shaped like the gradients, {wanted}, got {got}. "
            f"{_HOW_TO_CALL}"
        )
