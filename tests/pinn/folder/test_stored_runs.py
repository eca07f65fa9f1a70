"""Run folders as each release wrote them. Never rewrite an archive; a new format adds its own:

python -m tests.pinn.folder.test_stored_runs [CASE]...
"""

import contextlib
import dataclasses
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import acr_optax
from acr_optax import pinn
from tests.pinn.helpers import LINE, STRIP, acr_pinn, fit, heat, train

STORED = Path(__file__).with_name("stored")
X = np.linspace(0.1, 0.9, 5)

pytestmark = pytest.mark.usefixtures("no_pictures")


def plain(**options):
    return train(heat(), optimizer=acr_optax.soap(1e-2), steps=30, log_every=10, **options)


def finish(**options):
    problem, polish = fit(lambda x: jnp.sin(9 * x)), pinn.GaussNewton(steps=14, batch_size=64)
    return train(problem, steps=10, polish=polish, sampling="adaptive", **options)


def march(**options):
    t = np.array([0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.85, 0.9, 0.95])  # 3, 1 and 5 rows a block
    x, known = np.linspace(0.2, 0.8, len(t)), heat()
    terms = {**known.terms, "sensors": pinn.Data(t=t, x=x, u=known.reference(t, x))}
    settings = {"march": 3, "balance": "grad_norm", "balance_every": 4, "sampling": "adaptive"}
    polish = pinn.GaussNewton(steps=20, batch_size=64)
    problem = pinn.Problem(STRIP, terms)
    return train(problem, steps=20, log_every=10, polish=polish, **settings, **options)


def decay():
    terms = {
        "decay": pinn.Term(lambda u, x, k: u.d("x")(x) + k * u(x), LINE),
        "readings": pinn.Data(x=X, u=np.exp(-2 * X)),
    }
    transforms = {"u": lambda raw, x: 1 + x * raw}
    return pinn.Problem(LINE, terms, unknowns={"k": 0.5}, transforms=transforms)


def unknowns(**options):
    return train(decay(), steps=30, log_every=10, seeds=2, **options)


def magni(**options):
    x = np.linspace(0, 1, 16)
    terms = {"readings": pinn.Data(x=x, u=np.sin(x) + (x > 0.75))}
    judge = pinn.Data(x=X, u=np.sin(X))
    weighting = pinn.Magni(regions=4, judge=judge, every=4, warmup=2, batch_size=32)
    return train(pinn.Problem(LINE, terms), steps=30, log_every=10, weighting=weighting, **options)


def command(out, callback):
    """The command cannot be stopped from within, so it is given more steps the second time."""
    keys = "model.width=8 model.depth=1 batch_size=32 optimizer.schedule=constant log_every=10"
    keys += f" optimizer.warmup=5 steps={20 if out.exists() else 10}"
    result = acr_pinn("train", "burgers", "--out", out, *(f"--set={key}" for key in keys.split()))
    assert result.exit_code == 0, result.output
    return pinn.load(out)


def solved(**options):
    time = pinn.Box(t=(0, 1))
    terms = {
        "swing": pinn.Term(lambda u, t: u.d("t", "t")(t) + 1e4 * (u(t) - 0.5), time),
        "start": pinn.Term(lambda u, t: (u(t), u.d("t")(t)), time.at(t=0)),
    }
    return pinn.solve(pinn.Problem(time, terms), progress=False, **options)


def on_cells(**options):
    problem = fit(lambda x: jnp.sqrt(abs(x - 0.4)))
    return pinn.solve(problem, tolerance=1e-4, progress=False, **options)


def switched(**options):
    time = pinn.Box(t=(0, 1))
    terms = {
        "lag": pinn.Term(lambda u, t: u.d("t")(t) + u(t) - jnp.where(t % 0.2 < 0.1, 1, 0), time),
        "start": pinn.Term(lambda u, t: u(t) - 0.3, time.at(t=0)),
    }
    return pinn.solve(pinn.Problem(time, terms), progress=False, **options)


def stepped(**options):
    return pinn.solve(heat(), tolerance=1e-3, progress=False, **options)


def in_units(**options):
    return train(fit(lambda x: 0.5 + 1e-2 * x), steps=30, log_every=10, units="auto", **options)


def readings(**options):
    x = np.linspace(0, 1, 12)
    terms = {
        "decay": pinn.Term(lambda u, x, k: u.d("x")(x) + k * u(x), LINE),
        "start": pinn.Term(lambda u, x: u(x) - 1, LINE.at(x=0)),
        "readings": pinn.Data(x=x, u=np.exp(-2 * x) + 0.01 * np.sin(40 * x)),
    }
    return pinn.solve(pinn.Problem(LINE, terms, unknowns={"k": 1}), progress=False, **options)


def layers():
    halves = {"left": pinn.Box(x=(0, 0.5)), "right": pinn.Box(x=(0.5, 1))}
    terms = {
        "values": pinn.Term(lambda u, x: u(x) - abs(x - 0.5), LINE),
        "joint": pinn.Term(
            lambda u, x: u.within("left")(x) - u.within("right")(x),
            halves["left"].boundary & halves["right"].boundary,
        ),
    }
    return pinn.Problem(LINE, terms, pieces=halves)


def pieces(**options):
    return train(layers(), optimizer=acr_optax.soap(1e-2), steps=30, log_every=10, **options)


@dataclasses.dataclass
class Case:
    train: Callable
    stopped_at: int
    reached: float = 1.0  # in time
    tolerance: float = 1e-4
    since: int = 1  # the first format that could hold it
    own_code: Callable | None = None


CASES = {
    "plain": Case(plain, 20),
    "finish": Case(finish, 20, tolerance=1e-3),
    "march_in_block_0": Case(march, 10, reached=1 / 3, tolerance=2e-2),
    "march_in_finish_of_block_1": Case(march, 70, reached=2 / 3, tolerance=2e-2),
    "unknowns": Case(unknowns, 20, own_code=decay),
    "magni": Case(magni, 20),
    "command": Case(command, 10),
    "solve": Case(solved, 6, reached=0.1, tolerance=1e-6, since=2),
    "units": Case(in_units, 20, since=2),
    "readings": Case(readings, 0, since=2),  # finished, as is the next
    "error_bars": Case(readings, 0, since=3),
    "pieces": Case(pieces, 20, since=3, own_code=layers),
    "cells": Case(on_cells, 17, since=3),
    "switches": Case(switched, 5, reached=0.1, tolerance=1e-6, since=4),
    "grid": Case(stepped, 1, tolerance=1e-3, since=4),
}


def answers(run, reached=1.0):
    points = {"t": reached * X, "x": X[::-1]}
    values = run.predict(**{name: points[name] for name in run.coordinates})["u"]
    return [*values.tolist(), *run.unknowns.values()]


def error_bars(run):
    return [*run.standard_errors.values(), *run.uncertainty(x=X)["u"].tolist()]


def unpack(archive, folder):
    shutil.unpack_archive(archive, folder, filter="data")
    return folder / "run"


def opened(out, problem):
    """With the problem's code, and without: but an older JAX cannot run the exported program."""
    if problem:
        yield pinn.load(out, problem=problem)
    if not problem or jax.__version_info__ >= (0, 10, 2):
        yield pinn.load(out)


@pytest.mark.parametrize(
    "archive", sorted(STORED.glob("*/*.tar.xz")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_it_predicts_and_resumes_as_in_its_own_release(archive, tmp_path):
    case, out = CASES[archive.name.removesuffix(".tar.xz")], unpack(archive, tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_bytes())
    for run in opened(out, case.own_code and case.own_code()):
        np.testing.assert_allclose(answers(run, case.reached), expected["saved"], atol=2e-6)
        if "error_bars" in expected:
            np.testing.assert_allclose(error_bars(run), expected["error_bars"], rtol=1e-5)

    rows = []
    resumed = case.train(out=out, callback=rows.append)
    assert all(row["step"] > case.stopped_at for row in rows), "it started again"
    # How many tries `solve` takes is no promise.
    assert resumed.success or list(resumed.metrics["step"]) == expected["steps"]
    for run in resumed, *opened(out, case.own_code and case.own_code()):
        np.testing.assert_allclose(answers(run), expected["resumed"], atol=case.tolerance)


def test_a_finished_run_of_format_1_takes_more_steps(tmp_path):
    out, x = unpack(STORED / "format_1.tar.xz", tmp_path), np.linspace(0, 1, 5)
    as_saved, once_resumed = np.loadtxt(tmp_path / "expected.txt")
    problem = fit(transforms={"u": lambda raw, x: x * raw})
    for run in opened(out, problem):
        np.testing.assert_allclose(run.predict(x=x)["u"], as_saved, atol=1e-6)
    options = {"steps": 18, "log_every": 15, "sampling": "adaptive", "out": out}
    resumed = train(problem, optimizer=acr_optax.soap(1e-2), **options)
    assert list(resumed.metrics["step"]) == [15, 18]
    np.testing.assert_allclose(resumed.predict(x=x)["u"], once_resumed, atol=1e-4)


def test_the_answer_of_time_stepping_is_stored_as_a_grid(tmp_path):
    run = pinn.load(unpack(STORED / "format_4/grid.tar.xz", tmp_path))
    assert type(run.model).__name__ == "Grid"


def test_every_format_has_the_cases_that_it_brought():
    # Imported here, so that an earlier release can run the rest of this file.
    from acr_optax.pinn._folder.storage import FORMAT_VERSION

    for version in range(1, FORMAT_VERSION + 1):
        stored = {path.name for path in (STORED / f"format_{version}").iterdir()}
        assert stored >= {f"{name}.tar.xz" for name in CASES if CASES[name].since == version}
        assert stored


def store(name, scratch):
    case, out = CASES[name], scratch / "archive" / "run"

    def stop(row):
        if row["step"] == case.stopped_at:
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        case.train(out=out, callback=stop)
    version = json.loads((out / "run.json").read_bytes())["format_version"]
    archive = STORED / f"format_{version}" / name
    if archive.with_suffix(".tar.xz").exists():
        return
    expected = {"saved": answers(pinn.load(out), case.reached)}
    if "standard_errors" in pinn.load(out).summary:
        expected["error_bars"] = error_bars(pinn.load(out))
    resumed = case.train(out=shutil.copytree(out, scratch / "copy"), callback=None)
    expected |= {"resumed": answers(resumed), "steps": list(map(int, resumed.metrics["step"]))}
    (out.parent / "expected.json").write_text(json.dumps(expected))

    for picture in out.rglob("*.png"):
        picture.unlink()
    for marker in out.rglob("commit_success.txt"):  # Orbax only asks whether it is there
        marker.write_text(marker.read_text().replace(f"{out.parent}/", ""))
    places = [str(place).encode() for place in (scratch, Path(acr_optax.__file__).parent, STORED)]
    for path in filter(Path.is_file, out.rglob("*")):
        assert not any(place in path.read_bytes() for place in places), path
    shutil.make_archive(archive, "xztar", out.parent)


if __name__ == "__main__":
    jax.config.update("jax_traceback_in_locations_limit", 0)  # keeps source paths out
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            store(name, Path(scratch).resolve())
