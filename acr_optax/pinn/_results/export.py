"""A solution as a serialised JAX program, which predicts without the code that defined it."""

from collections.abc import Sequence

import jax
import jax.export
import numpy as np

from acr_optax.pinn._model.network import Params
from acr_optax.pinn._results.solution import Solution, in_chunks


def serialise(solution: Solution) -> bytes:
    dimension = len(solution.networks[0].layout.bounds)
    with jax.enable_x64(solution.dtype == np.float64):
        points = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"n, {dimension}"), solution.dtype)
        platforms = ("cpu", "cuda", "rocm", "tpu")
        exported = jax.export.export(jax.jit(solution.traced_fields), platforms=platforms)(points)
    return bytes(exported.serialize())


class ExportedSolution:
    def __init__(self, program: bytes, params: Sequence[Params]) -> None:
        self.params = params
        self._program = jax.export.deserialize(bytearray(program))
        self._compiled = jax.jit(self._program.call)

    def fields(self, points: np.ndarray) -> np.ndarray:
        dtype = self._program.in_avals[0].dtype
        with jax.enable_x64(dtype == np.float64):
            return in_chunks(self._compiled, points.astype(dtype))
