"""Fits with unknown constants, each beside a model that owes nothing to the library."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import scipy

from acr_optax import pinn


@dataclasses.dataclass(frozen=True)
class Case:
    """`model` maps the coordinates and the unknowns, by name, to what the sensors should read."""

    domain: pinn.Domain
    terms: dict
    truth: dict
    places: dict
    model: Callable
    noise: float
    fields: tuple = ("u",)
    column: str = "u"
    measures: dict | None = None

    def exact(self, **unknowns):
        return self.model(**self.places, **self.truth | unknowns)

    def draw(self, random):
        exact = self.exact()
        return exact + self.noise * random.standard_normal(len(exact))

    def problem(self, readings, guess=1.5, **options):
        """`guess` is the factor by which the first guesses are off, or one for each."""
        data = pinn.Data(
            **self.places, **{self.column: readings}, measures=self.measures, **options
        )
        guesses = np.multiply(list(self.truth.values()), guess)
        unknowns = dict(zip(self.truth, guesses, strict=True))
        terms = self.terms | {"sensors": data}
        return pinn.Problem(self.domain, terms, fields=self.fields, unknowns=unknowns)

    def by_scipy(self, readings, kept=slice(None), **options):
        """The values and standard errors of `least_squares`, from the truth."""
        truth = np.array(list(self.truth.values()))

        def misfit(factors):
            return (self.exact(**dict(zip(self.truth, truth * factors, strict=True))) - readings)[
                kept
            ]

        tight = {"jac": "3-point", "diff_step": 1e-4, "xtol": 1e-9, "ftol": 1e-12, "gtol": None}
        fit = scipy.optimize.least_squares(misfit, np.ones(len(truth)), **tight | options)
        variance = fit.fun @ fit.fun / (len(fit.fun) - len(truth))
        covariance = variance * np.linalg.inv(fit.jac.T @ fit.jac)
        return truth * fit.x, abs(truth) * np.sqrt(np.diag(covariance))


def midpoints(count):
    return (np.arange(count) + 0.5) / count


def grid(t, x):
    return dict(zip("tx", (axis.ravel() for axis in np.meshgrid(t, x)), strict=True))


def integrated(rates, start, times):
    return scipy.integrate.solve_ivp(
        rates, (0, times[-1]), start, "DOP853", times, rtol=1e-11, atol=1e-13
    ).y


def reactions():
    """Two rates of a chain of reactions, from 25 readings of the middle species."""
    time = pinn.Box(t=(0, 10))

    def chain(A, B, t, k1, k2):
        return A.d("t")(t) + k1 * A(t), B.d("t")(t) - k1 * A(t) + k2 * B(t)

    def model(t, k1, k2):
        return k1 / (k2 - k1) * (np.exp(-k1 * t) - np.exp(-k2 * t))

    terms = {
        "chain": pinn.Term(chain, time),
        "start": pinn.Term(lambda A, B, t: (A(t) - 1, B(t)), time.at(t=0)),
    }
    places = {"t": np.linspace(0.4, 10, 25)}
    return Case(time, terms, {"k1": 0.8, "k2": 0.3}, places, model, 0.01, ("A", "B"), "B")


def epidemic():
    """The rates of contact and of recovery, from 60 counts of the infected."""
    time, people = pinn.Box(t=(0, 120)), 1e6

    def spread(S, u, t, b, g):
        infections = b * S(t) * u(t) / people
        return S.d("t")(t) + infections, u.d("t")(t) - infections + g * u(t)

    def model(t, b, g):
        def rates(_, y):
            return -b * y[0] * y[1] / people, b * y[0] * y[1] / people - g * y[1]

        return integrated(rates, [people - 100, 100], t)[1]

    terms = {
        "spread": pinn.Term(spread, time),
        "start": pinn.Term(lambda S, u, t: (S(t) - people + 100, u(t) - 100), time.at(t=0)),
    }
    places = {"t": np.arange(2.0, 121, 2)}
    return Case(time, terms, {"b": 0.3, "g": 0.1}, places, model, 5e3, ("S", "u"))


def pendulum():
    """The length and the damping of a pendulum that swings widely, and its angle of release."""
    time = pinn.Box(t=(0, 6))

    def swing(u, t, length, c):
        return u.d("t", "t")(t) + c * u.d("t")(t) + 9.81 / length * jnp.sin(u(t))

    def model(t, length, c, angle):
        def rates(_, y):
            return y[1], -c * y[1] - 9.81 / length * np.sin(y[0])

        return integrated(rates, [angle, 0], t)[0]

    terms = {
        "swing": pinn.Term(swing, time),
        "release": pinn.Term(lambda u, t, angle: (u(t) - angle, u.d("t")(t)), time.at(t=0)),
    }
    truth = {"length": 1.0, "c": 0.4, "angle": 1.2}
    return Case(time, terms, truth, {"t": np.linspace(0.1, 6, 60)}, model, 0.03)


def fin():
    """A fin's conductivity and its loss to the air, from readings of the heat flux, in SI."""
    bar, ratio = pinn.Box(x=(0, 0.3)), 400.0  # the perimeter over the area

    def balance(T, x, k, h):
        return k * T.d("x", "x")(x) - h * ratio * (T(x) - 293)

    def model(x, k, h):
        m = np.sqrt(h * ratio / k)
        return k * 80 * m * np.sinh(m * (0.3 - x)) / np.cosh(m * 0.3)

    terms = {
        "balance": pinn.Term(balance, bar),
        "base": pinn.Term(lambda T, x: T(x) - 373, bar.at(x=0)),
        "tip": pinn.Term(lambda T, x: T.d("x")(x), bar.at(x=0.3)),
    }
    flux, places = {"q": lambda T, x, k: -k * T.d("x")(x)}, {"x": 0.3 * midpoints(30)}
    return Case(bar, terms, {"k": 200.0, "h": 25.0}, places, model, 1e3, ("T",), "q", flux)


def heat(times=10, sensors=6, ripple=0):
    """A diffusivity, from sensors that log a bar's cooling. The terms know of no `ripple`."""
    strip = pinn.Box(t=(0, 1), x=(0, 1))

    def model(t, x, D):
        first, second = (np.exp(-D * (n * np.pi) ** 2 * t) * np.sin(n * np.pi * x) for n in (1, 2))
        return first + ripple * second

    terms = {
        "equation": pinn.Term(lambda u, t, x, D: u.d("t")(t, x) - D * u.d("x", "x")(t, x), strip),
        "start": pinn.Term(lambda u, t, x: u(t, x) - jnp.sin(jnp.pi * x), strip.at(t=0)),
        "ends": pinn.Term(lambda u, t, x: u(t, x), strip.boundary),
    }
    return Case(strip, terms, {"D": 0.1}, grid(midpoints(times), midpoints(sensors)), model, 0.05)


def invasion():
    """The diffusion and the growth of a population on a ring, by Fisher's equation."""
    ring = pinn.Box(t=(0, 2), x=(0, 2 * np.pi), periodic="x")
    times, nodes = np.linspace(0.2, 2, 10), np.arange(64) * np.pi / 32

    def fisher(u, t, x, D, r):
        return u.d("t")(t, x) - D * u.d("x", "x")(t, x) - r * u(t, x) * (1 - u(t, x))

    def model(t, x, D, r):
        def rates(_, u):
            return D * np.fft.irfft(-(np.arange(33) ** 2) * np.fft.rfft(u)) + r * u * (1 - u)

        return integrated(rates, 0.3 + 0.2 * np.cos(nodes), times)[::8].ravel()

    terms = {
        "fisher": pinn.Term(fisher, ring),
        "start": pinn.Term(lambda u, t, x: u(t, x) - 0.3 - 0.2 * jnp.cos(x), ring.at(t=0)),
    }
    return Case(ring, terms, {"D": 0.3, "r": 1.0}, grid(times, nodes[::8]), model, 0.01)


def rod(cubic=0, shape=lambda x: x):
    """The load on a rod, from 36 gauges. The readings are those of the `shape` x."""
    line = pinn.Box(x=(0, 1))

    def usual(x):
        return (3 * x - x**3) / 2

    def equation(u, x, load):
        return u.d("x", "x")(x) / 3 + load * shape(x) - cubic * (u(x) ** 3 - usual(x) ** 3) / 3

    def model(x, load):
        def rates(x, y):
            return np.array([y[1], cubic * (y[0] ** 3 - usual(x) ** 3) - 3 * load * x])

        if not cubic:
            return load * usual(x)
        mesh = np.linspace(0, 1, 100)
        start = np.array([usual(mesh), 1.5 * (1 - mesh**2)])
        ends = lambda left, right: np.array([left[0], right[1]])  # noqa: E731
        return scipy.integrate.solve_bvp(rates, ends, mesh, start, tol=1e-6).sol(x)[0]

    terms = {
        "equation": pinn.Term(equation, line),
        "fixed end": pinn.Term(lambda u, x: u(x), line.at(x=0)),
        "free end": pinn.Term(lambda u, x: u.d("x")(x), line.at(x=1)),
    }
    return Case(line, terms, {"load": 1.0}, {"x": midpoints(36)}, model, 0.05)
