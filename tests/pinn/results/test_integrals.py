"""Integrals against closed forms, and against the divergence theorem."""

from math import e, pi

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import i1

from acr_optax import pinn
from tests.pinn.helpers import LINE, STRIP
from tests.pinn.results.made_up import made_up

SQUARE, HOLE = pinn.Box(x=(-1, 1), y=(-1, 1)), pinn.Disk(x=0.2, y=0, radius=0.5)


def value(u, x, y):
    return u(x, y)


def outflow(u, x, y, normal):
    return normal[0] * u.d("x")(x, y) + normal[1] * u.d("y")(x, y)


def laplacian(u, x, y):
    return u.d("x", "x")(x, y) + u.d("y", "y")(x, y)


def test_closed_forms_though_the_run_is_in_float32():
    run = made_up(SQUARE, lambda raw, x: jnp.exp(x))
    for where, known in [
        (SQUARE, 2 * (e - 1 / e)),
        (pinn.Disk(y=0, x=0), 2 * pi * i1(1)),
        (pinn.Polygon(x=[0, 1, 1], y=[0, 0, 1]), 1),
        (SQUARE.at(x=1), 2 * e),
        (pinn.Points(X=[0, 1], Y=0), 1 + e),
    ]:
        assert run.integrate(value, where) == pytest.approx(known, rel=1e-12)


def test_the_flow_through_a_boundary_is_that_from_the_sources():
    plate = pinn.Box(y=(-1, 1), x=(-1, 1)) - HOLE  # not in the run's order
    run = made_up(SQUARE - HOLE, members=2)
    assert run.integrate(outflow, plate.boundary) == pytest.approx(
        run.integrate(laplacian, plate), rel=1e-9
    )
    with pytest.warns(UserWarning, match=r"19\.\d% of this integral lies outside"):
        np.testing.assert_equal(run.integrate(lambda x, y: (x, y), SQUARE), (np.nan, np.nan))


def test_the_result_has_the_shape_of_the_function():
    area, moments = made_up(LINE).integrate(lambda x: (1, jnp.array([x, x**2])), LINE)
    assert type(area) is float
    np.testing.assert_allclose([area, *moments], [1, 1 / 2, 1 / 3], rtol=1e-13)


def test_jumps_between_blocks_of_time_cost_no_accuracy():
    run = made_up(STRIP, march=3)
    parts = [STRIP.during(i / 3, (i + 1) / 3) for i in range(3)]
    whole, *shares = (run.integrate(lambda u, t, x: u(t, x), where) for where in (STRIP, *parts))
    assert whole == pytest.approx(sum(shares), rel=1e-10)


def test_jumps_between_pieces_cost_no_accuracy_and_a_boundary_is_seen_from_inside():
    pieces = {"matrix": SQUARE - HOLE, "fibre": HOLE}
    run = made_up(SQUARE, pieces=pieces)
    flows = [run.integrate(outflow, piece.boundary) for piece in pieces.values()]
    assert run.integrate(laplacian, SQUARE) == pytest.approx(sum(flows), rel=1e-9)


def test_an_interface_without_a_normal_needs_a_side_if_they_differ():
    run = made_up(LINE, pieces={"a": pinn.Box(x=(0, 0.5)), "b": pinn.Box(x=(0.5, 1))})
    with pytest.warns(UserWarning, match="name a side"):
        run.integrate(lambda u, x: u(x), LINE.at(x=0.5))
    found = run.integrate(lambda u, x: u.within("b")(x), LINE.at(x=0.5))
    assert found == pytest.approx(run.predict(x=0.50001)["u"], abs=1e-3)


@pytest.mark.parametrize(
    ("where", "function", "exact"),
    [
        (LINE, lambda x: 1 + 1e6 * jnp.exp(-(((x - 0.4) / 1e-6) ** 2)), 1 + pi**0.5),
        (LINE, lambda x: abs(x - 0.3) < 1e-7, 2e-7),
        (SQUARE, lambda x, y: 1 + 1e6 * jnp.exp(-1e6 * ((x - 0.3) ** 2 + y**2)), 4 + pi),
    ],
)
def test_the_integrands_own_peaks_and_jumps_are_found(where, function, exact):
    assert made_up(where).integrate(function, where) == pytest.approx(exact, rel=1e-8)


def test_a_jump_with_the_field_gets_an_honest_warning():
    run = made_up(LINE, lambda raw, x: x + 0 * raw)
    with pytest.warns(UserWarning, match="good to only about") as caught:
        step = run.integrate(lambda u, x: u(x) < 0.3, LINE)
    stated = float(str(caught[0].message).split("about ")[1].split()[0])
    assert abs(step / 0.3 - 1) < stated < 0.1
    with pytest.warns(UserWarning, match="not finite"):
        assert np.isnan(run.integrate(lambda x: jnp.sqrt(x - 0.5), LINE))


def test_evaluate_takes_normals_as_components_or_as_rows():
    run = made_up(SQUARE, lambda raw, x, y: 2 * x + 3 * y)
    np.testing.assert_allclose(run.evaluate(outflow, x=0, y=0, normal=([1, 0], 1)), [5, 3])
    rows = np.array([[1, 1], [0, 1]])
    np.testing.assert_allclose(run.evaluate(outflow, x=0, y=[0, 1], normal=rows), [5, 3])
    with pytest.raises(ValueError, match=r"normal=\(1, 0\)"):
        run.evaluate(outflow, x=0, y=0)
    with pytest.raises(ValueError, match="a component for each"):
        run.evaluate(outflow, x=0, y=0, normal=1)


def test_mistakes_are_named():
    run = made_up(STRIP)
    with pytest.raises(ValueError, match=r"and the run \('t', 'x'\)"):
        run.integrate(lambda x: x, LINE)
    with pytest.raises(ValueError, match="this domain has none"):
        run.integrate(lambda normal: normal[0], STRIP)
    with pytest.raises(TypeError, match="a function and then a domain"):
        run.integrate(STRIP, lambda x: x)
    with pytest.raises(ValueError, match="returned nothing"):
        run.integrate(lambda x: None, STRIP)
