import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import SGDClassifier

from driftsync.coordinator import RunError, start_run
from driftsync.coordinator.runs.base import feeder
from tests.learners import Walker, Witness, linear_source, numbered_rows, numbered_source

LOGISTIC = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.01)

pytestmark = pytest.mark.filterwarnings("ignore:.*lasted about one minibatch")


def feed_rows(run, first, stop, **options):
    rows = numbered_rows(first, stop)
    run.feed(rows.X, rows.y, **options)
    rows.X[:] = 0  # the run has a copy


def test_fed_rows_are_trained_on_once_by_sync_and_by_stop(where):
    run = start_run(Witness(1000), n_sites=3, **where)
    run.sync()
    for first, stop in [(0, 1), (1, 1), (1, 500), (500, 533)]:
        feed_rows(run, first, stop)
    run.sync()
    assert run.model().counts().tolist() == [1] * 533 + [0] * 467
    assert min(run.report.site_rows.values()) > 100
    before = run.report.site_rows[2]
    feed_rows(run, 533, 1000, site=2)
    run.stop()
    assert (run.result().counts() == 1).all()
    assert run.report.site_rows[2] == before + 467
    with pytest.raises(RuntimeError, match="takes no more rows"):
        feed_rows(run, 0, 1)


def test_a_bad_fed_batch_raises_in_feed_and_spares_the_run(where):
    batches = list(linear_source(0)())
    with start_run(LOGISTIC, classes=[0, 1], **where) as run:
        with pytest.raises(ValueError, match="NaN"):
            run.feed(np.full((1, 3), np.nan), [0])  # it doesn't fix the width
        run.feed(*batches[0])
        for X, y, cause in [
            (np.full((1, 8), np.inf), [0], "infinity"),
            (np.ones((1, 8)), [5], "label 5"),
            (np.ones((1, 3)), [0], "3 features"),
        ]:
            with pytest.raises(ValueError, match=cause):
                run.feed(X, y)
        for batch in batches[1:]:
            run.feed(*batch)
        run.sync()
        assert run.report.rows == 60 * 32
        assert run.model().score(*next(linear_source(1)())) > 0.9


def test_feed_waits_for_the_sites_when_too_much_is_held(where, monkeypatch):
    monkeypatch.setattr(feeder, "_MOST_BYTES", 10_000)
    with start_run(Walker(1), n_sites=2, sync="once", **where) as run:
        for _ in range(20):
            run.feed(np.ones(1))
        assert run.report.rows >= 15


def test_feed_raises_the_error_that_ended_the_run(where):
    run = start_run(Walker(2), n_sites=1, **where)
    run.feed(np.ones(3))
    for call in (run.sync, lambda: run.feed(np.ones(2))):
        with pytest.raises(RunError, match="site 0 failed"):
            call()


def test_frames_for_a_users_learner_are_checked_and_dealt_out():
    run = start_run(Witness(128), n_sites=2, backend="simulator")
    run.feed(pd.DataFrame({"row": np.arange(128.0)}), pd.Series(np.zeros(128)))
    with pytest.raises(ValueError, match="shape"):
        run.feed(np.ones((1, 2)), np.ones(1))
    run.sync()
    assert run.report.site_rows == {0: 64, 1: 64}


def test_k_means_can_be_fed(where):
    X = np.random.default_rng(0).normal(size=(2000, 2)) * 0.1 + np.tile([[0], [5]], (1000, 1))
    run = start_run(MiniBatchKMeans(2, random_state=0), n_sites=2, **where)
    run.feed(X)
    run.stop()
    assert sorted(run.result().cluster_centers_[:, 0]) == pytest.approx([0, 5], abs=0.1)


def test_a_fed_run_keeps_its_sites(where):
    with start_run(Walker(1), n_sites=2, **where) as run:
        for change in (lambda: run.add_site(list), lambda: run.remove_site(1)):
            with pytest.raises(RuntimeError, match="keeps its sites"):
                change()


def test_a_run_with_sources_cannot_be_fed():
    with pytest.raises(RuntimeError, match="without sources"):
        start_run(Walker(1), [list], backend="simulator").feed(np.ones(1))


def test_a_change_at_one_site_shows_in_its_loss(where):
    with start_run(LOGISTIC, classes=[0, 1], n_sites=2, **where) as run:
        X, y = map(np.concatenate, zip(*linear_source(0, batches=200)(), strict=True))
        run.feed(X, y)
        run.sync()
        settled = run.report.rounds
        run.feed(X[:64], y[:64], site=0)
        run.feed(X[:64], 1 - y[:64], site=1)
        run.sync()
        latest = run.report.history[settled:]
    worst = [max(summary.site_loss.get(site, 0) for summary in latest) for site in (0, 1)]
    assert worst[1] > 5 * worst[0] > 0


def test_sites_come_and_go_between_rounds(where):
    def endless():
        while True:
            yield np.empty((0, 1)), None

    run = start_run(Witness(100), [endless], **where)
    site = run.add_site(numbered_source(0, 100))
    while run.report.rows < 100:
        run.sync()
    assert (site, run.report.history[-1].sites) == (1, 2)
    with pytest.raises(ValueError, match="no site 5"):
        run.remove_site(5)
    run.remove_site(0)
    assert (run.result().counts() == 1).all()
    with pytest.raises(RunError, match="has ended"):
        run.add_site(list)


def test_a_push_of_momentum_that_no_rows_follow_is_taken_back():
    sources = [lambda: [np.ones(1)] * 4] * 2
    run = start_run(
        Walker(1), sources, sync="periodic", period=4, momentum=0.9, backend="simulator"
    )
    assert run.result().state == pytest.approx(4)
