"""What a user's function asks for and gives, found by tracing it without a network."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from acr_optax.pinn._core import checks, precision, programs, rounding
from acr_optax.pinn._geometry.columns import without_time
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.derivatives import Request
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._model.reads import read_at, requests_in
from acr_optax.pinn._model.terms import NORMAL, Term

_NOT_JAX = (
    "it must be written in JAX, and gives a traced value to NumPy, SciPy, math or an `if`; use "
    "jnp.interp(x, xs, values) for a table, jnp.where(condition, a, b) for a branch, and "
    "jax.numpy or jax.scipy for functions"
)
_NO_NORMAL = ". Only a boundary has a normal; that of an interface is on a.boundary & b.boundary"


class Usage(NamedTuple):
    """What a residual or a transform reads and returns.

    Attributes:
        here: The derivatives that it asks for at its own point.
        elsewhere: Those that it asks for at other points, or under `jax.grad`.
        reads: All of them, with those that `jax.grad` adds.
        reads_other_times: Whether any of those points is at another time.
        unknowns: Those that its result depends on.
        branches: Whether it has an operation that can jump, such as `where` or `sign`.
    """

    here: frozenset[Request]
    elsewhere: frozenset[Request]
    reads: frozenset[Request]
    reads_other_times: bool
    unknowns: frozenset[str]
    components: int
    branches: bool


def usage_of_term(name: str, term: Term, layout: Layout, **extra: tuple[int, ...]) -> Usage:
    if term.where.has_normals:
        extra[NORMAL] = (len(without_time(layout.coordinates)),)
    return usage_of(f"term {name!r}", term.residual, layout, extra)


def usage_of(
    what: str, function: Callable[..., Any], layout: Layout, extra: Mapping[str, tuple[int, ...]]
) -> Usage:
    """Traces a function, or raises. `extra` has the shapes of its further arguments."""
    here: set[Request] = set()
    elsewhere: set[Request] = set()
    other_times: list[bool] = []

    def call(unknowns: Mapping[str, Any], others: Mapping[str, Any]) -> jax.Array:
        values = {**others, **unknowns}

        def answer(request: Request, at: list[Any] | None) -> jax.Array:
            if request.piece is not None and not layout.materials:
                raise ValueError("within() names a piece, and the problem has no pieces=")
            if request.piece is not None:
                checks.one_of("piece", request.piece, layout.materials)
            (here if at is None else elsewhere).add(request)
            coordinates = layout.fields[request.field]
            other_times.append(derivatives.other_time(coordinates, values, at) is not None)
            return read_at(request, at or map(values.get, coordinates))

        result = derivatives.call_with_answers(function, layout.fields, values, answer)
        return derivatives.components(result)

    unknowns = {name: np.zeros(()) for name in sorted(layout.guesses)}
    others = {n: np.zeros(s) for n, s in {**dict.fromkeys(layout.bounds, ()), **extra}.items()}
    with _named(what):
        program = jax.make_jaxpr(call)(unknowns, others)
        if precision.ambient() == np.float64:  # in float32, the coordinates round just as much
            for table in filter(programs.is_array, programs.parts(program)):
                rounding.check_constant(table, layout.bounds)
    jaxpr = program.jaxpr
    if NORMAL in extra:
        _check_normal(what, lambda u, o: call(u, o | {NORMAL: others[NORMAL]}), unknowns, others)
    _, is_used = dce_jaxpr(jaxpr, [True])
    return Usage(
        here=frozenset(here),
        elsewhere=frozenset(elsewhere),
        reads=requests_in(jaxpr),
        reads_other_times=any(other_times),
        unknowns=frozenset(itertools.compress(unknowns, is_used)),
        components=program.out_avals[0].size,
        branches=programs.can_jump(jaxpr),
    )


@contextlib.contextmanager
def _named(what: str) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(f"{what}: {_NOT_JAX}") from error
    except derivatives.ComparisonError as error:
        raise TypeError(f"{what}: {error}") from error
    except (ValueError, TypeError) as error:
        hint = _NO_NORMAL if f"argument {NORMAL!r}" in str(error) else ""
        raise ValueError(f"{what}: {error}{hint}") from error


def _check_normal(what: str, call: Callable[..., Any], *arguments: Any) -> None:
    """JAX clamps an index that is out of range, so this traces again with a NumPy normal."""
    try:
        with contextlib.suppress(TypeError, AttributeError):  # NumPy's array cannot stand in
            jax.eval_shape(call, *arguments)
    except IndexError:
        checks.warn(
            f"{what} reads past the end of {NORMAL}, which has {len(arguments[1][NORMAL])} "
            "component(s) here: one for each coordinate other than t, counted from 0"
        )
