"""The weight of each row on cells.

Rows are divided by their response to a smooth change of the fields in their own cell. So a tiny
cell in a corner counts as much as a large one, and conditions count as much as equations.
"""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from acr_optax.pinn._methods import scaling
from acr_optax.pinn._methods.least_squares import norm
from acr_optax.pinn._methods.local.assembly import Assembly
from acr_optax.pinn._methods.local.parts import Jumps, Part, Residuals
from acr_optax.pinn._methods.local.tiling import Patchwork

_STRESS = 30


class Weights(NamedTuple):
    """For some parts.

    Attributes:
        scales: Each field's spread, or for a constant or zero field a size.
        local: Each field's scale in each cell.
        factors: On the values of each part.
        stresses: In each cell, on their `smooth` part, which holds the balances. Else the residual
            that must stay in a corner is lowered by letting heat or mass leak from every cell.
    """

    scales: np.ndarray
    local: np.ndarray
    factors: Sequence[np.ndarray]
    stresses: np.ndarray | None = None

    def stressed(self, part: Part, rows: np.ndarray) -> np.ndarray:
        """Of weighted rows, whose last axis but one is that of the points."""
        stress = 1 if self.stresses is None else self.stresses[list(part.site.cells)].min()
        return rows + part.smooth @ ((stress - 1) * (part.smooth.T @ rows)) if stress > 1 else rows

    def rows(self, parts: Sequence[Part]) -> Iterator[tuple[Part, np.ndarray]]:
        for part, own in zip(parts, self.factors, strict=True):
            yield part, self.stressed(part, own * part.values)

    def size_of(self, parts: Sequence[Part]) -> float:
        sums, sizes = collections.defaultdict(lambda: np.zeros(1)), []
        for part, rows in self.rows(parts):
            if isinstance(part, Residuals) and part.law.is_summed:
                sums[part.law.name] = sums[part.law.name] + rows.sum(0)
            else:
                sizes.append(norm(rows))
        return norm([*sizes, *map(norm, sums.values())])


def sizes_of(assembly: Assembly, state: Patchwork) -> np.ndarray:
    """Each field's spread, or for a constant one a part of its value."""
    values, shares = assembly.values(state), np.concatenate(assembly.shares)
    mean = shares @ values
    spread, level = np.sqrt(shares @ (values - mean) ** 2), abs(mean)
    return np.where(spread > 1e-12 * level, np.maximum(spread, 1e-6 * level), 0.1 * level)


def measured_sizes(assembly: Assembly, parts: Sequence[Part], state: Patchwork) -> np.ndarray:
    """How large each field must be to account for its readings, or 0."""
    strengths = np.zeros(state.modes.shape[1])
    for part in parts:
        if isinstance(part, Residuals) and part.law.condition.measured:
            response, readings = part.responses(state).sum(0), assembly.given[part.law.name]
            assert readings
            weights = scaling.weights_of(part.law.condition, readings, np.ones(len(response)), 1)
            strengths = np.maximum(strengths, weights @ response)
    return np.where(strengths > 0, 1 / strengths, 0)


def weights_of(
    assembly: Assembly,
    parts: Sequence[Part],
    state: Patchwork,
    sizes: np.ndarray | Weights,
    trust: float = 1.0,
    tilt: float = 1.0,
) -> Weights:
    """`trust` is the weight of measurements, and `tilt` that of conditions and faces.

    `sizes` are the fields', or weights whose scales are to be kept.
    """
    responses = [part.responses(state) for part in parts]
    is_kept = isinstance(sizes, Weights)
    scales, local = sizes[:2] if is_kept else _scales(parts, responses, sizes, len(state.cells))
    totals = collections.defaultdict(lambda: np.zeros(1))
    for part, own in zip(parts, responses, strict=True):
        if isinstance(part, Residuals) and part.law.is_summed:
            strengths = np.linalg.norm(own * scales, axis=(0, 2)) * part.site.batch.weights.sum()
            totals[part.law.name] = totals[part.law.name] + strengths

    def factors(part: Part, response: np.ndarray) -> np.ndarray:
        strengths = np.linalg.norm(response * local[list(part.site.cells), None], axis=(0, 2))
        if isinstance(part, Jumps):
            return tilt / strengths
        law, weights = part.law, part.site.batch.weights[:, None]
        by_unknowns = scaling.rms(part.slopes[..., len(law.reads) :]) @ state.units
        strengths = scaling.nonzero(np.where(strengths > 0, strengths, by_unknowns))
        if law.is_summed:
            return weights / scaling.nonzero(totals[law.name])
        if law.condition.measured and (readings := assembly.given[law.name]):
            return weights**0.5 * scaling.weights_of(law.condition, readings, strengths, trust)
        factor = part.branch_factors(state, scales) if law.is_equation else tilt
        return factor * part.shares[:, None] ** 0.5 / strengths

    return Weights(scales, local, list(map(factors, parts, responses)))


def stresses_of(parts: Sequence[Part], state: Patchwork) -> np.ndarray:
    """Low where a layer may be unresolved, since exact balances would make the fields swing."""
    shares = np.ones(len(state.cells))
    for part in parts:
        if isinstance(part, Residuals) and part.law.is_equation:
            np.minimum.at(shares, part.site.cells[0], part.leading_share(state))
    return np.clip(2 * _STRESS * shares, 1, _STRESS)


def _scales(
    parts: Sequence[Part], responses: Sequence[np.ndarray], sizes: np.ndarray, cells: int
) -> tuple[np.ndarray, np.ndarray]:
    """In a cell, a field is at least as large as it takes to matter there.

    A pressure that balances viscous forces grows as the cells shrink.
    """
    needed = np.full((cells, len(sizes)), np.inf)
    for part, (response, *_) in zip(parts, responses, strict=True):
        if isinstance(part, Residuals) and part.law.is_equation:
            others, cell = (response * sizes) @ (1 - np.eye(len(sizes))), part.site.cells[0]
            own = np.where((response > 0) & (others > 0), others / response, np.inf).min(0)
            needed[cell] = np.minimum(needed[cell], own)
    least = np.nan_to_num(needed.min(0), posinf=0)
    scales = np.where(sizes > 0, np.maximum(sizes, 1e-3 * least), scaling.nonzero(least))
    return scales, np.maximum(scales, np.nan_to_num(needed, posinf=0))
