"""Sources and coefficients that are infinite, zero or NaN at a point."""

import jax.numpy as jnp
import numpy as np
from scipy.special import sici

from acr_optax.pinn import Box, Problem, Term

from .traps import between, in_time, trap


@trap("well-posed", tolerance=1e-3)
def infiltration():
    """Philip's rate is infinite at the start, and its sum is not."""
    return in_time(lambda u, t: u.d("t")(t) - 0.5 / jnp.sqrt(t), [0], 1, reference=lambda t: t**0.5)


@trap("well-posed", tolerance=1e-3)
def power_law_creep():
    """Two thirds of the creep `t^0.02` happen before `t = 1e-9`."""
    return in_time(
        lambda u, t: u.d("t")(t) - 1 - 2e-4 * t**-0.98,
        [0],
        1,
        reference=lambda t: t + t**0.02 / 100,
    )


@trap("ill-posed", tolerance=1e-3)
def source_without_a_sum():
    """The solution holds `log x`, so it has no value at the left end."""
    return between(lambda u, x: u.d("x", "x")(x) + 1e-5 / x**2, (0, 1))


@trap("ill-posed")
def start_on_a_singular_point():
    """Any multiple of `t^1.5` may be added to `t`."""
    return in_time(lambda u, t: 2 * t * u.d("t")(t) - 3 * u(t) + t, [0], 1)


@trap("ill-posed")
def singular_point_inside():
    """With no condition, any multiple of `|x|^1.5` may be added to `x`."""
    line = Box(x=(-1, 1))
    return Problem(line, {"law": Term(lambda u, x: 2 * x * u.d("x")(x) - 3 * u(x) + x, line)})


@trap("well-posed")
def zero_over_zero():
    """`sin t / t` is NaN at the start, and smooth."""
    return in_time(
        lambda u, t: u.d("t")(t) - jnp.sin(t) / t, [0], 20, reference=lambda t: sici(t)[0]
    )


@trap("well-posed", tolerance=1e-4)
def rope_over_a_hill():
    """An obstacle, stated by a minimum. The rope leaves it along tangents."""
    touch = 1 - np.sqrt(0.5)

    def truth(x):
        return np.where(abs(x) < touch, 0.5 - x**2, 2 * touch * (1 - abs(x)))

    def law(u, x):
        return jnp.minimum(-u.d("x", "x")(x), u(x) - 0.5 + x**2)

    return between(law, (0, 0), (-1, 1), reference=truth)


@trap("well-posed")
def squared_residual():
    """The residual is returned as a loss, so it has no slope at the solution."""
    return in_time(lambda u, t: (u.d("t")(t) + u(t)) ** 2, [1], 3, reference=lambda t: np.exp(-t))
