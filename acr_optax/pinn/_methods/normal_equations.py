"""The damped least-squares problem of a Gauss-Newton step, in the smaller of its two forms."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from acr_optax._platform import barrier_on_cpu
from acr_optax._step_rule import Solve, corrected, is_wide
from acr_optax.pinn._core import parallel
from acr_optax.pinn._loss.conditions import Batch, Batches
from acr_optax.pinn._loss.objective import Objective, Residual, on_all, sum_of_terms
from acr_optax.pinn._methods import dense
from acr_optax.pinn._model.layout import Params

CHUNK = 1024  # long enough for a Gram matrix to be worth its pass through memory
_FORWARD_CHUNK = 4096  # a pass that keeps no activations can afford long chunks

Correction = tuple[dict[str, jax.Array], jax.Array]


class NormalEquations(abc.ABC):
    """The weighted residuals `r` of some batches, with their Jacobian `J` held at `params`.

    Attributes:
        origin: The parameters as one vector, which steps are added to.
        gram: The upper triangle of the system's matrix, without damping.
    """

    gram: jax.Array

    def __init__(self, objective: Objective, params: Params, batches: Batches) -> None:
        self._objective = objective
        self._params = params
        self._batches = batches
        self.origin, self.unravel = ravel_pytree(params)

    @abc.abstractmethod
    def correct(self, step: jax.Array, solve: Solve, ridge: jax.Array) -> Correction:
        """Each point's squared residual after `step`, and the step as `corrected` defines it."""

    def _residuals(self, residual: Residual, step: jax.Array, chunk: Batch) -> jax.Array:
        return on_all(residual, self.unravel(self.origin + step), chunk)

    def _slopes(self, residual: Residual, chunk: Batch, real: jax.Array) -> jax.Array:
        """A chunk's part of `J`, with the axes (point, component, parameter)."""

        def of_point(point: jax.Array, extra: Any, root: jax.Array) -> Params:
            return jax.jacrev(lambda params: root * residual(params, point, extra))(self._params)

        roots = jnp.sqrt(jnp.where(real, chunk.weights, 0))
        by_leaf = jax.tree.leaves(jax.vmap(of_point)(chunk.points, chunk.extra, roots))
        leaves = [leaf.reshape(*leaf.shape[:2], -1) for leaf in by_leaf]
        # Fused with a later transposition, this would be filled one scalar at a time.
        return barrier_on_cpu(jnp.concatenate(leaves, axis=-1))


class InChunks(NormalEquations):
    """`J^T J`, summed chunk by chunk, for a `J` that is too tall to hold."""

    def __init__(self, objective: Objective, params: Params, batches: Batches) -> None:
        super().__init__(objective, params, batches)

        def on_chunk(term: Residual, chunk: Batch, real: jax.Array) -> tuple[None, jax.Array]:
            return None, dense.gram(self._slopes(term, chunk, real).reshape(-1, len(self.origin)))

        self.gram = objective.total(on_chunk, batches, CHUNK)

    def correct(self, step: jax.Array, solve: Solve, ridge: jax.Array) -> Correction:
        def on_chunk(term: Residual, chunk: Batch, real: jax.Array) -> tuple[jax.Array, jax.Array]:
            residuals = self._residuals(term, step, chunk)
            _, pull = jax.vjp(lambda s: self._residuals(term, s, chunk), jnp.zeros(len(step)))
            (gradient,) = pull(jnp.where(real, chunk.weights, 0)[:, None] * residuals)
            return jnp.sum(residuals**2, axis=1), gradient

        squares, gradient = self._objective.sweep(on_chunk, self._batches, add=sum_of_terms)
        return squares, step - solve(gradient + ridge * step)


class WithJacobian(NormalEquations):
    """The smaller of `J^T J` and `J J^T`. With `J` held, a correction needs no backward pass."""

    def __init__(self, objective: Objective, params: Params, batches: Batches) -> None:
        super().__init__(objective, params, batches)
        rows, _ = objective.sweep(lambda *chunk: (self._slopes(*chunk), None), batches)
        self._jacobian = jnp.vstack([rows[n].reshape(-1, len(self.origin)) for n in batches])

        def on_chunk(rows: jax.Array, real: jax.Array) -> tuple[None, jax.Array]:
            return None, dense.gram(jnp.where(real[:, None], rows, 0))

        def share(rows: jax.Array, device: Any) -> jax.Array:
            return parallel.sweep(on_chunk, rows, device, len(rows))[1]

        tall = self._jacobian.T if is_wide(self._jacobian) else self._jacobian
        self.gram = parallel.sum_over_devices(share, tall)

    def correct(self, step: jax.Array, solve: Solve, ridge: jax.Array) -> Correction:
        def on_chunk(term: Residual, chunk: Batch, real: jax.Array) -> tuple[jax.Array, None]:
            return self._residuals(term, step, chunk), None

        batches = self._batches
        chunk = max(_FORWARD_CHUNK, parallel.chunk_size())
        rows, _ = self._objective.sweep(on_chunk, batches, chunk)
        squares = {name: jnp.sum(rows[name] ** 2, axis=1) for name in batches}
        weighted = [jnp.sqrt(batches[n].weights)[:, None] * rows[n] for n in batches]
        residuals = jnp.concatenate([part.ravel() for part in weighted])
        return squares, corrected(step, residuals, self._jacobian, solve, ridge)
