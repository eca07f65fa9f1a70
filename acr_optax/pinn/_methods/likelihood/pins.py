"""Finds what the exact terms leave open: unknowns, missing conditions and unknown fields."""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy

from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._methods.likelihood.elimination import Elimination
from acr_optax.pinn._methods.linear.dense import triangle_of
from acr_optax.pinn._methods.spectral.scaling import FAINT, leading_shares, norm
from acr_optax.pinn._methods.spectral.spaces import Expansion
from acr_optax.pinn._methods.spectral.system import Linearisation, System
from acr_optax.pinn._methods.spectral.terms import Role

_FREE = 1e-8  # a weighted residual, for a change of the fields by their spread, that is no cost
MOST_FREE_COST = 0.1  # one that too few modes may give a free change
_DECISIVE = 1e-4  # one by which the terms decide an unknown
_CHEAPER = 1.3  # the least by which the last modes lower the cost of a free change
_FIRMNESS = 10.0  # of a pin's row, as of a condition's


class Pins(NamedTuple):
    """What is held while the exact terms are solved, in any space.

    Attributes:
        unknowns: The numbers of those that the terms do not decide.
        shapes: By (point, field, pin), at the `points`: changes that the terms leave open.
        open_fields: The fields that are open in more ways than conditions could close.
        decided: Beside cells, 1 for each global mode of those fields that the terms decide. All
            their other modes are held, in place of shapes.
    """

    unknowns: np.ndarray = np.zeros(0, int)
    points: Batch | None = None
    shapes: np.ndarray = np.zeros((0, 0, 0))
    open_fields: tuple[int, ...] = ()
    decided: Expansion | None = None

    def on(self, system: System) -> System:
        rows = ()
        if self.points and self.shapes.size:
            probe = system.probe.on(self.points)
            rows = _FIRMNESS * probe.at(np.zeros(system.space.size)).transposed(self.shapes).T
        space = system.space
        held = space.unknowns.start + self.unknowns
        if self.decided:
            is_held = np.isin(space.owners, self.open_fields) & (self.decided.on(space).vector == 0)
            held = np.append(np.flatnonzero(is_held), held)
        return dataclasses.replace(system, held=held, pins=rows)

    def released(self, elimination: Elimination) -> "Pins | None":
        """Without the held mode that most keeps the terms unmet, as a spare condition would."""
        if not self.decided:
            return None
        space = elimination.space
        linear = elimination.linear
        held = linear.system.held
        unmet = elimination.residuals(elimination.origin)
        changes = linear.times(elimination.directions[:, len(linear.system.pins) :])
        gains = abs(unmet @ changes) / norm(unmet) * space.smoothness[held]
        if gains.max() < _DECISIVE:
            return None
        decided = self.decided.on(space)
        decided.vector[held[int(gains.argmax())]] = 1
        return self._replace(decided=decided)


def pins_for(system: System, vector: np.ndarray, residual: float, held: Pins | None = None) -> Pins:
    """What the terms of a system on global modes leave open at `vector`, beside what is `held`.

    Args:
        residual: That the modes reach. A change may look so costly, and yet be free.
    """
    pins = (held or Pins())._replace(unknowns=np.arange(len(system.space.layout.guesses)))
    if not (linear := Linearisation(pins.on(system), vector)).is_finite():
        return pins
    points, shapes = _open_shapes(linear, float(np.clip(10 * residual, 1e-3, MOST_FREE_COST)))
    scaled = shapes / (np.sqrt(len(shapes)) * linear.scales.whole[:, None])
    open_fields = pins.open_fields + _open_fields(system, shapes)
    pins = pins._replace(points=points, shapes=scaled, open_fields=open_fields)
    if not len(pins.unknowns):
        return pins
    linear = Linearisation(pins.on(system), vector) if shapes.size else linear
    return pins._replace(unknowns=_undecided(Elimination(linear)))


def pins_for_cells(system: System, vector: np.ndarray) -> Pins | None:
    """From a system on global modes. `None` if an open field is one that an equation solves for."""
    system = system.without(Role.DATA)
    residual = Linearisation(system, vector).size_of(*Role)
    pins = pins_for(system, vector, residual)
    if not pins.open_fields:
        return pins
    if not (inputs := inputs_among(pins.open_fields, system, vector)):
        return None
    held = Pins(open_fields=inputs, decided=Expansion(system.space, 0 * vector))
    pins = pins_for(system, vector, residual, held)
    return pins if pins.open_fields == inputs else None


def inputs_among(fields: tuple[int, ...], system: System, vector: np.ndarray) -> tuple[int, ...]:
    """Sources, fluxes and coefficients: the equations have enough fields without them."""
    layout = system.space.layout
    orders = _orders(system)
    inputs = tuple(field for field in fields if orders[field] < max(orders))
    others = [has for field, has in enumerate(layout.fields.values()) if field not in inputs]
    suffice = layout.coordinates in others and system.equations(vector) <= len(others)
    return inputs if suffice else ()


def hidden_layer(linear: Linearisation, inputs: tuple[int, ...]) -> float:
    """The residual of the response to the inputs' means, if a layer may be too thin for the modes.

    The inputs would otherwise bend to meet the condition beyond that layer.
    """
    if leading_shares(linear.responses.values(), 0).item() > FAINT:
        return 0
    space = linear.system.space
    is_input = np.isin(space.owners, inputs)
    held = np.flatnonzero(is_input | (space.owners < 0))
    linear = Linearisation(dataclasses.replace(linear.system, held=held, pins=()), linear.vector)
    loads = linear.times((linear.units * is_input * (space.smoothness == 1))[:, None])
    return norm(loads - linear.times(linear.factor().solve(loads)))


def _orders(system: System) -> list[int]:
    """Of each field's highest derivative."""
    reads = [read for term in system.terms.values() for read in term.reads]
    fields = system.space.layout.fields
    return [max((len(r.axes) for r in reads if r.field == name), default=0) for name in fields]


def _open_shapes(linear: Linearisation, limit: float) -> tuple[Batch, np.ndarray]:
    """Some points, and there the free changes of the fields, by (point, field, change).

    An unstable problem has cheap changes too, but more modes do not make those any cheaper.
    """
    system = linear.system
    factor = linear.factor()
    is_coarse = ~system.space.is_last[linear.is_free]
    assert factor.triangle is not None
    triangle = np.triu(factor.triangle)

    def search(points: Batch) -> np.ndarray:
        outputs = system.probe.on(points).at(linear.vector).jacobian().swapaxes(0, 1)
        outputs = outputs / (np.sqrt(len(outputs)) * linear.scales.whole[:, None] * factor.lengths)
        matrix = outputs.reshape(-1, len(linear.vector))[:, linear.is_free]
        shapes, costs = _cheapest(triangle, matrix)
        is_free = costs < limit
        if is_free.any():
            before = _cheapest(triangle_of(triangle[:, is_coarse]), matrix[:, is_coarse])[1]
            before = np.pad(before, (0, len(costs) - len(before)), constant_values=np.inf)
            is_free &= (costs < 2 * _FREE) | (before > _CHEAPER * costs)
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
    orders = _orders(system)
    if shapes.shape[2] <= sum(orders):
        return ()
    # The fields that follow an unknown one smooth it out, so most of the changes are its own.
    owned = [np.sum(np.linalg.svdvals(values) ** 2 > 0.5) for values in shapes.swapaxes(0, 1)]
    excess = np.subtract(owned, orders)
    return tuple(np.flatnonzero(excess > excess.max() / 3).tolist()) or (int(excess.argmax()),)


def _undecided(elimination: Elimination) -> np.ndarray:
    """The numbers of some unknowns. A spare condition decides one, as a norm does an eigenvalue."""
    linear = elimination.linear
    steps = elimination.directions[:, -len(elimination.space.layout.guesses) :]
    sizes = np.maximum(np.linalg.norm(elimination.field_sizes(steps), axis=0), 1)
    triangle, order = scipy.linalg.qr(linear.times(steps) / sizes, mode="r", pivoting=True)
    decided = np.sum(abs(np.diag(triangle)) > max(300 * norm(linear.residuals), _DECISIVE))
    return np.sort(order[decided:])
