"""The fit to measurements within the adaptive loop: what lasts from one try to the next."""

import dataclasses
from collections.abc import Callable

import numpy as np

from acr_optax.pinn._core import deadline
from acr_optax.pinn._loss import faults
from acr_optax.pinn._loss.readings import Readings
from acr_optax.pinn._methods.likelihood.iteration import Estimate, Likelihood
from acr_optax.pinn._methods.likelihood.pins import Pins, hidden_layer, inputs_among, pins_for
from acr_optax.pinn._methods.likelihood.reduced import Weighing
from acr_optax.pinn._methods.spectral import export
from acr_optax.pinn._methods.spectral.newton import Fit, sensitivity_of
from acr_optax.pinn._methods.spectral.scaling import norm
from acr_optax.pinn._methods.spectral.spaces import Expansion, Space
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.spectral.system import System
from acr_optax.pinn._methods.spectral.terms import Role
from acr_optax.pinn._results.error_bars import DEVIATIONS
from acr_optax.pinn._solve.approach import Approach
from acr_optax.pinn._solve.controller import Controller
from acr_optax.pinn._solve.fit_report import ROBUST_ROUNDS, FitReport, blame_of, report_of
from acr_optax.pinn._solve.mode_controller import ModeController
from acr_optax.pinn._solve.verdict import Finding

_MOST_GAIN = 1e3  # of error per unit of residual, if readings are as good as a condition


class Fitting:
    """On global modes, an `Approach` first brings the fields near the readings.

    On cells, what the terms leave open is held where the global modes left it, until the cells
    resolve that problem.

    Args:
        pins: For cells, which cannot search for them.

    Attributes:
        is_exact: Whether the first stage is over, so that the terms now hold exactly.
    """

    def __init__(
        self,
        statement: Statement,
        controller: Controller,
        tolerance: float,
        robust: bool,
        pins: Pins | None = None,
    ) -> None:
        assert statement.readings
        self.is_exact = False
        self._statement = statement
        self._readings: Readings = statement.readings
        self._controller = controller
        self._tolerance = tolerance
        self._robust = robust
        self._pins = pins
        self._weighing = Weighing.first(self._readings, ~(self._readings.is_wild & robust))
        self._approach = None
        if isinstance(controller, ModeController):
            self._approach = Approach(statement, controller, self._weighing.kept)
        self._last: Estimate | None = None
        self._blame: faults.Blame | None = None
        self._residual = 0.0  # of the terms, as far as it can move the fields

    def solve(
        self, system: System, last: Expansion | None, goal: float, build: Callable[[Space], System]
    ) -> Fit | Space:
        """Goes on from the `last` try. `build` gives the system of another space."""
        if self._approach and not self.is_exact:
            found = self._approach.advance(system, last, goal, self._are_conditions)
            if not isinstance(found, Expansion):
                return found
            self.is_exact = True
            self._residual = self._approach.best.residual
            return self.fit(build(found.space), found.vector, goal)
        vector = self._controller.start(system, last, ())
        assert isinstance(vector, np.ndarray)
        if self._pins and not self.is_exact:
            pinned = self._pins.on(system.without(Role.DATA))
            return self._controller.solve(pinned, vector, goal, None)
        return self.fit(system, vector, goal)

    def goes_on(self, finding: Finding | None) -> bool:
        """On cells, ends the first stage or lets go of a mode. Tells whether it did either."""
        if self._pins and not self.is_exact:
            self.is_exact = True
            return True
        elimination = self._last and self._last.elimination
        if not (finding is Finding.NO_SOLUTION and self._pins and elimination):
            return False
        pins = self._pins.released(elimination)
        self._pins = pins or self._pins
        return bool(pins)

    def fit(self, system: System, vector: np.ndarray, goal: float) -> Fit:
        likelihood = self._likelihood(system, vector)
        is_first = self._last is None
        for rounds in range(1, ROBUST_ROUNDS + 1):
            self._last = estimate = likelihood.maximised(vector, self._weighing)
            self._blame = None
            self._weighing = estimate.weighing
            self._residual = goal if system.space.cells else estimate.fit.residual
            vector = estimate.fit.vector
            is_due = self._robust and (is_first or self._residual <= goal)
            if not (is_due and estimate.reduced) or rounds == ROBUST_ROUNDS or deadline.is_due():
                break
            if np.array_equal(kept := self._blamed().faults.kept, self._weighing.kept):
                break
            self._weighing = self._weighing._replace(kept=kept)
        assert self._last
        fit = self._last.fit
        open_fields = likelihood.pins.open_fields
        if not (open_fields and isinstance(self._controller, ModeController)):
            return fit
        # The prior is on global modes, which only an input can keep beside cells.
        inputs = inputs_among(open_fields, system, vector)
        self._controller.has_successor &= bool(inputs)
        if not (self._controller.has_successor and fit.factor):
            return fit
        return fit._replace(truncation=max(fit.truncation, hidden_layer(fit.linear, inputs)))

    def coarse(self, system: System, vector: np.ndarray) -> Fit:
        """The same statistical problem as the last fit's, in another space."""
        return self._likelihood(system, vector).maximised(vector, self._weighing, adapts=False).fit

    def report(self) -> FitReport | None:
        """Of the last fit."""
        if not (self._last and (reduced := self._last.reduced)):
            return None
        likelihood, fit, weighing, *_ = self._last
        open_fields = [list(self._statement.layout.fields)[n] for n in likelihood.pins.open_fields]
        found = fit.vector, likelihood.residuals(fit.vector), open_fields, self._blamed()
        report, steps = report_of(reduced, weighing, *found, self._robust, self._floor)
        if steps is None:
            return report
        network = self._statement.network(export.model_for([fit.expansion]))
        band = {DEVIATIONS: export.moves_of(fit.expansion, network, steps)}
        return dataclasses.replace(report, arrays={**report.arrays, **band})

    def _are_conditions(self, fit: Fit) -> bool:
        """Whether readings that a soft fit meets close a field that the terms leave open."""
        if np.isfinite(self._readings.stated).any() or norm(sensitivity_of(fit).gains) > _MOST_GAIN:
            return False
        return bool(pins_for(fit.system.without(Role.DATA), fit.vector, 0).open_fields)

    @property
    def _floor(self) -> float:
        """The misfit, over the readings' spread, that the numerical error may explain."""
        return 10 * max(self._tolerance, self._residual)

    def _blamed(self) -> faults.Blame:
        assert self._last
        likelihood, _, weighing, reduced, elimination = self._last
        assert reduced
        assert elimination
        if not self._blame:
            responses = elimination.responses()
            by_term = {n: likelihood.slopes(elimination.vector, responses[n]) for n in responses}
            self._blame = blame_of(reduced, weighing, by_term, self._floor)
        return self._blame

    def _likelihood(self, system: System, vector: np.ndarray) -> Likelihood:
        exact = dataclasses.replace(system.without(Role.DATA), held=(), pins=())
        pins = self._pins or pins_for(exact, vector, self._residual)
        measured = self._statement.measurements(system.space)
        return Likelihood(pins.on(exact), pins, self._readings, measured, self._tolerance / 100)
