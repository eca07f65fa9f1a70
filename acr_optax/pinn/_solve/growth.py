"""Keeps blocks and steps of time short enough for an instability to show in them.

Least squares and implicit steps do not follow a growth that they cannot resolve: they drop the
seed, at the cost of a residual as small as that seed. Two resolutions would lose it alike.
"""

import functools
from collections.abc import Sequence

import numpy as np

from acr_optax.pinn._loss.blocks import Window
from acr_optax.pinn._loss.symbol import Symbol, Values, roots
from acr_optax.pinn._methods.spectral.sampler import values_at
from acr_optax.pinn._methods.spectral.spaces import Expansion
from acr_optax.pinn._methods.stepping.trajectory import Trajectory
from acr_optax.pinn._model.derivatives import TIME

SLACK = 1.3  # by which a block or a step may be longer than the longest, to spare a try
# The length times the rate of growth, which for one that swings is the size of a complex number.
_BLOCK_LENGTH = 0.55  # for each degree of the polynomials in time
_STEP_LENGTH = 1.5  # such a step of Radau's errs by about 0.1%
_EARLY = 1 / 30  # of all time; an unstable start may be over before most points are reached
_WAVE_NUMBERS = (1, 4, 12, 36, 108)  # over a span
_POINTS = 32  # each takes an eigenproblem for every wave number
_EVEN_SHARES = np.linspace(0.001, 0.999, _POINTS)
# Less growth lifts no hidden error, and in space more is likely to be overstated by frozen
# coefficients.
_LEAST_E_FOLDINGS = 3
_MOST_E_FOLDINGS = 850


def longest_block(symbol: Symbol, block: Expansion) -> float:
    degree = block.space.degree or block.space.degrees[block.space.layout.time_axis]
    values = functools.partial(values_at, block)
    span = float(np.ptp(block.space.layout.bounds[TIME]))
    return _BLOCK_LENGTH * degree * _time_to_grow(symbol, values, block.space.bounds[TIME], span)


def longest_step(symbol: Symbol, trajectory: Trajectory) -> float:
    """With unknowns there is none, since the symbol has only their first guesses."""
    layout = trajectory.mesh.layout
    if layout.guesses or TIME not in layout.bounds:
        return np.inf
    start, end = layout.bounds[TIME]
    return _STEP_LENGTH * min(
        _time_to_grow(symbol, lambda at: trajectory.fields(at)[0], (start, start + length), length)
        for length in (end - start) * np.array([1, _EARLY])
    )


def fastest_rate(symbol: Symbol, trajectory: Trajectory) -> float:
    """Of growth, decay or swing, for the longest waves. It is the problem's, and not the grid's."""
    if not _has_rates(symbol):
        return 0
    shares = np.geomspace(1e-12, 0.999, _POINTS)  # a fast reaction may be over at once
    window = trajectory.mesh.layout.bounds[TIME]
    rates = _roots(symbol, lambda at: trajectory.fields(at)[0], window, shares, numbers=[1])
    return float(abs(rates).max())


def keeps_short_waves(symbol: Symbol) -> bool:
    """Whether the equations damp no wave. Nonlinear ones may, in a shock or a fan."""
    if not (_has_rates(symbol) and symbol.is_linear):
        return False
    window = symbol.problem.domain.bounds[TIME]
    rates = _roots(symbol, None, window, numbers=[1, 100, 1e4])
    return bool(np.all(-np.real(rates) <= _LEAST_E_FOLDINGS / np.ptp(window) + 1e-6 * abs(rates)))


def _has_rates(symbol: Symbol) -> bool:
    return bool(symbol.equations and symbol.fields and symbol.spans.all() and symbol.is_time.any())


def _time_to_grow(symbol: Symbol, values: Values, window: Window, duration: float) -> float:
    """One over the size of the largest growing root, for the equations about a solution.

    Args:
        duration: For which a growth that shows in the `window` may last.
    """
    if not _has_rates(symbol):
        return np.inf
    span = symbol.spans[symbol.is_time].item()
    rates = _roots(symbol, values, window, bands=2)
    is_growing = np.real(rates) > np.maximum(_LEAST_E_FOLDINGS / duration, 1e-6 * abs(rates))
    sizes = abs(rates * is_growing).max(2)
    if symbol.is_time.all():
        return 1 / sizes.max() if sizes.any() else np.inf
    # Where all waves grow alike, the short ones swing the fastest, and are the least likely seeds.
    growths = np.real(rates).max(2)
    fastest = growths.max(1).clip(1 / span)
    longest_wave = (growths >= 0.9 * fastest[:, None]).argmax(1)
    sizes = sizes[range(_POINTS), longest_wave] * np.minimum(_MOST_E_FOLDINGS / span / fastest, 1)
    # A front or a shock has a high rate at a few points, out of which errors move at once.
    size = np.sort(sizes)[-1 if symbol.is_linear else -3]
    return 1 / size if size else np.inf


def _roots(
    symbol: Symbol,
    values: Values | None,
    window: Window,
    shares: np.ndarray = _EVEN_SHARES,
    numbers: Sequence[float] = _WAVE_NUMBERS,
    bands: int = 4,
) -> np.ndarray:
    """The complex rates by (point, wave number, root), at these `shares` of the window."""
    is_time = symbol.is_time
    length = window[1] - window[0]
    points = np.resize(symbol.inside[:: len(symbol.inside) // _POINTS + 1], (_POINTS, len(is_time)))
    points[:, is_time] = window[0] + length * np.random.default_rng(0).permutation(shares)[:, None]
    box = np.where(is_time, np.reshape(window, (2, 1)), symbol.box)
    state = symbol.state(points, values, box)

    numbers = numbers if len(is_time) > 1 else (0,)
    points, state = (np.repeat(array, len(numbers), axis=0) for array in (points, state))
    across = 1j * np.outer(np.resize(numbers, len(points)), ~is_time)
    matrix = symbol.matrix(points, state, is_time * symbol.spans / length, across)
    return np.nan_to_num(roots(matrix, bands)).reshape(_POINTS, len(numbers), -1) / length


def perturbed(block: Expansion, sizes: np.ndarray, seed: int) -> Expansion:
    """With a smooth random field of about one of the `sizes` added to each field.

    On cells it is a constant, which opens no gap between them.
    """
    space = block.space
    random = np.random.default_rng(seed)
    noise = random.normal(size=space.size) * space.smoothness
    if space.cells:
        noise = random.normal(size=len(sizes))[space.owners] * (space.smoothness == 1)
    return block._replace(vector=block.vector + noise * sizes[space.owners])
