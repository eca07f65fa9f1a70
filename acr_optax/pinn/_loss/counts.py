"""How many conditions a problem has at some points, and how many its equations need there.

The need comes from the roots of the equations' symbol (Kreiss, Lopatinskii): a wall needs a
condition for each short wave that decays away from it. An outflow, an axis or a degenerate end has
no such wave. Where the roots leave a doubt, the lower count is given.
"""

from collections.abc import Sequence

import numpy as np

from acr_optax.pinn._geometry import is_extruded, spatial
from acr_optax.pinn._loss.frozen import ELSEWHERE
from acr_optax.pinn._loss.symbol import LEAST_DAMPING, Symbol, Values, roots, stations
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.integrals import Summed
from acr_optax.pinn._model.materials import holds

INSET = 1e-5  # of a span; more than the tolerance of `contains`
_LEAST_DECAY = 1e3  # slower waves may owe their decay to terms of lower order
# In time and along the wall, with ratios far apart, since either derivative may lead.
_FREQUENCIES = ((1e6, 3e4), (1e12, 2e7), (1e18, 3e4))
_LEAST_ANGLE = 1e-2  # between a flow and a wall that it crosses
_STATIONS = stations(33)
_DEPENDENT = 1e-11  # a smaller singular value of the scaled conditions counts as zero

Ends = tuple[float, float]


class Counts:
    """Counts conditions, at the solution's `values`. A linear problem needs none.

    Args:
        doubt: The relative error of the values. A flow along a wall must not pass for an inflow.

    Attributes:
        solids: The pieces, or else the domain.
    """

    def __init__(self, symbol: Symbol, values: Values | None = None, doubt: float = 0) -> None:
        self.symbol = symbol
        self._problem = symbol.problem
        self._values = values
        self._doubt = 0 if values is None else doubt * values(symbol.inside).std(0)
        self._oblique = np.random.default_rng(1).uniform(0.5, 1, len(symbol.coordinates))
        self.solids = list(self._problem.pieces.values()) or [self._problem.domain]

    def stated(
        self, points: np.ndarray, names: Sequence[str], normals: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """The number of independent conditions at each point, among some terms."""
        symbol = self.symbol
        count = np.zeros(len(points), int)
        local = {}
        for name in names:
            is_held = symbol.holding(name, points)
            if is_held.any() and self.joins(name):
                count += is_held * symbol.usages[name].components
            elif is_held.any():
                local[name] = is_held
        read = {jet for name in local for jet in symbol.terms[name].jets}
        jets = sorted((jet for jet in read if jet.field in symbol.fields), key=repr)
        if not jets:
            return count
        blocks = []
        for name, is_held in local.items():
            term = symbol.terms[name]
            slopes = symbol.slopes(name, points, normals)
            is_read = np.array([jet in term.jets for jet in jets])
            columns = [term.jets.index(jet) if jet in term.jets else 0 for jet in jets]
            blocks.append(np.where(is_held[:, None, None] & is_read, slopes[..., columns], 0))
        matrix = np.concatenate(blocks, axis=1)
        is_finite = np.isfinite(matrix).all(axis=(1, 2))
        for axis in (2, 1, 2):  # conditions and derivatives come in any units
            matrix = np.nan_to_num(matrix / abs(matrix).max(axis, keepdims=True))
        ranks = np.linalg.matrix_rank(matrix, _DEPENDENT)
        return count + np.where(is_finite, ranks, matrix.shape[1])

    def joins(self, name: str) -> bool:
        """Whether a condition reads the fields at other points than its own."""
        elsewhere = self.symbol.usages[name].elsewhere
        if isinstance(self._problem.terms[name], Summed) or not elsewhere:
            return bool(elsewhere)
        return bool(self.symbol.slopes(name, self.symbol.sample(name, 64))[..., ELSEWHERE].any())

    def order(self, point: np.ndarray, axis: int, ends: Ends) -> int:
        """The order along a line through a point, less the solutions that blow up at an end."""
        total = 0
        for solid in self.solids:
            low, high = np.clip(solid.bounds[self.symbol.coordinates[axis]], *ends)
            shares = np.array([0, 1, *_STATIONS])
            line = np.tile(point, (len(shares), 1))
            points = moved(line, axis, (1 - shares) * low + shares * high)
            points[points[:, axis] == 0, axis] = 1e-40 * (high - low)  # for 1 / r
            inner = moved(line, axis, low + (high - low) * shares.clip(INSET, 1 - INSET))
            is_held = holds(solid, self.symbol.coordinates, inner)
            if low < high and is_held[:3].all():
                matrices = self._along_axis(points[is_held], axis, inner[is_held])
                total += max(min(map(_regular_order, matrices)), 0)
        return total

    def e_foldings(self, axis: int, start: float, end: float) -> float:
        """The most that an error can grow on the way along a domain of one coordinate."""
        points = start + (end - start) * _STATIONS[:, None]
        step = (end - start) / self.symbol.spans[axis] / len(points)
        growths = []
        for matrix in self._along_axis(points, axis, points):
            rates = np.nan_to_num(np.fmax.reduce(step * np.real(roots(matrix)), axis=1))
            totals = np.cumsum([0, *rates])
            growths.append(np.max(totals - np.minimum.accumulate(totals)))
        return min(growths)

    def decaying(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """How many short waves decay from each point of a wall into the domain."""
        along, tangents, inner = self._frames(points, normals)
        in_direction = self._time_factor() * self.symbol.is_time
        counts = []
        for state in self._states(points):
            most = 0
            for in_time, in_space in _FREQUENCIES[: 2 + self.symbol.is_time.any()]:
                across = in_time * in_direction + 1j * in_space * tangents
                found = roots(self.symbol.matrix(points, state, along, across, inner))
                is_decaying = np.real(found) > np.maximum(_LEAST_DECAY, LEAST_DAMPING * abs(found))
                most = np.maximum(most, is_decaying.sum(1))
            counts.append(most)
        return np.min(counts, axis=0) * self._problem.domain.contains(inner)

    def entering(self, sign: int, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """For one steady equation of first order: 1 where `sign` times its flow comes in."""
        along, tangents, inner = self._frames(points, normals)
        tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
        is_entering = self._problem.domain.contains(inner)
        for state in self._states(points):
            matrix = self.symbol.matrix(points, state, along, 1j * tangents, inner)[..., 0, 0]
            is_entering &= -sign * np.real(matrix[:, 1]) > _LEAST_ANGLE * abs(np.imag(matrix[:, 0]))
        return is_entering.astype(int)

    def _frames(self, points: np.ndarray, normals: np.ndarray) -> list[np.ndarray]:
        """A wall's normals and some tangents, in units of the spans, and points just inside it."""
        symbol = self.symbol
        along = normals * symbol.spans
        along /= np.linalg.norm(along, axis=1, keepdims=True)
        oblique = self._oblique * np.isin(symbol.coordinates, spatial(self._problem.domain))
        tangents = oblique - along * (along @ oblique)[:, None]
        return [along, tangents, points - INSET * symbol.spans * along]

    def _along_axis(self, points: np.ndarray, axis: int, inner: np.ndarray) -> list[np.ndarray]:
        along = np.eye(points.shape[1])[axis]
        across = 7j * (1 - along) * self._oblique
        return [self.symbol.matrix(points, s, along, across, inner) for s in self._states(points)]

    def _time_factor(self) -> complex:
        """1 if time runs forwards, -1 if backwards, and else `1j`, so that nothing flows in."""
        domain = self._problem.domain
        if TIME in domain.periodic or not is_extruded(domain):
            return 1j
        return (self.symbol.time_direction or 1j) if self.symbol.instants else 1

    def _states(self, points: np.ndarray) -> list[np.ndarray]:
        """The solution's state at both ends of its error."""
        state = self.symbol.state(points, self._values)
        if self._values is None:
            return [state]
        change = np.zeros_like(state)
        change[..., 0] = self._doubt * self.symbol.state(points)[..., 0]
        return [state + change, state - change]


def moved(points: np.ndarray, axis: int, places: float | np.ndarray) -> np.ndarray:
    result = points.copy()
    result[:, axis] = places
    return result


def _regular_order(matrix: np.ndarray) -> int:
    """The order, from the symbol at both ends of a line and then at points between them."""
    first, last, *inside = np.isfinite(roots(matrix)).sum(1)
    order = min(inside)
    # Where the leading coefficient changes its sign, regularity takes the place of conditions.
    leading = np.polynomial.polynomial.polyval(1e12, matrix[2:].swapaxes(0, 1))
    signs = np.linalg.slogdet(leading)[0]
    is_regular = np.all((signs / signs[0]).real > 0)
    return min(first, order) + min(last, order) - order if is_regular else 0
