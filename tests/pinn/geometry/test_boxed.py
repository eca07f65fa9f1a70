"""Rules on the part of a shape that lies in a box."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from acr_optax import pinn
from acr_optax.pinn._geometry.boxed import Boxed

SQUARE, HOLE = pinn.Box(x=(0, 1), y=(0, 1)), pinn.Disk(x=0.4, y=0.5, radius=0.3)
TRIANGLE = pinn.Polygon(x=[0, 0.8, 0], y=[0, 0, 0.6])
BALL = pinn.Ball(x=0.5, y=0.4, z=0.5, radius=0.35)


def rules_of(where, ticks):
    boxed = Boxed(where, where.coordinates)
    for ranges in itertools.product(itertools.pairwise(ticks), repeat=len(where.coordinates)):
        if rule := boxed.rule(box := np.transpose(ranges).astype(float), 14, box):
            assert np.all((box[0] - 1e-9 <= rule.points) & (rule.points <= box[1] + 1e-9))
            yield rule


@pytest.mark.parametrize(
    ("where", "measure"),
    [
        (SQUARE - HOLE, 1 - 0.09 * np.pi),
        ((SQUARE - HOLE).boundary, 4 + 0.6 * np.pi),
        (TRIANGLE, 0.24),
        (TRIANGLE.boundary, 2.4),
        (SQUARE.at(y=0).where(lambda x: x > 0.7), 0.3),
        (HOLE.boundary * pinn.Box(t=(0, 1)), 0.6 * np.pi),
        (BALL.boundary, 0.49 * np.pi),
    ],
)
def test_the_boxes_of_an_uneven_grid_share_the_whole_measure(where, measure):
    total = sum(rule.weights.sum() for rule in rules_of(where, [0, 0.17, 0.45, 0.451, 1]))
    assert total == pytest.approx(measure, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "part", "measure"),
    [
        ("inlay-4.1.msh", lambda mesh: mesh.part("frame"), 8),
        ("inlay-4.1.msh", lambda mesh: mesh.part("frame").boundary * pinn.Box(t=(0, 2)), 32),
        ("mixed.msh", lambda mesh: mesh, 3),
        ("mixed.msh", lambda mesh: mesh.boundary, 14),
        ("cube.stl", lambda mesh: mesh, 1),
    ],
)
def test_so_they_do_on_a_mesh(name, part, measure):
    where = part(pinn.Mesh(Path(__file__).parent / "meshes" / name))
    total = sum(rule.weights.sum() for rule in rules_of(where, [0, 0.17, 0.45, 1.3, 3]))
    assert total == pytest.approx(measure, rel=1e-9)


def test_a_twisted_mesh_meets_the_divergence_theorem():
    fin, ticks = pinn.Mesh(Path(__file__).parents[3] / "docs/gallery/fin.msh"), [-20, -3, 1, 20, 50]
    volume = sum(rule.weights.sum() for rule in rules_of(fin, ticks))
    flux = sum(w @ (x * n).sum(1) for x, w, n in rules_of(fin.boundary, ticks))
    assert volume == pytest.approx(flux / 3, rel=1e-3)


def test_a_box_is_halved_along_a_wall_near_its_middle():
    corner = Boxed(SQUARE - pinn.Box(x=(0.501, 1), y=(0.9, 1)), "xy")
    np.testing.assert_array_equal(corner.middle(corner.bounds), [0.501, 0.5])


def test_a_tiny_box_on_a_circle_has_a_full_rule_with_normals():
    box = np.array([0.58, 0.74]) + np.array([[-1e-7], [1e-7]])
    rule = Boxed(HOLE.boundary, "xy").rule(box, 10, box)
    assert len(rule.weights) >= 10
    assert rule.weights.sum() == pytest.approx(2e-7 / 0.8, rel=1e-5)
    np.testing.assert_allclose(rule.normals, np.full((len(rule.weights), 2), [0.6, 0.8]), atol=1e-6)
