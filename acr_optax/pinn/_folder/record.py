"""What a run writes to its folder, and the checks before it continues an earlier run there."""

import contextlib
import json
import os
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import yaml

from acr_optax.pinn._folder import checkpoints, format_1, identity, storage
from acr_optax.pinn._folder.checkpoints import Checkpoint, Progress
from acr_optax.pinn._loss.weighting import Report
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._results import export, paraview
from acr_optax.pinn._results.run import Run
from acr_optax.pinn._results.solution import Solution


class Record:
    """A run's folder. Nothing is written before `working`.

    Args:
        manifest: What `load` needs beside the layout. Its `identity` is added to the problem's.
        config: The content of `config.yaml`.
    """

    def __init__(
        self,
        out: str | os.PathLike[str],
        problem: Problem,
        manifest: Mapping[str, Any],
        config: Mapping[str, Any],
    ) -> None:
        self.folder, self._problem = storage.RunFolder(out), problem
        manifest = {
            "layout": Layout.of(problem).plain(),
            "problem": config.get("problem"),
            "parameters": config.get("parameters", {}),
            **manifest,
            "identity": identity.of_problem(problem) | manifest["identity"],
        }
        # Through JSON, tuples and NumPy numbers become what they will be when read back.
        self._manifest, self._config = json.loads(json.dumps([manifest, config], default=_item))
        self._saved_step, self._seen, self._terminated = 0, list[int](), False

    def resume(self) -> Checkpoint | None:
        """The newest checkpoint, if any. Raises if it is of another problem or identity."""
        manifest, self._seen = self.folder.manifest(), checkpoints.steps(self.folder)
        if manifest is None or (saved := checkpoints.restore(self.folder, True)) is None:
            return None
        current = self._manifest["identity"]
        if manifest["format_version"] == 1:
            current = current | format_1.identity(self._problem)
        self.refuse(identity.first_change(manifest["identity"], current))
        self._saved_step = saved.progress.step
        return saved

    def has_moved_on(self) -> bool:
        return checkpoints.steps(self.folder) != self._seen

    def change_in(self, section: str) -> str | None:
        saved = self.folder.manifest() or {}
        return identity.first_change(saved[section], self._manifest[section])

    def refuse(self, change: str | None) -> None:
        if change:
            raise ValueError(
                f"cannot resume {self.folder}: {change}; undo the change, or choose another folder"
            )

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Holds the folder, and keeps SIGTERM waiting for `exit_if_terminated`."""

        def note(*_: object) -> None:
            self._terminated = True

        can_wait = (
            threading.current_thread() is threading.main_thread() and jax.process_count() == 1
        )
        with self.folder.locked(), contextlib.ExitStack() as undo:
            if can_wait and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
                undo.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, note))
            yield
        self.exit_if_terminated()

    def exit_if_terminated(self) -> None:
        if self._terminated:
            raise SystemExit(128 + signal.SIGTERM)

    def begin(self) -> None:
        checkpoints.set_aside_after(self.folder, self._saved_step)
        if not self._saved_step:
            self._describe()

    def checkpoint(
        self, progress: Progress, solution: Solution, state: Mapping[str, np.ndarray]
    ) -> None:
        if progress.step <= self._saved_step:
            return
        self._describe()
        problem, model = self._problem, solution.network.model
        if problem.transforms or problem.pieces or not identity.is_built_in(model):
            self.folder.write(storage.EXPORT, export.serialise(solution))
        params, frames = map(list, zip(*solution.pieces, strict=True))
        arrays = {name: leaf for name, leaf in state.items() if leaf.size}
        checkpoints.save(self.folder, Checkpoint(progress, params, frames, arrays))
        self._saved_step = progress.step
        self.folder.report("metrics.csv", storage.as_csv(progress.metrics))

    def finish(self, run: Run, progress: Progress, reports: Sequence[Report] = ()) -> None:
        from acr_optax.pinn._results import plots  # a second, which the first step need not wait

        # A kill may have come between the last checkpoint and its metrics.
        self.folder.report("metrics.csv", storage.as_csv(progress.metrics))
        self.folder.write_json(storage.SUMMARY, run.summary)
        if reports:
            self.folder.report("weights.csv", storage.as_csv(run.summary["weights"]))
        if jax.process_index() == 0:
            for name, figure in plots.pictures(self._problem, run, reports):
                self.folder.report(name, plots.as_png(figure))
            if cells := paraview.stored_cells(self._problem.domain, Layout.of(self._problem)):
                self.folder.write(storage.CELLS, cells)

    def _describe(self) -> None:
        """Only settings that train something are written down."""
        self.folder.write_json(storage.MANIFEST, self._manifest)
        self.folder.report("config.yaml", yaml.safe_dump(self._config, sort_keys=False).encode())


def _item(number: Any) -> Any:
    return number.item()
