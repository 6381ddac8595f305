"""Clusters behind TLS. Every socket here is the test's own, on loopback."""

import os
import pickle
import signal
from functools import partial

import numpy as np
import pytest
from distributed import Client, Security, secede, wait
from distributed.comm.registry import backends
from distributed.comm.tcp import TLSBackend, TLSConnector
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import cross_val_score

from driftsync.cluster.checks import check_cluster
from driftsync.coordinator import FGMClassifier
from driftsync.pubsub import Pub, Sub
from driftsync.workers.sites import dask_parts
from tests.clusters import cluster_for_kills, eventually, local_cluster
from tests.pubsub.helpers import link_of, routes, take


class GatewayConnector(TLSConnector):
    """As Dask Gateway's: TLS to the scheduler, under a scheme of its own."""

    prefix = "gateway://"


class GatewayBackend(TLSBackend):
    _connector_class = GatewayConnector


@pytest.fixture(scope="module")
def tls_cluster():
    """As on a real one, the workers have their own certificate and not the client's."""
    security = Security.temporary()
    of_workers = pickle.loads(pickle.dumps(security))
    of_workers.tls_client_cert = of_workers.tls_client_key = None
    with cluster_for_kills(0, security=security, protocol="tls") as cluster:
        cluster.new_spec["options"]["security"] = of_workers
        cluster.scale(2)
        yield cluster


@pytest.fixture
def client(tls_cluster):
    with Client(tls_cluster) as client:
        client.wait_for_workers(2)
        yield client


def test_links_are_encrypted_however_the_schedulers_address_is_spelt(tls_cluster, monkeypatch):
    monkeypatch.setitem(backends, "gateway", GatewayBackend())
    address = tls_cluster.scheduler_address.replace("tls://", "gateway://")
    with Client(address, security=tls_cluster.security) as client, Sub("t") as sub, Pub("t") as pub:
        assert client.scheduler.address.startswith("gateway://")
        pub.put(b"secret")
        assert (take(sub, 1), routes(pub)) == ([b"secret"], ["direct"])
        assert link_of(pub).sub.server_key


def test_a_client_with_tls_sends_nothing_to_a_port_without():
    """The scheduler is plain, as behind a proxy that ends TLS."""
    security = Security.temporary()
    security.require_encryption = False
    with (
        local_cluster(0, protocol="tcp") as cluster,
        Client(cluster) as inside,
        Client(cluster.scheduler_address, security=security) as outside,
        Sub("t", client=inside) as sub,
        Pub("t", client=outside) as pub,
    ):
        pub.put(1)
        assert (take(sub, 1), routes(pub)) == ([1], ["relay"])


def test_a_lost_chunk_is_waited_for_until_it_is_computed_again(client, tmp_path):
    made, asked = tmp_path / "made", tmp_path / "asked"

    def make():
        secede()
        if made.exists():
            eventually(asked.exists)
        made.touch()
        return np.arange(3)

    def fetch_lost(key):
        """The chunk is made again only once a look for it has failed."""

        async def ask_holders(*arguments, real=dask_parts._ask_holders):
            found = await real(*arguments)
            asked.touch()
            return found

        secede()
        dask_parts._ask_holders = ask_holders
        return dask_parts.fetch(*key)

    doomed, survivor = check_cluster(client)
    wait(chunk := client.submit(make, workers=[doomed], allow_other_workers=True))
    os.kill(client.run(os.getpid)[doomed], signal.SIGKILL)
    eventually(lambda: doomed not in client.nthreads())
    fetched = client.submit(partial(fetch_lost, [chunk.key]), workers=[survivor])
    assert fetched.result(30).tolist() == [0, 1, 2]


def test_cross_validation_in_other_processes_reaches_the_cluster(client):
    X = np.random.default_rng(0).normal(size=(400, 3))
    model = FGMClassifier(SGDClassifier(), client=client)
    scores = cross_val_score(model, X, X[:, 0] > 0, cv=2, n_jobs=2, error_score="raise")
    assert scores.min() > 0.9
    assert b"PRIVATE KEY" not in pickle.dumps(model)
