"""Fourier modes in space and ETDRK4 in time (Kassam and Trefethen 2005)."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy
from numpy.fft import irfft, rfft
from numpy.typing import ArrayLike

from acr_optax.pinn._catalog.references.arguments import within, wrapped

_DEGREE = 7  # of the spline; a cubic would lose the series' digits
_OVERSAMPLING = 4  # a spline needs more points to a wave than a Fourier series does

Function = Callable[..., np.ndarray]
Period = tuple[float, float]


def convection(
    start: Function,
    symbol: Function,
    *,
    speed: float,
    period: Period,
    duration: float,
    points: int,
    steps: int,
    steps_per_snapshot: int,
) -> Function:
    """`u(t, x)` for `u_t + speed u u_x = L u`, where `L` multiplies mode `k` by `symbol(k)`."""
    k = 2 * np.pi / np.ptp(period) * np.arange(points // 2 + 1)
    advection = -0.5j * speed * k
    modes = rfft(start(np.linspace(*period, points, endpoint=False)))
    history = etdrk4(modes, symbol(k), lambda v: advection * rfft(irfft(v) ** 2), steps, duration)
    kept = list(itertools.islice(history, 0, None, steps_per_snapshot))
    snapshots = _OVERSAMPLING * irfft(kept, _OVERSAMPLING * points)
    return _periodic_interpolant(np.linspace(0, duration, len(kept)), [period], snapshots)


def reaction_diffusion(
    start: Callable[..., Sequence[np.ndarray]],
    reaction: Callable[..., Sequence[np.ndarray]],
    *,
    diffusivities: Sequence[float],
    stretches: Sequence[tuple[float, int]],
    points: int,
    steps_per_snapshot: int,
) -> Function:
    """The fields at `(t, x, y)` on the periodic square [-1, 1]^2, along a last axis.

    `stretches` has the duration of each stretch of time, and its number of snapshots.
    """
    k = np.pi * np.fft.fftfreq(points, 1 / points)
    linear = -np.multiply.outer(diffusivities, np.add.outer(k**2, k[: points // 2 + 1] ** 2))

    def nonlinear(modes: np.ndarray) -> np.ndarray:
        fields = np.asarray(scipy.fft.irfft2(modes))
        return np.asarray(scipy.fft.rfft2(np.stack(reaction(*fields))))

    side = np.linspace(-1, 1, points, endpoint=False)
    snapshots = [np.stack(start(*np.meshgrid(side, side, indexing="ij")))]
    times = [0.0]
    for duration, count in stretches:
        modes = np.fft.rfft2(snapshots[-1])
        history = etdrk4(modes, linear, nonlinear, count * steps_per_snapshot, duration)
        kept = itertools.islice(history, steps_per_snapshot, None, steps_per_snapshot)
        snapshots += map(np.fft.irfft2, kept)
        times += list(times[-1] + duration * np.arange(1, count + 1) / count)
    fields_last = np.moveaxis(np.stack(snapshots), 1, -1)
    return _periodic_interpolant(np.array(times), [(-1, 1)] * 2, fields_last)


def etdrk4(
    modes: np.ndarray, linear: np.ndarray, nonlinear: Function, steps: int, duration: float = 1
) -> Iterator[np.ndarray]:
    """Yields the solution of `v' = linear v + nonlinear(v)` at the start and after each step."""
    dt = duration / steps
    whole = np.exp(dt * linear)
    half = np.exp(dt * linear / 2)
    # The weights cancel catastrophically near zero; their means round a circle do not.
    z = dt * linear[..., None] + np.exp(2j * np.pi * (np.arange(32) + 0.5) / 32)
    stage = dt * np.mean((np.exp(z / 2) - 1) / z, axis=-1)
    first = dt * np.mean((np.exp(z) * (4 - 3 * z + z**2) - 4 - z) / z**3, axis=-1)
    middle = dt * np.mean(2 * (np.exp(z) * (z - 2) + 2 + z) / z**3, axis=-1)
    last = dt * np.mean((np.exp(z) * (4 - z) - 4 - 3 * z - z**2) / z**3, axis=-1)

    yield modes
    for _ in range(steps):
        drifted = half * modes
        slope = nonlinear(modes)
        a = drifted + stage * slope
        slope_a = nonlinear(a)
        slope_b = nonlinear(drifted + stage * slope_a)
        slope_c = nonlinear(half * a + stage * (2 * slope_b - slope))
        modes = whole * modes + first * slope + middle * (slope_a + slope_b) + last * slope_c
        yield modes


def interpolant(axes: Sequence[np.ndarray], values: np.ndarray) -> Function:
    """A spline through values on a grid, so that any point costs the same."""
    knots = []
    for number, axis in enumerate(axes):
        spline = scipy.interpolate.make_interp_spline(axis, values, k=_DEGREE, axis=number)
        knots.append(spline.t)
        values = np.moveaxis(spline.c, 0, number)
    spline = scipy.interpolate.NdBSpline(tuple(knots), values, _DEGREE)
    return lambda *coordinates: spline(np.stack(np.broadcast_arrays(*coordinates), axis=-1))


def _periodic_interpolant(
    times: np.ndarray, periods: Sequence[Period], snapshots: np.ndarray
) -> Function:
    """`snapshots` has an axis for time, then one for each period, without its upper end."""
    axes = [times]
    for number, period in enumerate(periods, start=1):
        snapshots = np.append(snapshots, snapshots.take([0], number), number)
        axes.append(np.linspace(*period, snapshots.shape[number]))
    spline = interpolant(axes, snapshots)

    def at(t: ArrayLike, *place: ArrayLike) -> np.ndarray:
        images = (wrapped(x, *period) for x, period in zip(place, periods, strict=True))
        return spline(within("t", t, 0, times[-1]), *images)

    return at
