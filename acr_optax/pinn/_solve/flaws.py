"""What is wrong with a problem as it is stated, whichever method solves it."""

import functools
from typing import Any, NamedTuple

import numpy as np

from acr_optax.pinn._core import precision
from acr_optax.pinn._geometry import host_sample
from acr_optax.pinn._loss.coverage import MOST_ISOLATED, Gap, find_gap, find_surplus
from acr_optax.pinn._loss.dispersion import has_unbounded_growth
from acr_optax.pinn._loss.frobenius import find_free_power
from acr_optax.pinn._loss.integrability import find_divergence
from acr_optax.pinn._loss.jumps import find_jump
from acr_optax.pinn._loss.symbol import Symbol
from acr_optax.pinn._methods.spectral.newton import Fit
from acr_optax.pinn._methods.spectral.scaling import norm
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.spectral.terms import Role
from acr_optax.pinn._model.derivatives import components
from acr_optax.pinn._model.integrals import Summed
from acr_optax.pinn._model.materials import place_in_words
from acr_optax.pinn._model.network import Network
from acr_optax.pinn._model.notation import coefficients_of, strict
from acr_optax.pinn._results.solution import Solution
from acr_optax.pinn._solve.fit_report import in_a_list
from acr_optax.pinn._solve.verdict import ROUGH, Answer, Finding

_UNMET = Finding.UNRESOLVED, Finding.NO_SOLUTION, Finding.OUT_OF_TIME
_PROBES = 2048  # points at which a law's argument is looked at


class Flaw(NamedTuple):
    """A finding, and what its message names."""

    finding: Finding
    details: dict[str, Any]


def of_problem(symbol: Symbol) -> Flaw | None:
    """A flaw that shows before anything is solved."""
    with precision.on_host():
        if jump := find_jump(symbol):
            return Flaw(Finding.JUMP, jump)
        if divergence := find_divergence(symbol):
            return Flaw(Finding.DIVERGENT, divergence)
        if not symbol.is_linear:
            return None
        if has_unbounded_growth(symbol):
            return Flaw(Finding.BACKWARDS, {})
        return _of_gap(find_gap(symbol) or find_free_power(symbol))


def of_answer(symbol: Symbol, answer: Answer) -> Flaw | None:
    """A flaw of a nonlinear problem, whose coefficients come from the answer."""
    if symbol.problem.notation.laws and (flaw := _outside_a_law(symbol, answer.solution)):
        return flaw
    if answer.finding.voids and not answer.finding.leaves_open:
        return None
    solution = answer.solution
    if solution.network.transforms:
        solution = Solution(Network(solution.layout, solution.network.model, {}), solution.blocks)

    def values(points: np.ndarray) -> np.ndarray:
        return solution.fields(points).mean(0, dtype=float)

    with precision.on_host():
        if jump := find_jump(symbol, values):
            return Flaw(Finding.JUMP, jump)
        if not symbol.is_linear and has_unbounded_growth(symbol, values):
            return Flaw(Finding.BACKWARDS, {})
        doubt = np.clip(10 * answer.error, 1e-4, 1e-1)
        return None if symbol.is_linear else _of_gap(find_gap(symbol, values, doubt))


def of_failure(symbol: Symbol, answer: Answer) -> Flaw | None:
    """A likely cause of a large residual. It is no flaw if the conditions happen to agree."""
    if answer.finding not in _UNMET or answer.error < ROUGH:
        return None
    with precision.on_host():
        surplus = find_surplus(symbol)
    return None if surplus is None else Flaw(Finding.SURPLUS, surplus)


def unmet_point(statement: Statement, fit: Fit) -> str | None:
    """A condition at isolated points that is missed as far as all others, for a level residual.

    One that fixes a free constant is met exactly. Any other has no hold in a plane, where a point
    has no capacity, and cells would meet it by a spike that no norm sees.
    """
    symbol = statement.symbol
    if len(symbol.coordinates) < 2 or symbol.order > 2 or statement.readings:
        return None
    least = max(fit.linear.size_of(Role.CONDITION) / 2, ROUGH * fit.residual)
    for name, where in symbol.sets.items():
        is_point = not where.dimension and not isinstance(statement.problem.terms[name], Summed)
        is_isolated = is_point and (where.size or 0) <= MOST_ISOLATED
        if is_isolated and norm(fit.linear.rows.get(name, [])) > least:
            return name
    return None


def _outside_a_law(symbol: Symbol, solution: Solution) -> Flaw | None:
    for law, (low, high) in symbol.problem.notation.laws.items():
        for name, term in symbol.terms.items():
            if coefficients_of(law)[0] not in symbol.usages[name].unknowns:
                continue
            residual = functools.partial(term.residual, **{strict(law): True})
            points, normals = host_sample(symbol.sets[name], _PROBES, symbol.coordinates)
            evaluate = solution.evaluator(lambda f=residual, **values: components(f(**values)))
            rows = evaluate(points, normals)
            if (is_outside := np.isnan(rows[0]).any(1)).any():
                place = place_in_words(symbol.coordinates, points[is_outside.argmax()])
                details = {"term": name, "name": law, "low": low, "high": high, "place": place}
                return Flaw(Finding.OUTSIDE_LAW, details)
    return None


def _of_gap(gap: Gap | None) -> Flaw | None:
    return gap and Flaw(Finding.MISSING_TERM, {"name": in_a_list(gap.fields), "reason": gap.reason})
