"""Which cells to split and along which axes, and the fields on the new ones."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from acr_optax.pinn._methods.local.survey import Survey
from acr_optax.pinn._methods.local.system import Outcome, Part
from acr_optax.pinn._methods.local.tiling import Cell, Patchwork, Tiles
from acr_optax.pinn._model.cells import degrees_of

_NARROWEST = 2e-8  # of a coordinate's size; narrower cells would see its rounding
_RIDGE, _FAINT = 1e-13, 3e-3


class Misses(NamedTuple):
    """The weighted residual of each cell.

    Attributes:
        shares: What each adds to the error of the whole.
        peaks: The point where it is largest, and `terms` the name of the term there.
    """

    residuals: np.ndarray
    shares: np.ndarray
    peaks: np.ndarray
    terms: list[str]
    is_hidden: np.ndarray | bool = False

    @classmethod
    def of(
        cls, outcome: Outcome, parts: Sequence[Part], weights: Sequence[np.ndarray]
    ) -> "Misses":
        cells = outcome.state.cells
        squares, highest = np.zeros(len(cells)), np.full(len(cells), -1.0)
        peaks, terms = np.array([cell.frame.mean(0) for cell in cells]), [""] * len(cells)
        for (law, site, residuals, _), factors in zip(parts, weights, strict=True):
            if law and (law.condition.measured or law.is_summed):
                continue
            rows = np.nan_to_num(np.sum((factors * residuals) ** 2, axis=1), nan=np.inf)
            np.add.at(squares, list(site.cells), rows.sum() / len(site.cells))
            if law:
                rows = rows * (site.batch.weights.sum() / site.batch.weights)
                for cell in site.cells:
                    if rows.max() > highest[cell]:
                        highest[cell], terms[cell] = rows.max(), law.name
                        peaks[cell] = site.batch.points[rows.argmax()]
        return cls(np.sqrt(squares), np.sqrt(squares) * outcome.reaches, peaks, terms)


def roughness(outcome: Outcome) -> np.ndarray:
    """Of each cell's weighted residual, the part that a split could remove.

    Least squares also spreads a smooth residual far around a cell that is too coarse.
    """
    state = outcome.state
    squares, dimension = np.zeros(len(state.cells)), len(state.cells[0].widths)
    for (law, site, residuals, _), factors in zip(outcome.parts, outcome.weights, strict=True):
        rows = factors * residuals
        if not law:
            rows = rows[math.comb(state.degree // 2 + dimension - 1, dimension - 1) :]
        elif law.condition.size or law.is_summed:
            continue
        else:
            modes = site.modes[0](state.degree // (2 if law.condition.interior else 4))
            smooth = np.linalg.qr(np.sqrt(site.batch.weights)[:, None] * modes)[0]
            rows = rows - smooth @ (smooth.T @ rows)
        squares[list(site.cells)] += np.sum(rows**2) / len(site.cells)
    return np.sqrt(squares)


def may_hide_layer(outcome: Outcome) -> np.ndarray:
    """For each cell, whether an equation's highest derivatives count for little on its scale."""
    cells = outcome.state.cells
    found = np.zeros(len(cells), bool)
    for law, site, _, slopes in outcome.parts:
        if law and law.reads and law.condition.interior and not law.is_summed:
            stretches = 2 / cells[site.cells[0]].widths
            sizes = abs(slopes[..., : len(law.reads)]).mean(0)
            for field in {request.field for request in law.reads}:
                own = sizes * [(r.field == field) * stretches[list(r.axes)].prod() for r in law.reads]
                orders = (own > 0) * [len(request.axes) for request in law.reads]
                highest = np.sum(own * (orders == orders.max(1, keepdims=True)), axis=1)
                found[site.cells[0]] |= np.any(highest < _FAINT * own.sum(1))
    return found


def walls(outcome: Outcome) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each cell: the weighted residual of its worst condition, the axes across it, and a point."""
    cells = outcome.state.cells
    sizes, points = np.zeros(len(cells)), np.array([cell.frame[0] for cell in cells])
    axes = np.zeros(points.shape, bool)
    for (law, site, residuals, _), factors in zip(outcome.parts, outcome.weights, strict=True):
        if law and not (law.condition.interior or law.condition.measured or law.is_summed):
            size, is_flat = np.linalg.norm(factors * residuals), np.ptp(site.batch.points, axis=0) == 0
            for cell in (cell for cell in site.cells if size > sizes[cell]):
                sizes[cell], points[cell] = size, site.batch.points[0]
                axes[cell] = is_flat | ~is_flat.any()
    return sizes, axes, points


def tails(outcome: Outcome) -> np.ndarray:
    """For each cell and axis, the size of the last two degrees, over the fields' scales."""
    state = outcome.state
    degrees = degrees_of(len(state.cells[0].widths), state.degree)
    is_last = degrees.sum(1) >= state.degree - 1
    squares = np.sum((state.modes[..., is_last] / outcome.scales[:, None]) ** 2, axis=1)
    leanings = degrees[is_last] / degrees[is_last].sum(1, keepdims=True)
    return np.sqrt(squares @ leanings**16)


def axes_to_split(survey: Survey, outcome: Outcome, time: int | None) -> np.ndarray:
    """For each cell, along which axes it would gain from a split, and may have one."""
    cells, sizes = outcome.state.cells, tails(outcome)
    widths = np.array([cell.widths for cell in cells])
    wanted = sizes >= 0.2 * sizes.max(1, keepdims=True)
    # A cut cell's modes cancel one another, and say little.
    wanted |= np.outer([cell.is_cut for cell in cells], np.arange(widths.shape[1]) != time)
    return wanted & (widths > narrowest(survey))


def narrowest(survey: Survey) -> np.ndarray:
    return _NARROWEST * np.maximum(survey.spans, abs(survey.bounds).max(0))


def halves(survey: Survey, cell: Cell, axes: np.ndarray) -> Iterator[Cell]:
    ranges = [
        [(low, middle), (middle, high)] if is_split else [(low, high)]
        for (low, high), middle, is_split in zip(cell.tile.T, cell.frame.mean(0), axes, strict=True)
    ]
    parts = (survey.cell(cell.piece, np.transpose(own)) for own in itertools.product(*ranges))
    return filter(None, parts)


def graded(
    survey: Survey, cell: Cell, axes: np.ndarray, peak: np.ndarray, levels: int
) -> list[Cell]:
    """A cell in halves, and those nearest to a point again and again."""
    if not (axes := axes & (cell.widths > narrowest(survey))).any() or not levels:
        return [cell]
    parts = list(halves(survey, cell, axes))
    nearest = parts.pop(Tiles(parts).owners(cell.piece, peak[None])[0])
    return [*parts, *graded(survey, nearest, axes, peak, levels - 1)]


def tiling(
    survey: Survey, box: np.ndarray, too_wide: Callable[[Cell], np.ndarray]
) -> list[Cell]:
    """Cells for a box of the domain, split until none is `too_wide` along any axis."""

    def finished(cell: Cell) -> list[Cell]:
        if not (axes := too_wide(cell) & (cell.widths > narrowest(survey))).any():
            return [cell]
        return [own for half in halves(survey, cell, axes) for own in finished(half)]

    roots = (
        survey.cell(piece, np.clip(box, *solid.bounds)) for piece, solid in enumerate(survey.solids)
    )
    return [cell for root in roots if root for cell in finished(root)]


def projected(
    survey: Survey,
    cells: Sequence[Cell],
    fields: Callable[[int, np.ndarray], np.ndarray],
    unknowns: np.ndarray,
    old: Patchwork | None = None,
) -> Patchwork:
    """`fields` of a piece and points, on `cells`. Those that `old` has too keep their modes."""
    kept = dict(zip((cell.key for cell in old.cells), old.modes, strict=True)) if old else {}
    new, degree = [cell for cell in cells if cell.key not in kept], survey.degree
    for piece in {cell.piece for cell in new}:
        own = {cell.key: survey.inside(cell) for cell in new if cell.piece == piece}
        points = [batch.points for batch, _ in own.values()]
        ends = np.cumsum(list(map(len, points)))[:-1]
        for key, values in zip(own, np.split(fields(piece, np.vstack(points)), ends), strict=True):
            kept[key] = _nearest_modes(own[key][1](degree), values).T
    return Patchwork(cells, degree, np.stack([kept[cell.key] for cell in cells]), unknowns)


def _nearest_modes(modes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """It is only a start, so the normal equations will do, with a ridge for cut cells."""
    gram, mean = modes.T @ modes, values.mean(0)
    gram[np.diag_indices_from(gram)] += _RIDGE * len(modes) * len(gram)
    found = scipy.linalg.lapack.dposv(gram, modes.T @ (values - mean))[1]
    found[0] += mean
    return found
