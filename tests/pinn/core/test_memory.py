import sys

import psutil
import pytest

from acr_optax import pinn
from acr_optax.pinn._core import memory, parallel
from tests.pinn.helpers import fit, heat, train

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")
LARGE = pinn.MLP(4096, 4)  # 0.2 GB of weights


@on_linux
@pytest.mark.parametrize(
    ("group", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_the_limit_of_a_cgroup_counts(tmp_path, monkeypatch, group, file):
    for name, text in {"proc/self/cgroup": group, f"sys/fs/cgroup/{file}": "500000000"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_SYSTEM", tmp_path)
    with pytest.raises(MemoryError, match=r"the limit is 0\.5 GB"):
        train(fit(), LARGE)


@on_linux
def test_ulimit_counts():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 10**9, before[1]))
    try:
        with pytest.raises(MemoryError, match=r"the limit is [01]\.\d GB"):
            train(fit(), LARGE)
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


def test_the_activations_of_an_accelerators_chunk_count(monkeypatch):
    monkeypatch.setattr(memory, "_host_limits", lambda: [5e7])
    options = {"model": pinn.MLP(128, 2), "batch_size": 16_384, "steps": 1}
    train(heat(), **options)
    monkeypatch.setattr(parallel, "chunk_size", lambda: 16_384)
    with pytest.raises(MemoryError, match="training needs about"):
        train(heat(), **options)
