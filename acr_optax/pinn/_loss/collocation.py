"""Collocation points on the host, in any number and any window of time."""

import functools
import math

import jax
import numpy as np

from acr_optax.pinn._core.bisection import RESOLUTION
from acr_optax.pinn._geometry import Domain, host_sample, is_extruded
from acr_optax.pinn._loss.blocks import Window, part_during
from acr_optax.pinn._loss.breakpoints import Breakpoints
from acr_optax.pinn._loss.conditions import Batch, in_order, measured_rows
from acr_optax.pinn._model.data import Data
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.problem import Problem


class CollocationPoints:
    def __init__(self, problem: Problem, seed: int = 0) -> None:
        self._problem = problem
        self._domain = problem.domain
        self._solids = list(problem.pieces.values()) or [problem.domain]
        self._extra_count = seed % 61  # a lattice of another size has other points
        self._kept: dict[str, Batch] = {}
        self._at = functools.lru_cache(64)(lambda where, time: where.at(t=time))
        self._sample = functools.lru_cache(64)(self._sample)
        self._ranges = functools.lru_cache(64)(self._ranges)

    @functools.cached_property
    def breakpoints(self) -> Breakpoints:
        return Breakpoints(self._problem)

    def for_check(
        self, name: str, count: int, window: Window | None, cells: np.ndarray | None = None
    ) -> Batch | None:
        """Validation points: uniform ones, those from `keep`, and some at each switch and peak.

        Args:
            cells: Boxes that each need points at their own switches.
        """
        if not (uniform := self.of_term(name, count, window, crowded=False)):
            return None
        box = np.array(list(self._domain.bounds.values()), float).T
        if window:
            box[:, self._domain.coordinates.index(TIME)] = window
        parts = [uniform]
        share = uniform.weights[0]
        kept = self._kept.get(name)
        if kept := kept and self._within(kept.points, kept.extra, window):
            parts.append(kept._replace(weights=np.full(len(kept.points), share)))
        if found := self.breakpoints.points(name, box[None] if cells is None else cells):
            # The uniform points already sample a feature that is wider than their spacing.
            weights = found.weights.clip(max=share if cells is None else 1)
            parts.append(found._replace(weights=weights))
        return joined(parts)

    def keep(self, name: str, batch: Batch) -> None:
        """Adds points to all later validations of a term."""
        self._kept[name] = joined([*filter(None, [self._kept.get(name)]), batch])

    def of_term(self, name: str, count: int, window: Window | None, crowded: bool) -> Batch | None:
        """About `count` points, or all of a finite set, or `None` if the window has none.

        Args:
            crowded: Whether to cluster them at the ends of each range, as Chebyshev points do.
        """
        term = self._problem.terms[name]
        if isinstance(term, Data):
            return self._within(*measured_rows(term), window)
        return self.of_set(term.where, count, window, crowded)

    def of_set(
        self, where: Domain, count: int, window: Window | None, crowded: bool
    ) -> Batch | None:
        count = _rounded(count)
        if where.size:
            return self._within(*self._sample(where, where.size, False), window)
        if window is None:
            return _batch(*self._sample(where, count, crowded))
        if not is_extruded(where):
            part = part_during(where, *window)
            return self.of_set(part, count, None, crowded) if part else None
        points, extra = self._sample(where, count, crowded)
        first, last = where.bounds[TIME]
        start = max(window[0], first)
        stop = min(window[1], last)
        if first == last:
            return self._within(points, extra, window)
        if start >= stop:
            return None
        points = points.copy()
        axis = self._domain.coordinates.index(TIME)
        times = start + (stop - start) * (points[:, axis] - first) / (last - first)
        # Rounding must not carry a point across a switch at the window's end.
        margin = min(RESOLUTION * max(abs(first), abs(last)), stop - start) / 4
        points[:, axis] = times.clip(start + margin, stop - margin)
        return _batch(points, extra)

    def probe(self, count: int, window: Window | None = None) -> Batch:
        probe = self.of_set(self._domain, count, window, crowded=False)
        assert probe
        return probe._replace(extra={})

    def interfaces(self, time: float) -> list[Domain]:
        """Each piece's section at a time. If it does not move, one section serves all times."""
        middle = sum(self._domain.bounds[TIME]) / 2
        return [self._at(solid, middle if is_extruded(solid) else time) for solid in self._solids]

    def of_interface(self, time: float, count: int, crowded: bool) -> Batch:
        """About `count` points in each of the `interfaces`."""
        parts = [
            self.of_set(interface, count, None, crowded) for interface in self.interfaces(time)
        ]
        return _batch(np.concatenate([part.points for part in parts if part]), {})

    def count_for(self, where: Domain, modes: np.ndarray, density: float) -> int:
        """How many points of a set determine a function with so many modes along each axis."""
        spans = [where.bounds[name] for name in self._domain.coordinates]
        free = sorted(n for n, (low, high) in zip(modes, spans, strict=True) if low < high)
        faces = 1 if len(free) == where.dimension else 2 * len(free)
        count = density * faces * math.prod(free[len(free) - where.dimension :])
        return math.ceil(count)

    def is_box(self) -> bool:
        return all(len(self._ranges(solid)) == len(solid.coordinates) for solid in self._solids)

    def _sample(self, where: Domain, count: int, crowded: bool) -> tuple[np.ndarray, dict]:
        points, normals = host_sample(where, count + self._extra_count)
        is_solid = where.dimension == len(where.coordinates)
        ranges = self._ranges(where)
        for axis, name in enumerate(where.coordinates if crowded else ()):
            if name not in self._domain.periodic and (axis in ranges or is_solid):
                moved = _crowded(where, points, axis)
                if axis not in ranges:  # half stay, or a hole would leave a gap behind it
                    stays = (np.arange(len(points)) % 2 == 0) | ~where.contains(moved)
                    moved[stays] = points[stays]
                points = moved
        return in_order(where, self._domain.coordinates, points, normals)

    def _ranges(self, where: Domain) -> list[int]:
        """The axes along which the set is extruded."""
        points = host_sample(where, 2048)[0]
        low, high = np.array([where.bounds[name] for name in where.coordinates]).T
        elsewhere = low + (high - low) * np.random.default_rng(0).random(points.shape)
        axes = np.arange(points.shape[1])
        return [
            a for a in axes.tolist() if where.contains(np.where(axes == a, elsewhere, points)).all()
        ]

    def _within(self, points: np.ndarray, extra: dict, window: Window | None) -> Batch | None:
        rows = np.arange(len(points))
        if window:
            times = points[:, self._domain.coordinates.index(TIME)].clip(*self._domain.bounds[TIME])
            rows = rows[(window[0] <= times) & (times <= window[1])]
        return _batch(points[rows], {n: c[rows] for n, c in extra.items()}) if len(rows) else None


def joined(batches: list[Batch]) -> Batch:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *batches)


def _rounded(count: int) -> int:
    """Rounds up to one of a few sizes, since each new size of lattice needs a search."""
    return math.ceil(2 ** (math.ceil(4 * math.log2(count)) / 4))


def _crowded(where: Domain, points: np.ndarray, axis: int) -> np.ndarray:
    low, high = where.bounds[where.coordinates[axis]]
    share = (points[:, axis] - low) / (high - low or 1)
    moved = points.copy()
    moved[:, axis] = low + (high - low) * np.sin(np.pi / 2 * share) ** 2
    return moved


def _batch(points: np.ndarray, extra: dict) -> Batch:
    return Batch(points, np.full(len(points), 1 / len(points)), extra)
