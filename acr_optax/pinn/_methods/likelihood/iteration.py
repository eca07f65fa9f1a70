"""Gauss-Newton on the readings alone. Each step is projected onto the exact terms."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from acr_optax.pinn._core import deadline
from acr_optax.pinn._loss.readings import Readings
from acr_optax.pinn._methods.likelihood.elimination import Elimination
from acr_optax.pinn._methods.likelihood.pins import Pins
from acr_optax.pinn._methods.likelihood.reduced import LinearLeastSquares, Reduced, Weighing
from acr_optax.pinn._methods.spectral.newton import ITERATIONS, SHORTER_STEPS, Fit
from acr_optax.pinn._methods.spectral.scaling import norm
from acr_optax.pinn._methods.spectral.system import Linearisation, System
from acr_optax.pinn._methods.spectral.terms import DiscreteTerm

_CHOICES_OF_PRIOR = 12  # after which it stays, or two could take turns for ever
_FAR = 0.03  # a change of the fields over their spread, as is the next
_NEAR = 1e-4
_ROUNDING = 1e-9  # a step that may be no more than that


class Estimate(NamedTuple):
    """Where the iterations ended. The last one's `reduced` problem is there if it was finite."""

    likelihood: "Likelihood"
    fit: Fit
    weighing: Weighing
    reduced: Reduced | None
    elimination: Elimination | None


@dataclasses.dataclass(frozen=True)
class Likelihood:
    """The fit in one space.

    Attributes:
        system: The exact terms alone, with the `pins`.
        measured: The terms that hold the readings.
        precision: The relative move at which to stop.
    """

    system: System
    pins: Pins
    readings: Readings
    measured: Mapping[str, DiscreteTerm]
    precision: float

    def maximised(self, vector: np.ndarray, weighing: Weighing, adapts: bool = True) -> Estimate:
        """If it `adapts`, the noise and the prior are estimated on the way."""
        radius = 1.0
        stride = np.inf
        work = 0.0
        reduced = elimination = None
        for iteration in range(ITERATIONS):
            reduced = elimination = None  # they are large
            if not (linear := Linearisation(self.system, vector)).is_finite():
                return Estimate(self, Fit(linear, None, False), weighing, None, None)
            elimination = Elimination(linear)
            work += elimination.factor.work
            is_far = elimination.size(elimination.origin) > _FAR and iteration < ITERATIONS / 2
            if not is_far or (step := _towards_terms(elimination)) is None:
                if not (reduced := self._reduced(elimination, weighing)):
                    break
                is_open = stride > 100 * _NEAR and iteration < _CHOICES_OF_PRIOR
                if adapts and (is_open or not weighing.smoothing):
                    weighing = reduced.smoothed(weighing)
                weighing = reduced.with_noise(weighing) if adapts else weighing
                step, radius = self._step(elimination, reduced, weighing, radius)
            before = stride
            stride = linear.relative_size(step)
            vector = vector + step
            # On cells the weights follow the fields, which moves the minimum by a little each time.
            is_at_rounding = before / 2 < stride < (_NEAR if self.system.space.cells else _ROUNDING)
            if stride < self.precision or is_at_rounding or radius < _NEAR**2 or deadline.is_due():
                break

        assert elimination
        converged = stride < max(self.precision, _ROUNDING)
        rounding = reduced.rounding() if reduced else 0
        remaining = rounding if converged else max(stride, rounding)
        linear = Linearisation(self.system, vector)
        fit = Fit(linear, elimination.factor, converged, min(remaining, 1), 1, work)
        if self.pins.open_fields:  # these meet the terms with any modes, so the last ones must tell
            fit = fit._replace(truncation=linear.global_tail)
        return Estimate(self, fit, weighing, reduced, elimination)

    def residuals(self, vector: np.ndarray) -> np.ndarray:
        rows = {name: term.at(vector).residuals for name, term in self.measured.items()}
        return self.readings.listed(rows)

    def slopes(self, vector: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Of each reading along each column of `steps`."""
        rows = {name: term.at(vector).times(steps) for name, term in self.measured.items()}
        return self.readings.listed(rows)

    def _reduced(self, elimination: Elimination, weighing: Weighing) -> Reduced | None:
        vector = elimination.vector
        scales = elimination.linear.scales.whole
        rows = self.slopes(vector, np.column_stack([elimination.directions, elimination.origin]))
        rows[:, -1] += self.residuals(vector)
        if not np.isfinite(rows).all():
            return None
        open_scales = scales * np.isin(range(len(scales)), self.pins.open_fields)
        return Reduced(self.readings, elimination, rows, weighing.kept, open_scales)

    def _step(
        self, elimination: Elimination, reduced: Reduced, weighing: Weighing, radius: float
    ) -> tuple[np.ndarray, float]:
        """A step that fits the readings better, and the length of move to allow next."""
        solved = LinearLeastSquares(reduced.rows(weighing))
        before = reduced.cost(weighing, reduced.residuals, reduced.origin)
        # Until the terms are met, the cost here is too uncertain to hold a short move against.
        near = max(_NEAR, elimination.size(reduced.origin))
        while True:
            size = norm(move := solved.move(radius))
            step = reduced.origin + reduced.directions @ move
            if size <= near:
                return step, radius
            step, doubt = elimination.projected(step, 1e-3 * size**2)
            residuals = self.residuals(elimination.vector + step)
            if doubt < 0.05 * size and reduced.cost(weighing, residuals, step) < before:
                return step, min(max(radius, 2 * size), 10)
            radius = size / 3


def _towards_terms(elimination: Elimination) -> np.ndarray | None:
    """Newton's step for the exact terms, or a part of it, if that lowers their residual."""
    before = norm(elimination.linear.residuals)
    steps = (share * elimination.origin for share in (1, *SHORTER_STEPS))
    return next((step for step in steps if norm(elimination.residuals(step)) < before), None)
