"""MagniLearning in the trainer."""

import csv

import jax.numpy as jnp
import numpy as np
import openpyxl
import pytest

from acr_optax import pinn
from acr_optax.pinn._loss.weighting.magnilearning.settings import ESTIMATORS, judge_of
from acr_optax.pinn._model.derivatives import call_by_name
from tests.helpers import slow_among
from tests.pinn.helpers import LINE, STRIP, TINY, annealed, fit, heat, shows_data, train

X = (np.arange(24) + 0.5) / 24
TRUSTED = pinn.Data(x=X[1::4] + 0.01, u=np.sin(X[1::4] + 0.01))
QUICK = {"warmup": 100, "every": 50}


def curve(bias=0.0, slope=jnp.cos, **data):
    terms = {
        "slope": pinn.Term(lambda u, x: u.d("x")(x) - slope(x), LINE),
        "sensors": pinn.Data(x=X, u=np.sin(X) + bias, **data),
    }
    return pinn.Problem(LINE, terms, reference=lambda x: np.sin(x))


def turned_down(run):
    return [row for row in run.summary["weights"] if row["turned_down"]]


def test_a_biased_region_is_found_in_minibatches_reported_and_resumed_exactly(tmp_path):
    problem = curve(bias=1.0 * (X > 0.9), batch_size=12)
    options = {"optimizer": annealed(1000), "steps": 1000}
    weighting = pinn.Magni(regions=5, judge=TRUSTED, **QUICK)

    def interrupt(metrics):
        if metrics["step"] == 200:
            raise KeyboardInterrupt

    uniform, unbroken = train(problem, **options), train(problem, weighting=weighting, **options)
    assert unbroken.summary["relative_l2"] < uniform.summary["relative_l2"] / 5
    (bad,) = turned_down(unbroken)
    assert bad["centre/x"] > 0.9

    with pytest.raises(KeyboardInterrupt):
        train(problem, weighting=weighting, out=tmp_path, callback=interrupt, **options)
    resumed = train(problem, weighting=weighting, out=tmp_path, **options)
    np.testing.assert_equal(resumed.metrics, unbroken.metrics)
    with (tmp_path / "weights.csv").open() as file:
        assert [row["turned_down"] for row in csv.DictReader(file)] == ["False"] * 4 + ["True"]
    assert shows_data(tmp_path / "weights.png")


def test_a_wrong_equation_is_turned_down_and_stays_down_in_the_finish():
    weighting = pinn.Magni(knowledge="slope", judge=TRUSTED, **QUICK)
    finish = pinn.GaussNewton(steps=10, batch_size=32)
    problem = curve(slope=lambda x: -1)
    run = train(problem, TINY, annealed(800), steps=800, weighting=weighting, polish=finish)
    assert [row["name"] for row in turned_down(run)] == ["slope"]
    assert run.summary["relative_l2"] < 0.05  # an equal weight would tilt it the wrong way


def heat_with_sensors(late_bias, places=X[::4]):
    t, x = (axis.ravel() for axis in np.meshgrid(X[::2], places))
    problem = heat()
    readings = pinn.Data(t=t, x=x, u=problem.reference(t, x) + late_bias * (t > 0.75))
    return pinn.Problem(STRIP, problem.terms | {"sensors": readings}, reference=problem.reference)


def test_regions_blocks_and_knowledge_together():
    t, x = np.random.default_rng(0).random((2, 24))
    judge = pinn.Data(t=t, x=x, u=heat().reference(t, x))
    weighting = pinn.Magni(regions=2, time_blocks=4, knowledge="ends", judge=judge, **QUICK)
    run = train(heat_with_sensors(1.0), TINY, annealed(1000), steps=1000, weighting=weighting)
    assert [row["name"] for row in turned_down(run)] == ["t = 0.75 to 1"]


@pytest.mark.parametrize("estimator", ["influence", "replicas"])
def test_the_other_estimators_move_the_weights_too(estimator):
    weighting = pinn.Magni(regions=3, estimator=estimator, warmup=10, batch_size=16)
    weights = [row["weight"] for row in train(fit(), weighting=weighting).summary["weights"]]
    assert np.mean(weights) == pytest.approx(1, rel=1e-5)
    assert np.std(weights) > 0


@pytest.mark.parametrize("estimator", slow_among(ESTIMATORS, ["influence", "replicas"]))
def test_the_papers_three_rules_move_their_weights_and_keep_a_mean_of_one(estimator):
    settings = {"regions": 3, "time_blocks": 2, "knowledge": "heat", "power_schedule": True}
    weighting = pinn.Magni(**settings, estimator=estimator, warmup=10, batch_size=48)
    rows = train(heat_with_sensors(0.0, places=X[:2]), weighting=weighting).summary["weights"]
    weights = np.array([row["weight"] for row in rows])
    np.testing.assert_allclose([weights[:3].mean(), weights[3:5].mean()], 1, rtol=1e-5)
    assert weights[:3].std() > 0
    assert weights[3] != weights[4]
    assert 0 < weights[5] < 1


def test_a_partition_of_unity_fits_a_wave():
    problem = fit(lambda x: jnp.sin(12 * x), reference=lambda x: np.sin(12 * x))
    run = train(problem, pinn.PartitionOfUnity(6, 1, regions=4), annealed(1500), steps=1500)
    assert run.summary["relative_l2"] < 0.05


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"regions": 25, "judge": TRUSTED}, "no more regions than points"),
        ({"regions": 3, "judge": "slop"}, "did you mean 'slope'"),
        ({"regions": 3, "judge": []}, "names no term"),
        ({"regions": 3, "judge": pinn.Data(x=X, u=X[1:])}, "weighting.judge.*shape"),
        ({"regions": 3, "judge": pinn.Data(x=X, u=X * np.nan)}, "weighting.judge.*(nan|NaN)"),
        ({"time_blocks": 3}, "needs a coordinate named t"),
        ({"knowledge": "slope", "judge": "slope"}, "both the judge and knowledge"),
        ({}, "nothing to weigh"),
    ],
)
def test_bad_settings_are_refused_before_training(settings, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        train(curve(), weighting=pinn.Magni(**settings), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_judge_may_be_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [("x", "u"), (0.25, 1), (0.5, 2)]:
        book.active.append(row)
    book.save(file := tmp_path / "trusted.xlsx")
    judge = judge_of(pinn.Magni(regions=2, judge=file), curve())
    assert judge.table.values["u"].tolist() == [1, 2]


@pytest.mark.parametrize("name", ["rod", "simply_supported", "cantilever", "propped_cantilever"])
def test_the_closed_forms_meet_their_equations_supports_and_bounds(name, x64):
    problem = pinn.builtin_problem(name, load=60e3, bounds=True)
    places = np.linspace(*problem.domain.bounds["x"], 9)
    solution = np.polynomial.Polynomial.fit(places, problem.reference(places), 4).convert()

    class Exact:
        def __init__(self, polynomial, at):
            self.polynomial, self.at = polynomial, at

        def d(self, *axes):
            return Exact(self.polynomial.deriv(len(axes)), self.at)

        def __call__(self):
            return self.polynomial(self.at)

    for term in problem.terms.values():
        at = np.linspace(*term.where.bounds["x"], 9)
        values = dict.fromkeys(problem.fields, Exact(solution, at)) | {"x": at}
        np.testing.assert_allclose(call_by_name(term.residual.stated, values), 0, atol=1e-9)
