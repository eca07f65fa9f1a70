"""Sources so singular at a boundary that the solution has no value there.

With a source `f`, an equation of order `m` changes the `k`-th derivative of its field by about
`f d^(m - k)` for each factor of e in the distance `d`. Unless that falls with `d`, its sum
diverges, perhaps only as `log d`, which no grid shows.
"""

import itertools

import numpy as np

from acr_optax.pinn._loss.frozen import FrozenTerm
from acr_optax.pinn._loss.symbol import Symbol
from acr_optax.pinn._model.materials import place_in_words

_DISTANCES = 10.0 ** -np.arange(8, 12)  # over the span
_LEVEL = 0.98  # the least ratio from one distance to the next that counts as no fall
_STEADY = 1.1  # the most by which those ratios differ in a power law; rounding scatters them


def find_divergence(symbol: Symbol) -> dict[str, str] | None:
    """The first condition that asks for a value which an equation's source makes infinite."""
    conditions = [name for name in symbol.conditions if not symbol.usages[name].elsewhere]
    for condition, equation in itertools.product(conditions, symbol.equations):
        places = symbol.sample(condition, 16)[:64]
        for axis, sign in itertools.product(range(len(symbol.spans)), (1, -1)):
            points = np.repeat(places[:, None], len(_DISTANCES), axis=1)
            points[..., axis] += sign * _DISTANCES * symbol.spans[axis]
            is_inside = symbol.holding(equation, places + 1e4 * (points[:, 0] - places))
            if not is_inside.any():
                continue
            terms = symbol.terms[equation], symbol.terms[condition]
            diverges = _diverges(symbol, *terms, points[is_inside], axis)
            if diverges.any():
                place = place_in_words(symbol.coordinates, places[is_inside][diverges.argmax()])
                return {"term": equation, "name": condition, "place": place}
    return None


def _diverges(
    symbol: Symbol, equation: FrozenTerm, condition: FrozenTerm, points: np.ndarray, axis: int
) -> np.ndarray:
    """For each row of `points`, which have the axes (place, distance, coordinate)."""
    flat = points.reshape(-1, points.shape[2])
    sources, slopes = equation.linearised(flat, symbol.generic_state(len(flat), size=0))
    sources = sources.reshape(*points.shape[:2], -1)
    slopes = slopes.reshape(*sources.shape, -1)[..., : len(equation.jets)]
    orders = np.array([jet.axes.count(axis) for jet in equation.jets])
    responses = abs(slopes) / _DISTANCES[:, None, None] ** orders

    found = np.zeros(len(points), bool)
    for number, jet in enumerate(equation.jets):
        asked = [read.axes.count(axis) for read in condition.jets if read.field == jet.field]
        if not asked or max(asked) >= orders[number]:
            continue
        leading = responses[..., number]
        others = np.delete(responses, number, axis=-1).sum(-1) / leading
        changes = sources / leading / _DISTANCES[:, None] ** max(asked)
        is_leading = others[:, -1] <= others[:, 0] / 100
        ratios = changes[:, 1:] / changes[:, :-1]
        is_power_law = ratios.max(1) < _STEADY * ratios.min(1)
        found |= (is_leading & is_power_law & (ratios.min(1) > _LEVEL)).any(1)
    return found
