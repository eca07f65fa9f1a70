"""What a network needs to know of a problem: a static layout, and a frame of numbers."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from acr_optax.pinn._geometry import Domain
from acr_optax.pinn._model.derivatives import TIME, Fields
from acr_optax.pinn._model.materials import Materials
from acr_optax.pinn._model.notation import Notation

Params = dict[str, Any]
"""All that is trained: `{"networks": {field names: weights}, "unknowns": {name: value}}`."""


class Declarations(Protocol):
    """What a `Problem` has settled before it reads its terms."""

    domain: Domain
    fields: dict[str, tuple[str, ...]]
    unknowns: dict[str, float]
    transforms: dict[str, Callable[..., Any]]
    notation: Notation
    pieces: Materials


class Frame(NamedTuple):
    """The scaling of a network's inputs and outputs. It is data, so a new one compiles nothing.

    Attributes:
        low: With `high`, the ends of each coordinate that the network sees as -1 and 1.
        offsets: With `scales`, each field is `offset + scale * output` before its transform.
        units: Each unknown is trained in this unit, so that one step length suits all.
    """

    low: Any
    high: Any
    offsets: Any
    scales: Any
    units: Any


class BlockParams(NamedTuple):
    """The parameters and the frame of a solution in one block of time."""

    params: Params
    frame: Frame


@dataclasses.dataclass(frozen=True)
class Layout:
    bounds: Mapping[str, tuple[float, float]]
    periodic: tuple[str, ...]
    fields: Fields
    guesses: Mapping[str, float]
    materials: Materials = dataclasses.field(default_factory=Materials)
    notation: Notation = dataclasses.field(default_factory=Notation)

    @classmethod
    def of(cls, problem: Declarations) -> "Layout":
        domain = problem.domain
        bounds = {name: domain.bounds[name] for name in domain.coordinates}
        parts = problem.fields, problem.unknowns, problem.pieces, problem.notation
        return cls(bounds, domain.periodic, *parts)

    def plain(self) -> dict[str, Any]:
        """What a folder stores. The materials are code, like the transforms, and are left out."""
        plain = {name: value for name, value in vars(self).items() if name != "materials"}
        return plain | {"notation": vars(self.notation)}

    @property
    def coordinates(self) -> tuple[str, ...]:
        return tuple(self.bounds)

    @property
    def free(self) -> list[str]:
        """The coordinates that are not fixed."""
        return [name for name, (low, high) in self.bounds.items() if low < high]

    @property
    def time_axis(self) -> int:
        return self.coordinates.index(TIME)

    def frame(self) -> Frame:
        """The whole domain, with fields as the network gives them."""
        low, high = np.array(list(self.bounds.values()), float).T.copy()
        units = np.array([abs(guess) or 1 for guess in self.guesses.values()], float)
        return Frame(low, high, np.zeros(len(self.fields)), np.ones(len(self.fields)), units)

    def during(self, frame: Frame, start: float, stop: float) -> Frame:
        is_time = np.array(self.coordinates) == TIME
        low = np.where(is_time, start, frame.low)
        return frame._replace(low=low, high=np.where(is_time, stop, frame.high))

    def window(self, frame: Frame) -> tuple[Any, Any]:
        return frame.low[..., self.time_axis], frame.high[..., self.time_axis]

    def unknowns(self, block: BlockParams) -> dict[str, Any]:
        trained = block.params["unknowns"]
        return {name: trained[name] * block.frame.units[i] for i, name in enumerate(self.guesses)}
