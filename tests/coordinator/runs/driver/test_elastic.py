"""Sites and workers that come and go on purpose."""

import pytest
from distributed import Client

from driftsync.coordinator import start_run
from tests.clusters import eventually, local_cluster, tasks_by_worker
from tests.coordinator.runs.driver.faults import (
    ROWS,
    SETTINGS,
    SHARE,
    Saboteur,
    assert_each_row_once,
    commit,
    gated_source,
    gated_sources,
    losses,
)
from tests.learners import Witness

pytestmark = pytest.mark.filterwarnings("ignore:.*lasted about one minibatch")


def test_an_added_site_is_trained_on_and_outlives_the_coordinator(stage):
    gate = stage.folder / "gate"
    first, second = gated_sources({40: gate})
    learner = Saboteur(stage.fuse(), victim=stage.pids[1])  # one site, then the coordinator
    run = start_run(learner, [first], **SETTINGS)
    commit(run, 40)
    assert run.add_site(second) == 1
    commit(run, 80)
    gate.touch()
    assert_each_row_once(run)
    assert run.report.coordinator_restarts == 1


@pytest.mark.parametrize("replayable", [True, False])
def test_a_removed_site_leaves_what_it_had_learnt_and_frees_its_worker(stage, replayable):
    gate, never = stage.folder / "gate", stage.folder / "never"
    sources = [gated_source(0, {40: gate}), gated_source(1, {40: never}, replayable)]
    run = start_run(Witness(ROWS), sources, **SETTINGS)
    commit(run, 80)
    run.remove_site(1)
    eventually(lambda: f"driftsync-site-{run.id}-1" not in str(tasks_by_worker(stage.client)))
    gate.touch()
    counts = run.result(timeout=60).counts()
    assert counts.tolist() == [1] * (SHARE + 40) + [0] * (SHARE - 40)
    assert losses(run) == []


def test_retired_workers_hand_over_their_site_and_the_coordinator(tmp_path):
    gates = {rows: tmp_path / f"gate {rows}" for rows in (40, 80)}
    with local_cluster(3) as cluster, Client(cluster) as client:
        of_site, _, of_coordinator = sorted(tasks_by_worker(client))
        run = start_run(Witness(ROWS), gated_sources(gates), max_restarts=0, **SETTINGS)
        for worker, (rows, gate) in zip((of_site, of_coordinator), gates.items(), strict=True):
            commit(run, 2 * rows)
            assert list(client.retire_workers([worker])) == [worker]
            gate.touch()
        assert_each_row_once(run)
        assert not any(rows_lost for _, rows_lost in losses(run))
