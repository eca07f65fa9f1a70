"""Refuses work that cannot fit in memory, before any of it is allocated."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import psutil

_SYSTEM = Path("/")


class Purpose(NamedTuple):
    name: str
    ways_to_shrink: str


def bytes_of(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def require(per_device: int, purpose: Purpose) -> None:
    device_limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    limit = device_limit or min(_host_limits()) // jax.local_device_count()
    if per_device > limit:
        raise MemoryError(
            f"{purpose.name} needs about {per_device / 1e9:,.1f} GB on each device, and the limit "
            f"is {limit / 1e9:,.1f} GB; lower {purpose.ways_to_shrink}"
        )


def _host_limits() -> Iterator[int]:
    """The machine's memory, and what `ulimit`, a container or a batch system leaves of it."""
    yield psutil.virtual_memory().total
    if sys.platform != "linux":
        return
    process = psutil.Process()
    used = process.memory_info()
    for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield max(limit - taken, 0)
    groups = _SYSTEM / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1, or 2
        for folder in (Path(group), *Path(group).parents):
            file = _SYSTEM / f"sys/fs/cgroup/{controllers}{folder}" / name
            if file.exists() and (text := file.read_text().strip()).isdigit():
                yield int(text)
