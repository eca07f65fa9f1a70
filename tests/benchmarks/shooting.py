"""Laws, experiments, long logs and optimal control, against SciPy on its own finite volumes.

python -m tests.benchmarks.shooting [law] [coverage] [constants] [experiments] [log] [control]
"""

import sys
import time
import warnings

import jax.numpy as jnp
import numpy as np
from scipy import integrate, linalg, optimize, signal

from acr_optax import pinn

LENGTH, CAPACITY, START = 0.02, 3.9e6, 300.0  # a steel slab, heated on one face
SENSORS = np.array([0.002, 0.008, 0.016])
TIMES = np.linspace(1, 60, 60)
NOISE = 0.5
CURVE = np.array([15.0, 12.0, -4.0])


def conductivity(T):
    return 14 + 13 * np.tanh((T - 300) / 450)


def parabola(T, a, b, c):
    return a + b * (T - 300) / 700 + c * ((T - 300) / 700) ** 2


def heated(k, flux, cells=400, rtol=1e-9):
    """The readings, by (time, sensor)."""
    h = LENGTH / cells

    def rates(t, T):
        inner = -k((T[1:] + T[:-1]) / 2) * np.diff(T) / h
        return -np.diff(np.r_[flux, inner, 0]) / h / CAPACITY

    options = {"rtol": rtol, "atol": rtol, "lband": 1, "uband": 1}
    found = integrate.solve_ivp(rates, (0, 60), np.full(cells, START), "LSODA", TIMES, **options)
    return np.array([np.interp(SENSORS, h * (np.arange(cells) + 0.5), T) for T in found.y.T])


def experiment(flux, readings, k=None, **options):
    slab = pinn.Box(t=(0, 60), x=(0, LENGTH))

    def heat_flux(T, named):
        return -(k(T(), named) if k else named["k"](T())) * pinn.grad(T)

    t, x = (own.ravel() for own in np.meshgrid(TIMES, SENSORS, indexing="ij"))
    terms = {
        "heat": pinn.Term(lambda T, **n: CAPACITY * T.d("t")() + pinn.div(heat_flux(T, n)), slab),
        "heater": pinn.Term(lambda T, **n: heat_flux(T, n)[0] - flux, slab.at(x=0)),
        "back": pinn.Term(lambda T: T.d("x")(), slab.at(x=LENGTH)),
        "start": pinn.Term(lambda T: T() - START, slab.at(t=0)),
        "probes": pinn.Data(t=t, x=x, T=readings.ravel(), noise=NOISE),
    }
    return pinn.Problem(slab, terms, fields="T", **options)


def noisy(k, fluxes, seed):
    random = np.random.default_rng(seed)
    return [random.normal(heated(k, flux), NOISE) for flux in fluxes]


def timed(*arguments, **options):
    began = time.monotonic()
    found = pinn.solve(*arguments, progress=False, **options)
    return found, time.monotonic() - began


def fitted_law(seed, **options):
    fluxes = 2.5e5, 5e5
    readings = noisy(conductivity, fluxes, seed)
    problems = [
        experiment(*own, laws={"k": (290, 1010)}) for own in zip(fluxes, readings, strict=True)
    ]
    (run, _), seconds = timed(problems, **options)
    T = np.linspace(START, np.max(readings), 50)
    return run, seconds, T, run.law("k", T) - conductivity(T)


def law():
    run, seconds, T, misses = fitted_law(0)
    print(
        f"k(T): off by at most {abs(misses / conductivity(T)).max():.1%} up to {T[-1]:.0f} K",
        end="",
    )
    print(f", in {seconds:.0f} s. {run.message}")
    print(
        "  deviations at 400, 800 and 1000 K:", run.law_uncertainty("k", [400, 800, 1000]).round(3)
    )


def coverage(draws=50):
    held, worst = [], []
    for seed in range(100, 100 + draws):
        run, _, T, misses = fitted_law(seed, tolerance=1e-3)
        held.append(np.mean(abs(misses) < 1.96 * run.law_uncertainty("k", T)))
        worst.append(abs(misses / conductivity(T)).max())
        print(
            f"{len(held)} draws: the 95% band holds {np.mean(held):.1%}; "
            f"at worst {max(worst):.1%} off"
        )


def as_constants(fluxes, seed=0, **options):
    readings = noisy(lambda T: parabola(T, *CURVE), fluxes, seed)
    unknowns = {"a": 20.0, "b": 5.0, "c": -1.0}

    def k(T, named):
        return parabola(T, *map(named.get, unknowns))

    problems = [
        experiment(*own, k, unknowns=unknowns) for own in zip(fluxes, readings, strict=True)
    ]
    runs, seconds = timed(problems, **options)
    return runs[0], seconds, readings, list(unknowns.values())


def beside_scipy(run, misses, first):
    began = time.monotonic()
    fit = optimize.least_squares(misses, first, x_scale=np.abs(first), diff_step=1e-5)
    seconds = time.monotonic() - began
    steps = 1e-2 * np.diag(fit.x)
    slopes = (
        np.transpose([misses(fit.x + own) - misses(fit.x - own) for own in steps]) / 0.02 / fit.x
    )
    errors = np.sqrt(np.diag(np.linalg.inv(slopes.T @ slopes)))
    off = abs(list(run.unknowns.values()) - fit.x) / errors
    ratios = list(run.standard_errors.values()) / errors
    return (
        f"{off.max():.3f} standard errors from SciPy's ({seconds:.1f} s), "
        f"whose errors times {ratios.round(3)} are ours"
    )


def constants():
    fluxes = 2.5e5, 5e5
    for tolerance in (1e-6, 1e-4):
        as_constants(fluxes, tolerance=tolerance)  # compiles
        run, seconds, readings, first = as_constants(fluxes, tolerance=tolerance)

        def misses(values, readings=readings):
            found = [heated(lambda T: parabola(T, *values), flux) for flux in fluxes]
            return np.ravel(np.subtract(found, readings)) / NOISE

        print(
            f"three constants at {tolerance:g}: {seconds:.1f} s, "
            f"{beside_scipy(run, misses, first)}. {run.message}"
        )


def experiments():
    seconds = [as_constants(np.linspace(5e5, 2e5, count), tolerance=1e-4)[1] for count in (1, 10)]
    print(f"one experiment takes {seconds[0]:.1f} s, and ten take {seconds[1]:.1f} s")


def logged(rows, seed=0):
    """A room and its wall, driven by a logged heater and weather. Truth: `scipy.signal.lsim`."""
    random = np.random.default_rng(seed)
    t = 600.0 * np.arange(rows)
    weather = 278 + 5 * np.sin(2 * np.pi * t / 86400) + 0.2 * random.normal(size=rows)
    power = 1500.0 * (np.sin(t / 9000) > 0) + 100 * random.random(rows)

    def room(values):
        C, inner, outer = values
        rates = np.array([[-inner / C, inner / C], [inner / 2e7, -(inner + outer) / 2e7]])
        system = rates, np.diag([1 / C, outer / 2e7]), [[1, 0]], [[0, 0]]
        return signal.lsim(system, np.c_[power, weather], t, [290, 285])[1]

    readings = random.normal(room([2e6, 300, 80]), 0.1)
    span = pinn.Box(t=(0, t[-1]))

    def balances(air, wall, t, C, inner, outer, times=t):
        loss = inner * (air() - wall())
        return (
            C * air.d("t")() + loss - jnp.interp(t, times, power),
            2e7 * wall.d("t")() - loss + outer * (wall() - jnp.interp(t, times, weather)),
        )

    terms = {
        "balances": pinn.Term(balances, span),
        "start": pinn.Term(lambda air, wall: (air() - 290, wall() - 285), span.at(t=0)),
        "log": pinn.Data(t=t, air=readings, noise=0.1),
    }
    unknowns = {"C": 5e6, "inner": 100.0, "outer": 200.0}
    problem = pinn.Problem(span, terms, fields=("air", "wall"), unknowns=unknowns)
    return problem, lambda values: (room(values) - readings) / 0.1


def log():
    for rows in (500, 10_000):
        problem, misses = logged(rows)
        run, seconds = timed(problem)
        print(
            f"{rows} rows: {seconds:.1f} s, "
            f"{beside_scipy(run, misses, list(problem.unknowns.values()))}. {run.message}"
        )


def ramp(t, xp=jnp):
    return START + xp.clip(t - 20, 0, 60)


def heater(bounds=None):
    slab = pinn.Box(t=(0, 120), x=(0, LENGTH))
    terms = {
        "heat": pinn.Term(lambda T: CAPACITY * T.d("t")() - 40 * pinn.laplacian(T), slab),
        "heater": pinn.Term(lambda T, q: 40 * T.d("x")() + q(), slab.at(x=0)),
        "back": pinn.Term(lambda T: T.d("x")(), slab.at(x=LENGTH)),
        "start": pinn.Term(lambda T: T() - START, slab.at(t=0)),
        "tracking": pinn.Cost(lambda T, t: T() - ramp(t), slab.at(x=LENGTH)),
        "effort": pinn.Cost(lambda q: q(), slab.at(x=0), weight=1e-10),
    }
    return pinn.Problem(
        slab, terms, fields={"T": ("t", "x"), "q": "t"}, bounds=bounds and {"q": bounds}
    )


def best_heating(bounds, steps=600):
    """The least cost with a flux that is constant in each step, by the slab's Fourier series."""
    t = 120 * (np.arange(steps) + 0.5) / steps
    n = np.arange(1, 400)[:, None]
    fourier = 40 / CAPACITY * t / LENGTH**2
    series = np.sum((-1.0) ** n / n**2 * np.exp(-((np.pi * n) ** 2) * fourier), axis=0)
    response = LENGTH / 40 * (fourier - 1 / 6 - 2 / np.pi**2 * series)
    matrix = np.vstack([linalg.toeplitz(np.diff(response, prepend=0), 0 * t), 1e-5 * np.eye(steps)])
    targets = np.r_[ramp(t, np) - START, 0 * t]
    ends = np.array(bounds or (-np.inf, np.inf)) / 1e5
    return 2 * optimize.lsq_linear(1e5 * matrix, targets, ends, "bvls").cost / steps


def control():
    for bounds in (None, (0, 8e4)):
        run, seconds = timed(heater(bounds), tolerance=1e-2)
        print(
            f"bounds {bounds}: the cost is off by {run.cost / best_heating(bounds) - 1:.1e}, "
            f"in {seconds:.0f} s. {run.message}"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", pinn.AccuracyWarning)
    sys.stdout.reconfigure(line_buffering=True)
    for part in sys.argv[1:] or ["law", "constants", "experiments", "log", "control"]:
        globals()[part]()
