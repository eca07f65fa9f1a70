"""Runs one method after another, until an answer is within the tolerance or time is up."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from acr_optax.pinn._core import checks, deadline, precision, progress
from acr_optax.pinn._folder.checkpoints import Progress
from acr_optax.pinn._loss import interfaces, review
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._results import scoring, summary
from acr_optax.pinn._results.run import Run
from acr_optax.pinn._solve import flaws
from acr_optax.pinn._solve.method import Budget, Method
from acr_optax.pinn._solve.methods import Methods
from acr_optax.pinn._solve.recheck import still_holds
from acr_optax.pinn._solve.saving import Saver, Snapshot
from acr_optax.pinn._solve.shooting import shooting_of
from acr_optax.pinn._solve.summary import verdict_on
from acr_optax.pinn._solve.verdict import AccuracyWarning, Answer, Finding

_MOST_ROWS = 20_000  # of Points; each is a row of a dense Jacobian
_MOST_READINGS = 1_000_000  # of Data; each is a row only of the small, reduced problem
_LEAST_WHOLE = 5  # seconds, in which time stepping should reach the end of time
_LEAST_GRACE = 6  # seconds past max_seconds, in which a try may still finish

Row = dict[str, float]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    tolerance: float = 1e-6
    max_seconds: float = 600
    robust: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        checks.between("tolerance", self.tolerance, 1e-14, 0.5)
        checks.positive("max_seconds", self.max_seconds)
        if not isinstance(self.robust, bool | np.bool_):
            raise ValueError(f"robust must be True or False, got {self.robust!r}")
        checks.whole("seed", self.seed, least=0, most=2**30 - 1)


class Shared(NamedTuple):
    """What an experiment gets from the call that solves it with `others`."""

    began: float
    statement: Statement
    method: Method
    others: Sequence[Problem]


class Solving:
    """A problem that has passed every check. Nothing is solved or written before `run`."""

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        out: str | os.PathLike[str] | None = None,
        config: Mapping[str, Any] | None = None,
        shared: Shared | None = None,
    ) -> None:
        self._began = shared.began if shared else time.monotonic()
        self._settings = settings
        self._statement = statement = shared.statement if shared else _reviewed(problem, settings)
        if settings.robust and not (statement.readings or shared):
            raise ValueError("robust=True sets bad readings aside, and the problem has no Data")
        self._flaw = flaws.of_problem(statement.symbol)
        self._scorer = None if problem.reference is None else scoring.Scorer(problem)
        self._new_methods = lambda: Methods(
            statement,
            settings.tolerance,
            settings.max_seconds,
            settings.robust,
            settings.seed,
            shared and shared.method,
        )
        self._methods = self._new_methods()
        self._best: Answer | None = None
        self._fallback: Answer | None = None  # of the method before, for a part of time
        self._use(self._methods.first)
        self._progress = Progress()
        config = {**(config or {}), **dataclasses.asdict(settings)}
        others = shared.others if shared else ()
        self._saver = None if out is None else Saver(out, statement, config, others)

    def run(self, callback: Callable[[Row], object] | None, shown: bool) -> Run:
        working = self._saver.record.working() if self._saver else contextlib.nullcontext()
        with working, progress.lines(shown) as show:
            self._resume(show)
            try:
                for row, words in self._rows():
                    show(words)
                    if callback:
                        callback(row | {"seconds": self._seconds()})
                answer = self._final_answer()
                self._save(answer)
            except (KeyboardInterrupt, SystemExit):
                self._save(self._answer())
                raise
            run, is_doubtful = self._result(answer)
        if is_doubtful:
            checks.warn(run.summary["message"], AccuracyWarning)
        return run

    def _use(self, name: str) -> None:
        self._method = self._methods.make(name, self._best)
        self._name = name
        self._took = 0.0  # seconds, for its last piece of work

    def _rows(self) -> Iterator[tuple[Row, str]]:
        """Works, and yields a row of metrics and a line of progress after each piece of work."""
        most = self._settings.max_seconds
        grace = max(_LEAST_GRACE, most / 15)
        while self._find_work():
            if self._saver:
                self._saver.record.exit_if_terminated()
            began = time.monotonic()
            if self._flaw or self._seconds_left() < max(3 * self._took, most / 10):
                self._method.hurry()
            try:
                with deadline.after(self._seconds_left(), grace, self._may_stop):
                    answer = self._method.advance()
            except deadline.TimeUpError:
                if self._is_relieved():
                    continue
                return
            self._took = time.monotonic() - began
            if answer and (not self._best or answer.replaces(self._best)):
                self._best = answer

            words, residual = self._method.status
            estimate = answer.error if (answer := self._so_far()) else 1.0
            step = self._progress.step + 1
            row = {"step": step, "residual": residual, "error_estimate": estimate}
            metrics = [*self._progress.metrics, row]
            self._progress = Progress([step], self._progress.seconds, metrics)
            if self._saver and self._saver.is_due:
                self._save(self._answer())
            yield row, f"{words}  residual {residual:.1e}  estimated error {estimate:.1e}"

    def _find_work(self) -> bool:
        best = self._best
        method = self._method
        if best and (best.error <= self._settings.tolerance or self._flaw):
            return False
        if not method.is_over and self._is_relieved():
            return True
        if self._seconds_left() < 0 and (self._so_far() if method.is_over else self._may_stop()):
            return False
        if not method.is_over or method.tighten(best):
            return True
        return self._turn_to(self._methods.after(self._name, best)) and self._find_work()

    def _is_relieved(self) -> bool:
        """A rough answer for all of time is worth more than a fine one for its start."""
        most = self._settings.max_seconds
        is_late = most >= _LEAST_WHOLE and self._seconds_left() < max(_LEAST_WHOLE, most / 10)
        is_open = not (self._best or self._flaw)
        return is_open and self._turn_to(self._methods.relief(self._method, is_late))

    def _turn_to(self, name: str | None) -> bool:
        last = self._so_far()
        with contextlib.suppress(FloatingPointError, MemoryError):  # the last answer stands
            if name:
                self._use(name)
                self._fallback = last
                return True
        return False

    def _may_stop(self) -> bool:
        return bool(self._best if self._method.must_finish else self._so_far())

    def _so_far(self) -> Answer | None:
        answer = self._best or self._method.answer()
        is_empty = not answer or answer.finding is Finding.UNFINISHED
        return (self._fallback if is_empty and not self._best else None) or answer

    def _answer(self) -> Answer | None:
        """The best so far, with what the driver knows against it."""
        if not (answer := self._so_far()):
            return None
        if self._flaw:
            return answer.with_finding(*self._flaw)
        if not self._best and answer.finding is not Finding.UNFINISHED:
            reached = answer.solution.layout.window(answer.solution.blocks[-1].frame)[1]
            return dataclasses.replace(answer, finding=Finding.STOPPED, details={"time": reached})
        is_cut_short = not self._method.is_over or self._seconds_left() < 0
        if is_cut_short and not answer.finding.voids and answer.finding is not Finding.WITHIN_NOISE:
            return dataclasses.replace(answer, finding=Finding.OUT_OF_TIME)
        if answer.finding is Finding.SENSITIVE and answer.is_within_noise:
            return dataclasses.replace(answer, finding=Finding.WITHIN_NOISE)
        return answer

    def _final_answer(self) -> Answer:
        if not (answer := self._answer()):
            raise FloatingPointError(
                "a term became NaN or infinite in the first steps; check for a root, a logarithm "
                "or a division by 0, or give the problem a guess"
            )
        if answer.complete and answer.finding in (Finding.STOPPED, Finding.UNFINISHED):
            return dataclasses.replace(answer, build=functools.cache(answer.complete))
        return answer

    def _result(self, answer: Answer) -> tuple[Run, bool]:
        """The run, and whether it calls for a warning."""
        settings = self._settings
        statement = self._statement
        verdict, is_doubtful = verdict_on(statement, answer, settings.tolerance, settings.robust)
        found = summary.of_solution(answer.solution, self._scorer, np.zeros(1)) | verdict
        found |= {"steps": self._progress.step, "early_stops": []}
        found |= summary.of_work(self._seconds())
        if answer.report:
            found["unknowns"] |= dict.fromkeys(found["unknowns"].keys() & answer.report.undecided)
        domain = statement.problem.domain
        run = Run(answer.solution, found, self._progress.metrics, domain, answer.band)
        if self._saver:
            self._saver.finish(run, answer, self._progress)
        return run, is_doubtful

    def _save(self, answer: Answer | None) -> None:
        if self._saver and answer:
            reached = dataclasses.replace(self._progress, seconds=self._seconds())
            snapshot = Snapshot(self._name, *self._method.saved(), self._best)
            self._saver.save(reached, answer, snapshot)

    def _resume(self, show: Callable[[str], None]) -> None:
        if not self._saver:
            return
        self._progress, snapshot = self._saver.resume()
        if self._progress.step:
            show(f"resuming after {self._progress.seconds:.0f} s of work")
        if not snapshot:
            return
        self._best = snapshot.best
        if snapshot.method != self._name:
            self._use(snapshot.method)
        self._method.restore(snapshot.plain, snapshot.arrays)
        answer = None if self._saver.record.knows_digits else self._so_far()
        if answer and not still_holds(self._statement.problem, answer.solution, answer.residuals):
            show("the saved answer does not meet this problem; solving it again")
            self._best = None
            self._methods = self._new_methods()
            self._use(self._methods.first)

    def _seconds(self) -> float:
        """With those of earlier calls."""
        return self._progress.seconds + time.monotonic() - self._began

    def _seconds_left(self) -> float:
        saving = self._saver.seconds if self._saver else 0
        reserve = 2 * saving if saving > 2 else 0  # for the last checkpoint
        return self._settings.max_seconds - reserve - (time.monotonic() - self._began)


def experiments(
    problems: Sequence[Problem], settings: Settings, out: str | os.PathLike[str] | None
) -> list[Solving]:
    """The first one's `run` fits them all, and the others' then only conclude."""
    began = time.monotonic()
    statements = []
    for number, problem in enumerate(problems, start=1):
        with checks.prefixed(f"experiment {number}"):
            statements.append(_reviewed(problem, settings))
    with precision.on_host():
        budget = Budget(settings.max_seconds)
        views = shooting_of(statements, settings.tolerance, budget, settings.robust)
    found = []
    for number, (statement, view) in enumerate(zip(statements, views, strict=True)):
        folder = None if out is None else Path(out, f"experiment-{number + 1}")
        shared = Shared(began, statement, view, [*problems[:number], *problems[number + 1 :]])
        found.append(Solving(statement.problem, settings, folder, shared=shared))
    return found


def _reviewed(problem: Problem, settings: Settings) -> Statement:
    """Refuses what cannot be solved, and warns of mistakes."""
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a pinn.Problem, got {problem!r}")
    if jax.process_count() > 1:
        raise ValueError("solve works on one host; for several, use train")
    with precision.on_host():
        statement = Statement(problem, settings.seed)
        interfaces.review(problem, statement.objective.conditions)
        review.warn_of_mistakes(statement.objective, np.dtype(float))
    for name, term in statement.objective.conditions.items():
        if (term.size or 0) > (most := _MOST_READINGS if term.measured else _MOST_ROWS):
            raise ValueError(
                f"term {name!r} has {term.size:,} rows, and solve takes up to {most:,}; "
                "average them, or use train"
            )
    return statement
