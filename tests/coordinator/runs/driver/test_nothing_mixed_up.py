"""A run's history, passes and folder stay its own, whatever else happens on its cluster."""

import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from dask.utils import key_split
from sklearn.linear_model import SGDClassifier

from driftsync.coordinator import FGMClassifier, attach_run, start_run
from driftsync.pubsub import Sub
from tests.clusters import cut_direct_links, tasks_by_worker
from tests.coordinator.runs.driver.faults import (
    ROWS,
    SETTINGS,
    SHARE,
    assert_each_row_once,
    commit,
    gated_source,
    gated_sources,
    losses,
)
from tests.learners import Witness, numbered_source

pytestmark = pytest.mark.filterwarnings("ignore:.*lasted about one minibatch")


def stop_committing(after):
    """For a worker: its coordinator goes on closing rounds, but commits none past this one."""
    from driftsync.coordinator.runs.driver.coordinator_task import _CoordinatorLoop

    def commit(self, commit, real=_CoordinatorLoop._commit, **options):
        if commit.round <= after:
            return real(self, commit, **options)
        self._commit_at, self._reported = float("inf"), self._awaited()

    _CoordinatorLoop._commit = commit


@pytest.mark.parametrize("publish_estimate", [False, True])
def test_rounds_that_were_rolled_back_are_not_in_the_history(stage, publish_estimate):
    gates = {rows: stage.folder / f"gate {rows}" for rows in (40, 80)}
    settings = SETTINGS | {"sync": "periodic", "publish_estimate": publish_estimate}
    run = start_run(Witness(ROWS), gated_sources(gates), **settings)
    commit(run, 80)
    before = run.report.rounds
    stage.client.run(stop_committing, before, workers=[max(tasks_by_worker(stage.client))])
    with Sub(f"{run.id}/results") as results:
        gates[40].touch()
        while results.get(30).round < before + 5:
            pass
    os.kill(stage.coordinator, signal.SIGKILL)
    gates[80].touch()
    assert_each_row_once(run)
    followed = list(run.rounds())
    assert followed == list(run.report.history)
    assert [summary.round for summary in followed] == list(range(1, run.report.rounds + 1))
    assert all((summary.estimate is not None) == publish_estimate for summary in followed)


@pytest.mark.parametrize("attached", [False, True])
def test_an_added_site_makes_the_runs_passes(client, tmp_path, attached):
    gate = tmp_path / "gate"
    run = start_run(Witness(ROWS), [gated_source(0, {40: gate})], passes=3, **SETTINGS)
    with attach_run(run.id) if attached else run as handle:
        handle.add_site(numbered_source(SHARE, ROWS))
        gate.touch()
        run.result(timeout=60)
    assert run.report.site_rows == {0: 3 * SHARE, 1: 3 * SHARE}


def cut_channel(client):
    """Break the connection over which the client's Pubs and Subs reach the scheduler."""
    with Sub("any", client=client) as sub:
        sub._session.transport.channel._comm.stream.socket.shutdown(socket.SHUT_RDWR)
    return 1


@pytest.mark.parametrize("cut", [cut_direct_links, cut_channel])
def test_a_run_outlives_its_clients_links_and_misses_no_round(client, cut):
    run = start_run(Witness(ROWS), n_sites=2, sync="periodic", batch_size=4, **SETTINGS)
    for rows in np.arange(ROWS).reshape(4, -1):
        run.feed(rows[:, None] * 1.0, np.zeros(len(rows)))
        run.sync()
        assert rows[0] != ROWS // 4 or cut(client)
    run.stop()
    assert_each_row_once(run)
    assert [summary.round for summary in run.rounds()] == list(range(1, run.report.rounds + 1))
    assert cut is cut_channel or losses(run) == []


@pytest.mark.parametrize("detach", [False, True])
def test_a_second_run_on_a_checkpoint_is_refused_while_the_first_lasts(client, tmp_path, detach):
    gate, settings = tmp_path / "gate", SETTINGS | {"checkpoint": tmp_path / "saved"}
    first = start_run(Witness(ROWS), gated_sources({0: gate}), detach=detach, **settings)
    try:
        if detach:
            first.close()
            first = attach_run(first.id)
        for more in {}, {"detach": True}, {"backend": "simulator"}:
            if more.get("backend"):  # it can't ask the cluster, and goes by the coordinator's lock
                first.sync()
            with pytest.raises(ValueError, match="saved is still going"):
                start_run(Witness(ROWS), gated_sources({}), **settings | more).close()
    finally:
        gate.touch()
    assert_each_row_once(first)
    assert_each_row_once(start_run(Witness(ROWS), gated_sources({}), resume=True, **settings))
    assert os.listdir(tmp_path / "saved") == ["checkpoint.npz"]


FORKING = """
import os, signal, sys
from driftsync.coordinator import start_run
from tests.learners import Witness, numbered_source

run = start_run(Witness(8), [numbered_source(0, 8)], checkpoint=sys.argv[1], backend="simulator")
if not os.fork():  # the child speaks, so that it has had its turn before the kill
    print("running", flush=True)
sys.stdin.read()
"""


def test_a_killed_runs_lock_blocks_nothing_though_its_fork_lives(tmp_path, pytestconfig):
    def start():
        sources = [numbered_source(0, 8)]
        return start_run(Witness(8), sources, checkpoint=tmp_path, backend="simulator")

    command = [sys.executable, "-c", FORKING, tmp_path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, **pipes) as process:
        process.stdout.readline()
        with pytest.raises(ValueError, match=f"still going, in process {process.pid} on"):
            start()
        process.kill()
        process.wait()
        assert_each_row_once(start())
    assert os.listdir(tmp_path) == ["checkpoint.npz"]


def test_the_dashboard_has_readable_names_and_events_for_rounds_and_restarts(stage):
    gate = stage.folder / "gate"
    run = start_run(Witness(ROWS), gated_sources({40: gate}), **SETTINGS)
    commit(run, 80)
    names = {key_split(key) for keys in stage.client.processing().values() for key in keys}
    assert names == {"driftsync-site", "driftsync-coordinator"}
    os.kill(stage.pids[0], signal.SIGKILL)
    gate.touch()
    assert_each_row_once(run)

    def events(topic, action):
        found = (event for _, event in stage.client.get_events(topic))
        return [e for e in found if e.get("run") == run.id and e["action"] == f"driftsync-{action}"]

    rounds = events("driftsync", "round")
    assert sum(event["rounds"] for event in rounds) == rounds[-1]["round"] == run.report.rounds
    assert events("all", "round")
    (restart,) = events("all", "restart")
    assert (restart["task"], restart["cause"]) == ("site 0", run.report.lost_sites[0].cause)


def test_a_fit_on_dask_arrays_submits_only_tasks_with_readable_names(client):
    import dask.array as da

    X = da.random.default_rng(0).normal(size=(200, 3), chunks=(50, 3)).persist()

    def prefixes(dask_scheduler):
        return {key_split(entry[0]) for entry in dask_scheduler.transition_log}

    client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.transition_log.clear())
    FGMClassifier(SGDClassifier()).fit(X, np.arange(200) % 2)
    ours = client.run_on_scheduler(prefixes) - {key_split(X.name)}
    assert {"driftsync-chunk", "driftsync-site", "driftsync-coordinator"} <= ours
    assert not ours & {"keep", "with_chunks"}
