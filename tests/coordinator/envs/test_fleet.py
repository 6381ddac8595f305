"""Building, placing, addressing and ending a fleet."""

import gc
import os
import pickle
import subprocess
import sys
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from distributed import Client
from gymnasium.error import (
    AlreadyPendingCallError,
    ClosedEnvironmentError,
    NoAsyncCallError,
    ResetNeeded,
)

from driftsync.common.errors import describe_error
from driftsync.coordinator import ClusterError, EnvError, EnvFleet, EnvTimeoutError
from tests.clusters import eventually, local_cluster
from tests.coordinator.envs.fleet_checks import hosts
from tests.coordinator.envs.fleet_envs import HANG, RAISE, Planner, Tally, numbered


def inline(envs=numbered, n=None, **options):
    return EnvFleet(envs, n, backend="inline", **options)


@pytest.fixture
def fleet():
    """Four environments on two hosts, which observe 0, 10, 20 and 30."""
    with inline(numbered, 4, n_hosts=2, env_kwargs={"length": 3}) as fleet:
        fleet.reset()
        yield fleet


# Build


def test_ids_dicts_and_factories_with_different_spaces_mix(client):
    spec = {
        "id": "CartPole-v1",
        "max_episode_steps": 1,
        "wrappers": [{"name": "FrameStackObservation", "stack_size": 2}],
    }
    entry = {"entry_point": f"{Tally.__module__}:Tally", "kwargs": {"start": 7}}
    with EnvFleet(["Pendulum-v1", spec, entry, numbered], client=client) as fleet:
        observations, _ = fleet.reset(seed=3)
        assert np.array_equal(observations[0], gym.make("Pendulum-v1").reset(seed=3)[0])
        assert np.array_equal(observations[1][1], gym.make("CartPole-v1").reset(seed=4)[0])
        assert observations[2:] == [7, 30]
        assert [space.shape for space in fleet.observation_spaces] == [(3,), (2, 4), (), ()]
        assert fleet.action_spaces[1] == gym.spaces.Discrete(2)
        steps = fleet.step([np.zeros(1, np.float32), 1, 2, 3])
        assert steps.truncations.tolist() == [False, True, False, False]
        assert steps.observations[2:] == [9, 33]


def test_arguments_are_shared_or_given_to_each():
    with inline(Tally, 2, env_kwargs={"start": 4}) as fleet:
        assert fleet.reset()[0] == [4, 4]
    with inline(Tally, 2, env_kwargs=[None, {"start": 4}]) as fleet:
        assert fleet.reset()[0] == [0, 4]


def test_only_a_factory_that_lacks_an_argument_gets_its_index():
    factories = [Tally, lambda start=9: Tally(start), lambda i, /: Tally(i), partial(numbered)]
    with inline(factories) as fleet:
        assert fleet.reset()[0] == [0, 9, 2, 30]


@pytest.mark.parametrize(
    ("envs", "options", "error", "message"),
    [
        ([], {}, ValueError, "at least one environment"),
        ([Tally], {"n": 2}, ValueError, "n_envs=2"),
        (Tally, {"n": 0}, ValueError, "n_envs must be"),
        ("CartPol-v1", {}, ValueError, "did you mean CartPole-v1"),
        (Tally(), {}, TypeError, "not the environment itself"),
        (3, {}, TypeError, "an id, a dict or a function"),
        (lambda: 3, {}, TypeError, "must return a gymnasium.Env"),
        (partial(Tally, threading.Lock()), {}, TypeError, "environment 0 can't be pickled"),
        ({"id": "CartPole-v1", "kwarg": {}}, {}, ValueError, "did you mean kwargs"),
        ({"kwargs": {}}, {}, ValueError, 'either "id" or "entry_point"'),
        ({"id": "CartPole-v1", "wrappers": ["TimeLimt"]}, {}, ValueError, "mean TimeLimit"),
        (Tally, {"env_kwargs": [{}, {}]}, ValueError, "each of 1 environments"),
        (Tally, {"env_kwargs": ["start"]}, ValueError, "env_kwargs must be"),
        (Tally, {"planner": 3}, TypeError, "planner must be"),
        (Tally, {"n_hosts": 0}, ValueError, "n_hosts must be"),
        (Tally, {"on_failure": "retry"}, ValueError, "on_failure must be"),
        (Tally, {"isolation": "thread"}, ValueError, "isolation must be"),
        (Tally, {"max_restarts": -1}, ValueError, "max_restarts must be"),
        (Tally, {"startup_timeout": 0}, ValueError, "startup_timeout must be"),
        (Tally, {"timeout": 1}, ValueError, "only if isolation"),
        (Tally, {"env_vars": [{}, {}], "isolation": "process"}, ValueError, "each of 1 hosts"),
    ],
)
def test_a_fleet_that_cannot_be_built_says_why(envs, options, error, message):
    with pytest.raises(error, match=message):
        inline(envs, **options)


# Place


def test_each_worker_has_a_host_unless_workers_says_otherwise(client):
    first, second = sorted(client.nthreads())
    with EnvFleet(Tally, 4, client=client) as fleet:
        assert fleet.workers == [first, first, second, second]
    with EnvFleet(Tally, 3, client=client, workers=[second], n_hosts=2) as fleet:
        assert fleet.workers == [second] * 3
        assert set(fleet.call("pid")) == {client.run(os.getpid)[second]}
    with pytest.raises(ClusterError, match="matches workers="):
        EnvFleet(Tally, client=client, workers=["nobody"])


def test_hosts_go_where_the_resources_are_and_hold_them():
    with local_cluster(processes=False, protocol="tcp") as cluster, Client(cluster) as client:
        worker = cluster.workers[1]
        client.sync(worker.set_resources, licence=2)
        options = {"client": client, "resources": {"licence": 1}}
        with EnvFleet(Tally, 2, n_hosts=2, **options) as fleet:
            assert fleet.workers == [worker.address] * 2
            with pytest.raises(ClusterError, match="no host started"):
                EnvFleet(Tally, startup_timeout=0.2, **options)
        with pytest.raises(ClusterError, match="too few for 3 hosts"):
            EnvFleet(Tally, 3, n_hosts=3, **options)
        eventually(lambda: not hosts(client))


def test_each_host_has_its_variables_for_as_long_as_it_runs(client):
    with EnvFleet(Tally, 4, client=client, env_vars=lambda host: {"FLEET_GPU": host}) as fleet:
        assert fleet.call("variable", "FLEET_GPU") == ["0", "0", "1", "1"]
    eventually(lambda: not hosts(client))
    with EnvFleet(Tally, 2, client=client) as fleet:
        assert fleet.call("variable", "FLEET_GPU") == [None, None]


def test_hosts_of_one_process_can_differ_in_a_variable_only_if_isolated(client):
    options = {"n_hosts": 2, "env_vars": [{"FLEET_GPU": 0}, {"FLEET_GPU": 1}]}
    options.update(client=client, workers=min(client.nthreads()))
    with pytest.raises(ValueError, match="different values of FLEET_GPU"):
        EnvFleet(Tally, 2, **options)
    eventually(lambda: not hosts(client))
    with EnvFleet(Tally, 2, isolation="process", **options) as fleet:
        assert fleet.call("variable", "FLEET_GPU") == ["0", "1"]


def test_building_has_a_time_limit_of_its_own(client, tmp_path):
    def slow():
        Tally(folder=tmp_path).act(HANG)
        return Tally()

    EnvFleet(Tally, client=client).close()  # the worker's imports aren't to count
    with (
        pytest.warns(RuntimeWarning, match="abandoned"),
        pytest.raises(EnvTimeoutError, match=r"startup_timeout=1 s"),
    ):
        EnvFleet(slow, client=client, timeout=0.001, startup_timeout=1)
    (tmp_path / "go").touch()
    eventually(lambda: not hosts(client))


def test_each_worker_says_whether_it_can_import_the_environment(client):
    assert EnvFleet.check_workers("CartPole-v1", client) == dict.fromkeys(client.nthreads())
    faults = EnvFleet.check_workers("no_such_simulator:Car-v0", client)
    assert ["no_such_simulator" in fault for fault in faults.values()] == [True, True]
    with pytest.raises(ModuleNotFoundError, match="install it on the worker at"):
        EnvFleet("no_such_simulator:Car-v0", client=client)


# Address


def test_one_environment_or_a_subset_is_stepped_and_reset(fleet):
    assert fleet.step(5, 2) == (25, 5.0, False, False, {})
    steps = fleet.step(np.array([1, 2, 3]), [3, 0, 2])
    assert (steps.observations, steps.rewards.tolist()) == ([31, 2, 28], [1, 2, 3])
    assert fleet.reset(2, seed=5) == (20, {"seed": 7})
    assert fleet.reset([3, 1], seed=[8, None]) == ([30, 10], [{"seed": 8}, {"seed": None}])
    assert fleet.observe() == [2, 10, 20, 30]
    assert fleet.step([], []).observations == []


def test_autoreset_is_chosen_for_each_call(fleet):
    fleet.step([1] * 4)
    fleet.step([1] * 4)
    assert fleet.step(1, 0)[:3] == (3, 1, True)
    assert fleet.step(1, 0)[:3] == (0, 0, False)
    observation, _, terminated, _, info = fleet.step(1, 1, autoreset=True)
    assert (observation, terminated, info["final_obs"]) == (10, True, 13)
    assert fleet.step(1, 2, autoreset=False)[:3] == (23, 1, True)
    with pytest.raises(ResetNeeded, match="environment 2"):
        fleet.step(1, 2, autoreset=False)


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda f: f.step(1, 4), IndexError, "no environment 4"),
        (lambda f: f.step(1, -1), IndexError, "no environment -1"),
        (lambda f: f.step([1], [True]), TypeError, "whole numbers"),
        (lambda f: f.step([1, 1], [2, 2]), ValueError, "twice"),
        (lambda f: f.step([1, 1]), ValueError, "each of 4 environments, got 2"),
        (lambda f: f.step(1), TypeError, "an action for each"),
        (lambda f: f.step(np.array(1)), TypeError, "an action for each"),
        (lambda f: f.step([1, 1, 1, threading.Lock()]), TypeError, "can't be pickled"),
        (lambda f: f.step([1] * 4, autoreset="soon"), ValueError, "autoreset mode"),
        (lambda f: f.reset(seed=[1]), ValueError, "a seed for each"),
        (lambda f: f.reset(seed=0.5), TypeError, "seed must be"),
        (lambda f: f.receive(), NoAsyncCallError, "no step was sent"),
        (lambda f: f.receive_ready(), NoAsyncCallError, "of 0 sent"),
        (lambda f: f.call("fly"), AttributeError, "environment 0 failed in fly"),
        (lambda f: f.call_each({0: (3,)}), ValueError, "a call is a name"),
        (lambda f: f.set_attr("total", [1]), ValueError, "a value for each"),
        (lambda f: f.expert_actions(), ValueError, "no planner"),
        (lambda f: f.render([], tiled=True), ValueError, "at least one"),
        (pickle.dumps, TypeError, "use snapshot"),
    ],
)
def test_a_bad_call_says_why_and_changes_nothing(fleet, use, error, message):
    with pytest.raises(error, match=message):
        use(fleet)
    assert fleet.step([1] * 4).observations == [1, 11, 21, 31]


# Overlap


@pytest.mark.parametrize("where", [{"n_hosts": 2}, {"n_hosts": 1, "isolation": "process"}])
def test_a_slow_environment_does_not_hold_up_the_ready_one(client, tmp_path, where):
    with EnvFleet(numbered, 2, env_kwargs={"folder": tmp_path}, client=client, **where) as fleet:
        fleet.reset()
        fleet.send([HANG, 1])
        for total in 11, 12:
            indices, steps = fleet.receive_ready()
            assert (indices, steps.observations) == ([1], [total])
            fleet.send(1, 1)
        with pytest.raises(TimeoutError):
            fleet.receive(timeout=0.01)
        assert fleet.pending == (0, 1)
        (tmp_path / "go").touch()
        assert fleet.receive().observations == [HANG, 13]


def test_an_environment_takes_nothing_else_until_its_step_is_received(fleet):
    fleet.send([1, 2], [3, 0])
    for use in partial(fleet.send, [1, 1]), partial(fleet.step, [1, 1]), fleet.reset, fleet.pause:
        with pytest.raises(AlreadyPendingCallError, match="environment 0"):
            use([1, 0])
    assert fleet.step(1, 1)[0] == 11
    assert fleet.receive(3)[0] == 31
    assert fleet.receive().observations == [2]


def test_a_failed_step_leaves_the_others_to_be_received(fleet):
    fleet.send([1, RAISE, 1, 1])
    with pytest.raises(ZeroDivisionError, match="environment 1"):
        fleet.receive()
    indices, steps = fleet.receive_ready(3)
    assert dict(zip(indices, steps.observations, strict=True)) == {0: 1, 2: 21, 3: 31}


# Pause, call, rebuild


def test_paused_environments_keep_their_state_and_their_order(fleet):
    fleet.step([1] * 4)
    fleet.pause(2)
    fleet.pause([0])
    assert fleet.active == (1, 3)
    assert fleet.step([1, 2]).observations == [12, 33]
    with pytest.raises(ValueError, match="environment 2 can't step while paused"):
        fleet.step(1, 2)
    fleet.resume()
    assert fleet.step([1] * 4).observations == [2, 13, 22, 34]


def test_methods_and_attributes_are_reached_on_one_or_all(fleet):
    assert fleet.call("scaled", 2, plus=1) == [1, 21, 41, 61]
    assert fleet.call("episodes", indices=3) == 1
    calls = {3: "total", 1: ("scaled", (3,)), 2: ("scaled", (), {"plus": 5})}
    assert fleet.call_each(calls) == {3: 30, 1: 30, 2: 25}
    fleet.set_attr("total", [5, 6], [2, 0])
    fleet.set_attr("label", [1, 2], 1)
    assert fleet.get_attr("label", 1) == [1, 2]
    assert fleet.apply(lambda env, n: env.total + n, 1) == [7, 11, 6, 31]


def test_an_environment_is_rebuilt_in_place_and_the_old_one_closed(tmp_path):
    with inline(numbered, 3, env_kwargs={"folder": tmp_path}) as fleet:
        fleet.reset()
        fleet.step([1, 1, 1])
        fleet.rebuild(1, "CartPole-v1")
        fleet.rebuild([2], env_kwargs={"length": 1})
        assert sorted(path.name for path in tmp_path.iterdir()) == ["closed_10", "closed_20"]
        assert fleet.observation_spaces[1].shape == (4,)
        fleet.reset([1, 2])
        steps = fleet.step([1, 1, 1])
        assert (steps.observations[0], steps.terminations.tolist()) == (2, [False, False, True])
        fleet.reopen()
        assert fleet.observation_spaces[1].shape == (4,)


def test_a_rebuild_that_fails_leaves_the_old_environment(fleet):
    with pytest.raises(EnvError, match="environment 1 failed to build"):
        fleet.rebuild([0, 1], env_kwargs=[{"length": 7}, {"colour": "red"}])
    assert fleet.step(1, 1)[0] == 11
    fleet.reopen()
    assert fleet.get_attr("length") == [7, 3, 3, 3]


# Experts, render, provenance


def test_each_environment_has_its_own_planner_which_restarts_with_the_episode():
    with inline(numbered, 2, planner=Planner) as fleet:
        with pytest.raises(ResetNeeded):
            fleet.expert_actions()
        fleet.reset()
        assert fleet.step(fleet.expert_actions()).observations == [1, 21]
        fleet.reset(0)
        assert fleet.expert_actions() == [1, 23]


def test_frames_come_singly_or_tiled(fleet):
    assert np.array_equal(fleet.render(1), np.full((2, 3, 3), 10))
    image = fleet.render([3, 1, 2], tiled=True)
    assert np.array_equal(image, np.kron([[[30], [10]], [[20], [0]]], np.ones((2, 3, 3))))
    fleet.set_attr("render", lambda: None, 2)
    with pytest.raises(ValueError, match=r"environment 2 rendered NoneType.*rgb_array"):
        fleet.render(tiled=True)


@pytest.mark.parametrize("env", ["CartPole-v1", Tally])
def test_only_the_first_environment_has_a_window(env):
    with inline(env, 3, env_kwargs={"render_mode": "human"}) as fleet:
        assert fleet.get_attr("render_mode") == ["human", None, None]


def test_each_host_names_the_version_of_its_package(client):
    with EnvFleet("CartPole-v1", 4, client=client) as fleet:
        package = {"package": "gymnasium", "version": gym.__version__, "commit": None}
        assert fleet.provenance() == [{"worker": w, **package} for w in sorted(client.nthreads())]


def test_a_package_in_a_git_checkout_names_its_commit(tmp_path, monkeypatch):
    def git(*arguments):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True)

    source = f"from {Tally.__module__} import Tally\n__version__ = '1.5'\nclass Car(Tally): pass\n"
    (tmp_path / "garage.py").write_text(source)
    git("init", "-q")
    git("add", "garage.py")
    git("commit", "-qm", "Add a car")
    monkeypatch.syspath_prepend(tmp_path)
    with inline({"entry_point": "garage:Car"}) as fleet:
        [record] = fleet.provenance()
    del sys.modules["garage"]
    assert (record["version"], record["commit"]) == ("1.5", git("rev-parse", "HEAD").strip())


# Lifetime


def test_closing_is_safe_twice_and_with_a_step_pending(client, tmp_path):
    with EnvFleet(numbered, 2, env_kwargs={"folder": tmp_path}, client=client) as fleet:
        fleet.reset()
        fleet.send([1, 1])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["closed_0", "closed_10"]
    fleet.close()
    for use in fleet.reset, fleet.receive, fleet.receive_ready, fleet.snapshot, fleet.rebuild:
        with pytest.raises(ClosedEnvironmentError):
            use()
    eventually(lambda: not hosts(client))
    assert client.status == "running"


def test_closing_does_not_wait_for_ever_for_a_hung_step(client, tmp_path):
    fleet = EnvFleet(numbered, 2, env_kwargs={"folder": tmp_path}, client=client)
    fleet.reset()
    fleet.send(HANG, 0)
    with pytest.warns(RuntimeWarning, match="didn't close"):
        fleet.close(timeout=0.1)
    (tmp_path / "go").touch()
    eventually(lambda: not hosts(client))
    assert (tmp_path / "closed_0").exists()


def test_a_fleet_that_is_dropped_ends_its_hosts(client):
    fleet = EnvFleet(Tally, 2, client=client)
    eventually(lambda: len(hosts(client)) == 2)
    del fleet
    gc.collect()
    eventually(lambda: not hosts(client))


def test_an_environment_that_fails_to_close_is_reported_and_the_others_close(tmp_path):
    fleet = inline(numbered, 2, env_kwargs={"folder": tmp_path})
    fleet.set_attr("close", lambda: 1 / 0, 0)
    with pytest.raises(ZeroDivisionError, match="environment 0 failed to close"):
        fleet.close()
    assert (tmp_path / "closed_10").exists()
    fleet.close()


def test_the_advice_on_a_missing_module_is_in_each_front_ends_terms():
    with pytest.raises(EnvError, match=r"Client\.upload_file") as caught:
        inline("absent_module:Env-v0")
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert isinstance(error, ModuleNotFoundError)
        assert str(error).endswith("ship it with Client.upload_file")
        assert "with <Client.upload_file>" in describe_error(error, lambda name, value: f"<{name}>")
