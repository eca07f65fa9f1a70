"""The methods of `solve`, and which of them follows which."""

import contextlib
import functools

import numpy as np

from acr_optax.pinn._core import precision
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.stepping.box_problem import BoxProblem, suits_a_grid
from acr_optax.pinn._methods.stepping.terms import UnsuitedError
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._solve.adaptive import Adaptive
from acr_optax.pinn._solve.fit_report import USEFUL_FIT
from acr_optax.pinn._solve.method import Budget, Method
from acr_optax.pinn._solve.mode_controller import MOST_COORDINATES
from acr_optax.pinn._solve.networks import Networks
from acr_optax.pinn._solve.shooting import shooting_of
from acr_optax.pinn._solve.spectral import SpectralMethods
from acr_optax.pinn._solve.stepping import Stepping
from acr_optax.pinn._solve.verdict import MANY_DIGITS, Answer, Finding

_LEAST_WORK_FOR_NETWORKS = 60  # in less they would only compile
_MOST_WORK_FOR_STEPS = 30  # in one pass, while a spectral method is still to come
_FEW_DIGITS = 3e-3  # a tolerance, which networks reach sooner than modes do on a large transient
_FEW_SWITCHES = 8  # for a fit, which modes take in one block
_MANY_SWITCHES = 50  # each ends a block of modes, which costs as much as 50 steps
_ROUGH_IN_TIME = (
    Finding.UNRESOLVED,
    Finding.NO_SOLUTION,
    Finding.NOT_FINITE,
    Finding.ENDS_EARLY,
    Finding.STUCK,
)


class Methods:
    """Makes each by its name, which is "steps", "shooting", "modes", "cells" or "networks".

    Args:
        shooting: This problem's view of a fit that it shares with other experiments.
    """

    def __init__(
        self,
        statement: Statement,
        tolerance: float,
        seconds: float,
        robust: bool,
        seed: int,
        shooting: Method | None = None,
    ) -> None:
        self._shooting = shooting
        self._statement = statement
        self._tolerance = tolerance
        self._robust = robust
        self._seed = seed
        self._budget = Budget(seconds)
        self._steps: Stepping | None = None
        self._has_trained = False
        problem = statement.problem
        layout = statement.layout
        self._is_large_transient = len(layout.bounds) > 2 and statement.time_axis is not None
        self._stepped = "shooting" if layout.guesses else "steps"
        self._must_shoot = any([shooting, problem.costs, problem.bounds, problem.notation.laws])
        with precision.on_host():
            self._spectral = SpectralMethods(statement, tolerance, self._budget, robust)
            self._may_step = _wants_a_grid(statement) and suits_a_grid(statement)

    @property
    def first(self) -> str:
        """Modes are the quickest way to many digits; steps, to few or through many switches."""
        layout = self._statement.layout
        count = len(layout.bounds)
        if self._must_shoot:
            return "shooting"
        is_rough = count > 1 and self._tolerance >= MANY_DIGITS and not layout.guesses
        if (is_rough or count > 3 or self._keeps_switching) and self._can_step:
            return self._stepped
        return "modes" if count <= MOST_COORDINATES else "networks"

    def make(self, name: str, best: Answer | None) -> Method:
        """`best` is the answer so far."""
        if name == "networks":
            self._has_trained = True
            return Networks(self._statement, self._tolerance, self._seed)
        with precision.on_host():
            if name == "steps":
                return self._by_steps()
            if name == "shooting":
                settings = self._tolerance, self._budget, self._robust
                self._shooting = self._shooting or shooting_of([self._statement], *settings)[0]
                return self._shooting
            if name == "modes":
                return self._spectral.on_modes()
            # Beyond a line a sudden start takes any work, so a quick pass through time comes first.
            is_first = not (self._spectral.has_tiled or (best and best.error < 1))
            return self._spectral.on_cells(is_quick=self._is_large_transient and is_first)

    def relief(self, method: Method, is_late: bool) -> str | None:
        """The method that should take over from one that is still far from the end of time."""
        is_slow = is_late or (isinstance(method, Adaptive) and method.is_lagging)
        if is_slow and self._can_step:
            return self._stepped
        return self._for_few_digits if is_slow and not is_late else None

    def after(self, name: str, best: Answer | None) -> str | None:
        """The method that may do better than one that has ended, with the `best` answer so far."""
        modes = self._spectral.modes
        is_late = best and best.finding is Finding.OUT_OF_TIME
        # A first pass has no estimate, and stands only if time kept it from a second.
        is_stepped = best and best.is_stepped and (best.error < 1 or is_late)
        has_steps_left = self._steps and self._steps.most_work < np.inf
        # In a steady box, cells may add digits that a grid cannot.
        may_tile = self._statement.time_axis is None and modes and name == "steps"
        if self._must_shoot or (is_stepped and not (has_steps_left or may_tile)):
            return None
        if name == "cells" and is_late:
            return "cells" if self._spectral.can_tile_again else None
        if not self._spectral.has_tiled:
            was_relieved = modes and not modes.is_over
            if was_relieved or (name == self._stepped and not modes):
                return "modes"
            if modes and (last := modes.answer()) and (following := self._after_modes(last)):
                return following
        return "steps" if is_stepped and has_steps_left else None

    def _after_modes(self, last: Answer) -> str | None:
        is_unresolved = last.finding is Finding.UNRESOLVED
        if last.finding in _ROUGH_IN_TIME and self._can_step:
            return self._stepped
        if is_unresolved and self._for_few_digits == "networks":
            return "networks"
        with precision.on_host():
            if self._spectral.is_final(last):
                return None
        if self._spectral.wants_cells(last):
            return "cells"
        is_useful_fit = last.report and last.error < USEFUL_FIT
        return "networks" if is_unresolved and self._can_train and not is_useful_fit else None

    @property
    def _keeps_switching(self) -> bool:
        statement = self._statement
        if not (self._may_step and TIME in statement.layout.bounds):
            return False
        with precision.on_host():
            switches = statement.collocation.breakpoints.along[statement.layout.time_axis]
        return len(switches) > (_FEW_SWITCHES if statement.readings else _MANY_SWITCHES)

    @property
    def _can_step(self) -> bool:
        """And has not yet."""
        return bool(self._may_step and not (self._steps or self._shooting) and self._on_box)

    @property
    def _can_train(self) -> bool:
        """And has not yet."""
        return not self._has_trained and self._budget.left > _LEAST_WORK_FOR_NETWORKS

    @property
    def _for_few_digits(self) -> str | None:
        """Of a transient beyond a line, without a grid. What moves is dear on cells."""
        is_loose = self._tolerance >= _FEW_DIGITS and not self._statement.readings
        if not (self._is_large_transient and is_loose) or self._can_step:
            return None
        with precision.on_host():
            if self._spectral.has_cells and self._statement.symbol.is_diffusion:
                return None if self._spectral.has_tiled else "cells"
        return "networks" if self._can_train else None

    @functools.cached_property
    def _on_box(self) -> BoxProblem | None:
        with precision.on_host(), contextlib.suppress(UnsuitedError):
            return BoxProblem(self._statement)

    def _by_steps(self) -> Stepping:
        """On a line, spectral methods get their turn at many digits before the dearest passes."""
        if self._steps:
            self._steps.most_work = np.inf
            return self._steps
        assert self._on_box
        self._steps = Stepping(self._on_box, self._tolerance, self._budget)
        if self._tolerance < MANY_DIGITS and len(self._on_box.space) < 2:
            self._steps.most_work = min(self._budget.left / 4, _MOST_WORK_FOR_STEPS)
        return self._steps


def _wants_a_grid(statement: Statement) -> bool:
    """In a steady problem, cells are better up to two dimensions."""
    layout = statement.layout
    if bool(statement.readings) != bool(layout.guesses):
        return False
    return TIME in layout.bounds or (len(layout.bounds) == 3 and not layout.guesses)
