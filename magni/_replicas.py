"""Step 2 by experiment: a short warm-started run per group."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import jax
from jax import Array

from magni._checks import as_count
from magni._objective import Terms
from magni._risks import Risks
from magni._trials import Trials

StepFunction = Callable[[Callable[[Any], Array], Any, Any], tuple[Any, Any]]


@runtime_checkable
class Optimizer(Protocol):
    """Anything with Optax's ``update(gradients, state, params) -> (updates, state)``."""

    @property
    def update(self) -> Callable[..., tuple[Any, Any]]: ...


def risks_by_replicas(
    params: Any,
    terms: Terms,
    *,
    num_groups: int,
    judge: Terms | None,
    optimizer: Optimizer | StepFunction,
    opt_state: Any,
    steps: int = 50,
) -> Risks:
    """Estimate leave-out risks by training copies of the model side by side.

    ``left_out[k]`` is the risk after ``steps`` more steps without group ``k``, and ``control``
    the risk after as many steps with everything. Nothing is linearised and any loss will do, but
    a call costs ``(num_groups + 1) * steps`` training steps.

    `risks_by_gauss_newton` describes the first four arguments.

    Args:
        optimizer: An Optax transformation; or, when ``update`` needs more than the gradients,
            a function ``(loss_fn, params, opt_state) -> (params, opt_state)`` that takes a step.
        opt_state: The state that every replica starts from.
        steps: The length of each run. Static.

    Examples:
        >>> misfit = lambda level, reading: level - reading
        >>> sensors = magni.Term(misfit, jnp.array([1.0, 3.0]), groups=jnp.arange(2))
        >>> def descend(loss_fn, level, state):
        ...     return level - 0.5 * jax.grad(loss_fn)(level), state
        >>> risks = magni.risks_by_replicas(
        ...     2.0, sensors, num_groups=2, judge=None, optimizer=descend, opt_state=None
        ... )
        >>> print(risks.control, risks.left_out)
        [1. 1.] [4. 4.]
    """
    steps = as_count("steps", steps)
    take_step = _as_step_function(optimizer)
    trials = Trials(terms, num_groups, judge)

    def losses_after_training(coefficients: Array) -> Array:
        def loss_fn(params: Any) -> Array:
            return (coefficients * trials.training.losses(params)).sum()

        trained, _ = jax.lax.fori_loop(
            0, steps, lambda _, carry: take_step(loss_fn, *carry), (params, opt_state)
        )
        return trials.scored.losses(trained)

    with jax.default_matmul_precision("highest"):  # the risks differ in their later digits
        return trials.risks(jax.vmap(losses_after_training)(trials.coefficients))


def _as_step_function(optimizer: Optimizer | StepFunction) -> StepFunction:
    if isinstance(optimizer, Optimizer):

        def take_step(loss_fn: Callable[[Any], Array], params: Any, state: Any) -> tuple[Any, Any]:
            updates, state = optimizer.update(jax.grad(loss_fn)(params), state, params)
            return jax.tree.map(lambda p, u: (p + u).astype(p.dtype), params, updates), state

        return take_step
    if callable(optimizer):
        return optimizer
    raise TypeError(
        f"optimizer is {optimizer!r}; pass an Optax transformation, or a function "
        "(loss_fn, params, opt_state) -> (params, opt_state)."
    )
