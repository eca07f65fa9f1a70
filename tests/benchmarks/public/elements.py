"""Finite elements beside `pinn.solve`, in seconds and relative errors. Needs scikit-fem and Gmsh.

python -m tests.benchmarks.public.elements [NAME]...
"""

import dataclasses
import sys
import time
import warnings

import numpy as np
import skfem
from scipy import sparse
from skfem.helpers import ddot, div, dot, grad, mul
from skfem.models.poisson import laplace, mass

from acr_optax import pinn
from tests.benchmarks.public import engineering, truths


def graded(mesh, corner, levels):
    for _ in range(levels):
        at_corner = np.linalg.norm(mesh.p.T - corner, axis=1) < 1e-12
        mesh = mesh.refined(np.flatnonzero(at_corner[mesh.t].any(0)))
    return mesh


def cooled_plate(fine):
    mesh = skfem.MeshTri.init_tensor(np.linspace(0, 0.6, 4), np.linspace(0, 1, 6)).refined(fine)
    mesh, element = graded(mesh, [0.6, 0], 4 * fine), skfem.ElementTriP4()
    cooled = mesh.facets_satisfying(lambda x: np.isclose(x[0], 0.6) | np.isclose(x[1], 1), True)
    basis, rim = skfem.Basis(mesh, element), skfem.FacetBasis(mesh, element, facets=cooled)
    matrix = 52 * laplace.assemble(basis) + 750 * mass.assemble(rim)
    hot, T = basis.get_dofs(lambda x: x[1] == 0), basis.zeros()
    T[hot] = 100
    T = skfem.solve(*skfem.condense(matrix, x=T, D=hot))
    return [T[np.linalg.norm(mesh.p.T - [0.6, 0.2], axis=1).argmin()]]


def l_membrane_1(fine):
    mesh = graded(skfem.MeshTri.init_lshaped().refined(fine), [0, 0], 4 * fine)
    basis = skfem.Basis(mesh, skfem.ElementTriP4())
    inner = basis.complement_dofs(basis.get_dofs())
    stiff, heavy = (form.assemble(basis)[inner][:, inner] for form in (laplace, mass))
    return sparse.linalg.eigsh(stiff, 1, heavy, sigma=0)[0]


def cylinder(fine):
    """Cubic and quadratic elements on curved triangles. The forces are the rim's reactions."""

    def draw(occ):
        disk = occ.addDisk(0.2, 0.2, 0, 0.05, 0.05)
        occ.cut([(2, occ.addRectangle(0, 0, 0, 2.2, 0.41))], [(2, disk)])

    def radii(x):
        return np.hypot(x[0] - 0.2, x[1] - 0.2)

    straight = truths.meshed(draw, 2, 0.1 / fine, 32 * fine)
    rim = straight.facets_satisfying(lambda x: radii(x) < 0.06, True)
    mesh = skfem.MeshTri2.from_mesh(straight)
    nodes, on_rim = mesh.doflocs.copy(), mesh.dofs.get_facet_dofs(rim).flatten()
    nodes[:, on_rim] = 0.2 + 0.05 * (nodes[:, on_rim] - 0.2) / radii(nodes[:, on_rim])
    mesh = dataclasses.replace(mesh, doflocs=nodes)
    speeds = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementTriP3()), intorder=8)
    pressures = speeds.with_element(skfem.ElementTriP2())
    viscous = skfem.BilinearForm(lambda u, v, _: 1e-3 * ddot(grad(u), grad(v))).assemble(speeds)
    mixed = skfem.BilinearForm(lambda u, q, _: -div(u) * q).assemble(speeds, pressures)
    carried = skfem.BilinearForm(lambda u, v, w: dot(mul(grad(u), w.u) + mul(grad(w.u), u), v))

    fixed = speeds.get_dofs(straight.facets_satisfying(lambda x: x[0] < 2.2 - 1e-9, True))
    inlet = speeds.get_dofs(straight.facets_satisfying(lambda x: x[0] < 1e-9, True)).all("u^1")
    state, y = np.zeros(speeds.N + pressures.N), speeds.doflocs[1, inlet]
    state[inlet] = 1.2 * y * (0.41 - y) / 0.41**2
    u, change = speeds.zeros(), 1
    while change > 1e-5:  # Newton's method, so the error is its square
        slope = carried.assemble(speeds, u=speeds.interpolate(u))
        matrix = sparse.bmat([[viscous + slope, mixed.T], [mixed, None]], "csr")
        loads = np.append(slope @ u / 2, pressures.zeros())
        state = skfem.solve(*skfem.condense(matrix, loads, x=state, D=fixed.all()))
        u, change = state[: speeds.N], abs(state[: speeds.N] - u).max()
    reactions, p = loads - matrix @ state, state[speeds.N :]
    forces = [500 * reactions[speeds.get_dofs(rim).all(name)].sum() for name in ("u^1", "u^2")]
    front, back = (np.linalg.norm(pressures.doflocs.T - [x, 0.2], axis=1) for x in (0.15, 0.25))
    return [*forces, p[front.argmin()] - p[back.argmin()]]


def compare(name):
    def report(label, began, found):
        pairs = zip(found, known.items(), strict=True)
        errors = (f"{what} {abs(a / b - 1):.1e}" for a, (what, (_, b)) in pairs)
        print(f"{name}, {label}: {time.monotonic() - began:.2g} s, {', '.join(errors)}", flush=True)

    for tolerance in (1e-3, 1e-6):
        began, (problem, quantities) = time.monotonic(), engineering.CASES[name]()
        known = quantities(pinn.solve(problem, tolerance=tolerance, progress=False))
        report(f"solve at {tolerance:g}", began, [found for found, _ in known.values()])
    for fine in (1, 2, 3):
        report(f"elements {fine}", time.monotonic(), globals()[name](fine))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or ["cooled_plate", "l_membrane_1", "cylinder"]:
        compare(name)
