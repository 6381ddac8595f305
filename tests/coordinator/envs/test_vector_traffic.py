"""What travels in a step of `DaskVectorEnv`."""

import os
import signal
import sys
import tracemalloc
from collections import OrderedDict
from functools import partial

import dask
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from driftsync.coordinator import DaskVectorEnv
from tests.clusters import eventually
from tests.coordinator.envs.random_envs import IMAGE, Counter, RandomEnv

PLAIN = spaces.Dict(
    box=spaces.Box(0, 1, (2,)),
    rest=spaces.Tuple([spaces.Discrete(3), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
)


def overhear(envs):
    """Two lists, which fill with the commands to the hosts and with their replies."""
    commands, replies = [], []
    dispatcher = envs.fleet._dispatcher
    receive = dispatcher.hosts.receive

    def noting_put(put, message, is_step):
        commands.append(message)
        return put(message, is_step)

    def noting_receive(timeout):
        if (message := receive(timeout)) is not None:
            replies.append(message)
        return message

    for link in dispatcher.links:
        link.put = partial(noting_put, link.put)
    dispatcher.hosts.receive = noting_receive
    return commands, replies


def test_a_step_is_one_message_for_each_host_each_way(client):
    with DaskVectorEnv([partial(RandomEnv, PLAIN, PLAIN)] * 12, client, n_hosts=3) as envs:
        envs.reset(seed=0)
        commands, replies = overhear(envs)
        for _ in range(5):
            envs.step(envs.action_space.sample())
        assert (len(commands), len(replies)) == (15, 15)


@pytest.mark.parametrize(
    ("space", "infos", "pickled"),
    [
        (PLAIN, [], False),
        (PLAIN, ["int", "bool", "float32"], False),
        (PLAIN, ["object"], True),
        (spaces.Text(3), [], True),
    ],
)
def test_nothing_is_pickled_for_plain_spaces_and_infos_of_numbers(space, infos, pickled):
    callees = set()

    def note(frame, event, function):
        module = function.__module__ if event == "c_call" else frame.f_globals.get("__name__")
        callees.add(module)

    env_fns = [partial(RandomEnv, space, space, (infos, 1))] * 4
    with DaskVectorEnv(env_fns, n_hosts=2, backend="inline") as envs:
        envs.reset(seed=0)
        actions, before = envs.action_space.sample(), sys.getprofile()
        sys.setprofile(note)
        try:
            for _ in range(5):
                envs.step(actions)
        finally:
            sys.setprofile(before)
    assert any("pickle" in str(module) for module in callees) == pickled


@pytest.mark.skipif(sys.platform != "linux", reason="memory is shared on Linux only")
def test_large_observations_go_through_shared_memory_and_earlier_ones_stay_intact(client):
    env_fns = [partial(Counter, IMAGE, length, {}) for length in (9, 9, 2, 9)]
    with DaskVectorEnv(env_fns, client) as envs:
        envs.reset()
        batches = [envs.step([0] * 4)[0]]
        _, replies = overhear(envs)
        batches += [envs.step([0] * 4)[0] for _ in range(3)]
        assert len(replies) == 6
        assert max(map(len, replies)) < 200
    counts = [[np.unique(image).item() for image in batch] for batch in batches]
    assert counts == [[1, 1, 1, 1], [2, 2, 2, 2], [3, 3, 0, 3], [4, 4, 1, 4]]


def bytes_on_topics(envs):
    hosts = envs.fleet._dispatcher.hosts
    sent = sum(task.pub.bytes_sent for task in hosts._tasks.values())
    return sent + hosts._replies._sub.bytes_received


@pytest.mark.parametrize(
    ("route", "size", "on_topics"),
    [
        ("auto", 3, sys.platform != "linux"),
        ("auto", 50_000, True),
        ("direct", 3, True),
        ("relay", 3, True),
    ],
)
def test_only_small_steps_on_one_machine_leave_the_topics_and_all_match_the_oracle(
    client, route, size, on_topics
):
    env_fns = [partial(RandomEnv, PLAIN, spaces.Box(0, 1, (size,)))] * 3
    oracle = SyncVectorEnv(env_fns)
    with dask.config.set({"driftsync.pubsub.route": route}), DaskVectorEnv(env_fns, client) as envs:
        envs.reset(seed=0), oracle.reset(seed=0)
        before = bytes_on_topics(envs)
        for _ in range(20):
            actions = oracle.action_space.sample()
            np.testing.assert_equal(envs.step(actions)[:4], oracle.step(actions)[:4])
        assert (bytes_on_topics(envs) > before) == on_topics


class Screen(gym.Env):
    observation_space, action_space = spaces.Box(0, 255, (1024, 1024), np.uint8), spaces.Discrete(2)
    frame = np.ones((1024, 1024), np.uint8)

    def reset(self, *, seed=None, options=None):
        return self.frame, {}

    def step(self, action):
        return self.frame, 0.0, False, False, {"lives": 3}


@pytest.mark.skipif(sys.platform != "linux", reason="memory is shared on Linux only")
def test_without_copy_neither_end_allocates_room_for_an_observation(client):
    with DaskVectorEnv([Screen] * 4, client, copy=False) as envs:
        envs.reset()
        envs.step(actions := np.zeros(4, int))
        envs.fleet.apply(lambda env: tracemalloc.start())
        tracemalloc.start()
        try:
            for _ in range(3):
                observations = envs.step(actions)[0]
            peaks = [tracemalloc.get_traced_memory()[1]]
            peaks += envs.fleet.apply(lambda env: tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
            client.run(lambda: tracemalloc.stop())
    assert observations.all()
    assert max(peaks) < Screen.frame.nbytes


def reordered():
    info = OrderedDict(a=1.0, b=2.0)
    info.move_to_end("a")
    return info


@pytest.mark.parametrize(
    "info", [reordered(), {"won": np.True_}, {"final_obs": 1}, {"n": 2**63 - 1}]
)
def test_infos_of_numbers_come_as_the_oracles_do(info):
    class Telling(Screen):
        def step(self, action):
            return *super().step(action)[:4], info

    with DaskVectorEnv([Telling] * 2, backend="inline") as envs:
        ours, theirs = (
            (one.reset(), one.step([0, 0]))[1][4] for one in (envs, SyncVectorEnv([Telling] * 2))
        )
    assert repr(ours) == repr(theirs)


class Echo(gym.Env):
    """It shows its action. On a 1 it signals the caller, and waits until the handler has begun."""

    observation_space = action_space = spaces.Discrete(9)

    def __init__(self, caller, folder):
        self.caller, self.folder = caller, folder

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        if action == 1:
            os.kill(self.caller, signal.SIGTERM)
            eventually((self.folder / "handling").exists)
        return action, 0.0, False, False, {}


def test_a_step_by_a_signals_handler_leaves_the_interrupted_one_its_observations(client, tmp_path):
    def handle(*arguments):
        (tmp_path / "handling").touch()
        inner.append(envs.step(np.array([7, 8]))[0].tolist())

    inner, before = [], signal.signal(signal.SIGTERM, handle)
    try:
        with DaskVectorEnv([partial(Echo, os.getpid(), tmp_path)] * 2, client) as envs:
            envs.reset()
            envs.step(np.array([2, 2]))
            assert envs.step(np.array([3, 1]))[0].tolist() == [3, 1]
    finally:
        signal.signal(signal.SIGTERM, before)
    assert inner == [[7, 8]]
