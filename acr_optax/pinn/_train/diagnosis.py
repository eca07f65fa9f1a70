"""What to tell the user when training goes wrong."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from acr_optax.pinn._core import checks
from acr_optax.pinn._loss.objective import Objective
from acr_optax.pinn._results.scoring import Squares

_HUGE = 1e6  # a residual whose gradient, squared, nears the end of float32
_UNEVEN = 3e3  # the ratio of two terms' strengths beyond which the weaker is drowned
# The sizes of field, relative to a new network's, that training does not reach.
_TOO_SMALL = 1e-3
_TOO_LARGE = 1e2
_TOO_LARGE_INSIDE = 1e4  # a new network has small derivatives, so equations ask for more
_DISAGREEMENT = 0.1  # of an unknown between seeds, which noise in training does not explain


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
    """A network starts with outputs near 1, and follows the terms most sensitive to them."""
    terms = objective.conditions
    strengths = {}
    sizes = {}
    for name in (name for name in at_zero if terms[name].weight and terms[name].usage.here):
        with np.errstate(all="ignore"):
            forcing = np.sqrt(at_zero[name].values)
            response = np.sqrt(np.mean((np.sqrt(at_random[name].values) - forcing) ** 2))
        # Beside a large forcing, the response may be lost to rounding.
        if np.isfinite(response) and (response or forcing.max() > 10 * _TOO_LARGE):
            response = max(response, 1e-7 * forcing.max())
            strengths[name] = terms[name].weight ** 0.5 * response
            sizes[name] = np.sqrt(np.mean(forcing**2)) / response
    if not strengths:
        return
    strong = max(strengths, key=strengths.__getitem__)
    weak = min(strengths, key=strengths.__getitem__)
    limits = {name: _TOO_LARGE_INSIDE if terms[name].interior else _TOO_LARGE for name in sizes}
    large = [name for name in sizes if sizes[name] > limits[name]]
    if (ratio := strengths[strong] / strengths[weak]) > _UNEVEN:
        cause = f"term {strong!r} is {ratio:.0e} times as strong as {weak!r}, which is drowned"
    elif large or 0 < max(sizes.values()) < _TOO_SMALL:
        name = max(large or sizes, key=sizes.__getitem__)
        cause = f"term {name!r} asks for fields {sizes[name]:.0e} times as large as the model's"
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
