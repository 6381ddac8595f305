"""Scripts that are signalled, are killed, or just end. None leaves anything behind."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.clusters import eventually
from tests.coordinator.envs.fleet_checks import gone, hosts

PRELUDE = """
import json, signal, sys, time
import numpy as np
from driftsync.coordinator import EnvFleet
from driftsync.coordinator.cluster import open_client
from tests.coordinator.envs.fleet_envs import HANG, numbered

folder = sys.argv[1]
options = {"env_kwargs": {"folder": folder}}

def say(value):
    print(json.dumps(value), flush=True)
"""


@contextmanager
def script(source, folder, *arguments):
    """The process, in a group of its own, and a function that gives what it says next."""
    path = folder / "script.py"
    path.write_text(PRELUDE + textwrap.dedent(source))
    with subprocess.Popen(
        [sys.executable, path, folder, *arguments],
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[3])},
        start_new_session=True,
    ) as process:
        try:
            yield process, lambda: json.loads(process.stdout.readline())
        finally:
            process.kill()


def descendants(process):
    return [child.pid for child in psutil.Process(process.pid).children(recursive=True)]


def test_signals_to_the_group_reach_the_client_alone_and_its_end_ends_the_cluster(tmp_path):
    source = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
        fleet = EnvFleet(numbered, 2, **options)
        fleet.reset()
        for stop in KeyboardInterrupt, SystemExit:
            try:
                say(fleet.call("pid"))
                while True:
                    fleet.step([0, 0])
            except stop:
                say([fleet.call("pid"), bool(fleet.save(folder))])
    """
    with script(source, tmp_path) as (process, hear):
        for number in signal.SIGINT, signal.SIGTERM:
            pids = hear()
            family = descendants(process)
            assert set(pids) <= set(family)
            os.killpg(process.pid, number)
            assert hear() == [pids, True]
        assert process.wait(60) == 0
    assert (tmp_path / "closed_0").exists()
    assert (tmp_path / "closed_10").exists()
    eventually(lambda: all(map(gone, family)))


def test_workers_that_were_seeded_alike_draw_apart_and_end_with_a_killed_client(tmp_path):
    source = """
        with open_client(n_workers=2) as client:
            client.run(lambda: np.random.seed(0))
            fleet = EnvFleet(numbered, 2, client=client, **options)
            isolated = EnvFleet(numbered, client=client, isolation="process")
            say(fleet.call("draw_globally") + isolated.call("draw_globally"))
            fleet.call("act", HANG)
    """
    with script(source, tmp_path) as (process, hear):
        assert len(set(hear())) == 3
        eventually((tmp_path / "hanging").exists)
        family = descendants(process)
        assert len(family) >= 3
    eventually(lambda: all(map(gone, family)))


@pytest.mark.parametrize("killed", [False, True])
def test_a_script_leaves_nothing_on_a_cluster_that_outlives_it(client, tmp_path, killed):
    source = f"""
        from distributed import Client
        client = Client(sys.argv[2])
        fleet = EnvFleet(numbered, 2, client=client, **options)
        isolated = EnvFleet(numbered, client=client, isolation="process", **options)
        say(isolated.call("pid"))
        if {killed}:
            isolated.call("act", HANG)
    """
    with script(source, tmp_path, client.scheduler.address) as (process, hear):
        [pid] = hear()
        if killed:
            eventually((tmp_path / "hanging").exists)
            eventually(lambda: len(hosts(client)) == 3)
        else:
            assert process.wait(60) == 0
    eventually(lambda: gone(pid) and not hosts(client))
    assert (tmp_path / "closed_10").exists()
