"""What the adaptive loop asks of a controller, which chooses the space for each try."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from acr_optax.pinn._loss.blocks import Window
from acr_optax.pinn._loss.breakpoints import Breakpoints
from acr_optax.pinn._methods.spectral.indicators import Indicators
from acr_optax.pinn._methods.spectral.newton import Fit, Sensitivity, sensitivity_of
from acr_optax.pinn._methods.spectral.scaling import norm
from acr_optax.pinn._methods.spectral.spaces import Expansion, Space
from acr_optax.pinn._methods.spectral.system import Linearisation, System
from acr_optax.pinn._methods.spectral.terms import DiscreteTerm
from acr_optax.pinn._solve.verdict import Finding

MOST_BLOCKS = 4096  # of global modes, and one for each switch
GROWTH = 1.4  # of the degrees of global modes, from one try to the next
LEAST_CONTRADICTION = 1e-9  # a smooth residual below this may come from rounding


class Candidate(NamedTuple):
    """A fit without its factor, and what was learnt from that.

    Attributes:
        lengths: Of the Jacobian's columns, if it was dense.
        validation: The terms on other points, once they have been tried.
    """

    fit: Fit
    indicators: Indicators
    sensitivity: Sensitivity
    lengths: np.ndarray
    validation: Linearisation | None = None

    @classmethod
    def of(cls, fit: Fit) -> "Candidate":
        lengths = fit.factor.lengths if fit.factor else np.ones_like(fit.vector)
        indicators = Indicators.of(fit.linear)
        return cls(fit._replace(factor=None), indicators, sensitivity_of(fit), lengths)

    @property
    def space(self) -> Space:
        return self.fit.system.space

    @property
    def errors(self) -> np.ndarray:
        """Each cell's residual times its influence."""
        return self.indicators.whole * self.sensitivity.influences

    @property
    def residual(self) -> float:
        """What is held to the goal."""
        return max(norm(self.errors), self.fit.truncation) if self.fit.iterations else math.inf


class Goals(NamedTuple):
    """For a block's residual.

    Attributes:
        rough: The largest that counts as a solution.
        factors: The least and the most by which one pass's goal follows from the last.
    """

    first: float
    rough: float
    factors: tuple[float, float]


class Aim(NamedTuple):
    """What the loop wants of the next try.

    Attributes:
        is_rough: Whether the tolerance is lost already, so that the rest should be cheap.
        blocks: The number that are done.
    """

    goal: float
    is_rough: bool = False
    blocks: int = 0


class Controller(Protocol):
    """A `Space` that it returns is the one to try next.

    Attributes:
        memory: What it has noted of the tries on this block, for a checkpoint.
    """

    goals: Goals
    memory: list[float]

    def first(self, last_pass: Sequence[Expansion]) -> Space: ...

    def block(self, guide: Space, start: float, length: float) -> Space:
        """A block of time of about this length, resolved as the `guide` is."""
        ...

    def rough(self, guide: Space, window: Window) -> Space:
        """A block that is cheap to solve, whatever switches it spans."""
        ...

    def system(self, space: Space, earlier: Sequence[Expansion]) -> System: ...

    def probe(self, system: System) -> DiscreteTerm:
        """The points at which two solutions are compared."""
        return system.probe

    def start(
        self, system: System, last: Expansion | None, earlier: Sequence[Expansion]
    ) -> np.ndarray | Space:
        """From the `last` try, the block before, or a first guess."""
        ...

    def solve(
        self, system: System, vector: np.ndarray, goal: float, precision: float | None
    ) -> Fit: ...

    def validated(
        self, candidate: Candidate, earlier: Sequence[Expansion], aim: Aim, is_final: bool
    ) -> Candidate:
        """With its residual on other points, if that is due."""
        ...

    def with_more_points(self, candidate: Candidate, aim: Aim) -> System | None:
        """If the validation has found what more points in the same space may mend."""

    def refine(self, candidate: Candidate, aim: Aim) -> Space | Finding:
        """For a candidate that missed the goal. A finding says why no space would do better."""
        ...

    def for_resonance(self, candidate: Candidate, aim: Aim) -> Space | None:
        """For a steady candidate that met the goal, if its space may lack a free mode."""

    def is_loose(self, candidate: Candidate, coarse: Fit) -> bool:
        """Whether the terms seem not to determine some field or unknown."""
        ...

    def look_closer(self, candidate: Candidate, aim: Aim, doubts: int) -> Space | None:
        """If the space itself may make a candidate seem loose."""

    def next_block(
        self, candidate: Candidate, aim: Aim, finding: Finding | None, longest: float
    ) -> Space | None:
        """`None` to give up."""
        ...


def window_from(breakpoints: Breakpoints, start: float, length: float) -> Window:
    """A block that neither passes the next breakpoint nor leaves a sliver before it."""
    end = breakpoints.stop(start, length)
    parts = math.ceil((end - start) / length / 1.05)
    return start, end if parts <= 1 else start + (end - start) / parts


def validated(candidate: Candidate, terms: dict[str, DiscreteTerm], margin: float) -> Candidate:
    """Uses the validation residual where it is over `margin` times the collocation residual."""
    system = candidate.fit.system
    weights = system.weights._replace(holds_balances=False)
    system = dataclasses.replace(system, terms=terms, weights=weights, pins=())
    linear = Linearisation(system, candidate.fit.vector, candidate.fit.linear.scales)
    indicators = candidate.indicators.raised_to(Indicators.of(linear), margin)
    return candidate._replace(indicators=indicators, validation=linear)
