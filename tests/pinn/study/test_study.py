import csv

import numpy as np
import optax
import pytest
import scipy.stats

from acr_optax.pinn._config import presets
from acr_optax.pinn._config.config import read_config
from acr_optax.pinn._study import search
from acr_optax.pinn._study.descent import _SCHEDULE, Burst
from acr_optax.pinn._study.plan import is_study, read_plan
from acr_optax.pinn._study.report import paired_ratio
from acr_optax.pinn._study.trial import StudyTrial
from acr_optax.pinn._train.training import LogEntry, Training
from tests.optimizers.test_natural_soap import descend
from tests.pinn.helpers import acr_pinn, files_of, shows_data

PROBLEM = """
import jax.numpy as jnp
from acr_optax import pinn

line = pinn.Box(x=(0, 1))
problem = pinn.Problem(line, {"fit": pinn.Term(lambda u, x: jnp.sinh(u(x)) - x, line)})
"""
CONFIG = """
problem: log.py:problem
steps: 40
log_every: 10
checkpoint_every: 20
batch_size: 16
sampling: uniform
model: {width: 4, depth: 1}
optimizer: {name: adam, rectifier: none, learning_rate: 3e-2, warmup: 0}
"""
STUDY = """
cases: log.yaml
seeds: 3
record: [confidence, gradients]
variants:
  plain:
  "=a|$cr": {optimizer.rectifier: acr}
  wild: {optimizer.learning_rate: 1e6}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"log.py": PROBLEM, "log.yaml": CONFIG, "study.yaml": STUDY}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_the_interval_is_students_on_the_logs_of_the_pairs_that_both_finished():
    scores, baseline = np.random.default_rng(0).lognormal(size=(2, 9))
    expected = scipy.stats.ttest_rel(np.log(scores), np.log(baseline)).confidence_interval()
    ratio, *interval = paired_ratio(np.append(scores, np.inf), np.append(baseline, 1))
    np.testing.assert_allclose(interval, np.exp(expected))
    assert ratio == pytest.approx(scipy.stats.gmean(scores / baseline))


def test_a_study_resumes_counts_divergence_and_keeps_names_as_text(project, monkeypatch):
    save = Training._save

    def save_and_interrupt(training, may_diverge):
        save(training, may_diverge)
        if training.plan.options.optimizer.rectifier == "acr":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Training, "_save", save_and_interrupt)
        assert acr_pinn("study", "study.yaml").exit_code == 130
    result = acr_pinn("study", "study.yaml")
    assert "already trained" in result.stderr
    assert "resuming at step 20 of 40" in result.stderr

    out = project / "runs/study"
    plain, acr, wild = rows_of(out / "results.csv")
    assert (plain["diverged"], wild["diverged"], acr["variant"]) == ("0", "3", "'=a|$cr")
    scores = np.array([row["score"] for row in rows_of(out / "seeds.csv")], float).reshape(3, 3)
    assert float(acr["ratio"]) == pytest.approx(scipy.stats.gmean(scores[1] / scores[0]))
    assert int(acr["wins"]) == sum(scores[1] < scores[0])
    assert (float(acr["worst"]), wild["worst"], wild["wins"]) == (max(scores[1]), "inf", "0")
    assert float(acr["ratio_low"]) < float(acr["ratio"]) < float(acr["ratio_high"])
    assert r"=a\|\$cr" in (out / "results.md").read_text()
    assert (out / "results.md").read_text() in result.stdout
    for name in ("loss", "solution", "confidence"):
        assert shows_data(out / f"{name}.png")
    for name in ("spread", "gradients"):  # a few marks, and no legend
        assert shows_data(out / f"{name}.png", width=0.03)


def test_tuning_chooses_on_other_seeds_than_it_reports(project, no_pictures):
    tuned = "tune: {optimizer.learning_rate: [1e-6, 3e-2]}\nvariants: {plain: }"
    (project / "study.yaml").write_text(f"cases: [log.yaml]\nseeds: 2\n{tuned}")
    (entry,) = read_plan("study.yaml", {}).entries
    assert {(c.seed, c.seeds, t.seed) for _, c, t in entry.candidates} == {(0, 2, 2)}
    assert "learning_rate 0.03" in acr_pinn("study", "study.yaml").stdout
    slow, fast = rows_of(project / "runs/study/tuning.csv")
    assert fast["tuned"] == "learning_rate 0.03 (edge)"
    assert float(fast["score"]) < float(slow["score"])


def test_only_the_least_and_the_greatest_number_of_a_list_are_at_its_edge(project):
    tuned = "tune: {steps: [20, 40, 10], model.activation: [sin, tanh], batch_size: [8]}"
    (project / "study.yaml").write_text(f"cases: [log.yaml]\nvariants: {{plain: }}\n{tuned}")
    (entry,) = read_plan("study.yaml", {}).entries
    assert {c.steps for words, c, _ in entry.candidates if "(edge)" in words} == {10, 40}


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("finite_up_to", [1, 8])
def test_a_walk_finds_the_floor_of_a_valley_wherever_it_lies(direction, finite_up_to):
    for floor in range(finite_up_to + 1):
        scores = np.where(np.arange(9) <= finite_up_to, abs(np.arange(9) - floor), np.inf)
        scores = scores[::direction]
        tried = search.walk(scores.__getitem__, 9)
        assert search.best(tried) == np.argmin(scores)
        assert len(tried) < 9 or finite_up_to == 1


def test_rates_as_data_and_a_burst_equal_a_plain_optax_chain(project):
    # The checkpoints end some calls between two rows of metrics.
    changes = {"seeds": 2, "checkpoint_every": 15, "optimizer.warmup": 5}
    config = read_config("log.yaml", changes)
    problem, model, optimizer = config.build()
    burst = optax.scale_by_schedule(lambda count: 1 + 999 * (count == 18))
    plain = Training(problem, model, optax.chain(burst, optimizer), config)
    plain.train(LogEntry.means, show_progress=False)
    places = np.linspace(0, 1, 101)[:, None]

    def distance(burst, out):
        trial = StudyTrial(config, project / out, [], burst)
        return abs(trial.outcome(False).profile[1:] - plain.solution.fields(places)[..., 0]).max()

    assert distance(Burst(1000, 0.45), "burst") < 1e-4 < 1e-2 < distance(Burst(), "calm")


def test_natural_soap_in_a_study_adds_up_updates_that_are_under_rounding(project):
    config = read_config("log.yaml", {"optimizer": {"name": "natural_soap", "learning_rate": 1}})
    stage = StudyTrial(config, project / "out", [], Burst())._training.plan.phases[0].stage
    gap = np.finfo(np.float32).eps
    block = stage.objective.block._replace(supplies={_SCHEDULE: np.float32([[gap / 40, 1]])})
    optimizer = stage.optimizer_at(stage.objective.at(block), 0)
    found, _ = descend(optimizer, np.ones(1, np.float32), 1000, lambda x: x - 100)
    # Each direction is clipped to 2, and then rounds to nothing by itself.
    assert (found[0] - 1) / gap > 10


def test_an_error_that_is_huge_but_finite_counts_as_diverged(project):
    reference = "reference=lambda x: 1e-3 * x)"
    (project / "log.py").write_text(PROBLEM.replace("line)})", f"line)}}, {reference}"))
    outcome = StudyTrial(
        read_config("log.yaml", {"seeds": 2}), project / "out", [], Burst()
    ).outcome(False)
    assert 10 < outcome.metrics[-1]["relative_l2"] < 1e4
    assert np.isinf(outcome.scores).all()


def test_adam_finds_the_floor_of_rosenbrocks_valley(project):
    adam = "{name: adam, rectifier: none, b1: 0.9, learning_rate: 0.1}"
    study = f"cases: rosenbrock\nset: {{steps: 5000}}\nvariants: {{adam: {{optimizer: {adam}}}}}"
    (project / "study.yaml").write_text(study)
    assert acr_pinn("study", "study.yaml", "--out", "out").exit_code == 0
    assert float(rows_of(project / "out/results.csv")[0]["median"]) < 1e-2
    assert shows_data(project / "out/paths.png")


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("  late: {model.widht: 3}", "variant 'late': unknown key 'model.widht'"),
        ("  late: {causal: 1}", "variant 'late': causal weights need"),
        ("  late: {seed: 1}", "belong at the top"),
        ("  late: acr", "must hold keys"),
        ("sweep: {steps: 5}", "must be a list"),
        ("sweep: {steps: [5, 5]}", "a value twice"),
        ("search: walk\ntune: {model.width: [0, 2, 3, 4]}", "model.width must be"),
        ("search: walk\ntune: {steps: [1, 2], model.width: [2, 3]}", "follows one list"),
        ("bursts: [10, 10]", "a value twice"),
        ("  late: {optimizer: {name: natural_soap, learning_rate: 1}}\nbursts: [9]", "takes none"),
        ("bursts: [0]", "bursts must be"),
        ("burst_at: 1", "below 1"),
        ("tuning: 1", "unknown key 'tuning'"),
    ],
)
def test_a_fault_in_any_variant_is_found_before_the_first_one_trains(project, extra, message):
    (project / "study.yaml").write_text(STUDY + extra)
    before = files_of(project)
    result = acr_pinn("study", "study.yaml")
    assert result.exit_code == 1
    assert message in result.stderr
    assert files_of(project) == before


@pytest.mark.parametrize("name", [n for n, path in presets.files().items() if is_study(path)])
def test_every_run_of_a_shipped_study_has_a_valid_config(name):
    entries = read_plan(name, {}).entries
    for entry in entries:
        for _, config, _ in entry.candidates:
            config.model.build()
            config.optimizer.build(config.steps)
    assert len({repr((entry.candidates, entry.burst)) for entry in entries}) == len(entries)
