"""What a fit's residual says about each cell."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from acr_optax.pinn._methods.spectral import scaling
from acr_optax.pinn._methods.spectral.newton import by_cell
from acr_optax.pinn._methods.spectral.system import Linearisation
from acr_optax.pinn._methods.spectral.terms import DiscreteTerm, Role


class Indicators(NamedTuple):
    """The weighted residual of each cell, in all terms but measurements.

    Attributes:
        rough: The part that a split could remove. Least squares also spreads a smooth residual far
            around a cell that is too coarse.
        peaks: The point where it is largest, and `terms` the name of the term there.
    """

    whole: np.ndarray
    rough: np.ndarray
    peaks: np.ndarray
    terms: np.ndarray

    @classmethod
    def of(cls, linear: Linearisation) -> "Indicators":
        space = linear.system.space
        count = max(len(space.cells), 1)
        squares = np.zeros((2, count))
        highest = np.full(count, -1.0)
        peaks = space.tiles.frames.mean(1) if space.cells else np.zeros((1, len(space.degrees)))
        terms = np.full(count, "", object)
        for name, term, rows in _exact_rows(linear):
            squares += [by_cell(term, part**2) for part in (rows, _rough(term, rows))]
            for cells, _, height, point in _peaks(term, rows):
                # With one cell, the term that is worst as a whole says more than one point.
                height = height if space.cells else scaling.norm(rows)
                for cell in (cell for cell in cells if height > highest[cell]):
                    highest[cell] = height
                    peaks[cell] = point
                    terms[cell] = name
        whole, rough = np.sqrt(np.nan_to_num(squares, nan=np.inf, posinf=np.inf))
        return cls(whole, rough, peaks, terms)

    def raised_to(self, other: "Indicators", margin: float) -> "Indicators":
        """In those cells where the `other` residual is over `margin` times as large."""
        is_worse = other.whole > margin * self.whole
        pairs = zip(self, other._replace(rough=other.whole), strict=True)
        return Indicators(*(np.where(is_worse, theirs.T, ours.T).T for ours, theirs in pairs))


def tails(linear: Linearisation) -> np.ndarray:
    """For each cell and axis, the size of the last modes along it, over the fields' scales."""
    space = linear.system.space
    element = space.elements[0]
    count = len(space.cells)
    totals = element.basis.degrees.sum(1)
    is_last = totals >= space.degree - 1
    modes = linear.vector[: count * element.columns.stop].reshape(count, len(totals), -1)
    scales = linear.scales.local[:-1, None, element.fields]
    squares = np.sum((modes[:, is_last] / scales) ** 2, axis=2)
    # Mixed modes count for little, or an error in space would shorten the blocks of time.
    return np.sqrt(squares @ (element.basis.degrees[is_last] / totals[is_last, None]) ** 16)


def dominance(linear: Linearisation) -> np.ndarray:
    """For each cell and axis, how far the second or higher derivatives along it outweigh all else
    that an equation reads of their field.
    """
    space = linear.system.space
    found = np.full((len(space.cells), len(space.degrees)), np.inf)
    for response in linear.responses.values():
        term = response.term
        for axis in range(found.shape[1] if term.role is Role.EQUATION else 0):
            is_high = np.array([read.axes.count(axis) > 1 for read in term.reads], bool)
            high = (response.by_read * is_high) @ response.of_field
            rest = (response.by_read * ~is_high) @ response.of_field
            ratios = np.where(high > 0, high / np.maximum(rest, 1e-9 * high), np.inf)
            np.minimum.at(found[:, axis], term.cells[:, 0], ratios.min((1, 2)))
    return np.nan_to_num(found, posinf=0)


def hidden_layers(linear: Linearisation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where a layer may be too thin to show: a condition is missed, and the highest derivatives
    count for little in the cell. Gives each cell's miss, the axes across the layer and a point.
    """
    cells = linear.system.space.cells
    sizes = np.zeros(len(cells))
    points = np.array([cell.frame[0] for cell in cells])
    axes = np.zeros(points.shape, bool)
    for _, term, rows in _exact_rows(linear):
        for beside, size, _, peak in _peaks(term, rows) if term.role is Role.CONDITION else ():
            for cell in (cell for cell in beside if size > sizes[cell]):
                is_wall = (abs(cells[cell].frame - peak) < 1e-6 * cells[cell].widths).any(0)
                sizes[cell] = size
                points[cell] = peak
                axes[cell] = is_wall | ~is_wall.any()
    is_faint = scaling.leading_shares(linear.responses.values(), len(cells)) < scaling.FAINT
    return sizes * is_faint, axes, points


def _exact_rows(linear: Linearisation) -> Iterator[tuple[str, DiscreteTerm, np.ndarray]]:
    for name, term in linear.system.terms.items():
        if term.role is not Role.DATA:
            yield name, term, linear.rows[name]


def _peaks(term: DiscreteTerm, rows: np.ndarray) -> Iterator[tuple]:
    """For each patch but a face: its cells, its residual, and the height and place of its peak."""
    squares = np.nan_to_num(np.sum(rows**2, axis=1), nan=np.inf, posinf=np.inf)
    heights = np.split(np.nan_to_num(squares / term.shares, posinf=np.inf), term.starts[1:])
    sizes = np.sqrt(term.by_patch(squares))
    for patch, size, height in zip(term.patches, sizes, heights, strict=True):
        if term.role is not Role.CONTINUITY:
            yield patch.cells, size, height.max(), patch.batch.points[height.argmax()]


def _rough(term: DiscreteTerm, rows: np.ndarray) -> np.ndarray:
    pairs = zip(term.patches, np.split(rows, term.starts[1:]), strict=True)
    return np.concatenate([
        0 * part if patch.smooth is None else part - patch.smooth @ (patch.smooth.T @ part)
        for patch, part in pairs
    ])  # fmt: skip
