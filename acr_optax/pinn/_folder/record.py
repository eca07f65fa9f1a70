"""What a run writes to its folder, and the checks before it continues an earlier run there."""

import contextlib
import functools
import json
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import yaml

from acr_optax.pinn._core import checks
from acr_optax.pinn._folder import checkpoints, format_1, identity, signals, storage
from acr_optax.pinn._folder.checkpoints import Checkpoint, Progress
from acr_optax.pinn._loss.weighting import Report
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._results import error_bars, export, paraview
from acr_optax.pinn._results.run import Run
from acr_optax.pinn._results.solution import Solution

# What a folder means by leaving an entry of its identity out. Formats 1 to 3 lack the settings.
_IMPLIED = {"init": None, "causal_blocks": 32, "pseudo_time": False}
_IMPLIED |= dict.fromkeys([identity.PIECES, identity.BOUNDS, identity.COSTS])


class Record:
    """A run's folder. Nothing is written before `working`.

    Args:
        manifest: What `load` needs beside the layout. Its `identity` is added to the problem's.
        config: The content of `config.yaml`.

    Attributes:
        knows_digits: Whether `resume` could compare every constant to the checkpoint's precision.
    """

    def __init__(
        self,
        out: str | os.PathLike[str],
        problem: Problem,
        manifest: Mapping[str, Any],
        config: Mapping[str, Any],
    ) -> None:
        self.folder = storage.RunFolder(out)
        self._problem = problem
        manifest = {
            "layout": Layout.of(problem).plain(),
            "problem": config.get("problem"),
            "parameters": config.get("parameters", {}),
            **manifest,
            "identity": identity.of_problem(problem) | manifest["identity"],
        }
        # Through JSON, tuples and NumPy numbers become what they will be when read back.
        text = json.dumps([manifest, config], default=lambda number: number.item())
        self._manifest, self._config = json.loads(text)
        self._has_cells = False
        self._saved_step = 0
        self._seen: list[int] = []
        self._signals: list[int] = []
        self.knows_digits = True

    def resume(self) -> Checkpoint | None:
        """The newest checkpoint, if any. Raises if it is of another problem or identity."""
        manifest = self.folder.manifest()
        self._seen = checkpoints.steps(self.folder)
        if manifest is None or (saved := checkpoints.restore(self.folder, with_state=True)) is None:
            return None
        current = self._manifest["identity"]
        if manifest["format_version"] == 1:
            current = current | format_1.identity(self._problem)
        implied = {name: value for name, value in _IMPLIED.items() if name in current}
        self.refuse(identity.first_change(implied | manifest["identity"], current))
        if _has_float64(saved.params):
            change, self.knows_digits = identity.compare_digits(manifest, self._digits)
            self.refuse(change)
        self._saved_step = saved.progress.step
        return saved

    def has_moved_on(self) -> bool:
        """Whether another job has saved a checkpoint since `resume`."""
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
        with self.folder.locked(), contextlib.ExitStack() as undo:
            if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
                self._signals = undo.enter_context(signals.caught(signal.SIGTERM))
            yield
        self.exit_if_terminated()

    def exit_if_terminated(self) -> None:
        if self._signals:
            raise SystemExit(128 + signal.SIGTERM)

    def begin(self) -> None:
        checkpoints.set_aside_after(self.folder, self._saved_step)
        if not self._saved_step:
            self._describe()

    @signals.uninterrupted()
    def checkpoint(
        self, progress: Progress, solution: Solution, state: Mapping[str, np.ndarray]
    ) -> None:
        if progress.step <= self._saved_step:
            return
        params, frames = map(list, zip(*solution.blocks, strict=True))
        if _has_float64(params):
            self._manifest["digits"] = self._digits
        self._describe()
        # Before the weights, so that a kill cannot leave a program that is older than they are.
        failure = self._export(storage.EXPORT, solution)
        arrays = {name: leaf for name, leaf in state.items() if leaf.size}
        checkpoints.save(self.folder, Checkpoint(progress, params, frames, arrays))
        self._saved_step = progress.step
        self.folder.report("metrics.csv", storage.as_csv(progress.metrics))
        self._store_cells()
        if failure:
            checks.warn(
                f"JAX cannot export the solution ({failure}). Its weights are saved, and open with "
                f"their code: pinn.load({self.folder}, problem=..., model=...)"
            )

    def export_band(self, band: Solution) -> None:
        self._export(error_bars.EXPORT, band)  # where this fails, `checkpoint` has warned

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
        self._store_cells()

    def _store_cells(self) -> None:
        if jax.process_index() or self._has_cells:
            return
        self._has_cells = True
        if cells := paraview.stored_cells(self._problem.domain, Layout.of(self._problem)):
            self.folder.write(storage.CELLS, cells)

    @functools.cached_property
    def _digits(self) -> dict[str, Any]:
        return identity.digits_of(self._problem)

    def _export(self, name: str, solution: Solution) -> str | None:
        """Writes the program that stands for the user's code, if any, or says why JAX cannot."""
        has_code = self._problem.transforms or self._problem.pieces
        if not has_code and identity.is_built_in(solution.network.model):
            return None
        try:
            program = export.serialise(solution)
        except Exception as error:  # a callback, a custom call or a fixed shape: each has its own
            (self.folder.path / name).unlink(missing_ok=True)
            return repr(error).splitlines()[0][:200]
        self.folder.write(name, program)
        return None

    def _describe(self) -> None:
        """Call it only where steps are taken, so that the folder states what was trained."""
        self.folder.write_json(storage.MANIFEST, self._manifest)
        self.folder.report("config.yaml", yaml.safe_dump(self._config, sort_keys=False).encode())


def _has_float64(params: Any) -> bool:
    return any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(params))
