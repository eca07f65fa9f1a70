"""The pictures show the run's own numbers."""

import io

import numpy as np
from matplotlib import image

from acr_optax import pinn
from acr_optax.pinn._results import plots
from tests.pinn.helpers import fit, heat, shows_data, train


def test_maps_hold_the_solution_its_reference_and_their_difference():
    problem = heat()
    run = train(problem, log_every=5)
    panels = {name: figure.axes[0] for name, figure in plots.pictures(problem, run, [])}
    t, x = np.linspace(0, 1, 257), np.linspace(0, 1, 257)[:, None]
    ours, truth = run.predict(t=t, x=x)["u"], problem.reference(t, x)
    for name, values in {"solution": ours, "reference": truth, "error": abs(ours - truth)}.items():
        panel = panels[f"{name}.png"]
        assert (panel.get_xlabel(), panel.get_ylabel()) == ("t", "x")
        np.testing.assert_allclose(panel.images[0].get_array().filled(np.nan), values, atol=1e-6)
    curves = {line.get_label(): line.get_ydata() for line in panels["loss.png"].lines}
    shown = set(run.metrics) - {"step", "loss", "learning_rate"}
    np.testing.assert_equal(curves, {name: run.metrics[name] for name in shown})


def test_a_curve_holds_the_solution():
    run = train(fit())
    (line,) = dict(plots.pictures(fit(), run, []))["solution.png"].axes[0].lines
    assert np.ptp(line.get_xdata()) == 1
    np.testing.assert_array_equal(line.get_ydata(), run.predict(x=line.get_xdata())["u"])


def test_empty_axes_do_not_pass_for_a_picture():
    view = plots.View(heat())
    pictures = [view.figure({"u": view.points[:, 0] * factor}, "viridis") for factor in (1, np.nan)]
    assert [shows_data(io.BytesIO(plots.as_png(figure))) for figure in pictures] == [True, False]


def test_a_disk_is_drawn_round():
    disk = pinn.Disk(x=0, y=0, radius=1)
    view = plots.View(pinn.Problem(disk, {"a": pinn.Term(lambda u, x, y: u(x, y), disk)}))
    figure = view.figure({"u": view.points[:, 0]}, "viridis")
    figure.axes[1].set_visible(False)  # the colour bar
    pixels = image.imread(io.BytesIO(plots.as_png(figure)))[..., :3]
    rows, columns = np.nonzero(np.ptp(pixels, axis=-1) > 0.1)
    assert np.ptp(rows) > 200
    assert abs(np.ptp(rows) - np.ptp(columns)) <= 2


def sections_of(domain):
    view = plots.View(pinn.Problem(domain, {"a": pinn.Term(lambda u: 0, domain)}))
    return view.figure({"u": view.points @ 10 ** np.arange(len(domain.coordinates))}, "viridis")


def test_a_solid_is_shown_by_three_sections_on_one_scale():
    figure = sections_of(pinn.Box(x=(0, 2), y=(0, 4), z=(0, 6)) - pinn.Disk(x=1, y=1, radius=0.5))
    top, front, side = figure.axes[:3]
    assert [p.get_title() for p in (top, front, side)] == ["u, z = 3", "u, y = 2", "u, x = 1"]
    assert (side.get_xlabel(), side.get_ylabel()) == ("y", "z")
    shown = side.images[0].get_array()
    y, z = np.meshgrid(np.linspace(0, 4, len(shown)), np.linspace(0, 6, len(shown)))
    np.testing.assert_allclose(
        shown.filled(-1), np.where(abs(y - 1) < 0.5, -1, 1 + 10 * y + 100 * z)
    )
    assert top.images[0].get_clim() == side.images[0].get_clim() == (1, 641)


def test_sections_go_where_the_solid_is_at_each_time():
    plates = pinn.Box(x=(0, 1), y=(0, 1), z=(0, 15)) - pinn.Box(z=(1, 14.5))
    panels = sections_of(pinn.Box(t=(0, 2)) * plates).axes[:9]
    assert [p.get_title() for p in panels[::3]] == [f"u, t = {t}, z = 0.5" for t in range(3)]
    assert all(panel.images[0].get_array().count() for panel in panels)
