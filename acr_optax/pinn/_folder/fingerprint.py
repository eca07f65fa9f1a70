"""Tells whether a function is the one that a run was trained with.

A function is its traced program: every operation, and every number in it. So no change can hide,
however small the region that it affects. Another version of JAX or Flax traces the same code to
another program, and only then do its values on thousands of inputs decide.
"""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import flax
import jax
import numpy as np

from acr_optax.pinn._core import precision, programs

# Another processor rounds differently: a constant by a little, and a whole function by more.
_FLOAT32_CONSTANTS = 5e-7
_FLOAT64_CONSTANTS = 1e-12
VALUES = 1e-4


def of_functions(functions: Mapping[str, tuple[Callable[..., Any], np.ndarray]]) -> dict[str, Any]:
    """Each function takes one row of the inputs beside it."""

    def evaluate(inputs: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
        return {name: jax.vmap(_detached(functions[name][0]))(inputs[name]) for name in inputs}

    inputs = {name: rows for name, (_, rows) in functions.items()}
    values = jax.device_get(programs.Compiled(evaluate)(inputs))
    prints = {}
    for name, (function, rows) in functions.items():
        parts = list(programs.parts(jax.make_jaxpr(_detached(function))(rows[0])))
        words = [
            part for part in parts if isinstance(part, str | int) and " at 0x" not in str(part)
        ]
        finite = np.nan_to_num(values[name].astype(float), nan=0, posinf=0, neginf=0)
        size = np.median(abs(finite[finite != 0])) if finite.any() else 1.0
        prints[name] = {
            "tracer": _tracer(),
            "program": hashlib.sha256(repr(words).encode()).hexdigest(),
            "constants": [sketch(part) for part in parts if programs.is_array(part)],
            "values": [sketch(size), sketch(np.arcsinh(finite / size))],
            "calls_back": any("callback" in str(word) for word in words),
        }
    return prints


def of_table(columns: Mapping[str, np.ndarray]) -> dict[str, Any]:
    layout = sorted((name, len(column)) for name, column in columns.items())
    constants = [sketch(columns[name]) for name, _ in layout]
    return {"tracer": None, "program": repr(layout), "constants": constants}


def digits_of_function(function: Callable[..., Any], rows: np.ndarray) -> dict[str, Any]:
    """Its constants as float64 sees them. Those that are narrower get an empty sketch."""
    with precision.in_float64():
        parts = programs.parts(jax.make_jaxpr(_detached(function))(rows[0]))
        arrays = filter(programs.is_array, parts)
        constants = [sketch(array) if array.dtype == np.float64 else [] for array in arrays]
        return {"tracer": _tracer(), "constants": constants}


def digits_of_table(columns: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Likewise. A column that float32 holds exactly may have been computed in it."""
    arrays = [columns[name] for name in sorted(columns)]
    constants = [[] if np.all(a == a.astype(np.float32)) else sketch(a) for a in arrays]
    return {"tracer": None, "constants": constants}


def match(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    has_same_values = _close(first.get("values", []), second.get("values", []), VALUES)
    if first["tracer"] != second["tracer"]:
        return has_same_values
    return (
        first["program"] == second["program"]
        and _close(first["constants"], second["constants"], _FLOAT32_CONSTANTS)
        and (has_same_values or not second.get("calls_back"))  # a trace does not enter a callback
    )


def match_in_float64(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """For two functions that `match`, and have one tracer."""
    pairs = zip(first["constants"], second["constants"], strict=False)
    return all(_close([a], [b], _FLOAT64_CONSTANTS) for a, b in pairs if a and b)


def sketch(array: Any) -> list[float]:
    """A few numbers that move when any element does, and no more than rounding moves them all."""
    numbers = np.nan_to_num(np.asarray(array, complex).ravel(), nan=0.3, posinf=0.5, neginf=0.7)
    numbers = np.real(numbers) + np.pi * np.imag(numbers)
    if len(numbers) <= 1:
        return numbers.tolist()
    directions = (uniform(3, len(numbers)) - 0.5) * np.sqrt(12 / len(numbers))
    return [float(abs(numbers).mean()), *(directions @ numbers).tolist()]


def uniform(*shape: int) -> np.ndarray:
    return np.random.RandomState(0).random_sample(shape)  # NumPy keeps this stream for ever


def _close(first: list[list[float]], second: list[list[float]], tolerance: float) -> bool:
    return list(map(len, first)) == list(map(len, second)) and all(
        np.all(abs(np.subtract(a, b)) <= tolerance * np.abs(a).max(initial=0))
        for a, b in zip(first, second, strict=True)
    )


def _tracer() -> str:
    """Functions are traced as in format 2."""
    return f"2, jax {jax.__version__}, flax {flax.__version__}, {precision.ambient()}"


def _detached(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda row: programs.detached(lambda: function(row))
