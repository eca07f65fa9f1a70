"""What every domain offers, and the four things that a shape must supply for it."""

import abc
import dataclasses
import functools
import math
import numbers
import types
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._geometry.columns import (
    SINGLE,
    STEP,
    TIME,
    Array,
    Bounds,
    Columns,
    Draw,
    finite_number,
    namespace,
    neighbours,
)
from acr_optax.pinn._geometry.lattice import fixed_lattice, shifted_lattice

SURVEY_POINTS = 2**16
MIN_SHARE = 1e-3  # of the candidates that a cut keeps; sampling costs its inverse


class Sample(NamedTuple):
    """Points by `Domain.coordinates`, and outward unit normals by those other than `t`."""

    points: jax.Array
    normals: jax.Array | None


class Survey(NamedTuple):
    """What a trial on the host found: the share of candidates kept, and the first of them."""

    share: float
    witness: Draw


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Domain(abc.ABC):
    """A set of points with named coordinates.

    `a | b` joins two domains, `a - b` cuts one out of another, and `a * b` is their product.

    Attributes:
        dimension: The number of free dimensions; 0 for isolated points.
        periodic: The coordinates whose two ends are the same place.
        has_normals: Whether samples come with outward normals.
        size: The number of points of a finite set, else `None`.
    """

    dimension: int
    periodic: tuple[str, ...] = ()
    has_normals: bool = False
    size: int | None = None
    _bounds: Bounds
    _rank: int  # how many uniform numbers `_place` spends on a point
    _measure: float  # of the candidates that `_place` makes, kept or not
    _scales: Columns  # the magnitude of each coordinate, which sets its rounding error
    _cut_axes: tuple[str, ...] = ()  # along these, `_holds` may lack the rim of a hole

    @abc.abstractmethod
    def _place(self, unit: Sequence[Array]) -> Draw:
        """Maps columns that are uniform on [0, 1] to candidates that are uniform by measure."""

    @abc.abstractmethod
    def _holds(self, points: Columns, tolerance: float) -> Array:
        """Tests points, given as columns of any one shape."""

    def _extruded(self) -> bool:
        """Whether it is known to be the same set in space at each of its times."""
        start, stop = self._bounds.get(TIME, (0, 0))
        return start == stop

    def _rim(self) -> "Domain | None":
        """The boundary in space, with normals, if there is one."""
        return None

    def _clip(self, window: Bounds) -> "Domain | None":
        """The part within a window, if any. A range of length zero fixes its coordinate."""
        from acr_optax.pinn._geometry.cuts import section

        return section(self, window)

    @property
    def coordinates(self) -> tuple[str, ...]:
        """The names of the coordinates, in the order of the columns of a sample."""
        return tuple(self._bounds)

    @property
    def bounds(self) -> Bounds:
        """A box around the domain. The two ends of a fixed coordinate are equal."""
        return types.MappingProxyType(self._bounds)

    @functools.cached_property
    def boundary(self) -> "Domain":
        """The rim in space, with outward normals: no face of `t`, nor of a periodic axis."""
        return _usable(
            self._rim(),
            f"{self!r} has no boundary in space",
            "Faces of t and of periodic axes do not count; choose those with .at().",
        )

    def at(self, /, **values: float) -> "Domain":
        """Fixes some coordinates and leaves the others free. A face keeps its outward normal."""
        window = {}
        for name, value in values.items():
            if name not in self._bounds:
                raise ValueError(f"at() got {name!r}, but the coordinates are {self.coordinates}.")
            window[name] = (finite_number(value, f"at({name}=...)"),) * 2
        if not window:
            raise ValueError(f"at() needs a coordinate to fix: at({self.coordinates[0]}=...).")
        place = ", ".join(f"{name}={low!r}" for name, (low, _) in window.items())
        spans = " and ".join(f"{name} spans {self._bounds[name]}" for name in window)
        return _usable(
            self._clip(window),
            f"{place} is outside {self!r}, or only grazes it",
            f"Choose a place in the domain, where {spans}.",
        )

    def during(self, start: float, stop: float) -> "Domain | None":
        """The part with `start <= t <= stop`, or `None` if there is none.

        A range of times that only touches the window has no part in it. A domain without `t`
        lasts for ever.
        """
        start, stop = finite_number(start, "start"), finite_number(stop, "stop")
        if start > stop:
            raise ValueError(f"during() needs start <= stop, got {start!r} and {stop!r}.")
        return self._clip({TIME: (start, stop)}) if TIME in self._bounds else self

    def matched(self, names: Iterable[str]) -> "Domain":
        """Gives the columns of `Points` the spelling of `names`, and drops their other columns."""
        return self

    def contains(self, points: Array) -> Array:
        """Tests points of shape `(n, len(coordinates))`. The rim counts, to within rounding."""
        points = namespace(points).asarray(points, dtype=float)
        if points.ndim == 0 or points.shape[-1] != len(self._bounds):
            raise ValueError(
                f"contains() needs a column for each of {self.coordinates}, "
                f"got shape {points.shape}."
            )
        columns = {name: points[..., axis] for axis, name in enumerate(self._bounds)}
        # Even float64 input may have been through float32, or through a text file.
        return self._closure_holds(columns, SINGLE)

    def sample(self, key: jax.Array, count: int) -> Sample:
        """Draws `count` uniform, low-discrepancy points. Under `jit`, `count` is static."""
        if not isinstance(count, numbers.Integral) or count < 1:
            raise ValueError(f"count must be a positive integer, got {count!r}.")
        draw = self._draw(key, int(count))

        def stack(columns: Iterable[Array]) -> jax.Array:
            return jnp.stack([jnp.full(count, column, float) for column in columns], axis=1)

        points = stack(draw.points[name] for name in self._bounds)
        if not self.has_normals:
            return Sample(points, None)
        return Sample(points, stack(draw.normals.get(n, 0) for n in self._bounds if n != TIME))

    def __or__(self, other: "Domain") -> "Domain":
        from acr_optax.pinn._geometry.union import union

        return union(self, other) if isinstance(other, Domain) else NotImplemented

    def __mul__(self, other: "Domain") -> "Domain":
        from acr_optax.pinn._geometry.product import product

        return product(self, other) if isinstance(other, Domain) else NotImplemented

    def __sub__(self, other: "Domain") -> "Domain":
        from acr_optax.pinn._geometry.cuts import difference

        if not isinstance(other, Domain):
            return NotImplemented
        return _usable(
            difference(self, other),
            f"{self!r} - {other!r} is empty",
            "Check the order of the operands, and the size of the hole.",
        )

    def _closure_holds(self, points: Columns, tolerance: float) -> Array:
        """Like `_holds`, with the rims of holes. An edge that a hole took away stays out."""
        if not self._cut_axes:
            return self._holds(points, tolerance)
        around = neighbours(points, self._steps(self._cut_axes, tolerance))
        return self._holds(around, tolerance).any(axis=0)

    def _steps(self, names: Iterable[str], tolerance: float) -> dict[str, float]:
        return {name: STEP * tolerance * self._scales[name] for name in names}

    @functools.cached_property
    def _survey(self) -> Survey | None:
        """`None` for a domain that keeps every candidate."""
        points, normals, kept = self._place(fixed_lattice(SURVEY_POINTS, max(self._rank, 1)))
        if kept is None:
            return None
        witness = jax.tree.map(
            lambda column: np.broadcast_to(column, kept.shape)[kept.argmax()].item(),
            Draw(points, normals),
        )
        return Survey(float(kept.mean()), witness)

    def _draw(self, key: jax.Array, count: int) -> Draw:
        if self._survey is None:
            shift = jax.random.bits(key, (self._rank,), jnp.uint32)
            return self._place(shifted_lattice(shift, count))
        # Lattice counts vary by much less than these margins, which are those of random points.
        share, witness = self._survey
        share -= math.sqrt(share * (1 - share) / SURVEY_POINTS)
        candidates = math.ceil((count + math.sqrt(count) + 16) / max(share, MIN_SHARE / 2))
        shift = jax.random.bits(key, (self._rank + 1,), jnp.uint32)
        draw = self._place(shifted_lattice(shift[1:], candidates))
        return _thin(draw, count, shift[0].astype(float) / 2.0**32, witness)


def _thin(draw: Draw, count: int, offset: jax.Array, witness: Draw) -> Draw:
    """Takes `count` of the kept candidates, evenly along the lattice.

    Should too few be kept, some repeat. Should none be, the witness stands in.
    """
    kept = jnp.asarray(draw.kept)
    found = kept.sum()
    index = jnp.arange(count)
    # Only the small surplus passes through floating point, so ranks stay exact in the millions.
    ranks = index + jnp.floor((index + offset) * ((found - count) / count)).astype(index.dtype)
    rows = jnp.flatnonzero(kept, size=kept.size)[jnp.clip(ranks, 0, found - 1)]
    return jax.tree.map(
        lambda column, spare: jnp.where(found, jnp.broadcast_to(column, kept.shape)[rows], spare),
        Draw(draw.points, draw.normals),
        witness,
    )


def _usable(domain: Domain | None, problem: str, advice: str) -> Domain:
    if domain is None:
        raise ValueError(f"{problem}. {advice}")
    if domain._survey and domain._survey.share < MIN_SHARE:
        raise ValueError(
            f"{domain!r} is too thin to sample: it is {domain._survey.share:.1e} of the shapes "
            f"that it is cut from, and the limit is {MIN_SHARE:g}. Cut it from a closer fit."
        )
    return domain


def widest_scales(domains: Iterable[Domain]) -> dict[str, float]:
    scales: dict[str, float] = {}
    for domain in domains:
        for name, scale in domain._scales.items():
            scales[name] = max(scale, scales.get(name, 0.0))
    return scales


def distinct(groups: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for group in groups for name in group))
