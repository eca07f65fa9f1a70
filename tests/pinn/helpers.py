"""Small problems with closed-form solutions, and a quick way to train on them."""

import jax.numpy as jnp
import numpy as np
import optax
from matplotlib import image
from typer.testing import CliRunner

from acr_optax import _taylor, pinn
from acr_optax.pinn._loss import blocks
from acr_optax.pinn._loss.symbol import Symbol
from acr_optax.pinn._model.cells import Cells
from acr_optax.pinn._model.derivatives import point_of
from acr_optax.pinn._model.grid import Grid
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._model.network import Network
from acr_optax.pinn._model.spectral import Spectral
from acr_optax.pinn._solve.driver import Settings, Solving
from acr_optax.pinn.cli import app

TINY = pinn.MLP(width=8, depth=1)
LINE = pinn.Box(x=(0, 1))
SPAN = pinn.Box(t=(0, 2))
STRIP = pinn.Box(t=(0, 1), x=(0, 1))


def train(problem, model=TINY, optimizer=None, **options):
    """Adam on a tiny network with uniform points: the cheapest run to compile."""
    defaults = {"steps": 20, "batch_size": 32, "sampling": "uniform", "progress": False}
    return pinn.train(problem, model, optimizer or optax.adam(1e-2), **defaults | options)


def solve(problem, **options):
    return pinn.solve(problem, progress=False, **options)


def solve_by(method, problem, out=None, callback=None, **settings):
    """With "modes", "cells" or "steps" from the start."""
    solving = Solving(problem, Settings(**settings), out)
    solving._use(method)
    run = solving.run(callback, shown=False)
    models = {"modes": Spectral, "cells": Cells, "steps": Grid}
    assert type(run._solution.network.model) is models[method]
    return run


def objective_of(problem, model=TINY, batch_size=1024):
    return blocks.whole(problem, Network(Layout.of(problem), model, problem.transforms), batch_size)


def symbol_of(problem):
    return Symbol(problem, objective_of(problem).conditions)


def series_of(fields, values):
    """For `derivatives.evaluate`, from a function of some coordinates and a point in them."""

    def series(coordinates, piece, at, indices):
        point = point_of(coordinates, values, at)
        return _taylor.derivatives(lambda x: fields(coordinates, x), point, indices)

    return series


def acr_pinn(*arguments):
    """The command, in this process and on the one device that it has."""
    runner = CliRunner(env={"JAX_NUM_CPU_DEVICES": "1"})
    return runner.invoke(app, list(map(str, arguments)), catch_exceptions=False)


def annealed(steps, rate=2e-2):
    return optax.adam(optax.cosine_decay_schedule(rate, steps))


def heat(nu=0.1):
    def equation(u, t, x):
        return u.d("t")(t, x) - nu * u.d("x", "x")(t, x)

    terms = {
        "heat": pinn.Term(equation, STRIP),
        "start": pinn.Term(lambda u, t, x: u(t, x) - jnp.sin(jnp.pi * x), STRIP.at(t=0)),
        "ends": pinn.Term(lambda u, t, x: u(t, x), STRIP.boundary),
    }
    return pinn.Problem(
        STRIP, terms, reference=lambda t, x: np.exp(-nu * np.pi**2 * t) * np.sin(np.pi * x)
    )


def fit(target=jnp.sin, **keywords):
    """No derivative at all: the network should equal `target` on [0, 1]."""
    return pinn.Problem(LINE, {"fit": pinn.Term(lambda u, x: u(x) - target(x), LINE)}, **keywords)


def decay(**terms):
    """`u = exp(-t)` until `t = 2`."""
    own = {
        "decay": pinn.Term(lambda u, t: u.d("t")(t) + u(t), SPAN),
        "start": pinn.Term(lambda u, t: u(t) - 1, SPAN.at(t=0)),
    }
    return pinn.Problem(SPAN, own | terms)


def stop_at(step):
    """A callback that presses Ctrl-C."""

    def callback(row):
        if row["step"] == step:
            raise KeyboardInterrupt

    return callback


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def shows_data(picture, width=0.25):
    """Whether colour covers this share of its width. Axes are black, and a legend is narrow."""
    is_coloured = np.ptp(image.imread(picture)[..., :3], axis=-1) > 0.1
    return is_coloured.any(axis=0).mean() > width
