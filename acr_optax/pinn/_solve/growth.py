"""Keeps blocks of time short enough for an instability to show in them.

Least squares does not follow a growth that its polynomials cannot resolve: it drops the seed, at
the cost of a residual as small as that seed. Both resolutions would lose it alike.
"""

import functools

import numpy as np

from acr_optax.pinn._loss.symbol import Symbol, roots
from acr_optax.pinn._methods.spectral.sampler import values_at
from acr_optax.pinn._methods.spectral.spaces import Expansion
from acr_optax.pinn._model.derivatives import TIME

SLACK = 1.3  # by which a block may be longer than the longest, to spare a try
_E_FOLDINGS = 0.55  # in a block, for each degree of its polynomials in time
_WAVE_NUMBERS = (1, 4, 12, 36, 108)  # over a span
_POINTS = 32  # each takes an eigenproblem for every wave number
_SHORTEST = 1 / 128  # of all time; frozen coefficients may overstate the growth of a field in space


def longest_block(symbol: Symbol, block: Expansion) -> float:
    """By the fastest growth of the equations, linearised about a block."""
    window = block.space.bounds[TIME]
    degree = block.space.degree or block.space.degrees[block.space.layout.time_axis]
    if not (symbol.equations and symbol.fields and symbol.spans.all()):
        return np.inf
    is_time = np.array(symbol.coordinates) == TIME
    length = window[1] - window[0]
    span = symbol.spans[is_time].item()
    points = np.resize(symbol.inside[:: len(symbol.inside) // _POINTS + 1], (_POINTS, len(is_time)))
    shares = np.random.default_rng(0).permutation(np.linspace(0.001, 0.999, _POINTS))
    points[:, is_time] = window[0] + length * shares[:, None]
    box = np.where(is_time, np.reshape(window, (2, 1)), symbol.box)
    state = symbol.state(points, functools.partial(values_at, block), box)

    numbers = _WAVE_NUMBERS if len(is_time) > 1 else (0,)
    points, state = (np.repeat(array, len(numbers), axis=0) for array in (points, state))
    across = 1j * np.outer(np.resize(numbers, len(points)), ~is_time)
    matrix = symbol.matrix(points, state, is_time * span / length, across)
    rates = roots(matrix, bands=2) / length
    if len(is_time) > 1:
        # A front or a shock has a high rate at a few points, out of which errors move at once.
        fastest = np.nan_to_num(rates.real).reshape(_POINTS, -1).max(1)
        rate = np.minimum(np.sort(fastest)[-3], _E_FOLDINGS * degree / (_SHORTEST * span))
    else:
        is_growing = rates.real > np.maximum(3 / span, 1e-6 * abs(rates))
        rate = abs(rates[is_growing]).max(initial=0)
    return _E_FOLDINGS * degree / rate if rate > 0 else np.inf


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
