import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from acr_optax import pinn
from acr_optax.pinn._config import presets
from tests.helpers import users_environment
from tests.pinn.helpers import acr_pinn, files_of

PROBLEM = """
from acr_optax import pinn

line = pinn.Box(x=(0, 1))
problem = pinn.Problem(
    line,
    {"slope": pinn.Term(lambda u, x, k: u.d("x")(x) - k, line), "sensors": pinn.Data("u.csv")},
    unknowns={"k": 1},
    transforms={"u": lambda raw, x: x * raw},
)
"""
CONFIG = """
problem: slope.py:problem
steps: 600
batch_size: 16
checkpoint_every: 200
model: {width: 8, depth: 1}
optimizer: {name: adam, rectifier: none, learning_rate: 3e-2, b1: 0.9, warmup: 0}
"""
# Dies by SIGKILL just before Orbax would rename the second checkpoint into place.
KILLED_IN_A_SAVE = """
import os, signal, sys

def kill(event, arguments):
    if event == "os.rename" and os.path.basename(arguments[1]) == "400":
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill)
from acr_optax.pinn.cli import app
app()
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "slope.py").write_text(PROBLEM)
    (folder / "slope.yaml").write_text(CONFIG)
    (folder / "u.csv").write_text("Rig 4\n\nX;U\n0,25;0,5\n0,5;1,0\n1,0;2,0\n")
    return folder


@pytest.fixture(scope="module")
def trained(project):
    return acr_pinn("train", project / "slope.yaml", "--out", project / "run", "--seeds", 2)


def test_a_users_problem_trains_as_an_ensemble_and_shows_plain_progress(project, trained):
    assert trained.exit_code == 0
    assert "step 600/600  loss" in trained.stderr
    assert "\x1b" not in trained.stderr
    assert "over 2 seeds" in trained.stdout
    assert "residual of 'slope' on fresh points" in trained.stdout
    summary = json.loads((project / "run/summary.json").read_text())
    assert summary["unknowns"]["k"] == pytest.approx(2, rel=2e-2)


@pytest.mark.usefixtures("trained")
def test_predict_prints_csv_from_another_folder(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "points.csv").write_text("\ufeffname,x\r\na,0.5\r\n\r\nb,0\r\n", encoding="utf-8")
    header, *rows = acr_pinn("predict", project / "run", "points.csv").stdout.splitlines()
    assert header == "x,u,u_std"
    table = np.array([row.split(",") for row in rows], np.float32)
    np.testing.assert_array_equal(table[:, 1], pinn.load(project / "run").predict(x=[0.5, 0])["u"])
    np.testing.assert_allclose(table[:, :2], [[0.5, 1], [0, 0]], atol=2e-2)


@pytest.mark.usefixtures("trained")
def test_the_same_command_resumes_after_a_kill_during_a_save(project, tmp_path, no_pictures):
    arguments = ["train", project / "slope.yaml", "--out", tmp_path, "--seeds", "2"]
    one_device = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_A_SAVE, *arguments], env=one_device)
    assert killed.returncode == -signal.SIGKILL

    assert "resuming at step 200 of 600" in acr_pinn(*arguments).stderr
    assert (tmp_path / "metrics.csv").read_bytes() == (project / "run/metrics.csv").read_bytes()
    runs = pinn.load(tmp_path), pinn.load(project / "run")
    np.testing.assert_equal(*(run.members(x=np.linspace(0, 1, 9)) for run in runs))


@pytest.mark.usefixtures("trained")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train burger --out run", "did you mean 'burgers'"),
        ("train missing.yaml --out run", "no file 'missing.yaml'"),
        ("train slope.yaml --out run --set modle.width=3", "did you mean 'model'"),
        ("train slope.yaml --out run --set \x1b[2J=3", "unknown key '\\x1b[2J'"),
        ("train slope.yaml --out run --set problem=gone.py:problem", "no problem file"),
        ("train slope.yaml --out run --set problem=slope.py:line", "must be a pinn.Problem"),
        ("train slope.yaml --out run --set model.width=2e6 --set model.depth=2", "the limit is"),
        ("train slope.yaml --out run", "seeds changed from 2 to 1"),
        ("train slope.yaml --out run --seeds 2 --set optimizer.name=soap", "optimizer.name"),
        ("train slope.yaml --out .", "not a run folder"),
        ("train slope.yaml --out u.csv", "not a run folder"),
        ("predict nowhere u.csv", "holds no run"),
        ("predict run missing.csv", "missing.csv"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(project, monkeypatch, command, message):
    monkeypatch.chdir(project)
    before = files_of(project)
    result = acr_pinn(*command.split())
    assert result.exit_code == 1
    (line,) = result.stderr.splitlines()
    assert message in line
    assert files_of(project) == before


def test_an_error_in_a_problem_file_gives_its_line(project, tmp_path):
    (tmp_path / "typo.py").write_text("\nproblem = pin.Problem()\n")
    result = acr_pinn("train", project / "slope.yaml", "--set", f"problem={tmp_path}/typo.py")
    assert result.stderr == "error: typo.py, line 2: name 'pin' is not defined\n"


def test_list_describes_every_preset():
    lines = acr_pinn("list").stdout.splitlines()
    assert [line.split()[0] for line in lines] == list(presets.files())
    assert all(len(line.split()) > 3 for line in lines)


def test_the_cache_goes_on_after_a_kill_in_the_middle_of_an_entry(tmp_path):
    (tmp_path / "jit_step-0-cache").write_bytes(b"cut sh")
    script = """
import pathlib, sys, jax, platformdirs
from acr_optax.pinn.cli import app

platformdirs.user_cache_path = lambda name: pathlib.Path(sys.argv[1])
app(["list"], standalone_mode=False)
jax.jit(lambda x: 2 * x)(1.0)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], env=users_environment(), check=True)
    assert [entry.name.split("-")[0] for entry in tmp_path.glob("*-cache")] == ["jit__lambda"]
