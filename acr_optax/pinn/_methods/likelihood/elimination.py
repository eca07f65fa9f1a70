"""Solves the exact terms for all but a few numbers, which are left for the readings to decide.

Those are the unknowns, and whatever a missing condition or an unknown field leaves open. Each is
held by a pin: one more row, with which the terms have just one solution.
"""

import itertools
from typing import NamedTuple

import numpy as np
import scipy

from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._methods.host_solvers import triangle_of
from acr_optax.pinn._methods.kernels import OUTPUTS
from acr_optax.pinn._methods.least_squares import LeastSquares, Linear, norm, stacked

_FREE = 1e-8  # a weighted residual, for a change of the fields by their spread, that is no cost
_FIRMNESS = 10.0
_MOST_CORRECTIONS = 10


class Pins(NamedTuple):
    """What is held while the exact terms are solved.

    Attributes:
        rows: Linear functions of the parameters, for what the terms leave open in the fields.
        unknowns: The columns of the unknowns that the terms do not decide.
        open_fields: The fields that are open in more ways than conditions could close.
    """

    rows: np.ndarray
    unknowns: np.ndarray
    open_fields: tuple[int, ...] = ()


class Elimination:
    """The exact terms at one vector, factored. Steps are in the columns of the system's space.

    Attributes:
        directions: For each pin, a column: the step that moves it, with every term still met.
        outputs: With the axes (point, field, column): the fields at the probe, over their scales.
    """

    def __init__(
        self, system: LeastSquares, vector: np.ndarray, linear: Linear, pins: Pins
    ) -> None:
        self.system, self.vector, self.linear = system, vector, linear
        self.outputs = _outputs(system, vector, system.probe, linear.scales)
        of_unknowns = pins.unknowns[:, None] == np.arange(len(linear.lengths))
        matrix = np.vstack([linear.matrix, pins.rows / linear.lengths, of_unknowns])
        lengths = np.maximum(np.sqrt(np.einsum("ij,ij->j", matrix, matrix)), 1)
        matrix /= lengths
        solver = system.solver(matrix)
        self._matrix, self._lengths = matrix, lengths * linear.lengths
        self._factor = solver.factor(solver.least_ridge)
        rows = np.arange(len(matrix))
        steps = [self._solved(1.0 * (rows == row)) for row in rows[len(linear.matrix) :]]
        self.directions = np.reshape(steps, (len(steps), len(lengths))).T

    def correction(self, residuals: np.ndarray) -> np.ndarray:
        """The step that takes these weighted residuals away, with the pins held."""
        return -self._solved(np.pad(residuals, (0, len(self._matrix) - len(residuals))))

    def residuals(self, step: np.ndarray) -> np.ndarray:
        return self.system.weighted(self.system.moved(self.vector, step), self.linear.weights)

    def restored(self, step: np.ndarray, precision: float) -> tuple[np.ndarray, float]:
        """The step, bent back to where the terms are met, and how far from there it may be."""
        last = np.inf
        for _ in range(_MOST_CORRECTIONS):
            correction = self.correction(self.residuals(step))
            if not (size := self.size(correction)) < 0.8 * last:
                break
            step, last = step + correction, size
            if size < precision:
                break
        return step, last

    def size(self, step: np.ndarray) -> float:
        """The change of the fields, over their spread."""
        return norm((self.outputs @ step).ravel())

    def responses(self) -> dict[str, np.ndarray]:
        """For each term, columns: the steps that follow if it is off by a low polynomial."""
        weights, batches, responses = self.linear.weights, self.system.batches, {}
        zeros = {n: np.zeros((len(batches[n].points), len(weights[n]))) for n in batches}
        for name, batch in batches.items():
            is_interior, steps = self.system.kernels.objective.conditions[name].interior, []
            for shape in _polynomials(batch.points, is_interior):
                for component in np.diag(1 / weights[name]):
                    forcing = stacked(zeros | {name: np.outer(shape, component)}, weights)
                    steps.append(self.correction(forcing))
            responses[name] = np.transpose(steps)
        return responses

    def _solved(self, target: np.ndarray) -> np.ndarray:
        step = self._factor.solve(target)
        return (step + self._factor.solve(target - self._matrix @ step)) / self._lengths


def pins_for(system: LeastSquares, vector: np.ndarray, coarser: np.ndarray, limit: float) -> Pins:
    """What the system's terms leave open at `vector`.

    Args:
        coarser: The columns of a space with fewer modes.
        limit: The residual up to which a change may be free, and look costly for lack of modes.
    """
    linear, space = system.linearised(vector), system.space
    pins = Pins(np.zeros((0, len(space.columns))), np.flatnonzero(space.owners < 0))
    if not linear.is_finite():
        return pins
    shapes, rows = _open_shapes(system, vector, linear, np.isin(space.columns, coarser), limit)
    pins = pins._replace(rows=_FIRMNESS * rows, open_fields=_open_fields(system, shapes))
    return _without_decided(Elimination(system, vector, linear, pins), pins)


def _open_shapes(
    system: LeastSquares, vector: np.ndarray, linear: Linear, is_coarse: np.ndarray, limit: float
) -> tuple[np.ndarray, np.ndarray]:
    """The free changes of the fields, as (point, field, change), and a row that measures each.

    An unstable problem has cheap changes too, but more modes do not make those any cheaper.
    """
    is_field = system.space.owners >= 0
    solver = system.solver(linear.matrix[:, is_field])
    triangle = np.triu(solver.factor(solver.least_ridge).triangle)
    is_coarse, lengths = is_coarse[is_field], linear.lengths[is_field]

    def search(points: Batch) -> tuple[np.ndarray, np.ndarray]:
        outputs = _outputs(system, vector, points, linear.scales)
        rows = outputs.reshape(-1, len(is_field))
        matrix = rows[:, is_field] / lengths
        shapes, costs = _cheapest(triangle, matrix)
        is_free = costs < limit
        if is_free.any():
            coarse = triangle_of(triangle[:, is_coarse])
            before = _cheapest(coarse, matrix[:, is_coarse])[1]
            before = np.pad(before, (0, len(costs) - len(before)), constant_values=np.inf)
            is_free &= (costs < 2 * _FREE) | (before > 1.3 * costs)
        shapes = shapes[:, : np.flatnonzero(is_free).max(initial=-1) + 1]
        return shapes.reshape(*outputs.shape[:2], shapes.shape[1]), shapes.T @ (rows * is_field)

    shapes, rows = search(system.probe)
    if len(rows) < len(system.probe.points) / 10:
        return shapes, rows
    most = max(system.batches.values(), key=lambda batch: len(batch.points))
    return search(Batch(most.points, most.weights, {}))


def _cheapest(triangle: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Changes of the outputs of size 1, and the residual that each costs, in rising order."""
    panel = min(32, len(triangle))
    triangle = scipy.linalg.lapack.dtpqrt(0, panel, triangle, _FREE * outputs)[0]
    gains = scipy.linalg.solve_triangular(triangle, outputs.T, trans="T", check_finite=False)
    shapes, gains, _ = np.linalg.svd(gains.T, full_matrices=False)
    return shapes, 1 / gains


def _open_fields(system: LeastSquares, shapes: np.ndarray) -> tuple[int, ...]:
    """A field takes no more conditions than the order of its derivatives, or it is unknown."""
    objective = system.kernels.objective
    usages = [objective.conditions[name].usage for name in system.batches]
    requests = [request for usage in usages for request in usage.here | usage.elsewhere]
    fields = objective.network.layout.fields
    orders = [max((len(r.axes) for r in requests if r.field == n), default=0) for n in fields]
    if shapes.shape[2] <= sum(orders):
        return ()
    # The fields that follow an unknown one smooth it out, so most of the changes are its own.
    owned = [np.sum(np.linalg.svdvals(own) ** 2 > 0.5) for own in shapes.swapaxes(0, 1)]
    excess = np.subtract(owned, orders)
    return tuple(np.flatnonzero(excess > excess.max() / 3).tolist()) or (int(excess.argmax()),)


def _without_decided(elimination: Elimination, pins: Pins) -> Pins:
    """A spare condition decides an unknown, as a norm does an eigenvalue."""
    linear, directions = elimination.linear, elimination.directions
    if not len(pins.unknowns):
        return pins
    usual = elimination.system.space.usual_sizes(elimination.vector, linear.scales)[pins.unknowns]
    steps = directions[:, len(pins.rows) :]
    sizes = np.maximum(
        list(map(elimination.size, steps.T)), abs(steps[pins.unknowns]).max(0) / usual
    )
    costs = linear.matrix @ (steps * linear.lengths[:, None]) / sizes
    triangle, order = scipy.linalg.qr(costs, mode="r", pivoting=True)
    decided = np.sum(abs(np.diag(triangle)) > max(300 * norm(linear.residuals), 1e-4))
    return pins._replace(unknowns=np.sort(pins.unknowns[order[decided:]]))


def _outputs(system: LeastSquares, vector: np.ndarray, at: Batch, scales: np.ndarray) -> np.ndarray:
    slopes = system.kernels.jacobian(OUTPUTS, vector, system.block, at, system.space.columns)
    return slopes / (np.sqrt(len(slopes)) * scales[:, None])


def _polynomials(points: np.ndarray, is_interior: bool) -> list[np.ndarray]:
    """At the points: up to the second degree for an equation, and the first for a condition."""
    columns = [(own - own.mean()) / own.std() for own in points.T if np.ptp(own)]
    degree = (3 if len(columns) == 1 else 2) if is_interior else 1
    products = itertools.combinations_with_replacement([np.ones(len(points)), *columns], degree)
    return [np.prod(factors, axis=0) for factors in products]
