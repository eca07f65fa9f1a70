"""`pinn.solve` on the public benchmarks, each in a process of its own.

python -m tests.benchmarks.public [engineering] [papers] [pinnacle] [NAME]... [--max-seconds S]

The PINNacle cases need the folder `PINNACLE`, and some of their truths scikit-fem and Gmsh.
"""

import argparse
import resource
import subprocess
import sys
import time
import warnings

import numpy as np

from acr_optax import pinn
from tests.benchmarks import textbook
from tests.benchmarks.public import engineering, pinnacle
from tests.benchmarks.solve import true_error

PAPERS = {"burgers": 1e-10, "wave": 1e-10, "kdv": 1e-8, "allen_cahn": 1e-8, "chaos": 1e-6}
GROUPS = {"engineering": engineering.CASES, "papers": PAPERS, "pinnacle": pinnacle.CASES}


def solved(name, problem, tolerance, seconds):
    began, reference, problem.reference = time.monotonic(), problem.reference, None
    run = pinn.solve(problem, tolerance=tolerance, max_seconds=seconds)
    problem.reference, memory = reference, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{name}: {time.monotonic() - began:.0f} s, {memory / 1e6:.1f} GB. {run.message}")
    return run


def score(run, truth):
    """PINNacle's: the relative L2 error, with all points and fields pooled."""
    points, fields = truth()
    found = run.predict(**points)

    def error(names):
        misses = sum(np.sum((found[name] - fields[name]) ** 2) for name in names)
        return np.sqrt(misses / sum(np.sum(fields[name] ** 2) for name in names))

    each = ", ".join(f"{name} {error([name]):.1e}" for name in fields)
    return f"{error(fields):.2e} ({each})"


def measure(name, seconds):
    if name in engineering.CASES:
        problem, quantities = engineering.CASES[name]()
        for what, (found, known) in quantities(solved(name, problem, 1e-6, seconds)).items():
            print(f"{name}: {what} {float(found):.10g}, off by {abs(found / known - 1):.1e}")
    elif name == "chaos":
        problem, truth = pinnacle.kuramoto_sivashinsky()
        print(f"{name}: error {score(solved(name, problem, PAPERS[name], 3 * seconds), truth)}")
    elif name in PAPERS:
        case = textbook.CASES[name]
        run = solved(name, problem := case.make(), PAPERS[name], seconds)
        print(f"{name}: error {true_error(case, problem, run):.1e}")
    else:
        make, best, _ = pinnacle.CASES[name]
        problem, truth = make()
        run = solved(name, problem, best / 30, seconds)  # a third of the target
        print(f"{name}: error {truth and score(run, truth)}, best published {best:.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", nargs="*", default=["engineering"])
    parser.add_argument("--max-seconds", type=float, default=600)
    arguments = parser.parse_args()
    seconds = arguments.max_seconds
    names = [name for own in arguments.which for name in GROUPS.get(own, [own])]
    sys.stdout.reconfigure(line_buffering=True)
    warnings.simplefilter("ignore")
    if len(names) == 1:
        measure(*names, seconds)
    for name in names if len(names) > 1 else ():
        command = [sys.executable, "-m", __package__, name, f"--max-seconds={seconds}"]
        subprocess.run(command, check=False)
