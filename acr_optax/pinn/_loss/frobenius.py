"""Solutions of a linear ODE that vanish at a singular point, where no condition can fix them.

There they go as `x^a`, with the roots `a` of the indicial equation. Unless `a` is whole, the
polynomials of every resolution leave such a solution out.
"""

import numpy as np

from acr_optax.pinn._loss.coverage import Gap
from acr_optax.pinn._loss.symbol import Symbol, roots
from acr_optax.pinn._model.materials import place_in_words, survey
from acr_optax.pinn._model.pointwise import any_state

_STATIONS = (np.arange(500) + 0.382) / 500
_NEAR = 1e-6  # of the span
_MARGIN = 0.01  # on an exponent


def find_free_power(symbol: Symbol) -> Gap | None:
    """Looks only where the equations have one singular point, and no measurements help them."""
    problem = symbol.problem
    is_plain = not problem.pieces and len(symbol.sets) == len(problem.terms)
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
            is_equation = name in symbol.equations
            depths = side * (survey(symbol.sets[name], symbol.coordinates, 64) - point)
            depths = np.unique(depths / symbol.spans)
            if term.usage.elsewhere and not is_equation:
                stated += term.usage.components * len(depths)
            elif not is_equation:
                stated += term.usage.components * np.sum(depths > _NEAR)
            # A power counts if it has every derivative that is read at the point.
            if len(sides) == 2 if is_equation else abs(depths).min() <= _NEAR:
                order = max([order, *(len(jet.axes) for jet in term.jets)])
        exponents = np.real(_exponents(symbol, share + side * _NEAR, side * _NEAR))
        if np.sum(exponents > order + _MARGIN) > stated:
            place = place_in_words(
                symbol.coordinates, point.round(7 - int(np.log10(symbol.spans[0]))) + 0
            )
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
    if first.max() <= 20 * np.median(first):
        return None
    share = _STATIONS[first.argmax()]
    for width in (4e-3, 4e-5, 4e-7):
        shares = np.interp(_STATIONS, (0, 1), np.clip([share - width, share + width], 0, 1))
        share = shares[sizes(shares).argmax()]
    others = first[abs(_STATIONS - share) > 0.1]
    return None if others.max() > 20 * np.median(first) else share


def _exponents(symbol: Symbol, share: float, distance: float) -> np.ndarray:
    """The `n`-th derivative of `x^a` has the factor `a (a - 1) ... (a - n + 1) / x^n`."""
    matrix = _matrix(symbol, np.array([share]), 1 / distance)
    factorials = np.zeros((matrix.shape[1],) * 2)
    for n, row in enumerate(factorials):
        row[: n + 1] = np.polynomial.polynomial.polyfromroots(range(n))
    return roots(np.einsum("pnef,nk->pkef", matrix, factorials), bands=3)[0]


def _matrix(symbol: Symbol, shares: np.ndarray, scale: float) -> np.ndarray:
    points = symbol.box[0] + shares[:, None] * symbol.spans
    state = any_state(symbol.problem, len(points))
    return symbol.matrix(points, state, np.array([scale]), np.zeros(1))
