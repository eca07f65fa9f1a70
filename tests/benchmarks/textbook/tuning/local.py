"""Layers, corners and many wavelengths."""

import jax.numpy as jnp
import numpy as np
from scipy.special import erfc

from acr_optax.pinn import Box, Disk, Polygon, Problem, Term

from ..cases import case
from ..tools import laplacian


@case("rough")
def catalyst_skin():
    """A fast reaction uses up a gas within 1e-4 of a slab's thickness."""
    D, rate, slab = 1e-9, 1e3, Box(x=(0, 0.01))
    terms = {
        "balance": Term(lambda c, x: D * c.d("x", "x")(x) - rate * c(x), slab),
        "surface": Term(lambda c, x: c(x) - 40, slab.at(x=0)),
        "middle": Term(lambda c, x: c.d("x")(x), slab.at(x=0.01)),
    }
    return Problem(slab, terms, fields="c", reference=lambda x: 40 * np.exp(-x * (rate / D) ** 0.5))


@case("rough")
def swept_plate():
    """A wind with a Peclet number of 10,000 carries heat to a cold edge."""
    small, plate = 1e-4, Box(x=(0, 1), y=(0, 1))
    root = np.sqrt(1 + (2 * small * np.pi) ** 2)
    slow, fast = -2 * small * np.pi**2 / (1 + root), (1 + root) / (2 * small)

    def truth(x, y):
        return np.sin(np.pi * y) * (np.exp(slow * x) - np.exp(slow + fast * (x - 1)))

    inlet = plate.at(x=0)
    terms = {
        "transport": Term(lambda u, x, y: u.d("x")(x, y) - small * laplacian(u, x, y), plate),
        "inlet": Term(lambda u, x, y: u(x, y) - jnp.sin(jnp.pi * y), inlet),
        "cold": Term(lambda u, x, y: u(x, y), plate.boundary - inlet),
    }
    return Problem(plate, terms, reference=truth)


@case("rough")
def notched_plate():
    """A potential round a re-entrant corner whose edges are slanted."""
    plate = Polygon(x=[0, 1, 1, -1, -1, 1, 1], y=[0, 0.5, 1, 1, -1, -1, -0.5])
    opening = np.arctan(0.5)

    def truth(x, y, np=np):
        power = np.pi / (2 * np.pi - 2 * opening)
        return np.hypot(x, y) ** power * np.cos(power * np.arctan2(-y, -x))

    terms = {
        "field": Term(lambda u, x, y: laplacian(u, x, y), plate),
        "rim": Term(lambda u, x, y: u(x, y) - truth(x, y, jnp), plate.boundary),
    }
    return Problem(plate, terms, reference=truth)


@case("rough")
def sounding_room():
    """A slanted plane wave, 20 wavelengths across a square whose walls let it in and out."""
    k, room = 40 * np.pi, Box(x=(0, 1), y=(0, 1))

    def phase(x, y):
        return k * (0.8 * x + 0.6 * y)

    def walls(u, v, x, y, normal):
        def outward(w):
            return w.d("x")(x, y) * normal[0] + w.d("y")(x, y) * normal[1]

        given = k * (0.8 * normal[0] + 0.6 * normal[1] - 1) * 1j * jnp.exp(1j * phase(x, y))
        return outward(u) + k * v(x, y) - given.real, outward(v) - k * u(x, y) - given.imag

    def helmholtz(u, v, x, y):
        return tuple(laplacian(w, x, y) + k**2 * w(x, y) for w in (u, v))

    def truth(x, y):
        return {"u": np.cos(phase(x, y)), "v": np.sin(phase(x, y))}

    terms = {"sound": Term(helmholtz, room), "walls": Term(walls, room.boundary)}
    return Problem(room, terms, fields=("u", "v"), reference=truth)


@case("rough")
def quenched_bar():
    """A bar at 800 C whose end is put to 20 C at once."""
    diffusivity, bar = 1.2e-5, Box(t=(0, 60), x=(0, 0.5))

    def truth(t, x):
        return 800 - 780 * erfc(x / np.sqrt(4 * diffusivity * np.maximum(t, 1e-300)))

    terms = {
        "heat": Term(lambda T, t, x: T.d("t")(t, x) - diffusivity * T.d("x", "x")(t, x), bar),
        "start": Term(lambda T, t, x: T(t, x) - 800, bar.at(t=0)),
        "quenched": Term(lambda T, t, x: T(t, x) - 20, bar.at(x=0)),
        "far": Term(lambda T, t, x: T.d("x")(t, x), bar.at(x=0.5)),
    }
    return Problem(bar, terms, fields="T", reference=truth)


@case("rough")
def thin_wire():
    """The potential between a wire and a tube 1,000 times as wide."""
    tube, wire = Disk(x=0, y=0, radius=0.1), Disk(x=0, y=0, radius=1e-4)
    terms = {
        "field": Term(lambda V, x, y: laplacian(V, x, y), tube - wire),
        "wire": Term(lambda V, x, y: V(x, y) - 5000, wire.boundary),
        "tube": Term(lambda V, x, y: V(x, y), tube.boundary),
    }

    def truth(x, y):
        return 5000 * np.log(np.hypot(x, y) / 0.1) / np.log(1e-3)

    return Problem(tube - wire, terms, fields="V", reference=truth)


@case("rough")
def four_metals():
    """Kellogg's chequerboard: two conductivities meet crosswise, with a singular flux."""
    ratio, board = 3 + 8**0.5, Box(x=(-1, 1), y=(-1, 1))
    good = Box(x=(0, 1), y=(0, 1)) | Box(x=(-1, 0), y=(-1, 0))
    poor = Box(x=(-1, 0), y=(0, 1)) | Box(x=(0, 1), y=(-1, 0))

    def truth(x, y, np=np):
        angle, sine, cosine = np.arctan2(y, x) % (2 * np.pi), np.sin(np.pi / 8), np.cos(np.pi / 8)
        own, sign = angle % np.pi, np.where(angle < np.pi, 1, -1)
        first, second = sine * np.cos(own / 2 - np.pi / 8), cosine * np.sin(3 * np.pi / 8 - own / 2)
        return sign * np.hypot(x, y) ** 0.5 * np.where(own < np.pi / 2, first, second)

    def joint(u, x, y, normal):
        a, b = u.within("good"), u.within("poor")
        fluxes = [w.d("x")(x, y) * normal[0] + w.d("y")(x, y) * normal[1] for w in (a, b)]
        return a(x, y) - b(x, y), ratio * fluxes[0] - fluxes[1]

    terms = {
        "field": Term(lambda u, x, y: laplacian(u, x, y), board),
        "joint": Term(joint, good.boundary & poor.boundary),
        "rim": Term(lambda u, x, y: u(x, y) - truth(x, y, jnp), board.boundary),
    }
    return Problem(board, terms, pieces={"good": good, "poor": poor}, reference=truth)


@case("rough")
def ridge():
    """A block with a re-entrant edge along its length, in three dimensions."""
    block = (Box(x=(-1, 1), y=(-1, 1)) - Box(x=(0, 1), y=(-1, 0))) * Box(z=(0, 1))

    def truth(x, y, z, np=np):
        angle = np.arctan2(-x - y, y - x) + 3 * np.pi / 4
        return (1 + z) * np.hypot(x, y) ** (2 / 3) * np.sin(2 / 3 * angle)

    terms = {
        "field": Term(lambda u, x, y, z: laplacian(u, x, y, z), block),
        "skin": Term(lambda u, x, y, z: u(x, y, z) - truth(x, y, z, jnp), block.boundary),
    }
    return Problem(block, terms, reference=truth)
