"""Sorts the terms of an initial-value problem on a box, or finds that it is none."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from acr_optax.pinn._core.bisection import RESOLUTION
from acr_optax.pinn._geometry import Domain, is_extruded
from acr_optax.pinn._geometry.host import wall_samples
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.stepping.terms import PointwiseTerm, UnsuitedError
from acr_optax.pinn._model.derivatives import TIME

MOST_COORDINATES = 4


class Transient:
    """Raises `UnsuitedError`. Use it inside `precision.on_host()`.

    Attributes:
        equations: The terms that hold in the interior.
        conditions: Those that hold elsewhere, at all times.
        starts: Those that hold at the first time.
    """

    def __init__(self, statement: Statement) -> None:
        if not is_transient(statement):
            raise UnsuitedError
        self.statement = statement
        self.layout = layout = statement.layout
        self.sets: dict[str, Domain] = statement.symbol.sets
        self.terms = {name: PointwiseTerm(statement, name) for name in statement.conditions}
        self.equations = [self.terms[name] for name in statement.symbol.equations]
        self.starts = [self.terms[name] for name in statement.symbol.instants]
        others = (self.terms[name] for name in statement.symbol.conditions)
        self.conditions = [term for term in others if term not in self.starts]
        self.space = [name for name in layout.coordinates if name != TIME]

        walled = [n for n in self.space if n not in layout.periodic or layout.materials]
        if not 0 < self.order(TIME) <= 2 or any(self.order(name) > 2 for name in walled):
            raise UnsuitedError
        if any(set(own) - {TIME} for term in self.starts for own in term.along):
            raise UnsuitedError

    def order(self, coordinate: str, field: str | None = None) -> int:
        """Of the highest derivative along a coordinate, of one field or of any."""
        terms = [*self.equations, *self.conditions * (coordinate == TIME)]
        reads = (pair for term in terms for pair in zip(term.reads, term.along, strict=True))
        orders = (own.count(coordinate) for read, own in reads if field in (None, read.field))
        return max(orders, default=0)

    def needs_even_cells(self, name: str) -> bool:
        """Along a periodic axis they keep waves and constraints exactly as they should be."""
        is_plain = all(self.order(TIME, field) == 1 for field in self.layout.fields)
        return name in self.layout.periodic and not (is_plain and self.order(name) == 2)

    @functools.cached_property
    def stops(self) -> np.ndarray:
        """The ends of time, and the switches between them."""
        start, end = self.layout.bounds[TIME]
        breakpoints = self.statement.collocation.breakpoints
        return np.r_[start, breakpoints.between(self.layout.time_axis, start, end), end]

    def stretches(self) -> Iterator[tuple[float, float, tuple[float, float]]]:
        """From each stop to the next, with the times that rounding cannot carry across either."""
        margin = RESOLUTION * abs(self.stops).max() / 4
        for start, stop in itertools.pairwise(self.stops.tolist()):
            yield start, stop, (start + margin, stop - margin)


def is_transient(statement: Statement) -> bool:
    """What can be seen without tracing the terms."""
    problem, layout = statement.problem, statement.layout
    is_timed = all(TIME in own for own in layout.fields.values()) and TIME not in layout.periodic
    if not is_timed or problem.transforms or len(layout.bounds) > MOST_COORDINATES:
        return False
    start, end = layout.bounds[TIME]
    for where in statement.symbol.sets.values():
        is_lasting = where.bounds[TIME] == (start, end) and is_extruded(where) and not where.size
        if not (is_lasting or where.bounds[TIME] == (start, start)):
            return False
    has_solid = any(len(own) == len(layout.bounds) for own in layout.fields.values())
    return has_solid and all(map(_is_box, problem.pieces.values() or [problem.domain]))


def _is_box(solid: Domain) -> bool:
    box = np.transpose(list(solid.bounds.values()))
    if solid.dimension < box.shape[1] or not solid.contains(box).all():
        return False
    walls = (points for points, _ in wall_samples(solid, solid.coordinates))
    return all((abs(own[:, None] - box) < 1e-9 * np.ptp(box, 0)).any((1, 2)).all() for own in walls)
