"""Flow, and what it carries."""

import jax.numpy as jnp
import numpy as np
from scipy import special

from acr_optax.pinn import Box, Problem, Term

from ..cases import case
from ..tools import laplacian


@case("smooth")
def grid_wake():
    """Kovasznay's flow of water behind a grid of 1 mm pitch, at atmospheric pressure."""
    rho, mu, speed, pitch = 1000.0, 1e-3, 0.04, 1e-3
    reynolds = rho * speed * pitch / mu
    decay = (reynolds / 2 - (reynolds**2 / 4 + 4 * np.pi**2) ** 0.5) / pitch
    k = 2 * np.pi / pitch
    wake = Box(x=(-0.5e-3, 1e-3), y=(-0.5e-3, 1.5e-3))

    def flow(x, y, xp=np):
        return {
            "u": speed * (1 - xp.exp(decay * x) * xp.cos(k * y)),
            "v": speed * decay / k * xp.exp(decay * x) * xp.sin(k * y),
            "p": 101325 + rho * speed**2 * (1 - xp.exp(2 * decay * x)) / 2,
        }

    def momentum(u, v, p, x, y):
        def along(axis, w):
            carried = u(x, y) * w.d("x")(x, y) + v(x, y) * w.d("y")(x, y)
            return rho * carried + p.d(axis)(x, y) - mu * laplacian(w, x, y)

        return along("x", u), along("y", v)

    def rim(u, v, x, y):
        given = flow(x, y, jnp)
        return u(x, y) - given["u"], v(x, y) - given["v"]

    terms = {
        "momentum": Term(momentum, wake),
        "mass": Term(lambda u, v, x, y: u.d("x")(x, y) + v.d("y")(x, y), wake),
        "rim": Term(rim, wake.boundary),
        "outlet": Term(lambda p, x, y: p(x, y) - flow(x, y, jnp)["p"], wake.at(x=1e-3)),
    }
    return Problem(wake, terms, fields=("u", "v", "p"), reference=flow)


@case("smooth")
def ring_channel():
    """A patch of dye, in mg/L, goes round a closed channel of 200 m for half an hour."""
    speed, D, length = 0.3, 0.5, 200.0
    k = 2 * np.pi / length
    channel = Box(t=(0, 1800), x=(0, length), periodic="x")

    def transport(c, t, x):
        return c.d("t")(t, x) + speed * c.d("x")(t, x) - D * c.d("x", "x")(t, x)

    def truth(t, x):
        return 5 * sum(
            special.ive(n, 2) * np.exp(-D * (n * k) ** 2 * t) * np.cos(n * k * (x - speed * t))
            for n in range(-20, 21)
        )

    def start(c, t, x):
        return c(t, x) - 5 * jnp.exp(2 * (jnp.cos(k * x) - 1))

    terms = {"transport": Term(transport, channel), "start": Term(start, channel.at(t=0))}
    return Problem(channel, terms, fields="c", reference=truth)


@case("rough")
def outlet_layer():
    """Salt carried along a tube towards a clean outlet, with a layer of 0.001 of its length."""
    speed, D, length = 1e-5, 1e-9, 0.1
    tube = Box(x=(0, length))

    def truth(x):
        return 35 * np.expm1(speed * (x - length) / D) / np.expm1(-speed * length / D)

    terms = {
        "transport": Term(lambda c, x: speed * c.d("x")(x) - D * c.d("x", "x")(x), tube),
        "inlet": Term(lambda c, x: c(x) - 35, tube.at(x=0)),
        "outlet": Term(lambda c, x: c(x), tube.at(x=length)),
    }
    return Problem(tube, terms, fields="c", reference=truth)
