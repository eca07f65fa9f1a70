"""A user's residuals as one vector, and their Jacobian as one matrix."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jax.typing import DTypeLike

from acr_optax._jacobian import Part, joined
from acr_optax._numerics import statistics_dtype
from acr_optax._outer_products import Outer, factored
from acr_optax._platform import barrier_on_cpu
from acr_optax._trees import nodes_of

_PASSES_AT_ONCE = 8  # each holds the activations of the whole batch

_HOW_TO_CALL = """\
Call one of
    tx.update(grads, opt_state, params, residual_fn=lambda params: residuals(params, batch))
    tx.update(grads, opt_state, params, residual_fn=residual_of_one_sample, samples=batch)
With a Flax TrainState, call acr_optax.apply_gradients(state, grads, residual_fn=...)."""


class _ResidualTerm(NamedTuple):
    """A function of the parameters, and of one sample unless `samples` is None."""

    function: Callable[..., Any]
    samples: Any

    def on_all(self, params: optax.Params) -> Any:
        if self.samples is None:
            return self.function(params)
        return jax.vmap(self.function, (None, 0))(params, self.samples)

    def jacobian(self, params: optax.Params, dtype: DTypeLike) -> jax.Array:
        if self.samples is None:
            return _jacobian(self.function, params, dtype)
        blocks = jax.vmap(lambda one: _jacobian(lambda p: self.function(p, one), params, dtype))
        return blocks(self.samples).reshape(-1, optax.tree.size(params))

    def linearized(self, params: optax.Params, dtype: DTypeLike) -> tuple[jax.Array, list[Any]]:
        """The residuals, and for each leaf an array or an `Outer` with a row for each of them."""
        if self.samples is None:
            leaves = jax.tree.leaves(params)
            ends = np.cumsum([jnp.size(leaf) for leaf in leaves])
            columns = jnp.split(self.jacobian(params, dtype), ends[:-1], axis=1)
            return _flatten(self.function(params), dtype), [
                part.reshape(len(part), *jnp.shape(leaf))
                for part, leaf in zip(columns, leaves, strict=True)
            ]

        def of_sample(sample: Any) -> tuple[jax.Array, list[Any]]:
            value, pull = jax.vjp(lambda p: _flatten(self.function(p, sample), dtype), params)
            units = jnp.eye(len(value), dtype=dtype)
            return value, jax.vmap(functools.partial(factored, pull))(units)

        rows = jax.vmap(of_sample)(self.samples)
        return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2).astype(dtype), rows)


class Residuals:
    """What `residual_fn` returns, checked and concatenated.

    Attributes:
        shapes: The shapes of the arrays that it returns, over all samples.
        count: The number of residuals.
        parameters: The number of parameters.
        dtype: float32, or float64 if a parameter or a residual is.
    """

    def __init__(self, residual_fn: Any, samples: Any, params: Any) -> None:
        self._terms = _terms(residual_fn, samples)
        _check_params(params)
        results = jax.tree.leaves(jax.eval_shape(self._results, params))
        _check_results(results)
        self.shapes = [result.shape for result in results]
        self.count = sum(result.size for result in results)
        self.parameters = optax.tree.size(params)
        self.dtype = statistics_dtype(*results, *jax.tree.leaves(params))

    def __call__(self, params: optax.Params) -> jax.Array:
        # Sample by sample, as the Jacobian's rows are.
        flatten = functools.partial(_flatten, dtype=self.dtype)
        return flatten([
            flatten(result) if term.samples is None else jax.vmap(flatten)(result)
            for term, result in zip(self._terms, self._results(params), strict=True)
        ])  # fmt: skip

    def jacobian(self, params: optax.Params) -> jax.Array:
        blocks = [term.jacobian(params, self.dtype) for term in self._terms]
        # Fused with a later transposition, this would be filled one scalar at a time.
        return barrier_on_cpu(jnp.vstack(blocks))

    def linearized(self, params: optax.Params) -> tuple[jax.Array, list[Part]]:
        """The residuals and each leaf's part of their Jacobian, highest-rank terms first."""

        def products(term: tuple[jax.Array, list[Any]]) -> int:
            return sum(part.left.shape[1] for part in term[1] if isinstance(part, Outer))

        terms = [term.linearized(params, self.dtype) for term in self._terms]
        values, parts = zip(*sorted(terms, key=products, reverse=True), strict=True)
        return jnp.concatenate(values), list(map(joined, zip(*parts, strict=True)))

    def check_size(self, optimizer: str, numbers: int, max_gigabytes: float) -> None:
        """Refuses an update that holds too many `numbers`, and warns of a scalar residual."""
        gigabytes = numbers * jnp.dtype(self.dtype).itemsize / 1e9
        if gigabytes > max_gigabytes:
            raise MemoryError(
                f"{optimizer} needs about {gigabytes:,.3g} GB for {self.count:,} residuals and "
                f"{self.parameters:,} parameters, and max_gigabytes is {max_gigabytes}. Use fewer "
                f"of either, or raise it. The residuals have the shapes {self.shapes}."
            )
        if self.shapes == [()] and self.parameters > 1:
            warnings.warn(
                "residual_fn returned one number. If that is the loss, return the residuals whose "
                "squares add up to it. If it is the only residual, give it the shape (1,).",
                stacklevel=3,
            )

    def _results(self, params: optax.Params) -> list[Any]:
        return [term.on_all(params) for term in self._terms]


def _jacobian(function: Callable[[Any], Any], params: optax.Params, dtype: DTypeLike) -> jax.Array:
    """By a backward pass for each row or a forward pass for each column, whichever are fewer."""

    def vector(params: optax.Params) -> jax.Array:
        return _flatten(function(params), dtype)

    value, push = jax.linearize(vector, params)
    if len(value) > optax.tree.size(params):
        origin, unravel = ravel_pytree(params)
        return _on_unit_vectors(lambda unit: push(unravel(unit)), origin).T
    pull = jax.linear_transpose(push, params)
    return _on_unit_vectors(lambda unit: _flatten(pull(unit), dtype), value)


def _on_unit_vectors(linear: Callable[[jax.Array], jax.Array], like: jax.Array) -> jax.Array:
    size = len(like)
    if size <= _PASSES_AT_ONCE:
        return jax.vmap(linear)(jnp.eye(size, dtype=like.dtype))

    def on_group(places: jax.Array) -> jax.Array:
        return jax.vmap(linear)(jax.nn.one_hot(places, size, dtype=like.dtype))

    # A shorter last group would be compiled apart.
    groups = jnp.arange(size + -size % _PASSES_AT_ONCE).reshape(-1, _PASSES_AT_ONCE)
    return jax.lax.collapse(jax.lax.map(on_group, groups), 0, 2)[:size]


def _flatten(tree: Any, dtype: DTypeLike) -> jax.Array:
    return jnp.concatenate([jnp.asarray(leaf, dtype).ravel() for leaf in jax.tree.leaves(tree)])


def _terms(residual_fn: Any, samples: Any) -> list[_ResidualTerm]:
    functions, structure = jax.tree.flatten(residual_fn, is_leaf=callable)
    if not functions:
        raise ValueError(f"this optimizer needs residual_fn, got {residual_fn!r}. {_HOW_TO_CALL}")
    if strays := [type(function).__name__ for function in functions if not callable(function)]:
        raise TypeError(f"residual_fn must be a function, got {strays[0]}. {_HOW_TO_CALL}")
    if samples is None:
        return [_ResidualTerm(function, None) for function in functions]
    try:
        batches = structure.flatten_up_to(samples)
    except ValueError:
        raise ValueError(
            f"samples must hold one batch for each function of residual_fn, as in {structure}, "
            f"got {jax.tree.structure(samples)}."
        ) from None
    for batch in batches:
        _check_batch(batch)
    return list(map(_ResidualTerm, functions, batches))


def _check_batch(batch: Any) -> None:
    shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(batch)]
    if batch is not None and (() in shapes or len({shape[0] for shape in shapes}) != 1):
        raise ValueError(f"each array of samples must have one row a sample, got shapes {shapes}.")


def _check_params(params: optax.Params | None) -> None:
    if params is None:
        raise ValueError(f"residual_fn needs params, got None. {_HOW_TO_CALL}")
    if nodes_of(optax.MaskedNode, params):
        raise ValueError(
            "residual_fn cannot be evaluated on masked parameters. Instead of optax.masked or "
            "optax.partition, pass the trained ones as params, and close over the others."
        )


def _check_results(results: list[jax.ShapeDtypeStruct]) -> None:
    if not any(result.size for result in results):
        raise ValueError("residual_fn must return an array or a pytree of them, got no number.")
    for result in results:
        if not jnp.issubdtype(result.dtype, jnp.floating):
            raise TypeError(
                f"residual_fn must return real floating point, got {result.dtype}. "
                "For a == b return a - b; for a complex residual, its real and imaginary parts."
            )
