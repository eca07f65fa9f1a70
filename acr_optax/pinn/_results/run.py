"""The result of training."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from acr_optax.pinn._core import checks, precision
from acr_optax.pinn._geometry import Domain
from acr_optax.pinn._model import laws
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.layout import BlockParams, Layout
from acr_optax.pinn._model.materials import SLACK, place_in_words
from acr_optax.pinn._model.modules import PureModule
from acr_optax.pinn._model.notation import coefficients_of, constants
from acr_optax.pinn._results import error_bars, integrals, paraview
from acr_optax.pinn._results.export import ExportedSolution
from acr_optax.pinn._results.outline import Outline
from acr_optax.pinn._results.solution import Evaluator, Solution

MAX_POINTS = 100_000_000  # each field then takes 0.8 GB
_ROUNDING = 1e-7  # of a time, which may have been through float32


class Run:
    """A trained solution, from `solve`, `train` or `load`. For an ensemble, results are its mean.

    Attributes:
        coordinates: The names of the coordinates.
        unknowns: The learned constants by name. Those that measurements do not decide are NaN.
        success: From `solve`: whether every estimated error is within the tolerance. Else `None`.
        error_estimate: From `solve`: each field's root mean square error over its standard
            deviation. It is 1 where no estimate means anything. Else `None`.
        message: From `solve`: why it stopped, and what to look at. Else `None`.
        standard_errors: From `solve` with measurements: each unknown's, from their noise. It is NaN
            if they do not decide the unknown, or do not show their noise. Else `None`.
        correlations: Likewise, for each pair of names: `correlations["k", "h"]`.
        cost: From `solve` with a `Cost`: the least sum of them that it found. Else `None`.
        summary: What `summary.json` holds; empty for a run that was interrupted.
        metrics: The columns of `metrics.csv` as arrays.
    """

    def __init__(
        self,
        solution: Solution | ExportedSolution,
        summary: Mapping[str, Any],
        metrics: Sequence[Mapping[str, float]],
        shape: Domain | Path | None = None,
        band: Solution | ExportedSolution | None = None,
    ) -> None:
        layout = solution.layout
        self._layout = layout
        self._shape = shape  # the domain, or without the problem's code the file of its cells
        self._solution = solution
        self._band = band
        self.summary: dict[str, Any] = dict(summary)
        self.success: bool | None = summary.get("success")
        self.error_estimate: dict[str, float] | None = summary.get("error_estimate")
        self.message: str | None = summary.get("message")
        self.standard_errors: dict[str, float] | None = error_bars.standard_errors(summary)
        self.correlations: dict[tuple[str, str], float] | None = error_bars.correlations(summary)
        self.coordinates: tuple[str, ...] = layout.coordinates
        self.cost: float | None = summary.get("cost")
        learned = constants(layout.unknowns(solution.blocks[-1]))
        self.unknowns: dict[str, float] = {name: float(learned[name].mean()) for name in learned}
        self.unknowns |= dict.fromkeys(learned.keys() & summary.get("undecided", ()), np.nan)
        self._reached = None  # in time, if that is short of the end
        if TIME in layout.bounds:
            reached = float(layout.window(solution.blocks[-1].frame)[1])
            rounding = _ROUNDING * abs(reached)
            self._reached = reached + rounding if reached < layout.bounds[TIME][1] else None
        columns = dict.fromkeys(column for row in metrics for column in row)
        self.metrics: dict[str, np.ndarray] = {
            column: np.array([row.get(column, np.nan) for row in metrics]) for column in columns
        }

    @property
    def params(self) -> Any:
        """The trained weights: for linen what `model.apply` takes, and for NNX a `State`.

        An ensemble's have a leading axis of members. Several networks give a dict by their fields,
        and several blocks of time a list.
        """
        if isinstance(self._solution, ExportedSolution):
            return self._by_network(lambda _, weights: {"params": weights})
        return self._by_network(lambda name, weights: self._module(name).variables(weights))

    @property
    def model(self) -> Any:
        """The module, nested as `params` is. For NNX it is a trained copy of the one given."""
        return self._by_network(lambda name, weights: self._module(name).holding(weights))

    def _module(self, name: str) -> PureModule:
        modules = self._with_networks().network.modules.values()
        return next(module for module in modules if module.name == name)

    def _by_network(self, present: Callable[[str, Any], Any]) -> Any:
        def of_block(networks: Mapping[str, Any]) -> Any:
            networks = jax.tree.map(lambda a: jnp.asarray(a[0] if len(a) == 1 else a), networks)
            named = {name: present(name, weights) for name, weights in networks.items()}
            return named if len(named) > 1 else named.popitem()[1]

        with precision.using(jax.tree.leaves(self._solution.blocks[-1].params)[0].dtype):
            blocks = [of_block(block.params["networks"]) for block in self._solution.blocks]
        return blocks if len(blocks) > 1 else blocks[0]

    def predict(self, /, **coordinates: ArrayLike) -> dict[str, np.ndarray]:
        """The fields that depend on just these coordinates, which broadcast against each other.

        In a hole or a notch of the domain they are NaN, with a warning. A vector has a last axis.
        """
        return {name: values.mean(0) for name, values in self.members(**coordinates).items()}

    def members(self, /, **coordinates: ArrayLike) -> dict[str, np.ndarray]:
        """Like `predict`, with a leading axis for the seeds of an ensemble."""
        return self._layout.notation.joined(self._by_field(self._solution.fields, coordinates))

    def uncertainty(self, /, **coordinates: ArrayLike) -> dict[str, np.ndarray]:
        """Like `predict`: the fields' standard deviations, from the noise of the measurements."""
        if (band := self._band) is None:
            raise ValueError(
                "this run has no error bars; they come from solve with a Data, unless its message "
                "says why not"
            )
        widths = self._by_field(lambda points: error_bars.widths(band, points)[None], coordinates)
        return self._layout.notation.joined({name: width[0] for name, width in widths.items()})

    def law(self, name: str, argument: ArrayLike, /) -> np.ndarray:
        """A fitted law's values."""
        learned = self._layout.unknowns(self._solution.blocks[-1])
        basis = self._law_basis(name, argument)
        return basis @ [learned[coefficient].mean() for coefficient in coefficients_of(name)]

    def law_uncertainty(self, name: str, argument: ArrayLike, /) -> np.ndarray:
        """Its standard deviations, from the noise of the readings and from what they leave open."""
        basis = self._law_basis(name, argument)
        covariance = error_bars.covariance(self.summary, coefficients_of(name))
        return np.sqrt(np.sum(basis @ covariance * basis, axis=-1).clip(0))

    def _law_basis(self, name: str, argument: ArrayLike) -> np.ndarray:
        ranges = self._layout.notation.laws
        checks.one_of("law", name, ranges)
        x = np.asarray(argument, float)
        low, high = ranges[name]
        if (is_outside := abs(x - x.clip(low, high)) > laws.SLACK * (high - low)).any():
            checks.warn(
                f"{name} is a law from {low:g} to {high:g}, and NaN at {x[is_outside][0]:g}"
            )
        return laws.law_basis(ranges[name], np.where(is_outside, np.nan, x))

    def _by_field(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        coordinates: Mapping[str, ArrayLike],
        is_inside: bool = False,
    ) -> dict[str, np.ndarray]:
        """`is_inside` skips the test for holes, for points that are known to be in the domain."""
        fields = self._layout.fields
        known = [name for name, axes in fields.items() if set(axes) <= set(coordinates)]
        unused = {name: low for name, (low, _) in self._layout.bounds.items()} if known else {}
        points, shape = self._points({**unused, **coordinates})
        values = self._blank_unreached(function(points), points)
        by_field = dict(zip(fields, np.moveaxis(values, -1, 0), strict=True))
        if not is_inside and (outline := self._outline):
            # A field is defined in a hole if it lacks one of the hole's coordinates.
            holed = {name: by_field[name] for name in known if {*outline.axes} <= {*fields[name]}}
            by_field |= self._blank_outside(holed, points) if holed else {}
        return {name: by_field[name].reshape(len(values), *shape) for name in known}

    def evaluate(
        self, function: Callable[..., Any], /, *, normal: Any = None, **coordinates: ArrayLike
    ) -> Any:
        """Anything written like a residual, such as `lambda u, t, x: u.d("x")(t, x)`.

        Args:
            function: It may take `normal`, if that is given.
            normal: A tuple with a component for each coordinate other than `t`, or an array with
                these along its last axis.
            coordinates: They broadcast against each other and against the normal's components.
        """
        if normal is None:
            integrals.refuse_normal(function, "give one, as in normal=(1, 0)")
        return self._evaluate(self._evaluator(function), coordinates, normal)

    def integrate(self, function: Callable[..., Any], where: Domain, /) -> Any:
        """The integral of a function written like a residual: a float, or a tuple of them.

        On a boundary the function may take `normal`. It warns if the rule's error is over 1e-8 and
        over the run's own estimate.
        """
        solution = self._with_networks()
        where = integrals.checked(function, where, self.coordinates)
        function = self._layout.notation.plain(function)
        self._points(dict(zip(where.bounds, np.array(list(where.bounds.values())), strict=True)))
        if self._reached is not None and where.bounds[TIME][1] > self._reached:
            raise ValueError(f"the run got only as far as {TIME} = {self._reached:g}")
        if self._outline and (share := integrals.share_outside(where, self._outline)):
            checks.warn(
                f"{100 * share:.3g}% of this integral lies outside the problem's domain, so it is "
                "NaN; cut its domain down, as in where & problem.domain"
            )
            return integrals.not_a_number(solution, function, where)
        error = max((self.error_estimate or {}).values(), default=0)
        return integrals.integrate(solution, function, where, error)

    def export(
        self,
        file: str | os.PathLike[str],
        /,
        quantities: Mapping[str, Callable[..., Any]] | None = None,
        *,
        resolution: int | None = None,
        **coordinates: ArrayLike,
    ) -> Path:
        """Writes the fields as VTK, and returns the file to open in ParaView.

        Args:
            file: A `.vtu` file. A series in time gets numbered ones, and a `.pvd` that lists them.
            quantities: More to write, each a function written like a residual.
            resolution: About how many cells span each axis. A `Mesh` keeps its own.
            coordinates: Values to fix, for a section. `t` may have several.
        """
        functions = paraview.checked(quantities or {}, self._layout)
        derived = {name: self._evaluator(f) for name, f in functions.items()}

        def arrays(columns: Mapping[str, Any]) -> dict[str, Any]:
            members = self._by_field(self._solution.fields, columns, is_inside=True)
            return (
                {name: values.mean(0) for name, values in members.items()}
                | {f"{n}_std": v.std(0, ddof=1) for n, v in members.items() if len(v) > 1}
                | {name: self._evaluate(f, columns, is_inside=True) for name, f in derived.items()}
            )

        return paraview.export(file, self._shape, self._layout, arrays, coordinates, resolution)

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
        plain = {name: values[:, i].reshape(shape) for i, name in enumerate(self._layout.fields)}
        return self._layout.notation.joined(plain, jnp)

    def _evaluator(self, function: Callable[..., Any]) -> Evaluator:
        return self._with_networks().evaluator(self._layout.notation.plain(function))

    def _evaluate(
        self,
        evaluator: Evaluator,
        coordinates: Mapping[str, ArrayLike],
        normal: Any = None,
        is_inside: bool = False,
    ) -> Any:
        components = [] if normal is None else self._components(normal)
        common = np.zeros(np.broadcast_shapes(*map(np.shape, components)))
        points, shape = self._points(
            {name: common + np.asarray(values) for name, values in coordinates.items()}
        )
        normals = [np.broadcast_to(part, shape).ravel() for part in components]
        values = evaluator(points, np.column_stack(normals) if normals else None)
        values = jax.tree.map(lambda array: self._blank_unreached(array, points), values)
        values = values if is_inside else self._blank_outside(values, points)
        return jax.tree.map(lambda array: array.mean(0).reshape(shape + array.shape[2:]), values)

    def _components(self, normal: Any) -> list[np.ndarray]:
        space = [name for name in self.coordinates if name != TIME]
        if not isinstance(normal, tuple):
            normal = np.moveaxis(np.atleast_1d(normal), -1, 0)
        if len(normal) != len(space):
            raise ValueError(f"normal needs a component for each of {', '.join(space)}")
        return [np.asarray(component, float) for component in normal]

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
        return _blanked(values, is_beyond)

    def _blank_outside(self, values: Any, points: np.ndarray) -> Any:
        if not self._outline or not (outside := self._outline.excludes(points)).any():
            return values
        place = place_in_words(self.coordinates, points[outside.argmax()])
        checks.warn(
            f"{outside.sum():,} of {len(points):,} points lie outside the domain, such as {place}; "
            "their values are NaN"
        )
        return jax.tree.map(lambda array: _blanked(array, outside), values)

    @functools.cached_property
    def _outline(self) -> Outline | None:
        if isinstance(self._shape, Domain):
            return Outline.of(self._shape, self._layout)
        return self._shape and Outline.read(self._shape, self._layout)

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


def blocks_of(run: Run) -> tuple[Layout, Sequence[BlockParams]]:
    """What another run needs in order to start from this one."""
    return run._layout, run._solution.blocks


def plain_members(run: Run, coordinates: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    """`Run.members` by plain real field, for tables and pictures."""
    return run._by_field(run._solution.fields, coordinates)


def _blanked(values: np.ndarray, which: np.ndarray) -> np.ndarray:
    """`values` has the leading axes (member, point)."""
    return np.where(which.reshape(-1, *[1] * (values.ndim - 2)), np.nan, values)
