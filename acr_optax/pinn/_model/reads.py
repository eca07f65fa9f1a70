"""Two JAX primitives, with which a residual is traced before there is any field to read.

`READ` is a derivative of a field at a point, and its own derivative is another read. `PARTIAL` is
the derivative of any expression along a coordinate.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Primitive
from jax.interpreters import ad, batching

from acr_optax._jaxprs import bind
from acr_optax.pinn._model.derivatives import Request


class WhileLoopError(ValueError):
    """A loop that reads a field has no fixed length, so it cannot be unrolled."""


def interpret(program: Any, arguments: Sequence[Any], answer: Callable[..., Any]) -> list[Any]:
    """Runs a jaxpr with `answer` in place of each read. Loops that read fields are unrolled."""
    jaxpr = getattr(program, "jaxpr", program)
    inputs = [*getattr(program, "consts", ()), *arguments]
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def values(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        operands = values(equation.invars)
        if equation.primitive is READ:
            results = answer(equation, *operands)
        elif equation.primitive is not PARTIAL and _has_reads(equation):
            results = _inlined(equation, operands, answer)
        else:
            results = bind(equation, *operands)
        known.update(zip(equation.outvars, results, strict=True))
    return values(jaxpr.outvars)


def _inlined(equation: Any, operands: list[Any], answer: Callable[..., Any]) -> list[Any]:
    name = equation.primitive.name
    params = equation.params
    inner = _inner(equation)
    if name == "while":
        raise WhileLoopError("a field cannot be read in a while_loop; use a loop of a fixed length")
    if name == "cond":
        branches = [interpret(branch, operands[1:], answer) for branch in inner]
        return [jax.lax.select_n(operands[0], *each) for each in zip(*branches, strict=True)]
    if name != "scan":
        return interpret(inner[0], operands, answer)
    fixed = params["num_consts"]
    carried = params["num_carry"]
    carry = operands[fixed : fixed + carried]
    order = slice(None, None, -1 if params["reverse"] else 1)
    outputs = []
    for step in range(params["length"])[order]:
        slices = [stack[step] for stack in operands[fixed + carried :]]
        results = interpret(inner[0], [*operands[:fixed], *carry, *slices], answer)
        carry = results[:carried]
        outputs.append(results[carried:])
    return [*carry, *map(jnp.stack, zip(*outputs[order], strict=True))]


def is_copy(equation: Any) -> bool:
    if equation.primitive.name not in ("reshape", "copy", "convert_element_type"):
        return False
    before = equation.invars[0].aval
    after = equation.outvars[0].aval
    return (before.shape, before.dtype) == (after.shape, after.dtype)


def _inner(equation: Any) -> list[Any]:
    return [part for part in jax.tree.leaves(equation.params) if hasattr(part, "eqns")]


def _has_reads(equation: Any) -> bool:
    return any(each.primitive in (READ, PARTIAL) for each in _nested([equation]))


def _nested(equations: Sequence[Any]) -> Iterator[Any]:
    for equation in equations:
        yield equation
        for program in _inner(equation):
            yield from _nested(program.eqns)


def requests_in(jaxpr: Any) -> frozenset[Request]:
    reads = (equation for equation in _nested(jaxpr.eqns) if equation.primitive is READ)
    return frozenset(equation.params["request"] for equation in reads)


def read_at(request: Request, place: Iterable[Any]) -> jax.Array:
    return READ.bind(*(jnp.asarray(x, float).reshape(()) for x in place), request=request)


def differentiated(request: Request, axis: int) -> Request:
    return request._replace(axes=tuple(sorted((*request.axes, axis))))


def _read_jvp(place: Sequence[Any], moves: Sequence[Any], request: Request) -> tuple[Any, Any]:
    changes = [
        READ.bind(*place, request=differentiated(request, axis)) * move
        for axis, move in enumerate(moves)
        if not isinstance(move, ad.Zero)
    ]
    value = READ.bind(*place, request=request)
    return value, sum(changes[1:], changes[0]) if changes else jnp.zeros_like(value)


def _read_batched(place: Sequence[Any], axes: Sequence[Any], request: Request) -> tuple[Any, int]:
    pairs = zip(place, axes, strict=True)
    leading = [jnp.expand_dims(x, 0) if a is None else jnp.moveaxis(x, a, 0) for x, a in pairs]
    return READ.bind(*jnp.broadcast_arrays(*leading), request=request), 0


READ = Primitive("read")
READ.def_abstract_eval(lambda x, *_, request: x.update(weak_type=False))
ad.primitive_jvps[READ] = _read_jvp
batching.primitive_batchers[READ] = _read_batched

PARTIAL = Primitive("partial")
PARTIAL.def_abstract_eval(lambda x, axis: x)
batching.defvectorized(PARTIAL)


_ELEMENTWISE = {"add", "add_any", "sub", "mul", "div", "neg", "integer_pow", "convert_element_type"}
_LAYOUTS: dict[str, Callable[..., Any]] = {
    "slice": lambda x, start_indices, limit_indices, strides: x[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))
    ],
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "broadcast_in_dim": lambda x, shape, broadcast_dimensions, **_: np.expand_dims(
        x, [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    ),
}


def idle_reads(jaxpr: Any) -> set[int]:
    """The ids of the `READ`s that reach no result, as a mixed derivative does not in a divergence.

    Each entry of each array is followed as a set of reads, in the bits of an integer.
    """
    reads = [equation for equation in jaxpr.eqns if equation.primitive is READ]
    bits = {id(equation): 1 << number for number, equation in enumerate(reads)}
    known: dict[int, np.ndarray] = {}

    def of(atom: Any) -> np.ndarray:
        return np.broadcast_to(known.get(id(atom), np.array(0, object)), atom.aval.shape)

    def union(atoms: Any) -> int:
        return functools.reduce(operator.or_, (mask for atom in atoms for mask in of(atom).flat), 0)

    for equation in jaxpr.eqns:
        name = equation.primitive.name
        operands = map(of, equation.invars)
        if name in _LAYOUTS:
            found = _LAYOUTS[name](*operands, **equation.params)
        elif name in _ELEMENTWISE:
            found = functools.reduce(operator.or_, operands)
        else:
            found = union(equation.invars) | bits.get(id(equation), 0)
        known |= dict.fromkeys(map(id, equation.outvars), np.asarray(found, object))
    used = union(jaxpr.outvars)
    return {read for read, bit in bits.items() if not used & bit}
