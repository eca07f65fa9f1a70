"""A form on points of a space: its residuals, and their Jacobian, which is never held whole."""

import enum
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from acr_optax.pinn._loss.collocation import joined
from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._loss.forms import Evaluation, Form
from acr_optax.pinn._methods.spectral.sampler import Sampler
from acr_optax.pinn._methods.spectral.spaces import Expansion, Space


class Role(enum.Enum):
    EQUATION = enum.auto()
    CONDITION = enum.auto()
    CONTINUITY = enum.auto()  # across the faces of cells
    DATA = enum.auto()


class Patch(NamedTuple):
    """Points of a term that are weighted together. Global modes have one patch, in cell 0.

    The bases are orthonormal columns, whose rows include the root of each point's share.

    Attributes:
        cells: One for each side of a face or an interface. An integral has none.
        balances: A basis of the lowest polynomials, against which a residual must nearly vanish.
        smooth: A basis of the residuals that a split of the cell would not remove.
        moments: On a face, for each component a basis of all that it can be.
    """

    cells: tuple[int, ...]
    batch: Batch
    balances: np.ndarray | None = None
    smooth: np.ndarray | None = None
    moments: Sequence[np.ndarray] = ()


class DiscreteTerm:
    """The rows of all patches are joined.

    Attributes:
        weight: The user's, which matters only among measurements.
        starts: The first row of each patch, and `patch_of` the patch of each row.
        shares: Of each row in its patch.
        cells: The first and the last of each patch, or -1.
    """

    def __init__(
        self,
        form: Form,
        role: Role,
        space: Space,
        patches: Sequence[Patch],
        earlier: Sequence[Expansion] = (),
        weight: float = 1.0,
    ) -> None:
        self.form = form
        self.role = role
        self.space = space
        self.patches = patches
        self.earlier = earlier
        self.weight = weight
        self.batch = joined([patch.batch for patch in patches])
        counts = [len(patch.batch.points) for patch in patches]
        self.starts: np.ndarray = np.cumsum([0, *counts[:-1]])
        self.patch_of = np.repeat(np.arange(len(patches)), counts)
        self.shares = self.batch.weights / self.by_patch(self.batch.weights)[self.patch_of]
        self.cells = np.array([(p.cells[0], p.cells[-1]) if p.cells else (-1, -1) for p in patches])
        self.reads = [read for site in form.sites for read in site.reads]
        self.fields = np.array([list(space.layout.fields).index(r.field) for r in self.reads], int)
        self._places: list[np.ndarray | None] = [None] * len(form.sites)
        self._samplers = [self._sampler(n) if s.is_own else None for n, s in enumerate(form.sites)]
        self._last: tuple[np.ndarray, tuple] | None = None

    def on(self, batch: Batch) -> "DiscreteTerm":
        """The same on other points, as one patch."""
        patch = Patch(() if self.space.cells else (0,), batch)
        return DiscreteTerm(self.form, self.role, self.space, [patch], self.earlier, self.weight)

    def by_patch(self, rows: np.ndarray) -> np.ndarray:
        return np.add.reduceat(rows, self.starts)

    def means(self, rows: np.ndarray) -> np.ndarray:
        """Over each patch."""
        return self.by_patch((rows.T * self.shares).T)

    def at(self, vector: np.ndarray) -> "LinearTerm":
        """The result is kept for the same array, which therefore must not be changed."""
        if not self._last or self._last[0] is not vector:
            self._last = vector, self._evaluated(vector)
        return LinearTerm(self, *self._last[1])

    def _evaluated(self, vector: np.ndarray) -> tuple[Evaluation, list, list]:
        """The form says where its sites are, which may depend on what other sites read."""
        sites = self.form.sites
        count = len(self.shares)
        for _ in range(len(sites) + 1):
            reads = [
                sampler.reads(vector).reshape(count, -1, len(site.reads))
                if sampler
                else np.zeros((count, math.prod(site.shape), len(site.reads)))
                for site, sampler in zip(sites, self._samplers, strict=True)
            ]
            evaluation = self.form(reads, vector[self.space.unknowns], self.batch)
            pairs = enumerate(zip(evaluation.places, self._places, strict=True))
            moved = [
                number
                for number, (new, old) in pairs
                if new is not None and (old is None or not np.array_equal(new, old, equal_nan=True))
            ]
            if not moved:
                return evaluation, reads, list(self._samplers)
            for number in moved:
                self._places[number] = evaluation.places[number]
                self._samplers[number] = self._sampler(number)
        raise AssertionError("each pass fixes the place of another site")

    def _sampler(self, number: int) -> Sampler:
        site = self.form.sites[number]
        nodes = math.prod(site.shape)
        points = np.repeat(self.batch.points, nodes, axis=0)
        if (places := self._places[number]) is not None:
            points[:, self.space.axes_of(site.coordinates)] = places.reshape(len(points), -1)
        homes = [patch.cells for patch in self.patches]
        patches = np.repeat(self.patch_of, nodes)
        return Sampler(self.space, site, points, patches, homes, self.earlier)


class LinearTerm:
    """A term at one vector. Its rows have the axes (point, component)."""

    def __init__(
        self, term: DiscreteTerm, evaluation: Evaluation, reads: list, samplers: list[Sampler]
    ) -> None:
        self.term = term
        self.residuals: np.ndarray = evaluation.residuals
        self.by_unknowns: np.ndarray = evaluation.by_unknowns
        self._sites = list(zip(samplers, evaluation.slopes, reads, strict=True))

    def is_finite(self) -> bool:
        arrays = [self.residuals, self.by_unknowns, *(slopes for _, slopes, _ in self._sites)]
        return all(np.isfinite(array).all() for array in arrays)

    @functools.cached_property
    def responses(self) -> np.ndarray:
        """By (point, component, read): how far a smooth change of size 1 moves the residual."""
        parts = [
            np.einsum("pcnr,pnr->pcr", abs(slopes), sampler.sizes.reshape(reads.shape))
            for sampler, slopes, reads in self._sites
        ]
        none = np.zeros((*self.residuals.shape, 0))
        return np.nan_to_num(np.concatenate([none, *parts], axis=2), posinf=0)

    @property
    def mean_square(self) -> float:
        return float(np.average(np.sum(self.residuals**2, axis=1), weights=self.term.batch.weights))

    @property
    def sources(self) -> np.ndarray:
        """What is left of the linearised residuals without the fields."""
        parts = (np.einsum("pcnr,pnr->pc", slopes, reads) for _, slopes, reads in self._sites)
        return self.residuals - sum(parts)

    def times(self, steps: np.ndarray) -> np.ndarray:
        """The Jacobian times columns of steps, by (point, component, step)."""
        total = self.by_unknowns @ steps[self.term.space.unknowns]
        for sampler, slopes, _ in self._sites:
            changes = sampler.times(steps).reshape(len(slopes), slopes[0, 0].size, steps.shape[1])
            total += slopes.reshape(*slopes.shape[:2], -1) @ changes
        return total

    def transposed(self, loads: np.ndarray) -> np.ndarray:
        """The transpose of `times`."""
        space = self.term.space
        total = np.zeros((space.size, loads.shape[2]))
        total[space.unknowns] = np.einsum("pcu,pck->uk", self.by_unknowns, loads)
        for sampler, slopes, _ in self._sites:
            pulls = np.einsum("pcnr,pck->pnrk", slopes, loads)
            sampler.add_transposed(pulls.reshape(-1, *pulls.shape[2:]), total)
        return total

    def blocks(self, patch: int, factors: np.ndarray) -> dict[int, np.ndarray]:
        """For each element that a patch reads, its Jacobian by (component, point, column).

        The rows are multiplied by `factors`, which has those of all patches.
        """
        term = self.term
        shape = self.residuals.shape[1], len(term.patches[patch].batch.points)
        blocks: dict[int, np.ndarray] = {}
        for sampler, slopes, _ in self._sites:
            for number, rows, reads, modes in sampler.groups[patch]:
                element = term.space.elements[number]
                if number not in blocks:
                    blocks[number] = np.zeros((*shape, len(element.basis), len(element.fields)))
                points, nodes = np.divmod(rows, slopes.shape[2])
                weighted = slopes[points, :, nodes] * factors[points, :, None]
                matrices = [modes.matrix(axes) for axes in sampler.derivatives]
                components, chosen = weighted.any(0)[:, reads].nonzero()
                for component, read in zip(components, reads[chosen], strict=True):
                    part = weighted[:, component, read, None] * matrices[sampler.kinds[read]]
                    block = blocks[number][component, ..., sampler.fields[read]]
                    _add_rows(block, points - term.starts[patch], part)
        return {number: block.reshape(*shape, -1) for number, block in blocks.items()}

    def jacobian(self, factors: np.ndarray | None = None) -> np.ndarray:
        """Of a term with one patch, by (component, point, column)."""
        space = self.term.space
        factors = np.ones_like(self.residuals) if factors is None else factors
        blocks = self.blocks(0, factors)
        if list(blocks) == [0] and blocks[0].shape[2] == space.size:
            return blocks[0]
        jacobian = np.zeros((*self.residuals.T.shape, space.size))
        jacobian[..., space.unknowns] = (self.by_unknowns * factors[..., None]).swapaxes(0, 1)
        for number, block in blocks.items():
            jacobian[..., space.elements[number].columns] = block
        return jacobian


def _add_rows(total: np.ndarray, places: np.ndarray, rows: np.ndarray) -> None:
    """The `places` are in order, and may repeat."""
    steps = np.diff(places, prepend=places[0] - 1)
    if (steps == 1).all():  # a slice is far quicker
        total[places[0] : places[-1] + 1] += rows
    else:
        firsts = np.flatnonzero(steps)
        total[places[firsts]] += np.add.reduceat(rows, firsts)
