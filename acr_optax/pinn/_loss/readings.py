"""All the readings of a problem as one list, whatever term and column each comes from."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from acr_optax.pinn._loss.conditions import precisions
from acr_optax.pinn._model.data import Data
from acr_optax.pinn._model.problem import Problem

_ROUNDING = 1e-9  # relative; equal values may differ by this much after arithmetic
_TAME_SHARE = 0.7  # of a quantity's readings, the nearest to its median, which are never wild
_WILD_GAP = 20  # the ratio of two successive distances from the median that sets the rest apart


class Quantity(NamedTuple):
    """One column of one `Data`. Its readings have one level of noise.

    Attributes:
        noise: The level that is stated, or NaN.
    """

    term: str
    name: str
    noise: float


@dataclasses.dataclass(frozen=True, eq=False)
class Readings:
    """Each array has an entry for each reading, in the order of terms, rows and columns.

    Attributes:
        present: For each term, which of its (row, column) are no gaps.
        owners: The number of each one's quantity.
        factors: What its misfit is multiplied by, so that it has its quantity's level of noise.
    """

    coordinates: tuple[str, ...]
    quantities: list[Quantity]
    present: dict[str, np.ndarray]
    points: np.ndarray
    owners: np.ndarray
    values: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> "Readings | None":
        quantities = []
        present = {}
        parts = []
        for name, term in problem.terms.items():
            if not (isinstance(term, Data) and term.weight):
                continue
            table = term.table
            factors, levels = zip(*(precisions(table, q) for q in table.values), strict=True)
            values = np.stack(list(table.values.values()), axis=1)
            present[name] = ~np.isnan(values)
            rows, columns = where = present[name].nonzero()
            owners = len(quantities) + columns
            parts.append((table.points[rows], owners, values[where], np.stack(factors, 1)[where]))
            quantities += map(functools.partial(Quantity, name), table.values, levels)
        arrays = map(np.concatenate, zip(*parts, strict=True))
        return cls(problem.domain.coordinates, quantities, present, *arrays) if parts else None

    @classmethod
    def joined(cls, experiments: "Sequence[Readings | None]") -> "Readings | None":
        """Each term's name begins with the number of its experiment."""
        numbered = {f"experiment {n}: ": each for n, each in enumerate(experiments, 1) if each}
        if len(experiments) == 1 or not numbered:
            return experiments[0]
        names = (name for readings in numbered.values() for name in readings.coordinates)
        coordinates = tuple(dict.fromkeys(names))
        quantities = []
        present = {}
        parts = []
        for prefix, readings in numbered.items():
            points = readings.points @ np.equal.outer(readings.coordinates, coordinates)
            owners = readings.owners + len(quantities)
            parts.append((points, owners, readings.values, readings.factors))
            quantities += [each._replace(term=prefix + each.term) for each in readings.quantities]
            present |= {prefix + name: mask for name, mask in readings.present.items()}
        return cls(coordinates, quantities, present, *map(np.concatenate, zip(*parts, strict=True)))

    def __len__(self) -> int:
        return len(self.values)

    def subset(self, chosen: np.ndarray) -> "Readings":
        ends = np.cumsum([mask.sum() for mask in self.present.values()])
        present = {name: mask.copy() for name, mask in self.present.items()}
        for mask, part in zip(present.values(), np.split(chosen, ends), strict=False):
            mask[mask.copy()] = part
        arrays = (array[chosen] for array in (self.points, self.owners, self.values, self.factors))
        return Readings(self.coordinates, self.quantities, present, *arrays)

    def listed(self, by_term: Mapping[str, np.ndarray]) -> np.ndarray:
        """Flattens each term's array, with the leading axes (row, column), to the readings."""
        return np.concatenate([by_term[name][mask] for name, mask in self.present.items()])

    def whole_rows(self, chosen: np.ndarray) -> dict[str, np.ndarray]:
        """For each term, the numbers of the rows all of whose readings are `chosen`."""
        left = self.subset(chosen).present
        return {n: np.flatnonzero((mask == left[n]).all(1)) for n, mask in self.present.items()}

    def misfit(self, residuals: np.ndarray, kept: np.ndarray) -> float:
        """The root mean square of some residuals, over the readings' spread."""
        return float(np.sqrt(np.mean((residuals / self.spreads[self.owners])[kept] ** 2)))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Sums a value for each reading over each quantity."""
        return np.bincount(self.owners, values, len(self.quantities))

    @functools.cached_property
    def places(self) -> np.ndarray:
        """The points, with each coordinate from 0 to 1."""
        extents = np.ptp(self.points, axis=0)
        return (self.points - self.points.min(0)) / np.where(extents, extents, 1)

    @functools.cached_property
    def stated(self) -> np.ndarray:
        return np.array([quantity.noise for quantity in self.quantities])

    @functools.cached_property
    def is_wild(self) -> np.ndarray:
        """Gross outliers: beyond a wide gap in the values, as -9999 is and a narrow peak is not."""
        is_wild = np.zeros(len(self), bool)
        for number in range(len(self.quantities)):
            values = self.values[is_member := self.owners == number]
            distances = abs(values - np.median(values))
            far = np.sort(distances)[max(int(_TAME_SHARE * len(values)), 4) :]
            if len(edges := far[:-1][(far[1:] > _WILD_GAP * far[:-1]) & (far[:-1] > 0)]):
                is_wild[is_member] = distances > edges[0]
        return is_wild

    @functools.cached_property
    def spreads(self) -> np.ndarray:
        """How much each quantity varies, or if it does not, its size."""
        numbers = range(len(self.quantities))
        columns = [self.values[(self.owners == number) & ~self.is_wild] for number in numbers]
        sizes = [(column.std(), abs(column.mean())) for column in columns]
        return np.array([std if std > _ROUNDING * mean else mean or 1 for std, mean in sizes])

    @functools.cached_property
    def rounded(self) -> np.ndarray:
        """The values without their last bits."""
        steps = _ROUNDING * self.spreads[self.owners]
        return steps * np.round(self.values / steps)

    def likeness(self, scores: np.ndarray, chosen: np.ndarray | slice = slice(None)) -> float:
        """The correlation of each chosen score with that of the nearest reading of its quantity."""
        places = np.c_[self.places, 10 * self.owners][chosen]  # quantities are then far apart
        scores = scores[chosen]
        if len(scores) < 2:
            return 0.0
        first, second = scipy.spatial.KDTree(places).query(places, 2)[1].T
        nearest = np.where(second == np.arange(len(places)), first, second)
        return float(scores @ scores[nearest] / (scores @ scores or 1))

    def in_words(self, chosen: np.ndarray) -> str:
        """Some readings of one quantity, as in "8 readings of T at x = 0.25, t = 3 to 10"."""
        number = self.owners[chosen][0]
        places = []
        columns = zip(self.points[chosen].T, self.points[self.owners == number].T, strict=True)
        for name, (some, every) in zip(self.coordinates, columns, strict=True):
            if np.ptp(some) < 0.8 * np.ptp(every):
                ends = dict.fromkeys(f"{end:.4g}" for end in (some.min(), some.max()))
                places.append(f"{name} = {' to '.join(ends)}")
        count = int(chosen.sum())
        words = f"{count:,} reading{'s' * (count > 1)} of {self.label(number)}"
        words += f" at {', '.join(places)}" if places else ""
        is_stuck = count > 1 and not np.ptp(self.rounded[chosen])
        return f"{words} (stuck at {self.values[chosen][0]:.4g})" if is_stuck else words

    def label(self, number: int | np.integer) -> str:
        term, name, _ = self.quantities[number]
        return f"{name} in {term!r}" if len(self.present) > 1 else name
