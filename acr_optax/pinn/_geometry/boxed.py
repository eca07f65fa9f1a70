"""Gauss rules on the part of a domain that lies in a box, however small the box is."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from acr_optax.pinn._geometry.columns import Draw
from acr_optax.pinn._geometry.cut_surfaces import CutSurface, Planes, Segments, Triangles, planes
from acr_optax.pinn._geometry.domain import Domain
from acr_optax.pinn._geometry.host import holds_exactly
from acr_optax.pinn._geometry.quadrature import BY_WALLS, QuadratureRule, charts_of, on_triangles
from acr_optax.pinn._geometry.quadrature_sweep import Chart, sweep

ROUNDING = 1e-13  # of a coordinate's size; a wall this near to a box counts as on it


class Boxed:
    """A domain or a boundary, to be cut to many boxes. A box has the axes (end, coordinate).

    Its rules are split at the `cuts` too.

    Attributes:
        is_swept: Whether it has rules in any box. A curve in space has none.
    """

    def __init__(
        self, where: Domain, coordinates: Sequence[str], cuts: Sequence[CutSurface] = ()
    ) -> None:
        self._shape = where._shape
        self._names = tuple(coordinates)
        self.holds = functools.partial(holds_exactly, where, coordinates=coordinates)
        self.bounds = np.array([where.bounds[name] for name in coordinates]).T
        self._slack = ROUNDING * abs(self.bounds).max(0)
        self._charts = [
            chart._replace(surfaces=list(dict.fromkeys([*chart.surfaces, *cuts])))
            for chart in charts_of(self._shape, BY_WALLS, ())
        ]
        self.is_swept = all(c.facets or len(c.steps) >= where.dimension for c in self._charts)
        self._edges = [s for s in self._shape.surfaces() if isinstance(s, Segments)]

    def may_meet(self, boxes: np.ndarray) -> np.ndarray:
        low, high = self._widened(self.bounds)
        return ((boxes[..., 0, :] <= high) & (low <= boxes[..., 1, :])).all(-1)

    def middle(self, box: np.ndarray) -> np.ndarray:
        """Along each axis, a flat wall near the middle of a box, or else the middle."""
        ends = dict(zip(self._names, box.T, strict=True))
        surfaces = {surface for chart in self._charts for surface in chart.surfaces}
        near = [part for surface in surfaces if (part := surface.within(ends))]
        found = box.mean(0)
        for axis, (name, (low, high)) in enumerate(ends.items()):
            levels = (surface.levels(name) for surface in near if name in surface.names)
            walls = np.sort(np.concatenate([[], *levels]))
            if (gaps := abs(walls - found[axis])).min(initial=np.inf) < (high - low) / 4:
                found[axis] = walls[gaps.argmin()]
        return found

    def rule(self, box: np.ndarray, order: int, frame: np.ndarray) -> QuadratureRule | None:
        """The rule in a closed box, as dense as `order` points across the `frame`."""
        bounds = dict(zip(self._names, map(tuple, frame.T), strict=True))
        parts = [sweep(chart, order, bounds) for chart in self._clipped(box, order)]
        parts = [part for part in parts if len(part.weights)]
        return QuadratureRule.of(parts, self._names, self._shape.has_normals) if parts else None

    def _widened(self, box: np.ndarray) -> np.ndarray:
        return box + np.outer([-1, 1], self._slack)

    def _clipped(self, box: np.ndarray, order: int) -> Iterator[Chart]:
        inner = dict(zip(self._names, box.T, strict=True))
        outer = dict(zip(self._names, self._widened(box).T, strict=True))
        near = functools.cache(lambda surface: surface.within(outer))

        def within(name: str, values: np.ndarray) -> np.ndarray:
            return (outer[name][0] <= values) & (values <= outer[name][1])

        def test(draw: Draw) -> Draw:
            return draw.where(np.all([within(n, c) for n, c in draw.points.items()], axis=0))

        for chart in self._charts:
            if chart.facets:
                if isinstance(facets := near(chart.facets), Triangles):
                    yield chart._replace(start=on_triangles(facets, order), surfaces=())
                continue
            if not all(near(step.surface) for step in chart.steps if step.surface):
                continue
            spans = {
                name: (np.maximum(low, inner[name][0]), np.minimum(high, inner[name][1]))
                for name, (low, high) in chart.start.spans.items()
            }
            tests = [low < high for low, high in spans.values()]
            tests += [within(name, values) for name, values in chart.start.points.items()]
            if not (kept := np.all(tests, axis=0)).any():
                continue
            is_lifted = any(step.lift for step in chart.steps)
            candidates = [*chart.surfaces, *(self._edges if is_lifted else ())]
            surfaces = list(filter(None, map(near, candidates)))
            if is_lifted or not all(isinstance(surface, Planes) for surface in surfaces):
                surfaces += [planes(name, ends) for name, ends in inner.items()]
            start = chart.start._replace(spans=spans).take(kept)
            yield chart._replace(start=start, surfaces=()).cut_by(surfaces, test)
