"""Flow of air and of groundwater."""

import jax.numpy as jnp
import numpy as np

from acr_optax.pinn import Box, Polygon, Problem, Term

from ..cases import case
from ..tools import laplacian, shot


@case("smooth")
def blasius():
    """The laminar layer on a flat plate, in Blasius's similarity variable."""
    layer = Box(x=(0, 10))
    terms = {
        "momentum": Term(lambda f, x: 2 * f.d("x", "x", "x")(x) + f(x) * f.d("x", "x")(x), layer),
        "wall": Term(lambda f, x: (f(x), f.d("x")(x)), layer.at(x=0)),
        "stream": Term(lambda f, x: f.d("x")(x) - 1, layer.at(x=10)),
    }
    truth = shot(
        lambda x, f, speed, shear: (speed, shear, -f * shear / 2),
        start=lambda shear: (0, 0, shear),
        miss=lambda f, speed, shear: speed - 1,
        bracket=(0.3, 0.4),
        end=10,
    )
    return Problem(layer, terms, fields="f", reference=truth)


@case("smooth")
def aquifer():
    """Dupuit's water table under a rained-on field, drawn down by a well outside its fence."""
    K, rain, pumped = 1e-4, 1e-8, 0.01
    field = Polygon(x=[0, 600, 700, 350, 0], y=[0, 0, 300, 500, 400])

    def head(x, y, xp=np):
        well = pumped / (np.pi * K) * xp.log(xp.hypot(x + 150, y - 200) / 1000)
        return xp.sqrt(20**2 - rain * (x**2 + y**2) / (2 * K) + well)

    def seepage(h, x, y):
        return K * (h(x, y) * laplacian(h, x, y) + h.d("x")(x, y) ** 2 + h.d("y")(x, y) ** 2) + rain

    terms = {
        "seepage": Term(seepage, field),
        "fence": Term(lambda h, x, y: h(x, y) - head(x, y, jnp), field.boundary),
    }
    return Problem(field, terms, fields="h", reference=head)
