"""The order of a multifrontal elimination: neighbours merge, the smallest front first."""

import heapq
from collections.abc import Iterator

import numpy as np


class Order:
    """A part is a cell or, numbered after the cells, a merger of two parts.

    Args:
        slacks: Those of each cell. Each belongs to two.
        sizes: The number of columns of each slack.
        shared: The number of columns that every part has, after the slacks.

    Attributes:
        mergers: Each one's number and parts, depth first so that few fronts wait.
        roots: The parts that merge no further.
        starts: Each slack's first column. Columns are in the order of elimination.
    """

    def __init__(self, slacks: list[set[int]], sizes: np.ndarray, shared: int) -> None:
        self._slacks = slacks
        self._sizes = sizes
        self._pairs: dict[int, tuple[int, int]] = {}
        self._shared = sizes.sum() + np.arange(shared)
        self._merge()
        self.roots = sorted(set(range(len(slacks))).difference(*self._pairs.values()))
        self.mergers = list(self._depth_first())[::-1]
        ranks = [slack for _, (a, b) in self.mergers for slack in sorted(slacks[a] & slacks[b])]
        self.starts = np.zeros(len(sizes), int)
        self.starts[ranks] = np.cumsum(sizes[ranks]) - sizes[ranks]

    @property
    def bytes(self) -> int:
        """Of the mergers' finished rows, and of three copies of the largest front."""
        pairs = [(self._slacks[a], self._slacks[b]) for a, b in self._pairs.values()]
        fronts = [(self._size(a & b), self._size(a | b)) for a, b in pairs] or [(0, 0)]
        widest = max(width for _, width in fronts)
        return 8 * (sum(rows * width for rows, width in fronts) + 3 * widest**2)

    def columns(self, part: int) -> np.ndarray:
        """Those that are left of a part."""
        spans = [self.starts[slack] + np.arange(self._sizes[slack]) for slack in self._slacks[part]]
        return np.sort(np.concatenate([*spans, self._shared]))

    def _size(self, slacks: set[int]) -> int:
        return int(self._sizes[list(slacks)].sum())

    def _merge(self) -> None:
        slacks = self._slacks
        ends = dict[int, set[int]]()
        used = set[int]()
        for cell, around in enumerate(slacks):
            for slack in around:
                ends.setdefault(slack, set()).add(cell)

        def offer(a: int, b: int) -> tuple[int, int, int]:
            return self._size(slacks[a] ^ slacks[b]) + self._size(slacks[a] | slacks[b]), a, b

        offers = sorted({offer(*sorted(pair)) for pair in ends.values()})
        while offers:
            _, a, b = heapq.heappop(offers)
            if used & {a, b}:
                continue
            merged = len(slacks)
            neighbours = set()
            used |= {a, b}
            self._pairs[merged] = a, b
            slacks.append(slacks[a] ^ slacks[b])
            for slack in slacks[merged]:
                neighbours |= ends[slack] - {a, b}
                ends[slack] = ends[slack] - {a, b} | {merged}
            for other in neighbours:
                heapq.heappush(offers, offer(other, merged))

    def _depth_first(self) -> Iterator[tuple[int, tuple[int, int]]]:
        stack = list(self.roots)
        while stack:
            if pair := self._pairs.get(part := stack.pop()):
                yield part, pair
                stack += pair
