"""The last checks of an answer, and what the user is told about it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from acr_optax.pinn._geometry import host_sample
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._model.integrals import Summed
from acr_optax.pinn._model.models import MLP
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._solve import flaws
from acr_optax.pinn._solve.fit_report import in_a_list
from acr_optax.pinn._solve.verdict import Answer, Finding


def verdict_on(
    statement: Statement, answer: Answer, tolerance: float, robust: bool
) -> tuple[dict[str, Any], bool]:
    """The entries for a run's summary, and whether they call for a warning."""
    symbol = statement.symbol
    if flaw := flaws.of_answer(symbol, answer) or flaws.of_failure(symbol, answer):
        answer = answer.with_finding(*flaw)
    answer = _with_error_of_rules(answer, statement.problem)
    remarks, doubts = _about_readings(statement, answer, robust)
    remarks = [*remarks]
    remarks += [f"{name} ends on a bound." for name in answer.details.get("bounded", ())]
    if (cost := answer.details.get("cost")) is not None:
        error = answer.details["cost_error"]
        remarks.append(f"The cost is {cost:.6g}, to about {error:.0e} of itself.")
    success = bool(answer.error <= tolerance)
    estimates = {name: answer.estimates[name] for name in statement.problem.fields}
    estimates = statement.problem.notation.grouped(estimates)
    entries = {
        "success": success,
        "error_estimate": {name: max(errors) for name, errors in estimates.items()},
        "message": " ".join([answer.message(tolerance), *doubts, *remarks]),
        "tolerance": tolerance,
        "residuals": dict(answer.residuals),
        **({} if cost is None else {"cost": cost}),
        **(answer.report.summary if answer.report else {}),
    }
    return entries, bool(doubts) or not success


def _with_error_of_rules(answer: Answer, problem: Problem) -> Answer:
    """Both resolutions share the rule of each integral, so their distance cannot show its error."""
    for name, term in problem.terms.items():
        if isinstance(term, Summed) and term.weight and not answer.finding.voids:
            places = host_sample(term.where, term.where.size or 4)[0]
            doubt = min(float(answer.solution.evaluate(term.doubt, places).max()), 1)
            errors = {key: max(error, doubt) for key, error in answer.errors.items()}
            if doubt > answer.error:
                details = {**answer.details, "term": name}
                answer = dataclasses.replace(answer, finding=Finding.COARSE_RULE, details=details)
            answer = dataclasses.replace(answer, errors=errors)
    return answer


def _about_readings(
    statement: Statement, answer: Answer, robust: bool
) -> tuple[Sequence[str], Sequence[str]]:
    """Remarks and doubts for the message."""
    report = answer.report
    finding = answer.finding
    readings = statement.readings
    if report and (not finding.voids or finding is Finding.POOR_FIT):
        names = report.undecided
        loose = [f"The readings do not decide {in_a_list(names)}."] if names else []
        return report.remarks, [*loose, *report.doubts]
    if report and finding is Finding.MANY_SOLUTIONS:
        return report.remarks, report.doubts
    if not readings or finding.voids:
        return [], []
    how = "the readings were fitted as terms like any other"
    if isinstance(answer.solution.network.model, MLP):
        how = "deep networks gave the answer, with the readings as terms like any other"
    if robust:
        return [], [f"No reading was tested, and there are no error bars, since {how}."]
    sentences = [f"There are no error bars, since {how}."]
    return ([], sentences) if (readings.stated > 0).any() else (sentences, [])
