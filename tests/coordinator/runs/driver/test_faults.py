"""Workers that are killed or frozen in each phase of a round."""

import os
import signal

import numpy as np
import pytest

from driftsync.coordinator import start_run
from tests.clusters import eventually, tasks_by_worker
from tests.coordinator.runs.driver.faults import (
    PHASES,
    SETTINGS,
    SHARE,
    Saboteur,
    assert_each_row_once,
    commit,
    gated_source,
    gated_sources,
    losses,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*lasted about one minibatch")


def start_sabotaged(stage, learner, replayable=True, gates=(), **settings):
    """Unless the fault is in warm-up, there is a commit to go back to before it strikes."""
    gate = stage.folder / "gate"
    sources = gated_sources({40: gate, **dict(gates)}, replayable)
    run = start_run(learner, sources, **SETTINGS, **settings)
    if learner.phase != "warm-up":
        commit(run, 80)
    gate.touch()
    return run


@pytest.mark.parametrize("phase", PHASES)
def test_a_killed_site_restarts_and_each_row_is_trained_on_once(stage, phase):
    run = start_sabotaged(stage, Saboteur(stage.fuse(), phase))
    assert_each_row_once(run)
    assert (losses(run), run.report.coordinator_restarts) == ([(0, False)], 0)


@pytest.mark.parametrize("phase", PHASES)
def test_a_killed_coordinator_restarts_and_each_row_is_trained_on_once(stage, phase):
    run = start_sabotaged(stage, Saboteur(stage.fuse(), phase, stage.coordinator))
    assert_each_row_once(run)
    assert (losses(run), run.report.coordinator_restarts) == ([], 1)


@pytest.mark.parametrize("victim", ["site", "coordinator"])
def test_live_scores_count_each_row_once_through_a_kill(stage, victim):
    learner = Saboteur(stage.fuse(), "collection", stage.coordinator if victim != "site" else None)
    learner.predict = lambda X: X[:, 0]  # so a row's error is its number
    run = start_sabotaged(stage, learner, metrics="neg_mean_absolute_error", alarms=False)
    assert_each_row_once(run)
    scores = run.report.scores
    assert (scores.rows, *scores.overall.values()) == (2 * SHARE, 0.5 - SHARE)
    assert len(losses(run)) + run.report.coordinator_restarts == 1


@pytest.mark.parametrize(("compression", "victim"), [("int8", "site"), ("int4", "coordinator")])
def test_a_compressed_run_recovers_with_every_row(stage, compression, victim):
    learner = Saboteur(stage.fuse(), "collection", stage.coordinator if victim != "site" else None)
    run = start_sabotaged(stage, learner, compression=compression)
    marks = run.result(timeout=60).state[: 2 * SHARE]
    # A row weighs a half, or one in a round that its site had alone; rounding blurs that a little.
    assert (np.minimum(abs(marks - 0.5), abs(marks - 1)) < 0.1).all()
    assert run.report.rows == 2 * SHARE
    assert len(losses(run)) + run.report.coordinator_restarts == 1


def test_a_killed_coordinator_loses_no_rows_of_sources_that_cannot_replay(stage):
    learner = Saboteur(stage.fuse(), "collection", stage.coordinator)
    run = start_sabotaged(stage, learner, replayable=False)
    assert_each_row_once(run)
    assert (losses(run), run.report.coordinator_restarts) == ([], 1)


def test_a_killed_site_that_cannot_replay_is_reported_and_the_others_finish(stage):
    run = start_sabotaged(stage, Saboteur(stage.fuse()), replayable=False)
    with pytest.warns(RuntimeWarning, match="rows were lost at site 0"):
        lost, survivor = run.result(timeout=60).counts().reshape(2, SHARE)
    assert losses(run) == [(0, True)]
    kept = lost.sum()
    assert 40 <= kept <= SHARE // 2
    assert lost.tolist() == [1] * kept + [0] * (SHARE - kept)
    assert (survivor == 1).all()
    assert run.report.site_rows == {0: kept, 1: SHARE}


def test_a_worker_that_has_a_site_and_the_coordinator_can_be_killed(stage):
    gate, workers = stage.folder / "gate", sorted(tasks_by_worker(stage.client))[:2]
    sources = [gated_source(site, {40: gate}) for site in range(2)]
    run = start_run(Saboteur(stage.fuse()), sources, workers=workers, **SETTINGS)
    commit(run, 80)
    gate.touch()
    assert_each_row_once(run)
    assert (losses(run), run.report.coordinator_restarts) == ([(0, False)], 1)


@pytest.mark.parametrize("frozen", ["site", "coordinator"])
def test_a_frozen_task_is_replaced_and_what_it_sends_later_is_ignored(stage, frozen):
    index, victim = (0, None) if frozen == "site" else (2, stage.coordinator)
    address, end = sorted(tasks_by_worker(stage.client))[index], stage.folder / "end"
    learner = Saboteur(stage.fuse(), "collection", victim, signal.SIGSTOP)
    run = start_sabotaged(stage, learner, gates={360: end}, site_timeout=3)
    commit(run, 720)
    os.kill(stage.pids[index], signal.SIGCONT)
    eventually(lambda: not tasks_by_worker(stage.client)[address])  # it has said all it will
    end.touch()
    assert_each_row_once(run)
    expected = ([(0, False)], 0) if frozen == "site" else ([], 1)
    assert (losses(run), run.report.coordinator_restarts) == expected
