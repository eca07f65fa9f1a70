"""A folder's checkpoints, in Orbax's format. The newest two are kept."""

import contextlib
import dataclasses
import json
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath

from acr_optax.pinn._core import checks
from acr_optax.pinn._folder.storage import RunFolder
from acr_optax.pinn._model.layout import Frame, Params


class _LiteralPath(type(epath.Path())):
    """Orbax's own paths take a `[` or a `*` in a folder's name for a part of the pattern."""

    def glob(self, pattern: str) -> Iterator[Any]:
        return map(type(self), Path(self).glob(pattern))


@dataclasses.dataclass(frozen=True)
class Progress:
    """How far a run has come.

    Attributes:
        phase_steps: The steps taken in each stage begun so far.
        seconds: Wall time over all attempts.
        metrics: The rows of `metrics.csv`.
        early_stops: Why stages ended early. The steps that they skipped count as taken.
        notes: Plain values that the driver needs in order to go on.
    """

    phase_steps: list[int] = dataclasses.field(default_factory=list)
    seconds: float = 0.0
    metrics: list[dict[str, float]] = dataclasses.field(default_factory=list)
    early_stops: list[str] = dataclasses.field(default_factory=list)
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def step(self) -> int:
        return sum(self.phase_steps)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """The parameters stand apart from the state, so that reading needs no optimizer.

    Attributes:
        params: One for each block of time, as `frames` has. Format 1 has no frames.
        state: The leaves of the training state by name.
    """

    progress: Progress
    params: list[Params]
    frames: list[Frame] | None
    state: dict[str, np.ndarray]


def save(folder: RunFolder, checkpoint: Checkpoint) -> None:
    arrays = {"params": checkpoint.params, "state": checkpoint.state}
    arrays = {name: tree for name, tree in arrays.items() if tree}
    plain = vars(checkpoint.progress) | {
        "frames": [[part.tolist() for part in frame] for frame in checkpoint.frames or []],
        "checksums": {name: checksum(tree) for name, tree in arrays.items()},
    }
    with _manager(folder.path / "checkpoints", write=True) as (manager, args):
        items = {name: args.StandardSave(tree) for name, tree in arrays.items()}
        items = args.Composite(
            progress=args.JsonSave(json.loads(json.dumps(plain, default=float))), **items
        )
        manager.save(checkpoint.progress.step, args=items)


def restore(folder: RunFolder, with_state: bool) -> Checkpoint | None:
    """The newest one that is whole, if there are any."""
    damaged = []
    for step in sorted(steps(folder), reverse=True):
        try:
            checkpoint = _read(folder, step, with_state)
        except Exception as error:  # Orbax and its backends raise many kinds
            damaged.append(error)
            continue
        if damaged:
            checks.warn(f"the newest checkpoint in {folder} is damaged; using that of step {step}")
        return checkpoint
    if damaged:
        raise ValueError(f"every checkpoint in {folder} is damaged: {damaged[0]}") from damaged[0]
    return None


def set_aside_after(folder: RunFolder, step: int) -> None:
    """Orbax saves no step below its newest, so damaged ones must make way."""
    for later in steps(folder) if jax.process_index() == 0 else []:
        if later > step:
            aside = folder.path / f"damaged-{len(list(folder.path.glob('damaged-*')))}-step-{later}"
            (folder.path / "checkpoints" / str(later)).rename(aside)


def steps(folder: RunFolder) -> list[int]:
    return [int(path.name) for path in folder.path.glob("checkpoints/*") if path.name.isdigit()]


def _read(folder: RunFolder, step: int, with_state: bool) -> Checkpoint:
    with _merged(folder.path / "checkpoints", step) as path, _manager(path) as (manager, args):
        plain = manager.restore(step, args=args.Composite(progress=args.JsonRestore())).progress
        checksums = plain.pop("checksums", None)
        frames = plain.pop("frames", None)
        names = [n for n in checksums or ("params", "state") if with_state or n != "state"]
        items = args.Composite(**{name: args.StandardRestore() for name in names})
        arrays = dict(manager.restore(step, args=items))
    if checksums and any(checksum(arrays[name]) != checksums[name] for name in names):
        raise ValueError(f"step {step} does not match its checksum")
    frames = frames and [Frame(*map(np.array, frame)) for frame in frames]
    return Checkpoint(Progress(**plain), arrays["params"], frames, arrays.get("state", {}))


@contextlib.contextmanager
def _merged(path: Path, step: int) -> Iterator[Path]:
    """The checkpoints, or a mended copy if Orbax never merged the step's arrays into its index.

    It did not in formats 1 to 3 under a path with brackets. The writer's own index is whole.
    """
    written = (path / str(step)).glob("*/ocdbt.process_0")
    unmerged = [part for part in written if not part.with_name("manifest.ocdbt").exists()]
    if not unmerged:
        yield path
        return
    with tempfile.TemporaryDirectory() as copy:
        for part in unmerged:
            shutil.copytree(part, copy / part.parent.relative_to(path))
        shutil.copytree(path / str(step), Path(copy, str(step)), dirs_exist_ok=True)
        yield Path(copy)


def checksum(tree: Any) -> int:
    return sum(zlib.crc32(np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(tree))


@contextlib.contextmanager
def _manager(path: Path, write: bool = False) -> Iterator[tuple[Any, Any]]:
    import orbax.checkpoint as ocp  # half a second, which the first step need not wait for

    options = ocp.CheckpointManagerOptions(
        max_to_keep=2 if write else None,
        create=write,
        cleanup_tmp_directories=write,
        enable_async_checkpointing=False,
    )
    with ocp.CheckpointManager(_LiteralPath(path), options=options) as manager:
        yield manager, ocp.args


def named_leaves(state: Any) -> dict[str, Any]:
    """Leaves go by position within each part, since Optax may rename its states' fields."""
    parts = state._asdict() | state.method._asdict()
    return {
        f"{part}-{number}": leaf
        for field in state._fields
        for part in (state.method._fields if field == "method" else [field])
        for number, leaf in enumerate(jax.tree.leaves(parts[part]))
    }


def state_from(saved: dict[str, np.ndarray], shapes: Any) -> Any:
    def leaf_of(name: str, leaf: Any) -> np.ndarray:
        if not leaf.size:  # Orbax holds no empty arrays
            return np.zeros(leaf.shape, leaf.dtype)
        if saved[name].ndim == leaf.ndim:
            return saved[name]
        # Formats 1 to 3 have a loss and a balance for each term, and not for each component.
        spread = np.repeat(saved[name][:, None], leaf.shape[1], axis=1)
        return spread / leaf.shape[1] if name.startswith("losses") else spread

    leaves = [leaf_of(name, leaf) for name, leaf in named_leaves(shapes).items()]
    return jax.tree.structure(shapes).unflatten(leaves)
