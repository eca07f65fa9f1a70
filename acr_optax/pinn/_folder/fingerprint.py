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
_CONSTANTS, _VALUES = 5e-7, 1e-4


def of_functions(functions: Mapping[str, tuple[Callable[..., Any], np.ndarray]]) -> dict[str, Any]:
    """Each function takes one row of the inputs beside it."""

    def evaluate(inputs: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
        return {name: jax.vmap(_detached(functions[name][0]))(inputs[name]) for name in inputs}

    inputs = {name: rows for name, (_, rows) in functions.items()}
    values = jax.device_get(programs.Compiled(evaluate)(inputs))
    tracer = (
        f"2, jax {jax.__version__}, flax {flax.__version__}"  # functions are traced as in format 2
    )
    prints = {}
    for name, (function, rows) in functions.items():
        parts = list(programs.parts(jax.make_jaxpr(_detached(function))(rows[0])))
        words = [
            part for part in parts if isinstance(part, str | int) and " at 0x" not in str(part)
        ]
        finite = np.nan_to_num(values[name].astype(float), nan=0, posinf=0, neginf=0)
        size = np.median(abs(finite[finite != 0])) if finite.any() else 1.0
        prints[name] = {
            "tracer": f"{tracer}, {precision.ambient()}",
            "program": hashlib.sha256(repr(words).encode()).hexdigest(),
            "constants": [sketch(part) for part in parts if programs.is_array(part)],
            "values": [sketch(size), sketch(np.arcsinh(finite / size))],
        }
    return prints


def of_table(columns: Mapping[str, np.ndarray]) -> dict[str, Any]:
    layout = sorted((name, len(column)) for name, column in columns.items())
    constants = [sketch(columns[name]) for name, _ in layout]
    return {"tracer": None, "program": repr(layout), "constants": constants}


def match(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    if first["tracer"] != second["tracer"]:
        return _close(first.get("values", []), second.get("values", []), _VALUES)
    is_same_program = first["program"] == second["program"]
    return is_same_program and _close(first["constants"], second["constants"], _CONSTANTS)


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


def _detached(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda row: programs.detached(lambda: function(row))
