"""What a folder holds of a solution, read without any of its code."""

import os
from typing import Any, NamedTuple

from acr_optax.pinn._folder import checkpoints, storage
from acr_optax.pinn._loss import blocks
from acr_optax.pinn._model.layout import BlockParams, Layout
from acr_optax.pinn._model.notation import Notation


class Stored(NamedTuple):
    folder: storage.RunFolder
    manifest: dict[str, Any]
    progress: checkpoints.Progress
    layout: Layout
    blocks: list[BlockParams]


def read(out: str | os.PathLike[str]) -> Stored:
    """As of the newest checkpoint."""
    folder = storage.RunFolder(out)
    manifest = folder.manifest() if (folder.path / storage.MANIFEST).is_file() else None
    if manifest is None or (saved := checkpoints.restore(folder, with_state=False)) is None:
        raise FileNotFoundError(f"{folder} holds no run with a checkpoint")
    layout = _layout(**manifest["layout"])
    frames = saved.frames or blocks.equal_frames(layout, manifest["march"])
    trained = list(map(BlockParams, saved.params, frames))
    return Stored(folder, manifest, saved.progress, layout, trained)


def _layout(bounds: Any, periodic: Any, fields: Any, guesses: Any, notation: Any = None) -> Layout:
    bounds = {name: (low, high) for name, (low, high) in bounds.items()}
    fields = {name: tuple(fields[name]) for name in fields}
    notation = Notation(**notation) if notation else Notation(tuple(bounds))
    return Layout(bounds, tuple(periodic), fields, guesses, notation=notation)
