"""A run gives no numbers where its domain is not."""

from pathlib import Path

import meshio
import numpy as np
import pytest
import trimesh

from acr_optax import pinn
from acr_optax.pinn._geometry import host_sample
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._results import paraview
from acr_optax.pinn._results.outline import Outline
from tests.pinn.helpers import train
from tests.pinn.results.made_up import made_up

SQUARE = pinn.Box(x=(0, 1), y=(0, 1))
PLATE = SQUARE - pinn.Disk(x=0.5, y=0.5, radius=0.2)
ANGLES = np.linspace(0, 2 * np.pi, 200)


def layout_of(domain, **keywords):
    return Layout.of(pinn.Problem(domain, {"a": pinn.Term(lambda u: 0, domain)}, **keywords))


def excluded(domain, points):
    return Outline.of(domain, layout_of(domain)).excludes(np.array(points, float)).tolist()


def test_values_in_a_hole_are_nan_and_those_on_its_rounded_boundary_are_not():
    run = made_up(PLATE)
    for values in run.predict, lambda **at: {"u": run.evaluate(lambda u, x, y: u(x, y), **at)}:
        with pytest.warns(UserWarning, match="1 of 2 points .* such as x = 0.6, y = 0.5"):
            assert np.isnan(values(x=[0.1, 0.6], y=0.5)["u"]).tolist() == [False, True]
    x, y = np.round(0.5 + 0.2 * np.array([np.cos(ANGLES), np.sin(ANGLES)]), 3)
    assert np.isfinite(run.predict(x=x, y=y)["u"]).all()


def test_a_field_with_fewer_coordinates_has_no_hole():
    run = made_up(pinn.Box(t=(0, 1)) * PLATE, fields={"u": ("x", "y"), "h": "x"})
    assert np.isfinite(run.predict(x=0.5)["h"])
    with pytest.warns(UserWarning, match="outside the domain"):
        found = run.predict(x=0.5, y=0.5)
    assert np.isnan([found["u"], found["h"]]).tolist() == [True, False]


@pytest.mark.parametrize(
    ("domain", "inside", "outside"),
    [
        (SQUARE - pinn.Box(x=(0.5, 1), y=(0.5, 1)), [0.5, 1], [1, 1]),
        (SQUARE - pinn.Disk(x=0.5, y=0.5, radius=1e-4), [0.5001, 0.5], [0.5, 0.5]),
        (pinn.Box(x=(0, 1)) | pinn.Box(x=(2, 3)), [1.001], [1.5]),
        (pinn.Polygon(t=[0, 1, 0], x=[0, 0, 1]), [0.1, 0.8], [0.8, 0.8]),
        (pinn.Box(t=(0, 1)) * PLATE, [2, 0, 0], [2, 0.5, 0.5]),
        (pinn.Box(x=(0, 1), y=(0, 1), periodic="x") & PLATE, [3.1, 0.5], [-0.5, 0.5]),
    ],
)
def test_notches_gaps_and_moving_boundaries(domain, inside, outside):
    assert excluded(domain, [inside, outside]) == [False, True]


def test_the_true_boundary_of_a_coarse_mesh_counts_as_inside(tmp_path):
    corners = np.arange(12) * np.pi / 6
    points = np.vstack([np.c_[np.cos(corners), np.sin(corners), 0 * corners], [0, 0, 0]])
    cells = [[12, i, (i + 1) % 12] for i in range(12)]
    meshio.Mesh(points, [("triangle", cells)]).write(tmp_path / "disk.vtu")
    trimesh.creation.icosphere(1).export(tmp_path / "ball.stl")
    for name, width in ("disk.vtu", 2), ("ball.stl", 3):
        boundary = np.random.default_rng(0).normal(size=(200, width))
        boundary /= np.linalg.norm(boundary, axis=1, keepdims=True)
        assert not any(excluded(pinn.Mesh(tmp_path / name), boundary))
        assert excluded(pinn.Mesh(tmp_path / name), [[0.85] * width]) == [True]


CUBE = pinn.Box(x=(0, 1), y=(0, 1), z=(0, 1))
BALL = pinn.Ball(x=0.5, y=0.5, z=0.5, radius=0.3)
CORE = pinn.Box(x=(0.8, 1), y=(0, 1))
RODS = pinn.Box(k=(1e3, 1e4), x=(0, 1e-3))


@pytest.mark.parametrize(
    ("build", "pieces", "doubtful"),
    [
        (lambda: pinn.Box(t=(0, 1)) * PLATE, None, 0.002),
        (lambda: PLATE, {"core": CORE, "rest": PLATE - CORE}, 0.002),
        (lambda: PLATE.where(lambda x, y: abs(x - 0.31) < y / 3), None, 0.03),
        (
            lambda: RODS - pinn.Box(x=(1e-4, 4e-4)),
            None,
            0,
        ),
        (lambda: pinn.Box(x=(0, 1)) | pinn.Box(x=(2, 3)), None, 0),
        (lambda: pinn.Polygon(t=[0, 1, 0], x=[0, 0, 1]), None, 0.002),
        (lambda: CUBE - BALL, None, 0.02),
        (lambda: pinn.Mesh(Path(__file__).parents[1] / "geometry/meshes/mixed.msh"), None, 0.002),
    ],
)
def test_the_cells_in_a_folder_stand_for_the_domain(tmp_path, build, pieces, doubtful):
    layout = layout_of(domain := build(), pieces=pieces)
    (file := tmp_path / "cells.npz").write_bytes(paraview.stored_cells(domain, layout))
    stored = Outline.read(file, layout)
    for where in [domain] if "where" in repr(domain) else [domain, domain.boundary]:
        assert not stored.excludes(host_sample(where, 3000)[0]).any()
    points = host_sample(pinn.Box(**domain.bounds), 3000)[0]
    assert np.mean(stored.excludes(points) != excluded(domain, points)) <= doubtful


def test_a_loaded_run_knows_its_hole(tmp_path, no_pictures):
    problem = pinn.Problem(PLATE, {"a": pinn.Term(lambda u, x, y: u(x, y) - x, PLATE)})
    train(problem, out=tmp_path)
    run = pinn.load(tmp_path)
    with pytest.warns(UserWarning, match="outside the domain"):
        assert np.isnan(run.predict(x=0.5, y=0.5)["u"])
    with pytest.warns(UserWarning, match=r"12\.\d% of this integral"):
        assert np.isnan(run.integrate(lambda u, x, y: u(x, y), SQUARE))
    assert run.integrate(lambda u: 1, PLATE) == pytest.approx(1 - 0.04 * np.pi)
