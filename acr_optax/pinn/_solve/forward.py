"""A problem solved for given values of its unknowns, with the slopes of what is observed of it."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._methods.likelihood.elimination import Elimination
from acr_optax.pinn._methods.spectral import export
from acr_optax.pinn._methods.spectral.newton import minimise
from acr_optax.pinn._methods.spectral.spaces import Expansion
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.spectral.terms import Patch
from acr_optax.pinn._methods.stepping.box_problem import BoxProblem
from acr_optax.pinn._methods.stepping.terms import PointwiseTerm, UnsuitedError
from acr_optax.pinn._model.data import Data
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._solve.adaptive import solution_of
from acr_optax.pinn._solve.method import Budget
from acr_optax.pinn._solve.mode_controller import MOST_COORDINATES
from acr_optax.pinn._solve.spectral import SpectralMethods
from acr_optax.pinn._solve.stepping import Stepping
from acr_optax.pinn._solve.verdict import ROUGH, Answer

_FIRST_WORK = 1.0  # for 100 switches without space
_JITTER = 0.03  # of a direction
_PROBES = 256  # points; each carries a slope for every parameter


class Simulation(NamedTuple):
    """The last axis of each array has the value, and then its slope along each direction.

    Attributes:
        rows: Of each observed term, by (row, component, ...).
        fields: At a few points, by (point, field, ...).
        answer: Estimates the error, and makes later simulations finer. It gives `None` if they
            must be tried in another way.
        moves: From columns of amounts of the directions, a row for each: how the answer's
            flattened parameters change.
    """

    rows: dict[str, np.ndarray]
    fields: np.ndarray
    answer: Callable[[], Answer | None]
    moves: Callable[[np.ndarray], np.ndarray]


class Forward(Protocol):
    @property
    def status(self) -> tuple[str, float]: ...

    @property
    def is_over(self) -> bool: ...

    def simulate(self, unknowns: np.ndarray, directions: np.ndarray) -> Simulation | None:
        """`None` if there is no solution for these values."""

    def fall_back(self) -> None: ...

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]: ...

    def restore(self, plain: dict[str, Any], arrays: dict[str, np.ndarray]) -> None: ...


def forward_of(
    statement: Statement, observed: Mapping[str, Batch], tolerance: float, budget: Budget
) -> Forward:
    if TIME in statement.layout.bounds:
        with contextlib.suppress(UnsuitedError):
            return ByStepping(Stepping(BoxProblem(statement), tolerance, budget), observed)
    if len(statement.layout.bounds) > MOST_COORDINATES:
        raise ValueError(
            f"costs, laws, bounds and experiments take up to {MOST_COORDINATES} coordinates"
        )
    return BySpectralMethods(statement, observed, tolerance, budget)


class ByStepping:
    """A `Forward`, whose slopes are stepped along with the solution."""

    def __init__(self, stepping: Stepping, observed: Mapping[str, Batch]) -> None:
        self._stepping = stepping
        self._statement = statement = stepping.problem.statement
        self._observed = [(PointwiseTerm(statement, name), observed[name]) for name in observed]
        self._probe = statement.collocation.probe(_PROBES).points
        for term, batch in self._observed:
            term.places(batch)  # raises if they move
        stepping.discretise()[1](np.array([list(statement.layout.guesses.values())]))
        self._work = 0.0
        self.fall_back = stepping.fall_back
        self.saved = stepping.saved
        self.restore = stepping.restore

    @property
    def status(self) -> tuple[str, float]:
        return self._stepping.status

    @property
    def is_over(self) -> bool:
        return self._stepping.is_over

    def simulate(self, unknowns: np.ndarray, directions: np.ndarray) -> Simulation | None:
        members = np.vstack([unknowns, directions.T])
        # Wild values can make the steps crawl, and the trial is then better given up.
        problem = self._stepping.problem
        first_work = _FIRST_WORK * 3 ** len(problem.space) * (1 + len(problem.stops) / 100)
        most_work = 8 * max(self._work, self._stepping.state.work) or first_work
        if not (trajectory := self._stepping.simulate(members, most_work)):
            return None
        self._work = max(self._work, self._stepping.discretise()[0].work, 0.1)

        def moves(amounts: np.ndarray) -> np.ndarray:
            leaves = jax.tree.leaves(trajectory.solution(self._statement).blocks[0].params)
            flat = np.hstack([leaf.reshape(len(members), -1) for leaf in leaves])
            return amounts.T @ flat[1:]

        rows = {term.name: trajectory.residuals(term, batch).T for term, batch in self._observed}
        fields = np.moveaxis(trajectory.fields(self._probe), 0, -1)
        return Simulation(rows, fields, lambda: self._stepping.review(trajectory), moves)


class BySpectralMethods:
    """A `Forward` that keeps one space until its answer is asked for."""

    def __init__(
        self, statement: Statement, observed: Mapping[str, Batch], tolerance: float, budget: Budget
    ) -> None:
        self.status = "", np.inf
        self.is_over = False
        self._statement = statement
        self._tolerance = tolerance
        self._patches = {name: [Patch((), batch)] for name, batch in observed.items()}
        self._budget = budget
        self._goal = max(min(100 * tolerance, ROUGH), tolerance / 3)
        self._found: Any = None

    def simulate(self, unknowns: np.ndarray, directions: np.ndarray) -> Simulation | None:
        self._found = self._found or self._adapt(unknowns, directions)
        estimate, system, vector = self._found
        vector = np.r_[vector[: system.space.unknowns.start], unknowns]
        fit = minimise(system, vector, 20)
        if not (fit.converged and fit.factor):
            return None
        elimination = Elimination(fit.linear)
        vector = fit.vector + elimination.origin
        steps = elimination.directions / fit.linear.units[system.held] @ directions
        statement = self._statement
        space = system.space
        block = Expansion(space, vector)
        self._found = estimate, system, vector
        probe = statement.probe(space, [Patch((), statement.collocation.probe(_PROBES))])
        terms = {"": statement.fields_at(probe), **statement.terms(space, self._patches, ())}
        linear = {name: term.at(vector) for name, term in terms.items()}
        rows = {
            name: np.dstack([term.residuals, term.times(steps)]) for name, term in linear.items()
        }

        def answer() -> Answer:
            self.is_over = estimate.error > self._goal or self._goal < 1e-3 * self._tolerance
            self._goal = min(self._goal / 10, self._tolerance / 3)
            self._found = None
            return dataclasses.replace(
                estimate, build=functools.cache(lambda: solution_of(statement, [block]))
            )

        def moves(amounts: np.ndarray) -> np.ndarray:
            return export.moves_of(
                block, statement.network(export.model_for([block])), steps @ amounts
            )

        return Simulation(rows, rows.pop(""), answer, moves)

    def fall_back(self) -> None:
        self.is_over = True

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"goal": self._goal}, {}

    def restore(self, plain: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self._goal = plain["goal"]

    def _adapt(self, unknowns: np.ndarray, directions: np.ndarray) -> Any:
        """The controls are shaken, so that the space resolves all that they can do."""
        problem = copy.copy(self._statement.problem)
        controls = [name for control in problem.controls for name in control.coefficients]
        jitter = directions @ np.random.default_rng(0).normal(0, _JITTER, directions.shape[1])
        unknowns = unknowns + jitter * np.isin(list(problem.unknowns), controls)
        problem.unknowns = dict(zip(problem.unknowns, unknowns.tolist(), strict=True))
        problem.terms = {
            name: term for name, term in problem.terms.items() if not isinstance(term, Data)
        }
        statement = Statement(problem, holds_unknowns=True)
        adaptive, answer = SpectralMethods(statement, self._goal, self._budget).solved()
        self.status = adaptive.status
        return answer, *adaptive.last_system()
