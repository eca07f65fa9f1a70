"""Shapes that are sampled by rejection: differences, overlaps, sections, boundaries, conditions."""

import abc
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence

import jax
import numpy as np

from acr_optax.pinn._core import precision
from acr_optax.pinn._geometry.box import box_like
from acr_optax.pinn._geometry.columns import (
    DOUBLE,
    TIME,
    Array,
    Bounds,
    Columns,
    Draw,
    all_of,
    and_then,
    any_of,
    namespace,
    normal_without,
    tolerance_of,
)
from acr_optax.pinn._geometry.cut_surfaces import CutSurface, Planes, changes_along, planes
from acr_optax.pinn._geometry.lattice import fixed_lattice
from acr_optax.pinn._geometry.points import PointSet
from acr_optax.pinn._geometry.shape import Shape, digest_of, distinct, usable, widest_scales

# A condition is tested on so many lines along an axis, at so many stops each, for its thresholds.
_LINES = 128
_STOPS = 257


class Filtered(Shape):
    """The points of an envelope that pass a test against other shapes."""

    def __init__(
        self,
        envelope: Shape,
        others: Sequence[Shape],
        bounds: Bounds | None = None,
        cut_axes: tuple[str, ...] = (),
        periodic: tuple[str, ...] | None = None,
        parameters: tuple[str, ...] = (),
    ) -> None:
        self.envelope = envelope
        super().__init__(
            dimension=envelope.dimension,
            periodic=envelope.periodic if periodic is None else periodic,
            parameters=distinct([envelope.parameters, parameters]),
            has_normals=envelope.has_normals,
            bounds=bounds or envelope.bounds,
            rank=envelope.rank,
            measure=envelope.measure,
            scales=widest_scales([envelope, *others]),
            cut_axes=distinct([envelope.cut_axes, cut_axes]),
            operands=tuple(dict.fromkeys([envelope, *others])),
        )

    @abc.abstractmethod
    def _passes(self, points: Columns, tolerance: float) -> Array:
        """Tests points that are known to be in the envelope."""

    def filter(self, draw: Draw) -> Draw:
        return draw.where(self._passes(draw.points, tolerance_of(draw.points)))

    def place(self, unit: Sequence[Array]) -> Draw:
        return self.filter(self.envelope.place(unit))

    def holds(self, points: Columns, tolerance: float) -> Array:
        found = self.envelope.holds(points, tolerance)
        return and_then(found, lambda rest: self._passes(rest, tolerance), points)

    def surfaces(self) -> list[CutSurface | None]:
        return self.sides() + super().surfaces()

    def extruded(self) -> bool:
        start, stop = self.envelope.bounds.get(TIME, (0, 0))
        spans = [shape.bounds.get(TIME, (start, stop)) for shape in (self, *self.operands)]
        is_spanned = all(low <= start and stop <= high for low, high in spans)
        return start == stop or (is_spanned and all(part.extruded() for part in self.operands))

    def simplified(self) -> Shape | None:
        """`None` if nothing passes. A finite envelope is filtered once and for all."""
        if isinstance(self.envelope, PointSet):
            return self.envelope.kept(self.filter(self.envelope.rows))
        return self if self.acceptance and self.acceptance.share else None


class Difference(Filtered):
    """A domain with holes. A hole runs through every coordinate that it does not have."""

    def __init__(self, whole: Shape, holes: Sequence[Shape]) -> None:
        self.holes = tuple(holes)
        self.hole_axes = distinct(hole.coordinates for hole in holes)
        super().__init__(whole, holes, cut_axes=self.hole_axes)

    def __repr__(self) -> str:
        return f"({' - '.join(map(repr, (self.envelope, *self.holes)))})"

    def matched(self, names: Iterable[str]) -> Shape:
        whole = self.envelope.matched(names)
        return self if whole is self.envelope else functools.reduce(difference, self.holes, whole)

    def _passes(self, points: Columns, tolerance: float) -> Array:
        return ~any_of(hole.holds(points, tolerance) for hole in self.holes)


class Intersection(Filtered):
    """What two shapes share. The envelope covers that, and has the first one's normals."""

    def __init__(self, envelope: Shape, first: Shape, second: Shape) -> None:
        self.parts = first, second
        bounds = _narrowed(first.bounds, second.bounds)
        super().__init__(
            envelope,
            self.parts,
            bounds=_narrowed(bounds, envelope.bounds),
            cut_axes=distinct(part.cut_axes for part in self.parts),
            periodic=distinct(part.periodic_within(bounds) for part in self.parts),
            parameters=distinct(part.parameters for part in self.parts),
        )

    def __repr__(self) -> str:
        return f"({self.parts[0]!r} & {self.parts[1]!r})"

    def _passes(self, points: Columns, tolerance: float) -> Array:
        # A curve or a surface may run along the boundary of a hole, and then counts as inside.
        is_solid = self.dimension == len(self.bounds)
        parts = [part for part in self.parts if part is not self.envelope] or [self.envelope]
        return all_of((p.holds if is_solid else p.closure_holds)(points, tolerance) for p in parts)


class Section(Filtered):
    """The part of a region that lies within a window."""

    def __init__(self, envelope: Shape, region: Shape, window: Bounds) -> None:
        self.region = region
        self._window = box_like(window, region, wraps=False)
        super().__init__(envelope, [region], bounds=_narrowed(envelope.bounds, window))

    def __repr__(self) -> str:
        return f"({self.region!r} within {self._window!r})"

    def _passes(self, points: Columns, tolerance: float) -> Array:
        passes = self.region.closure_holds(points, tolerance)
        return passes & self._window.holds(points, tolerance) if self._window.dimension else passes


class Boundary(Filtered):
    """Those points of some walls that have a solid on one side only."""

    def __init__(self, walls: Shape, solid: Shape) -> None:
        self.solid = solid
        bounds = _narrowed({name: walls.bounds[name] for name in solid.bounds}, solid.bounds)
        super().__init__(walls, [solid], bounds=bounds)

    def __repr__(self) -> str:
        # Run folders know a domain by this text, so its wording cannot change.
        return f"({self.envelope!r} on the rim of {self.solid!r})"

    def filter(self, draw: Draw) -> Draw:
        xp = namespace(*draw.points.values())
        tolerance = tolerance_of(draw.points)
        # The normal lies within one member of a family, and within the plane of a section.
        normals = normal_without(draw.normals, [*self.solid.parameters, *self.solid.fixed])
        moves = {n: step * normals[n] for n, step in self.steps(normals, tolerance).items()}
        sides = {
            name: xp.stack([column - moves.get(name, 0), column + moves.get(name, 0)])
            for name, column in draw.points.items()
        }
        behind, ahead = self.solid.holds(sides, tolerance)
        # The wall of a hole faces into the solid, so its normal is reversed.
        outward = xp.where(ahead, -1.0, 1.0)
        normals = {name: outward * component for name, component in normals.items()}
        return draw._replace(normals=normals).where(behind != ahead)

    def _passes(self, points: Columns, tolerance: float) -> Array:
        around = self.solid.holds_around(points, self.solid.across, tolerance)
        return around.any(axis=0) & ~around.all(axis=0)


class Where(Filtered):
    """The points of a shape that meet a condition of the user's."""

    def __init__(self, envelope: Shape, condition: Callable[..., Array]) -> None:
        self._condition = condition
        self._arguments = _arguments(condition, envelope.coordinates)
        super().__init__(envelope, [], cut_axes=self._arguments)

    def __repr__(self) -> str:
        """A function has no stable name, so the points that it picks stand for it."""
        picked = np.packbits(self._passes(self.envelope.on_lattice().points, 0))
        return f"({self.envelope!r} where {', '.join(self._arguments)}; {digest_of(picked)})"

    def extruded(self) -> bool:
        return super().extruded() and (TIME in self.fixed or TIME not in self._arguments)

    def surfaces(self) -> list[CutSurface | None]:
        return [*self.envelope.surfaces(), None, *map(self._thresholds, self._arguments)]

    def _passes(self, points: Columns, tolerance: float) -> Array:
        columns = {name: points[name] for name in self._arguments}
        if namespace(*columns.values()) is not np:
            return self._condition(**columns)
        with jax.ensure_compile_time_eval(), precision.on_host():  # it may call `jax.numpy`
            return np.asarray(self._condition(**columns))

    def _thresholds(self, name: str) -> Planes:
        """Finds the 2 of `x > 2`: a place where the answer changes on several lines along `x`."""
        unit = zip(self.bounds.items(), fixed_lattice(_LINES, len(self.bounds)), strict=True)
        starts = {axis: low + (high - low) * share for (axis, (low, high)), share in unit}

        def passes(lines: np.ndarray, values: np.ndarray) -> np.ndarray:
            return self._passes({n: c[lines] for n, c in starts.items()} | {name: values}, DOUBLE)

        stops = np.tile(np.linspace(*self.bounds[name], _STOPS), (_LINES, 1))
        *_, found = changes_along(passes, stops)
        values, counts = np.unique(found, return_counts=True)
        return planes(name, values[counts > 1])


def difference(whole: Shape, hole: Shape) -> Shape:
    if extra := [name for name in hole.coordinates if name not in whole.coordinates]:
        raise ValueError(
            f"Cannot cut {hole!r} out of {whole!r}, which has no {extra[0]!r}. "
            "A hole may have fewer coordinates than the domain, but no others."
        )
    start, holes = (whole.envelope, whole.holes) if isinstance(whole, Difference) else (whole, ())
    split = whole.split_by(hole)
    return usable(
        split[1] if split else Difference(start, [*holes, hole]).simplified(),
        f"{whole!r} - {hole!r} is empty",
        "Check the order of the operands, and the size of the hole.",
    )


def _narrowed(bounds: Bounds, window: Bounds) -> Bounds:
    def narrow(name: str, low: float, high: float) -> tuple[float, float]:
        start, stop = window.get(name, (low, high))
        return min(max(low, start), high), max(min(high, stop), low)

    return {name: narrow(name, *ends) for name, ends in bounds.items()}


def _arguments(condition: Callable[..., Array], coordinates: tuple[str, ...]) -> tuple[str, ...]:
    """The coordinates that a condition takes. Raises unless it works under `jit`."""
    example = f"as in where(lambda {coordinates[-1]}: {coordinates[-1]} > 0)"
    if not callable(condition):
        raise ValueError(f"where() needs a function of coordinates, {example}; got {condition!r}.")
    parameters = inspect.signature(condition).parameters
    for name, parameter in parameters.items():
        if name not in coordinates and parameter.default is parameter.empty:
            raise ValueError(
                f"The condition of where() takes {name!r}, but the coordinates are {coordinates}."
            )
    names = tuple(name for name in parameters if name in coordinates)
    column = jax.ShapeDtypeStruct((5,), precision.ambient())
    try:
        answer = jax.eval_shape(lambda columns: condition(**columns), dict.fromkeys(names, column))
    except (TypeError, ValueError) as error:
        raise ValueError(
            "The condition of where() fails on arrays of JAX. Use jax.numpy, and join tests with "
            "& and |, as in (0 < x) & (x < 1)."
        ) from error
    if (getattr(answer, "shape", None), getattr(answer, "dtype", None)) != (column.shape, bool):
        raise ValueError(
            f"The condition of where() gets a column for each coordinate, and must give True or "
            f"False for each point, {example}. For 5 points it gave {answer}."
        )
    return names
