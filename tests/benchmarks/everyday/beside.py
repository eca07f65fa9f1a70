"""Time against accuracy on three transients: `solve`, and finite volumes by hand under LSODA.

python -m tests.benchmarks.everyday.beside
"""

import itertools
import time
from unittest import mock

import numpy as np

from acr_optax import pinn
from tests.benchmarks.everyday import tools, tuning


def error(found, truth):
    return max(np.sqrt(np.mean((found[n] - own) ** 2)) / own.std() for n, own in truth.items())


def by_scipy(make, truth, cells, tolerance):
    """The case's own reference, made coarser. Gives its seconds and its error."""
    with (
        mock.patch.object(tuning, "CELLS", cells),
        mock.patch.object(tools, "TOLERANCE", tolerance),
    ):
        began = time.process_time()
        found = make().truth
        return time.process_time() - began, error(found, truth)


if __name__ == "__main__":
    for make in (tuning.insulated_wall, tuning.carbon_column, tuning.melting_wax):
        problem, at, truth, _ = make()
        settings = itertools.product((30, 60, 120, 240, 480), (1e-5, 1e-6, 1e-7))
        tries = [by_scipy(make, truth, *own) for own in settings]
        for tolerance in (1e-2, 1e-3):
            began = time.process_time()
            run = pinn.solve(problem, tolerance=tolerance, progress=False)
            ours = time.process_time() - began, error(run.predict(**at), truth)
            theirs = min((own for own in tries if own[1] < tolerance), default=(np.nan, np.nan))
            figures = "solve {1:.1e} in {0:.1f} s, SciPy {3:.1e} in {2:.3f} s"
            print(f"{make.__name__} at {tolerance:g}:", figures.format(*ours, *theirs), flush=True)
