"""A kind of long-lived task that exists only here, on a real cluster with real kills."""

import os
import signal
import time
from contextlib import ExitStack, closing
from uuid import uuid4

import pytest
from distributed import Client

from driftsync.cluster.checks import check_cluster
from driftsync.cluster.client import GroupClient
from driftsync.cluster.errors import ClusterError
from driftsync.cluster.group import TaskGroup
from driftsync.cluster.member import topic
from driftsync.cluster.task import Placement, Task
from driftsync.common import loaded
from driftsync.common.signals import Interrupts
from driftsync.pubsub import Pub, Sub
from tests.clusters import cluster_for_kills, eventually, local_cluster, tasks_by_worker


class Counters(TaskGroup):
    """A replacement counts on from the last number that was saved."""

    saved = 0

    def start_data(self, task):
        return self.saved

    def save(self, key, number):
        self.saved = number
        self.restarts.note_progress(key)


def count(member, save=False):
    number = member.start_data + 1
    if save:
        member.ask("save", member.task.key, number)
    member.put(member.publisher("numbers"), (number, member.task.worker, os.getpid()))
    member.get(None)


def fail(member):
    raise ZeroDivisionError("no beans")


@pytest.fixture(scope="module")
def mortal_cluster():
    with cluster_for_kills(2, resources={"beans": 2}) as cluster:
        yield cluster


@pytest.fixture
def client(mortal_cluster):
    eventually(lambda: len(mortal_cluster.scheduler.running) == 2, seconds=60)
    with Client(mortal_cluster) as client:
        yield client
        eventually(lambda: not any(tasks_by_worker(client).values()))


@pytest.fixture
def open_group(client):
    """Gives a group, and a function that waits for the next counter to start."""
    with ExitStack() as stack:

        def open_group(client=client, **limits):
            group = GroupClient.open(client, Counters(uuid4().hex, **limits))
            stack.enter_context(closing(group))
            numbers = stack.enter_context(Sub(topic(group.id, "numbers"), client=client))
            return group, lambda: numbers.get(30)

        yield open_group


def counters(group, n=1, **fields):
    return [Task(group.id, "counter", i, f"counter {i}", **fields) for i in range(n)]


def start(group, work=count, *arguments, **fields):
    (task,) = group.add(counters(group, **fields))
    group.submit(task, work, *arguments)
    return task


def test_a_groups_tasks_are_spread_evenly_and_other_groups_break_the_ties(client, open_group):
    first, second = sorted(client.nthreads())
    (one, _), (other, _) = open_group(), open_group()
    assert [task.worker for task in one.add(counters(one, 3))] == [first, second, first]
    assert [task.worker for task in other.add(counters(other, 2))] == [second, first]


def test_an_avoided_worker_is_used_only_when_no_other_has_room(client, open_group):
    first, second = sorted(client.nthreads())
    group, _ = open_group()
    placement = Placement(resources={"beans": 1}, avoid=[first])
    with pytest.raises(ClusterError, match="too few for 5 counters"):
        group.add(counters(group, 5, placement=placement))
    tasks = group.add(counters(group, 3, placement=placement))  # the refused ones hold nothing
    assert [task.worker for task in tasks] == [second, second, first]


def test_a_replacement_starts_with_what_was_saved_and_progress_resets_the_limit(open_group):
    group, started = open_group(max_restarts=1)
    start(group, count, True, restartable=True)
    for expected in 1, 2:
        number, _, pid = started()
        assert number == expected
        os.kill(pid, signal.SIGKILL)
    assert started()[0] == 3


def test_a_task_that_makes_no_progress_is_given_up_past_the_limit(open_group):
    group, started = open_group(max_restarts=1)
    task = start(group, restartable=True)
    for _ in range(2):
        os.kill(started()[2], signal.SIGKILL)
    assert "lost 2 times without progress" in eventually(lambda: group.latest(task).loss)


def test_a_task_that_cannot_restart_is_given_up_and_a_new_one_waits_for_the_nanny(open_group):
    group, started = open_group(nanny_seconds=60)
    victim, survivor = group.add(counters(group, 2))
    group.submit(victim, count)
    os.kill(started()[2], signal.SIGKILL)
    assert eventually(lambda: group.latest(victim).loss) == f"its worker {victim.worker} died"
    (new,) = group.add([Task(group.id, "counter", 2, "counter 2")], replacing=True)
    group.submit(new, count)
    assert started()[1] not in (victim.worker, survivor.worker)


def test_an_exception_reaches_the_client_with_its_frames_and_is_not_retried(client, open_group):
    group, _ = open_group()
    task = start(group, fail, restartable=True)
    with Pub("nobody listens", client=client) as pub:
        failed = group.await_start(task, pub, time.monotonic() + 30, Interrupts())
    assert (failed.loss, failed.incarnation) == ("counter 0 failed: ZeroDivisionError: no beans", 1)
    with pytest.raises(ZeroDivisionError) as caught:
        raise failed.error.unpack()
    assert caught.traceback[-1].name == "fail"


def test_the_tasks_end_when_their_client_goes(client, open_group):
    with Client(client.scheduler.address, set_as_default=False) as owner:
        group, started = open_group(owner)
        start(group)
        started()
    eventually(lambda: not any(tasks_by_worker(client).values()))
    eventually(lambda: GroupClient(client, group.id).ask("start_data", None) is None)


def test_a_worker_that_joins_with_another_version_gets_no_replacement(open_group):
    with local_cluster(1) as cluster, Client(cluster, set_as_default=False) as client:
        (good,) = check_cluster(client)
        group, started = open_group(client, timeout=2)
        cluster.scale(2)
        client.wait_for_workers(2)
        (other,) = client.nthreads().keys() - {good}
        client.run(lambda: setattr(loaded, "VERSION", "9.9"), workers=[other])
        task = start(group, restartable=True, home=good)
        started()
        client.retire_workers([good])
        loss = eventually(lambda: group.latest(task).loss)
        assert f"the worker at {other} has driftsync 9.9: install" in loss


def test_a_worker_is_found_by_its_address_without_the_scheme_under_tls(open_group):
    with (
        local_cluster(2, security=True, processes=False, protocol="tls") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        address = max(client.nthreads())
        short, (group, _) = address.removeprefix("tls://"), open_group(client)
        (task,) = group.add(counters(group, home=short, placement=Placement.of(short, None)))
        assert task.worker == address != short
