"""Trains the runs of a study in turn, and writes its results."""

import hashlib
import json
import os
import re
from collections.abc import Sequence

import jax
import numpy as np

from acr_optax.pinn._config.config import Config
from acr_optax.pinn._core import progress
from acr_optax.pinn._folder import storage
from acr_optax.pinn._results import plots
from acr_optax.pinn._study import figures, report, rosenbrock
from acr_optax.pinn._study.plan import ROSENBROCK, Entry, Plan
from acr_optax.pinn._study.report import Result
from acr_optax.pinn._study.trial import Outcome, Trial

_MANIFEST = "study.json"


class Study:
    """A study whose runs have passed every check. Nothing is trained or written before `run`."""

    def __init__(self, plan: Plan, out: str | os.PathLike[str]) -> None:
        self._plan, self._folder = plan, storage.RunFolder(out)
        self._folder.manifest(_MANIFEST)
        self._first_runs = [self._checked(entry) for entry in plan.entries]

    def run(self, show_progress: bool = True) -> str:
        """Resumes whatever the folder holds. Returns the table of results, in Markdown."""
        with self._folder.locked():
            return self._run(show_progress)

    def _run(self, show_progress: bool) -> str:
        self._folder.write_json(_MANIFEST, {})
        results = []
        for number, entry in enumerate(self._plan.entries, start=1):
            if show_progress and jax.process_index() == 0:
                progress.heading(
                    f"{number}/{len(self._plan.entries)} {entry.case}: {entry.variant}"
                )
            results.append(self._result(entry, self._first_runs.pop(0), show_progress))

        rows = report.comparison(results)
        table = report.as_markdown(rows)
        self._folder.report("results.csv", storage.as_csv(rows))
        self._folder.report("seeds.csv", storage.as_csv(report.by_seed(results)))
        self._folder.report("results.md", table.encode())
        for name, figure in figures.pictures(results):
            self._folder.report(name, plots.as_png(figure))
        return table

    def _checked(self, entry: Entry) -> list[Trial | rosenbrock.Valley]:
        """The runs that choose among an entry's candidates, or its only one."""
        tuned = len(entry.candidates) > 1
        try:
            return [self._trial(entry, c[2] if tuned else c[1]) for c in entry.candidates]
        except ValueError as error:
            raise ValueError(f"case {entry.case!r}, variant {entry.variant!r}: {error}") from error

    def _result(
        self, entry: Entry, trials: Sequence[Trial | rosenbrock.Valley], show_progress: bool
    ) -> Result:
        outcomes: list[Outcome] = [trial.outcome(show_progress) for trial in trials]
        with np.errstate(divide="ignore"):  # a score of 0 is simply the best
            best = int(np.argmin([np.log(outcome.scores).mean() for outcome in outcomes]))
        choice, config, _ = entry.candidates[best]
        if len(outcomes) > 1:
            outcomes = [self._trial(entry, config).outcome(show_progress)]
        return Result(entry.case, entry.variant, choice, config.seed, outcomes[0])

    def _trial(self, entry: Entry, config: Config) -> Trial | rosenbrock.Valley:
        if config.problem == ROSENBROCK:
            return rosenbrock.Valley(config)
        # A changed config gets a folder of its own, so no result is stale and none is lost.
        described = json.dumps([config.as_dict(), self._plan.record], sort_keys=True)
        label = re.sub(r"[^a-z0-9.]+", "-", f"{entry.case} {entry.variant}".lower())[:80]
        name = f"{label}-{hashlib.sha256(described.encode()).hexdigest()[:8]}"
        return Trial(config, self._folder.path / "runs" / name, self._plan.record)
