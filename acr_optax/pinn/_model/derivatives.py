"""What a residual sees: fields that can be called and differentiated, as in `u.d("x")(t, x)`."""

import collections
import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acr_optax import _taylor as taylor
from acr_optax.pinn._core import checks, programs

TIME = "t"

Fields = Mapping[str, tuple[str, ...]]
"""The coordinates that each field depends on."""

Series = Callable[[tuple[str, ...], str | None, list[Any] | None, list[taylor.Index]], Any]
"""The wanted derivatives, by index, of all the fields that have just some coordinates.

It takes those coordinates, a piece, the point or `None` for the residual's own, and the indices.
"""


class ComparisonError(TypeError):
    """A residual states an equation as Python would test it."""


class Request(NamedTuple):
    """One derivative of one field, and the piece whose side of an interface is meant."""

    field: str
    axes: taylor.Index
    piece: str | None = None


@dataclasses.dataclass(frozen=True)
class Field:
    """A plain real field, or a derivative of one. Call it with its coordinates."""

    _request: Request
    coordinates: tuple[str, ...]
    _point: Mapping[str, Any]
    _answer: Callable[[Request, list[Any] | None], jax.Array]

    def d(self, *coordinates: str) -> "Field":
        name, index, _ = self._request
        for coordinate in coordinates:
            if not isinstance(coordinate, str):
                raise TypeError(f'{name}.d takes names, as in {name}.d("{self.coordinates[0]}")')
            checks.one_of(f"coordinate of {name}:", coordinate, self.coordinates)
        index = tuple(sorted((*index, *map(self.coordinates.index, coordinates))))
        return dataclasses.replace(self, _request=self._request._replace(axes=index))

    def within(self, piece: str) -> "Field":
        return dataclasses.replace(self, _request=self._request._replace(piece=piece))

    def of(self, request: Request) -> "Field":
        return dataclasses.replace(self, _request=request)

    def answered_by(self, point: Mapping[str, Any], answer: Callable[..., jax.Array]) -> "Field":
        return dataclasses.replace(self, _point=point, _answer=answer)

    def __call__(self, *positional: Any, **named: Any) -> jax.Array:
        names = self.coordinates
        given = dict(zip(names, positional, strict=False)) | named
        time_misplaced = TIME in names and any(
            value is self._point[TIME] and name != TIME
            for name, value in zip(names, positional, strict=False)
        )
        if len(positional) + len(named) != len(names) or set(given) != set(names) or time_misplaced:
            field = self._request.field
            raise TypeError(
                f"call {field} as {field}({', '.join(names)}), in that order, or as {field}()"
            )
        if all(given[name] is self._point[name] for name in names):
            return self._answer(self._request, None)
        return self._answer(self._request, [given[name] for name in names])


def fields_among(values: Mapping[str, Any]) -> dict[str, Field]:
    return {name: value for name, value in values.items() if isinstance(value, Field)}


def seen_from(field: Field, point: Mapping[str, Any], factors: Mapping[Any, Any]) -> Field:
    """The field for a residual that is called with another `point`, times its piece's factor."""

    def answer(request: Request, at: list[Any] | None) -> jax.Array:
        return factors.get(request.piece, 1) * field._answer(request, at)

    return field.answered_by(point, answer)


def evaluate(
    function: Callable[..., Any], fields: Fields, series: Series, values: Mapping[str, Any]
) -> Any:
    """Calls a residual at one point, with one Taylor pass for all that it asks for there.

    `values` has the coordinates, and whatever else the residual may name.
    """

    def expand(wanted: Sequence[Request], at: list[Any] | None) -> dict[Request, jax.Array]:
        coordinates = fields[wanted[0].field]
        siblings = [name for name in fields if fields[name] == coordinates]
        found = series(coordinates, wanted[0].piece, at, [request.axes for request in wanted])
        return {request: found[request.axes][siblings.index(request.field)] for request in wanted}

    passes = collections.defaultdict(list)
    for request in _requests_here(function, fields, values):
        passes[fields[request.field], request.piece].append(request)
    known = {r: value for wanted in passes.values() for r, value in expand(wanted, None).items()}

    def answer(request: Request, elsewhere: list[Any] | None) -> jax.Array:
        return (known if elsewhere is None else expand([request], elsewhere))[request]

    return programs.detached(lambda: call_with_answers(function, fields, values, answer))


def point_of(
    coordinates: tuple[str, ...], values: Mapping[str, Any], at: list[Any] | None
) -> jax.Array:
    """Where a field with these coordinates is read."""
    return jnp.stack([_scalar(value) for value in at or [values[name] for name in coordinates]])


def other_time(
    coordinates: tuple[str, ...], values: Mapping[str, Any], at: list[Any] | None
) -> Any:
    """The time at which a field is read, or `None` if that is the residual's own."""
    if at is None or TIME not in coordinates or at[coordinates.index(TIME)] is values[TIME]:
        return None
    return _scalar(at[coordinates.index(TIME)])


def components(result: Any) -> jax.Array:
    """What a residual returned, as one vector. A complex part gives its real and imaginary ones."""
    if not (parts := [jnp.ravel(part) for part in jax.tree.leaves(result)]):
        raise ValueError(f"a residual must return a number or a tuple, got {result!r}")
    if any(part.dtype == bool for part in parts):
        raise ComparisonError("a residual must not be a comparison; for a == b return a - b")
    pairs = [(part.real, part.imag) if jnp.iscomplexobj(part) else (part,) for part in parts]
    return jnp.concatenate([part.astype(float) for pair in pairs for part in pair])


def _scalar(value: Any) -> jax.Array:
    return jnp.asarray(value, float).reshape(())


def _requests_here(
    function: Callable[..., Any], fields: Fields, values: Mapping[str, Any]
) -> list[Request]:
    found: dict[Request, None] = {}

    def record(request: Request, elsewhere: list[Any] | None) -> jax.Array:
        if elsewhere is None:
            found[request] = None
        return jnp.zeros(())

    jax.eval_shape(lambda values: call_with_answers(function, fields, values, record), dict(values))
    return list(found)


def call_with_answers(
    function: Callable[..., Any],
    fields: Fields,
    values: Mapping[str, Any],
    answer: Callable[[Request, list[Any] | None], jax.Array],
) -> Any:
    """Calls a residual with fields whose values come from `answer`."""
    proxies = {name: Field(Request(name, ()), fields[name], values, answer) for name in fields}
    return call_by_name(function, {**values, **proxies})


def call_by_name(function: Callable[..., Any], values: Mapping[str, Any], *leading: Any) -> Any:
    """Calls `function` with those of `values` that it names, after the `leading` arguments."""
    arguments = {}
    for parameter in list(inspect.signature(function).parameters.values())[len(leading) :]:
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments |= values
        elif parameter.name in values or parameter.default is parameter.empty:
            checks.one_of("argument", parameter.name, values)
            arguments[parameter.name] = values[parameter.name]
    return function(*leading, **arguments)


def read(wanted: Iterable[Request], fields: Fields, values: Mapping[str, Any]) -> jax.Array:
    """Inside a residual that takes `**values`: the wanted derivatives at its own point."""
    return jnp.stack([
        values[field].d(*(fields[field][axis] for axis in index))(*map(values.get, fields[field]))
        for field, index, _ in wanted
    ])  # fmt: skip
