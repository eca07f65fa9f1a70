"""A term as time stepping needs it: a function of its reads, at many points and for many members.

The first member is the solution. For a fit, each other one is its derivative along some direction
of the unknowns, which the linearised terms carry along.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import programs
from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._loss.forms import MOST_READS_AT_ONCE
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._model.derivatives import TIME, Request
from acr_optax.pinn._model.integrals import Summed

IS_FLUX = "is a flux"

_CHUNKS = (8, 512, 4096)  # points; each size is compiled once, whatever the grid
_SAMPLES = 128  # points at which a term's structure is probed


class UnsuitedError(Exception):
    """Time stepping cannot take the problem, or not on this grid."""


class PointwiseTerm:
    """Its inputs are the reads of all sites, in the order (site, read, node).

    Attributes:
        reads: One for each input.
        along: For each input, the coordinates along which it is differentiated.
    """

    def __init__(self, statement: Statement, name: str) -> None:
        self.is_integral = is_integral = isinstance(statement.problem.terms[name], Summed)
        batch = statement.collocation.of_term(
            name, 4 if is_integral else _SAMPLES, None, crowded=False
        )
        assert batch
        self.name = name
        self.batch = batch
        self.components = statement.objective.conditions[name].usage.components
        self.form = statement.form(name, batch)
        self._layout = layout = statement.layout
        self.is_time = np.equal(layout.coordinates, TIME)
        self._shapes = [(math.prod(site.shape), len(site.reads)) for site in self.form.sites]
        self.reads = [
            read for site in self.form.sites for read in site.reads for _ in np.ndindex(site.shape)
        ]
        self.along = [[layout.fields[r.field][axis] for axis in r.axes] for r in self.reads]
        self.guesses = np.array([guess or 1.0 for guess in layout.guesses.values()])
        self._programs: dict[Any, Any] = {}
        self._probes: dict[Any, Any] = {}

    def __call__(self, inputs: np.ndarray, unknowns: np.ndarray, batch: Batch) -> np.ndarray:
        """From inputs by (member, input, point), the residuals by (member, component, point)."""
        return self._in_chunks(self._residuals, inputs, unknowns, batch)

    def slopes(self, inputs: np.ndarray, unknowns: np.ndarray, batch: Batch) -> np.ndarray:
        """For one member, by (component, input, point)."""
        return self._in_chunks(self._slopes, inputs[None], unknowns[None], batch)[0]

    def places(self, batch: Batch) -> list[tuple[Request, np.ndarray]]:
        """Each site's reads, with its points in the order (node, point).

        They must be fixed in space, and at the term's own time.
        """
        sites = self.form.sites
        if all(site.is_own for site in sites):
            return [(read, batch.points) for read in self.reads]
        later = batch._replace(points=batch.points + self.is_time)
        first = self._places(batch, 1)
        second = self._places(later, 2)
        found = []
        for site, (nodes, _), ours, theirs in zip(sites, self._shapes, first, second, strict=True):
            points = np.repeat(batch.points[None], nodes, axis=0)
            if ours is not None:
                is_time = np.equal(site.coordinates, TIME)
                if not np.allclose(ours + is_time, theirs, 1e-14, 0):
                    raise UnsuitedError
                axes = list(map(self._layout.coordinates.index, site.coordinates))
                points[..., axes] = ours.swapaxes(0, 1)
            if not np.array_equal(points[0][:, self.is_time], batch.points[:, self.is_time]):
                raise UnsuitedError
            found += [(read, np.vstack(list(points))) for read in site.reads]
        return found

    def is_linear_along(self, name: str) -> bool:
        """Whether its derivatives along a coordinate have constant factors."""
        return _is_level(self._generic(True)[1][:, [set(along) == {name} for along in self.along]])

    def advects_along(self, name: str) -> bool:
        return bool(
            self._generic(self.is_bare)[1][:, [along == [name] for along in self.along]].any()
        )

    @property
    def is_constant(self) -> bool:
        """Whether it is linear, with constant coefficients."""
        return _is_level(self._generic(True)[1])

    @property
    def has_source(self) -> bool:
        """Whether anything is left of it without the derivatives."""
        return bool(self._generic(self.is_value)[0].any())

    @property
    def dependence(self) -> np.ndarray:
        """By (component, input): whether the one depends on the other."""
        return np.asarray(self._generic(True)[1].any(2))

    @property
    def is_value(self) -> np.ndarray:
        return np.array([not along for along in self.along], bool)

    @property
    def is_bare(self) -> np.ndarray:
        """The inputs that the speeds of its waves depend on. With diffusion, no slopes."""
        return self.is_value | all(len(along) < 2 for along in self.along)

    @functools.cached_property
    def diffusions(self) -> list["Diffusion"]:
        """For each coordinate along which the diffusivity depends on the fields."""
        ours, theirs = (self._generic(self.is_value, seed)[1] for seed in (0, 1))
        is_nonlinear = ~np.asarray(np.isclose(ours, theirs, 1e-12, 0).all((0, 2)))
        seconds = {tuple(along) for along in itertools.compress(self.along, is_nonlinear)}
        names = [name for name in self._layout.coordinates if (name, name) in seconds]
        is_local = all(site.is_own for site in self.form.sites)
        return [Diffusion(self, name) for name in names if name != TIME and is_local]

    def _generic(self, is_kept: Any, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The residuals and slopes for some inputs of every size and sign, and others of zero."""
        key = np.asarray(is_kept).tobytes(), seed
        if key not in self._probes:
            random = np.random.default_rng(seed)
            shape = len(self.reads), len(self.batch.points)
            inputs = 10 ** random.uniform(-3, 6, shape) * random.choice([-1, 1, 1], shape)
            inputs *= np.reshape(is_kept, (-1, 1))
            residuals = self(inputs[None], self.guesses[None], self.batch)
            slopes = self.slopes(inputs, self.guesses, self.batch)
            self._probes[key] = np.nan_to_num(residuals), np.nan_to_num(slopes)
        return self._probes[key]

    def _places(self, batch: Batch, size: float) -> list[Any]:
        reads = [np.full((len(batch.points), *shape), float(size)) for shape in self._shapes]
        return self.form(reads, size * self.guesses, batch).places

    def _residuals(self, inputs: jax.Array, unknowns: Any, point: Any, extra: Any) -> jax.Array:
        parts = jnp.split(inputs, np.cumsum([math.prod(shape) for shape in self._shapes]))
        reads = [
            part.reshape(shape[::-1]).T for part, shape in zip(parts, self._shapes, strict=False)
        ]
        return self.form.at_point(reads, unknowns, point, extra)[0]

    def _slopes(self, *arguments: Any) -> jax.Array:
        jacobian = jax.jacfwd if len(self.reads) < 8 * self.components + 24 else jax.jacrev
        return jacobian(self._residuals)(*arguments)

    def _in_chunks(
        self, function: Callable[..., Any], inputs: np.ndarray, unknowns: np.ndarray, batch: Batch
    ) -> np.ndarray:
        count = len(batch.points)
        size = next((size for size in _CHUNKS if 5 * size >= count), _CHUNKS[-1])
        size = min(size, max(MOST_READS_AT_ONCE // (len(self.reads) + 1), _CHUNKS[0]))
        key = function.__name__, size, len(unknowns)
        chunks = []
        for start in range(0, count, size):
            rows = _rows(start, size, count)
            extra = {name: array[rows] for name, array in batch.extra.items()}
            arguments = inputs[..., rows], unknowns, batch.points[rows], extra
            if key not in self._programs:
                over_points = jax.vmap(function, (1, None, 0, 0), -1)
                program = programs.Compiled(functools.partial(_with_tangents, over_points))
                self._programs[key] = program.executable(*arguments)
            chunks.append(self._programs[key](*arguments))
        return np.concatenate(chunks, axis=-1)[..., :count]


class Diffusion(PointwiseTerm):
    """The flux `D(u) u_x` that goes with a term's `D(u) u_xx` or, unless `IS_FLUX`, its divergence.

    Its inputs are the term's, and then the slope along the coordinate of each of those.
    """

    def __init__(self, term: PointwiseTerm, coordinate: str) -> None:
        vars(self).update(vars(term), _programs={})
        self.coordinate = coordinate
        self._term = term
        fields = self._layout.fields
        has_slope = np.array([coordinate in fields[read.field] for read in term.reads])
        is_second = np.array([along == [coordinate] * 2 for along in term.along])
        self.reads = term.reads + [
            read._replace(axes=(fields[read.field].index(coordinate),) if has else ())
            for read, has in zip(term.reads, has_slope, strict=True)
        ]
        self.along = term.along + [[coordinate]] * len(term.reads)
        self.is_second = np.r_[is_second, False & is_second]
        self.is_needed = np.r_[term.is_value | is_second, (term.is_value | is_second) & has_slope]

    def places(self, batch: Batch) -> list[tuple[Request, np.ndarray]]:
        return [(read, batch.points) for read in self.reads]

    def _residuals(self, inputs: jax.Array, unknowns: Any, point: Any, extra: Any) -> jax.Array:
        is_value = self._term.is_value
        is_second = self.is_second[: len(is_value)]
        inputs, slopes = jnp.split(inputs, 2)

        def flux(values: jax.Array, slopes: jax.Array, point: jax.Array) -> jax.Array:
            def residuals(inputs: jax.Array) -> jax.Array:
                return self._term._residuals(inputs, unknowns, point, {})

            return jax.jvp(residuals, (values * is_value,), (slopes * is_second,))[1]

        step = 1.0 * np.equal(self._layout.coordinates, self.coordinate)
        both = jax.jvp(flux, (inputs, slopes, point), (slopes, inputs, step))
        return jnp.where(extra[IS_FLUX], *both)


def _with_tangents(function: Callable[..., Any], inputs: Any, unknowns: Any, *others: Any) -> Any:
    if len(inputs) == 1:
        return function(inputs[0], unknowns[0], *others)[None]
    value, along = jax.linearize(
        lambda *primals: function(*primals, *others), inputs[0], unknowns[0]
    )
    tangents = jax.vmap(along)(inputs[1:], unknowns[1:])
    return jnp.concatenate([value[None], jnp.where(jnp.isfinite(tangents), tangents, 0)])


def _is_level(slopes: np.ndarray) -> bool:
    return bool(np.allclose(slopes, slopes[..., :1], 1e-12, 0))


@functools.lru_cache(256)
def _rows(start: int, size: int, count: int) -> slice | np.ndarray:
    """A last chunk repeats its last row."""
    if start + size <= count:
        return slice(start, start + size)
    return np.minimum(start + np.arange(size), count - 1)
