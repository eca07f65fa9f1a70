"""Which modes of a spectral network are in use, and which more it needs."""

import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np

from acr_optax.pinn._methods.scaling import DECAY, Space
from acr_optax.pinn._model.layout import Layout, Params
from acr_optax.pinn._model.network import Network


@dataclasses.dataclass(frozen=True)
class Basis:
    """The modes within an ellipsoid whose half-axes are `degrees`.

    Attributes:
        apart: An axis that has all its degrees beside every other mode. That is time in a block,
            since short waves are also the fast ones.
    """

    layout: Layout
    degrees: tuple[int, ...]
    apart: int | None

    def space(self, network: Network) -> Space:
        columns, owners, degrees = self._modes(network)
        unknowns = len(self.layout.guesses)
        weights = sum(
            leaf.size for m in network.modules.values() for leaf in jax.tree.leaves(m.shapes)
        )
        return Space(
            np.append(columns, weights + np.arange(unknowns)),
            np.append(owners, np.full(unknowns, -1)),
            np.append(DECAY ** np.minimum(degrees.sum(1), 100), np.zeros(unknowns)),
        )

    def tails(self, network: Network, loads: np.ndarray) -> np.ndarray:
        """For each axis, the residual that its last degrees account for."""
        _, _, degrees = self._modes(network)
        squares = (degrees / np.maximum(self.degrees, 1)) ** 2
        is_last = self.coarser()._reach(degrees) > 1
        shares = (
            is_last[:, None]
            * squares
            * (self._in_ellipsoid / np.maximum(self._reach(degrees), 1e-9)[:, None])
        )
        if self.apart is not None:
            shares[:, self.apart] = degrees[:, self.apart] > self.coarser().degrees[self.apart]
        return np.sqrt(loads[: len(degrees)] ** 2 @ shares)

    def coarser(self) -> "Basis":
        """By two degrees at least, since a symmetric field has only every other one."""
        degrees = tuple(degree - 2 * max(degree // 20, 1) for degree in self.degrees)
        return dataclasses.replace(self, degrees=degrees)

    def scaled(self, factors: Any) -> "Basis":
        degrees = 2 * np.maximum(np.round(np.multiply(self.degrees, factors) / 2), 3)
        return dataclasses.replace(self, degrees=tuple(degrees.astype(int).tolist()))

    def count(self) -> float:
        """About how many parameters it has."""

        def of_field(own: tuple[str, ...]) -> float:
            axes = [self.layout.coordinates.index(name) for name in own]
            curved = sum(axis != self.apart for axis in axes)
            ball = (math.pi / 4) ** (curved / 2) / math.gamma(curved / 2 + 1)
            pieces = len(self.layout.materials.of_field(own))
            return pieces * ball * math.prod(self.degrees[axis] + 1 for axis in axes)

        return sum(map(of_field, self.layout.fields.values()))

    @functools.cached_property
    def _in_ellipsoid(self) -> np.ndarray:
        return np.arange(len(self.degrees)) != self.apart

    def _reach(self, degrees: np.ndarray) -> np.ndarray:
        return (degrees / np.maximum(self.degrees, 1)) ** 2 @ self._in_ellipsoid

    def _modes(self, network: Network) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The place, the field and the degrees of each mode in use."""
        layout, owners, degrees = self.layout, [], []
        for part, module in sorted(network.modules.items(), key=lambda item: item[1].name):
            own = part.coordinates
            *indices, outputs = np.indices(module.shapes["modes"].shape).reshape(len(own) + 1, -1)
            rows = np.zeros((len(outputs), len(self.degrees)), int)
            for name, index, periodic in zip(own, indices, network.periodic(part), strict=True):
                # A sine and its cosine count alike.
                rows[:, layout.coordinates.index(name)] = index + index % 2 * periodic
            owners.append(np.array([list(layout.fields).index(n) for n in module.fields])[outputs])
            degrees.append(rows)
        owners, degrees = np.concatenate(owners), np.concatenate(degrees)
        used = (self._reach(degrees) <= 1 + 1e-9) & (degrees <= self.degrees).all(1)
        return np.flatnonzero(used), owners[used], degrees[used]


def resized(params: Params, network: Network) -> Params:
    """The same fields, for a network with room for other numbers of modes."""

    def fit(modes: np.ndarray, wanted: Any) -> np.ndarray:
        modes = modes[tuple(map(slice, wanted.shape))]
        return np.pad(modes, [(0, b - a) for a, b in zip(modes.shape, wanted.shape, strict=True)])

    shapes = {module.name: module.shapes for module in network.modules.values()}
    return {**params, "networks": jax.tree.map(fit, params["networks"], shapes)}


def held(params: Params, network: Network, end: int = 1) -> Params:
    """Fields that stay for all time as these are at their end, or for -1 at their start."""
    networks = {}
    for (own, _), module in network.modules.items():
        modes = np.moveaxis(params["networks"][module.name]["modes"], own.index("t"), 0)
        still = np.zeros_like(modes)
        still[0] = np.polynomial.chebyshev.chebval(end, modes)
        networks[module.name] = {"modes": np.moveaxis(still, 0, own.index("t"))}
    return {**params, "networks": networks}
