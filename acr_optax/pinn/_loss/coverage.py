"""Whether the terms determine the solution: an equation everywhere, and enough conditions.

A solver cannot tell. Where a condition is missing, the solutions may differ only in a layer that
every resolution is too coarse to show. So the conditions are counted.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from acr_optax.pinn._geometry import is_extruded, spatial
from acr_optax.pinn._geometry.host import wall_samples
from acr_optax.pinn._loss.counts import INSET, Counts, Ends, moved
from acr_optax.pinn._loss.frozen import ELSEWHERE, OUTSIDE
from acr_optax.pinn._loss.symbol import SAME_SLOPE, Symbol, Values
from acr_optax.pinn._model.data import Data
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.integrals import Summed
from acr_optax.pinn._model.materials import place_in_words, probe_points

MOST_ISOLATED = 8  # a larger set of `Points` may stand for a wall
_MOST_PLACES = 64  # of a condition along an axis; with more it runs along that axis
_MOST_E_FOLDINGS = 50  # rounding errors of 1e-16 pass the solution's size after 37


class Gap(NamedTuple):
    """The fields that the terms do not determine, and why."""

    fields: Sequence[str]
    reason: str


def find_gap(symbol: Symbol, values: Values | None = None, doubt: float = 0) -> Gap | None:
    """The first one. The arguments are those of `Counts`."""
    return next(_gaps(Counts(symbol, values, doubt)), None) if _is_solid(symbol) else None


def find_surplus(symbol: Symbol) -> dict[str, str] | None:
    """A coordinate that acts as time under another name, and has a condition at its end."""
    domain = symbol.problem.domain
    is_plain = _is_solid(symbol) and not (symbol.has_measurements or symbol.problem.unknowns)
    if TIME in symbol.coordinates or len(spatial(domain)) < 2 or not is_plain:
        return None
    counts = Counts(symbol)
    for name in spatial(domain):
        axis = symbol.coordinates.index(name)
        ends = domain.bounds[name]
        start, end = (moved(symbol.inside[:8], axis, place) for place in ends)
        if name in domain.periodic or not domain.contains(np.vstack([start, end])).all():
            continue
        normals = moved(0 * end, axis, 1)
        last = counts.stated(end, symbol.conditions, normals).min()
        if not last or counts.decaying(end, normals).any():
            continue
        stated = last + counts.stated(start, symbol.conditions, -normals).min()
        if 0 < (order := counts.order(end[0], axis, ends)) < stated:
            reason = f"the equations take {_counted(order, 'condition')} along {name}"
            return {"name": name, "reason": f"{reason}, and have {stated}"}
    return None


def _is_solid(symbol: Symbol) -> bool:
    is_full = symbol.problem.domain.dimension == len(symbol.coordinates)
    return bool(is_full and symbol.equations and symbol.fields)


def _gaps(counts: Counts) -> Iterator[Gap]:
    symbol = counts.symbol
    domain = symbol.problem.domain
    terms = symbol.problem.terms.values()
    tables = [term.table.points for term in terms if isinstance(term, Data) and term.weight]
    if len(symbol.coordinates) > 1:
        large = [name for name, where in symbol.sets.items() if (where.size or 0) > MOST_ISOLATED]
        tables += [symbol.sample(name, 1) for name in large]
    # Scattered values may determine what no condition does, unless they are all initial values.
    start = np.where(symbol.is_time, symbol.box[0], np.nan)
    if not all((points == start).any(1).all() for points in tables):
        return
    yield from _in_the_interior(counts)
    yield from _outside(symbol)
    if TIME in symbol.coordinates:
        if TIME not in domain.periodic and is_extruded(domain) and not tables:
            yield from _along(counts, TIME, domain.bounds[TIME])
        yield from _on_walls(counts, counts.decaying)
    elif len(across := spatial(domain)) == 1:
        for ends in _intervals(symbol, across[0]):
            yield from _along(counts, across[0], ends)
    elif len(symbol.fields) == 1 and symbol.order == 1:
        yield from _on_streamlines(counts)
    else:
        yield from _on_walls(counts, counts.decaying)


def _in_the_interior(counts: Counts) -> Iterator[Gap]:
    symbol = counts.symbol
    points = np.vstack([probe_points(solid, symbol.coordinates, 2048) for solid in counts.solids])
    for rows, names, fields in symbol.systems(points):
        equations = np.zeros(len(rows), int)
        for name in names:
            usage = symbol.usages[name]
            if usage.branches and symbol.is_linear:  # a mask may switch it off
                equations += symbol.slopes(name, points[rows]).any(2).sum(1)
            else:
                equations += usage.components
        if np.sum(is_lacking := equations < max(len(fields), 1)) > 1:
            least = equations.min()
            has = f"is only {least} of {len(fields)} equations" if least else "is no equation"
            where = _region_in_words(symbol, points[rows[is_lacking]])
            yield Gap(fields or symbol.fields, f"there {has} at {where}")


def _outside(symbol: Symbol) -> Iterator[Gap]:
    """Reads beyond the domain, as by a delay whose history is not stated."""
    for name, usage in symbol.usages.items():
        if not usage.elsewhere or isinstance(symbol.problem.terms[name], Summed):
            continue
        points = symbol.sample(name, 512)
        slopes = [symbol.slopes(name, points, size=size) for size in (1, 2)]
        first, second = (slope[..., OUTSIDE] / slope[..., ELSEWHERE] for slope in slopes)
        # A place that moves with the fields, as a front does, is not known yet.
        is_lacking = ((abs(first) > 0) & np.isclose(first, second, SAME_SLOPE, 0)).any(1)
        if is_lacking.any():
            where = _region_in_words(symbol, points[is_lacking])
            yield Gap(
                sorted({request.field for request in usage.elsewhere}),
                f"term {name!r} reads it outside the domain at {where}; widen the domain, and "
                "state it there",
            )


def _intervals(symbol: Symbol, name: str) -> list[Ends]:
    """The connected parts of a domain with one coordinate in space."""
    domain = symbol.problem.domain
    walls = [points for points, _ in wall_samples(domain, [name])]
    ends = np.unique(np.concatenate([[], *walls], axis=None))
    if name in domain.periodic or len(ends) % 2 or len(ends) > _MOST_PLACES:
        return []
    return list(zip(ends[::2], ends[1::2], strict=True))


def _along(counts: Counts, name: str, ends: Ends) -> Iterator[Gap]:
    """In time or on a line, the conditions may be anywhere, and must add up to the order."""
    symbol = counts.symbol
    axis = symbol.coordinates.index(name)
    is_line = len(symbol.coordinates) == 1
    places = {}
    for term in symbol.conditions:
        stops = np.unique(symbol.sample(term, 256)[:, axis])
        if len(stops) <= _MOST_PLACES:
            is_near = abs(stops - np.mean(ends)) < (0.5 + INSET) * np.ptp(ends)
            places[term] = stops[is_near | counts.joins(term)]
        elif name != TIME or not is_extruded(symbol.sets[term]):
            return
    names = list(places)
    lines = symbol.inside[: 1 if is_line else None]
    stops = np.unique(np.concatenate([[], *places.values()]))
    stated = np.zeros(len(lines), int)
    for stop in stops:
        stated += counts.stated(moved(lines, axis, stop), names)
    row = stated.argmin()
    if (needed := counts.order(lines[row], axis, ends)) > stated[row]:
        faces = ends[:1] if name == TIME else ends
        face = min(faces, key=lambda end: counts.stated(moved(lines[[row]], axis, end), names)[0])
        lacking = moved(lines[stated == stated[row]], axis, face)
        yield Gap(
            _unread(symbol, lacking, names),
            f"the equations need {_counted(needed, 'condition')} along {name} and have "
            f"{stated[row] or 'none'}; add one at {_region_in_words(symbol, lacking)}",
        )
    # Time stepping follows any growth, but one polynomial from end to end does not.
    unknowns = len(symbol.problem.unknowns)
    is_marched = name == TIME and not unknowns and np.all(stops == ends[0])
    is_one_way = is_line and len(stops) == 1 and stated[row] <= needed + unknowns
    if is_one_way and needed and not (is_marched or any(map(counts.joins, names))):
        for end in ends:
            if (growth := counts.e_foldings(axis, stops[0], end)) > _MOST_E_FOLDINGS:
                yield Gap(
                    symbol.fields,
                    f"rounding errors grow by exp({growth:.0f}) on the way to {name} = {end:.4g}; "
                    "add a condition there, or call the coordinate t and start from known values",
                )


def _on_streamlines(counts: Counts) -> Iterator[Gap]:
    """A steady flow takes its values where it enters, or just as well where it leaves."""
    symbol = counts.symbol
    inflow, outflow = (
        next(_on_walls(counts, functools.partial(counts.entering, sign)), None) for sign in (1, -1)
    )
    if inflow and outflow:
        boundary = symbol.problem.domain.boundary
        if all(boundary.contains(symbol.sample(name, 64)).all() for name in symbol.conditions):
            yield inflow


def _on_walls(counts: Counts, need: Callable[..., np.ndarray]) -> Iterator[Gap]:
    """Walls that lack conditions. `need` gives the number for some points and normals."""
    symbol = counts.symbol
    names = [
        name
        for name in symbol.conditions
        if name not in symbol.instants and symbol.sets[name].dimension >= len(symbol.spans) - 1
    ]
    # A condition that joins two places may be the one for any wall.
    local = [name for name in names if not counts.joins(name)]
    spare = sum(symbol.usages[name].components for name in names if name not in local)
    for solid in counts.solids:
        for wall in wall_samples(solid, symbol.coordinates):
            points, normals = _with_points_between_terms(symbol, *wall)
            stated = spare + counts.stated(points, local, normals)
            for count in np.unique(stated):
                rows = np.flatnonzero(stated == count)
                rows = np.random.default_rng(0).permutation(rows)[: 16 if count else 256]
                needed = need(points[rows], normals[rows])
                if symbol.problem.pieces:  # the piece behind an interface has its own waves
                    needed += need(points[rows], -normals[rows])
                if np.sum(is_lacking := needed > count) > 1:
                    lacking = points[stated == count if is_lacking.all() else rows[is_lacking]]
                    yield Gap(
                        _unread(symbol, lacking, local),
                        f"the boundary at {_region_in_words(symbol, lacking)} needs "
                        f"{_counted(needed.max(), 'condition')} and has {count or 'none'}",
                    )


def _with_points_between_terms(
    symbol: Symbol, points: np.ndarray, normals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Adds some that are slid along their wall into each gap between the terms' bounds."""
    contains = symbol.problem.domain.contains
    found = [(points, normals)]
    for axis, name in enumerate(symbol.coordinates):
        ends = np.unique([where.bounds[name] for where in symbol.sets.values()])
        rows = np.flatnonzero(normals[:, axis] == 0)[:: len(points) // 8 + 1]
        places = np.outer(np.diff(ends), [0.4, 0.6]) + ends[:-1, None]
        places = places[(points[:, axis].min() < places) & (places < points[:, axis].max())]
        if len(ends) > 2 and len(rows) and len(places):
            slid = moved(points[rows].repeat(len(places), 0), axis, np.tile(places, len(rows)))
            rows = rows.repeat(len(places))
            step = INSET * symbol.spans * normals[rows]
            is_on_wall = contains(slid) & contains(slid - step) & ~contains(slid + step)
            found.append((slid[is_on_wall], normals[rows[is_on_wall]]))
    return np.vstack([pair[0] for pair in found]), np.vstack([pair[1] for pair in found])


def _unread(symbol: Symbol, points: np.ndarray, names: Sequence[str]) -> list[str]:
    """The fields that no condition reads there, or else all."""
    there = [name for name in names if symbol.holding(name, points).mean() > 0.5]
    read = {jet.field for name in there for jet in symbol.terms[name].jets}
    return [field for field in symbol.fields if field not in read] or symbol.fields


def _region_in_words(symbol: Symbol, points: np.ndarray) -> str:
    """The ranges of the coordinates that do not run from end to end, and an example."""
    low = points.min(0)
    high = points.max(0)
    is_part = high - low < 0.9 * symbol.spans
    ranges = itertools.compress(zip(symbol.coordinates, low, high, strict=True), is_part)
    words = ", ".join(
        f"{name} = {a:.4g}" if f"{a:.4g}" == f"{b:.4g}" else f"{name} from {a:.4g} to {b:.4g}"
        for name, a, b in ranges
    )
    example = place_in_words(symbol.coordinates, points[len(points) // 2])
    if np.all(low[is_part] == high[is_part]):
        return words or f"points such as {example}"
    return f"{words} (such as {example})"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
