"""Domains that are sampled by filtering a larger one: differences, sections and their rims."""

import abc
from collections.abc import Iterable, Sequence

from acr_optax.pinn._geometry.base import Domain, distinct, widest_scales
from acr_optax.pinn._geometry.box import cell
from acr_optax.pinn._geometry.columns import (
    TIME,
    Array,
    Bounds,
    Columns,
    Draw,
    any_of,
    namespace,
    neighbours,
    tolerance_of,
)
from acr_optax.pinn._geometry.points import Table
from acr_optax.pinn._geometry.product import product
from acr_optax.pinn._geometry.union import join


class Filtered(Domain):
    """The points of an envelope that pass a test against other domains."""

    def __init__(
        self,
        envelope: Domain,
        others: Sequence[Domain],
        bounds: Bounds | None = None,
        cut_axes: tuple[str, ...] = (),
    ) -> None:
        self._envelope, self._others = envelope, others
        super().__init__(
            dimension=envelope.dimension,
            periodic=envelope.periodic,
            has_normals=envelope.has_normals,
            _bounds=bounds or envelope._bounds,
            _rank=envelope._rank,
            _measure=envelope._measure,
            _scales=widest_scales([envelope, *others]),
            _cut_axes=distinct([envelope._cut_axes, cut_axes]),
        )

    @abc.abstractmethod
    def _passes(self, points: Columns, tolerance: float) -> Array:
        """Tests points that are known to be in the envelope."""

    def _filter(self, draw: Draw) -> Draw:
        return draw.where(self._passes(draw.points, tolerance_of(draw.points)))

    def _place(self, unit: Sequence[Array]) -> Draw:
        return self._filter(self._envelope._place(unit))

    def _holds(self, points: Columns, tolerance: float) -> Array:
        return self._envelope._holds(points, tolerance) & self._passes(points, tolerance)

    def _extruded(self) -> bool:
        start, stop = self._envelope._bounds.get(TIME, (0, 0))
        spans = [shape._bounds.get(TIME, (start, stop)) for shape in (self, *self._others)]
        return start == stop or (
            all(low <= start and stop <= high for low, high in spans)
            and all(shape._extruded() for shape in (self._envelope, *self._others))
        )

    def _settled(self) -> Domain | None:
        """`None` if nothing passes. A finite envelope is filtered once and for all."""
        if isinstance(self._envelope, Table):
            return self._envelope._kept(self._filter(self._envelope._rows))
        return self if self._survey and self._survey.share else None


class Difference(Filtered):
    """A domain with holes. A hole runs through every coordinate that it does not have."""

    def __init__(self, whole: Domain, holes: Sequence[Domain]) -> None:
        self._holes = tuple(holes)
        self._hole_axes = distinct(hole.coordinates for hole in holes)
        super().__init__(whole, holes, cut_axes=self._hole_axes)

    def __repr__(self) -> str:
        return f"({' - '.join(map(repr, (self._envelope, *self._holes)))})"

    def matched(self, names: Iterable[str]) -> Domain:
        whole = self._envelope.matched(names)
        for hole in self._holes if whole is not self._envelope else ():
            whole -= hole
        return self if whole is self._envelope else whole

    def _passes(self, points: Columns, tolerance: float) -> Array:
        return ~any_of(hole._holds(points, tolerance) for hole in self._holes)

    def _rim(self) -> Domain | None:
        return rim(self, [self._envelope._rim(), *map(self._wall, self._holes)])

    def _wall(self, hole: Domain) -> Domain | None:
        along = {name: ends for name, ends in self._bounds.items() if name not in hole.coordinates}
        wall = hole._rim()
        if wall is None or not along:
            return wall
        return product(cell(along, {name: self._scales[name] for name in along}), wall)

    def _clip(self, window: Bounds) -> Domain | None:
        whole = self._envelope._clip(window)
        if whole is None:
            return None
        if any(name in self._hole_axes for name, (low, high) in window.items() if low == high):
            # The section may run along the rim of a hole, which belongs to the domain.
            return Section(whole, self, window)._settled()
        return Difference(whole, self._holes)._settled()


class Section(Filtered):
    """The part of a region that lies within a window."""

    def __init__(self, envelope: Domain, region: Domain, window: Bounds) -> None:
        self._region, self._window = region, window
        self._frame = cell(window, {name: region._scales[name] for name in window})
        super().__init__(envelope, [region], bounds=_narrowed(envelope._bounds, window))

    def __repr__(self) -> str:
        return f"({self._region!r} within {self._frame!r})"

    def _passes(self, points: Columns, tolerance: float) -> Array:
        passes = self._region._closure_holds(points, tolerance)
        ranged = any(low < high for low, high in self._window.values())
        return passes & self._frame._holds(points, tolerance) if ranged else passes

    def _rim(self) -> Domain | None:
        return rim(self, [self._region._rim()])

    def _clip(self, window: Bounds) -> Domain | None:
        envelope = self._envelope._clip(window)
        return envelope and Section(envelope, self, window)._settled()


class Rim(Filtered):
    """Those points of some walls that have a solid on one side only."""

    def __init__(self, walls: Domain, solid: Domain) -> None:
        self._solid = solid
        bounds = _narrowed({name: walls._bounds[name] for name in solid._bounds}, solid._bounds)
        super().__init__(walls, [solid], bounds=bounds)

    def __repr__(self) -> str:
        return f"({self._envelope!r} on the rim of {self._solid!r})"

    def _filter(self, draw: Draw) -> Draw:
        tolerance = tolerance_of(draw.points)
        steps = self._steps(draw.normals, tolerance)

        def solid_at(side: int) -> Array:
            moved = {n: draw.points[n] + side * steps[n] * draw.normals[n] for n in steps}
            return self._solid._holds({**draw.points, **moved}, tolerance)

        behind, ahead = solid_at(-1), solid_at(1)
        # The wall of a hole faces into the solid, so its normal turns round.
        outward = namespace(ahead).where(ahead, -1.0, 1.0)
        normals = {name: outward * component for name, component in draw.normals.items()}
        return draw._replace(normals=normals).where(behind != ahead)

    def _passes(self, points: Columns, tolerance: float) -> Array:
        across = [
            name
            for name, (low, high) in self._solid._bounds.items()
            if low < high and name != TIME and name not in self._solid.periodic
        ]
        around = self._solid._holds(neighbours(points, self._steps(across, tolerance)), tolerance)
        return around.any(axis=0) & ~around.all(axis=0)

    def _clip(self, window: Bounds) -> Domain | None:
        walls = self._envelope._clip(window)
        if walls is None:
            return None
        part = Rim(walls, self._solid) if walls.has_normals else Section(walls, self, window)
        return part._settled()


def difference(whole: Domain, hole: Domain) -> Domain | None:
    if extra := [name for name in hole.coordinates if name not in whole.coordinates]:
        raise ValueError(
            f"Cannot cut {hole!r} out of {whole!r}, which has no {extra[0]!r}. "
            "A hole may have fewer coordinates than the domain, but no others."
        )
    if isinstance(whole, Difference):
        return Difference(whole._envelope, [*whole._holes, hole])._settled()
    return Difference(whole, [hole])._settled()


def section(region: Domain, window: Bounds) -> Domain | None:
    """Clips any region, by filtering its bounding box, or itself if no coordinate gets fixed."""
    box = cell(region._bounds, region._scales, region.periodic)._clip(window)
    if box is None:
        return None
    if box._bounds == region._bounds:
        return region
    fixing = any(low == high for low, high in window.values())
    return Section(box if fixing else region, region, window)._settled()


def rim(solid: Domain, walls: Iterable[Domain | None]) -> Domain | None:
    """The true rim of a solid, out of the rims of the shapes that it was made from."""
    fixed = {name: (low, high) for name, (low, high) in solid._bounds.items() if low == high}
    if fixed:
        walls = [wall and wall._clip(fixed) for wall in walls]
    envelope = join(w for w in walls if w and w.has_normals and w.dimension == solid.dimension - 1)
    if isinstance(envelope, Table):
        points = {name: envelope._rows.points[name] for name in solid.coordinates}
        envelope = Table(points, envelope._rows.normals, envelope._scales)
    return envelope and Rim(envelope, solid)._settled()


def _narrowed(bounds: Bounds, window: Bounds) -> Bounds:
    def narrow(name: str, low: float, high: float) -> tuple[float, float]:
        start, stop = window.get(name, (low, high))
        return min(max(low, start), high), max(min(high, stop), low)

    return {name: narrow(name, *ends) for name, ends in bounds.items()}
