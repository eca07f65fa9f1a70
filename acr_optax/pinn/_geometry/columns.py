"""Points as named columns, and helpers that work on NumPy and JAX arrays alike.

Geometry is written once. NumPy runs it when a domain is built, and JAX when it is sampled.
"""

import contextlib
import functools
import itertools
import operator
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

OFF_CENTRE = 2**0.5 - 1  # a fraction that avoids the round numbers of a drawing


class Draw(NamedTuple):
    """Candidate points. Components missing from `normals` are zero; `kept=None` keeps all."""

    points: Columns
    normals: Columns
    kept: Array | None = None

    def where(self, condition: Array | None) -> "Draw":
        if condition is None:
            return self
        return self._replace(kept=condition if self.kept is None else self.kept & condition)

    def take(self, rows: Array) -> "Draw":
        """Some of the points, all kept. A column that is one number for all stays so."""

        def of(columns: Columns) -> Columns:
            xp = namespace(rows)
            return {n: xp.asarray(c)[rows] if np.ndim(c) else c for n, c in columns.items()}

        return Draw(of(self.points), of(self.normals))


def stacked(columns: Columns, names: Iterable[str], count: int, xp: Any = np) -> Array:
    """An array with a row for each point. A column that is missing is zero."""
    return xp.stack([xp.full(count, columns.get(name, 0), float) for name in names], axis=1)


def without_time(names: Iterable[str]) -> list[str]:
    """The coordinates along which a normal has components."""
    return [name for name in names if name != TIME]


def namespace(*arrays: Array) -> Any:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def tolerance_of(points: Columns) -> float:
    return DOUBLE if next(iter(points.values())).dtype == np.float64 else SINGLE


all_of: Callable[[Iterable[Array]], Array] = functools.partial(functools.reduce, operator.and_)
any_of: Callable[[Iterable[Array]], Array] = functools.partial(functools.reduce, operator.or_)


def and_then(found: Array, test: Callable[[Columns], Array], points: Columns) -> Array:
    """`found & test(points)`. On the host, only the points that were found are tested."""
    if namespace(found, *points.values()) is not np:
        return found & test(points)
    result = np.array(found)
    if result.any():
        result[found] = test({name: column[found] for name, column in points.items()})
    return result


def pick(weights: np.ndarray, unit: Array) -> tuple[Array, Array]:
    """A weighted choice by a uniform number, and its remainder, which is uniform again."""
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


def normal_without(normal: Columns, names: Container[str] = (TIME,)) -> Columns:
    """The unit normal within a section that fixes some coordinates. By default, that in space."""
    kept = {name: part for name, part in normal.items() if name not in names}
    if len(kept) == len(normal):
        return normal
    length = sum(part**2 for part in kept.values()) ** 0.5
    return {name: part / (length + (length == 0)) for name, part in kept.items()}


def ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every `(i, j)` with `starts[i] <= j < stops[i]`."""
    counts = stops - starts
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) + (stops - np.cumsum(counts))[rows]


def finite_number(value: Any, what: str) -> float:
    with contextlib.suppress(TypeError, ValueError):
        if np.isfinite(number := float(value)):
            return number
    raise ValueError(f"{what} must be a finite number, got {value!r}.")
