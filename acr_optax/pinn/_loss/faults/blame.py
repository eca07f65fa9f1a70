"""Tells bad readings from a wrong term, by minimum description length.

A term is tested by letting it be off by a smooth function. If it is wrong, all readings can then
be met. If a sensor is, they cannot, since no solution of a nearby equation jumps where it does.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from acr_optax.pinn._loss.faults.linear import LEAST_FREEDOM, LinearFit
from acr_optax.pinn._loss.faults.screen import LEVEL, Faults, Screen

_MOST_ASIDE = 0.45  # near one half, the faults cannot be told from the sound readings
_SPIKE = 5  # times the noise
_MOST_SPIKES = 0.25  # of the readings, beside a wrong term
_INDEPENDENT = 1e-4  # of the size of some slopes; a smaller singular value adds no parameter
# Costs, in units of chi-squared.
_COST_OF_A_GROUP = 12.0  # of naming one among some hundreds
_TIE = 4.0  # explanations that differ by less are about equally good
_DECISIVE = 10.0  # by which a wrong term must beat faulty readings


class Blame(NamedTuple):
    """What is wrong.

    Attributes:
        faults: The readings that are wrong.
        terms: Terms of which one is wrong. They explain the readings about equally well.
        rivals: Terms that would explain the faults about as well, if one were wrong instead.
        is_widespread: Whether too many readings are off to call them faults.
    """

    faults: Faults
    terms: Sequence[str] = ()
    rivals: Sequence[str] = ()
    is_widespread: bool = False


def blame(fit: LinearFit, responses: Mapping[str, np.ndarray], known: list[np.ndarray]) -> Blame:
    """The verdict on the readings and the terms.

    Args:
        responses: For each term, the slopes of the readings along smooth changes to it.
        known: Groups of readings that are certainly wrong, and are left out of the test.
    """
    others = Faults(known, np.zeros(len(fit.readings), bool)).kept
    found = _verdict(fit.subset(others), {name: rows[others] for name, rows in responses.items()})

    def among_all(mask: np.ndarray) -> np.ndarray:
        whole = others.copy()
        whole[others] = mask
        return whole

    groups, spikes = found.faults
    return found._replace(faults=Faults([*known, *map(among_all, groups)], among_all(spikes)))


def _verdict(fit: LinearFit, responses: Mapping[str, np.ndarray]) -> Blame:
    faults = Screen(fit).faults()
    is_widespread = faults.kept.mean() < 1 - _MOST_ASIDE
    as_faults = np.inf if is_widespread else _cost(fit, faults)
    costs = {}
    rests = {}
    for name, slopes in responses.items():
        if relaxed := _relaxed(fit, slopes):
            wild = abs(relaxed.robust_scores()) > _SPIKE
            rest = Faults([], wild & ~faults.kept & (wild.mean() < _MOST_SPIKES))
            if _p_value(fit, relaxed, rest.kept) < LEVEL / 2 / len(responses):
                parameters = fit.spare - relaxed.spare
                costs[name] = _cost(relaxed, rest) + parameters * np.log(len(wild))
                rests[name] = rest
    least = min(costs.values(), default=np.inf)
    terms = sorted((n for n in costs if costs[n] < least + _TIE), key=costs.__getitem__)
    if least < as_faults - _DECISIVE * (not faults.kept.all()):
        return Blame(rests[terms[0]], terms)
    if is_widespread:
        return Blame(_worst_faults(fit, faults), is_widespread=True)
    return Blame(faults, rivals=terms if least < as_faults + _TIE and not faults.kept.all() else ())


def _worst_faults(fit: LinearFit, faults: Faults) -> Faults:
    """The worst groups that leave enough readings, and no spikes but the wild ones."""
    errors = abs(fit.refitted(faults.kept)[0])
    worst = Faults([], fit.readings.is_wild & ~faults.kept)
    for group in sorted(faults.groups, key=lambda group: -errors[group].mean()):
        if (worst.kept & ~group).mean() < 1 - _MOST_ASIDE:
            break
        worst.groups.append(group)
    return worst


def _relaxed(fit: LinearFit, slopes: np.ndarray) -> LinearFit | None:
    """The fit with the independent ones of some more parameters, as far as the readings allow."""
    slopes = np.pad(slopes, [(0, len(fit.residuals) - len(slopes)), (0, 0)])
    if not np.isfinite(size := np.linalg.norm(slopes)):
        return None
    slopes = slopes - fit.slopes @ np.linalg.lstsq(fit.slopes, slopes)[0]
    basis, sizes, _ = np.linalg.svd(slopes, full_matrices=False)
    room = int((len(fit.readings) + fit.spare - LEAST_FREEDOM) / 2)
    if (count := min(int(np.sum(sizes > _INDEPENDENT * size)), room)) < 1:
        return None
    slopes = np.hstack([fit.slopes, basis[:, :count]])
    return dataclasses.replace(fit, slopes=slopes, spare=fit.spare - count)


def _p_value(fit: LinearFit, relaxed: LinearFit, kept: np.ndarray) -> float:
    """The p-value of the F test of the relaxed fit against the plain one."""
    weights = kept / relaxed.levels(kept)[fit.readings.owners]
    before, after = (np.sum((weights * f.refitted(weights)[0]) ** 2) for f in (fit, relaxed))
    added = fit.spare - relaxed.spare
    freedom = kept.sum() + relaxed.spare
    if np.all(fit.levels(kept) <= fit.floors):
        return 1
    return scipy.special.fdtrc(added, freedom, max(before - after, 0) / added / (after / freedom))


def _cost(fit: LinearFit, faults: Faults) -> float:
    """Twice the negative log likelihood, if a fault is a steady drift or else a larger noise."""
    kept = faults.kept
    levels = fit.levels(kept)[fit.readings.owners]
    squares = (scores := fit.refitted(kept / levels)[0] / levels) ** 2
    cost = np.sum(np.log(levels**2)) + squares[kept].sum()
    cost += np.sum(1 + np.log(np.maximum(squares[faults.spikes], 1)) + 2 * np.log(len(kept)))
    for group in faults.groups:
        as_noise = group.sum() * (1 + np.log(max(squares[group].mean(), 1)))
        places = scipy.linalg.orth(np.c_[np.ones(group.sum()), fit.readings.places[group]])
        rest = squares[group].sum() - np.sum((scores[group] @ places) ** 2)
        cost += min(as_noise, rest + places.shape[1] * np.log(len(kept))) + _COST_OF_A_GROUP
    return float(cost)
