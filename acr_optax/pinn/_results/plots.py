"""Pictures of a run: curves in one dimension, maps in two, and snapshots beyond."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from acr_optax.pinn._loss.weighting import Report
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._results import scoring
from acr_optax.pinn._results.run import Run

_SNAPSHOTS = 3


class View:
    """A grid over the first one or two coordinates. With two of space, time gives snapshots."""

    def __init__(self, problem: Problem) -> None:
        bounds = problem.domain.bounds
        space = [name for name in bounds if name != TIME]
        self.axes = space[:2] if len(space) > 1 else sorted(bounds, key=lambda name: name != TIME)
        middle = {n: (low + high) / 2 for n, (low, high) in bounds.items() if n not in self.axes}
        times = np.linspace(*bounds[TIME], _SNAPSHOTS) if TIME in middle else []
        self.cuts = [middle | {TIME: time} for time in times] or [middle]
        count = 101 if TIME in middle else 257
        self.ticks = [np.linspace(*bounds[name], count) for name in self.axes]

        # Shapes keep their form, unless the axes are so unlike that they cannot both be lengths.
        spans = [np.ptp(ticks) for ticks in self.ticks]
        is_shape = TIME not in self.axes and max(spans) <= 10 * min(spans)
        self._aspect: Literal["equal", "auto"] = "equal" if is_shape else "auto"

        grid = dict(zip(self.axes, np.meshgrid(*self.ticks, indexing="ij"), strict=True))
        cuts = [np.broadcast_arrays(*((cut | grid)[name] for name in bounds)) for cut in self.cuts]
        points = np.stack([np.stack(columns, axis=-1) for columns in cuts])
        # A set of points has no inside, so its bounding box is shown.
        solid = problem.domain.dimension == len(bounds)
        self._inside = np.asarray(problem.domain.contains(points)) | (not solid)
        self.points = points[self._inside]

    def figure(self, fields: Mapping[str, np.ndarray], colours: str) -> Figure:
        """A row of panels for each field, which is given at `points`."""
        figure = Figure((5 * len(self.cuts), 3.6 * len(fields)), layout="constrained")
        rows = figure.subplots(len(fields), len(self.cuts), squeeze=False)
        for row, (name, values) in zip(rows, fields.items(), strict=True):
            images = np.full(self._inside.shape, np.nan)
            images[self._inside] = values
            for panel, cut, image in zip(row, self.cuts, images, strict=True):
                panel.set_title(", ".join([as_text(name), *(f"{c} = {cut[c]:.3g}" for c in cut)]))
                self._draw(panel, image, colours)
        return figure

    def _draw(self, panel: Axes, image: np.ndarray, colours: str) -> None:
        panel.set_xlabel(self.axes[0])
        if len(self.axes) == 1:
            panel.plot(self.ticks[0], image)
            return
        panel.set_ylabel(self.axes[1])
        extent = (*self.ticks[0][[0, -1]], *self.ticks[1][[0, -1]])
        shown = panel.imshow(image.T, colours, origin="lower", extent=extent, aspect=self._aspect)
        low, high = np.nanpercentile(image, [0.1, 99.9]) if np.isfinite(image).any() else (0, 0)
        if 0 < 20 * (high - low) < np.ptp(shown.get_clim()):  # a singular corner
            shown.set_clim(low, high)
        panel.figure.colorbar(shown, ax=panel)


def as_text(label: str) -> str:
    """Matplotlib reads what stands between dollar signs as a formula, and hides `_labels`."""
    return re.sub("^_", " _", label.replace("$", r"\$"))


def pictures(problem: Problem, run: Run, reports: Sequence[Report]) -> Iterator[tuple[str, Figure]]:
    view = View(problem)
    with warnings.catch_warnings(action="ignore"):  # times that were not reached stay blank
        solution = run.predict(**dict(zip(problem.domain.coordinates, view.points.T, strict=True)))
    yield "loss.png", _loss_figure(run.metrics)
    yield "solution.png", view.figure(solution, "viridis")
    if panels := {n: v for report in reports for n, v in report.panels(view.points).items()}:
        yield "weights.png", view.figure(panels, "cividis")
    if problem.reference is not None:
        reference = scoring.reference_at(problem, view.points)
        errors = {f"error of {n}": np.abs(solution[n] - reference[n]) for n in reference}
        yield "reference.png", view.figure(reference, "viridis")
        yield "error.png", view.figure(errors, "magma")


def _loss_figure(metrics: Mapping[str, np.ndarray]) -> Figure:
    figure = Figure((7, 4), layout="constrained")
    panel = figure.subplots()
    for name, values in metrics.items():
        if (
            name.startswith(("loss/", "relative_l2", "residual", "error_estimate"))
            and (values > 0).any()
        ):
            marker = "." * (len(values) < 20)
            panel.semilogy(metrics["step"], values, marker=marker, label=as_text(name))
    panel.set_xlabel("step")
    if panel.lines:
        panel.legend()
    return figure


def as_png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    return content.getvalue()
