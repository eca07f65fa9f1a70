"""`pinn.solve` with no settings on the textbook problems, each in a process of its own.

python -m tests.benchmarks.solve [smooth] [rough] [ill-posed] [paper] [NAME]... [--half held-out]
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
import warnings

import numpy as np

from acr_optax import pinn
from acr_optax.pinn._geometry import host_sample
from acr_optax.pinn._results.scoring import reference_at
from tests.benchmarks.textbook import CASES

TOLERANCE = 1e-6
RESOLUTION = 1e-9  # of the truths, so errors below it cannot be compared with their estimates


def true_error(case, problem, run):
    """The worst of any field, over its standard deviation, and of any unknown."""
    points = host_sample(problem.domain, 20_011)[0]
    found = run.predict(**dict(zip(problem.domain.coordinates, points.T, strict=True)))
    truths = reference_at(problem, points)
    errors = [np.sqrt(np.mean((found[n] - v) ** 2)) / v.std() for n, v in truths.items()]
    errors += [abs(run.unknowns[name] / value - 1) for name, value in case.unknowns.items()]
    return float(np.nan_to_num(np.max(errors), nan=np.inf))


def solve(name, began, seconds):
    case, problem = CASES[name], CASES[name].make()
    reference, problem.reference = problem.reference, None
    run = pinn.solve(problem, max_seconds=seconds, progress=False)
    result = {"seconds": time.time() - began, "success": run.success, "message": run.message}
    result["gigabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    problem.reference, result["estimate"] = reference, max(run.error_estimate.values())
    return result | {"error": np.nan if reference is None else true_error(case, problem, run)}


def measure(name, seconds):
    command = [sys.executable, "-m", __spec__.name, name, "--began", str(time.time())]
    command += ["--max-seconds", str(seconds)]
    row = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    figures = "error {error:.1e}  estimate {estimate:.1e}  {seconds:4.0f} s  {gigabytes:.1f} GB"
    print(f"{name:24} {figures.format(**row)}  {'' if row['success'] else row['message']}")
    return row


def report(rows):
    smooth = [row for name, row in rows.items() if CASES[name].kind == "smooth"]
    if smooth:
        solved = sum(row["success"] and row["error"] <= TOLERANCE for row in smooth)
        seconds = [row["seconds"] for row in smooth]
        print(f"smooth: {solved} of {len(smooth)} solved, at a median of", end=" ")
        print(f"{statistics.median(seconds):.0f} s and at most {max(seconds):.0f} s")
    pairs = [(r["error"], r["estimate"]) for r in rows.values() if not np.isnan(r["error"])]
    for floor in (1e-300, RESOLUTION):
        near = sum(abs(np.log10(max(a, floor) / max(b, floor))) <= 1 for a, b in pairs)
        raised = f", with both raised to {floor:g}" if floor == RESOLUTION else ""
        print(f"estimate within a factor of 10 of the error{raised}: {near} of {len(pairs)}")
    false = [n for n, r in rows.items() if r["success"] and not r["error"] <= 10 * TOLERANCE]
    print(f"false successes: {', '.join(false) or 'none'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", nargs="*", default=["smooth", "ill-posed"])
    parser.add_argument("--half", choices=["tuning", "held-out"])
    parser.add_argument("--max-seconds", type=float, default=600)
    parser.add_argument("--began", type=float, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    if arguments.began:
        warnings.simplefilter("ignore")
        print(json.dumps(solve(*arguments.which, arguments.began, arguments.max_seconds)))
    else:
        halves = {None: (False, True), "tuning": (False,), "held-out": (True,)}[arguments.half]
        cases = {name: case for name, case in CASES.items() if case.held_out in halves}
        names = [name for name, case in cases.items() if {name, case.kind} & set(arguments.which)]
        report({name: measure(name, arguments.max_seconds) for name in names})
