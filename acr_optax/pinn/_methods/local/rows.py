"""The weighted rows on cells, as the blocks of a sparse matrix."""

from collections.abc import Iterator, Sequence

import numpy as np

from acr_optax.pinn._methods.local.frontal import Rows
from acr_optax.pinn._methods.local.parts import Jumps, Part, Residuals
from acr_optax.pinn._methods.local.tiling import Patchwork
from acr_optax.pinn._methods.local.weights import Weights


def rows_of(parts: Sequence[Part], weighing: Weights, state: Patchwork) -> Iterator[Rows]:
    """The weighted Jacobian beside the negative residual. Unknowns are in their `units`."""
    sums: dict[str, tuple[dict[int, np.ndarray], np.ndarray | int]] = {}
    for part, own in zip(parts, weighing.factors, strict=True):
        weights = np.broadcast_to(own, part.values.shape).T[..., None]
        sides, by_unknowns = part.jacobian(state)
        sides = sides.reshape(*sides.shape[:3], -1)
        sides *= weights
        tail = weights * np.dstack([by_unknowns * state.units, -part.values.T])
        sides, tail = weighing.stressed(part, sides), weighing.stressed(part, tail)
        if isinstance(part, Residuals) and part.law.is_summed:
            blocks, total = sums.get(part.law.name, ({}, 0))
            sums[part.law.name] = _added(blocks, part.site.cells, sides.sum(2)), total + tail.sum(1)
            continue
        blocks = _added({}, part.site.cells, sides.reshape(len(sides), weights.size, -1))
        kept = (
            part.live(state.degree) if isinstance(part, Jumps) and len(blocks) > 1 else slice(None)
        )
        tail = tail.reshape(weights.size, -1)[kept]
        yield Rows(list(blocks), [block[kept] for block in blocks.values()], tail)
    for blocks, tail in sums.values():
        yield Rows(list(blocks), list(blocks.values()), np.asarray(tail))


def _added(
    blocks: dict[int, np.ndarray], cells: Sequence[int], sides: np.ndarray
) -> dict[int, np.ndarray]:
    for cell, side in zip(cells, sides, strict=True):
        blocks[cell] = blocks[cell] + side if cell in blocks else side
    return blocks
