"""Whether the verdicts of `pinn.solve` are true.

python -m tests.benchmarks.verdicts [TOPIC or NAME]...

A false success has an error above the tolerance, or is of an ill-posed problem. A false alarm is a
failure on a well-posed problem whose answer is within the tolerance, or that blames the problem.
Any other failure there is true, and counts as unsolved.
"""

import argparse
import collections
import sys

from . import TRAPS
from .judge import judged


def report(results):
    for kind in ("well-posed", "ill-posed", "misstated"):
        outcomes = [result.outcome for name, result in results.items() if TRAPS[name].kind == kind]
        counts = ", ".join(f"{n} {word}" for word, n in collections.Counter(outcomes).most_common())
        print(f"{len(outcomes)} {kind}: {counts}")
    for outcome in ("false success", "false alarm", "unsolved"):
        names = [name for name, result in results.items() if result.outcome == outcome]
        print(f"{outcome}: {', '.join(names) or 'none'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", nargs="*")
    parser.add_argument("--max-seconds", type=float, default=120)
    arguments = parser.parse_args()
    if strange := set(arguments.which) - {*TRAPS, *(trap.topic for trap in TRAPS.values())}:
        parser.error(f"no such topic or trap: {', '.join(strange)}")
    sys.stdout.reconfigure(line_buffering=True)
    results = {}
    for name, trap in TRAPS.items():
        if not arguments.which or {name, trap.topic} & set(arguments.which):
            result = results[name] = judged(trap, arguments.max_seconds)
            figures = f"error {result.error:7.1e} {result.seconds:4.0f} s"
            print(f"{name:28} {result.outcome:13} {figures}  {result.message}")
    report(results)
    sys.exit(any(result.outcome == "false success" for result in results.values()))
