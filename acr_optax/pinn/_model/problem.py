"""How users state a problem: a domain, fields, and the terms that should vanish."""

import dataclasses
import functools
import keyword
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.polynomial import Chebyshev

from acr_optax.pinn._core import checks
from acr_optax.pinn._geometry import Domain, spatial
from acr_optax.pinn._geometry.columns import without_time
from acr_optax.pinn._model import design
from acr_optax.pinn._model.data import Data, check_range, loaded
from acr_optax.pinn._model.derivatives import call_by_name
from acr_optax.pinn._model.integrals import summed
from acr_optax.pinn._model.laws import LAW_SIZE
from acr_optax.pinn._model.materials import Materials, materials_of
from acr_optax.pinn._model.notation import Notation, coefficients_of
from acr_optax.pinn._model.sides import by_piece
from acr_optax.pinn._model.terms import NORMAL, Cost, Integral, Term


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
        pieces: Parts of the domain by name, such as its materials. In each, every field has a
            network of its own, and terms on the interfaces join them.
        vector_fields: Those of the fields that have a component along each axis in space.
        complex_fields: Those that are complex.
        laws: Unknown functions of one argument, each with its range. `solve` fits them, from their
            `guess` if they have one.
        bounds: For an unknown or a control field, its least and largest value, or `None` for
            either.

    Attributes:
        fields: The plain real ones, such as `u_x` or `p_real`.
        unknowns: With the coefficients of laws and controls.
        costs: The weight of each. Among the `terms` theirs is 0, since they need not vanish.
    """

    def __init__(
        self,
        domain: Domain,
        terms: Mapping[str, Term | Integral | Data | Cost],
        *,
        fields: str | Sequence[str] | Mapping[str, str | Sequence[str]] = ("u",),
        unknowns: Mapping[str, float] | None = None,
        transforms: Mapping[str, Callable[..., Any]] | None = None,
        reference: Callable[..., Any] | Data | None = None,
        guess: Mapping[str, Callable[..., Any] | float] | None = None,
        pieces: Mapping[str, Domain] | None = None,
        vector_fields: str | Sequence[str] = (),
        complex_fields: str | Sequence[str] = (),
        laws: Mapping[str, tuple[float, float]] | None = None,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    ) -> None:
        if not isinstance(domain, Domain):
            raise TypeError(f"domain must be a domain, such as a Box, got {domain!r}")
        if not isinstance(terms, Mapping) or not terms:
            raise ValueError("terms must map at least one name to a Term or a Data")
        self.domain = domain
        stated = _coordinates_by_field(fields, domain.coordinates)
        self.notation = notation = _notation(domain, stated, vector_fields, complex_fields, laws)
        self.fields = {part: stated[name] for name in stated for part in notation.parts(name)}
        self.unknowns = {
            name: _first_guess(name, guess) for name, guess in (unknowns or {}).items()
        }
        self.transforms = dict(transforms or {})
        names = [*self.fields, *notation.compounds, *self.unknowns, *notation.laws]
        _check_names([*domain.coordinates, *names])
        for name in self.transforms:
            checks.one_of("field in transforms:", name, self.fields)

        guess = guess or {}
        for name in guess:
            checks.one_of(
                "field in guess:", name, [*self.fields, *notation.compounds, *notation.laws]
            )
        self.guess = _plain_guess(notation, {n: guess[n] for n in guess if n not in notation.laws})
        self.unguessed_laws = [name for name in notation.laws if name not in guess]
        for name, ends in notation.laws.items():
            self.unknowns |= _first_law(name, ends, guess.get(name, 1))

        self.pieces = Materials() if pieces is None else materials_of(pieces, domain)
        self.terms: dict[str, Term | Data] = {}
        self.costs: dict[str, float] = {}
        for name, term in terms.items():
            for label, part in _checked_term(name, term, self).items():
                if self.terms.setdefault(label, part) is not part:
                    raise ValueError(f"two terms are named {label!r}; rename one")
            self.costs |= {name: term.weight} if isinstance(term, Cost) and term.weight else {}
        self.bounds = design.checked_bounds(bounds or {})
        self.controls = design.add_controls(self)
        self.reference = _plain_reference(reference, self)


def guess_at(problem: Problem, field: str, points: np.ndarray) -> np.ndarray:
    guess = problem.guess[field]
    columns = zip(problem.domain.coordinates, points.T, strict=True)
    with np.errstate(all="ignore"):
        values = call_by_name(guess, dict(columns)) if callable(guess) else guess
    if not np.isfinite(values).all():
        raise ValueError(f"the guess for {field} must be finite all over the domain")
    return np.broadcast_to(values, len(points))


def _notation(
    domain: Domain, fields: Mapping[str, Any], vectors: Any, complexes: Any, laws: Any
) -> Notation:
    parameters = [name for name in without_time(domain.coordinates) if name not in spatial(domain)]
    for what, names in (("vector_fields:", vectors), ("complex_fields:", complexes)):
        for name in _as_names(names):
            checks.one_of(f"field in {what}", name, fields)
    if vectors and (parameters or not spatial(domain)):
        raise ValueError(
            "vector_fields needs a domain in space without parameters; name each component as a "
            "field"
        )
    ranges = {}
    for name, ends in (laws or {}).items():
        if np.shape(ends) != (2,) or not np.isfinite(ends).all() or ends[0] >= ends[1]:
            raise ValueError(f"the law {name} needs a finite range (low, high), got {ends!r}")
        ranges[name] = float(ends[0]), float(ends[1])
    return Notation(
        domain.coordinates, parameters, _as_names(vectors), _as_names(complexes), ranges
    )


def _first_guess(name: str, value: Any) -> float:
    if np.iscomplexobj(value):
        raise ValueError(
            f"the unknown {name} must be real; make two of its real and imaginary parts"
        )
    checks.between(f"the first guess of {name}", float(value))
    return float(value)


def _first_law(name: str, ends: Sequence[float], guess: Any) -> dict[str, float]:
    coefficients = np.zeros(LAW_SIZE)
    if callable(guess):
        coefficients = Chebyshev.interpolate(cast(Any, guess), LAW_SIZE - 1, ends).coef
    else:
        coefficients[0] = _first_guess(name, guess)
    if not np.isfinite(coefficients).all():
        raise ValueError(f"the guess for {name} must be finite all over its range")
    return dict(zip(coefficients_of(name), coefficients.tolist(), strict=True))


def _plain_guess(notation: Notation, guess: Mapping[str, Any]) -> dict[str, Any]:
    def part_of(name: str, part: str, /, **coordinates: Any) -> Any:
        return notation.split({name: call_by_name(guess[name], coordinates)})[part]

    functions = [name for name, value in guess.items() if callable(value)]
    plain = notation.split({name: value for name, value in guess.items() if name not in functions})
    for name, value in plain.items():
        checks.between(f"the guess for {name}", np.asarray(value).item())
    for name in functions:
        plain |= {part: functools.partial(part_of, name, part) for part in notation.parts(name)}
    return plain


def _plain_reference(reference: Any, problem: Problem) -> Any:
    """A file is read now, while its path means what the user meant."""
    notation = problem.notation
    if isinstance(reference, Data):
        return loaded(reference, problem)
    if not (reference and notation.compounds):
        return reference

    def plain(**coordinates: Any) -> dict[str, Any]:
        values = call_by_name(reference, coordinates)
        names = list(notation.grouped(problem.fields))
        if not isinstance(values, Mapping):
            is_several = isinstance(values, tuple) and len(names) > 1
            values = dict(zip(names, values if is_several else [values], strict=False))
        return notation.split(values)

    return plain


def _checked_term(name: str, term: Any, problem: Problem) -> Mapping[str, Term | Data]:
    """The term with its file read and its coordinates checked, as one term for each piece."""
    if not isinstance(name, str) or not name or not name.isprintable():
        raise ValueError(f"a term's name must be printable text, got {name!r}")
    if not isinstance(term, Term | Integral | Data | Cost):
        raise TypeError(f"term {name!r} must be a Term(residual, where) or a Data, got {term!r}")
    domain = problem.domain
    with checks.prefixed(f"term {name!r}"):
        if isinstance(term, Data):
            return {name: loaded(term, problem)}
        where = term.where.matched(domain.coordinates)
        lacks_some = set(domain.coordinates) - set(where.coordinates)
        has_others = set(where.coordinates) - set(domain.coordinates)
        if has_others or (lacks_some and not isinstance(term, Integral)):
            raise ValueError(
                f"its set has the coordinates {where.coordinates}, the problem {domain.coordinates}"
            )
        for coordinate, extent in where.bounds.items():
            check_range(coordinate, extent, domain.bounds[coordinate])
        plain = functools.partial(problem.notation.plain, is_term=True)
        if isinstance(term, Cost):
            return {name: Term(plain(term.residual), where, weight=0)}
        if isinstance(term, Integral):
            term = dataclasses.replace(term, integrand=plain(term.integrand), where=where)
            return {name: summed(term, problem)}
        term = dataclasses.replace(term, residual=plain(term.residual), where=where)
        return by_piece(name, term, problem.pieces)


def _coordinates_by_field(
    fields: str | Sequence[str] | Mapping[str, str | Sequence[str]], coordinates: tuple[str, ...]
) -> dict[str, tuple[str, ...]]:
    if not isinstance(fields, Mapping):
        fields = dict.fromkeys(_as_names(fields), coordinates)
    result = {name: _as_names(axes) for name, axes in fields.items()}
    if not result or not all(result.values()):
        raise ValueError("fields needs a field, and each field a coordinate; see unknowns")
    for name, axes in result.items():
        for coordinate in axes:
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
                f"{name!r} is taken: coordinates, fields, unknowns, laws and {NORMAL!r} must "
                "all differ"
            )
