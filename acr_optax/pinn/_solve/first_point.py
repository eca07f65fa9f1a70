"""Where shooting begins, from first guesses that may be far off."""

import numpy as np

from acr_optax.pinn._core import deadline
from acr_optax.pinn._methods.likelihood.reduced import Weighing
from acr_optax.pinn._methods.spectral.scaling import nonzero
from acr_optax.pinn._solve.approach import FAR
from acr_optax.pinn._solve.experiments import Experiments, Point

_SCAN_FACTOR = 30.0  # eight of them span the sizes that a law can have in SI units
_ROUGH_STEP = 0.03  # the relative step at which a first fit is near enough


def first_point(experiments: Experiments, weighing: Weighing | None) -> Point | None:
    """`weighing` is that of the readings, or `None` with costs."""
    point = _at(experiments, experiments.parameters.first)
    if weighing:
        return GuessSearch(experiments, weighing).nearest(point)
    if point:
        _check_costs(experiments, point)
    return point


class GuessSearch:
    """For a point whose misfit is small enough for Gauss-Newton."""

    def __init__(self, experiments: Experiments, weighing: Weighing) -> None:
        self._experiments = experiments
        self._weighing = weighing

    def nearest(self, point: Point | None) -> Point | None:
        """Laws begin as constants of the best size. A fit that ends far off begins again."""
        experiments = self._experiments
        parameters = self._experiments.parameters
        for name in parameters.unguessed_laws:
            vector = point.vector if point else parameters.first
            is_mean = np.arange(len(vector)) == parameters.of_law(name)[0]
            for factor in (_SCAN_FACTOR, 1 / _SCAN_FACTOR):
                point = self._scanned(point, vector, np.where(is_mean, factor, 1))
        if not point:
            return None
        is_level = (parameters.smoothness == 1) | parameters.is_constant
        best = self._fitted(point, is_level)
        for factor in (100, 0.01):
            if self._misfit(best) < FAR or deadline.is_due():
                break
            if other := _at(experiments, point.vector * np.where(is_level, factor, 1)):
                best = min(best, self._fitted(other, is_level), key=self._misfit)
        return best

    def _scanned(self, best: Point | None, vector: np.ndarray, factors: np.ndarray) -> Point | None:
        """Applies the factors again and again, until the misfit has plainly begun to rise."""
        for power in range(1, 9):
            if self._misfit(best) < FAR:
                break
            point = _at(self._experiments, vector * factors**power)
            if self._misfit(point) > 1.5 * self._misfit(best):
                break
            best = min(best, point, key=self._misfit)
        return best

    def _fitted(self, point: Point, is_free: np.ndarray) -> Point:
        return self._experiments.minimised(point, self._weighing, 0, _ROUGH_STEP, False, is_free)[0]

    def _misfit(self, point: Point | None) -> float:
        readings = self._experiments.readings
        return (
            readings.misfit(point.rows[:, 0], self._weighing.kept) if point and readings else np.inf
        )


def _at(experiments: Experiments, vector: np.ndarray) -> Point | None:
    """With units that fit, which for a parameter at zero take a few tries."""
    vector = experiments.parameters.clipped(vector)
    point = experiments.at(vector, nonzero(experiments.parameters.sizes(vector)), 0)
    for _ in range(3):
        if point:
            units = experiments.units_for(point)
            if abs(np.log10(units / point.units)).max() > 3:
                point = experiments.at(vector, units, 0) or point
    return point


def _check_costs(experiments: Experiments, point: Point) -> None:
    for statement, simulation in zip(experiments.statements, point.simulations, strict=True):
        for name in statement.problem.costs:
            rows = simulation.rows[name]
            if rows[..., 0].any() and not rows[..., 1:].any():
                raise ValueError(
                    f"nothing can change the cost {name!r}: no unknown or control moves it "
                    "from their first guesses; check what it reads, or give other guesses"
                )
