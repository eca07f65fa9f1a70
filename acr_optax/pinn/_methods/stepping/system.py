"""A problem on a mesh, as differential-algebraic equations `F(t, y, y', y'') = 0`.

There is a row for each entry of the state `y`. A cell's are its equations. A wall's are its
conditions, and for a field that has none there, an extrapolation from within.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
from scipy import sparse

from acr_optax.pinn._methods.stepping import volumes, walls
from acr_optax.pinn._methods.stepping.box_problem import BoxProblem
from acr_optax.pinn._methods.stepping.mesh import MeshPatch, TensorMesh
from acr_optax.pinn._methods.stepping.rows import TermRows, selection
from acr_optax.pinn._methods.stepping.terms import PointwiseTerm, UnsuitedError
from acr_optax.pinn._methods.stepping.waves import Waves
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.materials import holds

# Work is counted in the seconds that it takes on a common core, whatever the clock says.
_SECONDS_A_CALL = 2e-4
_SECONDS_AN_INPUT = 2e-8


class SemiDiscrete:
    """Raises `UnsuitedError` unless the terms give each entry one row.

    The state ends with a spare entry. Where a term fixes the level of a pressure, it is the
    multiplier that takes up the one constraint too many.

    Attributes:
        work: Counted so far.
    """

    def __init__(self, problem: BoxProblem, mesh: TensorMesh) -> None:
        self.problem = problem
        self.mesh = mesh
        self.work = 0.0
        self.equations: list[TermRows] = []
        self.conditions: list[TermRows] = []
        is_open = np.ones(mesh.size, bool)
        samples = [walls.sample_on(problem, mesh, term) for term in problem.conditions]
        matched = walls.matched_rows(problem, mesh, samples)
        for term, sample, rows in zip(problem.conditions, samples, matched, strict=True):
            self.conditions.append(TermRows.of(term, [sample], rows, mesh.size))
            is_open[rows] = False
        self.waves = [self._add_equations(patch, is_open) for patch in mesh.solids]
        self.has_multiplier = not is_open[-1]
        is_spare = np.arange(mesh.size) == mesh.size - 1
        self._is_pulled = self._constraints() if self.has_multiplier else is_spare
        self._linear = walls.extrapolations(mesh, is_open)
        self._linear += selection(np.where(self._is_pulled, mesh.size - 1, -1), mesh.size).T

    def residuals(
        self,
        times: np.ndarray,
        jets: np.ndarray,
        unknowns: np.ndarray,
        parts: Sequence[TermRows] | None = None,
    ) -> np.ndarray:
        """From `jets` by (order, entry, member, time) to the rows by (entry, member, time)."""
        flat = jets.reshape(3 * self.mesh.size, -1)
        total = self._linear @ flat[: self.mesh.size]
        for rows in self.equations + self.conditions if parts is None else parts:
            total += rows.residuals(times, flat, unknowns)
            self.work += _SECONDS_A_CALL + _SECONDS_AN_INPUT * rows.inputs.shape[0] * flat.shape[1]  # pyright: ignore[reportOptionalSubscript]
        return total.reshape(jets.shape[1:])

    def jacobians(
        self,
        time: float,
        jets: np.ndarray,
        unknowns: np.ndarray,
        parts: Sequence[TermRows] | None = None,
    ) -> list[Any]:
        """By `y`, `y'` and `y''`, from `jets` by (order, entry)."""
        size = self.mesh.size
        whole = sparse.csr_array((size, 3 * size))
        for rows in self.equations + self.conditions if parts is None else parts:
            whole += rows.jacobian(time, jets.ravel(), unknowns)
            self.work += 8 * (_SECONDS_A_CALL + _SECONDS_AN_INPUT * rows.inputs.shape[0])  # pyright: ignore[reportOptionalSubscript]
        whole = whole.tocsc()
        return [whole[:, :size] + self._linear, whole[:, size : 2 * size], whole[:, 2 * size :]]

    def unmet_share(self, states: np.ndarray, unknowns: np.ndarray) -> float:
        """The multiplier's largest value in some states, over the parts of its constraints."""
        if not self.has_multiplier:
            return 0
        jets = np.pad(states[-1:], [(0, 2), (0, 0)])
        slopes = self.jacobians(self.problem.stops[-1], jets, unknowns)[0]
        sizes = (abs(slopes) @ abs(states).max(0))[self._is_pulled]
        cells = max(map(len, self.mesh.edges.values()))  # by which differences exceed derivatives
        return float(cells * abs(states[:, -1]).max() / (sizes.mean() + 1e-300))

    def _constraints(self) -> np.ndarray:
        """For each row, whether it is an equation without a rate."""
        parts = [rows.dependence(self.problem.stops.mean()) for rows in self.equations]
        values, rates, accelerations = np.sum(
            [[matrix.sum(1) for matrix in part] for part in parts], 0
        )
        found = (values > 0) & (rates + accelerations == 0)
        if not found.any():
            raise UnsuitedError
        return found

    def _add_equations(self, patch: MeshPatch, is_open: np.ndarray) -> Waves:
        mesh = self.mesh
        problem = self.problem
        slots = self._slots(patch)
        fields = [name for name in patch.fields if problem.order(TIME, name) == 1]
        waves = Waves(mesh, patch, slots, fields)
        for term, slot in slots.items():
            places = np.where(slot < 0, -1, patch.cells[:, 0] + slot)
            places = np.where(is_open[places], places, -1)
            samples = list(volumes.cell_means(mesh, patch, term))
            starts = []
            for upwinding in waves.upwindings:
                starts.append(sum(len(sample.batch.points) for sample in samples))
                samples += upwinding.samples(term)
            rows = TermRows.of(term, samples, places, mesh.size)
            for upwinding, start in zip(waves.upwindings, starts, strict=True):
                inputs = upwinding.places(term, start, len(rows.batch.points))
                rows.limiters.append((upwinding, inputs))
            self.equations.append(rows)
            for diffusion in () if mesh.is_smooth else term.diffusions:
                samples = list(volumes.kirchhoff_fluxes(mesh, patch, diffusion))
                self.equations.append(TermRows.of(diffusion, samples, places, mesh.size))
        return waves

    def _slots(self, patch: MeshPatch) -> dict[PointwiseTerm, np.ndarray]:
        """For each equation, by (component, cell), its place among the cell's rows, or -1."""
        centres = volumes.centres_of(self.mesh, patch).points
        filled = np.zeros(len(centres), int)
        slots = {}
        for term in self.problem.equations:
            is_held = holds(self.problem.sets[term.name], self.mesh.layout.coordinates, centres)
            if is_held.any():
                slots[term] = np.where(is_held, filled + np.arange(term.components)[:, None], -1)
                filled += is_held * term.components
        if (filled != len(patch.fields)).any():
            raise UnsuitedError
        if any((slot < 0).any() for slot in slots.values()):
            return slots
        # Each row goes with the field whose rate it has, for the sake of the factorisation.
        scores = np.vstack([_affinities(term, patch.fields) for term in slots])
        order = scipy.optimize.linear_sum_assignment(scores, maximize=True)[1]
        return {term: order[slot] for term, slot in slots.items()}


def _affinities(term: PointwiseTerm, fields: Sequence[str]) -> np.ndarray:
    """By (component, field). A rate counts the most, and then each other derivative."""
    weights = [1 + 100 * along.count(TIME) + len(along) for along in term.along]
    return term.dependence * weights @ np.equal.outer([read.field for read in term.reads], fields)
