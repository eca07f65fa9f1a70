"""Chooses the cells for each try: which to split, along which axes, and how often.

Within a block time is an axis like any other, and the cells at its end tile the next.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from acr_optax.pinn._loss.blocks import Window
from acr_optax.pinn._methods.linear.frontal import MOST_BYTES
from acr_optax.pinn._methods.spectral import refinement
from acr_optax.pinn._methods.spectral.indicators import dominance, hidden_layers, tails
from acr_optax.pinn._methods.spectral.newton import ROUNDING, Fit, minimise
from acr_optax.pinn._methods.spectral.quadrature import CellQuadrature
from acr_optax.pinn._methods.spectral.scaling import capped, norm
from acr_optax.pinn._methods.spectral.spaces import Expansion, Space
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.spectral.system import System
from acr_optax.pinn._methods.spectral.tiling import Cell, meet
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._solve import controller
from acr_optax.pinn._solve.controller import Aim, Candidate, Controller, Goals
from acr_optax.pinn._solve.method import Budget
from acr_optax.pinn._solve.verdict import Finding

_ROUGH = 1e-2  # of the residual times its influence
_MOST_PARAMETERS = (20_000, 300_000, 300_000)  # in a block, by the number of coordinates
_MOST_GLOBAL_MODES = 400  # each is a column of every cell
_MOST_GAIN = 1e10  # of error per unit of residual
_MOST_DOMINANCE = 100  # of the derivatives across a thin cell over the rest of its equation
_ROUNDING_IN_A_CELL = 3e-14  # a weighted residual that no split would lower
_SMOOTH = 1e-3  # the rough share of a residual, below which no split helps
_MARKED = 0.15  # of the largest error, above which a cell is split
_FEW_BREAKPOINTS = 16  # along an axis of a cell
_GRADED_LEVELS = 3  # splits at once towards a corner
_LARGE_BLOCK = 25_000  # parameters
_FIRST_BLOCK = 1 / 16  # of all time, as are the next two
_LEAST_HALVED_BLOCK = 2e-3
_LEAST_BLOCK = 1e-7
_LONG_TRY = 1 / 30  # of the work that is left, as is the next
_LONG_FIRST_TRY = 1 / 10  # a sudden start causes most of the error


class CellController(Controller):
    """Its `memory` has each new cell's rough residual before the last split.

    Args:
        guess: The fields to start from, on global modes. Its `open_fields` stay on those.
    """

    def __init__(
        self, statement: Statement, tolerance: float, budget: Budget, guess: Expansion
    ) -> None:
        self.memory: list[float] = []
        self._time = time = statement.time_axis
        # A pass through time is costly to repeat, where one more try on the whole is not.
        first = min(tolerance * (10 if time is None else 3), _ROUGH)
        self.goals = Goals(first, _ROUGH, (0.03 if time is None else 1e-3, 0.3))
        self._statement = statement
        self._budget = budget
        self._guess = guess
        self._is_space = np.arange(len(statement.layout.bounds)) != time
        self._degree = _degree(statement, tolerance)
        self._quadratures: dict[int, CellQuadrature] = {}
        self._quadrature = self._of_degree(self._degree)
        self._misses_switches = bool(self._quadrature.breakpoints)  # until shown otherwise
        self._last_residual = 0.0

    def first(self, last_pass: Sequence[Expansion] = ()) -> Space:
        spans = self._quadrature.spans
        bounds = self._quadrature.bounds
        cells = self._few_cells(bounds)
        space = self._guess.space.with_degrees(np.minimum(self._guess.space.degrees, 20))
        space = dataclasses.replace(space, window=None, cells=cells, degree=self._degree)
        while _is_too_dense(space) and (smaller := space.scaled(0.8)).size < space.size:
            space = smaller
        if self._time is None:
            return space
        return self.block(space, bounds[0, self._time], _FIRST_BLOCK * spans[self._time])

    def block(
        self, guide: Space, start: float, length: float, widths: np.ndarray | None = None
    ) -> Space:
        """Its cells are no wider than those of the `guide` under them, or than their `widths`."""
        quadrature = self._quadrature
        tiles = guide.tiles
        if widths is None:
            widths = np.where(self._is_space, [cell.widths for cell in guide.cells], length)
        window = controller.window_from(quadrature.breakpoints, float(start), float(length))

        def too_wide(cell: Cell) -> np.ndarray:
            core = cell.frame + np.outer([1e-6, -1e-6], cell.widths)
            under = meet(tiles.boxes, np.where(self._is_space, core, quadrature.bounds))
            under &= tiles.pieces == cell.piece
            return cell.widths > 1.1 * widths[under].min(0, initial=np.inf)

        self.memory = []
        self._last_residual = 0.0
        cells = self._tiling(self._box(window), too_wide)
        return dataclasses.replace(guide, window=window, cells=cells, degree=self._degree)

    def rough(self, guide: Space, window: Window) -> Space:
        return dataclasses.replace(guide, window=window, cells=self._few_cells(self._box(window)))

    def system(self, space: Space, earlier: Sequence[Expansion]) -> System:
        return self._of_degree(space.degree).system(space, earlier)

    def start(
        self, system: System, last: Expansion | None, earlier: Sequence[Expansion]
    ) -> np.ndarray:
        space = system.space
        if last or not space.window:
            return refinement.projected(self._quadrature, space, last or self._guess).vector
        source = earlier[-1].frozen(1) if earlier else self._guess.frozen(-1)
        return refinement.projected(self._quadrature, space, source, space.window[0]).vector

    def solve(
        self, system: System, vector: np.ndarray, goal: float, precision: float | None
    ) -> Fit:
        enough = max(goal / 10, self._last_residual / 300)
        return minimise(system, vector, 10 if system.space.window else 5, precision, enough)

    def validated(
        self, candidate: Candidate, earlier: Sequence[Expansion], aim: Aim, is_final: bool
    ) -> Candidate:
        is_met = candidate.residual <= aim.goal
        if candidate.validation or not (is_met or is_final or self._misses_switches):
            return candidate
        terms = self._quadrature.validation(candidate.space, earlier, is_dense=is_met)
        checked = controller.validated(candidate, terms, 10) if terms else candidate
        is_worse = checked.residual > 2 * candidate.residual
        self._misses_switches = is_worse and bool(self._quadrature.breakpoints)
        return checked

    def refine(self, candidate: Candidate, aim: Aim) -> Space | Finding:
        space = candidate.space
        window = candidate.space.window
        is_falling = not 0 < self._last_residual < 2 * candidate.residual
        self._last_residual = capped(candidate.residual)
        if self.memory and self.is_loose(candidate, None):
            return Finding.UNDETERMINED
        if window and not candidate.fit.converged:
            if space.share <= _LEAST_BLOCK:
                return Finding.ENDS_EARLY
            return self.block(space, window[0], np.ptp(window) / 4)
        if not np.isfinite(candidate.residual):
            return Finding.NOT_FINITE
        if window and self._is_long(candidate):
            return Finding.OUT_OF_TIME  # or later blocks would get no time
        finer = self._split(candidate, aim.goal)
        if finer in (Finding.NO_SOLUTION, Finding.SENSITIVE) and is_falling:
            return space  # what Newton's method has yet to remove is smooth too
        tail = candidate.fit.linear.global_tail if space.global_elements else 0
        if tail > max(aim.goal, candidate.residual / 10):
            finer = (finer if isinstance(finer, Space) else space).scaled(controller.GROWTH)
            return Finding.UNRESOLVED if _is_too_dense(finer) else finer
        return self._halved(finer) if window and isinstance(finer, Space) else finer

    def is_loose(self, candidate: Candidate, coarse: Fit | None) -> bool:
        data_weight = min(candidate.fit.system.weights.data, 1)
        return candidate.sensitivity.gains.max() * data_weight > _MOST_GAIN

    def next_block(
        self, candidate: Candidate, aim: Aim, finding: Finding | None, longest: float
    ) -> Space | None:
        """The last cells hand on their widths, or more."""
        if finding and finding.voids:
            return None
        space = candidate.space
        goal = aim.goal
        least = 0.0
        start, stop = space.bounds[TIME]
        if finding is Finding.OUT_OF_TIME:  # a few tries like the last must reach the end
            pace = 3 * candidate.fit.work / max(self._budget.left, candidate.fit.work)
            least = pace * (space.layout.bounds[TIME][1] - stop)
            # A sudden start fades on the scale of the time since, which no block may outrun.
            least = min(least, 4 * (stop - space.layout.bounds[TIME][0]))
            goal = max(goal, candidate.residual)
        sizes = tails(candidate.fit.linear)
        largest = sizes.max(1, keepdims=True)
        by_axis = candidate.errors[:, None] * np.where(largest > 1e-13, sizes / largest, 0)
        stretches = (goal / len(sizes) ** 0.5 / by_axis) ** (1 / (space.degree - 2))
        last = np.flatnonzero(space.tiles.boxes[:, 1, self._time] == stop)
        widths = (np.ptp(space.tiles.frames, axis=1) * np.clip(stretches, 1, 4))[last]
        length = float(np.quantile(widths[:, self._time], 0.25, method="lower"))
        length = min(length, stop - start) if candidate.fit.iterations > 3 else length
        length = max(length, least) if least else min(length, longest)
        widths[:, self._time] = widths[:, self._time].clip(least)
        guide = dataclasses.replace(space, cells=[space.cells[n] for n in last.tolist()])
        return self.block(guide, stop, length, widths)

    def _is_long(self, candidate: Candidate) -> bool:
        """Whether a finer try would take more than its block's share of the work."""
        start, stop = candidate.space.bounds[TIME]
        first, last = candidate.space.layout.bounds[TIME]
        is_quick = bool(self._budget.whole)
        if stop == last and not is_quick:
            return False
        share = _LONG_FIRST_TRY if start == first and not is_quick else _LONG_TRY
        return candidate.fit.work > share * self._budget.left

    def _of_degree(self, degree: int) -> CellQuadrature:
        if degree not in self._quadratures:
            self._quadratures[degree] = CellQuadrature(self._statement, degree)
        return self._quadratures[degree]

    def _marked(self, candidate: Candidate, goal: float) -> tuple[np.ndarray, ...] | Finding:
        """Each cell's share of the error, its axes and peak, and whether to grade towards that."""
        indicators = candidate.indicators
        errors = candidate.errors
        axes = self._axes(candidate)
        peaks = indicators.peaks
        is_open = axes.any(1) & (indicators.whole > _ROUNDING_IN_A_CELL)
        if norm(errors * is_open) < max(0.7 * goal, 1e-4 * norm(errors)):
            return Finding.UNRESOLVED if norm(indicators.whole) > ROUNDING else Finding.SENSITIVE
        rough = indicators.rough * candidate.sensitivity.influences
        layers = hidden_layers(candidate.fit.linear) if norm(rough) < 0.05 * norm(errors) else None
        is_smooth = norm(rough) < _SMOOTH * norm(errors)
        if layers and (is_smooth or norm(layers[0] * is_open) > norm(indicators.rough)):
            if (is_layer := layers[0] * is_open > 0).any():
                return *layers, is_layer
            is_clear = norm(indicators.whole) > controller.LEAST_CONTRADICTION
            return Finding.NO_SOLUTION if is_clear else Finding.SENSITIVE
        shares = rough * is_open
        if norm(shares) < _SMOOTH * norm(errors * is_open):
            return Finding.UNRESOLVED
        # Where a split has gained little, and few cells are to blame, more would follow anyway.
        gains = indicators.rough / np.array(self.memory if len(self.memory) == len(rough) else 0)
        is_stubborn = (gains > 0.1) & np.isfinite(gains) & (shares > 0.1 * shares.max())
        return shares, axes, peaks, is_stubborn & (is_stubborn.sum() <= max(12, len(shares) / 10))

    def _split(self, candidate: Candidate, goal: float) -> Space | Finding:
        if isinstance(marks := self._marked(candidate, goal), Finding):
            return marks
        shares, axes, peaks, is_stubborn = marks
        space = candidate.space
        # Other cells need not wait until a corner has been graded to its end.
        least = max(_MARKED * shares[~is_stubborn].max(initial=0), 1e-3 * shares.max())
        least = min(max(least, 0.1 * goal / len(shares) ** 0.5), _MARKED * shares.max())
        marked = np.argsort(-shares)[: np.sum(shares > least)]
        axes, levels = self._not_too_thin(candidate, axes, np.where(is_stubborn, _GRADED_LEVELS, 1))
        added = np.cumsum((levels * (2 ** axes.sum(1) - 1))[marked])
        room = _MOST_PARAMETERS[axes.shape[1] - 1] // space.elements[0].columns.stop - len(shares)
        if norm(shares[marked[added <= room]]) < 0.5 * norm(shares):
            return Finding.UNRESOLVED
        marked = marked[added <= min(room, max(2 * len(shares), 64))].tolist()
        graded = functools.partial(refinement.graded, self._quadrature)
        split = {n: graded(space.cells[n], axes[n], peaks[n], int(levels[n])) for n in marked}
        for chosen in (set(marked), set(marked[: len(marked) // 3])):
            families = [split[n] if n in chosen else [cell] for n, cell in enumerate(space.cells)]
            sizes = np.array(list(map(len, families)))
            finer = dataclasses.replace(space, cells=list(itertools.chain(*families)))
            if sizes.max() > 1 and self._quadrature.bytes_for(finer) < MOST_BYTES:
                before = candidate.indicators.rough * (sizes > 1) / levels
                self.memory = np.repeat(before, sizes).tolist()
                return finer
        return Finding.UNRESOLVED

    def _halved(self, space: Space) -> Space:
        """The first half of a block that has grown large in time. Two halves cost less than it."""
        start, stop = space.bounds[TIME]
        times = space.tiles.boxes[..., self._time]
        is_whole = np.ptp(times, axis=1) == stop - start
        if space.size < _LARGE_BLOCK or is_whole.mean() > 0.5 or space.share < _LEAST_HALVED_BLOCK:
            return space
        early = list(itertools.compress(space.cells, times[:, 0] < (start + stop) / 2))
        return self.block(dataclasses.replace(space, cells=early), start, (stop - start) / 2)

    def _box(self, window: Window) -> np.ndarray:
        return np.where(self._is_space, self._quadrature.bounds, np.reshape(window, (2, 1)))

    def _few_cells(self, box: np.ndarray) -> list[Cell]:
        """About square, where the units allow it."""
        spans = self._quadrature.spans
        widths = np.maximum(spans[self._is_space].min(initial=np.inf), spans / 4) / 2
        widths = np.where(self._is_space, 1.4 * widths, np.inf)
        return self._tiling(box, lambda cell: cell.widths > widths)

    def _tiling(self, box: np.ndarray, too_wide: Callable[[Cell], np.ndarray]) -> list[Cell]:
        """A few breakpoints are cut at once, and more only where the residual asks for it."""

        def is_split(cell: Cell) -> np.ndarray:
            counts = np.array([*map(len, refinement.breakpoints_in(self._quadrature, cell))])
            return too_wide(cell) | (self._is_space & (counts > 0) & (counts <= _FEW_BREAKPOINTS))

        return refinement.tiling(self._quadrature, box, is_split)

    def _not_too_thin(
        self, candidate: Candidate, axes: np.ndarray, levels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A flux can jump across a long thin cell at little cost, as if it were a crack."""
        ratios = (dominance(candidate.fit.linear) * (axes & self._is_space)).max(1)
        halvings = np.log(_MOST_DOMINANCE / ratios) // np.log(4)
        halvings = np.where((axes | ~self._is_space).all(1) | (ratios == 0), levels, halvings)
        axes = axes | np.outer(halvings < 1, self._is_space)
        return axes, np.where(halvings < 1, levels, np.minimum(levels, halvings)).astype(int)

    def _axes(self, candidate: Candidate) -> np.ndarray:
        cells = candidate.space.cells
        sizes = tails(candidate.fit.linear)
        wanted = sizes >= 0.2 * sizes.max(1, keepdims=True)
        # A cut cell's modes cancel one another, and say little.
        wanted |= np.outer([cell.is_cut for cell in cells], self._is_space)
        return wanted & [refinement.can_split(self._quadrature, cell) for cell in cells]


def _is_too_dense(space: Space) -> bool:
    return space.size - space.first_global > _MOST_GLOBAL_MODES


def _degree(statement: Statement, tolerance: float) -> int:
    """Higher for more digits, and lower where a cell has many modes to a degree."""
    digits = -math.log10(tolerance)
    on_a_line = 10 + digits
    in_a_plane = 8 + digits - 2 * (len(statement.layout.fields) > 1)
    in_space = 8 if statement.time_axis is not None and digits >= 4 else 6
    return 2 * round((on_a_line, in_a_plane, in_space)[len(statement.layout.bounds) - 1] / 2)
