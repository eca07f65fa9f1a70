"""Judges a block of a spectral method, by its residuals and by a coarse solution."""

from typing import Any, NamedTuple

import numpy as np

from acr_optax.pinn._methods.spectral.indicators import Indicators
from acr_optax.pinn._methods.spectral.newton import Fit
from acr_optax.pinn._methods.spectral.scaling import capped, norm
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._model.materials import place_in_words
from acr_optax.pinn._solve import estimate, flaws
from acr_optax.pinn._solve.controller import Candidate, Controller
from acr_optax.pinn._solve.estimate import BlockRecord, Comparison
from acr_optax.pinn._solve.fit_report import POOR_FIT, FitReport, in_a_list, scatter_of_repeats
from acr_optax.pinn._solve.verdict import Finding


class BlockReview(NamedTuple):
    statement: Statement
    controller: Controller
    candidate: Candidate
    coarse: Fit

    def diagnosis(
        self, finding: Finding | None, report: FitReport | None
    ) -> tuple[Finding | None, dict[str, Any]]:
        """What is wrong with the problem or the fit, beyond the `finding` of the refinement."""
        statement, controller, candidate, coarse = self
        fit = candidate.fit
        names = [*statement.layout.fields, *statement.layout.guesses]
        loosest = names[np.nan_to_num(candidate.sensitivity.gains).argmax()]
        details = {"misfit": report.misfit if report else fit.misfit, "name": loosest}
        if finding is Finding.POINT:
            return finding, details | {"name": flaws.unmet_point(statement, fit)}
        if finding and finding.voids:
            return finding, details
        if report and report.has_step:
            return Finding.STEP, details | {"name": in_a_list(report.open_fields)}
        # Global modes that miss their goal look loose, and a fit on them has a test of its own.
        is_tested = candidate.space.cells or not (report or finding)
        if is_tested and controller.is_loose(candidate, coarse):
            return Finding.UNDETERMINED, details
        # Until the residual is far below their pull, soft measurements have not had their say.
        is_poor = fit.misfit > max(POOR_FIT, 100 * candidate.residual / fit.system.weights.data)
        if is_poor and (readings := statement.readings):
            is_poor = fit.misfit > np.hypot(POOR_FIT, scatter_of_repeats(readings))
        if not finding and (report.is_poor if report else is_poor):
            return Finding.POOR_FIT, details
        if not finding and report and report.undecided:
            return Finding.MANY_SOLUTIONS, details | {"name": in_a_list(report.undecided)}
        return finding, details

    def record(self, finding: Finding | None, details: dict[str, Any]) -> BlockRecord:
        statement, controller, candidate, coarse = self
        fit = candidate.fit
        space = candidate.space
        probe = controller.probe(fit.system)
        coarse_probe = statement.probe(coarse.system.space, probe.patches)
        ours = statement.fields_at(probe).at(fit.vector).residuals
        theirs = statement.fields_at(coarse_probe).at(coarse.vector).residuals
        scales = fit.linear.scales.whole * ours.any()  # a block at rest says nothing of sizes
        comparison = Comparison.of(ours, theirs, scales, space.share, probe.batch.weights)
        coarse_errors = Indicators.of(coarse.linear).whole * candidate.sensitivity.influences
        blur = statement.collocation.breakpoints.blur(space.window, comparison.spread, scales)
        residuals = [capped(candidate.residual), max(norm(coarse_errors), coarse.truncation)]
        leaks = not space.cells and estimate.may_leak(statement.conditions.values(), residuals[0])
        worst = np.nan_to_num(candidate.errors, nan=np.inf).argmax()
        details = details | {
            "term": candidate.indicators.terms[worst],
            "place": place_in_words(space.layout.coordinates, candidate.indicators.peaks[worst]),
            "time": space.window and space.window[0],
        }
        terms = coarse.linear.terms | fit.linear.terms
        terms |= candidate.validation.terms if candidate.validation else {}
        return BlockRecord(
            residuals=residuals,
            comparison=comparison,
            squares={n: terms[n].mean_square for n in terms if n in statement.conditions},
            finding=finding and finding.name,
            details=details,
            least_error=max(fit.remaining, blur, leaks * estimate.LEAK * residuals[0]),
        )
