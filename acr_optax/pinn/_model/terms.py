"""What must hold of a problem's fields: a residual at points, or the value of an integral."""

import dataclasses
from collections.abc import Callable
from typing import Any

from acr_optax.pinn._core import checks
from acr_optax.pinn._geometry import Domain

NORMAL = "normal"
MAX_NODES = 100_000  # of an integral, all of which each step reads


@dataclasses.dataclass(frozen=True)
class Term:
    """An equation or a condition: a residual that should vanish on a set of points.

    Args:
        residual: A function for one point that returns a number or a tuple of numbers. Its
            arguments are matched by name: fields, coordinates, unknowns and, on a boundary,
            `normal`.
        where: The set on which it should vanish.
        weight: The factor on its mean square in the loss.
        batch_size: Points a step. By default the run's `batch_size` inside the domain, and a
            quarter of that on a boundary or at a fixed time.
    """

    residual: Callable[..., Any]
    where: Domain
    weight: float = 1.0
    batch_size: int | None = None

    def __post_init__(self) -> None:
        _check_order("a Term", "Term(residual, box)", self.residual, self.where)
        check_weight_and_batch(self.weight, self.batch_size)


@dataclasses.dataclass(frozen=True)
class Integral:
    """A term that states an integral: a normalisation, a total, or a mean pressure of zero.

    Args:
        integrand: A function for one point, written like a residual.
        where: The set to integrate over. If it lacks some of the problem's coordinates,
            such as `t`, the integral holds at each of their values.
        equals: A number, or a function of those coordinates and of the unknowns by name.
        weight: The factor on the squared difference in the loss.
        points: The most points of the rule. By default 128 on a line, 1,024 on a surface and
            8,000 beyond, and more where the integrand jumps, kinks or peaks.
    """

    integrand: Callable[..., Any]
    where: Domain
    _: dataclasses.KW_ONLY
    equals: complex | Callable[..., Any] = 0.0
    weight: float = 1.0
    points: int | None = None

    def __post_init__(self) -> None:
        _check_order("an Integral", "Integral(f, box)", self.integrand, self.where)
        if not callable(self.equals):
            number = abs(self.equals) if isinstance(self.equals, complex) else self.equals
            checks.between("equals", number)
        checks.between("weight", self.weight, 0)
        if self.points is not None:
            checks.whole("points", self.points, most=MAX_NODES)


@dataclasses.dataclass(frozen=True)
class Cost:
    """What `solve` should make small by the unknowns and control fields, while all terms hold.

    Args:
        residual: A function for one point, written like that of a `Term`.
        where: The set over which its mean square is taken.
        weight: The factor on that mean square, in the sum of all costs.
    """

    residual: Callable[..., Any]
    where: Domain
    weight: float = 1.0

    def __post_init__(self) -> None:
        _check_order("a Cost", "Cost(residual, box)", self.residual, self.where)
        checks.between("weight", self.weight, 0)


def check_weight_and_batch(weight: float, batch_size: int | None) -> None:
    checks.between("weight", weight, 0)
    if batch_size is not None:
        checks.whole("batch_size", batch_size)


def _check_order(kind: str, example: str, function: Any, where: Any) -> None:
    if not callable(function) or not isinstance(where, Domain):
        raise TypeError(f"{kind} takes a function and then a domain: {example}")
