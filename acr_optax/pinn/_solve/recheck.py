"""Whether an answer from a folder is one to the problem at hand."""

from collections.abc import Mapping

import jax
import numpy as np

from acr_optax.pinn._geometry import host_sample
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.integrals import Summed
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import Term
from acr_optax.pinn._results.solution import Solution

_POINTS = 16_384
_PLACES = 16  # of an integral, each of which sums a whole rule
_MARGIN = 10  # the stored residuals were taken on other points
_ROUNDING = 1e-13


def still_holds(problem: Problem, solution: Solution, residuals: Mapping[str, float]) -> bool:
    """Whether each term's root mean square is about what `residuals` says that it was."""
    rng = np.random.default_rng(0)

    def jitter(weights: np.ndarray) -> np.ndarray:
        is_float = np.issubdtype(weights.dtype, np.floating)
        return weights * rng.normal(1, _ROUNDING, weights.shape) if is_float else weights

    # A term that was met exactly may miss by as much as rounding moves it.
    pieces = [
        piece._replace(params=jax.tree.map(jitter, piece.params)) for piece in solution.pieces
    ]
    rounded = solution.with_pieces(pieces)
    for name, term in problem.terms.items():
        if isinstance(term, Term) and name in residuals:
            rows = _residuals(solution, term)
            bound = _MARGIN * (residuals[name] + np.linalg.norm(_residuals(rounded, term) - rows))
            if np.linalg.norm(rows) > bound:
                return False
    return True


def _residuals(solution: Solution, term: Term) -> np.ndarray:
    """Up to the time that the solution has reached, scaled so that their norm is their RMS."""
    layout = solution.layout
    points, normals = host_sample(term.where, _PLACES if isinstance(term, Summed) else _POINTS)
    rows = np.ones(len(points), bool)
    if TIME in layout.bounds:
        rows = points[:, layout.time_axis] <= layout.window(solution.pieces[-1].frame)[1]
    values = solution.evaluator(term.residual)(points, normals)
    columns = [np.ravel(component[0, rows]) for component in jax.tree.leaves(values)]
    return np.concatenate(columns) / np.sqrt(max(rows.sum(), 1))
