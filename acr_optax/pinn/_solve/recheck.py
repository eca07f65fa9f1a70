"""Whether an answer from a folder is one to the problem at hand."""

from collections.abc import Mapping

import jax
import numpy as np

from acr_optax.pinn._core import precision
from acr_optax.pinn._geometry import host_sample
from acr_optax.pinn._loss.breakpoints import Breakpoints
from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.integrals import Summed
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.terms import NORMAL, Term
from acr_optax.pinn._results.solution import Solution

_POINTS = 16_384  # of a term; narrow features have their own
_PLACES = 16  # of an integral, each of which sums a whole rule
_MARGIN = 10  # the stored residuals were taken on other points
_ROUNDING = 1e-13  # of each weight, as another processor may round


def still_holds(problem: Problem, solution: Solution, residuals: Mapping[str, float]) -> bool:
    """Whether each term's root mean square is about what `residuals` says that it was."""
    rng = np.random.default_rng(0)

    def jitter(weights: np.ndarray) -> np.ndarray:
        is_float = np.issubdtype(weights.dtype, np.floating)
        return weights * rng.normal(1, _ROUNDING, weights.shape) if is_float else weights

    # A term that was met exactly may miss by as much as rounding moves it.
    rounded = solution.with_blocks(
        [piece._replace(params=jax.tree.map(jitter, piece.params)) for piece in solution.blocks]
    )
    box = np.transpose(list(problem.domain.bounds.values()))
    with precision.on_host():
        breakpoints = Breakpoints(problem)
        for name, term in problem.terms.items():
            if not (isinstance(term, Term) and name in residuals):
                continue
            for batch in filter(None, [_uniform(term), breakpoints.points(name, box[None])]):
                rows = _residuals(solution, term, batch)
                rounding = np.linalg.norm(_residuals(rounded, term, batch) - rows)
                if np.linalg.norm(rows) > _MARGIN * (residuals[name] + rounding):
                    return False
    return True


def _uniform(term: Term) -> Batch:
    points, normals = host_sample(term.where, _PLACES if isinstance(term, Summed) else _POINTS)
    extra = {} if normals is None else {NORMAL: normals}
    return Batch(points, np.full(len(points), 1 / len(points)), extra)


def _residuals(solution: Solution, term: Term, batch: Batch) -> np.ndarray:
    """Times the roots of their weights, and 0 past the time that the solution has reached."""
    layout = solution.layout
    values = solution.evaluator(term.residual)(batch.points, batch.extra.get(NORMAL))
    rows = np.column_stack([component[0] for component in jax.tree.leaves(values)])
    if TIME in layout.bounds:
        reached = layout.window(solution.blocks[-1].frame)[1]
        rows[batch.points[:, layout.time_axis] > reached] = 0
    return np.sqrt(batch.weights)[:, None] * rows
