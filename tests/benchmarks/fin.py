"""The gallery's fin by quadratic finite elements, on its mesh and on a refinement of it.

python tests/benchmarks/fin.py

It needs `pip install scikit-fem`.
"""

import time
from pathlib import Path

import numpy as np
import skfem
from skfem.models.poisson import laplace, mass, unit_load

MESH = Path(__file__).parents[2] / "docs" / "gallery" / "fin.msh"


def heat_given_off(mesh, k=20, h=100):
    element, outside = skfem.ElementTetP2(), mesh.boundary_facets()
    is_root = mesh.p[2, mesh.facets[:, outside]].max(axis=0) < 1e-9
    solid = skfem.Basis(mesh, element)
    skin = skfem.FacetBasis(mesh, element, facets=outside[~is_root])
    matrix = k * laplace.assemble(solid) + h * mass.assemble(skin)
    rise = skfem.solve(
        *skfem.condense(matrix, x=np.full(solid.N, 300.0), D=solid.get_dofs(outside[is_root])),
        solver=skfem.solver_iter_pcg(rtol=1e-10),
    )
    return h * unit_load.assemble(skin) @ rise, solid.N


if __name__ == "__main__":
    for refinements in range(2):
        began = time.process_time()
        heat, size = heat_given_off(skfem.Mesh.load(MESH).scaled([1e-3] * 3).refined(refinements))
        print(f"{size:,} unknowns: {heat:.5g} W in {time.process_time() - began:.1f} s")
