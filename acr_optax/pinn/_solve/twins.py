"""An answer, block by block, beside a twin with fewer modes. Their distance estimates its error.

The twin goes on from its own last block, so the distance includes every error that was handed on.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from acr_optax.pinn._methods.least_squares import norm
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._solve import verdict
from acr_optax.pinn._solve.verdict import Finding

Block = TypeVar("Block")


class Link(NamedTuple):
    """What is known of one block, in plain values.

    Attributes:
        residuals: The weighted ones of the answer and of the twin.
        comparison: The fields of a `Comparison`.
        squares: Each term's mean square, in its own units.
        finding: The name of what kept the block from its goal, if anything did.
        details: What a message would say of the block.
        stride: How far the fit was still moving, if it was cut short.
    """

    residuals: Sequence[float]
    comparison: Sequence[Any]
    squares: Mapping[str, float]
    finding: str | None
    details: Mapping[str, Any]
    stride: float


@dataclasses.dataclass(frozen=True)
class Twins(Generic[Block]):
    ours: Sequence[Block] = ()
    theirs: Sequence[Block] = ()
    links: Sequence[Link] = ()

    def extended(self, ours: Block, theirs: Block, link: Link) -> "Twins[Block]":
        return Twins([*self.ours, ours], [*self.theirs, theirs], [*self.links, link])

    @property
    def scales(self) -> np.ndarray:
        """The largest that each field has been."""
        return np.max([verdict.Comparison(*link.comparison).scale for link in self.links], axis=0)

    @property
    def residual(self) -> float:
        return max(link.residuals[0] for link in self.links)

    def errors(
        self, layout: Layout, *unknowns: Mapping[str, Any], tolerance: float
    ) -> dict[str, float]:
        """`unknowns` are those of the answer and of the twin."""
        comparisons = [verdict.Comparison(*link.comparison) for link in self.links]
        distances = verdict.distances(layout, comparisons, unknowns[0], unknowns[1], tolerance)
        # Errors go as residuals do, so ours is this share of theirs (Richardson's extrapolation).
        ours, theirs = map(norm, np.transpose([link.residuals for link in self.links]))
        share = ours / theirs if 0 < theirs < math.inf else 1
        factor = 1 / (1 / np.clip(share, 3e-3, 0.8) - 1)
        # The two may have an error in common, above all where more modes gained nothing.
        common = (0.1 if share > 0.95 else 1e-3) * self.residual
        least = max(common, *(link.stride for link in self.links), 1e-15)
        return {
            name: float(min(max(distance * (factor if distance < 0.1 else 1), least), 1))
            for name, distance in distances.items()
        }

    def finding(self) -> tuple[Finding, Mapping[str, Any]]:
        """The first that voids the answer, or else that of the worst block."""
        missed = [(Finding[link.finding], link) for link in self.links if link.finding]
        worst = max(self.links, key=lambda link: link.residuals[0])
        comparisons = [verdict.Comparison(*link.comparison) for link in self.links]
        if not self.residual and not np.any([(own.mean, own.spread) for own in comparisons]):
            return Finding.ZERO, {}
        for finding, link in missed:
            if finding.voids:
                return finding, link.details
        return missed[0][0] if missed else Finding.SENSITIVE, worst.details

    def residuals_by_term(self) -> dict[str, float]:
        squares: dict[str, list[tuple[float, float]]] = {}
        for link in self.links:
            for name, square in link.squares.items():
                squares.setdefault(name, []).append((square, link.comparison[0]))
        columns = {name: np.transpose(pairs) for name, pairs in squares.items()}
        return {
            n: math.sqrt(np.average(own, weights=shares)) for n, (own, shares) in columns.items()
        }
