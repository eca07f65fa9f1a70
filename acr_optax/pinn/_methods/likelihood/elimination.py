"""Solves the exact terms for all but a few numbers, which are left for the readings to decide.

Those are the unknowns, and whatever a missing condition or an unknown field leaves open. Each is
held by a pin: one more row, with which the terms have just one solution.
"""

import itertools

import numpy as np

from acr_optax.pinn._methods.spectral.scaling import norm
from acr_optax.pinn._methods.spectral.system import Linearisation
from acr_optax.pinn._methods.spectral.terms import Role

_MOST_CORRECTIONS = 10  # with one factor; a step that needs more is too long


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
        pins = len(system.pins)
        moves = np.equal.outer(range(len(self.vector)), system.held) * linear.units[:, None]
        steps = np.hstack([np.zeros((len(moves), pins)), moves])
        targets = np.zeros((len(linear.residuals), steps.shape[1]))
        targets[len(targets) - pins :, :pins] = np.eye(pins)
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
            step = step + correction
            last = size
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
        linear = self.linear
        responses = {}
        for name, term in self.system.without(Role.CONTINUITY).terms.items():
            shapes = _polynomials(term.batch.points, term.role is Role.EQUATION)
            components = np.eye(linear.rows[name].shape[1])
            offsets = np.dstack([np.outer(shape, unit) for shape in shapes for unit in components])
            rows = {n: np.zeros((*part.shape, offsets.shape[2])) for n, part in linear.rows.items()}
            forcings = linear.stacked(rows | {name: linear.weighted(name, offsets)})
            responses[name] = self._solved(-forcings / np.linalg.norm(forcings, axis=0))
        return responses

    def _solved(self, targets: np.ndarray) -> np.ndarray:
        return self._refined(self.factor.solve(targets), targets)

    def _refined(self, steps: np.ndarray, targets: np.ndarray) -> np.ndarray:
        if not steps.size:
            return steps
        return steps + self.factor.solve(targets - self.linear.times(steps))


def _polynomials(points: np.ndarray, is_interior: bool) -> list[np.ndarray]:
    """At the points: quadratics for an equation, or cubics on a line, and otherwise linear ones."""
    columns = [(column - column.mean()) / column.std() for column in points.T if np.ptp(column)]
    for_equation = 3 if len(columns) == 1 else 2
    degree = for_equation if is_interior else 1
    products = itertools.combinations_with_replacement([np.ones(len(points)), *columns], degree)
    return [np.prod(factors, axis=0) for factors in products]
