"""The scales of fields and the weights of terms, found from a problem's Jacobian.

Every component of every term is weighed by its response to a smooth change of the fields by their
own scale. A weighted residual is then about the relative error that it would cause, in any units.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from acr_optax.pinn._loss.conditions import FACTORS, TARGET, Batch, Condition

CONDITION_WEIGHT = 10.0
DECAY = 0.35  # of a smooth function's modes, from one degree to the next

Arrays = Mapping[str, np.ndarray]


class Space(NamedTuple):
    """The parameters that may move.

    Attributes:
        columns: Their places in the vector of all. The unknowns come last.
        owners: The number of each one's field, or -1 for an unknown.
        smoothness: Each one's size in a smooth function of size 1.
    """

    columns: np.ndarray
    owners: np.ndarray
    smoothness: np.ndarray

    @property
    def degrees(self) -> np.ndarray:
        """Of each mode of a spectral network, and 0 for an unknown."""
        return np.round(np.log(nonzero(self.smoothness)) / np.log(DECAY))

    def usual_sizes(self, vector: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """For each parameter, a change that is large."""
        values = abs(vector[self.columns])
        return np.where(self.owners >= 0, scales[self.owners], nonzero(values))


def sizes_of(outputs: np.ndarray, least_spread: float) -> np.ndarray:
    """Each field's spread, or for a constant one a part of its value."""
    mean, spread = abs(outputs.mean(0)), outputs.std(0)
    return np.where(spread > 1e-12 * mean, np.maximum(spread, least_spread * mean), 0.1 * mean)


def responses_of(jacobians: Arrays, space: Space, fields: int) -> dict[str, np.ndarray]:
    """How each term answers a smooth change of size 1, with the axes (component, field)."""
    owned = (space.owners[:, None] == np.arange(fields)) * space.smoothness[:, None] ** 2

    def typical(jacobian: np.ndarray) -> np.ndarray:
        by_point = np.sqrt(np.einsum("pck,pck,kf->pcf", jacobian, jacobian, owned))
        # A few points beside a singular coefficient, such as 1 / r, must not speak for all.
        most = 3 * np.quantile(by_point, 0.75, axis=0)
        return np.where(most > 0, np.minimum(rms(by_point), most), rms(by_point))

    return {name: typical(jacobian) for name, jacobian in jacobians.items()}


def scales_of(sizes: np.ndarray, responses: Arrays, forcings: Arrays) -> np.ndarray:
    """The sizes, but a field that is zero or nearly so is as large as it takes to matter."""
    response = np.concatenate(list(responses.values()))
    own = response * sizes
    others = own @ (1 - np.eye(len(sizes))) + np.concatenate(list(forcings.values()))[:, None]
    needed = np.where((response > 0) & (others > 1e-6 * own), others / response, np.inf).min(0)
    needed = np.where(np.isfinite(needed), needed, 0)
    return np.where(sizes > 0, np.maximum(sizes, 1e-3 * needed), nonzero(needed))


def weights_of(term: Condition, batch: Batch, strengths: np.ndarray, trust: float) -> np.ndarray:
    """`strengths` is how far each component moves when the fields do by their scales."""
    if not term.measured:
        return (1 if term.interior else CONDITION_WEIGHT) / nonzero(strengths)
    # These weights choose the answer, so they come from the measurements alone.
    values = batch.extra[TARGET]
    are_there = batch.extra.get(FACTORS, np.ones_like(values)) > 0
    columns = (
        own[rows] if rows.any() else own for own, rows in zip(values.T, are_there.T, strict=True)
    )
    sizes = np.array([sizes_of(column, 0) for column in columns])
    return trust * term.weight**0.5 / np.where(sizes > 0, sizes, nonzero(strengths))


def rms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(rows**2, axis=0))


def nonzero(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes > 0, sizes, 1)
