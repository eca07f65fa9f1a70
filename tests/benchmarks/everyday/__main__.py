"""`pinn.solve` at the error that would do, each problem in a process of its own.

python -m tests.benchmarks.everyday [tuning] [held_out] [NAME]... [--method M] [--max-seconds S]

`--method` starts with "steps", "modes", "cells" or "networks", and goes on to no other.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
import warnings

import numpy as np

from acr_optax import pinn
from acr_optax.pinn._solve.methods import Methods
from tests.benchmarks.everyday import held_out, tuning

HALVES = {"tuning": tuning, "held_out": held_out}
CASES = {make.__name__: make for half in HALVES.values() for make in (*half.LINE, *half.MANY)}


def solve(name, seconds, method):
    problem, at, truth, tolerance = CASES[name]()
    if method:
        Methods.first = method
        Methods.after = Methods.relief = lambda *_: None
    began = time.monotonic()
    run = pinn.solve(problem, tolerance=tolerance, max_seconds=seconds, progress=False)
    result = {"seconds": time.monotonic() - began, "success": run.success, "message": run.message}
    found = run.predict(**at)
    errors = [np.sqrt(np.mean((found[n] - own) ** 2)) / own.std() for n, own in truth.items()]
    estimate = max(run.error_estimate[field] for field in truth)
    return result | {"error": float(np.max(errors)), "estimate": estimate, "tolerance": tolerance}


def measure(name, options):
    command = [sys.executable, "-m", __package__, name, "--alone", *options]
    row = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    figures = "error {error:.1e}  estimate {estimate:.1e}  of {tolerance:g}  {seconds:4.0f} s"
    print(f"{name:24} {figures.format(**row)}  {'' if row['success'] else row['message']}")
    return row


def report(kind, rows):
    solved = sum(row["success"] and row["error"] <= row["tolerance"] for row in rows)
    false = sum(row["success"] and not row["error"] <= row["tolerance"] for row in rows)
    near = sum(abs(np.log10(row["estimate"] / row["error"])) <= 1 for row in rows)
    median = statistics.median(row["seconds"] for row in rows)
    print(f"{kind}: {solved} of {len(rows)} solved, in a median of {median:.0f} s;", end=" ")
    print(f"{near} estimates within a factor of 10; {false} false successes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", nargs="*", default=["held_out"])
    parser.add_argument("--max-seconds", type=float, default=600)
    parser.add_argument("--method", default="")
    parser.add_argument("--alone", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    warnings.simplefilter("ignore")
    options = [f"--max-seconds={arguments.max_seconds}", f"--method={arguments.method}"]
    for which in arguments.which:
        if arguments.alone:
            print(json.dumps(solve(which, arguments.max_seconds, arguments.method)))
        elif which in CASES:
            measure(which, options)
        else:
            for kind in ("LINE", "MANY"):
                cases = getattr(HALVES[which], kind)
                report(kind.lower(), [measure(make.__name__, options) for make in cases])
