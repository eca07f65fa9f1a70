"""Checks the points at which a reference is asked for."""

import math

import numpy as np
from numpy.typing import ArrayLike

_ROUNDING = 1e-6  # points may come from float32


def within(
    name: str, values: ArrayLike, low: float = -math.inf, high: float = math.inf
) -> np.ndarray:
    """The values in float64, where those just outside the range are moved onto its ends."""
    array = np.asarray(values, np.float64)
    valid = np.isfinite(array) & (array >= low - _ROUNDING) & (array <= high + _ROUNDING)
    if not valid.all():
        raise ValueError(
            f"The reference solution needs a finite {name} in [{low:g}, {high:g}], "
            f"got {array[~valid][0]}."
        )
    return np.clip(array, low, high)


def wrapped(x: ArrayLike, low: float = -1, high: float = 1) -> np.ndarray:
    """The image of a periodic coordinate between `low` and `high`."""
    return (within("x", x) - low) % (high - low) + low
