"""The symbol of a problem's equations: their action on `exp(k . x)`, with frozen coefficients."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from acr_optax.pinn._loss.conditions import Condition
from acr_optax.pinn._loss.forms import Forms
from acr_optax.pinn._loss.frozen import FrozenTerm
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.integrals import Summed
from acr_optax.pinn._model.materials import holds, probe_points
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term

_BAND = 1e3  # the ratio of the largest root that one scale resolves to the smallest
# No round number lies between two bands. The last ends at a layer of about 1e-12 of a span.
_SCALES = 35.917 * _BAND ** np.arange(4)
_SHIFT = 0.61 + 0.77j  # of the spectral transformation; no root is likely to lie there
_MOST_CONDITION = 1e7  # a shifted matrix that is worse conditioned counts as singular
LEAST_DAMPING = 1e-2  # the real part of a root, over its size, that rounding cannot explain
SAME_SLOPE = 1e-9  # the relative difference of two coefficients that rounding explains
_ZERO_SLOPE = 1e-14  # of a coefficient's median; less is a rounding error such as `sin(pi)`
_STEP = 1e-5  # of a span, for the differences that give a solution's gradient

Values = Callable[[np.ndarray], np.ndarray]
"""From points to the fields before their transforms, with the axes (point, field)."""


class Symbol:
    """Wave numbers `k` are in units of one over each coordinate's span.

    Call the methods inside `precision.on_host()`.

    Attributes:
        terms: Every term but the measurements. `sets` and `usages` have the same keys.
        equations: The names of those that hold in the interior.
        conditions: The names of the others.
        instants: The time of each condition that holds at only one.
        fields: Those that depend on every coordinate.
        box: The domain's bounds, with the axes (end, coordinate).
    """

    def __init__(
        self, problem: Problem, conditions: Mapping[str, Condition], forms: Forms | None = None
    ) -> None:
        self.problem = problem
        self.forms = forms or Forms(problem)
        self.coordinates = problem.domain.coordinates
        self.sets = {
            name: term.where
            for name, term in problem.terms.items()
            if isinstance(term, Term) and term.weight
        }
        self.usages = {name: conditions[name].usage for name in self.sets}
        self.terms = {
            name: FrozenTerm(self.forms, conditions[name].residual, where.has_normals)
            for name, where in self.sets.items()
        }
        self.equations = [
            name
            for name in self.sets
            if conditions[name].interior and not isinstance(problem.terms[name], Summed)
        ]
        self.conditions = [name for name in self.sets if name not in self.equations]
        times = {name: self.sets[name].bounds.get(TIME, (0, 1)) for name in self.conditions}
        self.instants = {name: first for name, (first, last) in times.items() if first == last}
        self.has_measurements = len(self.sets) < len(problem.terms)
        self.is_time = np.array(self.coordinates) == TIME
        self.fields = [n for n in problem.fields if len(problem.fields[n]) == len(self.coordinates)]
        self.box = np.array([problem.domain.bounds[name] for name in self.coordinates], float).T
        self.spans = np.ptp(self.box, axis=0)

    @property
    def time_direction(self) -> int:
        """1 if the conditions in time are all at its start, -1 if all at its end, and else 0."""
        start, end = self.problem.domain.bounds[TIME]
        times = set(self.instants.values())
        return (times == {start}) - (times == {end})

    @property
    def order(self) -> int:
        """The order of the highest derivative that an equation may take."""
        jets = [jet for name in self.equations for jet in self.terms[name].jets]
        return max((len(jet.axes) for jet in jets), default=0)

    @functools.cached_property
    def is_diffusion(self) -> bool:
        """Whether the equations have only first derivatives in time, and second ones in space."""
        jets = [jet for name in self.equations for jet in self.terms[name].jets]
        return all(len(jet.axes) == 2 - self.is_time[axis] for jet in jets for axis in jet.axes)

    @functools.cached_property
    def inside(self) -> np.ndarray:
        """A few points of the domain."""
        return probe_points(self.problem.domain, self.coordinates, 128)

    @functools.cached_property
    def is_linear(self) -> bool:
        """Whether the equations' coefficients are the same whatever the fields are."""
        pairs = self._two_slopes.values()
        return all(np.allclose(a, b, SAME_SLOPE, 0, equal_nan=True) for a, b in pairs)

    @functools.cached_property
    def has_free_boundary(self) -> bool:
        """Whether a field can switch a derivative off, as at an obstacle."""
        for name, (first, second) in self._two_slopes.items():
            columns = [number for number, jet in enumerate(self.terms[name].jets) if jet.axes]
            if ((first == 0) != (second == 0))[..., columns].any():
                return True
        return False

    @functools.cached_property
    def _two_slopes(self) -> dict[str, list[np.ndarray]]:
        """Each equation's coefficients inside the domain, at two very different states."""
        return {
            name: [self.slopes(name, self.inside, size=size) for size in (1, -1e3)]
            for name in self.equations
        }

    def sample(self, name: str, count: int) -> np.ndarray:
        """Points of a term's set; all of them, if it is finite."""
        return probe_points(self.sets[name], self.coordinates, count)

    def generic_state(self, count: int, size: float = 1) -> np.ndarray:
        """Values and gradients that are in no special relation."""
        shape = len(self.problem.fields), len(self.coordinates) + 1
        return np.tile(size * np.random.default_rng(0).uniform(0.5, 1, shape), (count, 1, 1))

    def state(
        self, points: np.ndarray, values: Values | None = None, box: np.ndarray | None = None
    ) -> np.ndarray:
        """Values and gradients of a solution. For a linear problem, generic ones will do.

        The differences are towards the middle of the `box` in which the solution is known.
        """
        if values is None:
            return self.generic_state(len(points))
        box = self.box if box is None else box
        steps = _STEP * np.ptp(box, axis=0) * np.where(points < box.mean(0), 1, -1)
        moves = np.eye(points.shape[1] + 1, points.shape[1], -1)
        stencils = points[:, None] + steps[:, None] * moves
        state = values(np.vstack(stencils)).reshape(*stencils.shape[:2], -1).swapaxes(1, 2).copy()
        state[..., 1:] = (state[..., 1:] - state[..., :1]) / steps[:, None]
        return state

    def slopes(
        self, name: str, points: np.ndarray, normals: Any = 1.0, size: float = 1
    ) -> np.ndarray:
        """A term's coefficients at a generic state, as `FrozenTerm.slopes` has them."""
        return self.terms[name].slopes(points, self.generic_state(len(points), size), normals)

    def holding(self, name: str, points: np.ndarray) -> np.ndarray:
        return holds(self.sets[name], self.coordinates, points)

    def systems(self, points: np.ndarray) -> list[tuple[np.ndarray, list[str], list[str]]]:
        """Groups of rows of `points`, with the equations that hold there and their fields."""
        held = [
            np.ones(len(points), bool)
            if self.sets[name] is self.problem.domain
            else self.holding(name, points)
            for name in self.equations
        ]
        patterns, labels = np.unique(np.transpose(held), axis=0, return_inverse=True)
        systems = []
        for label, pattern in enumerate(patterns):
            names = np.compress(pattern, self.equations).tolist()
            read = {jet.field for name in names for jet in self.terms[name].jets}
            fields = [field for field in self.fields if field in read]
            systems.append((np.flatnonzero(labels.ravel() == label), names, fields))
        return systems

    def matrix(
        self,
        points: np.ndarray,
        state: np.ndarray,
        along: np.ndarray,
        across: np.ndarray,
        inner: np.ndarray | None = None,
    ) -> np.ndarray:
        """At `k = z along + across`, a polynomial in `z`, by (point, power, equation, field).

        Where there are not as many equations as fields, it is NaN.

        Args:
            inner: Points just inside, which say which equations hold at those on a wall.
        """
        along, across = (np.broadcast_to(k, points.shape) / self.spans for k in (along, across))
        jets = [jet for name in self.equations for jet in self.terms[name].jets]
        order = max((sum(along[:, axis].any() for axis in jet.axes) for jet in jets), default=0)
        size = len(self.fields)
        matrix = np.zeros((len(points), max(order, 1) + 1, size, size), complex)
        for rows, names, fields in self.systems(points if inner is None else inner):
            counts = [self.usages[name].components for name in names]
            if not fields or sum(counts) != len(fields):
                matrix[rows] = np.nan
                continue
            block = matrix[rows]
            block[:, 0, len(fields) :, len(fields) :] = np.eye(size - len(fields))
            for name, end, count in zip(names, np.cumsum(counts), counts, strict=True):
                slopes = self._cleaned_slopes(name, points[rows], state[rows])
                for jet, slope in zip(self.terms[name].jets, slopes.T, strict=False):
                    if jet.field not in fields:
                        continue
                    factor = np.eye(1, block.shape[1])
                    for axis in jet.axes:
                        raised = np.pad(factor[:, :-1], [(0, 0), (1, 0)])
                        factor = factor * across[rows, axis, None]
                        factor = factor + raised * along[rows, axis, None]
                    column = fields.index(jet.field)
                    block[:, :, end - count : end, column] += factor[..., None] * slope.T[:, None]
            matrix[rows] = block
        return matrix

    def _cleaned_slopes(self, name: str, points: np.ndarray, state: np.ndarray) -> np.ndarray:
        """Coefficients, with zero in place of a rounding error."""
        slopes = self.terms[name].slopes(points, state)
        if self.is_linear:
            usual = np.median(abs(self._two_slopes[name][0]), axis=0)
            slopes = np.where(abs(slopes) < _ZERO_SLOPE * usual, 0, slopes)
        return slopes


def stations(count: int) -> np.ndarray:
    """Even shares of a line. None is a round number, at which an equation may be singular."""
    return (np.arange(count) + 0.382) / count


def roots(matrix: np.ndarray, bands: int = 4) -> np.ndarray:
    """The roots of a matrix polynomial's determinant at each point, padded with NaN.

    Rounding turns infinite roots into large ones, so they are found in `bands` of size, each at
    its own scale. The first band has all up to about 1,000.
    """
    found = []
    for scale in _SCALES[:bands]:
        scaled = _roots_near_one(matrix * scale ** np.arange(matrix.shape[1])[:, None, None])
        is_resolved = (abs(scaled) < _BAND**0.5) & (abs(scaled) >= bool(found) / _BAND**0.5)
        found.append(np.where(is_resolved, scale * scaled, np.nan))
    return np.hstack(found)


def _roots_near_one(matrix: np.ndarray) -> np.ndarray:
    """The eigenvalues of the companion matrix, after a shift and an inversion."""
    count, powers, size, _ = matrix.shape
    for axis in (3, 2) * 3:  # equations and fields come in any units
        matrix = matrix / abs(matrix).max(axis=(1, axis), keepdims=True)
    # The coefficients of the same polynomial in z - shift.
    shifted = np.zeros((powers, powers), complex)
    for power in range(powers):
        shifted[power, : power + 1] = np.polynomial.polynomial.polypow([_SHIFT, 1], power)
    matrix = np.einsum("pkef,kj->pjef", matrix, shifted)
    is_regular = np.asarray(np.isfinite(matrix).all(axis=(1, 2, 3)))
    if is_regular.any():
        least = np.linalg.svd(matrix[is_regular, 0], compute_uv=False)[:, -1]
        is_regular[is_regular] = least > 1 / _MOST_CONDITION
    side = (powers - 1) * size
    companion = np.tile(np.eye(side, k=-size, dtype=complex), (is_regular.sum(), 1, 1))
    higher = matrix[is_regular, 1:].transpose(0, 2, 1, 3).reshape(-1, size, side)
    companion[:, :size] = -np.linalg.solve(matrix[is_regular, 0], higher)
    found = np.full((count, side), np.nan, complex)
    found[is_regular] = _SHIFT + 1 / np.linalg.eigvals(companion)
    return found
