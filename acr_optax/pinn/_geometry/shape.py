"""The geometry behind a domain: a shape places points, and tests whether it holds them."""

import abc
import dataclasses
import functools
import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._geometry.columns import (
    SINGLE,
    TIME,
    Array,
    Bounds,
    Columns,
    Draw,
    all_of,
    neighbours,
)
from acr_optax.pinn._geometry.cut_surfaces import CutSurface, planes
from acr_optax.pinn._geometry.lattice import fixed_lattice, shifted_lattice

TRIAL_POINTS = 2**16  # enough to estimate `MIN_SHARE` to about a tenth
MIN_SHARE = 1e-3  # of the candidates that a cut keeps; sampling costs its inverse
_PROBE_STEP = 3  # tolerances, which takes a probe clear of the edge that it starts on


class Acceptance(NamedTuple):
    """The share of candidates that rejection sampling keeps, and one kept point."""

    share: float
    witness: Draw


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Shape(abc.ABC):
    """A set of points with named coordinates. `Domain` describes the attributes that it shows."""

    dimension: int
    periodic: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()  # like `t`, they have no faces and no share in a normal
    has_normals: bool = False
    size: int | None = None
    bounds: Bounds
    rank: int  # how many uniform numbers `place` needs for a point
    measure: float  # of the candidates that `place` makes, kept or not
    scales: Columns  # the magnitude of each coordinate, which sets its rounding error
    cut_axes: tuple[str, ...] = ()  # along these, `holds` may lack the boundary of a hole
    operands: Sequence["Shape"] = ()  # the shapes that it is made from

    @abc.abstractmethod
    def place(self, unit: Sequence[Array]) -> Draw:
        """Maps columns that are uniform on [0, 1] to candidates that are uniform by measure.

        Run folders know a `where` by the candidates that it picks, so the map cannot change.
        """

    @abc.abstractmethod
    def holds(self, points: Columns, tolerance: float) -> Array:
        """Tests points, given as columns of any one shape."""

    def extruded(self) -> bool:
        """Whether it is known to be the same set in space at each of its times."""
        start, stop = self.bounds.get(TIME, (0, 0))
        return start == stop

    def walls(self) -> Sequence["Shape"]:
        """The pieces of a simple shape's boundary in space, with normals."""
        return ()

    def surfaces(self) -> list[CutSurface | None]:
        """Where it may begin or end. `None` stands for surfaces that are not known."""
        if not self.operands:
            return [None]
        return [surface for operand in self.operands for surface in operand.surfaces()]

    def sides(self) -> list[CutSurface | None]:
        """The surfaces of its bounding box."""
        return [planes(name, ends) for name, ends in self.bounds.items()]

    def sag(self, name: str) -> float:
        """Along a coordinate, how far a mesh's facets may lie from the true, curved boundary."""
        return max((part.sag(name) for part in self.operands if name in part.bounds), default=0)

    def near(self, other: "Shape") -> "Shape | None":
        """A part that covers all that it shares with another shape, and is as easy to sample."""
        return self

    def split_by(self, other: "Shape") -> "Split | None":
        """Its parts in and out of another shape, if they are whole cells of one mesh."""
        return None

    def may_meet(self, lows: Columns, highs: Columns, tolerance: float = SINGLE) -> Array:
        """Which of some boxes reach its bounds."""
        return all_of(
            (lows[name] <= high + tolerance * self.scales[name])
            & (highs[name] >= low - tolerance * self.scales[name])
            for name, (low, high) in self.bounds.items()
            if name in lows
        )

    def periodic_within(self, bounds: Bounds) -> tuple[str, ...]:
        """The periodic coordinates whose two ends are still there."""
        return tuple(name for name in self.periodic if bounds[name] == self.bounds[name])

    def matched(self, names: Iterable[str]) -> "Shape":
        """Gives the columns of tables the spelling of `names`, and drops their other columns."""
        return self

    @property
    def coordinates(self) -> tuple[str, ...]:
        return tuple(self.bounds)

    @property
    def fixed(self) -> Bounds:
        """The bounds of the coordinates that have only one value."""
        return {name: (low, high) for name, (low, high) in self.bounds.items() if low == high}

    @property
    def is_flat(self) -> bool:
        """Whether it is a solid in the coordinates that are not fixed."""
        return self.dimension == len(self.bounds) - len(self.fixed)

    @property
    def across(self) -> list[str]:
        """The free coordinates along which it has a boundary."""
        endless = (TIME, *self.periodic, *self.parameters, *self.fixed)
        return [name for name in self.bounds if name not in endless]

    def closure_holds(self, points: Columns, tolerance: float) -> Array:
        """Like `holds`, with the boundaries of holes. An edge that a hole took away stays out."""
        if not self.cut_axes:
            return self.holds(points, tolerance)
        return self.holds_around(points, self.cut_axes, tolerance).any(axis=0)

    def holds_around(self, points: Columns, names: Iterable[str], tolerance: float) -> Array:
        """Tests each point and its neighbours along some coordinates, on a new first axis."""
        return self.holds(neighbours(points, self.steps(names, tolerance)), tolerance)

    def steps(self, names: Iterable[str], tolerance: float) -> dict[str, float]:
        return {name: _PROBE_STEP * tolerance * self.scales[name] for name in names}

    def on_lattice(self, count: int = TRIAL_POINTS) -> Draw:
        """Candidates on the host, the same on each call."""
        return self.place(fixed_lattice(count, max(self.rank, 1)))

    @functools.cached_property
    def acceptance(self) -> Acceptance | None:
        """`None` for a shape that keeps every candidate."""
        if self.on_lattice(1).kept is None:
            return None
        draw = self.on_lattice()
        kept = np.asarray(draw.kept)
        return Acceptance(float(kept.mean()), jax.tree.map(float, draw.take(kept.argmax())))

    def draw(self, key: jax.Array, count: int) -> Draw:
        if self.acceptance is None:
            shift = jax.random.bits(key, (self.rank,), jnp.uint32)
            return self.place(shifted_lattice(shift, count))
        # Lattice counts vary by much less than these margins, which are those of random points.
        share, witness = self.acceptance
        share -= math.sqrt(share * (1 - share) / TRIAL_POINTS)
        candidates = math.ceil((count + math.sqrt(count) + 16) / max(share, MIN_SHARE / 2))
        shift = jax.random.bits(key, (self.rank + 1,), jnp.uint32)
        draw = self.place(shifted_lattice(shift[1:], candidates))
        return _thin(draw, count, shift[0].astype(float) / 2.0**32, witness)


Split: TypeAlias = tuple[Shape | None, Shape | None]


def _thin(draw: Draw, count: int, offset: jax.Array, witness: Draw) -> Draw:
    """Takes `count` of the kept candidates, evenly along the lattice.

    If too few were kept, some repeat. If none were, every point is the witness.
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


def usable(shape: Shape | None, problem: str, advice: str) -> Shape:
    if shape is None:
        raise ValueError(f"{problem}. {advice}")
    return thick_enough(shape)


def thick_enough(shape: Shape) -> Shape:
    if shape.acceptance and shape.acceptance.share < MIN_SHARE:
        raise ValueError(
            f"{shape!r} is too thin to sample: it is {shape.acceptance.share:.1e} of the shapes "
            f"that it is cut from, and the limit is {MIN_SHARE:g}. Cut it from a closer fit."
        )
    return shape


def digest_of(array: np.ndarray) -> str:
    """Stands for many numbers in a `repr`."""
    return hashlib.sha256(array.tobytes()).hexdigest()[:12]


def widest_scales(shapes: Sequence[Shape]) -> dict[str, float]:
    names = distinct(shape.scales for shape in shapes)
    return {name: max(shape.scales.get(name, 0.0) for shape in shapes) for name in names}


def hull(shapes: Sequence[Shape], names: Iterable[str]) -> Bounds:
    """The box around some shapes."""
    ends = {name: [end for shape in shapes for end in shape.bounds[name]] for name in names}
    return {name: (min(values), max(values)) for name, values in ends.items()}


def distinct(groups: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for group in groups for name in group))
