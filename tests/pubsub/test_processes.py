"""What befalls a process that has Pubs and Subs: Ctrl-C, forks, and a shortage of descriptors."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import psutil
import pytest
from distributed import Client

from driftsync.pubsub import Pub, Sub
from tests.clusters import Daemons, signal_beside_the_main_thread

from .helpers import PATIENCE, blocked_get, in_thread, take


@contextlib.contextmanager
def ctrl_c_at_random():
    """Gives a function after which Ctrl-C comes within some microseconds."""
    draw = random.Random(0).uniform

    def press(*_):
        signal.raise_signal(signal.SIGINT)

    earlier, timer = signal.signal(signal.SIGALRM, press), signal.getitimer(signal.ITIMER_REAL)
    try:
        yield lambda: signal.setitimer(signal.ITIMER_REAL, draw(1e-6, 1e-4))
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, earlier)


def test_ctrl_c_at_any_point_of_a_get_loses_no_message(client, route):
    n, got, interrupts = 3000, [], 0
    with Sub("t") as sub, Pub("t") as pub, ctrl_c_at_random() as arm:
        publishing = in_thread(lambda: [pub.put((i, bytearray(i % 3 * 40_000))) for i in range(n)])
        while len(got) < n:
            try:
                arm()
                while len(got) < n:
                    got += [sub.get(5)[0]]
                for _ in range(1000):  # the last Ctrl-C is still to come, maybe to another thread
                    time.sleep(0.001)
            except KeyboardInterrupt:
                interrupts += 1
        publishing.result(PATIENCE)
    assert got == list(range(n))
    assert interrupts > 50


def test_ctrl_c_that_another_thread_takes_ends_a_get(client):
    with Sub("t") as sub, Pub("t") as pub:
        other = Sub("other")
        leading = blocked_get(other)
        in_thread(signal_beside_the_main_thread, signal.SIGINT, "get")
        with pytest.raises(KeyboardInterrupt):
            sub.get()
        pub.put(1)
        assert take(sub, 1) == [1]
        other.close()
        assert isinstance(leading.exception(PATIENCE), ConnectionError)


FORKING = """
import gc, os, sys
from distributed import Client
from driftsync.pubsub import Pub, Sub

client = Client(sys.argv[1])
sub, pub = Sub("t"), Pub("t")
pub.put("before")
if not (child := os.fork()):
    for use in sub.get, lambda: pub.put("from the child"), lambda: Pub("t"):
        try:
            use()
        except ConnectionError as error:
            print("fork" in str(error), flush=True)
    sub.close()
    del pub
    gc.collect()
    from driftsync.pubsub.session import _deliver_before_exit
    _deliver_before_exit()
    os._exit(0)
os.waitpid(child, 0)
pub.put("after")
with Sub("t") as new:
    pub.put("new")
    print(*[sub.get(20) for _ in range(3)], new.get(20))
"""


def test_a_fork_gets_a_clear_error_and_leaves_its_parents_topics_alone(cluster):
    command = [sys.executable, "-c", FORKING, cluster.scheduler_address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.stdout.split() == ["True"] * 3 + ["before", "after", "new", "new"], done.stderr


def test_many_subs_share_their_sockets_and_each_thread_gets_its_own_messages(cluster):
    def echo(sub):
        with sub:
            return [sub.get(PATIENCE) for _ in range(20)]

    with Client(cluster) as one, Client(cluster) as other, contextlib.ExitStack() as stack:
        subs, pubs = [], []
        for topic in range(40):
            subs.append(Sub(topic, client=one))
            pubs.append(stack.enter_context(Pub(topic, client=other)))
            if topic == 0:
                descriptors = psutil.Process().num_fds()
        assert psutil.Process().num_fds() <= descriptors + 5  # Dask's own connections come and go
        with ThreadPoolExecutor(len(subs)) as pool:
            answers = pool.map(echo, subs)
            turns = [topic for topic in range(len(subs)) for _ in range(20)]
            random.Random(0).shuffle(turns)
            for turn, topic in enumerate(turns):
                pubs[topic].put(turn)
            for topic, got in enumerate(answers):
                assert got == [turn for turn, chosen in enumerate(turns) if chosen == topic]


def test_a_frozen_scheduler_ends_every_wait(tmp_path):
    with Daemons(tmp_path) as daemons:
        scheduler = daemons.scheduler()
        with (
            Client(scheduler_file=daemons.file, set_as_default=False) as client,
            dask.config.set({"driftsync.pubsub.scheduler-timeout": "500ms"}),
        ):
            sub = Sub("t", client=client)
            os.kill(scheduler.pid, signal.SIGSTOP)
            try:
                with pytest.raises(ConnectionError, match=r"hasn't answered for 0\.5 s"):
                    sub.get(10)
            finally:
                os.kill(scheduler.pid, signal.SIGCONT)
