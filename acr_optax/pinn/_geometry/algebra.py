"""The operations that take a shape apart: `a & b`, `where`, `at`, `during` and `boundary`.

Each keeps boxes as boxes and products as products where it can, since rejection wastes points.
"""

from collections.abc import Callable, Iterable

from acr_optax.pinn._geometry.box import Cuboid, box_like
from acr_optax.pinn._geometry.columns import Array, Bounds
from acr_optax.pinn._geometry.cuts import (
    Boundary,
    Difference,
    Filtered,
    Intersection,
    Section,
    Where,
)
from acr_optax.pinn._geometry.points import PointSet
from acr_optax.pinn._geometry.product import Product, product
from acr_optax.pinn._geometry.round import Spheroid
from acr_optax.pinn._geometry.shape import Shape, usable
from acr_optax.pinn._geometry.simplices import Simplices
from acr_optax.pinn._geometry.union import Union, join, parts_of


def intersection(first: Shape, second: Shape) -> Shape:
    """`a & b`. Each extends along the coordinates that it lacks; the first gives the normal."""
    problem = f"{first!r} & {second!r} is empty"
    if set(first.coordinates).isdisjoint(second.coordinates):
        advice = "They have no coordinate in common; for their product, write a * b."
        raise ValueError(f"{problem}. {advice}")
    advice = (
        "Shapes that only touch or cross share too little to sample. "
        "For the interface of two solids, write a.boundary & b.boundary."
    )
    return usable(_common(first, second), problem, advice)


def selection(shape: Shape, condition: Callable[..., Array]) -> Shape | None:
    """The part that meets a condition. Parts that have no such point cost nothing to sample."""
    return join(Where(part, condition).simplified() for part in parts_of(shape))


def clip(shape: Shape, window: Bounds) -> Shape | None:
    """The part within a window, if any. A range of length zero fixes its coordinate."""
    window = {name: ends for name, ends in window.items() if name in shape.bounds}
    fixed = {name for name, (low, high) in window.items() if low == high}
    is_solid = shape.is_flat and not shape.has_normals
    match shape:
        case _ if not window:
            return shape
        case Cuboid() | PointSet():
            return shape.clip(window)
        case Spheroid() | Simplices() if part := shape.on_plane(window):
            return part
        case Product():
            left, right = (clip(factor, window) for factor in shape.operands)
            return left and right and product(left, right)
        # In a solid, the face of one part may lie inside another, where its normal would be wrong.
        case Union() if not (fixed and is_solid):
            return join(clip(part, window) for part in shape.operands)
        case Filtered():
            envelope = clip(shape.envelope, window)
            if envelope is None:
                return None
            # A section along the boundary of a hole must keep it, which a difference would not.
            if isinstance(shape, Difference) and fixed.isdisjoint(shape.hole_axes):
                return Difference(envelope, shape.holes).simplified()
            if isinstance(shape, Boundary) and envelope.has_normals:
                return Boundary(envelope, shape.solid).simplified()
            return Section(envelope, shape, window).simplified()
    # If a coordinate gets fixed, the candidates come from that section of the bounding box.
    box = clip(box_like(shape.bounds, shape), window)
    if box is None or box.bounds == shape.bounds:
        return box and shape
    return Section(box if fixed else shape, shape, window).simplified()


def boundary_of(shape: Shape) -> Shape | None:
    """The boundary in space, with outward normals."""
    match shape:
        case Product():
            left, right = map(boundary_of, shape.operands)
            return join([left and product(left, shape.right), right and product(shape.left, right)])
        case Union():
            return _exposed(shape, map(boundary_of, shape.operands))
        case Difference():
            holes = (_wall(shape, hole) for hole in shape.holes)
            return _exposed(shape, [boundary_of(shape.envelope), *holes])
        case Intersection():
            return _exposed(shape, [_wall(shape, part) for part in shape.parts])
        case Section():
            return _exposed(shape, [boundary_of(shape.region)])
        case Where():
            raise ValueError(
                f"The boundary of {shape!r} is unknown, since a condition does not say where it "
                "ends. Cut with shapes instead: a & b, or a - b."
            )
    walls = shape.walls()
    if len(walls) > 1 and shape.dimension > 1:  # a box's faces, which need no test for overlaps
        return Union(walls, overlapping=False)
    return join(walls)


def _wall(solid: Shape, hole: Shape) -> Shape | None:
    """The boundary of a hole, extruded along the coordinates that the hole lacks."""
    along = {name: ends for name, ends in solid.bounds.items() if name not in hole.bounds}
    wall = boundary_of(hole)
    return product(box_like(along, solid, wraps=False), wall) if wall and along else wall


def _exposed(solid: Shape, boundaries: Iterable[Shape | None]) -> Shape | None:
    """The boundary of a solid, from the boundaries of the shapes that it was made from."""
    walls = [wall for wall in boundaries if wall]
    if endless := solid.parameters + (solid.periodic if isinstance(solid, Intersection) else ()):
        # A part that was not told of a parameter or a period has faces across it.
        free = set(endless).difference(solid.fixed)
        walls = [face for wall in walls for face in parts_of(wall) if free.isdisjoint(face.fixed)]
    clipped = filter(None, (clip(wall, solid.fixed) for wall in walls))
    envelope = join(w for w in clipped if w.has_normals and w.dimension == solid.dimension - 1)
    if isinstance(envelope, PointSet):
        points = {name: envelope.rows.points[name] for name in solid.coordinates}
        envelope = PointSet(points, envelope.rows.normals, envelope.scales)
    return envelope and Boundary(envelope, solid).simplified()


def _common(first: Shape, second: Shape) -> Shape | None:
    """What they share, if that has the dimension of the one with fewer dimensions."""
    if (_codimension(second), second.has_normals) > (_codimension(first), first.has_normals):
        first, second = second, first
    if lacking := {n: ends for n, ends in second.bounds.items() if n not in first.bounds}:
        along = box_like(lacking, second)
        is_leading = second.coordinates[0] in lacking
        first = product(along, first) if is_leading else product(first, along)
    return _within(first, second)


def _within(shape: Shape, other: Shape) -> Shape | None:
    are_boxes = all(isinstance(part, Cuboid) for part in parts_of(other))
    match shape, other:
        case _ if split := shape.split_by(other):
            found = split[0]
        case Union(), _ if _codimension(shape):
            found = join(_within(part, other) for part in shape.operands)
        case Cuboid(), Union() if _codimension(shape) and are_boxes:
            found = join(_within(shape, part) for part in other.operands)
        case Cuboid(), Cuboid():
            found = shape.near(other)
        case Boundary(), _:
            walls = _within(shape.envelope, other)
            found = walls and Boundary(walls, shape.solid).simplified()
        case Product(), _ if factors := _factors(other, shape):
            pairs = zip(shape.operands, factors, strict=True)
            left, right = (_common(side, factor) if factor else side for side, factor in pairs)
            found = left and right and product(left, right)
        case _:
            found = _filtered(shape, other)
    return found if found and found.dimension == shape.dimension else None


def _filtered(shape: Shape, other: Shape) -> Shape | None:
    envelopes = [shape.near(other)]
    if not _codimension(shape):
        envelopes.append(box_like(shape.bounds, shape).near(other))
        if other.coordinates == shape.coordinates:
            envelopes.append(other.near(shape))
    found = [e for e in envelopes if e and e.dimension == shape.dimension]
    if len(found) < len(envelopes):
        return None
    return Intersection(min(found, key=lambda e: e.measure), shape, other).simplified()


def _factors(shape: Shape, like: Product) -> tuple[Shape | None, Shape | None] | None:
    """The shape as a factor for each side of a product, if it splits that way."""
    splits: list[tuple[Shape | None, Shape | None]] = [(shape, None), (None, shape)]
    if isinstance(shape, Product):
        splits += [(shape.left, shape.right), (shape.right, shape.left)]
    for split in splits:
        pairs = zip(split, like.operands, strict=True)
        if all(not factor or factor.bounds.keys() <= side.bounds.keys() for factor, side in pairs):
            return split
    return None


def _codimension(shape: Shape) -> int:
    return len(shape.coordinates) - shape.dimension
