"""Gauss rules on cut shapes, one coordinate at a time, as in Saye (2015).

Each line is split wherever the integral over the later coordinates is not smooth. So all weights
are positive, all points are inside, and the error falls exponentially with the order.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from acr_optax.pinn._geometry.columns import OFF_CENTRE, Bounds, Columns, Draw, ranges
from acr_optax.pinn._geometry.cut_surfaces import (
    CutSurface,
    Planes,
    changes_along,
    projected,
    sliced,
)

MAX_POINTS = 2**24  # about 1 GB of points, weights and normals
ORDER_STEP = 6  # a rise of the order by this much adds points to even the smallest part
_PROBES = 2**14  # over all lines, to find where a shape of unknown surfaces ends
_LEAST_PROBES = 16  # on each line
_INSET = 1e-9  # of a stretch; at its very ends a test could go either way
_ROUNDING = 1e-14  # of a coordinate's size; a shorter stretch is one crossing, found twice


class Nodes(NamedTuple):
    """Weighted points, of which some coordinates may be still to come.

    Attributes:
        spans: The two ends, for each row, of every free coordinate that is still to come.
        branches: For a coordinate that follows from the others, what its `lift` needs.
    """

    weights: np.ndarray
    points: Columns
    normals: Columns = {}  # noqa: RUF012
    spans: Mapping[str, tuple[np.ndarray, np.ndarray]] = {}
    branches: Mapping[str, Any] = {}

    def take(self, rows: np.ndarray) -> "Nodes":
        return jax.tree.map(lambda column: column[rows], self)

    def placed(self, name: str, values: np.ndarray, factors: np.ndarray | float = 1.0) -> "Nodes":
        return self._replace(weights=self.weights * factors, points={**self.points, name: values})


class SweepStep(NamedTuple):
    """How a coordinate is found: by a Gauss rule, or by a `lift` onto a `surface`."""

    name: str
    lift: Callable[[Nodes], Nodes] | None = None
    surface: CutSurface | None = None


class Chart(NamedTuple):
    """A part of a shape that one sweep covers.

    Attributes:
        test: Keeps the points that belong to the shape, and turns their normals outward.
        surfaces: Where the answer of `test` may change.
        has_known_surfaces: Whether it changes nowhere else.
        facets: A surface that is still to be cut to a box, and then to give the `start`.
    """

    start: Nodes
    steps: Sequence[SweepStep] = ()
    surfaces: Sequence[CutSurface] = ()
    test: Callable[[Draw], Draw] = lambda draw: draw
    has_known_surfaces: bool = True
    facets: CutSurface | None = None

    @property
    def names(self) -> set[str]:
        return {*self.start.points, *(step.name for step in self.steps)}

    def cut_by(
        self, surfaces: Sequence[CutSurface | None], test: Callable[[Draw], Draw] = lambda d: d
    ) -> "Chart":
        """Adds a test, whose answer changes only on these surfaces."""
        known = [*self.surfaces, *(s for s in surfaces if s and self.names.issuperset(s.names))]
        curved = {surface for surface in known if not isinstance(surface, Planes)}
        # Where another curved surface crosses a sphere is not computed.
        is_crossed = len(self.steps) > 2 and self.steps[-1].lift and len(curved) > 1
        return self._replace(
            surfaces=known,
            test=lambda draw: test(self.test(draw)),
            has_known_surfaces=self.has_known_surfaces and all(surfaces) and not is_crossed,
        )


class _Stretches(NamedTuple):
    """Parts of lines, each with the nearest tangent surfaces beyond its ends, or NaN."""

    rows: np.ndarray
    low: np.ndarray
    high: np.ndarray
    before: np.ndarray
    after: np.ndarray

    def take(self, index: np.ndarray) -> "_Stretches":
        return _Stretches(*(column[index] for column in self))


def sweep(chart: Chart, order: int, bounds: Bounds) -> Nodes:
    """The chart's rule. `order` points span the `bounds`; a shorter stretch gets fewer."""
    nodes = chart.start
    steps = _straightest_last(chart)
    free = [step for step in steps if not step.lift]
    surfaces_by_step = _surfaces_by_step(chart, steps)
    for position, (step, surfaces) in enumerate(zip(steps, surfaces_by_step, strict=True)):
        if step.lift:
            nodes = step.lift(nodes)
            continue
        stretches = _split(nodes, step.name, surfaces)
        if step is free[-1]:
            stretches = _kept(stretches, nodes, chart, steps[position:])
        nodes = _filled(stretches, nodes, step.name, order, float(np.ptp(bounds[step.name])))
    draw = chart.test(Draw(nodes.points, nodes.normals, nodes.weights > 0))
    normals = {name: np.broadcast_to(n, nodes.weights.shape) for name, n in draw.normals.items()}
    kept = nodes.weights > 0 if free and chart.has_known_surfaces else np.asarray(draw.kept)
    return Nodes(nodes.weights, nodes.points, normals).take(kept)


def check_size(count: float, order: int) -> None:
    if count > MAX_POINTS:
        raise MemoryError(
            f"a rule of order {order} needs {count:,.0f} points, and the limit is {MAX_POINTS:,}"
        )


def _straightest_last(chart: Chart) -> list[SweepStep]:
    """The steps, reordered so that the innermost lines meet the fewest curved surfaces.

    Then no line crosses two cylinders, whose intersection `projected` does not find.
    """
    curved = [surface for surface in chart.surfaces if not isinstance(surface, Planes)]
    lifted = max((number + 1 for number, step in enumerate(chart.steps) if step.lift), default=0)
    free = sorted(chart.steps[lifted:], key=lambda step: -sum(step.name in s.names for s in curved))
    return [*chart.steps[:lifted], *free]


def _surfaces_by_step(chart: Chart, steps: Sequence[SweepStep]) -> list[list[CutSurface]]:
    surfaces = list(dict.fromkeys(chart.surfaces))
    by_step = []
    for name, column in chart.start.points.items():
        if np.ptp(column) == 0:
            surfaces = sliced(surfaces, name, column[0])
    for name, *_ in reversed(steps):
        by_step.append([surface for surface in surfaces if name in surface.names])
        surfaces = projected(surfaces, name)
    return by_step[::-1]


def _split(nodes: Nodes, name: str, surfaces: Sequence[CutSurface]) -> _Stretches:
    low, high = nodes.spans[name]
    every = np.arange(len(low))
    crossings = [(every, low), (every, high)]
    crossings += [surface.crossings(name, nodes.points, low, high) for surface in surfaces]
    are_tangent = [False, False, *(surface.tangent for surface in surfaces)]
    tangent = np.repeat(are_tangent, [len(rows) for rows, _ in crossings])
    rows, values = map(np.concatenate, zip(*crossings, strict=True))
    by_place = np.lexsort((values, rows))
    rows, values, tangent = (column[by_place] for column in (rows, values, tangent))

    def nearest(index: np.ndarray) -> np.ndarray:
        return np.where(tangent[index] & (rows[index] == rows), values[index], np.nan)

    position = np.arange(len(rows))
    before = nearest(np.maximum.accumulate(np.where(tangent, position, 0)))
    after = nearest(np.minimum.accumulate(np.where(tangent, position, len(rows) - 1)[::-1])[::-1])
    found = _Stretches(rows[:-1], values[:-1], values[1:], before[:-1], after[1:])
    rounding = _ROUNDING * np.maximum(abs(low), abs(high))[found.rows]
    within = (found.low >= low[found.rows]) & (found.high <= high[found.rows])
    return found.take((found.rows == rows[1:]) & within & (found.high - found.low > rounding))


def _kept(
    stretches: _Stretches, nodes: Nodes, chart: Chart, steps: Sequence[SweepStep]
) -> _Stretches:
    """The parts of the innermost lines that pass the test. Bisection finds unknown surfaces."""

    def passes(index: np.ndarray, values: np.ndarray) -> np.ndarray:
        probes = nodes.take(stretches.rows[index]).placed(steps[0].name, values)
        for step in steps[1:]:
            probes = step.lift(probes) if step.lift else probes
        return np.asarray(chart.test(Draw(probes.points, probes.normals, probes.weights > 0)).kept)

    _, low, high, *_ = stretches
    every = np.arange(len(low))
    if chart.has_known_surfaces or not len(every):
        return stretches.take(passes(every, low + OFF_CENTRE * (high - low)))
    fractions = np.linspace(_INSET, 1 - _INSET, max(_PROBES // len(every), _LEAST_PROBES))
    kept, index, changes = changes_along(passes, low[:, None] + np.outer(high - low, fractions))
    after_changes = kept[:, 1:][kept[:, 1:] != kept[:, :-1]]
    begins = np.concatenate([kept[:, 0], after_changes, np.zeros(len(every), bool)])
    index = np.concatenate([every, index, every])
    by_line = np.argsort(index, kind="stable")
    ends = np.concatenate([low, changes, high])[by_line]
    first = np.flatnonzero(begins[by_line])
    return stretches.take(index[by_line][first])._replace(low=ends[first], high=ends[first + 1])


def _filled(stretches: _Stretches, nodes: Nodes, name: str, order: int, length: float) -> Nodes:
    # Between tangent surfaces, the substitution x = sin(angle) removes both square roots.
    is_arc = np.isfinite(stretches.before + stretches.after)
    share = np.where(is_arc, 1, (stretches.high - stretches.low) / length)
    # A Gauss rule's error falls with a high power of the length, so the count falls slowly.
    counts = np.ceil(order * np.clip(share**0.25, 1 / ORDER_STEP, 1)).astype(int)
    check_size(counts.sum(), order)
    index, node = ranges(np.zeros_like(counts), counts)
    table = np.zeros((2, order + 1, order))
    for count in np.unique(counts).tolist():
        table[:, count, :count] = gauss(count)
    fractions, weights = table[:, counts[index], node]
    rows, low, high, before, after = stretches.take(index)

    middle = (before + after) / 2
    radius = (after - before) / 2
    # This form of the arcsine is exact at both ends.
    start, stop = (np.arctan2(x - middle, np.sqrt((x - before) * (after - x))) for x in (low, high))
    angle = start + (stop - start) * fractions
    on_arc = middle + radius * np.sin(angle)
    values = np.where(is_arc[index], on_arc, low + (high - low) * fractions)
    lengths = np.where(is_arc[index], radius * np.cos(angle) * (stop - start), high - low)
    spans = {other: ends for other, ends in nodes.spans.items() if other != name}
    return nodes._replace(spans=spans).take(rows).placed(name, values, weights * lengths)


@functools.cache
def gauss(count: int, power: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on [0, 1], for the density `(power + 1) x**power`."""
    nodes, weights = scipy.special.roots_jacobi(count, 0, power)
    return (nodes + 1) / 2, weights / weights.sum()
