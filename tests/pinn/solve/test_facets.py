"""Fluxes through a rim with facets, where no residual vanishes."""

import numpy as np
import pytest

from acr_optax import pinn

ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
HOLE = pinn.Polygon(x=0.5 * np.cos(ANGLES), y=0.5 * np.sin(ANGLES))
RING = pinn.Polygon(x=np.cos(ANGLES), y=np.sin(ANGLES)) - HOLE


def pipe(film):
    """Heat enters from the bore, and a film takes it from the outside."""

    def slope(u, x, y, normal):
        return u.d("x")(x, y) * normal[0] + u.d("y")(x, y) * normal[1]

    def cooling(u, x, y, normal):
        return slope(u, x, y, normal) + (film * u(x, y) if film else 0.5)

    terms = {
        "heat": pinn.Term(lambda u, x, y: u.d("x", "x")(x, y) + u.d("y", "y")(x, y), RING),
        "bore": pinn.Term(lambda u, x, y, normal: slope(u, x, y, normal) - 1, RING.boundary & HOLE),
        "film": pinn.Term(cooling, RING.boundary - HOLE.boundary),
    }
    return pinn.Problem(RING, terms)


def test_a_faceted_pipe_has_the_temperatures_of_a_round_one():
    run = pinn.solve(pipe(film=2), tolerance=0.03, max_seconds=59)
    radii = np.array([0.55, 0.7, 0.95])
    assert run.success
    np.testing.assert_allclose(run.predict(x=radii, y=0)["u"], 0.25 - np.log(radii) / 2, rtol=1e-2)


@pytest.mark.slow
def test_fluxes_alone_still_leave_the_level_open():
    with pytest.warns(pinn.AccuracyWarning, match="do not determine u"):
        assert not pinn.solve(pipe(film=0), tolerance=0.03, max_seconds=59).success
