"""Measurements: how users state them, and how they are read against a problem."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from acr_optax.pinn._core import checks
from acr_optax.pinn._geometry import Domain
from acr_optax.pinn._tables import read_table

SLACK = 1e-3  # of a span, by which a point may be outside: files round their coordinates


class Data:
    """Measurements of one or more fields: `Data("sensors.csv")` or `Data(t=..., x=..., u=...)`.

    Args:
        source: A CSV, `.npz` or `.mat` file, or a mapping of arrays.
        weight: The factor on the mean squared misfit in the loss.
        batch_size: Rows a step. By default all, up to the run's `batch_size`.
        columns: The file's name for a coordinate or field, as in `{"u": "usol"}`.
        axes: The coordinates along the axes of a square grid.
        decimal: `"."` or `","`, for a CSV file that leaves it open.
        **arrays: The coordinates and fields by name, in place of `source`.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        *,
        weight: float = 1.0,
        batch_size: int | None = None,
        columns: Mapping[str, str] | None = None,
        axes: Sequence[str] | None = None,
        decimal: str | None = None,
        **arrays: Any,
    ) -> None:
        if (source is None) == (not arrays):
            raise TypeError("Data takes either a file or arrays by name, as in Data(x=..., u=...)")
        check_weight_and_batch(weight, batch_size)
        self.weight, self.batch_size = weight, batch_size
        self._source = arrays if source is None else source
        self._format: dict[str, Any] = {"columns": columns, "axes": axes, "decimal": decimal}


class Named(Protocol):
    """What a problem has settled by the time that its data are read."""

    domain: Domain
    fields: dict[str, tuple[str, ...]]
    unknowns: dict[str, float]


def loaded(data: Data, problem: Named) -> Data:
    """The same measurements, checked and held in memory."""
    return Data(read_measurements(data, problem), weight=data.weight, batch_size=data.batch_size)


def read_measurements(data: Data, problem: Named) -> dict[str, np.ndarray]:
    """A column for every coordinate of the problem, and for each field that `data` holds."""
    coordinates = problem.domain.coordinates
    shared = [c for c in coordinates if all(c in own for own in problem.fields.values())]
    optional = [*(c for c in coordinates if c not in shared), *problem.fields]
    table = read_table(data._source, shared, optional, **data._format)

    measured = [name for name in problem.fields if name in table]
    if not measured:
        raise ValueError(
            f"the data have no column for a field ({', '.join(problem.fields)}); "
            f"name one with columns={{{next(iter(problem.fields))!r}: ...}}"
        )
    for name, (low, high) in problem.domain.bounds.items():
        if name not in table:
            if any(name in problem.fields[field] for field in measured):
                raise ValueError(f"the data have no column for the coordinate {name!r}")
            table[name] = np.full_like(table[measured[0]], low)
        check_range(name, (table[name].min(), table[name].max()), (low, high))
    return table


def points_and_values(data: Data, problem: Named) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The measured points as rows, and the measured fields."""
    table = read_measurements(data, problem)
    points = np.stack([table[name] for name in problem.domain.coordinates], axis=1)
    return points, {name: table[name] for name in problem.fields if name in table}


def check_range(name: str, extent: tuple[float, float], bounds: tuple[float, float]) -> None:
    low, high = bounds
    slack = SLACK * (high - low)
    if extent[0] < low - slack or extent[1] > high + slack:
        raise ValueError(
            f"{name} runs from {extent[0]:g} to {extent[1]:g}, "
            f"outside the domain's {low:g} to {high:g}"
        )


def check_weight_and_batch(weight: float, batch_size: int | None) -> None:
    checks.between("weight", weight, 0)
    if batch_size is not None:
        checks.whole("batch_size", batch_size)
