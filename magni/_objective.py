"""How a user describes a loss to the estimators, and the flat form they work on."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from magni._checks import as_count, as_floats, one_or_each, require_finite, require_non_negative
from magni._membership import Groups, membership


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Term:
    """One term of a loss: ``mean(weights * |function(params, sample)|^2)`` over its samples.

    The function is written for one sample, which lets an estimator take per-sample derivatives
    at a cost that is linear in the samples.

    Attributes:
        function: ``(params, sample) -> residual``: a number, an array or a tuple of them.
        samples: An array or a pytree of arrays, with one row per sample.
        groups: Each sample's group number, or one number for the whole term. Samples numbered -1
            are never left out. All terms share one numbering. A tuple puts each sample in
            several groups: ``(regions, num_regions + blocks)``.
        weights: The term's weight, or one weight per sample.
        squared: False if ``function`` returns the loss itself, such as a cross-entropy.

    Examples:
        >>> def misfit(slope, sample):
        ...     x, y = sample
        ...     return slope * x - y
        >>> x = jnp.arange(4.0)
        >>> term = magni.Term(misfit, (x, 2 * x), groups=jnp.array([0, 0, 1, 1]))
    """

    function: Callable[[Any, Any], Any] = dataclasses.field(metadata={"static": True})
    samples: Any
    groups: Groups = -1
    weights: ArrayLike = 1.0
    squared: bool = dataclasses.field(default=True, metadata={"static": True})


Terms = Term | Sequence[Term] | Mapping[str, Term]


class LeaveOutLoss:
    """A sum of terms, checked and laid end to end: ``sum(coefficients * losses(params))``."""

    def __init__(self, name: str, terms: Terms) -> None:
        self.terms = _by_name(name, terms)
        self.sizes = {name: _count_samples(name, term) for name, term in self.terms.items()}
        self.coefficients = jnp.concatenate([self._coefficients(name) for name in self.terms])

    def members(self, num_groups: int) -> Array:
        """Whether each group holds each sample: shape ``(num_groups, N)``."""
        num_groups = as_count("num_groups", num_groups)
        by_term = [
            membership(term.groups, num_groups, self.sizes[name], f"{name}.groups")
            for name, term in self.terms.items()
        ]
        return jnp.hstack(by_term)

    def per_sample(self, params: Any, transform: Callable = lambda f: f) -> list[Array]:
        """Per term, ``transform(function)`` at every sample: shape ``(n, components, ...)``."""
        return [
            jax.vmap(transform(_vector_valued(term.function)), (None, 0))(params, term.samples)
            for term in self.terms.values()
        ]

    def losses_of(self, outputs: list[Array]) -> Array:
        """Every sample's unweighted loss, from the outputs of `per_sample`."""
        pairs = zip(self.terms.values(), outputs, strict=True)
        losses = [jnp.square(output) if term.squared else output for term, output in pairs]
        return jnp.concatenate([loss.sum(axis=1) for loss in losses])

    def losses(self, params: Any) -> Array:
        return self.losses_of(self.per_sample(params))

    def _coefficients(self, name: str) -> Array:
        weights = self.terms[name].weights
        size = self.sizes[name]
        require_non_negative(**{f"{name}.weights": weights})
        return as_floats(one_or_each(f"{name}.weights", weights, size, per="sample")) / size


def _vector_valued(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Array]:
    return lambda params, sample: as_floats(ravel_pytree(function(params, sample))[0])


def _by_name(name: str, terms: Terms) -> dict[str, Term]:
    """The terms, keyed by the expression that an error message should call them."""
    named: dict[str, Any]
    if isinstance(terms, Mapping):
        named = {f"{name}[{key!r}]": term for key, term in terms.items()}
    elif isinstance(terms, list | tuple):
        named = {f"{name}[{index}]": term for index, term in enumerate(terms)}
    else:
        named = {name: terms}
    if not named:
        raise ValueError(f"{name} is {terms!r}; pass at least one magni.Term.")
    for key, term in named.items():
        if not isinstance(term, Term):
            raise TypeError(
                f"{key} is of type {type(term).__name__}; pass magni.Term(function, samples)."
            )
    return named


def _count_samples(name: str, term: Term) -> int:
    leaves = jax.tree.leaves_with_path(term.samples)
    shapes = [jnp.shape(leaf) for _, leaf in leaves]
    sizes = {shape[0] if shape else 0 for shape in shapes}
    if len(sizes) != 1 or 0 in sizes:
        raise ValueError(
            f"{name}.samples has arrays of shapes {shapes}; give every array one row per sample, "
            "and at least one row."
        )
    for path, leaf in leaves:
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            require_finite(f"{name}.samples{jax.tree_util.keystr(path)}", leaf)
    return sizes.pop()
