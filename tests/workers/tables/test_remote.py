"""Files on real web and S3 servers."""

import gc
import gzip
import pickle
import sys

import dask
import fsspec
import pytest
from moto.server import ThreadedMotoServer

from benchmarks.file_server import serving
from driftsync.common.errors import InputError
from driftsync.coordinator.tables.plan import TableSpec, plan_tables
from driftsync.workers.tables import remote

from .samples import assert_same, plan, shop, training_rows, write

pytestmark = pytest.mark.usefixtures("small_pieces")

TABLE = shop(1000)
FILES = {
    "a.csv": TABLE.to_csv(index=False).encode(),
    "a.csv.gz": gzip.compress(TABLE.to_csv(index=False).encode()),
    "a.parquet": TABLE.to_parquet(row_group_size=90),
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tmp_path):
    monkeypatch.setattr(remote, "BLOCK_BYTES", 5000)
    monkeypatch.setattr(remote, "WHOLE_BYTES", 0)
    monkeypatch.setattr(remote, "RETRY_PAUSES", (0, 0, 0))
    monkeypatch.setattr(remote.HostCache, "_living", type(remote.HostCache._living)())
    with dask.config.set(temporary_directory=str(tmp_path)):
        yield


@pytest.fixture
def server(tmp_path):
    for name, content in FILES.items():
        write(tmp_path / "served" / name, content)
    with serving(tmp_path / "served") as server:
        yield server


@pytest.fixture
def expected(tmp_path):
    return plan(write(tmp_path / "clean.csv", TABLE), holdout=0.2)


@pytest.mark.parametrize("name", FILES)
def test_each_byte_is_fetched_once_and_the_cache_goes_with_the_plan(
    name, server, expected, tmp_path
):
    assert_same(planned := plan(f"{server.url}/{name}?key=1", holdout=0.2), expected)
    assert sum(server.sent) == len(FILES[name])
    assert len(server.sent) <= 2 + -(-len(FILES[name]) // 5000)
    assert list(tmp_path.glob("driftsync-remote-*"))
    del planned
    gc.collect()
    assert not list(tmp_path.glob("driftsync-remote-*"))


def test_a_copy_of_a_plan_keeps_its_cache(server):
    planned = plan(f"{server.url}/a.csv")
    shares = pickle.loads(pickle.dumps(planned.shares))
    del planned
    gc.collect()
    assert sum(len(part.load()) for part in shares[0].parts) == 1000
    assert sum(server.sent) == len(FILES["a.csv"])


def test_the_processes_of_one_machine_fetch_a_file_once_between_them(server, client, monkeypatch):
    monkeypatch.setattr(remote, "BLOCK_BYTES", 2**22)  # as the workers have it
    spec = TableSpec((f"{server.url}/a.parquet",), "y", sites=2, time_by="day")
    with dask.config.set(temporary_directory=client.submit(remote.scratch_folder).result()):
        planned = plan_tables(spec, client, list(client.nthreads()))
        assert len(training_rows(planned)) == 1000
    assert sum(server.sent) == len(FILES["a.parquet"])


@pytest.mark.parametrize("lacks", ["has_ranges", "has_lengths"])
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_server_needs_neither_ranges_nor_lengths(name, lacks, server, expected):
    setattr(server, lacks, False)
    assert_same(plan(f"{server.url}/{name}", holdout=0.2), expected)


@pytest.mark.parametrize("whole", [0, 2**20])
def test_a_busy_server_and_a_broken_answer_are_asked_again(whole, server, expected, monkeypatch):
    monkeypatch.setattr(remote, "WHOLE_BYTES", whole)
    server.faults = [503, 503, None, 429, "cut", 502]
    assert_same(plan(f"{server.url}/a.csv", holdout=0.2), expected)
    assert not server.faults


@pytest.mark.parametrize("faults", [[403] * 2, [404] * 2, [503] * 8, [None, None, *[500] * 4]])
def test_a_failure_names_the_host_and_the_status_and_no_secret(faults, server):
    server.faults = list(faults)
    with pytest.raises(InputError) as raised:
        plan(server.url.replace("//", "//ann:hunter2@") + "/a.csv?signature=hunter2")
    assert str(raised.value).startswith(
        f"{server.url}/a.csv cannot be read: the server answered {faults[-1]}"
    )
    assert "hunter2" not in str(raised.value)


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    with pytest.raises(InputError, match=r"pip install 'driftsync\[s3\]'"):
        plan("s3://bucket/a.csv")


def test_s3_gives_files_folders_and_globs(expected, monkeypatch):
    s3 = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    s3.start()
    try:
        endpoint = "http://{}:{}".format(*s3.get_host_and_port())
        options = {"endpoint_url": endpoint, "key": "test", "secret": "test"}
        monkeypatch.setitem(fsspec.config.conf, "s3", options)
        (bucket := fsspec.filesystem("s3")).mkdir("shop")
        bucket.pipe("shop/all.csv", FILES["a.csv"])
        bucket.pipe("shop/parts/1.parquet", TABLE[:300].to_parquet(index=False))
        bucket.pipe("shop/parts/2.parquet", TABLE[300:].to_parquet(index=False))
        for path in "all.csv", "parts", "parts/*.parquet":
            assert_same(plan(f"s3://shop/{path}", holdout=0.2), expected)
        with pytest.raises(InputError, match=r"s3://shop/none\.csv: no such file"):
            plan("s3://shop/none.csv")
    finally:
        s3.stop()
