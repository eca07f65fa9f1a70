"""The lid-driven cavity, by Newton's method on finite differences of the stream function."""

from __future__ import annotations  # SciPy loads a subpackage when it is first named

import functools
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from acr_optax.pinn._catalog.references.arguments import within

MOST_REYNOLDS = 5000  # that the grids resolve
_MAX_ITERATIONS = 12  # Newton's method needs few from a solution nearby


def cavity(x: ArrayLike, y: ArrayLike, reynolds: float = 100) -> tuple[np.ndarray, np.ndarray]:
    """The steady velocity `(u, v)` in the unit square.

    The lid at `y = 1` moves at `u = 1`. Its two ends, where the velocity jumps, are at rest.
    """
    x, y = np.broadcast_arrays(within("x", x, 0, 1), within("y", y, 0, 1))
    u, v = extrapolated(x, y, reynolds, cells=96 if reynolds <= 1000 else 192)
    return np.where((y == 1) & (x > 0) & (x < 1), 1.0, u), v


def extrapolated(x: np.ndarray, y: np.ndarray, reynolds: float, cells: int) -> list[np.ndarray]:
    """Richardson's extrapolation, which cancels the second-order error of two grids."""
    pairs = zip(_solve(reynolds, cells)[1:], _solve(reynolds, cells // 2)[1:], strict=True)
    return [(4 * fine.ev(x, y) - coarse.ev(x, y)) / 3 for fine, coarse in pairs]


@functools.cache
def _solve(reynolds: float, cells: int) -> list[scipy.interpolate.RectBivariateSpline]:
    """`psi, u, v`, from `laplacian(w) = Re (u w_x + v w_y)`: `w = laplacian(psi)`, `u = psi_y`."""
    even = np.linspace(0, 1, cells + 1)
    nodes = even - 0.8 * np.sin(2 * np.pi * even) / (2 * np.pi)  # 5 times as dense at the walls
    first, second = _differences(nodes)
    # From the inner nodes to all nodes, where psi is zero on the walls.
    pad = scipy.sparse.eye_array(cells + 1, cells - 1, k=-1)
    inner = pad.T
    widen = scipy.sparse.kron(pad, pad)
    d_x = scipy.sparse.kron(first, inner)
    d_y = scipy.sparse.kron(inner, first)
    laplacian = scipy.sparse.kron(second, inner) + scipy.sparse.kron(inner, second)

    # No slip enters through the vorticity on the walls, from a mirror node (Thom's formula).
    gap = nodes[1]
    walls = scipy.sparse.coo_array(
        ([2 / gap**2] * 2, ([0, cells], [0, cells - 2])), shape=pad.shape
    )
    curvature = pad @ second @ pad + walls
    vorticity = scipy.sparse.kron(curvature, pad) + scipy.sparse.kron(pad, curvature)
    lid = np.zeros((cells + 1, cells + 1))
    lid[:, -1] = 2 / gap

    to_u = d_y @ widen
    to_v = -d_x @ widen
    psi = np.zeros((cells - 1) ** 2)
    if reynolds > 200:  # Newton's method starts from a coarser grid, or from a slower flow
        near = _solve(reynolds, cells // 2) if cells > 128 else _solve(reynolds / 1.6, cells)
        psi = near[0](nodes[1:-1], nodes[1:-1]).ravel()
    for _ in range(_MAX_ITERATIONS):
        w = vorticity @ psi + lid.ravel()
        transport = laplacian / reynolds - _times(to_u @ psi, d_x) - _times(to_v @ psi, d_y)
        jacobian = transport @ vorticity - _times(d_x @ w, to_u) - _times(d_y @ w, to_v)
        # The diagonal is a safe pivot here; a search for better ones would ruin the sparsity.
        factors = scipy.sparse.linalg.splu(
            scipy.sparse.csc_array(jacobian), "MMD_AT_PLUS_A", diag_pivot_thresh=0
        )
        step = factors.solve(transport @ w)
        psi -= step
        if abs(step).max() < 1e-6:  # convergence is quadratic, so the next would be rounding
            break
    else:
        raise RuntimeError(f"Newton's method did not converge on {cells} cells.")

    psi, u, v = ((widen @ part).reshape(lid.shape) for part in (psi, to_u @ psi, to_v @ psi))
    u[1:-1, -1] = 1
    return [scipy.interpolate.RectBivariateSpline(nodes, nodes, part) for part in (psi, u, v)]


def _differences(nodes: np.ndarray) -> tuple[scipy.sparse.dia_array, scipy.sparse.dia_array]:
    """Three-point first and second derivatives, from all nodes of a line to its inner ones."""
    before = np.diff(nodes)[:-1]
    after = np.diff(nodes)[1:]
    both = before + after

    def stencil(left: np.ndarray, right: np.ndarray) -> scipy.sparse.dia_array:
        shape = (len(nodes) - 2, len(nodes))
        bands = [left, -left - right, right]
        return scipy.sparse.diags_array(bands, offsets=(0, 1, 2), shape=shape)  # pyright: ignore[reportArgumentType]

    return (
        stencil(-after / (before * both), before / (after * both)),
        stencil(2 / (before * both), 2 / (after * both)),
    )


def _times(factors: np.ndarray, matrix: Any) -> scipy.sparse.sparray:
    return scipy.sparse.diags_array(factors) @ matrix
