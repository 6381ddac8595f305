import json
import resource
import signal
from contextlib import contextmanager

import numpy as np
import pytest
from sklearn.linear_model import SGDClassifier

from driftsync.coordinator import RunError, start_run
from driftsync.coordinator.runs.base.checkpoint import (
    CHECKPOINT_FILE,
    CheckpointError,
    read_checkpoint,
)
from tests.learners import Tally, Witness, linear_source, numbered_source

ROWS = 240
EXACT = {"sync": "periodic", "correction": False}
SIMULATED = {"backend": "simulator"}


def sources(count=3):
    return [numbered_source(ROWS * i // count, ROWS * (i + 1) // count) for i in range(count)]


def breaking(source):
    def broken(start=0):
        for number, batch in enumerate(source(start), start):
            if number == 15:
                raise ZeroDivisionError
            yield batch

    return broken


def interrupted(folder, learner=None, data=None, **settings):
    """Leave an unfinished checkpoint."""
    settings = EXACT | SIMULATED | settings
    with start_run(learner or Witness(ROWS), data or sources(), checkpoint=folder, **settings) as r:
        next(summary for summary in r.rounds() if summary.round >= 4)
        r.stop()
        r.result()
    assert not read_checkpoint(folder).finished
    return r.report


def resume(folder, learner=None, data=None, **settings):
    settings = EXACT | SIMULATED | settings
    learner, data = learner or Witness(ROWS), data or sources()
    with start_run(learner, data, checkpoint=folder, resume=True, **settings) as run:
        return run.result(), run.report


def test_a_resumed_run_trains_on_each_row_once_and_reports_all_of_it(tmp_path, where):
    first = interrupted(tmp_path, random_state=None)
    model, report = resume(tmp_path, random_state=None, site_timeout=30, **where)
    assert model.counts().tolist() == [1] * ROWS
    assert first.rows < report.rows == ROWS
    assert report.bytes > first.bytes
    assert [summary.round for summary in report.history] == list(range(1, report.rounds + 1))
    assert read_checkpoint(tmp_path).finished


def test_a_run_that_failed_is_resumed(tmp_path):
    with pytest.raises(ZeroDivisionError):
        data = list(map(breaking, sources()))
        start_run(Witness(ROWS), data, checkpoint=tmp_path, **EXACT, **SIMULATED).result()
    assert resume(tmp_path)[0].counts().tolist() == [1] * ROWS


def test_resuming_a_finished_run_gives_its_result(tmp_path, where):
    data = [linear_source(seed, 10) for seed in range(2)]  # they take no start=
    settings = {"classes": [0, 1], "checkpoint": tmp_path, **where}
    with start_run(SGDClassifier(), data, **settings) as first:
        model = first.result()
    with start_run(SGDClassifier(), data, resume=True, **settings) as again:
        np.testing.assert_array_equal(again.result().coef_, model.coef_)
    assert (again.report.rows, again.report.rounds) == (640, first.report.rounds)


def test_a_fed_run_goes_on_with_its_own_sites(tmp_path, where):
    for half, more in enumerate([{"n_sites": 3}, {"resume": True}]):
        settings = {"checkpoint": tmp_path, "batch_size": 8, **EXACT, **where, **more}
        with start_run(Witness(ROWS), **settings) as run:
            run.feed(np.arange(120.0)[:, None] + 120 * half, np.zeros(120))
            run.stop()
            model = run.result()
    assert model.counts().tolist() == [1] * ROWS
    assert (run.report.rows, run.report.sites) == (ROWS, 3)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"threshold": 0.5}, "threshold was None and is 0.5"),
        ({"random_state": 7}, "random_state was 0 and is 7"),
        ({"data": sources(2)}, "sites was 3 and is 2"),
        ({"learner": Tally(2 * ROWS)}, "learner was 'Witness' and is 'Tally'"),
        ({"learner": Witness(5)}, "state was 480 float64 and is 10"),
        ({"data": [*sources()[:2], linear_source(0)]}, "site 2 had not finished.*start="),
    ],
)
def test_another_run_is_refused_by_what_differs(tmp_path, change, named):
    interrupted(tmp_path)
    before = (tmp_path / CHECKPOINT_FILE).read_bytes()
    with pytest.raises(CheckpointError, match=named):
        resume(tmp_path, **change)
    assert (tmp_path / CHECKPOINT_FILE).read_bytes() == before


def test_only_a_finished_checkpoint_is_replaced_by_a_new_run(tmp_path):
    interrupted(tmp_path)
    with pytest.raises(CheckpointError, match=r"unfinished.*resume=True"):
        interrupted(tmp_path)
    resume(tmp_path)
    interrupted(tmp_path)


def test_a_folder_that_is_empty_or_unusable_is_refused_at_once(tmp_path):
    with pytest.raises(CheckpointError, match="no checkpoint"):
        resume(tmp_path)
    with pytest.raises(ValueError, match="needs checkpoint"):
        resume(None)
    (tmp_path / "file").touch()
    for folder in tmp_path / "file", tmp_path / "file/below":
        with pytest.raises(CheckpointError, match="can't keep a checkpoint"):
            interrupted(folder)


def test_a_cut_or_changed_file_is_never_misread(tmp_path):
    interrupted(tmp_path)
    good, whole = read_checkpoint(tmp_path), (tmp_path / CHECKPOINT_FILE).read_bytes()
    for at in range(0, len(whole), 23):
        (tmp_path / CHECKPOINT_FILE).write_bytes(whole[:at])
        with pytest.raises(CheckpointError, match="damaged or cut off"):
            read_checkpoint(tmp_path)
        (tmp_path / CHECKPOINT_FILE).write_bytes(
            whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        )
        try:
            found = read_checkpoint(tmp_path)
        except CheckpointError:
            continue
        assert (found.heading, found.history) == (good.heading, good.history)
        np.testing.assert_array_equal(found.snapshot.commit.estimate, good.snapshot.commit.estimate)


def test_a_newer_version_asks_for_an_upgrade(tmp_path):
    header = json.dumps({"format": "driftsync-checkpoint", "version": 99}).encode()
    np.savez(tmp_path / CHECKPOINT_FILE, header=np.frombuffer(header, np.uint8))
    with pytest.raises(CheckpointError, match=r"version 99.*upgrade"):
        resume(tmp_path)


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_write_that_finds_no_room_fails_the_run_and_spares_the_last_checkpoint(tmp_path):
    interrupted(tmp_path)
    before = (tmp_path / CHECKPOINT_FILE).read_bytes()
    with pytest.raises(RunError, match=r"can't save a checkpoint.*large"), files_limited_to(2000):
        resume(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        CHECKPOINT_FILE: before
    }
    assert resume(tmp_path)[0].counts().tolist() == [1] * ROWS
