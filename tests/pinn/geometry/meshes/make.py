"""Has Gmsh write the files in this folder: `python tests/pinn/geometry/meshes/make.py`."""

import tempfile
from pathlib import Path

import gmsh

HERE = Path(__file__).parent

# Two cubes in a row. `Boundary` and `CombinedBoundary` put some faces into their groups reversed.
JOINED = """
SetFactory("OpenCASCADE");
Box(1) = {0, 0, 0, 1, 1, 1}; Box(2) = {1, 0, 0, 1, 1, 1};
BooleanFragments{Volume{1, 2}; Delete;}{}
MeshSize{:} = 2;
Physical Volume("steel") = {1}; Physical Volume("foam") = {2}; Physical Volume("both") = {1, 2};
Physical Surface("hot end") = Surface In BoundingBox{-0.1, -1, -1, 0.1, 2, 2};
Physical Surface("joint") = Surface In BoundingBox{0.9, -1, -1, 1.1, 2, 2};
Physical Surface("outside") = CombinedBoundary{Volume{1, 2};};
Physical Curve("edge") = Curve In BoundingBox{-1, -0.1, -0.1, 3, 0.1, 0.1};
Physical Point("corner") = Point In BoundingBox{1.9, 0.9, 0.9, 2.1, 1.1, 1.1};
"""
UNJOINED = """
SetFactory("OpenCASCADE");
Box(1) = {0, 0, 0, 1, 1, 1}; Box(2) = {1, 0.2, 0.2, 1, 0.5, 0.5};
MeshSize{:} = 2;
"""

# A square in a square. The outer one runs clockwise, and two groups have the same name.
INLAY = """
Point(1) = {0, 0, 0}; Point(2) = {0, 3, 0}; Point(3) = {3, 3, 0}; Point(4) = {3, 0, 0};
Point(5) = {1, 1, 0}; Point(6) = {2, 1, 0}; Point(7) = {2, 2, 0}; Point(8) = {1, 2, 0};
Line(1) = {1, 2}; Line(2) = {2, 3}; Line(3) = {3, 4}; Line(4) = {4, 1};
Line(5) = {5, 6}; Line(6) = {6, 7}; Line(7) = {7, 8}; Line(8) = {8, 5};
Curve Loop(1) = {1:4}; Curve Loop(2) = {5:8};
Plane Surface(1) = {1, 2}; Plane Surface(2) = {2}; Recombine Surface{1};
MeshSize{:} = 1;
Physical Surface("frame") = {1}; Physical Surface("inlay") = {2};
Physical Curve("inlay") = {5:8}; Physical Curve(9) = {1}; Physical Curve("sides") = {-1, 3};
"""

# Three cubes: of hexahedra, of prisms, and on top of the first, of pyramids and tetrahedra.
MIXED = """
SetFactory("OpenCASCADE");
Rectangle(1) = {0, 0, 0, 1, 1}; Rectangle(2) = {1, 0, 0, 1, 1}; Coherence;
Transfinite Curve{:} = 3; Transfinite Surface{1}; Recombine Surface{1};
layer[] = Extrude{0, 0, 1}{Surface{1, 2}; Layers{1}; Recombine;};
Extrude{0, 0, 1}{Surface{layer[0]};}
MeshSize{:} = 2;
"""

# Two cylinders of height 1: of hexahedra and prisms, and on top of it, of pyramids and tetrahedra.
ROUND = """
SetFactory("OpenCASCADE");
Disk(1) = {0, 0, 0, 1}; Recombine Surface{1}; Mesh.RecombinationAlgorithm = 0;
layer[] = Extrude{0, 0, 1}{Surface{1}; Layers{1}; Recombine;};
Extrude{0, 0, 1}{Surface{layer[0]};}
Mesh.MeshSizeMin = 0.7; MeshSize{:} = 0.7;
Physical Volume("solid") = {1, 2}; Physical Surface("base") = {1};
"""


def write(name, geometry, **options):
    gmsh.initialize()
    gmsh.option.setNumber("General.Terminal", 0)
    for option, value in options.items():
        gmsh.option.setNumber(f"Mesh.{option}", value)
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "part.geo")).write_text(geometry)
        gmsh.merge(str(script))
    gmsh.model.mesh.generate(3)
    gmsh.write(str(HERE / name))
    gmsh.finalize()


if __name__ == "__main__":
    for version in (2.2, 4.1):
        for binary, form in enumerate(["ascii", "binary"]):
            write(f"pair-{version}-{form}.msh", JOINED, MshFileVersion=version, Binary=binary)
        write(f"inlay-{version}.msh", INLAY, MshFileVersion=version)
    write("pair-saved-whole.msh", JOINED, SaveAll=1, Binary=1)
    write("pair.vtk", JOINED)
    write("pair-unjoined.msh", UNJOINED, Binary=1)
    write("inlay-quadratic.msh", INLAY, ElementOrder=2)
    write("round.msh", ROUND, ElementOrder=2, Binary=1)
    write("mixed.msh", MIXED, Binary=1)
    cube = 'SetFactory("OpenCASCADE"); Box(1) = {0, 0, 0, 1, 1, 1}; MeshSize{:} = 2;\n'
    faces = 'Physical Surface("lid") = {6}; Physical Surface("cup") = {1:5};\n'
    write("cube.stl", cube + faces, StlOneSolidPerSurface=2)
    write("cup.msh", cube + 'Physical Surface("cup") = {1:5};\n', Binary=1)
