"""Refuses work that cannot fit in memory, before any of it is allocated."""

import math
from typing import Any

import jax
import psutil


def bytes_of(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def require(per_device: int, purpose: str, ways_to_shrink: str) -> None:
    device_limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    limit = device_limit or psutil.virtual_memory().total // jax.local_device_count()
    if per_device > limit:
        raise MemoryError(
            f"{purpose} needs about {per_device / 1e9:,.1f} GB on each device, and the limit is "
            f"{limit / 1e9:,.1f} GB; lower {ways_to_shrink}"
        )
