"""Gauss-Newton on the readings alone. Every trial is bent back to meet the exact terms."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from acr_optax.pinn._loss.conditions import Batches
from acr_optax.pinn._loss.readings import Readings
from acr_optax.pinn._methods.least_squares import Fit, LeastSquares, norm
from acr_optax.pinn._methods.likelihood.elimination import Elimination, Pins
from acr_optax.pinn._methods.likelihood.reduced import Reduced, Solved, Weighing

_ITERATIONS, _CHOICES_OF_PRIOR = 40, 12
_ROWS_AT_ONCE = 2048
_FAR, _NEAR = 0.03, 1e-4  # changes of the fields, over their spread


class Estimate(NamedTuple):
    """Where the iterations ended. `reduced` is of the last one, if its terms were finite."""

    fit: Fit
    weighing: Weighing
    reduced: Reduced | None


@dataclasses.dataclass(frozen=True)
class Likelihood:
    """The fit on one set of modes and points.

    Attributes:
        system: The exact terms alone.
        batches: All rows of the terms that hold the readings.
        precision: The relative move at which to stop.
    """

    system: LeastSquares
    pins: Pins
    readings: Readings
    batches: Batches
    precision: float

    def maximised(self, vector: np.ndarray, weighing: Weighing, adapts: bool = True) -> Estimate:
        """If it `adapts`, the noise and the prior are estimated on the way."""
        system, radius, stride, reduced, linear = self.system, 1.0, np.inf, None, None
        for iteration in range(_ITERATIONS):
            del linear
            if not (linear := system.linearised(vector)).is_finite():
                reduced = None
                break
            elimination = Elimination(system, vector, linear, self.pins)
            origin = elimination.correction(linear.residuals)
            is_far = elimination.size(origin) > _FAR and iteration < _ITERATIONS / 2
            if not is_far or (step := _towards_terms(elimination, origin)) is None:
                if not (reduced := self._reduced(elimination, origin, weighing)):
                    break
                if adapts:
                    is_open = stride > 100 * _NEAR and iteration < _CHOICES_OF_PRIOR
                    is_new = is_open or not weighing.smoothing
                    weighing = reduced.with_noise(
                        reduced.smoothed(weighing) if is_new else weighing
                    )
                step, radius = self._step(reduced, weighing, radius)
            before, stride = stride, self._stride(elimination, step)
            vector = system.moved(vector, step)
            is_at_rounding = before / 2 < stride < 1e-9
            if stride < self.precision or is_at_rounding or radius < _NEAR**2 or system.is_late():
                break

        assert linear
        is_done = stride < max(self.precision, 1e-9)
        residual = norm(system.weighted(vector, linear.weights)) if linear.is_finite() else np.inf
        misfit = self.misfit(self.residuals(vector), weighing.kept)
        scales, weights, *_, lengths = linear
        fit = Fit(vector, scales, weights, lengths, residual, misfit, is_done, stride, None)
        return Estimate(fit, weighing, reduced)

    def residuals(self, vector: np.ndarray) -> np.ndarray:
        system = dataclasses.replace(self.system, batches=self.batches)
        return self.readings.listed(system.residuals(vector))

    def slopes(self, vector: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Of each reading along each column of `steps`. The whole Jacobian is never held."""

        def parts(name: str) -> Iterator[np.ndarray]:
            for start in range(0, len(self.batches[name].points), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                batch = jax.tree.map(lambda array, rows=rows: array[rows], self.batches[name])
                system = dataclasses.replace(self.system, batches={name: batch})
                yield system.jacobians(vector)[name] @ steps

        return self.readings.listed({name: np.concatenate([*parts(name)]) for name in self.batches})

    def misfit(self, residuals: np.ndarray, kept: np.ndarray) -> float:
        """The root mean square over the readings' spread."""
        return float(
            np.sqrt(np.mean((residuals / self.readings.spreads[self.readings.owners])[kept] ** 2))
        )

    def _reduced(
        self, elimination: Elimination, origin: np.ndarray, weighing: Weighing
    ) -> Reduced | None:
        vector, scales = elimination.vector, elimination.linear.scales
        rows = self.slopes(vector, np.column_stack([elimination.directions, origin]))
        rows[:, -1] += self.residuals(vector)
        if not np.isfinite(rows).all():
            return None
        open_scales = scales * np.isin(range(len(scales)), self.pins.open_fields)
        return Reduced(self.readings, elimination, origin, rows, weighing.kept, open_scales)

    def _step(
        self, reduced: Reduced, weighing: Weighing, radius: float
    ) -> tuple[np.ndarray, float]:
        """A step that fits the readings better, and the length of move to allow next."""
        elimination, solved = reduced.elimination, Solved(reduced.rows(weighing))
        before = reduced.cost(weighing, reduced.residuals, reduced.origin)
        # Until the terms are met, the cost here is too uncertain to hold a short move against.
        near = max(_NEAR, elimination.size(reduced.origin))
        while True:
            size = norm(move := solved.move(radius))
            step = reduced.origin + reduced.directions @ move
            if size <= near:
                return step, radius
            step, doubt = elimination.restored(step, 1e-3 * size**2)
            residuals = self.residuals(self.system.moved(elimination.vector, step))
            if doubt < 0.05 * size and reduced.cost(weighing, residuals, step) < before:
                return step, min(max(radius, 2 * size), 10)
            radius = size / 3

    def _stride(self, elimination: Elimination, step: np.ndarray) -> float:
        space = self.system.space
        usual = space.usual_sizes(elimination.vector, elimination.linear.scales)
        return max(elimination.size(step), np.max(abs(step / usual)[space.owners < 0], initial=0))


def _towards_terms(elimination: Elimination, origin: np.ndarray) -> np.ndarray | None:
    """Newton's step for the exact terms, or a part of it, if that lowers their residual."""
    before = norm(elimination.linear.residuals)
    steps = (share * origin for share in (1, 0.5, 0.2, 0.05))
    return next((step for step in steps if norm(elimination.residuals(step)) < before), None)
