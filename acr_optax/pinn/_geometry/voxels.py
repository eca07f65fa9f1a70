"""A grid over many small things, so that a point is tested against the few beside it."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._geometry.columns import OFF_CENTRE, Array, all_of, namespace, ranges

_LEAST_VOXELS = 2**14  # a grid of this size costs next to nothing
_FEW = 32  # so few items compile and run faster if every point is tested against all
_HOST_BATCH = 2**14  # pairs at a time, which then stay in the cache


class Voxels:
    """Lists, for each voxel, the items whose boxes reach into it.

    Args:
        lows: The lower corner of each item's box, a row for each.
        highs: The upper corners.
    """

    def __init__(self, lows: np.ndarray, highs: np.ndarray) -> None:
        low = lows.min(axis=0)
        high = highs.max(axis=0)
        # From a quarter of an item, voxels grow until they and their lists are linear in the items.
        size = (highs - lows).mean(axis=0) / 4
        most = max(4 * len(lows), _LEAST_VOXELS)
        while True:
            origin = low - OFF_CENTRE * size
            shape = ((high - origin) / size).astype(int) + 1
            if shape.prod(dtype=float) <= most:
                first = ((lows - origin) / size).astype(int)
                spans = ((highs - origin) / size).astype(int) - first + 1
                if spans.prod(axis=1).sum() <= 2 * most:
                    break
            size = 1.2 * size
        self._origin = origin.tolist()
        self._size = size.tolist()
        self.shape = shape.tolist()

        items, rest = ranges(np.zeros(len(lows), int), spans.prod(axis=1))
        index = []
        for start, span in zip(first.T, spans.T, strict=True):
            rest, step = np.divmod(rest, span[items])
            index.append(start[items] + step)
        voxels = np.ravel_multi_index(index, self.shape)
        self._items = items[np.argsort(voxels)].astype(np.int32)
        filling = np.bincount(voxels, minlength=math.prod(self.shape))
        self._starts = np.concatenate([[0], np.cumsum(filling)], dtype=np.int32)
        self._count = len(lows)
        self.occupied = np.flatnonzero(filling)

    def locate(self, points: Sequence[Array]) -> Array:
        """The number of each point's voxel, and -1 beyond the grid."""
        xp = namespace(*points)
        places = [(p - o) / s for p, o, s in zip(points, self._origin, self._size, strict=True)]
        within = all_of((p >= 0) & (p < n) for p, n in zip(places, self.shape, strict=True))
        voxel = 0
        for place, count in zip(places, self.shape, strict=True):
            voxel = voxel * count + xp.where(within, place, 0).astype(np.int32)
        return xp.where(within, voxel, -1)

    def point_in(self, voxel: Array, fractions: Sequence[Array]) -> list[Array]:
        """The point that lies these fractions of the way through each voxel."""
        index = namespace(voxel).unravel_index(voxel, self.shape)
        axes = zip(index, fractions, self._origin, self._size, strict=True)
        return [origin + (i.astype(float) + share) * size for i, share, origin, size in axes]

    def count(self, voxel: Array, test: Callable[[Array, Array], Array]) -> Array:
        """For each row of `voxel`, how many of its items pass `test(rows, items)`.

        The test must fail for items that are not in the row's voxel.

        The pairs of a row and an item are numbered through and taken in batches. So the cost is
        that of the average voxel, where a loop over each list would pay for the fullest.
        """
        xp = namespace(voxel)
        found = xp.zeros(len(voxel), np.int32)
        if xp is jnp and self._count <= _FEW:
            return jax.lax.fori_loop(0, self._count, lambda i, n: n + test(slice(None), i), found)
        starts = xp.asarray(self._starts)
        stops = starts[voxel + 1]
        lengths = xp.where(voxel < 0, 0, stops - starts[voxel])
        ends = xp.cumsum(lengths)

        def passed(pairs: Array) -> tuple[Array, Array]:
            rows = xp.searchsorted(ends, pairs, side="right")
            return rows, test(rows, xp.asarray(self._items)[stops[rows] - ends[rows] + pairs])

        if xp is np:
            for start in range(0, total := lengths.sum(), _HOST_BATCH):
                rows, passes = passed(np.arange(start, min(start + _HOST_BATCH, total)))
                np.add.at(found, rows[passes], np.int32(1))
            return found

        size = max(len(voxel) // 4, 64)

        def add(batch: Array, found: Array) -> Array:
            rows, passes = passed(batch * size + jnp.arange(size))
            return found.at[rows].add(passes.astype(np.int32), mode="drop")

        return jax.lax.fori_loop(0, -(-ends[-1] // size), add, found)
