"""Carries a transient roughly to its end, once time has run out on the way."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from acr_optax.pinn._methods.spectral.newton import minimise
from acr_optax.pinn._methods.spectral.spaces import Expansion, Space
from acr_optax.pinn._methods.spectral.system import System
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._solve.controller import Controller

_SECONDS = 2  # past max_seconds, so they are few
_MOST_BLOCKS = 64  # each adds to the size of the answer
_ITERATIONS = 4  # a rough block need not converge


def completed(
    blocks: Sequence[Expansion],
    controller: Controller,
    system_of: Callable[[Space, Sequence[Expansion]], System],
) -> list[Expansion]:
    """With more blocks, as short as the seconds allow. Each is solved once, in a small space."""
    blocks = list(blocks)
    guide = blocks[-1].space if blocks else controller.first(())
    start, end = guide.layout.bounds[TIME]
    start = guide.bounds[TIME][1] if blocks else start
    due = time.monotonic() + _SECONDS
    count = _MOST_BLOCKS // 4  # until the first has shown their cost
    for left in reversed(range(_MOST_BLOCKS)):
        began = time.monotonic()
        stop = end if count <= 1 else start + (end - start) / count
        system = system_of(controller.rough(guide, (start, stop)), blocks)
        first = controller.start(system, None, blocks)
        assert isinstance(first, np.ndarray)
        fit = minimise(system, first, _ITERATIONS)
        blocks.append(Expansion(system.space, fit.vector if fit.iterations else first))
        if (start := stop) == end:
            break
        now = time.monotonic()
        count = min(int((due - now) / (now - began)), left)
    return blocks
