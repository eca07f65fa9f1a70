"""Rewrites the vectors, complex fields and laws of users in plain real fields and unknowns."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._model.calculus import FieldView, Scope, call_in, needs_tracing
from acr_optax.pinn._model.derivatives import TIME, call_by_name, fields_among
from acr_optax.pinn._model.laws import LAW_SIZE, law_at


@dataclasses.dataclass(frozen=True)
class Notation:
    """What a problem's functions may name beside its plain fields. A folder stores it.

    Attributes:
        parameters: The coordinates that are neither time nor space.
        laws: The range of each.
    """

    coordinates: Sequence[str] = ()
    parameters: Sequence[str] = ()
    vector_fields: Sequence[str] = ()
    complex_fields: Sequence[str] = ()
    laws: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)

    @property
    def compounds(self) -> list[str]:
        """The fields that are made of several plain ones."""
        return list(dict.fromkeys([*self.vector_fields, *self.complex_fields]))

    def parts(self, field: str) -> list[str]:
        """The plain fields that it is made of, such as `u_x` or `p_real`."""
        axes = [f"_{name}" for name in self.coordinates if name != TIME]
        suffixes = (
            axes if field in self.vector_fields else [""],
            ["_real", "_imag"] if field in self.complex_fields else [""],
        )
        return [field + "".join(suffix) for suffix in itertools.product(*suffixes)]

    def split(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Arrays by plain field. A vector has its components along its last axis, or in a tuple."""
        plain = {}
        for name, value in values.items():
            parts = [value]
            if name in self.vector_fields:
                is_split = isinstance(value, tuple)
                parts = value if is_split else np.moveaxis(np.atleast_1d(value), -1, 0)
            if name in self.complex_fields:
                parts = [take(part) for part in parts for take in (np.real, np.imag)]
            if len(parts) != len(names := self.parts(name)):
                raise ValueError(
                    f"{name} is a vector, so it needs a last axis or a tuple for {', '.join(names)}"
                )
            plain |= zip(names, parts, strict=True)
        return plain

    def joined(self, plain: Mapping[str, Any], xp: Any = np) -> dict[str, Any]:
        """The inverse of `split`."""

        def join(field: str, parts: list[np.ndarray]) -> np.ndarray:
            if field in self.complex_fields:
                parts = [a + 1j * b for a, b in zip(parts[::2], parts[1::2], strict=True)]
            return xp.stack(parts, axis=-1) if field in self.vector_fields else parts[0]

        return {field: join(field, parts) for field, parts in self.grouped(plain).items()}

    def grouped(self, plain: Mapping[str, Any]) -> dict[str, list[Any]]:
        """Values by plain field, in a list for each field as it was stated."""
        owners = {part: field for field in self.compounds for part in self.parts(field)}
        groups: dict[str, list[Any]] = {}
        for name, value in plain.items():
            groups.setdefault(owners.get(name, name), []).append(value)
        return groups

    def plain(self, function: Callable[..., Any], is_term: bool = False) -> "Rewritten":
        """Another problem may take a term over, which is then rewritten anew."""
        stated = function.stated if isinstance(function, Rewritten) else function
        return Rewritten(stated, self, must_be_real=is_term and not self.complex_fields)


@dataclasses.dataclass(eq=False)
class Rewritten:
    """A user's function, as one of plain fields and unknowns."""

    stated: Callable[..., Any]
    notation: Notation
    must_be_real: bool
    _scope: Scope | None = dataclasses.field(default=None, init=False)

    def __call__(self, **values: Any) -> Any:
        if not self._scope:
            scope = Scope(tuple(self.notation.coordinates), tuple(self.notation.parameters))
            self._scope = scope._replace(is_traced=needs_tracing(scope, self._call, values))
        return call_in(self._scope, self._call, values)

    def _call(self, values: Mapping[str, Any]) -> Any:
        notation = self.notation
        seen = {name: value for name, value in values.items() if not is_coefficient(name)}
        for field in [*fields_among(values), *notation.compounds]:
            parts = [values[name] for name in notation.parts(field)]
            point = {name: values[name] for name in parts[0].coordinates}
            kinds = field in notation.vector_fields, field in notation.complex_fields
            seen[field] = FieldView(parts, point, *kinds)
        for name, ends in notation.laws.items():
            coefficients = [values[unknown] for unknown in coefficients_of(name)]
            seen[name] = functools.partial(law_at, ends, coefficients, strict(name) in values)
        result = call_by_name(self.stated, seen)
        if self.must_be_real and any(map(jnp.iscomplexobj, jax.tree.leaves(result))):
            raise ValueError(
                "a residual must be real, or name the complex fields in complex_fields="
            )
        return result


def coefficients_of(name: str, count: int = LAW_SIZE) -> list[str]:
    """The names of the unknowns that a law or a control is made of. No user can give such a one."""
    return [f"{name}[{number}]" for number in range(count)]


def strict(law: str) -> str:
    """The name of an argument that makes a law NaN outside its range."""
    return f"{law}[strict]"


def is_coefficient(name: str) -> bool:
    return name.endswith("]")


def constants(unknowns: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the user has named."""
    return {name: value for name, value in unknowns.items() if not is_coefficient(name)}
