"""The readings' least-squares problem in the few directions that the exact terms leave free."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from acr_optax.pinn._loss.faults.linear import LEAST_FREEDOM, LinearFit
from acr_optax.pinn._loss.readings import Readings
from acr_optax.pinn._methods.likelihood import smoothing
from acr_optax.pinn._methods.likelihood.smoothing import Smoothing
from acr_optax.pinn._methods.linear.dense import triangle_of
from acr_optax.pinn._methods.spectral.scaling import nonzero

_LEAST_NOISE = 1e-10  # of a quantity's spread, as is the next
_ROUNDING = 1e-14


class Weighing(NamedTuple):
    """How much each reading counts, and how much smoothness does.

    Attributes:
        kept: For each reading, whether it is fitted.
        noise: The level of each quantity.
    """

    kept: np.ndarray
    noise: np.ndarray
    smoothing: Smoothing | None = None

    @classmethod
    def first(cls, readings: Readings, kept: np.ndarray) -> "Weighing":
        return cls(kept, np.where(np.isnan(readings.stated), readings.spreads, readings.stated))

    def weights(self, readings: Readings) -> np.ndarray:
        return self.kept / self.noise[readings.owners]


class Constraints(Protocol):
    """The exact terms about one vector, as an `Elimination` describes them."""

    @property
    def space(self) -> Any: ...

    @property
    def vector(self) -> np.ndarray: ...

    @property
    def units(self) -> np.ndarray: ...

    @property
    def origin(self) -> np.ndarray: ...

    @property
    def directions(self) -> np.ndarray: ...

    @property
    def unmet(self) -> float: ...

    def field_sizes(self, steps: np.ndarray) -> np.ndarray: ...


class Reduced:
    """A move is a vector of amounts of `directions`, of which 1 changes things by their spread.

    Attributes:
        origin: The step to where the exact terms are met, from which moves count.
        residuals: The readings' there, in their own units, and `slopes` theirs.
        directions: Columns of steps, which the readings or the prior decide.
        undecided: Those that neither does.
    """

    def __init__(
        self,
        readings: Readings,
        constraints: Constraints,
        rows: np.ndarray,
        kept: np.ndarray,
        open_scales: np.ndarray,
    ) -> None:
        """`rows` has the readings' slopes along the constraints' directions, then residuals."""
        self.readings = readings
        self.constraints = constraints
        self.origin = origin = constraints.origin
        self.modes = constraints.vector + origin
        self._space = constraints.space
        self._open_scales = open_scales
        self.residuals = rows[:, -1]
        slopes = rows[:, :-1]
        directions = constraints.directions

        shares = kept / (readings.spreads * np.sqrt(nonzero(readings.sums(kept))))[readings.owners]
        seen = triangle_of(slopes * shares[:, None])
        of_fields = np.linalg.norm(constraints.field_sizes(directions), axis=0)
        lengths = nonzero(np.maximum(np.linalg.norm(seen, axis=0), of_fields))
        by_prior = Smoothing(open_scales, 1).weights(self._space)[:, None] * directions
        # What the readings cannot see at all, they seem to by as much as the terms are unmet.
        cut = float(np.clip(constraints.unmet, 1e-7, 1e-4))
        decided, undecided = smoothing.split(np.vstack([seen, by_prior]) / lengths, cut)
        self.slopes = slopes / lengths @ decided
        self.directions = directions / lengths @ decided
        self.undecided = directions / lengths @ undecided

    def rows(self, weighing: Weighing) -> np.ndarray:
        """Weighted slopes, with residuals as a last column: the readings', then a prior's."""
        rows = np.column_stack([self.slopes, self.residuals])
        rows *= weighing.weights(self.readings)[:, None]
        if not weighing.smoothing:
            return rows
        weights = weighing.smoothing.weights(self._space)
        prior = weights[:, None] * np.column_stack([self.directions, self.modes])
        return np.vstack([rows, prior[weights > 0]])

    def cost(self, weighing: Weighing, residuals: np.ndarray, step: np.ndarray) -> float:
        """Chi-squared and the prior's penalty, where `step` has given these residuals."""
        weights = weighing.smoothing.weights(self._space) if weighing.smoothing else 0
        penalty = np.sum((weights * (self.modes - self.origin + step)) ** 2)
        return float(np.sum((weighing.weights(self.readings) * residuals) ** 2) + penalty)

    def smoothed(self, weighing: Weighing) -> Weighing:
        """With the likeliest smooth prior for the unknown fields, if there are any."""
        if not self._open_scales.any():
            return weighing
        return weighing._replace(smoothing=smoothing.likeliest(self.priors(weighing)))

    def priors(self, weighing: Weighing) -> list[tuple[float, Smoothing]]:
        rows = triangle_of(self.rows(weighing._replace(smoothing=None)))
        is_estimated = np.isnan(self.readings.stated).all()
        count = int(weighing.kept.sum()) if is_estimated else None
        arguments = self._open_scales, self._space, self.modes, self.directions, rows, count
        return smoothing.candidates(*arguments)

    def deviations(self, weighing: Weighing) -> np.ndarray:
        """Columns of independent steps, each of one standard deviation."""
        if not weighing.smoothing:
            return self.directions @ LinearLeastSquares(self.rows(weighing)).deviations
        prior = smoothing.roughest(self.priors(weighing))
        rough = LinearLeastSquares(self.rows(weighing._replace(smoothing=prior)))
        bias = rough.move() - LinearLeastSquares(self.rows(weighing)).move()
        return self.directions @ np.column_stack([rough.deviations, bias])

    def rounding(self) -> float:
        """The relative error that rounding in the readings' fit leaves in an unknown."""
        if self._open_scales.any():  # the prior decides what the readings hardly see
            return 0
        noise = _ROUNDING * np.sqrt(len(self.readings)) * self.readings.spreads
        steps = self.deviations(Weighing(np.ones(len(self.readings), bool), noise))
        errors = np.linalg.norm(steps, axis=1) / self.constraints.units
        return float(errors[self._space.unknowns].max(initial=0))

    def with_noise(self, weighing: Weighing) -> Weighing:
        """With the levels that are not stated as the best move would leave them."""
        readings = self.readings
        is_estimated = np.isnan(self.readings.stated)
        squares, freedom = self.scatter(weighing)
        if not is_estimated.any() or freedom[is_estimated].sum() < 0.5:
            return weighing
        # A level from too few readings could fall to zero, so those share that of all the others.
        shared = np.sum((squares / readings.spreads**2)[is_estimated]) / freedom[is_estimated].sum()
        is_enough = freedom > LEAST_FREEDOM
        variances = np.where(is_enough, squares / freedom, shared * readings.spreads**2)
        levels = np.maximum(np.sqrt(variances), _LEAST_NOISE * readings.spreads)
        noise = np.where(is_estimated, levels, readings.stated)
        prior = weighing.smoothing
        if prior and is_estimated.all():  # only its ratio to the noise was chosen
            factor = np.exp(np.mean(np.log(noise / weighing.noise)))
            prior = prior._replace(amplitudes=prior.amplitudes * factor)
        return Weighing(weighing.kept, noise, prior)

    def scatter(self, weighing: Weighing) -> tuple[np.ndarray, np.ndarray]:
        """For each quantity, the sum of squares after the best move, and its degrees of freedom."""
        solved = LinearLeastSquares(self.rows(weighing))
        count = len(self.readings)
        squares = weighing.kept * (self.residuals + self.slopes @ solved.move()) ** 2
        leverages = np.sum(solved.basis[:count] ** 2, axis=1)
        return self.readings.sums(squares), self.readings.sums(weighing.kept - leverages)

    def for_tests(self, weighing: Weighing, floor: float) -> LinearFit:
        """All readings, in the directions that they have a say in. `floor` is of their spread."""
        rows = self.rows(weighing._replace(kept=np.ones_like(weighing.kept)))
        basis = LinearLeastSquares(rows).basis
        residuals = rows[:, -1]
        count = len(self.readings)
        spare = len(rows) - count - basis.shape[1]
        if weighing.smoothing:
            residuals = residuals - basis @ (residuals @ basis)
            shares, turns = np.linalg.eigh(basis[:count].T @ basis[:count])
            basis = basis @ turns[:, shares > 0.02]
            # The prior's rows need say no more than what they do of these directions.
            prior = triangle_of(np.column_stack([basis, residuals])[count:])[:-1]
            basis = np.vstack([basis[:count], prior[:, :-1]])
            residuals = np.append(residuals[:count], prior[:, -1])
            spare = -round(shares.sum())
        floors = floor * self.readings.spreads / weighing.noise
        slopes = basis if basis.size else np.zeros((len(residuals), 1))
        return LinearFit(self.readings, residuals, slopes, floors, spare)


class LinearLeastSquares:
    """A small least-squares problem, from its slopes with its residuals as a last column."""

    def __init__(self, rows: np.ndarray) -> None:
        self.basis, self._sizes, self._turn = np.linalg.svd(rows[:, :-1], full_matrices=False)
        self._pulls = rows[:, -1] @ self.basis

    def move(self, radius: float = np.inf) -> np.ndarray:
        """The best that is no longer than `radius`, or about that."""
        sizes = self._sizes
        for ridge in (0, *sizes.max(initial=0) ** 2 * 2.0 ** np.arange(-80, 80)):
            if np.linalg.norm(amounts := self._pulls * sizes / (sizes**2 + ridge)) <= radius:
                return -amounts @ self._turn
        return np.zeros(len(sizes))

    @property
    def deviations(self) -> np.ndarray:
        """Columns of independent moves, each of one standard deviation."""
        return self._turn.T / self._sizes
