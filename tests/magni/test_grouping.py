import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import magni

CLOUD = np.random.default_rng(0).uniform(size=(200, 3)).astype(np.float32)


def distances(points, centres):
    return np.linalg.norm(np.asarray(points)[:, None] - np.asarray(centres)[None], axis=-1)


def test_centres_start_in_the_middle_and_go_to_the_farthest_point():
    points = np.array([[0.0, 0.0], [1.0, 1.0], [5.0, 0.0], [0.0, 3.0]])
    assert_array_equal(magni.epsilon_net(points, 3), [[1, 1], [5, 0], [0, 3]])
    assert_array_equal(magni.epsilon_net(points, 1), [[1, 1]])


def test_a_radius_gives_a_net_that_covers_and_is_separated():
    centres = jax.jit(lambda radius: magni.epsilon_net(CLOUD, 250, radius=radius))(0.4)
    used = np.unique(centres, axis=0)
    assert distances(CLOUD, used).min(axis=1).max() <= 0.4
    assert distances(used, used)[np.triu_indices(len(used), 1)].min() > 0.4
    assert set(magni.assign_regions(CLOUD, centres).tolist()) == set(range(len(used)))


def test_points_go_to_their_nearest_centre_also_under_vmap():
    def regions(points):
        return magni.assign_regions(points, magni.epsilon_net(points, 5))

    clouds = CLOUD.reshape(2, 100, 3)
    for cloud, found in zip(clouds, jax.jit(jax.vmap(regions))(clouds), strict=True):
        assert_array_equal(found, distances(cloud, magni.epsilon_net(cloud, 5)).argmin(axis=1))


def test_time_blocks_include_their_left_edge_and_clamp():
    times = np.array([-9.0, 2.0, 3.9, 4.0, 7.9, 8.0, 99.0])
    assert_array_equal(magni.assign_time_blocks(times, 3, start=2, end=8), [0, 0, 0, 1, 2, 2, 2])


def test_windows_by_hand():
    # The default width is 1, so the logits at x = 0 are 0 and -2.
    near = 1 / (1 + np.exp(-2))
    assert_allclose(magni.partition_of_unity(0.0, np.array([0.0, 2.0])), [near, 1 - near], 1e-6)
    windows = magni.partition_of_unity(0.0, np.array([0.0, 1.0, 0.0]), width=0.5)
    assert_allclose(windows, [near, 1 - near, 0], 1e-6)


@pytest.mark.parametrize("centres", [CLOUD[:1], CLOUD[:6], CLOUD[[0, 1, 0]]])
def test_windows_sum_to_one_and_are_smooth_at_the_centres_and_far_away(centres):
    points = np.vstack([centres, CLOUD[-3:], 1e3 * CLOUD[-3:]])

    def windows(point):
        return magni.partition_of_unity(point, centres)

    assert_allclose(jax.jit(windows)(points).sum(axis=1), 1, 1e-5)
    assert np.isfinite(jax.jit(jax.vmap(jax.hessian(windows)))(points)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: magni.epsilon_net(CLOUD[:4], 9), "num_regions is 9, more regions than the 4"),
        (lambda: magni.epsilon_net(CLOUD, 0), "num_regions is 0"),
        (lambda: magni.epsilon_net(CLOUD, 3, radius=-1.0), "radius is -1"),
        (lambda: magni.epsilon_net(CLOUD[:0], 1), r"points has shape \(0, 3\)"),
        (lambda: magni.epsilon_net(np.array([0, np.nan]), 1), r"points\[1\] is nan"),
        (lambda: magni.assign_regions(CLOUD[:, :1], CLOUD[:2]), "give each point 3 coordinates"),
        (lambda: magni.assign_time_blocks(0.5, 2, start=1, end=1), "end - start is 0"),
        (lambda: magni.partition_of_unity(CLOUD, CLOUD[:2], width=0), "width is 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_traced_count_is_refused():
    with pytest.raises(TypeError, match=r"(?s)num_regions is .* static"):
        jax.jit(magni.epsilon_net)(jnp.arange(4.0), 2)
