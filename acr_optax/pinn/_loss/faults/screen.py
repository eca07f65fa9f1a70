"""Which readings the others contradict.

A trimmed fit proposes groups, so that two faults cannot hide each other. The leave-out test then
decides: it restores each group that is not significant, and rejects any other that is.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

import magni
from acr_optax.pinn._core.programs import Compiled
from acr_optax.pinn._loss.faults.linear import LEAST_FREEDOM, LinearFit
from acr_optax.pinn._loss.faults.suspects import Suspects, sensors_of

LEVEL = 0.01  # the chance of a false alarm that each kind of test may take
MOST_GROUPS = 16  # each costs a scan of all suspects
_SHARE_OF_A_SENSOR = 0.3  # of its log, beyond which none of it is trusted
_MAIN_SENSOR = 0.4  # of all readings; a sensor with more is never rejected whole


class Faults(NamedTuple):
    """Masks of readings. `spikes` are those that are wrong each on its own."""

    groups: list[np.ndarray]
    spikes: np.ndarray

    @property
    def kept(self) -> np.ndarray:
        return ~np.any([self.spikes, *self.groups], axis=0)


class Screen:
    def __init__(self, fit: LinearFit) -> None:
        self._fit = fit
        self._readings = fit.readings
        self._sensors = sensors_of(fit.readings)
        self._suspects = Suspects.among(fit.readings, fit.slopes.shape[1])
        self._critical = -scipy.special.ndtri(LEVEL / max(len(self._suspects.first), 1))

    def faults(self) -> Faults:
        if len(self._readings) + self._fit.spare <= LEAST_FREEDOM:
            return Faults([], np.zeros(len(self._readings), bool))
        scores = self._fit.robust_scores()
        rejected = self._proposed(scores)
        spikes = self._spikes(rejected, abs(scores) > 4)
        while rejected:
            numbers = sorted(rejected)
            each = [self._scores(self._kept(rejected - {n}, spikes, n))[n] for n in numbers]
            if min(each) > self._critical:
                break
            rejected.remove(numbers[np.argmin(each)])
        while len(rejected) < MOST_GROUPS and len(self._suspects.first):
            spikes = self._spikes(rejected, spikes)
            kept = self._kept(rejected, spikes)
            if (scores := self._scores(kept)).max() < self._critical or kept.mean() < 0.5:
                break
            rejected.add(int(scores.argmax()))
        groups = _maximal([self._widened(self._suspects.members(n)) for n in sorted(rejected)])
        spikes = self._spikes(rejected, spikes)
        return Faults(groups, spikes & Faults(groups, spikes & False).kept)

    def _proposed(self, scores: np.ndarray) -> set[int]:
        """Runs of readings that are mostly far off. Each reading's vote is bounded."""
        votes = np.clip(scores**2 - 5, -5, 3)
        proposed = set()
        for _ in range(MOST_GROUPS):
            if (sums := self._suspects.sums(votes)).max(initial=0) <= 5:
                break
            proposed.add(best := int(sums.argmax()))
            votes[self._suspects.members(best)] = -0.1
        return proposed

    def _kept(
        self, rejected: set[int], spikes: np.ndarray, tested: int | None = None
    ) -> np.ndarray:
        spikes = spikes if tested is None else spikes & ~self._suspects.members(tested)
        return Faults(list(map(self._suspects.members, rejected)), spikes).kept

    def _weights(self, kept: np.ndarray) -> tuple[np.ndarray, bool]:
        """One over each reading's noise, and whether that is known beforehand."""
        levels = self._fit.levels(kept)
        floors = self._fit.floors
        counts = np.maximum(self._readings.sums(kept), 1)
        is_as_stated = np.isfinite(self._readings.stated) & (levels < 1 + 2.5 / np.sqrt(counts))
        levels = np.where(is_as_stated, np.maximum(1, floors), levels)
        return 1 / levels[self._readings.owners], bool(np.all(is_as_stated | (levels <= floors)))

    def _scores(self, kept: np.ndarray) -> np.ndarray:
        fit = self._fit
        suspects = self._suspects
        weights, is_known = self._weights(kept)
        factors = fit.padded(kept * weights, 1)
        scores = _scan(suspects.bin_count)(
            factors * fit.residuals,
            factors[:, None] * fit.slopes,
            fit.padded(kept * weights * self._readings.factors, 0),
            suspects._replace(bins=tuple(fit.padded(bins, -1) for bins in suspects.bins)),
            suspects.sums(kept),
            np.float64(kept.sum() + fit.spare),
        )
        return np.nan_to_num(np.asarray(scores[is_known]), nan=-np.inf)

    def _spikes(self, rejected: set[int], spikes: np.ndarray) -> np.ndarray:
        """The same test for groups of one, which is Student's, on all readings at once."""
        is_free = self._kept(rejected, spikes & False)
        chance = LEVEL / 2 / len(spikes)
        for _ in range(5):
            kept = is_free & ~spikes
            weights, is_known = self._weights(kept)
            residuals, variances = self._fit.refitted(kept * weights)
            variances = np.maximum(1 + np.where(kept, -1, 1) * variances * weights**2, 1e-9)
            squares = (weights * residuals) ** 2 / variances
            freedom = kept.sum() + self._fit.spare - kept
            if is_known:
                found = squares > scipy.special.ndtri(chance) ** 2
            else:
                others = np.sum((kept * weights * residuals) ** 2) - kept * squares
                critical = scipy.special.stdtrit(max(freedom.min(), 1), chance) ** 2
                found = (squares * freedom > critical * others) & (freedom >= LEAST_FREEDOM)
            if np.array_equal(found := found & is_free, spikes):
                break
            spikes = found
        return spikes

    def _widened(self, group: np.ndarray) -> np.ndarray:
        """Rejects all of a sensor that is wrong for long, since a drift starts before it shows."""
        if self._sensors is None or np.ptp(self._sensors[group]):
            return group
        log = self._sensors == self._sensors[group][0]
        is_spared = log.mean() > _MAIN_SENSOR
        return log if group.sum() >= _SHARE_OF_A_SENSOR * log.sum() and not is_spared else group


def _maximal(groups: list[np.ndarray]) -> list[np.ndarray]:
    """The groups that lie within no larger one."""
    groups = sorted(groups, key=np.sum, reverse=True)
    return [a for n, a in enumerate(groups) if not any((a <= b).all() for b in groups[:n])]


@functools.lru_cache(8)
def _scan(bin_count: int) -> Compiled:
    def scores(
        residuals: jax.Array,
        slopes: jax.Array,
        offsets: jax.Array,
        suspects: Suspects,
        sizes: jax.Array,
        freedom: jax.Array,
    ) -> list[jax.Array]:
        """The scores for estimated and for known noise: each the worse of misfit and offset."""
        risks = functools.partial(
            magni.risks_by_leverage,
            residuals,
            slopes,
            suspects.bins,
            num_groups=bin_count,
            spans=(suspects.first, suspects.last),
        )
        left_out = risks()
        shifted = risks(pattern=offsets)
        noises: list[dict[str, Any]] = [{"freedom": freedom}, {"noise": 1.0}]
        return [
            jnp.maximum(
                magni.leave_out_scores(*left_out, sizes, **noise),
                magni.leave_out_scores(*shifted, jnp.minimum(sizes, 1), **noise),
            )
            for noise in noises
        ]

    return Compiled(scores)
