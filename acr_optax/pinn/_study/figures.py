"""The pictures of a study. Those that need a probe or a kind of problem appear when they can."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from acr_optax._diagnostics import Diagnostics
from acr_optax.pinn._results import plots
from acr_optax.pinn._study import rosenbrock
from acr_optax.pinn._study.probes import LOG_GRADIENT_EDGES, PERCENTILES
from acr_optax.pinn._study.report import Result

_CURVES = {"relative_l2": "error.png", "loss": "loss.png", "fresh_loss": "fresh_loss.png"}


def pictures(results: Sequence[Result]) -> Iterator[tuple[str, Figure]]:
    results = [
        result._replace(case=plots.as_text(result.case), variant=plots.as_text(result.variant))
        for result in results
    ]

    def having(column: str) -> list[Result]:
        return [r for r in results if any(column in row for row in r.outcome.metrics)]

    yield "spread.png", _spread(results)
    for column, file in _CURVES.items():
        if some := having(column):
            yield file, _by_case(some, lambda panel, r, c=column: _curve(panel, r, c))
    if some := [result for result in results if result.outcome.profile is not None]:
        yield "solution.png", _by_case(some, _profile)
    if some := having("x"):
        yield "paths.png", _by_case(some, _path)
    if some := having(f"gradients/{LOG_GRADIENT_EDGES[0]:g}"):
        yield "gradients.png", _gradients(some)
    if some := having(f"confidence/{PERCENTILES[0]}"):
        yield "confidence.png", _confidence(some)


def _panels(titles: Sequence[str]) -> tuple[Figure, list[Axes]]:
    across = 2 if len(titles) == 4 else min(len(titles), 3)
    down = math.ceil(len(titles) / across)
    figure = Figure((4.6 * across, 3.4 * down), layout="constrained")
    return figure, [figure.add_subplot(down, across, i + 1, title=t) for i, t in enumerate(titles)]


def _by_case(results: Sequence[Result], draw: Callable[[Axes, Result], None]) -> Figure:
    cases = list(dict.fromkeys(result.case for result in results))
    figure, panels = _panels(cases)
    for result in results:
        draw(panels[cases.index(result.case)], result)
    panels[0].legend(fontsize="small")
    return figure


def _column(result: Result, name: str) -> np.ndarray:
    return np.array([row.get(name, np.nan) for row in result.outcome.metrics])


def _spread(results: Sequence[Result]) -> Figure:
    """Every seed's score, and the median; a cross on the right edge if any seed diverged."""
    figure = Figure((8, 1.2 + 0.24 * len(results)), layout="constrained")
    panel = figure.add_subplot(xscale="log", xlabel=results[0].outcome.measure)
    variants = list(dict.fromkeys(result.variant for result in results))
    for row, result in enumerate(results):
        scores = result.outcome.scores
        colour = f"C{variants.index(result.variant)}"
        panel.plot(scores, np.full(len(scores), row), ".", color=colour, alpha=0.6)
        panel.plot(np.median(scores), row, "k|", markersize=12)
        if np.isinf(scores).any():
            panel.plot(1, row, "rx", transform=panel.get_yaxis_transform(), clip_on=False)
    panel.set_yticks(range(len(results)), [f"{r.case}: {r.variant}" for r in results])
    panel.set_ylim(len(results) - 0.5, -0.5)
    panel.grid(axis="x", alpha=0.3)
    return figure


def _curve(panel: Axes, result: Result, column: str) -> None:
    panel.semilogy(_column(result, "step"), _column(result, column), label=result.variant, lw=1)
    panel.set(xlabel="step", ylabel=column)


def _profile(panel: Axes, result: Result) -> None:
    assert result.outcome.profile is not None
    places, *members = result.outcome.profile
    if result.outcome.reference is not None and not panel.lines:
        panel.plot(places, result.outcome.reference, "k--", label="reference", zorder=3)
    _band(panel, places, np.percentile(members, PERCENTILES, axis=0), result.variant)


def _band(panel: Axes, x: np.ndarray, percentiles: Iterable[np.ndarray], label: str) -> None:
    low, median, high = percentiles
    (line,) = panel.plot(x, median, label=label)
    panel.fill_between(x, low, high, color=line.get_color(), alpha=0.2, lw=0)


def _path(panel: Axes, result: Result) -> None:
    if not panel.lines:
        x, y = np.meshgrid(np.linspace(-2, 2, 200), np.linspace(-1, 3, 200))
        panel.contourf(x, y, np.log1p(rosenbrock.height(x, y)), 20, cmap="Greys", alpha=0.5)
        panel.plot(1, 1, "k*", zorder=3)
        panel.set(xlim=(-2, 2), ylim=(-1, 3))
    panel.plot(_column(result, "x"), _column(result, "y"), label=result.variant, lw=1)


def _gradients(results: Sequence[Result]) -> Figure:
    figure, panels = _panels([f"{result.case}: {result.variant}" for result in results])
    edges = LOG_GRADIENT_EDGES[:-1]
    for panel, result in zip(panels, results, strict=True):
        shares = np.stack([_column(result, f"gradients/{edge:g}") for edge in edges], axis=1)
        panel.pcolormesh(edges + 0.125, _column(result, "step"), shares, cmap="magma")
        panel.set(xlabel="log10 |gradient|", ylabel="step")
    return figure


def _confidence(results: Sequence[Result]) -> Figure:
    """The median over elements, in a band from the 10th to the 90th percentile."""
    figure, panels = _panels([name.replace("_", " ") for name in Diagnostics._fields])
    for panel, name in zip(panels, Diagnostics._fields, strict=True):
        for result in results:
            percentiles = (_column(result, f"{name}/{percent}") for percent in PERCENTILES)
            _band(panel, _column(result, "step"), percentiles, f"{result.case}: {result.variant}")
        panel.set(xlabel="step", xscale="log")
    panels[0].legend(fontsize="small")
    return figure
