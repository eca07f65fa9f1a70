"""What a run reads from any Optax optimizer: its learning rate, and its averaged weights."""

import functools
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax

from acr_optax._trees import nodes_of
from acr_optax.pinn._model.layout import Params


def learning_rate(optimizer: Any, state: optax.OptState, step: int) -> np.ndarray | None:
    """The rate of the update with this number, or `None` if the optimizer has no single one."""
    found = optax.tree.get_all_with_path(state, "hyperparams")
    if len(found) == 1 and "learning_rate" in found[0][1]:
        return np.asarray(found[0][1]["learning_rate"])
    # Factors ahead of a stage such as Adam's are no part of the rate.
    runs = itertools.groupby(_factors(optimizer.update, step), lambda factor: factor is not None)
    rates = [-np.prod(list(factors)) for are_factors, factors in runs if are_factors]
    return np.asarray(rates[-1]) if rates and not np.signbit(rates[-1]) else None


def _factors(update: Any, step: int) -> Iterator[Any]:
    """For each stage of a chain, the number that it scales by or `None`.

    Optax keeps these numbers only in closures.
    """
    is_optax = inspect.isfunction(update) and update.__module__.startswith("optax.")
    known = inspect.getclosurevars(update).nonlocals if is_optax else {}
    wrapped = [tx.update for tx in known.values() if isinstance(tx, optax.GradientTransformation)]
    if inner := known.get("update_fns", wrapped):
        yield from (factor for each in inner for factor in _factors(each, step))
    elif "step_size_fn" in known or "step_size" in known:
        factor = known.get("step_size_fn", lambda _: known["step_size"])(np.int32(step))
        yield None if np.ndim(factor) else float(factor)
    else:
        yield None


def averaged(params: Params, state: optax.OptState) -> Params:
    """A schedule-free optimizer takes its gradients at one point, and its result is another."""

    def average(node: optax.contrib.ScheduleFreeState, leaf: np.ndarray, z: Any) -> np.ndarray:
        if isinstance(z, optax.MaskedNode):
            return leaf
        alone = jax.device_get(node._replace(z=z, base_optimizer_state=()))
        of_members = jax.vmap(optax.contrib.schedule_free_eval_params)
        return np.asarray(of_members(alone, leaf), leaf.dtype)

    for node in nodes_of(optax.contrib.ScheduleFreeState, state):
        params = jax.tree.map(functools.partial(average, node), params, node.z)
    return params
