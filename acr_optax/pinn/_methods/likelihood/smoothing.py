"""The rule for an unknown field: a Gaussian prior on its modes, chosen by marginal likelihood.

A mode of degree `n` has the standard deviation `amplitude * decay^n`. The mean has no prior.
That suits a smooth field. The modes of a step fall only as `1 / n`, and those of a kink as
`1 / n^2`, so the band is that of the roughest such power law which the readings do not refute.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from acr_optax.pinn._methods.linear.dense import triangle_of
from acr_optax.pinn._methods.spectral.bases import DECAY
from acr_optax.pinn._methods.spectral.scaling import nonzero
from acr_optax.pinn._model.layout import Layout

_REFUTED = 10.83  # twice a log likelihood ratio that chance exceeds once in a thousand
_LEAST_SHARE = 1e-5  # of the amplitude; the last modes also serve to meet the equations
_AMPLITUDES = 10 ** np.arange(0, 9, 0.05)  # over the least that the readings could notice


class Columns(Protocol):
    """What a fit varies, as a `Space` describes it."""

    @property
    def layout(self) -> Layout: ...

    @property
    def unknowns(self) -> slice: ...

    @property
    def owners(self) -> np.ndarray: ...

    @property
    def smoothness(self) -> np.ndarray: ...


class Smoothing(NamedTuple):
    """`amplitudes` has an entry for each field, which is 0 for those that need no prior."""

    amplitudes: np.ndarray
    decay: float
    power: float = 0

    def weights(self, space: Columns) -> np.ndarray:
        """For each column, one over its standard deviation, or 0."""
        amplitudes = np.append(self.amplitudes, 0)[space.owners]
        degrees = np.round(np.log(nonzero(space.smoothness)) / np.log(DECAY))
        shares = self.decay**degrees / np.maximum(degrees, 1) ** self.power
        deviations = amplitudes * np.maximum(shares, _LEAST_SHARE)
        return np.where((amplitudes > 0) & (degrees > 0), 1 / deviations, 0)


def likeliest(candidates: Sequence[tuple[float, Smoothing]]) -> Smoothing:
    """The smooth prior under which the readings are the least surprising."""
    smooth = [pair for pair in candidates if not pair[1].power]
    return min(smooth, key=lambda pair: pair[0])[1]


def has_step(candidates: Sequence[tuple[float, Smoothing]]) -> bool:
    """Whether modes that fall as those of a step explain the readings best."""
    return min(candidates, key=lambda pair: pair[0])[1].power == 1


def roughest(candidates: Sequence[tuple[float, Smoothing]]) -> Smoothing:
    least = min(surprise for surprise, _ in candidates)
    rough = (prior for surprise, prior in candidates if prior.power and surprise < least + _REFUTED)
    return next(rough, likeliest(candidates))


def candidates(
    scales: np.ndarray,
    space: Columns,
    modes: np.ndarray,
    directions: np.ndarray,
    rows: np.ndarray,
    count: int | None,
) -> list[tuple[float, Smoothing]]:
    """Each shape of prior at its likeliest amplitude, after twice its negative log likelihood.

    Args:
        scales: The size of each unknown field, and 0 for the others.
        modes: With `directions`, the columns' values and their slopes along the free directions.
        rows: The readings' slopes along the same, with their residuals as a last column.
        count: The number of readings, if their noise is known only up to a factor.
    """
    slopes = rows[:, :-1]
    residuals = rows[:, -1]
    held, flat = split(Smoothing(scales, 1).weights(space)[:, None] * directions)
    if not held.size:
        return [(0, Smoothing(scales, 1))]
    basis, sizes, _ = np.linalg.svd(slopes @ flat, full_matrices=False)
    basis = basis[:, sizes > 1e-9 * np.linalg.norm(slopes)]
    slopes, residuals = (part - basis @ (basis.T @ part) for part in (slopes @ held, residuals))

    def best_for(decay: float, power: float) -> tuple[float, Smoothing]:
        weights = Smoothing(scales, decay, power).weights(space)
        to_steps = np.linalg.pinv(weights[:, None] * directions @ held, 1e-14)
        at_mean = residuals - slopes @ (to_steps @ (weights * modes))
        shapes, gains, _ = np.linalg.svd(slopes @ to_steps, full_matrices=False)
        seen = at_mean @ shapes
        amplitudes = _AMPLITUDES / (gains.max() or 1)
        variances = 1 + np.outer(amplitudes, gains) ** 2
        squares = np.sum(seen**2 / variances, axis=1) + np.sum((at_mean - shapes @ seen) ** 2)
        fit = squares if count is None else (count - basis.shape[1]) * np.log(squares)
        surprises = fit + np.log(variances).sum(1)
        return surprises.min(), Smoothing(scales * amplitudes[surprises.argmin()], decay, power)

    smooth = [best_for(tenths / 10, 0) for tenths in range(2, 10)]
    return smooth + [best_for(1, power) for power in (1, 1.5, 2, 3)]


def split(matrix: np.ndarray, cut: float = 1e-6) -> tuple[np.ndarray, np.ndarray]:
    """Columns that span the directions which a matrix notices, and those that it does not."""
    _, sizes, directions = np.linalg.svd(triangle_of(matrix))
    rank = np.sum(sizes > cut)
    return directions[:rank].T, directions[rank:].T
