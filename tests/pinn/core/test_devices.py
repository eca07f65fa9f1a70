import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from acr_optax import pinn
from tests.pinn.core import on_devices


def launch(devices, *arguments):
    command = [sys.executable, "-m", on_devices.__name__, *map(str, arguments)]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen(command, env=environment, cwd=Path(__file__).parents[3])


def finish(*processes):
    try:
        assert [process.wait(timeout=300) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def losses():
    return on_devices.run(None, 30, on_devices.FINISH).metrics["loss"]


def assert_same_losses(run, losses):
    *descent, finish = run.metrics["loss"]
    np.testing.assert_allclose(descent, losses[:-1], rtol=1e-5)
    assert finish == pytest.approx(losses[-1], rel=1e-2)
    assert 2 * finish < descent[1] < 0.99 * descent[0]


def test_eight_devices_equal_one(tmp_path, losses):
    finish(launch(8, tmp_path))
    run = pinn.load(tmp_path)
    assert run.summary["device"].startswith("8 x")
    assert_same_losses(run, losses)


@pytest.mark.slow
def test_two_processes_equal_one_and_resume(tmp_path, losses):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    finish(*(launch(1, tmp_path, address, process) for process in range(2)))
    run = pinn.load(tmp_path)
    assert run.summary["device"].startswith("2 x")
    assert_same_losses(run, losses)


@pytest.mark.slow
def test_magni_ends_on_two_devices(tmp_path):
    """Its batched factorisations could fill the CPU's threads and wait for a free one."""
    changes = ["steps=20", "weighting.warmup=10", "weighting.judge=equation", "polish=none"]
    changes += ["weighting.regions=5", "model.depth=2", "model.width=12", "batch_size=64"]
    command = [Path(sys.executable).with_name("acr-pinn"), "train", "burgers_inverse"]
    command += ["--out", tmp_path, "--seeds", "2", *(f"--set={change}" for change in changes)]
    finish(subprocess.Popen(command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"}))
    assert len(pinn.load(tmp_path).summary["weights"]) == 5
