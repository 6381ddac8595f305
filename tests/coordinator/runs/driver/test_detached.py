import itertools

import numpy as np
import pytest
from distributed import Client

from driftsync.coordinator import ClusterError, RunError, attach_run, list_runs, start_run
from tests.clusters import eventually
from tests.learners import Walker, Witness, numbered_source


def state_of(client, run_id):
    return {status.id: status.state for status in list_runs(client)}.get(run_id)


def test_a_detached_run_outlives_its_client_and_its_handles(cluster):
    sources = [lambda: itertools.repeat(np.ones(1))] * 2
    with Client(cluster) as client:
        run_id = start_run(Walker(1), sources, client=client, detach=True).id
    with Client(cluster) as client:
        with attach_run(run_id) as run:
            run.sync()
            rows = run.report.rows
        with pytest.raises(RunError, match="handle on the run was closed"):
            run.result()
        assert state_of(client, run_id) == "running"
        run = attach_run(run_id)
        run.sync()
        run.stop()
        assert run.result().state[0] > 0
        assert run.report.rows > rows
        assert state_of(client, run_id) == "finished"
        eventually(lambda: not cluster.scheduler.tasks)


def test_a_detached_runs_result_waits_for_whoever_attaches(cluster):
    with Client(cluster) as client:
        run_id = start_run(Witness(50), [numbered_source(0, 50)], client=client, detach=True).id
    with Client(cluster) as client:
        eventually(lambda: state_of(client, run_id) == "finished")
        assert (attach_run(run_id).result().counts() == 1).all()
        with pytest.raises(LookupError, match=f"no run 'other'.*{run_id}"):
            attach_run("other")


def test_another_client_can_follow_and_stop_an_ordinary_run(cluster, client):
    run = start_run(Walker(1), [lambda: itertools.repeat(np.ones(1))])
    with Client(cluster, set_as_default=False) as other:
        attached = attach_run(run.id, other)
        attached.sync()
        attached.stop()
        assert attached.result().state == run.result().state
    eventually(lambda: state_of(client, run.id) is None)


def test_stopping_a_fed_run_from_outside_trains_on_all_that_was_fed(client):
    run = start_run(Witness(5000), n_sites=2, batch_size=1)
    run.feed(np.arange(5000.0)[:, None], np.zeros(5000))
    attach_run(run.id).stop()
    assert (run.result().counts() == 1).all()


def test_a_run_is_not_detached_from_a_cluster_that_would_close():
    with pytest.raises(ClusterError, match="already running"):
        start_run(Walker(1), [list], detach=True)
