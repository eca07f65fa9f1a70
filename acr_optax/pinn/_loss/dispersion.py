"""The dispersion relation: how the equations propagate short waves."""

import numpy as np

from acr_optax.pinn._loss.symbol import LEAST_DAMPING, Symbol, Values, roots

_POINTS = 32  # at which the coefficients are frozen
_LEAST_GROWTH = 1e3  # e-foldings over all time, at a wave number of 1e6
# The share of the points that must show the growth. An error in a solution may turn the sign of a
# coefficient where that is nearly zero, so a nonlinear problem needs most of them.
_SHARE_IF_LINEAR = 0.05
_SHARE_IF_NONLINEAR = 0.9


def has_unbounded_growth(symbol: Symbol, values: Values | None = None) -> bool:
    """Whether ever shorter waves grow ever faster, away from the one time that has conditions.

    The problem is then ill-posed in Hadamard's sense, as backward diffusion is. Only for a linear
    problem may the solution's `values` be left out.
    """
    is_time = symbol.is_time
    if is_time.all() or not (is_time.any() and symbol.equations and symbol.fields):
        return False
    if not symbol.time_direction or symbol.problem.unknowns or symbol.has_measurements:
        return False
    points, state = _stations(symbol, values)

    def growth(number: float) -> np.ndarray:
        across = 1j * number * ~is_time / np.sqrt(np.arange(len(is_time)) + 1)
        fastest = np.zeros(len(points))
        for scale in (1, 1e12):  # `roots` ends at about 1e12, and has rounding below 1
            along = symbol.time_direction * scale * is_time
            found = roots(symbol.matrix(points, state, along, across))
            is_growing = np.real(found) > np.maximum(0.1, LEAST_DAMPING * abs(found))
            fastest = np.maximum(fastest, scale * np.where(is_growing, np.real(found), 0).max(1))
        return fastest

    is_unbounded = growth(1e6) > np.maximum(10 * growth(1e4), _LEAST_GROWTH)
    return bool(is_unbounded.mean() > (_SHARE_IF_LINEAR if values is None else _SHARE_IF_NONLINEAR))


def wave_numbers(symbol: Symbol, values: Values) -> np.ndarray:
    """The wave number of the undamped waves along each axis, in radians over its span."""
    numbers = np.zeros(len(symbol.coordinates))
    if symbol.equations and symbol.fields and symbol.spans.all():
        points, state = _stations(symbol, values)
        for axis, along in enumerate(np.eye(len(numbers))):
            found = roots(symbol.matrix(points, state, along, 0 * along), bands=1)
            numbers[axis] = np.where(abs(np.real(found)) < 1, abs(np.imag(found)), 0).max(1).mean()
    return numbers


def _stations(symbol: Symbol, values: Values | None) -> tuple[np.ndarray, np.ndarray]:
    points = symbol.inside[:: len(symbol.inside) // _POINTS + 1]
    return points, symbol.state(points, values)
