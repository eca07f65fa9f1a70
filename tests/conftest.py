import jax
import pytest

# A silent broadcast is how an (N,) array meets an (N, 1) one and trains on nonsense.
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield
