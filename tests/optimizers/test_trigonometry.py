import jax
import numpy as np
import pytest

from acr_optax._trigonometry import sine_and_cosine

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("reach", [1, 30, 1e4])
def test_equals_numpy_to_rounding(dtype, reach):
    angles = np.random.default_rng(0).uniform(-reach, reach, 10_000).astype(dtype)
    results = jax.jit(sine_and_cosine)(angles)
    for result, exact in zip(results, (np.sin, np.cos), strict=True):
        assert result.dtype == dtype
        assert np.abs(result - exact(angles.astype(float))).max() < 3 * np.finfo(dtype).eps


def test_huge_angles_stay_bounded_and_bad_ones_give_nan():
    for result in jax.jit(sine_and_cosine)(np.float32([3e9, -1e30, np.inf, np.nan])):
        assert (np.abs(result[:2]) <= 1).all()
        assert np.isnan(result[2:]).all()
