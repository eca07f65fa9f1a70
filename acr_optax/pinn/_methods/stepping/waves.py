"""The speeds of waves in the equations, and the upwinding that keeps their fronts monotone."""

import collections
import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import scipy
from scipy import sparse

from acr_optax.pinn._methods.stepping import volumes
from acr_optax.pinn._methods.stepping.mesh import MeshPatch, TensorMesh
from acr_optax.pinn._methods.stepping.rows import TermRows, TermSample, sample_of, selection
from acr_optax.pinn._methods.stepping.terms import PointwiseTerm
from acr_optax.pinn._model.derivatives import TIME, Request


class Upwinding:
    """Rusanov's flux between limited slopes (MUSCL), as a correction to the central flux.

    On each face the fields get a rate, which is the fastest wave's speed times their jump, and a
    slope, which is the shift of their mean. The equations turn both into a flux of whatever they
    conserve. Nothing may leak through a wall, so that gets a rate only in a hyperbolic system,
    where it reflects the wave that arrives.

    Attributes:
        waves: If set, the eigenvectors of linear equations. Each wave is then limited by Roe's
            superbee, which keeps its front from spreading. Otherwise each field is limited by van
            Leer's mean, which is smooth enough for Newton's method.
    """

    def __init__(
        self, mesh: TensorMesh, patch: MeshPatch, name: str, fields: Sequence[str], reflects: bool
    ) -> None:
        axis = patch.axes[name]
        self.name = name
        self.waves: np.ndarray | None = None
        self._mesh = mesh
        self._patch = patch
        self._fields = fields
        self._faces = volumes.centres_of(mesh, patch, **{name: axis.faces})
        self._axis = list(patch.axes).index(name)
        self._cells = [len(other.centres) for other in patch.axes.values()]
        self._span = np.ptp(axis.edges)  # over which a shift makes a small slope
        along = (patch.coordinates.index(name),)
        slopes = [mesh.sample(Request(f, along, patch.piece), self._faces.points) for f in fields]
        self._slopes = sparse.vstack(slopes, format="csr")

        shape = [
            len(axis.faces if other is axis else other.centres) for other in patch.axes.values()
        ]
        numbers = np.arange(self._slopes.shape[0]).reshape(-1, *shape)  # pyright: ignore[reportOptionalSubscript]
        self._before, self._after = (np.roll(numbers, s, self._axis + 1).ravel() for s in (1, -1))
        places = np.indices(numbers.shape).reshape(numbers.ndim, -1)[1:]
        self._gaps = axis.gaps[places[self._axis], None] / self._span
        self._nearest = np.ravel_multi_index(tuple(places), self._cells, mode="clip")
        self._viscosity = 0 * self._gaps
        self._is_first = (self._gaps[:, 0] == 0) & (places[self._axis] == 0)
        self._is_last = (self._gaps[:, 0] == 0) & ~self._is_first
        widths = axis.widths.take(places[self._axis], mode="clip")[:, None] / self._span
        self._lengths = np.where(self._gaps == 0, reflects * widths, self._gaps)

    def samples(self, term: PointwiseTerm) -> Iterator[TermSample]:
        """The inputs of the first are the ones to be set."""
        faces = sample_of(self._mesh, term, self._faces, term.is_value)
        outflows = self._span * volumes.divergence(self._patch, self.name)
        outflows = sparse.csr_array(outflows * (self._lengths[: len(self._faces.points), 0] > 0))
        outflows.eliminate_zeros()  # on a closed wall, a source may be infinite
        is_rate = [along == [TIME] for along in term.along]
        faces = faces._replace(components=term.dependence @ is_rate)
        yield faces._replace(weights=outflows)
        if term.has_source:
            yield faces._replace(weights=-outflows)

    def places(self, term: PointwiseTerm, start: int, points: int) -> sparse.csc_array:
        """From its results to the inputs of a term, among whose `points` the faces `start`."""
        count = len(self._faces.points)
        places = np.full((2, len(self._fields), count), -1)
        for number, (read, along) in enumerate(zip(term.reads, term.along, strict=True)):
            if along in ([TIME], [self.name]) and read.field in self._fields:
                place = int(along != [TIME]), self._fields.index(read.field)
                places[place] = number * points + start + np.arange(count)
        return selection(places.ravel(), len(term.reads) * points)

    def set_speeds(self, speeds: np.ndarray) -> None:
        """From those of the cells. A front may move a cell or two before the next call."""
        mode = "wrap" if self._patch.axes[self.name].is_periodic else "nearest"
        speeds = scipy.ndimage.maximum_filter1d(
            speeds.reshape(self._cells), 4, self._axis, mode=mode
        )
        self._viscosity = self._lengths / 2 * speeds.ravel()[self._nearest, None]

    def __call__(self, states: np.ndarray) -> np.ndarray:
        slopes = self._slopes @ states
        if self.waves is None:
            left = _van_leer(slopes[self._before], slopes)
        else:
            strengths = (np.linalg.inv(self.waves) @ slopes.reshape(len(self.waves), -1)).ravel()
            limited = _superbee(strengths[self._before], strengths)
            left = (self.waves @ limited.reshape(len(self.waves), -1)).reshape(slopes.shape)
        right = left[self._after]
        rates = self._viscosity * (self._mean(left.T, right.T).T - slopes)
        return np.vstack([rates, self._gaps / 4 * (left - right)])

    def jacobian(self, state: np.ndarray) -> sparse.csr_array:
        """Beyond one dimension that of the first order, whose factors are far sparser."""
        values = self._slopes @ state
        before = values[self._before]
        is_limited = (before * values > 0) & (len(self._cells) == 1)
        share = np.where(is_limited, values / (before + values), 0)
        factors = 2 * share**2, 2 * is_limited * (1 - share) ** 2
        zero = 0 * share
        # The slopes of the two limited ones by those of the face before, this one and the next.
        left = np.array([*factors, zero])
        right = np.array([zero, *(factor[self._after] for factor in factors)])
        rates = self._viscosity.T * (self._mean(left, right) - [[0], [1], [0]])
        data = np.hstack([rates, self._gaps.T / 4 * (left - right)]).T
        columns = np.tile([self._before, np.arange(len(values)), self._after], 2).T
        starts = 3 * np.arange(len(data) + 1)
        return sparse.csr_array((data.ravel(), columns.ravel(), starts)) @ self._slopes

    def _mean(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Of the cells on a face's two sides, of which a wall has one."""
        return np.where(self._is_first, right, np.where(self._is_last, left, (left + right) / 2))


class Waves:
    """The equations of a patch as `M u_t + S u + A u_x + D u_xx`, frozen in each cell.

    Args:
        slots: For each equation, by (component, cell), its place among the cell's rows, or -1.
        fields: Those that have a first derivative in time, and no higher.
    """

    def __init__(
        self,
        mesh: TensorMesh,
        patch: MeshPatch,
        slots: Mapping[PointwiseTerm, np.ndarray],
        fields: list[str],
    ) -> None:
        self.patch = patch
        names = [name for name in patch.axes if any(term.advects_along(name) for term in slots)]
        names = names if fields and not mesh.is_smooth else []
        is_hyperbolic_system = len(fields) > 1 and all(term.is_bare.all() for term in slots)
        self.upwindings = [
            Upwinding(mesh, patch, name, fields, is_hyperbolic_system) for name in names
        ]
        self._mesh = mesh
        widths = np.meshgrid(*(other.widths for other in patch.axes.values()), indexing="ij")
        self._widths = dict(zip(patch.axes, map(np.ravel, widths), strict=True))
        self._slots = slots
        self._fields = fields
        self._matrices: dict[tuple[str, ...], np.ndarray] = {}
        self.is_constant = all(term.is_constant for term in slots)
        self.has_constant_mass = all(term.is_linear_along(TIME) for term in slots)
        self.inverse_masses: np.ndarray = np.zeros(0)

    def freeze(self, time: float, state: np.ndarray, unknowns: np.ndarray) -> None:
        if self._matrices and self.is_constant and not len(unknowns):
            return
        jets = np.concatenate([state, np.zeros(2 * len(state))])
        shape = len(self.patch.fields) + 1, len(self._fields), len(self._bare[0].batch.points)
        matrices = collections.defaultdict(lambda: np.zeros(shape))
        for rows, slots in zip(self._bare, self._slots.values(), strict=True):
            slopes = rows.slopes(time, jets, unknowns).swapaxes(0, 1)
            for read, along, slope in zip(rows.term.reads, rows.term.along, slopes, strict=True):
                if read.field in self._fields:
                    column = self._fields.index(read.field)
                    matrices[tuple(along)][slots, column, np.arange(shape[2])] += slope
        has_rate = np.flatnonzero(matrices[TIME,][:-1].any((1, 2)))
        self._matrices = {along: matrix[has_rate] for along, matrix in matrices.items()}
        if not (self.inverse_masses.size and self.has_constant_mass) or len(unknowns):
            self.inverse_masses = _inverses(self._matrices[TIME,])
        self._radius = functools.cache(self._spectral_radius)

    def follow(self, time: float, state: np.ndarray, unknowns: np.ndarray) -> None:
        """Freezes them, and sets the speeds of the upwinding."""
        before = self._matrices
        self.freeze(time, state, unknowns)
        for upwinding in self.upwindings if self._matrices is not before else ():
            upwinding.set_speeds(self._radius(upwinding.name))

    def sharpen(self) -> None:
        """After `freeze`, for an explicit method."""
        for upwinding in self.upwindings:
            is_linear = all(term.is_linear_along(upwinding.name) for term in self._slots)
            if self.has_constant_mass and is_linear:
                matrix = _products(self.inverse_masses, self._matrices[upwinding.name,])[..., 0]
                vectors = np.linalg.eig(matrix)[1]
                is_hyperbolic = np.isrealobj(vectors) and np.linalg.cond(vectors) < 1e12
                upwinding.waves = vectors if is_hyperbolic else None

    def fastest_rates(self) -> tuple[float, float]:
        """One over the step at a Courant number of 1, without and with diffusion and sources."""
        waves = sum(self._radius(name) / width for name, width in self._widths.items())
        diffusion = sum(
            2 * self._radius(name, name) / width**2 for name, width in self._widths.items()
        )
        return float(np.max(waves)), float(np.max(waves + diffusion + self._radius() / 2))

    @functools.cached_property
    def _bare(self) -> list[TermRows]:
        """A nonlinear diffusion would look like a wave, so it is taken without the slopes."""
        mesh = self._mesh
        centres = volumes.centres_of(mesh, self.patch)
        return [
            TermRows.of(term, [sample_of(mesh, term, centres, term.is_bare)], slot, mesh.size)
            for term, slot in self._slots.items()
        ]

    def _spectral_radius(self, *along: str) -> np.ndarray:
        """Of a matrix over `M`, or a little more: the root of the trace of its eighth power."""
        if along not in self._matrices:
            return np.zeros(self.inverse_masses.shape[2])
        matrix = _products(self.inverse_masses, self._matrices[along])
        for _ in range(3):
            matrix = _products(matrix, matrix)
        return np.nan_to_num(abs(np.trace(matrix)) ** (1 / 8), posinf=0)


def _van_leer(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * abs(second) + abs(first) * second) / (abs(first) + abs(second) + 1e-300)


def _superbee(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    sizes = abs(first), abs(second)
    sign = (np.sign(first) + np.sign(second)) / 2
    return sign * np.minimum(2 * np.minimum(*sizes), np.maximum(*sizes))


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ijc,jkc->ikc", first, second)


def _inverses(matrices: np.ndarray) -> np.ndarray:
    """By (row, column, cell). They are NaN where there are none."""
    rows, columns, _ = matrices.shape
    if rows == columns == 1:
        return 1 / matrices
    try:
        return np.ascontiguousarray(np.linalg.inv(matrices.T).T)
    except np.linalg.LinAlgError:
        return np.nan * matrices.swapaxes(0, 1)
