import numpy as np
import pytest
from sklearn.linear_model import SGDClassifier

from benchmarks import simulated_faults
from driftsync.coordinator import FGMClassifier, load_run, start_run
from driftsync.coordinator.runs.base.checkpoint import CheckpointError, read_checkpoint
from tests.cli.helpers import SIMULATED, error_of, invoke, orders, train
from tests.coordinator.runs.simulator.test_guarantee import simulate
from tests.learners import Vector, linear_source

X = np.random.default_rng(0).normal(size=(40_000, 100))
MODEL = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.01)
TUNED = [{"auto": True}, {"budget": 30.0}]


class Settled(Vector):
    """It stays so near a point that it fills no zone of a usual size."""

    def learn(self, batch):
        self.state = 1 + 1e-3 * batch[0][0]


def fit(**settings):
    model = FGMClassifier(MODEL, **{"backend": "simulator", "n_sites": 4} | settings)
    return model.fit(X, X[:, 0] > 0).report_


def stream(start=0):
    for batch in X.reshape(-1, 32, 100)[start:300]:
        yield batch, (batch[:, 0] > 0).astype(int)


def on_streams(**settings):
    return start_run(MODEL, [stream] * 2, classes=[0, 1], backend="simulator", **settings)


def spent(report):
    return report.bytes / report.rows


@pytest.mark.filterwarnings("error:the budget")
@pytest.mark.parametrize(("budget", "compression"), [(1.5, None), (10, None), (1.5, "int4")])
def test_a_budget_is_met_on_arrays(budget, compression):
    assert spent(fit(budget=budget, compression=compression)) == pytest.approx(budget, rel=0.2)


def test_a_budget_is_met_on_a_cluster(client):
    report = fit(budget=5, backend="dask", client=client, n_sites=2)
    assert spent(report) == pytest.approx(5, rel=0.2)


def test_a_budget_is_met_on_streams_by_a_model_that_has_converged():
    learner = Settled(8)
    learner.state += 1
    sources = [linear_source(seed, batches=600) for seed in range(3)]
    run = start_run(learner, sources, budget=0.5, backend="simulator")
    run.result()
    assert spent(run.report) == pytest.approx(0.5, rel=0.2)


def test_a_budget_out_of_reach_gets_a_warning():
    with pytest.warns(RuntimeWarning, match="budget of 0.01 bytes a row wasn't met.*too little"):
        assert fit(budget=0.01).rounds <= 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": 1, "sync": "periodic"}, "budget steers the threshold"),
        ({"budget": 0}, "budget must be a finite number above 0"),
        ({"threshold": "Auto"}, "threshold must be .* or 'auto'"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        fit(**settings)


def test_a_summary_has_the_threshold_of_its_round():
    assert {summary.threshold for summary in fit(threshold=0.3).history} == {0.3}
    assert {summary.threshold for summary in fit(sync="once").history} == {None}
    with on_streams(threshold="auto", publish_estimate=True) as run:
        first, *rounds = run.rounds()
    assert first.threshold == 0.5 > rounds[-1].threshold
    for before, summary in zip([first, *rounds], rounds, strict=False):
        radius = np.linalg.norm(summary.estimate - before.estimate) / summary.drift
        assert radius == pytest.approx(summary.threshold * np.linalg.norm(before.estimate))


@pytest.mark.filterwarnings("ignore:the budget")
@pytest.mark.parametrize("settings", [{"threshold": "auto"}, {"budget": 8}])
def test_a_resumed_run_goes_on_from_the_threshold_that_it_had(tmp_path, settings):
    with on_streams(checkpoint=tmp_path, **settings) as run:
        next(summary for summary in run.rounds() if summary.round >= 5)
        run.stop()
        run.result()
    saved = read_checkpoint(tmp_path).snapshot.commit
    with pytest.raises(CheckpointError, match="budget was"):
        on_streams(checkpoint=tmp_path, resume=True, **settings | {"budget": 1})
    with on_streams(checkpoint=tmp_path, resume=True, **settings) as run:
        run.result()
    assert run.report.history[saved.round].threshold == saved.tuning.threshold not in (0.2, 0.5)


@pytest.mark.parametrize("rules", TUNED)
def test_the_guarantee_holds_as_the_threshold_changes(rules):
    assert sum(simulate(seed, **rules)[0] for seed in range(8)) > 1000


@pytest.mark.parametrize("rules", TUNED)
def test_through_faults_a_tuned_run_ends_with_each_row_once(rules):
    runs = [simulated_faults.simulate(seed, **rules) for seed in range(20)]
    assert any(run.coordinator.epoch > 1 and run.coordinator.commit.tuning for run in runs)


def test_the_command_line_takes_auto_and_a_budget(tmp_path):
    orders().to_csv(tmp_path / "orders.csv", index=False)
    command = [tmp_path / "orders.csv", "--target", "late", *SIMULATED, "--passes", 5]
    command += ["--model", "logistic"]
    train(*command, "--threshold", "auto", "--out", tmp_path / "auto")
    assert load_run(tmp_path / "auto").report_.history[0].threshold == 0.5
    summary = train(*command, "--budget", 3, "--out", tmp_path / "budget")
    assert summary["bytes"] / summary["rows"] == pytest.approx(3, rel=0.2)
    assert "a number or auto" in error_of(invoke("train", *command, "--threshold", "big"))
