"""Everyday problems that score `solve`, and that nothing may be tuned on."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import integrate, optimize

from acr_optax.pinn import Box, Problem, Term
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

DAY = 86400.0


def radiating_rod():
    """A ceramic rod leaves a kiln and radiates, with k falling in T. Truth: finite volumes."""
    radius, end, capacity, kiln, room, film = 0.04, 1800.0, 3.2e6, 1600.0, 300.0, 15.0
    rod = Box(t=(0, end), r=(0, radius))

    def k(T):
        return 1.5 + 1200 / T

    def loss(T):
        return 0.85 * 5.670e-8 * (T**4 - room**4) + film * (T - room)

    def flux(T, t, r):
        return -k(T(t, r)) * T.d("r")(t, r)

    def heat(T, t, r):
        return r * (capacity * T.d("t")(t, r) + jax.grad(flux, 2)(T, t, r)) + flux(T, t, r)

    terms = {
        "heat": Term(heat, rod),
        "axis": Term(lambda T, t, r: T.d("r")(t, r), rod.at(r=0)),
        "surface": Term(lambda T, t, r: flux(T, t, r) - loss(T(t, r)), rod.at(r=radius)),
        "start": Term(lambda T, t, r: T(t, r) - kiln, rod.at(t=0)),
    }

    nodes = np.linspace(0, radius, CELLS + 1)
    faces = np.r_[0, midpoints(0, radius, CELLS), radius]

    def rate(t, T):
        inner = -k((T[1:] + T[:-1]) / 2) * np.diff(T) / np.diff(nodes)
        return -2 * np.diff(faces * np.r_[0, inner, loss(T[-1])]) / (capacity * np.diff(faces**2))

    t, r = midpoints(0, end, 100), midpoints(0, radius, 100)
    T = resample(march(rate, np.full(CELLS + 1, kiln), t), nodes, r)
    return Case(Problem(rod, terms, fields="T"), grid(t=t, r=r), {"T": T}, 1e-3)


def plucked_string():
    """A guitar's A string is let go from a triangle. Truth: d'Alembert's solution."""
    length, tension, mass, finger, lift = 0.65, 100.0, 4.9e-3, 0.16, 3e-3
    string = Box(t=(0, 0.01), x=(0, length))

    def wave(u, t, x):
        return mass * u.d("t", "t")(t, x) - tension * u.d("x", "x")(t, x)

    def start(u, t, x):
        triangle = lift * jnp.minimum(x / finger, (length - x) / (length - finger))
        return u(t, x) - triangle, u.d("t")(t, x)

    terms = {
        "wave": Term(wave, string),
        "start": Term(start, string.at(t=0)),
        "ends": Term(lambda u, t, x: u(t, x), string.boundary),
    }

    at = spread(string)
    way = np.sqrt(tension / mass) * at["t"]
    left, right = (
        np.interp(at["x"] + shift, [-finger, finger], [-lift, lift], period=2 * length)
        for shift in (way, -way)
    )
    return Case(Problem(string, terms, fields="u"), at, {"u": (left + right) / 2}, 1e-3)


def filled_canal():
    """A canal is filled at once and seeps into a dry bank. Truth: a similarity solution."""
    conductivity, porosity, stage, width = 5e-5, 0.3, 1.5, 20.0
    bank = Box(t=(0, 5 * DAY), x=(0, width))

    def discharge(h, t, x):
        return -conductivity * h(t, x) * h.d("x")(t, x)

    def water(h, t, x):
        return porosity * h.d("t")(t, x) + jax.grad(discharge, 2)(h, t, x)

    terms = {
        "water": Term(water, bank),
        "canal": Term(lambda h, t, x: h(t, x) - stage, bank.at(x=0)),
        "far": Term(lambda h, t, x: h(t, x), bank.at(x=width)),
        "start": Term(lambda h, t, x: h(t, x), bank.at(t=0)),
    }

    def slopes(s, state):  # (f f')' + s f' / 2 = 0, back from a front at s = 1
        f, flow = state
        return flow / f, -s * flow / (2 * f)

    gap = 1e-3 / CELLS
    s = np.linspace(1 - gap, 0, CELLS)
    f = integrate.solve_ivp(
        slopes, (s[0], 0), [gap / 2, -gap / 4], "LSODA", s, rtol=1e-10, atol=1e-15
    ).y[0, ::-1]
    at = spread(bank)
    front = np.sqrt(conductivity * stage * at["t"] / (porosity * f[0]))
    h = stage * np.interp(at["x"] / front, s[::-1], f / f[0], right=0)
    return Case(Problem(bank, terms, fields="h"), at, {"h": h}, 1e-3)


def nitrifying_soil():
    """Two days of ammonium wash down and turn to nitrate (Monod). Truth: finite volumes."""
    depth, end, speed, dispersion, retardation = 1.0, 8 * DAY, 3e-6, 6e-8, 2.5
    feed, dosing, fastest, half, loss = 3.0, 2 * DAY, 1e-5, 0.5, 1e-6  # amounts in mol/m3
    soil = Box(t=(0, end), z=(0, depth))

    def sources(a, n):
        turned = fastest * a / (half + a)
        return -turned, turned - loss * n

    def flux(c, t, z):
        return speed * c(t, z) - dispersion * c.d("z")(t, z)

    def balances(a, n, t, z):
        for_a, for_n = sources(a(t, z), n(t, z))
        return (
            retardation * a.d("t")(t, z) + jax.grad(flux, 2)(a, t, z) - for_a,
            n.d("t")(t, z) + jax.grad(flux, 2)(n, t, z) - for_n,
        )

    def inlet(a, n, t, z):
        return flux(a, t, z) - speed * jnp.where(t < dosing, feed, 0), flux(n, t, z)

    terms = {
        "balances": Term(balances, soil),
        "inlet": Term(inlet, soil.at(z=0)),
        "outlet": Term(lambda a, n, t, z: (a.d("z")(t, z), n.d("z")(t, z)), soil.at(z=depth)),
        "start": Term(lambda a, n, t, z: (a(t, z), n(t, z)), soil.at(t=0)),
    }

    cells, dz = midpoints(0, depth, CELLS), depth / CELLS

    def carried(c, entering):
        inner = speed * (c[1:] + c[:-1]) / 2 - dispersion * np.diff(c) / dz
        return -np.diff(np.r_[speed * entering, inner, speed * c[-1]]) / dz

    def rate(t, state):
        a, n = state[::2], state[1::2]
        for_a, for_n = sources(a, n)
        ammonium = (carried(a, feed * (t < dosing)) + for_a) / retardation
        return np.c_[ammonium, carried(n, 0) + for_n].ravel()

    t, z = midpoints(0, end, 100), midpoints(0, depth, 100)
    states = march(rate, np.zeros(2 * CELLS), t, band=2)
    truth = {"a": resample(states[:, ::2], cells, z), "n": resample(states[:, 1::2], cells, z)}
    return Case(Problem(soil, terms, fields=("a", "n")), grid(t=t, z=z), truth, 1e-3)


def staged_embankment():
    """Silt over clay consolidates under a sudden load and a later lift. Truth: finite volumes."""
    end, joint, depth, first = 720 * DAY, 4.0, 10.0, 6e4
    begins, ends, building = 240 * DAY, 270 * DAY, 4e4 / (30 * DAY)  # s, s, Pa/s
    mobility = {"silt": 4e-13, "clay": 8e-14}  # m2/(Pa s)
    softness = {"silt": 4e-7, "clay": 8e-7}  # 1/Pa
    ground = Box(t=(0, end), z=(0, depth))
    silt, clay = Box(t=(0, end), z=(0, joint)), Box(t=(0, end), z=(joint, depth))

    def loading(t):
        return building * ((t > begins) & (t < ends))

    def terzaghi(name):
        cv = mobility[name] / softness[name]
        return lambda p, t, z: p.d("t")(t, z) - cv * p.d("z", "z")(t, z) - loading(t)

    def contact(p, t, z):
        a, b = p.within("silt"), p.within("clay")
        seepage = mobility["silt"] * a.d("z")(t, z) - mobility["clay"] * b.d("z")(t, z)
        return a(t, z) - b(t, z), seepage

    terms = {
        "silt": Term(terzaghi("silt"), silt),
        "clay": Term(terzaghi("clay"), clay),
        "contact": Term(contact, silt.boundary & clay.boundary),
        "drain": Term(lambda p, t, z: p(t, z), ground.at(z=0)),
        "rock": Term(lambda p, t, z: p.d("z")(t, z), ground.at(z=depth)),
        "start": Term(lambda p, t, z: p(t, z) - first, ground.at(t=0)),
    }
    problem = Problem(ground, terms, fields="p", pieces={"silt": silt, "clay": clay})

    cells, dz = midpoints(0, depth, CELLS), depth / CELLS
    half = dz / 2 / np.where(cells < joint, mobility["silt"], mobility["clay"])
    resistance = np.r_[0, half] + np.r_[half, np.inf]
    storage = dz * np.where(cells < joint, softness["silt"], softness["clay"])

    def rate(t, p):
        return np.diff(np.diff(np.r_[0, p, 0]) / resistance) / storage + loading(t)

    t, z = midpoints(0, end, 100), midpoints(0, depth, 100)
    p = resample(march(rate, np.full(CELLS, first), t), cells, z)
    return Case(problem, grid(t=t, z=z), {"p": p}, 1e-3)


def dam_break():
    """A gate opens between 5 m and 1 m of still water. Truth: Stoker's solution."""
    g, deep, shallow = 9.81, 5.0, 1.0
    channel = Box(t=(0, 25), x=(-200, 200))

    def saint_venant(h, q, t, x):
        def momentum(x):
            return q(t, x) ** 2 / h(t, x) + g * h(t, x) ** 2 / 2

        return h.d("t")(t, x) + q.d("x")(t, x), q.d("t")(t, x) + jax.grad(momentum)(x)

    def start(h, q, t, x):
        return h(t, x) - jnp.where(x < 0, deep, shallow), q(t, x)

    terms = {
        "balances": Term(saint_venant, channel),
        "start": Term(start, channel.at(t=0)),
        "ends": Term(lambda q, t, x: q(t, x), channel.boundary),
    }

    def behind_fan(h):
        return 2 * (np.sqrt(g * deep) - np.sqrt(g * h))

    def behind_bore(h):
        return (h - shallow) * np.sqrt(g * (h + shallow) / (2 * h * shallow))

    middle = optimize.brentq(lambda h: behind_fan(h) - behind_bore(h), shallow, deep)
    at = spread(channel)
    ray = at["x"] / at["t"]
    reached = ray < middle * behind_fan(middle) / (middle - shallow)
    celerity = np.clip((2 * np.sqrt(g * deep) - ray) / 3, np.sqrt(g * middle), np.sqrt(g * deep))
    h = np.where(reached, celerity**2 / g, shallow)
    truth = {"h": h, "q": reached * h * behind_fan(h)}
    return Case(Problem(channel, terms, fields=("h", "q")), at, truth, 5e-2)


def waterflood():
    """Water drives oil from a core (Buckley-Leverett, Corey curves). Truth: Welge's tangent."""
    darcy, porosity, connate, flooded, ratio = 1e-5, 0.2, 0.2, 0.8, 0.25  # water's mu over oil's
    core = Box(t=(0, 2400), x=(0, 0.3))

    def fraction(S):
        s = (S - connate) / (flooded - connate)
        return s**2 / (s**2 + ratio * (1 - s) ** 2)

    def water(S, t, x):
        return porosity * S.d("t")(t, x) + darcy * jax.grad(lambda x: fraction(S(t, x)))(x)

    terms = {
        "water": Term(water, core),
        "inlet": Term(lambda S, t, x: S(t, x) - flooded, core.at(x=0)),
        "start": Term(lambda S, t, x: S(t, x) - connate, core.at(t=0)),
    }

    at = spread(core)
    s = np.linspace(1, np.sqrt(ratio / (1 + ratio)), CELLS)
    slope = 2 * ratio * s * (1 - s) / (s**2 + ratio * (1 - s) ** 2) ** 2
    speed = darcy / (porosity * (flooded - connate)) * slope
    S = connate + (flooded - connate) * np.interp(at["x"] / at["t"], speed, s, right=0)
    return Case(Problem(core, terms, fields="S"), at, {"S": S}, 5e-2)


def recharge_basin():
    """A basin feeds an aquifer between two rivers for ten days. Truth: a Fourier series."""
    length, width, end, flooding = 1000.0, 600.0, 30 * DAY, 10 * DAY
    transmissivity, storage, recharge, river = 5e-3, 0.1, 1e-6, 42.0
    along, across = (300.0, 500.0), (150.0, 300.0)
    aquifer = Box(t=(0, end), x=(0, length), y=(0, width))

    def water(h, t, x, y):
        wet = (t < flooding) & (x > along[0]) & (x < along[1]) & (y > across[0]) & (y < across[1])
        flow = transmissivity * laplacian(h, "xy", t, x, y)
        return storage * h.d("t")(t, x, y) - flow - jnp.where(wet, recharge, 0)

    def level(h, t, x, y):
        return h(t, x, y) - river

    terms = {
        "water": Term(water, aquifer),
        "rivers": Term(level, aquifer.at(x=0) | aquifer.at(x=length)),
        "rock": Term(lambda h, t, x, y: h.d("y")(t, x, y), aquifer.at(y=0) | aquifer.at(y=width)),
        "start": Term(level, aquifer.at(t=0)),
    }

    t, x, y = midpoints(0, end, 18), midpoints(0, length, 40), midpoints(0, width, 24)
    n = np.arange(MODES)
    a, b = np.pi * (n + 1) / length, np.pi * n / width
    in_x = 2 * (np.cos(a * along[0]) - np.cos(a * along[1])) / (a * length) * np.sin(a * x[:, None])
    low, high = (edge / width * np.sinc(n * edge / width) for edge in across)
    in_y = np.where(n > 0, 2, 1) * (high - low) * np.cos(b * y[:, None])
    decay, age = transmissivity / storage * (a[:, None] ** 2 + b**2), t[:, None, None]
    stored = (np.exp(-decay * np.maximum(age - flooding, 0)) - np.exp(-decay * age)) / decay
    h = river + recharge / storage * (in_x @ stored @ in_y.T).ravel()
    return Case(Problem(aquifer, terms, fields="h"), grid(t=t, x=x, y=y), {"h": h}, 1e-2)


def focused_ultrasound():
    """An ultrasound focus heats perfused tissue for 20 s (Pennes). Truth: Green's function."""
    k, capacity, perfusion, body, power, pulse, end = 0.5, 3.8e6, 2e4, 37.0, 6e6, 20.0, 60.0
    half, size = {"x": 0.015, "y": 0.015, "z": 0.025}, {"x": 2.5e-3, "y": 2.5e-3, "z": 6e-3}
    tissue = Box(t=(0, end), **{name: (-a, a) for name, a in half.items()})

    def heat(T, t, x, y, z):
        point = t, x, y, z
        focus = jnp.exp(-((x / size["x"]) ** 2 + (y / size["y"]) ** 2 + (z / size["z"]) ** 2) / 2)
        gain = jnp.where(t < pulse, power, 0) * focus - perfusion * (T(*point) - body)
        return capacity * T.d("t")(*point) - k * laplacian(T, "xyz", *point) - gain

    def resting(T, t, x, y, z):
        return T(t, x, y, z) - body

    terms = {
        "heat": Term(heat, tissue),
        "far": Term(resting, tissue.boundary),
        "start": Term(resting, tissue.at(t=0)),
    }

    at = spread(tissue, 20_000)
    youngest = np.maximum(at["t"] - pulse, 0)
    nodes, weights = np.polynomial.legendre.leggauss(MODES // 10)
    span = (at["t"] - youngest) / 2
    age = youngest + span * (nodes[:, None] + 1)
    left = np.exp(-perfusion / capacity * age)
    for name, a in half.items():
        variance = size[name] ** 2 + 2 * k / capacity * age
        images = sum(
            (-1) ** i * np.exp(-((at[name] - 2 * i * a) ** 2) / (2 * variance)) for i in (-1, 0, 1)
        )
        left *= size[name] / np.sqrt(variance) * images
    T = body + power / capacity * span * (weights @ left)
    return Case(Problem(tissue, terms, fields="T"), at, {"T": T}, 1e-2)


def catalyst_block():
    """A gas diffuses into a porous block and reacts, behind a film. Truth: a cosine series."""
    diffusivity, rate, film, bulk = 1e-6, 4.0, 0.01, 12.0
    half = {"x": 5e-3, "y": 3e-3, "z": 2e-3}
    block = Box(**{name: (-a, a) for name, a in half.items()})

    def balance(c, x, y, z):
        return diffusivity * laplacian(c, "xyz", x, y, z) - rate * c(x, y, z)

    def surface(c, x, y, z, normal):
        return diffusivity * outward(c, "xyz", normal, x, y, z) - film * (bulk - c(x, y, z))

    terms = {"balance": Term(balance, block), "surface": Term(surface, block.boundary)}

    axes = {name: midpoints(-a, a, 24) for name, a in half.items()}

    def modes(name):
        def mismatch(m):
            return m * np.sin(m) - film * half[name] / diffusivity * np.cos(m)

        m = np.array(
            [optimize.brentq(mismatch, i, i + np.pi / 2) for i in np.pi * np.arange(MODES)]
        )
        waves = m / half[name]
        return waves, 4 * np.sin(m) / (2 * m + np.sin(2 * m)) * np.cos(waves * axes[name][:, None])

    (a, in_x), (b, in_y) = modes("x"), modes("y")
    q = np.sqrt(a[:, None] ** 2 + b**2 + rate / diffusivity)[..., None]
    wall = np.cosh(q * half["z"]) + diffusivity * q / film * np.sinh(q * half["z"])
    profile = rate / (diffusivity * q**2) * (1 - np.cosh(q * axes["z"]) / wall)
    used = np.einsum("im,jn,mnk->ijk", in_x, in_y, profile, optimize=True).ravel()
    return Case(Problem(block, terms, fields="c"), grid(**axes), {"c": bulk * (1 - used)}, 1e-2)


def counterflow_exchangers():
    """Oil and water in counterflow, over flows, transfer and inlets. Truth: closed form."""
    length, perimeter, c_oil, c_water = 12.0, 0.16, 2100.0, 4180.0
    ranges = {
        "U": (200, 1200),
        "oil": (0.1, 0.6),  # kg/s
        "water": (0.1, 0.5),
        "hot": (350, 420),
        "cold": (280, 300),
    }
    tubes = Box(x=(0, length), **ranges, parameters=tuple(ranges))

    def balances(To, Tw, x, U, oil, water, hot, cold):
        point = x, U, oil, water, hot, cold
        passed = U * perimeter * (To(*point) - Tw(*point))
        return (
            oil * c_oil * To.d("x")(*point) + passed,
            water * c_water * Tw.d("x")(*point) + passed,
        )

    def oil_inlet(To, x, U, oil, water, hot, cold):
        return To(x, U, oil, water, hot, cold) - hot

    def water_inlet(Tw, x, U, oil, water, hot, cold):
        return Tw(x, U, oil, water, hot, cold) - cold

    terms = {
        "balances": Term(balances, tubes),
        "oil inlet": Term(oil_inlet, tubes.at(x=0)),
        "water inlet": Term(water_inlet, tubes.at(x=length)),
    }

    at = spread(tubes)
    a, b = (at["U"] * perimeter / flow for flow in (at["oil"] * c_oil, at["water"] * c_water))

    def summed(x):
        return np.expm1((b - a) * x) / (b - a)

    gap = (at["hot"] - at["cold"]) / (1 + b * summed(length))
    To = at["hot"] - a * gap * summed(at["x"])
    truth = {"To": To, "Tw": To - gap * np.exp((b - a) * at["x"])}
    return Case(Problem(tubes, terms, fields=("To", "Tw")), at, truth, 1e-2)


def chilled_slabs():
    """Slabs of food in a blast chiller, over five properties. Truth: Laplace transform."""
    half = 0.025
    ranges = {
        "k": (0.3, 0.6),
        "C": (2.8e6, 4e6),
        "h": (10, 120),
        "warm": (60, 90),
        "air": (-2, 6),
    }
    slabs = Box(t=(0, 7200), x=(0, half), **ranges, parameters=tuple(ranges))

    def heat(T, t, x, k, C, h, warm, air):
        point = t, x, k, C, h, warm, air
        return C * T.d("t")(*point) - k * T.d("x", "x")(*point)

    def middle(T, t, x, k, C, h, warm, air):
        return T.d("x")(t, x, k, C, h, warm, air)

    def surface(T, t, x, k, C, h, warm, air):
        point = t, x, k, C, h, warm, air
        return k * T.d("x")(*point) + h * (T(*point) - air)

    def start(T, t, x, k, C, h, warm, air):
        return T(t, x, k, C, h, warm, air) - warm

    terms = {
        "heat": Term(heat, slabs),
        "middle": Term(middle, slabs.at(x=0)),
        "surface": Term(surface, slabs.at(x=half)),
        "start": Term(start, slabs.at(t=0)),
    }

    at = spread(slabs)

    def cooled(s):
        q = np.sqrt(s * at["C"] / at["k"])
        shape = np.exp(q * (at["x"] - half)) + np.exp(-q * (at["x"] + half))
        echo = np.exp(-2 * q * half)
        return shape / (s * (1 + echo + at["k"] * q / at["h"] * (1 - echo)))

    T = at["warm"] + (at["air"] - at["warm"]) * invert(cooled, at["t"])
    return Case(Problem(slabs, terms, fields="T"), at, {"T": T}, 1e-2)


LINE = (
    radiating_rod,
    plucked_string,
    filled_canal,
    nitrifying_soil,
    staged_embankment,
    dam_break,
    waterflood,
)
MANY = (recharge_basin, focused_ultrasound, catalyst_block, counterflow_exchangers, chilled_slabs)
