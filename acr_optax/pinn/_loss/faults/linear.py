"""A fit to readings, linearised in the few directions that the equations leave free."""

import dataclasses

import numpy as np
import scipy

from acr_optax.pinn._loss.readings import Readings

_COVERED = 0.6  # of the readings, by a trimmed fit
_STARTS = 40  # random subsets from which the trimmed fit begins
_MOST_SAMPLED = 1000  # readings that it uses
_INLIER = 3  # times the noise; a reading within this counts in the estimate of the noise
_AS_STATED = 1.5  # up to this many times the stated noise, the statement is believed
LEAST_FREEDOM = 3  # readings beyond the parameters, from which a level of noise is estimated


@dataclasses.dataclass(frozen=True, eq=False)
class LinearFit:
    """The readings' rows come first. Those after them are a prior's, and always count.

    Attributes:
        residuals: Each reading's over the level of noise that the fit gave its quantity.
        floors: For each quantity, in the same unit, the misfit that numerical error may explain.
        spare: The prior's rows, less the number of parameters.
    """

    readings: Readings
    residuals: np.ndarray
    slopes: np.ndarray
    floors: np.ndarray
    spare: float

    def subset(self, chosen: np.ndarray) -> "LinearFit":
        """The fit to only some of the readings."""
        rows = self.padded(chosen, 1) > 0
        return dataclasses.replace(
            self,
            readings=self.readings.subset(chosen),
            residuals=self.residuals[rows],
            slopes=self.slopes[rows],
        )

    def refitted(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals after a fit with these weights, and the variance of each prediction."""
        weights = self.padded(weights, 1)
        count = len(self.readings)
        weighted = self.slopes * weights[:, None]
        spread = self.slopes @ _inverse(weighted.T @ weighted)
        residuals = self.residuals - spread @ (weights * self.residuals @ weighted)
        return residuals[:count], np.sum(spread * self.slopes, axis=1)[:count]

    def levels(self, kept: np.ndarray) -> np.ndarray:
        """The noise of each quantity, as the kept readings show it."""
        residuals, leverages = self.refitted(kept)
        squares, freedom = map(self.readings.sums, (kept * residuals**2, kept * (1 - leverages)))
        levels = np.where(freedom > LEAST_FREEDOM, np.sqrt(squares / freedom), 1)
        return np.maximum(levels, self.floors)

    def padded(self, values: np.ndarray, fill: float) -> np.ndarray:
        """Extends a value for each reading to the prior's rows."""
        return np.pad(values * 1, (0, len(self.residuals) - len(values)), constant_values=fill)

    def robust_scores(self) -> np.ndarray:
        """Each residual over its noise, after a fit that resists a third of outliers."""
        owners = self.readings.owners
        levels = self._median_levels(residuals := self._trimmed(np.ones(len(owners))))
        if len(levels) > 1:
            levels = self._median_levels(residuals := self._trimmed(1 / levels[owners]))
        for _ in range(3):  # a trimmed fit wastes readings, and understates their noise
            kept = abs(residuals) < _INLIER * levels[owners]
            residuals, _ = self.refitted(kept / levels[owners])
            levels = self.levels(kept)
        is_stated = np.isfinite(self.readings.stated) & (levels < _AS_STATED)
        return residuals / np.where(is_stated, np.maximum(1, self.floors), levels)[owners]

    def _median_levels(self, residuals: np.ndarray) -> np.ndarray:
        parts = [abs(residuals[self.readings.owners == n]) for n in range(len(self.floors))]
        medians = [np.median(part if len(part) > 8 else abs(residuals)) for part in parts]
        small_sample = 1 + 5 / max(len(residuals) + self.spare, 1)
        return np.maximum(small_sample * np.array(medians) / scipy.special.ndtri(0.75), self.floors)

    def _trimmed(self, weights: np.ndarray) -> np.ndarray:
        """The residuals of least trimmed squares, by Rousseeuw and Van Driessen's steps."""
        random = np.random.default_rng(0)
        count = len(weights)
        sample = random.permutation(count)[:_MOST_SAMPLED]
        rows = np.append(sample, np.arange(count, len(self.residuals)))
        factors = self.padded(weights, 1)[rows]
        slopes = self.slopes[rows] * factors[:, None]
        residuals = self.residuals[rows] * factors
        is_prior = rows >= count
        covered = int(_COVERED * len(sample) - self.spare / 2)

        ranks = random.random((_STARTS, len(rows))).argsort(1)
        chosen = (ranks <= slopes.shape[1]) | is_prior | (np.arange(_STARTS) == 0)[:, None]
        moves = squares = np.zeros(0)
        for _ in range(5):
            grams = (chosen[:, None, :] * slopes.T) @ slopes
            pulls = (chosen * residuals) @ slopes
            moves = np.einsum("sij,sj->si", _inverse(grams), pulls)
            squares = (residuals - moves @ slopes.T) ** 2
            ordered = np.sort(squares[:, ~is_prior], axis=1)
            chosen = (squares <= ordered[:, [min(covered, len(sample) - 1)]]) | is_prior
        return (self.residuals - self.slopes @ moves[np.sum(chosen * squares, 1).argmin()])[:count]


def _inverse(grams: np.ndarray) -> np.ndarray:
    """Without the directions that are lost to rounding."""
    return np.linalg.pinv(grams, 1e-13, hermitian=True)
