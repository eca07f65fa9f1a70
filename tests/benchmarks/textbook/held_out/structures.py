"""Plates, rings and rods."""

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn import Box, Disk, Problem, Term

from ..cases import case
from ..tools import laplacian


@case("smooth")
def navier_plate():
    """A simply supported steel plate under a sinusoidal pressure."""
    D, peak, a, b = 1.9e4, 1e4, 1.5, 1.0
    plate = Box(x=(0, a), y=(0, b))

    def load(x, y, xp=np):
        return peak * xp.sin(np.pi * x / a) * xp.sin(np.pi * y / b)

    def bending(w, x, y):
        return D * (laplacian(w.d("x", "x"), x, y) + laplacian(w.d("y", "y"), x, y)) - load(
            x, y, jnp
        )

    def truth(x, y):
        return load(x, y) / (D * np.pi**4 * (1 / a**2 + 1 / b**2) ** 2)

    terms = {
        "bending": Term(bending, plate),
        "supports": Term(lambda w, x, y: (w(x, y), laplacian(w, x, y)), plate.boundary),
    }
    return Problem(plate, terms, fields="w", reference=truth)


@case("smooth")
def pressed_bush():
    """Plane strain in a steel bush, under 50 MPa in its bore and held in a rigid housing."""
    lam, mu, pressure, a, b = 1.2e11, 8e10, 5e7, 0.04, 0.1
    bore, housing = Disk(x=0, y=0, radius=a), Disk(x=0, y=0, radius=b)
    bush = housing - bore

    def balance(u, v, x, y):
        return tuple(
            (lam + mu) * (u.d("x", axis)(x, y) + v.d("y", axis)(x, y)) + mu * laplacian(w, x, y)
            for axis, w in (("x", u), ("y", v))
        )

    def traction(u, v, x, y, normal):
        ux, vy = u.d("x")(x, y), v.d("y")(x, y)
        xx, yy = lam * (ux + vy) + 2 * mu * ux, lam * (ux + vy) + 2 * mu * vy
        xy = mu * (u.d("y")(x, y) + v.d("x")(x, y))
        return (
            (xx + pressure) * normal[0] + xy * normal[1],
            xy * normal[0] + (yy + pressure) * normal[1],
        )

    def truth(x, y):
        hoop = pressure * (b**2 / (x**2 + y**2) - 1) / (2 * (lam + mu + mu * b**2 / a**2))
        return {"u": hoop * x, "v": hoop * y}

    terms = {
        "balance": Term(balance, bush),
        "bore": Term(traction, bore.boundary),
        "housing": Term(lambda u, v, x, y: (u(x, y), v(x, y)), housing.boundary),
    }
    return Problem(bush, terms, fields=("u", "v"), reference=truth)


ROOT = 0.8603335890193798  # of z tan z = 1


@case("smooth", omega=ROOT * (2e11 / 7850) ** 0.5 / 2)
def rod_frequency():
    """The lowest axial mode of a rod that carries its own mass at its tip, which moves by 1 mm."""
    E, rho, area, length = 2e11, 7850.0, 5e-4, 2.0
    mass = rho * area * length
    rod = Box(x=(0, length))

    def tip(u, x, omega):
        return E * area * u.d("x")(x) - mass * omega**2 * u(x)

    def truth(x):
        return 1e-3 * np.sin(ROOT * x / length) / np.sin(ROOT)

    terms = {
        "mode": Term(lambda u, x, omega: E * u.d("x", "x")(x) + rho * omega**2 * u(x), rod),
        "fixed": Term(lambda u, x: u(x), rod.at(x=0)),
        "tip": Term(tip, rod.at(x=length)),
        "amplitude": Term(lambda u, x: u(x) - 1e-3, rod.at(x=length)),
    }
    return Problem(rod, terms, unknowns={"omega": 1500}, reference=truth)
