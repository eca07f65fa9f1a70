"""An equation's row for each cell, as a weighted sum of its residuals at some points.

For control volumes that is the residual's mean over the cell, along a spline through the nodes.
The mean of a divergence is the difference of two fluxes, so what the equation conserves, the scheme
does too, though the user wrote it expanded. Rates and sources stay lumped at the centre.
"""

import math
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from scipy import sparse

from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._methods.stepping.mesh import MeshPatch, TensorMesh
from acr_optax.pinn._methods.stepping.rows import TermSample, batch_at, sample_of
from acr_optax.pinn._methods.stepping.terms import IS_FLUX, Diffusion, PointwiseTerm


def centres_of(mesh: TensorMesh, patch: MeshPatch, **others: np.ndarray) -> Batch:
    """`others` has places that stand in for the centres along some axes."""
    places = {name: axis.centres for name, axis in patch.axes.items()}
    return batch_at(mesh.points(places | others))


def divergence(patch: MeshPatch, name: str) -> sparse.csr_array:
    """From fluxes on the faces across an axis to the cells."""
    axis = patch.axes[name]
    faces = cast(sparse.csr_array, sparse.eye_array(len(axis.faces), format="csr"))
    cells = np.arange(len(axis.centres))
    outflows = (faces[(cells + 1) % len(axis.faces)] - faces[cells]) / axis.widths[:, None]
    counts = [len(other.centres) for other in patch.axes.values()]
    number = list(patch.axes).index(name)
    before, after = (
        sparse.eye_array(math.prod(sizes)) for sizes in (counts[:number], counts[number + 1 :])
    )
    return cast(sparse.csr_array, sparse.kron(sparse.kron(before, outflows), after, format="csr"))


def cell_means(mesh: TensorMesh, patch: MeshPatch, term: PointwiseTerm) -> Iterator[TermSample]:
    """The first is at the centres, which is all that constant coefficients need."""
    centres = centres_of(mesh, patch)
    yield sample_of(mesh, term, centres)
    for name in patch.axes:
        if mesh.is_smooth or term.is_linear_along(name):
            continue
        is_along = [set(along) <= {name} for along in term.along]
        for sign, is_kept in [(1, is_along), (-1, term.is_value)][: 1 + term.has_source]:
            yield _times(-sign, sample_of(mesh, term, centres, is_kept))
            for weight, batch in _gauss_points(mesh, patch, term, name):
                yield _times(sign * weight, sample_of(mesh, term, batch, is_kept))


def kirchhoff_fluxes(mesh: TensorMesh, patch: MeshPatch, term: Diffusion) -> Iterator[TermSample]:
    """Takes a nonlinear diffusion out of the cell means, and puts it back as a flux on each face.

    There the diffusivity is its mean between the two nodes, so that a front is monotone even where
    that falls a millionfold across one cell. On a wall it is the one that the conditions see.
    """
    axis = patch.axes[term.coordinate]
    faces = centres_of(mesh, patch, **{term.coordinate: axis.faces})
    faces = faces._replace(extra={IS_FLUX: np.ones(len(faces.points))})
    outflows = divergence(patch, term.coordinate)
    for weight, batch in _gauss_points(mesh, patch, term, term.coordinate):
        batch = batch._replace(extra={IS_FLUX: np.zeros(len(batch.points))})
        yield _times(-weight, sample_of(mesh, term, batch, term.is_needed))
    for share, weight in _gauss_rule(3):
        places = axis.between_nodes(share)
        batch = centres_of(mesh, patch, **{term.coordinate: places})
        sample = sample_of(mesh, term, batch, term.is_needed & ~term.is_second, width=2)
        yield TermSample(faces, sample.inputs, weight * outflows)


def _gauss_rule(count: int) -> Iterator[tuple[Any, Any]]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return zip((nodes + 1) / 2, weights / 2, strict=True)


def _gauss_points(
    mesh: TensorMesh, patch: MeshPatch, term: PointwiseTerm, name: str
) -> Iterator[tuple[float, Batch]]:
    """A shock is never resolved, so the rule's error would stay in its speed."""
    axis = patch.axes[name]
    for share, weight in _gauss_rule(2 if [name, name] in term.along else 4):
        yield weight, centres_of(mesh, patch, **{name: axis.edges[:-1] + share * axis.widths})


def _times(factor: float, sample: TermSample) -> TermSample:
    return sample._replace(weights=factor * sample.weights)
