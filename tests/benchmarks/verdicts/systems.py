"""Equations that are repeated, absent from a part of the domain, or algebraic."""

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn import Box, Integral, Problem, Term

from .traps import in_time, trap


@trap("ill-posed")
def balance_stated_twice():
    """The second equation is the first in other units."""
    time = Box(t=(0, 1))

    def rates(A, B, t):
        total = A.d("t")(t) + B.d("t")(t)
        return total + A(t), 60 * total + 60 * A(t)

    terms = {
        "rates": Term(rates, time),
        "start": Term(lambda A, B, t: (A(t) - 1, B(t)), time.at(t=0)),
    }
    return Problem(time, terms, fields=("A", "B"))


@trap("ill-posed")
def pressure_fixed_at_the_start_only():
    """Any function of time that starts at zero may be added to the pressure."""
    pipe = Box(t=(0, 1), x=(0, 1))
    terms = {
        "flow": Term(lambda u, p, t, x: (u.d("x")(t, x), u.d("t")(t, x) + p.d("x")(t, x)), pipe),
        "pump": Term(lambda u, t, x: u(t, x) - jnp.sin(t), pipe.at(x=0)),
        "start": Term(lambda u, p, t, x: (u(t, x), p(t, x) - 1 + x), pipe.at(t=0)),
    }
    return Problem(pipe, terms, fields=("u", "p"))


@trap("ill-posed")
def gap_between_equations():
    """No equation holds from 0.49 to 0.51."""
    rod = Box(x=(0, 1))
    terms = {
        "left": Term(lambda u, x: u.d("x", "x")(x) + 2, Box(x=(0, 0.49))),
        "right": Term(lambda u, x: u.d("x", "x")(x) + 2, Box(x=(0.51, 1))),
        "ends": Term(lambda u, x: u(x), rod.boundary),
    }
    return Problem(rod, terms)


@trap("ill-posed")
def equation_switched_off():
    """A mask multiplies the whole residual, so that nothing holds in the last twentieth."""
    return in_time(lambda u, t: jnp.where(t < 0.95, u.d("t")(t) + u(t), 0), [1], 1)


@trap("ill-posed")
def delay_without_a_history():
    """It reads the field before the start, where nothing is given."""
    return in_time(lambda u, t: u.d("t")(t) + u(t - 0.1), [1], 2)


@trap("well-posed")
def delay_with_a_history():
    def law(u, t):
        return u.d("t")(t) + jnp.where(t < 1, 1, u(jnp.maximum(t - 1, 0)))

    return in_time(law, [1], 2, reference=lambda t: 1 - t + np.maximum(t - 1, 0) ** 2 / 2)


def _two_rods(conditions, **keywords):
    rods = Box(x=(0, 1)) | Box(x=(1.1, 2))
    terms = {
        "law": Term(lambda u, x: u.d("x")(x) - u(x), rods),
        "inlets": Term(lambda u, x: u(x) - 1, conditions(rods)),
    }
    return Problem(rods, terms, **keywords)


@trap("ill-posed")
def two_rods_one_inlet():
    """The rods do not touch, so the first says nothing of the second."""
    return _two_rods(lambda rods: rods.at(x=0))


@trap("well-posed")
def two_rods_two_inlets():
    return _two_rods(
        lambda rods: rods.at(x=0) | rods.at(x=1.1),
        reference=lambda x: np.exp(np.where(x < 1.05, x, x - 1.1)),
    )


def _prescribed_motion(first_speed, **keywords):
    time = Box(t=(0, 5))

    def motion(s, v, F, t):
        return s.d("t")(t) - v(t), v.d("t")(t) + v(t) - F(t), s(t) - jnp.sin(t)

    terms = {
        "motion": Term(motion, time),
        "start": Term(lambda s, v, t: (s(t), v(t) - first_speed), time.at(t=0)),
    }
    return Problem(time, terms, fields=("s", "v", "F"), **keywords)


@trap("well-posed")
def force_for_a_motion():
    """A differential-algebraic system of index 3."""
    return _prescribed_motion(
        1, reference=lambda t: {"s": np.sin(t), "v": np.cos(t), "F": np.cos(t) - np.sin(t)}
    )


@trap("ill-posed")
def motion_from_the_wrong_speed():
    return _prescribed_motion(0.999)


@trap("ill-posed")
def mode_of_a_ring():
    """Nothing fixes the phase."""
    ring = Box(x=(0, 2 * np.pi), periodic="x")
    terms = {
        "mode": Term(lambda u, x, k: u.d("x", "x")(x) + k * u(x), ring),
        "norm": Integral(lambda u, x: u(x) ** 2, ring, equals=1),
    }
    return Problem(ring, terms, unknowns={"k": 3.5}, guess={"u": lambda x: jnp.cos(2 * x)})
