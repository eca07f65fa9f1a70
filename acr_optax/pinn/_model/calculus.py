"""The gradient, divergence and Laplacian of a field, or of any expression in a residual.

Those of a field are its own derivatives. For an expression the residual is traced, and all that
leads to the expression is differentiated along the coordinates.
"""

import contextvars
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax.extend.core import Literal

from acr_optax._jaxprs import bind
from acr_optax.pinn._core import programs
from acr_optax.pinn._model.derivatives import TIME, Field, Request, fields_among
from acr_optax.pinn._model.reads import PARTIAL, READ, idle_reads, interpret, is_copy, read_at

Function = Callable[[Mapping[str, Any]], Any]


class Scope(NamedTuple):
    """Of the residual that is being called.

    Attributes:
        constant: The coordinates along which there is no derivative in space.
        is_traced: Whether an expression can be differentiated.
    """

    coordinates: tuple[str, ...]
    constant: tuple[str, ...]
    is_traced: bool = False


class _NeedsTraceError(Exception):
    pass


_scope = contextvars.ContextVar[Scope]("scope")


@dataclasses.dataclass(frozen=True)
class FieldView:
    """A field as a residual sees it. Call it with coordinates, or without for the term's point.

    It is made of plain real fields: one for each component, and two for a complex one.
    """

    _parts: Sequence[Field]
    _point: Mapping[str, Any]
    _is_vector: bool = False
    _is_complex: bool = False

    def d(self, *coordinates: str) -> "FieldView":
        """The partial derivative along the named coordinates: `u.d("x", "x", "t")`."""
        return dataclasses.replace(self, _parts=[part.d(*coordinates) for part in self._parts])

    def within(self, piece: str) -> "FieldView":
        """The field on one side of an interface: `T.within("steel").d("x")()`."""
        return dataclasses.replace(self, _parts=[part.within(piece) for part in self._parts])

    def __call__(self, *positional: Any, **named: Any) -> jax.Array:
        named = named if positional or named else dict(self._point)
        values = [part(*positional, **named) for part in self._parts]
        if self._is_complex:
            values = list(map(jax.lax.complex, values[::2], values[1::2]))
        return jnp.stack(values) if self._is_vector else values[0]


def grad(quantity: Any) -> jax.Array:
    """The gradient in space of a field or an expression, inside a residual.

    Its last axis has the components of `normal`: one for each coordinate other than `t`, and 0 for
    a parameter. For a vector, `grad(u)[i, j]` is the derivative of component `i` along axis `j`.
    """
    return jnp.stack([_partial(quantity, name) for name in _axes("grad")], axis=-1)


def div(flux: Any) -> jax.Array:
    """The divergence of a vector field or of any expression: `div(k(T()) * grad(T))`.

    It sums over the last axis, so that of a stress is a vector.
    """
    axes = _axes("div")
    if isinstance(flux, FieldView):
        shape = (len(axes),) * flux._is_vector
    else:
        flux = _value(flux)
        flux = flux[None] if not flux.ndim and len(axes) == 1 else flux
        shape = flux.shape
    if shape[-1:] != (len(axes),):
        raise ValueError(
            f"div needs a last axis with a component for each of {', '.join(axes)}, and got the "
            f"shape {shape}; a field is a vector only if it is named in vector_fields="
        )
    if isinstance(flux, FieldView):
        parts = (_partial(flux, name)[number] for number, name in enumerate(axes))
    else:
        parts = (_partial(flux[..., number], name) for number, name in enumerate(axes))
    return cast(jax.Array, sum(parts))


def laplacian(quantity: Any) -> jax.Array:
    """The sum of the second derivatives in space, of a field or an expression."""
    return cast(jax.Array, sum(_partial(quantity, name, 2) for name in _axes("laplacian")))


def call_in(scope: Scope, function: Function, values: Mapping[str, Any]) -> Any:
    """Calls a function of plain fields, coordinates and other `values`, which may use calculus."""
    token = _scope.set(scope)
    try:
        if scope.is_traced:
            return _differentiated(scope.coordinates, function, values)
        return function(values)
    finally:
        _scope.reset(token)


def needs_tracing(scope: Scope, function: Function, values: Mapping[str, Any]) -> bool:
    """Whether the function differentiates an expression. No field is read to find that out."""
    fields = fields_among(values)
    idle = {name: f.answered_by(values, lambda *_: jnp.zeros(())) for name, f in fields.items()}
    try:
        jax.eval_shape(
            lambda: jax.tree.structure(call_in(scope, function, {**values, **idle})).num_leaves
        )
    except _NeedsTraceError:
        return True
    return False


def _axes(caller: str) -> list[str]:
    if not (scope := _scope.get(None)):
        raise ValueError(f"pinn.{caller} works only inside a residual, or a function like one")
    if not (axes := [name for name in scope.coordinates if name != TIME]):
        raise ValueError(f'pinn.{caller} needs a coordinate in space; for time, write u.d("t")()')
    return axes


def _partial(quantity: Any, name: str, order: int = 1) -> jax.Array:
    scope = _scope.get()
    is_constant = name in scope.constant
    if isinstance(quantity, FieldView):
        is_constant |= name not in quantity._point
        return jnp.zeros_like(quantity()) if is_constant else quantity.d(*[name] * order)()
    value = _value(quantity)
    if not scope.is_traced:
        raise _NeedsTraceError
    for _ in range(order):
        axis = scope.coordinates.index(name)
        value = jnp.zeros_like(value) if is_constant else PARTIAL.bind(value, axis=axis)
    return value


def _value(expression: Any) -> jax.Array:
    if callable(expression):
        raise TypeError(
            "grad, div and laplacian take a field or a value, not a function: "
            "pinn.div(k * pinn.grad(T))"
        )
    return 1.0 * jnp.asarray(expression)


def _differentiated(
    coordinates: Sequence[str], function: Callable[..., Any], values: Mapping[str, Any]
) -> Any:
    """By the chain rule, every read stays at the term's own point, as if it were spelt out."""
    fields = fields_among(values)

    def traced(*point: jax.Array) -> Any:
        place = dict(zip(coordinates, point, strict=True))

        def answer(request: Request, at: list[Any] | None) -> jax.Array:
            at = at or [place[name] for name in fields[request.field].coordinates]
            return read_at(request, at)

        symbols = {name: field.answered_by(place, answer) for name, field in fields.items()}
        return function({**values, **place, **symbols})

    def read(equation: Any, *place: jax.Array) -> list[jax.Array]:
        if id(equation) in idle:
            return [jnp.zeros_like(place[0], float)]
        request = equation.params["request"]
        field = fields[request.field].of(request)
        return [jnp.vectorize(field)(*place) if jnp.ndim(place[0]) else field(*place)]

    point = [values[name] for name in coordinates]
    examples = [jnp.zeros(())] * len(point)
    nested, shapes = jax.make_jaxpr(traced, return_shape=True)(*examples)
    program = jax.make_jaxpr(lambda *inputs: interpret(nested, inputs, bind))(*examples)
    # The check for a flux that jumps must see the derivative as it was written.
    idle = set()
    if not programs.can_jump(program):
        program = jax.make_jaxpr(functools.partial(_run, program, bind, None))(*examples)
        idle = idle_reads(program.jaxpr)
    return jax.tree.structure(shapes).unflatten(_run(program, read, None, *point))


def _run(program: Any, read: Callable[..., Any], wanted: Any, *point: Any) -> list[Any]:
    """Evaluates the equations that lead to the `wanted` variables, or else to the results."""
    jaxpr = program.jaxpr
    wanted = jaxpr.outvars if wanted is None else wanted
    needed = set(map(id, wanted))
    for equation in reversed(jaxpr.eqns):
        if equation.primitive is not PARTIAL and needed.intersection(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *point], strict=True))

    def values(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

    def along(axis: int, atoms: Any, x: jax.Array) -> list[Any]:
        return _run(program, read, atoms, *point[:axis], x, *point[axis + 1 :])

    for equation in jaxpr.eqns:
        if not needed.intersection(map(id, equation.outvars)):
            continue
        if is_copy(equation):  # a coordinate must stay the very object, to count as the term's own
            results = values(equation.invars)
        elif equation.primitive is PARTIAL:
            x = point[axis := equation.params["axis"]]
            moved = functools.partial(along, axis, equation.invars)
            results = jax.jvp(moved, (x,), (jnp.ones_like(x),))[1]
        else:
            evaluate = read if equation.primitive is READ else bind
            results = evaluate(equation, *values(equation.invars))
        known.update(zip(equation.outvars, results, strict=True))
    return values(wanted)
