"""What the benchmark of verdicts has found. It has more traps, and slower ones."""

import jax.numpy as jnp
import pytest

from acr_optax.pinn import AccuracyWarning, Box, Problem, Term
from acr_optax.pinn._solve import flaws
from tests.benchmarks.verdicts import TRAPS
from tests.benchmarks.verdicts.judge import judged
from tests.benchmarks.verdicts.traps import between, in_time
from tests.pinn.helpers import LINE, solve, symbol_of


def flaw_of(problem):
    flaw = flaws.of_problem(symbol_of(problem))
    return flaw.finding.value.format(**flaw.details) if flaw else ""


def evolving(law, order=1, at=0):
    ring = Box(t=(0, 1), x=(0, 1), periodic="x")

    def given(u, t, x):
        return (u(t, x) - jnp.sin(2 * jnp.pi * x), u.d("t")(t, x))[:order]

    return Problem(ring, {"law": Term(law, ring), "given": Term(given, ring.at(t=at))})


def heat(u, t, x):
    return u.d("t")(t, x) - u.d("x", "x")(t, x)


@pytest.mark.parametrize(
    ("problem", "is_ill_posed"),
    [
        (evolving(heat), False),
        (evolving(heat, at=1), True),
        (evolving(lambda u, t, x: u.d("t")(t, x) + u.d("x", "x")(t, x), at=1), False),
        (evolving(lambda u, t, x: u.d("t")(t, x) - u.d(*"xxxx")(t, x)), True),
        (
            evolving(lambda u, t, x: u.d("t")(t, x) + u.d(*"xx")(t, x) + 1e-6 * u.d(*"xxxx")(t, x)),
            False,
        ),
        (evolving(lambda u, t, x: u.d("t")(t, x) + u.d(*"xxx")(t, x) - 1e4 * u(t, x)), False),
        (evolving(lambda u, t, x: u.d("t", "t")(t, x) + u.d("x", "x")(t, x), order=2), True),
        (evolving(lambda u, t, x: u.d("t", "t")(t, x) + u.d(*"xxxx")(t, x), order=2), False),
    ],
    ids=["heat", "from the end", "backward Kolmogorov", "hyper", "film", "Airy", "Cauchy", "beam"],
)
def test_only_growth_without_a_bound_is_ill_posed(problem, is_ill_posed):
    assert ("ill-posed" in flaw_of(problem)) == is_ill_posed


def bessel(u, x):
    return x**2 * u.d("x", "x")(x) + x * u.d("x")(x) + (x**2 - 2.25) * u(x) - x**2


def legendre(u, x):
    return (1 - x**2) * u.d("x", "x")(x) - 2 * x * u.d("x")(x) - u(x) / (1 - x**2) - x


@pytest.mark.parametrize(
    ("problem", "words"),
    [
        (TRAPS["start_on_a_singular_point"].make(), "singular at t = 0, and have a solution"),
        (TRAPS["singular_point_inside"].make(), "power 1.5"),
        (in_time(lambda u, t: u.d("t")(t) - 0.5 * u(t) / t - 1, [0], 1), "power 0.5"),
        (Problem(LINE, {"law": Term(bessel, LINE)}), "power 1.5"),
        (between(bessel, (0, 1)), ""),
        (in_time(lambda u, t: t * u.d("t")(t) + u(t) - t, [0], 1), ""),
        (Problem(Box(x=(-1, 1)), {"law": Term(legendre, Box(x=(-1, 1)))}), ""),
        (TRAPS["axis"].make(), ""),
    ],
)
def test_a_power_that_vanishes_at_a_singular_point_needs_a_condition_elsewhere(problem, words):
    found = flaw_of(problem)
    assert words in found if words else not found


def cornered(source):
    plate = Box(x=(0, 1), y=(1, 3))

    def law(u, x, y):
        return u.d("x", "x")(x, y) + u.d("y", "y")(x, y) + source(y)

    wall = Term(lambda u, x, y: u(x, y), plate.boundary)
    return Problem(plate, {"law": Term(law, plate), "wall": wall})


@pytest.mark.parametrize(
    ("problem", "diverges"),
    [
        (TRAPS["source_without_a_sum"].make(), True),
        (in_time(lambda u, t: u.d("t")(t) + u(t) ** 2 - 1 - 1e-6 / t, [0], 1), True),
        (cornered(lambda y: 1e-6 / (3 - y) ** 2), True),
        (cornered(lambda y: 1 / (3 - y)), False),
        (TRAPS["power_law_creep"].make(), False),
        (between(lambda u, x: u.d("x", "x")(x) - (u(x) - 1) / x**2, (1, 0)), False),
    ],
)
def test_a_source_without_an_integral_leaves_no_value_at_a_wall(problem, diverges):
    assert ("is infinite" in flaw_of(problem)) == diverges


def test_a_wrong_contact_zone_is_no_success():
    assert judged(TRAPS["rope_over_a_hill"]).outcome in ("solved", "unsolved")


def test_a_value_at_one_point_of_a_membrane_is_a_contradiction():
    result = judged(TRAPS["membrane_on_a_needle"])
    assert "term 'needle' contradicts the others at a single point" in result.message


def test_a_resonant_mode_that_nothing_excites_is_free():
    k = 14 * jnp.pi  # the first basis is far from holding it
    with pytest.warns(AccuracyWarning, match="do not determine u"):
        solve(between(lambda u, x: u.d("x", "x")(x) + k**2 * (u(x) - x), (0, 1)))


@pytest.mark.parametrize(
    "name",
    [
        "just_below_ignition",
        "drifting_clock",
        "vacuum_flask",
        "tapered_rod",
        "layer_with_named_ends",
    ],
)
def test_a_well_posed_trap_is_solved(name):
    result = judged(TRAPS[name])
    assert result.outcome == "solved", result
