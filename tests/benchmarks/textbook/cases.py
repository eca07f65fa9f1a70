"""The register of problems."""

import dataclasses
from collections.abc import Callable
from typing import Literal

from acr_optax import pinn

Kind = Literal["smooth", "rough", "ill-posed", "paper"]


@dataclasses.dataclass(frozen=True)
class Case:
    """A problem, and what a solver should make of it.

    Attributes:
        make: Builds the problem. It has its truth as `reference` unless it is ill-posed.
        kind: "ill-posed" includes those out of reach: success must never be claimed on either.
        held_out: Whether it is kept from tuning.
        unknowns: The true values of its unknown constants, where it has any.
    """

    make: Callable[[], pinn.Problem]
    kind: Kind
    held_out: bool
    unknowns: dict[str, float]


CASES: dict[str, Case] = {}


def case(kind: Kind, **unknowns: float):
    """Enters a function in `CASES` under its name. Its folder says which half it is in."""

    def enter(make):
        assert make.__name__ not in CASES, make.__name__
        CASES[make.__name__] = Case(make, kind, "held_out" in make.__module__.split("."), unknowns)
        return make

    return enter
