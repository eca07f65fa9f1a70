import os
import tempfile

import jax
import pytest

# Test programs are tiny, and compiling them is most of the time. Subprocesses inherit all this.
compiled = tempfile.TemporaryDirectory()  # one for each worker, since JAX writes without a lock
for name, value in {
    "jax_disable_most_optimizations": True,
    "jax_compilation_cache_dir": compiled.name,
    "jax_persistent_cache_min_compile_time_secs": 0.05,
}.items():
    os.environ[name.upper()] = str(value)
    jax.config.update(name, value)
os.environ["XLA_FLAGS"] = (
    "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1 "
    + os.environ.get("XLA_FLAGS", "")
)

# A silent broadcast is how an (N,) array meets an (N, 1) one and trains on nonsense.
jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_unconfigure():
    compiled.cleanup()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield
