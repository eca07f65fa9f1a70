"""All terms of a block as one weighted least-squares problem, and its factorisation."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from acr_optax.pinn._core import deadline
from acr_optax.pinn._loss.conditions import Batches
from acr_optax.pinn._methods.linear import dense, frontal
from acr_optax.pinn._methods.spectral import scaling
from acr_optax.pinn._methods.spectral.scaling import Response, RowWeights, Scales, norm
from acr_optax.pinn._methods.spectral.spaces import Space
from acr_optax.pinn._methods.spectral.terms import DiscreteTerm, Role

# Work is counted in the seconds that it takes on a common core, whatever the clock says.
_PRODUCTS_A_SECOND = 1.5e10
_SECONDS_A_PATCH = 3.5e-3  # with its rules, its rows and its indicators
_CELL_RIDGE = 1e-13  # on modes over their field's scale
NEAR_ZERO = 1e-4  # of its first guess, below which an unknown may change its sign


@dataclasses.dataclass(frozen=True)
class System:
    """May give NaN; call it inside `precision.on_host()`.

    Attributes:
        probe: The fields before their transforms, at points that stand for the domain.
        least_scales: Fields count as no smaller than this.
        least_spread: Nor as varying by less than this share of their mean.
        targets: What some terms' residuals should be, in place of zero.
        held: Columns that do not move. On cells they must be global modes or unknowns.
        pins: More rows: linear functions of a step, which should vanish.
        keeps_signs: Whether an unknown must come near zero before it may change its sign.
        may_square: Whether a dense factorisation may try the normal equations.
    """

    space: Space
    terms: Mapping[str, DiscreteTerm]
    probe: DiscreteTerm
    weights: RowWeights = dataclasses.field(default_factory=RowWeights)
    least_scales: np.ndarray | float = 0.0
    least_spread: float = 1e-6
    targets: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    held: Sequence[int] = ()
    pins: Sequence[np.ndarray] = ()
    keeps_signs: bool = False
    may_square: bool = False

    def residuals(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        return {
            name: term.at(vector).residuals - self.targets.get(name, 0)
            for name, term in self.terms.items()
        }

    def equations(self, vector: np.ndarray) -> int:
        """Their number, by components."""
        terms = [term for term in self.terms.values() if term.role is Role.EQUATION]
        return sum(term.at(vector).residuals.shape[1] for term in terms)

    def sizes(self, vector: np.ndarray) -> np.ndarray:
        values = self.probe.at(vector).residuals
        sizes = scaling.sizes_of(values, self.probe.batch.weights, self.least_spread)
        return np.maximum(sizes, self.least_scales)

    def moved(self, vector: np.ndarray, step: np.ndarray) -> np.ndarray:
        moved = vector + step
        guesses = self.space.layout.guesses.values() if self.keeps_signs else ()
        for place, guess in enumerate(guesses, start=self.space.unknowns.start):
            is_far = abs(vector[place]) > NEAR_ZERO * (abs(guess) or 1)
            if is_far and (factor := moved[place] / vector[place]) < 0.1:
                # Exact for an unknown that divides, whose Newton step would pass through zero.
                moved[place] = vector[place] * min(0.1, 1 / (2 - factor))
        return moved

    def without(self, *roles: Role) -> "System":
        terms = {name: term for name, term in self.terms.items() if term.role not in roles}
        return dataclasses.replace(self, terms=terms)

    def on(self, batches: Batches) -> "System":
        """With some terms on other points."""
        moved = {name: self.terms[name].on(batch) for name, batch in batches.items()}
        return dataclasses.replace(self, terms={**self.terms, **moved})

    def with_data_weight(self, weight: float) -> "System":
        return dataclasses.replace(self, weights=self.weights._replace(data=weight))


class Factor(NamedTuple):
    """A damped Jacobian `J`, dense or sparse, for any number of right-hand sides in columns.

    Attributes:
        linear: The system whose Jacobian it is.
        step: The one that minimises the linearised residuals, and `predicted` what it leaves.
        solve: From `b` to the least-squares solution of `J x = b`.
        normal_solve: From `y` to the solution of `J^T J x = y`.
        lengths: Of the columns, if `J` is dense. `triangle` is then that of the scaled ones.
    """

    linear: "Linearisation"
    step: np.ndarray
    predicted: float
    solve: dense.Solve
    normal_solve: dense.Solve
    work: float
    lengths: np.ndarray
    triangle: np.ndarray | None = None


class Linearisation:
    """A system at one vector, with the weights that suit it there.

    Weighted rows are in the order (term, component, point), and the pins follow.

    Attributes:
        units: For each column, a change that is large.
    """

    def __init__(self, system: System, vector: np.ndarray, scales: Scales | None = None) -> None:
        space = system.space
        self.system = system
        self.vector = vector
        self.is_free = np.isin(np.arange(len(vector)), system.held, invert=True)
        self.terms = {name: term.at(vector) for name, term in system.terms.items()}
        self.responses = {name: Response(term) for name, term in self.terms.items()}
        responses = self.responses.values()
        self.scales = scales or scaling.scales_of(responses, system.sizes(vector), len(space.cells))

        self.units = self.scales.whole[space.owners]
        guesses = scaling.nonzero(np.abs(list(space.layout.guesses.values())))
        unknowns = abs(vector[space.unknowns])
        self.units[space.unknowns] = units = np.where(unknowns > 0, unknowns, guesses)
        self.factors = {
            name: scaling.row_factors(response, self.scales, units, system.weights)
            for name, response in self.responses.items()
        }
        self._stresses = None
        if system.weights.holds_balances:
            self._stresses = scaling.stresses_of(responses, len(space.cells))
        self.rows = self._weighted_rows(vector)
        self.residuals = self.stacked(self.rows)

    def is_finite(self) -> bool:
        is_weighted = np.isfinite(self.residuals).all()
        return bool(is_weighted) and all(term.is_finite() for term in self.terms.values())

    @property
    def global_tail(self) -> float:
        """The size of the last global modes, over their fields' scales."""
        space = self.system.space
        return norm((self.vector / self.units * space.is_last)[space.first_global :])

    def size_of(self, *roles: Role) -> float:
        rows = [part for name, part in self.rows.items() if self.system.terms[name].role in roles]
        return norm(list(map(norm, rows)))

    def residuals_at(self, vector: np.ndarray) -> np.ndarray:
        return self.stacked(self._weighted_rows(vector))

    def weighted(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Of a term's rows, by (point, component, ...)."""
        return self._stressed(name, (rows.T * self.factors[name].T).T)

    def stacked(self, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        parts = [part.swapaxes(0, 1).reshape(-1, *part.shape[2:]) for part in rows.values()]
        return np.concatenate([*parts, np.zeros((len(self.system.pins), *parts[0].shape[1:]))])

    def changes(self, steps: np.ndarray) -> dict[str, np.ndarray]:
        """Of each term's weighted rows, for columns of steps."""
        return {name: self.weighted(name, term.times(steps)) for name, term in self.terms.items()}

    def times(self, steps: np.ndarray) -> np.ndarray:
        changes = self.stacked(self.changes(steps))
        if len(self.system.pins):
            changes[-len(self.system.pins) :] = np.asarray(self.system.pins) @ steps
        return changes

    def transposed(self, loads: np.ndarray) -> np.ndarray:
        ends = np.cumsum([rows.size for rows in self.rows.values()])
        *parts, on_pins = np.split(loads, ends)
        total = np.reshape(self.system.pins, (-1, len(self.vector))).T @ on_pins
        for (name, term), part in zip(self.terms.items(), parts, strict=True):
            rows = part.reshape(*self.rows[name].T.shape, -1).swapaxes(0, 1).copy()
            total += term.transposed(self._stressed(name, rows) * self.factors[name][..., None])
        return total

    def outputs(self, steps: np.ndarray) -> np.ndarray:
        """The fields' changes by (point, field, step), whose norm is that relative to a scale."""
        return self.system.probe.at(self.vector).times(steps) * self._probe_factors

    def outputs_transposed(self, loads: np.ndarray) -> np.ndarray:
        return self.system.probe.at(self.vector).transposed(loads * self._probe_factors)

    def relative_size(self, step: np.ndarray) -> float:
        """The most that a step changes an unknown or a field, whose modes may cancel."""
        fields = np.linalg.norm(self.outputs(step[:, None]), axis=0).ravel()
        unknowns = abs(step / self.units)[self.system.space.unknowns]
        return norm([np.max([*fields, *unknowns])])

    def factor(self, damping: float = 0) -> Factor:
        factor = self._sparse_factor if self.system.space.cells else self._dense_factor
        return factor(damping)

    @functools.cached_property
    def _probe_factors(self) -> np.ndarray:
        weights = self.system.probe.batch.weights
        return np.outer(np.sqrt(weights / weights.sum()), 1 / self.scales.whole)[..., None]

    def _weighted_rows(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        residuals = self.system.residuals(vector)
        return {name: self.weighted(name, rows) for name, rows in residuals.items()}

    def _stress(self, term: DiscreteTerm, patch: int) -> float:
        if self._stresses is None or term.patches[patch].balances is None:
            return 1
        return self._stresses[term.cells[patch]].min()

    def _stressed(self, name: str, rows: np.ndarray) -> np.ndarray:
        """In place."""
        term = self.system.terms[name]
        for number, patch in enumerate(term.patches if self._stresses is not None else ()):
            if (stress := self._stress(term, number)) > 1 and patch.balances is not None:
                part = rows[term.starts[number] :][: len(patch.balances)]
                moments = patch.balances.T @ part.reshape(len(part), -1)
                part += (patch.balances @ ((stress - 1) * moments)).reshape(part.shape)
        return rows

    @functools.cached_property
    def _dense(self) -> tuple[dense.DenseMatrix, np.ndarray]:
        size = len(self.vector)
        parts = [term.jacobian(self.factors[name]) for name, term in self.terms.items()]
        parts.append(np.asarray(self.system.pins))
        matrix = np.concatenate([part.reshape(-1, size) for part in parts])
        del parts  # they are large
        lengths = np.maximum(np.sqrt(np.einsum("ij,ij->j", matrix, matrix)), 1e-10 / self.units)
        matrix /= lengths
        matrix = matrix[:, self.is_free] if len(self.system.held) else matrix
        deadline.check(len(matrix) * size**2 / _PRODUCTS_A_SECOND)  # LAPACK cannot be stopped
        return dense.DenseMatrix(matrix, self.system.may_square), lengths

    def _dense_factor(self, damping: float) -> Factor:
        decomposition, lengths = self._dense
        matrix = decomposition.matrix
        triangle, solve = decomposition.factor(damping)

        def unscaled(steps: np.ndarray) -> np.ndarray:
            whole = np.zeros((len(lengths), steps.shape[1]))
            whole[self.is_free] = steps
            return whole / lengths[:, None]

        def normal_solve(pulls: np.ndarray) -> np.ndarray:
            return unscaled(dense.normal_solve(triangle, (pulls / lengths[:, None])[self.is_free]))

        step = -solve(self.residuals[:, None])
        left = self.residuals[:, None] + matrix @ step
        predicted = norm(left - matrix @ solve(left))
        work = matrix.size * len(lengths) / _PRODUCTS_A_SECOND
        step = unscaled(step)[:, 0]
        solvers = lambda b: unscaled(solve(b)), normal_solve
        return Factor(self, step, predicted, *solvers, work, lengths, triangle)

    def _sparse_factor(self, damping: float) -> Factor:
        """Global modes and unknowns are shared by all cells, and are counted in their units."""
        space = self.system.space
        cells = len(space.cells)
        first = space.first_global
        element = space.elements[0]
        units = (self.units * self.is_free)[first:]
        size = np.sqrt(_CELL_RIDGE**2 + damping)
        inverse = np.tile(1 / self.scales.local[:-1, element.fields], len(element.basis))
        # The ridge is on the modes, not on their step, or a cut cell's would drift without bound.
        pulls = -(_CELL_RIDGE**2) / size * inverse * self.vector[:first].reshape(cells, -1)
        pulls[:, : len(element.fields)] = 0
        rows = self._sparse_rows(units)
        factor = frontal.factor(rows, size * inverse, pulls, np.where(units > 0, size, 1))

        def joined(local: np.ndarray, shared: np.ndarray) -> np.ndarray:
            return np.vstack([local.reshape(first, -1), shared * units[:, None]])

        def normal_solve(pulls: np.ndarray) -> np.ndarray:
            local = pulls[:first].reshape(cells, -1, pulls.shape[1])
            return joined(*factor.normal_solve(local, pulls[first:] * units[:, None]))

        patches = sum(len(term.patches) for term in self.system.terms.values())
        return Factor(
            linear=self,
            step=joined(*factor.solve())[:, 0],
            predicted=factor.residual,
            solve=lambda b: normal_solve(self.transposed(b)),
            normal_solve=normal_solve,
            work=factor.products / _PRODUCTS_A_SECOND + patches * _SECONDS_A_PATCH,
            lengths=np.zeros(0),
        )

    def _sparse_rows(self, units: np.ndarray) -> Iterator[frontal.Rows]:
        for name, term in self.terms.items():
            for number in range(len(term.term.patches)):
                yield self._rows_of_patch(name, number, units)
        if len(self.system.pins):
            space = self.system.space
            local, shared = np.hsplit(np.asarray(self.system.pins), [space.first_global])
            blocks = np.hsplit(local, len(space.cells))
            tail = np.column_stack([shared * units, np.zeros(len(shared))])
            yield frontal.Rows(range(len(blocks)), blocks, tail)

    def _rows_of_patch(self, name: str, number: int, units: np.ndarray) -> frontal.Rows:
        space = self.system.space
        first = space.first_global
        linear = self.terms[name]
        factors = self.factors[name]
        patch = linear.term.patches[number]
        rows = slice(start := linear.term.starts[number], start + len(patch.batch.points))
        blocks = linear.blocks(number, factors)
        shared = np.zeros((*factors[rows].T.shape, len(units)))
        by_unknowns = linear.by_unknowns[rows] * factors[rows, :, None]
        shared[..., space.unknowns.start - first :] = by_unknowns.swapaxes(0, 1)
        for element in [read for read in blocks if read >= len(space.cells)]:
            columns = space.elements[element].columns
            shared[..., columns.start - first : columns.stop - first] = blocks.pop(element)
        blocks = blocks or {0: np.zeros((*shared.shape[:2], first // len(space.cells)))}
        parts = [*blocks.values(), shared * units]
        if (stress := self._stress(linear.term, number)) > 1 and patch.balances is not None:
            for part in parts:
                part += patch.balances @ ((stress - 1) * (patch.balances.T @ part))
        parts[-1] = np.dstack([parts[-1], -self.rows[name][rows].T])
        if patch.moments:  # fewer rows that say the same
            parts = [list(map(np.matmul, map(np.transpose, patch.moments), part)) for part in parts]
        *local, tail = map(np.concatenate, parts)
        return frontal.Rows(list(blocks), local, tail)
