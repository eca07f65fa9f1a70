"""Faces, sections, windows of time, names, and what is refused."""

import hashlib
import pickle

import jax
import numpy as np
import pytest

from acr_optax.pinn._geometry import Box, Disk, Mesh, Points, Polygon
from tests.pinn.geometry.test_quadrature import MESHES

TIME = Box(t=(0, 1))
STRIP = Box(t=(0, 1), x=(-1, 1))
SQUARE = Box(x=(0, 2), y=(0, 2))
DISK = Disk(x=1, y=1, radius=0.5)
NOTCHED = SQUARE - Box(x=(1, 2), y=(1, 2))
ELL = Polygon(x=[0, 2, 2, 1, 1, 0], y=[0, 0, 1, 1, 2, 2])


def draw(domain, count=400):
    sample = jax.jit(domain.sample, static_argnums=1)(jax.random.key(1), domain.size or count)
    return jax.tree.map(np.asarray, sample)


def test_a_face_fixes_one_coordinate():
    face = STRIP.at(x=-1)
    assert face.bounds == {"t": (0, 1), "x": (-1, -1)}
    assert (face.coordinates, face.dimension, face.size) == (("t", "x"), 1, None)
    assert [STRIP.at(**place).has_normals for place in ({"x": 1}, {"x": 0}, {"t": 0})] == [1, 0, 0]
    assert not SQUARE.at(x=0, y=0).has_normals
    assert Box(x=(0, 0.3), y=(0, 1)).at(x=0.1 + 0.2).bounds["x"] == (0.3, 0.3)


def test_the_boundary_skips_time_and_periodic_axes():
    box = Box(t=(0, 1), angle=(0, 6), r=(1, 2), periodic="angle")
    points, normals = draw(box.boundary)
    assert box.periodic == ("angle",)
    assert set(points[:, 2]) == {1, 2}
    np.testing.assert_array_equal(normals, np.where(points[:, 2:] == 1, [0, -1], [0, 1]))


FAMILY = Box(x=(0, 2), y=(0, 2), k=(1, 10), parameters="k")


@pytest.mark.parametrize(
    ("build", "area", "perimeter"),
    [
        (lambda: FAMILY, 4, 8),
        (lambda: FAMILY.at(k=1), 4, 8),
        (lambda: DISK * Box(k=(1, 10), parameters=["k"]), np.pi / 4, np.pi),
        (lambda: FAMILY - DISK, 4 - np.pi / 4, 8 + np.pi),
        (lambda: (FAMILY - DISK).at(k=10), 4 - np.pi / 4, 8 + np.pi),
        (lambda: FAMILY - Box(x=(1, 2), y=(1, 2), k=(1, 10)), 3, 8),
        (lambda: (FAMILY - Box(x=(1, 2), y=(1, 2), k=(1, 5))).at(k=1), 3, 8),
        (lambda: FAMILY | Box(x=(2, 3), y=(0, 2), k=(1, 10)), 6, 10),
        (lambda: (FAMILY | Box(x=(2, 3), y=(0, 2), k=(1, 10))).at(k=1), 6, 10),
    ],
)
def test_the_boundary_of_a_family_is_that_of_each_member(build, area, perimeter):
    family = build()
    points, normals = draw(family.boundary, 4000)
    assert not family.has_normals
    assert not normals[:, 2].any()
    flux = perimeter * points[:, :2].T @ normals[:, :2] / len(points)
    np.testing.assert_allclose(flux, area * np.eye(2), atol=0.03)
    assert not family.boundary.contains(np.array([[0.8, 0.1 + 0.6 * (area < 1), 1]])).any()


def test_a_wall_that_moves_with_a_parameter_has_a_unit_normal_in_space():
    rod = Box(x=(0, 3), k=(1, 2), parameters="k") - Polygon(x=[1, 4, 4, 2], k=[1, 1, 2, 2])
    points, normals = draw(rod.boundary)
    end = points[:, 0] > 0
    np.testing.assert_allclose(points[end, 0], points[end, 1], atol=1e-6)
    np.testing.assert_allclose(normals, np.where(end[:, None], [1, 0], [-1, 0]), atol=1e-6)


def test_parameters_takes_names_only():
    with pytest.raises(ValueError, match=r"parameters has 0, but the coordinates are \('x',\)"):
        Box(parameters=(0, 1), x=(0, 2))
    assert repr(FAMILY).endswith("k=(1.0, 10.0), parameters=('k',))")


@pytest.mark.parametrize(
    ("line", "ends"),
    [
        (Box(x=(0, 3)), {0: -1, 3: 1}),
        (Box(x=(0, 1)) | Box(x=(1, 3)), {0: -1, 3: 1}),
        (Box(x=(0, 2)) | Box(x=(0, 3)), {0: -1, 3: 1}),
        (Box(x=(0, 3)) - Box(x=(1, 2)), {0: -1, 1: 1, 2: -1, 3: 1}),
    ],
)
def test_the_boundary_of_a_line_is_its_ends(line, ends):
    points, normals = draw(line.boundary)
    assert (line.boundary.size, line.boundary.dimension) == (len(ends), 0)
    assert dict(zip(points[:, 0], normals[:, 0], strict=True)) == ends


@pytest.mark.parametrize("shape", [NOTCHED, ELL, Box(x=(0, 2), y=(0, 1)) | Box(x=(0, 1), y=(1, 2))])
def test_contains_is_the_closed_set(shape):
    boundary, inside, outside = (
        [[1, 1], [1, 1.5], [2, 1], [0, 2]],
        [[0.5, 1]],
        [[2, 1.5], [1.001, 1.5]],
    )
    points = np.array([*boundary, *inside, *outside, [np.nan, 0]])
    assert shape.contains(points).tolist() == [True] * 5 + [False] * 3
    assert shape.boundary.contains(points).tolist() == [True] * 4 + [False] * 4


@pytest.mark.parametrize(
    ("section", "span", "normal"),
    [
        (lambda: DISK.at(x=1.3), (0.6, 1.4), None),
        (lambda: NOTCHED.at(x=1), (0, 2), None),
        (lambda: NOTCHED.at(x=2), (0, 1), [1, 0]),
        (lambda: ELL.at(x=2), (0, 1), [1, 0]),
        (lambda: NOTCHED.boundary.at(x=1), (1, 2), [1, 0]),
        (lambda: ELL.boundary.at(x=1), (1, 2), [1, 0]),
        (lambda: (SQUARE | Box(x=(2, 3), y=(0, 2))).at(x=2), (0, 2), None),
    ],
)
def test_sections(section, span, normal):
    points, normals = draw(section())
    assert np.ptp(points[:, 0]) == 0
    np.testing.assert_allclose([points[:, 1].min(), points[:, 1].max()], span, atol=0.02)
    assert normals is None if normal is None else (normals == normal).all()


@pytest.mark.parametrize("solid", [TIME * (SQUARE - DISK), TIME * SQUARE - DISK])
def test_the_start_of_a_solid_and_its_boundary(solid):
    start = solid.at(t=0)
    assert (start.dimension, start.bounds["t"], start.has_normals) == (2, (0, 0), False)
    points = np.array([[0, 0.1, 0.1], [0, 1, 1.5], [0, 1, 1], [0.5, 1, 1.5]])
    assert start.contains(points).tolist() == [True, True, False, False]
    for boundary in (start.boundary, solid.boundary.at(t=0)):
        assert boundary.dimension == 1
        assert boundary.contains(points).tolist() == [False, True, False, False]


def test_a_face_can_be_cut_out_of_a_boundary():
    walls = SQUARE.boundary - SQUARE.at(x=0)
    _, normals = draw(walls, 3000)
    np.testing.assert_allclose(normals.mean(axis=0), [1 / 3, 0], atol=2e-3)
    assert walls.contains(np.array([[0, 1], [0, 0], [2, 1]])).tolist() == [False, True, True]


@pytest.mark.parametrize(
    "domain",
    [
        STRIP,
        STRIP.boundary,
        TIME * DISK,
        (TIME * SQUARE - DISK).boundary,
        Polygon(t=[0, 1, 1, 0], x=[0, 0, 2, 1]),
        Points(t=np.linspace(0, 1, 101)),
    ],
)
def test_during_keeps_a_window_of_time(domain):
    window = domain.during(0.25, 0.5)
    points, _ = draw(window)
    assert window.bounds["t"] == (0.25, 0.5)
    assert (window.dimension, window.has_normals) == (domain.dimension, domain.has_normals)
    assert 0.25 <= points[:, 0].min() < 0.26
    assert 0.49 < points[:, 0].max() <= 0.5
    assert domain.contains(points).all()
    assert domain.during(2, 3) is None


def test_during_at_the_edges():
    assert STRIP.at(t=0).during(0, 0.5).bounds == STRIP.at(t=0).bounds
    assert STRIP.at(t=0).during(0.5, 1) is None
    assert STRIP.during(1, 2) is None
    assert DISK.during(0, 1) is DISK


def test_points_from_a_file_take_the_names_of_the_problem(tmp_path):
    path = tmp_path / "mesh.csv"
    path.write_text("label,Y [m],X,T\na,1,2,300\nb,3,4,310\n")
    mesh = Points(path)
    assert mesh.coordinates == ("Y [m]", "X", "T")
    with pytest.raises(ValueError, match=r"'X' may not be 'x'.*coordinates="):
        mesh.matched(("x", "y"))
    mesh = Points(path, coordinates=("X", "Y"))
    assert draw(mesh).points.tolist() == [[2, 1], [4, 3]]
    assert (TIME * mesh).matched(("t", "x", "y")).bounds == {"t": (0, 1), "y": (1, 3), "x": (2, 4)}
    both = (mesh | Points(x=[2, 9], y=[1, 9])).matched(("x", "y"))
    assert (set(both.coordinates), both.size) == ({"x", "y"}, 3)
    assert DISK.matched(("X", "Y")) is DISK


def test_points_are_cut_and_copied():
    x = np.array([1.0, 1.9, 0.1])
    points = Points(x=x, y=1)
    x[:] = 0
    np.testing.assert_allclose(draw(points - DISK).points, [[1.9, 1], [0.1, 1]])


def test_repr_tells_geometries_apart_and_survives_pickling():
    domains = [
        *(STRIP, STRIP.boundary, STRIP.at(x=1), Box(t=(0, 1), x=(-1, 1), periodic="x")),
        *(DISK, DISK.boundary, DISK.at(x=1), DISK.at(y=1), SQUARE - DISK, SQUARE | DISK),
        *(ELL, ELL.boundary, NOTCHED.boundary, Polygon(x=[0, 1, 0], y=[0, 0, 1])),
        *(Points(x=[1, 2]), Points(x=[1, 3]), Points(y=[1, 2]), TIME * DISK),
    ]
    assert len(set(map(repr, domains))) == len(domains)
    assert repr(pickle.loads(pickle.dumps(domains))) == repr(domains)


@pytest.mark.parametrize(
    ("build", "digest"),
    [
        (lambda: ELL, "a905b901"),
        (lambda: ELL.boundary, "dfe911f4"),
        (lambda: (TIME * SQUARE - DISK).boundary, "d4d2792f"),
        (lambda: DISK & ELL, "cfaa067d"),
        (lambda: DISK.at(y=1.2), "c98342bf"),
        (lambda: Mesh(MESHES / "mixed.msh"), "e447b31c"),
    ],
)
def test_repr_is_the_one_in_the_folders_of_the_first_release(build, digest):
    """That of a condition holds the order of the shape's points too."""
    text = repr(build().where(lambda x: x > 0.7))
    assert hashlib.sha256(text.encode()).hexdigest()[:8] == digest


def test_domains_are_immutable():
    with pytest.raises(AttributeError):
        STRIP.periodic = ("x",)
    with pytest.raises(TypeError):
        STRIP.bounds["x"] = (0, 5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Box(), "at least one range"),
        (lambda: Box(x=(1, 0)), r"low < high, got \(1, 0\)"),
        (lambda: Box(x=1), r"\.at\(x="),
        (lambda: Box(x=(0, np.inf)), "finite number, got inf"),
        (lambda: Box(x=(0, 1), periodic="xy"), "periodic has 'xy'"),
        (lambda: Box(x=(0, 1), parameters="k"), "parameters has 'k'"),
        (lambda: Box(k=(0, 1), parameters="k").boundary, "no boundary.* of parameters"),
        (lambda: Disk(x=0, y=0, r=1), "two coordinates"),
        (lambda: Disk(x=0, y=0, radius=0), "positive, got 0"),
        (lambda: Polygon(x=[0, 1, 1], y=[0, 1]), "equal length"),
        (lambda: Polygon(x=[0, 1, 0], y=[0, 1, 0]), "3 distinct vertices"),
        (lambda: Polygon(x=[0, 1, 1, 0], y=[0, 1, 0, 1]), "intersects itself"),
        (lambda: Polygon(x=[0, 1, 2], y=[0, 1, 2]), "intersects itself"),
        (lambda: Polygon(x=np.zeros(5001), y=np.zeros(5001)), "simplify it to 5,000"),
        (lambda: Points(), "either a file or arrays"),
        (lambda: Points(x=[]), "empty"),
        (lambda: Points(a=[1]).matched(("x",)), "none of"),
        (lambda: Points(x=np.ones(4000)) * Points(y=np.ones(4000)), "limit is 10,000,000"),
        (lambda: STRIP.at(t=7), r"t=7.0 is outside .* t spans \(0.0, 1.0\)"),
        (lambda: STRIP.at(z=0), "got 'z'"),
        (lambda: (TIME * DISK).at(x=1.45, y=1.45), "outside"),
        (lambda: (SQUARE - DISK).at(x=1, y=1), "outside"),
        (lambda: STRIP.during(1, 0), "start <= stop"),
        (lambda: STRIP | STRIP.at(t=0), "dimension 2, and .* dimension 1"),
        (lambda: STRIP | SQUARE, "coordinates"),
        (lambda: STRIP * SQUARE, "both have 'x'"),
        (lambda: DISK - SQUARE, "is empty"),
        (lambda: DISK - STRIP, "has no 't'"),
        (lambda: DISK - Disk(x=1, y=1, radius=0.4999), "too thin"),
        (lambda: Box(t=(0, 1), x=(0, 1), periodic="x").boundary, "no boundary"),
        (lambda: STRIP.contains(np.zeros((4, 3))), r"got shape \(4, 3\)"),
        (lambda: STRIP.sample(jax.random.key(0), 0), "positive integer, got 0"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
