"""Finds the switches and the narrow peaks of a traced function, by bisection with intervals."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from acr_optax.pinn._core import programs
from acr_optax.pinn._core.enclosure import Enclosure
from acr_optax.pinn._core.intervals import HIDDEN, STEEP, SWITCH, Interval

MAX_SWITCHES = 50_000  # of one term along one coordinate
RESOLUTION = 2.0**-46  # of a coordinate's size; switches closer than this count as one
_ROUNDING = 2.0**-52  # float64's
_NARROW = 1 / 128  # of a span; a solver's usual points see a wider peak
_NUMBERS_AT_ONCE = 2**17  # so that the intervals stay in the cache
_INSET = 0.0123  # of a box's width, which keeps its samples off round numbers
_LEVELS_AN_AXIS = 36  # halvings, to 1e-11 of a span
# A switch along a line doubles its boxes at every halving, and one at a spot does not. So a box is
# in a crowd if over `_CROWD` others descend from its ancestor `_GENERATIONS` halvings back.
_GENERATIONS = 8
_CROWD = 32
_LOST_PULSE = 1e9  # a pulse within one rounding matters if it is this much higher than its sides

Meets = Callable[[np.ndarray], np.ndarray]
"""Tells which boxes hold any of the set that is searched. It may be slow."""


class Leaves(NamedTuple):
    """Leaves of a tree of bisections. `boxes` has the axes (box, end, coordinate).

    Attributes:
        counts: How many like it each stands for, where there were too many to follow all.
        roots: The number of the box that each is a part of.
        paths: The halves that led to each, a bit for each.
    """

    boxes: np.ndarray
    counts: np.ndarray
    roots: np.ndarray
    paths: np.ndarray

    @classmethod
    def of(cls, boxes: np.ndarray) -> "Leaves":
        numbers = np.arange(len(boxes))
        return cls(boxes, np.ones(len(boxes)), numbers, numbers << _GENERATIONS)

    def take(self, rows: np.ndarray) -> "Leaves":
        return Leaves(*(column[rows] for column in self))


class SwitchSearch:
    """Searches a jaxpr whose first inputs are coordinates. Use inside `precision.on_host()`."""

    def __init__(self, program: Any) -> None:
        self._program = program
        self._width = 0

    def flags(self, boxes: np.ndarray, axes: np.ndarray, sampled: bool = False) -> np.ndarray:
        """The flags of each box. A coordinate outside `axes` is `FREE`, unless it is fixed."""
        samples = samples_of(boxes) if sampled else boxes[:, :0]
        ends = [np.concatenate([boxes[:, end, None], samples], 1) for end in (0, 1)]
        enclosure = Enclosure(samples.shape[1])
        found = [np.zeros(0, np.uint8)]
        start = 0
        while start < len(boxes):
            count = _NUMBERS_AT_ONCE // (self._width * ends[0].shape[1]) if self._width else 0
            rows = np.minimum(np.arange(start, min(start + count, len(boxes)) + 2), len(boxes) - 1)
            low, high = (end[rows].reshape(-1, len(axes)).T for end in ends)
            inputs = [
                Interval.of(a, b) if is_searched else _fixed_or_free(a, b)
                for a, b, is_searched in zip(low, high, axes, strict=True)
            ]
            others = map(Interval.free, self._other_shapes(inputs))
            results = enclosure(self._program, [*inputs, *others])
            each = map(Interval.flags_by_box, results)
            flags = functools.reduce(np.bitwise_or, each, np.zeros(low.shape[1], np.uint8))
            found.append(flags[:: ends[0].shape[1]])
            start += len(rows)
            self._width = max(self._width, enclosure.width)
        return np.concatenate(found)[: len(boxes)]

    def along(self, box: np.ndarray, axis: int, is_time: bool) -> tuple[np.ndarray, np.ndarray]:
        """The switches that depend on one coordinate alone, and the ends of its narrow peaks.

        Raises:
            ValueError: If there are too many, or if a pulse is too short to be resolved.
        """
        axes = np.arange(box.shape[1]) == axis
        first, last = box[:, axis]
        if not self.flags(box[None], axes)[0] & (SWITCH | STEEP):
            return np.zeros(0), np.zeros(0)
        size = abs(box[:, axis]).max()
        # Most switches lie at a number of the program, such as a time in a table.
        guesses = self._numbers[(first < self._numbers) & (self._numbers < last)]
        around = guesses[: 2 * MAX_SWITCHES, None] + _ROUNDING * size * np.array([-1, 1])
        edges = np.unique([first, last, *around.ravel().clip(first, last)])
        leaves = Leaves.of(_slabs(box, axis, edges[:-1], edges[1:]))
        flags = self.flags(leaves.boxes, axes)
        rough = []
        peaks = [leaves.boxes[:0]]
        while len(leaves.boxes):
            low, high = leaves.boxes[..., axis].T
            is_last = np.nextafter(low + _ROUNDING * size / 256, np.inf) >= high
            rough.append(leaves.take(is_last & (flags & SWITCH > 0)))
            rows = np.flatnonzero(~is_last & (flags & (SWITCH | STEEP) > 0))
            kept, parents = _thinned(leaves.take(rows), MAX_SWITCHES, 2 * MAX_SWITCHES)
            was_steep = flags[rows[kept]] & STEEP > 0
            leaves = _halves(parents, axis)
            flags = self.flags(leaves.boxes, axes)
            peaks.append(parents.boxes[was_steep & ~(flags & STEEP).reshape(2, -1).any(0)])
        switches = self._switches(joined(rough), box, axis, is_time)
        return switches, ends_of_narrow(np.concatenate(peaks), box)[axis]

    def across(
        self, roots: Leaves, meets: Meets | None = None
    ) -> tuple[Leaves, np.ndarray, np.ndarray]:
        """Splits boxes until their samples show every switch and peak, whatever its direction.

        Gives the parts, whether each of the `roots` was split, and the last boxes to be split.
        """
        axes = np.ptp(roots.boxes, axis=(0, 1)) > 0
        choices = np.flatnonzero(axes)
        limits = (16, 64) if meets else (256, 4096)  # boxes to follow; `meets` is slow
        is_split = self.flags(roots.boxes, axes, True) & (HIDDEN | STEEP) > 0
        leaves = roots.take(is_split)
        done = [leaves.take(np.zeros(0, int))]
        last = [roots.boxes[:0]]
        for level in range(_LEVELS_AN_AXIS * min(len(choices), 3)):
            _, leaves = _thinned(leaves, *limits)
            leaves = leaves.take(meets(leaves.boxes)) if meets else leaves
            if not (count := len(leaves.boxes)):
                break
            # Each box is split along the axis that leaves the least to search.
            halves = joined([_halves(leaves, axis) for axis in np.roll(choices, level).tolist()])
            is_open = self.flags(halves.boxes, axes, True) & (HIDDEN | STEEP) > 0
            best = is_open.reshape(-1, 2, count).sum(1).argmin(0)
            rows = ((2 * best + np.array([[0], [1]])) * count + np.arange(count)).ravel()
            last.append(leaves.boxes[~is_open[rows].reshape(2, -1).any(0)])
            done.append(halves.take(rows[~is_open[rows]]))
            leaves = halves.take(rows[is_open[rows]])
        return joined(done), is_split, np.concatenate(last)

    @functools.cached_property
    def _numbers(self) -> np.ndarray:
        arrays = filter(programs.is_array, programs.parts(self._program))
        tables = [np.ravel(array) for array in arrays if array.dtype.kind in "if"]
        return np.unique(np.concatenate([[], *tables]))

    def _other_shapes(self, coordinates: list[Interval]) -> list[tuple[int, ...]]:
        return [aval.shape for aval in self._program.in_avals[len(coordinates) :]]

    def _switches(self, rough: Leaves, box: np.ndarray, axis: int, is_time: bool) -> np.ndarray:
        size = abs(box[:, axis]).max()
        axes = np.arange(box.shape[1]) == axis
        gap = RESOLUTION * size
        low, high, labels = _merged(rough.boxes[:, 0, axis], rough.boxes[:, 1, axis], gap)
        counts = np.zeros(len(low))
        np.maximum.at(counts, labels, rough.counts)
        # Where two functions only touch, the flag persists nearby. Beside a true switch it ends.
        before = _slabs(box, axis, low - gap / 2, low - gap / 4)
        after = _slabs(box, axis, high + gap / 4, high + gap / 2)
        is_true = (self.flags(before, axes) | self.flags(after, axes)) & SWITCH == 0
        if is_true.sum() > MAX_SWITCHES / 10 and counts[is_true].sum() > MAX_SWITCHES:
            raise ValueError(f"more than {MAX_SWITCHES:,} switches, which is the limit")
        inside = _slabs(box, axis, low, high)
        has_before = low > box[0, axis] + gap
        has_after = high < box[1, axis] - gap
        # A switch on an end in space only tells one wall from another.
        pulses = np.flatnonzero(is_true & has_after & (has_before | is_time))
        before[~has_before] = after[~has_before]
        for rows in np.array_split(pulses, len(low) * self._width // _NUMBERS_AT_ONCE + 1):
            beside = np.maximum(self._heights(before[rows]), self._heights(after[rows]))
            heights = self._heights(inside[rows])
            if (is_lost := np.isfinite(heights) & (heights > _LOST_PULSE * beside)).any():
                raise ValueError(f"a pulse at {low[rows][is_lost][0]:g} too short for float64")
        nice = np.round((low + high) / 2, 12 - int(np.ceil(np.log10(size))))
        places = np.where((low <= nice) & (nice <= high), nice, (low + high) / 2)
        return places[is_true & has_before & has_after]

    def _heights(self, boxes: np.ndarray) -> np.ndarray:
        """Bounds on the size of the results, with all other inputs near 1."""
        if not len(boxes):
            return np.zeros(0)
        inputs = [Interval.of(low, high) for low, high in np.tile(boxes.T, 2)]
        near_one = (np.full(shape, n**0.1) for n, shape in enumerate(self._other_shapes(inputs), 2))
        results = Enclosure()(self._program, [*inputs, *map(Interval.exactly, near_one)])
        sizes = (np.maximum(-r.low, r.high).reshape(len(r.low), -1).max(1) for r in results)
        return functools.reduce(np.maximum, sizes, np.ones(2 * len(boxes)))[: len(boxes)]


def samples_of(boxes: np.ndarray) -> np.ndarray:
    """Points just inside each box's corners, with the axes (box, sample, coordinate)."""
    count = boxes.shape[2]
    # All corners up to three coordinates. Beyond, eight in which any two coordinates differ.
    patterns = np.resize([1, 2, 4, 3, 5, 6, 7], count)
    corners = np.bitwise_count(np.arange(2 ** min(count, 3))[:, None] & patterns) % 2
    insets = _INSET * np.sqrt(np.arange(count) % 9 + 1)
    return boxes[:, :1] + np.ptp(boxes, axis=1)[:, None] * abs(corners - insets)


def _slabs(box: np.ndarray, axis: int, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    boxes = np.tile(box, (len(low), 1, 1))
    boxes[..., axis] = np.column_stack([low, high])
    return boxes


def ends_of_narrow(boxes: np.ndarray, within: np.ndarray) -> list[np.ndarray]:
    """Along each axis, where each narrow cluster of the boxes begins and ends."""

    def along(ends: np.ndarray, first: float, last: float) -> np.ndarray:
        widths = np.ptp(ends, axis=1)
        low, high, _ = _merged(ends[:, 0] - widths, ends[:, 1] + widths, 0)
        found = np.sort(np.stack([low, high])[:, high - low < _NARROW * (last - first)], axis=None)
        return found[(first < found) & (found < last)]

    return [along(boxes[..., axis], *span) for axis, span in enumerate(within.T)]


def _fixed_or_free(low: np.ndarray, high: np.ndarray) -> Interval:
    return Interval.exactly(low[0]) if low.min() == high.max() else Interval.free(())


def _halves(leaves: Leaves, axis: int) -> Leaves:
    lower = leaves._replace(boxes=leaves.boxes.copy(), paths=2 * leaves.paths)
    upper = leaves._replace(boxes=leaves.boxes.copy(), paths=2 * leaves.paths + 1)
    lower.boxes[:, 1, axis] = upper.boxes[:, 0, axis] = leaves.boxes[..., axis].mean(1)
    return joined([lower, upper])


def joined(parts: list[Leaves]) -> Leaves:
    return Leaves(*map(np.concatenate, zip(*parts, strict=True)))


def _thinned(leaves: Leaves, most_crowded: int, most: int) -> tuple[np.ndarray, Leaves]:
    """A weighted sample, and its rows. Crowds are thinned first, so that a lone spot stays."""
    _, families, sizes = np.unique(leaves.paths >> _GENERATIONS, False, True, True)
    is_crowded = (sizes[families] > _CROWD) | (leaves.counts > 1)
    chances = np.where(
        is_crowded, most_crowded / max(is_crowded.sum(), 1), most / max((~is_crowded).sum(), 1)
    ).clip(max=1)
    rows = np.flatnonzero(np.random.default_rng(len(chances)).random(len(chances)) < chances)
    return rows, leaves._replace(counts=leaves.counts / chances).take(rows)


def _merged(low: np.ndarray, high: np.ndarray, gap: float) -> tuple[np.ndarray, ...]:
    """The ends of the runs of ranges that are at most `gap` apart, and the run of each range."""
    order = np.argsort(low)
    reach = np.maximum.accumulate(high[order])
    begins = low[order] > np.append(-np.inf, reach[:-1]) + gap
    labels = np.empty(len(low), int)
    labels[order] = np.cumsum(begins) - 1
    return low[order][begins], reach[np.roll(begins, -1)], labels
