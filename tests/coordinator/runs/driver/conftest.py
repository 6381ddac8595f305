import os
import signal
from contextlib import suppress

import pytest
from distributed import Client

from tests.clusters import cluster_for_kills, eventually, tasks_by_worker
from tests.coordinator.runs.driver.faults import Stage


@pytest.fixture(scope="package")
def mortal_cluster():
    """Three workers that tests may kill, since their nannies replace them."""
    with cluster_for_kills(3) as cluster:
        yield cluster


@pytest.fixture
def stage(mortal_cluster, tmp_path):
    eventually(lambda: len(mortal_cluster.scheduler.running) == 3, seconds=60)
    with Client(mortal_cluster) as client:
        pids = [pid for _, pid in sorted(client.run(os.getpid).items())]
        yield Stage(client, pids, tmp_path)
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
        eventually(lambda: not any(tasks_by_worker(client).values()))
