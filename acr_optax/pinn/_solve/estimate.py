"""The error of an answer, from its distance to a coarse solution.

The coarse solution goes on from its own last block, so the distance includes every error that was
handed on. It is also perturbed after each block, so that the growth of a common error is seen.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from acr_optax.pinn._loss.conditions import Condition
from acr_optax.pinn._loss.symbol import Symbol
from acr_optax.pinn._methods.spectral.scaling import nonzero, norm, rms
from acr_optax.pinn._methods.spectral.spaces import Expansion
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._solve.verdict import MANY_DIGITS, ROUGH, Finding

MARGIN = 2  # an estimate is this times the likeliest error, so that a success can be trusted
_MARGIN_IN_TIME = 5  # the coarse solution's errors may happen to grow less than the answer's
LEAK = 0.3  # the error of a fit that may leak, over its residual
_HIDDEN = 0.1  # of its error in a block


class Comparison(NamedTuple):
    """Two answers on some points. Each entry but the first has a number for each field.

    Attributes:
        share: The part of the domain that the points stand for.
        scale: The size to measure a field against if it is zero.
    """

    share: float
    mean: Any
    spread: Any
    distance: Any
    scale: Any

    @classmethod
    def of(
        cls,
        first: np.ndarray,
        second: np.ndarray,
        scale: Any,
        share: float = 1,
        weights: np.ndarray | None = None,
    ) -> "Comparison":
        with np.errstate(all="ignore"):
            mean = np.average(first, 0, weights)
            sizes = (np.average((first - other) ** 2, 0, weights) for other in (mean, second))
            parts = mean, *map(np.sqrt, sizes), scale
        return cls(share, *(np.asarray(part).tolist() for part in parts))


def distances(
    layout: Layout,
    parts: Sequence[Comparison],
    unknowns: Iterable[Any],
    others: Iterable[Any],
    tolerance: float,
    factor: float = 1.0,
) -> dict[str, float]:
    """Between two answers, relative, for each field and unknown. A small one is times `factor`."""

    def scaled(distance: Any) -> float:
        return float(np.nan_to_num(distance * (factor if distance < 0.1 else 1), nan=1))

    rows = zip(layout.fields, *_of_fields(parts, tolerance), strict=True)
    fields = {name: max(scaled(distance), float(rounding)) for name, distance, rounding in rows}
    values = zip(layout.guesses.items(), unknowns, others, strict=True)
    return fields | {n: scaled(abs((a - b) / (a or guess or 1))) for (n, guess), a, b in values}


def _of_fields(parts: Sequence[Comparison], tolerance: float) -> np.ndarray:
    """The distance and the rounding error, over each field's spread, or its size if it is flat."""
    shares, means, spreads, distances, scales = map(np.array, zip(*parts, strict=True))
    with np.errstate(all="ignore"):
        mean = np.average(means, 0, shares)
        spread = np.sqrt(np.average(spreads**2 + (means - mean) ** 2, 0, shares))
        distance = np.sqrt(np.average(distances**2, 0, shares))
        size = np.maximum(abs(mean), scales.max(0))
        # On a large offset, a ripple that neither answer resolves must not pass for noise.
        is_uncoupled = (scales.max(0) < 1e-6 * abs(mean)) | (len(mean) == 1 and abs(mean) > spread)
        noise = np.where(is_uncoupled, distance / 3, 3 * distance)
        is_flat = (spread <= np.maximum(noise, 1e-13 * size)) & (spread <= tolerance * size)
        errors = np.array([distance, np.finfo(float).eps * abs(mean)])
        return np.nan_to_num(errors / np.where(is_flat, size, spread), nan=1, posinf=1)


class Convergence(NamedTuple):
    """A sequence of ever finer answers, whose errors are taken to fall geometrically.

    Attributes:
        last: The newest, by (point, quantity).
        distances: Of each answer from the one before, relative, by (answer, quantity).
    """

    last: np.ndarray = np.full((1, 1), np.inf)
    distances: np.ndarray = np.zeros(0)

    @classmethod
    def of(cls, arrays: Mapping[str, Any]) -> "Convergence":
        return cls(**{name: np.asarray(arrays[name]) for name in cls._fields if name in arrays})

    def arrays(self) -> dict[str, np.ndarray]:
        return self._asdict()

    def after(self, values: np.ndarray, scales: np.ndarray) -> "Convergence":
        distances = np.minimum(rms((values - self.last) / scales), 1e3)
        return Convergence(values, np.array([*self.distances, distances]))

    @property
    def has_leapt(self) -> bool:
        """Whether the newest is far further from the last than that was from its own."""
        sizes = self.distances.max(1)
        return len(sizes) > 2 and bool(sizes[-1] > max(2 * sizes[-2], 1e-3))

    def has_met_rounding(self, rounding: float) -> bool:
        """Whether the distances have ceased to fall, at a size that rounding can explain."""
        sizes = self.distances.max(1)
        return len(sizes) > 2 and bool(sizes[-2] / 2 < sizes[-1] < min(rounding, MANY_DIGITS))

    def errors(self, gain: float = 0) -> np.ndarray:
        """Of the newest. `gain` is the ratio by which an indicator of its error has fallen."""
        *earlier, last = np.maximum(self.distances, 1e-16)
        ratios = last / earlier[-1] if len(earlier) > 1 else np.full_like(last, 0.7)
        if len(earlier) > 2:  # at a shock they are slow and ragged
            ratios = np.minimum(ratios, np.sqrt(last / earlier[-2]).clip(0.75))
        ratios = np.maximum(ratios, gain).clip(0.1, 0.85)
        # There the distances also add up to more than the error, so they need no margin.
        margins = np.interp(ratios, [0.3, 0.6], [MARGIN, 1])
        return np.clip(np.nan_to_num(margins * last * ratios / (1 - ratios), nan=1), 1e-15, 1)


def may_leak(conditions: Iterable[Condition], residual: float) -> bool:
    """Whether a large residual meets a condition on a flux.

    Least squares then lets heat leak everywhere, and by much the same at any resolution.
    """
    on_walls = [term for term in conditions if not (term.interior or term.size)]
    return residual > ROUGH and any(read.axes for term in on_walls for read in term.usage.here)


class BlockRecord(NamedTuple):
    """What is known of one block, in plain values.

    Attributes:
        residuals: The weighted ones of the answer and of the coarse solution.
        comparison: The fields of a `Comparison`.
        squares: Each term's mean square, in its own units.
        finding: The name of what kept the block from its goal, if anything did.
        details: What a message would say of the block.
        least_error: What is known apart from the distance, as when a fit was cut short.
    """

    residuals: Sequence[float]
    comparison: Sequence[Any]
    squares: Mapping[str, float]
    finding: str | None
    details: Mapping[str, Any]
    least_error: float

    @property
    def perturbation(self) -> np.ndarray:
        """For each field, the error that the coarse solution may have hidden in this block."""
        comparison = Comparison(*self.comparison)
        rounding = np.finfo(float).eps * np.hypot(comparison.mean, comparison.spread)
        error = np.minimum(self.residuals[1] * np.array(comparison.scale), comparison.distance)
        return np.nan_to_num(rounding + _HIDDEN * error, posinf=0)


@dataclasses.dataclass(frozen=True)
class ErrorEstimator:
    """The blocks of time so far.

    Attributes:
        scales: The largest that each field has been.
        worst_unresolved: The largest residual of a block that could not reach its goal.
    """

    fine: Sequence[Expansion] = ()
    coarse: Sequence[Expansion] = ()
    records: Sequence[BlockRecord] = ()

    def extended(self, fine: Expansion, coarse: Expansion, record: BlockRecord) -> "ErrorEstimator":
        return ErrorEstimator([*self.fine, fine], [*self.coarse, coarse], [*self.records, record])

    @functools.cached_property
    def scales(self) -> np.ndarray:
        return np.max([record.comparison[-1] for record in self.records], axis=0)

    @functools.cached_property
    def worst_unresolved(self) -> float:
        paced = None, Finding.OUT_OF_TIME.name
        return max((r.residuals[0] for r in self.records if r.finding not in paced), default=0)

    @property
    def residual(self) -> float:
        return max(record.residuals[0] for record in self.records)

    def errors(self, symbol: Symbol, tolerance: float) -> dict[str, float]:
        """Of each field and unknown."""
        comparisons = [Comparison(*record.comparison) for record in self.records]
        share = _ratio(*map(norm, np.transpose([record.residuals for record in self.records])))
        margin = MARGIN if len(self.records) == 1 else _MARGIN_IN_TIME
        factor = margin * self._factor(comparisons)
        layout = self.fine[-1].space.layout
        unknowns = (blocks[-1].unknowns for blocks in (self.fine, self.coarse))
        errors = distances(layout, comparisons, *unknowns, tolerance=tolerance, factor=factor)
        # The two may have an error in common, above all where more modes gained nothing.
        common = (0.1 if share > 0.95 else 1e-3) * self.residual
        # At a free boundary the coarse solution keeps the answer's branches, right or wrong.
        common = 3 * self.residual if symbol.has_free_boundary else common
        least = max(common, *(record.least_error for record in self.records), 1e-15)
        return {name: float(min(max(error, least), 1)) for name, error in errors.items()}

    def _factor(self, comparisons: Sequence[Comparison]) -> float:
        """The answer's error over its distance from the coarse solution.

        Errors go as residuals do (Richardson's extrapolation). A block's error is partly its own
        and partly handed on, and what is handed on keeps the ratio of the block that it came from.
        """
        factor = 1.0
        before = 0.0
        scales = nonzero(self.scales)
        factors = []
        weights = []
        for record, comparison in zip(self.records, comparisons, strict=True):
            ours, theirs = record.residuals
            fresh = 1 / (1 / np.clip(_ratio(ours, theirs), 3e-3, 0.8) - 1)
            added = min(theirs, 1) * np.max(np.divide(comparison.scale, scales)) + 1e-300
            factor = (before * factor + added * fresh) / (before + added)
            before = np.nan_to_num(np.max(np.divide(comparison.distance, scales)), posinf=1)
            factors.append(factor)
            weights.append(comparison.share * min(before, 1) ** 2 + 1e-300)
        return math.sqrt(np.average(np.square(factors), weights=weights))

    def finding(self) -> tuple[Finding, Mapping[str, Any]]:
        """The first that voids the answer, or else that of the worst block."""
        missed = [(Finding[record.finding], record) for record in self.records if record.finding]
        worst = max(self.records, key=lambda record: record.residuals[0])
        comparisons = [Comparison(*record.comparison) for record in self.records]
        if not (self.residual or np.any([(block.mean, block.spread) for block in comparisons])):
            return Finding.ZERO, {}
        for finding, record in missed:
            if finding is Finding.ENDS_EARLY and not _has_grown(comparisons):
                return Finding.STUCK, record.details
            if finding.voids:
                return finding, record.details
        return missed[0][0] if missed else Finding.SENSITIVE, worst.details

    def residuals_by_term(self) -> dict[str, float]:
        found = {}
        for name in dict.fromkeys(name for record in self.records for name in record.squares):
            pairs = [(r.squares[name], r.comparison[0]) for r in self.records if name in r.squares]
            squares, shares = np.transpose(pairs)
            found[name] = math.sqrt(np.average(squares, weights=shares))
        return found


def _ratio(residual: float, coarse_residual: float) -> float:
    return residual / coarse_residual if 0 < coarse_residual < math.inf else 1


def _has_grown(comparisons: Sequence[Comparison]) -> bool:
    """Whether a field ends far larger than it was for most of the time."""
    if len(comparisons) < 2:
        return False
    sizes = [np.hypot(block.mean, block.spread) for block in comparisons[:-1]]
    usual = np.average(sizes, 0, [block.share for block in comparisons[:-1]])
    return bool(np.any(sizes[-1] > 3 * usual))
