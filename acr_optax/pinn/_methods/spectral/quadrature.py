"""The system on cells: every term at Gauss points of the exact shape, and the faces."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import scipy

from acr_optax.pinn._core import deadline
from acr_optax.pinn._geometry.boxed import ROUNDING, Boxed
from acr_optax.pinn._geometry.cut_surfaces import planes
from acr_optax.pinn._geometry.quadrature import QuadratureRule
from acr_optax.pinn._geometry.quadrature_sweep import gauss
from acr_optax.pinn._loss.blocks import HANDOVER
from acr_optax.pinn._loss.collocation import joined
from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._methods.linear.ordering import Order
from acr_optax.pinn._methods.spectral.bases import total_degree
from acr_optax.pinn._methods.spectral.collocation import LEAST_VALIDATION_POINTS, VALIDATION_POINTS
from acr_optax.pinn._methods.spectral.scaling import RowWeights
from acr_optax.pinn._methods.spectral.spaces import Expansion, Space
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.spectral.system import System
from acr_optax.pinn._methods.spectral.terms import DiscreteTerm, Patch
from acr_optax.pinn._methods.spectral.tiling import Cell, Tiles, grouped, meet, shared_box
from acr_optax.pinn._model.data import Data
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.integrals import RULE, Summed
from acr_optax.pinn._model.sides import holders
from acr_optax.pinn._model.terms import NORMAL

MOST_COORDINATES = 3  # with more, the rules and the fronts are too large
_NUDGE = 1e-3  # of a cell's width, by which a point on a wall is moved inside to test it
_HAIR = 1e-5  # of a cell's width
_WHOLE = 1 - 1e-9  # of a tile's volume, but for rounding
_MOST_POINTS_A_MODE = 7  # in a patch, beyond which a rule on many facets is thinned


def can_tile(statement: Statement) -> bool:
    """Whether a field has all coordinates, and the domain and the terms have rules in any box."""
    problem = statement.problem
    names = statement.layout.coordinates
    if not problem.domain.dimension == len(names) <= MOST_COORDINATES:
        return False
    terms = [problem.terms[name] for name in statement.conditions]
    sets = [term.where for term in terms if not isinstance(term, Data) and not term.where.size]
    sets += problem.pieces.values() or [problem.domain]
    return names in problem.fields.values() and all(Boxed(where, names).is_swept for where in sets)


class CellQuadrature:
    """Most cells outlast a round of refinement, so what one system has found serves the next."""

    def __init__(self, statement: Statement, degree: int) -> None:
        problem = statement.problem
        names = statement.layout.coordinates
        self.degree = degree
        self.breakpoints = statement.collocation.breakpoints
        self.bounds = np.transpose(list(statement.layout.bounds.values()))
        self.spans = self.bounds[1] - self.bounds[0]
        self.sizes = np.maximum(self.spans, abs(self.bounds).max(0))  # which set the rounding
        self.is_line = len(set(names) - {TIME}) <= 1
        self._statement = statement
        self._order = degree + 2  # of the Gauss rules
        # With three coordinates a cell has too few modes to balance more than the means.
        self._low_degree = int(len(names) < 3)
        self._boxed = functools.cache(lambda where: Boxed(where, names))
        self._pieces_of = functools.cache(self._pieces_of)
        self._known: dict[Hashable, Any] = {}
        self._older: dict[Hashable, Any] = {}
        self.solids = list(map(self._boxed, problem.pieces.values() or [problem.domain]))

        # No check follows an integral, so its rules must be right however the cells lie.
        along = zip(names, self.breakpoints.along, strict=True)
        cuts = [planes(name, values) for name, values in along if len(values)]
        self._integrals = {
            name: boxed
            for name, term in problem.terms.items()
            if isinstance(term, Summed) and not (where := term.integral.where).size
            if set(where.coordinates) == set(names)
            and (boxed := Boxed(where, names, cuts)).is_swept
        }

    def system(self, space: Space, earlier: Sequence[Expansion]) -> System:
        statement = self._statement
        self._older = self._known
        self._known = {}
        patches = {name: self._patches(name, space) for name in statement.conditions}
        if earlier:
            patches[HANDOVER] = list(self._floors(space))
        terms = statement.terms(space, patches, earlier)
        for axis, name in enumerate(space.layout.coordinates):
            if faces := list(self._faces(space, axis)):
                terms[f"continuity\nalong {name}"] = statement.continuity(space, axis, faces)
        # On a line, splits remove any residual, so nothing needs to leak.
        weights = RowWeights(conditions=1, holds_balances=not self.is_line)
        insides = [Patch((n,), self.inside(cell)) for n, cell in enumerate(space.cells)]
        return System(space, terms, statement.probe(space, insides), weights)

    def validation(
        self, space: Space, earlier: Sequence[Expansion], is_dense: bool = True
    ) -> dict[str, DiscreteTerm]:
        """The terms at other points, and at the switches, to find what lies between the cells'."""
        statement = self._statement
        most = max(int(is_dense * VALIDATION_POINTS * space.share), LEAST_VALIDATION_POINTS)
        frames = space.tiles.frames
        patches = {}
        for name, condition in statement.conditions.items():
            if not (condition.size or isinstance(statement.problem.terms[name], Summed)):
                count = most if condition.interior else most // 8
                batch = statement.collocation.for_check(name, count, space.window, frames)
                patches[name] = self._scattered(name, batch, space)
        return statement.terms(space, patches, earlier)

    def bytes_for(self, space: Space) -> int:
        """Of the factorisation, as far as the faces decide it."""
        slacks = [set[int]() for _ in space.cells]
        faces = [face for axis in range(len(self.spans)) for face in self._faces(space, axis)]
        for number, face in enumerate(faces):
            for cell in face.cells:
                slacks[cell] ^= {number}
        sizes = [sum(basis.shape[1] for basis in face.moments) for face in faces]
        return Order(slacks, np.array(sizes, int), 1).bytes

    def cell(self, piece: int, tile: np.ndarray) -> Cell | None:
        """`None` if the piece has nothing of the tile."""
        frame = tile
        whole = np.prod(tile[1] - tile[0])
        # Gauss points stop short of the ends, and a short stretch has few of them at first.
        for margin in (0.5, 2 * gauss(self._order)[0][0]):
            if not (rule := self._rule(self.solids[piece], tile, frame)):
                return None
            volume = rule.weights.sum()
            hull = np.array([rule.points.min(0), rule.points.max(0)])
            if volume > _WHOLE * whole:
                break
            frame = shared_box(hull + np.outer([-margin, margin], hull[1] - hull[0]), tile)
            if np.any(frame[1] - frame[0] < ROUNDING * abs(self.bounds).max(0)):
                return None  # rounding's sliver, where a boundary runs along the tile
        is_cut = volume < 0.9 * np.prod(frame[1] - frame[0])
        if volume < _WHOLE * whole:
            frame = self._off_walls_of_others(piece, frame)
        return Cell(piece, tile, frame, volume / self.spans.prod(), bool(is_cut))

    def inside(self, cell: Cell) -> Batch:
        """The cell's own points."""
        patch = self._on(self.solids[cell.piece], [cell], is_solid=True)
        assert patch
        return patch.batch

    def _patches(self, name: str, space: Space) -> list[Patch]:
        statement = self._statement
        term = statement.problem.terms[name]
        condition = statement.conditions[name]
        if isinstance(term, Summed):
            return self._places_of_integral(name, term, space)
        if isinstance(term, Data) or condition.size:
            batch = statement.collocation.of_term(name, 1, space.window, crowded=False)
            return self._scattered(name, batch, space)
        where = self._boxed(term.where)
        patches = []
        for group in _touching(self._pieces_of(term.where), space.tiles, where):
            if patch := self._on(where, [space.cells[cell] for cell in group], condition.interior):
                patches.append(patch._replace(cells=group))
        return patches

    def _places_of_integral(self, name: str, term: Summed, space: Space) -> list[Patch]:
        """One over all coordinates gets the cells' rules, which see every layer that they do."""
        collocation = self._statement.collocation
        if name not in self._integrals:
            across = np.add([len(np.unique(ends)) for ends in space.tiles.boxes.T], -1)
            count = collocation.count_for(term.where, across * (self.degree + 1), density=2)
            batch = collocation.of_term(name, count, space.window, crowded=False)
            return [Patch((), batch)] if batch else []
        where = self._integrals[name]
        groups = _touching(self._pieces_of(term.integral.where)[:1], space.tiles, where)
        found = [self._rule_on(where, [space.cells[cell]]) for (cell,) in groups]
        if not any(found):
            return []
        nodes = joined([batch for batch in found if batch])
        size = 4 ** math.ceil(math.log(max(len(nodes.points), 1024), 4))  # each one compiles
        rule = np.column_stack([nodes.weights, nodes.points, *nodes.extra.values()])
        rule = np.resize(rule, (size, rule.shape[1]))
        rule[len(nodes.points) :, 0] = 0
        return [Patch((), Batch(nodes.points[:1], np.ones(1), {RULE: rule[None]}))]

    def _scattered(self, name: str, batch: Batch | None, space: Space) -> list[Patch]:
        """Of given points, each in the cell that owns it."""
        if not batch:
            return []
        materials = space.layout.materials
        term = self._statement.problem.terms[name]
        pieces = np.zeros(len(batch.points), int)
        if materials:
            homes = [] if isinstance(term, Data) else self._pieces_of(term.where)
            pieces += homes[0] if homes else materials.owners(batch.points, None)
        owners = np.empty_like(pieces)
        for piece, rows in grouped(pieces):
            owners[rows] = space.tiles.owners(piece, batch.points[rows])
        return [
            Patch((cell,), jax.tree.map(lambda array, rows=rows: array[rows], batch))
            for cell, rows in grouped(owners)
        ]

    def _faces(self, space: Space, axis: int) -> Iterator[Patch]:
        is_periodic = space.layout.coordinates[axis] in space.layout.periodic
        orders = [len(read.axes) for read in self._statement.continuous(space, axis)]
        period = self.bounds[:, axis] if is_periodic else None
        for number, cell in enumerate(space.cells if orders else ()):
            for other in space.tiles.faces(number, axis, period):
                if face := self._face(cell, space.cells[other], axis, orders):
                    yield face._replace(cells=(number, other))

    def _floors(self, space: Space) -> Iterator[Patch]:
        """The faces at the start of a block of time."""
        axis = space.layout.time_axis
        for number, cell in enumerate(space.cells):
            is_first = cell.tile[0, axis] == space.bounds[TIME][0]
            if is_first and (face := self._face(None, cell, axis, ())):
                yield face._replace(cells=(number,))

    def _off_walls_of_others(self, piece: int, frame: np.ndarray) -> np.ndarray:
        """A side steps back if a wall faces it there, whose points belong to the cell beyond."""
        widths = frame[1] - frame[0]
        sides = []
        for end, is_across in itertools.product(frame, np.eye(len(self.spans), dtype=bool)):
            unit = _tensor_rule(2 * self._order, ~is_across)[0]
            side = np.where(is_across, end, frame[0] + unit * widths)
            sides += [side + sign * _HAIR * widths * is_across for sign in (-1, 1)]
        held = self.solids[piece].holds(np.vstack(sides)).reshape(2, len(widths), 2, -1)
        beyond, within = np.stack([held[0], held[1, :, ::-1]]).transpose(2, 0, 1, 3)
        return frame + np.outer([1, -1], _HAIR * widths) * (beyond & ~within).any(2)

    def _pieces_of(self, where: Any) -> list[int]:
        """The pieces that hold all of a set, or none if it has a part in each of several."""
        materials = self._statement.layout.materials
        homes = holders(where, materials) if materials else []
        return [list(materials).index(name) for name in homes]

    def _remembered(self, key: Hashable, find: Callable[[], Any]) -> Any:
        if key not in self._known:
            deadline.check()
            self._known[key] = self._older[key] if key in self._older else find()
        return self._known[key]

    def _rule(self, where: Boxed, box: np.ndarray, frame: np.ndarray) -> QuadratureRule | None:
        key = where, box.tobytes(), frame.tobytes()
        return self._remembered(key, lambda: where.rule(box, self._order, frame))

    def _rule_on(self, where: Boxed, cells: Sequence[Cell]) -> Batch | None:
        """On the part of a set that all the cells reach."""
        box = functools.reduce(shared_box, [cell.tile for cell in cells])
        frame = min(cells, key=lambda cell: cell.volume).frame
        if not (rule := self._rule(where, box, frame)):
            return None
        rows = np.all([self._reach(cell, rule.points, cells) for cell in cells], axis=0)
        extra = {} if rule.normals is None else {NORMAL: rule.normals[rows]}
        return Batch(rule.points[rows], rule.weights[rows], extra) if rows.any() else None

    def _on(self, where: Boxed, cells: Sequence[Cell], is_solid: bool) -> Patch | None:
        def find() -> Patch | None:
            if not (batch := self._rule_on(where, cells)):
                return None
            most = _MOST_POINTS_A_MODE * len(total_degree(len(self.spans), self.degree))
            if len(batch.points) > most:
                kept, weights = _thinned(batch.weights, most)
                batch = jax.tree.map(lambda array: array[kept], batch)._replace(weights=weights)
            arguments = cells[0].frame, batch.points, batch.weights
            smooth_degree = self.degree // (2 if is_solid else 4)
            smooth = np.linalg.qr(_polynomials(*arguments, smooth_degree))[0]
            balances = scipy.linalg.orth(_polynomials(*arguments, self._low_degree), 1e-2)
            return Patch((), batch, balances, smooth)

        return self._remembered((where, *(cell.key for cell in cells)), find)

    def _reach(self, cell: Cell, points: np.ndarray, among: Sequence[Cell]) -> np.ndarray:
        """Whether the cell's part of its piece comes up to each point, if that is on a wall."""
        step = _NUDGE * np.min([other.widths for other in among], axis=0)
        low, high = cell.tile + np.outer([1e-3, -1e-3], step)
        inward = (points < low) * 1 - (points > high)
        if not inward.any() or cell.volume * self.spans.prod() > _WHOLE * np.prod(high - low):
            return np.ones(len(points), bool)
        return ~inward.any(1) | self.solids[cell.piece].holds(points + inward * step)

    def _face(
        self, below: Cell | None, above: Cell, axis: int, orders: Sequence[int]
    ) -> Patch | None:
        """`orders` are those of the derivatives across it that may not jump."""

        def find() -> Patch | None:
            box = shared_box((below or above).frame, above.frame)
            others = np.arange(len(self.spans)) != axis
            if np.any((box[0] >= box[1]) & others):
                return None
            walls = [(below, below.tile[1, axis])] if below else []
            walls.append((above, above.tile[0, axis]))
            # More points where a boundary takes some away.
            for order in (self.degree + 1, 3 * self.degree):
                unit, weights = _tensor_rule(order, others)
                points = box[0] + unit * (box[1] - box[0])
                sides = [(cell, np.where(others, points, wall)) for cell, wall in walls]
                kept = np.all([self._reach(*side, [below or above, above]) for side in sides], 0)
                if kept.all():
                    break
            if not kept.any():
                return None
            moments = np.ones((1, 1))
            if others.any():
                cube = np.outer([0, 1], np.ones(others.sum()))
                modes = _polynomials(cube, unit[kept][:, others], weights[kept], self.degree)
                moments = np.linalg.qr(modes)[0]

            def up_to(degree: int) -> np.ndarray:
                return moments[:, : math.comb(degree + int(others.sum()), degree)]

            batch = Batch(sides[-1][1][kept], weights[kept], {})
            # A derivative across the face has a lower degree on it.
            jumps = [up_to(max(self.degree - order, 0)) for order in orders]
            return Patch((), batch, up_to(self._low_degree), up_to(self.degree // 2), jumps)

        return self._remembered((below and below.key, above.key, axis), find)


def _thinned(weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Some rows and their new weights, by priority sampling. A rule crowds at every vertex, so an
    even chance would leave the rest of a cell bare.
    """
    priorities = weights**0.5 / (1 - np.random.default_rng(0).random(len(weights)))
    *kept, first_out = np.argsort(-priorities)[: count + 1]
    before = weights[kept]
    return np.array(kept), np.maximum(before, before**0.5 * priorities[first_out])


def _tensor_rule(order: int, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """On the unit cube, with one point along the axes that are false."""
    index = np.indices(np.where(axes, order, 1).tolist()).reshape(len(axes), -1).T
    nodes, weights = gauss(order)
    return nodes[index], weights[index].prod(1)


def _polynomials(
    frame: np.ndarray, points: np.ndarray, weights: np.ndarray, degree: int
) -> np.ndarray:
    """Up to a degree, times the root of each point's share."""
    modes = total_degree(points.shape[1], degree).at(frame, points).matrix()
    return np.sqrt(weights / weights.sum())[:, None] * modes


def _touching(pieces: Sequence[int], tiles: Tiles, where: Boxed) -> list[tuple[int, ...]]:
    """Groups of cells near a set that touch one another, with one from each piece."""
    near = where.may_meet(tiles.boxes)
    if len(pieces) < 2:
        near &= np.isin(tiles.pieces, pieces) if pieces else True
        return [(cell,) for cell in np.flatnonzero(near).tolist()]
    groups = [((), np.outer([-np.inf, np.inf], np.ones(tiles.boxes.shape[2])))]
    for piece in pieces:
        in_piece = np.flatnonzero(near & (tiles.pieces == piece))
        groups = [
            ((*group, cell), shared_box(box, tiles.boxes[cell]))
            for group, box in groups
            for cell in in_piece[meet(tiles.boxes[in_piece], box)].tolist()
        ]
    return [group for group, _ in groups]
