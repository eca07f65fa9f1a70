"""Numbers that float32 has rounded beyond use are refused, wherever they come in."""

import jax.numpy as jnp
import numpy as np
import pytest

from acr_optax import pinn
from tests.pinn.helpers import solve

START = 1.7e9
SPAN = pinn.Box(t=(START, START + 600))
TIMES = START + np.array([0, 600])


def heating(ambient):
    terms = {
        "law": pinn.Term(lambda u, t: u.d("t")(t) + (u(t) - ambient(t)) / 100, SPAN),
        "start": pinn.Term(lambda u, t: u(t), SPAN.at(t=START)),
    }
    return pinn.Problem(SPAN, terms)


def ramp(times, values=(0.0, 60.0)):
    table = jnp.array(values)
    return heating(lambda t: jnp.interp(t, times, table))


def switch(time):
    return heating(lambda t: jnp.where(t < time, 0, 60))


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: solve(ramp(jnp.array(TIMES))),
        lambda: solve(ramp(TIMES.astype(np.float32))),
        lambda: solve(ramp(jnp.array([START - 1e4, START + 1e4]))),
        lambda: solve(ramp(TIMES, [101325.0, 101325.1])),
        lambda: solve(switch(jnp.array(START + 300))),
        lambda: pinn.Problem(SPAN, {"log": pinn.Data(t=jnp.array([START + 9]), u=1)}),
        lambda: pinn.Points(t=jnp.array(TIMES)),
        lambda: pinn.Points(x=np.array([100, 101], np.float16)),
        lambda: pinn.Box(t=jnp.array(TIMES)),
        lambda: pinn.Polygon(x=jnp.array([5e6, 5e6 + 9, 5e6]), y=[0, 0, 1]),
    ],
)
def test_the_rounding_is_named(attempt):
    with pytest.raises(ValueError, match=r"is in float\d\d, which rounds numbers near .* steps of"):
        attempt()


def test_float64_times_serve_beside_float32_values():
    run = solve(ramp(TIMES))
    assert run.predict(t=TIMES[1])["u"] == pytest.approx(50 + 10 * np.exp(-6), rel=1e-5)


def test_float32_is_taken_where_it_resolves_the_range():
    angles = jnp.linspace(0, 6, 50)
    assert pinn.Points(x=angles, r=jnp.sin(angles) ** 2 + jnp.cos(angles) ** 2).size == 50
