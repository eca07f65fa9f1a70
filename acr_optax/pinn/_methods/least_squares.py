"""Gauss-Newton on fixed points for a network's last layer, in units that it finds on the way."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from acr_optax.pinn._loss.conditions import Batch, Batches, Block
from acr_optax.pinn._methods import scaling, weak_form
from acr_optax.pinn._methods.host_solvers import QR, Factor, Solver, normal_solve
from acr_optax.pinn._methods.kernels import OUTPUTS, Kernels
from acr_optax.pinn._methods.scaling import CONDITION_WEIGHT, Arrays, Space, rms

_FIRST_RIDGE, _MOST_RIDGE = 1e-8, 1e3
_ROUNDING = 1e-11
_MOST_CORRECTIONS = 12
_STEPS_TO_COME = 4  # near a double root, a step with the last factor is a quarter of the error
_NEAR_ZERO = 1e-4  # of an unknown's first guess


class Linear(NamedTuple):
    """The weighted problem at one vector.

    Attributes:
        scales: The spread of each field's outputs, or for a constant or zero field a size.
        weights: The factor on each component of each term.
        matrix: The Jacobian. Its columns are divided by `lengths`, to a length of 1 or less.
    """

    scales: np.ndarray
    weights: Arrays
    residuals: np.ndarray
    matrix: np.ndarray
    lengths: np.ndarray

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.lengths).all() and np.isfinite(self.residuals).all())


class Fit(NamedTuple):
    """Where the iterations ended.

    Attributes:
        residual: The weighted root mean square of all terms but measurements.
        misfit: That of the measurements, over their own spread.
        converged: Whether more iterations would not help.
        stride: The most that the last one moved a parameter, over its usual size.
        triangle: The factor of the last undamped matrix, if there was one.
        remaining: The relative error that further iterations would remove. It matters where the
            Jacobian is nearly singular, since the residual then hides it.
    """

    vector: np.ndarray
    scales: np.ndarray
    weights: Arrays
    lengths: np.ndarray
    residual: float
    misfit: float
    converged: bool
    stride: float
    triangle: np.ndarray | None
    remaining: float = 0.0


@dataclasses.dataclass(frozen=True)
class LeastSquares:
    """One block's terms on fixed points. NaN is an answer here, so call it `on_host`.

    Attributes:
        probe: Points of the domain, at which the fields' spread is taken.
        trust: The weight of measurements, where conditions have `CONDITION_WEIGHT`.
        least_scales: Fields count as no smaller than this.
        least_spread: Nor as varying by less than this share of their mean.
        targets: What some terms' residuals should be, in place of zero.
        smooth: For each term that is to be met in weak form, its smooth functions.
        keeps_signs: Whether an unknown must come near zero before it may change its sign.
        is_late: Asked after each iteration, to end the fit.
    """

    kernels: Kernels
    block: Block
    batches: Batches
    probe: Batch
    space: Space
    solver: Callable[[np.ndarray], Solver] = QR
    trust: float = CONDITION_WEIGHT
    least_scales: np.ndarray | float = 0.0
    least_spread: float = 1e-6
    targets: Arrays = dataclasses.field(default_factory=dict)
    smooth: Arrays = dataclasses.field(default_factory=dict)
    keeps_signs: bool = False
    is_late: Callable[[], bool] = lambda: False

    def fit(self, vector: np.ndarray, iterations: int, precision: float | None = None) -> Fit:
        """With a `precision` it goes on to the exact minimum, as a fit to noisy data needs."""
        damping, next_step = 0.0, np.zeros(len(self.space.columns))
        converged, stride, triangle, linear = False, np.inf, None, None
        for _ in range(iterations):
            del linear  # its matrix is large
            if not (linear := self.linearised(vector)).is_finite():
                break
            solver, before = self.solver(linear.matrix), norm(linear.residuals)
            while True:
                factor = solver.factor(max(damping, solver.least_ridge))
                step, after, predicted = self._search(vector, linear, factor)
                triangle = triangle if damping else factor.triangle
                is_flat = predicted > (1 - (1e-12 if precision else 1e-3)) * before
                if step.any() or is_flat or before < _ROUNDING or damping > _MOST_RIDGE:
                    break
                damping = max(100 * damping, _FIRST_RIDGE)
            left = self.weighted(self.moved(vector, step), linear.weights)
            next_step = -factor.solve(left) / linear.lengths
            del solver, factor

            sizes, vector = self._sizes(vector), self.moved(vector, step)
            # Rounding is no size to measure a field by, so what is left of a zero one is cleared.
            is_zero = np.append(self._sizes(vector) < 1e-12 * linear.scales, False)
            vector[self.space.columns[is_zero[self.space.owners]]] = 0
            stride = float(np.max(abs(step) / self.space.usual_sizes(vector, linear.scales)))
            # The weights were right only if the fields' sizes have stayed.
            sizes = np.maximum([sizes, self._sizes(vector)], 1e-2 * linear.scales)
            is_steady = np.all(sizes.max(0) < 3 * sizes.min(0))
            is_exact = (
                stride < precision if precision else after < 1.3 * predicted + _ROUNDING / 100
            )
            if converged := bool(
                not step.any() or (is_steady and not damping and (is_exact or is_flat))
            ):
                break
            if self.is_late():
                break
            damping = 0 if damping <= _FIRST_RIDGE else damping / 30

        assert linear
        terms, parts = self.kernels.objective.conditions, {False: [], True: []}
        for name, rows in self.residuals(vector).items():
            parts[terms[name].measured].extend(rms(linear.weights[name] * rows))
        residual, misfit = norm(parts[False]), norm(parts[True]) / self.trust
        if not linear.is_finite():
            residual = np.inf
        scales, weights, *_, lengths = linear
        remaining = _STEPS_TO_COME * self._relative_size(vector, next_step, scales)
        return Fit(
            vector,
            scales,
            weights,
            lengths,
            residual,
            misfit,
            converged,
            stride,
            triangle,
            remaining,
        )

    def weakest(self, fit: Fit) -> np.ndarray:
        """The move of each field and unknown, in the way that costs the least: a residual of 1."""
        space, is_unknown, triangle = self.space, self.space.owners < 0, fit.triangle
        if triangle is None:
            return np.zeros(len(fit.scales) + is_unknown.sum())
        outputs = self.kernels.jacobian(OUTPUTS, fit.vector, self.block, self.probe, space.columns)
        outputs /= np.sqrt(len(outputs)) * fit.scales[:, None] * fit.lengths
        units = is_unknown / (space.usual_sizes(fit.vector, fit.scales) * fit.lengths)
        rows = outputs.reshape(-1, len(units))
        way = np.random.default_rng(0).normal(size=len(units))
        for _ in range(5):  # the power method
            pull = rows @ way @ rows + units**2 * way
            way = normal_solve(triangle, pull)
            way /= np.sqrt(abs(way @ pull))
        return np.append(np.linalg.norm(outputs @ way, axis=0), abs(units * way)[is_unknown])

    def linearised(self, vector: np.ndarray) -> Linear:
        space, terms = self.space, self.kernels.objective.conditions
        residuals, jacobians, sizes = (
            self.residuals(vector),
            self.jacobians(vector),
            self._sizes(vector),
        )
        responses = scaling.responses_of(jacobians, space, len(sizes))
        fields = vector[space.columns] * (space.owners >= 0)
        forcings = {name: rms(residuals[name] - jacobians[name] @ fields) for name in residuals}
        scales = scaling.scales_of(sizes, responses, forcings)
        usual, weights = space.usual_sizes(vector, scales), {}
        for name, batch in self.batches.items():
            strengths = np.linalg.norm(responses[name] * scales, axis=1)
            by_unknowns = rms(jacobians[name][..., space.owners < 0]) @ usual[space.owners < 0]
            strengths = np.where(strengths > 0, strengths, by_unknowns)
            weights[name] = scaling.weights_of(terms[name], batch, strengths, self.trust)
        matrix = self._stacked(jacobians, weights)
        lengths = np.maximum(np.sqrt(np.einsum("ij,ij->j", matrix, matrix)), 1e-10 / usual)
        matrix /= lengths
        return Linear(scales, weights, self._stacked(residuals, weights), matrix, lengths)

    def residuals(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        return {
            name: self.kernels.residuals(name, vector, self.block, batch)
            - self.targets.get(name, 0)
            for name, batch in self.batches.items()
        }

    def weighted(self, vector: np.ndarray, weights: Arrays) -> np.ndarray:
        return self._stacked(self.residuals(vector), weights)

    def jacobians(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        return {
            name: self.kernels.jacobian(name, vector, self.block, batch, self.space.columns)
            for name, batch in self.batches.items()
        }

    def moved(self, vector: np.ndarray, step: np.ndarray) -> np.ndarray:
        moved = vector.copy()
        moved[self.space.columns] += step
        for place in self.space.columns[self.space.owners < 0] if self.keeps_signs else ():
            if abs(vector[place]) > _NEAR_ZERO and (factor := moved[place] / vector[place]) < 0.1:
                # Exact for an unknown that divides, whose Newton step would pass through zero.
                moved[place] = vector[place] * min(0.1, 1 / (2 - factor))
        return moved

    def weakened(self, degrees: Sequence[int]) -> "LeastSquares":
        smooth = {n: weak_form.smooth_functions(b.points, degrees) for n, b in self.batches.items()}
        return dataclasses.replace(self, smooth=smooth)

    def _stacked(self, arrays: Arrays, weights: Arrays) -> np.ndarray:
        for name, smooth in self.smooth.items():
            weak_form.weaken(arrays[name], smooth, self.kernels.objective.conditions[name])
        return stacked(arrays, weights)

    def _sizes(self, vector: np.ndarray) -> np.ndarray:
        outputs = self.kernels.residuals(OUTPUTS, vector, self.block, self.probe)
        return np.maximum(scaling.sizes_of(outputs, self.least_spread), self.least_scales)

    def _relative_size(self, vector: np.ndarray, step: np.ndarray, scales: np.ndarray) -> float:
        """The most that a step changes an unknown or a field, whose modes may cancel."""
        before, after = (
            self.kernels.residuals(OUTPUTS, own, self.block, self.probe)
            for own in (vector, self.moved(vector, step))
        )
        unknowns = (step / self.space.usual_sizes(vector, scales))[self.space.owners < 0]
        return min(norm([np.max([*rms(after - before) / scales, *abs(unknowns)])]), 1)

    def _search(
        self, vector: np.ndarray, linear: Linear, factor: Factor
    ) -> tuple[np.ndarray, float, float]:
        """The best step with one factorisation, its residual, and the one that was predicted."""

        def residuals(step: np.ndarray) -> np.ndarray:
            return self.weighted(self.moved(vector, step / linear.lengths), linear.weights)

        first = -factor.solve(linear.residuals)
        left = linear.residuals + linear.matrix @ first
        predicted = norm(left - linear.matrix @ factor.solve(left))
        best, least, step, excess = 0 * first, norm(linear.residuals), first, np.inf
        for _ in range(_MOST_CORRECTIONS):
            if (size := norm(after := residuals(step))) < least:
                best, least = step, size
            if not 1e-14 * size < size - predicted < 0.7 * excess:
                break
            step, excess = step - factor.solve(after), size - predicted
        for share in (0.5, 0.2, 0.05):
            if not best.any() and (size := norm(residuals(share * first))) < least:
                best, least = share * first, size
        return best / linear.lengths, least, predicted


def stacked(arrays: Arrays, weights: Arrays) -> np.ndarray:
    """Rows whose squares sum to the terms' weighted mean squares."""
    ends = np.cumsum([array.shape[0] * array.shape[1] for array in arrays.values()])
    result = np.empty((ends[-1], *next(iter(arrays.values())).shape[2:]))
    for (name, array), rows in zip(arrays.items(), np.split(result, ends[:-1]), strict=True):
        factors = (weights[name] / np.sqrt(len(array))).reshape(-1, *[1] * (array.ndim - 2))
        np.multiply(array, factors, out=rows.reshape(array.shape))
    return result


def norm(vector: np.ndarray | list[float]) -> float:
    """Infinite in place of NaN, so that it compares as the worst."""
    size = float(np.linalg.norm(vector))
    return np.inf if np.isnan(size) else size
