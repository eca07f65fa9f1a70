"""A control field as a sum of known functions, whose coefficients are unknowns."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._geometry import Box, Domain
from acr_optax.pinn._model.cells import degrees_of
from acr_optax.pinn._model.notation import coefficients_of
from acr_optax.pinn._model.terms import Term

LEVELS = 4  # of a control's resolution, each about twice the last
_INSIDE = 0.998  # of its range, since the arc cosine is steep at its ends
# By the number of its coordinates.
_DEGREES = (48, 20, 8)
_KNOTS = (129, 17, 5)  # along each


@dataclasses.dataclass(frozen=True)
class Control:
    """Chebyshev polynomials or, if it `is_bounded`, hat functions, which keep to their bounds.

    Attributes:
        ranges: Of the field's coordinates.
    """

    field: str
    ranges: Mapping[str, tuple[float, float]]
    is_bounded: bool

    def __post_init__(self) -> None:
        if len(self.ranges) > len(_KNOTS):
            raise ValueError(
                f"the control {self.field} has {len(self.ranges)} coordinates, and the limit is "
                f"{len(_KNOTS)}"
            )

    @functools.cached_property
    def coefficients(self) -> list[str]:
        return coefficients_of(self.field, len(self.shapes(LEVELS)))

    def shapes(self, level: int) -> np.ndarray:
        """Columns of coefficients that span a level. Those of hats are the coarser hats."""
        share = 2.0 ** min(level + 1 - LEVELS, 0)
        if not self.is_bounded:
            degrees = self._degrees.sum(1)
            return np.eye(len(degrees))[:, degrees <= max(degrees.max() * share**0.6, 2)]
        count = _KNOTS[len(self.ranges) - 1]
        coarse = max(int((count - 1) * share), 1) + 1
        hats = 1 - abs(np.linspace(0, coarse - 1, count)[:, None] - np.arange(coarse))
        return functools.reduce(np.kron, [hats.clip(0)] * len(self.ranges))

    def term(self, domain: Domain) -> Term:
        """The one that ties the field to its coefficients."""
        others = {n: low for n, (low, _) in domain.bounds.items() if n not in self.ranges}
        where = Box(periodic=(), **domain.bounds).at(**others) if others else domain  # pyright: ignore[reportArgumentType]
        return Term(self._residual, where)

    def _residual(self, **values: Any) -> jax.Array:
        point = [values[name] for name in self.ranges]
        shares = [(values[name] - low) / (high - low) for name, (low, high) in self.ranges.items()]
        coefficients = jnp.stack([values[name] for name in self.coefficients])
        expansion = self._hats if self.is_bounded else self._polynomials
        return values[self.field](*point) - expansion(coefficients, shares)

    def _polynomials(self, coefficients: jax.Array, shares: Sequence[Any]) -> jax.Array:
        for share, degrees in zip(shares, self._degrees.T, strict=True):
            coefficients *= jnp.cos(degrees * jnp.arccos(_INSIDE * (2 * share - 1)))
        return coefficients.sum()

    def _hats(self, coefficients: jax.Array, shares: Sequence[Any]) -> jax.Array:
        knots = np.linspace(0, 1, _KNOTS[len(shares) - 1])
        for share in shares:
            columns = coefficients.reshape(len(knots), -1)
            coefficients = jax.vmap(functools.partial(jnp.interp, share, knots), 1)(columns)
        return coefficients[0]

    @property
    def _degrees(self) -> np.ndarray:
        return degrees_of(len(self.ranges), _DEGREES[len(self.ranges) - 1])
