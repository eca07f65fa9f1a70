"""The method of cells, against closed forms."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import erf

from acr_optax import pinn
from tests.benchmarks.solve import true_error
from tests.benchmarks.textbook import CASES, Case
from tests.benchmarks.textbook.tools import laplacian
from tests.pinn.helpers import LINE, solve_by, stop_at

X = np.array([0, 1e-5, 1e-4, 0.3, 0.9999, 1])
MESHES = Path(__file__).parents[1] / "geometry" / "meshes"


def on_cells(problem, **options):
    return solve_by("cells", problem, **options)


def swept(small=1e-4):
    own = {
        "law": pinn.Term(lambda u, x: u.d("x")(x) - small * u.d("x", "x")(x), LINE),
        "ends": pinn.Term(lambda u, x: u(x) - x, LINE.boundary),
    }
    return pinn.Problem(LINE, own)


def front():
    """A step on a ring smears out as it goes round."""
    ring = pinn.Box(t=(0, 0.1), x=(0, 1), periodic="x")

    def truth(t, x, erf=erf):
        away, width = (x - t) % 1 - 0.5, (4e-3 * (t + 0.01)) ** 0.5
        return erf((away + 0.2) / width) - erf((away - 0.2) / width)

    def law(u, t, x):
        return u.d("t")(t, x) + u.d("x")(t, x) - 1e-3 * u.d("x", "x")(t, x)

    start = pinn.Term(lambda u, t, x: u(t, x) - truth(t, x, jax.lax.erf), ring.at(t=0))
    return pinn.Problem(ring, {"law": pinn.Term(law, ring), "start": start}, reference=truth)


def creased_cube():
    cube = pinn.Mesh(MESHES / "cube.stl")

    def truth(x, y, z):
        return abs(x - 0.5) ** 3 + y * z

    def law(u, x, y, z):
        return sum(u.d(axis, axis)(x, y, z) for axis in "xyz") - 6 * abs(x - 0.5)

    skin = pinn.Term(lambda u, x, y, z: u(x, y, z) - truth(x, y, z), cube.boundary)
    return pinn.Problem(cube, {"law": pinn.Term(law, cube), "skin": skin}, reference=truth)


@pytest.mark.parametrize(
    ("make", "tolerance"),
    [
        pytest.param(CASES["thin_wire"].make, 1e-2, marks=pytest.mark.slow),
        (creased_cube, 1e-6),
    ],
    ids=["cut cells", "a mesh in space"],
)
def test_a_rough_problem_is_solved_and_its_error_is_not_understated(make, tolerance):
    run = on_cells(problem := make(), tolerance=tolerance)
    error = true_error(Case(make, "rough", False, {}), problem, run)
    assert error < min(tolerance, 10 * max(*run.error_estimate.values(), 1e-13))


def test_no_heat_leaks_on_its_way_round_the_corners_of_a_mesh():
    frame = pinn.Mesh(MESHES / "inlay-4.1.msh").part("frame")
    hot, cold = frame.boundary.at(x=0), frame.boundary.at(x=3)

    def inflow(u, x, y, normal):
        return u.d("x")(x, y) * normal[0] + u.d("y")(x, y) * normal[1]

    terms = {
        "law": pinn.Term(lambda u, x, y: laplacian(u, x, y), frame),
        "hot": pinn.Term(lambda u, x, y, normal: inflow(u, x, y, normal) - 1, hot),
        "cold": pinn.Term(lambda u, x, y, normal: inflow(u, x, y, normal) + u(x, y), cold),
        "rest": pinn.Term(inflow, frame.boundary - hot - cold),
    }
    run = on_cells(pinn.Problem(frame, terms), tolerance=3e-2)
    assert run.success
    assert run.integrate(lambda u, x, y: u(x, y), cold) == pytest.approx(3, rel=1e-3)


def test_a_layer_of_1e_4_has_its_slopes_in_a_folder_and_under_jax(tmp_path):
    assert on_cells(swept(), tolerance=1e-8, out=tmp_path).success
    run, truth = pinn.load(tmp_path), np.exp(1e4 * (X - 1))
    np.testing.assert_allclose(run.predict(x=X)["u"], truth, atol=1e-8)
    np.testing.assert_allclose(
        run.evaluate(lambda u, x: u.d("x", "x")(x), x=X) / 1e8, truth, atol=1e-6
    )
    assert run.integrate(lambda u, x: u(x), LINE) == pytest.approx(1e-4, rel=1e-6)
    slope = jax.grad(lambda x: run.function(x)["u"])(np.float32(0.9999))
    assert slope == pytest.approx(1e4 * truth[-2], rel=1e-3)


def test_an_integral_does_not_step_over_a_layer():
    run = on_cells(swept(1e-6), tolerance=1e-4)
    assert run.integrate(lambda u, x: 1 + u.d("x")(x), LINE) == pytest.approx(2, rel=1e-4)


def test_blocks_of_time_on_a_ring_resume_to_the_same_answer(tmp_path):
    options = {"tolerance": 1e-2}
    whole = on_cells(front(), **options)
    with pytest.raises(KeyboardInterrupt):
        on_cells(front(), **options, out=tmp_path, callback=stop_at(whole.summary["steps"] - 2))
    resumed, points = (
        on_cells(front(), **options, out=tmp_path),
        {"t": 0.1, "x": np.linspace(-1, 2, 61)},
    )
    assert resumed.summary["steps"] == whole.summary["steps"]
    np.testing.assert_allclose(
        resumed.predict(**points)["u"], whole.predict(**points)["u"], atol=1e-9
    )
    np.testing.assert_allclose(whole.predict(**points)["u"], front().reference(**points), atol=1e-2)


@pytest.mark.slow
def test_an_integral_fixes_the_first_mode_of_an_l_shaped_membrane():
    membrane = pinn.Box(x=(-1, 1), y=(-1, 1)) - pinn.Box(x=(0, 1), y=(-1, 0))
    terms = {
        "mode": pinn.Term(lambda u, x, y, k: laplacian(u, x, y) + k * u(x, y), membrane),
        "rim": pinn.Term(lambda u, x, y: u(x, y), membrane.boundary),
        "size": pinn.Integral(lambda u, x, y: u(x, y) ** 2, membrane, equals=2),
    }
    guess = {"u": lambda x, y: (1 - x**2) * (1 - y**2)}
    run = on_cells(pinn.Problem(membrane, terms, unknowns={"k": 10}, guess=guess), tolerance=1e-2)
    assert run.unknowns["k"] == pytest.approx(9.6397238, rel=1e-2)
    assert run.integrate(lambda u, x, y: u(x, y) ** 2, membrane) == pytest.approx(2, rel=1e-3)


def test_a_kink_does_not_hide_that_a_level_is_open():
    terms = {
        "law": pinn.Term(lambda u, x: u.d("x", "x")(x) - abs(x - 0.5) + 0.25, LINE),
        "ends": pinn.Term(lambda u, x: u.d("x")(x), LINE.boundary),
    }
    with pytest.warns(pinn.AccuracyWarning, match="do not determine u"):
        on_cells(pinn.Problem(LINE, terms))


@pytest.mark.parametrize("kink", [0, 0.5], ids=["of the modes", "of the cells"])
def test_a_source_between_the_points_is_found(kink):
    def source(x, np=jnp):
        return abs(x - kink) + np.exp(-(((x - 0.37) / 1e-4) ** 2))

    run = on_cells(pinn.Problem(LINE, {"fit": pinn.Term(lambda u, x: u(x) - source(x), LINE)}))
    x = 0.37 + 1e-4 * np.arange(-2, 3)
    np.testing.assert_allclose(run.predict(x=x)["u"], source(x, np), atol=1e-4)


def test_a_source_behind_a_corner_is_fitted_to_six_digits_with_error_bars():
    tolerance = 1e-6
    case = CASES["source_behind_a_corner"]
    run = on_cells(problem := case.make(), tolerance=tolerance)
    assert run.success
    assert true_error(case, problem, run) < tolerance
    assert 0 < run.standard_errors["source"] < tolerance
