"""The methods of `solve`, and which of them follows which."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from acr_optax.pinn._core import precision
from acr_optax.pinn._methods.likelihood.pins import pins_for_cells
from acr_optax.pinn._methods.spectral.first_guess import at_rest, first_guess
from acr_optax.pinn._methods.spectral.quadrature import can_tile
from acr_optax.pinn._methods.spectral.spaces import Expansion
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.stepping.box_problem import BoxProblem, suits_a_grid
from acr_optax.pinn._methods.stepping.terms import UnsuitedError
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._solve import flaws
from acr_optax.pinn._solve.adaptive import Adaptive
from acr_optax.pinn._solve.cell_controller import CellController
from acr_optax.pinn._solve.controller import Budget
from acr_optax.pinn._solve.experiments import Experiments, observed
from acr_optax.pinn._solve.fitting import Fitting
from acr_optax.pinn._solve.forward import BySpectralMethods, ByStepping, Forward
from acr_optax.pinn._solve.method import Method
from acr_optax.pinn._solve.mode_controller import MOST_COORDINATES, ModeController
from acr_optax.pinn._solve.networks import Networks
from acr_optax.pinn._solve.parameters import Parameters
from acr_optax.pinn._solve.shooting import Experiment, Shooting
from acr_optax.pinn._solve.stepping import Stepping
from acr_optax.pinn._solve.verdict import MANY_DIGITS, Answer, Finding

_USEFUL_START = 0.1  # an error beyond which an answer may lead Newton's method astray
_USEFUL_FIT = 1e-2  # an error with which error bars are worth more than further digits
_LEAST_WORK_FOR_NETWORKS = 60  # in less they would only compile
_MOST_WORK_FOR_STEPS = 30  # in one pass, while a spectral method is still to come
_FIRST_ALLOWANCE = 60  # of work, in which cells reach about two digits
_FEW_DIGITS = 3e-3  # a tolerance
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
        self._modes: Adaptive | None = None
        self._steps: Stepping | None = None
        self._has_trained = False
        self._has_tiled = False
        self._allowance = 0.0  # of work for the last pass of cells, if that had its own
        problem, layout = statement.problem, statement.layout
        self._is_large_transient = len(layout.bounds) > 2 and statement.time_axis is not None
        self._stepped = "shooting" if layout.guesses else "steps"
        is_stated = problem.costs or problem.bounds or problem.notation.laws
        self._must_shoot = bool(shooting or is_stated) and not statement.holds_unknowns
        with precision.on_host():
            self._has_cells = can_tile(statement)
            has_exact_terms = not all(term.measured for term in statement.conditions.values())
            self._is_fit = statement.readings and has_exact_terms and statement.time_axis is None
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

    def make(self, name: str) -> Method:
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
            return self._on_cells() if name == "cells" else self._modes or self._on_modes()

    def relief(self, method: Method, is_late: bool) -> str | None:
        """The method that should take over from one that is still far from the end of time."""
        is_slow = is_late or (isinstance(method, Adaptive) and method.is_lagging)
        if is_slow and self._can_step:
            return self._stepped
        return self._for_few_digits if is_slow and not is_late else None

    def after(self, name: str, best: Answer | None) -> str | None:
        """The method that may do better than one that has ended, with the `best` answer so far."""
        # A first pass has no estimate, and stands only if time kept it from a second.
        is_stepped = bool(
            best and best.is_stepped and (best.error < 1 or best.finding is Finding.OUT_OF_TIME)
        )
        has_steps_left = bool(self._steps and self._steps.most_work < np.inf)
        # In a steady box, cells may add digits that a grid cannot.
        may_tile = self._statement.time_axis is None and self._modes and name == "steps"
        if self._must_shoot or (is_stepped and not (has_steps_left or may_tile)):
            return None
        if name == "cells" and best and best.finding is Finding.OUT_OF_TIME:
            return "cells" if 0 < self._allowance < self._budget.left else None
        was_relieved = bool(self._modes and not self._modes.is_over)
        if not self._has_tiled and (was_relieved or (name == self._stepped and not self._modes)):
            return "modes"
        last = None if self._has_tiled or not self._modes else self._modes.answer()
        if last and (following := self._after_modes(last)):
            return following
        return "steps" if is_stepped and has_steps_left else None

    def _after_modes(self, last: Answer) -> str | None:
        symbol = self._statement.symbol
        if last.finding in _ROUGH_IN_TIME and self._can_step:
            return self._stepped
        if last.finding is Finding.UNRESOLVED and self._for_few_digits == "networks":
            return "networks"
        if last.report and last.report.open_fields and last.error < _USEFUL_FIT:
            assert self._modes
            with precision.on_host():
                if not pins_for_cells(*self._modes.last_system()):
                    return None
        # A front in a flow may well be consistent with values on all walls, so it gets its cells.
        if symbol.order > 1 and flaws.of_failure(symbol, last):
            return None
        # A layer that is far too thin for the modes looks like a contradiction.
        if self._has_cells and last.finding in (Finding.UNRESOLVED, Finding.NO_SOLUTION):
            return "cells"
        if last.finding is not Finding.UNRESOLVED or (last.report and last.error < _USEFUL_FIT):
            return None
        return "networks" if self._can_train else None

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
        statement, symbol = self._statement, self._statement.symbol
        is_loose = self._tolerance >= _FEW_DIGITS and not statement.readings
        if not (self._is_large_transient and is_loose) or self._can_step:
            return None
        with precision.on_host():
            jets = [jet for name in symbol.equations for jet in symbol.terms[name].jets]
        # Diffusion alone has only first derivatives in time, and only second ones in space.
        orders = {
            (symbol.coordinates[axis] == TIME, len(jet.axes)) for jet in jets for axis in jet.axes
        }
        if self._has_cells and orders <= {(True, 1), (False, 2)}:
            return None if self._has_tiled else "cells"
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

    def _on_modes(self) -> Adaptive:
        statement, tolerance = self._statement, self._tolerance
        controller = ModeController(statement, tolerance, self._has_cells)
        fitting = Fitting(statement, controller, tolerance, self._robust) if self._is_fit else None
        self._modes = Adaptive(statement, controller, fitting, tolerance, self._budget)
        return self._modes

    def _on_cells(self) -> Adaptive:
        """They start from the answer on global modes, or from its first guess."""
        self._has_tiled = True
        statement, tolerance, problem = self._statement, self._tolerance, self._statement.problem
        modes = ModeController(statement, tolerance, False)
        space = modes.first()
        if space.window:  # what is switched on later must not shape the start
            stop = statement.collocation.breakpoints.stop(space.window[0], 0)
            space = dataclasses.replace(space, window=(space.window[0], stop))
        system = modes.system(space, ())
        answer = self._modes and self._modes.answer()
        found = self._modes.state.blocks.fine if self._modes and not system.space.window else ()
        if found and answer and answer.error < _USEFUL_START:
            guess = found[0]
        elif problem.guess or problem.unknowns or system.space.window:
            guess = Expansion(
                system.space, first_guess(statement, system, system.space.zero().vector)
            )
        else:  # between bare conditions the first guess may swing wildly
            guess = Expansion(system.space, at_rest(system, system.space.zero().vector))

        pins = None
        if self._is_fit:
            system = modes.system((found[0] if found else guess).space, ())
            pins = pins_for_cells(system, guess.on(system.space).vector)
        if pins:
            guess = guess._replace(
                space=dataclasses.replace(guess.space, open_fields=pins.open_fields)
            )
        budget = self._budget_for_cells()
        controller = CellController(statement, tolerance, budget, guess)
        fitting = pins and Fitting(statement, controller, tolerance, self._robust, pins)
        return Adaptive(statement, controller, fitting, tolerance, budget)

    def _budget_for_cells(self) -> Budget:
        """Beyond a line a sudden start takes any work, so a quick pass through time comes first."""
        if not self._is_large_transient:
            return self._budget
        self._allowance = min(5 * self._allowance or _FIRST_ALLOWANCE, self._budget.left)
        self._budget.left -= self._allowance
        return Budget(self._allowance)


def _wants_a_grid(statement: Statement) -> bool:
    """In a steady problem, cells are better up to two dimensions."""
    layout = statement.layout
    if statement.holds_unknowns or bool(statement.readings) != bool(layout.guesses):
        return False
    return TIME in layout.bounds or (len(layout.bounds) == 3 and not layout.guesses)


def shooting_of(
    statements: Sequence[Statement], tolerance: float, budget: Budget, robust: bool
) -> list[Method]:
    """A view for each experiment. Call it inside `precision.on_host()`."""
    problems = [statement.problem for statement in statements]
    has_costs = any(problem.costs for problem in problems)
    if has_costs == any(statement.readings for statement in statements):
        raise ValueError(
            "laws, bounds and several experiments need something to decide the unknowns: either "
            "Data or a Cost, and not both"
        )
    if not any(problem.unknowns for problem in problems):
        raise ValueError("the experiments have no unknown or law to share; solve each on its own")
    parameters = Parameters(problems)
    models = [_forward(statement, tolerance, budget) for statement in statements]
    shooting = Shooting(Experiments(statements, models, parameters), tolerance, robust)
    return [Experiment(shooting, number) for number in range(len(statements))]


def _forward(statement: Statement, tolerance: float, budget: Budget) -> Forward:
    if TIME in statement.layout.bounds:
        with contextlib.suppress(UnsuitedError):
            stepping = Stepping(BoxProblem(statement), tolerance, budget)
            return ByStepping(stepping, observed(statement))
    if len(statement.layout.bounds) > MOST_COORDINATES:
        raise ValueError(
            f"costs, laws, bounds and experiments take up to {MOST_COORDINATES} coordinates"
        )

    def adapted(forward: Statement, goal: float) -> Adaptive:
        methods = Methods(forward, goal, budget.left, robust=False, seed=0)
        name, best = "modes", None
        while name in ("modes", "cells"):
            method = methods.make(name)
            assert isinstance(method, Adaptive)
            while not method.is_over or (_final(method).error > goal and method.tighten(None)):
                method.advance()
            best = method if not best or _final(method).replaces(_final(best)) else best
            name = _final(best).error > goal and methods.after(name, _final(best))
        assert best
        return best

    return BySpectralMethods(statement, tolerance, observed(statement), adapted)


def _final(method: Adaptive) -> Answer:
    """The answer of one that is over."""
    answer = method.answer()
    assert answer
    return answer
