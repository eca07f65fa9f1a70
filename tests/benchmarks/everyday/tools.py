"""What the everyday problems share: their format, their points and two ways to a truth."""

from typing import NamedTuple

import numpy as np
from scipy import integrate, stats

from acr_optax import pinn

CELLS = 1200  # of a method of lines
TOLERANCE = 1e-8  # of its steps
MODES = 200  # of a series, along each axis
NODES = 24  # of Talbot's contour


class Case(NamedTuple):
    """A problem, flat arrays of points and of the true fields there, and the error that would do.

    The error is each field's root mean square error over its standard deviation.
    """

    problem: pinn.Problem
    at: dict[str, np.ndarray]
    truth: dict[str, np.ndarray]
    tolerance: float


def midpoints(low, high, count):
    """The centres of equal cells."""
    return low + (high - low) * (np.arange(count) + 0.5) / count


def grid(**axes):
    """Every combination of the axes' values, with the last axis running fastest."""
    arrays = np.meshgrid(*axes.values(), indexing="ij")
    return {name: array.ravel() for name, array in zip(axes, arrays, strict=True)}


def spread(box, count=10_000):
    """Halton points that fill a box."""
    unit = stats.qmc.Halton(len(box.bounds), seed=0).random(count)
    return {
        name: low + (high - low) * column
        for (name, (low, high)), column in zip(box.bounds.items(), unit.T, strict=True)
    }


def laplacian(field, names, *point):
    """The sum of the second derivatives along the named coordinates."""
    return sum(field.d(name, name)(*point) for name in names)


def outward(field, names, normal, *point):
    """The derivative along a wall's normal."""
    return sum(normal[i] * field.d(name)(*point) for i, name in enumerate(names))


def march(rate, start, times, band=1):
    """The states of `y' = rate(t, y)` at the times, by row. The Jacobian must be banded."""
    states, report = integrate.odeint(
        rate,
        start,
        np.r_[0, times],
        tfirst=True,
        ml=band,
        mu=band,
        rtol=TOLERANCE,
        atol=TOLERANCE / 10,
        mxstep=100_000,
        full_output=True,
    )
    assert report["message"] == "Integration successful.", report["message"]
    return states[1:]


def resample(rows, nodes, x):
    """Each row of values on the nodes, interpolated to `x`, in one flat array."""
    return np.concatenate([np.interp(x, nodes, row) for row in rows])


def invert(transform, t):
    """The inverse Laplace transform at the times `t`, by the fixed Talbot rule."""
    radius = 0.4 * NODES / t
    total = np.exp(radius * t) * transform(radius + 0j) / 2
    for angle in np.pi * np.arange(1, NODES) / NODES:
        cot = 1 / np.tan(angle)
        s = radius * angle * (cot + 1j)
        total = total + np.exp(s * t) * transform(s) * (1 + 1j * (angle + (angle * cot - 1) * cot))
    return radius / NODES * total.real
