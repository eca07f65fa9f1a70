"""The system of global modes: every term at points of a lattice, a few for each mode."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from acr_optax.pinn._loss.blocks import HANDOVER
from acr_optax.pinn._methods.spectral.scaling import RowWeights
from acr_optax.pinn._methods.spectral.spaces import Expansion, Space
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.spectral.system import System
from acr_optax.pinn._methods.spectral.terms import DiscreteTerm, Patch
from acr_optax.pinn._model.data import Data
from acr_optax.pinn._model.integrals import Summed

VALIDATION_POINTS = 2**16  # over all time
LEAST_VALIDATION_POINTS = 2048  # in a block, however short
_VALIDATED_SUMS = 128  # each of which reads a whole rule
_POINTS_A_MODE = {True: 2.2, False: 3.0}  # in a box, and in any other shape
_ODE_POINTS = 128  # the short series of a block in time needs few
_QUICK_QR = 600  # columns, up to which the normal equations save no time


class Collocation:
    def __init__(self, statement: Statement) -> None:
        self._statement = statement
        self._points = statement.collocation
        self._is_box = self._points.is_box()
        self._is_ode = statement.time_axis is not None and len(statement.layout.bounds) == 1

    def system(self, space: Space, earlier: Sequence[Expansion]) -> System:
        statement = self._statement
        points = self._points
        density = _POINTS_A_MODE[self._is_box]
        inside = math.ceil(density * max(len(element.basis) for element in space.elements)) + 32

        def count(name: str) -> int:
            term = statement.problem.terms.get(name)
            if isinstance(term, Data) or (term and statement.conditions[name].interior):
                return inside
            where = term.where if term else points.interfaces(space.bounds["t"][0])[0]
            return min(points.count_for(where, np.add(space.degrees, 1), density) + 16, inside)

        return System(
            space,
            self._terms(space, earlier, count, crowded=True),
            self.probe(space, 512),
            RowWeights(equilibrates=statement.symbol.is_linear),
            may_square=self._is_box and space.size > _QUICK_QR,
        )

    def validation(self, space: Space, earlier: Sequence[Expansion]) -> dict[str, DiscreteTerm]:
        """The terms on far more points than a fit has, to find what lies between those."""
        least = 2 * _ODE_POINTS if self._is_ode else LEAST_VALIDATION_POINTS
        most = max(2 ** math.ceil(math.log2(VALIDATION_POINTS * space.share)), least)
        statement = self._statement

        def count(name: str) -> int:
            if isinstance(statement.problem.terms.get(name), Summed):
                return _VALIDATED_SUMS
            return most if name != HANDOVER and statement.conditions[name].interior else most // 8

        return self._terms(space, earlier, count, crowded=False)

    def probe(self, space: Space, count: int = 4096) -> DiscreteTerm:
        batch = self._points.probe(_ODE_POINTS if self._is_ode else count, space.window)
        return self._statement.probe(space, [Patch((0,), batch)])

    def _terms(
        self, space: Space, earlier: Sequence[Expansion], count: Callable[[str], int], crowded: bool
    ) -> dict[str, DiscreteTerm]:
        points = self._points
        draw = functools.partial(points.of_term, crowded=True) if crowded else points.for_check
        names = self._statement.conditions
        batches = {name: draw(name, count(name), space.window) for name in names}
        if earlier and space.window:
            batch = points.of_interface(space.window[0], count(HANDOVER), crowded)
            batch.points[:, space.layout.time_axis] = space.window[0]
            batches[HANDOVER] = batch
        patches = {name: [Patch((0,), batch)] for name, batch in batches.items() if batch}
        return self._statement.terms(space, patches, earlier)
