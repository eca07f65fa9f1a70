"""Rules on the part of a shape that lies in a box."""

import itertools

import numpy as np
import pytest

from acr_optax import pinn
from acr_optax.pinn._geometry.boxed import Boxed

SQUARE, HOLE = pinn.Box(x=(0, 1), y=(0, 1)), pinn.Disk(x=0.4, y=0.5, radius=0.3)
TRIANGLE = pinn.Polygon(x=[0, 0.8, 0], y=[0, 0, 0.6])
BALL = pinn.Ball(x=0.5, y=0.4, z=0.5, radius=0.35)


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
    boxed, ticks, total = Boxed(where, where.coordinates), [0, 0.17, 0.45, 0.451, 1], 0
    for ranges in itertools.product(itertools.pairwise(ticks), repeat=len(where.coordinates)):
        if rule := boxed.rule(box := np.transpose(ranges), 14, box):
            assert np.all((box[0] - 1e-12 <= rule.points) & (rule.points <= box[1] + 1e-12))
            total += rule.weights.sum()
    assert total == pytest.approx(measure, rel=1e-4)


def test_a_tiny_box_on_a_circle_has_a_full_rule_with_normals():
    box = np.array([0.58, 0.74]) + np.array([[-1e-7], [1e-7]])
    rule = Boxed(HOLE.boundary, "xy").rule(box, 10, box)
    assert len(rule.weights) >= 10
    assert rule.weights.sum() == pytest.approx(2e-7 / 0.8, rel=1e-5)
    np.testing.assert_allclose(rule.normals, np.full((len(rule.weights), 2), [0.6, 0.8]), atol=1e-6)
