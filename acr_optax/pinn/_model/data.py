"""Measurements: how users state them, and how they are read against a problem."""

import copy
import dataclasses
import datetime
import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import checks
from acr_optax.pinn._model.layout import Declarations
from acr_optax.pinn._model.materials import SLACK
from acr_optax.pinn._model.notation import Notation
from acr_optax.pinn._model.terms import check_weight_and_batch
from acr_optax.pinn._tables import read_table


class Table(NamedTuple):
    """Measurements that have been read. A quantity is a field, or one of `measures`.

    Attributes:
        points: A row for each, with the problem's coordinates in its order.
        values: By quantity, with NaN in the gaps.
        noise: Each reading's standard deviation, for the quantities that state one.
        measures: The expression of each quantity that is not just a field.
    """

    points: np.ndarray
    values: dict[str, np.ndarray]
    noise: dict[str, np.ndarray]
    measures: dict[str, Callable[..., Any]]


class Data:
    """Measurements: `Data("sensors.csv", noise=0.02)` or `Data(t=..., x=..., u=...)`.

    Args:
        source: A CSV, `.xlsx`, `.npz` or `.mat` file, or a mapping of arrays.
        noise: The standard deviation of a reading: a number, the name of a column, an array beside
            other arrays, or a dict of these by field. `solve` estimates what is not given.
        measures: For a column that is no field, what it measures, written like a residual:
            `{"q": lambda T, x, k: -k * T.d("x")(x)}`.
        gaps: Whether an empty or NaN reading is a gap in the log, and no error.
        weight: For `train`, the factor on the mean squared misfit in the loss.
        batch_size: Rows a step. By default all, up to the run's `batch_size`.
        columns: The file's name for a coordinate or field, as in `{"u": "usol"}`.
        axes: The coordinates along the axes of a square grid.
        decimal: `"."` or `","`, for a CSV file that leaves it open.
        origin: Where `t` holds dates or clock times, the one from which it counts seconds.
        **arrays: The coordinates and fields by name, in place of `source`.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        *,
        noise: Any = None,
        measures: Mapping[str, Callable[..., Any]] | None = None,
        gaps: bool = False,
        weight: float = 1.0,
        batch_size: int | None = None,
        columns: Mapping[str, str] | None = None,
        axes: Sequence[str] | None = None,
        decimal: str | None = None,
        origin: str | datetime.date | datetime.time | None = None,
        **arrays: Any,
    ) -> None:
        if (source is None) == (not arrays):
            raise TypeError("Data takes either a file or arrays by name, as in Data(x=..., u=...)")
        check_weight_and_batch(weight, batch_size)
        if not isinstance(gaps, bool | np.bool_):
            raise ValueError(f"gaps must be True or False, got {gaps!r}")
        self.weight = weight
        self.batch_size = batch_size
        self._source = arrays if source is None else source
        self._noise = {} if noise is None else noise
        self._measures = {} if measures is None else measures
        self._has_gaps = gaps
        self._format: dict[str, Any] = {
            "columns": columns,
            "axes": axes,
            "decimal": decimal,
            "origin": origin,
        }
        self._table: Table | None = None

    @property
    def table(self) -> Table:
        """Only a problem's own terms, and what `loaded` returns, have one."""
        assert self._table
        return self._table


def loaded(data: Data, problem: Declarations) -> Data:
    """The same measurements, checked and held in memory."""
    result = copy.copy(data)
    table = result._table = _read(data, problem)
    # Another problem may take this term over, when its file is gone.
    result._source = dict(zip(problem.domain.coordinates, table.points.T, strict=True))
    result._source |= table.values
    result._noise = table.noise
    result._measures = table.measures
    result._has_gaps = True
    result._format = {}
    return result


def read_measurements(data: Data, problem: Declarations) -> dict[str, np.ndarray]:
    """All the numbers of a loaded `Data` as finite columns, by which a run's folder knows it."""
    table = data.table
    columns = dict(zip(problem.domain.coordinates, table.points.T, strict=True)) | table.values
    columns |= {_noise_of(name): column for name, column in table.noise.items()}
    gaps = {f"gaps in {n}": np.isnan(values) * 1.0 for n, values in table.values.items()}
    columns |= {name: column for name, column in gaps.items() if column.any()}
    return {name: np.nan_to_num(column) for name, column in columns.items()}


def points_and_values(data: Data) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The points as rows, and the fields, of a loaded `Data` that stands for a true solution."""
    if data.table.measures:
        raise ValueError("a reference holds the fields themselves, and takes no measures")
    return data.table.points, data.table.values


def _read(data: Data, problem: Declarations) -> Table:
    source = data._source
    coordinates = problem.domain.coordinates
    measures = _checked_measures(data._measures, coordinates)
    measures = {name: problem.notation.plain(measure) for name, measure in measures.items()}
    noise = dict(data._noise) if isinstance(data._noise, Mapping) else {None: data._noise}
    source, measures, noise = _in_plain_fields(problem.notation, source, measures, noise)
    quantities = list(dict.fromkeys([*problem.fields, *measures]))

    renames = dict(data._format.get("columns") or {})
    listed = {_noise_of(name): level for name, level in noise.items() if np.ndim(level)}
    if listed and isinstance(source, str | os.PathLike):
        raise ValueError("for a file, noise is a number or the name of a column, not an array")
    source = {**source, **listed} if listed else source  # pyright: ignore[reportGeneralTypeIssues]
    renames |= {_noise_of(name): level for name, level in noise.items() if isinstance(level, str)}
    shared = [c for c in coordinates if all(c in axes for axes in problem.fields.values())]
    readings = [*quantities, *(n for n in map(_noise_of, noise) if n in renames | listed)]
    reading: dict[str, Any] = data._format | {"columns": renames}
    columns = read_table(
        source,
        shared,
        [*(c for c in coordinates if c not in shared), *readings],
        **reading,
        gaps=readings if data._has_gaps else (),
        spans={name: high - low or np.inf for name, (low, high) in problem.domain.bounds.items()},
    )

    values = _values(columns, quantities, measures)
    for name, (low, high) in problem.domain.bounds.items():
        if name not in columns:
            if any(name in _coordinates_of(quantity, measures, problem) for quantity in values):
                raise ValueError(f"the data have no column for the coordinate {name!r}")
            columns[name] = np.full_like(next(iter(values.values())), low)
        check_range(name, (columns[name].min(), columns[name].max()), (low, high))
    points = np.stack([columns[name] for name in coordinates], axis=1)
    return Table(points, values, _noise(noise, columns, values), measures)


def _in_plain_fields(
    notation: Notation, source: Any, measures: Mapping[str, Any], noise: Mapping[Any, Any]
) -> tuple[Any, dict[str, Any], dict[Any, Any]]:
    """A vector or a complex reading is one of each of its parts, all with the same noise."""
    arrays = source if isinstance(source, Mapping) else {}
    measured = [name for name in measures if np.iscomplexobj(arrays.get(name, 0))]
    notation = dataclasses.replace(notation, complex_fields=[*notation.complex_fields, *measured])
    plain = {name: measure for name, measure in measures.items() if name not in measured}
    for name in measured:
        for part, take in zip(notation.parts(name), (jnp.real, jnp.imag), strict=True):
            plain[part] = dataclasses.replace(
                measures[name], stated=_part_of(measures[name].stated, take)
            )
    noise = {
        part: level
        for name, level in noise.items()
        for part in (notation.parts(name) if name else [None])
    }
    return notation.split(arrays) if arrays else source, plain, noise


def _part_of(function: Callable[..., Any], take: Callable[[Any], Any]) -> Callable[..., Any]:
    return functools.wraps(function)(lambda **values: take(function(**values)))


def _checked_measures(measures: Any, coordinates: Sequence[str]) -> dict[str, Callable[..., Any]]:
    if not isinstance(measures, Mapping) or not all(
        isinstance(name, str) and callable(function) for name, function in measures.items()
    ):
        raise ValueError(
            "measures must map a column's name to a function, as in "
            f"{{'slope': lambda u, x: u.d('x')(x)}}, got {measures!r}"
        )
    for name in set(measures) & set(coordinates):
        raise ValueError(f"{name!r} is a coordinate, so it cannot be one of the measures")
    return dict(measures)


def _values(
    columns: Mapping[str, np.ndarray], quantities: Sequence[str], measures: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    for name in measures.keys() - columns.keys():
        raise ValueError(
            f"the data have no column for {name!r} of the measures; "
            f"name one with columns={{{name!r}: ...}}"
        )
    if not (values := {name: columns[name] for name in quantities if name in columns}):
        raise ValueError(
            f"the data have no column for a field ({', '.join(quantities)}); "
            f"name one with columns={{{quantities[0]!r}: ...}}"
        )
    for name, column in values.items():
        if np.isnan(column).all():
            raise ValueError(f"the column of {name!r} has nothing but gaps")
    return values


def _noise(
    stated: Mapping[Any, Any],
    columns: Mapping[str, np.ndarray],
    values: Mapping[str, np.ndarray],
) -> dict[str, np.ndarray]:
    """`stated` has the key `None` for what holds for all quantities."""
    noise = {}
    for key, given in stated.items():
        if key is not None:
            checks.one_of("measured column in noise:", key, values)
        if _noise_of(key) not in columns:
            checks.positive(_noise_of(key), np.asarray(given).item())
        for name in values if key is None else [key]:
            is_gap = np.isnan(values[name])
            noise[name] = np.where(is_gap, np.nan, columns.get(_noise_of(key), given))
            if len(bad := np.flatnonzero(~is_gap & ~(noise[name] > 0))):
                raise ValueError(
                    f"the noise of {name} must be above 0, and is {noise[name][bad[0]]:g} in "
                    f"row {bad[0] + 1} of the readings"
                )
    return noise


def _noise_of(quantity: str | None) -> str:
    return f"the noise of {quantity}" if quantity else "the noise"


def _coordinates_of(quantity: str, measures: Mapping[str, Any], problem: Declarations) -> set[str]:
    names = [quantity]
    if quantity in measures:
        names = inspect.signature(measures[quantity].stated).parameters
    plain = (part for name in names for part in problem.notation.parts(name))
    return {axis for name in plain for axis in problem.fields.get(name, [name])}


def check_range(name: str, extent: tuple[float, float], bounds: tuple[float, float]) -> None:
    low, high = bounds
    slack = SLACK * (high - low)
    if extent[0] < low - slack or extent[1] > high + slack:
        raise ValueError(
            f"{name} runs from {extent[0]:g} to {extent[1]:g}, "
            f"outside the domain's {low:g} to {high:g}"
        )
