"""What each controller makes of one try."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

from acr_optax import pinn
from acr_optax.pinn._core import precision
from acr_optax.pinn._methods.spectral.newton import Fit, minimise
from acr_optax.pinn._methods.spectral.quadrature import CellQuadrature
from acr_optax.pinn._methods.spectral.spaces import Space
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.spectral.system import Linearisation
from acr_optax.pinn._methods.spectral.tiling import Tiles
from acr_optax.pinn._solve.cell_controller import CellController
from acr_optax.pinn._solve.controller import Aim, Candidate
from acr_optax.pinn._solve.method import Budget
from acr_optax.pinn._solve.mode_controller import ModeController
from acr_optax.pinn._solve.verdict import Finding
from tests.pinn.helpers import LINE, SPAN, decay, fit

SQUARE = pinn.Box(x=(0, 1), y=(0, 1))
AIM = Aim(1e-8)


@pytest.fixture(autouse=True)
def _on_host():
    with precision.on_host():
        yield


def of_modes(problem, has_successor=True):
    return ModeController(Statement(problem), 1e-6, has_successor)


def of_cells(problem, tolerance=1e-2, work=600):
    statement = Statement(problem)
    guess = ModeController(statement, tolerance, True).first().zero()
    return CellController(statement, tolerance, Budget(work), guess)


def tried(controller, space):
    return Candidate.of(minimise(controller.system(space, ()), space.zero().vector, 8))


def last_word(controller):
    """The finding that ends the refinement, and the last space before it."""
    space = controller.first()
    while isinstance(outcome := controller.refine(tried(controller, space), AIM), Space):
        space = outcome
    return outcome, space


def test_modes_are_added_only_along_the_axis_that_lacks_them():
    term = pinn.Term(lambda u, x, y: u(x, y) - jnp.sin(30 * y) - x, SQUARE)
    controller = of_modes(pinn.Problem(SQUARE, {"fit": term}))
    assert controller.refine(tried(controller, controller.first()), AIM).degrees == (14, 20)


def test_modes_hand_a_kink_to_the_cells_early_and_else_go_on():
    problem = fit(lambda x: jnp.abs(x - 0.3))
    (finding, early), (_, late) = (last_word(of_modes(problem, own)) for own in (True, False))
    assert finding is Finding.UNRESOLVED
    assert early.size < 50 < 800 < late.size


def test_a_smooth_residual_that_stays_is_a_contradiction():
    both = pinn.Term(lambda u, x: (u(x) - x, u(x) + x), LINE)
    assert last_word(of_modes(pinn.Problem(LINE, {"both": both})))[0] is Finding.NO_SOLUTION


def test_points_are_added_where_the_validation_finds_a_far_larger_residual():
    controller = of_modes(fit(lambda x: x + jnp.exp(-(((x - 0.37) / 1e-4) ** 2))))
    candidate = tried(controller, controller.first())
    assert candidate.residual < AIM.goal
    system = controller.with_more_points(controller.validated(candidate, (), AIM, False), AIM)
    assert np.sum(abs(system.terms["fit"].batch.points - 0.37) < 3e-4) > 10


def test_a_block_shrinks_until_its_modes_suffice_and_the_next_one_follows_it():
    controller = of_modes(decay(decay=pinn.Term(lambda u, t: u.d("t")(t) + 300 * u(t), SPAN)))
    candidate = tried(controller, controller.first())
    while candidate.residual > AIM.goal:
        candidate = tried(controller, controller.refine(candidate, AIM))
    stop = candidate.space.window[1]
    assert 5 < 300 * stop < 50
    assert controller.next_block(candidate, AIM, None, longest=np.inf).window[0] == stop
    assert np.ptp(controller.next_block(candidate, AIM, None, longest=1e-3).window) < 1.05e-3


def test_only_the_cell_with_a_cusp_is_split():
    controller = of_cells(fit(lambda x: (x + 1e-9) ** 0.5))
    finer = controller.refine(tried(controller, controller.first()), AIM)
    assert sorted(cell.tile[0, 0] for cell in finer.cells) == [0, 0.25, 0.5]


def test_on_cells_a_smooth_residual_is_a_contradiction_only_once_it_stays():
    controller = of_cells(fit(lambda x: x))
    space = controller.first()
    unfinished = Linearisation(controller.system(space, ()), space.zero().vector)
    candidate = Candidate.of(Fit(unfinished, None, converged=True, iterations=1))
    assert controller.refine(candidate, AIM) is space
    assert controller.refine(candidate, AIM) is Finding.NO_SOLUTION


def test_no_cell_has_more_influence_than_all_together_after_a_long_step():
    def law(u):
        return pinn.laplacian(u) - 1e3 * u() ** 2 * u.d("x")()

    terms = {
        "law": pinn.Term(law, SQUARE),
        "walls": pinn.Term(lambda u, x, y: u() - x * y, SQUARE.boundary),
    }
    controller = of_cells(pinn.Problem(SQUARE, terms))
    space = controller.first()
    start = np.random.default_rng(0).normal(size=space.size) * space.smoothness
    gains, influences = Candidate.of(minimise(controller.system(space, ()), start, 1)).sensitivity
    assert 0 < influences.max() < 10 * gains.max()


@pytest.mark.parametrize("work", [600, 1e-3])
def test_counted_work_decides_whether_a_block_may_be_refined(work):
    problem = decay(decay=pinn.Term(lambda u, t: u.d("t")(t) + 3000 * u(t), SPAN))
    controller = of_cells(problem, work=work)
    outcome = controller.refine(tried(controller, controller.first()), AIM)
    assert (outcome is Finding.OUT_OF_TIME) == (work < 1)


def test_a_part_of_a_budget_is_charged_to_the_whole_only_as_it_is_spent():
    whole = Budget(100)
    part = whole.part(60)
    part.spend(25)
    assert (part.left, whole.left, whole.part(90).left) == (35, 75, 75)


def plate(domain, reaction=0):
    def law(u, x, y):
        return u.d("x", "x")(x, y) + u.d("y", "y")(x, y) - reaction * u(x, y)

    return pinn.Problem(domain, {"law": pinn.Term(law, domain)})


@pytest.mark.parametrize("rounding", [-1e-12, 0, 1e-12])
def test_the_floor_of_a_slot_belongs_to_the_cell_under_it(rounding):
    quadrature = CellQuadrature(Statement(plate(SQUARE - pinn.Box(x=(0.4, 0.6), y=(0.5, 1)))), 8)
    above, below = (quadrature.cell(0, np.array([[0, y], [1, y + 0.5]])) for y in (0.5, 0))
    assert Tiles([above, below]).owners(0, np.array([[0.5, 0.5 + rounding]])).tolist() == [1]


@pytest.mark.parametrize(("reaction", "height"), [(0, 0.5), (1e6, 1)])
def test_a_thin_cell_gets_thinner_only_in_a_layer(reaction, height):
    problem = plate(SQUARE, reaction)
    controller = of_cells(problem)
    quadrature = CellQuadrature(Statement(problem), controller.first().degree)
    cells = [quadrature.cell(0, np.array([[0, 0], [0.01, 1]]))]
    space = dataclasses.replace(controller.first(), cells=cells)
    vector = 0.5 ** space.elements[0].basis.degrees[:, 0] * (
        space.elements[0].basis.degrees[:, 1] == 0
    )
    candidate = Candidate.of(
        Fit(Linearisation(controller.system(space, ()), vector), None, True, 0, 1)
    )
    np.testing.assert_allclose(controller.refine(candidate, AIM).cells[0].widths, [0.005, height])
