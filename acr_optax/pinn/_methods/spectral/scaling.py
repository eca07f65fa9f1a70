"""The scales of the fields and the weights of the rows, found from the problem's own slopes.

Each component on each patch is divided by its response to a smooth change of the fields by their
scales. A weighted residual is then about the relative error that it causes, in any units, and a
tiny cell in a corner counts as much as a large one.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from acr_optax.pinn._loss.conditions import FACTORS, TARGET
from acr_optax.pinn._methods.spectral.terms import DiscreteTerm, LinearTerm, Role

DATA_WEIGHT = 10.0  # at first
FAINT = 1e-2  # the share of an equation's highest derivatives, below which a layer may hide
_MOST_STRESS = 30  # on a cell's balances
_WEAKEST_ROW = 1e-2  # over its patch's response
NO_SIZE = 1e-12  # of a field's scale or level: what rounding leaves of zero
_NEGLIGIBLE = 1e-3  # of the size at which a field would matter


class RowWeights(NamedTuple):
    """How much each kind of row counts beside an equation.

    Attributes:
        conditions: Also on the faces of cells.
        equilibrates: Whether rows that respond far less than their neighbours are raised. In a
            nonlinear problem that may be no more than the present state.
        holds_balances: Whether the lowest moments of each patch are stressed. Otherwise the
            residual that must stay in a corner is lowered by letting heat leak from every cell.
    """

    conditions: float = 10.0
    data: float = DATA_WEIGHT
    equilibrates: bool = False
    holds_balances: bool = False


class Scales(NamedTuple):
    """Of each field.

    Attributes:
        whole: Its spread, or for a constant or zero field a size.
        local: By (cell, field), with `whole` as one more row for a patch without cells.
        needed: The size at which it would matter as much as the others do in some term, or 0.
    """

    whole: np.ndarray
    local: np.ndarray
    needed: np.ndarray


class Response:
    """How a term answers a smooth change of size 1.

    Attributes:
        by_read: By (patch, component, read), and `by_field` by (patch, component, field).
    """

    def __init__(self, linear: LinearTerm) -> None:
        self.linear = linear
        self.term = term = linear.term
        self.by_read = term.means(linear.responses)
        if not term.space.cells:  # a few points beside a coefficient like 1 / r must not rule
            most = 3 * np.quantile(linear.responses, 0.75, axis=0)
            self.by_read = np.where(most > 0, np.minimum(self.by_read, most), self.by_read)
        self.of_field = term.fields[:, None] == np.arange(len(term.space.layout.fields))
        self.by_field = np.sqrt(self.by_read**2 @ self.of_field)


def sizes_of(values: np.ndarray, weights: np.ndarray | None, least_spread: float) -> np.ndarray:
    """Each column's spread, or for a constant one a part of its value."""
    mean = np.average(values, 0, weights)
    spread = np.sqrt(np.average((values - mean) ** 2, 0, weights))
    level = abs(mean)
    return np.where(spread > NO_SIZE * level, np.maximum(spread, least_spread * level), 0.1 * level)


def scales_of(responses: Iterable[Response], sizes: np.ndarray, cells: int) -> Scales:
    """The sizes, but a field that is zero or nearly so is as large as it takes to matter.

    So is any field within a cell: a pressure that balances viscous forces grows as cells shrink.
    """
    needed = np.full(len(sizes), np.inf)
    local = np.full((max(cells, 1) + 1, len(sizes)), np.inf)
    for response in responses:
        term = response.term
        by_field = response.by_field
        alone = by_field * sizes
        others = alone @ (1 - np.eye(len(sizes)))
        if cells and term.role is Role.EQUATION:
            ratios = np.where((by_field > 0) & (others > 0), others / by_field, np.inf)
            np.minimum.at(local, term.cells[:, 0], ratios.min(1))
        if cells and term.role is Role.DATA:
            # Or equations that coarse cells cannot meet would shrink the fields to gain weight.
            strengths = np.max(by_field * _data_weights(term, 1)[:, None], axis=(0, 1))
            sizes = np.maximum(sizes, np.where(strengths > 0, 0.1 / strengths, 0))
        if term.role is Role.EQUATION or not cells:
            others += np.sqrt(term.means(response.linear.sources**2))[..., None]
            ratios = np.where((by_field > 0) & (others > 1e-6 * alone), others / by_field, np.inf)
            needed = np.minimum(needed, ratios.min((0, 1)))
    needed = np.nan_to_num(needed, posinf=0)
    whole = np.where(sizes > 0, np.maximum(sizes, _NEGLIGIBLE * needed), nonzero(needed))
    return Scales(whole, np.maximum(whole, np.nan_to_num(local, posinf=0)), needed)


def row_factors(
    response: Response, scales: Scales, units: np.ndarray, weights: RowWeights
) -> np.ndarray:
    """By (point, component). `units` are the usual sizes of the unknowns."""
    term = response.term
    local = scales.local[term.cells].max(1)
    strengths = np.linalg.norm(response.by_field * local[:, None], axis=2)
    by_unknowns = np.sqrt(term.means(response.linear.by_unknowns**2)) @ units
    strengths = nonzero(np.where(strengths > 0, strengths, by_unknowns))
    if term.role is Role.DATA:
        roots = np.sqrt(term.batch.weights)[:, None]
        return roots * weights.data * _data_weights(term, strengths.max(0))
    factors = np.sqrt(term.shares)[:, None] / strengths[term.patch_of]
    if term.role is Role.EQUATION:
        return factors * _lifts(response, scales, weights.equilibrates)
    sides = 2 if term.role is Role.CONTINUITY else 1  # whose responses have been added
    return factors * weights.conditions * np.sqrt(sides)


def leading_shares(responses: Iterable[Response], cells: int) -> np.ndarray:
    """In each cell, the least part that a field's highest derivatives have in an equation."""
    shares = np.ones(max(cells, 1))
    for response in responses:
        if response.term.role is Role.EQUATION:
            sizes = response.by_read * response.of_field.T[:, None, None]
            orders = (sizes > 0) * [len(read.axes) for read in response.term.reads]
            highest = np.sum(sizes * (orders == orders.max(3, keepdims=True, initial=0)), axis=3)
            least = np.min(highest / sizes.sum(3), axis=(0, 2), where=highest > 0, initial=1)
            np.minimum.at(shares, response.term.cells[:, 0], least)
    return shares


def stresses_of(responses: Iterable[Response], cells: int) -> np.ndarray:
    """On each cell's balances. Exact ones would make the fields swing at an unresolved layer."""
    return np.clip(2 * _MOST_STRESS * leading_shares(responses, cells), 1, _MOST_STRESS)


def _lifts(response: Response, scales: Scales, equilibrates: bool) -> np.ndarray:
    """For rows that respond less than their patch: a branch may drop a derivative, as at an
    obstacle, or the whole equation may have a factor that nearly vanishes.
    """
    term = response.term
    responses = response.linear.responses
    is_read = responses > 0
    is_read_in_patch = term.by_patch(is_read.astype(int))[term.patch_of] > 0
    has_dropped = (is_read_in_patch & ~is_read).any(2)
    sizes = responses @ scales.whole[term.fields]
    usual = (response.by_read @ scales.whole[term.fields])[term.patch_of]
    wanted = usual * np.where(has_dropped, 1, _WEAKEST_ROW * equilibrates)
    return np.where(sizes > 0, np.maximum(wanted / sizes, 1), 1)


def _data_weights(term: DiscreteTerm, strengths: np.ndarray | float) -> np.ndarray:
    """These choose the answer, so they come from the measurements alone, unless all are zero."""
    values = term.batch.extra[TARGET]
    are_there = term.batch.extra.get(FACTORS, np.ones_like(values)) > 0
    sizes = np.array([
        sizes_of(column[rows], None, 0) if rows.any() else 0
        for column, rows in zip(values.T, are_there.T, strict=True)
    ])  # fmt: skip
    return np.sqrt(term.weight) / np.where(sizes > 0, sizes, strengths)


def rms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(rows**2, axis=0))


def nonzero(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes > 0, sizes, 1)


def norm(vector: np.ndarray | list[float]) -> float:
    """Infinite in place of NaN, so that it compares as the worst."""
    size = float(np.linalg.norm(vector))
    return np.inf if np.isnan(size) else size


def capped(size: float) -> float:
    """JSON has no infinity."""
    return min(size, 1e300)
