import gc
import os
import signal
import sys
from pathlib import Path

import dask
import pytest
from distributed import Client, default_client

from tests.clusters import fork_workers_from_a_warm_process, local_cluster

#: Files that start with one of these run first, in this order, so that short ones fill the end.
#: The kernels' tests lead, and the others then find the kernels compiled.
LONGEST = [
    "tests/workers/models/test_sparse_kernel.py",
    "tests/workers/models/test_table_kernel.py",
    "tests/workers/models/test_kernel.py",
    "tests/test_docs.py",
    "tests/cli/test_processes.py",
    "tests/cli/test_launch.py",
    "tests/test_notebooks.py",
    "tests/coordinator/rl/test_cluster_failures.py",
    "tests/coordinator/envs/test_failures",
    "tests/coordinator/sampling/test_failures.py",
    "tests/coordinator/rl/test_cluster",
    "tests/coordinator/runs/driver/",
    "tests/cluster/",
    "tests/coordinator/",
    "tests/cli/",
    "tests/pubsub/",
]


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would go by each file's number of tests
    # A shell's background job ignores Ctrl-C, which many tests press.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The suite starts many processes, which needn't each compile the source or take every core.
    sys.dont_write_bytecode = False
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for library in "OMP", "OPENBLAS", "MKL":
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    # As in driftsync's own local clusters: Dask's default has large arrays faulted in afresh.
    os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(64 << 20))
    os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(32 << 20))
    # Likewise. By default, each idle cluster takes a sixth of a core to watch itself.
    os.environ.setdefault("DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL", "500ms")
    os.environ.setdefault("DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL", "2s")
    os.environ.setdefault("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")
    dask.config.refresh()
    if not hasattr(config, "workerinput"):  # xdist's processes inherit it
        paths = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def pytest_collection_modifyitems(items):
    def rank(item):
        return [*(item.nodeid.startswith(start) for start in LONGEST), True].index(True)

    items.sort(key=rank)


@pytest.fixture(scope="session", autouse=True)
def warm_start():
    gc.freeze()  # the collector needn't walk through every imported library again and again
    with fork_workers_from_a_warm_process():
        yield


@pytest.fixture(autouse=True)
def no_scheduler_is_left_in_dasks_config():
    """It would fail a later test. Dask leaves it if a client is closed within its own `with`."""
    yield
    try:
        default_client()
    except ValueError:
        assert dask.config.config.pop("scheduler", None) is None


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes, shared by every test that leaves them alive."""
    with local_cluster() as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client
