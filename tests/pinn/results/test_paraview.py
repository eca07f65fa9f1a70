"""Exported files, as VTK's own reader and filters see them."""

import sys
from math import pi
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pytest

from acr_optax import pinn
from tests.pinn.helpers import SPAN, STRIP, acr_pinn
from tests.pinn.results.made_up import made_up

xml = pytest.importorskip("vtkmodules.vtkIOXML")
verdict = pytest.importorskip("vtkmodules.vtkFiltersVerdict")
to_numpy = pytest.importorskip("vtkmodules.util.numpy_support").vtk_to_numpy

SQUARE, HOLE = pinn.Box(x=(-1, 1), y=(-1, 1)), pinn.Disk(x=0.2, y=0, radius=0.5)


class Read(NamedTuple):
    points: np.ndarray
    corners: np.ndarray
    arrays: dict
    of_cells: dict  # with VTK's `Length`, `Area` and signed `Volume`


def read(file):
    reader, sizes = xml.vtkXMLUnstructuredGridReader(), verdict.vtkCellSizeFilter()
    reader.SetFileName(str(file))
    sizes.SetInputConnection(reader.GetOutputPort())
    sizes.Update()
    grid = sizes.GetOutput()
    corners = to_numpy(grid.GetCells().GetConnectivityArray()).reshape(grid.GetNumberOfCells(), -1)
    arrays = (
        {data.GetArrayName(i): to_numpy(data.GetArray(i)) for i in range(data.GetNumberOfArrays())}
        for data in (grid.GetPointData(), grid.GetCellData())
    )
    return Read(to_numpy(grid.GetPoints().GetData()), corners, *arrays)


def series(file):
    entries = ElementTree.parse(file).iter("DataSet")
    return {
        float(entry.get("timestep")): read(file.parent / entry.get("file")) for entry in entries
    }


def test_a_plate_with_its_field_a_vector_and_a_tensor(tmp_path):
    run = made_up(pinn.Box(y=(-1, 1), x=(-1, 1)) - HOLE, lambda raw, x, y: x * y**2)
    quantities = {
        'flux <"W/m²">': lambda u, x, y: (u.d("x")(y, x), u.d("y")(y, x)),
        "stress": lambda x, y: ((x, 1), (2, y)),
    }
    file = run.export(tmp_path / "new" / "plate.vtu", quantities, resolution=40)
    found = read(file)
    x, y, z = found.points.T
    assert found.of_cells["Area"].sum() == pytest.approx(4 - pi / 4, rel=1e-3)
    np.testing.assert_allclose(found.arrays["u"], x * y**2, atol=1e-6)
    np.testing.assert_allclose(found.arrays['flux <"W/m²">'].T, [y**2, 2 * x * y, z], atol=1e-6)
    np.testing.assert_allclose(
        found.arrays["stress"].T, [x, z + 1, z, z + 2, y, *[z] * 4], atol=1e-6
    )


@pytest.mark.parametrize("names", ["rz", "zr", "xz", "yz", "xr", "ab"])
def test_components_follow_their_axes(tmp_path, names):
    def place(**values):
        return tuple(values[name] for name in names)

    def dyad(**values):
        return tuple(tuple(a * b**2 for b in place(**values)) for a in place(**values))

    run = made_up(pinn.Box(**dict(zip(names, [(1, 2), (3, 5)], strict=True))))
    found = read(run.export(tmp_path / "a.vtu", {"place": place, "dyad": dyad}, resolution=2))
    np.testing.assert_allclose(found.arrays["place"], found.points, rtol=1e-6)
    expected = found.points[:, :, None] * found.points[:, None] ** 2
    np.testing.assert_allclose(found.arrays["dyad"], expected.reshape(-1, 9), rtol=1e-6)


def test_a_section_keeps_a_vector_of_space_and_turns_one_of_its_plane(tmp_path):
    quantities = {"whole": lambda x, y, z: (x, y, z), "flat": lambda x, z: (x, z)}
    run = made_up(SQUARE * pinn.Box(z=(2, 3)))
    found = read(run.export(tmp_path / "a.vtu", quantities, resolution=2, y=0.5))
    np.testing.assert_allclose(found.arrays["whole"], found.points, atol=1e-6)
    np.testing.assert_allclose(found.arrays["flat"], found.points * [1, 0, 1], atol=1e-6)


def test_a_solid_in_time_and_a_section_of_it(tmp_path):
    part = pinn.Box(t=(0, 1)) * (SQUARE - HOLE) * pinn.Box(z=(0, 2))
    run = made_up(part, lambda raw, t, x, z: t * x + z)
    index = run.export(tmp_path / "part.vtu", resolution=10, t=[1, 0.25])
    assert index == tmp_path / "part.pvd"
    frames = series(index)
    assert list(frames) == [0.25, 1]
    for t, found in frames.items():
        x, _, z = found.points.T
        assert found.of_cells["Volume"].min() > 0
        assert found.of_cells["Volume"].sum() == pytest.approx(8 - pi / 2, rel=1e-2)
        np.testing.assert_allclose(found.arrays["u"], t * x + z, atol=1e-6)
    section = read(run.export(tmp_path / "section.vtu", resolution=10, t=1, y=0.3))
    assert section.of_cells["Area"].sum() == pytest.approx(2.4)
    assert set(section.points[:, 1]) == {0.3}


def test_a_domain_that_moves_has_other_cells_at_each_time(tmp_path):
    run = made_up(pinn.Polygon(t=[0, 1, 0], x=[0, 0, 1]))
    index = run.export(tmp_path / "melt.vtu", resolution=8, t=[0, 0.3])
    lengths = [found.of_cells["Length"].sum() for found in series(index).values()]
    assert lengths == pytest.approx([1, 0.7])
    assert len(list(ElementTree.parse(run.export(tmp_path / "all.vtu")).iter("DataSet"))) == 11


def test_time_alone_is_an_axis_and_an_ensemble_has_a_spread(tmp_path):
    run = made_up(SPAN, members=3)
    found = read(run.export(tmp_path / "curve.vtu"))
    members = run.members(t=found.points[:, 0])["u"]
    assert found.of_cells["Length"].sum() == pytest.approx(2)
    np.testing.assert_allclose(found.arrays["u_std"], members.std(0, ddof=1), rtol=1e-6)


def test_each_side_of_an_interface_has_its_own_points(tmp_path):
    run = made_up(SQUARE, pieces={"matrix": SQUARE - HOLE, "fibre": HOLE})
    sides = {"sides": lambda u, x, y: (u.within("matrix")(x, y), u.within("fibre")(x, y))}
    found = read(run.export(tmp_path / "cell.vtu", sides, resolution=20))
    piece = found.of_cells["piece"]
    assert found.of_cells["Area"].sum() == pytest.approx(4)
    assert found.of_cells["Area"][piece == 1].sum() == pytest.approx(pi / 4, rel=1e-2)
    on_its_side = found.arrays["sides"][found.corners, piece[:, None]]
    np.testing.assert_allclose(found.arrays["u"][found.corners], on_its_side, atol=1e-5)


PROBLEM = """
from acr_optax import pinn

rods = pinn.Box(x=(0, 1)) | pinn.Box(x=(2, 4))
problem = pinn.Problem(rods, {"fit": pinn.Term(lambda u, x: u(x) - x**2, rods)})


def slope(u, x):
    return u.d("x")(x)
"""


def test_the_command_knows_a_folders_shape_without_its_code(tmp_path, monkeypatch, no_pictures):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rods.py").write_text(PROBLEM)
    assert acr_pinn("solve", "rods.py", "--out", "run").exit_code == 0
    assert "a.vtu" in acr_pinn("export", "run", "a.vtu", "--add", "rods.py:slope").stdout
    found = read("a.vtu")
    x = found.points[:, 0]
    assert found.of_cells["Length"].sum() == pytest.approx(3)
    np.testing.assert_allclose([found.arrays["u"], found.arrays["slope"]], [x**2, 2 * x], atol=1e-4)
    total = pinn.load("run").integrate(lambda u, x: u(x), pinn.Box(x=(2, 4)))
    assert total == pytest.approx(56 / 3, rel=1e-6)

    (tmp_path / "run" / "cells.npz").unlink()
    assert "--problem" in acr_pinn("export", "run", "b.vtu").stderr
    assert acr_pinn("export", "run", "b.vtu", "--problem", "rods.py").exit_code == 0
    np.testing.assert_array_equal(read("b.vtu").points, found.points)
    assert "one number" in acr_pinn("export", "run", "c.vtu", "--at", "x=0,5").stderr


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("a.csv", {}, "must end in .vtu or .pvd"),
        ("a.vtu", {"t": [0.5, 2]}, "t = 2 is outside"),
        ("a.vtu", {"x": 2}, "x=2.0 is outside|x=2.0, t=0.0 is outside"),
        ("a.vtu", {"x": [0, 1]}, "only t may have several"),
        ("a.vtu", {"y": 0}, "coordinate 'y'"),
        ("a.vtu", {"resolution": 10**9}, "the limit is 20,000,000"),
        ("a.vtu", {"quantities": {"u": lambda x: x}}, "is a field"),
        ("a.vtu", {"quantities": {"q": lambda normal: normal}}, "takes normal"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(tmp_path, name, keywords, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        made_up(STRIP).export(tmp_path / name, **keywords)
    assert not list(tmp_path.iterdir())


def test_a_fourth_coordinate_must_be_fixed_and_the_extra_is_named(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"as in k=1\.5"):
        made_up(SQUARE * pinn.Box(z=(0, 1), k=(1, 2))).export(tmp_path / "a.vtu")
    monkeypatch.setitem(sys.modules, "meshio", None)
    with pytest.raises(ImportError, match=r"acr-optax\[mesh\]"):
        made_up(SPAN).export(tmp_path / "a.vtu")
