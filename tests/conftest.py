import pytest
from distributed import Client

from tests.clusters import local_cluster


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes, shared by every test that leaves them alive."""
    with local_cluster() as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client
