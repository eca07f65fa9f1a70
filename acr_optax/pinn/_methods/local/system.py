"""Gauss-Newton for the polynomials of all cells: the terms, and the jumps across faces.

Each cell's rows are weighed by their response to a smooth change of the fields in that cell, so a
tiny cell in a corner counts as much as a large one.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._methods import scaling
from acr_optax.pinn._methods.least_squares import norm
from acr_optax.pinn._methods.local import frontal
from acr_optax.pinn._methods.local.laws import Law
from acr_optax.pinn._methods.local.survey import Face, Patch, Survey
from acr_optax.pinn._methods.local.tiling import Cell, Patchwork, Tiles
from acr_optax.pinn._model.cells import degrees_of

_RIDGE, _FIRST_DAMPING, _MOST_DAMPING = 1e-13, 1e-3, 1e2
_ROUNDING, _LOADS = 1e-13, 3
import os
GAMMA = float(os.environ.get("GAMMA", 0))


class Part(NamedTuple):
    """A term on one patch, or the jumps on one face, at some state.

    Attributes:
        law: `None` on a face.
        residuals: With the axes (point, component).
        slopes: By the law's reads and the unknowns, with the axes (point, component, input).
    """

    law: Law | None
    site: Patch | Face
    residuals: np.ndarray
    slopes: np.ndarray


class Outcome(NamedTuple):
    """Where the iterations ended.

    Attributes:
        scales: Each field's spread, or for a constant or zero field a size.
        parts: The residuals there.
        weights: The factor on each of those.
        reaches: How far the whole solution moves for a residual of 1 in each cell.
        gains: How far each field and unknown moves for a random change of size 1 in the rows.
    """

    state: Patchwork
    scales: np.ndarray
    parts: Sequence[Part]
    weights: Sequence[np.ndarray]
    reaches: np.ndarray
    gains: np.ndarray
    converged: bool
    iterations: int


@dataclasses.dataclass(frozen=True)
class LocalSystem:
    """The terms on some cells. NaN is an answer here, so call it `on_host`.

    Attributes:
        given: The points of some terms. Other terms get Gauss rules in each cell.
        earlier: The block of time before, with its axis. Its end is this one's start.
        trust: The weight of measurements.
        tilt: A further weight on all but the equations, which should not change the answer.
        least_scales: Fields count as no smaller than this.
        is_late: Asked after each iteration, to end the fit.
    """

    survey: Survey
    fields: Sequence[str]
    cells: Sequence[Cell]
    given: Mapping[str, Batch | None]
    earlier: tuple[Patchwork, int] | None = None
    trust: float = 1.0
    tilt: float = 1.0
    least_scales: np.ndarray | float = 0.0
    is_late: Callable[[], bool] = lambda: False

    def fit(self, state: Patchwork, iterations: int, enough: float, with_reaches: bool = True) -> Outcome:
        """It stops once the linear model was off by less than `enough`, or than the residual."""
        damping, converged, parts, done = 0.0, False, self.parts(state), 0
        factor = None
        while True:
            sizes = self.sizes(state)
            scales, local, weights = self.weights(parts, sizes, state)
            before = _size(parts, weights)
            if converged or done >= iterations or not np.isfinite(before):
                break
            if os.environ.get('DEBUG')=='2' and done: print('    ',f'{predicted:.2e} {after:.2e} {before:.2e}',share,damping,scales)
            if damping > _MOST_DAMPING or (done and self.is_late()):
                break
            done += 1
            del factor  # it is large
            factor = self._factor(state, parts, weights, local, damping)
            (modes, unknowns), predicted = factor.solve(), factor.residual
            step = dataclasses.replace(state, modes=modes.reshape(state.modes.shape), unknowns=unknowns * _usual(state))
            linear = state, parts, weights, scales
            after = np.inf
            for share in (1, 0.5, 0.2, 0.05):
                moved = _moved(state, step, share)
                if (after := _size(found := self.parts(moved), weights)) < before + _ROUNDING:
                    state, parts = moved, found
                    break
            else:
                converged = predicted > 0.99 * before
                damping = max(10 * damping, _FIRST_DAMPING)
                continue
            # The weights were right only if the fields' sizes have stayed.
            both = np.maximum([sizes, self.sizes(state)], 1e-2 * scales)
            is_exact = after**2 < 1.1 * predicted**2 + max(enough, _ROUNDING) ** 2
            is_steady = bool(np.all(both.max(0) < 3 * both.min(0)))
            converged = is_steady and ((is_exact and not damping) or predicted > 0.99 * before)
            damping = 0 if damping <= _FIRST_DAMPING else damping / (10 if share == 1 else 1)
        reaches, gains = np.ones(len(self.cells)), np.zeros(1)
        if factor and with_reaches:
            reaches, gains = self._reaches(factor, *linear)
        return Outcome(state, scales, parts, weights, reaches, gains, converged, done)

    def parts(self, state: Patchwork, with_faces: bool = True) -> list[Part]:
        parts = []
        for law, patches in self._patches:
            reads = np.concatenate([self._reads(law, patch, state) for patch in patches])
            batches = [patch.batch for patch in patches]
            batch = jax.tree.map(lambda *arrays: np.concatenate(arrays), *batches)
            ends = np.cumsum([len(own.points) for own in batches])[:-1]
            results = law(reads, state.unknowns, batch.points, batch.extra)
            residuals, slopes = (np.split(result, ends) for result in results)
            parts += map(functools.partial(Part, law), patches, residuals, slopes)
        for face, targets in self._faces if with_faces else ():
            jumps = self._jumps_of(face, state)
            parts.append(Part(None, face, jumps - targets[: len(jumps)], np.zeros(0)))
        return parts

    def values(self, modes: np.ndarray, degree: int) -> tuple[np.ndarray, np.ndarray]:
        """Fields at the cells' own points, and the share of the cells' volume that each stands for."""
        insides = [self.survey.inside(cell) for cell in self.cells]
        values = [own(degree) @ of_cell.T for (_, own), of_cell in zip(insides, modes, strict=True)]
        shares = np.concatenate([
            batch.weights * (cell.volume / batch.weights.sum())
            for cell, (batch, _) in zip(self.cells, insides, strict=True)
        ])  # fmt: skip
        return np.concatenate(values), shares / shares.sum()

    def sizes(self, state: Patchwork) -> np.ndarray:
        values, shares = self.values(state.modes, state.degree)
        mean = shares @ values
        spread = np.sqrt(shares @ (values - mean) ** 2)
        sizes = np.where(spread > 1e-12 * abs(mean), spread, 0.1 * abs(mean))
        return np.maximum(np.maximum(sizes, 1e-6 * abs(mean)), self.least_scales)

    def weights(
        self, parts: Sequence[Part], sizes: np.ndarray, state: Patchwork
    ) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """The fields' scales, their scales in each cell, and the factors on the residuals."""
        responses = [self._responses(part) for part in parts]
        scales, local = self._scales(parts, responses, sizes)
        totals = collections.defaultdict(float)
        for part in parts:
            if part.law and part.law.is_summed:
                totals[part.law.name] += part.site.batch.weights.sum()
        weights, usual = [], scaling.nonzero(abs(state.unknowns))
        for part, response in zip(parts, responses, strict=True):
            law, site = part.law, part.site
            strengths = np.linalg.norm(response * local[list(site.cells), None], axis=(0, 2))
            lift = self._lifts[list(site.cells)].max()
            if not law:
                weights.append(lift * self.tilt / strengths[None])
                continue
            by_unknowns = scaling.rms(part.slopes[..., len(law.reads) :]) @ usual
            strengths = scaling.nonzero(np.where(strengths > 0, strengths, by_unknowns))
            shares = site.batch.weights[:, None]
            if law.condition.measured:
                batch = self.given[law.name]
                factors = scaling.weights_of(law.condition, batch, strengths, self.trust)
                weights.append(np.sqrt(shares) * factors)
            elif law.is_summed:
                weights.append(shares / totals[law.name] / self._mean_strengths(law, parts, responses, scales))
            else:
                tilt = 1 if law.condition.interior else self.tilt
                weights.append(lift * tilt * np.sqrt(shares / shares.sum()) / strengths)
        return scales, local, weights

    def _mean_strengths(self, law, parts, responses, scales):
        own = [(p, r) for p, r in zip(parts, responses, strict=True) if p.law is law]
        volumes = [p.site.batch.weights.sum() for p, _ in own]
        mean = np.average([np.linalg.norm(r * scales, axis=(0, 2)) for _, r in own], 0, volumes)
        return scaling.nonzero(mean)

    @functools.cached_property
    def _lifts(self) -> np.ndarray:
        widths = np.array([cell.widths / self.survey.spans for cell in self.cells])
        return (np.sqrt(widths.prod(1)) / widths.min(1)) ** GAMMA

    @functools.cached_property
    def _tiles(self) -> Tiles:
        return Tiles(self.cells)

    @functools.cached_property
    def _patches(self) -> list[tuple[Law, list[Patch]]]:
        def of_law(law: Law) -> Iterator[Patch]:
            if law.name not in self.given:
                yield from self.survey.patches(law, self.cells, self._tiles)
            elif batch := self.given[law.name]:
                yield from self.survey.scattered(law, batch, self.cells, self._tiles)

        return [(law, patches) for law in self.survey.laws if (patches := list(of_law(law)))]

    @functools.cached_property
    def _continuous(self) -> list[list[tuple[int, int]]]:
        """For each axis, the fields and the orders of their derivatives that may not jump."""
        equations = [law for law in self.survey.laws if law.condition.interior and not law.is_summed]
        reads = [request for law in equations for request in law.reads]
        return [
            [
                (field, order)
                for field, name in enumerate(self.fields)
                for order in range(max([0, *(r.axes.count(axis) for r in reads if r.field == name)]))
            ]
            for axis in range(len(self.survey.spans))
        ]

    @functools.cached_property
    def _faces(self) -> list[tuple[Face, np.ndarray]]:
        """Each with what its jumps should be."""
        faces = self.survey.faces(self.cells, self._tiles)
        found = [(face, np.zeros((1, 1))) for face in faces if self._continuous[face.axis]]
        if not self.earlier:
            return found
        earlier, axis = self.earlier
        floors = self._tiles.boxes[:, 0, axis]
        for number in np.flatnonzero(floors == floors.min()).tolist():
            cell = self.cells[number]
            if face := self.survey.floor(number, cell, axis):
                orders = {order for _, order in self._continuous[axis]}
                at = {own: earlier.at(cell.piece, face.points, [axis] * own) for own in orders}
                values = [at[order][:, field] for field, order in self._continuous[axis]]
                found.append((face, face.moments @ np.column_stack(values)))
        return found

    def _reads(self, law: Law, patch: Patch, state: Patchwork) -> np.ndarray:
        reads = np.empty((len(patch.batch.points), len(law.reads)))
        for side, modes, places, fields in self._tables(law, patch, state.degree):
            reads[:, places] = modes @ state.modes[patch.cells[side], fields].T
        return reads

    def _tables(
        self, law: Law, patch: Patch, degree: int
    ) -> Iterator[tuple[int, np.ndarray, list[int], list[int]]]:
        """For each derivative on each side: that of the modes, and the reads and fields that want it."""
        wanted = collections.defaultdict(list)
        for place, request in enumerate(law.reads):
            wanted[law.sides.index(request.piece), request.axes].append(place)
        for (side, axes), places in wanted.items():
            fields = [self.fields.index(law.reads[place].field) for place in places]
            yield side, patch.modes[min(side, len(patch.modes) - 1)](degree, axes), places, fields

    def _jumps(self, face: Face, degree: int) -> Iterator[tuple[int, list[np.ndarray]]]:
        """For each quantity that may not jump: its field, and its moments by each cell's modes."""
        moments = face.moments[: math.comb(degree + len(self.survey.spans) - 1, degree)]

        @functools.cache
        def blocks(order: int) -> list[np.ndarray]:
            each = [moments @ modes(degree, [face.axis] * order) for modes in face.modes]
            return [-each[0], each[1]] if len(each) == 2 else each

        return ((field, blocks(order)) for field, order in self._continuous[face.axis])

    def _slopes(self, part: Part, degree: int) -> np.ndarray:
        """With the axes (side, component, point, field, mode)."""
        law, site = part.law, part.site
        points, components = part.residuals.shape
        count = len(degrees_of(len(self.survey.spans), degree))
        slopes = np.zeros((len(site.cells), components, points, len(self.fields), count))
        if not law:
            for component, (field, blocks) in enumerate(self._jumps(site, degree)):
                slopes[:, component, :, field] = [block[:points] for block in blocks]
            return slopes
        for side, modes, places, fields in self._tables(law, site, degree):
            for place, field in zip(places, fields, strict=True):
                for component in np.flatnonzero(part.slopes[..., place].any(0)):
                    slopes[side, component, :, field] += part.slopes[:, component, place, None] * modes
        return slopes

    def _responses(self, part: Part) -> np.ndarray:
        """To a smooth change of size 1, with the axes (side, component, field)."""
        law, site = part.law, part.site
        squares = np.zeros((len(site.cells), part.residuals.shape[1], len(self.fields)))
        stretches = [2 / self.cells[cell].widths for cell in site.cells]
        if not law:
            for component, (field, order) in enumerate(self._continuous[site.axis]):
                squares[:, component, field] = [own[site.axis] ** (2 * order) for own in stretches]
            return np.sqrt(squares / len(squares))
        shares = site.batch.weights / site.batch.weights.sum()
        # The mean of the sizes, not of the squares, so that a singular coefficient does not rule.
        means = np.tensordot(shares, abs(part.slopes), 1)
        for place, (name, axes, piece) in enumerate(law.reads):
            side = law.sides.index(piece)
            size = stretches[side][list(axes)].prod() * math.factorial(len(axes))
            squares[side, :, self.fields.index(name)] += (means[:, place] * size) ** 2
        return np.sqrt(squares)

    def _scales(
        self, parts: Sequence[Part], responses: Sequence[np.ndarray], sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """In a cell, a field is at least as large as it takes to matter there.

        A pressure that balances viscous forces grows as the cells shrink.
        """
        needed = np.full((len(self.cells), len(sizes)), np.inf)
        for part, (response, *_) in zip(parts, responses, strict=True):
            if part.law and part.law.condition.interior and not part.law.is_summed:
                others = (response * sizes) @ (1 - np.eye(len(sizes)))
                own = np.where((response > 0) & (others > 0), others / response, np.inf).min(0)
                needed[part.site.cells[0]] = np.minimum(needed[part.site.cells[0]], own)
        least = np.nan_to_num(needed.min(0), posinf=0)
        scales = np.where(sizes > 0, np.maximum(sizes, 1e-3 * least), scaling.nonzero(least))
        return scales, np.maximum(scales, np.nan_to_num(needed, posinf=0))

    def _rows(
        self, parts: Sequence[Part], weights: Sequence[np.ndarray], state: Patchwork
    ) -> Iterator[frontal.Rows]:
        """The tail has the slopes by the unknowns, and the negative residual."""
        sums: dict[str, tuple[dict[int, np.ndarray], np.ndarray]] = {}
        for part, factors in zip(parts, weights, strict=True):
            law, factors = part.law, np.broadcast_to(factors, part.residuals.shape).T
            slopes = self._slopes(part, state.degree).reshape(-1, *factors.shape, state.modes[0].size)
            slopes *= factors[..., None]
            tail = np.zeros((*factors.shape, len(state.unknowns) + 1))
            tail[..., -1] = -part.residuals.T
            if law:
                tail[..., :-1] = part.slopes[..., len(law.reads) :].swapaxes(0, 1) * _usual(state)
            tail *= factors[..., None]
            blocks: dict[int, np.ndarray] = {}
            if law and law.is_summed:
                blocks, total = sums.get(law.name, (blocks, 0))
                slopes, sums[law.name] = slopes.sum(2), (blocks, total + tail.sum(1))
            for cell, block in zip(part.site.cells, slopes, strict=True):
                block = block.reshape(-1, block.shape[-1])
                blocks[cell] = blocks[cell] + block if cell in blocks else block
            if not (law and law.is_summed):
                kept = slice(None) if law or len(blocks) < 2 else self._live(part, state.degree)
                own = [block[kept] for block in blocks.values()]
                yield frontal.Rows([*blocks], own, tail.reshape(factors.size, -1)[kept])
        for blocks, tail in sums.values():
            yield frontal.Rows([*blocks], [*blocks.values()], tail)

    def _live(self, part: Part, degree: int) -> np.ndarray:
        """A derivative across a face has a lower degree on it, and so fewer moments."""
        along = len(self.survey.spans) - 1
        counts = [math.comb(degree - order + along, along) for _, order in self._continuous[part.site.axis]]
        return np.greater.outer(counts, range(len(part.residuals))).ravel()

    def _factor(
        self,
        state: Patchwork,
        parts: Sequence[Part],
        weights: Sequence[np.ndarray],
        local: np.ndarray,
        damping: float,
    ) -> frontal.Factor:
        # The ridge is on the modes and not on their step, or a cut cell's would drift without bound.
        size, count, ridges = math.hypot(_RIDGE, damping), state.modes.shape[2], []
        for cell, (modes, scales) in enumerate(zip(state.modes, local, strict=True)):
            pulls = (-(_RIDGE**2) / size * modes * (np.arange(count) > 0) / scales[:, None]).ravel()
            tail = np.column_stack([np.zeros((len(pulls), len(state.unknowns))), pulls])
            ridges.append(frontal.Rows([cell], [np.repeat(size / scales, count)], tail))
        shared = np.full(len(state.unknowns), size)
        return frontal.factor(self._rows(parts, weights, state), ridges, shared)

    def _reaches(
        self,
        factor: frontal.Factor,
        state: Patchwork,
        parts: Sequence[Part],
        weights: Sequence[np.ndarray],
        scales: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `reaches` and the `gains`, from the adjoint solutions for a few random loads."""
        random, loads = np.random.default_rng(0), []
        volume = sum(cell.volume for cell in self.cells)
        for cell in self.cells:
            batch, modes = self.survey.inside(cell)
            roots = np.sqrt(batch.weights * (cell.volume / volume / batch.weights.sum()))
            noise = random.normal(size=(len(scales), len(roots), _LOADS)) * roots[:, None]
            loads.append((modes(state.degree).T @ noise / scales[:, None, None]).reshape(-1, _LOADS))
        shared = random.choice([-1, 1], (len(state.unknowns), _LOADS))
        modes, unknowns = factor.normal_solve(np.array(loads), shared)
        by_field = (modes * loads).reshape(len(self.cells), len(scales), -1).sum((0, 2))
        gains = np.sqrt(abs(np.append(by_field, (unknowns * shared).sum(1))) / _LOADS)
        squares = np.zeros(len(self.cells))
        for own, others in zip(np.moveaxis(modes, 2, 0), unknowns.T * _usual(state), strict=True):
            change = dataclasses.replace(state, modes=own.reshape(state.modes.shape), unknowns=others)
            for part, factors in zip(parts, weights, strict=True):
                cells = list(part.site.cells)
                squares[cells] += np.sum((factors * self._change(part, change)) ** 2) / len(cells)
        return np.sqrt(squares / _LOADS), gains

    def _change(self, part: Part, change: Patchwork) -> np.ndarray:
        """Of the residuals, to first order."""
        if not part.law:
            return self._jumps_of(part.site, change)
        reads = self._reads(part.law, part.site, change)
        inputs = np.column_stack([reads, np.tile(change.unknowns, (len(reads), 1))])
        return np.einsum("pci,pi->pc", part.slopes, inputs)

    def _jumps_of(self, face: Face, state: Patchwork) -> np.ndarray:
        return np.column_stack([
            sum(map(np.matmul, blocks, state.modes[list(face.cells), field]))
            for field, blocks in self._jumps(face, state.degree)
        ])  # fmt: skip


def _usual(state: Patchwork) -> np.ndarray:
    """The unit of each unknown's column."""
    return scaling.nonzero(abs(state.unknowns))


def _moved(state: Patchwork, step: Patchwork, share: float) -> Patchwork:
    modes, unknowns = state.modes + share * step.modes, state.unknowns + share * step.unknowns
    return dataclasses.replace(state, modes=modes, unknowns=unknowns)


def _size(parts: Sequence[Part], weights: Sequence[np.ndarray]) -> float:
    sums, sizes = collections.defaultdict(float), []
    for part, factors in zip(parts, weights, strict=True):
        if part.law and part.law.is_summed:
            sums[part.law.name] += (factors * part.residuals).sum(0)
        else:
            sizes.append(norm(factors * part.residuals))
    return norm([*sizes, *map(norm, sums.values())])
