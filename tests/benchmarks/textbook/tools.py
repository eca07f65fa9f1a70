"""What the problems share: the Laplacian, and truths by SciPy that are computed on first use."""

import functools

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import brentq


def laplacian(u, *point):
    """Of a field of `x, y` or of `x, y, z`."""
    return sum(u.d(axis, axis)(*point) for axis in "xyz"[: len(point)])


def integrated(rates, start, end, stiff=False):
    """The reference for `y' = rates(t, *y)` up to `end`, from `start`, the values by field."""
    solution = functools.cache(lambda: _path(rates, list(start.values()), end, stiff))
    return lambda t: dict(zip(start, solution()(np.ravel(t)), strict=True))


def shot(rates, start, miss, bracket, end):
    """The first component of `y' = rates(x, *y)` from the `start(s)` at which `miss(*y(end))` is 0.

    `bracket` holds the number `s`.
    """

    @functools.cache
    def solution():
        s = brentq(lambda s: miss(*_path(rates, start(s), end)(end)), *bracket, xtol=1e-15)
        return _path(rates, start(s), end)

    return lambda x: solution()(np.ravel(x))[0]


def _path(rates, start, end, stiff=False):
    result = solve_ivp(
        lambda t, y: rates(t, *y),
        (0, end),
        start,
        "LSODA" if stiff else "DOP853",
        rtol=1e-13,
        atol=1e-18,
        dense_output=True,
    )
    assert result.success, result.message
    return result.sol
