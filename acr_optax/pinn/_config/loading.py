"""`load`: a `Run` from its folder."""

import dataclasses
import os
from typing import Any

import numpy as np

from acr_optax.pinn import _catalog
from acr_optax.pinn._folder import checkpoints, format_1, identity, reopening, storage
from acr_optax.pinn._model.network import Network
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._results import error_bars, paraview
from acr_optax.pinn._results.export import ExportedSolution
from acr_optax.pinn._results.run import Run
from acr_optax.pinn._results.solution import Solution


def load(out: str | os.PathLike[str], *, problem: Problem | None = None, model: Any = None) -> Run:
    """Reopens a run at its newest checkpoint.

    A run with `transforms`, `pieces` or a model of your own predicts through the JAX program in
    its folder. Given that code again, as `problem` or `model`, it needs no such program, and
    `Run.evaluate` and `Run.function` work too.

    Raises:
        ValueError: If `problem` or `model` is not the one that the run was trained with.
    """
    folder, manifest, progress, layout, blocks = reopening.read(out)

    def require(what: str, current: dict[str, Any]) -> None:
        trained = {name: value for name, value in manifest["identity"].items() if name in current}
        if change := identity.first_change(trained, current):
            raise ValueError(f"{what} that {folder} was trained with: {change}")

    transforms = manifest["identity"]["transforms"]
    is_given = problem is not None
    if not is_given and transforms and manifest["problem"] in _catalog.BUILT_IN:
        problem = _catalog.builtin_problem(manifest["problem"], **manifest["parameters"])
    if problem is not None:
        is_old = manifest["format_version"] == 1
        current = format_1.identity(problem) if is_old else identity.of_problem(problem)
        names = ["transforms", *map(identity.transform_of, problem.transforms)]
        functions = {name: current[name] for name in names if name in current}
        require("the problem's transforms are not those", functions)
        require("the problem is not the one", current if is_given and not is_old else {})
        digits = identity.digits_of(problem) if is_given and "digits" in manifest else {}
        if change := identity.compare_digits(manifest, digits)[0]:
            raise ValueError(f"the problem is not the one that {folder} was trained with: {change}")
    if model is None and (settings := progress.notes.get("model", manifest["model"])):
        model = identity.model_from(settings)

    has_pieces = identity.PIECES in manifest["identity"]
    if model is None or ((transforms or has_pieces) and problem is None):
        solution = ExportedSolution(folder.path / storage.EXPORT, layout, blocks)
    else:
        if problem:
            layout = dataclasses.replace(
                layout, materials=problem.pieces, notation=problem.notation
            )
        network = Network(layout, model, problem.transforms if problem else {})
        require("the model is not the one", identity.of_model(network))
        solution = Solution(network, blocks)

    summary = folder.read_json(storage.SUMMARY) if (folder.path / storage.SUMMARY).exists() else {}
    summary = summary if summary.get("steps") == progress.step else {}
    domain = manifest["identity"].get(identity.DOMAIN, "")
    box = None if has_pieces else paraview.plain_box(domain, layout)
    shape = problem.domain if problem else box or folder.path / storage.CELLS
    band = _band(folder, solution) if "standard_errors" in summary else None
    return Run(solution, summary, progress.metrics, shape, band)


def _band(
    folder: storage.RunFolder, solution: Solution | ExportedSolution
) -> Solution | ExportedSolution | None:
    saved = checkpoints.restore(folder, with_state=True)
    deviations = saved and saved.state.get(error_bars.IN_CHECKPOINT + error_bars.DEVIATIONS)
    if deviations is None:
        return None
    if isinstance(solution, ExportedSolution):
        return ExportedSolution(folder.path / error_bars.EXPORT, solution.layout, solution.blocks)
    return error_bars.band_of(solution, np.asarray(deviations))
