"""One Gauss-Newton step on a square of cells, by our factorisation and by SciPy's SuperLU.

python -m tests.benchmarks.cells
"""

import itertools
import resource
import time

import numpy as np
from scipy import sparse

from acr_optax import pinn
from acr_optax.pinn._core import precision
from acr_optax.pinn._methods.spectral.quadrature import CellQuadrature
from acr_optax.pinn._methods.spectral.sampler import values_at
from acr_optax.pinn._methods.spectral.spaces import Expansion, Space
from acr_optax.pinn._methods.spectral.statement import Statement
from acr_optax.pinn._methods.spectral.system import Linearisation
from tests.benchmarks.textbook.tools import laplacian

SQUARE, DEGREE = pinn.Box(x=(0, 1), y=(0, 1)), 12
TERMS = {
    "equation": pinn.Term(lambda u, x, y: laplacian(u, x, y), SQUARE),
    "rim": pinn.Term(lambda u, x, y: u(x, y) - x**3 + 3 * x * y**2, SQUARE.boundary),
}


def by_fronts(linear):
    return linear.factor().step


def by_superlu(linear):
    """On the normal equations, since SciPy has no sparse QR."""
    space, blocks = linear.system.space, {}
    loads = np.zeros((len(space.cells), len(space.elements[0].basis)))
    for cells, columns, tail in linear._sparse_rows(np.zeros(0)):
        for (i, left), (j, right) in itertools.product(zip(cells, columns, strict=True), repeat=2):
            blocks[i, j] = blocks.get((i, j), 0) + left.T @ right
        loads[cells] += [own.T @ tail[:, 0] for own in columns]
    places = sorted(blocks)
    rows, columns = np.transpose(places)
    starts = np.searchsorted(rows, np.arange(len(loads) + 1))
    matrix = sparse.bsr_array((np.array([blocks[own] for own in places]), columns, starts)).tocsc()
    symmetric = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    return sparse.linalg.splu(matrix, "MMD_AT_PLUS_A", **symmetric).solve(loads.ravel())


def measure(side, method):
    statement, began = Statement(pinn.Problem(SQUARE, TERMS)), time.process_time()
    quadrature = CellQuadrature(statement, DEGREE)
    tiles = itertools.product(itertools.pairwise(np.linspace(0, 1, side + 1)), repeat=2)
    cells = [quadrature.cell(0, np.transpose(tile)) for tile in tiles]
    space = Space(statement.layout, (6, 6), None, cells, DEGREE)
    linear = Linearisation(quadrature.system(space, ()), space.zero().vector)
    assembled = time.process_time()
    found = Expansion(space, method(linear))
    seconds, memory = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    x, y = (points := np.random.default_rng(0).random((1000, 2))).T
    error = abs(values_at(found, points)[:, 0] - x**3 + 3 * x * y**2).max()
    print(
        f"{method.__name__}, {len(cells)} cells, {space.size:,} parameters: rows "
        f"{assembled - began:.1f} s, step {seconds - assembled:.1f} s, error {error:.0e}, "
        f"at most {memory:.1f} GB so far",
        flush=True,
    )


if __name__ == "__main__":
    with precision.on_host():
        for side, method in (15, by_fronts), (48, by_fronts), (15, by_superlu):
            measure(side, method)
