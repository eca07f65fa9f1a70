"""No work is lost to a signal, a second job, a damaged file or a closed pipe."""

import errno
import os
import shutil
import signal
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from acr_optax import pinn
from acr_optax.pinn._folder import checkpoints
from acr_optax.pinn._results import plots
from tests.pinn.helpers import TINY, decay, files_of, fit, solve, train

X = np.linspace(0, 1, 11)
PROBLEM = fit(transforms={"u": lambda raw, x: x * raw})


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr(plots, "pictures", lambda *_: [])


def run_in(out, **options):
    return train(PROBLEM, out=out, **{"steps": 30, "log_every": 10} | options)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    out = tmp_path_factory.mktemp("original")
    return out, run_in(out, checkpoint_every=10).predict(x=X)


@pytest.fixture
def saved(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "run")


def test_sigterm_saves_as_ctrl_c_does(tmp_path, original):
    def terminate(row):
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL, "it would end the tests"
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit, match="143"):
        run_in(tmp_path, callback=terminate)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert list(pinn.load(tmp_path).metrics["step"]) == [10]
    np.testing.assert_equal(run_in(tmp_path).predict(x=X), original[1])


@pytest.mark.parametrize("driver", [train, solve])
def test_ctrl_c_waits_for_the_save_however_often_it_is_pressed(driver, tmp_path, monkeypatch):
    def save(*arguments, plain=checkpoints.save):
        signal.raise_signal(signal.SIGINT)
        plain(*arguments)

    monkeypatch.setattr(checkpoints, "save", save)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # off in background jobs
    try:
        with pytest.raises(KeyboardInterrupt):
            driver(decay(), out=tmp_path)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
    np.testing.assert_equal(pinn.load(tmp_path).predict(t=X), driver(decay()).predict(t=X))


@pytest.mark.parametrize("name", ["[2026] thesis", "a**b?"])
def test_a_path_is_no_pattern(name, tmp_path, original):
    out = tmp_path / name / "run"
    run_in(out, steps=20)
    run_in(out)
    np.testing.assert_equal(pinn.load(out).predict(x=X), original[1])
    assert (out / "checkpoints/30/params/manifest.ocdbt").exists(), "Orbax itself needs this"


def test_a_folder_that_an_earlier_release_wrote_under_brackets_resumes(tmp_path, original):
    out, rows = tmp_path / "[2026] thesis", []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints, "_LiteralPath", Path)
        written = run_in(out, steps=20)
    before = files_of(out)
    np.testing.assert_allclose(pinn.load(out).predict(x=X)["u"], written.predict(x=X)["u"], 1e-6)
    assert files_of(out) == before
    np.testing.assert_equal(run_in(out, callback=rows.append).predict(x=X), original[1])
    assert [row["step"] for row in rows] == [30]


def test_a_transform_that_jax_cannot_export_costs_no_weights(tmp_path):
    def wall(raw, x):
        like = jax.ShapeDtypeStruct((), x.dtype)
        return raw * jax.pure_callback(np.sqrt, like, x, vmap_method="expand_dims")

    problem = fit(transforms={"u": wall})
    with pytest.warns(UserWarning, match="cannot export the solution.*problem="):
        run = train(problem, out=tmp_path)
    with pytest.raises(ValueError, match="problem="):
        pinn.load(tmp_path)
    np.testing.assert_equal(pinn.load(tmp_path, problem=problem).predict(x=X), run.predict(x=X))


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_gets_a_warning(code, saved, monkeypatch):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    (saved / ".lock").write_text("4242\nanother-host\n")  # as a killed job left it
    with pytest.warns(UserWarning, match="cannot lock"):
        assert run_in(saved, steps=40).summary["steps"] == 40


def test_a_second_job_is_refused_while_the_first_runs(tmp_path):
    def second_job(row):
        before = files_of(tmp_path)
        with pytest.raises(FileExistsError, match="in use by another job"):
            run_in(tmp_path)
        assert files_of(tmp_path) == before

    assert run_in(tmp_path, steps=10, callback=second_job).summary["steps"] == 10


@pytest.mark.parametrize("part", ["params", "progress"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(saved, original, part):
    for path in files_of(saved / "checkpoints/30" / part):
        os.truncate(path, path.stat().st_size // 2)
    with pytest.warns(UserWarning, match="damaged; using that of step 20"):
        assert list(pinn.load(saved).metrics["step"]) == [10, 20]
    with pytest.warns(UserWarning, match="damaged; using that of step 20"):
        run_in(saved)
    whole = pinn.load(saved, problem=PROBLEM)
    np.testing.assert_equal(whole.predict(x=X), original[1])


def test_a_run_whose_checkpoints_are_all_damaged_is_not_overwritten(saved):
    for path in files_of(saved / "checkpoints"):
        path.write_bytes(b"")
    before = files_of(saved)
    with pytest.raises(ValueError, match=r"every checkpoint .* is damaged"):
        run_in(saved)
    assert files_of(saved) == before


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"from the future")])
def test_the_weights_open_without_the_exported_program(saved, original, harm):
    harm(saved / "solution.jaxexport")
    with pytest.raises(ValueError, match=r"pinn.load\(out, problem=..., model=...\)"):
        pinn.load(saved)
    np.testing.assert_equal(pinn.load(saved, problem=PROBLEM, model=TINY).predict(x=X), original[1])


def test_config_yaml_tells_what_was_trained(saved):
    before = (saved / "config.yaml").read_text()
    run_in(saved, log_every=7)
    assert (saved / "config.yaml").read_text() == before
    run_in(saved, log_every=7, steps=31)
    assert "log_every: 7" in (saved / "config.yaml").read_text()


def test_training_goes_on_while_a_spreadsheet_locks_the_metrics(saved, monkeypatch):
    def replace(self, target, plain=Path.replace):
        if Path(target).name == "metrics.csv":
            raise PermissionError(13, "in use by another process")
        return plain(self, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.warns(UserWarning, match="metrics.csv is not up to date"):
        run_in(saved, steps=50, checkpoint_every=10)
    assert pinn.load(saved).summary["steps"] == 50


def test_training_goes_on_when_its_reader_has_gone(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", pipe)
        assert run_in(None, progress=True).summary["steps"] == 30


def test_the_address_of_a_bucket_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for out in "gs://bucket/run", Path("gs://bucket/run"):
        with pytest.raises(ValueError, match="is an address"):
            run_in(out)
    assert not list(tmp_path.iterdir())
