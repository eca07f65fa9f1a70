import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from acr_optax import pinn
from acr_optax.pinn._loss.weighting import PseudoTime
from acr_optax.pinn._loss.weighting.pseudo_time import paired_fields
from tests.pinn.helpers import LINE, STRIP, objective_of, train

SQUARE = pinn.Box(x=(0, 1), y=(0, 1))


def stokes(u, v, p, x, y):
    """In an order of its own, and with two of its signs turned."""

    def laplacian(w):
        return w.d("x", "x")(x, y) + w.d("y", "y")(x, y)

    divergence = u.d("x")(x, y) + v.d("y")(x, y)
    return -divergence, p.d("y")(x, y) - laplacian(v), laplacian(u) - p.d("x")(x, y)


@pytest.mark.parametrize(
    ("residual", "domain", "fields", "pairs"),
    [
        (stokes, SQUARE, ("u", "v", "p"), [[0, 0, -1], [0, 1, 0], [-1, 0, 0]]),
        (lambda u, t, x: u.d("x", "x")(t, x) - u.d("t")(t, x), STRIP, "u", [[-1]]),
        (lambda u, x: u.d("x", "x", "x", "x")(x) + u.d("x", "x")(x), LINE, "u", [[1]]),
        (lambda u, x: jax.grad(lambda s: (1 + s) * u.d("x")(s))(x) + u(x), LINE, "u", [[-1]]),
    ],
)
def test_each_equation_is_paired_with_the_field_and_sign_that_damp(residual, domain, fields, pairs):
    problem = pinn.Problem(domain, {"equations": pinn.Term(residual, domain)}, fields=fields)
    np.testing.assert_array_equal(paired_fields(problem, objective_of(problem))["equations"], pairs)


def test_the_equations_gain_the_change_since_the_last_step_and_the_conditions_do_not():
    terms = {
        "equation": pinn.Term(lambda u, x: -u.d("x", "x")(x), LINE),
        "end": pinn.Term(lambda u, x: u(x), LINE.at(x=0)),
    }
    problem = pinn.Problem(LINE, terms)
    objective = objective_of(problem, batch_size=8)
    rule = PseudoTime(problem, objective, every=10)

    @jax.jit
    def gains(key):
        before, batches = objective.network.init(key), objective.draw(key)
        now = jax.tree.map(lambda leaf: leaf, before)
        now["networks"]["u"]["output"]["bias"] += 0.25
        state = rule.init(before)._replace(weights={"equation": jnp.array([3.0])})
        adjusted = rule.adjusted(state, objective)
        return optax.tree.sub(adjusted.residuals(now, batches), objective.residuals(now, batches))

    found = gains(jax.random.key(0))
    np.testing.assert_allclose(found["equation"], 0.75, rtol=1e-5)
    np.testing.assert_array_equal(found["end"], 0)


def test_the_weight_moves_a_tenth_of_the_way_to_the_stiffness():
    problem = pinn.Problem(LINE, {"stiff": pinn.Term(lambda u, x: 21 * (u(x) - 1), LINE)})
    options = {"pseudo_time": True, "balance_every": 4, "log_every": 2, "steps": 8}
    weights = train(problem, optimizer=optax.adam(1e-3), **options).metrics["pseudo_time/stiff"]
    np.testing.assert_allclose(weights, [1, 3, 3, 4.8], rtol=1e-3)


def test_pseudo_time_without_an_equation_is_refused():
    problem = pinn.Problem(LINE, {"end": pinn.Term(lambda u, x: u(x), LINE.at(x=0))})
    with pytest.raises(ValueError, match="pseudo_time needs an equation"):
        train(problem, pseudo_time=True)
