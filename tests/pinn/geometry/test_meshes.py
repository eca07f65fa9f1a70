"""Meshes from files that Gmsh wrote, and closed surfaces, against the solids that were drawn."""

import importlib.util
import shutil
from pathlib import Path

import jax
import meshio
import numpy as np
import pytest
import trimesh

from acr_optax.pinn._geometry import Ball, Box, Mesh, Points, host_sample, is_extruded
from acr_optax.pinn._geometry.quadrature import quadrature

FILES = Path(__file__).parent / "meshes"
FORMS = ["2.2-ascii", "2.2-binary", "4.1-ascii", "4.1-binary", "saved-whole"]
TIME = Box(t=(0, 1))
CLOUD = np.random.default_rng(0).uniform(-1.2, 3.2, (5000, 3))


@pytest.fixture(scope="module")
def pair():
    return Mesh(FILES / "pair-4.1-binary.msh")


def assert_encloses(boundary, volume, area):
    points, normals = host_sample(boundary, 20_000)
    flux = area * points[:, -normals.shape[1] :].T @ normals / len(points)
    np.testing.assert_allclose(flux, volume * np.eye(len(flux)), atol=0.01 * volume)


def assert_same(domain, other):
    cloud = CLOUD[:, : len(domain.coordinates)]
    np.testing.assert_array_equal(domain.contains(cloud), other.contains(cloud))
    assert other.contains(host_sample(domain, 500)[0]).all()
    assert domain.contains(host_sample(other, 500)[0]).all()


def surface(folder, *bodies, name="part.stl"):
    trimesh.util.concatenate(bodies).export(folder / name)
    return folder / name


def cube(low, high):
    return trimesh.creation.box(bounds=[np.broadcast_to(low, 3), np.broadcast_to(high, 3)])


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_same_mesh_and_groups(form, pair):
    mesh = Mesh(FILES / f"pair-{form}.msh")
    assert set(mesh.parts) == {
        "steel",
        "foam",
        "both",
        "hot end",
        "joint",
        "outside",
        "edge",
        "corner",
    }
    assert repr(mesh) == repr(pair) == repr(mesh.part("both"))
    assert repr(mesh.part("outside")) == repr(pair.boundary)
    assert [repr(mesh.part(n)) for n in pair.parts] == [repr(pair.part(n)) for n in pair.parts]


def test_a_mesh_is_known_by_its_content(pair, tmp_path):
    meshio.vtu.write(tmp_path / "pair.vtu", meshio.vtk.read(FILES / "pair.vtk"))
    text = (FILES / "pair-4.1-ascii.msh").read_bytes()
    (tmp_path / "WINDOWS.MSH").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b" \r\n"))
    assert Mesh(tmp_path / "WINDOWS.MSH").parts == pair.parts
    for path in (FILES / "pair.vtk", tmp_path / "pair.vtu", tmp_path / "WINDOWS.MSH"):
        assert repr(Mesh(path)) == repr(pair)
    smaller = Mesh(FILES / "pair.vtk", scale=0.999)
    assert smaller.bounds["x"] == (0, 1.998)
    assert repr(smaller) != repr(pair)


def test_parts_are_the_shapes_that_were_drawn(pair):
    block = Box(x=(0, 2), y=(0, 1), z=(0, 1))
    assert_same(pair, block)
    assert_same(pair.boundary, block.boundary)
    assert_same(pair.part("foam"), block & Box(x=(1, 2)))
    assert_same(pair.part("joint"), block.at(x=1))
    assert_same(pair.part("edge"), block.at(y=0, z=0))
    assert_same(pair.part("corner"), block.at(x=2, y=1, z=1))
    assert_same(pair.at(y=0.3), block.at(y=0.3))
    assert not pair.part("joint").has_normals
    assert (host_sample(pair.part("hot end"), 50)[1] == [-1, 0, 0]).all()
    assert repr(pair.boundary.at(x=0)) == repr(pair.part("hot end"))
    assert_encloses(pair.part("foam").boundary, 1, 6)


def test_points_are_uniform_under_jit(pair):
    points = jax.jit(lambda key: pair.sample(key, 20_000).points)(jax.random.key(0))
    centred = np.asarray(points, float) - [1, 0.5, 0.5]
    np.testing.assert_allclose(centred.T @ centred / 20_000, np.diag([4, 1, 1]) / 12, atol=1e-3)


@pytest.mark.parametrize("in_time", [lambda a: a, lambda a: TIME * a], ids=["steady", "in time"])
def test_parts_combine_cell_by_cell(pair, in_time):
    whole, steel, foam = map(in_time, (pair, pair.part("steel"), pair.part("foam")))
    for interface, sign in [
        (steel.boundary & foam.boundary, 1),
        (foam.boundary & steel.boundary, -1),
        (foam.boundary & steel, -1),
        (pair.part("joint") & steel.boundary, 1),
        (steel.boundary - whole.boundary, 1),
    ]:
        points, normals = host_sample(interface, 100)
        np.testing.assert_allclose(points[:, -3], 1)
        np.testing.assert_allclose(normals, [[sign, 0, 0]] * 100, atol=1e-15)
        assert is_extruded(interface) == ("t" in whole.coordinates)
    assert repr(whole - steel) == repr(foam)
    assert repr(pair.part("foam") | pair.part("steel")) == repr(pair)
    walls = (steel.boundary & whole.boundary) - pair.part("hot end")
    assert abs(host_sample(walls, 100)[1][:, 0]).max() < 1e-15
    with pytest.raises(ValueError, match="is empty"):
        steel & foam


def test_a_mesh_combines_with_other_shapes(pair):
    bitten = pair - Ball(x=0, y=0, z=0, radius=0.5)
    assert_encloses(bitten.boundary, 2 - np.pi / 48, 10 - np.pi / 16)
    assert_same(pair.boundary.where(lambda x: x > 1.5), pair.boundary & Box(x=(1.5, 2)))


@pytest.mark.parametrize("form", ["2.2", "4.1", "quadratic"])
def test_a_flat_mesh_of_mixed_cells_and_windings(form):
    mesh = Mesh(FILES / f"inlay-{form}.msh")
    assert mesh.coordinates == ("x", "y")
    assert set(mesh.parts) == {"frame", "surface inlay", "curve inlay", "curve 9", "sides"}
    square = Box(x=(0, 3), y=(0, 3))
    assert_same(mesh.part("frame"), square - Box(x=(1, 2), y=(1, 2)))
    assert_same(mesh.part("sides"), square.at(x=0) | square.at(x=3))
    assert_encloses(mesh.part("frame").boundary, 8, 16)
    assert_encloses(mesh.part("surface inlay").boundary & mesh.part("frame").boundary, 1, 4)


def test_hexahedra_prisms_and_pyramids_are_cut_to_fit():
    kinds = set(meshio.gmsh.read(FILES / "mixed.msh").cells_dict)
    assert kinds > {"hexahedron", "wedge", "pyramid", "tetra"}
    mesh = Mesh(FILES / "mixed.msh")
    assert_same(mesh, Box(x=(0, 2), y=(0, 1), z=(0, 2)) - Box(x=(1, 2), z=(1, 2)))
    assert_encloses(mesh.boundary, 3, 14)


def measure(domain):
    return quadrature(domain, 1).weights.sum()


def sectors(folder, count, radius=1.0, axes=(0, 1)):
    """A disk of quadratic triangles round its centre, whose mid-side nodes lie at `radius`."""
    angles = 2 * np.pi * np.arange(count) / count
    rings = [np.exp(1j * angles), radius * np.exp(1j * (angles + np.pi / count))]
    plane = np.concatenate([*rings, rings[0] / 2, [0]])
    points = np.zeros((len(plane), 3))
    points[:, axes] = np.c_[plane.real, plane.imag]
    i, j = np.arange(count), np.roll(np.arange(count), -1)
    cells = np.c_[0 * i + 3 * count, i, j, 2 * count + i, count + i, 2 * count + j]
    meshio.Mesh(points, [("triangle6", cells)]).write(folder / "disk.vtu")
    return folder / "disk.vtu"


def area_of_sectors(count):
    """By Archimedes, a parabola's segment is two thirds of its base times its height."""
    half = np.pi / count
    return count * np.sin(half) * (np.cos(half) + 4 / 3 * (1 - np.cos(half)))


@pytest.mark.parametrize(("axes", "names"), [((0, 1), "xy"), ((0, 2), "xz"), ((1, 2), "yz")])
def test_mid_side_nodes_count_in_any_plane(tmp_path, axes, names):
    disk = Mesh(sectors(tmp_path, 8, axes=axes), scale=2)
    assert disk.coordinates == tuple(names)
    assert measure(disk) == pytest.approx(4 * area_of_sectors(8), rel=1e-12)
    way = np.array([np.cos(np.pi / 8), np.sin(np.pi / 8)])
    assert disk.contains(np.outer([1.998, 2.002], way)).tolist() == [True, False]


def test_curved_cells_of_every_kind_fit_each_other_and_their_parts():
    kinds = set(meshio.gmsh.read(FILES / "round.msh").cells_dict)
    assert kinds > {"hexahedron27", "wedge18", "pyramid14", "tetra10"}
    mesh = Mesh(FILES / "round.msh")
    assert mesh.part("base").has_normals
    measures = [measure(part) for part in (mesh, mesh.boundary, mesh.part("base"))]
    assert measures == pytest.approx([2 * np.pi, 6 * np.pi, np.pi], rel=2e-3)


def test_cells_that_fold_over_are_straightened_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="4 curved cell.* fold over.*HighOrderOptimize"):
        assert measure(Mesh(sectors(tmp_path, 4, radius=0.1))) == pytest.approx(2)


def edited(folder, name, old, new):
    content = (FILES / name).read_bytes()
    assert old in content
    (folder / name).write_bytes(content.replace(old, new))
    return folder / name


def test_results_and_a_last_newline_do_not_matter(pair, tmp_path):
    view = b'$EndElements\n$ElementData\n1\n"T"\n1\n0\n3\n0\n1\n1\n1 20\n$EndElementData\n'
    with_view = edited(tmp_path, "pair-4.1-ascii.msh", b"$EndElements\n", view)
    meshio.vtk.write(vtk := tmp_path / "a.vtk", meshio.vtk.read(FILES / "pair.vtk"), "4.2")
    vtk.write_bytes(vtk.read_bytes().removesuffix(b"\n"))
    assert repr(Mesh(with_view)) == repr(Mesh(vtk)) == repr(pair)


def grid(folder, *types, pieces=1, header=""):
    """A `.vtu` with cells of VTK's `types`, each on the first nodes of one cube."""
    sizes = [{10: 4, 11: 8}[kind] for kind in types]

    def array(name, values, kind="Int32", more=""):
        text = " ".join(map(str, values))
        return f'<DataArray type="{kind}" Name="{name}" {more} format="ascii">{text}</DataArray>'

    corners = np.indices((2, 2, 2)).reshape(3, -1).T[[0, 1, 2, 4, 3, 5, 6, 7]].ravel()
    points = array("Points", corners, "Float64", 'NumberOfComponents="3"')
    cells = array("connectivity", [node for size in sizes for node in range(size)])
    cells += array("offsets", np.cumsum(sizes)) + array("types", types)
    piece = f'<Piece NumberOfPoints="8" NumberOfCells="{len(types)}">'
    piece += f"<Points>{points}</Points><Cells>{cells}</Cells></Piece>"
    (folder / "grid.vtu").write_text(
        f'<VTKFile type="UnstructuredGrid" version="0.1" {header}>'
        f"<UnstructuredGrid>{piece * pieces}</UnstructuredGrid></VTKFile>"
    )
    return folder / "grid.vtu"


def one_prism(folder):
    nodes = "".join(f"{n} {n} 0 0\n" for n in range(1, 16))
    element = " ".join(map(str, [1, 18, 2, 0, 1, *range(1, 16)]))
    (folder / "prism.msh").write_text(
        f"$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n15\n{nodes}$EndNodes\n"
        f"$Elements\n1\n{element}\n$EndElements\n"
    )
    return folder / "prism.msh"


def test_the_solids_of_an_stl_file_are_its_parts():
    mesh = Mesh(FILES / "cube.stl")
    assert_same(mesh, Box(x=(0, 1), y=(0, 1), z=(0, 1)))
    assert (host_sample(mesh.part("lid"), 10)[1] == [0, 0, 1]).all()


def test_a_surface_in_mixed_windings_with_a_cavity(tmp_path):
    ball, cavity = trimesh.creation.icosphere(3), cube(-0.4, 0.4)
    volume, area = ball.volume - cavity.volume, ball.area + cavity.area
    turned = np.random.default_rng(0).random((len(ball.faces), 1)) < 0.5
    ball.faces = np.where(turned, ball.faces[:, ::-1], ball.faces)
    mesh = Mesh(surface(tmp_path, ball, cavity))
    assert_encloses(mesh.boundary, volume, area)
    points = np.asarray(jax.jit(lambda key: mesh.sample(key, 5000).points)(jax.random.key(0)))
    assert np.linalg.norm(points, axis=1).max() <= 1
    assert abs(points).max(axis=1).min() >= 0.4 - 1e-6
    near_cavity = (abs(points).max(axis=1) < 0.5).mean()
    assert near_cavity == pytest.approx((1 - 0.8**3) / volume, abs=0.01)


def test_bodies_that_share_a_wall_are_one(tmp_path):
    left, right = cube(0, 1), cube(0, 1)
    right.vertices = right.vertices * [-1, 1, 1]
    assert_encloses(Mesh(surface(tmp_path, left, right)).boundary, 2, 10)


def cut_short(folder, name):
    (folder / name).write_bytes((FILES / name).read_bytes()[:-400])
    return folder / name


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda _: Mesh(FILES / "pair-2.2-ascii.msh").part("iron"), "no part 'iron'.*'steel'"),
        (lambda _: Mesh(FILES / "pair.vtk").part("steel"), "nor any other"),
        (lambda _: Mesh(FILES / "pair.vtk", scale=0), "scale must be above 0"),
        (lambda _: Mesh(FILES / "cup.msh"), "open at 4 edges.*physical group"),
        (lambda _: Mesh(FILES / "pair-unjoined.msh"), r"Near \(1, .*BooleanFragments"),
        (lambda _: Points(FILES / "cube.stl"), "Open it with pinn.Mesh"),
        (lambda _: Mesh(FILES / "make.py"), r"reads \.msh"),
        (lambda at: Mesh(surface(at, cube(0, 1).submesh([range(11)])[0])), "open at 3 edges"),
        (lambda at: Mesh(surface(at, cube(0, 1), cube(0.4, 1.5))), "cross or touch"),
        (lambda at: Mesh(shutil.copy(FILES / "pair.vtk", at / "a.msh")), "not in Gmsh's format"),
        (lambda at: Mesh(cut_short(at, "pair-4.1-ascii.msh")), "cut short"),
        (lambda at: Mesh(cut_short(at, "pair-2.2-binary.msh")), "cut short"),
        (lambda at: Mesh(grid(at, 10, pieces=2)), "2 pieces. Save it as one"),
        (lambda at: Mesh(grid(at, 10, 11)), "1 of its 2 cells .* voxels"),
        (lambda at: Mesh(one_prism(at)), "prisms of 15 nodes.*SecondOrderIncomplete"),
        (lambda at: Mesh(grid(at, 10, header='compressor="vtkLZ4DataCompressor"')), "with LZ4"),
        (
            lambda at: Mesh(edited(at, "inlay-4.1.msh", b"\n0 1 0 1\n", b"\n0 1 1 1\n")),
            "parametric nodes.*SaveParametric",
        ),
        (lambda at: Mesh(cut_short(at, "cube.stl")), "cut short"),
    ],
)
def test_mistakes_are_named(build, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        build(tmp_path)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match=r"\[mesh\]"):
        Mesh(FILES / "pair.vtk")
