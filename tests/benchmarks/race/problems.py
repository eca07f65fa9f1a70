"""Twelve PINN problems, as a user would write them for a Flax loop."""

import dataclasses
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from acr_optax import derivatives
from acr_optax.pinn import builtin_problem
from acr_optax.pinn._core import precision

PI = np.pi


class MLP(nn.Module):
    outputs: int
    width: int
    depth: int
    first_gain: float

    @nn.compact
    def __call__(self, features):
        for layer in range(self.depth):
            gain = self.first_gain if layer == 0 else 1.0
            init = nn.initializers.variance_scaling(gain**2, "fan_avg", "normal")
            features = nn.tanh(nn.Dense(self.width, kernel_init=init)(features))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.glorot_normal())(features)


@dataclasses.dataclass
class Term:
    """`residual(u, point)`, at `share` of the batch's points, placed from the unit cube."""

    residual: Callable
    place: Callable | None = None
    share: float = 1.0
    weight: float = 1.0
    by_residual: bool = False


@dataclasses.dataclass
class Problem:
    """`field(network, point)` is the trial solution. `readings` are (points, values, weight)."""

    bounds: list
    terms: list
    truth: Callable
    field: Callable | None = None
    outputs: int = 1
    first_gain: float = 1.0
    readings: tuple | None = None

    def scaled(self, point):
        low, high = np.transpose(self.bounds)
        return 2 * (point - low) / (high - low) - 1

    def placed(self, unit):
        low, high = np.transpose(self.bounds)
        return low + (high - low) * unit


def on_faces(*axes):
    """Spreads the unit cube's points over both faces of each of these axes."""

    def place(unit):
        number = np.arange(len(unit))
        axis = np.array(axes)[number // 2 % len(axes)]
        return unit.at[number, axis].set(number % 2.0)

    return place


def at_start(unit):
    return unit.at[:, 0].set(0)


def on_circle(t, x):
    return jnp.stack([t, jnp.cos(PI * x), jnp.sin(PI * x)])


def fixed_to(truth):
    return lambda u, z: u(z)[: np.size(truth(np.zeros(len(z))))] - truth(z)


def reference_of(name):
    reference = builtin_problem(name).reference
    return lambda z: reference(*z)


def burgers():
    def equation(u, z):
        u, u_t, u_x, u_xx = derivatives(u, z, [(), (0,), (1,), (1, 1)])
        return u_t + u * u_x - 0.01 / PI * u_xx

    def field(network, z):
        t, x = z
        return -jnp.sin(PI * x) + t * (1 - x**2) * network(jnp.stack([2 * t - 1, x]))

    terms = [Term(equation, by_residual=True)]
    return Problem([(0, 1), (-1, 1)], terms, reference_of("burgers"), field)


def kdv(end=0.5):
    def equation(u, z):
        u, u_t, u_x, u_xxx = derivatives(u, z, [(), (0,), (1,), (1, 1, 1)])
        return u_t + u * u_x + 0.022**2 * u_xxx

    def field(network, z):
        t, x = z
        return jnp.cos(PI * x) + t * network(on_circle(2 * t / end - 1, x))

    terms = [Term(equation)]
    return Problem([(0, end), (-1, 1)], terms, reference_of("kdv"), field, first_gain=3)


def kovasznay():
    rate = 20 - (400 + 4 * PI**2) ** 0.5

    def velocity(z):
        fade, angle = jnp.exp(rate * z[0]), 2 * PI * z[1]
        return jnp.stack([1 - fade * jnp.cos(angle), rate / 2 / PI * fade * jnp.sin(angle)])

    def flow(u, z):
        w, w_x, w_y, w_xx, w_yy = derivatives(u, z, [(), (0,), (1,), (0, 0), (1, 1)])
        momentum = (w[0] * w_x + w[1] * w_y - (w_xx + w_yy) / 40)[:2] + jnp.stack([w_x[2], w_y[2]])
        return jnp.append(momentum, w_x[0] + w_y[1])

    terms = [Term(flow, share=1 / 4), Term(fixed_to(velocity), on_faces(0, 1), 1 / 8, 10)]
    return Problem([(-0.5, 1), (-0.5, 1.5)], terms, velocity, outputs=3, first_gain=2)


def poisson_5d():
    def truth(z):
        return jnp.cos(PI * z).sum(0)

    def equation(u, z):
        return sum(derivatives(u, z, [(axis, axis) for axis in range(5)])) + PI**2 * truth(z)

    faces = Term(fixed_to(truth), on_faces(*range(5)), 1 / 3)
    return Problem(5 * [(0, 1)], [Term(equation, share=2 / 3, weight=0.01), faces], truth)


def fisher_front():
    def truth(z):
        return (1 + jnp.exp(z[1] / 6**0.5 - 5 * z[0] / 6)) ** -2

    def equation(u, z):
        u, u_t, u_xx = derivatives(u, z, [(), (0,), (1, 1)])
        return u_t - u_xx - u * (1 - u)

    terms = [
        Term(equation, share=3 / 4),
        Term(fixed_to(truth), at_start, 1 / 8),
        Term(fixed_to(truth), on_faces(1), 1 / 8),
    ]
    return Problem([(0, 5), (-10, 20)], terms, truth)


def noisy_heat():
    """The diffusivity, 0.1, and the start are unknown. The noise of the 64 readings is 1e-3."""

    def truth(z):
        return sum(
            jnp.sin(n * PI * z[1]) * jnp.exp(-0.1 * (n * PI) ** 2 * z[0]) / n for n in (1, 3)
        )

    def equation(u, z):
        u_t, u_xx = derivatives(u, z, [(0,), (1, 1)])
        return u_t - jnp.exp(u.unknown) * u_xx

    random = np.random.default_rng(0)
    points = random.random((64, 2))
    readings = points, truth(points.T) + 1e-3 * random.normal(size=64), 0.1
    terms = [Term(equation, share=3 / 4), Term(lambda u, z: u(z), on_faces(1), 1 / 8)]
    return Problem([(0, 1), (0, 1)], terms, truth, readings=readings, first_gain=2)


def allen_cahn():
    def equation(u, z):
        u, u_t, u_xx = derivatives(u, z, [(), (0,), (1, 1)])
        return u_t - 1e-4 * u_xx - 5 * (u - u**3)

    def start(u, z):
        return u(z) - z[1] ** 2 * jnp.cos(PI * z[1])

    def field(network, z):
        return network(on_circle(2 * z[0] - 1, z[1]))

    terms = [Term(equation, share=3 / 4, by_residual=True), Term(start, at_start, 1 / 4, 100)]
    bounds = [(0, 1), (-1, 1)]
    return Problem(bounds, terms, reference_of("allen_cahn"), field, first_gain=3)


def wave():
    def truth(z):
        t, x = PI * z
        return jnp.sin(x) * jnp.cos(2 * t) + jnp.sin(4 * x) * jnp.cos(8 * t) / 2

    def equation(u, z):
        u_tt, u_xx = derivatives(u, z, [(0, 0), (1, 1)])
        return u_tt - 4 * u_xx

    def start(u, z):
        u, u_t = derivatives(u, z, [(), (0,)])
        return u - truth(z), u_t / 10

    terms = [
        Term(equation, share=3 / 4, weight=1e-4),
        Term(start, at_start, 1 / 16),
        Term(lambda u, z: u(z), on_faces(1), 1 / 8),
    ]
    return Problem([(0, 1), (0, 1)], terms, truth, first_gain=6)


def helmholtz():
    def truth(z):
        return jnp.sin(PI * z[0]) * jnp.sin(4 * PI * z[1])

    def equation(u, z):
        u, u_xx, u_yy = derivatives(u, z, [(), (0, 0), (1, 1)])
        return u_xx + u_yy + u - (1 - 17 * PI**2) * truth(z)

    edges = Term(lambda u, z: u(z), on_faces(0, 1), 1 / 4)
    terms = [Term(equation, share=3 / 4, weight=1e-3), edges]
    return Problem([(-1, 1), (-1, 1)], terms, truth, first_gain=3)


def clamped_plate():
    def truth(z):
        return jnp.prod(jnp.sin(PI * z) ** 2, axis=0)

    def equation(u, z):
        fourth = derivatives(u, z, [(0, 0, 0, 0), (0, 0, 1, 1), (1, 1, 1, 1)])
        across, along = jnp.cos(2 * PI * z)
        load = 4 * PI**4 * (4 * across * along - across - along)
        return fourth[0] + 2 * fourth[1] + fourth[2] - load

    def clamp(u, z):
        u, u_x, u_y = derivatives(u, z, [(), (0,), (1,)])
        return u, jnp.where(z[0] * (1 - z[0]) == 0, u_x, u_y) / 5

    terms = [Term(equation, share=3 / 4, weight=1e-6), Term(clamp, on_faces(0, 1), 1 / 8)]
    return Problem([(0, 1), (0, 1)], terms, truth)


def schrodinger():
    """A soliton of `i h_t + h_xx / 2 + |h|^2 h = 0` that travels, as two real fields."""

    def truth(z):
        t, x = z
        phase = x + 1.5 * t
        return 2 / jnp.cosh(2 * (x - t)) * jnp.stack([jnp.cos(phase), jnp.sin(phase)])

    def equation(u, z):
        h, h_t, h_xx = derivatives(u, z, [(), (0,), (1, 1)])
        return jnp.stack([-h_t[1], h_t[0]]) + h_xx / 2 + h @ h * h

    terms = [
        Term(equation, share=3 / 8),
        Term(fixed_to(truth), at_start, 3 / 32, 10),
        Term(fixed_to(truth), on_faces(1), 1 / 32, 10),
    ]
    return Problem([(0, 2), (-4, 6)], terms, truth, outputs=2, first_gain=3)


def heat_6d():
    """A warm spot spreads and drifts in five dimensions of space."""

    def truth(z):
        spread = 1 + 0.8 * z[0]
        return spread**-2.5 * jnp.exp(-jnp.sum((z[1:] - 0.3 * z[0]) ** 2, axis=0) / (2 * spread))

    def equation(u, z):
        space = range(1, 6)
        u_t, *rest = derivatives(u, z, [(0,), *zip(space), *zip(space, space, strict=True)])
        return u_t + 0.3 * sum(rest[:5]) - 0.4 * sum(rest[5:])

    terms = [
        Term(equation, share=1 / 2),
        Term(fixed_to(truth), at_start, 1 / 4),
        Term(fixed_to(truth), on_faces(*range(1, 6)), 1 / 4),
    ]
    return Problem([(0, 1), *5 * [(-1, 1)]], terms, truth)


TUNING = burgers, kdv, kovasznay, poisson_5d, fisher_front, noisy_heat
HELD_OUT = allen_cahn, wave, helmholtz, clamped_plate, schrodinger, heat_6d
PROBLEMS = {make.__name__: make for make in (*TUNING, *HELD_OUT)}


class Pinn:
    """A problem with its network. A batch of size `n` has about `n` residuals."""

    def __init__(self, problem, width=32, depth=4):
        self.problem = problem
        self.model = MLP(problem.outputs, width, depth, problem.first_gain)
        self._points = problem.placed(np.random.default_rng(0).random((8192, len(problem.bounds))))
        self._predict = jax.jit(lambda params: jax.vmap(self.solution(params))(self._points))
        with precision.on_host():
            self._truth = np.atleast_2d(problem.truth(self._points.T)).T

    def init(self, seed):
        features = []
        self._field(lambda given: features.append(given) or 0, jnp.zeros(len(self.problem.bounds)))
        params = self.model.init(jax.random.key(seed), features[0])
        return params | ({"unknown": jnp.zeros(())} if self.problem.readings else {})

    def solution(self, params):
        def u(point):
            return self._field(lambda x: self.model.apply({"params": params["params"]}, x), point)

        u.unknown = params.get("unknown")
        return u

    def error(self, params):
        found = np.asarray(self._predict(params))[:, : self._truth.shape[1]]
        return float(np.linalg.norm(found - self._truth) / np.linalg.norm(self._truth))

    def batch(self, params, key, size):
        """`residual_fn` and `samples`, whose squared residuals add up to the loss."""
        functions, samples = [], []
        keys = jax.random.split(key, len(self.problem.terms))
        for term, key in zip(self.problem.terms, keys, strict=True):
            count = round(term.share * size)
            functions.append(self._weighted(term.residual, term.weight / count))
            draw = self._by_residual if term.by_residual else self._lattice
            samples.append(draw(term, params, key, count))
        if self.problem.readings:
            points, values, weight = self.problem.readings
            functions.append(
                self._weighted(lambda u, row: u(row[0]) - row[1], weight / len(points))
            )
            samples.append((jnp.asarray(points), jnp.asarray(values)))
        return functions, samples

    def _field(self, network, point):
        field = self.problem.field
        return field(network, point) if field else network(self.problem.scaled(point))

    def _weighted(self, residual, weight):
        return lambda params, z: (
            weight**0.5 * jnp.ravel(jnp.array(residual(self.solution(params), z)))
        )

    def _lattice(self, term, _params, key, count):
        """A Kronecker sequence, shifted at random."""
        rank = len(self.problem.bounds)
        ratio = max(np.roots([1, *[0] * (rank - 1), -1, -1]).real)
        steps = np.arange(count)[:, None] * ratio ** -np.arange(1.0, rank + 1) % 1
        unit = (jax.random.uniform(key, (1, rank)) + steps) % 1
        return self.problem.placed(term.place(unit) if term.place else unit)

    def _by_residual(self, term, params, key, count):
        pool_key, choice_key = jax.random.split(key)
        pool = self._lattice(term, params, pool_key, 4 * count)
        residuals = jax.vmap(self._weighted(term.residual, 1), (None, 0))(params, pool)
        sizes = jnp.linalg.norm(residuals, axis=1).reshape(count, 4)
        chosen = jax.random.categorical(choice_key, jnp.log(sizes + 0.1 * sizes.mean()))
        return pool[4 * np.arange(count) + chosen]
