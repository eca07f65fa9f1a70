"""Expansions as the parameters of a Flax module, which every `Run` can evaluate and save."""

import functools
from collections.abc import Sequence

import jax
import numpy as np

from acr_optax.pinn._methods.spectral.spaces import Expansion
from acr_optax.pinn._model.cells import Cells
from acr_optax.pinn._model.layout import BlockParams
from acr_optax.pinn._model.network import Network
from acr_optax.pinn._model.spectral import Spectral


def model_for(blocks: Sequence[Expansion]) -> Spectral | Cells:
    """One that has room for all blocks and pieces."""
    spaces = [block.space for block in blocks]
    sizes = np.max([space.degrees for space in spaces], axis=0) + 1
    if not spaces[0].cells:
        return Spectral(tuple(sizes.tolist()))
    count = max(int(np.bincount(space.tiles.pieces).max()) for space in spaces)
    degree = max(space.degree for space in spaces)
    if not spaces[0].global_elements:
        return Cells(count, degree)
    return Cells(count, degree, dimension=len(sizes), global_size=int(sizes.max()))


def params_of(block: Expansion, network: Network) -> BlockParams:
    """With a leading axis for one member."""
    space, vector = block
    layout = space.layout
    frame = layout.during(layout.frame(), *space.window) if space.window else layout.frame()
    networks = {}
    for part, module in network.modules.items():
        shape = module.shapes["modes"].shape
        piece = layout.materials.of_field(part.coordinates).index(part.piece)
        key = part.coordinates, piece
        elements = [e for e in space.elements if (e.coordinates, e.piece) == key]
        if not space.is_on_cells(part.coordinates):
            networks[module.name] = {"modes": _padded(elements[0].tensor(vector), shape)}
            continue
        modes = [vector[element.columns].reshape(len(element.basis), -1) for element in elements]
        low, high = network.ends_of(part, frame)
        boxes = (np.array([element.frame for element in elements]) - (low + high) / 2) * (
            2 / (high - low)
        )
        cells = np.resize(np.arange(len(elements)), shape[0])  # those that it lacks repeat others
        modes = _padded(np.array(modes)[cells], shape)
        networks[module.name] = {"tiles": boxes[cells], "frames": boxes[cells], "modes": modes}
    unknowns = dict(zip(layout.guesses, block.unknowns / frame.units, strict=True))
    params = {"networks": networks, "unknowns": unknowns}
    return BlockParams(jax.tree.map(functools.partial(np.expand_dims, axis=0), params), frame)


def moves_of(block: Expansion, network: Network, steps: np.ndarray) -> np.ndarray:
    """For each column of `steps`, a row: how it changes the flattened parameters."""

    def flat(vector: np.ndarray) -> np.ndarray:
        params = params_of(block._replace(vector=vector), network).params
        return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(params)])

    return np.array([flat(step) for step in steps.T]) - flat(0 * block.vector)


def _padded(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    return np.pad(array, [(0, size - has) for has, size in zip(array.shape, shape, strict=True)])
