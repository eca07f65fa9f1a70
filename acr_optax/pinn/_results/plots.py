"""Pictures of a run: curves in one dimension, maps in two, and sections in three."""

import io
import itertools
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from acr_optax.pinn._geometry import Domain, host_sample
from acr_optax.pinn._loss.weighting import Report
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.problem import Problem
from acr_optax.pinn._results import scoring
from acr_optax.pinn._results.run import Run, plain_members

_SNAPSHOTS = 3  # the start, the middle and the end
_TICKS = 257  # along each axis of a panel; where there are more panels, each gets fewer
_SECTION_TICKS = 161
_SNAPSHOT_TICKS = 101
_MOST_ASPECT = 10  # axes that differ more than this cannot both be lengths
_SINGULAR = 20  # the range of all values over that of the middle 99.8%, as at a corner


class _Slice:
    """A grid over one or two coordinates, with the others fixed at `cut`."""

    def __init__(self, domain: Domain, cut: Mapping[str, float], count: int) -> None:
        self.cut = cut
        self.axes = [name for name in domain.coordinates if name not in cut]
        self.axes.sort(key=lambda name: name != TIME)
        self.ticks = [np.linspace(*domain.bounds[name], count) for name in self.axes]
        grid = dict(zip(self.axes, np.meshgrid(*self.ticks, indexing="ij"), strict=True), **cut)
        points = np.stack(np.broadcast_arrays(*(grid[name] for name in domain.bounds)), axis=-1)
        # A set of points has no inside, so its bounding box is shown.
        solid = domain.dimension == len(domain.bounds)
        self.inside = np.asarray(domain.contains(points)) | (not solid)
        self.points = points[self.inside]

    def draw(self, panel: Axes, values: np.ndarray, colours: ScalarMappable) -> None:
        image = np.full(self.inside.shape, np.nan)
        image[self.inside] = values
        panel.set_xlabel(self.axes[0])
        if len(self.axes) == 1:
            panel.plot(self.ticks[0], image)
            return
        panel.set_ylabel(self.axes[1])
        spans = [np.ptp(ticks) for ticks in self.ticks]
        is_shape = TIME not in self.axes and max(spans) <= _MOST_ASPECT * min(spans)
        aspect = "equal" if is_shape else "auto"
        extent = (*self.ticks[0][[0, -1]], *self.ticks[1][[0, -1]])
        drawn = panel.imshow(image.T, colours.cmap, origin="lower", extent=extent, aspect=aspect)
        drawn.set_norm(colours.norm)


class View:
    """With two coordinates of space, time gives snapshots. With three, each has three sections."""

    def __init__(self, problem: Problem) -> None:
        domain = problem.domain
        space = [name for name in domain.coordinates if name != TIME]
        space.sort(key=lambda name: name in domain._shape.parameters)
        planes = list(itertools.combinations(space[:3], 2)) or [domain.coordinates]
        has_snapshots = TIME in domain.bounds and len(space) > 1
        times = np.linspace(*domain.bounds[TIME], _SNAPSHOTS) if has_snapshots else []
        middle = {name: _middle(domain, name) for name in space} if len(space) > 2 else {}
        cuts = [{name: middle[name] for name in middle if name not in plane} for plane in planes]
        count = _SECTION_TICKS if middle else _TICKS
        if has_snapshots:
            count = _SNAPSHOT_TICKS
        self._moments = [
            [_Slice(domain, moment | cut, count) for cut in cuts]
            for moment in [{TIME: time} for time in times] or [{}]
        ]
        self.points = np.concatenate([cut.points for row in self._moments for cut in row])

    def figure(self, fields: Mapping[str, np.ndarray], colours: str) -> Figure:
        """Rows of panels for each field, which is given at `points`."""
        count = sum(map(len, self._moments))
        width = min(count, 3)
        height = len(fields) * count // width
        figure = Figure((5 * width, 3.6 * height), layout="constrained")
        panels = iter(figure.subplots(height, width, squeeze=False).ravel())
        for name, values in fields.items():
            for sections in self._moments:
                *parts, values = np.split(values, np.cumsum([len(cut.points) for cut in sections]))
                scale = ScalarMappable(Normalize(*_limits(np.concatenate(parts))), colours)
                row = [next(panels) for _ in sections]
                for panel, section, part in zip(row, sections, parts, strict=True):
                    place = (f"{c} = {value:.3g}" for c, value in section.cut.items())
                    panel.set_title(", ".join([as_text(name), *place]))
                    section.draw(panel, part, scale)
                if len(sections[0].axes) > 1:
                    figure.colorbar(scale, ax=row)
        return figure


def _middle(domain: Domain, name: str) -> float:
    """Where to cut: halfway, unless the domain is three times as wide somewhere else."""
    column = host_sample(domain, 4096)[0][:, domain.coordinates.index(name)]
    counts, edges = np.histogram(column, 15, domain.bounds[name])
    if 3 * counts[len(counts) // 2] >= counts.max():
        return float(np.mean(domain.bounds[name]))
    return float(edges[counts.argmax() :][:2].mean())


def _limits(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    least, low, high, most = np.percentile(finite, [0, 0.1, 99.9, 100]) if finite.size else [0] * 4
    is_singular = 0 < _SINGULAR * (high - low) < most - least
    return (low, high) if is_singular else (least, most)


def as_text(label: str) -> str:
    """Matplotlib reads what stands between dollar signs as a formula, and hides `_labels`."""
    return re.sub("^_", " _", label.replace("$", r"\$"))


def pictures(problem: Problem, run: Run, reports: Sequence[Report]) -> Iterator[tuple[str, Figure]]:
    view = View(problem)
    with warnings.catch_warnings(action="ignore"):  # times that were not reached stay blank
        coordinates = dict(zip(problem.domain.coordinates, view.points.T, strict=True))
        solution = {n: members.mean(0) for n, members in plain_members(run, coordinates).items()}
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
        is_error = name.startswith(("loss/", "relative_l2", "residual", "error_estimate"))
        if is_error and (values > 0).any():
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
