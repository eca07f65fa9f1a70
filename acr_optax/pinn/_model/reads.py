"""Two JAX primitives, with which a residual is traced before there is any field to read.

`READ` is a derivative of a field at a point, and its own derivative is another read. `PARTIAL` is
the derivative of any expression along a coordinate.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Literal, Primitive
from jax.interpreters import ad, batching

from acr_optax._jaxprs import bind
from acr_optax.pinn._model.derivatives import Request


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
    name, params, inner = equation.primitive.name, equation.params, _inner(equation)
    if name == "while":
        raise ValueError("a field cannot be read in a while_loop; use a loop of a fixed length")
    if name == "cond":
        branches = [interpret(branch, operands[1:], answer) for branch in inner]
        return [jax.lax.select_n(operands[0], *each) for each in zip(*branches, strict=True)]
    if name != "scan":
        return interpret(inner[0], operands, answer)
    fixed, carried = params["num_consts"], params["num_carry"]
    carry = operands[fixed : fixed + carried]
    order = slice(None, None, -1 if params["reverse"] else 1)
    outputs = []
    for step in range(params["length"])[order]:
        slices = [stack[step] for stack in operands[fixed + carried :]]
        results = interpret(inner[0], [*operands[:fixed], *carry, *slices], answer)
        carry = results[:carried]
        outputs.append(results[carried:])
    return [*carry, *map(jnp.stack, zip(*outputs[order], strict=True))]


def _inner(equation: Any) -> list[Any]:
    return [part for part in jax.tree.leaves(equation.params) if hasattr(part, "eqns")]


def _has_reads(equation: Any) -> bool:
    inner = (own for program in _inner(equation) for own in program.eqns)
    return equation.primitive in (READ, PARTIAL) or any(map(_has_reads, inner))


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
