"""Units for training: a rough fit of a few random features tells the size of everything."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from acr_optax.pinn._core import precision
from acr_optax.pinn._methods.spectral.bases import Axes, Basis, Modes
from acr_optax.pinn._methods.spectral.first_guess import first_guess
from acr_optax.pinn._methods.spectral.newton import minimise
from acr_optax.pinn._methods.spectral.scaling import RowWeights
from acr_optax.pinn._methods.spectral.spaces import Space
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.spectral.system import Linearisation, System
from acr_optax.pinn._methods.spectral.terms import Patch, Role
from acr_optax.pinn._model.layout import Frame
from acr_optax.pinn._model.problem import Problem

_SLOPE = 0.7  # of the features; steeper ones would make a high derivative count for too little
_CONDITION_SHARE = 0.3  # of the fit's weight: first-order methods bear less uneven weights
_LEAST_SCALE = 0.3  # of what the terms need; a field that began small would else be held small
_DAMPING = 1e-9  # the fit is to be tame, not exact
_FEATURES = 96  # random ones; sizes need only a rough fit
_POINTS = 512  # of a term: a few for each feature
_MOST_ROWS = 2048  # of a table, which is thinned to them
_ITERATIONS = 20  # the first guesses may be far off


class Units(NamedTuple):
    """The size of everything in a problem.

    Attributes:
        frame: The whole domain, with the fields' offsets and scales, and the unknowns' units.
        scales: The factor on each component of each term.
        is_zero: Whether zero meets every term.
    """

    frame: Frame
    scales: dict[str, np.ndarray]
    is_zero: bool

    def plain(self) -> Any:
        return jax.tree.map(lambda part: np.array(part).tolist(), self)

    @classmethod
    def from_plain(cls, plain: Any) -> "Units":
        frame, scales, is_zero = plain
        return cls(Frame(*map(np.array, frame)), {n: np.array(scales[n]) for n in scales}, is_zero)


def find_units(problem: Problem) -> Units:
    with precision.on_host():
        statement = Statement(problem)
        system = _system(statement)
        start = first_guess(statement, system, system.space.zero().vector)
        least_scales = _LEAST_SCALE * Linearisation(system, start).scales.needed
        firm = dataclasses.replace(system, least_scales=least_scales)
        fit = minimise(firm, start, _ITERATIONS, least_damping=_DAMPING)
        fit = fit._replace(linear=Linearisation(system, fit.vector))
        outputs = system.probe.at(fit.vector).residuals
    if not np.isfinite(fit.residual):
        raise FloatingPointError(
            "no units can be found, since a term is NaN or infinite for the first fields; check "
            "for a root, a logarithm or a division by 0, or give the problem a guess"
        )

    frame = statement.layout.frame()
    # An unknown starts at its sign, which this unit makes the value just found.
    found = fit.expansion.unknowns * np.where(np.less([*problem.unknowns.values()], 0), -1, 1)
    units = np.where(found != 0, found, frame.units)
    frame = frame._replace(offsets=outputs.mean(0), scales=fit.linear.scales.whole, units=units)
    scales = {}
    for name, term in system.terms.items():
        factors = np.min(fit.linear.factors[name] / np.sqrt(term.shares)[:, None], axis=0)
        if term.role is Role.DATA:
            factors /= np.sqrt(term.weight)  # the loss has it already
        scales[name] = factors * (_CONDITION_SHARE if term.role is Role.CONDITION else 1)
    return Units(frame, scales, fit.residual == 0 and not outputs.any())


def _system(statement: Statement) -> System:
    space = _FeatureSpace(statement.layout, ())
    patches = {}
    for name in statement.conditions:
        batch = statement.collocation.of_term(name, _POINTS, None, crowded=False)
        assert batch
        batch = jax.tree.map(lambda rows: rows[:: -(-len(rows) // _MOST_ROWS)], batch)
        patches[name] = [Patch((0,), batch._replace(weights=batch.weights / batch.weights.sum()))]
    probe = statement.probe(space, [Patch((0,), statement.collocation.probe(_POINTS))])
    return System(space, statement.terms(space, patches, ()), probe, RowWeights(data=1))


class _FeatureSpace(Space):
    def global_basis(self, names: tuple[str, ...], periodic: tuple[bool, ...]) -> Basis:
        random = np.random.default_rng(0)
        shape = _FEATURES + 1, len(names)
        slopes = random.normal(0, _SLOPE / len(names) ** 0.5, shape) * ~np.array(periodic)
        waves = random.choice([-1, 0, 0, 1], shape) * np.array(periodic)
        phases = random.normal(size=(2, _FEATURES + 1))
        slopes[0] = waves[0] = 0  # the first feature is the constant: tanh(inf) cos(0)
        phases[:, 0] = np.inf, 0
        return _Features(waves, periodic, slopes, phases * [[1], [np.pi * any(periodic)]])


@dataclasses.dataclass(frozen=True, eq=False)
class _Features(Basis):
    """`tanh(slopes . x + a) cos(pi indices . x + b)`, in any number of coordinates."""

    slopes: np.ndarray
    phases: np.ndarray

    @functools.cached_property
    def smoothness(self) -> np.ndarray:
        return np.append(1, np.full(_FEATURES, 2 / np.sqrt(_FEATURES)))

    def size_of(self, axes: Axes) -> float:
        points = np.random.default_rng(0).uniform(-1, 1, (32, len(self.periodic)))
        modes = self.at(np.outer([-1, 1], np.ones(len(self.periodic))), points).matrix(axes)
        return float(np.linalg.norm(modes * self.smoothness) / np.sqrt(len(points)))

    def at(self, frame: np.ndarray, points: np.ndarray) -> Modes:
        return _FeatureModes(self, frame, points)


class _FeatureModes(Modes):
    def matrix(self, axes: Axes = ()) -> np.ndarray:
        basis: Any = self.basis
        rates = (basis.slopes + np.pi * basis.indices) * self.stretch
        turns = sum(basis.periodic[axis] for axis in axes)
        ridge = np.polynomial.Polynomial([0, 1])
        for _ in range(len(axes) - turns):
            ridge = ridge.deriv() * np.polynomial.Polynomial([1, 0, -1])  # tanh' = 1 - tanh^2
        ridges = ridge(np.tanh(self._local @ basis.slopes.T + basis.phases[0]))
        waves = np.cos(np.pi * (self._local @ basis.indices.T + turns / 2) + basis.phases[1])
        return ridges * waves * rates[:, list(axes)].prod(1)

    def values(self, coefficients: np.ndarray, wanted: Sequence[Axes]) -> np.ndarray:
        return self._by_matrices(coefficients, wanted)
