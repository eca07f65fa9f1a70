"""Mistakes that get a message before any training."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special

from acr_optax import pinn
from acr_optax.pinn._train.options import Options
from acr_optax.pinn._train.plan import Plan
from tests.pinn.helpers import LINE, SPAN, TINY, fit


def check(problem, model=TINY, **options):
    Plan(problem, model, optax.sgd(0), Options(steps=1, **options))


def one_term(residual, where=LINE, domain=LINE, **keywords):
    return pinn.Problem(domain, {"mine": pinn.Term(residual, where, **keywords)})


def test_a_comparison_is_a_type_error():
    with pytest.raises(TypeError, match=r"term 'mine': .* for a == b return a - b"):
        check(one_term(lambda u, x: u(x) == 1))


@pytest.mark.parametrize(
    "source",
    [np.sin, scipy.special.erf, lambda x: np.interp(x, [0, 1], [1, 2]), lambda x: 1 if x else 2],
    ids=["numpy", "scipy", "table", "if"],
)
def test_code_that_is_not_jax_is_shown_the_way(source):
    with pytest.raises(ValueError, match=r"term 'fit': .*jnp\.interp.*jnp\.where"):
        check(fit(source))


def test_weights_that_are_all_zero_are_refused():
    with pytest.raises(ValueError, match="every term has weight 0"):
        check(one_term(lambda u, x: u(x), weight=0))


@pytest.mark.parametrize("keywords", [{"unknowns": {"k": 1}}, {"fields": ("u", "k")}], ids=str)
def test_what_no_term_uses_gets_a_warning(keywords):
    with pytest.warns(UserWarning, match="no term uses 'k'") as caught:
        check(fit(**keywords))
    assert [warning.filename for warning in caught] == [__file__]


def test_an_unknown_counts_as_used_in_a_transform_and_not_for_being_named():
    check(fit(unknowns={"k": 1}, transforms={"u": lambda raw, k: k * raw}))
    with pytest.warns(UserWarning, match="no term uses 'k'"):
        check(pinn.Problem(LINE, {"a": pinn.Term(lambda u, x, k: u(x), LINE)}, unknowns={"k": 1}))


def test_a_normal_that_a_line_lacks_gets_a_warning():
    check(one_term(lambda u, x, normal: normal[0] * u(x), LINE.boundary))
    with pytest.warns(UserWarning, match="'mine' reads past the end of normal"):
        check(one_term(lambda u, x, normal: normal[1] * u(x), LINE.boundary))


def test_causal_weights_on_points_get_a_warning():
    with pytest.warns(UserWarning, match="causal does nothing here"):
        check(one_term(lambda u, t: u(t), pinn.Points(t=[0, 1, 2]), SPAN), causal=1)


def test_unix_time_gets_a_warning():
    hour = pinn.Box(t=(1.7e9, 1.7e9 + 3600))
    with pytest.warns(UserWarning, match="rounds t to steps of 128"):
        check(one_term(lambda u, t: u(t) - jnp.sin(t), hour, hour))


def test_an_ensemble_of_an_nnx_model_gets_a_warning():
    nnx = pytest.importorskip("flax.nnx", exc_type=(ImportError, AttributeError))
    with pytest.warns(UserWarning, match="all members start from the same"):
        check(fit(), nnx.Linear(1, 1, rngs=nnx.Rngs(0)), seeds=4)
