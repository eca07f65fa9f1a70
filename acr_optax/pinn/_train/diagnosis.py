"""What to tell the user when training goes wrong."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from acr_optax.pinn._core import checks
from acr_optax.pinn._loss.objective import Objective
from acr_optax.pinn._results.scoring import Squares

_HUGE = 1e6  # a residual whose gradient, squared, nears the end of float32
_UNEVEN, _FAR = 3e3, 100
_DISAGREEMENT = 0.1


def cause_of_nan(at_start: Mapping[str, Squares]) -> str:
    sizes = {name: np.sqrt(np.median(squares.values)) for name, squares in at_start.items()}
    name = max(sizes, key=lambda name: np.nan_to_num(sizes[name]))
    if sizes[name] > _HUGE:
        size = f"near {sizes[name]:.0e}" if np.isfinite(sizes[name]) else "too large to square"
        return f"the residual of {name!r} starts {size}; divide it by its scale or set units='auto'"
    if not all(np.isfinite(squares.values).all() for squares in at_start.values()):
        return "it is so before any training: check for a root, a logarithm or a division by 0"
    return "check it, or lower the learning rate"


def warn_if_badly_scaled(
    objective: Objective, at_zero: Mapping[str, Squares], at_random: Mapping[str, Squares]
) -> None:
    """A network starts with outputs near 1, and follows the terms that answer them most."""
    terms, pulls, demands = objective.conditions, {}, {}
    for name in (name for name in at_zero if terms[name].weight and terms[name].usage.here):
        with np.errstate(all="ignore"):
            forcing = np.sqrt(at_zero[name].values)
            response = np.sqrt(np.mean((np.sqrt(at_random[name].values) - forcing) ** 2))
        if np.isfinite(response) and (response or forcing.max() > 10 * _FAR):
            response = max(response, 1e-7 * forcing.max())  # less is lost to rounding
            pulls[name] = terms[name].weight ** 0.5 * response
            demands[name] = np.sqrt(np.mean(forcing**2)) / response
    if not pulls:
        return
    strong, weak = max(pulls, key=pulls.__getitem__), min(pulls, key=pulls.__getitem__)
    # A new network has small derivatives, so an equation's demand says little until it is huge.
    large = [n for n in demands if demands[n] > _FAR * (100 if terms[n].interior else 1)]
    if (ratio := pulls[strong] / pulls[weak]) > _UNEVEN:
        cause = f"term {strong!r} is {ratio:.0e} times as strong as {weak!r}, which is drowned"
    elif large or 0 < max(demands.values()) < 0.1 / _FAR:
        name = max(large or demands, key=demands.__getitem__)
        cause = f"term {name!r} asks for fields {demands[name]:.0e} times as large as the model's"
    else:
        return
    checks.warn(f"the problem is badly scaled: {cause}; set units='auto', or use pinn.solve")


def warn_if_members_disagree(summary: Mapping[str, Any]) -> None:
    ensemble = summary.get("ensemble", {})
    for name, spread in ensemble.get("unknowns", {}).items():
        values = np.array(spread["all"])
        middle = np.median(values)
        worst = np.argmax(abs(values - middle))
        if abs(values[worst] - middle) > _DISAGREEMENT * abs(middle):
            checks.warn(
                f"the seeds disagree on {name}: seed {ensemble['seeds'][worst]} ends at "
                f"{values[worst]:.4g} and their median is {middle:.4g}, so the mean in "
                "run.unknowns may be no solution; see summary['ensemble']"
            )
