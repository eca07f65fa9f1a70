"""Sorts the terms of an initial-value or steady problem on a box, or finds that it is none."""

import functools
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from acr_optax.pinn._core.bisection import RESOLUTION
from acr_optax.pinn._geometry import Domain, is_extruded
from acr_optax.pinn._geometry.host import wall_samples
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.stepping.terms import PointwiseTerm, UnsuitedError
from acr_optax.pinn._model.derivatives import TIME

_MOST_DIMENSIONS = 3  # of space; a grid grows as their power


class BoxProblem:
    """Raises `UnsuitedError`. Use it inside `precision.on_host()`.

    Attributes:
        equations: The terms that hold in the interior.
        conditions: Those that hold elsewhere, at all times.
        starts: Those that hold at the first time.
    """

    def __init__(self, statement: Statement) -> None:
        if not suits_a_grid(statement):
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
        self.has_time = TIME in layout.bounds

        walled = [name for name in self.space if name not in layout.periodic or layout.materials]
        # A second condition takes a cell's row, which two walls would claim in a corner.
        most = 4 if len(self.space) == 1 and not layout.materials else 2
        if any(self.order(name) > most for name in walled):
            raise UnsuitedError
        if self.has_time and self.order(TIME) not in (1, 2):
            raise UnsuitedError
        if any(set(along) - {TIME} for term in self.starts for along in term.along):
            raise UnsuitedError
        # Nothing fixes the level of a field that no term reads as it is, or by its rate.
        reads = _derivatives(self.equations + self.conditions)
        if {field for field, along in reads if set(along) <= {TIME}} != set(layout.fields):
            raise UnsuitedError

    def is_at_points(self, term: PointwiseTerm) -> bool:
        """Whether its set has a few points in space, as that of an integral has one."""
        return self.sets[term.name].dimension == self.has_time

    def order(self, coordinate: str, field: str | None = None) -> int:
        """Of the highest derivative along a coordinate, of one field or of any."""
        reads = _derivatives(self.equations + (self.conditions if coordinate == TIME else []))
        orders = (along.count(coordinate) for name, along in reads if field in (None, name))
        return max(orders, default=0)

    @property
    def needs_high_order(self) -> bool:
        """Control volumes have no third derivative, and with mixed ones a slender solid locks."""
        derivatives = [
            [name for name in along if name != TIME] for _, along in _derivatives(self.equations)
        ]
        is_mixed = len(self.layout.fields) > 1 and any(len(set(along)) > 1 for along in derivatives)
        return is_mixed or any(len(along) > 2 for along in derivatives)

    @functools.cached_property
    def high_order(self) -> int:
        """Of differences. The rounding of a high derivative soars as cells narrow.

        A periodic line has no wall to upset a wider stencil, and its factors stay cheap with one.
        """
        is_line = len(self.space) == 1 and not self.layout.materials
        is_periodic = is_line and self.space[0] in self.layout.periodic
        return 12 if is_periodic and self.needs_high_order else 6

    def needs_even_cells(self, name: str) -> bool:
        """Along a periodic axis they keep waves and constraints exactly as they should be."""
        is_plain = all(self.order(TIME, field) == 1 for field in self.layout.fields)
        return name in self.layout.periodic and not (is_plain and self.order(name) == 2)

    @functools.cached_property
    def stops(self) -> np.ndarray:
        """The ends of time, and the switches between them."""
        if not self.has_time:
            return np.array([0.0, 1.0])
        start, end = self.layout.bounds[TIME]
        breakpoints = self.statement.collocation.breakpoints
        return np.r_[start, breakpoints.between(self.layout.time_axis, start, end), end]

    def stretches(self) -> Iterator[tuple[float, float, tuple[float, float]]]:
        """From each stop to the next, with the times that rounding cannot carry across either."""
        margin = RESOLUTION * abs(self.stops).max() / 4
        for start, stop in itertools.pairwise(self.stops.tolist()):
            yield start, stop, (start + margin, stop - margin)


def suits_a_grid(statement: Statement) -> bool:
    """What can be seen without tracing the terms."""
    problem = statement.problem
    layout = statement.layout
    is_timed = (
        all(TIME in coordinates for coordinates in layout.fields.values())
        and TIME not in layout.periodic
    )
    is_steady = TIME not in layout.bounds
    dimension = len(layout.bounds.keys() - {TIME})
    if not (is_timed or is_steady) or problem.transforms or dimension > _MOST_DIMENSIONS:
        return False
    for where in () if is_steady else statement.symbol.sets.values():
        start, end = layout.bounds[TIME]
        is_lasting = where.bounds[TIME] == (start, end) and is_extruded(where) and not where.size
        if not (is_lasting or where.bounds[TIME] == (start, start)):
            return False
    has_solid = any(
        len(coordinates) == len(layout.bounds) for coordinates in layout.fields.values()
    )
    return has_solid and all(map(_is_box, problem.pieces.values() or [problem.domain]))


def _derivatives(terms: Iterable[PointwiseTerm]) -> Iterator[tuple[str, list[str]]]:
    """For each input, its field and the coordinates along which that is differentiated."""
    for term in terms:
        yield from zip((read.field for read in term.reads), term.along, strict=True)


def _is_box(solid: Domain) -> bool:
    box = np.transpose(list(solid.bounds.values()))
    if solid.dimension < box.shape[1] or not solid.contains(box).all():
        return False
    walls = (points for points, _ in wall_samples(solid, solid.coordinates))
    return all(
        (abs(points[:, None] - box) < 1e-9 * np.ptp(box, 0)).any((1, 2)).all() for points in walls
    )
