"""The loss of one block of time: its batches, their residuals and their gradients."""

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acr_optax.pinn._core import alike, parallel
from acr_optax.pinn._loss.conditions import Batch, Batches, Block, Condition
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.layout import BlockParams, Params
from acr_optax.pinn._model.network import Network

_SHORT = 64  # points, below which the length of a batch costs nothing

Residual = Callable[[Params, jax.Array, Mapping[str, jax.Array]], jax.Array]
"""Maps parameters, a point and its extras to the components of one term's residual."""

ChunkFunction = Callable[[Residual, Batch, jax.Array], tuple[Any, Any]]
"""Maps a term's residual, a chunk of its batch and a mask of the real rows to (rows, a sum)."""

ByTerm = dict[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Objective:
    """The sum over conditions of each point's weight times its squared residual.

    Attributes:
        balance: For some conditions, a factor on the square of each component.
    """

    network: Network
    conditions: Mapping[str, Condition]
    block: Block
    balance: Mapping[str, jax.Array] = dataclasses.field(default_factory=dict)

    def at(self, block: Block) -> "Objective":
        return dataclasses.replace(self, block=block)

    def of(self, conditions: Mapping[str, Condition]) -> "Objective":
        return dataclasses.replace(self, conditions=conditions)

    def draw(self, key: jax.Array) -> Batches:
        """Uniform points for every condition, with weights that take their mean."""
        present = jnp.array([self.block.present.get(name, True) for name in self.conditions])
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.cumsum(present) - present)
        by_name = dict(zip(self.conditions, keys, strict=True))

        def batch_of(name: str) -> Batch:
            term = self.conditions[name]
            supply = self.block.supplies.get(name)
            return self.settled(name, term.draw(by_name[name], term.count, supply))

        return alike.each(batch_of, self.conditions)

    def settled(self, name: str, batch: Batch) -> Batch:
        batch = self.conditions[name].settle(batch, self.block)
        return batch._replace(weights=batch.weights * self.block.present.get(name, 1))

    def weighted(self, means: Batches) -> Batches:
        """The batches with each condition's own weight."""
        return scaled(means, {name: self.conditions[name].weight for name in means})

    def jacobian_shape(self) -> tuple[int, int]:
        """The numbers of residual components in a step's batches, and of parameters."""
        rows = sum(term.count * term.usage.components for term in self.conditions.values())
        weights = jax.tree.leaves([module.shapes for module in self.network.modules.values()])
        return rows, sum(leaf.size for leaf in weights) + len(self.network.layout.guesses)

    def residual(self, name: str) -> Residual:
        return self._residual(self.conditions[name].residual, self._scales(name))

    def least_squares(self, batches: Batches) -> dict[str, Any]:
        """The loss as `residual_fn` and `samples`, for an optimizer that takes residuals."""

        def weighted(name: str, params: Params, row: Batch) -> jax.Array:
            residual = self.residual(name)(params, row.points, row.extra)
            return jnp.where(row.weights > 0, jnp.sqrt(row.weights) * residual, 0)

        names = [name for name in batches if self.conditions[name].weight]
        return {
            "residual_fn": {name: functools.partial(weighted, name) for name in names},
            "samples": {name: parallel.divided(batches[name]) for name in names},
        }

    def residuals(self, params: Params, batches: Batches) -> ByTerm:
        """With the axes (point, component)."""

        def on_chunk(residual: Residual, chunk: Batch, real: jax.Array) -> tuple[jax.Array, None]:
            # Whoever differentiates this, as Sophia does, then holds one chunk at a time.
            return jax.checkpoint(lambda params: on_all(residual, params, chunk))(params), None

        return self.sweep(on_chunk, batches)[0]

    def squares(self, params: Params, batches: Batches) -> ByTerm:
        """The squared residual of every point."""
        return by_point(self.residuals(params, batches))

    def unbalanced(self, residuals: ByTerm) -> ByTerm:
        roots = {name: jnp.sqrt(factors)[None, :] for name, factors in self.balance.items()}
        return {name: residuals[name] / roots.get(name, 1) for name in residuals}

    def gradient(self, params: Params, batches: Batches) -> tuple[ByTerm, Params, ByTerm]:
        """The residuals, the loss's gradient, and for each term NaN if its part is not finite."""

        def on_chunk(residual: Residual, chunk: Batch, real: jax.Array) -> tuple[jax.Array, Params]:
            def loss(params: Params) -> tuple[jax.Array, jax.Array]:
                residuals = on_all(residual, params, chunk)
                weights = jnp.where(real, chunk.weights, 0)
                return jnp.sum(weights * jnp.sum(residuals**2, axis=1)), residuals

            gradient, residuals = jax.grad(loss, has_aux=True)(params)
            return residuals, gradient

        def add(gradients: ByTerm) -> tuple[Params, ByTerm]:
            marks = alike.each(lambda n: jnp.where(is_finite(gradients[n]), 0, jnp.nan), gradients)
            return sum_of_terms(gradients), marks

        residuals, (gradient, marks) = self.sweep(on_chunk, batches, add=add)
        return residuals, gradient, marks

    def sweep(
        self,
        function: ChunkFunction,
        batches: Batches,
        chunk: int | None = None,
        add: Callable[[ByTerm], Any] = dict,
    ) -> tuple[ByTerm, Any]:
        """Each term's rows and each term's sum, which are zeros for an absent term.

        Each device applies `add` to its own sums, so that it has less to exchange.
        """
        chunk = chunk or parallel.chunk_size()
        families = self._families(batches)
        alone = [name for name in batches if not any(name in names for names in families)]

        def share(batches: Batches, device: Any) -> tuple[ByTerm, Any]:
            swept = {n: self._sweep_term(function, n, batches[n], device, chunk) for n in alone}
            for names in families:
                family = {name: batches[name] for name in names}
                results = self._sweep_family(function, family, device, chunk)
                for number, name in enumerate(names):
                    rows, sums = jax.tree.map(operator.itemgetter(number), results)
                    real = operator.itemgetter(slice(len(batches[name].points)))
                    swept[name] = jax.tree.map(real, rows), sums
            return {n: swept[n][0] for n in swept}, add({n: swept[n][1] for n in swept})

        rows, sums = parallel.sum_over_devices(share, batches)
        return {name: rows[name] for name in batches}, sums

    def total(self, function: ChunkFunction, batches: Batches, chunk: int) -> Any:
        """The sum over all terms, for sums that are too large to hold one of for each term."""

        def share(batches: Batches, device: Any) -> Any:
            return sum(self._sweep_term(function, n, batches[n], device, chunk)[1] for n in batches)

        return parallel.sum_over_devices(share, batches)

    def _families(self, batches: Batches) -> list[list[str]]:
        """Terms with the same derivatives and like batches, which share one loop's code."""
        kinds = collections.defaultdict(list)
        for name, batch in batches.items():
            usage = self.conditions[name].usage
            shapes = jax.tree.map(lambda array: array.shape[1:], batch)
            length = max(len(batch.points) - 1, _SHORT - 1).bit_length()  # padding at most doubles
            kinds[usage.here, usage.components, repr(shapes), length].append(name)
        return [sorted(names) for names in kinds.values() if len(names) >= alike.LEAST]

    def _sweep_term(
        self, function: ChunkFunction, name: str, batch: Batch, device: Any, chunk: int
    ) -> tuple[Any, Any]:
        present = self.block.present.get(name)
        on_chunk = functools.partial(_if_present, present, function, self.residual(name))
        return parallel.sweep(on_chunk, batch, device, chunk)

    def _sweep_family(
        self, function: ChunkFunction, batches: Batches, device: Any, chunk: int
    ) -> Any:
        """One Taylor pass serves all: only the user's own arithmetic is switched."""
        block = self.block
        members = [self.conditions[name] for name in batches]
        present = jnp.array([block.present.get(name, True) for name in batches])
        ones = jnp.ones(members[0].usage.components)
        scales = jnp.stack([self._scales(name) * ones for name in batches])

        def on_member(number: jax.Array, batch: Batch) -> tuple[Any, Any]:
            def chosen(**values: Any) -> jax.Array:
                def call(term: Condition) -> jax.Array:
                    return derivatives.components(derivatives.call_by_name(term.residual, values))

                return jax.lax.switch(number, [functools.partial(call, term) for term in members])

            def on_chunk(*chunk: Any) -> tuple[Any, Any]:
                is_present = present[number] if block.present else None
                residual = self._residual(chosen, scales[number])
                return _if_present(is_present, function, residual, *chunk)

            return parallel.sweep(on_chunk, batch, device, chunk)

        # Short batches repeat their last row, with no weight.
        lengths = np.array([len(batch.points) for batch in batches.values()])[:, None]
        places = np.arange(lengths.max())
        rows = np.cumsum(lengths)[:, None] - lengths + np.minimum(places, lengths - 1)

        def stack(*arrays: jax.Array) -> jax.Array:
            return jnp.concatenate(arrays)[rows] if np.ptp(lengths) else jnp.stack(arrays)

        stacked = jax.tree.map(stack, *batches.values())
        stacked = stacked._replace(weights=stacked.weights * (places < lengths))
        return jax.lax.map(lambda row: on_member(*row), (jnp.arange(len(members)), stacked))

    def _scales(self, name: str) -> Any:
        scales = self.block.scales.get(name, 1)
        return scales * jnp.sqrt(self.balance[name]) if name in self.balance else scales

    def _residual(self, function: Callable[..., Any], scales: Any) -> Residual:
        def residual(params: Params, point: jax.Array, extra: Mapping[str, Any]) -> jax.Array:
            block = BlockParams(params, self.block.frame)
            history = self.block.history
            result = self.network.evaluate(function, block, point, extra, history, is_term=True)
            return scales * derivatives.components(result)

        return residual


def _if_present(present: Any, function: ChunkFunction, residual: Residual, *chunk: Any) -> Any:
    if present is None:
        return function(residual, *chunk)
    work = jax.jit(functools.partial(function, residual))
    zeros = jax.tree.map(jnp.zeros_like, work.eval_shape(*chunk))
    return parallel.either(present, lambda: work(*chunk), lambda: zeros)


def on_all(residual: Residual, params: Params, batch: Batch) -> jax.Array:
    """One row of residual components for each point, all at once."""
    return jax.vmap(functools.partial(residual, params))(batch.points, batch.extra)


def by_point(residuals: ByTerm) -> ByTerm:
    """The sum of each point's squared components."""
    return alike.each(lambda name: jnp.sum(residuals[name] ** 2, axis=1), residuals)


def losses(batches: Batches, residuals: ByTerm) -> ByTerm:
    """The weighted sum of squares of each component of each term."""

    def of_term(name: str) -> jax.Array:
        return jnp.sum(batches[name].weights[:, None] * residuals[name] ** 2, axis=0)

    return alike.each(of_term, batches)


def total(batches: Batches, squares: ByTerm) -> Any:
    return sum(alike.each(lambda n: jnp.sum(batches[n].weights * squares[n]), batches).values())


def sum_of_terms(trees: ByTerm) -> Any:
    return jax.tree.map(lambda *parts: alike.total(parts), *map(trees.get, sorted(trees)))


def is_finite(tree: Any) -> jax.Array:
    return jnp.isfinite(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])).all()


def scaled(batches: Batches, factors: Mapping[str, Any]) -> Batches:
    """The batches with their weights multiplied by a number, or by a number for each point."""
    weights = alike.each(lambda name: batches[name].weights * factors.get(name, 1), batches)
    return {name: batch._replace(weights=weights[name]) for name, batch in batches.items()}
