"""Each kind of problem that users can state is solved, against its closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acr_optax import pinn
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._train.options import Options
from acr_optax.pinn._train.plan import Plan
from tests.pinn.helpers import LINE, STRIP, TINY, annealed, fit, series_of, train

X = np.linspace(0, 1, 21)


def solve(problem, model=TINY, steps=3000, **options):
    return train(problem, model, annealed(steps), steps=steps, **options)


def test_robin_and_neumann_conditions_get_the_outward_normal_of_a_shape_with_a_hole():
    plate = pinn.Box(y=(-1, 1), x=(-1, 1)) - pinn.Disk(x=0, y=0, radius=0.4)

    def robin(u, x, y, normal):
        flux = normal @ jnp.array([u.d("y")(y, x), u.d("x")(y, x)])
        return u(y, x) + flux - (x + 2 * y + 2 * normal[0] + normal[1])

    terms = {
        "laplace": pinn.Term(lambda u, x, y: u.d("x", "x")(y, x) + u.d("y", "y")(y, x), plate),
        "rim": pinn.Term(robin, plate.boundary),
    }
    problem = pinn.Problem(plate, terms, reference=lambda x, y: x + 2 * y)
    assert solve(problem, batch_size=128, sampling="adaptive").summary["relative_l2"] < 1e-2


def test_normals_and_points_follow_the_order_of_the_problems_coordinates():
    disk = pinn.Disk(x=0, y=0, radius=1)
    term = pinn.Term(
        lambda u, x, y, normal: normal - jnp.array([y, x]) + 0 * u(y, x), disk.boundary
    )
    problem = pinn.Problem(pinn.Box(y=(-1, 1), x=(-1, 1)), {"rim": term})
    assert train(problem, steps=1).summary["residuals"]["rim"] < 1e-5


def test_a_system_with_long_names_an_initial_velocity_and_a_parameter_as_coordinate():
    box = pinn.Box(t=(0, 1), rate=(1, 2))

    def swing(angle, energy, t, rate):
        at = t, rate
        return angle.d("t", "t")(*at) + rate**2 * angle(*at), energy(*at) - angle(*at) ** 2

    def start(angle, t, rate):
        return angle(t, rate), angle.d("t")(t, rate) - rate

    terms = {"swing": pinn.Term(swing, box), "start": pinn.Term(start, box.at(t=0), weight=10)}
    run = solve(pinn.Problem(box, terms, fields=("angle", "energy")), pinn.MLP(12, 2))
    np.testing.assert_allclose(run.predict(t=X, rate=1.5)["angle"], np.sin(1.5 * X), atol=2e-2)
    np.testing.assert_allclose(run.predict(t=1, rate=2)["energy"], np.sin(2) ** 2, atol=5e-2)


def test_an_integer_unknown_that_only_a_boundary_condition_uses_is_learned():
    terms = {
        "straight": pinn.Term(lambda u, x: u.d("x", "x")(x), LINE),
        "flux": pinn.Term(lambda u, x, flux: u.d("x")(x) - flux, LINE.at(x=1)),
        "sensors": pinn.Data(x=X, u=1.5 * X[:, None]),  # a column against a vector
    }
    run = solve(pinn.Problem(LINE, terms, unknowns={"flux": 1}))
    assert run.unknowns["flux"] == pytest.approx(1.5, rel=1e-2)
    assert run.metrics["unknown/flux"][-1] == run.unknowns["flux"]


def test_an_unknown_field_of_fewer_coordinates_is_learned_from_minibatches_of_a_file(tmp_path):
    t, x = np.random.default_rng(0).random((2, 300))
    np.savez(tmp_path / "sensors.npz", T=t, X=x, U=t * (1 + x))
    terms = {
        "growth": pinn.Term(lambda u, k, t, x: u.d("t")(t, x) - k(x), STRIP),
        "sensors": pinn.Data(tmp_path / "sensors.npz", weight=10),
    }
    run = solve(pinn.Problem(STRIP, terms, fields={"u": ("t", "x"), "k": "x"}), pinn.MLP(8, 2))
    assert list(run.predict(x=X)) == ["k"]
    np.testing.assert_allclose(run.predict(x=X)["k"], 1 + X, atol=5e-2)


def test_a_long_domain_and_a_tiny_solution_train_once_scaled():
    rod = pinn.Box(x=(0, 5000))
    term = pinn.Term(lambda u, x: 5000 / 1e-6 * u.d("x")(x) - jnp.cos(x / 5000), rod)
    problem = pinn.Problem(
        rod,
        {"slope": term},
        transforms={"u": lambda raw, x: 1e-6 * x / 5000 * raw},
        reference=lambda x: 1e-6 * np.sin(x / 5000),
    )
    run = solve(problem)
    assert run.summary["relative_l2"] < 2e-3
    assert run.predict(x=0)["u"] == 0


def test_a_periodic_axis_is_periodic_with_its_derivatives():
    ring = pinn.Box(x=(1, 4), periodic=("x",))
    run = train(pinn.Problem(ring, {"fit": pinn.Term(lambda u, x: u(x) - x, ring)}))
    values, slopes = run.evaluate(lambda u, x: (u(x), u.d("x")(x)), x=[1, 4, 2])
    np.testing.assert_allclose([values[0], slopes[0]], [values[1], slopes[1]], atol=1e-5)
    assert abs(values[0] - values[2]) > 1e-3


def test_a_bare_string_is_one_field():
    problem = pinn.Problem(LINE, {"zero": pinn.Term(lambda uv, x: uv(x), LINE)}, fields="uv")
    assert list(problem.fields) == ["uv"]


def test_relu_under_a_second_derivative_warns():
    problem = pinn.Problem(LINE, {"bend": pinn.Term(lambda u, x: u.d("x", "x")(x), LINE)})
    with pytest.warns(UserWarning, match="second derivative is zero"):
        Plan(problem, pinn.MLP(activation="relu"), annealed(1), Options(steps=1))
    Plan(problem, pinn.MLP(activation="swish"), annealed(1), Options(steps=1))


def with_term(term, domain=LINE, **keywords):
    return pinn.Problem(domain, {"mine": term}, **keywords)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: pinn.Term(jnp.sin, STRIP.at(t=7)), "t=7.0 is outside"),
        (lambda: pinn.Term(LINE, jnp.sin), "a function and then a domain"),
        (lambda: pinn.Term(jnp.sin, LINE, weight=-1), "weight must be at least 0"),
        (lambda: with_term(pinn.Term(jnp.sin, STRIP)), "term 'mine'.*coordinates"),
        (lambda: with_term(pinn.Term(jnp.sin, pinn.Box(x=(0, 2)))), "outside the domain"),
        (lambda: with_term(pinn.Data(x=X, w=X)), "no column for a field"),
        (lambda: with_term(pinn.Data(x=1000 * X, u=X)), "x runs from 0 to 1000"),
        (lambda: with_term(pinn.Data(x=X, u=X[1:])), "term 'mine'.*20"),
        (lambda: with_term(pinn.Data(x=X, u=X * np.nan)), "(?i)term 'mine'.*nan"),
        (lambda: fit(unknowns={"x": 1}), "'x' is taken"),
        (lambda: fit(transforms={"v": abs}), "unknown field in transforms"),
        (lambda: train(with_term(pinn.Term(lambda u, x, nu: nu, LINE))), "'mine'.*argument 'nu'"),
        (lambda: train(with_term(pinn.Term(lambda u, normal: 0, LINE))), "argument 'normal'"),
        (lambda: train(with_term(pinn.Term(lambda u: None, LINE))), "must return a number"),
        (lambda: train(fit(fields=("u", "v")), pinn.MLP(outputs=1)), "1 outputs for the 2 fields"),
        (lambda: train(fit(), pinn.MLP), "must be a Flax module"),
        (lambda: train(fit(), march=2), "march needs a coordinate named t"),
        (lambda: train(fit(), causal=1.0), "causal weights need"),
        (lambda: train(fit(), balance="gradnorm"), "did you mean 'grad_norm'"),
        (lambda: train(fit(), steps=0), "steps must be from 1"),
    ],
)
def test_bad_input_names_its_cause(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", ["poisson", "wave", "wave_2d", "taylor_green"])
def test_a_built_in_closed_form_meets_every_term(name, monkeypatch):
    problem = pinn.builtin_problem(name)
    coordinates = problem.domain.coordinates
    monkeypatch.setattr(f"acr_optax.pinn._catalog.{name}.np", jnp)

    def exact(coordinates, point):
        values = problem.reference(*point)
        return jnp.stack(list(values.values())) if isinstance(values, dict) else values[None]

    for term in problem.terms.values():
        points = term.where.sample(jax.random.key(0), 8).points

        def residual(point, term=term):
            values = dict(zip(coordinates, point, strict=True))
            series = series_of(exact, values)
            return derivatives.evaluate(term.residual, problem.fields, series, values)

        np.testing.assert_allclose(jax.jit(jax.vmap(residual))(points), 0, atol=1e-10)
