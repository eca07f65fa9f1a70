"""Run folders as each release wrote them. Never rewrite an archive; a new format adds one.

python -m tests.pinn.test_stored_runs
"""

import shutil
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest

import acr_optax
from acr_optax import pinn
from acr_optax.pinn._folder.storage import FORMAT_VERSION
from tests.pinn.helpers import fit, train

STORED = Path(__file__).with_name("stored")
X = np.linspace(0, 1, 5)


def train_into(out, steps):
    problem = fit(transforms={"u": lambda raw, x: x * raw})
    options = {"steps": steps, "log_every": 15, "sampling": "adaptive", "out": out}
    return train(problem, optimizer=acr_optax.soap(1e-2), **options)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_it_predicts_and_resumes_as_in_its_own_release(version, tmp_path):
    shutil.unpack_archive(STORED / f"format_{version}.tar.xz", tmp_path, filter="data")
    as_saved, once_resumed = np.loadtxt(tmp_path / "expected.txt")
    np.testing.assert_allclose(pinn.load(tmp_path / "run").predict(x=X)["u"], as_saved, atol=1e-6)
    resumed = train_into(tmp_path / "run", steps=18)
    assert list(resumed.metrics["step"]) == [15, 18]
    np.testing.assert_allclose(resumed.predict(x=X)["u"], once_resumed, atol=1e-4)


if __name__ == "__main__":
    jax.config.update("jax_traceback_in_locations_limit", 0)  # keeps source paths out
    with tempfile.TemporaryDirectory() as folder:
        runs = train_into(Path(folder, "run"), steps=15), train_into(None, steps=18)
        np.savetxt(Path(folder, "expected.txt"), [run.predict(x=X)["u"] for run in runs])
        for picture in Path(folder).rglob("*.png"):
            picture.unlink()
        shutil.make_archive(STORED / f"format_{FORMAT_VERSION}", "xztar", folder)
