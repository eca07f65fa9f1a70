"""Leave-out risks of a problem's terms, on a batch that is small enough to refit."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

import magni
from acr_optax._natural_soap import NaturalSOAPState
from acr_optax._trees import nodes_of
from acr_optax.pinn._loss.conditions import Batch, Batches
from acr_optax.pinn._loss.objective import Objective
from acr_optax.pinn._loss.weighting.protocol import Step
from acr_optax.pinn._model.layout import Params

Terms = dict[str, magni.Term]


class Subsample:
    """At most `budget` points of an objective, shared evenly among the terms that can use them."""

    def __init__(self, objective: Objective, budget: int) -> None:
        conditions = objective.conditions
        wanted = {name: c.size or c.count for name, c in conditions.items() if c.weight}
        counts = {}
        for name in sorted(wanted, key=wanted.__getitem__):
            counts[name] = max(min(wanted[name], budget // (len(wanted) - len(counts))), 1)
            budget -= counts[name]
        smaller = {n: dataclasses.replace(conditions[n], count=counts[n]) for n in wanted}
        self._objective = objective.of(smaller)

    def draw(self, key: jax.Array) -> Batches:
        return self._objective.weighted(self._objective.draw(key))

    def terms(self, batches: Batches, groups: Mapping[str, Any] | None = None) -> Terms:
        """The batches in `magni`'s form. A term without `groups` is never left out."""

        def term(name: str, batch: Batch) -> magni.Term:
            return magni.Term(
                lambda params, row: self._objective.residual(name)(params, *row),
                (batch.points, batch.extra),
                groups=(groups or {}).get(name, -1),
                weights=batch.weights * len(batch.points),
            )

        return {name: term(name, batch) for name, batch in batches.items()}


@dataclasses.dataclass(frozen=True)
class Estimator:
    """One of `magni`'s estimators, with its arguments taken from the training step."""

    method: str
    optimizer: optax.GradientTransformationExtraArgs

    def risks(self, step: Step, terms: Terms, num_groups: int, judge: Terms | None) -> magni.Risks:
        estimate = magni.risks_by_gauss_newton
        if self.method == "influence":
            step_size = _cauchy_step(step.params, terms, judge or terms)
            estimate = functools.partial(magni.risks_by_influence, step_size=step_size)
        elif self.method == "replicas":
            estimate = functools.partial(
                magni.risks_by_replicas, optimizer=self._descend, opt_state=step.optimizer_state
            )
        return estimate(step.params, terms, num_groups=num_groups, judge=judge)

    def _descend(
        self, loss: Callable[[Params], jax.Array], params: Params, state: Any
    ) -> tuple[Any, Any]:
        if nodes_of(NaturalSOAPState, state):
            raise ValueError(
                "estimator='replicas' trains on a loss, and natural SOAP needs residuals; "
                "use estimator='gauss_newton' or 'influence'"
            )
        value, gradient = jax.value_and_grad(loss)(params)
        updates, state = self.optimizer.update(
            gradient, state, params, value=value, grad=gradient, value_fn=loss
        )
        return optax.apply_updates(params, updates), state


def _cauchy_step(params: Params, terms: Terms, scored: Terms) -> jax.Array:
    """One over the loss's curvature along the risk's gradient.

    An Optax optimizer does not tell its learning rate, and this length has the right units
    whatever the scale of the loss.
    """

    def residuals(terms: Terms, params: Params) -> list[jax.Array]:
        return [jax.vmap(term.function, (None, 0))(params, term.samples) for term in terms.values()]

    def loss(terms: Terms, residuals: list[jax.Array]) -> Any:
        pairs = zip(terms.values(), residuals, strict=True)
        return sum(jnp.mean(term.weights * jnp.sum(rows**2, axis=1)) for term, rows in pairs)

    direction = jax.grad(lambda params: loss(scored, residuals(scored, params)))(params)
    _, slopes = jax.jvp(functools.partial(residuals, terms), (params,), (direction,))
    return optax.tree.norm(direction, squared=True) / (2 * loss(terms, slopes))
