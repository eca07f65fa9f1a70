"""The lid-driven cavity: steady Navier-Stokes at Reynolds number 100."""

from typing import Any

from acr_optax.pinn import references
from acr_optax.pinn.domain import Box
from acr_optax.pinn.problem import Problem, Term

REYNOLDS = 100


def navier_stokes(u: Any, v: Any, p: Any, x: Any, y: Any) -> Any:
    def momentum(w: Any, direction: str) -> Any:
        transport = u(x, y) * w.d("x")(x, y) + v(x, y) * w.d("y")(x, y)
        friction = (w.d("x", "x")(x, y) + w.d("y", "y")(x, y)) / REYNOLDS
        return transport + p.d(direction)(x, y) - friction

    # The velocity jumps at the lid's ends, where no smooth field can meet the equations.
    # A factor that vanishes just there keeps them from outweighing the rest of the flow.
    left, right = x**2 + (1 - y) ** 2, (1 - x) ** 2 + (1 - y) ** 2
    fade = (left / (left + 0.01) * right / (right + 0.01)) ** 0.5
    residuals = momentum(u, "x"), momentum(v, "y"), u.d("x")(x, y) + v.d("y")(x, y)
    return tuple(fade * residual for residual in residuals)


def problem() -> Problem:
    square = Box(x=(0, 1), y=(0, 1))
    walls = square.at(x=0) | square.at(x=1) | square.at(y=0)
    terms = {
        "equations": Term(navier_stokes, square),
        "lid": Term(lambda u, v, x, y: (u(x, y) - 1, v(x, y)), square.at(y=1)),
        "walls": Term(lambda u, v, x, y: (u(x, y), v(x, y)), walls, weight=3),
    }
    return Problem(square, terms, fields=("u", "v", "p"), reference=references.cavity)
