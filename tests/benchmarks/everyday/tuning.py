"""Everyday problems to tune `solve` on, in the units of their trades."""

import jax.numpy as jnp
import numpy as np
from scipy import special

from acr_optax.pinn import Ball, Box, Disk, Problem, Term
from tests.benchmarks.everyday.tools import (
    CELLS,
    MODES,
    Case,
    grid,
    invert,
    laplacian,
    march,
    midpoints,
    outward,
    resample,
    spread,
)


def ball_in_bath():
    """A hot steel ball drops into a small stirred bath, which warms. Truth: Laplace transform."""
    radius, k, capacity, hot = 0.025, 30.0, 4.7e6, 1120.0
    bath_capacity, cold, area = 2000.0, 320.0, 4 * np.pi * radius**2  # J/K, K, m2
    ball = Box(t=(0, 40), r=(0, radius))

    def heat(T, t, r):
        return r * capacity * T.d("t")(t, r) - k * (r * T.d("r", "r")(t, r) + 2 * T.d("r")(t, r))

    def warming(T, bath, t, r):
        return bath_capacity * bath.d("t")(t) + area * k * T.d("r")(t, r)

    terms = {
        "heat": Term(heat, ball),
        "centre": Term(lambda T, t, r: T.d("r")(t, r), ball.at(r=0)),
        "surface": Term(lambda T, bath, t, r: T(t, r) - bath(t), ball.at(r=radius)),
        "warming": Term(warming, ball.at(r=radius)),
        "start": Term(lambda T, t, r: T(t, r) - hot, ball.at(t=0)),
        "bath start": Term(lambda bath, t: bath(t) - cold, ball.at(t=0, r=radius)),
    }
    problem = Problem(ball, terms, fields={"T": ("t", "r"), "bath": ("t",)})

    at = spread(ball)

    def change(s, r):
        q = np.sqrt(s * capacity / k)
        uptake = area * k * (q / np.tanh(q * radius) - 1 / radius)
        shape = np.exp(q * (r - radius)) * np.expm1(-2 * q * r) / np.expm1(-2 * q * radius)
        return bath_capacity * (cold - hot) / (bath_capacity * s + uptake) * shape * radius / r

    truth = {
        "T": hot + invert(lambda s: change(s, at["r"]), at["t"]),
        "bath": hot + invert(lambda s: change(s, radius), at["t"]),
    }
    return Case(problem, at, truth, 1e-3)


def insulated_wall():
    """Brick and mineral wool under a day's hourly weather log. Truth: finite volumes."""
    day, joint, depth, room, h_in, h_out, first = 86400.0, 0.2, 0.3, 21.0, 8.0, 25.0, 12.0
    k, capacity = {"brick": 0.8, "wool": 0.04}, {"brick": 1.5e6, "wool": 8e4}
    hours = 3600.0 * np.arange(25)
    night = [4.1, 3.6, 3.0, 2.8, 2.1, 1.9, 2.4, 3.9, 6.2, 8.8, 10.9, 12.7]  # degrees Celsius
    log = np.array([*night, 13.9, 14.6, 11.2, 10.8, 12.1, 10.7, 8.9, 7.4, 6.6, 5.7, 5.3, 4.6, 4.4])
    wall = Box(t=(0, day), x=(0, depth))
    brick, wool = Box(t=(0, day), x=(0, joint)), Box(t=(0, day), x=(joint, depth))

    def heat(name):
        return lambda T, t, x: capacity[name] * T.d("t")(t, x) - k[name] * T.d("x", "x")(t, x)

    def contact(T, t, x):
        a, b = T.within("brick"), T.within("wool")
        return a(t, x) - b(t, x), k["brick"] * a.d("x")(t, x) - k["wool"] * b.d("x")(t, x)

    def indoors(T, t, x):
        return k["brick"] * T.d("x")(t, x) - h_in * (T(t, x) - room)

    def outdoors(T, t, x):
        return k["wool"] * T.d("x")(t, x) + h_out * (T(t, x) - jnp.interp(t, hours, log))

    terms = {
        "brick": Term(heat("brick"), brick),
        "wool": Term(heat("wool"), wool),
        "contact": Term(contact, brick.boundary & wool.boundary),
        "indoors": Term(indoors, wall.at(x=0)),
        "outdoors": Term(outdoors, wall.at(x=depth)),
        "start": Term(lambda T, t, x: T(t, x) - first, wall.at(t=0)),
    }
    problem = Problem(wall, terms, fields="T", pieces={"brick": brick, "wool": wool})

    cells, dx = midpoints(0, depth, CELLS), depth / CELLS
    half = dx / 2 / np.where(cells < joint, k["brick"], k["wool"])
    resistance = np.r_[1 / h_in, half] + np.r_[half, 1 / h_out]
    mass = dx * np.where(cells < joint, capacity["brick"], capacity["wool"])

    def rate(t, T):
        return np.diff(np.diff(np.r_[room, T, np.interp(t, hours, log)]) / resistance) / mass

    t, x = midpoints(0, day, 100), midpoints(0, depth, 90)
    T = resample(march(rate, np.full(CELLS, first), t), cells, x)
    return Case(problem, grid(t=t, x=x), {"T": T}, 1e-3)


def groundwater_mound():
    """A mound of water slumps over dry bedrock, with a degenerate front. Truth: Barenblatt's."""
    conductivity, porosity, height, reach = 1e-4, 0.25, 2.0, 10.0
    aquifer = Box(t=(0, 10 * 86400), x=(0, 40))

    def boussinesq(h, t, x):
        spreading = h(t, x) * h.d("x", "x")(t, x) + h.d("x")(t, x) ** 2
        return porosity * h.d("t")(t, x) - conductivity * spreading

    def start(h, t, x):
        return h(t, x) - height * jnp.maximum(1 - (x / reach) ** 2, 0)

    terms = {
        "water": Term(boussinesq, aquifer),
        "start": Term(start, aquifer.at(t=0)),
        "ends": Term(lambda h, t, x: h.d("x")(t, x), aquifer.boundary),
    }

    at = spread(aquifer)
    stretch = np.cbrt(1 + 6 * conductivity * height * at["t"] / (porosity * reach**2))
    h = height / stretch * np.maximum(1 - (at["x"] / (reach * stretch)) ** 2, 0)
    return Case(Problem(aquifer, terms, fields="h"), at, {"h": h}, 1e-3)


def carbon_column():
    """Breakthrough in a clean bed: Langmuir, linear driving force. Truth: finite volumes."""
    length, end, speed, dispersion, feed = 0.2, 5400.0, 2e-3, 4e-6, 1.0  # feed in mol/m3
    sorbent, most, affinity, transfer = 1250.0, 0.04, 3.0, 0.01  # kg/m3 of pores, mol/kg
    bed = Box(t=(0, end), x=(0, length))

    def uptake(c, q):
        return transfer * (most * affinity * c / (1 + affinity * c) - q)

    def liquid(c, q, t, x):
        transport = dispersion * c.d("x", "x")(t, x) - speed * c.d("x")(t, x)
        return c.d("t")(t, x) + sorbent * q.d("t")(t, x) - transport

    def inlet(c, t, x):
        return speed * (c(t, x) - feed) - dispersion * c.d("x")(t, x)

    terms = {
        "liquid": Term(liquid, bed),
        "solid": Term(lambda c, q, t, x: q.d("t")(t, x) - uptake(c(t, x), q(t, x)), bed),
        "inlet": Term(inlet, bed.at(x=0)),
        "outlet": Term(lambda c, t, x: c.d("x")(t, x), bed.at(x=length)),
        "start": Term(lambda c, q, t, x: (c(t, x), q(t, x)), bed.at(t=0)),
    }

    cells, dx = midpoints(0, length, CELLS), length / CELLS

    def rate(t, state):
        c, q = state[::2], state[1::2]
        inner = speed * (c[1:] + c[:-1]) / 2 - dispersion * np.diff(c) / dx
        flux, taken = np.r_[speed * feed, inner, speed * c[-1]], uptake(c, q)
        return np.c_[-np.diff(flux) / dx - sorbent * taken, taken].ravel()

    t, x = midpoints(0, end, 100), midpoints(0, length, 100)
    states = march(rate, np.zeros(2 * CELLS), t, band=2)
    truth = {"c": resample(states[:, ::2], cells, x), "q": resample(states[:, 1::2], cells, x)}
    return Case(Problem(bed, terms, fields=("c", "q")), grid(t=t, x=x), truth, 1e-3)


def melting_wax():
    """Hot water melts a paraffin slab, by apparent heat capacity. Truth: finite volumes."""
    depth, end, k, density, specific, latent = 0.03, 7200.0, 0.2, 800.0, 2000.0, 1.8e5
    melting, width, first, water, film = 301.0, 1.0, 293.0, 333.0, 200.0
    slab = Box(t=(0, end), x=(0, depth))

    def capacity(T, exp):
        peak = exp(-(((T - melting) / width) ** 2)) / (width * np.sqrt(np.pi))
        return density * (specific + latent * peak)

    def heat(T, t, x):
        return capacity(T(t, x), jnp.exp) * T.d("t")(t, x) - k * T.d("x", "x")(t, x)

    terms = {
        "heat": Term(heat, slab),
        "water": Term(lambda T, t, x: k * T.d("x")(t, x) + film * (water - T(t, x)), slab.at(x=0)),
        "back": Term(lambda T, t, x: T.d("x")(t, x), slab.at(x=depth)),
        "start": Term(lambda T, t, x: T(t, x) - first, slab.at(t=0)),
    }

    cells, dx = midpoints(0, depth, CELLS), depth / CELLS

    def rate(t, T):
        flux = np.r_[(water - T[0]) / (1 / film + dx / 2 / k), -k * np.diff(T) / dx, 0]
        return -np.diff(flux) / dx / capacity(T, np.exp)

    t, x = midpoints(0, end, 100), midpoints(0, depth, 100)
    T = resample(march(rate, np.full(CELLS, first), t), cells, x)
    return Case(Problem(slab, terms, fields="T"), grid(t=t, x=x), {"T": T}, 1e-3)


def water_hammer():
    """A valve slams shut on a frictionless main from a reservoir. Truth: characteristics."""
    length, sound, g, head, flow = 600.0, 1200.0, 9.81, 150.0, 1.0
    pipe = Box(t=(0, 3), x=(0, length))

    def balances(H, V, t, x):
        return H.d("t")(t, x) + sound**2 / g * V.d("x")(t, x), V.d("t")(t, x) + g * H.d("x")(t, x)

    terms = {
        "balances": Term(balances, pipe),
        "reservoir": Term(lambda H, t, x: H(t, x) - head, pipe.at(x=0)),
        "valve": Term(lambda V, t, x: V(t, x), pipe.at(x=length)),
        "start": Term(lambda H, V, t, x: (H(t, x) - head, V(t, x) - flow), pipe.at(t=0)),
    }

    at = spread(pipe)

    def wave(path):
        age = (sound * at["t"] - path) / length
        return 1.0 * ((age > 0) & (age % 4 < 2))

    sent, reflected = wave(length - at["x"]), wave(length + at["x"])
    truth = {"H": head + sound * flow / g * (sent - reflected), "V": flow * (1 - sent - reflected)}
    return Case(Problem(pipe, terms, fields=("H", "V")), at, truth, 5e-2)


def green_light():
    """A queue of cars dissolves while more arrive (Greenshields). Truth: a shock and a fan."""
    free, jam, arriving, queue = 15.0, 0.15, 0.045, 150.0  # m/s, cars/m, cars/m, m
    road = Box(t=(0, 60), x=(-400, 400))

    def cars(rho, t, x):
        return rho.d("t")(t, x) + free * (1 - 2 * rho(t, x) / jam) * rho.d("x")(t, x)

    def start(rho, t, x):
        return rho(t, x) - jnp.where(x < -queue, arriving, jnp.where(x < 0, jam, 0))

    terms = {
        "cars": Term(cars, road),
        "start": Term(start, road.at(t=0)),
        "arrivals": Term(lambda rho, t, x: rho(t, x) - arriving, road.at(x=-400)),
    }

    at = spread(road)
    t, x = at["t"], at["x"]
    signal, meeting = free * (1 - 2 * arriving / jam), queue / (free * (1 - arriving / jam))
    early = -queue - free * arriving / jam * t
    tail = np.where(t < meeting, early, signal * t - (signal + free) * np.sqrt(meeting * t))
    rho = np.where(x < tail, arriving, np.clip(jam / 2 * (1 - x / (free * t)), 0, jam))
    return Case(Problem(road, terms, fields="rho"), at, {"rho": rho}, 5e-2)


def irradiated_shaft():
    """A lamp heats one side of a round steel shaft. Truth: Bessel series, Laplace transform."""
    radius, end, k, capacity, lamp, film, air = 0.05, 300.0, 45.0, 3.6e6, 8e4, 60.0, 293.0
    shaft = Box(t=(0, end)) * Disk(x=0, y=0, radius=radius)

    def heat(T, t, x, y):
        return capacity * T.d("t")(t, x, y) - k * laplacian(T, "xy", t, x, y)

    def surface(T, t, x, y, normal):
        gain = lamp * jnp.maximum(x / radius, 0) - film * (T(t, x, y) - air)
        return k * outward(T, "xy", normal, t, x, y) - gain

    terms = {
        "heat": Term(heat, shaft),
        "surface": Term(surface, shaft.boundary),
        "start": Term(lambda T, t, x, y: T(t, x, y) - air, shaft.at(t=0)),
    }

    t, r = midpoints(0, end, 20), radius * np.sqrt(midpoints(0, 1, 24))
    angle = midpoints(0, 2 * np.pi, 32)
    even = np.arange(2, MODES // 4, 2)
    orders = np.r_[0, 1, even]
    shares = np.r_[1 / np.pi, 1 / 2, 2 / np.pi * (-1) ** (even // 2) / (1 - even**2)]

    def modes(s):
        q = np.sqrt(s * capacity / k)
        wall = k * q * special.ivp(orders, q * radius) + film * special.iv(orders, q * radius)
        return lamp * shares * special.iv(orders, q * r[:, None]) / (s * wall)

    rise = invert(modes, t[:, None, None]) @ np.cos(orders[:, None] * angle)
    polar = grid(t=t, r=r, angle=angle)
    z = polar["r"] * np.exp(1j * polar["angle"])
    at = {"t": polar["t"], "x": z.real, "y": z.imag}
    return Case(Problem(shaft, terms, fields="T"), at, {"T": air + rise.ravel()}, 1e-2)


def stirred_dye():
    """A spot of dye goes round in a turning dish. Truth: a Gaussian that spreads."""
    spin, mixing, size = 4.0, 2e-3, 0.1  # 1/s, m2/s, m
    dish = Box(t=(0, 1)) * Disk(x=0, y=0, radius=1)

    def exact(t, x, y, np=np):
        variance = size**2 + 2 * mixing * t
        squares = (x - np.cos(spin * t) / 2) ** 2 + (y - np.sin(spin * t) / 2) ** 2
        return size**2 / variance * np.exp(-squares / (2 * variance))

    def transport(c, t, x, y):
        carried = spin * (x * c.d("y")() - y * c.d("x")())
        return c.d("t")() + carried - mixing * laplacian(c, "xy", t, x, y)

    terms = {
        "transport": Term(transport, dish),
        "start": Term(lambda c, t, x, y: c() - exact(t, x, y, jnp), dish.at(t=0)),
        "rim": Term(lambda c, t, x, y: c() - exact(t, x, y, jnp), dish.boundary),
    }
    at = spread(dish, 8000)
    at = {name: places[np.hypot(at["x"], at["y"]) < 1] for name, places in at.items()}
    return Case(Problem(dish, terms, fields="c"), at, {"c": exact(**at)}, 1e-2)


def drifting_puff():
    """A cloud of gas on the ground drifts and spreads in the wind. Truth: a Gaussian puff."""
    wind, level, vertical, size, peak = 2.0, 5.0, 2.0, 20.0, 4e-4  # m/s, m2/s, m2/s, m, kg/m3
    air = Box(t=(0, 90), x=(-100, 350), y=(-160, 160), z=(0, 120))

    def transport(c, t, x, y, z):
        point = t, x, y, z
        mixing = level * laplacian(c, "xy", *point) + vertical * c.d("z", "z")(*point)
        return c.d("t")(*point) + wind * c.d("x")(*point) - mixing

    def start(c, t, x, y, z):
        return c(t, x, y, z) - peak * jnp.exp(-(x**2 + y**2 + z**2) / (2 * size**2))

    terms = {
        "transport": Term(transport, air),
        "start": Term(start, air.at(t=0)),
        "ground": Term(lambda c, t, x, y, z: c.d("z")(t, x, y, z), air.at(z=0)),
        "far": Term(lambda c, t, x, y, z: c(t, x, y, z), air.boundary - air.at(z=0)),
    }

    at = spread(air, 20_000)
    t, x, y, z = (at[name] for name in "txyz")
    wide, tall = size**2 + 2 * level * t, size**2 + 2 * vertical * t
    shape = np.exp(-((x - wind * t) ** 2 + y**2) / (2 * wide) - z**2 / (2 * tall))
    c = peak * size**3 / (wide * np.sqrt(tall)) * shape
    return Case(Problem(air, terms, fields="c"), at, {"c": c}, 1e-2)


def heat_spreader():
    """A 100 W die sits off centre on a water-cooled copper plate. Truth: a cosine series."""
    side, depth, k, film, water, flux = 0.04, 0.005, 390.0, 5000.0, 300.0, 1e6
    along, across = (0.01, 0.02), (0.015, 0.025)
    plate = Box(x=(0, side), y=(0, side), z=(0, depth))

    def top(T, x, y, z):
        on_die = (x > along[0]) & (x < along[1]) & (y > across[0]) & (y < across[1])
        return k * T.d("z")(x, y, z) - jnp.where(on_die, flux, 0)

    def bottom(T, x, y, z):
        return k * T.d("z")(x, y, z) - film * (T(x, y, z) - water)

    rim = plate.boundary - plate.at(z=0) - plate.at(z=depth)
    terms = {
        "heat": Term(lambda T, x, y, z: laplacian(T, "xyz", x, y, z), plate),
        "top": Term(top, plate.at(z=depth)),
        "bottom": Term(bottom, plate.at(z=0)),
        "rim": Term(lambda T, x, y, z, normal: outward(T, "xyz", normal, x, y, z), rim),
    }

    x, z = midpoints(0, side, 32), midpoints(0, depth, 10)
    n = np.arange(MODES)
    waves = np.pi * n / side

    def modes(low, high):
        shares = (high * np.sinc(n * high / side) - low * np.sinc(n * low / side)) / side
        return np.where(n > 0, 2, 1) * shares * np.cos(waves * x[:, None])

    q = np.maximum(np.hypot(waves[:, None], waves), 1e-6)[..., None]  # the mean mode, as a limit
    profile = np.cosh(q * z) + film / (k * q) * np.sinh(q * z)
    profile /= k * q * np.sinh(q * depth) + film * np.cosh(q * depth)
    rise = flux * np.einsum("im,jn,mnk->ijk", modes(*along), modes(*across), profile, optimize=True)
    truth = {"T": water + rise.ravel()}
    return Case(Problem(plate, terms, fields="T"), grid(x=x, y=x, z=z), truth, 1e-2)


def void_in_a_casting():
    """Heat flows round a gas pore in a steel casting. Truth: a dipole in a uniform gradient."""
    radius, gradient = 4e-3, 2e3
    block = Box(x=(-0.01, 0.01), y=(-0.01, 0.01), z=(-0.015, 0.015))
    pore = Ball(x=0, y=0, z=0, radius=radius)

    def exact(x, y, z):
        return 400 + gradient * z * (1 + radius**3 / (2 * (x**2 + y**2 + z**2) ** 1.5))

    terms = {
        "heat": Term(lambda T, x, y, z: laplacian(T, "xyz", x, y, z), block - pore),
        "faces": Term(lambda T, x, y, z: T(x, y, z) - exact(x, y, z), block.boundary),
        "pore": Term(lambda T, x, y, z, normal: outward(T, "xyz", normal, x, y, z), pore.boundary),
    }
    at = spread(block, 8000)
    is_steel = at["x"] ** 2 + at["y"] ** 2 + at["z"] ** 2 > radius**2
    at = {name: places[is_steel] for name, places in at.items()}
    return Case(Problem(block - pore, terms, fields="T"), at, {"T": exact(**at)}, 1e-2)


def annular_fins():
    """A fin on a tube, over metal, film, thickness and temperatures. Truth: Bessel functions."""
    inner, outer = 0.0125, 0.05
    ranges = {
        "k": (15, 400),
        "h": (10, 200),
        "d": (5e-4, 2e-3),
        "base": (340, 420),
        "air": (270, 310),
    }
    fins = Box(r=(inner, outer), **ranges, parameters=tuple(ranges))

    def heat(T, r, k, h, d, base, air):
        point = r, k, h, d, base, air
        return k * d * (T.d("r", "r")(*point) + T.d("r")(*point) / r) - 2 * h * (T(*point) - air)

    def root(T, r, k, h, d, base, air):
        return T(r, k, h, d, base, air) - base

    def tip(T, r, k, h, d, base, air):
        return T.d("r")(r, k, h, d, base, air)

    terms = {
        "heat": Term(heat, fins),
        "root": Term(root, fins.at(r=inner)),
        "tip": Term(tip, fins.at(r=outer)),
    }

    at = spread(fins)
    m = np.sqrt(2 * at["h"] / (at["k"] * at["d"]))

    def shape(r):
        return special.i0(m * r) * special.k1(m * outer) + special.k0(m * r) * special.i1(m * outer)

    T = at["air"] + (at["base"] - at["air"]) * shape(at["r"]) / shape(inner)
    return Case(Problem(fins, terms, fields="T"), at, {"T": T}, 1e-2)


def leaching_columns():
    """A pesticide enters soil, over flow, mixing, sorption and decay. Truth: Laplace transform."""
    depth, feed = 1.0, 0.05  # m, kg/m3
    ranges = {"v": (5e-7, 2e-6), "a": (0.04, 0.15), "R": (1, 4), "decay": (1e-7, 1e-6)}
    soil = Box(t=(0, 20 * 86400), z=(0, depth), **ranges, parameters=tuple(ranges))

    def transport(c, t, z, v, a, R, decay):
        point = t, z, v, a, R, decay
        carried = v * (a * c.d("z", "z")(*point) - c.d("z")(*point))
        return R * (c.d("t")(*point) + decay * c(*point)) - carried

    def inlet(c, t, z, v, a, R, decay):
        return c(t, z, v, a, R, decay) - a * c.d("z")(t, z, v, a, R, decay) - feed

    def outlet(c, t, z, v, a, R, decay):
        return c.d("z")(t, z, v, a, R, decay)

    terms = {
        "transport": Term(transport, soil),
        "inlet": Term(inlet, soil.at(z=0)),
        "outlet": Term(outlet, soil.at(z=depth)),
        "start": Term(lambda c, t, z, v, a, R, decay: c(t, z, v, a, R, decay), soil.at(t=0)),
    }

    at = spread(soil)
    z, a = at["z"], at["a"]

    def transform(s):
        root = np.sqrt(1 + 4 * a * at["R"] * (s + at["decay"]) / at["v"])
        shape = (1 + root) - (1 - root) * np.exp(root * (z - depth) / a)
        scale = (1 + root) ** 2 - (1 - root) ** 2 * np.exp(-root * depth / a)
        return 2 * feed / s * np.exp((1 - root) * z / (2 * a)) * shape / scale

    return Case(Problem(soil, terms, fields="c"), at, {"c": invert(transform, at["t"])}, 1e-2)


LINE = (
    ball_in_bath,
    insulated_wall,
    groundwater_mound,
    carbon_column,
    melting_wax,
    water_hammer,
    green_light,
)
MANY = (
    irradiated_shaft,
    stirred_dye,
    drifting_puff,
    heat_spreader,
    void_in_a_casting,
    annular_fins,
    leaching_columns,
)
