"""Traced programs: what one consists of, and one compilation for all that are the same.

`jax.jit` knows a function by its identity. That compiles an equal function again, and misses a
change to a global that the function reads. Here a function is known by what it traces to.
"""

import collections
import gc
import hashlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.core
import numpy as np

from acr_optax.pinn._core import memory

Result = TypeVar("Result")

_KEPT = 64
# Rules for transformations, which are new closures in every trace and are never run.
_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "rule"}
_executables: collections.OrderedDict[tuple[Any, ...], Any] = collections.OrderedDict()


class Compiled:
    """Like `jax.jit`, for calls from outside any trace. `options` are those of `jax.jit`.

    Args:
        purpose: If set, a program that would not fit in memory is refused in its name.
    """

    def __init__(
        self, function: Callable[..., Any], purpose: memory.Purpose | None = None, **options: Any
    ) -> None:
        self._function, self._purpose, self._options = function, purpose, options
        self._by_signature: dict[Any, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        arguments = jax.tree.map(_fresh, arguments)
        return self.executable(*arguments)(*arguments)

    def executable(self, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        signature = structure, _float(), *map(jax.typeof, leaves)
        if signature not in self._by_signature:
            self._by_signature[signature] = self._compile(arguments, structure)
        return self._by_signature[signature]

    def _compile(self, arguments: tuple[Any, ...], structure: Any) -> Any:
        def trace() -> Any:
            # A function of its own, so that no cache of JAX's outlives the trace.
            return jax.jit(lambda *own: self._function(*own), **self._options).trace(*arguments)

        traced = trace()
        found = list(parts(traced.jaxpr))
        results = jax.tree.structure(traced.out_info)
        key = structure, results, repr(self._options), *map(_hashable, found)
        if key not in _executables:
            for release in (gc.collect, jax.clear_caches):
                if any(map(_may_be_stale, found)):
                    del traced, found
                    release()
                    found = list(parts((traced := trace()).jaxpr))
            _executables[key] = traced.lower().compile()
            if len(_executables) > _KEPT:
                _executables.popitem(last=False)
        _executables.move_to_end(key)
        if self._purpose and (analysis := _executables[key].memory_analysis()):
            memory.require(analysis.temp_size_in_bytes, self._purpose)
        return _executables[key]


def detached(function: Callable[[], Result]) -> Result:
    """Calls users' code inside a trace, which gets copies of the code's NumPy constants.

    While any trace holds such a constant, JAX reuses it in that trace's precision. So float32
    work and a finish in float64 can share users' code only if neither holds the original.
    """
    program, shapes = jax.make_jaxpr(lambda: function(), return_shape=True)()
    constants = [c if isinstance(c, jax.Array) else np.array(c) for c in program.consts]
    return jax.tree.structure(shapes).unflatten(jax.core.eval_jaxpr(program.jaxpr, constants))


def parts(program: Any) -> Iterator[Any]:
    """All that decides what a jaxpr computes: its numbers as arrays, and its other settings."""
    jaxpr = getattr(program, "jaxpr", program)
    places: dict[Any, int] = {}

    def declare(variables: Any) -> str:
        places.update({variable: len(places) + i for i, variable in enumerate(variables)})
        return " ".join(variable.aval.str_short() for variable in variables)

    def read(atoms: Any) -> Iterator[Any]:
        return (_numbers(a.val) if hasattr(a, "val") else places[a] for a in atoms)

    yield from map(_numbers, getattr(program, "consts", ()))
    yield declare([*jaxpr.constvars, *jaxpr.invars])
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        yield from read(equation.invars)
        for name in sorted(equation.params.keys() - _RULES):
            yield from _setting(equation.params[name])
        yield declare(equation.outvars)
    yield from read(jaxpr.outvars)


def _setting(value: Any) -> Iterator[Any]:
    if hasattr(value, "eqns"):
        yield from parts(value)
    elif type(value) is tuple:
        yield len(value)
        for item in value:
            yield from _setting(item)
    else:
        yield value if callable(value) else repr(value)


def _numbers(value: Any) -> Any:
    if isinstance(value, jax.Array):
        is_key = jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key)
        return jax.random.key_data(value) if is_key else value
    return np.asarray(value)


def is_array(part: Any) -> bool:
    return isinstance(part, np.ndarray | jax.Array)


def _hashable(part: Any) -> Any:
    if is_array(part):
        return part.shape, part.dtype, hashlib.sha256(np.asarray(part).tobytes()).digest()
    return part


def _may_be_stale(part: Any) -> bool:
    """A NumPy constant in another precision: one of the user's own traces may be holding it."""
    is_table = isinstance(part, np.ndarray) and part.ndim and part.dtype in (np.float32, np.float64)
    return bool(is_table) and part.dtype != _float()


def _fresh(leaf: Any) -> Any:
    return leaf.view() if isinstance(leaf, np.ndarray) else leaf  # see `detached`


def _float() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float)
