"""The rows of the nodes on walls: which condition fixes which field there, and what none does."""

import enum
import itertools
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from acr_optax.pinn._methods.stepping.box_problem import BoxProblem
from acr_optax.pinn._methods.stepping.mesh import TensorMesh
from acr_optax.pinn._methods.stepping.rows import TermRows, TermSample, batch_at, sample_of
from acr_optax.pinn._methods.stepping.terms import PointwiseTerm, UnsuitedError
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.materials import holds
from acr_optax.pinn._model.terms import NORMAL


class Rank(enum.IntEnum):
    """The order in which conditions take the entries of the state."""

    NEEDED = 1  # of a field of fewer coordinates, which has no other row
    SECOND_ORDER = 2  # on a wall, of a field with such a derivative across it
    FIRST_ORDER = 3
    NEXT_CELL = 4  # for the second condition at the end of a beam


def sample_on(problem: BoxProblem, mesh: TensorMesh, term: PointwiseTerm) -> TermSample:
    """A condition at the nodes of the walls that it covers, or at its own few points."""
    where = problem.sets[term.name]
    layout = mesh.layout
    batch = term.batch
    is_space = np.array(layout.coordinates) != TIME
    if problem.is_at_points(term):
        rows = np.unique(batch.points[:, is_space], axis=0, return_index=True)[1]
        extra = {name: array[rows] for name, array in batch.extra.items()}
        return sample_of(mesh, term, batch_at(batch.points[rows], **extra))

    points = []
    normals = []
    is_covered = np.zeros(len(batch.points), bool)
    for patch in mesh.solids:
        nodes = mesh.nodes(patch)[patch.walls == 1]
        nodes = nodes[holds(where, layout.coordinates, nodes)]
        for name, axis in patch.axes.items():
            column = layout.coordinates.index(name)
            for sign, end in zip((-1, 1), axis.edges[[0, -1]], strict=True):
                is_on = abs(batch.points[:, column] - end) < 1e-9 * np.ptp(axis.edges)
                normal = sign * np.eye(len(is_space))[column, is_space]
                if is_on.any() and NORMAL in batch.extra:  # an interface has two sides
                    normal = batch.extra[NORMAL][is_on.argmax()]
                points.append(nodes[nodes[:, column] == end])
                normals.append(np.tile(normal, (len(points[-1]), 1)))
                is_covered |= is_on
    points, rows = np.unique(np.vstack(points), axis=0, return_index=True)
    if not (is_covered.all() and len(points)) or where.dimension < len(is_space) - 1:
        raise UnsuitedError
    extra = dict.fromkeys(batch.extra, np.vstack(normals)[rows])
    return sample_of(mesh, term, batch_at(points, **extra))


def matched_rows(
    problem: BoxProblem, mesh: TensorMesh, samples: Sequence[TermSample]
) -> list[np.ndarray]:
    """For each condition, by (component, point), the entry of the state that it fixes."""
    ranks = _ranks(problem, mesh)
    graphs = [sparse.csr_array((0, mesh.size))]
    for term, sample in zip(problem.conditions, samples, strict=True):
        count = term.components * len(sample.batch.points)
        rows = TermRows.of(term, [sample], np.arange(count), count)
        is_open = ranks == Rank.NEEDED if term.is_integral else ranks > 0
        costs = sparse.csr_array(sum(rows.dependence(problem.stops.mean())) * is_open)
        costs.eliminate_zeros()
        # Among equals the largest slopes win, as pivots should.
        costs.data = 1e4 * ranks[costs.indices] - np.log(costs.data)
        graphs.append(costs)
    ends = np.cumsum([graph.shape[0] for graph in graphs])  # pyright: ignore[reportOptionalSubscript]
    # Each row may also stay unmatched, at a cost above all others.
    graph = sparse.hstack([sparse.vstack(graphs), 1e8 * sparse.eye_array(ends[-1])], "csr")
    entries = csgraph.min_weight_full_bipartite_matching(graph)[1]

    # A constraint does not read the field that enforces it. A mean pressure gets the spare entry.
    left = np.setdiff1d(np.flatnonzero(ranks == Rank.NEEDED), entries)
    is_spare = entries >= mesh.size
    may_fix_a_level = any(map(problem.is_at_points, problem.conditions))
    if not 0 <= is_spare.sum() - len(left) <= may_fix_a_level:
        raise UnsuitedError
    entries[is_spare] = np.append(left, mesh.size - 1)[: is_spare.sum()]
    return np.split(entries, ends)[1:-1]


def _ranks(problem: BoxProblem, mesh: TensorMesh) -> np.ndarray:
    """For each entry, or 0 if no condition may fix it."""
    ranks = np.zeros(mesh.size, int)
    by_order = np.array([0, Rank.FIRST_ORDER, Rank.SECOND_ORDER])
    for patch in mesh.patches:
        entries = patch.entries.reshape(-1, len(patch.fields))
        if len(patch.axes) < len(mesh.edges):
            ranks[entries[patch.walls == 1]] = Rank.FIRST_ORDER
            ranks[patch.cells] = Rank.NEEDED
            continue
        nodes = mesh.nodes(patch)
        for name, axis in patch.axes.items():
            is_on = np.isin(nodes[:, mesh.layout.coordinates.index(name)], axis.edges[[0, -1]])
            orders = np.array([problem.order(name, field) for field in patch.fields])
            ranks[entries[is_on & (patch.walls == 1)]] = by_order[orders.clip(max=2)]
            if orders.max() > 2 and not axis.is_periodic:
                ranks[entries[[1, -2]]] = Rank.NEXT_CELL * (orders > 2)
    return ranks


def extrapolations(mesh: TensorMesh, is_open: np.ndarray) -> sparse.csr_array:
    """Rows for the open entries on walls.

    On a face, control volumes copy a neighbour, which is monotone. An edge is read only by
    derivatives along the walls, and needs a slope.
    """
    is_open = is_open.copy()
    total = sparse.csr_array((mesh.size, mesh.size))
    for patch in mesh.patches:
        walls = np.zeros(mesh.size, int)
        walls[patch.entries.ravel()] = np.repeat(patch.walls, len(patch.fields))
        counts = np.where(mesh.is_smooth, 5, walls.clip(1, 2))
        distinct: list[int] = np.unique(counts).tolist()
        cases = itertools.product(enumerate(patch.axes.values()), (1, -1), distinct)
        for (number, axis), step, count in cases:
            if axis.is_periodic:
                continue
            entries = np.moveaxis(patch.entries, number, -1)[..., ::step][..., : count + 1]
            entries = entries[(is_open & (counts == count))[entries[..., 0]]]
            offsets = axis.nodes[::step][1 : count + 1] - axis.nodes[::step][0]
            weights = np.linalg.inv(np.vander(offsets / offsets[0], increasing=True))[0]
            places = np.repeat(entries[:, 0], count + 1), entries.ravel()
            factors = np.tile(np.r_[-1, weights], len(entries))
            total += sparse.csr_array((factors, places), total.shape)
            is_open[entries[:, 0]] = False
    return total
