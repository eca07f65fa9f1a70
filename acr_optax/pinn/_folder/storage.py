"""The run folder. Every file is replaced in one step, so a kill leaves the old one or the new."""

import contextlib
import csv
import dataclasses
import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from acr_optax.pinn._methods.stage import State
from acr_optax.pinn._model.network import Params

FORMAT_VERSION = 1
MANIFEST = "run.json"
EXPORT = "solution.jaxexport"
SUMMARY = "summary.json"


@dataclasses.dataclass
class Progress:
    """How far a run has come.

    Attributes:
        phase_steps: The steps taken in each phase begun so far.
        seconds: Wall time over all attempts.
        metrics: The rows of `metrics.csv`.
        early_stops: Why phases ended early. The steps that they skipped count as taken.
    """

    phase_steps: list[int] = dataclasses.field(default_factory=list)
    seconds: float = 0.0
    metrics: list[dict[str, float]] = dataclasses.field(default_factory=list)
    early_stops: list[str] = dataclasses.field(default_factory=list)

    @property
    def step(self) -> int:
        return sum(self.phase_steps)


class RunFolder:
    """Reads and writes one run. Of several hosts, which share the folder, the first writes."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()

    def manifest(self, name: str = MANIFEST) -> dict[str, Any] | None:
        """What the run is, or `None` for a folder that is free to use."""
        if not (self.path / name).is_file():
            if self.path.is_file() or any(self.path.glob("[!.]*")):
                kind = Path(name).stem
                raise FileExistsError(f"{str(self.path)!r} is in use, and is not a {kind} folder")
            return None
        manifest = self.read_json(name)
        if manifest["format_version"] > FORMAT_VERSION:
            raise ValueError(
                f"{str(self.path)!r} has run format {manifest['format_version']}, and this release "
                f"reads up to {FORMAT_VERSION}; upgrade acr-optax"
            )
        return manifest

    def read_json(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except ValueError as error:
            raise ValueError(f"{str(self.path / name)!r} is damaged: {error}") from error

    def write(self, name: str, content: bytes) -> None:
        if jax.process_index() == 0:
            self.path.mkdir(parents=True, exist_ok=True)
            draft = self.path / f".{name}.part"
            draft.write_bytes(content)
            draft.replace(self.path / name)

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2)
        self.write(name, f"{text}\n".encode())

    def save(self, progress: Progress, blocks: Sequence[Params], state: State) -> None:
        """Adds a checkpoint. The parameters stand apart, so that reading needs no optimizer."""
        arrays = {name: leaf for name, leaf in _named_leaves(state).items() if leaf.size}
        items = ocp.args.Composite(
            progress=ocp.args.JsonSave(dataclasses.asdict(progress)),
            params=ocp.args.StandardSave(list(blocks)),
            state=ocp.args.StandardSave(jax.device_get(arrays)),
        )
        with self._checkpoints(write=True) as manager:
            manager.save(progress.step, args=items)

    def restore(self) -> tuple[Progress, list[Params]] | None:
        """The newest checkpoint's progress, and its parameters for each block of time."""
        if not (self.path / "checkpoints").is_dir():
            return None
        with self._checkpoints() as manager:
            if manager.latest_step() is None:
                return None
            items = ocp.args.Composite(
                progress=ocp.args.JsonRestore(), params=ocp.args.StandardRestore()
            )
            saved: Any = manager.restore(manager.latest_step(), args=items)
        return Progress(**saved.progress), saved.params

    def restore_state(self, shapes: State) -> State:
        with self._checkpoints() as manager:
            items = ocp.args.Composite(state=ocp.args.StandardRestore())
            saved: Any = manager.restore(manager.latest_step(), args=items)
        leaves = [
            saved.state[name] if leaf.size else np.zeros(leaf.shape, leaf.dtype)
            for name, leaf in _named_leaves(shapes).items()
        ]
        return jax.tree.structure(shapes).unflatten(leaves)

    @contextlib.contextmanager
    def _checkpoints(self, write: bool = False) -> Iterator[ocp.CheckpointManager]:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2 if write else None,
            create=write,
            cleanup_tmp_directories=write,
            enable_async_checkpointing=False,
        )
        with ocp.CheckpointManager(self.path / "checkpoints", options=options) as manager:
            yield manager


def _named_leaves(state: State) -> dict[str, Any]:
    """Leaves go by position within each part, since Optax may rename its states' fields."""
    parts = state._asdict() | state.method._asdict()
    return {
        f"{part}-{number}": leaf
        for field in State._fields
        for part in (state.method._fields if field == "method" else [field])
        for number, leaf in enumerate(jax.tree.leaves(parts[part]))
    }


def as_csv(rows: Sequence[Mapping[str, Any]]) -> bytes:
    text = io.StringIO()
    columns = list(dict.fromkeys(column for row in rows for column in row))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _as_cell(value) for column, value in row.items()} for row in rows)
    return text.getvalue().encode()


def _as_cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@")) else value
