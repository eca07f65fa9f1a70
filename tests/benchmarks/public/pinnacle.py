"""The 22 cases of PINNacle (Hao et al., NeurIPS 2024), as its code has them.

Each function gives the problem, and a function that gives the test points and the truth there.
`PINNACLE` names a folder with the benchmark's coefficients and solutions as `.npz` files.
"""

import functools
import itertools
import operator
import os
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn import Ball, Box, Data, Disk, Problem, Term
from acr_optax.pinn._catalog import burgers
from tests.benchmarks.public import truths
from tests.benchmarks.public.engineering import SQUARE, driven, navier_stokes, no_slip
from tests.benchmarks.textbook.tools import laplacian

CASES = {}
WIDE = Box(x=(-1, 1), y=(-1, 1))


def case(best, sound=True):
    """`best` is the least published error. A sound case can show a tenth of it."""
    return lambda make: CASES.setdefault(make.__name__, (make, best, sound))[0]


def load(name):
    return np.load(Path(os.environ["PINNACLE"]) / f"{name}.npz")


def S(k, x, np=jnp):
    return np.sin(k * np.pi * x)


def union(shapes):
    return functools.reduce(operator.or_, shapes)


def grid(**axes):
    return dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True))


def closed_form(domain, truth):
    count = round((2500 if len(domain.bounds) == 2 else 20_000) ** (1 / len(domain.bounds)))
    points = grid(**{n: np.linspace(*ends, count + 2)[1:-1] for n, ends in domain.bounds.items()})
    inside = domain.contains(np.stack(list(points.values()), axis=-1))
    points = {name: own[inside] for name, own in points.items()}
    return lambda: (points, truth(**points))


def on_nodes(name, fields="u", keep=lambda x, y: slice(None)):
    def truth():
        file = load(name)
        x, y = file["xy"].T.astype(float)
        points = {"x": x[keep(x, y)], "y": y[keep(x, y)]}
        if "t" in file:
            points = {"t": file["t"][None], "x": x[:, None], "y": y[:, None]}
        return points, {field: file[field][keep(x, y)] for field in fields}

    return truth


def outward(u, point, normal, names="xyz"):
    return sum(u.d(name)(*point) * n for name, n in zip(names, normal, strict=False))


def spread(u, t, x, y):
    return u.d("x", "x")(t, x, y) + u.d("y", "y")(t, x, y)


@case(1.33e-2)
def burgers1d():
    from tests.benchmarks.textbook import CASES

    points = grid(t=np.linspace(0, 1, 11), x=np.linspace(-1, 1, 101))
    return CASES["burgers"].make(), lambda: (points, {"u": burgers.solution(**points)})


@case(0.26)
def burgers2d():
    box, file = Box(t=(0, 1), x=(0, 4), y=(0, 4), periodic=("x", "y")), dict(load("burgers2d_c"))

    def first(x, y, np=np):
        waves = sum(
            np.multiply(file["A"][:, i, j], np.sin(angle)[..., None])
            + np.multiply(file["B"][:, i, j], np.cos(angle)[..., None])
            for i, j in itertools.product(range(4), repeat=2)
            for angle in [2 * np.pi * (i * x + j * y)]
        )
        return file["c"] + 2 / file["M"] * waves

    def flow(u, v, t, x, y):
        def of(w):
            carried = u(t, x, y) * w.d("x")(t, x, y) + v(t, x, y) * w.d("y")(t, x, y)
            return w.d("t")(t, x, y) + carried - 1e-3 * spread(w, t, x, y)

        return of(u), of(v)

    def start(u, v, t, x, y):
        return jnp.stack([u(t, x, y), v(t, x, y)]) - first(x, y, jnp)

    terms = {"flow": Term(flow, box), "start": Term(start, box.at(t=0))}
    return Problem(box, terms, fields=("u", "v")), lambda: truths.burgers2d(first)


def perforated(square, disks, equation, outside, inside):
    holes = union(Disk(x=x, y=y, radius=radius) for x, y, radius in disks)
    terms = {
        "equation": Term(equation, square - holes),
        "square": Term(lambda u, x, y: u(x, y) - outside, square.boundary),
        "circles": Term(lambda u, x, y: u(x, y) - inside, holes.boundary),
    }
    return Problem(square - holes, terms)


@case(1.23e-2)
def poisson2d_c():
    disks, square = (
        itertools.product((-0.3, 0.3), (-0.3, 0.3), [0.1]),
        Box(x=(-0.5, 0.5), y=(-0.5, 0.5)),
    )
    problem = perforated(square, disks, lambda u, x, y: laplacian(u, x, y), 1, 0)
    return problem, on_nodes("poisson2d_c")


@case(1.43e-2)
def poisson2d_cg():
    def equation(u, x, y):
        return 64 * u(x, y) - laplacian(u, x, y) - 10 * (17 + x**2 + y**2) * S(1, x) * S(4, y)

    disks = (0.5, 0.5, 0.2), (0.4, -0.4, 0.4), (-0.2, -0.7, 0.1), (-0.6, 0.5, 0.3)
    return perforated(WIDE, disks, equation, 0.2, 1), on_nodes("poisson2d_cg")


@case(0.102)
def poisson3d_cg():
    balls = (0.4, 0.3, 0.6, 0.2), (0.6, 0.7, 0.6, 0.2), (0.2, 0.8, 0.7, 0.1), (0.6, 0.2, 0.3, 0.1)
    solid = Box(x=(0, 1), y=(0, 1), z=(0, 1))
    solid -= union(Ball(x=x, y=y, z=z, radius=radius) for x, y, z, radius in balls)

    def source(x, y, z, np=np):
        sines, square = [S(1, x, np), S(10, y, np), S(5, z, np)], x**2 + y**2 + z**2
        return 20 * np.exp(sum(sines)) * (square - 1) / (square + 1) + 100 * np.prod(
            np.stack(sines), 0
        )

    def equation(u, x, y, z):
        return (
            jnp.where(z < 0.5, 64, 100) * u(x, y, z) - laplacian(u, x, y, z) - source(x, y, z, jnp)
        )

    terms = {
        "equation": Term(equation, solid),
        "skin": Term(lambda u, x, y, z, normal: outward(u, (x, y, z), normal), solid.boundary),
    }
    return Problem(solid, terms), lambda: truths.poisson3d(balls, source)


@case(0.59)
def poisson2d_ms():
    """In the code's form, `-a (u_xx + u_yy) = f`, with no condition on the flux between cells."""
    square, file = Box(x=(-10, 10), y=(-10, 10)), dict(load("poisson2d_ms"))

    def source(x, y, np=np):
        i, j = (np.clip((own + 10) // 4, 0, 4).astype(int) for own in (x, y))
        a, c = np.asarray(file["a"])[i, j], np.asarray(file["c"])[i, j]
        return (
            c[..., 0, 0] + c[..., 1, 1] * S(1, (x + 10) / 4 - i, np) * S(1, (y + 10) / 4 - j, np)
        ) / a

    terms = {
        "equation": Term(lambda u, x, y: laplacian(u, x, y) + source(x, y, jnp), square),
        "rim": Term(lambda u, x, y, normal: outward(u, (x, y), normal) + u(x, y), square.boundary),
    }
    return Problem(square, terms), lambda: truths.poisson_ms(source)


def heat(box, equation, first, fields="u"):
    terms = {
        "equation": Term(equation, box),
        "start": Term(lambda u, t, x, y: u(t, x, y) - first(x, y), box.at(t=0)),
        "rim": Term(lambda u, t, x, y: u(t, x, y), box.boundary),
    }
    return Problem(box, terms, fields=fields)


def pixels(x, y):
    return jnp.asarray(load("heat2d_vc")["a"], float)[
        tuple(jnp.round(255 * own).astype(int) for own in (x, y))
    ]


@case(0.212)
def heat2d_vc():
    """In divergence form, which the file solves. The coefficient jumps, so the flux is a field."""

    def equation(u, p, q, t, x, y):
        gain = p.d("x")(t, x, y) + q.d("y")(t, x, y) + 200 * S(1, x) * S(5, y) * S(1, t)
        laws = (w(t, x, y) / pixels(x, y) - u.d(axis)(t, x, y) for w, axis in [(p, "x"), (q, "y")])
        return u.d("t")(t, x, y) - gain, *laws

    problem = heat(Box(t=(0, 5)) * SQUARE, equation, lambda x, y: 0, ("u", "p", "q"))
    return problem, on_nodes("heat2d_vc")


@case(1.73e-2)
def heat2d_ms():
    def equation(u, t, x, y):
        across, along = u.d("x", "x")(t, x, y) / 500**2, u.d("y", "y")(t, x, y)
        return u.d("t")(t, x, y) - (across + along) / jnp.pi**2

    def truth(t, x, y):
        return {"u": S(20, x, np) * S(1, y, np) * np.exp(-1.0016 * t)}

    box = Box(t=(0, 5)) * SQUARE
    return heat(box, equation, lambda x, y: S(20, x) * S(1, y)), closed_form(box, truth)


@case(2.39e-2)
def heat2d_cg():
    large = [
        *itertools.product((-4, 4), (-9, -3, 3, 9), [1]),
        *itertools.product([0], (-6, 0, 6), [1]),
    ]
    small = list(itertools.product((-3.2, 3.2), (-6, 0, 6), [0.4]))
    time, plate = Box(t=(0, 3)), Box(x=(-8, 8), y=(-12, 12))
    holes = [union(Disk(x=x, y=y, radius=radius) for x, y, radius in own) for own in (large, small)]
    solid = time * (plate - holes[0] - holes[1])

    def exchange(level, rim, sign=-1):
        def flux(u, t, x, y, normal):
            return sign * outward(u, (t, x, y), normal) + u(t, x, y) - level

        return Term(flux, time * rim)

    terms = {
        "equation": Term(lambda u, t, x, y: u.d("t")(t, x, y) - spread(u, t, x, y), solid),
        "start": Term(lambda u, t, x, y: u(t, x, y), solid.at(t=0)),
        "large": exchange(5, holes[0].boundary),
        "small": exchange(1, holes[1].boundary),
        "outside": exchange(0.1, plate.boundary, sign=1),
    }
    return Problem(solid, terms), lambda: truths.heat_cg(large, small)


@case(0.999)
def heat2d_lt():
    def equation(u, t, x, y):
        source = 5 * jnp.sin(u(t, x, y) ** 2) * (1 + 2 * S(0.25, t)) * S(4, x) * S(2, y)
        return u.d("t")(t, x, y) - 1e-3 * spread(u, t, x, y) - source

    problem = heat(Box(t=(0, 100)) * SQUARE, equation, lambda x, y: S(4, x) * S(3, y))
    return problem, on_nodes("heat2d_lt")


@case(3.6e-2)
def ns2d_c():
    """Without the two nodes at which the pressure is unbounded."""
    truth = on_nodes("ns2d_c", "uvp", lambda x, y: (y < 1) | ((x > 0) & (x < 1)))
    return driven(0.01, lambda x: 4 * x * (1 - x)), truth


@case(8.24e-2, sound=False)
def ns2d_cg():
    """With `v = 0` at the outlet too, which `p = 0` alone leaves open."""
    step = Box(x=(0, 4), y=(0, 2)) - Box(x=(0, 2), y=(1, 2))
    inlet, outlet = step.at(x=0), step.at(x=4)
    terms = {
        "flow": Term(functools.partial(navier_stokes, 0.01), step),
        "inlet": Term(lambda u, v, x, y: (u(x, y) - 4 * y * (1 - y), v(x, y)), inlet),
        "outlet": Term(lambda v, p, x, y: (v(x, y), p(x, y)), outlet),
        "walls": Term(no_slip, step.boundary - inlet - outlet),
    }
    truth = on_nodes("ns2d_cg", "uvp", lambda x, y: (x != 2) | (y != 1))  # p is unbounded there
    return Problem(step, terms, fields=("u", "v", "p")), truth


@case(0.97, sound=False)
def ns2d_lt():
    """With `v = 0` at the outlet too. There is no truth, since the outflow is not defined."""
    box = Box(t=(0, 5), x=(0, 2), y=(0, 1))

    def flow(u, v, p, t, x, y):
        def momentum(w, axis):
            carried = u(t, x, y) * w.d("x")(t, x, y) + v(t, x, y) * w.d("y")(t, x, y)
            return w.d("t")(t, x, y) + carried + p.d(axis)(t, x, y) - 0.01 * spread(w, t, x, y)

        mass = u.d("x")(t, x, y) + v.d("y")(t, x, y)
        return momentum(u, "x"), momentum(v, "y") + S(1, x) * S(1, y) * S(1, t), mass

    def inlet(u, v, t, x, y):
        return u(t, x, y) - S(1, y) * (S(1, t) + S(3, t) + S(5, t)), v(t, x, y)

    def rest(u, v, t, x, y):
        return u(t, x, y), v(t, x, y)

    terms = {
        "flow": Term(flow, box),
        "start": Term(rest, box.at(t=0)),
        "inlet": Term(inlet, box.at(x=0)),
        "outlet": Term(lambda v, p, t, x, y: (v(t, x, y), p(t, x, y)), box.at(x=2)),
        "walls": Term(rest, box.at(y=0) | box.at(y=1)),
    }
    return Problem(box, terms, fields=("u", "v", "p")), None


@case(9.79e-2)
def wave1d():
    box = Box(t=(0, 1), x=(0, 1))

    def truth(t, x, np=np):
        return {"u": S(1, x, np) * np.cos(2 * np.pi * t) + S(4, x, np) * np.cos(8 * np.pi * t) / 2}

    def start(u, t, x):
        return u(t, x) - truth(t, x, jnp)["u"], u.d("t")(t, x)

    terms = {
        "equation": Term(lambda u, t, x: u.d("t", "t")(t, x) - 4 * u.d("x", "x")(t, x), box),
        "start": Term(start, box.at(t=0)),
        "ends": Term(lambda u, t, x: u(t, x), box.boundary),
    }
    return Problem(box, terms), closed_form(box, truth)


@case(0.794, sound=False)
def wave2d_cg():
    """The coefficient is a stand-in for a file that is not published, and there is no truth."""
    box = Box(t=(0, 5)) * WIDE

    def equation(u, t, x, y):
        return u.d("t", "t")(t, x, y) - (11 * pixels((x + 1) / 2, (y + 1) / 2) - 10) * spread(
            u, t, x, y
        )

    def start(u, t, x, y):
        return u(t, x, y) - jnp.exp(-((x + 0.5) ** 2 + y**2) / 0.18), u.d("t")(t, x, y)

    terms = {
        "equation": Term(equation, box),
        "start": Term(start, box.at(t=0)),
        "rim": Term(lambda u, t, x, y, normal: outward(u, (t, x, y), normal), box.boundary),
    }
    return Problem(box, terms), None


@case(0.982, sound=False)
def wave2d_ms():
    """Repaired by the term in `u` and a start from rest, so that its truth solves it."""
    box = Box(t=(0, 100)) * SQUARE

    def truth(t, x, y, np=np):
        shape = S(1, x, np) * np.sinh(np.pi * y) + np.sinh(3 * np.pi * x) * S(2, y, np)
        return {"u": shape * np.cos(np.pi * t)}

    def equation(u, t, x, y):
        bends = u.d("x", "x")(t, x, y) + 2 * u.d("y", "y")(t, x, y)
        return u.d("t", "t")(t, x, y) - bends + 2 * jnp.pi**2 * u(t, x, y)

    def given(u, t, x, y):
        return u(t, x, y) - truth(t, x, y, jnp)["u"]

    terms = {
        "equation": Term(equation, box),
        "start": Term(given, box.at(t=0)),
        "rest": Term(lambda u, t, x, y: u.d("t")(t, x, y), box.at(t=0)),
        "rim": Term(given, box.boundary),
    }
    return Problem(box, terms), closed_form(box, truth)


@case(7.99e-2)
def gray_scott():
    box = Box(t=(0, 200), x=(-1, 1), y=(-1, 1), periodic=("x", "y"))

    def first(x, y, np=np):
        hole, spot = ((x + a) ** 2 + (y + b) ** 2 for a, b in [(0.05, 0.02), (-0.05, -0.02)])
        return np.stack([1 - np.exp(-80 * hole), np.exp(-80 * spot)])

    def reaction(u, v, t, x, y):
        U, V = u(t, x, y), v(t, x, y)
        return (
            u.d("t")(t, x, y) - 1e-5 * spread(u, t, x, y) - 0.04 * (1 - U) + U * V**2,
            v.d("t")(t, x, y) - 5e-6 * spread(v, t, x, y) + 0.1 * V - U * V**2,
        )

    def start(u, v, t, x, y):
        return jnp.stack([u(t, x, y), v(t, x, y)]) - first(x, y, jnp)

    terms = {"reaction": Term(reaction, box), "start": Term(start, box.at(t=0))}
    return Problem(box, terms, fields=("u", "v")), lambda: truths.gray_scott(first)


@case(0.957)
def kuramoto_sivashinsky():
    box, rates = Box(t=(0, 1), x=(0, 2 * np.pi), periodic="x"), 100 / 16.0 ** np.array([1, 2, 4])

    def equation(u, t, x):
        parts = u(t, x) * u.d("x")(t, x), u.d("x", "x")(t, x), u.d("x", "x", "x", "x")(t, x)
        return u.d("t")(t, x) + jnp.dot(rates, jnp.stack(parts))

    terms = {
        "equation": Term(equation, box),
        "start": Term(lambda u, t, x: u(t, x) - jnp.cos(x) * (1 + jnp.sin(x)), box.at(t=0)),
    }
    return Problem(box, terms), lambda: truths.kuramoto_sivashinsky(*rates)


AXES = [f"x{i}" for i in range(1, 6)]


@case(4.58e-4)
def poisson_5d():
    box = Box(**dict.fromkeys(AXES, (0, 1)))

    def truth(np=np, **at):
        return {"u": sum(S(0.5, at[name], np) for name in AXES)}

    def equation(u, **at):
        bends = sum(u.d(name, name)(*map(at.get, AXES)) for name in AXES)
        return bends + jnp.pi**2 / 4 * truth(jnp, **at)["u"]

    def rim(u, **at):
        return u(*map(at.get, AXES)) - truth(jnp, **at)["u"]

    terms = {"equation": Term(equation, box), "rim": Term(rim, box.boundary)}
    return Problem(box, terms), closed_form(box, truth)


@case(1.19e-4)
def heat_5d():
    solid, names = Box(t=(0, 1)) * Ball(**dict.fromkeys(AXES, 0), radius=1), ["t", *AXES]

    def truth(np=np, **at):
        return {"u": np.exp(sum(at[name] ** 2 for name in AXES) / 2 + at["t"])}

    def equation(u, **at):
        point, square = [at[name] for name in names], sum(at[name] ** 2 for name in AXES)
        bends = sum(u.d(name, name)(*point) for name in AXES)
        return u.d("t")(*point) - (bends - square * truth(jnp, **at)["u"]) / 5

    def flux(u, normal, **at):
        return outward(u, [at[name] for name in names], normal, AXES) - truth(jnp, **at)["u"]

    terms = {
        "equation": Term(equation, solid),
        "start": Term(
            lambda u, **at: u(*map(at.get, names)) - truth(jnp, **at)["u"], solid.at(t=0)
        ),
        "flux": Term(flux, solid.boundary),
    }
    return Problem(solid, terms), closed_form(solid, truth)


def noisy(values):
    return values + np.random.default_rng(0).normal(0, 0.1, values.shape)


@case(1.96e-2, sound=False)
def poisson_inverse():
    """With the sign in the source corrected."""

    def truth(x, y, np=np):
        return {
            "u": S(1, x, np) * S(1, y, np),
            "a": 1 / (1 + x**2 + y**2 + (x - 1) ** 2 + (y - 1) ** 2),
        }

    def equation(u, a, x, y):
        U, A = truth(x, y, jnp).values()
        tilts = (2 * x - 1) * S(1, x + 0.5) * S(1, y) + (2 * y - 1) * S(1, x) * S(1, y + 0.5)
        slopes = sum(a.d(axis)(x, y) * u.d(axis)(x, y) for axis in "xy")
        return a(x, y) * laplacian(u, x, y) + slopes + 2 * jnp.pi * A * (jnp.pi * U + A * tilts)

    x, y = (own.ravel() for own in grid(x=np.linspace(0, 1, 50), y=np.linspace(0, 1, 50)).values())
    terms = {
        "equation": Term(equation, SQUARE),
        "rim": Term(lambda a, x, y: a(x, y) - truth(x, y, jnp)["a"], SQUARE.boundary),
        "readings": Data(x=x, y=y, u=noisy(truth(x, y)["u"]), noise=0.1),
    }
    return Problem(SQUARE, terms, fields=("u", "a")), closed_form(SQUARE, truth)


@case(1.19e-2, sound=False)
def heat_inverse():
    box = Box(t=(0, 1)) * WIDE

    def truth(t, x, y, np=np):
        return {"u": S(1, x, np) * S(1, y, np) * np.exp(-t), "a": 2 + S(1, x, np) * S(1, y, np)}

    def equation(u, a, t, x, y):
        q, steep = (
            S(1, x) * S(1, y),
            (S(1, x + 0.5) * S(1, y)) ** 2 + (S(1, x) * S(1, y + 0.5)) ** 2,
        )
        source = jnp.exp(-t) * (jnp.pi**2 * (4 * q + 2 * q**2 - steep) - q)
        slopes = sum(a.d(axis)(x, y) * u.d(axis)(t, x, y) for axis in "xy")
        return u.d("t")(t, x, y) - a(x, y) * spread(u, t, x, y) - slopes - source

    x, y, t = load("hinv")["xyt"].T
    terms = {
        "equation": Term(equation, box),
        "rim": Term(lambda a, x, y: a(x, y) - 2, box.boundary),
        "readings": Data(t=t, x=x, y=y, u=noisy(truth(t, x, y)["u"]), noise=0.1),
    }
    problem = Problem(box, terms, fields={"u": ("t", "x", "y"), "a": ("x", "y")})
    return problem, closed_form(box, truth)
