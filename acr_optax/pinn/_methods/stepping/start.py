"""The state at the first time, from the initial conditions."""

import numpy as np
from scipy import sparse

from acr_optax.pinn._methods.spectral.scaling import nonzero
from acr_optax.pinn._methods.stepping.box_problem import BoxProblem
from acr_optax.pinn._methods.stepping.mesh import TensorMesh
from acr_optax.pinn._methods.stepping.rows import TermRows, batch_at, sample_of
from acr_optax.pinn._methods.stepping.terms import PointwiseTerm, UnsuitedError
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.materials import holds
from acr_optax.pinn._model.problem import guess_at

_ITERATIONS = 60  # at a double root, Newton's method gains only a bit with each


class InitialState:
    """Raises `UnsuitedError` unless the conditions fix every field that has a rate, and agree."""

    def __init__(self, problem: BoxProblem, mesh: TensorMesh) -> None:
        self._time = problem.stops[0]
        self._is_time = np.equal(mesh.layout.coordinates, TIME)
        self._rows = [self._rows_of(problem, mesh, term) for term in problem.starts]
        self._guess = np.zeros((3, mesh.size))
        self._is_needed = np.zeros((3, mesh.size), bool)
        stated = problem.statement.problem
        for patch in mesh.patches:
            columns = patch.entries.reshape(-1, len(patch.fields)).T
            for field, entries in zip(patch.fields, columns, strict=True):
                self._is_needed[: problem.order(TIME, field), entries[patch.walls == 0]] = True
                if field in stated.guess:
                    nodes = mesh.nodes(patch)
                    nodes[:, self._is_time] = self._time
                    self._guess[0, entries] = guess_at(stated, field, nodes)

    def __call__(self, unknowns: np.ndarray) -> np.ndarray:
        """`y` and `y'` by (order, entry, member), by Gauss-Newton from the guess or else from 1."""
        for offset in (0, 1):
            jets = np.zeros((self._guess.size, len(unknowns)))
            jets[:, 0] = np.ravel(self._guess + offset * self._is_needed)
            if self._is_solved(jets, unknowns) if self._rows else not self._is_needed.any():
                return jets.reshape(3, -1, len(unknowns))[:2]
        raise UnsuitedError

    def _is_solved(self, jets: np.ndarray, unknowns: np.ndarray) -> bool:
        time = self._time
        for _ in range(_ITERATIONS):
            parts = [rows.jacobian(time, jets[:, 0], unknowns[0]) for rows in self._rows]
            jacobian = sparse.vstack(parts, format="csr")
            residuals = [rows.residuals(np.array([time]), jets, unknowns) for rows in self._rows]
            residuals = np.vstack(residuals)
            squares = jacobian.power(2)
            if not (np.isfinite(residuals).all() and squares.sum(0)[self._is_needed.ravel()].all()):
                return False
            sizes = abs(jacobian) @ abs(jets)
            if (abs(residuals) <= 1e-13 * (sizes + 1e-3 * sizes.mean(0))).all():
                return True
            weighted = jacobian.T / nonzero(squares.sum(1))
            normal = weighted @ jacobian
            ridge = sparse.diags_array(1e-13 * nonzero(normal.diagonal()))
            jets -= sparse.linalg.splu(sparse.csc_array(normal + ridge)).solve(weighted @ residuals)
        return False

    def _rows_of(self, problem: BoxProblem, mesh: TensorMesh, term: PointwiseTerm) -> TermRows:
        where = problem.sets[term.name]
        points = term.batch.points
        if not where.size:
            points = np.unique(np.vstack(list(map(mesh.nodes, mesh.solids))), axis=0)
            points[:, self._is_time] = self._time
            points = points[holds(where, mesh.layout.coordinates, points)]
        if term.batch.extra and not where.size:
            raise UnsuitedError
        count = term.components * len(points)
        sample = sample_of(mesh, term, batch_at(points, **term.batch.extra))
        return TermRows.of(term, [sample], np.arange(count), count)
