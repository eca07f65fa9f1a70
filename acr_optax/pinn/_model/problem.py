"""How users state a problem: a domain, fields, and the terms that should vanish."""

import dataclasses
import keyword
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from acr_optax.pinn._core import checks
from acr_optax.pinn._geometry import Domain
from acr_optax.pinn._model.derivatives import call_by_name
from acr_optax.pinn._tables import read_table

NORMAL = "normal"
SLACK = 1e-3  # of a span, by which a point may be outside: files round their coordinates


@dataclasses.dataclass(frozen=True)
class Term:
    """An equation or a condition: a residual that should vanish on a set of points.

    Args:
        residual: A function for one point that returns a number or a tuple of numbers. Its
            arguments are matched by name: fields, coordinates, unknowns and, on a boundary,
            `normal`.
        where: The set on which it should vanish.
        weight: The factor on its mean square in the loss.
        batch_size: Points a step. By default the run's `batch_size` inside the domain, and a
            quarter of that on a boundary or at a fixed time.
    """

    residual: Callable[..., Any]
    where: Domain
    weight: float = 1.0
    batch_size: int | None = None

    def __post_init__(self) -> None:
        if not callable(self.residual) or not isinstance(self.where, Domain):
            raise TypeError("a Term takes a function and then a domain: Term(residual, box)")
        _check_weight_and_batch(self.weight, self.batch_size)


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
        _check_weight_and_batch(weight, batch_size)
        self.weight, self.batch_size = weight, batch_size
        self._source = arrays if source is None else source
        self._format: dict[str, Any] = {"columns": columns, "axes": axes, "decimal": decimal}


class Problem:
    """A system of differential equations with its conditions and measurements.

    Args:
        domain: Where the solution is wanted. The coordinate named `t` is time.
        terms: The equations, conditions and measurements by name.
        fields: The names of the functions to find, or a mapping from each name to the
            coordinates that it depends on.
        unknowns: Constants to learn, each with a first guess of about the right size.
        transforms: For a field, a function `(raw, *coordinates by name)` of the network's
            output that builds in a condition, a scale or a sign.
        reference: The true solution, used only to score a run: a `Data`, or a function of NumPy
            coordinates by name that returns an array, or a dict of arrays by field.
        guess: For a field, a number or a function of its coordinates by name, from which `solve`
            starts. It picks among several solutions.
    """

    def __init__(
        self,
        domain: Domain,
        terms: Mapping[str, Term | Data],
        *,
        fields: str | Sequence[str] | Mapping[str, str | Sequence[str]] = ("u",),
        unknowns: Mapping[str, float] | None = None,
        transforms: Mapping[str, Callable[..., Any]] | None = None,
        reference: Callable[..., Any] | Data | None = None,
        guess: Mapping[str, Callable[..., Any] | float] | None = None,
    ) -> None:
        if not isinstance(domain, Domain):
            raise TypeError(f"domain must be a Box, Disk, Polygon or Points, got {domain!r}")
        if not isinstance(terms, Mapping) or not terms:
            raise ValueError("terms must map at least one name to a Term or a Data")
        self.domain = domain
        self.fields = _coordinates_by_field(fields, domain.coordinates)
        self.unknowns = {name: float(guess) for name, guess in (unknowns or {}).items()}
        self.transforms, self.guess = dict(transforms or {}), dict(guess or {})

        _check_names([*domain.coordinates, *self.fields, *self.unknowns])
        for name, value in self.unknowns.items():
            checks.between(f"the first guess of {name}", value)
        for name in self.transforms:
            checks.one_of("field in transforms:", name, self.fields)
        for name, first in self.guess.items():
            checks.one_of("field in guess:", name, self.fields)
            if not callable(first):
                checks.between(f"the guess for {name}", first)
        self.terms = {name: _fitted(name, term, self) for name, term in terms.items()}
        # A file is read now, while its path means what the user meant.
        is_table = isinstance(reference, Data)
        self.reference = Data(read_measurements(reference, self)) if is_table else reference


def read_measurements(data: Data, problem: Problem) -> dict[str, np.ndarray]:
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
        _check_range(name, (table[name].min(), table[name].max()), (low, high))
    return table


def points_and_values(data: Data, problem: Problem) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The measured points as rows, and the measured fields."""
    table = read_measurements(data, problem)
    points = np.stack([table[name] for name in problem.domain.coordinates], axis=1)
    return points, {name: table[name] for name in problem.fields if name in table}


def guess_at(problem: Problem, field: str, points: np.ndarray) -> np.ndarray:
    guess, columns = problem.guess[field], zip(problem.domain.coordinates, points.T, strict=True)
    with np.errstate(all="ignore"):
        values = call_by_name(guess, dict(columns)) if callable(guess) else guess
    if not np.isfinite(values).all():
        raise ValueError(f"the guess for {field} must be finite all over the domain")
    return np.broadcast_to(values, len(points))


def _fitted(name: str, term: Term | Data, problem: Problem) -> Term | Data:
    """The term with its file read and its coordinates checked against the problem's."""
    if not isinstance(name, str) or not name or not name.isprintable():
        raise ValueError(f"a term's name must be printable text, got {name!r}")
    if not isinstance(term, Term | Data):
        raise TypeError(f"term {name!r} must be a Term(residual, where) or a Data, got {term!r}")
    domain = problem.domain
    try:
        if isinstance(term, Data):
            table = read_measurements(term, problem)
            return Data(table, weight=term.weight, batch_size=term.batch_size)
        where = term.where.matched(domain.coordinates)
        if set(where.coordinates) != set(domain.coordinates):
            raise ValueError(
                f"its set has the coordinates {where.coordinates}, the problem {domain.coordinates}"
            )
        for coordinate, extent in where.bounds.items():
            _check_range(coordinate, extent, domain.bounds[coordinate])
        return dataclasses.replace(term, where=where)
    except ValueError as error:
        raise ValueError(f"term {name!r}: {error}") from error


def _check_range(name: str, extent: tuple[float, float], bounds: tuple[float, float]) -> None:
    low, high = bounds
    slack = SLACK * (high - low)
    if extent[0] < low - slack or extent[1] > high + slack:
        raise ValueError(
            f"{name} runs from {extent[0]:g} to {extent[1]:g}, "
            f"outside the domain's {low:g} to {high:g}"
        )


def _coordinates_by_field(
    fields: str | Sequence[str] | Mapping[str, str | Sequence[str]], coordinates: tuple[str, ...]
) -> dict[str, tuple[str, ...]]:
    if not isinstance(fields, Mapping):
        fields = dict.fromkeys(_as_names(fields), coordinates)
    result = {name: _as_names(own) for name, own in fields.items()}
    if not result or not all(result.values()):
        raise ValueError("fields needs a field, and each field a coordinate; see unknowns")
    for name, own in result.items():
        for coordinate in own:
            checks.one_of(f"coordinate of {name}:", coordinate, coordinates)
    return result


def _as_names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _check_names(names: list[str]) -> None:
    for name in names:
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise ValueError(f"{name!r} cannot be an argument of a residual; choose another name")
        if [*names, NORMAL].count(name) > 1:
            raise ValueError(
                f"{name!r} is taken: coordinates, fields, unknowns and {NORMAL!r} must all differ"
            )


def _check_weight_and_batch(weight: float, batch_size: int | None) -> None:
    checks.between("weight", weight, 0)
    if batch_size is not None:
        checks.whole("batch_size", batch_size)
