"""Solutions of a linear ODE that vanish at a singular point, where no condition can fix them.

There they go as `x^a`, with the roots `a` of the indicial equation. Unless `a` is whole, the
polynomials of every resolution leave such a solution out.
"""

import numpy as np

from acr_optax.pinn._loss.coverage import Gap
from acr_optax.pinn._loss.symbol import Symbol, roots, stations
from acr_optax.pinn._model.materials import place_in_words

_STATIONS = stations(500)
_NEAR = 1e-6  # of the span: how far from the singular point the indicial equation is taken
_MARGIN = 0.01  # by which an exponent must exceed a whole number, for the error of that
_OUTLIER = 20  # a root this many times the median marks a singular point


def find_free_power(symbol: Symbol) -> Gap | None:
    """Looks only where the equations have one singular point, and no measurements help them."""
    is_plain = not (symbol.problem.pieces or symbol.has_measurements)
    if not (len(symbol.coordinates) == 1 and is_plain and symbol.equations and symbol.fields):
        return None
    if (share := _singular_point(symbol)) is None:
        return None
    point = symbol.box[0] + share * symbol.spans
    sides = [side for side in (-1, 1) if 0 < share + side * _NEAR < 1]
    for side in sides:
        stated = 0
        order = 0
        for name, term in symbol.terms.items():
            usage = symbol.usages[name]
            is_equation = name in symbol.equations
            depths = np.unique(side * (symbol.sample(name, 64) - point) / symbol.spans)
            if not is_equation:
                count = len(depths) if usage.elsewhere else np.sum(depths > _NEAR)
                stated += usage.components * count
            # A power counts if it has every derivative that is read at the point.
            is_read_there = len(sides) == 2 if is_equation else abs(depths).min() <= _NEAR
            if is_read_there:
                order = max([order, *(len(jet.axes) for jet in term.jets)])
        exponents = np.real(_exponents(symbol, share + side * _NEAR, side * _NEAR))
        if np.sum(exponents > order + _MARGIN) > stated:
            rounded = point.round(7 - int(np.log10(symbol.spans[0]))) + 0  # which also drops a -0
            place = place_in_words(symbol.coordinates, rounded)
            return Gap(
                symbol.fields,
                f"the equations are singular at {place}, and have a solution that vanishes there "
                f"as the power {np.nanmax(exponents):.3g}; add a condition at another point",
            )
    return None


def _singular_point(symbol: Symbol) -> float | None:
    """Where the roots of the symbol grow without bound, as a share of the span."""

    def sizes(shares: np.ndarray) -> np.ndarray:
        return np.nan_to_num(abs(roots(_matrix(symbol, shares, 1)))).max(1)

    first = sizes(_STATIONS)
    if first.max() <= _OUTLIER * np.median(first):
        return None
    share = _STATIONS[first.argmax()]
    for width in (4e-3, 4e-5, 4e-7):
        shares = np.interp(_STATIONS, (0, 1), np.clip([share - width, share + width], 0, 1))
        share = shares[sizes(shares).argmax()]
    others = first[abs(_STATIONS - share) > 0.1]
    return None if others.max() > _OUTLIER * np.median(first) else share


def _exponents(symbol: Symbol, share: float, distance: float) -> np.ndarray:
    """The `n`-th derivative of `x^a` has the factor `a (a - 1) ... (a - n + 1) / x^n`."""
    matrix = _matrix(symbol, np.array([share]), 1 / distance)
    factorials = np.zeros((matrix.shape[1],) * 2)
    for n, row in enumerate(factorials):
        row[: n + 1] = np.polynomial.polynomial.polyfromroots(range(n))
    return roots(np.einsum("pnef,nk->pkef", matrix, factorials), bands=3)[0]


def _matrix(symbol: Symbol, shares: np.ndarray, scale: float) -> np.ndarray:
    points = symbol.box[0] + shares[:, None] * symbol.spans
    return symbol.matrix(points, symbol.state(points), np.array([scale]), np.zeros(1))
