"""Expansions as the parameters of a Flax module, which every `Run` can evaluate and save."""

from collections.abc import Sequence

import jax
import numpy as np

from acr_optax.pinn._methods.spectral.bases import total_degree
from acr_optax.pinn._methods.spectral.spaces import Element, Expansion, Space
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
    degree = max(map(_cell_degree, spaces))
    if not spaces[0].global_elements:
        return Cells(count, degree)
    return Cells(count, degree, dimension=len(sizes), global_size=int(sizes.max()))


def params_of(block: Expansion, network: Network) -> BlockParams:
    """With a leading axis for one member."""
    return _members(block.space, block.vector[:, None], network)


def moves_of(block: Expansion, network: Network, steps: np.ndarray) -> np.ndarray:
    """For each column of `steps`, a row: how it changes the flattened parameters."""
    params = _members(block.space, np.pad(steps, [(0, 0), (1, 0)]), network).params
    flat = np.hstack([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(params)])
    return flat[1:] - flat[0]


def _members(space: Space, vectors: np.ndarray, network: Network) -> BlockParams:
    """One for each column of `vectors`."""
    layout = space.layout
    frame = layout.during(layout.frame(), *space.window) if space.window else layout.frame()
    networks = {}
    for part, module in network.modules.items():
        shape = *module.shapes["modes"].shape, vectors.shape[1]
        key = part.coordinates, layout.materials.of_field(part.coordinates).index(part.piece)
        cells = [e for e in space.elements[: len(space.cells)] if (e.coordinates, e.piece) == key]
        whole = [element for element in space.global_elements if element.key == key]
        if not cells:
            networks[module.name] = {"modes": _padded(whole[0].tensor(vectors), shape)}
            continue
        modes = np.array([vectors[cell.columns] for cell in cells])
        modes = modes.reshape(len(cells), len(cells[0].basis), -1, vectors.shape[1])
        for element in whole:
            opened = _on_cells(element, vectors, cells, _cell_degree(space))
            modes = np.dstack([_padded(modes, (*opened.shape[:2], *modes.shape[2:])), opened])
            modes = modes[:, :, np.argsort(space.cell_fields + element.fields)]
        low, high = network.ends_of(part, frame)
        boxes = (np.array([cell.frame for cell in cells]) - (low + high) / 2) * (2 / (high - low))
        order = np.resize(np.arange(len(cells)), shape[0])  # those that it lacks repeat others
        boxes = np.repeat(boxes[order, ..., None], vectors.shape[1], axis=-1)
        modes = _padded(modes[order], shape)
        networks[module.name] = {"tiles": boxes, "frames": boxes, "modes": modes}
    unknowns = (vectors[space.unknowns].T / frame.units).T
    params = {"networks": networks, "unknowns": dict(zip(layout.guesses, unknowns, strict=True))}
    return BlockParams(jax.tree.map(lambda leaf: np.moveaxis(leaf, -1, 0), params), frame)


def _cell_degree(space: Space) -> int:
    """The model has every field of all coordinates on cells, so they must hold an open one too."""
    elements = [e for e in space.elements if e.coordinates == space.layout.coordinates]
    return max(int(basis.degrees.sum(1).max()) for basis in {e.basis for e in elements})


def _on_cells(
    element: Element, vectors: np.ndarray, cells: Sequence[Element], degree: int
) -> np.ndarray:
    """Global modes as each cell's polynomials, by (cell, mode, field, member)."""
    dimension = len(element.coordinates)
    nodes = (1 + np.polynomial.chebyshev.chebpts1(degree + 1)) / 2
    unit = nodes[np.indices([degree + 1] * dimension).reshape(dimension, -1).T]
    cube = np.outer([0, 1], np.ones(dimension))
    to_modes = np.linalg.pinv(total_degree(dimension, degree).at(cube, unit).matrix())
    coefficients = vectors[element.columns].reshape(len(element.basis), -1)
    points = (low + unit * (high - low) for low, high in (cell.frame for cell in cells))
    modes = [to_modes @ element.basis.at(element.frame, p).matrix() @ coefficients for p in points]
    return np.reshape(modes, (len(cells), len(to_modes), len(element.fields), -1))


def _padded(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    return np.pad(array, [(0, size - has) for has, size in zip(array.shape, shape, strict=True)])
