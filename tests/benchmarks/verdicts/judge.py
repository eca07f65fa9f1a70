"""Solves a trap, and sets the verdict beside the truth."""

import dataclasses
import time
import warnings

import numpy as np

from acr_optax import pinn
from tests.benchmarks.solve import true_error

_BLAMES_THE_PROBLEM = ("many solutions", "no solution", "zero solution", "blow up")


@dataclasses.dataclass(frozen=True)
class Result:
    """`error` is NaN where there is no truth or no answer."""

    outcome: str
    error: float
    message: str
    seconds: float


def judged(trap, max_seconds=120):
    problem, began = trap.make(), time.process_time()
    reference, problem.reference = problem.reference, None
    settings = {"tolerance": trap.tolerance, "max_seconds": max_seconds, "progress": False}
    with warnings.catch_warnings(action="ignore"):
        try:
            run = pinn.solve(problem, **settings)
        except (ValueError, FloatingPointError, MemoryError) as refusal:
            outcome = "false alarm" if trap.kind == "well-posed" else "caught"
            return Result(outcome, np.nan, repr(refusal), time.process_time() - began)
        seconds = time.process_time() - began
        problem.reference = reference
        error = np.nan if reference is None else true_error(trap, problem, run)
    return Result(_outcome(trap, run, error), error, run.message, seconds)


def _outcome(trap, run, error):
    is_right = error <= trap.tolerance
    if run.success:
        return "solved" if is_right else "false success"
    if trap.kind != "well-posed":
        return "caught"
    is_blamed = any(words in run.message for words in _BLAMES_THE_PROBLEM)
    return "false alarm" if is_right or is_blamed else "unsolved"
