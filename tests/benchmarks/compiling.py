"""What compilation costs: under `march`, on a second call, on a second command, with 50 terms.

python -m tests.benchmarks.compiling [march] [again] [command] [terms]
"""

import os
import subprocess
import sys
import tempfile
import time

import jax
import jax.numpy as jnp

import acr_optax
from acr_optax import pinn
from acr_optax.pinn._core import programs
from tests.pinn.helpers import heat

STRIP = pinn.Box(t=(0, 1), x=(0, 1))
compilations = []


def note(event, seconds, fun_name="", **_):
    if event.endswith("backend_compile_duration"):
        compilations.append(fun_name)


def seconds_of(problem, afresh=True, **options):
    if afresh:
        programs._executables.clear()
        jax.clear_caches()
    compilations.clear()
    began = time.perf_counter()
    pinn.train(problem, pinn.MLP(), acr_optax.soap(1e-3), progress=False, **options)
    return time.perf_counter() - began


def march():
    one, eight = seconds_of(heat(), steps=4000), seconds_of(heat(), steps=500, march=8)
    loops = sum("advance" in name for name in compilations)
    print(f"march=8, 500 steps each: {eight:.1f} s, {loops} compilation of the step")
    print(f"  {eight / one:.2f} times as long as one block of 4,000 steps")


def again():
    first, second = seconds_of(heat(), steps=1), seconds_of(heat(), afresh=False, steps=1)
    print(f"a second train of one step: {second:.1f} s, {len(compilations)} compilations")
    print(f"  {second / first:.2f} times as long as the first")


def until_first_step(cache):
    with tempfile.TemporaryDirectory() as out:
        arguments = ["train", "burgers", "--out", out, "--set", "log_every=1"]
        line = [sys.executable, "-c", "from acr_optax.pinn.cli import app; app()", *arguments]
        began, environment = time.perf_counter(), os.environ | empty_cache(cache)
        with subprocess.Popen(line, env=environment, stderr=subprocess.PIPE, text=True) as process:
            next(text for text in process.stderr if text.startswith("step 1/"))
            process.kill()
            return time.perf_counter() - began


def empty_cache(folder):
    return {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}


def command():
    with tempfile.TemporaryDirectory() as cache:
        first, second = until_first_step(cache), until_first_step(cache)
    print(f"a repeated acr-pinn train burgers: {second:.1f} s to its first step")
    print(f"  {second / first:.2f} times as long as the first")


def equation(k):
    def residual(u, t, x):
        return u.d("t")(t, x) - u.d("x", "x")(t, x) / k - jnp.sin(k * x)

    return pinn.Term(residual, pinn.Box(t=(0, 1), x=((k - 1) / 50, k / 50)))


def condition(k):
    return pinn.Term(lambda u, t, x: u(t, x) - jnp.sin(k * t), STRIP.at(x=k / 50))


def sensor(k):
    times = [row / (k + 2) for row in range(k + 2)]
    return pinn.Data(t=times, x=k / 50, u=times)


def mixed(k):
    return (equation, condition, sensor)[k % 3](k)


def terms():
    for kind in equation, condition, sensor, mixed:
        problem = pinn.Problem(STRIP, {f"term {k}": kind(k) for k in range(1, 51)})
        print(f"50 terms ({kind.__name__}), one step: {seconds_of(problem, steps=1):.1f} s")


if __name__ == "__main__":
    jax.monitoring.register_event_duration_secs_listener(note)
    parts = {part.__name__: part for part in (again, march, command, terms)}
    for name in sys.argv[1:] or parts:
        parts[name]()
