import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special

from acr_optax import pinn
from acr_optax.pinn._core import precision
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.stepping.box_problem import BoxProblem
from acr_optax.pinn._methods.stepping.mesh import Axis
from acr_optax.pinn._methods.stepping.terms import UnsuitedError
from acr_optax.pinn._model.grid import Grid
from acr_optax.pinn._solve.estimate import Convergence
from acr_optax.pinn._solve.method import Budget
from acr_optax.pinn._solve.stepping import Stepping
from tests.benchmarks.everyday import held_out, tuning
from tests.pinn.helpers import stop_at

ROD = pinn.Box(t=(0, 1), x=(0, 1))
START = pinn.Term(lambda u: u(), ROD.at(t=0))
T, X = np.random.default_rng(0).random((2, 4000))


def solve(problem, tolerance, **settings):
    run = pinn.solve(problem, tolerance=tolerance, progress=False, **settings)
    assert isinstance(jax_model(run), Grid)
    return run


def jax_model(run):
    return run._solution.network.model


def assert_honest(run, at, truth, tolerance):
    found = run.predict(**at)
    for name, values in truth.items():
        error = np.sqrt(np.mean((found[name] - values) ** 2)) / values.std()
        assert error < tolerance
        assert error < 3 * run.error_estimate[name]


def quench():
    terms = {
        "heat": pinn.Term(lambda u: u.d("t")() - 0.005 * pinn.laplacian(u), ROD),
        "start": START,
        "walls": pinn.Term(lambda u, x: u() - (1 - x), ROD.boundary),
    }
    return pinn.Problem(ROD, terms), {"t": T, "x": X}, {"u": special.erfc(X / np.sqrt(0.02 * T))}


def after_passes(problem, count):
    with precision.on_host():
        stepping = Stepping(BoxProblem(Statement(problem)), 1e-3, Budget(60))
    return [stepping.advance() for _ in range(count)][-1]


def first_pass(problem):
    with precision.on_host():
        stepping = Stepping(BoxProblem(Statement(problem)), 1e-3, Budget(60))
        return stepping.simulate(np.zeros((1, 0)))


@pytest.mark.parametrize("is_periodic", [False, True])
@pytest.mark.parametrize("order", [0, 1, 2])
def test_stencils_converge_on_a_graded_axis(is_periodic, order):
    def errors(cells):
        shares = np.linspace(0, 1, cells + 1)
        axis = Axis(2 * np.pi * shares + 0.5 * np.sin(2 * np.pi * shares), is_periodic)
        x = axis.centres[2:-2] + 0.2 * axis.widths[2:-2]
        stencils = axis.polynomial(x, order, 7), axis.spline(x, order)
        found = [np.sum(np.sin(axis.nodes)[nodes] * weights, axis=1) for nodes, weights in stencils]
        return abs(found - np.sin(x + order * np.pi / 2)).max(1)

    orders = np.log2(errors(40) / errors(80))
    assert (orders > [6 - order, 0.8 if order == 2 else 1.5]).all()


@pytest.mark.parametrize("ratio", [0.25, 0.5, 0.7])
def test_the_estimate_of_a_geometric_sequence_covers_its_error(ratio):
    convergence = Convergence()
    for power in range(1, 5):
        convergence = convergence.after(np.array([[1 + ratio**power]]), np.ones(1))
    assert 0.999 <= convergence.errors()[0] / ratio**4 <= 2.001


@pytest.mark.parametrize(("last", "has_met"), [(1e-9, False), (1e-7, True), (1e-5, False)])
def test_distances_that_cease_to_fall_are_rounding_if_that_can_be_so_large(last, has_met):
    convergence = Convergence()
    for error in (1e-3, 1e-7, 0, last):
        convergence = convergence.after(np.array([[1 + error]]), np.ones(1))
    assert convergence.has_met_rounding(1e-6) == has_met


def test_control_volumes_conserve_what_an_expanded_equation_does():
    """`d(u + u^3)/dt = (u^4 u_x - u^2)_x`, with an inflow of 2, on the coarsest grid."""

    def balance(u):
        u, rate, slope, bend = u(), u.d("t")(), u.d("x")(), u.d("x", "x")()
        return (1 + 3 * u**2) * rate + 2 * u * slope - u**4 * bend - 4 * u**3 * slope**2

    terms = {
        "balance": pinn.Term(balance, ROD),
        "start": pinn.Term(lambda u: u() - 0.5, ROD.at(t=0)),
        "walls": pinn.Term(
            lambda u, x: u() ** 2 - u() ** 4 * u.d("x")() - 2.25 + 2 * x, ROD.boundary
        ),
    }
    trajectory = first_pass(pinn.Problem(ROD, terms))
    (patch,) = trajectory.mesh.patches
    u = trajectory.values[-1, -1, patch.cells[:, 0], 0]
    assert patch.axes["x"].widths @ (u + u**3) == pytest.approx(0.625 + 2, rel=1e-4)


def test_a_quench_is_solved_resumed_and_reopened(tmp_path):
    problem, at, truth = quench()
    with pytest.raises(KeyboardInterrupt):
        solve(problem, 1e-4, out=tmp_path, callback=stop_at(2))
    run = solve(problem, 1e-4, out=tmp_path)
    assert_honest(run, at, truth, 1e-4)
    assert run.metrics["error_estimate"] == pytest.approx(
        solve(problem, 1e-4).metrics["error_estimate"]
    )
    slope = pinn.load(tmp_path).evaluate(lambda u: pinn.grad(u)[0], t=0.5, x=0.0)
    assert slope == pytest.approx(-1 / np.sqrt(np.pi * 0.0025), rel=1e-4)


def test_a_soliton_goes_round_to_nine_digits_on_a_few_hundred_cells():
    def soliton(t, x, np=np):
        return sum(12 / np.cosh(x - 4 * t + turn) ** 2 for turn in (-30, 0, 30))

    ring = pinn.Box(t=(0, 1), x=(-15, 15), periodic="x")
    terms = {
        "kdv": pinn.Term(lambda u: u.d("t")() + u() * u.d("x")() + u.d("x", "x", "x")(), ring),
        "start": pinn.Term(lambda u, x: u() - soliton(0, x, jnp), ring.at(t=0)),
    }
    with precision.on_host():
        stepping = Stepping(BoxProblem(Statement(pinn.Problem(ring, terms))), 1e-9, Budget(60))
    while not (answer := stepping.advance()) or answer.error > 1e-9:
        assert not stepping.is_over
    truth = soliton(T, 30 * X - 15)
    found = answer.solution.fields(np.c_[T, 30 * X - 15]).ravel()
    assert np.sqrt(np.mean((found - truth) ** 2)) / truth.std() < answer.error
    assert max(answer.solution.network.model.sizes[1:]) < 1000


def test_a_flux_that_is_infinite_at_first_brings_all_its_heat():
    rod = pinn.Box(t=(0, 1), x=(0, 8))
    terms = {
        "heat": pinn.Term(lambda u: u.d("t")() - pinn.laplacian(u), rod),
        "start": pinn.Term(lambda u: u(), rod.at(t=0)),
        "ends": pinn.Term(
            lambda u, t, x: u.d("x")() + (1 - x / 8) / jnp.sqrt(np.pi * t), rod.boundary
        ),
    }
    run = solve(pinn.Problem(rod, terms), 1e-4)
    assert_honest(run, {"t": T, "x": 8 * X}, {"u": special.erfc(4 * X / np.sqrt(T))}, 1e-4)


def test_a_reaction_that_is_over_at_once_has_its_yield():
    """While `c' = -k c (1 + c)` falls from 1, `k c^2` adds up to `1 - log 2`."""

    def balances(c, u):
        rate = 1e8 * c() ** 2
        return c.d("t")() + 1e8 * c() + rate, u.d("t")() - 0.1 * pinn.laplacian(u) - rate * u()

    terms = {
        "balances": pinn.Term(balances, ROD),
        "start": pinn.Term(lambda c, u, x: (c() - 1, u() - jnp.cos(np.pi * x)), ROD.at(t=0)),
        "ends": pinn.Term(lambda u: u.d("x")(), ROD.boundary),
    }
    answer = after_passes(pinn.Problem(ROD, terms, fields=("c", "u")), 3)
    found = answer.solution.fields(np.array([[1.0, 0.0]]))[0, 0, 1]
    assert found == pytest.approx(np.exp(1 - np.log(2) - 0.1 * np.pi**2), rel=3e-4)


def test_a_ripple_that_coarse_grids_all_damp_away_is_in_the_estimate():
    ring = pinn.Box(t=(0, 20), x=(0, 1), periodic="x")
    terms = {
        "drift": pinn.Term(lambda u: u.d("t")() + u.d("x")() - 0.05, ring),
        "start": pinn.Term(lambda u, x: u() - 0.01 * jnp.sin(80 * np.pi * x), ring.at(t=0)),
    }
    answer = after_passes(pinn.Problem(ring, terms), 2)
    truth = T + 0.01 * np.sin(80 * np.pi * (X - 20 * T))
    error = np.std(answer.solution.fields(np.c_[20 * T, X]).ravel() - truth) / truth.std()
    assert 0.01 < error < answer.error < 10 * error


def test_a_ripple_that_enters_through_a_wall_is_in_the_estimate():
    terms = {
        "drift": pinn.Term(lambda u: u.d("t")() + u.d("x")() - 0.5, ROD),
        "start": START,
        "inlet": pinn.Term(lambda u, t: u() - t / 2 - 0.005 * jnp.sin(600 * t), ROD.at(x=0)),
    }
    answer = after_passes(pinn.Problem(ROD, terms), 2)
    truth = T / 2 + 0.005 * np.sin(600 * np.maximum(T - X, 0))
    error = np.std(answer.solution.fields(np.c_[T, X]).ravel() - truth) / truth.std()
    assert 0.01 < error < answer.error < 10 * error


def test_an_unstable_start_leaves_its_equilibrium_in_time():
    terms = {
        "bistable": pinn.Term(
            lambda u: u.d("t")() - pinn.laplacian(u) - 2e3 * u() * (1 - u()) * (u() - 0.5), ROD
        ),
        "start": pinn.Term(lambda u: u() - 0.5 - 1e-9, ROD.at(t=0)),
        "ends": pinn.Term(lambda u: u.d("x")(), ROD.boundary),
    }
    truth = 0.5 + 0.5 / np.sqrt(1 + np.exp(-1e3 * T) / 4e-18)
    assert_honest(solve(pinn.Problem(ROD, terms), 1e-2), {"t": T, "x": X}, {"u": truth}, 1e-2)


def test_a_shock_moves_at_its_speed_and_does_not_overshoot():
    terms = {
        "burgers": pinn.Term(lambda u: u.d("t")() + u() * u.d("x")(), ROD),
        "start": pinn.Term(lambda u, x: u() - (x < 0.2), ROD.at(t=0)),
        "inflow": pinn.Term(lambda u: u() - 1, ROD.at(x=0)),
    }
    run = solve(pinn.Problem(ROD, terms), 0.1)
    assert_honest(run, {"t": T, "x": X}, {"u": 1.0 * (X < 0.2 + T / 2)}, 0.1)
    u = run.predict(t=T, x=X)["u"]
    assert -0.01 < u.min() < u.max() < 1.01


def test_a_string_is_stepped_at_the_second_order_in_time():
    terms = {
        "wave": pinn.Term(lambda u: u.d("t", "t")() - 4 * pinn.laplacian(u), ROD),
        "start": pinn.Term(lambda u, x: (u(), u.d("t")() - jnp.sin(3 * jnp.pi * x)), ROD.at(t=0)),
        "ends": pinn.Term(lambda u: u(), ROD.boundary),
    }
    truth = {"u": np.sin(3 * np.pi * X) * np.sin(6 * np.pi * T) / (6 * np.pi)}
    assert_honest(solve(pinn.Problem(ROD, terms), 1e-4), {"t": T, "x": X}, truth, 1e-4)


def test_a_beam_takes_two_conditions_at_each_end():
    """Simply supported, under a sudden even load."""
    terms = {
        "beam": pinn.Term(lambda u: u.d("t", "t")() + u.d("x", "x", "x", "x")() - 1, ROD),
        "start": pinn.Term(lambda u: (u(), u.d("t")()), ROD.at(t=0)),
        "ends": pinn.Term(lambda u: (u(), u.d("x", "x")()), ROD.boundary),
    }
    k = np.pi * np.arange(1, 60, 2)[:, None]
    truth = {"u": np.sum(4 / k**5 * (1 - np.cos(k**2 * T)) * np.sin(k * X), axis=0)}
    assert_honest(solve(pinn.Problem(ROD, terms), 1e-2), {"t": T, "x": X}, truth, 1e-2)


def test_a_term_may_divide_by_the_radius():
    """A cup of liquid is set spinning."""

    def swirl(u, x):
        return 5 * u.d("t")() - u.d("x", "x")() - u.d("x")() / x + u() / x**2

    terms = {
        "swirl": pinn.Term(swirl, ROD),
        "start": START,
        "walls": pinn.Term(lambda u, x: u() - x, ROD.boundary),
    }
    k = special.jn_zeros(1, 500)[:, None]
    modes = 2 * special.j1(k * X) / (k * special.j0(k)) * np.exp(-(k**2) * T / 5)
    run = solve(pinn.Problem(ROD, terms), 1e-3)
    assert_honest(run, {"t": T, "x": X}, {"u": X + modes.sum(0)}, 1e-3)


def test_a_field_of_fewer_coordinates_takes_a_condition_at_its_inlet():
    """Water `c` flows past a wall `q`. Both warm at the rate of the inlet."""
    bed = pinn.Box(t=(0, 1), x=(0, 1), y=(0, 1))

    def surface(q, c):
        return c.d("t")() + c.d("x")() + q.d("y")(), q() - c()

    def start(q, c, x, y):
        return q() + 2 * x - (y**2 - 1) / 2, c() + 2 * x

    terms = {
        "wall": pinn.Term(lambda q: q.d("t")() - q.d("y", "y")(), bed),
        "surface": pinn.Term(surface, bed.at(y=1)),
        "back": pinn.Term(lambda q: q.d("y")(), bed.at(y=0)),
        "inlet": pinn.Term(lambda c, t: c() - t, bed.at(x=0, y=1)),
        "start": pinn.Term(start, bed.at(t=0)),
    }
    run = solve(pinn.Problem(bed, terms, fields={"q": ("t", "x", "y"), "c": ("t", "x")}), 1e-2)
    assert_honest(run, {"t": T, "x": X, "y": 0.5}, {"c": T - 2 * X}, 1e-2)


def test_a_stiff_system_follows_a_long_log():
    knots = np.linspace(0, 1, 80)
    feed = np.random.default_rng(0).random(80)
    time = pinn.Box(t=(0, 1))

    def rates(t, y, xp=np):
        return xp.array([xp.interp(t, knots, feed) - 1e4 * y[0] ** 2, 1e4 * y[0] ** 2 - y[1]])

    terms = {
        "rates": pinn.Term(
            lambda a, b, t: jnp.array([a.d("t")(), b.d("t")()]) - rates(t, (a(), b()), jnp), time
        ),
        "start": pinn.Term(lambda a, b: (a(), b()), time.at(t=0)),
    }
    t = np.sort(T)
    a, b = integrate.solve_ivp(rates, (0, 1), [0, 0], "LSODA", t, rtol=1e-11, atol=1e-14).y
    assert_honest(
        solve(pinn.Problem(time, terms, fields=("a", "b")), 1e-6), {"t": t}, {"a": a, "b": b}, 1e-6
    )


def test_a_small_moving_source_is_not_stepped_over():
    terms = {
        "heat": pinn.Term(
            lambda u, t, x: (
                u.d("t")()
                - 0.1 * pinn.laplacian(u)
                - jnp.exp(-(((x - 0.3 - 0.02 * t) / 1e-3) ** 2))
            ),
            ROD,
        ),
        "start": START,
        "walls": pinn.Term(lambda u: u.d("x")(), ROD.boundary),
    }
    run = solve(pinn.Problem(ROD, terms), 1e-2)
    x = np.linspace(0, 1, 2001)
    assert np.trapezoid(run.predict(t=1.0, x=x)["u"], x) == pytest.approx(
        1e-3 * np.pi**0.5, rel=1e-2
    )


@pytest.mark.parametrize(
    "make",
    [
        tuning.ball_in_bath,
        tuning.heat_spreader,
        *(
            pytest.param(own, marks=pytest.mark.slow)
            for own in (tuning.insulated_wall, tuning.groundwater_mound, tuning.drifting_puff)
        ),
    ],
)
def test_an_everyday_problem_is_solved(make):
    problem, at, truth, tolerance = make()
    assert_honest(solve(problem, tolerance), at, truth, tolerance)


@pytest.mark.slow
def test_a_periodic_flow_keeps_its_mean_pressure():
    """Taylor and Green's vortex."""
    square = pinn.Box(x=(0, 2 * np.pi), y=(0, 2 * np.pi), periodic=("x", "y"))
    tank = pinn.Box(t=(0, 1)) * square

    def flow(u, p):
        return u.d("t")() + pinn.grad(u) @ u() + pinn.grad(p) - 0.2 * pinn.laplacian(u), pinn.div(u)

    def start(u, x, y):
        return u() - jnp.array([jnp.cos(x) * jnp.sin(y), -jnp.sin(x) * jnp.cos(y)])

    terms = {
        "flow": pinn.Term(flow, tank),
        "start": pinn.Term(start, tank.at(t=0)),
        "level": pinn.Integral(lambda p: p(), square, equals=3 * 4 * np.pi**2, points=100),
    }
    run = solve(pinn.Problem(tank, terms, fields=("u", "p"), vector_fields="u"), 0.1)
    x, y = 2 * np.pi * X, 2 * np.pi * X[::-1]
    truth = {"p": 3 - (np.cos(2 * x) + np.cos(2 * y)) * np.exp(-0.8 * T) / 4}
    assert_honest(run, {"t": T, "x": x, "y": y}, truth, 0.1)


@pytest.mark.parametrize(
    "terms",
    [
        {"law": pinn.Term(lambda u, t, x: u.d("t")() + u(t / 2, x) - 1, ROD), "start": START},
        {"law": pinn.Term(lambda u: u.d("t")() - 1, ROD)},
        {
            "law": pinn.Term(lambda u: u.d("t")() - 1, ROD),
            "start": START,
            "wall": pinn.Term(lambda u: u(), ROD.at(x=0)),
        },
        {
            "law": pinn.Term(lambda u: u.d("t")() - 1, ROD),
            "start": pinn.Term(lambda u: (u(), u() - 1), ROD.at(t=0)),
        },
    ],
    ids=["a delay", "no start", "a wall that takes no condition", "two starts"],
)
def test_what_a_grid_would_get_wrong_is_left_to_other_methods(terms):
    assert first_pass(pinn.Problem(ROD, terms)) is None


def test_a_shape_that_is_no_box_is_left_to_other_methods():
    plate = pinn.Box(t=(0, 1)) * (
        pinn.Box(x=(0, 1), y=(0, 1)) - pinn.Disk(x=0.5, y=0.5, radius=0.01)
    )
    with pytest.raises(UnsuitedError):
        first_pass(pinn.Problem(plate, {"law": pinn.Term(lambda u: u.d("t")(), plate)}))


def test_a_stall_after_time_has_run_out_still_leaves_an_answer(monkeypatch):
    monkeypatch.setattr(Stepping, "simulate", lambda *_: None)
    problem, at, _ = quench()
    with pytest.warns(pinn.AccuracyWarning, match="Time ran out"):
        run = pinn.solve(problem, tolerance=1e-2, max_seconds=1e-3, progress=False)
    assert np.isfinite(run.predict(**at)["u"]).all()


def test_a_missing_condition_is_not_made_up():
    problem, _, _ = quench()
    terms = {**problem.terms, "walls": pinn.Term(lambda u: u() - 1, ROD.at(x=0))}
    with pytest.warns(pinn.AccuracyWarning, match="many solutions"):
        pinn.solve(pinn.Problem(ROD, terms), tolerance=1e-2, progress=False)


@pytest.mark.slow
def test_rounding_ahead_of_a_front_is_no_jump():
    problem, at, truth, tolerance = held_out.filled_canal()
    assert_honest(solve(problem, tolerance), at, truth, tolerance)
