"""Pieces, against the closed forms of layered walls."""

import jax.numpy as jnp
import numpy as np
import pytest

from acr_optax import pinn
from tests.pinn.helpers import LINE, annealed, solve, train

LEFT, RIGHT = pinn.Box(x=(0, 0.5)), pinn.Box(x=(0.5, 1))
X = np.linspace(0, 1, 10)


def joint(u, x):
    a, b = u.within("a"), u.within("b")
    return a(x) - b(x), a.d("x")(x) - 4 * b.d("x")(x)


def wall(pieces=None, **changes):
    terms = {
        "law": pinn.Term(lambda u, x: jnp.where(x < 0.5, 1, 4) * u.d("x", "x")(x), LINE),
        "ends": pinn.Term(lambda u, x: u(x) - x, LINE.boundary),
        "joint": pinn.Term(joint, LEFT.boundary & RIGHT.boundary),
    }
    terms = {name: term for name, term in (terms | changes).items() if term}
    return pinn.Problem(LINE, terms, pieces={"a": LEFT, "b": RIGHT} if pieces is None else pieces)


def test_train_gives_one_field_with_a_kink_which_its_folder_keeps(tmp_path):
    run = train(wall(), optimizer=annealed(1500), steps=1500, out=tmp_path)
    assert set(run.summary["residuals"]) == {"law in a", "law in b", "ends", "joint"}
    values = run.predict(x=X)["u"]
    np.testing.assert_allclose(values, np.interp(X, [0, 0.5, 1], [0, 0.8, 1]), atol=1e-2)
    np.testing.assert_allclose(pinn.load(tmp_path).predict(x=X)["u"], values, atol=1e-6)

    def slopes(u, x):
        return u.within("a").d("x")(x), u.within("b").d("x")(x)

    again = pinn.load(tmp_path, problem=wall())
    np.testing.assert_allclose(again.evaluate(slopes, x=0.5), [1.6, 0.4], atol=3e-2)
    np.testing.assert_allclose(again.evaluate(slopes, x=0.8), [0.4, 0.4], atol=3e-2)
    with pytest.raises(ValueError, match="the pieces changed"):
        pinn.load(tmp_path, problem=wall({"b": RIGHT, "a": LINE - RIGHT}))


def test_solve_marches_through_time_with_a_thin_coat_and_a_gap_in_temperature():
    rod = pinn.Box(t=(0, 3), x=(0, 1.002))
    core, coat = pinn.Box(t=(0, 3), x=(0, 1)), pinn.Box(t=(0, 3), x=(1, 1.002))
    slope = 100 * np.cos(1)

    def exact(t, x, np=np):
        outer = np.sin(1) + 0.3 * np.cos(1)
        coated = outer * np.cos(10 * (x - 1)) + slope / 10 * np.sin(10 * (x - 1))
        return np.exp(-t) * np.where(x <= 1, np.sin(x), coated)

    def contact(u, t, x):
        inner, outer = u.within("core"), u.within("coat")
        flux = inner.d("x")(t, x)
        return outer(t, x) - inner(t, x) - 0.3 * flux, flux - outer.d("x")(t, x) / 100

    def heat(u, t, x):
        return u.d("t")(t, x) - jnp.where(x < 1, 1, 0.01) * u.d("x", "x")(t, x)

    given = lambda u, t, x: u(t, x) - exact(t, x, jnp)  # noqa: E731
    terms = {
        "heat": pinn.Term(heat, rod),
        "start": pinn.Term(given, rod.at(t=0)),
        "ends": pinn.Term(given, rod.boundary),
        "contact": pinn.Term(contact, core.boundary & coat.boundary),
    }
    run = solve(pinn.Problem(rod, terms, pieces={"core": core, "coat": coat}))
    t, x = np.meshgrid([0.4, 3], [0.3, 0.999, 1.001])
    assert run.success
    np.testing.assert_allclose(run.predict(t=t, x=x)["u"], exact(t, x), rtol=1e-5)


def at_joint(residual):
    return pinn.Term(residual, LINE.at(x=0.5))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pieces": {"a": LEFT, "b": pinn.Box(x=(0.499, 1))}}, "'a' and 'b' overlap at x = 0.499"),
        ({"pieces": {"a": LEFT, "b": pinn.Box(x=(0.50003, 1))}}, "leave a gap at x = 0.5"),
        ({"pieces": {"a": LEFT, "b": pinn.Box(x=(0.5, 2))}}, "'b' leaves the domain"),
        ({"pieces": {"a": LEFT, "b": pinn.Box(y=(0.5, 1))}}, "multiply it by what it lacks"),
        ({"pieces": {"a": LEFT, "bb": RIGHT}}, "unknown piece 'b'; did you mean 'bb'"),
        ({"joint": None}, "meet at x = 0.5, and no term holds there"),
        ({"joint": at_joint(lambda u, x: u(x))}, "name the side"),
        ({"joint": pinn.Term(joint, LEFT.boundary)}, "within 'b' at x = 0, outside that piece"),
    ],
)
def test_a_mistake_in_the_pieces_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        train(wall(**changes))


def test_rings_fill_a_ring():
    bore, pipe, coat = (pinn.Disk(x=0, y=0, radius=radius) for radius in (0.05, 0.055, 0.1))
    law = pinn.Term(lambda u, x, y: u(x, y), coat - bore)
    problem = pinn.Problem(coat - bore, {"law": law}, pieces={"a": pipe - bore, "b": coat - pipe})
    assert list(problem.terms) == ["law in a", "law in b"]


def test_a_joint_without_its_flux_is_warned_of():
    with pytest.raises(UserWarning, match="is the flux missing"):
        train(wall(joint=at_joint(lambda u, x: joint(u, x)[0])))


def test_train_warns_of_a_second_material_without_pieces():
    law = pinn.Term(lambda u, x: jnp.where(x < 0.5, 1, 4) * u.d("x", "x")(x), LINE)
    with pytest.raises(UserWarning, match=r"jumps near x = 0.5.*pieces="):
        train(pinn.Problem(LINE, {"law": law}))


@pytest.mark.parametrize("where", [RIGHT.boundary & LEFT.boundary, LINE.at(x=0.5)])
def test_each_side_of_a_joint_sees_its_own_coefficient(where):
    def fluxes(u, x):
        k = jnp.where(x < 0.5, 50, 0.04)
        strain = jnp.where(x < 0.5, 0, 1)
        a, b = u.within("a"), u.within("b")
        return a(x) - b(x), k * (a.d("x")(x) - strain) - k * (b.d("x")(x) - strain)

    terms = {
        "law": pinn.Term(lambda u, x: u.d("x", "x")(x), LINE),
        "faces": pinn.Term(lambda u, x: u(x) - 20 * x, LINE.boundary),
        "joint": pinn.Term(fluxes, where),
    }
    run = solve(pinn.Problem(LINE, terms, pieces={"a": LEFT, "b": RIGHT}))
    assert run.success
    assert run.predict(x=0.5)["u"] == pytest.approx(19.5 * 0.04 / 50.04, rel=1e-9)


@pytest.mark.parametrize(
    ("x", "pin"),
    [
        (0, pinn.Disk(x=0, y=0, radius=0.003)),
        (0, pinn.Box(x=(0, 1e-4), y=(0, 1e-4))),
        (100, pinn.Disk(x=100, y=0, radius=0.01)),
    ],
)
def test_a_small_piece_does_not_overlap_the_large_one_around_it(x, pin):
    plate = pinn.Box(x=(x - 1, x + 1), y=(-1, 1)) - pinn.Disk(x=x + 0.5, y=0.5, radius=0.2)
    terms = {"level": pinn.Term(lambda u, x, y: u(x, y), plate)}
    problem = pinn.Problem(plate, terms, pieces={"plate": plate - pin, "pin": pin})
    assert list(problem.terms) == ["level in plate", "level in pin"]
    with pytest.raises(ValueError, match="overlap"):
        pinn.Problem(plate, terms, pieces={"plate": plate, "pin": pin})
