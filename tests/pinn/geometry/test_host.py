"""What the pipeline asks of a domain before it compiles anything."""

import functools
import operator

import jax
import numpy as np
import pytest

from acr_optax.pinn._geometry import Box, Disk, Points, Polygon, host_sample, is_extruded
from acr_optax.pinn._geometry.columns import DOUBLE

TIME = Box(t=(0, 2))
SQUARE = Box(x=(0, 2), y=(0, 2))
BLOCK = Box(t=(0, 2), x=(0, 2), y=(0, 2))
HOLE = Disk(x=0.5, y=0.75, radius=0.25)
CHANNEL = BLOCK - HOLE


@pytest.mark.parametrize(
    "build",
    [
        lambda: BLOCK,
        lambda: BLOCK.boundary,
        lambda: BLOCK.at(x=0) | BLOCK.at(y=2),
        lambda: TIME * Points(x=[1, 2]),
        lambda: (TIME * (SQUARE - HOLE)).boundary,
        lambda: CHANNEL.at(t=0),
        lambda: CHANNEL.during(0.5, 1),
        lambda: CHANNEL.boundary - CHANNEL.at(x=0),
    ],
)
def test_an_extruded_domain_holds_its_points_at_any_of_its_times(build):
    domain = build()
    assert is_extruded(domain)
    points, _ = host_sample(domain, 200)
    points[:, 0] = np.random.default_rng(0).uniform(*domain.bounds["t"], len(points))
    assert domain.contains(points).all()


@pytest.mark.parametrize(
    "build",
    [
        lambda: SQUARE,
        lambda: Points(t=[0, 1], x=0),
        lambda: Polygon(t=[0, 1, 1, 0], x=[0, 0, 2, 1]).boundary * Box(y=(0, 1)),
        lambda: BLOCK.at(x=0) | BLOCK.at(x=2).during(0, 1),
        lambda: Box(t=(0, 1)) | Box(t=(2, 3)),
        lambda: BLOCK - Box(t=(0, 1)) * HOLE,
        lambda: (BLOCK - Box(t=(0, 1)) * HOLE).boundary,
        lambda: BLOCK - Disk(t=1, x=1, radius=1.1),
    ],
)
def test_a_domain_that_changes_with_time_is_not_extruded(build):
    assert not is_extruded(build())


def test_a_host_sample_obeys_the_divergence_theorem_without_jax():
    with jax.transfer_guard("disallow_explicit"):
        points, normals = host_sample(CHANNEL.boundary, 5000)
    assert 4950 < len(points) <= 5000
    assert points.dtype == normals.dtype == np.float64
    flux = (8 + np.pi / 2) * points[:, 1:].T @ normals / len(points)
    np.testing.assert_allclose(flux, (4 - np.pi / 16) * np.eye(2), atol=0.02)


def test_a_thin_domain_gives_a_point():
    ring = Disk(x=0, y=0) - Disk(x=0, y=0, radius=0.99)
    points, normals = host_sample(ring, 1)
    assert (points.shape, normals) == ((1, 2), None)
    assert 0.99 <= np.hypot(*points[0]) <= 1


def test_a_finite_set_comes_whole_or_evenly_thinned():
    assert host_sample(Points(x=[3, 1, 2]), 9)[0].tolist() == [[3], [1], [2]]
    x, y = np.meshgrid(np.arange(20), np.arange(20))
    points, _ = host_sample(Points(x=x, y=y), 20)
    assert len(points) == 20
    assert min(len(np.unique(column)) for column in points.T) >= 10


def test_points_near_one_of_many_holes_are_told_as_by_their_distances():
    centres = np.stack(np.meshgrid([0.4, 1, 1.6], [0.5, 1.5]), -1).reshape(-1, 2)
    holes = functools.reduce(operator.or_, (Disk(x=x, y=y, radius=0.2) for x, y in centres))
    offsets = np.random.default_rng(0).uniform(-0.25, 0.25, (200, 2))
    for points in (*(centre + offsets for centre in centres), 1 + offsets / 10):
        distances = np.linalg.norm(points[:, None] - centres, axis=-1).min(1)
        found = holes._shape.holds(dict(zip("xy", points.T, strict=True)), DOUBLE)
        np.testing.assert_array_equal(found, distances <= 0.2)
