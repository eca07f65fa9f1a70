"""Taylor mode: many partial derivatives of a JAX function from one pass through it.

The function is traced, and every value that depends on the point becomes a `Series`. Each
operation then maps series to series by Faa di Bruno's formula. A dense layer costs one product
per derivative, where nested `jax.grad` doubles the work with every order.
"""

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from acr_optax._trigonometry import sine_and_cosine

Index = tuple[int, ...]
"""A partial derivative, as the sorted axes to differentiate along. `()` is the value."""

Series = dict[Index, jax.Array]
"""A value and its partial derivatives. Those that are absent are zero."""

_LINEAR = frozenset({
    "add", "add_any", "broadcast_in_dim", "concatenate", "convert_element_type", "copy", "neg",
    "pad", "reduce_sum", "reshape", "rev", "select_n", "slice", "split", "squeeze", "stack", "sub",
    "transpose", "unstack",
})  # fmt: skip
_BILINEAR = frozenset({"conv_general_dilated", "dot_general", "mul"})

# On a CPU, separate arrays run twice as fast as stacked ones, but each takes time to compile. So
# stacking needs this many axes, and this many axes times operations.
_MANY_AXES, _MANY_COPIES = 8, 2000


def derivatives(
    function: Callable[[jax.Array], jax.Array], point: jax.Array, wanted: Iterable[Index]
) -> Series:
    """The `wanted` partial derivatives of a function of one vector, at `point`."""
    wanted = set(wanted)
    if not any(wanted):
        return {(): function(point)}
    program, directions = jax.make_jaxpr(function)(point), jnp.eye(len(point), dtype=point.dtype)

    def expand(indices: Iterable[Index], directions: Any) -> Series:
        parts = tuple(sorted({part for index in indices for part in _parts(index)}))
        seed = {index: directions[index[0]] for index in parts if len(index) == 1}
        return _propagate(program, [{(): point, **seed}], parts)[0]

    result: Series = {}
    rest, least = wanted, max(_MANY_AXES, _MANY_COPIES / max(len(program.eqns), 1))
    for order, axes in _alike(wanted, least).items():
        # One array holds a derivative along all these axes, so the program does not grow with them.
        lines = directions[np.array(axes), None]
        stacks = jax.vmap(functools.partial(expand, [(0,) * order]))(lines)
        for index, stack in stacks.items():
            result |= zip([(axis,) * len(index) for axis in axes], jnp.unstack(stack), strict=True)
        rest = {index for index in rest if index and index[0] not in axes}
    if rest:
        result |= expand(rest, directions)
    return {index: result.get(index, jnp.zeros_like(result[()])) for index in wanted}


def _alike(wanted: set[Index], least: float) -> dict[int, list[int]]:
    """Groups of at `least` so many axes that are in no mixed derivative, by their highest order."""
    mixed = {axis for index in wanted if len(set(index)) > 1 for axis in index}
    orders = {index[0]: len(index) for index in sorted(wanted) if index and index[0] not in mixed}
    groups = {n: [axis for axis in orders if orders[axis] == n] for n in orders.values()}
    return {order: axes for order, axes in groups.items() if len(axes) >= least}


def _propagate(
    program: ClosedJaxpr, arguments: Sequence[Series], indices: tuple[Index, ...]
) -> list[Series]:
    jaxpr = program.jaxpr
    values: dict[Any, Series] = dict(zip(jaxpr.invars, arguments, strict=True))
    values |= {var: {(): const} for var, const in zip(jaxpr.constvars, program.consts, strict=True)}

    def read(atom: Any) -> Series:
        return {(): atom.val} if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        results = _apply(equation, [read(atom) for atom in equation.invars], indices)
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def bind(equation: JaxprEqn, *operands: jax.Array) -> list[jax.Array]:
    """The results of one equation of a traced program."""
    primitive = equation.primitive
    params: Any = primitive.get_bind_params(equation.params)
    # Older versions of JAX pass a primitive's inner functions ahead of its operands.
    inner, params = params if isinstance(params, tuple) else ((), params)
    with equation.ctx.manager:
        result = primitive.bind(*inner, *operands, **params)
    return list(result) if primitive.multiple_results else [result]


def _apply(equation: JaxprEqn, inputs: list[Series], indices: tuple[Index, ...]) -> list[Series]:
    primitive = equation.primitive
    varies = [len(series) > 1 for series in inputs]
    evaluate = functools.partial(bind, equation)

    if primitive.name == "jit" and any(varies):
        return _propagate(equation.params["jaxpr"], inputs, indices)
    if primitive.name in _SLOPES and any(varies):
        return [_activate(primitive.name, indices, inputs[0])]

    # The polynomial degree only spares work: any other operation is differentiated in full.
    if primitive.name in _LINEAR or (primitive.name == "div" and not varies[1]):
        degree = 1
    else:
        degree = sum(varies) if primitive.name in _BILINEAR else math.inf

    operands = [series[()] for series in inputs]
    outputs = [{(): value} for value in evaluate(*operands)]
    for index in indices:
        for blocks, count in _partitions(index).items():
            if len(blocks) > degree or not all(any(b in s for s in inputs) for b in blocks):
                continue
            along = functools.reduce(
                lambda f, block: _directional(f, inputs, block), blocks, evaluate
            )
            for output, term in zip(outputs, along(*operands), strict=True):
                if jnp.issubdtype(term.dtype, jnp.inexact):
                    _accumulate(output, index, _times(count, term))
    return outputs


def _directional(
    function: Callable[..., list[jax.Array]], inputs: list[Series], block: Index
) -> Callable[..., list[jax.Array]]:
    """The derivative of `function` along the inputs' `block` coefficients."""
    tangents = {place: series[block] for place, series in enumerate(inputs) if block in series}

    def derivative(*operands: jax.Array) -> list[jax.Array]:
        def of_moving(moving: dict[int, jax.Array]) -> list[jax.Array]:
            return function(*(moving.get(place, value) for place, value in enumerate(operands)))

        return jax.jvp(of_moving, ({place: operands[place] for place in tangents},), (tangents,))[1]

    return derivative


def _tanh_slopes(z: jax.Array) -> Iterator[jax.Array]:
    """tanh and its derivatives, from `s' = 1 - s^2` and Leibniz's rule."""
    value = jnp.tanh(z)
    slopes = [value, 1 - value * value]
    yield from slopes
    for n in itertools.count(1):
        terms = (-2 * math.comb(n - 1, k) * slopes[k] * slopes[n - k] for k in range(n))
        slopes.append(functools.reduce(operator.add, terms))
        yield slopes[-1]


def _sine_slopes(z: jax.Array) -> Iterator[jax.Array]:
    sine, cosine = sine_and_cosine(z)
    return itertools.cycle((sine, cosine, -sine, -cosine))


_SLOPES: dict[str, Callable[[jax.Array], Iterator[jax.Array]]] = {
    "tanh": _tanh_slopes,
    "sin": _sine_slopes,
    "cos": lambda z: itertools.islice(_sine_slopes(z), 1, None),
}


def _compose(slopes: Sequence[jax.Array], z: Series, indices: tuple[Index, ...]) -> Series:
    """The series of `s(z)`, for an elementwise `s` whose derivatives at `z` are `slopes`."""
    result = {(): slopes[0]}
    for index in indices:
        for blocks, count in _partitions(index).items():
            if all(block in z for block in blocks):
                product = functools.reduce(operator.mul, (z[block] for block in blocks))
                _accumulate(result, index, slopes[len(blocks)] * _times(count, product))
    return result


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _activate(name: str, indices: tuple[Index, ...], z: Series) -> Series:
    return _compose(_slopes(name, indices, z), z, indices)


@_activate.defjvp
def _activate_jvp(
    name: str, indices: tuple[Index, ...], primals: tuple[Series], tangents: tuple[Series]
) -> tuple[Series, Series]:
    """`d s(z) = s'(z) dz`, as a product of series: its transpose is leaner than autodiff's."""
    (z,), (dz,) = primals, tangents
    slopes = _slopes(name, indices, z)
    result, slope = _compose(slopes, z, indices), _compose(slopes[1:], z, indices)
    change: Series = {}
    for index in result:
        for (left, right), count in _halves(index).items():
            if left in slope and right in dz:
                _accumulate(change, index, _times(count, slope[left]) * dz[right])
    return result, change


def _slopes(name: str, indices: tuple[Index, ...], z: Series) -> list[jax.Array]:
    return list(itertools.islice(_SLOPES[name](z[()]), max(map(len, indices)) + 2))


def _accumulate(series: Series, index: Index, term: jax.Array) -> None:
    series[index] = series[index] + term if index in series else term


def _times(count: int, term: jax.Array) -> jax.Array:
    return term if count == 1 else count * term


def _parts(index: Index) -> set[Index]:
    """The derivatives that `index` is built from, itself included."""
    return {part for n in range(len(index)) for part in itertools.combinations(index, n + 1)}


@functools.cache
def _partitions(index: Index) -> Counter[tuple[Index, ...]]:
    """The ways to split the differentiations of `index` into blocks, and how often each occurs."""
    if not index:
        return Counter({(): 1})
    *rest, last = index
    result = Counter[tuple[Index, ...]]()
    for blocks, count in _partitions(tuple(rest)).items():
        result[tuple(sorted((*blocks, (last,))))] += count
        for i, block in enumerate(blocks):
            result[tuple(sorted((*blocks[:i], (*block, last), *blocks[i + 1 :])))] += count
    return result


def _halves(index: Index) -> Counter[tuple[Index, Index]]:
    """The ways to share the differentiations of `index` between two factors (Leibniz's rule)."""
    return Counter(
        (left, tuple(sorted((Counter(index) - Counter(left)).elements())))
        for size in range(len(index) + 1)
        for left in itertools.combinations(index, size)
    )
