import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import acr_optax
from acr_optax import pinn
from acr_optax.pinn._core import precision
from acr_optax.pinn._model import derivatives
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._model.usage import usage_of
from tests.pinn.helpers import series_of, solve

ROD = pinn.Box(x=(0, 1))
SHEET = pinn.Box(t=(0, 1), x=(0, 1), y=(0, 1), k=(1, 2), parameters="k")
POINT = {"t": 0.3, "x": 0.4, "y": 0.7, "k": 1.5}


def closed_form(t, x, y, k):
    return jnp.sin(k * x) * jnp.exp(t * y)


def value_of(residual):
    """With `u` as the closed form."""
    problem = pinn.Problem(SHEET, {"term": pinn.Term(residual, SHEET)})
    with precision.on_host():
        values = {name: jnp.asarray(value) for name, value in POINT.items()}
        series = series_of(lambda _, point: closed_form(*point)[None], values)
        function = problem.terms["term"].residual
        return np.array(derivatives.evaluate(function, problem.fields, series, values))


def test_the_gradient_has_the_components_of_a_normal_and_none_by_a_parameter():
    t, x, y, k = POINT.values()
    u = np.sin(k * x) * np.exp(t * y)
    assert value_of(lambda u: pinn.grad(u)) == pytest.approx([k * u / np.tan(k * x), t * u, 0])
    assert value_of(lambda u: pinn.laplacian(u)) == pytest.approx((t**2 - k**2) * u)
    assert value_of(lambda u: pinn.laplacian(u() ** 2)) == pytest.approx(
        2 * k**2 * np.cos(2 * k * x) * np.exp(2 * t * y) + 4 * t**2 * u**2
    )


@pytest.mark.parametrize("factor", [lambda x: 1 + x**2, lambda x: jnp.where(x > 0.1, 1 + x**2, 0)])
def test_a_divergence_sees_all_that_its_flux_was_made_of(factor):
    def stated(u, x):
        conductivity = factor(x) * u()
        return pinn.div(conductivity * pinn.grad(u))

    def spelt_out(u, t, x, y, k):
        along_x = 2 * x * u() * u.d("x")() + (1 + x**2) * u.d("x")() ** 2
        return along_x + (1 + x**2) * (u.d("y")() ** 2 + u() * (u.d("x", "x")() + u.d("y", "y")()))

    assert value_of(stated) == pytest.approx(value_of(spelt_out), rel=1e-12)


def test_a_divergence_reads_what_the_spelt_out_form_reads():
    def reads(residual):
        problem = pinn.Problem(SHEET, {"term": pinn.Term(residual, SHEET)})
        return usage_of("term", problem.terms["term"].residual, Layout.of(problem), {})[:2]

    stated = reads(lambda u: pinn.div(2 * pinn.grad(u)))
    assert stated == reads(lambda u: u.d("x", "x")() + u.d("y", "y")())


@pytest.mark.parametrize("axes", ["x", "xy", pytest.param("xyz", marks=pytest.mark.slow)])
def test_one_statement_of_elasticity_serves_every_dimension(axes):
    """Under a pressure all round, the strain is uniform."""
    block, count = pinn.Box(**dict.fromkeys(axes, (0, 1))), len(axes)

    def stress(u):
        slopes = pinn.grad(u)
        return 3 * jnp.trace(slopes) * jnp.eye(count) + 2 * (slopes + slopes.T)

    strain = -5 / (3 * count + 4)
    terms = {
        "balance": pinn.Term(lambda u: pinn.div(stress(u)), block),
        "load": pinn.Term(
            lambda u, normal: stress(u) @ normal + 5 * normal, block.boundary - block.at(x=0)
        ),
        "wall": pinn.Term(
            lambda u, **at: u() - strain * jnp.array([at[n] for n in axes]), block.at(x=0)
        ),
    }
    run = solve(pinn.Problem(block, terms, fields="u", vector_fields="u"), tolerance=1e-5)
    point = dict(zip(axes, (0.9, 0.5, 0.2), strict=False))
    assert run.error_estimate.keys() == {"u"}
    assert run.predict(**point)["u"] == pytest.approx(strain * np.array([*point.values()]))
    assert run.evaluate(lambda u: pinn.div(u), **point) == pytest.approx(count * strain)


def test_a_complex_wave_is_fitted_to_complex_readings_and_reopened(tmp_path):
    x = np.linspace(0.1, 0.9, 12)
    terms = {
        "wave": pinn.Term(lambda p, k: pinn.laplacian(p) + k**2 * p(), ROD),
        "source": pinn.Term(lambda p: p() - 2j, ROD.at(x=0)),
        "outlet": pinn.Term(lambda p, k: p.d("x")() - 1j * k * p(), ROD.at(x=1)),
        "probes": pinn.Data(x=x, p=2j * np.exp(5j * x), noise={"p": 0.01}),
        "slopes": pinn.Data(
            x=x, s=-10 * np.exp(5j * x), measures={"s": lambda p: p.d("x")()}, noise=0.1
        ),
    }
    problem = pinn.Problem(
        ROD,
        terms,
        fields="p",
        complex_fields="p",
        unknowns={"k": 4.0},
        reference=lambda x: 2j * np.exp(5j * x),
    )
    solve(problem, out=tmp_path)
    run = pinn.load(tmp_path)
    assert run.unknowns["k"] == pytest.approx(5, rel=1e-6)
    assert run.summary["relative_l2"] < 1e-6
    assert run.predict(x=0.3)["p"] == pytest.approx(2j * np.exp(1.5j))
    assert run.integrate(lambda p: p(), ROD) == pytest.approx(0.4 * (np.exp(5j) - 1))
    assert jax.grad(lambda x: run.function(x)["p"].real)(0.3) == pytest.approx(
        -10 * np.cos(1.5), rel=1e-4
    )


def test_a_complex_integral_fixes_both_parts():
    terms = {
        "slope": pinn.Term(lambda p: p.d("x")() - 1j, ROD),
        "mean": pinn.Integral(lambda p: p(), ROD, equals=3),
    }
    run = solve(pinn.Problem(ROD, terms, fields="p", complex_fields="p", guess={"p": 1j}))
    assert run.predict(x=1.0)["p"] == pytest.approx(3 + 0.5j)


def test_train_takes_calculus_and_complex_fields():
    terms = {
        "law": pinn.Term(lambda p, x: pinn.div((1 + x) * pinn.grad(p)) - 1j, ROD),
        "ends": pinn.Term(lambda p, x: p() - 1j * x, ROD.boundary),
    }
    problem = pinn.Problem(ROD, terms, fields="p", complex_fields="p")
    run = pinn.train(
        problem,
        pinn.MLP(8, 1),
        acr_optax.adam(2e-2, b1=0.9),
        steps=600,
        batch_size=32,
        progress=False,
    )
    assert run.predict(x=0.5)["p"] == pytest.approx(0.5j, abs=0.02)


@pytest.mark.slow
def test_a_cylinder_scatters_a_wave():
    """The outer wall has the exact impedance of the series, as a condition on the value."""
    ring, k, orders = (
        pinn.Disk(x=0, y=0, radius=2) - (rod := pinn.Disk(x=0, y=0, radius=1)),
        3.0,
        np.arange(25),
    )
    sizes = -np.where(orders, 2, 1) * 1j**orders * special.jvp(orders, k) / special.h1vp(orders, k)

    def scattered(x, y):
        waves = special.hankel1(orders, k * np.hypot(x, y)[:, None])
        return (waves * np.cos(orders * np.arctan2(y, x)[:, None])) @ sizes

    far = sizes * (k * special.h1vp(orders, 2 * k) - 1j * k * special.hankel1(orders, 2 * k))

    def outer(p, x, y, normal):
        return pinn.grad(p) @ normal - 1j * k * p() - jnp.cos(orders * jnp.arctan2(y, x)) @ far

    terms = {
        "wave": pinn.Term(lambda p: pinn.laplacian(p) + k**2 * p(), ring),
        "hard": pinn.Term(
            lambda p, x, normal: pinn.grad(p() + jnp.exp(1j * k * x)) @ normal, rod.boundary
        ),
        "outer": pinn.Term(outer, ring.boundary - rod.boundary),
    }
    run = solve(pinn.Problem(ring, terms, fields="p", complex_fields="p", reference=scattered))
    assert run.success
    assert run.summary["relative_l2"] < 1e-6


@pytest.mark.slow
def test_a_soliton_keeps_its_shape():
    line = pinn.Box(t=(0, 2), x=(-20, 20), periodic="x")

    def soliton(t, x, xp=np):
        return xp.exp(1j * (x + t * 0)) / xp.cosh(x - t)

    terms = {
        "wave": pinn.Term(
            lambda u: 1j * u.d("t")() + pinn.laplacian(u) / 2 + u() * (u() * u().conj()), line
        ),
        "start": pinn.Term(lambda u, x: u() - soliton(0, x, jnp), line.at(t=0)),
    }
    run = solve(pinn.Problem(line, terms, complex_fields="u", reference=soliton))
    assert run.success
    assert run.summary["relative_l2"] < 1e-6


@pytest.mark.parametrize(
    ("residual", "options", "message"),
    [
        (lambda u: pinn.div(u), {}, "vector only if it is named in vector_fields"),
        (lambda u: pinn.div(lambda: u()), {}, "a field or a value, not a function"),
        (lambda u: 1j * u(), {}, "name the complex fields in complex_fields"),
        (lambda u, k: k(u), {"laws": {"k": (0, 1)}}, "a law takes a value and not a field"),
        (lambda u: u(), {"laws": {"k": (1, 0)}}, "the law k needs a finite range"),
        (lambda u: u(), {"laws": {"u": (0, 1)}}, "'u' is taken"),
        (lambda u: u(), {"complex_fields": "p"}, "field in complex_fields"),
        (lambda u: u(), {"unknowns": {"a": 1j}}, "the unknown a must be real"),
    ],
)
def test_a_misuse_is_named(residual, options, message):
    with pytest.raises(ValueError, match=message):
        solve(pinn.Problem(ROD, {"term": pinn.Term(residual, ROD)}, **options))


def test_calculus_outside_a_residual_is_refused():
    with pytest.raises(ValueError, match="only inside a residual"):
        pinn.grad(1.0)
