"""Simplices in any dimension, and the splitting of their edges, which leaves no hanging node."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_AT_END = 1e-6  # of an edge's length; a place this near to an end is that end
_OFF_CORNER = 1e-3  # the share of each other corner in a probe, which keeps it off the cell's faces

Places = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the two ends of some edges, the fraction of the way at which to split each, or NaN."""


class Triangulation(NamedTuple):
    """Points, and rows of their numbers. Those `on_curve` only approximate a boundary."""

    points: np.ndarray
    cells: np.ndarray
    on_curve: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, cells: np.ndarray) -> "Triangulation":
        return cls(points, cells.astype(np.int64, copy=False), np.zeros(len(points), bool))

    def any_corner(self, flags: np.ndarray) -> np.ndarray:
        return functools.reduce(np.logical_or, flags[self.cells.T])

    def probes(self) -> np.ndarray:
        """A point in each cell, near a corner that is off all curves, which chords may cross."""
        weights = np.full(self.cells.shape, _OFF_CORNER)
        is_off = ~self.on_curve[self.cells]
        weights[np.arange(len(weights)), is_off.argmax(axis=1)] += is_off.any(axis=1)
        weights /= weights.sum(axis=1, keepdims=True)
        return np.einsum("ck,ckd->cd", weights, self.points[self.cells])


def times(left: Triangulation, right: Triangulation) -> Triangulation:
    """The product. Each pair of cells gives a simplex for every staircase through its corners."""
    outer, inner = np.indices((len(left.points), len(right.points))).reshape(2, -1)
    first = np.sort(left.cells) * len(right.points)
    second = np.sort(right.cells)
    length = first.shape[1] + second.shape[1] - 2
    cells = []
    for lefts in itertools.combinations(range(length), first.shape[1] - 1):
        path = np.cumsum([0, *np.isin(range(length), lefts)], dtype=int)
        corners = first[:, None, path] + second[None, :, np.arange(length + 1) - path]
        cells.append(corners.reshape(-1, length + 1))
    return Triangulation.of(np.hstack([left.points[outer], right.points[inner]]), np.vstack(cells))


def split(
    grid: Triangulation, near: np.ndarray, places: Places, curved: bool = False
) -> Triangulation:
    """Splits edges where `places` says. All cells around such an edge must be `near`.

    Every cell takes its edges in one order, the longest first, so neighbours split a face alike.
    """
    pairs = np.array(list(itertools.combinations(range(grid.cells.shape[1]), 2)))

    def keys_of(cells: np.ndarray) -> np.ndarray:
        first, second = (cells[:, corner] for corner in pairs.T)
        return np.minimum(first, second) << 32 | np.maximum(first, second)

    done = [grid.cells[~near]]
    cells = grid.cells[near]
    keys = np.unique(keys_of(cells))
    start, stop = np.divmod(keys, 2**32)
    fractions = places(grid.points[start], grid.points[stop])
    on_curve = grid.on_curve.copy()
    on_curve[start[fractions <= _AT_END]] |= curved
    on_curve[stop[fractions >= 1 - _AT_END]] |= curved
    chosen = (fractions > _AT_END) & (fractions < 1 - _AT_END)
    if not chosen.any():
        return grid._replace(on_curve=on_curve)
    keys, start, stop, fractions = (array[chosen] for array in (keys, start, stop, fractions))
    spans = grid.points[stop] - grid.points[start]
    sizes = np.ptp(grid.points, axis=0)
    lengths = np.linalg.norm(spans / np.where(sizes, sizes, 1)[None], axis=1)
    ranks = np.argsort(np.argsort(lengths))

    while len(cells):
        cell_keys = keys_of(cells)
        edges = np.searchsorted(keys, cell_keys).clip(max=len(keys) - 1)
        urgency = np.where(keys[edges] == cell_keys, ranks[edges], -1)
        is_due = urgency.max(axis=1) >= 0
        done.append(cells[~is_due])
        rows = np.flatnonzero(is_due)
        best = urgency[is_due].argmax(axis=1)
        halves = np.stack([cells[rows], cells[rows]])
        for half, corner in zip(halves, pairs[best].T, strict=True):
            half[np.arange(len(rows)), corner] = len(grid.points) + edges[rows, best]
        cells = np.concatenate(halves)
    points = np.vstack([grid.points, grid.points[start] + fractions[:, None] * spans])
    added = curved | (on_curve[start] & on_curve[stop])
    return Triangulation(points, np.vstack(done), np.concatenate([on_curve, added]))


def split_by_plane(
    grid: Triangulation,
    normal: np.ndarray,
    level: float,
    rounding: float,
    within: tuple[Any, Any] = (-np.inf, np.inf),
) -> Triangulation:
    """Splits along the plane `points @ normal == level`, as far as it lies `within` a box."""

    def height(points: np.ndarray) -> np.ndarray:
        heights = points @ normal - level
        return np.where(abs(heights) > rounding, heights, 0)

    def places(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        first, second = map(height, (start, stop))
        fractions = first / np.where(first * second < 0, first - second, np.nan)
        crossings = start + fractions[:, None] * (stop - start)
        is_within = ((crossings >= within[0]) & (crossings <= within[1])).all(axis=1)
        return np.where(is_within, fractions, np.nan)

    heights = height(grid.points)
    return split(grid, grid.any_corner(heights < 0) & grid.any_corner(heights > 0), places)
