"""Every kind of data is read again from where a killed site had committed."""

import signal
import time

import dask.array as da
import numpy as np
import pytest
from distributed import Client

from driftsync.cluster.checks import check_cluster
from driftsync.coordinator import attach_run, list_runs, start_run
from driftsync.coordinator.estimators.chunks import Store
from driftsync.coordinator.estimators.dask_table import DaskTable
from driftsync.coordinator.estimators.inputs import check_inputs
from driftsync.coordinator.runs.base.settings import RunSettings
from driftsync.coordinator.runs.launch import start_on_shares
from driftsync.coordinator.tables.plan import TableSpec, plan_tables
from driftsync.coordinator.tables.table_model import start_table_run
from driftsync.coordinator.tables.training import Training, TrainingRequest
from driftsync.workers.models.choose import make_trainer
from driftsync.workers.models.rows import ArrayPart, Rows, Share
from driftsync.workers.models.table_network import TableParameters
from driftsync.workers.models.table_trainer import TableTrainer
from tests.clusters import eventually
from tests.coordinator.runs.driver.faults import (
    ROWS,
    SETTINGS,
    Saboteur,
    assert_each_row_once,
    burns,
    commit,
    gated_sources,
    losses,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*lasted about one minibatch")

IDS = np.arange(ROWS, dtype=float)[:, None]


def start_on(learner, shares, client):
    settings = RunSettings(batch_size=4, shuffle=False, **SETTINGS)
    sample, trainer = Rows(IDS[:0], np.empty(0)), make_trainer(learner, None)
    return start_on_shares(
        trainer, shares, settings, client=client, sample=sample, began=time.monotonic()
    )


def test_the_clients_arrays_are_fetched_again(stage):
    halves = np.split(np.tile(IDS, 100), 2)
    assert halves[0].nbytes > 256 << 10  # or they would travel with the task
    shares = [Share([ArrayPart(Rows(X, np.zeros(len(X))))]) for X in halves]
    run = start_on(Saboteur(stage.fuse()), shares, stage.client)
    assert_each_row_once(run)
    assert losses(run) == [(0, False)]


def test_lost_dask_chunks_are_computed_again(stage):
    X = da.arange(ROWS, chunks=100, dtype=float)[:, None]
    inputs = check_inputs(X, X[:, 0] * 0, None, None, numeric=True)
    with Store(stage.client) as store:
        shares = DaskTable(inputs, store, check_cluster(stage.client, None, None)).shares(2)
        run = start_on(Saboteur(stage.fuse()), shares, stage.client)
        assert_each_row_once(run)
    assert [rows_lost for _, rows_lost in losses(run)] == [False]


def test_files_are_read_again(stage):
    path = stage.folder / "rows.csv"
    path.write_text("x,y\n" + "".join(f"{row % 7},{row}\n" for row in range(ROWS)))
    spec = TableSpec((str(path),), "y", sites=2, task="regression")
    plan = plan_tables(spec, None, [])
    offset, one = plan.encoding.decode_target(np.array([0.0, 1.0]))

    class ByTarget(Saboteur):
        def learn(self, batch):
            super().learn([np.round(offset + (one - offset) * batch[1])[:, None]])

    run = start_on(ByTarget(stage.fuse()), plan.shares, stage.client)
    assert_each_row_once(run)
    assert losses(run) == [(0, False)]


def test_what_was_fed_is_sent_again(stage):
    run = start_run(Saboteur(stage.fuse()), n_sites=2, batch_size=4, **SETTINGS)
    for number, X in enumerate(np.split(IDS, 10)):
        run.feed(X, np.zeros(len(X)))
        if number in (0, 5):  # the client forgets what is in E, before the kill and after it
            run.sync()
    run.stop()
    assert_each_row_once(run)
    assert [rows_lost for _, rows_lost in losses(run)] == [False]


def test_a_detached_run_recovers_with_no_client(stage):
    gate, fuse = stage.folder / "gate", stage.fuse()
    with Client(stage.client.cluster, set_as_default=False) as client:
        sources = gated_sources({40: gate})
        with start_run(Saboteur(fuse), sources, client=client, detach=True, **SETTINGS) as run:
            commit(run, 80)
    gate.touch()
    eventually(lambda: {s.id: s.state for s in list_runs()}[run.id] != "running", seconds=60)
    run = attach_run(run.id)
    assert_each_row_once(run)
    assert losses(run) == [(0, False)]


def test_the_table_model_stops_by_itself_with_whole_passes_through_a_kill(stage):
    x = np.random.default_rng(0).uniform(-3, 3, 2000)
    np.savez(path := stage.folder / "rows.npz", X=x[:, None], y=np.sin(3 * x))
    training = Training(TrainingRequest(TableSpec((str(path),), sites=2)), stage.client)
    fuse = stage.fuse()

    class Dying(TableTrainer):
        def begin_round(self, zone, state, correction, rows, sites):
            if rows >= 2 * len(x) and burns(fuse):
                signal.raise_signal(signal.SIGKILL)
            super().begin_round(zone, state, correction, rows, sites)

    trainer = Dying(training.trainer().architecture, TableParameters())
    options = {"client": stage.client, "began": time.monotonic()}
    with start_table_run(trainer, training.plan.shares, training.settings, True, **options) as run:
        assert training.score(run.result()) > 0.98
    assert [rows_lost for _, rows_lost in losses(run)] == [False]
    assert run.report.best_pass and run.report.rows == len(x) * len(run.report.pass_losses)
