"""Heat flows through a part from Gmsh with sharp inner edges, by `solve` and by finite elements.

python -m tests.benchmarks.meshes [bracket] [block]

It needs `pip install gmsh scikit-fem`.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import gmsh
import numpy as np
import skfem
from skfem.models.poisson import laplace, mass, unit_load

from acr_optax import pinn

CONDUCTIVITY, FILM, HEATING = 40, 2000, 5e4

BRACKET = """
Rectangle(1) = {0, 0, 0, 90, 70}; Rectangle(2) = {37, 26, 0, 60, 60}; Disk(3) = {18, 48, 0, 7};
BooleanDifference(4) = {Surface{1}; Delete;}{Surface{2, 3}; Delete;};
Physical Surface("steel") = {4};
Physical Curve("hot") = Curve In BoundingBox{89, -1, -1, 91, 30, 1};
Physical Curve("bore") = Curve In BoundingBox{1, 30, -1, 36, 69, 1};
Mesh.MeshSizeMax = 2.5;
"""
BLOCK = """
Box(1) = {0, 0, 0, 60, 40, 24}; Box(2) = {12, 10, 24, 17, 17, 6};
Cylinder(3) = {42, -1, 11, 0, 42, 0, 5};
BooleanUnion(4) = {Volume{1}; Delete;}{Volume{2}; Delete;};
BooleanDifference(5) = {Volume{4}; Delete;}{Volume{3}; Delete;};
Physical Volume("steel") = {5};
Physical Surface("hot") = Surface In BoundingBox{0, 0, 29, 60, 40, 31};
Physical Surface("bore") = Surface In BoundingBox{30, -2, 0.1, 58, 42, 23.9};
Mesh.MeshSizeMax = 3;
"""
PARTS = {
    "bracket": (BRACKET, (0.085, 0.013), 1e-4, skfem.ElementTriP3(), 4),
    "block": (BLOCK, (0.02, 0.018, 0.029), 0.1, skfem.ElementTetP2(), 2),
}


def meshed(geometry, folder):
    (script := Path(folder, "part.geo")).write_text('SetFactory("OpenCASCADE");' + geometry)
    gmsh.initialize()
    gmsh.option.setNumber("General.Terminal", 0)
    gmsh.merge(str(script))
    gmsh.model.mesh.generate(3)
    gmsh.write(path := str(script.with_suffix(".msh")))
    gmsh.finalize()
    return path


def problem_on(part):
    def heat(T, x, y, *z):
        return sum(T.d(axis, axis)(x, y, *z) for axis in part.coordinates)

    def term(residual, where):
        if len(part.coordinates) == 2:
            return pinn.Term(lambda T, x, y, normal: residual(T, normal, x, y), where)
        return pinn.Term(lambda T, x, y, z, normal: residual(T, normal, x, y, z), where)

    def inflow(T, normal, *point):
        slopes = (T.d(axis)(*point) for axis in part.coordinates)
        return CONDUCTIVITY * sum(slope * n for slope, n in zip(slopes, normal, strict=True))

    hot, bore, is_flat = part.part("hot"), part.part("bore"), len(part.coordinates) == 2
    law = (lambda T, x, y: heat(T, x, y)) if is_flat else lambda T, x, y, z: heat(T, x, y, z)
    terms = {
        "heat": pinn.Term(law, part),
        "hot": term(lambda *own: inflow(*own) - HEATING, hot),
        "bore": term(lambda T, n, *point: inflow(T, n, *point) + FILM * (T(*point) - 300), bore),
        "rest": term(inflow, part.boundary - hot - bore),
    }
    return pinn.Problem(part, terms, fields="T")


def by_elements(part, mesh, element, point):
    def basis_on(name):
        walls = mesh.boundary_facets()
        middles = mesh.p[:, mesh.facets[:, walls]].mean(1).T
        return skfem.FacetBasis(mesh, element, facets=walls[part.part(name).contains(middles)])

    solid = skfem.Basis(mesh, element)
    matrix = CONDUCTIVITY * laplace.assemble(solid) + FILM * mass.assemble(basis_on("bore"))
    solver = skfem.solver_iter_pcg(rtol=1e-10) if len(point) == 3 else None
    rise = skfem.solve(matrix, HEATING * unit_load.assemble(basis_on("hot")), solver=solver)
    return (solid.probes(np.c_[list(point)]) @ rise).item()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or PARTS:
        geometry, point, tolerance, element, levels = PARTS[name]
        with tempfile.TemporaryDirectory() as folder:
            part = pinn.Mesh(path := meshed(geometry, folder), scale=1e-3)
            mesh = skfem.Mesh.load(path).scaled([1e-3] * len(point))
        for level in range(levels):
            began = time.monotonic()
            rise = by_elements(part, mesh.refined(level), element, point)
            print(f"{name}, refined {level} times: {rise:.4f} K, {time.monotonic() - began:.1f} s")
        run = pinn.solve(problem_on(part), tolerance=tolerance)
        rise = run.predict(**dict(zip(part.coordinates, point, strict=True)))["T"] - 300
        print(f"{name}, solve: {rise:.4f} K, {run.summary['seconds']:.0f} s. {run.message}")
