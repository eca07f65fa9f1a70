"""The result of training."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from acr_optax.pinn._core import checks
from acr_optax.pinn._model.data import SLACK
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._results.export import ExportedSolution
from acr_optax.pinn._results.solution import Solution

MAX_POINTS = 100_000_000


class Run:
    """A trained solution, from `solve`, `train` or `load`. For an ensemble, results are its mean.

    Attributes:
        coordinates: The names of the coordinates.
        unknowns: The learned constants by name.
        success: From `solve`: whether every estimated error is within the tolerance. Else `None`.
        error_estimate: From `solve`: each field's root mean square error over its standard
            deviation. It is 1 where no estimate means anything. Else `None`.
        message: From `solve`: why it stopped, and what to look at. Else `None`.
        summary: What `summary.json` holds; empty for a run that was interrupted.
        metrics: The columns of `metrics.csv` as arrays.
    """

    def __init__(
        self,
        solution: Solution | ExportedSolution,
        summary: Mapping[str, Any],
        metrics: Sequence[Mapping[str, float]],
    ) -> None:
        layout = self._layout = solution.layout
        self._solution = solution
        self.summary: dict[str, Any] = dict(summary)
        self.success: bool | None = summary.get("success")
        self.error_estimate: dict[str, float] | None = summary.get("error_estimate")
        self.message: str | None = summary.get("message")
        self.coordinates: tuple[str, ...] = layout.coordinates
        learned = layout.unknowns(solution.pieces[-1])
        self.unknowns: dict[str, float] = {name: float(learned[name].mean()) for name in learned}
        self._reached = None  # in time, if that is short of the end
        if TIME in layout.bounds:
            reached = float(layout.window(solution.pieces[-1].frame)[1])
            rounding = 1e-7 * abs(reached)
            self._reached = reached + rounding if reached < layout.bounds[TIME][1] else None
        columns = dict.fromkeys(column for row in metrics for column in row)
        self.metrics: dict[str, np.ndarray] = {
            column: np.array([row.get(column, np.nan) for row in metrics]) for column in columns
        }

    def predict(self, /, **coordinates: ArrayLike) -> dict[str, np.ndarray]:
        """The fields that depend on just these coordinates, which broadcast against each other."""
        return {name: values.mean(0) for name, values in self.members(**coordinates).items()}

    def members(self, /, **coordinates: ArrayLike) -> dict[str, np.ndarray]:
        """Like `predict`, with a leading axis for the seeds of an ensemble."""
        fields = self._layout.fields
        known = [name for name, own in fields.items() if set(own) <= set(coordinates)]
        unused = {name: low for name, (low, _) in self._layout.bounds.items()} if known else {}
        points, shape = self._points(unused | coordinates)
        values = self._blank_unreached(self._solution.fields(points), points)
        by_field = dict(zip(fields, np.moveaxis(values, -1, 0), strict=True))
        return {name: by_field[name].reshape(len(values), *shape) for name in known}

    def evaluate(self, function: Callable[..., Any], /, **coordinates: ArrayLike) -> Any:
        """Anything written like a residual, such as `lambda u, t, x: u.d("x")(t, x)`."""
        points, shape = self._points(coordinates)
        values = self._with_networks().evaluate(function, points)
        values = jax.tree.map(lambda array: self._blank_unreached(array, points), values)
        return jax.tree.map(lambda array: array.mean(0).reshape(shape + array.shape[2:]), values)

    def function(self, /, *positional: Any, **named: Any) -> dict[str, jax.Array]:
        """The fields as a plain JAX function of the coordinates, for `jit`, `grad` and `vmap`."""
        names = self._layout.coordinates
        given = dict(zip(names, positional, strict=False)) | named
        self._check_names(given)
        shape = jnp.broadcast_shapes(*map(jnp.shape, given.values()))
        columns = [jnp.broadcast_to(jnp.asarray(given[n], float), shape).ravel() for n in names]
        values = self._with_networks().traced_fields(jnp.stack(columns, axis=1)).mean(0)
        if self._reached is not None:
            is_beyond = columns[self._layout.time_axis][:, None] > self._reached
            values = values * jnp.where(is_beyond, jnp.nan, 1)
        return {name: values[:, i].reshape(shape) for i, name in enumerate(self._layout.fields)}

    def _points(self, coordinates: Mapping[str, ArrayLike]) -> tuple[np.ndarray, tuple[int, ...]]:
        self._check_names(coordinates)
        arrays = [np.asarray(coordinates[name], float) for name in self._layout.coordinates]
        columns = np.broadcast_arrays(*arrays)
        if columns[0].size > MAX_POINTS:
            raise ValueError(
                f"the coordinates broadcast to {columns[0].shape}, and the limit is "
                f"{MAX_POINTS:,} points a call"
            )
        for (name, (low, high)), array in zip(self._layout.bounds.items(), arrays, strict=True):
            slack = SLACK * (high - low or abs(low))
            outside = array[(array < low - slack) | (array > high + slack)]
            if outside.size and name not in self._layout.periodic:
                checks.warn(
                    f"{name} = {outside[0]:g} is outside the domain's {low:g} to {high:g}, where "
                    "the solution means nothing; check the units"
                )
        return np.stack([column.ravel() for column in columns], axis=1), columns[0].shape

    def _blank_unreached(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        if self._reached is None:
            return values
        is_beyond = points[:, self._layout.time_axis] > self._reached
        if not is_beyond.any():
            return values
        checks.warn(f"the run got only as far as {TIME} = {self._reached:g}; later values are NaN")
        return np.where(is_beyond.reshape(-1, *[1] * (values.ndim - 2)), np.nan, values)

    def _check_names(self, given: Mapping[str, Any]) -> None:
        for name in given:
            checks.one_of("coordinate", name, self._layout.coordinates)
        if missing := [name for name in self._layout.coordinates if name not in given]:
            raise ValueError(f"give a value for the coordinate {missing[0]!r}")

    def _with_networks(self) -> Solution:
        if isinstance(self._solution, ExportedSolution):
            raise ValueError(
                "this run has a model or transforms of your own, so derivatives need that code: "
                "pinn.load(out, problem=..., model=...)"
            )
        return self._solution
