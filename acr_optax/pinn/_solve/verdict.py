"""How good an answer is, and what to tell the user about it."""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import Any

from acr_optax.pinn._loss import jumps
from acr_optax.pinn._results import error_bars
from acr_optax.pinn._results.solution import Solution
from acr_optax.pinn._solve.fit_report import FitReport

ROUGH = 1e-3  # the largest weighted residual that counts as a solution
MANY_DIGITS = 1e-4  # a tolerance, below which methods of a low order are slow


class AccuracyWarning(UserWarning):
    """`solve` could not show that its answer is within the tolerance, or doubts its fit to data."""


class Finding(enum.Enum):
    """What keeps an answer from the tolerance, if anything does."""

    UNRESOLVED = (
        "The residual is largest in term {term!r} near {place}; look for a corner, a jump or a "
        "thin layer there."
    )
    OUT_OF_TIME = (
        "Time ran out, with the residual largest in term {term!r} near {place}; raise max_seconds."
    )
    SENSITIVE = (
        "Every term is met, but the solution magnifies small errors, as an unstable or chaotic "
        "system does; shorten the domain or raise the tolerance."
    )
    WITHIN_NOISE = (
        "That is small beside the error bars, and more modes gained little; raise the tolerance."
    )
    NO_SOLUTION = (
        "The problem seems to have no solution: term {term!r} cannot be met near {place}, however "
        "fine the fields. Check the conditions against each other, or give a guess."
    )
    DIVERGENT = (
        "The problem has no solution: the source of term {term!r} is so singular at {place} that "
        "the value which term {name!r} asks for is infinite. Keep the domain clear of that place."
    )
    POINT = (
        "The problem has no solution: term {name!r} contradicts the others at a single point, "
        "where no equation of the second order can hold a value. Give it a disc, or remove it."
    )
    UNDETERMINED = (
        "The terms do not determine {name} in float64: it can change while every term stays met. "
        "Either the problem is too ill-conditioned, or its solution is not unique, as at a "
        "resonance or with a condition missing."
    )
    MANY_SOLUTIONS = (
        "The problem seems to have many solutions: {name} can change while every term stays met. "
        "A condition or a measurement is missing."
    )
    MISSING_TERM = (
        "The problem has many solutions: {name} can change while every term stays met, since "
        "{reason}."
    )
    BACKWARDS = (
        "The problem is ill-posed: ever shorter waves grow ever faster, as when diffusion runs "
        "backwards. Check the signs, and the time at which the conditions hold."
    )
    SURPLUS = (
        "The problem seems to have no solution: {reason}. The boundary has the faces of every "
        "coordinate but t, so if {name} is time, call it t; or else remove a condition."
    )
    POOR_FIT = (
        "The best fit found misses the measurements by {misfit:.0%} of their spread. Give nearer "
        "guesses for the unknowns, or check the equations and the units of the data."
    )
    STEP = (
        "The readings suggest a step or a spike in {name}, which the fit rounds off, so its band "
        "is too narrow there. State it by unknown constants, such as a level on each side."
    )
    ZERO = (
        "This is the zero solution of a homogeneous problem. For another, add a term that fixes "
        "its size, and give a guess."
    )
    JUMP = jumps.JUMP
    COARSE_RULE = "The integral in term {term!r} is no more exact than that; give it more points=."
    COARSE_CONTROL = (
        "The control has a corner or a jump, which is rounded off. The cost is far more exact; "
        "raise the tolerance."
    )
    OUTSIDE_LAW = (
        "Term {term!r} reads the law {name} outside its range, {low:g} to {high:g}, near {place}; "
        "widen the range in laws=."
    )
    ENDS_EARLY = (
        "The solution could not be followed past t = {time:g}, where term {term!r} cannot be met; "
        "it may blow up there."
    )
    STUCK = (
        "The solution could not be followed past t = {time:g}, where term {term!r} cannot be met. "
        "It has not grown; look for a source or a slope that is infinite there, or a switch."
    )
    STOPPED = "Time ran out at t = {time:g}, and later values are rough; raise max_seconds."
    UNFINISHED = "Time ran out before a first answer was complete; raise max_seconds."
    NOT_FINITE = (
        "Term {term!r} is NaN or infinite near {place}; check for a root, a logarithm or a "
        "division by 0, or give a guess."
    )

    @property
    def voids(self) -> bool:
        """Whether no estimate of the error means anything."""
        keep = (
            "UNRESOLVED",
            "OUT_OF_TIME",
            "SENSITIVE",
            "WITHIN_NOISE",
            "COARSE_RULE",
            "COARSE_CONTROL",
        )
        return self.name not in keep

    @property
    def leaves_open(self) -> bool:
        """Whether something can change while every term stays met."""
        return self in (Finding.UNDETERMINED, Finding.MANY_SOLUTIONS)


@dataclasses.dataclass(frozen=True)
class Answer:
    """A solution, and what is known about it.

    Attributes:
        build: Gives the solution. Most answers are replaced before anyone asks for it.
        errors: The estimated relative error of each field and unknown.
        details: What the finding's message names.
        residuals: Each term's root mean square, in its own units.
        report: Of a maximum-likelihood fit to measurements.
        is_stepped: Whether it is from time stepping, whose later passes are finer.
        complete: If it covers only a part of time, gives a rough solution for all of it.
    """

    build: Callable[[], Solution]
    errors: Mapping[str, float]
    finding: Finding
    details: Mapping[str, Any]
    residuals: Mapping[str, float]
    report: FitReport | None = None
    is_stepped: bool = False
    complete: Callable[[], Solution] | None = None

    @property
    def solution(self) -> Solution:
        return self.build()

    @property
    def band(self) -> Solution | None:
        deviations = self.report.arrays.get(error_bars.DEVIATIONS) if self.report else None
        return None if deviations is None else error_bars.band_of(self.solution, deviations)

    @property
    def estimates(self) -> dict[str, float]:
        return {name: 1.0 if self.finding.voids else e for name, e in self.errors.items()}

    @property
    def error(self) -> float:
        return max(self.estimates.values())

    @property
    def is_within_noise(self) -> bool:
        return bool(self.report and self.report.hides(self.error))

    def with_finding(self, finding: Finding, details: Mapping[str, Any]) -> "Answer":
        return dataclasses.replace(self, finding=finding, details={**self.details, **details})

    def replaces(self, older: "Answer") -> bool:
        """What a closer look finds wrong with the problem itself holds for an older answer too."""
        if older.is_stepped and self.is_stepped:
            return True
        # Stepping has shown that there is a solution, whatever other bases make of its fronts.
        if older.is_stepped and older.error < 1 and self.finding.voids:
            return False
        final = Finding.NO_SOLUTION, Finding.ZERO, Finding.STEP
        if self.finding.leaves_open or self.finding in final:
            return True
        knows_why = older.finding is Finding.SENSITIVE and not (
            self.finding.voids or older.is_stepped
        )
        return self.error <= (10 if knows_why else 1) * older.error

    def message(self, tolerance: float) -> str:
        if self.error <= tolerance:
            solved = f"The estimated error is {self.error:.1e}, within {tolerance:g}."
            if not self.report and (misfit := self.details.get("misfit", 0)) > 10 * tolerance:
                solved += f" The measurements are {misfit:.2g} of their spread from the fit."
            return solved
        cause = self.finding.value.format(**self.details)
        if self.finding.voids:
            return cause
        name = max(self.errors, key=self.errors.__getitem__)
        return f"The estimated error of {name} is {self.error:.1e}, above {tolerance:g}. {cause}"
