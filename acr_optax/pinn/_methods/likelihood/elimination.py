"""Solves the exact terms for all but a few numbers, which are left for the readings to decide.

Those are the unknowns, and whatever a missing condition or an unknown field leaves open. Each is
held by a pin: one more row, with which the terms have just one solution.
"""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
import scipy

from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._methods.linear.dense import triangle_of
from acr_optax.pinn._methods.spectral.scaling import norm
from acr_optax.pinn._methods.spectral.system import Linearisation, System
from acr_optax.pinn._methods.spectral.terms import Role

_FREE = 1e-8  # a weighted residual, for a change of the fields by their spread, that is no cost
_FIRMNESS = 10.0
_MOST_CORRECTIONS = 10


class Pins(NamedTuple):
    """What is held while the exact terms are solved, in any space.

    Attributes:
        unknowns: The numbers of those that the terms do not decide.
        shapes: By (point, field, pin), at the `points`: changes that the terms leave open.
        open_fields: The fields that are open in more ways than conditions could close.
    """

    unknowns: np.ndarray
    points: Batch | None = None
    shapes: np.ndarray = np.zeros((0, 0, 0))
    open_fields: tuple[int, ...] = ()

    def on(self, system: System) -> System:
        rows = ()
        if self.points and self.shapes.size:
            probe = system.probe.on(self.points)
            rows = _FIRMNESS * probe.at(np.zeros(system.space.size)).transposed(self.shapes).T
        held = system.space.unknowns.start + self.unknowns
        return dataclasses.replace(system, held=held, pins=rows)


class Elimination:
    """The exact terms with their pins at one vector, factored.

    Attributes:
        origin: The step to where the linearised terms are met.
        directions: For each pin, a column: the step that moves it, with every term still met.
    """

    def __init__(self, linear: Linearisation) -> None:
        self.linear = linear
        self.system = system = linear.system
        self.space = system.space
        self.vector = linear.vector
        self.units = linear.units
        self.factor = linear.factor()
        step = self.factor.step[:, None]
        self.origin = self._refined(step, -linear.residuals[:, None])[:, 0]
        rows, pins = len(linear.residuals), len(system.pins)
        moves = np.equal.outer(range(len(self.vector)), system.held) * linear.units[:, None]
        steps = np.hstack([np.zeros((len(moves), pins)), moves])
        targets = np.eye(rows, steps.shape[1], pins - rows) * (np.arange(steps.shape[1]) < pins)
        self.directions = self._refined(self._refined(steps, targets), targets)

    @property
    def unmet(self) -> float:
        return norm(self.residuals(self.origin))

    def residuals(self, step: np.ndarray) -> np.ndarray:
        return self.linear.residuals_at(self.vector + step)

    def projected(self, step: np.ndarray, precision: float) -> tuple[np.ndarray, float]:
        """The step, projected onto the exact terms, and how far from them it may still be."""
        last = np.inf
        for _ in range(_MOST_CORRECTIONS):
            correction = self._solved(-self.residuals(step)[:, None])[:, 0]
            if not (size := self.size(correction)) < 0.8 * last:
                break
            step, last = step + correction, size
            if size < precision:
                break
        return step, last

    def size(self, step: np.ndarray) -> float:
        """The change of the fields, over their spread."""
        return norm(self.field_sizes(step[:, None]))

    def field_sizes(self, steps: np.ndarray) -> np.ndarray:
        """The same by (field, step)."""
        return np.linalg.norm(self.linear.outputs(steps), axis=0)

    def responses(self) -> dict[str, np.ndarray]:
        """For each term, columns: the steps that follow if it is off by a low polynomial."""
        linear, responses = self.linear, {}
        for name, term in self.system.without(Role.CONTINUITY).terms.items():
            shapes = _polynomials(term.batch.points, term.role is Role.EQUATION)
            components = np.eye(linear.rows[name].shape[1])
            offsets = np.einsum("sp,cd->pcsd", shapes, components).reshape(
                *linear.rows[name].shape, -1
            )
            rows = {n: np.zeros((*part.shape, offsets.shape[2])) for n, part in linear.rows.items()}
            forcings = linear.stacked(rows | {name: linear.weighted(name, offsets)})
            responses[name] = self._solved(-forcings / np.linalg.norm(forcings, axis=0))
        return responses

    def _solved(self, targets: np.ndarray) -> np.ndarray:
        return self._refined(self.factor.solve(targets), targets)

    def _refined(self, steps: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (
            steps + self.factor.solve(targets - self.linear.times(steps)) if steps.size else steps
        )


def pins_for(system: System, vector: np.ndarray, residual: float) -> Pins:
    """What the terms of a system on global modes leave open at `vector`.

    Args:
        residual: That the modes reach. A change may look so costly, and yet be free.
    """
    pins = Pins(np.arange(len(system.space.layout.guesses)))
    if not (linear := Linearisation(pins.on(system), vector)).is_finite():
        return pins
    points, shapes = _open_shapes(linear, float(np.clip(10 * residual, 1e-3, 0.1)))
    scaled = shapes / (np.sqrt(len(shapes)) * linear.scales.whole[:, None])
    pins = Pins(pins.unknowns, points, scaled, _open_fields(system, shapes))
    if not len(pins.unknowns):
        return pins
    linear = Linearisation(pins.on(system), vector) if shapes.size else linear
    return pins._replace(unknowns=_undecided(Elimination(linear)))


def _open_shapes(linear: Linearisation, limit: float) -> tuple[Batch, np.ndarray]:
    """Some points, and there the free changes of the fields, by (point, field, change).

    An unstable problem has cheap changes too, but more modes do not make those any cheaper.
    """
    system, factor = linear.system, linear.factor()
    is_field = system.space.owners >= 0
    is_coarse = ~system.space.is_last[is_field]
    assert factor.triangle is not None
    triangle = np.triu(factor.triangle)

    def search(points: Batch) -> np.ndarray:
        outputs = system.probe.on(points).at(linear.vector).jacobian().swapaxes(0, 1)
        outputs = outputs / (np.sqrt(len(outputs)) * linear.scales.whole[:, None] * factor.lengths)
        matrix = outputs.reshape(-1, len(is_field))[:, is_field]
        shapes, costs = _cheapest(triangle, matrix)
        is_free = costs < limit
        if is_free.any():
            before = _cheapest(triangle_of(triangle[:, is_coarse]), matrix[:, is_coarse])[1]
            before = np.pad(before, (0, len(costs) - len(before)), constant_values=np.inf)
            is_free &= (costs < 2 * _FREE) | (before > 1.3 * costs)
        count = np.flatnonzero(is_free).max(initial=-1) + 1
        return shapes[:, :count].reshape(*outputs.shape[:2], count)

    points = system.probe.batch
    if (shapes := search(points)).shape[2] < len(points.points) / 10:
        return points, shapes
    points = max(system.terms.values(), key=lambda term: len(term.shares)).batch._replace(extra={})
    return points, search(points)


def _cheapest(triangle: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Changes of the outputs of size 1, and the residual that each costs, in rising order."""
    panel = min(32, len(triangle))
    triangle = scipy.linalg.lapack.dtpqrt(0, panel, triangle, _FREE * outputs)[0]
    gains = scipy.linalg.solve_triangular(triangle, outputs.T, trans="T", check_finite=False)
    shapes, gains, _ = np.linalg.svd(gains.T, full_matrices=False)
    return shapes, 1 / gains


def _open_fields(system: System, shapes: np.ndarray) -> tuple[int, ...]:
    """A field takes no more conditions than the order of its derivatives, or it is unknown."""
    reads = [read for term in system.terms.values() for read in term.reads]
    fields = system.space.layout.fields
    orders = [max((len(r.axes) for r in reads if r.field == n), default=0) for n in fields]
    if shapes.shape[2] <= sum(orders):
        return ()
    # The fields that follow an unknown one smooth it out, so most of the changes are its own.
    owned = [np.sum(np.linalg.svdvals(values) ** 2 > 0.5) for values in shapes.swapaxes(0, 1)]
    excess = np.subtract(owned, orders)
    return tuple(np.flatnonzero(excess > excess.max() / 3).tolist()) or (int(excess.argmax()),)


def _undecided(elimination: Elimination) -> np.ndarray:
    """The numbers of some unknowns. A spare condition decides one, as a norm does an eigenvalue."""
    linear = elimination.linear
    steps = elimination.directions[:, len(linear.system.pins) :]
    sizes = np.maximum(np.linalg.norm(elimination.field_sizes(steps), axis=0), 1)
    triangle, order = scipy.linalg.qr(linear.times(steps) / sizes, mode="r", pivoting=True)
    decided = np.sum(abs(np.diag(triangle)) > max(300 * norm(linear.residuals), 1e-4))
    return np.sort(order[decided:])


def _polynomials(points: np.ndarray, is_interior: bool) -> list[np.ndarray]:
    """At the points: up to the second degree for an equation, and the first for a condition."""
    columns = [(column - column.mean()) / column.std() for column in points.T if np.ptp(column)]
    degree = (3 if len(columns) == 1 else 2) if is_interior else 1
    products = itertools.combinations_with_replacement([np.ones(len(points)), *columns], degree)
    return [np.prod(factors, axis=0) for factors in products]
