"""Points as named columns, and helpers that work on NumPy and JAX arrays alike.

Geometry is written once. NumPy runs it when a domain is built, and JAX when it is sampled.
"""

import functools
import itertools
import math
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

Array: TypeAlias = Any  # NumPy's or JAX's
Columns: TypeAlias = Mapping[str, Array]
Bounds: TypeAlias = Mapping[str, tuple[float, float]]

TIME = "t"

# Rounding tolerances, relative to the magnitude of a coordinate.
SINGLE = 1e-6
DOUBLE = 1e-12
# A probe steps this many tolerances, which takes it clear of the edge that it starts on.
STEP = 3


class Draw(NamedTuple):
    """Candidate points. Components missing from `normals` are zero; `kept=None` keeps all."""

    points: Columns
    normals: Columns
    kept: Array | None = None

    def where(self, condition: Array | None) -> "Draw":
        if condition is None:
            return self
        return self._replace(kept=condition if self.kept is None else self.kept & condition)


def namespace(*arrays: Array) -> Any:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def tolerance_of(points: Columns) -> float:
    return DOUBLE if next(iter(points.values())).dtype == np.float64 else SINGLE


def all_of(conditions: Iterable[Array]) -> Array:
    return functools.reduce(lambda left, right: left & right, conditions)


def any_of(conditions: Iterable[Array]) -> Array:
    return functools.reduce(lambda left, right: left | right, conditions)


def and_then(found: Array, test: Callable[[Columns], Array], points: Columns) -> Array:
    """`found & test(points)`. On the host, the test is spared the points that are out already."""
    if namespace(found, *points.values()) is not np:
        return found & test(points)
    result = np.array(found)
    if result.any():
        result[found] = test({name: column[found] for name, column in points.items()})
    return result


def fold(step: Callable[[Array, Array], Array], start: Array, rows: np.ndarray) -> Array:
    """Reduces over the rows of a table, in the memory and the compile time of one row."""
    if namespace(start) is np:
        return functools.reduce(step, rows, start)
    return jax.lax.scan(lambda carry, row: (step(carry, row), None), start, jnp.asarray(rows))[0]


def pick(weights: np.ndarray, unit: Array) -> tuple[Array, Array]:
    """Spends a uniform number on a weighted choice. What is left of it is uniform again."""
    xp = namespace(unit)
    shares = weights / weights.sum()
    starts = xp.asarray(np.cumsum(shares) - shares)
    index = xp.searchsorted(starts, unit, side="right") - 1
    return index, xp.clip((unit - starts[index]) / xp.asarray(shares)[index], 0, 1)


def neighbours(points: Columns, steps: Mapping[str, float]) -> Columns:
    """Each point and its neighbours along the axes and diagonals, on a new first axis."""
    moves = [{}]
    for width in (1, 2, 3) if len(steps) <= 4 else (1, 2):
        for names in itertools.combinations(steps, width):
            for signs in itertools.product((-1, 1), repeat=width):
                moves.append({n: sign * steps[n] for n, sign in zip(names, signs, strict=True)})
    xp = namespace(*points.values())
    return {
        name: xp.stack([column + move.get(name, 0.0) for move in moves])
        for name, column in points.items()
    }


def spatial_normal(normal: Columns) -> Columns:
    """The normal in space of a moving wall. In the plane of `t` and `x`, it is left or right."""
    return normal_without(normal, [TIME])


def normal_without(normal: Columns, names: Container[str]) -> Columns:
    """The unit normal within a section that fixes some coordinates."""
    kept = {name: part for name, part in normal.items() if name not in names}
    if len(kept) == len(normal):
        return normal
    length = sum(part**2 for part in kept.values()) ** 0.5
    return {name: part / (length + (length == 0)) for name, part in kept.items()}


def finite_number(value: Any, what: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{what} must be a finite number, got {value!r}.")
    return number
