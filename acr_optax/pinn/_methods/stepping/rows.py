"""A term's part of the discrete system: sparse maps from the state to its inputs, and back."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from scipy import sparse

from acr_optax.pinn._loss.collocation import joined
from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._methods.stepping.mesh import TensorMesh
from acr_optax.pinn._methods.stepping.terms import PointwiseTerm
from acr_optax.pinn._model.derivatives import TIME

_DIFFERENCE = 1e-6  # of a tangent


class TermSample(NamedTuple):
    """Some points of a term.

    Attributes:
        inputs: From `(y, y', y'')` to the term's inputs, in the order (input, point).
        weights: Of the residuals, by (row, point).
        components: Whether it counts for each.
    """

    batch: Batch
    inputs: sparse.csr_array
    weights: sparse.csr_array
    components: Any = True


class Limiter(Protocol):
    """A nonlinear map from the state to more inputs."""

    def __call__(self, states: np.ndarray) -> np.ndarray: ...

    def jacobian(self, state: np.ndarray) -> sparse.csr_array: ...


@dataclasses.dataclass
class TermRows:
    """`jets` stacks the state and its first two derivatives in time.

    Attributes:
        inputs: From the jets to the term's inputs, in the order (input, point).
        weights: From its residuals, in the order (component, point), to the system's rows.
        limiters: Each with the map from its results to the inputs.
    """

    term: PointwiseTerm
    batch: Batch
    inputs: sparse.csr_array
    weights: sparse.csr_array
    limiters: list[tuple[Limiter, sparse.csc_array]] = dataclasses.field(default_factory=list)

    @classmethod
    def of(
        cls, term: PointwiseTerm, samples: Sequence[TermSample], rows: np.ndarray, size: int
    ) -> "TermRows":
        """`rows` has the system's row for each (component, row of the samples), or -1."""
        batch = joined([sample.batch for sample in samples])
        inputs = cast(sparse.csr_array, sparse.vstack([sample.inputs for sample in samples], "csr"))
        numbers = [
            np.repeat(range(len(term.reads)), len(sample.batch.points)) for sample in samples
        ]
        inputs = inputs[np.argsort(np.concatenate(numbers), kind="stable")]
        counted = np.transpose(
            [np.broadcast_to(sample.components, term.components) for sample in samples]
        )
        blocks = [
            sparse.hstack(
                [sample.weights * bool(counts) for sample, counts in zip(samples, row, strict=True)]
            )
            for row in counted
        ]
        weights = selection(rows.ravel(), size) @ sparse.block_diag(blocks)
        return cls(term, batch, inputs, sparse.csr_array(weights))

    def residuals(self, times: np.ndarray, jets: np.ndarray, unknowns: np.ndarray) -> np.ndarray:
        """From columns of jets, in the order (member, time), to columns of the rows."""
        shape = len(self.term.reads), len(self.batch.points), len(unknowns), len(times)
        inputs = self._inputs(jets, len(times)).reshape(shape).transpose(2, 0, 1, 3)
        inputs = inputs.reshape(*inputs.shape[:2], shape[1] * len(times))
        found = self.term(inputs, unknowns, self._at(times))
        found = found.reshape(len(unknowns), -1, len(times)).swapaxes(0, 1)
        return self.weights @ found.reshape(len(found), -1)

    def slopes(self, time: float, jets: np.ndarray, unknowns: np.ndarray) -> np.ndarray:
        """By (component, input, point)."""
        inputs = self._inputs(jets[:, None], 1).reshape(-1, len(self.batch.points))
        slopes = self.term.slopes(inputs, unknowns, self._at(np.array([time])))
        return np.where(np.isfinite(slopes), slopes, 0)  # a root has none at zero

    def jacobian(self, time: float, jets: np.ndarray, unknowns: np.ndarray) -> sparse.csr_array:
        slopes = self.slopes(time, jets, unknowns).swapaxes(1, 2)
        columns = np.arange(self.inputs.shape[0]).reshape(slopes.shape[::-1][:2]).T  # pyright: ignore[reportOptionalSubscript]
        starts = slopes.shape[2] * np.arange(self.weights.shape[1] + 1)  # pyright: ignore[reportOptionalSubscript]
        parts = slopes.ravel(), np.resize(columns, slopes.size), starts
        weighted = self.weights @ sparse.csr_array(parts, (len(starts) - 1, columns.size))
        jacobian = weighted @ self.inputs
        for limiter, places in self.limiters:
            limited = weighted @ places @ limiter.jacobian(jets[: len(jets) // 3])
            limited.resize(jacobian.shape)
            jacobian += limited
        return jacobian

    def dependence(self, time: float) -> list[sparse.csr_array]:
        """The sizes of its Jacobians by `y`, `y'` and `y''`, at states of no special kind."""
        jets = np.random.default_rng(0).uniform(1, 2, self.inputs.shape[1])  # pyright: ignore[reportOptionalSubscript]
        whole = sum(abs(self.jacobian(time, size * jets, self.term.guesses)) for size in (0.3, 200))
        size = len(jets) // 3
        return [sparse.csr_array(whole)[:, n * size : (n + 1) * size] for n in range(3)]

    def _inputs(self, jets: np.ndarray, times: int) -> np.ndarray:
        inputs = self.inputs @ jets
        states = jets[: len(jets) // 3, :times]
        tangents = jets[: len(jets) // 3, times:]
        for limiter, places in self.limiters:
            found = limiter(states)
            if members := tangents.shape[1] // times:
                moved = limiter(np.tile(states, members) + _DIFFERENCE * tangents)
                found = np.hstack([found, (moved - np.tile(found, members)) / _DIFFERENCE])
            inputs += places @ found
        return inputs

    def _at(self, times: np.ndarray) -> Batch:
        points = np.repeat(self.batch.points, len(times), axis=0)
        points.reshape(-1, len(times), points.shape[1])[..., self.term.is_time] = times[:, None]
        extra = {name: np.repeat(array, len(times), 0) for name, array in self.batch.extra.items()}
        return Batch(points, None, extra)


def sample_of(
    mesh: TensorMesh, term: PointwiseTerm, batch: Batch, is_kept: Any = True, width: int = 0
) -> TermSample:
    """With a row for each point. The inputs that are not kept are zero."""
    count = len(batch.points)
    is_kept = np.broadcast_to(is_kept, len(term.reads))
    parts = []
    number = 0
    for read, points in term.places(batch):
        shape = len(points), 3 * mesh.size
        stencils = mesh.sample(read, points, width) if is_kept[number] else sparse.csr_array(shape)
        columns = stencils.indices + mesh.size * term.along[number].count(TIME)
        parts.append(sparse.csr_array((stencils.data, columns, stencils.indptr), shape))
        number += len(points) // count
    inputs = sparse.vstack(parts, format="csr")
    return TermSample(batch, inputs, sparse.eye_array(count, format="csr"))  # pyright: ignore[reportArgumentType]


def batch_at(points: np.ndarray, **extra: np.ndarray) -> Batch:
    return Batch(points, np.ones(len(points)), extra)


def selection(rows: np.ndarray, count: int) -> sparse.csc_array:
    """The matrix that moves each entry of a vector to one of `count` rows, or for -1 drops it."""
    (columns,) = np.nonzero(rows >= 0)
    return sparse.csc_array((np.ones(len(columns)), (rows[columns], columns)), (count, len(rows)))
