"""Solutions that grow from a value which is lost beside the others."""

import jax.numpy as jnp
import numpy as np

from tests.benchmarks.textbook.tools import integrated

from .traps import in_time, trap


@trap("well-posed")
def delayed_onset():
    """It falls to `exp(-30)`, and comes back to 1."""
    return in_time(
        lambda u, t: u.d("t")(t) - 30 * (t - 40) / 800 * u(t),
        [1],
        80,
        reference=lambda t: np.exp(30 * ((t - 40) ** 2 / 1600 - 1)),
    )


@trap("well-posed", tolerance=1e-4)
def upright_pendulum():
    """It starts 1e-9 from the top."""
    tilt = integrated(lambda t, a, b: (b, np.sin(a)), {"a": 1e-9, "b": 0}, 30)
    return in_time(
        lambda u, t: u.d("t", "t")(t) + jnp.sin(u(t)),
        [np.pi + 1e-9, 0],
        30,
        reference=lambda t: np.pi + tilt(t)["a"],
    )


@trap("well-posed")
def one_cell():
    """Logistic growth from 1e-12 of the capacity."""
    return in_time(
        lambda u, t: u.d("t")(t) - u(t) * (1 - u(t)),
        [1e-12],
        40,
        reference=lambda t: 1 / (1 + (1e12 - 1) * np.exp(-t)),
    )
