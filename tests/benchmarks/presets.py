"""Error, wall time, CPU time and peak memory of whole `acr-pinn train` commands, with compilation.

python tests/benchmarks/presets.py burgers --seeds 0 1 2 3 4
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(preset, seed):
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryDirectory() as cache:
        command = [Path(sys.executable).with_name("acr-pinn"), "train", preset, "--out", out]
        began = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        uncached = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        process = subprocess.Popen([*command, "--set", f"seed={seed}"], env=uncached, **quiet)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            raise SystemExit(f"acr-pinn train {preset} failed")
        return json.loads(Path(out, "summary.json").read_text()), seconds, usage


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments = parser.parse_args()
    for preset in arguments.presets:
        for seed in arguments.seeds:
            summary, seconds, usage = measure(preset, seed)
            unknowns = "".join(f"  {n} {value:.5g}" for n, value in summary["unknowns"].items())
            times = f"{seconds:.0f} s  {usage.ru_utime + usage.ru_stime:.0f} CPU s"
            figures = f"{summary['relative_l2']:.2e}  {times}  {usage.ru_maxrss * 1024e-9:.2f} GB"
            print(f"{preset}  seed {seed}  {figures}{unknowns}", flush=True)
