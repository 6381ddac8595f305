import numpy as np
import pytest

from driftsync.coordinator import start_run
from tests.coordinator.runs.base.test_runs import LOGISTIC, on_shares
from tests.learners import Tally, Walker, linear_source, numbered_shares

pytestmark = [
    pytest.mark.parametrize("compression", ["int8", "int4"]),
    pytest.mark.filterwarnings("ignore:.*lasted about one minibatch"),
]


@pytest.mark.parametrize("sync", ["fgm", "periodic"])
def test_rounding_errors_all_reach_the_final_model(where, compression, sync):
    settings = {"compression": compression, "sync": sync, "correction": False, "passes": 3}
    run = on_shares(Tally(900), numbered_shares([400, 300, 200]), **settings, **where)
    assert run.result().state == pytest.approx(1)


@pytest.mark.parametrize("sync", ["fgm", "periodic"])
def test_sync_and_stop_leave_no_error_behind(where, compression, sync):
    step = np.random.default_rng(0).normal(size=50)

    def source(start=0):
        while True:
            yield step

    with start_run(Walker(50), [source], compression=compression, sync=sync, **where) as run:
        next(summary for summary in run.rounds() if summary.round > 5)
        run.sync()
        run.stop()
        assert run.result().state == pytest.approx(step * run.report.rows / 50)


def test_it_saves_bytes_at_the_same_accuracy(compression):
    sources = [linear_source(seed, batches=200, width=200) for seed in range(4)]
    X, y = map(np.concatenate, zip(*linear_source(9, width=200)(), strict=True))
    exact, rounded = (
        start_run(LOGISTIC, sources, classes=[0, 1], backend="simulator", compression=choice)
        for choice in (None, compression)
    )
    assert rounded.result().score(X, y) == pytest.approx(exact.result().score(X, y), abs=0.01)
    assert rounded.report.bytes < exact.report.bytes / 3.5
