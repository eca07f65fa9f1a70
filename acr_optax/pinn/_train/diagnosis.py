"""What to tell the user when training goes wrong."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from acr_optax.pinn._core import checks
from acr_optax.pinn._results.scoring import Squares

_HUGE = 1e6  # a residual whose gradient, squared, nears the end of float32
_DISAGREEMENT = 0.1


def cause_of_nan(at_start: Mapping[str, Squares]) -> str:
    sizes = {name: np.sqrt(np.median(squares.values)) for name, squares in at_start.items()}
    name = max(sizes, key=lambda name: np.nan_to_num(sizes[name]))
    if sizes[name] > _HUGE:
        size = f"near {sizes[name]:.0e}" if np.isfinite(sizes[name]) else "too large to square"
        return f"the residual of {name!r} starts {size}, so divide it by its scale"
    if not all(np.isfinite(squares.values).all() for squares in at_start.values()):
        return "it is so before any training: check for a root, a logarithm or a division by 0"
    return "check it, or lower the learning rate"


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
