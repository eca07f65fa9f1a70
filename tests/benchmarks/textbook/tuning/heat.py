"""Conduction of heat."""

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn import Box, Disk, Problem, Term

from ..cases import case
from ..tools import laplacian


@case("smooth")
def furnace_wall():
    """Firebrick that conducts better when hot, at 1300 K inside and cooled by air outside."""
    k0, beta, h, air, thickness = 1.2, 1.5e-3, 25.0, 300.0, 0.25
    wall = Box(x=(0, thickness))

    def conduction(T, x):
        k = k0 * (1 + beta * (T(x) - air))
        return k * T.d("x", "x")(x) + k0 * beta * T.d("x")(x) ** 2

    def convection(T, x):
        return k0 * (1 + beta * (T(x) - air)) * T.d("x")(x) + h * (T(x) - air)

    def truth(x):  # Kirchhoff's variable is linear in x
        inside, b = 1000 + beta * 1000**2 / 2, 1 + h * thickness / k0
        outside = (np.sqrt(b**2 + 2 * beta * inside) - b) / beta
        return air + (np.sqrt(1 + 2 * beta * (inside - h * outside * x / k0)) - 1) / beta

    terms = {
        "conduction": Term(conduction, wall),
        "inside": Term(lambda T, x: T(x) - 1300, wall.at(x=0)),
        "outside": Term(convection, wall.at(x=thickness)),
    }
    return Problem(wall, terms, fields="T", reference=truth)


@case("smooth")
def soil():
    """The daily swing of temperature soaks into half a metre of ground for three days."""
    alpha, day = 5e-7, 86400.0
    depth = (alpha * day / np.pi) ** 0.5
    ground = Box(t=(0, 3 * day), x=(0, 0.5))

    def swing(t, x, xp=np):
        return 288 + 10 * xp.exp(-x / depth) * xp.cos(2 * np.pi * t / day - x / depth)

    terms = {
        "heat": Term(lambda T, t, x: T.d("t")(t, x) - alpha * T.d("x", "x")(t, x), ground),
        "start": Term(lambda T, t, x: T(t, x) - swing(t, x, jnp), ground.at(t=0)),
        "ends": Term(lambda T, t, x: T(t, x) - swing(t, x, jnp), ground.boundary),
    }
    return Problem(ground, terms, fields="T", reference=swing)


@case("smooth")
def lagged_pipe():
    """The lagging of a steam pipe at 450 K, cooled by air and warmed from one side by the sun."""
    a, b, k, h, air, sun = 0.05, 0.1, 0.06, 10.0, 293.0, 600.0
    pipe, jacket = Disk(x=0, y=0, radius=a), Disk(x=0, y=0, radius=b)
    lagging = jacket - pipe

    def surface(T, x, y, normal):
        slope = normal[0] * T.d("x")(x, y) + normal[1] * T.d("y")(x, y)
        return k * slope + h * (T(x, y) - air) - sun * (1 + normal[0]) / 2

    def truth(x, y):
        mean = (sun / 2 - h * (450 - air)) / (k / b + h * np.log(b / a))
        tilt = sun / 2 / (k * (1 + a**2 / b**2) + h * (b - a**2 / b))
        r = np.hypot(x, y)
        return 450 + mean * np.log(r / a) + tilt * x * (1 - a**2 / r**2)

    terms = {
        "conduction": Term(lambda T, x, y: k * laplacian(T, x, y), lagging),
        "steam": Term(lambda T, x, y: T(x, y) - 450, pipe.boundary),
        "surface": Term(surface, jacket.boundary),
    }
    return Problem(lagging, terms, fields="T", reference=truth)


@case("rough")
def hot_edge():
    """A square plate with one edge at 100 C and the others at 0."""
    side = 0.5
    plate = Box(x=(0, side), y=(0, side))
    top = plate.at(y=side)

    def truth(x, y):  # images of the half-infinite strip
        def strip(distance):
            return np.arctan2(np.sin(np.pi * x / side), np.sinh(np.pi * distance / side))

        return 200 / np.pi * sum(strip(n * side - y) - strip(n * side + y) for n in range(1, 15, 2))

    terms = {
        "conduction": Term(lambda T, x, y: laplacian(T, x, y), plate),
        "hot": Term(lambda T, x, y: T(x, y) - 100, top),
        "cold": Term(lambda T, x, y: T(x, y), plate.boundary - top),
    }
    return Problem(plate, terms, fields="T", reference=truth)
