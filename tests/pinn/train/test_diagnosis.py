"""What the user hears when training goes wrong."""

import jax.numpy as jnp
import optax
import pytest

from acr_optax import pinn
from tests.pinn.helpers import LINE, TINY, annealed, fit, train


def test_a_nan_on_the_last_step_is_an_error():
    problem = pinn.Problem(
        LINE, {"root": pinn.Term(lambda u, x, a: u(x) + 9 + jnp.sqrt(a), LINE)}, unknowns={"a": 1}
    )
    with pytest.raises(FloatingPointError, match=r"'root' became NaN .* step 1 .*learning rate"):
        train(problem, TINY, optax.adam(2), steps=1)


@pytest.mark.parametrize(
    ("target", "advice"),
    [(lambda x: 1e25 + x, "divide it by its scale"), (lambda x: jnp.log(x - 2), "a logarithm")],
    ids=["scale", "logarithm"],
)
def test_an_early_nan_is_not_blamed_on_the_learning_rate(target, advice):
    with pytest.raises(FloatingPointError, match=advice):
        train(fit(target))


def test_seeds_that_end_at_different_solutions_get_a_warning():
    # Either sign will do, and each member keeps the one that it starts with.
    terms = {
        "sign": pinn.Term(lambda u, x: u(x) ** 2 - 1, LINE.at(x=1), weight=100),
        "copy": pinn.Term(lambda u, x, k: u(x) - k, LINE.at(x=1)),
    }
    with pytest.warns(UserWarning, match="the seeds disagree on k"):
        train(pinn.Problem(LINE, terms, unknowns={"k": 1}), TINY, annealed(500), steps=500, seeds=6)
