"""Rules against closed forms, and against the divergence theorem."""

from math import acos, pi, sqrt
from pathlib import Path

import numpy as np
import pytest
from scipy.special import ellipe

from acr_optax.pinn import Ball, Box, Disk, Mesh, Points, Polygon
from acr_optax.pinn._geometry.quadrature import quadrature

MESHES = Path(__file__).parent / "meshes"
SQUARE, TIME = Box(x=(-1, 1), y=(-1, 1)), Box(t=(0, 3))
CUBE = Box(x=(-1, 1), y=(-1, 1), z=(0, 2))
DISK, HOLE = Disk(x=0, y=0), Disk(x=0.2, y=-0.1, radius=0.5)
BRACKET = Polygon(x=[0, 2, 2, 1, 1, 0], y=[0, 0, 1, 1, 2, 2])
WEDGE = Polygon(y=[0, 0, 3], x=[0, 3, 3])
BALL = Ball(x=0, y=0, z=1)
LENS = 2 * acos(0.5) - sqrt(3) / 2

# Each with its measure, and that of its boundary.
SOLIDS = {
    "interval": (lambda: Box(x=(1, 4)), 3, 2),
    "two intervals": (lambda: Box(x=(0, 4)) - Box(x=(1, 2)), 3, 4),
    "square": (lambda: SQUARE, 4, 8),
    "disk": (lambda: HOLE, pi / 4, pi),
    "bracket": (lambda: BRACKET, 3, 8),
    "wedge": (lambda: WEDGE, 4.5, 6 + sqrt(18)),
    "plate with a hole": (lambda: SQUARE - HOLE, 4 - pi / 4, 8 + pi),
    "hole that touches": (lambda: SQUARE - DISK, 4 - pi, 8 + 2 * pi),
    "thin ring": (lambda: DISK - Disk(x=0, y=0, radius=0.95), pi * 0.0975, 2 * pi * 1.95),
    "notch": (lambda: SQUARE - Disk(x=1, y=1, radius=0.5), 4 - pi / 16, 7 + pi / 4),
    "two disks": (lambda: DISK | Disk(x=0.6, y=0.8), 2 * pi - LENS, 8 * pi / 3),
    "disk less a wedge": (lambda: DISK - WEDGE, 7 * pi / 8, 2 + 7 * pi / 4),
    "two polygons": (lambda: BRACKET | WEDGE, 6, 10 + sqrt(8)),
    "two boxes": (lambda: SQUARE | Box(x=(0, 2), y=(0, 2)), 7, 12),
    "slight overlap": (lambda: SQUARE | Box(x=(1 - 1e-6, 2), y=(0, 1)), 5, 10),
    "ellipse": (lambda: Disk(x=1, y=0, radius=(1, 2)), 2 * pi, 8 * ellipe(0.75)),
    "lens": (lambda: DISK & Disk(x=0.6, y=0.8), LENS, 4 * pi / 3),
    "ball": (lambda: BALL, 4 * pi / 3, 4 * pi),
    "shell": (lambda: BALL - Ball(x=0.1, y=0, z=1, radius=0.5), 7 * pi / 6, 5 * pi),
    "cap": (lambda: BALL & Box(y=(0.5, 2)), 5 * pi / 24, 1.75 * pi),
    "dented cube": (lambda: CUBE - Ball(x=1, y=1, z=2), 8 - pi / 6, 24 - pi / 4),
    "mesh": (lambda: Mesh(MESHES / "pair-4.1-binary.msh"), 2, 10),
    "cut mesh": (lambda: Mesh(MESHES / "pair-4.1-binary.msh") - Box(x=(1.3, 3)), 1.3, 7.2),
    "cylinder": (lambda: DISK * Box(z=(0, 2)), 2 * pi, 6 * pi),
    "drilled cube": (lambda: CUBE - HOLE, 8 - pi / 2, 24 + 1.5 * pi),
    "blind hole": (lambda: CUBE - Disk(y=0, z=1, radius=0.5) * Box(x=(0, 2)), 8 - pi / 4, 24 + pi),
}


@pytest.mark.parametrize("name", SOLIDS)
def test_a_solid_and_its_boundary(name):
    make, measure, boundary_measure = SOLIDS[name]
    solid = make()
    inside, boundary = quadrature(solid, 29), quadrature(solid.boundary, 29)
    assert inside.weights.sum() == pytest.approx(measure, rel=1e-10)
    assert boundary.weights.sum() == pytest.approx(boundary_measure, rel=1e-10)
    assert inside.normals is None
    assert (inside.weights > 0).all()
    assert solid.contains(inside.points[::7]).all()

    rates = np.array([0.7, -1.3, 0.4])[: len(solid.coordinates)]
    order = [solid.boundary.coordinates.index(name) for name in solid.coordinates]
    outflow = (
        boundary.weights * np.exp(boundary.points[:, order] @ rates) @ boundary.normals[:, order]
    )
    divergence = inside.weights @ np.exp(inside.points @ rates) * rates
    np.testing.assert_allclose(outflow, divergence, rtol=1e-9)


PARTS = {
    "a point": (lambda: Box(x=(0, 1)).at(x=0.5), 1),
    "probes in time": (lambda: TIME * Points(x=[0, 1], y=2), 6),
    "a missing point": (lambda: SQUARE - Points(x=0, y=0), 4),
    "an edge": (lambda: SQUARE.at(x=1), 2),
    "a chord": (lambda: DISK.at(y=0.6), 1.6),
    "a line through a hole": (lambda: (SQUARE - HOLE).at(x=0.5), 1.2),
    "a step": (lambda: BRACKET.boundary.at(x=1), 1),
    "walls": (lambda: (SQUARE - HOLE).boundary - SQUARE.at(x=1), 6 + pi),
    "an arc": (lambda: DISK.boundary - Box(x=(0.5, 2)), 4 * pi / 3),
    "a shared edge": (lambda: (BRACKET - Polygon(x=[2, 3, 2], y=[0, 0, 1])).boundary, 8),
    "crossed cylinders": (lambda: Disk(x=0, y=0) & Disk(y=0, z=0), 16 / 3),
    "a moment": (lambda: (TIME * SQUARE - HOLE).at(t=1), 4 - pi / 4),
    "a boundary at a moment": (lambda: (TIME * SQUARE - HOLE).boundary.at(t=1), 8 + pi),
    "a boundary in time": (lambda: (TIME * (SQUARE - HOLE)).boundary.during(1, 3), 16 + 2 * pi),
    "a melting bar": (lambda: Polygon(t=[0, 2, 0], x=[0, 0, 2]).during(0, 1), 1.5),
    "a parallel": (lambda: BALL.boundary.at(z=1.6), 1.6 * pi),
    "a slice": (lambda: BALL.at(x=0.6), 0.64 * pi),
    "an interface": (lambda: (SQUARE - HOLE).boundary & HOLE.boundary, pi),
    "a picked arc": (lambda: DISK.boundary.where(lambda x, y: y > 2 * x), pi),
    "picked faces": (lambda: CUBE.boundary.where(lambda x, z: (x > 0.3) & (z < 0.7)), 3.78),
    "a ball in four dimensions": (lambda: Ball(x=0, y=0, z=0, w=0), pi**2 / 2),
    "a joint in time": (lambda: TIME * Mesh(MESHES / "pair-4.1-binary.msh").part("joint"), 3),
    "picked walls": (lambda: Mesh(MESHES / "pair.vtk").boundary.where(lambda x: x > 1.3), 3.8),
    "a surface's inside": (lambda: Mesh(MESHES / "cube.stl"), 1),
    "a torus": (lambda: DISK.boundary * Disk(u=0, v=0).boundary, 4 * pi**2),
    "eight dimensions": (lambda: Box(**dict.fromkeys("abcdefgh", (0, 2))), 256),
}


@pytest.mark.parametrize("name", PARTS)
def test_weights_sum_to_the_measure(name):
    make, measure = PARTS[name]
    rule = quadrature(where := make(), 15)
    assert rule.weights.sum() == pytest.approx(measure, rel=1e-10)
    assert where.contains(rule.points[::7]).all()
    assert (rule.normals is not None) == where.has_normals


def test_a_box_gets_the_plain_gauss_rule():
    rule, (nodes, weights) = quadrature(Box(x=(-1, 1)), 5), np.polynomial.legendre.leggauss(5)
    np.testing.assert_allclose([rule.points[:, 0], rule.weights], [nodes, weights], atol=1e-14)


def test_a_jump_at_a_known_boundary_costs_no_accuracy():
    rule = quadrature(SQUARE, 16, split_by=[HOLE])
    assert rule.weights @ HOLE.contains(rule.points) == pytest.approx(pi / 4, rel=1e-10)


def test_too_many_points_are_refused():
    with pytest.raises(MemoryError, match="the limit is 16,777,216"):
        quadrature(CUBE, 300)
