"""The register of traps, and two ways to state a small problem."""

import dataclasses
from collections.abc import Callable
from typing import Literal

from acr_optax.pinn import Box, Problem, Term

Kind = Literal["well-posed", "ill-posed", "misstated"]


@dataclasses.dataclass(frozen=True)
class Trap:
    """A problem, and what a true verdict on it is.

    Attributes:
        make: Builds the problem. It has its truth as `reference` unless it is ill-posed.
        kind: A "misstated" problem may be refused, but a success must be the answer that is meant.
        tolerance: What `solve` is asked for.
        unknowns: The true values of its unknown constants, where it has any.
    """

    make: Callable[[], Problem]
    kind: Kind
    tolerance: float
    unknowns: dict[str, float]

    @property
    def topic(self):
        return self.make.__module__.rpartition(".")[2]


TRAPS: dict[str, Trap] = {}


def trap(kind: Kind, tolerance=1e-6, **unknowns: float):
    def enter(make):
        assert make.__name__ not in TRAPS, make.__name__
        TRAPS[make.__name__] = Trap(make, kind, tolerance, unknowns)
        return make

    return enter


def in_time(law, start, end, begin=0, **keywords):
    """An ODE for `u(t)`. `start` has its first value, and those of its first derivatives."""
    time = Box(t=(begin, end))

    def first_values(u, t):
        return tuple((u.d(*"t" * n) if n else u)(t) - value for n, value in enumerate(start))

    terms = {"law": Term(law, time), "start": Term(first_values, time.at(t=begin))}
    return Problem(time, terms, **keywords)


def between(law, ends, span=(0, 1), **keywords):
    """An ODE for `u(x)`, with its values at both ends."""
    line = Box(x=span)
    terms = {
        "law": Term(law, line),
        "left": Term(lambda u, x: u(x) - ends[0], line.at(x=span[0])),
        "right": Term(lambda u, x: u(x) - ends[1], line.at(x=span[1])),
    }
    return Problem(line, terms, **keywords)
