"""Environments that raise, crash and hang, and workers and clusters that die."""

import gc
import multiprocessing
import os
import re
import signal
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client

from driftsync.cluster.connection import open_client
from driftsync.coordinator import DaskVectorEnv, EnvCrashError, EnvError, EnvFleet, EnvTimeoutError
from tests.clusters import eventually, local_cluster
from tests.coordinator.envs.fleet_checks import gone, hosts
from tests.coordinator.envs.fleet_envs import EXIT, HANG, RAISE, SEGFAULT, Locked, Tally, numbered


@pytest.fixture(scope="module")
def started():
    with open_client(n_workers=2) as client:
        yield client


@pytest.fixture
def mortal(started):
    """A cluster that driftsync started, whose workers may die."""
    eventually(lambda: len(started.nthreads()) == 2)
    return started


@pytest.fixture
def build(tmp_path):
    """Makes fleets that are reset, and have taken one step: they observe 1, 11, 21 and so on."""
    with ExitStack() as stack:

        def build(client, n, **options):
            where = {"client": client} if client else {"backend": "inline"}
            fleet = EnvFleet(numbered, n, env_kwargs={"folder": tmp_path}, **where, **options)
            stack.enter_context(fleet).reset()
            fleet.step([1] * n)
            return fleet

        yield build
        (tmp_path / "go").touch()


def lock_step(fleet, actions):
    return fleet.step(actions)


def overlapped(fleet, actions):
    fleet.send(actions)
    return fleet.receive()


def assert_restarted(steps, observations, crashed):
    expected = [index in crashed for index in range(len(observations))]
    assert steps.observations == observations
    assert steps.truncations.tolist() == expected
    assert [info.get("crashed", False) for info in steps.infos] == expected
    assert not steps.terminations.any()


# Exceptions


@pytest.mark.parametrize("isolation", ["host", "process"])
def test_an_exception_comes_back_with_its_index_and_its_traceback(client, build, isolation):
    fleet = build(client, 2, isolation=isolation, on_failure="restart")
    with pytest.raises(ZeroDivisionError, match=r"environment 1 failed in step.*wheel") as caught:
        fleet.step([1, RAISE])
    assert isinstance(caught.value, EnvError)
    assert caught.value.indices == (1,)
    assert "fleet_envs.py" in caught.value.__notes__[0]
    with pytest.raises(KeyError, match="environment 0 failed in reset"):
        fleet.reset(0, options={"fail": True})
    with pytest.raises(TypeError, match=r"environment 1 failed to build.*colour"):
        fleet.rebuild(1, env_kwargs={"colour": "red"})
    assert fleet.step([1, 1]).observations == [3, 12]
    assert fleet.restarts == [0, 0]


def test_a_constructor_that_raises_leaves_nothing_running(client, tmp_path):
    with pytest.raises(ZeroDivisionError, match="environment 1 failed to build"):
        EnvFleet([lambda: Tally(folder=tmp_path), lambda: 1 / 0], client=client)
    assert (tmp_path / "closed_0").exists()
    eventually(lambda: not hosts(client))


@pytest.mark.parametrize("isolation", ["host", "process"])
def test_what_cannot_travel_is_an_error_that_says_so(client, isolation):
    class Fussy(Exception):
        def __init__(self, what, why):
            super().__init__(f"{what} is {why}")

    class Panic(BaseException):
        """As Rust's extensions raise."""

    def throw(env, make):
        raise make(env)

    with EnvFleet(Locked, client=client, isolation=isolation) as fleet:
        for make, message in [
            (lambda env: ValueError("stuck", env.lock), r"stuck.*can't be pickled"),
            (lambda env: Fussy("it", "odd"), r"it is odd.*can't be pickled"),
            (lambda env: SystemExit(4), "SystemExit: 4"),
            (lambda env: Panic("at the disco"), "at the disco"),
        ]:
            with pytest.raises(EnvError, match=message):
                fleet.apply(throw, make)
        with pytest.raises(EnvError, match=r"environment 0 .*lock.*can't be pickled"):
            fleet.get_attr("lock")
        fleet.set_attr("step", lambda action: (0, 0, False, False, {"lock": threading.Lock()}))
        with pytest.raises(EnvError, match=r"environment 0 .*can't be pickled"):
            fleet.step([1])
        assert fleet.reset()[0] == [0]


# A worker dies


def test_a_segfault_names_the_hosts_environments_and_a_reset_rebuilds_them(mortal, build):
    fleet = build(mortal, 4)
    with pytest.raises(EnvCrashError, match=r"environments 2, 3: the worker at .* died") as caught:
        fleet.step([1, 1, 1, SEGFAULT])
    assert caught.value.indices == (2, 3)
    with pytest.raises(EnvCrashError, match="reset to rebuild"):
        fleet.step([1] * 4)
    assert fleet.step([1, 1], [0, 1]).observations == [3, 13]
    assert fleet.reset([2, 3])[0] == [20, 30]
    assert fleet.step([1] * 4).observations == [4, 14, 21, 31]


def test_a_worker_killed_under_a_sent_step_fails_its_receive_alone(mortal, build, tmp_path):
    with Client(mortal.scheduler.address, set_as_default=False) as users_own:
        fleet = build(users_own, 2)
        pid = fleet.call("pid", indices=0)
        fleet.send([HANG, 1])
        eventually((tmp_path / "hanging").exists)
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(EnvCrashError, match="lost environment 0"):
            fleet.receive()
        assert fleet.receive().observations == [12]
        fleet.close()
    assert (tmp_path / "closed_10").exists()


def test_a_dead_workers_environments_restart_until_the_cap(mortal, build):
    fleet = build(mortal, 4, on_failure="restart", max_restarts=2)
    pids = fleet.call("pid")
    os.kill(pids[0], signal.SIGKILL)
    assert_restarted(lock_step(fleet, [1] * 4), [0, 10, 22, 32], {0, 1})
    assert_restarted(lock_step(fleet, [1] * 4), [0, 10, 23, 33], {})
    assert len(set(fleet.workers)) == 2
    assert_restarted(overlapped(fleet, [1, EXIT, 1, 1]), [0, 10, 24, 34], {0, 1})
    fleet.reset([0, 1])
    with pytest.raises(EnvCrashError, match=r"environments 0, 1.*max_restarts=2 is used up"):
        fleet.step([EXIT, 1, 1, 1])
    assert fleet.restarts == [2, 2, 0, 0]
    assert fleet.call("pid", indices=[2, 3]) == pids[2:]


def test_a_constructor_that_crashes_is_not_tried_again(mortal):
    with pytest.raises(EnvCrashError, match=r"lost environment 0: .* died or left$"):
        EnvFleet(lambda: Tally().act(EXIT), client=mortal, on_failure="restart")


def test_a_killed_workers_children_end_and_the_fleet_still_closes(mortal, build):
    fleet = build(mortal, 1, isolation="process")
    child = fleet.call("pid", indices=0)
    psutil.Process(child).parent().kill()
    fleet.close()
    eventually(lambda: gone(child) and len(mortal.nthreads()) == 2)


def test_a_fleet_is_reopened_after_its_cluster_is_replaced(client, build):
    with local_cluster(1) as cluster, Client(cluster, set_as_default=False) as old:
        fleet = build(old, 2, on_failure="restart")
        snapshot = fleet.snapshot()
        cluster.close()
        with pytest.raises(EnvCrashError, match="reopen"):
            fleet.step([1, 1])
    fleet.reopen(client)
    assert fleet.restore(snapshot)
    assert fleet.step([1, 1]).observations == [2, 12]
    assert set(fleet.workers) == set(client.nthreads())


# A call hangs


@pytest.mark.parametrize(("on_failure", "step"), [("raise", overlapped), ("restart", lock_step)])
def test_a_hang_ends_a_worker_that_driftsync_started(mortal, build, on_failure, step):
    fleet = build(mortal, 2, timeout=1, on_failure=on_failure)
    pids = fleet.call("pid")
    if on_failure == "raise":
        with pytest.raises(EnvTimeoutError, match=r"environment 0: .*timeout=1 s"):
            step(fleet, [HANG, 1])
        assert fleet.receive(1)[0] == 12
    else:
        assert_restarted(step(fleet, [HANG, 1]), [0, 12], {0})
    assert gone(pids[0])
    assert fleet.call("pid", indices=1) == pids[1]


@pytest.mark.parametrize(("on_failure", "step"), [("raise", lock_step), ("restart", overlapped)])
def test_a_hang_on_the_users_cluster_is_abandoned_and_its_late_answer_ignored(
    client, build, tmp_path, on_failure, step
):
    fleet = build(client, 2, timeout=1, on_failure=on_failure)
    pids, workers = client.run(os.getpid), fleet.workers
    with pytest.warns(RuntimeWarning, match="thread is abandoned"):
        if on_failure == "raise":
            with pytest.raises(EnvTimeoutError, match="lost environment 0"):
                step(fleet, [HANG, 1])
        else:
            assert_restarted(step(fleet, [HANG, 1]), [0, 12], {0})
    fleet.reset(0)
    assert fleet.workers == [workers[1]] * 2
    (tmp_path / "go").touch()
    eventually(lambda: len(hosts(client)) == 2)
    assert step(fleet, [1, 1]).observations == [1, 13]
    assert client.run(os.getpid) == pids


# Each environment in its own process


@pytest.mark.parametrize("step", [lock_step, overlapped])
def test_an_isolated_crash_or_hang_restarts_one_environment(client, build, step):
    fleet = build(client, 2, n_hosts=1, isolation="process", on_failure="restart", timeout=1)
    pids = fleet.call("pid")
    assert_restarted(step(fleet, [SEGFAULT, 1]), [0, 12], {0})
    fleet.reset(0)
    assert_restarted(step(fleet, [1, HANG]), [1, 10], {1})
    assert all(map(gone, pids))
    assert fleet.restarts == [1, 1]
    pids = fleet.call("pid")
    fleet.close()
    assert all(map(gone, pids))


def test_an_isolated_crash_or_hang_is_an_error_for_one_environment(build):
    fleet = build(None, 4, isolation="process", timeout=1)
    with pytest.raises(EnvCrashError, match=r"environment 0: .*exit status 3"):
        fleet.step([EXIT, 1], [0, 3])
    fleet.send([SEGFAULT, HANG, 1], [1, 2, 3])
    with pytest.raises(EnvCrashError, match=r"environment 1: .*Segmentation fault"):
        fleet.receive(1)
    with pytest.raises(EnvTimeoutError, match="environment 2"):
        fleet.receive(2)
    assert fleet.receive(3)[0] == 33


def test_a_restart_is_reported_by_the_next_step_whatever_met_the_crash(build):
    fleet = build(None, 1, isolation="process", on_failure="restart")
    with pytest.raises(EnvCrashError, match="restarted, without the call's result"):
        fleet.call("act", EXIT)
    observation, _, _, truncated, info = fleet.step(1, 0, autoreset=True)
    assert (observation, truncated, info["crashed"], info["final_obs"]) == (0, True, True, 0)
    assert fleet.step(1, 0, autoreset=True) == (1, 1, False, False, {})


def test_an_environment_that_cannot_be_built_again_says_why(build, tmp_path):
    fleet = build(None, 1, isolation="process", on_failure="restart")
    (tmp_path / "unbuildable").touch()
    with pytest.raises(OSError, match="failed to restart: OSError: no licence"):
        fleet.step([EXIT])
    (tmp_path / "unbuildable").unlink()
    assert fleet.reset()[0] == [0]


def test_a_failed_restart_is_not_charged_to_a_later_step(mortal, build, tmp_path):
    fleet = build(mortal, 2, n_hosts=1, on_failure="restart")
    (tmp_path / "unbuildable").touch()
    fleet.send(EXIT, 0)
    with pytest.raises(OSError, match="no licence"):
        fleet.receive()
    (tmp_path / "unbuildable").unlink()
    fleet.reset()
    assert overlapped(fleet, [1, 1]).observations == [1, 11]


# Child processes


def test_an_environment_may_start_a_process_on_a_cluster_that_driftsync_started(mortal, build):
    assert build(mortal, 1).call("run_child") == [7]


@pytest.mark.parametrize("isolation", ["host", "process"])
def test_an_environment_may_start_a_process_though_dasks_workers_are_daemons(
    client, build, isolation
):
    # An earlier test's task may have changed that.
    client.run(lambda: setattr(multiprocessing.current_process(), "daemon", True))
    assert build(client, 1, isolation=isolation).call("run_child") == [7]


def test_what_an_isolated_environment_started_ends_with_its_crash(build):
    fleet = build(None, 1, isolation="process")
    [pid] = fleet.apply(lambda env: psutil.Popen(["sleep", "60"], close_fds=False).pid)
    with pytest.raises(EnvCrashError):
        fleet.step([EXIT])
    eventually(lambda: gone(pid))


# Signals in the middle of a call


@pytest.fixture
def on_hang(tmp_path):
    """Has the main thread run a function in a signal's handler, once an environment hangs."""
    main, earlier = threading.get_ident(), signal.getsignal(signal.SIGTERM)

    def send():
        eventually((tmp_path / "hanging").exists)
        signal.pthread_kill(main, signal.SIGTERM)

    def on_hang(handler):
        signal.signal(signal.SIGTERM, lambda *_: handler())
        thread.start()

    thread = threading.Thread(target=send)
    yield on_hang
    thread.join()
    signal.signal(signal.SIGTERM, earlier)


@pytest.mark.parametrize("backend", ["dask", "inline"])
def test_the_answer_to_an_interrupted_call_is_not_taken_for_the_next(
    client, build, tmp_path, on_hang, backend
):
    def interrupt():
        raise KeyboardInterrupt

    fleet = build(client, 1) if backend == "dask" else build(None, 1, isolation="process")
    on_hang(interrupt)
    with pytest.raises(KeyboardInterrupt):
        fleet.step([HANG])
    (tmp_path / "go").touch()
    assert fleet.step([1]).observations == [1 + HANG + 1]


def test_a_handler_that_closes_the_fleet_ends_the_call_beneath_it(client, build, tmp_path, on_hang):
    fleet = build(client, 1)
    on_hang(lambda: ((tmp_path / "go").touch(), fleet.close()))
    with pytest.raises(EnvCrashError, match="the fleet was closed"):
        fleet.step([HANG])


def test_a_handler_may_close_a_fleet_that_is_closing(client, build, tmp_path, on_hang):
    fleet = build(client, 1)
    fleet.set_attr("close", lambda: Tally(folder=tmp_path).act(HANG))
    on_hang(lambda: (fleet.close(), (tmp_path / "go").touch()))
    fleet.close()
    eventually(lambda: not hosts(client))


@pytest.mark.skipif(sys.platform != "linux", reason="memory is shared on Linux only")
def test_a_killed_hosts_shared_memory_is_freed(mortal):
    def mapped():
        return set(re.findall(r"memfd:driftsync-\w+", Path("/proc/self/maps").read_text()))

    before = mapped()
    with DaskVectorEnv.from_id("CartPole-v1", 2, mortal, n_hosts=2, on_failure="restart") as envs:
        envs.reset(seed=0)
        envs.step(actions := np.zeros(2, int))
        first = mapped() - before
        assert len(first) == 2
        os.kill(envs.fleet.apply(lambda env: os.getpid(), indices=0), signal.SIGKILL)
        assert envs.step(actions)[3].any()
        gc.collect()
        assert len(first & mapped()) == 1
    assert not mapped() - before
