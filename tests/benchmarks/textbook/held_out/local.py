"""Layers, corners and many wavelengths."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import airy, erf, erfc, erfcx, i0e, j0

from acr_optax.pinn import Box, Data, Disk, Polygon, Problem, Term

from ..cases import case
from ..tools import laplacian


@case("rough")
def turning_point():
    """Two winds meet at x = 0.3, in an inner layer of 1e-4."""
    small, line = 1e-8, Box(x=(-1, 1))
    terms = {
        "law": Term(lambda u, x: small * u.d("x", "x")(x) + (x - 0.3) * u.d("x")(x), line),
        "ends": Term(lambda u, x: u(x) - x, line.boundary),
    }
    return Problem(line, terms, reference=lambda x: erf((x - 0.3) / np.sqrt(2 * small)))


@case("rough")
def taut_cable():
    """A clamped cable whose stiffness shows only within 1e-4 of its length from each end."""
    tension, stiffness, load, span = 1e6, 100.0, 50.0, 100.0
    cable, reach = Box(x=(0, span)), np.sqrt(stiffness / tension)

    def truth(x):
        layers = np.exp(-x / reach) + np.exp((x - span) / reach) - 1
        return load / (2 * tension) * (x * (span - x) + span * reach * layers)

    def bending(w, x):
        return stiffness * w.d(*"xxxx")(x) - tension * w.d("x", "x")(x) - load

    terms = {
        "bending": Term(bending, cable),
        "clamps": Term(lambda w, x: (w(x), w.d("x")(x)), cable.boundary),
    }
    return Problem(cable, terms, fields="w", reference=truth)


@case("rough")
def falling_electron():
    """Airy's equation over about 50 wavelengths that shorten."""
    line = Box(x=(-60, 4))
    left, right = airy([-60, 4])[0]
    terms = {
        "law": Term(lambda u, x: u.d("x", "x")(x) - x * u(x), line),
        "ends": Term(lambda u, x: u(x) - jnp.where(x < 0, left, right), line.boundary),
    }
    return Problem(line, terms, reference=lambda x: airy(x)[0])


@case("rough")
def hartmann_duct():
    """Layers of 1e-4 along all four walls, and their corners."""
    rate, duct = 1e4, Box(x=(0, 1), y=(0, 1))

    def truth(x, y, np=np):
        return np.prod(
            np.stack([1 - np.exp(-rate * s) - np.exp(rate * (s - 1)) for s in (x, y)]), 0
        )

    def law(u, x, y):
        a, b = (jnp.exp(-rate * s) + jnp.exp(rate * (s - 1)) for s in (x, y))
        return u(x, y) - laplacian(u, x, y) / rate**2 - (1 - a * b)

    terms = {"law": Term(law, duct), "walls": Term(lambda u, x, y: u(x, y), duct.boundary)}
    return Problem(duct, terms, reference=truth)


@case("rough")
def round_pellet():
    """A reaction in a layer of a hundredth of a rod's radius."""
    radius, modulus = 2e-3, 100
    rod = Disk(x=0, y=0, radius=radius)

    def truth(x, y):
        own = modulus * np.hypot(x, y) / radius
        return 8 * i0e(own) / i0e(modulus) * np.exp(own - modulus)

    terms = {
        "law": Term(lambda c, x, y: laplacian(c, x, y) - (modulus / radius) ** 2 * c(x, y), rod),
        "skin": Term(lambda c, x, y: c(x, y) - 8, rod.boundary),
    }
    return Problem(rod, terms, fields="c", reference=truth)


@case("rough")
def driven_drum():
    """A drum, 20 wavelengths across, whose rim is shaken."""
    k, drum = 20 * np.pi, Disk(x=0, y=0, radius=1)
    terms = {
        "law": Term(lambda w, x, y: laplacian(w, x, y) + k**2 * w(x, y), drum),
        "rim": Term(lambda w, x, y: w(x, y) - 1e-3, drum.boundary),
    }
    return Problem(
        drum, terms, fields="w", reference=lambda x, y: 1e-3 * j0(k * np.hypot(x, y)) / j0(k)
    )


@case("rough")
def half_electrode():
    """An edge that is earthed up to a point and insulated beyond it."""
    sheet = Box(x=(-1, 2), y=(0, 1))
    edge = sheet.at(y=0)

    def truth(x, y, np=np):
        return np.sqrt(np.hypot(x, y)) * np.cos(np.arctan2(y, x) / 2)

    terms = {
        "field": Term(lambda V, x, y: laplacian(V, x, y), sheet),
        "earth": Term(lambda V, x, y: V(x, y), edge.where(lambda x: x < 0)),
        "insulated": Term(lambda V, x, y: V.d("y")(x, y), edge.where(lambda x: x > 0)),
        "far": Term(lambda V, x, y: V(x, y) - truth(x, y, jnp), sheet.boundary - edge),
    }
    return Problem(sheet, terms, fields="V", reference=truth)


@case("rough")
def scraper():
    """Taylor's creeping flow in the corner between a blade and a moving wall."""
    angle = np.pi / 3
    wedge = Polygon(x=[0, 1, np.cos(angle)], y=[0, 0, np.sin(angle)])

    def truth(x, y, np=np):
        r, a, s, c = np.hypot(x, y), np.arctan2(y, x), np.sin(angle), np.cos(angle)
        shape = angle**2 * np.sin(a) - s**2 * a * np.cos(a) - (angle - s * c) * a * np.sin(a)
        return r * shape / (angle**2 - s**2)

    def rim(psi, x, y, normal):
        slopes = jax.grad(lambda x, y: truth(x, y, jnp), (0, 1))(x, y)
        misses = psi.d("x")(x, y) - slopes[0], psi.d("y")(x, y) - slopes[1]
        return psi(x, y) - truth(x, y, jnp), misses[0] * normal[0] + misses[1] * normal[1]

    def creep(psi, x, y):
        return laplacian(psi.d("x", "x"), x, y) + laplacian(psi.d("y", "y"), x, y)

    terms = {"creep": Term(creep, wedge), "rim": Term(rim, wedge.boundary)}
    return Problem(wedge, terms, fields="psi", reference=truth)


@case("rough")
def tracer_front():
    """A tracer enters a clean column at a Peclet number of 1,000."""
    speed, D, column = 1e-4, 1e-7, Box(t=(0, 6000), x=(0, 1))

    def truth(t, x):
        width = np.sqrt(4 * D * np.maximum(t, 1e-12))
        behind, ahead = (x - speed * t) / width, (x + speed * t) / width
        return (erfc(behind) + np.exp(-(behind**2)) * erfcx(ahead)) / 2

    def transport(c, t, x):
        return c.d("t")(t, x) + speed * c.d("x")(t, x) - D * c.d("x", "x")(t, x)

    terms = {
        "transport": Term(transport, column),
        "clean": Term(lambda c, t, x: c(t, x), column.at(t=0)),
        "inlet": Term(lambda c, t, x: c(t, x) - 1, column.at(x=0)),
        "outlet": Term(lambda c, t, x: c.d("x")(t, x), column.at(x=1)),
    }
    return Problem(column, terms, fields="c", reference=truth)


@case("rough")
def plucked_string():
    """A string let go from a triangle, whose kink runs to and fro."""
    string = Box(t=(0, 1), x=(0, 1))

    def first(x, np=np):
        own = (x + 1) % 2 - 1
        return np.sign(own) * np.minimum(abs(own) / 0.3, (1 - abs(own)) / 0.7)

    terms = {
        "wave": Term(lambda u, t, x: u.d("t", "t")(t, x) - u.d("x", "x")(t, x), string),
        "start": Term(lambda u, t, x: (u(t, x) - first(x, jnp), u.d("t")(t, x)), string.at(t=0)),
        "ends": Term(lambda u, t, x: u(t, x), string.boundary),
    }
    return Problem(string, terms, reference=lambda t, x: (first(x - t) + first(x + t)) / 2)


@case("rough")
def double_layer_at_a_wall():
    """Gouy and Chapman's layer, 1e-4 of a channel wide, at eight thermal voltages."""
    debye, gap = 1e-8, Box(x=(0, 1e-4))
    terms = {
        "charge": Term(
            lambda V, x: debye**2 * V.d("x", "x")(x) - 0.025 * jnp.sinh(V(x) / 0.025), gap
        ),
        "wall": Term(lambda V, x: V(x) - 0.2, gap.at(x=0)),
        "bulk": Term(lambda V, x: V(x), gap.at(x=1e-4)),
    }
    return Problem(
        gap,
        terms,
        fields="V",
        reference=lambda x: 0.1 * np.arctanh(np.tanh(2) * np.exp(-x / debye)),
    )


@case("rough", source=3.0)
def source_behind_a_corner():
    """The strength of a source from readings, in a plate with one hot edge and jumps beside it."""
    plate = Box(x=(0, 1), y=(0, 1))
    top, places = plate.at(y=1), np.array([0.3, 0.5, 0.8])

    def truth(x, y, np=np):
        angles = np.arctan2(x, 1 - y) + np.arctan2(1 - x, 1 - y)
        return 2 / np.pi * angles - 1 + 1.5 * x * (1 - x)

    terms = {
        "law": Term(lambda T, x, y, source: laplacian(T, x, y) + source, plate),
        "hot": Term(lambda T, x, y: T(x, y) - 1 - 1.5 * x * (1 - x), top),
        "rest": Term(lambda T, x, y: T(x, y) - truth(x, y, jnp), plate.boundary - top),
        "readings": Data(x=places, y=places[::-1], T=truth(places, places[::-1])),
    }
    return Problem(plate, terms, fields="T", unknowns={"source": 1}, reference=truth)
