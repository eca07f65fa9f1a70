"""What the adaptive loop remembers, which is all that a checkpoint holds of it."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from acr_optax.pinn._methods.spectral.scaling import DATA_WEIGHT
from acr_optax.pinn._methods.spectral.spaces import Expansion, Space
from acr_optax.pinn._methods.spectral.tiling import Cell
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._solve import format_3
from acr_optax.pinn._solve.controller import Controller
from acr_optax.pinn._solve.estimate import BlockRecord, ErrorEstimator


@dataclasses.dataclass
class LoopState:
    """Of one pass.

    Attributes:
        space: The one to try next, or `None` once the pass is over.
        start: The last try, if the next is to go on from it.
    """

    space: Space | None
    goal: float
    start: Expansion | None = None
    blocks: ErrorEstimator = dataclasses.field(default_factory=ErrorEstimator)
    data_weight: float = DATA_WEIGHT

    def saved(self, memory: Sequence[float]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        pending = [self.space and self.space.zero(), self.start]
        expansions = [*self.blocks.fine, *self.blocks.coarse, *filter(None, pending)]
        plain = {
            "goal": self.goal,
            "data_weight": self.data_weight,
            "records": self.blocks.records,
            "memory": memory,
            "spaces": [[s.degrees, s.window, len(s.cells), s.degree] for s, _ in expansions],
            "open_fields": expansions[0].space.open_fields,
        }
        cells = [cell for space, _ in expansions for cell in space.cells]
        arrays = dict(zip(Cell._fields, map(np.array, zip(*cells, strict=True)), strict=False))
        return plain, arrays | {"vectors": np.concatenate([vector for _, vector in expansions])}

    @classmethod
    def restored(
        cls,
        controller: Controller,
        plain: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
    ) -> "LoopState":
        first = controller.first(())
        if tuple(plain.get("open_fields", ())) != first.open_fields:
            return cls(first, controller.goals.first)
        if "spaces" in plain:
            expansions = _expansions(first, plain["spaces"], arrays)
        else:
            plain, expansions = format_3.migrated(first.layout, bool(first.window), plain, arrays)
        records = [BlockRecord(*record) for record in plain["records"]]
        count = len(records)
        blocks = ErrorEstimator(expansions[:count], expansions[count : 2 * count], records)
        following, start, *_ = *expansions[2 * count :], None, None
        space = following and following.space
        if plain.get("is_between_blocks"):
            last = blocks.fine[-1].space
            space = controller.block(last, last.bounds[TIME][1], np.ptp(last.bounds[TIME]))
        controller.memory = list(plain["memory"])
        space = space if space or records else first
        return cls(space, plain["goal"], start, blocks, plain["data_weight"])


def _expansions(
    first: Space, spaces: Sequence[Any], arrays: Mapping[str, np.ndarray]
) -> list[Expansion]:
    pieces, *columns = (np.asarray(arrays.get(name, ())) for name in Cell._fields)
    cells = map(Cell, pieces.tolist(), *columns)
    vectors = np.asarray(arrays["vectors"])
    expansions = []
    for degrees, window, count, degree in spaces:
        tiling = list(itertools.islice(cells, count))
        window = window and tuple(window)
        space = Space(first.layout, tuple(degrees), window, tiling, degree, first.open_fields)
        vector, vectors = np.split(vectors, [space.size])
        expansions.append(Expansion(space, vector))
    return expansions
