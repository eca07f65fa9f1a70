"""What a run writes to its folder, and the checks before it continues an earlier run there."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import yaml

from acr_optax.pinn._folder import identity, storage
from acr_optax.pinn._folder.storage import Progress, RunFolder
from acr_optax.pinn._loss.weighting import MagniRule, describe_magni
from acr_optax.pinn._methods.stage import Phase, State
from acr_optax.pinn._model.models import MODELS
from acr_optax.pinn._model.network import Layout, Params
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._results import export, plots
from acr_optax.pinn._results.run import Run
from acr_optax.pinn._results.solution import Solution


class Record:
    def __init__(
        self,
        out: str | os.PathLike[str],
        problem: Problem,
        phases: Sequence[Phase],
        config: Mapping[str, Any] | None,
    ) -> None:
        self._folder, self._problem, self._phases = RunFolder(out), problem, phases
        model, options = phases[0].objective.network.model, phases[0].options
        described = identity.describe_model(model)
        built_in = type(model) in MODELS.values() and "activation" in described
        self._needs_users_code = bool(problem.transforms) or not built_in
        weighting = options.weighting and describe_magni(options.weighting, problem)
        sections = {"weighting": weighting, "polish": options.polish and vars(options.polish)}
        settings = config or {"model": described, **vars(options), **sections}
        manifest = {
            "layout": dataclasses.asdict(Layout.of(problem)),
            "model": described if built_in else None,
            "march": options.march,
            "problem": settings.get("problem"),
            "parameters": settings.get("parameters", {}),
            "polish": {"polish.batch_size": options.polish and options.polish.batch_size},
            "identity": identity.describe(problem, phases[0], settings),
        }
        # Through JSON, tuples and NumPy numbers become what they will be when read back.
        self._manifest, self._config = json.loads(json.dumps([manifest, settings], default=_item))

    def resume(self) -> tuple[Progress, list[Params], State] | None:
        """The newest checkpoint, if any. Raises if this run cannot continue from it."""
        manifest = self._folder.manifest()
        if manifest is None or (saved := self._folder.restore()) is None:
            return None
        progress, blocks = saved
        change = identity.first_change(manifest["identity"], self._manifest["identity"])
        taken = progress.phase_steps
        if len(taken) > 1:  # until then, a finish can still be added, changed or removed
            change = change or identity.first_change(manifest["polish"], self._manifest["polish"])
        if change := change or self._change_of_steps(taken):
            raise ValueError(
                f"cannot resume {str(self._folder.path)!r}: {change}; "
                "undo the change, or choose another folder"
            )
        phase = self._phases[len(progress.phase_steps) - 1]
        return progress, blocks, phase.place(self._folder.restore_state(phase.state_shapes()))

    def begin(self) -> None:
        self._folder.write_json(storage.MANIFEST, self._manifest)
        self._folder.write("config.yaml", yaml.safe_dump(self._config, sort_keys=False).encode())

    def checkpoint(self, progress: Progress, solution: Solution, state: State) -> None:
        if self._needs_users_code:
            self._folder.write(storage.EXPORT, export.serialise(solution))
        self._folder.save(progress, solution.params, state)
        self._folder.write("metrics.csv", storage.as_csv(progress.metrics))

    def finish(self, run: Run, progress: Progress, magni: tuple[MagniRule, Any] | None) -> None:
        # A kill may have come between the last checkpoint and its metrics.
        self._folder.write("metrics.csv", storage.as_csv(progress.metrics))
        self._folder.write_json(storage.SUMMARY, run.summary)
        if magni:
            self._folder.write("weights.csv", storage.as_csv(run.summary["weights"]))
        if jax.process_index() == 0:
            for name, figure in plots.pictures(self._problem, run, magni):
                self._folder.write(name, plots.as_png(figure))

    def _change_of_steps(self, taken: Sequence[int]) -> str | None:
        """Only the phase under way can be made longer, and none shorter than it has been."""
        for number, (phase, steps) in enumerate(zip(self._phases, taken, strict=False), start=1):
            if phase.steps < steps or (phase.steps > steps and number < len(taken)):
                return f"{phase.steps_option} is {phase.steps}, and {steps} have been taken"
        return None


def _item(number: Any) -> Any:
    return number.item()
