"""Traced programs: what one consists of, and one compilation for all that are the same.

`jax.jit` knows a function by its identity. That compiles an equal function again, and misses a
change to a global that the function reads. Here a function is known by what it traces to.
"""

import collections
import gc
import hashlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.core
import numpy as np

from acr_optax.pinn._core import deadline, memory

Result = TypeVar("Result")

_KEPT = 64  # executables; the one that was used longest ago is dropped
_CHUNK_BYTES = 2**25  # of working memory, for a program that is run on some rows at a time
# Rules for transformations, which are new closures in every trace and are never run.
_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "rule"}
_JUMPS = {"lt", "le", "gt", "ge", "sign", "floor", "ceil", "round", "rem", "abs", "gather"}
_executables: collections.OrderedDict[tuple[Any, ...], Any] = collections.OrderedDict()
# Constants whose precision survived a clearing of all caches, and so is the user's own choice.
_deliberate: set[Any] = set()


class Compiled:
    """Like `jax.jit`, for calls from outside any trace. `options` are those of `jax.jit`.

    Args:
        purpose: If set, a program that would not fit in memory is refused in its name.
    """

    def __init__(
        self, function: Callable[..., Any], purpose: memory.Purpose | None = None, **options: Any
    ) -> None:
        self._function = function
        self._purpose = purpose
        self._options = options
        self._by_signature: dict[Any, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        arguments = jax.tree.map(_fresh, arguments)
        return self.executable(*arguments)(*arguments)

    def executable(self, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        signature = structure, _float(), _device(), *map(jax.typeof, leaves)
        if signature not in self._by_signature:
            with deadline.compiling():
                self._by_signature[signature] = self._compile(arguments, structure)
        return self._by_signature[signature]

    def rows_that_fit(self, rows: int, purpose: memory.Purpose, *arguments: Any) -> int:
        """How many of the arguments' `rows` to take at once. A row of an integral needs MBs."""
        analysis = self.executable(*arguments).memory_analysis()
        needed = analysis.temp_size_in_bytes if analysis else 0
        if needed < 8 * _CHUNK_BYTES:
            return rows
        memory.require(needed // rows, purpose)
        return max(_CHUNK_BYTES * rows // needed, 1)

    def _compile(self, arguments: tuple[Any, ...], structure: Any) -> Any:
        def trace() -> Any:
            def call(*values: Any) -> Any:  # a new function, which no cache of JAX's knows
                return self._function(*values)

            call.__name__ = getattr(self._function, "__name__", "call")  # for logs and profiles
            return jax.jit(call, **self._options).trace(*arguments)

        traced = _without_stale_constants(trace, lambda traced: traced.jaxpr)
        results = jax.tree.structure(traced.out_info)
        settings = repr((self._options, _device()))
        key = structure, results, settings, *map(_hashable, parts(traced.jaxpr))
        if key not in _executables:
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
    program, shapes = _without_stale_constants(
        lambda: jax.make_jaxpr(lambda: function(), return_shape=True)(), lambda both: both[0]
    )
    constants = [c if isinstance(c, jax.Array) else np.array(c) for c in program.consts]
    return jax.tree.structure(shapes).unflatten(jax.core.eval_jaxpr(program.jaxpr, constants))


def can_jump(program: Any) -> bool:
    """Whether it has an operation such as `where` or `sign`."""
    return any(isinstance(part, str) and part in _JUMPS for part in parts(program))


def outline(program: Any) -> tuple[Any, ...]:
    """A key that is equal for jaxprs that differ only in their top-level constants."""
    return tuple(map(_hashable, parts(program, with_numbers=False)))


def parts(program: Any, with_numbers: bool = True) -> Iterator[Any]:
    """All that decides what a jaxpr computes: its numbers as arrays, and its other settings."""
    jaxpr = getattr(program, "jaxpr", program)
    places: dict[Any, int] = {}

    def declare(variables: Any) -> str:
        places.update({variable: len(places) + i for i, variable in enumerate(variables)})
        return " ".join(variable.aval.str_short() for variable in variables)

    def read(atoms: Any) -> Iterator[Any]:
        for atom in atoms:
            if hasattr(atom, "val"):
                yield _numbers(atom.val) if with_numbers else atom.aval.str_short()
            else:
                yield places[atom]

    yield from map(_numbers, getattr(program, "consts", ()) if with_numbers else ())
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


def _without_stale_constants(trace: Callable[[], Result], jaxpr: Callable[[Result], Any]) -> Result:
    """Traces again if a trace in the other precision, such as a user's `jit`, holds a constant."""
    for release in (gc.collect, jax.clear_caches, gc.collect):
        if not _stale_constants(jaxpr(traced := trace())):
            return traced
        del traced
        release()
    _deliberate.update(_stale_constants(jaxpr(traced := trace())))
    return traced


def _stale_constants(program: Any) -> set[Any]:
    found = set()
    for table in getattr(program, "consts", ()):
        is_float = isinstance(table, np.ndarray) and table.dtype in (np.float32, np.float64)
        if is_float and table.ndim and table.dtype != _float():
            # JAX refers weakly to the user's array. A float32 view of just that was never rounded.
            is_users = isinstance(table.base, np.ndarray) and weakref.getweakrefcount(table.base)
            found |= set() if is_users and table.dtype == np.float32 else {_hashable(table)}
    for equation in getattr(program, "jaxpr", program).eqns:
        for inner in jax.tree.leaves(list(equation.params.values())):
            found |= _stale_constants(inner) if hasattr(inner, "eqns") else set()
    return found - _deliberate


def _fresh(leaf: Any) -> Any:
    return leaf.view() if isinstance(leaf, np.ndarray) else leaf  # see `detached`


def _device() -> Any:
    return jax.config.values["jax_default_device"]


def _float() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float)
