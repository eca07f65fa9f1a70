"""The two spectral methods: global modes, and then cells that start from them."""

import dataclasses

from acr_optax.pinn._methods.likelihood.pins import Pins, pins_for_cells
from acr_optax.pinn._methods.spectral.first_guess import at_rest, first_guess
from acr_optax.pinn._methods.spectral.quadrature import can_tile
from acr_optax.pinn._methods.spectral.spaces import Expansion
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._solve import flaws
from acr_optax.pinn._solve.adaptive import Adaptive
from acr_optax.pinn._solve.cell_controller import CellController
from acr_optax.pinn._solve.controller import Controller
from acr_optax.pinn._solve.fit_report import USEFUL_FIT
from acr_optax.pinn._solve.fitting import Fitting
from acr_optax.pinn._solve.method import Budget
from acr_optax.pinn._solve.mode_controller import ModeController
from acr_optax.pinn._solve.verdict import Answer, Finding

_USEFUL_START = 0.1  # an error beyond which an answer may lead Newton's method astray
_QUICK_PASS = 60  # of work, in which cells take a transient on a plane to about two digits


class SpectralMethods:
    """Make and use it inside `precision.on_host()`.

    Attributes:
        modes: The method on global modes, once it has been made.
        has_cells: Whether the problem can be solved on cells, and `has_tiled` whether it has been.
    """

    def __init__(
        self, statement: Statement, tolerance: float, budget: Budget, robust: bool = False
    ) -> None:
        self.modes: Adaptive | None = None
        self.has_cells = can_tile(statement)
        self.has_tiled = False
        self._statement = statement
        self._tolerance = tolerance
        self._budget = budget
        self._robust = robust
        self._was_quick = False
        has_exact_terms = not all(term.measured for term in statement.conditions.values())
        self._is_fit = statement.readings and has_exact_terms and statement.time_axis is None

    @property
    def can_tile_again(self) -> bool:
        """Whether the last cells had only a part of the work that is still left."""
        return self._was_quick and self._budget.left > _QUICK_PASS

    def on_modes(self) -> Adaptive:
        if not self.modes:
            controller = ModeController(self._statement, self._tolerance, self.has_cells)
            self.modes = self._adaptive(controller, self._budget, bool(self._is_fit))
        return self.modes

    def on_cells(self, is_quick: bool = False) -> Adaptive:
        """`is_quick` holds them to a small part of the work, for an early answer."""
        self.has_tiled = True
        self._was_quick = is_quick
        budget = self._budget.part(_QUICK_PASS) if is_quick else self._budget
        guess, pins = self._start_for_cells()
        controller = CellController(self._statement, self._tolerance, budget, guess)
        return self._adaptive(controller, budget, bool(pins), pins)

    def is_final(self, on_modes: Answer) -> bool:
        """Whether no other method should follow an answer that missed the tolerance."""
        assert self.modes
        has_open_field = on_modes.report and on_modes.report.open_fields
        is_useful = has_open_field and on_modes.error < USEFUL_FIT
        if is_useful and not pins_for_cells(*self.modes.last_system()):
            return True
        # A front in a flow may well be consistent with values on all walls, so it gets its cells.
        symbol = self._statement.symbol
        return bool(symbol.order > 1 and flaws.of_failure(symbol, on_modes))

    def wants_cells(self, on_modes: Answer) -> bool:
        """A layer that is far too thin for the modes looks like a contradiction."""
        return self.has_cells and on_modes.finding in (Finding.UNRESOLVED, Finding.NO_SOLUTION)

    def solved(self) -> tuple[Adaptive, Answer]:
        """Both in turn, without a driver. Gives the better one."""
        modes = self.on_modes()
        first = self._finished(modes)
        if first.error <= self._tolerance or self.is_final(first) or not self.wants_cells(first):
            return modes, first
        cells = self.on_cells()
        second = self._finished(cells)
        return (cells, second) if second.replaces(first) else (modes, first)

    def _finished(self, method: Adaptive) -> Answer:
        while True:
            while not method.is_over:
                method.advance()
            answer = method.answer()
            assert answer
            if answer.error <= self._tolerance or not method.tighten(None):
                return answer

    def _adaptive(
        self, controller: Controller, budget: Budget, is_fit: bool, pins: Pins | None = None
    ) -> Adaptive:
        fitting = None
        if is_fit:
            fitting = Fitting(self._statement, controller, self._tolerance, self._robust, pins)
        return Adaptive(self._statement, controller, fitting, self._tolerance, budget)

    def _start_for_cells(self) -> tuple[Expansion, Pins | None]:
        """The answer on global modes, or else their first guess; and what a fit must hold."""
        controller = ModeController(self._statement, self._tolerance, has_successor=False)
        answer = self.modes and self.modes.answer()
        is_steady = self._statement.time_axis is None
        found = self.modes.state.blocks.fine if self.modes and is_steady else []
        is_useful = found and answer and answer.error < _USEFUL_START
        guess = found[0] if is_useful else self._first_guess(controller)
        if not self._is_fit:
            return guess, None
        system = controller.system((found[0] if found else guess).space, ())
        if pins := pins_for_cells(system, guess.on(system.space).vector):
            space = dataclasses.replace(guess.space, open_fields=pins.open_fields)
            guess = guess._replace(space=space)
        return guess, pins

    def _first_guess(self, controller: ModeController) -> Expansion:
        statement = self._statement
        space = controller.first()
        if space.window:  # what is switched on later must not shape the start
            stop = statement.collocation.breakpoints.stop(space.window[0], 0)
            space = dataclasses.replace(space, window=(space.window[0], stop))
        system = controller.system(space, ())
        zero = space.zero().vector
        if statement.problem.guess or statement.problem.unknowns or space.window:
            return Expansion(space, first_guess(statement, system, zero))
        # Between bare conditions the first guess may swing wildly.
        return Expansion(space, at_rest(system, zero))
