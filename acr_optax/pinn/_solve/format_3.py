"""The state of a spectral method in a folder of format 2 or 3, as the adaptive loop has it."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from acr_optax.pinn._methods.spectral.scaling import DATA_WEIGHT
from acr_optax.pinn._methods.spectral.spaces import Expansion, Space
from acr_optax.pinn._methods.spectral.tiling import Cell
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.layout import BlockParams, Layout
from acr_optax.pinn._model.network import Network
from acr_optax.pinn._model.spectral import Spectral
from acr_optax.pinn._solve.verdict import Finding


def migrated(
    layout: Layout, in_time: bool, plain: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> tuple[dict[str, Any], list[Expansion]]:
    records = plain["links"]
    if "course" in plain:
        expansions = [_on_cells(layout, arrays, n, in_time) for n in range(plain["count"])]
        start = expansions[2 * len(records) :]
        expansions = expansions[: 2 * len(records)]
    else:
        found = list(_on_modes(layout, plain, arrays))
        start = found[: plain["counts"][0]]
        expansions = found[plain["counts"][0] :]
    window = expansions[len(records) - 1].space.window if records else None
    is_stuck = records and records[-1][3] in (Finding.ENDS_EARLY.name, Finding.NOT_FINITE.name)
    settings = plain.get("course") or plain["control"]
    return {
        "goal": settings["goal"],
        "data_weight": plain.get("trust", DATA_WEIGHT),
        "records": records,
        "memory": [],
        "is_between_blocks": not (start or is_stuck)
        and window
        and window[1] < layout.bounds[TIME][1],
    }, expansions + 2 * start


def _on_cells(
    layout: Layout, arrays: Mapping[str, np.ndarray], number: int, in_time: bool
) -> Expansion:
    names = *Cell._fields, "degree", "modes", "unknowns"  # a checkpoint drops an empty array
    pieces, *columns, degree, modes, unknowns = (
        np.asarray(arrays.get(f"{number}-{name}", ())) for name in names
    )
    times = columns[0][..., layout.time_axis] if in_time else None
    window = None if times is None else (float(times.min()), float(times.max()))
    cells = list(map(Cell, pieces.tolist(), *columns))
    space = Space(layout, (6,) * len(layout.bounds), window, cells, degree.item())
    return Expansion(space, np.append(modes.swapaxes(1, 2), unknowns))


def _on_modes(
    layout: Layout, plain: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> Iterator[Expansion]:
    """Each block had room for more modes than it used, and those are zero."""
    network = Network(layout, Spectral((1,) * len(layout.bounds)), {})
    template = BlockParams(jax.eval_shape(network.init, jax.random.key(0)), layout.frame())
    structure = jax.tree.structure([template] * sum(plain["counts"]))
    leaves = (np.asarray(arrays.get(str(i), ())) for i in range(structure.num_leaves))
    for piece in structure.unflatten(leaves):
        degrees = np.full(len(layout.bounds), 6)
        tensors = {}
        for part, module in network.modules.items():
            tensor = piece.params["networks"][module.name]["modes"]
            number = layout.materials.of_field(part.coordinates).index(part.piece)
            tensors[part.coordinates, number] = tensor
            for name, used in zip(part.coordinates, tensor.nonzero(), strict=False):
                axis = layout.coordinates.index(name)
                degrees[axis] = max(degrees[axis], 2 * -(-used.max(initial=0) // 2))
        in_time = plain["control"]["time"] is not None
        window = tuple(map(float, layout.window(piece.frame))) if in_time else None
        space = Space(layout, tuple(degrees.tolist()), window)  # pyright: ignore[reportArgumentType]
        modes = [e.basis.coefficients(tensors[e.key]).ravel() for e in space.elements]
        yield Expansion(space, np.concatenate([*modes, list(layout.unknowns(piece).values())]))
