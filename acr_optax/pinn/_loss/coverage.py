"""Whether the terms determine the solution: an equation everywhere, and enough conditions.

A solver cannot tell. Where a condition is missing, the freedom may be a layer thinner than its
modes, which every resolution leaves out alike. So the conditions are counted, against the roots of
the equations' symbol (Kreiss, Lopatinskii): a wall needs one for each short wave that decays away
from it. An outflow, an axis or a degenerate end has no such wave.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from acr_optax.pinn._geometry import Domain, is_extruded, spatial
from acr_optax.pinn._geometry.walls import wall_samples
from acr_optax.pinn._loss.symbol import Symbol, roots
from acr_optax.pinn._model.data import Data
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.integrals import Summed
from acr_optax.pinn._model.materials import holds, place_in_words, survey
from acr_optax.pinn._model.pointwise import ELSEWHERE, OUTSIDE, Values, any_state, state_of

_LEAST_DECAY = 1e3  # slower waves may owe their decay to terms of lower order
_FREQUENCIES = ((1e6, 3e4), (1e12, 2e7), (1e18, 3e4))  # in time, and along the wall
_INSET = 1e-5  # of a span; more than the tolerance of `contains`
_MOST_POINTS = 8  # a larger set of `Points` may stand for a wall
_STATIONS = (np.arange(33) + 0.382) / 33


class Gap(NamedTuple):
    """The fields that are left free, and why."""

    fields: Sequence[str]
    reason: str


def find_gap(symbol: Symbol, values: Values | None = None, doubt: float = 0) -> Gap | None:
    """Only for a linear problem may the solution's `values` be left out.

    Args:
        doubt: The relative error of the values. A flow along a wall must not pass for an inflow.
    """
    return next(_Coverage(symbol, values, doubt).gaps(), None) if _is_solid(symbol) else None


def find_surplus(symbol: Symbol) -> dict[str, str] | None:
    """A coordinate that acts as time under another name, and has a condition at its end."""
    problem = symbol.problem
    is_plain = len(symbol.sets) == len(problem.terms) and not problem.unknowns
    if TIME in symbol.coordinates or len(spatial(problem.domain)) < 2 or not is_plain:
        return None
    return next(_Coverage(symbol, None, 0).surpluses(), None) if _is_solid(symbol) else None


def _is_solid(symbol: Symbol) -> bool:
    is_full = symbol.problem.domain.dimension == len(symbol.coordinates)
    return bool(is_full and symbol.equations and symbol.fields)


class _Coverage:
    def __init__(self, symbol: Symbol, values: Values | None, doubt: float) -> None:
        self._symbol = symbol
        self._problem = symbol.problem
        self._coordinates = symbol.coordinates
        self._values = values
        self._doubt = 0 if values is None else doubt * values(symbol.inside).std(0)
        self._solids = list(self._problem.pieces.values()) or [self._problem.domain]
        self._conditions = [name for name in symbol.terms if name not in symbol.equations]
        self._is_time = np.array(self._coordinates) == TIME

    def gaps(self) -> Iterator[Gap]:
        symbol, domain = self._symbol, self._problem.domain
        tables = [t.table.points for t in self._problem.terms.values() if isinstance(t, Data)]
        if len(self._coordinates) > 1:
            sets = [own for own in symbol.sets.values() if (own.size or 0) > _MOST_POINTS]
            tables += [survey(own, self._coordinates) for own in sets]
        # Scattered values may decide what no condition does. Those of the start are just a start.
        start = np.where(self._is_time, symbol.box[0], np.nan)
        if not all((points == start).any(1).all() for points in tables):
            return
        yield from self._in_the_interior()
        yield from self._outside()
        across = spatial(domain)
        if self._is_time.any():
            if TIME not in domain.periodic and is_extruded(domain) and not tables:
                yield from self._along(TIME, domain.bounds[TIME])
        elif len(across) == 1:
            # Here a condition at one end serves as well as one at the other.
            for ends in self._intervals(across[0]):
                yield from self._along(across[0], ends)
            return
        yield from self._on_walls()

    def surpluses(self) -> Iterator[dict[str, str]]:
        domain = self._problem.domain
        for name in set(spatial(domain)).difference(domain.periodic):
            axis, ends = self._coordinates.index(name), domain.bounds[name]
            start, end = (_moved(self._symbol.inside[:8], axis, place) for place in ends)
            normals = np.tile(np.eye(len(self._coordinates))[axis], (len(end), 1))
            if not domain.contains(np.vstack([start, end])).all():
                continue
            if not (last := self._count(end, normals, self._conditions).min()):
                continue
            if self._decaying(end, normals).any():
                continue
            stated = last + self._count(start, -normals, self._conditions).min()
            if 0 < (order := self._order(end[0], axis, ends)) < stated:
                reason = f"the equations take {_counted(order, 'condition')} along {name}"
                yield {"name": name, "reason": f"{reason}, and have {stated}"}

    def _in_the_interior(self) -> Iterator[Gap]:
        points = np.vstack([survey(own, self._coordinates, 2048) for own in self._solids])
        for rows, names, fields in self._symbol.systems(points):
            counts = sum((self._in_force(name, points[rows]) for name in names), 0 * rows)
            if np.sum(is_bare := counts < max(len(fields), 1)) > 1:
                has = (
                    f"only {_counted(counts.min(), 'equation')}" if counts.min() else "no equation"
                )
                where = self._stretch(points[rows[is_bare]])
                yield Gap(fields or self._symbol.fields, f"there is {has} at {where}")

    def _in_force(self, name: str, points: np.ndarray) -> np.ndarray | int:
        """The number of an equation's components that no mask switches off."""
        term = self._symbol.terms[name]
        if not (term.usage.branches and self._symbol.is_linear):
            return term.usage.components
        return term.slopes(points, any_state(self._problem, len(points))).any(2).sum(1)

    def _outside(self) -> Iterator[Gap]:
        """As a delay does, if the domain does not begin with its history."""
        for name, term in self._symbol.terms.items():
            if term.usage.elsewhere and not isinstance(self._problem.terms[name], Summed):
                points = survey(self._symbol.sets[name], self._coordinates, 512)
                slopes = term.slopes(points, any_state(self._problem, len(points)))
                if (is_bare := (abs(slopes[..., OUTSIDE]) > 0).any(1)).any():
                    yield Gap(
                        sorted({request.field for request in term.usage.elsewhere}),
                        f"term {name!r} reads it outside the domain at "
                        f"{self._stretch(points[is_bare])}; widen the domain, and state it there",
                    )

    def _intervals(self, name: str) -> list[tuple[float, float]]:
        """The connected parts of a domain with one coordinate in space."""
        walls = wall_samples(self._problem.domain, self._coordinates)
        axis = self._coordinates.index(name)
        ends = np.unique(np.concatenate([[], *(points[:, axis] for points, _ in walls)]))
        if name in self._problem.domain.periodic or len(ends) % 2 or len(ends) > 64:
            return []
        return list(zip(ends[::2], ends[1::2], strict=True))

    def _along(self, name: str, ends: tuple[float, float]) -> Iterator[Gap]:
        """In time or on a line, the conditions may be anywhere, and must add up to the order."""
        symbol, axis = self._symbol, self._coordinates.index(name)
        lines = symbol.inside if len(self._coordinates) > 1 else symbol.inside[:1]
        places = {}
        for term in self._conditions:
            stops = np.unique(survey(symbol.sets[term], self._coordinates, 256)[:, axis])
            if len(stops) <= 64:
                is_near = abs(stops - np.mean(ends)) < (0.5 + _INSET) * np.ptp(ends)
                places[term] = stops[is_near | self._joins(term)]
            elif name != TIME or not is_extruded(symbol.sets[term]):
                return
        stops = np.unique(np.concatenate([[], *places.values()]))
        counts = [self._count(_moved(lines, axis, stop), 1.0, list(places)) for stop in stops]
        stated = sum(counts, np.zeros(len(lines), int))
        rows = np.argsort(stated, kind="stable")[:4]
        needed = np.array([self._order(lines[row], axis, ends) for row in rows])
        if not (needed > stated[rows]).any():
            return
        worst = (needed - stated[rows]).argmax()
        row = rows[worst]
        faces = ends[:1] if name == TIME else ends
        at_ends = [self._count(_moved(lines[[row]], axis, end), 1.0, list(places)) for end in faces]
        bare = _moved(lines[stated == stated[row]], axis, faces[np.argmin(at_ends)])
        yield Gap(
            self._unread(bare, list(places)),
            f"the equations need {_counted(needed[worst], 'condition')} along {name} and have "
            f"{stated[row] or 'none'}; add one at {self._stretch(bare)}",
        )

    def _order(self, line: np.ndarray, axis: int, ends: tuple[float, float]) -> int:
        """Less one for each solution that is singular at an end, as on an axis."""
        symbol, total = self._symbol, 0
        along = np.eye(len(line))[axis]
        across = 1j * (1 - along) * self._direction(7)
        for solid in self._solids:
            low, high = np.clip(solid.bounds[self._coordinates[axis]], *ends)
            shares = np.array([0, 1, *_STATIONS])
            lines = np.tile(line, (len(shares), 1))
            points = _moved(lines, axis, (1 - shares) * low + shares * high)
            inner = _moved(lines, axis, low + (high - low) * shares.clip(_INSET, 1 - _INSET))
            is_held = holds(solid, self._coordinates, inner)
            if low == high or not is_held[:3].all():
                continue
            orders = []
            for state in self._states(points[is_held]):
                points[points[:, axis] == 0, axis] = 1e-40 * (high - low)  # for 1 / r
                matrix = symbol.matrix(points[is_held], state, along, across, inner[is_held])
                first, last, *inside = np.isfinite(roots(matrix)).sum(1)
                order = min(inside)
                # Where the leading coefficient changes its sign, regularity is a condition.
                far = np.polynomial.polynomial.polyval(1e12, matrix[2:].swapaxes(0, 1))
                signs = np.linalg.slogdet(far)[0]
                is_regular = np.all((signs / signs[0]).real > 0)
                orders.append(is_regular * (min(first, order) + min(last, order) - order))
            total += max(min(orders), 0)
        return total

    def _on_walls(self) -> Iterator[Gap]:
        symbol = self._symbol
        instants = [n for n in self._conditions if self._instant(symbol.sets[n]) is not None]
        others = [name for name in self._conditions if name not in instants]
        # A condition that joins two places may be the one for any wall.
        least = self._problem.domain.dimension - 1
        joining = [n for n in others if symbol.sets[n].dimension >= least and self._joins(n)]
        spare = sum(symbol.terms[name].usage.components for name in joining)
        local = [n for n in others if n not in joining and symbol.sets[n].dimension >= least]
        for solid in self._solids:
            for wall in wall_samples(solid, self._coordinates):
                pairs = zip(wall, self._between_terms(*wall), strict=True)
                points, normals = map(np.vstack, pairs)
                stated = spare + self._count(points, normals, local)
                for count in np.unique(stated):
                    rows = np.flatnonzero(stated == count)
                    rows = np.random.default_rng(0).permutation(rows)[: 16 if count else 256]
                    needed = self._decaying(points[rows], normals[rows])
                    if self._problem.pieces:  # the piece behind an interface has its own waves
                        needed += self._decaying(points[rows], -normals[rows])
                    if np.sum(needed > count) < 2:
                        continue
                    is_all = np.all(needed > count)
                    bare = points[stated == count] if is_all else points[rows[needed > count]]
                    yield Gap(
                        self._unread(bare, local),
                        f"the boundary at {self._stretch(bare)} needs "
                        f"{_counted(needed.max(), 'condition')} and has {count or 'none'}",
                    )

    def _decaying(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """How many short waves decay from each point of a wall into the domain."""
        symbol = self._symbol
        along = normals * symbol.spans
        along /= np.linalg.norm(along, axis=1, keepdims=True)
        inner = points - _INSET * symbol.spans * along
        is_space = np.isin(self._coordinates, spatial(self._problem.domain))
        tangents = self._direction(1) * is_space
        tangents = tangents - along * (along @ tangents)[:, None]
        counts = []
        for state in self._states(points):
            most = 0
            for in_time, in_space in _FREQUENCIES[: 2 + self._is_time.any()]:
                across = in_time * self._arrow() * self._is_time + 1j * in_space * tangents
                found = roots(symbol.matrix(points, state, along, across, inner))
                is_decaying = found.real > np.maximum(_LEAST_DECAY, 1e-2 * abs(found))
                most = np.maximum(most, is_decaying.sum(1))
            counts.append(most)
        return np.min(counts, axis=0) * self._problem.domain.contains(inner)

    def _arrow(self) -> complex:
        """1 if time runs forwards and -1 if backwards. Else no flow counts as an inflow."""
        domain = self._problem.domain
        if not self._is_time.any() or TIME in domain.periodic or not is_extruded(domain):
            return 1j
        times = {self._instant(self._symbol.sets[name]) for name in self._conditions} - {None}
        start, end = domain.bounds[TIME]
        return 1 if times <= {start} else -1 if times == {end} else 1j

    def _count(
        self, points: np.ndarray, normals: np.ndarray | float, names: Sequence[str]
    ) -> np.ndarray:
        """The number of independent conditions at each point."""
        symbol = self._symbol
        held = {name: symbol.holding(name, points) for name in names}
        names = [name for name in names if held[name].any()]
        joining = [name for name in names if self._joins(name)]
        count = np.zeros(len(points), int)
        for name in joining:
            count += held[name] * symbol.terms[name].usage.components
        terms = {name: symbol.terms[name] for name in names if name not in joining}
        jets = list(
            {jet: 0 for t in terms.values() for jet in t.jets if jet.field in symbol.fields}
        )
        if not jets:
            return count
        state, blocks = any_state(self._problem, len(points)), []
        for name, term in terms.items():
            columns = [term.jets.index(jet) if jet in term.jets else ELSEWHERE for jet in jets]
            slopes = term.slopes(points, state, normals)
            slopes[..., ELSEWHERE] = 0
            blocks.append(np.where(held[name][:, None, None], slopes[..., columns], 0))
        matrix = np.concatenate(blocks, axis=1)
        is_finite = np.isfinite(matrix).all(axis=(1, 2))
        for axis in (2, 1, 2):
            matrix = np.nan_to_num(matrix / abs(matrix).max(axis, keepdims=True))
        rank = np.linalg.matrix_rank(matrix, 1e-11)
        return count + np.where(is_finite, rank, matrix.shape[1])

    def _joins(self, name: str) -> bool:
        """Whether a condition reads the fields at other points than its own."""
        term = self._symbol.terms[name]
        if isinstance(self._problem.terms[name], Summed) or not term.usage.elsewhere:
            return bool(term.usage.elsewhere)
        points = survey(self._symbol.sets[name], self._coordinates, 64)
        return bool(
            term.slopes(points, any_state(self._problem, len(points)))[..., ELSEWHERE].any()
        )

    def _states(self, points: np.ndarray) -> list[np.ndarray]:
        if self._values is None:
            return [any_state(self._problem, len(points))]
        state = state_of(self._values, points, self._symbol.box)
        change = np.zeros_like(state)
        change[..., 0] = self._doubt * any_state(self._problem, 1)[..., 0]
        return [state + change, state - change]

    def _between_terms(self, points: np.ndarray, normals: np.ndarray) -> list[np.ndarray]:
        """Some of the points, slid along their wall to between any two ends of terms' sets."""
        found = [np.zeros((0, 2 * points.shape[1]))]
        for axis, name in enumerate(self._coordinates):
            ends = np.unique([own.bounds[name] for own in self._symbol.sets.values()])
            rows = np.flatnonzero(normals[:, axis] == 0)[:: len(points) // 8 + 1]
            low, high = points[:, axis].min(), points[:, axis].max()
            for pair, share in itertools.product(itertools.pairwise(ends), (0.4, 0.6)):
                place = pair[0] + share * (pair[1] - pair[0])
                if len(ends) > 2 and low < place < high:
                    found.append(np.hstack([_moved(points[rows], axis, place), normals[rows]]))
        points, normals = np.hsplit(np.vstack(found), 2)
        if not len(points):
            return [points, normals]
        step = _INSET * self._symbol.spans * normals
        inner, outer = (self._problem.domain.contains(points + own) for own in (-step, step))
        is_kept = inner & ~outer & self._problem.domain.contains(points)
        return [points[is_kept], normals[is_kept]]

    def _direction(self, size: float) -> np.ndarray:
        return size * np.random.default_rng(1).uniform(0.5, 1, len(self._coordinates))

    def _instant(self, where: Domain) -> float | None:
        first, last = where.bounds.get(TIME, (0, 1))
        return first if first == last else None

    def _unread(self, points: np.ndarray, names: Sequence[str]) -> list[str]:
        """The fields that no condition reads there, or else all."""
        symbol = self._symbol
        there = [name for name in names if symbol.holding(name, points).mean() > 0.5]
        read = {jet.field for name in there for jet in symbol.terms[name].jets}
        return [field for field in symbol.fields if field not in read] or symbol.fields

    def _stretch(self, points: np.ndarray) -> str:
        """The ranges of the coordinates that do not run from end to end, and an example."""
        low, high = points.min(0), points.max(0)
        is_part = high - low < 0.9 * self._symbol.spans
        words = [
            f"{name} = {a:.4g}" if f"{a:.4g}" == f"{b:.4g}" else f"{name} from {a:.4g} to {b:.4g}"
            for name, a, b in np.array([self._coordinates, low, high], object).T[is_part]
        ]
        example = place_in_words(self._coordinates, points[len(points) // 2])
        if np.all(low[is_part] == high[is_part]):
            return ", ".join(words) or f"points such as {example}"
        return f"{', '.join(words)} (such as {example})"


def _moved(points: np.ndarray, axis: int, places: float | np.ndarray) -> np.ndarray:
    moved = points.copy()
    moved[:, axis] = places
    return moved


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
