"""Fields on cells as the parameters of a network, which every `Run` can evaluate and save."""

from collections.abc import Sequence

import jax
import numpy as np

from acr_optax.pinn._methods.local.tiling import Patchwork
from acr_optax.pinn._model.cells import Cells
from acr_optax.pinn._model.layout import Frame, Piece
from acr_optax.pinn._model.network import Network


def model_for(states: Sequence[Patchwork]) -> Cells:
    """Blocks and pieces share one model, so those with fewer cells repeat some."""
    count = max(int(np.bincount(state.tiles.pieces).max()) for state in states)
    return Cells(count, max(state.degree for state in states))


def piece_of(state: Patchwork, network: Network, frame: Frame) -> Piece:
    """With a leading axis for one member."""
    model, networks = network.model, {}
    boxes = dict.fromkeys(["tiles", "frames"], state.tiles.frames)
    modes = state.of_degree(model.degree).modes.swapaxes(1, 2)
    for number, (part, module) in enumerate(network.modules.items()):
        own = np.resize(np.flatnonzero(state.tiles.pieces == number), model.count)
        low, high = network.ends_of(part, frame)
        scaled = {n: (box[own] - (low + high) / 2) * (2 / (high - low)) for n, box in boxes.items()}
        networks[module.name] = scaled | {"modes": modes[own]}
    unknowns = dict(zip(network.layout.guesses, state.unknowns / frame.units, strict=True))
    params = {"networks": networks, "unknowns": unknowns}
    return Piece(jax.tree.map(lambda array: np.asarray(array)[None], params), frame)
