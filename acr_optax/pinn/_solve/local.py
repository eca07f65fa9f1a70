"""The second rung: polynomials on cells, which are split where the residual is largest.

It goes through the blocks of time as the first rung does. Within a block time is an axis like any
other, and the cells at a block's end tell how the next should be tiled.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from acr_optax.pinn._core import precision
from acr_optax.pinn._loss.blocks import Window
from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._loss.sites import Sites
from acr_optax.pinn._methods.least_squares import norm
from acr_optax.pinn._methods.local import refinement
from acr_optax.pinn._methods.local.laws import Law
from acr_optax.pinn._methods.local.refinement import Misses
from acr_optax.pinn._methods.local.survey import Survey
from acr_optax.pinn._methods.local.system import LocalSystem, Outcome
from acr_optax.pinn._methods.local.tiling import Cell, Patchwork, Tiles, meet
from acr_optax.pinn._model.cells import Cells, degrees_of
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.layout import Layout, Piece
from acr_optax.pinn._model.materials import place_in_words
from acr_optax.pinn._model.network import Network
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.sides import within
from acr_optax.pinn._results.solution import Solution
from acr_optax.pinn._solve.control import ROUGH
from acr_optax.pinn._solve.twins import Link, Twins
from acr_optax.pinn._solve.verdict import Answer, Comparison, Finding
import os

_MOST_PARAMETERS = (50_000, 250_000, 100_000)  # in a block, by the number of coordinates
_LEAST_GOAL, _MOST_GAIN, _CHECKED_POINTS = 1e-13, 1e10, 2**16
_FIRST_SHARE, _LEAST_SHARE = 1 / 16, 1e-7  # of all time, for a block


@dataclasses.dataclass
class Course:
    """What to try next, in plain values.

    Attributes:
        goal: The weighted residual that a block must reach.
        rounds: The residuals of the rounds on this block.
        parents: For each cell that the last round made, the residual of the one that it came from.
    """

    goal: float
    rounds: Sequence[float] = ()
    parents: Sequence[float] = ()


class LocalRung:
    """A `Rung`, for up to three coordinates. It starts from a `rough` answer."""

    def __init__(
        self,
        problem: Problem,
        laws: Sequence[Law],
        time: int | None,
        rough: Solution | None,
        tolerance: float,
        seed: int,
        is_late: Callable[[], bool],
    ) -> None:
        self._problem, self._layout, self._time = problem, Layout.of(problem), time
        self._rough, self._tolerance, self._is_late = rough, tolerance, is_late
        self._survey = Survey(problem, laws, _degree(self._layout, time, tolerance))
        self._sites = Sites(problem, seed)
        self._course = Course(min(tolerance * (10 if time is None else 1), 10 * ROUGH))
        self._twins, self._state = Twins(), None
        self.status, self._is_hurried, self._last_error = ("", np.inf), False, np.inf

    @property
    def is_over(self) -> bool:
        return bool(self._twins.links) and not self._state

    def advance(self) -> Answer | None:
        with precision.on_host():
            self._round(self._state or self._first_state())
        return self.answer() if self.is_over else None

    def answer(self) -> Answer | None:
        if not (twins := self._twins).links:
            return None
        ours, theirs = self._solution(twins.ours), self._solution(twins.theirs[-1:])
        as_pieces = Twins(ours.pieces, theirs.pieces, twins.links)
        with precision.on_host():
            errors = as_pieces.errors(self._layout, self._tolerance)
        return Answer(ours, errors, *twins.finding(), twins.residuals_by_term())

    def tighten(self, best: Answer | None) -> bool:
        twins, answer, goal = self._twins, self.answer(), self._course.goal
        findings = {link.finding for link in twins.links} - {None, Finding.OUT_OF_TIME.name}
        if not answer or findings or self._is_hurried or goal <= _LEAST_GOAL:
            return False
        factor = np.clip(0.3 * self._tolerance / answer.error, 0.03 if self._time is None else 1e-3, 0.3)
        self._course = Course(max(min(goal, twins.residual) * factor, _LEAST_GOAL), self._course.rounds)
        self._state, self._twins = twins.ours[0] if self._time is None else None, Twins()
        return True

    def hurry(self) -> None:
        self._is_hurried = True

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        states = [*self._twins.ours, *self._twins.theirs, *filter(None, [self._state])]
        arrays = {
            f"{number}-{place}": array
            for number, state in enumerate(states)
            for place, array in enumerate(state.arrays())
        }
        return {"course": vars(self._course), "links": self._twins.links, "count": len(states)}, arrays

    def restore(self, plain: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        states = [
            Patchwork.from_arrays([arrays.get(f"{number}-{place}", np.zeros(0)) for place in range(8)])
            for number in range(plain["count"])
        ]
        links = [Link(*link) for link in plain["links"]]
        self._twins = Twins(states[: len(links)], states[len(links) : 2 * len(links)], links)
        self._course, self._state = Course(**plain["course"]), states[-1] if len(states) % 2 else None

    def _round(self, state: Patchwork) -> None:
        """Fits the cells, and then either splits some or adds a block."""
        self._survey.forget()
        course, window = self._course, self._window(state)
        goal, system = course.goal, self._system(state, self._twins.ours)
        state = state.of_degree(self._survey.degree)
        last = course.rounds[-1] if course.rounds else 0
        outcome = system.fit(state, 10 if window else 5, max(goal / 10, last / 300))
        misses = Misses.of(outcome, outcome.parts, outcome.weights)
        if norm(misses.shares) <= goal:
            misses = self._checked(system, outcome, misses, window)
        residual = norm(misses.shares)
        place = f"{TIME} = {window[0]:.4g} to {window[1]:.4g}, " if window else ""
        self.status = f"{place}{len(state.cells)} cells", residual
        if os.environ.get("DEBUG"): print("  its", outcome.iterations, outcome.converged, "gain", outcome.gains, "scales", outcome.scales, "max", misses.residuals.max(), misses.peaks[misses.shares.argmax()], misses.terms[misses.shares.argmax()], state.cells[misses.shares.argmax()].widths)
        if os.environ.get("SHOW"): np.set_printoptions(precision=3,suppress=True,linewidth=200); print(outcome.state.at(0,np.array([[x,y] for x in (.1,.5,1,1.5,2,2.2) for y in (.1,.2,.3)])).T)
        course.rounds = [*course.rounds, min(residual, 1e300)]

        finding = None
        if residual > course.goal:
            if window and not outcome.converged and self._shorten(state, window):
                return
            if not (finding := self._refine(outcome, misses, window)):
                return
        self._add_block(system, outcome, misses, finding, window)

    def _refine(self, outcome: Outcome, misses: Misses, window: Window | None) -> Finding | None:
        """Sets up a round on finer cells, or says why there is none."""
        state, course, survey = outcome.state, self._course, self._survey
        if not np.isfinite(misses.shares).all():
            return Finding.NOT_FINITE
        if window and not outcome.converged and course.rounds[-1] > ROUGH and not self._is_late():
            return Finding.ENDS_EARLY
        if self._is_hurried and (not window or course.rounds[-1] < ROUGH or self._is_late()):
            return Finding.OUT_OF_TIME
        axes, peaks = refinement.axes_to_split(survey, outcome, self._time), misses.peaks
        can_split = axes.any(1)
        if norm(misses.shares * can_split) < max(0.7 * course.goal, 1e-4 * norm(misses.shares)):
            return Finding.UNRESOLVED
        rough = np.where(misses.is_hidden, misses.residuals, refinement.roughness(outcome))
        shares = rough * outcome.reaches * can_split
        # Where a split has gained little, and few cells are to blame, more would follow anyway.
        parents = np.array(course.parents or np.zeros(len(shares)))
        is_stubborn = (parents > 0) & (rough > 0.1 * parents) & (shares > 0.1 * shares.max())
        is_stubborn &= is_stubborn.sum() <= max(12, len(shares) / 10)
        if norm(shares) < 1e-3 * norm(misses.shares * can_split):
            if norm(rough * outcome.reaches) > 1e-3 * norm(misses.shares):
                return Finding.UNRESOLVED
            shares, axes, peaks = refinement.walls(outcome)
            is_stubborn = refinement.may_hide_layer(outcome)
            if not (shares := shares * is_stubborn * can_split).any():
                return Finding.NO_SOLUTION if course.rounds[-1] > 1e-9 else Finding.SENSITIVE
        levels = np.where(is_stubborn, 3, 1)
        least = max(0.15 * shares[~is_stubborn].max(initial=0), 1e-3 * shares.max(), 0.1 * course.goal / len(shares) ** 0.5)
        room = _MOST_PARAMETERS[axes.shape[1] - 1] // state.modes[0].size - len(state.cells)
        marked = np.argsort(-shares)[: np.sum(shares > min(least, 0.15 * shares.max()))]
        marked = marked[np.cumsum((levels * (2 ** axes.sum(1) - 1))[marked]) <= room]
        if norm(shares[marked]) < 0.5 * norm(shares):
            return Finding.UNRESOLVED
        families = [[cell] for cell in state.cells]
        for own in marked:
            families[own] = refinement.graded(
                survey, state.cells[own], axes[own], peaks[own], levels[own]
            )
        cells = [cell for family in families for cell in family]
        sizes = np.array(list(map(len, families)))
        course.parents = np.repeat(rough * (sizes > 1) / levels, sizes).tolist()
        self._state = refinement.projected(survey, cells, state.at, state.unknowns, state)
        return None

    def _shorten(self, state: Patchwork, window: Window) -> bool:
        if self._share(window) < _LEAST_SHARE or self._is_late():
            return False
        widths = np.array([cell.widths for cell in state.cells])
        widths[:, self._time] = np.ptp(window) / 4
        self._begin(window[0], np.ptp(window) / 4, state.cells, widths)
        return True

    def _add_block(
        self,
        system: LocalSystem,
        outcome: Outcome,
        misses: Misses,
        finding: Finding | None,
        window: Window | None,
    ) -> None:
        state, course = outcome.state, self._course
        twin_system = self._system(state, self._twins.theirs)
        twin_system = dataclasses.replace(
            twin_system, tilt=3, trust=2 * system.trust, least_scales=outcome.scales
        )
        twin = twin_system.fit(state.of_degree(state.degree - 2), 4, course.goal / 10, False)
        ours, theirs = (system.values(own.state.modes, own.state.degree) for own in (outcome, twin))
        worst = misses.shares.argmax()
        details = {
            "term": misses.terms[worst],
            "place": place_in_words(self._layout.coordinates, misses.peaks[worst]),
            "time": window and window[0],
        }
        if not (finding and finding.voids) and outcome.gains.max() * min(system.trust, 1) > _MOST_GAIN:
            name = [*self._layout.fields, *self._layout.guesses][outcome.gains.argmax()]
            finding, details = Finding.MANY_SOLUTIONS, details | {"name": name}
        weights = dataclasses.replace(twin_system, tilt=1).weights(twin.parts, outcome.scales, twin.state)[2]
        link = Link(
            residuals=[course.rounds[-1], norm(Misses.of(outcome, twin.parts, weights).shares)],
            comparison=Comparison.of(ours[0], theirs[0], outcome.scales, self._share(window), ours[1]),
            squares=_squares(outcome),
            finding=finding and finding.name,
            details=details,
            stride=0 if outcome.converged else course.rounds[-1],
        )
        self._twins, self._state = self._twins.extended(state, twin.state, link), None
        if window and window[1] < self._layout.bounds[TIME][1] and not (finding and finding.voids):
            if finding:  # later blocks need not be far better than one that missed
                course.goal = max(course.goal, min(course.rounds[-1], ROUGH))
            self._go_on(outcome, misses, window)

    def _go_on(self, outcome: Outcome, misses: Misses, window: Window) -> None:
        """Cells at the end of a block hand on their widths, doubled where they have degrees to spare."""
        cells, time = outcome.state.cells, self._time
        goal = max(self._course.goal, ROUGH * self._is_hurried)
        allowed = goal / len(cells) ** 0.5
        tails = refinement.tails(outcome)
        by_axis = misses.shares[:, None] * tails / np.maximum(tails.max(1, keepdims=True), 1e-300)
        by_axis = np.where(tails.max(1, keepdims=True) < 1e-13, 0, by_axis)
        stretches = (allowed / np.maximum(by_axis, 1e-300)) ** (1 / (outcome.state.degree - 2))
        widths = np.array([cell.widths for cell in cells]) * np.clip(stretches, 1, 4)
        last = np.flatnonzero([cell.tile[1, time] == window[1] for cell in cells])
        length = np.quantile(widths[last, time], 0.25, method="lower")
        if outcome.iterations > 5:
            length = min(length, np.ptp(window))
        self._begin(window[1], float(length), [cells[own] for own in last], widths[last])

    def _begin(self, start: float, length: float, guides: Sequence[Cell], widths: np.ndarray) -> None:
        """Sets up a block, whose cells are no wider than the `widths` of the `guides` under them."""
        time, survey, tiles = self._time, self._survey, Tiles(guides)
        sets = [law.where for law in survey.laws if law.where]
        ends = [survey.bounds[1, time], *(t for where in sets for t in where.bounds[TIME])]
        end = min(own for own in ends if own > start)
        count = math.ceil((end - start) / length / 1.05)
        box, is_time = survey.bounds.copy(), np.arange(len(survey.spans)) == time
        box[:, time] = start, end if count <= 1 else start + (end - start) / count

        def too_wide(cell: Cell) -> np.ndarray:
            core = cell.frame + np.outer([1e-6, -1e-6], cell.widths)
            under = meet(tiles.boxes, np.where(is_time, survey.bounds, core))
            under &= tiles.pieces == cell.piece
            return cell.widths > 1.1 * widths[under].min(0, initial=np.inf)

        def held(piece: int, points: np.ndarray) -> np.ndarray:
            points = np.where(is_time, start, points)
            return (self._twins.ours[-1].at if self._twins.ours else self._roughly)(piece, points)

        cells = refinement.tiling(survey, box, too_wide)
        self._state = refinement.projected(survey, cells, held, np.zeros(0))
        self._course = Course(self._course.goal)

    def _first_state(self) -> Patchwork:
        survey = self._survey
        # About square where the units allow it, and never so many that a wrong guess costs much.
        is_space = np.arange(len(survey.spans)) != self._time
        widths = np.maximum(survey.spans[is_space].min(initial=np.inf), survey.spans / 4) / 2
        widths = np.where(is_space, widths, survey.spans)
        cells = refinement.tiling(survey, survey.bounds, lambda cell: cell.widths > 1.4 * widths)
        if self._time is None:
            assert self._rough
            unknowns = self._layout.unknowns(self._rough.pieces[-1]).values()
            return refinement.projected(survey, cells, self._roughly, np.ravel(list(unknowns)))
        start, length = survey.bounds[0, self._time], _FIRST_SHARE * survey.spans[self._time]
        self._begin(start, length, cells, np.array([cell.widths for cell in cells]))
        assert self._state
        return self._state

    def _roughly(self, piece: int, points: np.ndarray) -> np.ndarray:
        assert self._rough
        return np.nan_to_num(self._rough.fields(points).mean(0))

    def _system(self, state: Patchwork, earlier: Sequence[Patchwork]) -> LocalSystem:
        window, laws = self._window(state), self._survey.laws
        finite = [law.name for law in laws if law.condition.size]
        given = {name: self._sites.of_term(name, 1, window, False) for name in finite}
        has_readings = any(law.condition.measured for law in laws) and self._time is None
        return LocalSystem(
            self._survey,
            list(self._layout.fields),
            state.cells,
            given,
            (earlier[-1], self._time) if earlier and self._time is not None else None,
            # Noisy readings would bend the equations, so they count less and less.
            trust=max(0.4 ** len(self._course.rounds), 1e-3) if has_readings else 1,
            least_scales=0.1 * self._twins.scales if earlier else 0,
            is_late=self._is_late,
        )

    def _checked(
        self, system: LocalSystem, outcome: Outcome, misses: Misses, window: Window | None
    ) -> Misses:
        """With those cells' residuals raised in which other points, and far more, tell another story."""
        count, given = max(int(_CHECKED_POINTS * self._share(window)), 2048), {}
        for law in self._survey.laws:
            is_open = not (law.condition.size or law.is_summed)
            own = count // (1 if law.condition.interior else 8)
            given[law.name] = self._sites.of_term(law.name, own, window, False) if is_open else None
        system = dataclasses.replace(system, given=given)
        parts = system.parts(outcome.state, with_faces=False)
        weights = system.weights(parts, outcome.scales, outcome.state)[2]
        other = Misses.of(outcome, parts, weights)
        is_worse = other.residuals > 10 * misses.residuals
        return Misses(
            np.where(is_worse, other.residuals, misses.residuals),
            np.where(is_worse, other.shares, misses.shares),
            np.where(is_worse[:, None], other.peaks, misses.peaks),
            np.where(is_worse, other.terms, misses.terms).tolist(),
            is_worse,
        )

    def _window(self, state: Patchwork) -> Window | None:
        if self._time is None:
            return None
        times = Tiles(state.cells).boxes[..., self._time]
        return float(times.min()), float(times.max())

    def _share(self, window: Window | None) -> float:
        return float(np.ptp(window) / self._survey.spans[self._time]) if window else 1.0

    def _solution(self, states: Sequence[Patchwork]) -> Solution:
        layout, degree = self._layout, max(state.degree for state in states)
        count = max(np.bincount(Tiles(state.cells).pieces).max() for state in states)
        network, pieces = Network(layout, Cells(int(count), degree), {}), []
        for state in states:
            window, tiles = self._window(state), Tiles(state.cells)
            frame = layout.during(layout.frame(), *window) if window else layout.frame()
            frames, networks = np.array([cell.frame for cell in state.cells]), {}
            for number, (part, module) in enumerate(network.modules.items()):
                own = np.resize(np.flatnonzero(tiles.pieces == number), count)
                low, high = np.array([frame.low, frame.high])
                for name, ends in network.inner_bounds(part).items():
                    low[part.coordinates.index(name)], high[part.coordinates.index(name)] = ends
                boxes = {"tiles": tiles.boxes[own], "frames": frames[own]}
                boxes = {n: (b - (low + high) / 2) * (2 / (high - low)) for n, b in boxes.items()}
                modes = state.of_degree(degree).modes[own].swapaxes(1, 2)
                networks[module.name] = boxes | {"modes": modes}
            unknowns = dict(zip(layout.guesses, state.unknowns / frame.units, strict=True))
            params = {"networks": networks, "unknowns": unknowns}
            pieces.append(Piece(jax.tree.map(lambda array: np.asarray(array)[None], params), frame))
        return Solution(network, pieces)


def _degree(layout: Layout, time: int | None, tolerance: float) -> int:
    digits, fields = -math.log10(tolerance), len(layout.fields)
    if "DEGREE" in os.environ: return int(os.environ["DEGREE"])
    wanted = (10 + digits, 8 + digits - 2 * (fields > 1), 6 if time is None else 8)[len(layout.bounds) - 1]
    return 2 * round(wanted / 2)


def _squares(outcome: Outcome) -> dict[str, float]:
    """Each term's mean square, in its own units."""
    rows: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
    for law, site, residuals, _ in outcome.parts:
        if law:
            rows.setdefault(law.name, []).append((site.batch.weights, residuals))
    summed = {part.law.name for part in outcome.parts if part.law and part.law.is_summed}
    squares = {}
    for name, own in rows.items():
        weights, residuals = map(np.concatenate, zip(*own, strict=True))
        if name in summed:
            squares[name] = float(np.sum((weights @ residuals) ** 2))
        else:
            squares[name] = float(np.average(np.sum(residuals**2, axis=1), weights=weights))
    return squares
