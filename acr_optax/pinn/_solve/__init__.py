"""`solve`: chooses the method, the units and the effort by itself."""

import os
from collections.abc import Callable, Sequence
from typing import TypedDict, Unpack, cast, overload

from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._results.run import Run
from acr_optax.pinn._solve.driver import Settings, Solving, experiments


class _Keywords(TypedDict, total=False):
    tolerance: float
    max_seconds: float
    robust: bool
    seed: int
    out: str | os.PathLike[str] | None
    callback: Callable[[dict[str, float]], object] | None
    progress: bool


@overload
def solve(problem: Problem, **options: Unpack[_Keywords]) -> Run: ...
@overload
def solve(problem: Sequence[Problem], **options: Unpack[_Keywords]) -> list[Run]: ...
def solve(  # pyright: ignore[reportInconsistentOverload]
    problem: Problem | Sequence[Problem],
    *,
    tolerance: float = Settings.tolerance,
    max_seconds: float = Settings.max_seconds,
    robust: bool = Settings.robust,
    seed: int = Settings.seed,
    out: str | os.PathLike[str] | None = None,
    callback: Callable[[dict[str, float]], object] | None = None,
    progress: bool = True,
) -> Run | list[Run]:
    """Solves a problem in the units that it is stated in, and estimates the error.

    `Run.success` says whether the estimate is within the tolerance. If it is not, the best result
    comes back with an `AccuracyWarning`, and `Run.message` says what to look at. Measurements are
    fitted by maximum likelihood, and give `Run.standard_errors` and `Run.uncertainty`.

    Args:
        problem: The equations, conditions and measurements. They need no weights. A list is of
            experiments that share the unknowns and laws of one name, and gives a run for each.
        tolerance: For each field, the root mean square error over its standard deviation; for
            each unknown, the relative error. Noise in measurements is no part of it.
        max_seconds: No new work is begun after this long.
        robust: Whether to fit without the readings that the others contradict. Otherwise they
            are only named in a warning.
        seed: Fixes all points and initial weights.
        out: A folder to save the run in. Called again with it, `solve` goes on from there.
        callback: Gets each row of metrics as a dict, with the `seconds` so far.
        progress: Whether to show the progress on standard error.
    """
    settings = Settings(tolerance=tolerance, max_seconds=max_seconds, robust=robust, seed=seed)
    if isinstance(problem, list | tuple) and problem:
        return [solving.run(callback, progress) for solving in experiments(problem, settings, out)]
    return Solving(cast(Problem, problem), settings, out).run(callback, progress)
