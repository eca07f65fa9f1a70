"""A short race of the optimizers on this device: their errors after equal times."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

import acr_optax
from acr_optax.pinn._core import checks, progress
from acr_optax.pinn._model.models import MLP
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._train import train

_TUNED_WIDTH = 32  # a wider network gets a proportionally lower rate
_TIMING_ROWS = 6


class Entrant(NamedTuple):
    """`build` takes the number of steps and a factor for the learning rate."""

    build: Callable[[Any, Any], optax.GradientTransformation]
    batch_size: int
    log_every: int


class Curve(NamedTuple):
    """A run at each row of its metrics. The seconds leave compilation out."""

    steps: np.ndarray
    seconds: np.ndarray
    errors: np.ndarray


def _schedule(peak: Any, steps: Any) -> optax.Schedule:
    """A warm-up, the peak until 30% of the steps, then a quadratic decay, as in the presets."""
    return lambda n: peak * jnp.minimum(n / 100, 1) * jnp.clip((1 - n / steps) / 0.7, 0, 1) ** 2


def _adam(steps: Any, factor: Any) -> optax.GradientTransformation:
    return optax.adam(_schedule(1e-2 * factor, steps), b1=0.99, eps=1e-12)


def _soap(steps: Any, factor: Any) -> optax.GradientTransformation:
    return acr_optax.soap(_schedule(1e-2 * factor, steps), b1=0.98, eps=1e-12, precondition_1d=True)


def _natural_soap(steps: Any, factor: Any) -> optax.GradientTransformation:
    del factor  # its rate is a share of the Gauss-Newton step, at any width
    return acr_optax.natural_soap(total_steps=steps)


ENTRANTS = {
    "Adam": Entrant(_adam, batch_size=256, log_every=500),
    "SOAP + ACR": Entrant(_soap, batch_size=256, log_every=300),
    "natural SOAP": Entrant(_natural_soap, batch_size=1024, log_every=20),
}


def run(problem: Problem, seconds: float, width: int, batch_size: int | None) -> dict[str, Curve]:
    """Times a few steps of each optimizer, then trains anew for as many as fit in `seconds`."""
    checks.positive("seconds", seconds)
    checks.whole("width", width)
    if problem.reference is None:
        raise ValueError("the race compares errors, so the problem needs a reference")
    curves = {}
    for name, entrant in ENTRANTS.items():
        if batch_size is not None:
            entrant = entrant._replace(batch_size=batch_size)
        progress.say(f"{name}: compiling")
        row_seconds = _curve(problem, width, entrant, _TIMING_ROWS).seconds[0]
        rows = max(round(seconds / row_seconds), 2)
        progress.say(f"{name}: {rows * entrant.log_every} steps")
        curves[name] = _curve(problem, width, entrant, rows)
    return curves


def _curve(problem: Problem, width: int, entrant: Entrant, rows: int) -> Curve:
    steps = rows * entrant.log_every
    # With its length in the optimizer's state, every run shares one compiled step.
    optimizer = optax.inject_hyperparams(entrant.build)(steps, min(_TUNED_WIDTH / width, 1.0))
    log: list[dict[str, float]] = []
    train(
        problem,
        MLP(width, 4),
        optimizer,
        steps=steps,
        batch_size=entrant.batch_size,
        log_every=entrant.log_every,
        checkpoint_every=steps,
        callback=log.append,
        progress=False,
    )
    done, clock, errors = np.transpose([(r["step"], r["seconds"], r["relative_l2"]) for r in log])
    # The first row includes compilation, so it counts as the median of the others.
    return Curve(done, clock - clock[0] + np.median(np.diff(clock)), errors)


def table(curves: Mapping[str, Curve]) -> str:
    lines = [f"{'optimizer':12}  {'steps':>9}  {'seconds':>7}  {'ms a step':>9}  relative L2 error"]
    for name, curve in curves.items():
        steps, seconds, error = (column[-1] for column in curve)
        pace = 1e3 * seconds / steps
        lines.append(f"{name:12}  {steps:9.0f}  {seconds:7.1f}  {pace:9.3g}  {error:17.1e}")
    return "\n".join(lines)


def check_picture(file: Path) -> None:
    checks.one_of("picture format", file.suffix[1:].lower(), FigureCanvasBase.filetypes)
    if not file.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {str(file.parent)!r} for the picture")


def draw(curves: Mapping[str, Curve], title: str, file: Path) -> None:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.semilogy(curve.seconds, curve.errors, label=name)
    axes.set(xlabel="seconds, without compilation", ylabel="relative L2 error")
    axes.set_title(title, parse_math=False)
    axes.legend()
    figure.savefig(file, dpi=150)
