"""A term with frozen coefficients: its form, linearised about a state of the fields at a point."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from acr_optax.pinn._loss.conditions import Batch
from acr_optax.pinn._loss.forms import Forms, Site, TracedForm
from acr_optax.pinn._model.derivatives import TIME, Request
from acr_optax.pinn._model.terms import NORMAL

_SAME_POINT = 1e-9  # of a span; a read this near is at the term's own point
_MARGIN = 1e-5  # of a span; a read this far beyond the bounds is still inside

# The slopes by the fields at points beyond the domain's bounds, and at all but the term's own.
OUTSIDE = -2
ELSEWHERE = -1


class FrozenTerm:
    """Call the methods inside `precision.on_host()`.

    A `state` has the fields' values and then their gradients, before any transform, with the axes
    (point, field, entry). Reads at other points get the same state.

    Args:
        curvature: The value of every higher derivative.
    """

    def __init__(
        self, forms: Forms, residual: Callable[..., Any], has_normals: bool, curvature: float = 0
    ) -> None:
        self.residual = residual
        self._forms = forms
        self._has_normals = has_normals
        self._curvature = curvature
        self._problem = problem = forms.problem
        self._coordinates = problem.domain.coordinates
        self._unknowns = np.array([guess or 1.0 for guess in problem.unknowns.values()])

    @functools.cached_property
    def jets(self) -> list[Request]:
        """The derivatives that it reads. Their axes count the problem's coordinates."""
        return sorted({jet for site in self._form.sites for jet in self._jets_at(site)}, key=repr)

    def residuals(self, points: np.ndarray, state: np.ndarray) -> np.ndarray:
        """By (point, component)."""
        return self._form.residuals(self._reads(state), self._unknowns, self._batch(points))

    def slopes(self, points: np.ndarray, state: np.ndarray, normals: Any = 1.0) -> np.ndarray:
        """By (point, component, jet). Two more columns follow: `OUTSIDE` and `ELSEWHERE`."""
        return self.linearised(points, state, normals)[1]

    def linearised(
        self, points: np.ndarray, state: np.ndarray, normals: Any = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `residuals` and the `slopes`."""
        form = self._form
        result = form(self._reads(state), self._unknowns, self._batch(points, normals))
        total = np.zeros((*result.residuals.shape, len(self.jets) + 2))
        for site, slopes, places in zip(form.sites, result.slopes, result.places, strict=True):
            if places is not None:
                distances, excesses = self._offsets(site, points, places)
                is_far = distances > _SAME_POINT
                far = np.where(is_far[:, None], slopes.sum(3), 0)
                total[..., OUTSIDE] += np.einsum("pcn,pn->pc", far, excesses)
                # With the distance as a weight, the slopes of `u(a) - u(b)` do not cancel.
                total[..., ELSEWHERE] += np.einsum("pcn,pn->pc", far, 1 + distances)
                slopes = np.where(is_far[:, None, :, None], 0, slopes)
            total[..., list(map(self.jets.index, self._jets_at(site)))] += slopes.sum(2)
        return result.residuals, total

    @functools.cached_property
    def _form(self) -> TracedForm:
        return self._forms.of(self.residual, self._batch(np.zeros((1, len(self._coordinates)))))

    def _batch(self, points: np.ndarray, normals: Any = 1.0) -> Batch:
        normals = np.broadcast_to(normals, points.shape)[:, np.array(self._coordinates) != TIME]
        return Batch(points, None, {NORMAL: normals} if self._has_normals else {})

    def _jets_at(self, site: Site) -> list[Request]:
        axes = list(map(self._coordinates.index, site.coordinates))
        return [r._replace(axes=tuple(sorted(axes[axis] for axis in r.axes))) for r in site.reads]

    def _reads(self, state: np.ndarray) -> list[np.ndarray]:
        fields = list(self._problem.fields)
        reads = []
        for site in self._form.sites:
            values = np.full((len(state), 1, len(site.reads)), self._curvature, float)
            for number, (field, axes, _) in enumerate(self._jets_at(site)):
                if len(axes) < 2:
                    values[:, 0, number] = state[:, fields.index(field), axes[0] + 1 if axes else 0]
            reads.append(values.repeat(math.prod(site.shape), axis=1))
        return reads

    def _offsets(
        self, site: Site, points: np.ndarray, places: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """In spans, by (point, node): how far each read is from its point, and outside the box."""
        domain = self._problem.domain
        low, high = np.array([domain.bounds[name] for name in site.coordinates]).T
        spans = high - low + np.finfo(float).tiny
        origins = points[:, None, list(map(self._coordinates.index, site.coordinates))]
        excesses = (np.maximum(low - places, places - high) / spans - _MARGIN).clip(0)
        has_ends = [name not in domain.periodic for name in site.coordinates]
        return (abs(places - origins) / spans).sum(2), excesses[..., has_ends].sum(2)
