"""Pulses, tables and narrow sources, against closed forms."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acr_optax import pinn
from acr_optax.pinn._core import deadline, precision, programs
from acr_optax.pinn._loss.collocation import CollocationPoints
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._model.switches import Switches
from acr_optax.pinn._solve import networks
from acr_optax.pinn._solve.networks import Networks
from tests.pinn.helpers import solve, solve_by

TIME, LINE = pinn.Box(t=(0, 1)), pinn.Box(x=(0, 1))
ROWS = np.sort(np.random.default_rng(0).random(10_000))
ENDS = np.array([0.2, 0.6])
PLACES = np.linspace(0.01, 0.99, 50)


def trainer(problem, tolerance):
    with precision.on_host():
        statement = Statement(problem)
    return Networks(statement, tolerance, 0)


def switches_of(function):
    return Switches(function, {"t": (0, 1), "x": (0, 1)}, {"u": ("t", "x")}, [])


def pulse(x, start, width):
    return jnp.where((x > start) & (x < start + width), 1 / width, 0)


def tank(inflow):
    terms = {
        "level": pinn.Term(lambda u, t: u.d("t")(t) + u(t) - inflow(t), TIME),
        "start": pinn.Term(lambda u, t: u(t), TIME.at(t=0)),
    }
    return pinn.Problem(TIME, terms)


def step_response(age):
    return -np.expm1(-np.maximum(age, 0))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda t: pulse(t, 0.3, 1e-12), [0.3, 0.3 + 1e-12]),
        (lambda t: (t - 0.1) % 0.5 < 1e-9, [0.1, 0.1 + 1e-9, 0.6, 0.6 + 1e-9]),
        (lambda t: jnp.sin(2000 * np.pi * t) > 0, np.arange(1, 2000) / 2000),
        (lambda t: jnp.interp(t, ROWS, ROWS**2), ROWS),
        (lambda t: jnp.asarray(ROWS)[jnp.floor(4 * t).astype(int)], [0.25, 0.5, 0.75]),
        (lambda t: jnp.abs(t - ROWS[:30]) @ ROWS[:30], ROWS[:30]),
        (lambda t: 300 + jax.nn.relu(t - 0.6) ** 3 + jnp.clip(t, 0.1, 0.2), [0.1, 0.2, 0.6]),
        (lambda t: jnp.select([t < 0.2, t < 0.7], [t, 2 * t], 3.0), [0.2, 0.7]),
        (lambda t: jax.lax.cond(t < 0.25, lambda: jnp.ceil(10 * t), lambda: t), [0.1, 0.2, 0.25]),
        (lambda t: jax.lax.fori_loop(1, 3, lambda i, s: s + jnp.sign(t - i / 4), 0.0), [0.25, 0.5]),
        (lambda t: 1.0 * jnp.any((t > ENDS) & (t < ENDS + 0.1)), [0.2, 0.3, 0.6, 0.7]),
        (lambda t: jnp.prod(t > ENDS) + jnp.cumsum(1.0 * (t > ENDS))[0], ENDS),
        (lambda t: jnp.max(jnp.array([t, 0.6])) + jnp.min(jnp.array([t, 0.2])), ENDS),
        (lambda t: jnp.argmin((t - ENDS) ** 2) + (2 * t).astype(int), [0.4, 0.5]),
        (lambda t: jnp.zeros(2).at[1].set(t > 0.2)[1] + (jnp.tan(t) > np.tan(0.6)), ENDS),
        (lambda u, t, x: jnp.array([u(t, x), jnp.heaviside(t - 0.5, 0)])[1] * u(t, x), [0.5]),
        (lambda u, t, x: jnp.maximum(u(t, x), t) + (x > t) + jnp.sin(9 * t), []),
    ],
)
def test_switches_are_found_to_rounding(function, expected):
    in_time, in_space = switches_of(function).breakpoints
    np.testing.assert_allclose(in_time, expected, rtol=0, atol=1e-15)
    assert not len(in_space)


@pytest.mark.parametrize(
    "shape",
    [lambda z: jnp.exp(-z * z), lambda z: 1 / (1 + z**2), lambda z: 1 / jnp.cosh(z), jnp.tanh],
)
def test_narrow_peaks_are_bracketed_and_wide_ones_are_not(shape):
    narrow = switches_of(lambda t: shape((t - 0.3) / 1e-8)).breakpoints[0]
    assert 0.3 - 1e-5 < narrow.min() < 0.3 < narrow.max() < 0.3 + 1e-5
    assert not len(switches_of(lambda t: shape((t - 0.3) / 0.1)).breakpoints[0])


@pytest.mark.parametrize(
    ("inflow", "cause"),
    [
        (lambda t: t % 1e-6, "term 'level': along t it has more than 50,000 switches"),
        (lambda t: pulse(t, 0, 1e-20), "a pulse at 0 too short for float64"),
    ],
)
def test_what_cannot_be_resolved_is_refused(inflow, cause):
    with pytest.raises(ValueError, match=cause):
        solve(tank(inflow))


SQUARE = pinn.Box(x=(0, 1), y=(0, 1))
DISK = pinn.Disk(x=0.0, y=0.0, radius=1.0)


@pytest.mark.parametrize(
    ("domain", "where", "is_on"),
    [
        (SQUARE, SQUARE, lambda x, y: (x - 0.5) ** 2 + (y - 0.5) ** 2 < 1e-14),
        (SQUARE, SQUARE, lambda x, y: (x - 0.3 * y > 0.2) & (x - 0.3 * y < 0.2 + 1e-8)),
        (SQUARE, SQUARE, lambda x, y: (abs(x - 0.3) < 1e-8) * (abs(y - 0.7) < 1e-8)),
        (SQUARE, SQUARE.boundary, lambda x, y: abs(x - 0.3) < 1e-8),
        (DISK, DISK.boundary, lambda x, y: abs(jnp.arctan2(y, x) - 1) < 1e-6),
    ],
    ids=["disc", "oblique strip", "square", "patch of a wall", "arc"],
)
def test_a_check_has_points_on_every_small_source(domain, where, is_on):
    term = pinn.Term(lambda u, x, y: u(x, y) - is_on(x, y), where)
    with precision.on_host():
        points = (
            CollocationPoints(pinn.Problem(domain, {"source": term}))
            .for_check("source", 64, None)
            .points
        )
        assert np.any(is_on(*points.T))
    assert where.contains(points).all()


@pytest.mark.parametrize(
    "surge",
    [
        lambda t: pulse(t, 0.3, 1e-9),
        lambda t: jnp.exp(-(((t - 0.3) / 1e-8) ** 2)) / 1e-8 / np.pi**0.5,
    ],
    ids=["square", "smooth"],
)
def test_a_short_pulse_is_solved(surge):
    run = solve(tank(lambda t: 1 + surge(t)))
    expected = step_response(PLACES) + (PLACES > 0.3) * np.exp(0.3 - PLACES)
    assert run.success
    np.testing.assert_allclose(run.predict(t=PLACES)["u"], expected, atol=1e-6)


@pytest.mark.slow
def test_a_pulse_whose_width_is_rounded_is_no_success():
    with pytest.warns(pinn.AccuracyWarning):
        run = solve(tank(lambda t: pulse(t, 0.3, 1e-12)))
    assert 1e-5 < run.error_estimate["u"] < 1e-2


@pytest.mark.parametrize("periods", [6, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_square_wave_is_solved(periods):
    run = solve(tank(lambda t: jnp.where(jnp.sin(2 * np.pi * periods * t) > 0, 1.0, 0)))
    flips = np.arange(2 * periods)
    expected = step_response(PLACES[:, None] - flips / (2 * periods)) @ (-1.0) ** flips
    assert run.success
    np.testing.assert_allclose(run.predict(t=PLACES)["u"], expected, atol=1e-7)


def test_one_row_of_a_long_table_counts_and_the_others_cost_no_blocks():
    times = np.linspace(0, 1, 10_001)
    inflows = 1 + 1e4 * (np.arange(len(times)) == 3000)
    run = solve(tank(lambda t: jnp.interp(t, times, inflows)))
    expected = step_response(PLACES) + (PLACES > 0.3) * np.exp(0.3 - PLACES)
    np.testing.assert_allclose(run.predict(t=PLACES)["u"], expected, atol=1e-7)
    assert run.success
    assert run.summary["steps"] < 100


@pytest.mark.slow
def test_a_fit_sees_a_short_pulse():
    levels = step_response(2 * PLACES) / 2 + (PLACES > 0.3) * np.exp(2 * (0.3 - PLACES))

    def level(u, t, k):
        return u.d("t")(t) + k * u(t) - 1 - pulse(t, 0.3, 1e-7)

    terms = {
        "level": pinn.Term(level, TIME),
        "start": pinn.Term(lambda u, t: u(t), TIME.at(t=0)),
        "gauge": pinn.Data({"t": PLACES, "u": levels}),
    }
    run = solve(pinn.Problem(TIME, terms, unknowns={"k": 1}), tolerance=1e-5)
    assert run.unknowns["k"] == pytest.approx(2, rel=1e-5)


def test_a_jump_in_a_transform_is_not_handed_on():
    problem = tank(lambda t: 1)
    problem = pinn.Problem(TIME, problem.terms, transforms={"u": lambda raw, t: raw + (t > 0.4)})
    run = solve(problem)
    assert run.success
    np.testing.assert_allclose(run.predict(t=PLACES)["u"], step_response(PLACES), atol=1e-6)


def test_a_narrow_source_in_a_rod_is_solved():
    terms = {
        "heat": pinn.Term(lambda u, x: u.d("x", "x")(x) + 2 + pulse(x, 0.3, 1e-8), LINE),
        "ends": pinn.Term(lambda u, x: u(x), LINE.boundary),
    }
    run = solve(pinn.Problem(LINE, terms))
    expected = PLACES * (1 - PLACES) + np.minimum(0.7 * PLACES, 0.3 * (1 - PLACES))
    assert run.success
    np.testing.assert_allclose(run.predict(x=PLACES)["u"], expected, atol=1e-6)


@pytest.mark.parametrize(
    "weight",
    [
        lambda x: pulse(x, 0.299, 0.002),
        lambda x: jnp.exp(-(((x - 0.3) / 1e-6) ** 2)) / 1e-6 / np.pi**0.5,
    ],
    ids=["square", "smooth"],
)
def test_an_integral_sees_a_narrow_weight(weight):
    terms = {
        "slope": pinn.Term(lambda u, x: u.d("x")(x) - 1, LINE),
        "total": pinn.Integral(lambda u, x: u(x) * (1 + weight(x)), LINE, equals=2),
    }
    run = solve(pinn.Problem(LINE, terms))
    assert run.success
    assert run.predict(x=0)["u"] == pytest.approx(0.6, abs=1e-6)


@pytest.mark.parametrize(
    "is_on",
    [lambda x, y: jnp.hypot(x - 0.3, y - 0.6) < 1e-5, lambda x, y: abs(x - 0.3 * y - 0.2) < 1e-7],
    ids=["disc", "oblique strip"],
)
def test_an_integral_doubts_a_weight_that_its_rule_cannot_follow(is_on):
    terms = {
        "slope": pinn.Term(lambda u, x, y: (u.d("x")(x, y) - 1, u.d("y")(x, y)), SQUARE),
        "total": pinn.Integral(lambda u, x, y: u(x, y) * (1 + 1e9 * is_on(x, y)), SQUARE, equals=2),
    }
    with pytest.warns(pinn.AccuracyWarning, match="integral in term 'total'"):
        assert not solve(pinn.Problem(SQUARE, terms)).success


def test_the_networks_estimate_counts_a_source_that_their_points_miss():
    terms = {
        "slope": pinn.Term(lambda u, x: u.d("x")(x) - 1 - pulse(x, 0.3, 1e-9), LINE),
        "end": pinn.Term(lambda u, x: u(x), LINE.at(x=0)),
    }
    method = trainer(pinn.Problem(LINE, terms), 1e-2)
    while not (answer := method.advance()):
        pass
    assert answer.residuals["slope"] < 0.1
    assert answer.error == 1


@pytest.mark.slow
def test_the_networks_end_a_block_at_a_switch_and_resume_there(monkeypatch):
    monkeypatch.setattr(networks, "_WIDTHS", (6,))
    monkeypatch.setattr(networks, "_DEPTH", 1)
    monkeypatch.setattr(networks, "_STEPS", 500)
    problem = tank(lambda t: 1.0 * (t > 0.4) + 1)
    first, second = (trainer(problem, 1e-3) for _ in range(2))
    for _ in range(6):
        first.advance()
    second.restore(*first.saved())
    while not (answer := second.advance()) or answer.error > 1e-3:
        assert not second.is_over
    expected = step_response(PLACES) + step_response(PLACES - 0.4)
    found = answer.solution.fields(PLACES[:, None]).mean(0)[:, 0]
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_rod_rests_until_its_wall_is_switched_on():
    rod, size = pinn.Box(t=(0, 2), x=(0, 1)), 1e-9
    terms = {
        "heat": pinn.Term(lambda u, t, x: u.d("t")(t, x) - u.d("x", "x")(t, x), rod),
        "start": pinn.Term(lambda u, t, x: u(t, x), rod.at(t=0)),
        "sealed": pinn.Term(lambda u, t, x: u.d("x")(t, x), rod.at(x=0)),
        "wall": pinn.Term(lambda u, t, x: u(t, x) - size * (t > 1), rod.at(x=1)),
    }
    run = solve(pinn.Problem(rod, terms), tolerance=1e-2)
    rates = (np.arange(9) + 0.5) * np.pi
    expected = 1 - np.sum(2 * (-1) ** np.arange(9) / rates * np.exp(-0.5 * rates**2))
    assert run.success
    assert run.predict(t=np.array([0.9, 1.5]), x=0)["u"] / size == pytest.approx(
        [0, expected], abs=1e-3
    )


def test_time_that_runs_out_in_the_first_try_is_named_and_the_next_call_goes_on(
    tmp_path, no_pictures
):
    terms = {
        "growth": pinn.Term(lambda u, t: u.d("t")(t) - 30 * u(t) * (1 - u(t)), TIME),
        "start": pinn.Term(lambda u, t: u(t) - 0.01, TIME.at(t=0)),
    }
    problem = pinn.Problem(TIME, terms)
    with pytest.warns(pinn.AccuracyWarning, match="Time ran out"):
        solve(problem, out=tmp_path, max_seconds=1e-3)
    run = solve(problem, out=tmp_path)
    assert run.success
    np.testing.assert_allclose(
        run.predict(t=PLACES)["u"], 1 / (1 + 99 * np.exp(-30 * PLACES)), atol=1e-6
    )


def test_a_try_is_dropped_once_time_is_well_past(tmp_path, monkeypatch, no_pictures):
    terms = {"fit": pinn.Term(lambda u, x: u(x) - 1 / (1.02 - x), LINE)}
    problem, clock, late = pinn.Problem(LINE, terms), time.monotonic, [0]
    check = deadline.check

    def check_much_later(*arguments):
        late[0] = 1e6 * bool(rows)
        check(*arguments)

    rows = []
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: clock() + late[0])
        patch.setattr(deadline, "check", check_much_later)
        with pytest.warns(pinn.AccuracyWarning, match="before a first answer"):
            solve(problem, out=tmp_path, callback=rows.append)
    assert len(rows) == 1
    assert solve(problem, out=tmp_path).success


def test_a_slower_clock_gives_the_same_answer(monkeypatch):
    problem = tank(lambda t: 1 / (1.001 - t))
    found = []
    for seconds_a_step in (0, 100):
        rows = []
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda rows=rows, s=seconds_a_step: s * len(rows))
            run = solve_by("cells", problem, callback=rows.append, max_seconds=1200)
        found.append(run.predict(t=PLACES)["u"])
    assert run.summary["seconds"] > 300
    np.testing.assert_array_equal(*found)


def test_an_integral_in_time_is_evaluated_a_few_rows_at_a_time(monkeypatch):
    """Thousands of times at once, each with a thousand nodes, would take tens of gigabytes."""
    box, sizes = pinn.Box(t=(0, 1), x=(0, 1), y=(0, 1)), []
    call = programs.Compiled.__call__

    def measured(self, *arguments):
        sizes.append(self.executable(*arguments).memory_analysis().temp_size_in_bytes)
        assert sizes[-1] < 5e8
        return call(self, *arguments)

    monkeypatch.setattr(programs.Compiled, "__call__", measured)
    terms = {
        "slope": pinn.Term(lambda u, t, x, y: (u.d("x")(t, x, y) - t, u.d("y")(t, x, y)), box),
        "level": pinn.Integral(lambda u, t, x, y: u(t, x, y), SQUARE),
    }
    run = solve(pinn.Problem(box, terms))
    assert run.predict(t=1, x=1, y=0.3)["u"] == pytest.approx(0.5)
