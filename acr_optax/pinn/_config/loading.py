"""`load`: a `Run` from its folder."""

import os
from typing import Any

from acr_optax.pinn import _catalog as problems
from acr_optax.pinn._folder import identity, storage
from acr_optax.pinn._loss import blocks as marching
from acr_optax.pinn._model.models import MODELS
from acr_optax.pinn._model.network import Layout, Network
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._results.export import ExportedSolution
from acr_optax.pinn._results.run import Run
from acr_optax.pinn._results.solution import Solution


def load(out: str | os.PathLike[str], *, problem: Problem | None = None, model: Any = None) -> Run:
    """Reopens a run at its newest checkpoint. It runs no code from the folder.

    Every run can predict. If it has `transforms` or a model of your own, `Run.evaluate` and
    `Run.function` need that code again, as `problem` or `model`.
    """
    folder = storage.RunFolder(out)
    manifest = folder.manifest() if (folder.path / storage.MANIFEST).is_file() else None
    if manifest is None or (saved := folder.restore()) is None:
        raise FileNotFoundError(f"{str(folder.path)!r} holds no run with a checkpoint")
    progress, blocks = saved
    layout = _layout(**manifest["layout"])

    transforms = manifest["identity"]["transforms"]
    if problem is None and transforms and manifest["problem"] in problems.BUILT_IN:
        problem = problems.builtin_problem(manifest["problem"], **manifest["parameters"])
    elif problem and not identity.same(transforms, identity.probe_transforms(problem)):
        raise ValueError("the problem's transforms are not those that the run was trained with")
    if model is None and (settings := manifest["model"]):
        model = MODELS[settings.pop("name")](**settings)

    if model is None or (transforms and problem is None):
        solution = ExportedSolution((folder.path / storage.EXPORT).read_bytes(), blocks)
    else:
        layouts = marching.block_layouts(layout, manifest["march"])
        networks = [Network(own, model, problem.transforms if problem else {}) for own in layouts]
        solution = Solution(networks, blocks)

    summary = folder.read_json(storage.SUMMARY) if (folder.path / storage.SUMMARY).exists() else {}
    is_current = summary.get("steps") == progress.step
    return Run(layout, solution, summary if is_current else {}, progress.metrics)


def _layout(bounds: Any, periodic: Any, fields: Any, guesses: Any) -> Layout:
    bounds = {name: (low, high) for name, (low, high) in bounds.items()}
    return Layout(bounds, tuple(periodic), {name: tuple(fields[name]) for name in fields}, guesses)
