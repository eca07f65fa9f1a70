"""Time and host memory of `Data` and `predict`, at 100,000 rows and at ten times as many.

python tests/benchmarks/rows.py
"""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import optax

from acr_optax import pinn
from acr_optax.pinn._core import programs

BOX = pinn.Box(t=(0, 1), x=(0, 1))


def cost(work):
    began = time.perf_counter()
    work()
    seconds = time.perf_counter() - began
    tracemalloc.start()  # apart from the timing, which it would slow
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, peak / 1e6


def costs(rows, file):
    table = np.random.default_rng(0).random((rows, 3))
    np.savetxt(file, table, "%.8f", ",", header="t,x,u", comments="")

    def problem():
        return pinn.Problem(BOX, {"sensors": pinn.Data(file)})

    def train(read=problem()):  # noqa: B008
        programs._executables.clear()
        return pinn.train(read, pinn.MLP(), optax.adam(1e-3), steps=100, progress=False)

    run = train()
    run.predict(t=0, x=0)
    return {
        "read a CSV file": cost(problem),
        "train 100 steps on it, with compilation": cost(train),
        "predict": cost(lambda: run.predict(t=table[:, 0], x=table[:, 1])),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        few, many = (costs(rows, Path(folder, "data.csv")) for rows in (10**5, 10**6))
    for name, (seconds, megabytes) in many.items():
        time_ratio, memory_ratio = np.divide(many[name], few[name])
        print(
            f"{name}: {seconds:.2f} s ({time_ratio:.1f}x), {megabytes:.0f} MB ({memory_ratio:.1f}x)"
        )
