"""The pieces of a domain that have networks of their own, and which of them owns a point."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._geometry import Domain, host_sample, spatial
from acr_optax.pinn._geometry.host import holds_exactly

SLACK = 1e-3  # of a span, by which a point may be outside: files round their coordinates
MAX_PIECES = 32  # every piece adds a network to each compiled step
_PROBES = 2**14  # points that stand for a set in a check
NEAR = 1e-5  # of a span; points this close to a boundary may count as on either side


@dataclasses.dataclass(frozen=True)
class Materials(Mapping[str, Domain]):
    """The pieces by name, over all of `coordinates`.

    Attributes:
        dividing: The coordinates along which one piece gives way to another.
    """

    pieces: Mapping[str, Domain] = dataclasses.field(default_factory=dict)
    coordinates: tuple[str, ...] = ()
    dividing: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Domain:
        return self.pieces[name]

    def __iter__(self) -> Any:
        return iter(self.pieces)

    def __len__(self) -> int:
        return len(self.pieces)

    def of_field(self, coordinates: Sequence[str]) -> tuple[str | None, ...]:
        """The pieces of a field with these coordinates, or `None` if it cannot tell them apart."""
        return tuple(self) if self and set(self.dividing) <= set(coordinates) else (None,)

    def holding(self, points: Any) -> Any:
        """Whether each piece holds each point, boundary included, with the axes (piece, point)."""
        stack = np.stack if isinstance(points, np.ndarray) else jnp.stack
        return stack([holds(piece, self.coordinates, points) for piece in self.values()])

    def owner(self, point: jax.Array, preferred: str | None) -> jax.Array:
        return self.owners(jax.lax.stop_gradient(point)[None], preferred)[0]

    def owners(self, points: Any, preferred: str | None) -> Any:
        """The number of the piece that holds each point, or else of one that nearly does."""
        spans = [max(np.ptp(piece.bounds[n]) for piece in self.values()) for n in self.coordinates]
        steps = SLACK * np.diag(spans)[np.isin(self.coordinates, self.dividing)]
        around = points[None] + np.vstack([0 * steps[:1], steps, -steps])[:, None]
        held = self.holding(around.reshape(-1, len(spans))).reshape(len(self), -1, len(points))
        is_preferred = np.array([[name == preferred] for name in self])
        return (4 * held[:, 0] + 2 * held.any(axis=1) + is_preferred).argmax(0)


def materials_of(pieces: Mapping[str, Domain], domain: Domain) -> Materials:
    """Raises unless the pieces fill the domain, each point once."""
    if not isinstance(pieces, Mapping) or not 2 <= len(pieces) <= MAX_PIECES:
        raise ValueError(f"pieces must map 2 to {MAX_PIECES} names to parts of the domain")
    coordinates = domain.coordinates
    if domain.dimension < len(coordinates):
        raise ValueError(f"pieces need a solid domain, and {domain!r} is a surface or points")
    materials = Materials({n: _checked(n, pieces[n], domain) for n in pieces}, coordinates)
    # Each piece's own points find what is too thin for the domain's.
    for name, piece in materials.items():
        points = well_inside(piece, coordinates)
        if (outside := ~domain.contains(points)).any():
            place = place_in_words(coordinates, points[outside][0])
            raise ValueError(f"piece {name!r} leaves the domain at {place}")
        for other in (other for other in materials if other != name):
            # A large piece counts a wider margin as its boundary than a small one does.
            if len(shared := well_inside(materials[other], coordinates, points)):
                raise ValueError(
                    f"pieces {name!r} and {other!r} overlap at "
                    f"{place_in_words(coordinates, shared[0])}; cut one out of the other, as in "
                    "a - b"
                )
    points = np.vstack([probe_points(domain, coordinates), *_beside_boundaries(materials, domain)])
    points = well_inside(domain, coordinates, points)
    if (gap := ~materials.holding(points).any(axis=0)).any():
        raise ValueError(f"the pieces leave a gap at {place_in_words(coordinates, points[gap][0])}")
    return dataclasses.replace(materials, dividing=_dividing(materials, domain))


def holds(where: Domain, coordinates: Sequence[str], points: Any) -> Any:
    """`contains`, for points whose columns are `coordinates`."""
    return where.contains(points[:, np.array([coordinates.index(n) for n in where.coordinates])])


def probe_points(where: Domain, coordinates: Sequence[str], count: int = _PROBES) -> np.ndarray:
    """Many points of a set, or all, with their columns in the order of `coordinates`."""
    return host_sample(where, where.size or count, coordinates)[0]


def place_in_words(coordinates: Sequence[str], point: np.ndarray) -> str:
    pairs = zip(coordinates, point, strict=True)
    return ", ".join(f"{name} = {value:.4g}" for name, value in pairs)


def _checked(name: str, piece: Domain, domain: Domain) -> Domain:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise ValueError(f"a piece's name must be printable text, got {name!r}")
    if not isinstance(piece, Domain):
        raise TypeError(f"piece {name!r} must be a domain, such as a Box, got {piece!r}")
    if set(piece.coordinates) != set(domain.coordinates) or piece.dimension != domain.dimension:
        raise ValueError(
            f"piece {name!r} has {piece.dimension} dimension(s) in {piece.coordinates}, and the "
            f"domain {domain.dimension} in {domain.coordinates}; multiply it by what it lacks"
        )
    for along in set(domain.coordinates).difference(spatial(domain)):
        if piece.bounds[along] != domain.bounds[along]:
            raise ValueError(
                f"piece {name!r} must span all of {along}; for a switch along it, state a term on "
                "each of its ranges"
            )
    return piece


def _neighbours(points: np.ndarray, where: Domain, coordinates: Sequence[str]) -> list[np.ndarray]:
    ends = np.array([where.bounds[name] for name in coordinates])
    sizes = np.maximum(np.ptp(ends, axis=1), abs(ends).max(axis=1))
    return [points + sign * step for step in NEAR * np.diag(sizes) for sign in (-1, 1)]


def well_inside(where: Domain, coordinates: Sequence[str], points: Any = None) -> np.ndarray:
    """Those of `points`, or of its own, that rounding cannot take out of a set."""
    points = probe_points(where, coordinates) if points is None else points
    # The margin of `contains` would close a small hole, and the neighbours may step over one.
    around = [points, *_neighbours(points, where, coordinates)]
    return points[np.all([holds_exactly(where, near, coordinates) for near in around], axis=0)]


def _beside_boundaries(materials: Materials, domain: Domain) -> list[np.ndarray]:
    """Points on both sides of each piece's boundary, where a thin gap would be."""
    boundaries = [
        probe_points(piece.boundary, domain.coordinates)[::8] for piece in materials.values()
    ]
    return _neighbours(np.vstack(boundaries), domain, domain.coordinates)


def _dividing(materials: Materials, domain: Domain) -> tuple[str, ...]:
    points = np.vstack([well_inside(piece, domain.coordinates) for piece in materials.values()])
    owners = materials.holding(points)
    others = np.random.default_rng(0).permutation(points)

    def divides(axis: int) -> bool:
        moved = materials.holding(np.where(np.arange(points.shape[1]) == axis, others, points))
        return bool((moved.any(axis=0) & ~(moved & owners).any(axis=0)).any())

    found = tuple(name for axis, name in enumerate(domain.coordinates) if divides(axis))
    for name, (piece, where) in itertools.product(domain.periodic, materials.items()):
        if len(set(where.bounds[name]) & set(domain.bounds[name])) == 1:
            raise ValueError(
                f"piece {piece!r} meets another across the ends of the periodic {name}; shift the "
                f"range of {name} so that both its ends lie in one piece"
            )
    return found or domain.coordinates  # pieces that are apart
