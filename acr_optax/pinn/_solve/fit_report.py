"""What a fit says beyond its answer: error bars, noise, and the readings that it doubts."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from acr_optax.pinn._loss import faults
from acr_optax.pinn._loss.faults import Blame
from acr_optax.pinn._loss.readings import Readings
from acr_optax.pinn._methods.likelihood import smoothing
from acr_optax.pinn._methods.likelihood.reduced import LinearLeastSquares, Reduced, Weighing
from acr_optax.pinn._model.notation import constants

POOR_FIT = 0.5  # a misfit, over the readings' spread
USEFUL_FIT = 1e-2  # an error with which error bars are worth more than further digits
ROBUST_ROUNDS = 4  # of setting readings aside and fitting again
_UNEXPLAINED = 0.75  # a noise, over that spread, that a wrong minimum could leave as well
_LEVEL = 0.005  # of the test of a stated noise
_MOST_NAMED = 4  # suspects, in a message


@dataclasses.dataclass(frozen=True)
class FitReport:
    """Plain values and arrays, for a checkpoint.

    Attributes:
        summary: The entries for `summary.json`.
        remarks: Sentences for the message. Those of `doubts` are a warning too.
        is_poor: Whether the fit does not even follow the readings.
        arrays: The parameters' `DEVIATIONS`, and for each reading its `fit`, its `noise` and
            whether it `is_suspect`.
        blur: The least relative error that the noise causes in any field or unknown.
        misfit: The root mean square over the readings' spread.
        open_fields: Those that the terms leave to the readings.
        has_step: Whether the readings suggest that one of those has a step.
    """

    summary: Mapping[str, Any]
    remarks: Sequence[str]
    doubts: Sequence[str]
    is_poor: bool
    arrays: Mapping[str, np.ndarray]
    blur: float = 0.0
    misfit: float = 0.0
    open_fields: Sequence[str] = ()
    has_step: bool = False

    @property
    def undecided(self) -> list[str]:
        """The unknowns and fields that can change at no cost."""
        return self.summary["undecided"]

    def hides(self, error: float) -> bool:
        """Whether a numerical error is small beside all the error bars."""
        return error < self.blur / 5

    def plain(self) -> dict[str, Any]:
        names = [field.name for field in dataclasses.fields(self) if field.name != "arrays"]
        return {name: getattr(self, name) for name in names}


def report_of(
    reduced: Reduced,
    weighing: Weighing,
    vector: np.ndarray,
    at_fit: np.ndarray,
    open_fields: Sequence[str],
    blame: Blame,
    robust: bool,
    floor: float,
) -> tuple[FitReport, np.ndarray | None]:
    """And, if there is a band, columns of independent steps of one standard deviation.

    Args:
        vector: The fit, and `at_fit` the readings' residuals there.
        floor: The misfit, over the readings' spread, that the numerical error may explain.
    """
    readings = reduced.readings
    space = reduced.constraints.space
    layout = space.layout
    noise, has_noise = _noise(reduced, weighing, floor)
    is_suspect = ~weighing.kept if robust else ~blame.faults.kept
    residuals = _without_suspects(reduced, weighing, ~is_suspect)
    misfit = readings.misfit(residuals, ~is_suspect)
    likeness = readings.likeness(residuals / weighing.noise[readings.owners], ~is_suspect)
    is_as_stated = np.all(noise == readings.stated)
    is_noise = abs(likeness) < 0.5 if (~is_suspect).sum() >= 8 else is_as_stated
    is_blind = not is_as_stated and _explains_little(reduced, weighing, residuals, ~is_suspect)
    is_poor = bool((misfit > POOR_FIT and not is_noise) or (misfit > floor and is_blind))

    steps = reduced.deviations(weighing._replace(noise=noise))
    undecided = _undecided(reduced)
    has_errors = has_noise and not is_poor
    arrays = {
        "fit": readings.values + at_fit / readings.factors,
        "noise": noise[readings.owners] / readings.factors,
        "is_suspect": is_suspect,
    }
    band = steps if steps.size else np.zeros((len(steps), 1))
    band = band if has_errors and not set(undecided) & set(layout.fields) else None

    groups = _groups(readings, blame, is_suspect)
    values = dict(zip(layout.guesses, vector[space.unknowns], strict=True))
    summary = _error_bars(space, steps, undecided if has_errors else list(layout.guesses))
    levels = np.where(np.isnan(readings.stated) & ~has_noise, np.nan, weighing.noise)
    summary |= _by_column(readings, levels, ~weighing.kept)
    summary |= {"undecided": undecided, "weights": [*_rows(readings, groups, blame, weighing.kept)]}

    remarks = list(_remarks(readings, open_fields, noise, has_noise))
    doubts = list(_doubts(blame))
    if is_poor and is_noise:
        doubts.append("If the readings really are that noisy, say so with noise= of Data.")
    named = _listed([words for words, _ in groups])
    if named and robust:
        remarks.append(f"Set aside, since the rest contradict them: {named}.")
    doubts += _doubts_of_suspects(named, blame, weighing.kept, robust)
    doubts += _doubts_of_noise(readings, noise)
    if misfit > floor and not doubts and likeness > max(0.3, 4 / np.sqrt((~is_suspect).sum())):
        doubts.append(
            f"Neighbouring readings miss the fit alike (a correlation of {likeness:.2f}), so the "
            "error bars are too narrow; check the equations and the first guesses, or average "
            "the readings."
        )
    if names := _entangled(values, summary):
        doubts.append(
            f"The readings hardly tell {in_a_list(names)} apart, so those error bars are rough."
        )
    errors = constants(summary["standard_errors"])
    blurs = [errors[name] / abs(values[name]) for name in errors if errors[name]]
    blurs.extend(np.linalg.norm(reduced.constraints.field_sizes(steps), axis=1))
    has_step = bool(weighing.smoothing and smoothing.has_step(reduced.priors(weighing)))
    blur = float(min(blurs)) * has_errors
    misfit = readings.misfit(reduced.residuals, weighing.kept)
    facts = is_poor, arrays, blur, misfit, open_fields, has_step
    return FitReport(summary, remarks, doubts, *facts), band


def blame_of(
    reduced: Reduced, weighing: Weighing, responses: Mapping[str, np.ndarray], floor: float
) -> Blame:
    """`responses` has for each term the readings' slopes along smooth changes to it."""
    readings = reduced.readings
    noise = weighing.noise[readings.owners]
    levels = np.maximum(noise, floor * readings.spreads[readings.owners])
    residuals = reduced.residuals / readings.factors
    stuck = faults.stuck_runs(readings, residuals, levels / readings.factors)
    by_term = {name: slopes / noise[:, None] for name, slopes in responses.items()}
    return faults.blame(reduced.for_tests(weighing, floor), by_term, stuck)


def scatter_of_repeats(readings: Readings) -> float:
    """The misfit that no field could lower, summed over the quantities as a soft fit's is."""
    places = np.unique(np.c_[readings.points, readings.owners], axis=0, return_inverse=True)[1]
    places = places.ravel()  # NumPy 2.0.0 gives a column
    means = np.bincount(places, readings.values) / np.bincount(places)
    misfit = readings.misfit(readings.values - means[places], np.ones(len(readings), bool))
    return misfit * len(readings.quantities) ** 0.5


def _noise(reduced: Reduced, weighing: Weighing, floor: float) -> tuple[np.ndarray, bool]:
    """The levels for the error bars, and whether there are any. A stated one may be refuted."""
    readings = reduced.readings
    (squares, freedom) = reduced.scatter(weighing)
    scatter = np.sqrt(squares / np.maximum(freedom, 1e-9))
    is_estimated = np.isnan(readings.stated)
    chances = scipy.special.chdtrc(freedom, squares / readings.stated**2)
    is_refuted = (chances < _LEVEL / len(squares)) & (scatter > floor * readings.spreads)
    has_noise = not is_estimated.any() or bool(freedom[is_estimated].sum() > 0.5)
    return np.where(is_refuted & (freedom > 0.5), scatter, weighing.noise), has_noise


def _explains_little(
    reduced: Reduced, weighing: Weighing, residuals: np.ndarray, trusted: np.ndarray
) -> bool:
    """Whether a missed signal could pass for noise. Among repeated readings it could not."""
    readings = reduced.readings
    places = np.unique(np.c_[readings.points, readings.owners], axis=0)
    counts = np.maximum(readings.sums(trusted), 1)
    centred = readings.values - (readings.sums(trusted * readings.values) / counts)[readings.owners]
    spreads = np.sqrt(readings.sums(trusted * centred**2) / counts)
    spreads = np.where(spreads > 1e-6 * readings.spreads, spreads, readings.spreads)
    squares = np.sum(readings.sums(trusted * residuals**2) / spreads**2)
    freedom = max(reduced.scatter(weighing._replace(kept=trusted))[1].sum(), 1)
    return squares > _UNEXPLAINED**2 * freedom and len(places) > len(readings) / 2


def _without_suspects(reduced: Reduced, weighing: Weighing, trusted: np.ndarray) -> np.ndarray:
    """The residuals after a fit to the trusted readings alone."""
    if np.array_equal(trusted, weighing.kept):
        return reduced.residuals
    move = LinearLeastSquares(reduced.rows(weighing._replace(kept=trusted))).move()
    return reduced.residuals + reduced.slopes @ move


def _entangled(values: Mapping[str, Any], summary: Mapping[str, Any]) -> list[str]:
    """Unknowns that trade off against each other over a good part of their own size."""
    errors = summary["standard_errors"]
    correlations = summary["correlations"]
    loose = [name for name in constants(correlations) if errors[name] > abs(values[name]) / 2]
    return [a for a in loose if any(abs(correlations[a][b]) > 0.99 for b in loose if a != b)]


def in_a_list(names: Sequence[str], joint: str = "and") -> str:
    return f" {joint} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _undecided(reduced: Reduced) -> list[str]:
    space = reduced.constraints.space
    free = np.linalg.norm(reduced.undecided[space.unknowns], axis=1)
    decided = np.linalg.norm(reduced.directions[space.unknowns], axis=1)
    of_fields = np.linalg.norm(reduced.constraints.field_sizes(reduced.undecided), axis=1)
    unknowns = itertools.compress(space.layout.guesses, free > 1e-3 * decided)
    return [*sorted(unknowns), *itertools.compress(space.layout.fields, of_fields > 1e-2)]


def _error_bars(
    space: smoothing.Columns, steps: np.ndarray, without: Sequence[str]
) -> dict[str, Any]:
    units = dict(zip(space.layout.guesses, steps[space.unknowns], strict=True))
    moves = {name: move for name, move in units.items() if name not in without}
    errors = {name: float(np.linalg.norm(move)) for name, move in moves.items()}
    ways = {name: moves[name] / errors[name] for name in moves if errors[name]}
    table = {a: {b: float(np.clip(ways[a] @ ways[b], -1, 1)) for b in ways} for a in ways}
    return {"standard_errors": {name: errors.get(name) for name in units}, "correlations": table}


def _by_column(readings: Readings, levels: np.ndarray, is_aside: np.ndarray) -> dict[str, Any]:
    noise = {}
    aside = {}
    rows = np.concatenate([mask.nonzero()[0] for mask in readings.present.values()])
    for number, (term, name, _) in enumerate(readings.quantities):
        level = float(levels[number])
        noise.setdefault(term, {})[name] = None if np.isnan(level) else level
        aside.setdefault(term, {})[name] = rows[is_aside & (readings.owners == number)].tolist()
    return {"noise": noise, "set_aside": aside}


def _groups(
    readings: Readings, blame: Blame, is_suspect: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    """The suspect readings by fault, each in words and as a mask."""
    groups = []
    rest = is_suspect.copy()
    for group in blame.faults.groups:
        if (mask := group & rest).any():
            groups.append((readings.in_words(mask), mask))
            rest &= ~mask
    for number in np.unique(readings.owners[rest]):
        mask = rest & (readings.owners == number)
        if mask.sum() > _MOST_NAMED:
            groups.append((f"{mask.sum():,} scattered readings of {readings.label(number)}", mask))
        else:
            singles = [np.arange(len(mask)) == index for index in np.flatnonzero(mask)]
            groups += [(readings.in_words(single), single) for single in singles]
    return groups


def _rows(
    readings: Readings, groups: Sequence[tuple[str, np.ndarray]], blame: Blame, kept: np.ndarray
) -> Iterator[dict[str, Any]]:
    """For `weights.csv`, with the columns that `Magni` gives it."""

    def row(kind: str, name: str, is_kept: bool, is_suspect: bool) -> dict[str, Any]:
        weighed = {"weight": float(is_kept), "turned_down": not is_kept, "suspect": is_suspect}
        return {"kind": kind, "name": name, **weighed}

    others = np.ones(len(readings), bool)
    for words, group in groups:
        others &= ~group
        yield row("readings", words, bool(kept[group].all()), True)
    for number, count in enumerate(readings.sums(others).astype(int)):
        yield row("readings", f"{count:,} sound readings of {readings.label(number)}", True, False)
    yield from (row("term", name, True, True) for name in blame.terms)


def _remarks(
    readings: Readings, open_fields: Sequence[str], noise: np.ndarray, has_noise: bool
) -> Iterator[str]:
    estimated = np.flatnonzero(np.isnan(readings.stated))
    if not has_noise:
        yield "The readings are too few to show their noise; for error bars, give Data a noise=."
    elif len(estimated):
        levels = [f"{noise[n]:.3g} in {readings.label(n)}" for n in estimated]
        yield f"The noise is estimated as {in_a_list(levels)}."
    if open_fields:
        yield (
            f"The terms leave {in_a_list(open_fields)} open, so the readings decide, as smoothly "
            "as their noise suggests."
        )


def _doubts(blame: Blame) -> Iterator[str]:
    if blame.terms:
        yield (
            f"Term {in_a_list(list(map(repr, blame.terms)), 'or')} seems wrong: a smooth change "
            "to it explains the readings better than bad sensors do. Until it is mended, the "
            "unknowns and their error bars are in doubt."
        )
    if blame.is_widespread:
        yield (
            "About half of the readings or more disagree with the fit, which is too many to call "
            "them faults; check the equations and the first guesses, or if the noise varies, give "
            "it for each reading."
        )


def _doubts_of_suspects(named: str, blame: Blame, kept: np.ndarray, robust: bool) -> Iterator[str]:
    if named and not robust:
        yield f"The other readings contradict {named}; robust=True fits without them."
    if robust and (stayed := int(np.sum(kept & ~blame.faults.kept))):
        yield f"The test did not settle, and doubts {stayed:,} of the readings that stay."
    if named and blame.rivals:
        rivals = in_a_list(list(map(repr, blame.rivals)), "or")
        yield f"A smooth change to term {rivals} would explain the suspects about as well."


def _doubts_of_noise(readings: Readings, noise: np.ndarray) -> Iterator[str]:
    for n in np.flatnonzero(noise > readings.stated):
        yield (
            f"The readings of {readings.label(n)} are {noise[n] / readings.stated[n]:.2g} times as "
            "far from the fit as their stated noise, and the error bars are widened for that."
        )


def _listed(groups: Sequence[str]) -> str:
    more = [f"{len(groups) - _MOST_NAMED} more groups"] * (len(groups) > _MOST_NAMED + 1)
    return "; ".join([*groups[: _MOST_NAMED + (not more)], *more])
