"""Splits cells, and carries fields over to the new ones."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import scipy

from acr_optax.pinn._methods.spectral.quadrature import CellQuadrature
from acr_optax.pinn._methods.spectral.sampler import values_at
from acr_optax.pinn._methods.spectral.spaces import Expansion, Space
from acr_optax.pinn._methods.spectral.tiling import Cell, Tiles

_NARROWEST = 2e-8  # of a coordinate's size; narrower cells would see its rounding
_RIDGE = 1e-13  # just above the rounding of a Gram matrix


def can_split(quadrature: CellQuadrature, cell: Cell) -> np.ndarray:
    """Along each axis."""
    is_wide = cell.widths > _NARROWEST * quadrature.sizes
    return is_wide | [len(values) > 0 for values in breakpoints_in(quadrature, cell)]


def breakpoints_in(quadrature: CellQuadrature, cell: Cell) -> list[np.ndarray]:
    """Along each axis, those at which it may be cut. In a plane a sliver would pass no flux on."""
    least = _NARROWEST / 100 * quadrature.sizes
    margins = np.maximum(least, 0 if quadrature.is_line else 0.1 * cell.widths)
    ends = (cell.frame + np.outer([1, -1], margins)).T
    return [quadrature.breakpoints.between(axis, *span) for axis, span in enumerate(ends)]


def graded(
    quadrature: CellQuadrature, cell: Cell, axes: np.ndarray, peak: np.ndarray, levels: int
) -> list[Cell]:
    """A cell in halves, and the one nearest to a point again and again."""
    if not levels or not (parts := list(_halves(quadrature, cell, axes))):
        return [cell]
    nearest = parts.pop(Tiles(parts).owners(cell.piece, peak[None])[0])
    return [*parts, *graded(quadrature, nearest, axes, peak, levels - 1)]


def tiling(
    quadrature: CellQuadrature, box: np.ndarray, too_wide: Callable[[Cell], np.ndarray]
) -> list[Cell]:
    """Cells for a box of the domain, split until none is `too_wide` along any axis."""

    def finished(cell: Cell) -> list[Cell]:
        halves = _halves(quadrature, cell, too_wide(cell))
        return [part for half in halves for part in finished(half)] or [cell]

    boxes = (np.clip(box, *solid.bounds) for solid in quadrature.solids)
    roots = itertools.starmap(quadrature.cell, enumerate(boxes))
    return [cell for root in roots if root for cell in finished(root)]


def projected(
    quadrature: CellQuadrature, space: Space, source: Expansion, time: float | None = None
) -> Expansion:
    """The `source` on other cells, or for all time as it is at one `time`."""
    vector = source.on(space).vector
    known = {cell.key for cell in source.space.cells if time is None}
    new = [number for number, cell in enumerate(space.cells) if cell.key not in known]
    for piece, name in enumerate(space.layout.materials or [None]):
        cells = [number for number in new if space.cells[number].piece == piece]
        if not (points := [quadrature.inside(space.cells[number]).points for number in cells]):
            continue
        places = np.vstack(points)
        if time is not None:
            places[:, space.layout.time_axis] = time
        ends = np.cumsum(list(map(len, points)))[:-1]
        values = np.split(np.nan_to_num(values_at(source, places, name)), ends)
        for number, inside, targets in zip(cells, points, values, strict=True):
            element = space.elements[number]
            modes = element.basis.at(element.frame, inside).matrix()
            vector[element.columns] = _nearest(modes, targets[:, element.fields]).ravel()
    return Expansion(space, vector)


def _halves(quadrature: CellQuadrature, cell: Cell, axes: np.ndarray) -> Iterator[Cell]:
    """None, if it can be split along none of the axes."""
    if not (axes := axes & can_split(quadrature, cell)).any():
        return iter(())
    # A cut just beside a wall would leave a sliver, which passes no flux on.
    middles = quadrature.solids[cell.piece].middle(cell.frame)
    for axis, values in enumerate(breakpoints_in(quadrature, cell)):
        if len(values):
            middles[axis] = values[abs(values - middles[axis]).argmin()]
    ranges = [
        [(low, middle), (middle, high)] if is_split else [(low, high)]
        for (low, high), middle, is_split in zip(cell.tile.T, middles, axes, strict=True)
    ]
    parts = (quadrature.cell(cell.piece, np.transpose(ends)) for ends in itertools.product(*ranges))
    return filter(None, parts)


def _nearest(modes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """It is only a start, so the normal equations will do, with a ridge for cut cells."""
    gram = modes.T @ modes
    mean = values.mean(0)
    gram[np.diag_indices_from(gram)] += _RIDGE * modes.size
    found = scipy.linalg.lapack.dposv(gram, modes.T @ (values - mean))[1]
    found[0] += mean
    return found
