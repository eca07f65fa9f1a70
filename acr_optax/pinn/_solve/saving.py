"""A run's folder, as `solve` writes it and goes on from it."""

import dataclasses
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from acr_optax.pinn._folder import identity
from acr_optax.pinn._folder.checkpoints import Checkpoint, Progress
from acr_optax.pinn._folder.record import Record
from acr_optax.pinn._folder.storage import as_csv
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._model.grid import Grid
from acr_optax.pinn._model.layout import BlockParams
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._results import error_bars
from acr_optax.pinn._results.run import Run
from acr_optax.pinn._results.solution import Solution
from acr_optax.pinn._solve.fit_report import FitReport
from acr_optax.pinn._solve.verdict import Answer, Finding

_SECONDS_BETWEEN_CHECKPOINTS = 30  # the work that a crash may lose


class Snapshot(NamedTuple):
    """The name of the method at work, and its state as plain values and as arrays."""

    method: str
    plain: dict[str, Any]
    arrays: dict[str, np.ndarray]
    best: Answer | None


class Saver:
    """Nothing is written before `resume`.

    Args:
        config: Has the settings.
        others: The experiments that it is fitted with.

    Attributes:
        seconds: That the last checkpoint took.
    """

    def __init__(
        self,
        out: str | os.PathLike[str],
        statement: Statement,
        config: Mapping[str, Any],
        others: Sequence[Problem],
    ) -> None:
        problem = statement.problem
        parts = {"the driver": "solve", "seed": config["seed"], "guess": identity.of_guess(problem)}
        with np.errstate(all="ignore"):
            parts |= {
                f"another experiment's {name} ({number})": part
                for number, other in enumerate(others, start=1)
                for name, part in identity.of_problem(other).items()
            }
            parts |= {"the number of experiments": len(others) + 1}
            self.record = Record(out, problem, {"model": None, "identity": parts}, config)
        self.record.folder.manifest()  # a folder of other files is refused before its lock
        self.seconds = 0.0
        self._statement = statement
        self._robust = bool(config["robust"])
        self._saved_at = time.monotonic()

    @property
    def is_due(self) -> bool:
        interval = max(_SECONDS_BETWEEN_CHECKPOINTS, 4 * self.seconds)
        return time.monotonic() - self._saved_at > interval

    def save(self, progress: Progress, answer: Answer, snapshot: Snapshot) -> None:
        began = time.monotonic()
        best = snapshot.best
        arrays = dict(snapshot.arrays)
        notes = {
            "model": identity.settings_of(answer.solution.network.model),
            "best": best and [best.errors, best.finding.name, best.details, best.residuals],
            "method": snapshot.method,
            "state": snapshot.plain,
            "robust": self._robust,
        }
        if report := best and best.report:
            notes["account"] = report.plain()
            arrays |= {
                error_bars.IN_CHECKPOINT + name: array for name, array in report.arrays.items()
            }
        self.record.checkpoint(dataclasses.replace(progress, notes=notes), answer.solution, arrays)
        self._saved_at = time.monotonic()
        self.seconds = self._saved_at - began

    def resume(self) -> tuple[Progress, Snapshot | None]:
        saved = self.record.resume()
        self.record.begin()
        if not saved:
            return Progress(), None
        notes = saved.progress.notes
        if self._statement.readings and notes.get("robust") != self._robust:
            return saved.progress, None  # that was a fit of another kind, so this one begins anew
        best = self._best(saved) if notes["best"] else None
        if "method" in notes:
            return saved.progress, Snapshot(notes["method"], notes["state"], saved.state, best)
        method = "networks" if notes["is_deep"] else "cells" if notes.get("is_local") else "modes"
        return saved.progress, Snapshot(method, notes["rung"], saved.state, best)

    def finish(self, run: Run, answer: Answer, progress: Progress) -> None:
        from acr_optax.pinn._results import plots, readings_plot  # Matplotlib takes a second

        if band := answer.band:
            self.record.export_band(band)
        if answer.report and (readings := self._statement.readings):
            legend = "set aside" if self._robust else "suspect"
            figure = readings_plot.figure_of(readings, answer.report.arrays, legend)
            self.record.folder.report("readings.png", plots.as_png(figure))
            self.record.folder.report("weights.csv", as_csv(answer.report.summary["weights"]))
        self.record.finish(run, progress)

    def _best(self, saved: Checkpoint) -> Answer:
        notes = saved.progress.notes
        network = self._statement.network(identity.model_from(notes["model"]))
        solution = Solution(network, list(map(BlockParams, saved.params, saved.frames or [])))
        arrays = {
            name.removeprefix(error_bars.IN_CHECKPOINT): np.asarray(array)
            for name, array in saved.state.items()
            if name.startswith(error_bars.IN_CHECKPOINT)
        }
        report = FitReport(**notes["account"], arrays=arrays) if "account" in notes else None
        errors, finding, details, residuals = notes["best"]
        is_stepped = isinstance(network.model, Grid) or notes.get("method") == "shooting"
        return Answer(
            lambda: solution, errors, Finding[finding], details, residuals, report, is_stepped
        )
