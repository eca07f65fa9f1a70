"""The pointwise form of a term: its residual and slopes, from the numbers that it reads.

Reads are traced as a primitive, so a transform and the user's `jax.grad` enter by the chain rule,
and an integral is a sum of reads. No basis is part of the program, so each term compiles once.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax._jaxprs import bind
from acr_optax.pinn._core import programs
from acr_optax.pinn._loss.conditions import TARGET, Batch
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.derivatives import Fields, Request
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._model.reads import READ, differentiated, interpret, is_copy

# In place of a piece: the two cells at a face.
BELOW = "\nbelow"
ABOVE = "\nabove"
SHIFT = "shift of transforms"  # an extra that takes a transform to its own side of a switch

_ROWS = 1024  # that one call of a compiled form takes
_ROWS_ON_A_LINE = 128  # where a term has few points, most of a larger call would be padding
MOST_READS_AT_ONCE = 2**17  # which bounds the memory of an integral
_MOST_FORWARD = 32  # inputs, beyond which reverse mode is quicker


class Site(NamedTuple):
    """Points at which a term reads the fields that share some coordinates.

    Attributes:
        shape: Of those points for one row, as the nodes of an integral have one.
        is_own: Whether that is the row's own point.
    """

    coordinates: tuple[str, ...]
    piece: str | None
    reads: list[Request]
    shape: tuple[int, ...] = ()
    is_own: bool = True


class Evaluation(NamedTuple):
    """A form on some rows. The lists have an entry for each site.

    Attributes:
        residuals: By (row, component).
        slopes: By (row, component, node, read), and `by_unknowns` by (row, component, unknown).
        places: Where the sites are, by (row, node, coordinate), or `None` at the row's point.
    """

    residuals: Any
    slopes: list[Any]
    by_unknowns: Any
    places: list[Any]


class Form(Protocol):
    sites: list[Site]

    def __call__(self, reads: list[np.ndarray], unknowns: np.ndarray, batch: Batch) -> Evaluation:
        """Each of `reads` has the axes (row, node, read)."""
        ...


class Selection:
    """The `Form` of some reads, less those of the side `BELOW` and less a target."""

    def __init__(self, fields: Fields, reads: Sequence[Request], is_jump: bool = False) -> None:
        self.sites = []
        self._matrices = []
        signs: dict[Any, float] = {ABOVE: 1.0, BELOW: -1.0} if is_jump else {None: 1.0}
        groups = dict.fromkeys(fields[read.field] for read in reads)
        for coordinates, side in itertools.product(groups, signs):
            is_here = [fields[read.field] == coordinates for read in reads]
            self.sites.append(Site(coordinates, side, list(itertools.compress(reads, is_here))))
            self._matrices.append(signs[side] * np.eye(len(reads))[:, is_here])

    def __call__(self, reads: list[np.ndarray], unknowns: np.ndarray, batch: Batch) -> Evaluation:
        pairs = zip(reads, self._matrices, strict=True)
        parts = [values[:, 0] @ matrix.T for values, matrix in pairs]
        residuals = np.sum(parts, axis=0) - batch.extra.get(TARGET, 0)
        slopes = [
            np.broadcast_to(matrix[:, None], (*residuals.shape, 1, matrix.shape[1]))
            for matrix in self._matrices
        ]
        by_unknowns = np.zeros((*residuals.shape, len(unknowns)))
        return Evaluation(residuals, slopes, by_unknowns, [None] * len(reads))


class TracedForm:
    """The `Form` of a function that is written like a residual.

    Args:
        extra: Arrays like those that one row takes beside its point.
    """

    def __init__(
        self, problem: Problem, function: Callable[..., Any], extra: Mapping[str, Any]
    ) -> None:
        point = [np.zeros(()) for _ in problem.domain.coordinates]
        arguments = point, np.zeros(len(problem.unknowns)), dict(extra)
        nested = jax.make_jaxpr(functools.partial(_residual, problem, function))(*arguments)
        self._jaxpr = jax.make_jaxpr(lambda *inputs: interpret(nested, inputs, bind))(
            *jax.tree.leaves(arguments)
        )
        self.sites: list[Site] = []
        self._places: dict[int, tuple[int, list[int]]] = {}
        self._find_sites(problem)
        self._inputs = sum(math.prod(site.shape) * len(site.reads) for site in self.sites)
        self._with_slopes = programs.Compiled(jax.vmap(self._linearised, (0, None, 0, 0)))
        self._without_slopes = programs.Compiled(
            jax.vmap(lambda *row: self.at_point(*row)[0], (0, None, 0, 0))
        )

    def __call__(self, reads: list[np.ndarray], unknowns: np.ndarray, batch: Batch) -> Evaluation:
        return self._in_chunks(self._with_slopes, reads, unknowns, batch)

    def residuals(self, reads: list[np.ndarray], unknowns: np.ndarray, batch: Batch) -> np.ndarray:
        return self._in_chunks(self._without_slopes, reads, unknowns, batch)

    def _in_chunks(
        self, program: Callable[..., Any], reads: Any, unknowns: np.ndarray, batch: Batch
    ) -> Any:
        count, coordinates = batch.points.shape
        size = _ROWS_ON_A_LINE if coordinates == 1 and count < 8 * _ROWS else _ROWS
        size = int(np.clip(MOST_READS_AT_ONCE // max(self._inputs, 1), 1, size))
        chunks = []
        for start in range(0, count, size):
            take = operator.itemgetter(np.minimum(start + np.arange(size), count - 1))
            values, points, extra = jax.tree.map(take, (reads, batch.points, batch.extra))
            chunks.append(program(values, unknowns, points, extra))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *chunks)

    def _find_sites(self, problem: Problem) -> None:
        """A point that moves with the fields or unknowns, as a front does, reads a slope too."""
        jaxpr = self._jaxpr.jaxpr
        names = problem.domain.coordinates
        point = dict(zip(names, map(id, jaxpr.invars), strict=False))
        moving = {id(jaxpr.invars[len(names)])}
        numbers: dict[Any, int] = {}
        copies: dict[int, int] = {}
        for equation in jaxpr.eqns:
            operands = [copies.get(id(atom), id(atom)) for atom in equation.invars]
            if is_copy(equation):
                copies[id(equation.outvars[0])] = operands[0]
            if equation.primitive is READ or moving.intersection(operands):
                moving.update(map(id, equation.outvars))
            if equation.primitive is not READ:
                continue
            request = equation.params["request"]
            coordinates = problem.fields[request.field]
            number = numbers.setdefault((coordinates, request.piece, *operands), len(numbers))
            if number == len(self.sites):
                is_own = operands == [point[name] for name in coordinates]
                shape = np.shape(equation.outvars[0].aval)
                self.sites.append(Site(coordinates, request.piece, [], shape, is_own))
            axes = [axis for axis, operand in enumerate(operands) if operand in moving]
            reads = self.sites[number].reads
            wanted = [request, *(differentiated(request, axis) for axis in axes)]
            reads.extend(read for read in wanted if read not in reads)
            self._places[id(equation)] = number, axes

    def at_point(self, reads: Any, unknowns: Any, point: Any, extra: Any) -> tuple[jax.Array, Any]:
        """Inside a trace: the residuals of one row, and the places of its sites."""
        places: list[Any] = [None] * len(reads)

        def answer(equation: Any, *place: jax.Array) -> list[jax.Array]:
            number, moving = self._places[id(equation)]
            site = self.sites[number]
            request = equation.params["request"]
            known = dict(zip(site.reads, reads[number].T.reshape(-1, *site.shape), strict=True))
            value = known[request]
            for axis in moving:
                move = place[axis] - jax.lax.stop_gradient(place[axis])
                value += known[differentiated(request, axis)] * move
            if not site.is_own:
                places[number] = jnp.stack(list(map(jnp.ravel, place)), axis=1)
            return [value]

        (residuals,) = interpret(self._jaxpr, [*point, unknowns, *jax.tree.leaves(extra)], answer)
        return residuals, places

    def _linearised(self, reads: Any, unknowns: Any, point: Any, extra: Any) -> Evaluation:
        def call(reads: list[jax.Array], unknowns: jax.Array) -> Any:
            residuals, places = self.at_point(reads, unknowns, point, extra)
            return residuals, (residuals, places)

        jacobian = jax.jacfwd if self._inputs <= _MOST_FORWARD else jax.jacrev
        (slopes, by_unknowns), aux = jacobian(call, (0, 1), has_aux=True)(reads, unknowns)
        return Evaluation(aux[0], slopes, by_unknowns, aux[1])


class Forms:
    """Traces each function once, for the checks and for every method."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._traced: dict[Any, TracedForm] = {}

    def of(self, function: Callable[..., Any], batch: Batch, key: Any = None) -> TracedForm:
        """`key` identifies a function that is made anew for each call."""
        extra = jax.tree.map(lambda array: np.zeros(array.shape[1:]), batch.extra)
        key = key or function, *((name, array.shape) for name, array in extra.items())
        if key not in self._traced:
            self._traced[key] = TracedForm(self.problem, function, extra)
        return self._traced[key]


def selection(problem: Problem, reads: Sequence[Request], is_jump: bool) -> Callable[..., Any]:
    """What a `Selection` computes, written like a residual, for fields that have transforms."""

    def on_side(values: Mapping[str, Any], side: str | None) -> jax.Array:
        fields = {name: values[name].within(side) for name in problem.fields}
        return derivatives.read(reads, problem.fields, {**values, **fields})

    def residual(**values: Any) -> jax.Array:
        if is_jump:
            return on_side(values, ABOVE) - on_side(values, BELOW)
        return on_side(values, None) - values.get(TARGET, 0)

    return residual


def _residual(
    problem: Problem, function: Callable[..., Any], point: Any, unknowns: Any, extra: Any
) -> jax.Array:
    coordinates = problem.domain.coordinates
    constants = dict(zip(problem.unknowns, unknowns, strict=True))
    values = dict(zip(coordinates, point, strict=True)) | constants | extra

    def answer(request: Request, at: list[Any] | None) -> jax.Array:
        names = problem.fields[request.field]
        place = [jnp.asarray(x, float).reshape(()) for x in at or map(values.get, names)]
        if not (transform := problem.transforms.get(request.field)):
            return READ.bind(*place, request=request)

        def field(*place: jax.Array) -> jax.Array:
            raw = READ.bind(*place, request=request._replace(axes=()))
            named = dict(zip(names, place, strict=True))
            if SHIFT in extra:
                shift = extra[SHIFT] * (-1 if request.piece == BELOW else 1)
                named = {name: named[name] + shift[coordinates.index(name)] for name in names}
            return jnp.asarray(derivatives.call_by_name(transform, named | constants, raw), float)

        return functools.reduce(_partial_derivative, request.axes, field)(*place)

    result = programs.detached(
        lambda: derivatives.call_with_answers(function, problem.fields, values, answer)
    )
    return derivatives.components(result)


def _partial_derivative(function: Callable[..., Any], axis: int) -> Callable[..., Any]:
    def derivative(*place: jax.Array) -> jax.Array:
        def along(x: jax.Array) -> jax.Array:
            return function(*place[:axis], x, *place[axis + 1 :])

        return jax.jvp(along, (place[axis],), (jnp.ones_like(place[axis]),))[1]

    return derivative
