"""`Run.live_model`."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from driftsync.coordinator import RunError, start_run
from tests.clusters import eventually
from tests.learners import Walker
from tests.streams import logistic, rows

X, Y = rows(0, 2000)


def test_it_is_the_runs_model_after_each_sync_and_at_the_end(where):
    run = start_run(logistic(), classes=[0, 1], n_sites=2, **where)
    live = run.live_model()
    with pytest.raises(RunError, match="there is no model"):
        live.predict(X)
    run.feed(X, Y)
    run.sync()
    kept = live.predict_proba
    assert live.score(X, Y) > 0.85 and live.round == run.report.rounds
    run.feed(X, 1 - Y)
    run.stop()
    final = run.result()
    np.testing.assert_array_equal(kept(X), final.predict_proba(X))
    np.testing.assert_array_equal(live.coef_, final.coef_)
    assert live.score(X, Y) < 0.2 and run.live_model() is live


class Even(Walker):
    def predict(self, X):
        return self.state.copy()


def test_threads_see_whole_models_that_follow_the_run_unasked(client):
    done = threading.Event()

    def watch():
        seen = [0.0]
        while not done.wait(0.001):
            state = live.predict(None)
            assert state.min() == state.max() >= seen[-1]
            seen.append(state[0])
        return set(seen)

    def source():
        while True:
            yield np.ones(1)

    with start_run(Even(5000), [source] * 2, client=client) as run, ThreadPoolExecutor() as pool:
        live, rounds = run.live_model(), set()
        watchers = [pool.submit(watch) for _ in range(3)]
        try:
            eventually(lambda: rounds.add(live.round) or len(rounds) > 3)
        finally:
            done.set()
        assert all(len(watcher.result()) >= 3 for watcher in watchers)


def test_it_cannot_be_trained_or_pickled():
    live = start_run(logistic().fit(X, Y), backend="simulator").live_model()
    with pytest.raises(AttributeError, match=r"run.model\(\) gives a copy"):
        live.partial_fit(X, Y)
    with pytest.raises(TypeError, match=r"pickle run.model\(\)"):
        pickle.dumps(live)
