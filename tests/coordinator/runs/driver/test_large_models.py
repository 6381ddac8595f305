"""Models of several pieces, which go through the scheduler's disk."""

import sys

import cloudpickle
import numpy as np

from driftsync.coordinator import attach_run, start_run
from driftsync.protocol.vectors import PIECE
from tests.clusters import eventually
from tests.coordinator.runs.driver.faults import wait_for_file
from tests.learners import Vector

cloudpickle.register_pickle_by_value(sys.modules[__name__])

SIZE = 2 * PIECE + 5


class Counting(Vector):
    def __init__(self):
        self.state = np.arange(SIZE, dtype=np.float32) % 1000

    def learn(self, batch):
        self.state += batch


def ones(start=0):
    return iter([1.0] * (12 - start))


def test_a_large_model_arrives_whole_and_can_be_attached_to_and_resumed(stage, tmp_path):
    learner = Counting()
    with start_run(learner, [ones, ones], detach=True, checkpoint=tmp_path) as started:
        run_id = started.id
    run = attach_run(run_id)
    first, second = run.result(), run.result()
    first.state += 1
    assert np.array_equal(second.state, learner.state + 12)
    assert run.report.rounds > 2
    again = start_run(learner, [ones, ones], checkpoint=tmp_path, resume=True)
    assert np.array_equal(again.result().state, second.state)


def test_a_new_coordinator_reads_a_large_commit(stage):
    class Fatal(Counting):
        def learn(self, batch):
            super().learn(batch)
            if self.state[0] >= 8:
                wait_for_file(go_on)

    go_on = stage.folder / "go on"
    run = start_run(Fatal(), [ones])
    eventually(lambda: run.report.rows)
    stage.kill_worker_of(f"driftsync-coordinator-{run.id}")
    go_on.touch()
    assert np.array_equal(run.result().state, Counting().state + 12)
    assert run.report.coordinator_restarts == 1
