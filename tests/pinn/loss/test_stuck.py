"""Repeated values are a fault only where neither rounding nor the logger explains them."""

import numpy as np
import pytest

from acr_optax import pinn
from acr_optax.pinn._loss.faults import stuck_runs
from acr_optax.pinn._loss.readings import Readings
from tests.pinn.helpers import STRIP

T, X = (axis.ravel() for axis in np.meshgrid(np.linspace(0, 1, 60), [0.1, 0.4, 0.9], indexing="ij"))
TRUTH = X * np.exp(-4 * T)
NOISY = TRUTH + np.random.default_rng(0).normal(0, 0.01, len(T))


def runs_in(values):
    readings = Readings.of(pinn.Problem(STRIP, {"log": pinn.Data(t=T, x=X, u=values)}))
    return stuck_runs(readings, TRUTH - values, np.full(len(T), np.std(NOISY - TRUTH)))


@pytest.mark.parametrize("digits", [2, 3, 16])
def test_a_run_is_found_among_the_rows_of_other_sensors(digits):
    rows = np.flatnonzero(X == 0.4)[20:35]
    values = NOISY.round(digits)
    values[rows] = values[rows[0]]
    (run,) = runs_in(values)
    assert set(rows[1:]) <= set(np.flatnonzero(run)) <= set(np.flatnonzero(X == 0.4)[18:37])


@pytest.mark.parametrize(
    "values",
    [
        NOISY.round(1),
        NOISY.round(2),
        TRUTH.round(2),
        NOISY.reshape(-1, 3)[::5].repeat(5, axis=0).ravel(),
    ],
    ids=["coarse", "rounded", "without noise", "held between samples"],
)
def test_other_repeats_are_no_fault(values):
    assert not runs_in(values)
