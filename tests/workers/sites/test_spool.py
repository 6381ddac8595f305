import threading
from concurrent.futures import ThreadPoolExecutor

from driftsync.workers.sites.spool import Spool


def test_another_threads_write_never_lands_within_a_build():
    spool, building = Spool(keeps=True), threading.Event()

    def build():
        start = spool.size
        building.set()
        for _ in range(200):
            spool.write(b"a" * 2**16)
        return range(start, spool.size)

    def keep():
        building.wait()
        spool.keep("key", "value")

    with ThreadPoolExecutor(1) as pool:
        kept = pool.submit(keep)
        extent = spool.once("file", build)
    kept.result()
    assert len(extent) == spool.read(extent).count(b"a") == 200 * 2**16
    assert spool.recall("key") == "value"
