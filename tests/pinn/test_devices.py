import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from acr_optax import pinn
from tests.pinn import on_devices


def launch(devices, *arguments):
    command = [sys.executable, "-m", on_devices.__name__, *map(str, arguments)]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen(command, env=environment, cwd=Path(__file__).parents[2])


def finish(*processes):
    try:
        assert [process.wait(timeout=300) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def losses():
    return on_devices.run(None, 30).metrics["loss"]


def test_eight_devices_equal_one(tmp_path, losses):
    finish(launch(8, tmp_path))
    run = pinn.load(tmp_path)
    assert run.summary["device"].startswith("8 x")
    np.testing.assert_allclose(run.metrics["loss"], losses[:2], rtol=1e-5)
    assert losses[1] < 0.99 * losses[0]


def test_two_processes_equal_one_and_resume(tmp_path, losses):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    finish(*(launch(1, tmp_path, address, process) for process in range(2)))
    run = pinn.load(tmp_path)
    assert run.summary["device"].startswith("2 x")
    np.testing.assert_allclose(run.metrics["loss"], losses, rtol=1e-5)
