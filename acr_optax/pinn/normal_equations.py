"""The damped least-squares problem of a Gauss-Newton step, in the smaller of its two forms."""

import abc
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.flatten_util import ravel_pytree

from acr_optax.pinn import parallel
from acr_optax.pinn.losses import Batch, Batches, Objective
from acr_optax.pinn.network import Params

CHUNK = 512  # long enough for a Gram matrix to be worth its pass through memory
_PANELS = 8


class NormalEquations(abc.ABC):
    """The weighted residuals `r` of some batches, with their Jacobian `J` held at `params`.

    Attributes:
        origin: The parameters as one vector, which steps are added to.
        gram: The upper triangle of the system's matrix, without damping.
    """

    gram: jax.Array

    def __init__(self, objective: Objective, params: Params, batches: Batches) -> None:
        self._objective, self._params, self._batches = objective, params, batches
        self.origin, self.unravel = ravel_pytree(params)

    @abc.abstractmethod
    def correct(
        self, step: jax.Array, factor: jax.Array, ridge: jax.Array
    ) -> tuple[dict[str, jax.Array], jax.Array]:
        """Each point's squared residual after `step`, and a better step.

        With `r` taken after `step`, that is the `s` which minimises
        `|r + J (s - step)|^2 + ridge |s|^2`. From zero it is the Gauss-Newton step `v`, and from
        `v` it is `v + a / 2`, with the geodesic acceleration `a` by finite differences.
        """

    def factor(self, ridge: jax.Array) -> jax.Array:
        """The Cholesky factor; NaN if rounding has outweighed the ridge."""
        return _cholesky(self.gram + ridge * jnp.eye(len(self.gram)))

    def _residuals(self, name: str, step: jax.Array, chunk: Batch) -> jax.Array:
        return self._objective.residuals(name, self.unravel(self.origin + step), chunk)

    def _slopes(self, name: str, chunk: Batch, real: jax.Array) -> jax.Array:
        """The chunk's part of `J`, with the axes (point, component, parameter)."""

        def of_point(point: jax.Array, extra: Any, weight: jax.Array) -> Params:
            def residual(params: Params) -> jax.Array:
                return jnp.sqrt(weight) * self._objective.residual(name, params, point, extra)

            return jax.jacrev(residual)(self._params)

        slopes = jax.vmap(of_point)(chunk.points, chunk.extra, jnp.where(real, chunk.weights, 0))
        leaves = [leaf.reshape(*leaf.shape[:2], -1) for leaf in jax.tree.leaves(slopes)]
        # Fused with a later transposition, this would be filled one scalar at a time.
        return jax.lax.optimization_barrier(jnp.concatenate(leaves, axis=-1))


class OverParameters(NormalEquations):
    """`J^T J`, summed chunk by chunk: `J` is never held whole."""

    def __init__(self, objective: Objective, params: Params, batches: Batches) -> None:
        super().__init__(objective, params, batches)

        def on_chunk(name: str, chunk: Batch, real: jax.Array) -> tuple[None, list[jax.Array]]:
            return None, _gram_panels(self._slopes(name, chunk, real).reshape(-1, len(self.origin)))

        self.gram = _upper_triangle(parallel.total(on_chunk, batches, CHUNK))

    def correct(
        self, step: jax.Array, factor: jax.Array, ridge: jax.Array
    ) -> tuple[dict[str, jax.Array], jax.Array]:
        def on_chunk(name: str, chunk: Batch, real: jax.Array) -> tuple[jax.Array, jax.Array]:
            residuals = self._residuals(name, step, chunk)
            _, pull = jax.vjp(lambda s: self._residuals(name, s, chunk), jnp.zeros(len(step)))
            (gradient,) = pull(jnp.where(real, chunk.weights, 0)[:, None] * residuals)
            return jnp.sum(residuals**2, axis=1), gradient

        swept = parallel.sweep(on_chunk, self._batches)
        gradient = sum((part for _, part in swept.values()), ridge * step)
        return {name: swept[name][0] for name in swept}, step - _solve(factor, gradient)


class OverResiduals(NormalEquations):
    """`J J^T`, for fewer residuals than parameters."""

    def __init__(self, objective: Objective, params: Params, batches: Batches) -> None:
        super().__init__(objective, params, batches)
        swept = parallel.sweep(lambda *chunk: (self._slopes(*chunk), None), batches)
        self._jacobian = jnp.vstack([swept[n][0].reshape(-1, len(self.origin)) for n in batches])

        def on_columns(_: str, columns: jax.Array, real: jax.Array) -> tuple[None, list[jax.Array]]:
            return None, _gram_panels(jnp.where(real[:, None], columns, 0))

        self.gram = _upper_triangle(parallel.total(on_columns, {"": self._jacobian.T}, CHUNK))

    def correct(
        self, step: jax.Array, factor: jax.Array, ridge: jax.Array
    ) -> tuple[dict[str, jax.Array], jax.Array]:
        batches = self._batches
        swept = parallel.sweep(lambda n, chunk, _: (self._residuals(n, step, chunk), None), batches)
        weighted = [jnp.sqrt(batches[n].weights)[:, None] * swept[n][0] for n in batches]
        target = self._jacobian @ step - jnp.concatenate([rows.ravel() for rows in weighted])
        squares = {name: jnp.sum(swept[name][0] ** 2, axis=1) for name in batches}
        return squares, _solve(factor, target) @ self._jacobian


def _gram_panels(matrix: jax.Array) -> list[jax.Array]:
    """`matrix.T @ matrix` from the diagonal on, in panels: XLA has no symmetric product."""
    rows = matrix.T
    edges = np.unique(np.linspace(0, len(rows), _PANELS + 1).astype(int)).tolist()
    return [rows[start:stop] @ matrix[:, start:] for start, stop in itertools.pairwise(edges)]


def _upper_triangle(panels: list[jax.Array]) -> jax.Array:
    side = panels[0].shape[1]
    return jnp.vstack([jnp.pad(panel, ((0, 0), (side - panel.shape[1], 0))) for panel in panels])


# These take one member of an ensemble at a time: the CPU's batched LAPACK calls can wait on each
# other. They transpose because LAPACK reads columns, and then needs no copy.
@sequential_vmap
def _cholesky(matrix: jax.Array) -> jax.Array:
    return jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False).T


@sequential_vmap
def _solve(factor: jax.Array, vector: jax.Array) -> jax.Array:
    return jax.scipy.linalg.cho_solve((factor.T, True), vector)
