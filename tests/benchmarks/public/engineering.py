"""Engineering benchmarks with published values, as an engineer would state them.

Each function gives the problem, and a function from a run to its quantities: for each name, the
value found and the published one.
"""

import functools

import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize, minimize_scalar

from acr_optax.pinn import Box, Disk, Integral, Points, Polygon, Problem, Term
from tests.benchmarks.textbook.tools import laplacian

SQUARE = Box(x=(0, 1), y=(0, 1))


def navier_stokes(viscosity, u, v, p, x, y):
    def momentum(w, axis):
        carried = u(x, y) * w.d("x")(x, y) + v(x, y) * w.d("y")(x, y)
        return carried + p.d(axis)(x, y) - viscosity * laplacian(w, x, y)

    return momentum(u, "x"), momentum(v, "y"), u.d("x")(x, y) + v.d("y")(x, y)


def no_slip(u, v, x, y):
    return u(x, y), v(x, y)


def cylinder():
    """Schäfer and Turek (1996), case 2D-1; the values are Nabh's (1998)."""
    viscosity, box = 1e-3, Box(x=(0, 2.2), y=(0, 0.41))
    disk = Disk(x=0.2, y=0.2, radius=0.05)

    def traction(u, v, p, x, y, normal):
        slopes = (w.d("x")(x, y) * normal[0] + w.d("y")(x, y) * normal[1] for w in (u, v))
        return tuple(
            viscosity * slope - p(x, y) * n for slope, n in zip(slopes, normal, strict=True)
        )

    def inflow(u, v, x, y):
        return u(x, y) - 1.2 * y * (0.41 - y) / 0.41**2, v(x, y)

    def quantities(run):
        drag, lift = run.integrate(traction, disk.boundary)
        front, back = run.predict(x=[0.15, 0.25], y=0.2)["p"]
        return {
            "drag": (500 * drag, 5.57953523384),
            "lift": (500 * lift, 0.010618948146),
            "pressure": (front - back, 0.11752016697),
        }

    terms = {
        "flow": Term(functools.partial(navier_stokes, viscosity), box - disk),
        "inflow": Term(inflow, box.at(x=0)),
        "walls": Term(no_slip, box.at(y=0) | box.at(y=0.41)),
        "cylinder": Term(no_slip, disk.boundary),
        "outflow": Term(traction, box.at(x=2.2)),
    }
    return Problem(box - disk, terms, fields=("u", "v", "p")), quantities


def driven(viscosity, speed):
    lid = SQUARE.at(y=1)
    terms = {
        "flow": Term(functools.partial(navier_stokes, viscosity), SQUARE),
        "lid": Term(lambda u, v, x, y: (u(x, y) - speed(x), v(x, y)), lid),
        "walls": Term(no_slip, SQUARE.boundary - lid),
        "level": Term(lambda p, x, y: p(x, y), Points(x=0, y=0)),
    }
    return Problem(SQUARE, terms, fields=("u", "v", "p"))


def cavity_1000():
    """Botella and Peyret (1998)."""

    def quantities(run):
        nodes, weights = np.polynomial.legendre.leggauss(200)

        def stream(point):
            x, y = point
            return weights @ run.predict(x=x, y=y * (nodes + 1) / 2)["u"] * y / 2

        vortex = minimize(stream, [0.5, 0.5], method="Nelder-Mead", options={"fatol": 1e-10})
        slowest = minimize_scalar(lambda y: run.predict(x=0.5, y=y)["u"], bounds=(0.05, 0.5))
        return {"stream function": (vortex.fun, -0.1189366), "least u": (slowest.fun, -0.3885698)}

    return driven(1e-3, lambda x: 1), quantities


def convection(rayleigh, nusselt):
    """De Vahl Davis (1983), with later digits. The unit of speed is diffusivity over length."""
    prandtl = 0.71

    def flow(u, v, p, T, x, y):
        across, up, mass = navier_stokes(prandtl, u, v, p, x, y)
        heat = u(x, y) * T.d("x")(x, y) + v(x, y) * T.d("y")(x, y) - laplacian(T, x, y)
        return across, up - rayleigh * prandtl * T(x, y), mass, heat

    def quantities(run):
        flux = run.integrate(lambda T, x, y: -T.d("x")(x, y), SQUARE.at(x=0))
        return {"Nusselt number": (flux, nusselt)}

    terms = {
        "flow": Term(flow, SQUARE),
        "walls": Term(no_slip, SQUARE.boundary),
        "hot": Term(lambda T, x, y: T(x, y) - 1, SQUARE.at(x=0)),
        "cold": Term(lambda T, x, y: T(x, y), SQUARE.at(x=1)),
        "insulated": Term(lambda T, x, y: T.d("y")(x, y), SQUARE.at(y=0) | SQUARE.at(y=1)),
        "level": Integral(lambda p, x, y: p(x, y), SQUARE),
    }
    return Problem(SQUARE, terms, fields=("u", "v", "p", "T")), quantities


def cooled_plate():
    """NAFEMS T4, with more digits."""
    plate = Box(x=(0, 0.6), y=(0, 1))

    def cooling(T, x, y, normal):
        return 52 * (T.d("x")(x, y) * normal[0] + T.d("y")(x, y) * normal[1]) + 750 * T(x, y)

    terms = {
        "conduction": Term(lambda T, x, y: laplacian(T, x, y), plate),
        "hot": Term(lambda T, x, y: T(x, y) - 100, plate.at(y=0)),
        "insulated": Term(lambda T, x, y: T.d("x")(x, y), plate.at(x=0)),
        "cooled": Term(cooling, plate.at(x=0.6) | plate.at(y=1)),
    }
    problem = Problem(plate, terms, fields="T")
    return problem, lambda run: {"temperature": (run.predict(x=0.6, y=0.2)["T"], 18.25376)}


class PlaneStress:
    def __init__(self, modulus, ratio):
        self.stiffness, self.ratio = modulus / (1 - ratio**2), ratio

    def stress(self, u, v, x, y):
        xx, yy = u.d("x")(x, y), v.d("y")(x, y)
        xy = (1 - self.ratio) / 2 * (u.d("y")(x, y) + v.d("x")(x, y))
        return self.stiffness * jnp.array([[xx + self.ratio * yy, xy], [xy, yy + self.ratio * xx]])

    def balance(self, u, v, x, y):
        return sum(self.stress(u.d(a), v.d(a), x, y)[i] for i, a in enumerate("xy"))

    def traction(self, u, v, x, y, normal):
        return self.stress(u, v, x, y) @ normal


def elliptic_membrane():
    """NAFEMS LE1, with more digits."""
    steel, quadrant = PlaneStress(210e9, 0.3), Box(x=(0, 4), y=(0, 4))
    outer, inner = Disk(x=0, y=0, radius=(3.25, 2.75)), Disk(x=0, y=0, radius=(2, 1))
    plate = (outer - inner) & quadrant

    def pulled(u, v, x, y, normal):
        return steel.traction(u, v, x, y, normal) - 10e6 * normal

    def quantities(run):
        return {"stress": (run.evaluate(steel.stress, x=2, y=0)[1, 1], 92.66e6)}

    terms = {
        "balance": Term(steel.balance, plate),
        "outer": Term(pulled, outer.boundary & quadrant),
        "inner": Term(steel.traction, inner.boundary & quadrant),
        "left": Term(lambda u, v, x, y: (u(x, y), v.d("x")(x, y)), plate.at(x=0)),
        "bottom": Term(lambda u, v, x, y: (v(x, y), u.d("y")(x, y)), plate.at(y=0)),
    }
    return Problem(plate, terms, fields=("u", "v")), quantities


def cook():
    """Cook (1974), with more digits."""
    material, panel = PlaneStress(1, 1 / 3), Polygon(x=[0, 48, 48, 0], y=[0, 44, 60, 44])
    left, right = panel.at(x=0), panel.at(x=48)

    def sheared(u, v, x, y):
        return material.stress(u, v, x, y)[0] - jnp.array([0, 1 / 16])

    terms = {
        "balance": Term(material.balance, panel),
        "clamped": Term(no_slip, left),
        "sheared": Term(sheared, right),
        "free": Term(material.traction, panel.boundary - left - right),
    }
    problem = Problem(panel, terms, fields=("u", "v"))
    return problem, lambda run: {"deflection": (run.predict(x=48, y=52)["v"], 23.97)}


def l_membrane(guess, shape, eigenvalue):
    """Fox, Henrici and Moler (1967); the digits are Trefethen and Betcke's (2006)."""
    membrane = Box(x=(-1, 1), y=(-1, 1)) - Box(x=(0, 1), y=(-1, 0))
    terms = {
        "mode": Term(lambda u, x, y, value: laplacian(u, x, y) + value * u(x, y), membrane),
        "rim": Term(lambda u, x, y: u(x, y), membrane.boundary),
        "size": Integral(lambda u, x, y: u(x, y) ** 2, membrane, equals=1),
    }
    problem = Problem(membrane, terms, unknowns={"value": guess}, guess={"u": shape})
    return problem, lambda run: {"eigenvalue": (run.unknowns["value"], eigenvalue)}


def bump(x, y):
    return (1 - x**2) * (1 - y**2)


CASES = {
    "cylinder": cylinder,
    "cavity_1000": cavity_1000,
    "convection_1e4": functools.partial(convection, 1e4, 2.2448),
    "convection_1e5": functools.partial(convection, 1e5, 4.5216),
    "cooled_plate": cooled_plate,
    "elliptic_membrane": elliptic_membrane,
    "cook": cook,
    "l_membrane_1": functools.partial(l_membrane, 10, bump, 9.6397238440219),
    "l_membrane_2": functools.partial(l_membrane, 15, lambda x, y: (x + y) * bump(x, y), 15.197252),
    "l_membrane_3": functools.partial(
        l_membrane, 20, lambda x, y: x * y * bump(x, y), 2 * np.pi**2
    ),
}
