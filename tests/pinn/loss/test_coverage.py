"""Whether the terms determine the solution. The counts are those of the textbooks."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acr_optax.pinn import Box, Data, Disk, Integral, Problem, Term
from acr_optax.pinn._core import precision
from acr_optax.pinn._loss.coverage import find_gap
from tests.pinn.helpers import LINE, SPAN, STRIP, symbol_of

SQUARE = Box(x=(0, 1), y=(0, 1))
DISK = Disk(x=0, y=0, radius=1)
START, LEFT, RIGHT = STRIP.at(t=0), STRIP.at(x=0), STRIP.at(x=1)


def stated(domain, equation, *conditions, **keywords):
    """Each condition is a term, or a set on which `u` is 1."""

    def value(u, **named):
        return u(*(named[name] for name in domain.coordinates)) - 1

    terms = {
        str(number): each if isinstance(each, Term | Integral | Data) else Term(value, each)
        for number, each in enumerate(conditions)
    }
    return Problem(domain, {"law": Term(equation, domain), **terms}, **keywords)


def laplace(u, x, y):
    return u.d("x", "x")(x, y) + u.d("y", "y")(x, y)


def stokes(u, v, p, x, y):
    momentum = [laplace(w, x, y) - p.d(axis)(x, y) for w, axis in [(u, "x"), (v, "y")]]
    return *momentum, u.d("x")(x, y) + v.d("y")(x, y)


def plate(u, x, y):
    return u.d(*"xxxx")(x, y) + 2 * u.d(*"xxyy")(x, y) + u.d(*"yyyy")(x, y)


def heat(u, t, x):
    return u.d("t")(t, x) - 1e-3 * u.d("x", "x")(t, x)


def heat_by_grad(u, t, x):
    return u.d("t")(t, x) - jax.grad(lambda s: (1 + s) * jax.grad(u, 1)(t, s))(x)


def transport(u, t, x):
    return u.d("t")(t, x) + u.d("x")(t, x) - 100 * u(t, x)


def wave(u, t, x):
    return u.d("t", "t")(t, x) - u.d("x", "x")(t, x)


def airy(u, t, x):
    return u.d("t")(t, x) + u.d(*"xxx")(t, x)


def sound(u, p, t, x):
    return u.d("t")(t, x) + p.d("x")(t, x), p.d("t")(t, x) + u.d("x")(t, x)


def cylinder(u, t, x):
    return u.d("t")(t, x) - u.d("x", "x")(t, x) - u.d("x")(t, x) / x


def on_a_sphere(u, t, x):
    angle = np.pi * x
    return jnp.sin(angle) * (u.d("t")(t, x) - u.d("x", "x")(t, x)) - jnp.cos(angle) * u.d("x")(t, x)


def spinning(u, t, x, y):
    return u.d("t")(t, x, y) - y * u.d("x")(t, x, y) + x * u.d("y")(t, x, y)


def joined(u, t):
    return u(t, 0.0) - u(t, 1.0), u.d("x")(t, 0.0) - u.d("x")(t, 1.0)


def drift(u, x, y):
    return u.d("x")(x, y) + 0.05 * u.d("y")(x, y)


def flux(u, x, y):
    return jax.grad(lambda s: (1 + s) * u(s, y))(x) + u.d("y")(x, y)


def layer(u, x):
    return u.d("x")(x) - 1e-6 * u.d("x", "x")(x) - 1


def walls(residual):
    return Term(residual, SQUARE.boundary)


def halves(joint):
    a, b = Box(x=(0, 0.5), y=(0, 1)), Box(x=(0.5, 1), y=(0, 1))
    term = Term(lambda u, x, y: joint(u.within("a"), u.within("b"), x, y), a.boundary & b.boundary)
    return stated(SQUARE, laplace, SQUARE.boundary, term, pieces={"a": a, "b": b})


def gap_of(problem):
    with precision.on_host():
        return find_gap(symbol_of(problem))


BARE = {
    "a bore": (
        lambda: stated(DISK - Disk(x=0, y=0, radius=0.5), laplace, DISK.boundary),
        r"x from -0.5 to 0.5, y from -0.5 to 0.5 .* needs 1 condition and has none",
    ),
    "a pinhole": (
        lambda: stated(SQUARE - Disk(x=0.3, y=0.6, radius=1e-4), laplace, SQUARE.boundary),
        r"x from 0.2999 to 0.3001",
    ),
    "a short stretch": (
        lambda: stated(SQUARE, laplace, SQUARE.boundary - Box(x=(0.4, 0.45), y=(0.9, 1.1))),
        r"x from 0.40\d* to 0.4[45]\d*, y = 1 ",
    ),
    "one end": (lambda: stated(STRIP, heat, START, LEFT), "at x = 1 needs 1"),
    "one end, by jax.grad": (lambda: stated(STRIP, heat_by_grad, START, LEFT), "x = 1 needs"),
    "one end, and the other by its number": (
        lambda: stated(STRIP, heat, START, Term(lambda u, t: u(t, 0.0), LEFT)),
        "x = 1 needs",
    ),
    "one end, after a start from a table": (
        lambda: stated(STRIP, heat, Data(t=0, x=np.linspace(0, 1, 9), u=np.ones(9)), LEFT),
        "x = 1 needs",
    ),
    "one end, and the other by a transform": (
        lambda: stated(STRIP, heat, START, transforms={"u": lambda raw, x: x * raw}),
        "x = 1 needs",
    ),
    "a moment": (
        lambda: stated(STRIP, heat, START, LEFT, RIGHT.during(0, 0.5), RIGHT.during(0.5001, 1)),
        r"t from 0.5 to 0.5001, x = 1",
    ),
    "an inflow": (lambda: stated(STRIP, transport, START, RIGHT), "x = 0 needs 1"),
    "a third order": (lambda: stated(STRIP, airy, START, LEFT, RIGHT), "x = 1 needs 2 .* has 1"),
    "a fourth order": (lambda: stated(SQUARE, plate, SQUARE.boundary), "needs 2 .* has 1"),
    "one velocity twice": (
        lambda: stated(SQUARE, stokes, walls(lambda u, x, y: [u(x, y)] * 2), fields=[*"uvp"]),
        "needs 2 conditions and has 1",
    ),
    "a flux": (lambda: halves(lambda a, b, x, y: a(x, y) - b(x, y)), "x = 0.5 needs 2"),
    "the start": (lambda: stated(STRIP, heat, STRIP.boundary), "have none; add one at t = 0"),
    "the first speed": (lambda: stated(STRIP, wave, START, STRIP.boundary), "need 2 .* along t"),
    "a thin layer": (lambda: stated(LINE, layer, LINE.at(x=0)), "have 1; add one at x = 1"),
    "a steady inflow": (lambda: stated(SQUARE, drift, SQUARE.at(x=0)), "y = 0 needs 1"),
    "the inflow of a flux": (lambda: stated(SQUARE, flux, SQUARE.at(x=0)), "y = 0 needs 1"),
    "one of two rods": (
        lambda: stated(LINE | Box(x=(2, 3)), lambda u, x: u.d("x")(x), LINE.at(x=0)),
        "add one at x = 2",
    ),
    "the end that errors grow towards": (
        lambda: stated(LINE, lambda u, x: u.d("x")(x) - 400 * (u(x) - 1), LINE.at(x=0)),
        r"exp\(400\) on the way to x = 1",
    ),
    "a history": (
        lambda: stated(SPAN, lambda u, t: u.d("t")(t) - u(t) * u(t - 0.5), SPAN.at(t=0)),
        r"outside the domain at t from \S+ to 0.49",
    ),
    "an equation under a mask": (
        lambda: stated(LINE, lambda u, x: jnp.where(x < 0.9, u(x), 0)),
        "no equation at x from 0.9",
    ),
    "an equation": (
        lambda: Problem(LINE, {"law": Term(lambda u, x: u(x), Box(x=(0, 0.9)))}),
        "no equation at x from 0.9",
    ),
}

DETERMINED = {
    "an outflow": lambda: stated(STRIP, transport, START, LEFT),
    "an outflow backwards in time": lambda: stated(STRIP, transport, STRIP.at(t=1), RIGHT),
    "a flow along the wall": lambda: stated((drum := Box(t=(0, 1)) * DISK), spinning, drum.at(t=0)),
    "a steady outflow": lambda: stated(SQUARE, drift, SQUARE.at(x=0), SQUARE.at(y=0)),
    "the outflow of a flux": lambda: stated(SQUARE, flux, SQUARE.at(x=0), SQUARE.at(y=0)),
    "a steady flow from a line inside": lambda: stated(
        SQUARE, lambda u, x, y: u.d("x")(x, y), SQUARE.at(x=0.5)
    ),
    "a fast decay from one end": lambda: stated(
        LINE, lambda u, x: u.d("x")(x) + 400 * u(x), LINE.at(x=0)
    ),
    "a history in the term": lambda: stated(
        SPAN, lambda u, t: u.d("t")(t) - jnp.where(t < 0.5, 1, u(t - 0.5)), SPAN.at(t=0)
    ),
    "an axis": lambda: stated(STRIP, cylinder, START, RIGHT),
    "two poles": lambda: stated(STRIP, on_a_sphere, START),
    "a price of zero": lambda: stated(
        STRIP, lambda u, t, x: u.d("t")(t, x) + x**2 * u.d("x", "x")(t, x), STRIP.at(t=1), RIGHT
    ),
    "sound": lambda: stated(
        STRIP,
        sound,
        Term(lambda u, p, t, x: (u(t, x), p(t, x)), START),
        STRIP.boundary,
        fields=("u", "p"),
    ),
    "ends joined by hand": lambda: stated(STRIP, heat, START, Term(joined, LEFT)),
    "a total for an end": lambda: stated(
        STRIP, heat, START, LEFT, Integral(lambda u, t, x: u(t, x), LINE)
    ),
    "transforms alone": lambda: stated(
        STRIP, heat, transforms={"u": lambda raw, t, x: t * jnp.sin(np.pi * x) * raw}
    ),
    "Stokes": lambda: stated(
        SQUARE, stokes, walls(lambda u, v, x, y: (u(x, y), v(x, y))), fields=[*"uvp"]
    ),
    "a duct, marched along x": lambda: stated(
        SQUARE,
        lambda u, x, y: u.d("x")(x, y) - u.d("y", "y")(x, y),
        SQUARE.boundary - SQUARE.at(x=1),
    ),
    "both conditions at one end": lambda: stated(
        LINE, layer, Term(lambda u, x: (u(x), u.d("x")(x)), LINE.at(x=1))
    ),
    "Legendre": lambda: stated(
        LINE, lambda u, x: jax.grad(lambda s: s * (1 - s) * u.d("x")(s))(x) - u(x)
    ),
    "a singular point inside": lambda: stated(LINE, lambda u, x: (x - 0.5) * u.d("x")(x) + u(x)),
    "readings inside": lambda: stated(STRIP, heat, START, LEFT, Data(t=[0.5], x=[0.5], u=[1.0])),
}


@pytest.mark.parametrize("name", BARE)
def test_what_lacks_a_term_is_named(name):
    make, reason = BARE[name]
    assert re.search(reason, gap_of(make()).reason)


@pytest.mark.parametrize("name", DETERMINED)
def test_what_needs_no_condition_is_not(name):
    assert gap_of(DETERMINED[name]()) is None


@pytest.mark.parametrize(("speed", "is_bare"), [(1, False), (1e-9, False), (-1, True)])
def test_the_solution_decides_where_a_nonlinear_flow_enters(speed, is_bare):
    burgers = stated(STRIP, lambda u, t, x: u.d("t")(t, x) + u(t, x) * u.d("x")(t, x), START, LEFT)
    with precision.on_host():
        gap = find_gap(symbol_of(burgers), lambda p: 1 + (speed - 1) * p[:, 1:] - 2e-9, 1e-4)
    assert bool(gap) == is_bare
