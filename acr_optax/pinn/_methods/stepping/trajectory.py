"""The result of a pass through time, read in NumPy or as the parameters of a Flax module."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.stepping.mesh import TensorMesh
from acr_optax.pinn._methods.stepping.terms import PointwiseTerm
from acr_optax.pinn._model.derivatives import TIME, Request
from acr_optax.pinn._model.grid import CUBICS, UNUSED, Grid
from acr_optax.pinn._model.layout import BlockParams
from acr_optax.pinn._results.solution import Solution


class Trajectory(NamedTuple):
    """The solution for the first row of `unknowns`, and its derivative along each other row.

    Attributes:
        steps: The two ends of each.
        values: By (step, stage, entry, member).
        sizes: For each field, the size at which it would matter to the others.
        least_error: The share of a constraint that could not be met.
    """

    mesh: TensorMesh
    unknowns: np.ndarray
    steps: np.ndarray
    values: np.ndarray
    sizes: np.ndarray
    least_error: float

    @property
    def drift(self) -> np.ndarray:
        """Of each field, if the rounding of high derivatives adds up over all steps and nodes."""
        return 10 * np.finfo(float).eps * self.sizes * len(self.steps) * self.mesh.size**0.5

    def first(self) -> "Trajectory":
        return self._replace(unknowns=self.unknowns[:1], values=self.values[..., :1])

    def read(self, read: Request, points: np.ndarray) -> np.ndarray:
        """By (member, point)."""
        layout = self.mesh.layout
        order = sum(layout.fields[read.field][axis] == TIME for axis in read.axes)
        times = points @ np.equal(layout.coordinates, TIME)
        steps = np.searchsorted(self.steps[:-1, 1], times)
        starts, stops = self.steps[steps].T
        weights = cubic_weights(np.clip((times - starts) / (stops - starts), 0, 1), order)
        weights /= (stops - starts)[:, None] ** order
        stencils = self.mesh.sample(read, points, self.mesh.width)
        rows = np.repeat(np.arange(len(points)), np.diff(stencils.indptr))
        parts = np.einsum(
            "ns,nsm->mn", weights[rows], self.values[steps[rows], :, stencils.indices]
        )
        return np.add.reduceat(parts * stencils.data, stencils.indptr[:-1], axis=1)

    def fields(self, points: np.ndarray) -> np.ndarray:
        """By (member, point, field)."""
        return np.dstack([self.read(Request(name, ()), points) for name in self.mesh.layout.fields])

    def residuals(self, term: PointwiseTerm, batch: Batch) -> np.ndarray:
        """By (member, component, point)."""
        inputs = np.hstack(
            [self.unknowns[:, :0], *(self.read(*place) for place in term.places(batch))]
        )
        return term(
            inputs.reshape(len(inputs), len(term.reads), len(batch.points)), self.unknowns, batch
        )

    def solution(self, statement: Statement) -> Solution:
        layout = self.mesh.layout
        frame = layout.frame()
        members = len(self.unknowns)
        sizes = {TIME: len(self.steps)}
        for patch in self.mesh.patches:
            for name, axis in patch.axes.items():
                sizes[name] = max(sizes.get(name, 0), len(axis.padded))
        model = Grid(
            tuple(sizes[name] for name in layout.bounds),
            layout.time_axis if TIME in layout.bounds else None,
            self.mesh.width,
            origin=self.mesh.width // 2,  # high powers of a longer distance would cost digits
        )
        network = statement.network(model)

        networks = {}
        for patch, (part, module) in zip(self.mesh.patches, network.modules.items(), strict=True):
            bounds = {**layout.bounds, **network.inner_bounds(part)}
            params = {"steps": _scaled(self.steps, bounds.get(TIME, (0, 1)))}
            entries = patch.entries
            for number, (name, axis) in enumerate(patch.axes.items()):
                nodes = np.full(sizes[name], UNUSED)
                nodes[: len(axis.padded)] = _scaled(axis.padded, bounds[name])
                params[f"nodes_{number}"] = nodes
                params[f"polynomials_{number}"] = _polynomials(nodes, model.width, model.origin)
                entries = entries.take(np.resize(axis.numbers, len(nodes)), number)
            params = {
                name: np.multiply.outer(np.eye(members)[0], array) for name, array in params.items()
            }
            values = np.moveaxis(self.values, -1, 0).take(entries, axis=-1)
            networks[module.name] = params | {"values": values}
        unknowns = dict(zip(layout.guesses, (self.unknowns / frame.units).T, strict=True))
        return Solution(network, [BlockParams({"networks": networks, "unknowns": unknowns}, frame)])


def cubic_weights(shares: Any, order: int) -> np.ndarray:
    """By (share of a step, stage): a derivative of the cubic through the stages."""
    cubics = np.polynomial.polynomial.polyder(CUBICS, order) if order else CUBICS
    return shares[:, None] ** np.arange(len(cubics)) @ cubics


def _scaled(x: np.ndarray, bounds: Sequence[float]) -> np.ndarray:
    return (x - np.mean(bounds)) * (2 / np.ptp(bounds))


def _polynomials(nodes: np.ndarray, width: int, origin: int) -> np.ndarray:
    stencils = np.lib.stride_tricks.sliding_window_view(nodes[nodes < UNUSED], width)
    lengths = np.ptp(stencils, axis=1)[:, None, None]
    powers = np.arange(width)
    inverses = np.linalg.inv(((stencils - stencils[:, [origin]])[..., None] / lengths) ** powers)
    return np.resize(inverses / lengths ** powers[:, None], (len(nodes), width, width))
