"""Several experiments as one least-squares problem in their parameters, and its minimum."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from acr_optax.pinn._core import deadline
from acr_optax.pinn._geometry.quadrature import quadrature
from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._loss.readings import Readings
from acr_optax.pinn._methods.likelihood.reduced import Reduced, Weighing
from acr_optax.pinn._methods.spectral.scaling import nonzero, norm, rms
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._model.integrals import highest_order
from acr_optax.pinn._model.terms import NORMAL, Term
from acr_optax.pinn._solve.forward import Forward, Simulation
from acr_optax.pinn._solve.parameters import Parameters

_ITERATIONS = 40  # from guesses that may be far off
_CHOICES_OF_PRIOR = 8  # iterations, after which a prior is held so that the steps can settle
SHORT_STEP = 3e-3  # a step that the noise of adaptive simulations could make seem uphill
_LEAST_DAMPING = 1e-9  # so that what the readings cannot see stays where it is
_COST_POINTS = (1, 1024, 4096, 8000)  # by the dimension


class Point(NamedTuple):
    """The experiments at one vector of parameters. To `Reduced`, it is their constraints.

    Attributes:
        directions: Columns of steps, each of which should change what is observed by its size.
        rows: By (row, direction), after a first column of the readings' or the costs' residuals.
    """

    space: Parameters
    vector: np.ndarray
    units: np.ndarray
    directions: np.ndarray
    simulations: list[Simulation]
    rows: np.ndarray
    unmet: float = 0.0

    @property
    def origin(self) -> np.ndarray:
        return np.zeros_like(self.vector)

    @property
    def cost(self) -> float:
        return norm(self.rows[:, 0]) ** 2

    @property
    def fields(self) -> np.ndarray:
        """Of all experiments, with the axes of a simulation's."""
        count = min(len(simulation.fields) for simulation in self.simulations)
        return np.hstack([simulation.fields[:count] for simulation in self.simulations])

    def field_sizes(self, steps: np.ndarray) -> np.ndarray:
        """By (field, step): the changes over the fields' spreads."""
        fields = self.fields
        changes = fields[..., 1:] @ self.amounts(steps)
        return rms(changes) / spreads_of(fields[..., 0])[:, None]

    def amounts(self, steps: np.ndarray) -> np.ndarray:
        """Of the directions, each of which alone moves the parameter at its peak."""
        peaks = abs(self.directions).argmax(0)
        return steps[peaks] / self.directions[peaks, np.arange(len(peaks)), None]


class Experiments:
    """Each is solved on its own, so the work is in proportion to their number.

    Attributes:
        readings: Of all, or `None` if they have costs.
    """

    def __init__(
        self, statements: Sequence[Statement], models: Sequence[Forward], parameters: Parameters
    ) -> None:
        self.models = models
        self.parameters = parameters
        self.readings = Readings.joined([statement.readings for statement in statements])
        self.statements = statements
        self._costs = list(map(_costs_of, statements))

    def at(self, vector: np.ndarray, units: np.ndarray, level: int) -> Point | None:
        """`None` where some experiment has no solution, which `self.failed` then is."""
        directions = units[:, None] * self.parameters.shapes(level)
        simulations = []
        rows = []
        for number, places in enumerate(self.parameters.places):
            self.failed = self.models[number]
            is_felt = np.asarray(directions[places].any(0))
            if not (found := self.failed.simulate(vector[places], directions[places][:, is_felt])):
                return None
            simulations.append(_widened(found, is_felt))
            rows.append(self._rows(number, simulations[-1]))
        point = Point(self.parameters, vector, units, directions, simulations, np.vstack(rows))
        return point if np.isfinite(point.rows).all() else None

    def units_for(self, point: Point) -> np.ndarray:
        """Such that the strongest direction of each group changes what is observed by its size."""
        parameters = self.parameters
        readings = self.readings
        rows = point.rows / (norm(point.rows[:, 0]) or 1)
        if readings:
            rows = point.rows / readings.spreads[readings.owners, None] / len(readings) ** 0.5
        strengths = np.zeros(parameters.groups.max() + 1)
        groups = parameters.groups[abs(point.directions).argmax(0)]
        np.maximum.at(strengths, groups, np.linalg.norm(rows[:, 1:], axis=0))
        units = point.units / strengths.clip(1e-4, 1e4)[parameters.groups]
        # A parameter that hardly matters must still be moved by little.
        guesses = abs(parameters.first) * parameters.is_constant
        most = np.maximum(10 * parameters.sizes(point.vector), 0.1 * guesses)
        return np.min([units, np.where(most, most, np.inf), parameters.high - parameters.low], 0)

    def reduced(self, point: Point, weighing: Weighing) -> Reduced:
        assert self.readings
        scales = [point.units[self.parameters.of_law(name)[0]] for name in self.parameters.laws]
        rows = np.roll(point.rows, -1, axis=1)  # it takes the residuals last
        return Reduced(self.readings, point, rows, weighing.kept, np.array(scales))

    def minimised(
        self,
        point: Point,
        weighing: Weighing | None,
        level: int,
        precision: float,
        adapts: bool,
        is_free: np.ndarray | bool = True,
    ) -> tuple[Point, Weighing | None, np.ndarray]:
        """By Levenberg and Marquardt's method within the bounds. Gives the step that is left too.

        Args:
            precision: The relative size of a step that need not be taken.
            adapts: Whether the noise and the prior are estimated on the way.
            is_free: For each direction.
        """
        damping = _LEAST_DAMPING
        last = np.inf
        for iteration in range(_ITERATIONS):
            if weighing and adapts and (iteration < _CHOICES_OF_PRIOR or not self.parameters.laws):
                reduced = self.reduced(point, weighing)
                weighing = reduced.with_noise(reduced.smoothed(weighing))
            rows = self._weighted(point, weighing)
            step = self._step(point, rows, _LEAST_DAMPING, is_free)
            size = self.size_of(point, step)
            if size < precision or last * 0.8 < size < SHORT_STEP or deadline.is_due():
                break
            last = size
            while damping < 1e3:
                step = self._step(point, rows, damping, is_free)
                vector = self.parameters.clipped(point.vector + step)
                trial = self.at(vector, self.units_for(point), level)
                cost = norm(self._weighted(trial, weighing)[:, 0]) if trial else np.inf
                if trial and (cost < norm(rows[:, 0]) or size < SHORT_STEP):
                    point = trial
                    damping = max(damping / 30, _LEAST_DAMPING)
                    break
                damping = max(10 * damping, 1e-2)
            else:
                break
        return point, weighing, step  # pyright: ignore[reportPossiblyUnboundVariable]

    def size_of(self, point: Point, step: np.ndarray) -> float:
        """The largest relative change of a field, a constant or a law."""
        parameters = self.parameters
        shares = step / np.where(point.vector, point.vector, point.units)
        constants = shares[parameters.is_constant]
        laws = zip(
            parameters.law_values(step, 64), parameters.law_values(point.vector, 64), strict=True
        )
        sizes = [rms(change) / nonzero(rms(values)) for change, values in laws]
        return float(np.max([*point.field_sizes(step[:, None])[:, 0], *abs(constants), *sizes]))

    def _rows(self, number: int, simulation: Simulation) -> np.ndarray:
        parts = [np.zeros((0, simulation.fields.shape[2]))]
        if readings := self.statements[number].readings:
            parts.append(readings.listed(simulation.rows))
        for name, batch in self._costs[number].items():
            rows = np.sqrt(batch.weights)[:, None, None] * simulation.rows[name]
            parts.append(rows.reshape(-1, rows.shape[2]))
        return np.vstack(parts)

    def _weighted(self, point: Point, weighing: Weighing | None) -> np.ndarray:
        """The rows whose first column's square is to be least, with those of a prior."""
        if not (weighing and self.readings):
            return point.rows
        rows = point.rows * weighing.weights(self.readings)[:, None]
        if not weighing.smoothing:
            return rows
        prior = weighing.smoothing.weights(self.parameters)[:, None]
        return np.vstack([rows, prior * np.column_stack([point.vector, point.directions])])

    def _step(
        self, point: Point, rows: np.ndarray, damping: float, is_free: np.ndarray | bool
    ) -> np.ndarray:
        is_free = np.asarray(is_free & rows[:, 1:].any(0))
        if not is_free.any():
            return 0 * point.vector
        slopes = rows[:, 1:][:, is_free]
        lengths = np.linalg.norm(slopes, axis=0)
        size = norm(rows[:, 0]) or 1
        both = np.column_stack([slopes / lengths, rows[:, 0] / size])
        ridge = damping**0.5 * np.eye(len(lengths), len(lengths) + 1)
        triangle: Any = np.linalg.qr(np.vstack([both, ridge]), "r")
        room = np.column_stack(self.parameters.room(point.vector))
        bounds = tuple(point.amounts(room)[is_free].T * lengths / size)
        fit = scipy.optimize.lsq_linear(triangle[:, :-1], -triangle[:, -1], bounds, "bvls", 1e-13)
        return point.directions[:, is_free] @ (fit.x * size / lengths)


def observed(statement: Statement) -> dict[str, Batch]:
    """The points of the measurements and the costs."""
    names = statement.readings.present if statement.readings else ()
    batches = {name: statement.collocation.of_term(name, 1, None, crowded=False) for name in names}
    return {name: batch for name, batch in batches.items() if batch} | _costs_of(statement)


def _widened(simulation: Simulation, is_felt: np.ndarray) -> Simulation:
    """With slopes of zero along the directions that its experiment does not feel."""
    columns = np.eye(len(is_felt) + 1)[np.r_[True, is_felt]]
    return simulation._replace(
        rows={name: rows @ columns for name, rows in simulation.rows.items()},
        fields=simulation.fields @ columns,
        moves=lambda amounts: simulation.moves(amounts[is_felt]),
    )


def spreads_of(fields: np.ndarray) -> np.ndarray:
    """By field. A constant one has its size."""
    return nonzero(np.maximum(fields.std(0), 1e-6 * abs(fields.mean(0))))


def _costs_of(statement: Statement) -> dict[str, Batch]:
    """A rule for each, whose weights sum to the cost's."""
    problem = statement.problem
    found = {}
    for name, weight in problem.costs.items():
        term = problem.terms[name]
        assert isinstance(term, Term)
        pieces = list(problem.pieces.values())
        rule_of = functools.partial(
            quadrature, term.where, split_by=pieces, coordinates=problem.domain.coordinates
        )
        rule = rule_of(highest_order(rule_of, _COST_POINTS[min(term.where.dimension, 3)]))
        extra = {} if rule.normals is None else {NORMAL: rule.normals}
        found[name] = Batch(rule.points, weight * rule.weights / rule.weights.sum(), extra)
    return found
