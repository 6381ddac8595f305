import dask
import pytest
from distributed import Client, default_client

from tests.clusters import local_cluster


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
