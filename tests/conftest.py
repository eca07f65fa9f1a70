import os

import jax
import pytest

# Test programs are tiny, and compiling them is most of the time. Subprocesses inherit this.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
jax.config.update("jax_disable_most_optimizations", True)

# A silent broadcast is how an (N,) array meets an (N, 1) one and trains on nonsense.
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield
