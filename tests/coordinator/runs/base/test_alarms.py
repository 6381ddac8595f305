"""Alarms for concept drift, and the model's recovery."""

import numpy as np
import pytest
from sklearn.cluster import MiniBatchKMeans
from sklearn.neural_network import MLPClassifier

from driftsync.coordinator import RunError, TableClassifier, start_run
from tests.learners import Vector, Walker
from tests.streams import alarms_of, finished, logistic, rows, source_of, streams

pytestmark = pytest.mark.filterwarnings("ignore:.*lasted about one minibatch")
MODELS = {
    "linear": logistic,
    "table": TableClassifier,
    "mlp": lambda: MLPClassifier(8, learning_rate_init=0.02),
}


@pytest.mark.parametrize("model", MODELS)
def test_an_alarm_names_the_site_that_changed_and_the_row(model):
    sources, heard = [*streams(1, 12_000), source_of(*rows(5, 12_000, 11_000))], []
    run = finished(MODELS[model](), sources, on_alarm=heard.append)
    (alarm,) = heard
    assert alarms_of(run) == heard and run.report.n_alarms == 1
    assert (alarm.site, alarm.site_row) == (1, pytest.approx(11_000, abs=50))
    assert alarm.row == pytest.approx(22_000, rel=0.05) and 0 < alarm.delay < 200
    assert alarm.loss_after > 3 * alarm.loss_before
    assert f"at site 1, from about row {alarm.row:,}: the loss rose" in str(alarm)


def test_every_site_of_a_fed_run_tells_the_row_of_the_stream(where):
    run = start_run(logistic(), classes=[0, 1], n_sites=3, **where)
    for batch in source_of(*rows(0, 20_000, 12_000), size=70)():
        run.feed(*batch)
    run.stop()
    run.result()
    assert {a.site: a.row for a in alarms_of(run)} == pytest.approx(
        dict.fromkeys(range(3), 12_000), abs=200
    )


def test_an_alarm_ends_its_round_however_large_the_safe_zone_is():
    run = finished(logistic(), streams(1, 9000, 5000), threshold=1e6, max_round_seconds=None)
    (summary,) = [summary for summary in run.report.history if summary.alarms]
    assert 5000 < summary.rows < 5130


@pytest.mark.parametrize("model", ["linear", "table"])
@pytest.mark.parametrize("settings", [{}, {"sync": "periodic", "period": 40, "alarms": True}])
def test_learning_and_the_jumps_of_rounds_raise_none_even_where_sites_disagree(model, settings):
    X, y = rows(0, 24_000)
    sources = [source_of(X[:12_000], y[:12_000]), source_of(X[12_000:], 1 - y[12_000:])]
    run = finished(MODELS[model](), sources, **settings)
    assert run.report.rounds > 5 and alarms_of(run) == []


class Mean(Vector):
    """It can't predict, and only tells its loss."""

    def learn(self, batch):
        loss, self.state = np.square(batch - self.state).mean(), (self.state + batch.mean()) / 2
        return loss


def test_a_learner_that_only_tells_its_loss_has_alarms_and_learns_as_without():
    values = np.random.default_rng(0).normal(size=(600, 8)) + 3 * (np.arange(600) >= 450)[:, None]
    watched, plain = (finished(Mean(1), [values.__iter__], alarms=on) for on in (True, False))
    (alarm,) = alarms_of(watched)
    assert alarm.row == pytest.approx(3600, abs=24)
    assert watched.state() == pytest.approx(plain.state()) and alarms_of(plain) == []


def test_a_learner_that_tells_no_loss_cannot_have_alarms():
    with pytest.raises(RunError, match=r"learn\(\) returns none"):
        finished(Walker(4), [np.ones((100, 4)).__iter__], on_alarm=print)


def test_on_alarm_may_use_the_run_and_its_exception_is_logged(where, caplog):
    heard = []

    def on_alarm(alarm):
        heard.append(run.model().classes_.tolist())
        run.stop()
        raise OSError("the pager is down")

    run = start_run(logistic(), classes=[0, 1], n_sites=1, on_alarm=on_alarm, **where)
    run.feed(*rows(0, 6000, 4000))
    run.result()  # only the alarm stops it
    assert heard == [[0, 1]] and "the pager is down" in caplog.text


def recovery(X, y, **keywords):
    """The table model's accuracy on rows 1,000 to 5,000 after a change at row 100,000."""
    model = TableClassifier().fit(X[:500], y[:500])
    run = start_run(model, n_sites=4, backend="simulator", metrics="accuracy", **keywords)
    hits = []
    for part in slice(101_000), slice(101_000, None):
        run.feed(X[part], y[part])
        run.sync()
        hits.append(run.report.scores.overall["accuracy"] * run.report.scores.rows)
    return (hits[1] - hits[0]) / 4000


def test_the_table_model_learns_fast_again_after_a_change():
    assert recovery(*rows(0, 105_000, 100_000)) > 0.87  # no model gets over 0.91


def test_without_an_alarm_it_still_learns_faster_than_adagrad_would():
    X, y = rows(0, 105_000)
    y[100_000:] ^= 1
    bounded = recovery(X, y, alarms=False)
    assert bounded > recovery(X, y, adapt=False) + 0.02


def test_a_run_that_asks_for_nothing_hears_of_a_change_and_its_steps_go_on_shrinking():
    X, y = rows(0, 30_000, 29_000)
    model, sums = TableClassifier().fit(X[:500], y[:500]), {}
    for adapt in "auto", True:
        run = finished(model, [source_of(X, y)], adapt=adapt)
        sums[adapt] = run.state()[model._fitted._network._architecture.layout.hidden_sums :].sum()
        assert run.report.n_alarms == 1
    assert sums["auto"] > 5 * sums[True]


def test_clusters_that_move_raise_an_alarm():
    X = (
        np.random.default_rng(0).normal(size=(400, 32, 2))
        + 9 * (np.arange(400) >= 300)[:, None, None]
    )
    (alarm,) = alarms_of(finished(MiniBatchKMeans(3), [X.__iter__], alarms=True, classes=None))
    assert alarm.row == pytest.approx(9600, abs=100)


def test_sites_without_rows_leave_adagrads_sums_alone():
    X, y = rows(0, 30_000, 20_000)
    run = start_run(
        TableClassifier().fit(X[:500], y[:500]), n_sites=4, backend="simulator", adapt=True
    )
    run.feed(X, y, site=2)
    run.stop()
    assert run.result().score(X[-2000:], y[-2000:]) > 0.87 and run.report.n_alarms == 1
