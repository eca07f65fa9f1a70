"""Finds a coefficient that jumps where a derivative should see it.

A straight line satisfies `k * T'' = 0` whatever `k` does. It satisfies `(k * T')' = 0` too, since
automatic differentiation ignores a jump. No residual shows the flux that is lost there.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._geometry import spatial
from acr_optax.pinn._loss.frozen import FrozenTerm
from acr_optax.pinn._loss.symbol import Symbol, Values
from acr_optax.pinn._model import derivatives, sides
from acr_optax.pinn._model.materials import place_in_words
from acr_optax.pinn._model.reads import WhileLoopError
from acr_optax.pinn._model.switches import Switches

JUMP = (
    "In term {term!r} the coefficient of a derivative jumps near {place}, and no derivative sees "
    "a jump. Name the materials in pieces=, with terms for equal value and flux at the interface, "
    "each side's flux with its own coefficient. If it jumps with a field or in time, round it off."
)
# So many segments are each cut into parts, and narrowed to the steepest, down to 1e-9 of a span.
_SEGMENTS = 128
_PARTS = 32
_ZOOMS = 6
_LEAST_STEP = 1e-3  # of a coefficient; a smaller jump changes a flux by less than this
_ROUNDING = 1e-10  # of a quantity's largest value
_RAMP = 2e-5  # of a span; a change within this may fall between all points of a solver
_LEVEL = 0.2  # of a ramp's height; beside a ramp the quantity changes by less

Quantities = Callable[[np.ndarray], np.ndarray]
"""From points to what must not jump along an axis, with the axes (point, quantity)."""


def find_jump(symbol: Symbol, values: Values | None = None) -> dict[str, str] | None:
    """The first such term, and the place. With the solution's `values`, of a jump with a field."""
    if values is None:
        found = itertools.chain(_in_terms(symbol), _between_terms(symbol), _on_interfaces(symbol))
    else:
        no_stops = [np.zeros(0)] * len(symbol.coordinates)
        found = (pair for n in symbol.equations for pair in _in_term(symbol, n, values, no_stops))
    with contextlib.suppress(WhileLoopError):  # `train` takes such a term, though it has no form
        for name, points in found:
            if len(points):
                return {"term": name, "place": place_in_words(symbol.coordinates, points[0])}
    return None


def _in_terms(symbol: Symbol) -> Iterator[tuple[str, np.ndarray]]:
    problem = symbol.problem
    for name in symbol.equations:
        bounds = {axis: symbol.sets[name].bounds[axis] for axis in symbol.coordinates}
        switches = Switches(symbol.terms[name].residual, bounds, problem.fields, problem.unknowns)
        if switches.is_smooth and not symbol.usages[name].branches:
            continue
        breakpoints = [np.zeros(0)] * len(bounds)
        with contextlib.suppress(ValueError):  # too many to list
            breakpoints = switches.breakpoints
        yield from _in_term(symbol, name, None, breakpoints)


def _in_term(
    symbol: Symbol, name: str, values: Values | None, breakpoints: Sequence[np.ndarray]
) -> Iterator[tuple[str, np.ndarray]]:
    for axis, stops in enumerate(breakpoints):
        for quantities in _quantities(symbol, name, axis, values):
            yield name, _jumps(symbol, name, axis, quantities, stops)


def _quantities(symbol: Symbol, name: str, axis: int, values: Values | None) -> list[Quantities]:
    """What the user differentiates, and the factors on second and higher derivatives in space."""
    term = symbol.terms[name]
    usage = symbol.usages[name]
    found = []

    def state(points: np.ndarray) -> np.ndarray:
        state = symbol.state(points)
        if values is not None:
            state[..., 0] = values(points)
        return state

    def coefficients(points: np.ndarray) -> np.ndarray:
        slopes = term.slopes(points, state(points))[..., columns].reshape(len(points), -1)
        # Where a field switches the equation off, as an obstacle does, no flux is meant.
        return slopes if values is None else np.where(slopes == 0, np.nan, slopes)

    if usage.elsewhere and (values is None or usage.branches or not symbol.is_linear):
        function = functools.partial(_fluxes, symbol.problem.fields, term, symbol.coordinates[axis])
        fluxes = FrozenTerm(symbol.forms, function, symbol.sets[name].has_normals)
        found.append(lambda points: fluxes.residuals(points, state(points)))
    columns = _leading(symbol, term, axis)
    if columns and (values is None or (usage.branches and not symbol.is_linear)):
        found.append(coefficients)
    return found


def _fluxes(
    fields: derivatives.Fields, term: FrozenTerm, along: str, /, **values: Any
) -> list[jax.Array]:
    """Written like a residual: all that a term differentiates along a coordinate.

    `jax.grad` computes its function's value and drops it. So a flux is an unused variable of the
    trace that depends on a read which moves along the coordinate. A factor marks those reads.
    """

    def marked(mark: jax.Array) -> jax.Array:
        def answer(request: derivatives.Request, at: list[Any] | None) -> jax.Array:
            names = fields[request.field]
            place = dict(zip(names, at or map(values.get, names), strict=True))
            value = values[request.field].of(request)(**place)
            return value if place.get(along, values[along]) is values[along] else value * mark

        result = derivatives.call_with_answers(term.residual, fields, values, answer)
        return derivatives.components(result)

    program = jax.make_jaxpr(marked)(1.0)
    jaxpr = program.jaxpr
    dependent = {id(jaxpr.invars[0]): jaxpr.invars[0]}
    for equation in jaxpr.eqns:
        if any(id(atom) in dependent for atom in equation.invars):
            dependent |= {id(variable): variable for variable in equation.outvars}
    used = {*map(id, jaxpr.outvars), *(id(atom) for each in jaxpr.eqns for atom in each.invars)}
    unused = [variable for key, variable in dependent.items() if key not in used]
    results = jax.core.eval_jaxpr(jaxpr.replace(outvars=unused), program.consts, jnp.ones(()))
    return [jnp.zeros(()), *(result for result in results if result.dtype == float)]


def _between_terms(symbol: Symbol) -> Iterator[tuple[str, np.ndarray]]:
    """Where one equation gives way to another, within one piece."""
    pieces = symbol.problem.pieces.values()
    wholes = {repr(symbol.problem.domain), *map(repr, pieces)}
    names = [name for name in symbol.equations if repr(symbol.sets[name]) not in wholes]

    def largest(axis: int, points: np.ndarray) -> np.ndarray:
        sizes = {}
        for name in names:
            term = symbol.terms[name]
            is_held = symbol.holding(name, points)
            slopes = abs(symbol.slopes(name, points)).max(1)
            for column in _leading(symbol, term, axis):
                size = np.where(is_held & (slopes[:, column] > 0), slopes[:, column], np.nan)
                jet = term.jets[column][:2]
                sizes[jet] = np.fmax(sizes.get(jet, np.nan), size)
        return np.transpose(list(sizes.values()))

    for name, axis in itertools.product(names if names[1:] else (), range(len(symbol.coordinates))):
        if _leading(symbol, symbol.terms[name], axis):
            starts, ends = _segments(symbol, name, axis, np.zeros(0), tuple(symbol.box[:, axis]))
            found, steps = _zoom(functools.partial(largest, axis), starts, ends)
            yield name, _within_a_piece(symbol, found[steps > _LEAST_STEP], axis)


def _on_interfaces(symbol: Symbol) -> Iterator[tuple[str, np.ndarray]]:
    """Where a coefficient that differs on two sides multiplies the fields of both."""
    problem = symbol.problem
    for name, usage in symbol.usages.items():
        if usage.branches and (both := sides.from_both(problem.terms[name], problem.pieces)):
            points, normals = sides.with_normals(symbol.sets[name], symbol.coordinates)
            term = FrozenTerm(symbol.forms, both, symbol.sets[name].has_normals)
            slopes = term.slopes(points, symbol.state(points), normals)
            first, second = np.split(slopes, 2, axis=1)
            yield name, points[(abs(first - second) > _LEAST_STEP * abs(first)).any(axis=(1, 2))]


def _leading(symbol: Symbol, term: FrozenTerm, axis: int) -> list[int]:
    """The jets along an axis in space that are of second or higher order in space."""
    is_space = np.isin(symbol.coordinates, spatial(symbol.problem.domain))
    return [
        column
        for column, jet in enumerate(term.jets)
        if is_space[axis] and axis in jet.axes and is_space[list(jet.axes)].sum() > 1
    ]


def _jumps(
    symbol: Symbol, name: str, axis: int, quantities: Quantities, stops: np.ndarray
) -> np.ndarray:
    """Points of a term's set at which some quantities have a step, or a very steep ramp."""
    typical = quantities(symbol.inside)
    if not typical.any():
        return np.zeros((0, len(symbol.coordinates)))
    bounds = symbol.sets[name].bounds[symbol.coordinates[axis]]
    found, steps = _zoom(quantities, *_segments(symbol, name, axis, stops, bounds))
    width = _RAMP * symbol.spans * np.eye(len(symbol.spans))[axis]
    around = [found + offset * width for offset in (-8, -1, 1, 8)]
    far_left, left, right, far_right = map(quantities, around)
    is_level = abs(far_left - left) + abs(far_right - right) < _LEVEL * abs(right - left)
    is_steep = abs(right - left) > _LEAST_STEP * np.maximum(abs(left), abs(right))
    # Ahead of a front, rounding decides whether a field is zero.
    is_steep &= abs(right - left) > _ROUNDING * np.nan_to_num(abs(typical)).max(0)
    is_ramp = (is_level & is_steep).any(1)
    is_ramp &= symbol.holding(name, around[1]) & symbol.holding(name, around[2])
    is_step = (steps > _LEAST_STEP) & symbol.usages[name].branches
    is_step &= (bounds[0] < found[:, axis] - 1e-3 * width[axis]) & symbol.holding(name, found)
    is_step &= found[:, axis] + 1e-3 * width[axis] < bounds[1]
    return _within_a_piece(symbol, found[is_step | is_ramp], axis)


def _within_a_piece(symbol: Symbol, points: np.ndarray, axis: int) -> np.ndarray:
    """Drops the points on an interface, where a jump is expected."""
    if not (symbol.problem.pieces and len(points)):
        return points
    width = _RAMP * symbol.spans * np.eye(len(symbol.spans))[axis]
    before, after = (symbol.problem.pieces.holding(points + step) for step in (-width, width))
    return points[(before & after).any(axis=0)]


def _segments(
    symbol: Symbol, name: str, axis: int, stops: np.ndarray, bounds: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Segments along an axis: some from a term's points, and one across each breakpoint."""
    points = symbol.sample(name, _SEGMENTS)
    starts = np.resize(points, (len(points) + len(stops), points.shape[1]))
    ends = starts.copy()
    knots = np.concatenate([bounds[:1], stops, bounds[1:]])
    middles = (knots[:-1] + knots[1:]) / 2
    starts[len(points) :, axis] = middles[:-1]
    ends[:, axis] = [*np.random.default_rng(0).uniform(*bounds, len(points)), *middles[1:]]
    return starts, ends


def _zoom(
    quantities: Quantities, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Narrows each segment to its steepest part. Gives that, and the relative step across it."""
    rows = np.arange(len(starts))
    shares = np.linspace(0, 1, _PARTS + 1)[None, :, None]
    steps = np.zeros((len(starts), _PARTS))
    size = None
    for _ in range(_ZOOMS):
        points = starts[:, None] + (ends - starts)[:, None] * shares
        values = quantities(points.reshape(-1, starts.shape[1])).reshape(*points.shape[:2], -1)
        size = np.quantile(np.nan_to_num(abs(values)), 0.9, axis=(0, 1)) if size is None else size
        local = np.maximum(size, abs(values[:, 1:]))
        steps = np.nan_to_num(abs(np.diff(values, axis=1)) / local).max(2)
        steepest = steps.argmax(1)
        starts, ends = points[rows, [steepest, steepest + 1]]
    return starts, steps.max(1)
