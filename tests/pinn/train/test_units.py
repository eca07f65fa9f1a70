"""`train` on problems in their own units."""

import numpy as np
import optax
import pytest

import acr_optax
from acr_optax import pinn
from tests.benchmarks.textbook import CASES
from tests.pinn.helpers import fit, train


def with_units(problem, steps=1500, **options):
    soap = acr_optax.soap(optax.cosine_decay_schedule(1e-2, steps))
    return train(problem, pinn.MLP(12, 2), soap, steps=steps, units="auto", **options)


@pytest.mark.slow
def test_units_let_a_modulus_be_learned_from_a_guess_of_1_and_the_run_resumes(tmp_path):
    problem = CASES["bar_modulus"].make()
    with pytest.warns(UserWarning, match="badly scaled.*units='auto'"):
        assert train(problem).summary["relative_l2"] > 0.5
    with_units(problem, steps=100, out=tmp_path)
    run = with_units(problem, out=tmp_path)
    assert run.unknowns["E"] == pytest.approx(2e11, rel=2e-2)
    assert pinn.load(tmp_path).predict(x=2)["u"] == pytest.approx(1e-3, rel=2e-2)
    assert run.summary["residuals"]["balance"] > 1e3 * run.summary["residuals"]["fixed"]


def test_units_reach_the_term_that_ties_blocks_of_time():
    time = pinn.Box(t=(0, 3e-6))
    terms = {
        "ring": pinn.Term(lambda u, t: 1e-12 * u.d("t", "t")(t) + u(t) - 230, time),
        "start": pinn.Term(lambda u, t: (u(t) - 230, u.d("t")(t) - 1e4), time.at(t=0)),
    }
    t = np.linspace(0, 3e-6, 7)
    run = with_units(pinn.Problem(time, terms), steps=3000, march=2)
    np.testing.assert_allclose(run.predict(t=t)["u"] - 230, 1e-2 * np.sin(1e6 * t), atol=1e-3)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (CASES["cantilever"].make(), "term 'bending' is .* times as strong as"),
        (fit(lambda x: 1e5 + x), "asks for fields .*e\\+0[56] times as large"),
        (fit(lambda x: 1e-6 * x), "asks for fields .*e-0[56] times as large"),
    ],
)
def test_plain_training_warns_of_scales_that_it_cannot_overcome(problem, message):
    with pytest.warns(UserWarning, match=message):
        train(problem, steps=1)
