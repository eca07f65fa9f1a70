"""Truths for the cases whose reference PINNacle does not publish, by Fourier series or elements.

Each gives test points, and the fields there. `fine` is for checking it against itself. The elements
need `pip install scikit-fem gmsh`.
"""

import contextlib
import itertools

import numpy as np
from scipy import fft, sparse

from acr_optax.pinn._catalog.references.spectral import etdrk4


def kuramoto_sivashinsky(a, b, c, fine=1):
    x, k = np.linspace(0, 2 * np.pi, 512 * fine, endpoint=False), np.arange(256 * fine + 1)
    start, steps = fft.rfft(np.cos(x) * (1 + np.sin(x))), 400 * fine
    path = etdrk4(
        start,
        b * k**2 - c * k**4,
        lambda u: -0.5j * a * k * fft.rfft(fft.irfft(u) ** 2),
        250 * steps,
    )
    u = fft.irfft(list(itertools.islice(path, 0, None, steps)))[:, ::fine]
    return {"t": np.linspace(0, 1, 251)[:, None], "x": x[None, ::fine]}, {"u": u}


def _periodic(first, period, diffusions, rates, end, points, steps, shown):
    """Two fields on a square, by Runge-Kutta with an integrating factor, at `shown` times."""
    kx, ky = (
        2 * np.pi * fft.fftfreq(points, period / points),
        2 * np.pi * fft.rfftfreq(points, period / points),
    )
    kx, ky, dt = kx[:, None], ky[None], end / steps
    half = np.exp(-np.multiply.outer(diffusions, kx**2 + ky**2) * dt / 2)

    def slope(modes):
        return dt * fft.rfft2(
            rates(lambda i=0, j=0: fft.irfft2((1j * kx) ** i * (1j * ky) ** j * modes))
        )

    modes, path = fft.rfft2(first), [first]
    for step in range(1, steps + 1):
        a = slope(modes)
        b = slope(half * (modes + a / 2))
        c = slope(half * modes + b / 2)
        d = slope(half * (half * modes + c))
        modes = half * (half * (modes + a / 6) + (b + c) / 3) + d / 6
        if step % (steps // (shown - 1)) == 0:
            path.append(fft.irfft2(modes))
    return np.array(path)


def gray_scott(first, fine=1):
    def rates(fields):
        u, v = fields()
        return np.stack([0.04 * (1 - u) - u * v**2, u * v**2 - 0.1 * v])

    x = np.linspace(-1, 1, 400 * fine, endpoint=False)
    start = first(x[:, None], x[None])
    path = _periodic(start, 2, [1e-5, 5e-6], rates, 200, len(x), 400 * fine, 21)
    (u, v), x = path[..., :: 4 * fine, :: 4 * fine].swapaxes(0, 1), x[:: 4 * fine]
    return {"t": np.linspace(0, 200, 21)[:, None, None], "x": x[:, None], "y": x}, {"u": u, "v": v}


def burgers2d(first, fine=1):
    """On one period of the start. Its shocks are resolved only roughly."""

    def rates(fields):
        u, v = fields()
        return -u * fields(1, 0) - v * fields(0, 1)

    x = np.linspace(0, 1, 768 * fine, endpoint=False)
    start = np.moveaxis(first(x[:, None], x[None]), -1, 0)
    path = _periodic(start, 1, [1e-3, 1e-3], rates, 1, len(x), 3000 * fine, 11)
    (u, v), x = path[..., :: 16 * fine, :: 16 * fine].swapaxes(0, 1), x[:: 16 * fine]
    return {"t": np.linspace(0, 1, 11)[:, None, None], "x": x[:, None], "y": x}, {"u": u, "v": v}


@contextlib.contextmanager
def _drawing():
    import gmsh

    gmsh.initialize()
    gmsh.option.setNumber("General.Terminal", 0)
    yield gmsh.model.occ
    gmsh.finalize()


def meshed(draw, dimension, size, round_):
    """Gmsh's simplices for what `draw` leaves, with `round_` of them to a circle."""
    import gmsh
    import skfem

    with _drawing() as occ:
        draw(occ)
        occ.synchronize()
        gmsh.option.setNumber("Mesh.MeshSizeMax", size)
        gmsh.option.setNumber("Mesh.MeshSizeFromCurvature", round_)
        gmsh.model.mesh.generate(dimension)
        tags, points, _ = gmsh.model.mesh.getNodes()
        used, cells = np.unique(gmsh.model.mesh.getElements(dimension)[2][0], return_inverse=True)
    points = points.reshape(-1, 3)[
        np.argsort(tags)[np.searchsorted(np.sort(tags), used)], :dimension
    ]
    kind = skfem.MeshTri if dimension == 2 else skfem.MeshTet
    return kind(points.T.copy(), cells.reshape(-1, dimension + 1).T.copy())


def poisson3d(balls, source, fine=1):
    import skfem
    from skfem.models.poisson import laplace

    def draw(occ):
        halves = [(3, occ.addBox(0, 0, z, 1, 1, 0.5)) for z in (0, 0.5)]
        occ.cut(occ.fragment(halves[:1], halves[1:])[0], [(3, occ.addSphere(*b)) for b in balls])

    mesh = meshed(draw, 3, 0.04 / fine, 40 * fine)
    basis = skfem.Basis(mesh, skfem.ElementTetP2())
    decay = skfem.BilinearForm(lambda u, v, w: np.where(w.x[2] < 0.5, 64, 100) * u * v)
    loads = skfem.LinearForm(lambda v, w: source(*w.x) * v).assemble(basis)
    matrix = laplace.assemble(basis) + decay.assemble(basis)
    u = skfem.solve(matrix, loads, solver=skfem.solver_iter_pcg(rtol=1e-9))
    return dict(zip("xyz", mesh.p, strict=True)), {"u": u[: mesh.nvertices]}


def poisson_ms(source, fine=1):
    import skfem
    from skfem.models.poisson import laplace, mass

    ticks = np.linspace(-10, 10, 80 * fine + 1)
    mesh, element = skfem.MeshQuad.init_tensor(ticks, ticks), skfem.ElementQuad2()
    basis = skfem.Basis(mesh, element)
    matrix = laplace.assemble(basis) + mass.assemble(skfem.FacetBasis(mesh, element))
    u = skfem.solve(matrix, skfem.LinearForm(lambda v, w: source(*w.x) * v).assemble(basis))
    return dict(zip("xy", mesh.p, strict=True)), {"u": u[: mesh.nvertices]}


def heat_cg(large, small, fine=1):
    import skfem
    from skfem.models.poisson import laplace, mass

    def draw(occ):
        holes = [(2, occ.addDisk(x, y, 0, r, r)) for x, y, r in [*large, *small]]
        occ.cut([(2, occ.addRectangle(-8, -12, 0, 16, 24))], holes)

    def level(x, y):
        def is_on(disks):
            return np.any([np.hypot(x - a, y - b) < 1.01 * r for a, b, r in disks], axis=0)

        return np.select([is_on(large), is_on(small)], [5, 1], 0.1)

    mesh, element = meshed(draw, 2, 0.3 / fine, 80 * fine), skfem.ElementTriP2()
    basis, rim = skfem.Basis(mesh, element), skfem.FacetBasis(mesh, element)
    store, matrix = mass.assemble(basis), laplace.assemble(basis) + mass.assemble(rim)
    loads, steps = skfem.LinearForm(lambda v, w: level(*w.x) * v).assemble(rim), 10 * fine
    # The two-stage, L-stable rule of Alexander (1977).
    share, u, path = 1 - 0.5**0.5, np.zeros(basis.N), []
    dt = 0.1 / steps
    solve = sparse.linalg.splu((store + share * dt * matrix).tocsc()).solve
    for step in range(30 * steps + 1):
        if step % steps == 0:
            path.append(u[: mesh.nvertices])
        first = solve(loads - matrix @ u)
        u = u + (1 - share) * dt * first
        u = u + share * dt * solve(loads - matrix @ u)
    return {"t": np.linspace(0, 3, 31)[:, None], "x": mesh.p[0], "y": mesh.p[1]}, {
        "u": np.array(path)
    }
