"""Faults that strike at an exact point of a run. Workers get all this by value."""

import os
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from driftsync.workers.sites.read_ahead import abandoned
from tests.clusters import eventually
from tests.learners import Witness, numbered_source

cloudpickle.register_pickle_by_value(sys.modules[__name__])

#: Site 0 has the rows up to SHARE, and site 1 the rest.
SHARE, ROWS = 400, 800
PHASES = ("warm-up", "subround", "collection")
#: With no clock to end a round, a site that is training knows the coordinator's phase.
SETTINGS = {"correction": False, "max_round_seconds": None}


@dataclass
class Stage:
    """Three idle workers. Two sites take the first two of `pids`, and the coordinator the last."""

    client: Any
    pids: list[int]
    folder: Path

    @property
    def coordinator(self):
        return self.pids[-1]

    def kill_worker_of(self, key):
        """Wait until a task whose key starts so is running, and kill its worker."""

        def pid_if_running(dask_worker):
            return any(str(k).startswith(key) for k in dask_worker.active_keys) and os.getpid()

        def holders():
            answers = self.client.run(pid_if_running, on_error="ignore")  # one may be dying
            return list(filter(None, answers.values()))

        (pid,) = eventually(holders)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: pid not in holders())

    def fuse(self, name="fuse"):
        """A file that lets a fault strike once."""
        (path := self.folder / name).touch()
        return path


def burns(fuse):
    with suppress(FileNotFoundError):
        fuse.unlink()
        return True
    return False


class Saboteur(Witness):
    """Signals `victim`, or its own worker, in the first `phase` that follows training on `row`.

    In warm-up, that is on site 0's first minibatch.
    """

    def __init__(self, fuse, phase="subround", victim=None, how=signal.SIGKILL, rows=ROWS):
        super().__init__(rows)
        self.fuse, self.phase, self.victim, self.how = fuse, phase, victim, how
        self.row = 0 if phase == "warm-up" else rows // 4
        self.armed, self.reads = False, 0

    def learn(self, batch):
        super().learn(batch)
        self.armed |= self.row in batch[0][:, 0]
        self.reads = 0
        if self.phase != "collection":
            self.strike()

    def get_state(self):
        # A site reads the state once after each minibatch, and again only to send its drift.
        self.reads += 1
        if self.phase == "collection" and self.reads == 2:
            self.strike()
        return self.state

    def strike(self):
        if not (self.armed and burns(self.fuse)):
            return
        if self.victim:
            os.kill(self.victim, self.how)
        else:
            signal.raise_signal(self.how)
            self.state = self.state + 1  # if this ever reaches E, every row counts twice


def wait_for_file(path):
    while not path.exists() and not abandoned().wait(0.01):
        pass


def gated_source(site, gates, replayable=True):
    """A site's rows. `gates` maps a count of them to a file that must exist before it goes on."""
    first = site * SHARE

    def source(start=0):
        for batch in numbered_source(first, first + SHARE)(start):
            if gate := gates.get(int(batch[0][0, 0]) - first):
                wait_for_file(gate)
            yield batch

    return source if replayable else lambda: source()


def gated_sources(gates, replayable=True):
    return [gated_source(site, gates, replayable) for site in range(2)]


def commit(run, rows):
    """Return once E holds so many rows, and the scheduler has that E."""
    while True:  # each turn waits for a round, and pytest-timeout bounds them
        run.sync()
        if run.report.rows >= rows:
            return


def assert_each_row_once(run):
    counts = run.result(timeout=60).counts()
    assert {"lost": (counts == 0).sum(), "repeated": (counts > 1).sum()} == {
        "lost": 0,
        "repeated": 0,
    }


def losses(run):
    return [(lost.site, lost.rows_lost) for lost in run.report.lost_sites]
