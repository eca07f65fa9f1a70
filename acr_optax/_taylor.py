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
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn

from acr_optax._jaxprs import bind, interpret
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
# they are stacked from this many axes on, if axes times operations reach the second number.
_MANY_AXES = 8
_MANY_COPIES = 2000

_WIDE_LAYER = 64  # inputs and outputs; narrower layers gain nothing from a backward pass


def derivatives(
    function: Callable[[jax.Array], jax.Array], point: jax.Array, wanted: Iterable[Index]
) -> Series:
    """The `wanted` partial derivatives of a function of one vector, at `point`."""
    wanted = set(wanted)
    if not any(wanted):
        return {(): function(point)}
    program = jax.make_jaxpr(function)(point)
    directions = jnp.eye(len(point), dtype=point.dtype)

    def expand(indices: Iterable[Index], directions: Any) -> Series:
        parts = tuple(sorted({part for index in indices for part in _parts(index)}))
        seed = {index: directions[index[0]] for index in parts if len(index) == 1}
        return _propagate(program, {(): point, **seed}, parts)

    result: Series = {}
    rest = wanted
    least = max(_MANY_AXES, _MANY_COPIES / max(len(program.eqns), 1))
    for order, axes in _stackable_axes(wanted, least).items():
        # One array holds a derivative along all these axes, so the program does not grow with them.
        lines = directions[np.array(axes), None]
        stacks = jax.vmap(functools.partial(expand, [(0,) * order]))(lines)
        for index, stack in stacks.items():
            result |= zip([(axis,) * len(index) for axis in axes], jnp.unstack(stack), strict=True)
        rest = {index for index in rest if index and index[0] not in axes}
    if rest:
        result |= expand(rest, directions)
    return {index: result.get(index, jnp.zeros_like(result[()])) for index in wanted}


def _stackable_axes(wanted: set[Index], least: float) -> dict[int, list[int]]:
    """The axes in no mixed derivative, by their highest order, in groups of `least` or more."""
    mixed = {axis for index in wanted if len(set(index)) > 1 for axis in index}
    orders = {index[0]: len(index) for index in sorted(wanted) if index and index[0] not in mixed}
    groups = {n: [axis for axis in orders if orders[axis] == n] for n in orders.values()}
    return {order: axes for order, axes in groups.items() if len(axes) >= least}


class _Operation(NamedTuple):
    """An equation as it was applied, and the derivatives that were not passed through it."""

    equation: JaxprEqn
    inputs: list[Series]
    outputs: list[Series]
    deferred: set[Index]


def _propagate(program: ClosedJaxpr, point: Series, indices: tuple[Index, ...]) -> Series:
    """The series of the program's result.

    A derivative that no other is built from reaches the result linearly, through the first
    derivative of the rest of the program. So all such derivatives can stop at a wide layer, and
    share one backward pass for each result. With one result, `u_t` and `u_xxx` then take four
    products a layer instead of five.
    """
    highest = set(indices) - {part for index in indices for part in _parts(index) - {index}}
    (like,) = program.out_avals
    if not (0 < like.size < len(highest) and jnp.issubdtype(like.dtype, jnp.floating)):
        highest = set()
    tape: list[_Operation] = []

    def apply(equation: JaxprEqn, inputs: list[Series]) -> list[Series]:
        deferred = highest & set().union(*inputs) if _is_wide_product(equation) else set()
        passed = [{i: series[i] for i in series if i not in deferred} for series in inputs]
        outputs = _apply(equation, passed, indices)
        if deferred or tape:
            tape.append(_Operation(equation, inputs, outputs, deferred))
        return outputs

    (result,) = interpret(program, [point], lambda value: {(): value}, apply)
    if tape:
        units = np.eye(like.size, dtype=like.dtype).reshape(like.size, *like.shape)
        rows = [_backward(tape, result, jnp.asarray(unit)) for unit in units]
        for index in rows[0]:
            added = jnp.array([row[index] for row in rows], like.dtype)
            _accumulate(result, index, added.reshape(like.shape))
    return result


def _is_wide_product(equation: JaxprEqn) -> bool:
    types: list[Any] = [operand.aval for operand in equation.invars]
    return (
        equation.primitive.name == "dot_general"
        and all(jnp.issubdtype(each.dtype, jnp.floating) for each in types)
        and any(each.ndim == 2 and min(each.shape) >= _WIDE_LAYER for each in types)
    )


def _backward(tape: list[_Operation], result: Series, cotangent: jax.Array) -> Series:
    """What the deferred derivatives add to those of `vdot(cotangent, result)`."""
    # Series are keyed by identity. Only those after a deferral need a cotangent.
    needed: set[int] = set()
    for operation in tape:
        if operation.deferred or needed.intersection(map(id, operation.inputs)):
            needed.update(id(series) for series in operation.outputs if _is_inexact(series[()]))

    cotangents = {id(result): cotangent} if id(result) in needed else {}
    sums: Series = {}
    for equation, inputs, outputs, deferred in reversed(tape):
        known = {
            position: cotangents[id(s)] for position, s in enumerate(outputs) if id(s) in cotangents
        }
        positions = [p for p, s in enumerate(inputs) if id(s) in needed or deferred.intersection(s)]
        if not known:
            continue
        for position, pulled in _pull_back(equation, inputs, positions, known).items():
            series = inputs[position]
            if id(series) in needed:
                _accumulate(cotangents, id(series), pulled)
            for index in sorted(deferred.intersection(series)):
                _accumulate(sums, index, jnp.sum(pulled * series[index]))
    return sums


def _pull_back(
    equation: JaxprEqn, inputs: list[Series], positions: list[int], cotangents: dict[int, jax.Array]
) -> dict[int, jax.Array]:
    """The cotangents of the inputs at `positions`, from those of some outputs."""
    operands = [series[()] for series in inputs]
    if (name := equation.primitive.name) in _SLOPES:
        _, slope = itertools.islice(_SLOPES[name](operands[0]), 2)
        return {0: slope * cotangents[0]}

    def evaluate(moving: dict[int, jax.Array]) -> dict[int, jax.Array]:
        results = bind(equation, *(moving.get(p, value) for p, value in enumerate(operands)))
        return {position: results[position] for position in cotangents}

    _, pull = jax.vjp(evaluate, {position: operands[position] for position in positions})
    return pull(cotangents)[0]


def _is_inexact(array: jax.Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.inexact)


def _apply(equation: JaxprEqn, inputs: list[Series], indices: tuple[Index, ...]) -> list[Series]:
    primitive = equation.primitive
    varies = [len(series) > 1 for series in inputs]
    evaluate = functools.partial(bind, equation)

    if primitive.name in _SLOPES and any(varies):
        return [_activate(primitive.name, indices, inputs[0])]

    # Derivatives above a polynomial's degree vanish, which saves work.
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
                if _is_inexact(term):
                    _accumulate(output, index, _times(count, term))
    return outputs


def _directional(
    function: Callable[..., list[jax.Array]], inputs: list[Series], block: Index
) -> Callable[..., list[jax.Array]]:
    """The derivative of `function` along the inputs' `block` coefficients."""
    tangents = {
        position: series[block] for position, series in enumerate(inputs) if block in series
    }

    def derivative(*operands: jax.Array) -> list[jax.Array]:
        def of_moving(moving: dict[int, jax.Array]) -> list[jax.Array]:
            return function(*(moving.get(p, value) for p, value in enumerate(operands)))

        primals = {position: operands[position] for position in tangents}
        return jax.jvp(of_moving, (primals,), (tangents,))[1]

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
    result = _compose(slopes, z, indices)
    slope = _compose(slopes[1:], z, indices)
    change: Series = {}
    for index in result:
        for (left, right), count in _halves(index).items():
            if left in slope and right in dz:
                _accumulate(change, index, _times(count, slope[left]) * dz[right])
    return result, change


def _slopes(name: str, indices: tuple[Index, ...], z: Series) -> list[jax.Array]:
    return list(itertools.islice(_SLOPES[name](z[()]), max(map(len, indices)) + 2))


def _accumulate(sums: dict[Any, jax.Array], key: Any, term: jax.Array) -> None:
    sums[key] = sums[key] + term if key in sums else term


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
