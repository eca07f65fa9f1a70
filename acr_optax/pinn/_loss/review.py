"""Mistakes in a problem that would otherwise train without a word."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import checks, programs
from acr_optax.pinn._core.rounding import MOST_ROUNDING
from acr_optax.pinn._loss.blocks import TIME_SLACK
from acr_optax.pinn._loss.conditions import Condition
from acr_optax.pinn._loss.objective import Objective
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._model.usage import usage_of

_PROBES = 1024  # points of a term at which it is asked whether it reads ahead in time


def unused(objective: Objective) -> list[str]:
    """The fields and unknowns that the loss does not depend on. Raises if it is always 0."""
    layout = objective.network.layout
    usages = [term.usage for term in objective.conditions.values() if term.weight]
    if not usages:
        raise ValueError("every term has weight 0, so there is nothing to train")
    used = {request.field for usage in usages for request in usage.reads}
    for name, transform in objective.network.transforms.items():
        alone = Layout({c: layout.bounds[c] for c in layout.fields[name]}, (), {}, layout.guesses)

        def call(transform=transform, **values: jax.Array) -> jax.Array:  # noqa: ANN001
            return derivatives.call_by_name(transform, values, jnp.zeros(()))

        usage = usage_of(f"the transform of {name}", call, alone, {})
        usages += [usage] * (name in used)
    used |= {name for usage in usages for name in usage.unknowns}
    return [name for name in (*layout.fields, *layout.guesses) if name not in used]


def warn_of_mistakes(objective: Objective, dtype: np.dtype) -> None:
    network = objective.network
    for name in unused(objective):
        checks.warn(f"no term uses {name!r}, so its value will mean nothing")
    for name, (low, high) in network.layout.bounds.items():
        step = float(np.spacing(dtype.type(max(abs(low), abs(high)))))
        if step > MOST_ROUNDING * (high - low) > 0:
            checks.warn(
                f"{dtype} rounds {name} to steps of {step:.3g}, and it spans {high - low:.3g}; "
                f"count {name} from {low!r}, so that it starts at 0"
            )
    usages = [term.usage for term in objective.conditions.values()]
    curved = any(len(r.axes) > 1 for usage in usages for r in usage.reads)
    is_known_smooth = getattr(network.model, "activation", None) in ("tanh", "sin")
    module = next(iter(network.modules.values()))
    if curved and not is_known_smooth and module.is_piecewise_linear():
        checks.warn(
            "the model is piecewise linear, as with ReLU, so its second derivative is zero; "
            "use a smooth activation such as tanh"
        )


def reading_ahead(objective: Objective, block_ends: Sequence[float] | None = None) -> list[str]:
    """The terms that read a field beyond one of `block_ends`, or else at any later time."""
    layout = objective.network.layout

    def reads_ahead(term: Condition) -> bool:
        def times(point: jax.Array, extra: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
            values = dict(zip(layout.bounds, point, strict=True)) | dict(layout.guesses) | extra

            def latest(later: jax.Array) -> jax.Array:
                # Only a field that is read past `later` is NaN, even inside the user's `vmap`.
                def answer(request: derivatives.Request, at: list[jax.Array] | None) -> jax.Array:
                    time = derivatives.other_time(layout.fields[request.field], values, at)
                    return jnp.where(time is not None and time > later, jnp.nan, 0.7)

                result = derivatives.call_with_answers(term.residual, layout.fields, values, answer)
                return jnp.isnan(derivatives.components(result)).any()

            end = values[TIME]
            if block_ends is not None:
                ends = jnp.array([*block_ends, np.inf])
                end = ends[jnp.searchsorted(ends, end)]
            return latest(end + TIME_SLACK * np.ptp(layout.bounds[TIME])), latest(jnp.array(np.inf))

        def probe() -> jax.Array:
            batch = term.draw(jax.random.key(0), min(term.size or _PROBES, _PROBES), None)
            ahead, anyway = jax.vmap(times)(batch.points, batch.extra)
            return jnp.any(ahead & ~anyway)

        return bool(programs.Compiled(probe)())

    terms = objective.conditions.items()
    return [name for name, term in terms if term.usage.reads_other_times and reads_ahead(term)]
