"""Work that differs only in its numbers is done under one `vmap`, and so compiled once."""

import collections
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import programs

LEAST = 4  # fewer run faster apart, and compile quickly enough


def each(function: Callable[[str], Any], names: Collection[str]) -> dict[str, Any]:
    """`{name: function(name) for name in names}`, inside a trace, less custom derivatives."""
    if len(names) < LEAST:
        return {name: function(name) for name in names}
    kinds, results = collections.defaultdict(dict), {}
    for name in names:
        program, shapes = jax.make_jaxpr(lambda name=name: function(name), return_shape=True)()
        kinds[jax.tree.structure(shapes), programs.outline(program)][name] = program
    for (structure, _), kind in kinds.items():
        traced = list(kind.values())
        if len(kind) < LEAST:
            rows = [jax.core.eval_jaxpr(program.jaxpr, program.consts) for program in traced]
        else:
            rows = zip(*_together(traced), strict=True)
        arrays = (map(jnp.asarray, row) for row in rows)  # a constant comes back as it went in
        results |= zip(kind, map(structure.unflatten, arrays), strict=False)
    return {name: results[name] for name in names}


def _together(traced: Sequence[Any]) -> list[jax.Array]:
    jaxpr = traced[0].jaxpr
    columns = list(zip(*map(_numbers, traced), strict=True))
    varying = {i: _stack(own) for i, own in enumerate(columns) if not _is_shared(own)}

    def run(own: dict[int, Any]) -> list[Any]:
        numbers = (own.get(i, column[0]) for i, column in enumerate(columns))
        known = {variable: next(numbers) for variable in jaxpr.constvars}

        def read(atoms: Any) -> list[Any]:
            return [next(numbers) if hasattr(atom, "val") else known[atom] for atom in atoms]

        for equation in jaxpr.eqns:
            inputs = read(equation.invars)
            if inner := equation.params.get("call_jaxpr"):  # it cannot be bound without its rule
                results = jax.core.eval_jaxpr(inner.jaxpr, inner.consts, *inputs)
            else:
                result = equation.primitive.bind(*inputs, **equation.params)
                results = result if equation.primitive.multiple_results else [result]
            known.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    return jax.vmap(run, axis_size=len(traced))(varying)


def _numbers(program: Any) -> list[Any]:
    atoms = [*(a for equation in program.eqns for a in equation.invars), *program.jaxpr.outvars]
    literals = [np.asarray(a.val, a.aval.dtype) for a in atoms if hasattr(a, "val")]
    return [*program.consts, *literals]


def _is_shared(column: Sequence[Any]) -> bool:
    if any(isinstance(value, jax.Array) for value in column):
        return all(value is column[0] for value in column)
    return all(np.array_equal(value, column[0]) for value in column)


def _stack(column: Sequence[Any]) -> Any:
    return (jnp if any(isinstance(value, jax.Array) for value in column) else np).stack(column)
