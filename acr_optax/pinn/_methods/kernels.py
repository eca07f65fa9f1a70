"""Each term's residuals and Jacobian for the host: compiled once, for any number of points."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import deadline, memory
from acr_optax.pinn._core.programs import Compiled
from acr_optax.pinn._loss.conditions import Batch, Block
from acr_optax.pinn._loss.objective import Objective, Residual, on_all
from acr_optax.pinn._methods.normal_equations import slopes
from acr_optax.pinn._model.layout import Params, Piece
from acr_optax.pinn._model.network import Network

# Two more "terms", whose residuals are the fields: as users see them, and before their transforms.
FIELDS, OUTPUTS = "\nfields", "\noutputs"
_ROWS, _FEW_ROWS = 512, 128


class Kernels:
    """Parameters are one vector here, with the unknowns last."""

    def __init__(self, objective: Objective) -> None:
        self.objective, network = objective, objective.network
        self._bare = Network(network.layout, network.model, {}) if network.transforms else network
        leaves, self._structure = jax.tree.flatten(jax.eval_shape(network.init, jax.random.key(0)))
        self._shapes = [leaf.shape for leaf in leaves]
        self._ends = np.cumsum([math.prod(shape) for shape in self._shapes])
        self.size = int(self._ends[-1])
        self._program = functools.cache(self._program)

    def unravel(self, vector: Any) -> Params:
        starts = [0, *self._ends]
        parts = zip(starts, self._ends, self._shapes, strict=False)
        return self._structure.unflatten([vector[a:b].reshape(shape) for a, b, shape in parts])

    def ravel(self, params: Params) -> np.ndarray:
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(params)])

    def residuals(self, name: str, vector: np.ndarray, block: Block, batch: Batch) -> np.ndarray:
        """With the axes (point, component)."""
        return np.concatenate(list(self._chunks(name, False, vector, block, batch)))

    def jacobian(
        self, name: str, vector: np.ndarray, block: Block, batch: Batch, columns: np.ndarray
    ) -> np.ndarray:
        """With the axes (point, component, column)."""
        chunks = self._chunks(name, True, vector, block, batch)
        return np.concatenate([chunk.take(columns, axis=2) for chunk in chunks])

    def _chunks(
        self, name: str, of_slopes: bool, vector: np.ndarray, block: Block, batch: Batch
    ) -> Iterator[np.ndarray]:
        term, rows = self.objective.conditions.get(name), len(batch.points)
        is_small = of_slopes or batch.points.shape[1] == 1  # a line has few points to pad
        size = min(_FEW_ROWS if is_small else _ROWS, (term and term.size) or _ROWS)
        is_bare = self._bare is self.objective.network
        program = self._program(FIELDS if name == OUTPUTS and is_bare else name, of_slopes)

        def chunk(start: int, size: int) -> Batch:
            index = np.minimum(start + np.arange(size), rows - 1)
            return jax.tree.map(lambda array: array[index], batch)

        if term and term.usage.elsewhere:
            purpose = memory.Purpose(f"term {name!r}", "the number of points that it reads")
            size = program.rows_that_fit(size, purpose, vector, block, chunk(0, size))
        for start in range(0, rows, size):
            deadline.check()
            yield np.asarray(program(vector, block, chunk(start, size)))[: rows - start]

    def _program(self, name: str, of_slopes: bool) -> Compiled:
        def on_chunk(vector: jax.Array, block: Block, chunk: Batch) -> jax.Array:
            residual, params = self._residual(name, block), self.unravel(vector)
            if of_slopes:
                return slopes(residual, params, chunk, jnp.ones_like(chunk.weights))
            return on_all(residual, params, chunk)

        return Compiled(on_chunk)

    def _residual(self, name: str, block: Block) -> Residual:
        if name in self.objective.conditions:
            return self.objective.at(block).residual(name)
        network = self.objective.network if name == FIELDS else self._bare
        return lambda params, point, extra: network.fields(Piece(params, block.frame), point)
